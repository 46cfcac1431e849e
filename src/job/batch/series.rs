//! Gives a batch one output for each series of an input.

use std::{collections::HashSet, path::PathBuf};

use super::listing::FilePair;
use crate::{
    format::{Location, may_span_files, with_suffix},
    job::{Input, Options, overwrites::is_stream},
};

/// Replaces each input of several series by one pair for each series: `scan.ome.tif` gives
/// `scan_s07.ome.tif`. An input that cannot be opened stays, so that its job reports the error.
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
        let digits = (count - 1).to_string().len();
        for series in 0..count {
            let set = may_span_files(&entry.input).then(|| open(series)).flatten();
            read.extend(set.into_iter().flat_map(|input| input.opened.files));
            let output = with_suffix(&entry.output, &format!("_s{series:0digits$}"));
            entries.push(FilePair { input: entry.input.clone(), output, series: Some(series) });
        }
    }
    members.extend(read);
}
