//! Opens any input: finds its format from its content, and applies the caller's labels.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{
    FORMATS, Format,
    entry::{Decoding, Match, SIGNATURE_BYTES, ending::has_ending, options::ReadOptions},
    files_named,
    foreign::Foreign,
    header::{
        Header,
        axes::{self, Axis, AxisOrder},
    },
    io::{
        fault::{InFile, refusal},
        input_stream::InputStream,
        location::Location,
        reorder::ReorderedSource,
        unchanged::Watched,
    },
    slices,
    tiff::doubt_about_axes,
    zarr,
};
use crate::{
    error::{Error, Result},
    volume::{Extent, SampleType, Source},
};

pub struct OpenInput<'a> {
    pub header: Header,
    pub source: Box<dyn Source + 'a>,
    /// What the user should know about the input. Notes do not name it.
    pub notes: Vec<String>,
    /// Every file that is read.
    pub files: Vec<PathBuf>,
}

impl<'a> OpenInput<'a> {
    /// Voxels with no metadata. Several volumes are channels.
    pub fn bare(
        source: Box<dyn Source + 'a>,
        [x, y, z]: Extent,
        volumes: usize,
        sample: SampleType,
    ) -> Self {
        let axes = [(Axis::Channel, volumes), (Axis::Z, z), (Axis::Y, y), (Axis::X, x)];
        let axes = axes.into_iter().filter(|axis| *axis != (Axis::Channel, 1));
        let mut header =
            Header::new(sample, axes.map(|(a, n)| axes::Dimension::new(a, n)).collect());
        header.format = Format::Raw.to_string();
        Self { header, source, notes: Vec::new(), files: Vec::new() }
    }
}

/// Reads the header; voxels are left for the source, except that a TIFF in a pipe is copied first.
pub fn open(location: &Location, options: &ReadOptions) -> Result<OpenInput<'static>> {
    let mut watched = Watched::default();
    watched.add(location.path());
    let (format, decoding) = open_stored(location, options)?;
    let Decoding { mut header, decoder, mut notes, mut files } = decoding;
    header.format = format.to_string();
    let name = location.path().unwrap_or(Path::new("standard input"));
    header.check_limits().in_file(name)?;
    check_series(options, header.series_count, name, &notes)?;
    match &options.axes {
        Some(order) => {
            relabel(&mut header, order)
                .map_err(|cause| Error::Usage(format!("{}: {cause}", name.display())))?;
            header.check_limits().in_file(name)?;
        }
        None => notes.extend(doubt_about_axes(&header)),
    }
    format.entry().annotate(&mut header);
    header.values = options.values.unwrap_or(header.values);
    // A job that needs the spacing is refused, and for any other the doubt does not matter.
    notes.extend(header.doubt_about_spacing().filter(|_| options.is_header_only));
    match location {
        Location::Path(path) if !path.is_dir() && !files.contains(path) => files.push(path.clone()),
        Location::Standard if cfg!(unix) => files.push("/dev/stdin".into()),
        _ => {}
    }
    watched.add(files.iter().map(PathBuf::as_path));
    let layout = axes::layout(&header.axes, &header.axes, header.sample.bytes());
    let source = watched.guard(ReorderedSource::new(decoder, layout));
    Ok(OpenInput { header, source, notes, files })
}

/// The format's `notes` may tell how to join the series instead.
fn check_series(options: &ReadOptions, count: usize, name: &Path, notes: &[String]) -> Result<()> {
    match options.series {
        None if count > 1 && !options.is_header_only => {
            let cause = format!(
                "{}: it holds {count} series; choose one with --series N, from 0, or take each \
                 with --series all --out-dir DIR",
                name.display()
            );
            let joining = notes.iter().filter(|note| note.contains("--axes"));
            Err(Error::Usage(joining.fold(cause, |cause, note| cause + "; " + note)))
        }
        Some(wanted) if wanted >= count => Err(Error::Usage(format!(
            "{}: there is no --series {wanted}: it has {count}, counted from 0",
            name.display()
        ))),
        _ => Ok(()),
    }
}

fn open_stored(location: &Location, options: &ReadOptions) -> Result<(Format, Decoding)> {
    let path = location.path();
    if let Some(store) = path.filter(|path| zarr::is_store(path)) {
        return Ok((Format::Zarr, zarr::open(store, options)?));
    }
    if let Some(file) = path.filter(|path| zarr::is_document(path)) {
        return Err(Error::file(file, "it describes a Zarr store; name the folder that holds it"));
    }
    if options.dataset.is_some() && path.is_none_or(Path::exists) {
        let name = location.name("standard input");
        return Err(Error::Usage(format!(
            "{name}: it is no Zarr store, so --dataset names nothing"
        )));
    }
    if let Some(folder) = path.filter(|path| path.is_dir()) {
        refuse_foreign_folder(folder)?;
        return Ok((Format::Tiff, slices::open(folder, options)?));
    }
    let (format, stream) = if options.raw.is_some() {
        // Voxels can begin with the bytes that mark gzip, so only the name tells.
        let is_gzip = path.is_some_and(|path| has_ending(path, ".gz"));
        let open = if is_gzip { InputStream::open_unzipped } else { InputStream::open };
        (Format::Raw, open(location)?)
    } else if let Some((format, header)) = path.and_then(header_beside) {
        (format, InputStream::open_unzipped(&Location::Path(header))?)
    } else {
        let mut stream = InputStream::open_unzipped(location)?;
        let start = stream.peek(SIGNATURE_BYTES)?;
        (
            recognise(&start)
                .ok_or_else(|| unknown_content(path, &start))
                .in_file(stream.name())?,
            stream,
        )
    };
    Ok((format, format.entry().open(stream, path, options)?))
}

