//! What the name of an output says of its format, and which names a batch gives its outputs.

use std::path::{Path, PathBuf, is_separator};

use super::{
    FORMATS, Format, Role,
    container::{Container, Coverage},
    entry::ending::{has_ending, stem_before, without_gzip},
    files_named,
    foreign::Foreign,
    header::Compression,
    io::location::{Location, replaceable},
    packing::Packing,
    slices,
};
use crate::{
    error::{Error, Result},
    message::{JobOption, Message, Piece, message},
};

/// The endings of instruments' TIFFs. An output has none of the tags that such a name promises.
const MAKERS_ENDINGS: [&str; 6] = ["stk", "lsm", "qptiff", "flex", "svs", "ndpi"];

impl Format {
    /// Returns the format that a name announces, and the name without that ending.
    pub(crate) fn named_by(path: &Path) -> Option<(Self, PathBuf)> {
        FORMATS.iter().find_map(|&it| Some((it, stem_before(path, it.profile().endings)?)))
    }
}

pub fn is_named_raw(path: &Path) -> bool {
    matches!(Format::named_by(path), Some((Format::Raw, _)))
}

fn ends_in_separator(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().last().is_some_and(|&byte| is_separator(byte.into()))
}

/// Whether the output is standard output, a pipe or a device. Those are never in the way.
pub(super) fn is_stream(output: &Location) -> bool {
    output.path().is_none_or(|path| replaceable(path).is_none())
}

/// Returns an error of usage that names the output.
pub(super) fn misuse(output: &Location, cause: impl Into<Message>) -> Error {
    Error::usage(cause.into().about(output.name("-")))
}

/// Takes the format from the output's name. If the name says nothing, it takes the format that is
/// `asked` for, or else the format of the `input`.
pub(super) fn choose_format(
    output: &Location,
    input: Format,
    asked: Option<Format>,
    is_merge: bool,
) -> Result<(Format, &'static dyn Container)> {
    let (path, is_stream) = (output.path().unwrap_or(Path::new("-")), is_stream(output));
    let is_tree = |format: Format| format.container().coverage() == Coverage::Tree;
    // Raw files go by any ending, such as `.rec`. They give way only to the endings by which a
    // search knows a format, and to the names of a pair. So does the format of a merge.
    let is_overridden = |named: Format| {
        (is_merge || asked.unwrap_or(input) == Format::Raw)
            && stem_before(path, named.profile().searched_endings).is_none()
            && files_named(path).len() == 1
            && named != Format::Raw
    };
    let named = Format::named_by(path).map(|(named, _)| named).filter(|&it| !is_overridden(it));
    // A shell ends the name of a store with a separator too.
    let is_store = asked.or(named).is_some_and(is_tree);
    let is_slices = !is_store && ends_in_separator(path);
    let may_be_store = is_store || is_tree(input) && Role::of(path).owns_its_files();
    if output.path().is_some_and(Path::is_dir) && !is_slices && !may_be_store {
        let batch = Piece::ForCommand(message!(", or use ", JobOption::OutDir));
        let cause = message!("it is a folder; end the name with / to write slices", batch);
        return Err(Error::file(path, cause));
    }
    if is_store && is_stream {
        let cause = "a Zarr store is a folder, and cannot go to a pipe; name it, as in out.zarr";
        return Err(misuse(output, cause));
    }
    // A format that is asked for overrides a foreign ending.
    if let Some(foreign) = Foreign::named_by(path).filter(|_| asked.is_none()) {
        return Err(misuse(output, foreign.not_written()));
    }
    let format = match (if is_slices { Some(Format::Tiff) } else { named }, asked) {
        (Some(named), Some(asked)) if named != asked => {
            let cause =
                message!("the name means {named}, but ", JobOption::Format, " says {asked}");
            return Err(misuse(output, cause));
        }
        (None, None) if path.extension().is_some() && !is_stream && input != Format::Raw => {
            let endings: Vec<_> = FORMATS.iter().map(|it| it.profile().endings[0]).collect();
            let endings = endings.join(", ");
            let cause = format!("the name tells no format; end it in {endings} or /, or give ");
            return Err(misuse(output, message!(cause, JobOption::Format)));
        }
        (None, None) if is_stream && is_tree(input) => Format::Tiff,
        (named, asked) => named.or(asked).unwrap_or(input),
    };
    let profile = format.profile();
    if profile.takes_compression() && has_ending(path, ".gz") {
        let cause = message!(profile.title, " is compressed with ", JobOption::Compress);
        return Err(misuse(output, cause));
    }
    Ok((format, if is_slices { &slices::Folder } else { format.container() }))
}

/// Gives `output`, which has the name of a batch's `input`, the ending that its format needs.
pub fn batch_name(input: &Path, output: PathBuf, asked: Option<Format>, is_raw: bool) -> PathBuf {
    let ending = output.extension().unwrap_or_default();
    let is_makers = MAKERS_ENDINGS.iter().any(|it| ending.eq_ignore_ascii_case(it));
    let output =
        if is_makers && !is_raw && !input.is_dir() { output.with_extension("tif") } else { output };
    let is_slices = input.is_dir() && Role::of(input) == Role::Plain;
    let (format, stem) = match (asked, Format::named_by(&output)) {
        (Some(Format::Tiff) | None, _) if is_slices => return output.join(""),
        (Some(asked), Some((named, stem))) if named != asked => (asked, stem),
        (Some(asked), None) => (asked, without_gzip(&output)),
        _ => return output,
    };
    let mut name = stem.into_os_string();
    name.push(format.profile().endings[0]);
    name.into()
}

/// Puts `suffix` before the ending, so that `scan.ome.tif` becomes `scan_s07.ome.tif`.
pub fn with_suffix(output: &Path, suffix: &str) -> PathBuf {
    let is_slices = ends_in_separator(output);
    let named = Format::named_by(output).filter(|_| !is_slices);
    let mut stem = named.map_or(output.to_owned(), |(_, stem)| stem);
    if stem.extension().is_some_and(|it| it.eq_ignore_ascii_case("ome")) {
        stem.set_extension("");
    }
    let mut name = stem.file_name().unwrap_or_default().to_owned();
    let whole = output.file_name().unwrap_or_default().as_encoded_bytes();
    let ending = String::from_utf8_lossy(whole.get(name.len()..).unwrap_or_default());
    name.push(format!("{suffix}{ending}"));
    let path = output.with_file_name(name);
    if is_slices { path.join("") } else { path }
}

/// Returns how an output of a batch is compressed, as far as its name tells.
pub(crate) fn batch_packing(output: &Path, asked: Compression) -> Packing {
    let format = Format::named_by(output).map_or(Format::Tiff, |(named, _)| named);
    let is_gzip = has_ending(output, ".gz");
    let compression = match format.profile().compressions.first().filter(|_| !is_gzip) {
        Some(&default) if asked == Compression::Auto => default,
        Some(_) => asked,
        None => Compression::None,
    };
    Packing::new(compression, is_gzip)
}
