//! Volumes that span several files, such as a pair or an OME set. A batch takes only one file of
//! each.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
};

use super::listing::FilePair;
use crate::{
    format::{Location, header_of_pair, may_span_files},
    job::{Input, Options},
};

/// Takes out the inputs that would read the same volume as another, and returns them.
pub fn take_repeated(entries: &mut Vec<FilePair>, options: &Options) -> Vec<PathBuf> {
    if options.raw.is_some() {
        return Vec::new();
    }
    let inputs: HashSet<_> = entries.iter().map(|entry| entry.input.clone()).collect();
    let (mut members, mut sets) = (HashSet::new(), HashSet::new());
    let is_repeated = |FilePair { input, .. }: &mut FilePair| {
        if members.contains(input) || header_of_pair(input).is_some_and(|it| inputs.contains(&it)) {
            return true;
        }
        // A file that cannot be opened stays in the batch, so that its job reports the error.
        let open = || Input::header_at(&Location::Path(input.clone()), options).ok();
        let Some(Input { opened, .. }) = may_span_files(input).then(open).flatten() else {
            return false;
        };
        let mut others: Vec<_> = opened.files.iter().filter(|file| *file != input).collect();
        // The other files are marked as members unopened, as opening each would take quadratic
        // time. The last is not marked, since it may hold only this image's XML and another image's
        // planes.
        if others.pop().is_none() {
            return false;
        }
        members.extend(others.into_iter().cloned());
        !sets.insert(BTreeSet::from_iter(opened.files))
    };
    entries.extract_if(.., is_repeated).map(|entry| entry.input).collect()
}