fn header_beside(path: &Path) -> Option<(Format, PathBuf)> {
    FORMATS.iter().find_map(|&format| Some((format, format.entry().header_beside(path)?)))
}

/// The first format of the table among those that match best.
fn recognise(start: &[u8]) -> Option<Format> {
    let matches = FORMATS.iter().rev().map(|&format| (format.entry().recognise(start), format));
    let (best, format) = matches.max_by_key(|&(found, _)| found)?;
    let is_foreign = best == Match::Possible && Foreign::with_signature(start).is_some();
    (best != Match::No && !is_foreign).then_some(format)
}

/// Some formats share a signature, and some have none, so the name is asked first.
fn foreign(path: Option<&Path>, start: &[u8]) -> Option<&'static Foreign> {
    path.and_then(Foreign::named_by).or_else(|| Foreign::with_signature(start))
}

fn unknown_content(path: Option<&Path>, start: &[u8]) -> io::Error {
    let known = Format::searched_titles().join(" nor ");
    refusal(match foreign(path, start) {
        _ if slices::is_marker(start) => "it marks its folder as unfinished".to_owned(),
        _ if start.is_empty() => "it is empty".to_owned(),
        Some(format) => format.not_read("it is"),
        None => format!("it is neither {known}; for bare voxels give --raw X,Y,Z:TYPE"),
    })
}

/// Names the format of a folder without slices, by its name or by its first few files.
fn refuse_foreign_folder(folder: &Path) -> Result<()> {
    const LOOKED_AT: usize = 64;
    if !slices::slices_in(folder).is_empty() {
        return Ok(());
    }
    let entries = folder.read_dir().in_file(folder)?.flatten().map(|entry| entry.path());
    let mut files: Vec<_> = entries.filter(|path| path.is_file()).take(LOOKED_AT).collect();
    files.sort();
    let formats = files.iter().filter_map(|path| foreign_file(path));
    let cause = match (Foreign::named_by(folder), formats.min_by_key(|it| !it.holds_volumes())) {
        (Some(format), _) => format.not_read("it is"),
        (_, Some(format)) if !files.iter().any(|path| looks_like_volume(path)) => {
            format.not_read("it holds")
        }
        _ => return Ok(()),
    };
    Err(Error::file(folder, cause))
}

fn relabel(header: &mut Header, order: &AxisOrder) -> Result<(), String> {
    if order.regroups() {
        let regrouped = order.regroup(&header.axes)?;
        header.is_relabelled |= axes::significant(&regrouped) != axes::significant(&header.axes);
        header.is_regrouped = true;
        if header.is_relabelled {
            header.axes = regrouped;
        }
        return Ok(());
    }
    let relabelled = order.relabel(&header.axes)?;
    // A step belongs to the stored axis, whatever that is now called.
    let steps = header.spacing.steps;
    for (old, new) in header.axes.iter().zip(&relabelled) {
        if let (Some(old), Some(new)) = (old.axis.spatial(), new.axis.spatial()) {
            header.spacing.steps[new] = steps[old];
        }
    }
    header.has_moved_steps = header.spacing.steps != steps;
    header.is_relabelled |= axes::significant(&relabelled) != axes::significant(&header.axes);
    if header.is_relabelled {
        header.axes = relabelled;
    }
    Ok(())
}

/// Whether a search of a folder should take this file. Of a pair only the header counts. A file
/// with a volume's name counts even if it is damaged, so that it is reported and not passed over.
pub fn looks_like_volume(path: &Path) -> bool {
    let is_hidden = path.file_name().is_none_or(|name| name.as_encoded_bytes().starts_with(b"."));
    if is_hidden || header_beside(path).is_some() || path.metadata().is_ok_and(|m| !m.is_file()) {
        return false;
    }
    let mut endings = FORMATS.iter().flat_map(|format| format.profile().searched_endings);
    endings.any(|ending| has_ending(path, ending))
        || start_of(path).is_ok_and(|start| recognise(&start).is_some())
}

fn start_of(file: &Path) -> Result<Vec<u8>> {
    InputStream::open_unzipped(&Location::Path(file.into()))?.peek(SIGNATURE_BYTES)
}

/// The format of a regular file, if it is one that is left to other tools.
pub fn foreign_file(path: &Path) -> Option<&'static Foreign> {
    let start = path.is_file().then(|| start_of(path))?.ok()?;
    foreign(Some(path), &start).filter(|_| recognise(&start).is_none())
}

/// The header that is there for `path`, if that holds the voxels of a pair.
pub fn header_of_pair(path: &Path) -> Option<PathBuf> {
    header_beside(path).map(|(_, header)| header)
}

/// The name itself, and the files that opening it may read, as far as names tell.
pub fn files_behind(path: &Path) -> Vec<PathBuf> {
    [files_named(path), slices::slices_in(path)].concat()
}
