//! Tells the format of a file from its first bytes, and from its name.

use std::path::{Path, PathBuf};

use super::{
    FORMATS, Format, Role,
    entry::{Match, SIGNATURE_BYTES, ending::has_ending},
    files_named,
    foreign::Foreign,
    io::{fault::InFile, input_stream::InputStream, location::Location},
    slices,
};
use crate::{
    error::{Error, Result},
    message::{JobOption, message},
};

/// Returns the format of the stream's content, or an error that says what the content is instead.
pub(super) fn format_of(stream: &mut InputStream, path: Option<&Path>) -> Result<Format> {
    let start = stream.peek(SIGNATURE_BYTES)?;
    recognise(&start).ok_or_else(|| {
        let known = Format::searched_titles().join(" nor ");
        let cause = match foreign(path, &start) {
            _ if slices::is_marker(&start) => "it marks its folder as unfinished".into(),
            _ if start.is_empty() => "it is empty".into(),
            Some(format) => format.not_read("it is"),
            None => message!(
                "it is neither {known}; for bare voxels give ",
                JobOption::Raw.set_to("X,Y,Z:TYPE")
            ),
        };
        Error::file(stream.name(), cause)
    })
}

/// Returns the format that matches best. Among equals, the first in the table wins.
fn recognise(start: &[u8]) -> Option<Format> {
    let matches = FORMATS.iter().rev().map(|&format| (format.entry().recognise(start), format));
    let (best, format) = matches.max_by_key(|&(found, _)| found)?;
    let is_foreign = best == Match::Possible && Foreign::with_signature(start).is_some();
    (best != Match::No && !is_foreign).then_some(format)
}

/// Some foreign formats share a signature, and some have none, so the name is asked first.
fn foreign(path: Option<&Path>, start: &[u8]) -> Option<&'static Foreign> {
    path.and_then(Foreign::named_by).or_else(|| Foreign::with_signature(start))
}

fn start_of(file: &Path) -> Result<Vec<u8>> {
    InputStream::open_unzipped(&Location::Path(file.into()))?.peek(SIGNATURE_BYTES)
}

/// Returns the format of a regular file, if that format is left to other tools.
pub fn foreign_file(path: &Path) -> Option<&'static Foreign> {
    let start = path.is_file().then(|| start_of(path))?.ok()?;
    foreign(Some(path), &start).filter(|_| recognise(&start).is_none())
}

/// Refuses a folder whose name, or whose first few files, are of a foreign format.
pub(super) fn refuse_foreign_folder(folder: &Path) -> Result<()> {
    const LOOKED_AT: usize = 64;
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

/// Whether a search should take this path as an input. Of a pair, only the header counts. A file
/// with a volume's name counts even if it is damaged, so that it is reported and not passed over.
pub fn looks_like_volume(path: &Path) -> bool {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Role::of(path) == Role::Volume;
    }
    let is_hidden = path.file_name().is_none_or(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut endings = FORMATS.iter().flat_map(|format| format.profile().searched_endings);
    !is_hidden
        && header_beside(path).is_none()
        && (endings.any(|ending| has_ending(path, ending))
            || start_of(path).is_ok_and(|start| recognise(&start).is_some()))
}

pub(super) fn header_beside(path: &Path) -> Option<(Format, PathBuf)> {
    FORMATS.iter().find_map(|&format| Some((format, format.entry().header_beside(path)?)))
}

/// If `path` holds the voxels of a pair whose header exists, returns that header.
pub fn header_of_pair(path: &Path) -> Option<PathBuf> {
    header_beside(path).map(|(_, header)| header)
}

/// Whether the file's metadata may name other files of the same volume. Little of it is read.
pub fn may_span_files(path: &Path) -> bool {
    FORMATS.iter().any(|format| format.entry().may_span_files(path))
}

/// Returns the path itself, and the files that opening it may read, as far as names tell.
pub fn files_behind(path: &Path) -> Vec<PathBuf> {
    [files_named(path), slices::slices_in(path)].concat()
}
