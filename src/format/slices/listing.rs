//! Which files of a folder are its slices.

use std::{ffi::OsString, fs, io, path::Path};

use super::names::{self, Name};
use crate::{
    format::{entry::ending::has_ending, tiff},
    message::Message,
};

/// Returns the folder's TIFFs, sequence by sequence. The names of a sequence differ only in
/// numbers.
fn sequences_in(folder: &Path) -> io::Result<Vec<Name>> {
    let mut tiffs = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let is_tiff = tiff::ENDINGS.iter().any(|ending| has_ending(name.as_ref(), ending));
        if is_tiff && !name.as_encoded_bytes().starts_with(b".") {
            tiffs.push(Name::new(&name));
        }
    }
    tiffs.sort_by(|a, b| a.words.cmp(&b.words).then_with(|| a.natural_order(b)));
    tiffs.chunk_by_mut(|a, b| a.words == b.words).for_each(names::settle);
    Ok(tiffs)
}

/// Returns the TIFFs in natural order, or none if the path is no readable folder.
pub fn tiffs_in(folder: &Path) -> Vec<Name> {
    let mut tiffs = sequences_in(folder).unwrap_or_default();
    tiffs.sort_by(Name::natural_order);
    tiffs
}

pub struct Listing {
    /// The first TIFF in natural order, whether or not it is a slice.
    pub first: OsString,
    /// The slices, in natural order.
    pub slices: Vec<Name>,
    /// Beside a numbered sequence, a single TIFF is a preview. MetaMorph also leaves thumbnails.
    pub skipped: Vec<OsString>,
}

/// Returns `None` if the folder holds no TIFF.
pub fn list(folder: &Path) -> io::Result<Option<Listing>> {
    let tiffs = sequences_in(folder)?;
    let Some(first) = tiffs.iter().min_by(|a, b| a.natural_order(b)) else { return Ok(None) };
    let is_thumbnail = |word: &Vec<u8>| word.windows(6).any(|part| part == b"_thumb");
    let worth = |names: &[Name]| (names.len() > 1, !names[0].words.iter().any(is_thumbnail));
    let sequences = tiffs.chunk_by(|a, b| a.words == b.words);
    let best = sequences.clone().map(worth).max();
    let (slices, others): (Vec<_>, Vec<_>) = sequences.partition(|it| Some(worth(it)) == best);
    let mut slices = slices.concat();
    slices.sort_by(Name::natural_order);
    let skipped = others.into_iter().flatten().map(|name| name.whole.clone()).collect();
    Ok(Some(Listing { first: first.whole.clone(), slices, skipped }))
}

pub fn note_on_skipped(mut skipped: Vec<OsString>) -> Option<Message> {
    const SHOWN: usize = 5;
    skipped.sort();
    let names: Vec<_> = skipped.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
    let more = match skipped.len() {
        0 => return None,
        1..=SHOWN => String::new(),
        count => format!(" and {} more", count - SHOWN),
    };
    Some(format!("skipped what is not a slice: {}{more}", names.join(", ")).into())
}
