//! `--series all`: an entry of the batch for each series of an input.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use super::listing::FilePair;
use crate::{
    format::{Format, Location, may_be_in_set},
    job::{Input, Options, overwrites::is_stream},
};

/// An input of one series keeps its name, as does one that cannot be opened, which its job reports.
/// The other files of an OME set hold the same series as the first, and are moved to `members`.
pub fn expand(entries: &mut Vec<FilePair>, members: &mut Vec<PathBuf>, options: &Options) {
    let mut read = HashSet::new();
    for entry in std::mem::take(entries) {
        if read.contains(&entry.input) {
            continue;
        }
        let open = |series| {
            let options = Options { series: Some(series), ..options.clone() };
            Input::header_at(&Location::Path(entry.input.clone()), &options).ok()
        };
        // A pipe can be read only once. A store may have lost its first series.
        let first = (!is_stream(&entry.input)).then(|| open(0).or_else(|| open(1))).flatten();
        let Some(count @ 2..) = first.map(|input| input.description().series) else {
            entries.push(entry);
            continue;
        };
        for series in 0..count {
            let set = may_be_in_set(&entry.input).then(|| open(series)).flatten();
            read.extend(set.into_iter().flat_map(|input| input.opened.files));
            let output = numbered(&entry.output, series, count);
            entries.push(FilePair { input: entry.input.clone(), output, series: Some(series) });
        }
    }
    members.extend(read);
}

/// `scan.ome.tif` becomes `scan_s07.ome.tif`, with as many digits as the last series has.
fn numbered(output: &Path, series: usize, count: usize) -> PathBuf {
    let is_folder = output.to_string_lossy().ends_with(std::path::is_separator);
    let named = Format::named_by(output).filter(|_| !is_folder);
    let mut stem = named.map_or(output.to_owned(), |(_, stem)| stem);
    if stem.extension().is_some_and(|it| it.eq_ignore_ascii_case("ome")) {
        stem.set_extension("");
    }
    let mut name = stem.file_name().unwrap_or_default().to_owned();
    let whole = output.file_name().unwrap_or_default().as_encoded_bytes();
    let ending = String::from_utf8_lossy(whole.get(name.len()..).unwrap_or_default());
    let digits = (count - 1).to_string().len();
    name.push(format!("_s{series:0digits$}{ending}"));
    let path = output.with_file_name(name);
    if is_folder { path.join("") } else { path }
}
