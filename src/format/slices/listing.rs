//! Which files of a folder are its slices.

use std::{ffi::OsString, fs, io, path::Path};

use super::names::{self, Name};
use crate::format::{entry::ending::has_ending, tiff};

pub struct Listing {
    /// The TIFFs that differ only in their numbers. These may be single files.
    sequences: Vec<Vec<Name>>,
    /// The TIFFs that are no slices.
    pub skipped: Vec<OsString>,
}

pub fn list(folder: &Path) -> io::Result<Listing> {
    let mut tiffs = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let is_tiff = tiff::ENDINGS.iter().any(|ending| has_ending(name.as_ref(), ending));
        if is_tiff && !name.as_encoded_bytes().starts_with(b".") {
            tiffs.push(Name::new(&name));
        }
    }
    tiffs.sort_by(|a, b| a.words.cmp(&b.words).then_with(|| a.natural_order(b)));
    let mut sequences: Vec<Vec<Name>> = Vec::new();
    for name in tiffs {
        match sequences.last_mut() {
            Some(sequence) if sequence[0].words == name.words => sequence.push(name),
            _ => sequences.push(vec![name]),
        }
    }
    sequences.iter_mut().for_each(|sequence| names::settle(sequence));
    Ok(Listing { sequences, skipped: Vec::new() })
}

fn in_natural_order(sequences: Vec<Vec<Name>>) -> Vec<Name> {
    let mut names: Vec<_> = sequences.into_iter().flatten().collect();
    names.sort_by(Name::natural_order);
    names
}

impl Listing {
    /// In natural order.
    pub fn into_tiffs(self) -> Vec<Name> {
        in_natural_order(self.sequences)
    }

    pub fn first_tiff(&self) -> Option<&Name> {
        self.sequences.iter().flatten().min_by(|a, b| a.natural_order(b))
    }

    /// Takes out the slices, in natural order. Beside a numbered sequence, a single TIFF is a
    /// preview, and counts as skipped. So do MetaMorph's thumbnails.
    pub fn take_slices(&mut self) -> Vec<Name> {
        let is_thumbnail = |word: &Vec<u8>| word.windows(6).any(|part| part == b"_thumb");
        let worth = |names: &Vec<Name>| (names.len() > 1, !names[0].words.iter().any(is_thumbnail));
        let best = self.sequences.iter().map(worth).max();
        let (slices, others): (Vec<_>, Vec<_>) =
            self.sequences.drain(..).partition(|sequence| Some(worth(sequence)) == best);
        self.skipped.extend(others.into_iter().flatten().map(|name| name.whole));
        in_natural_order(slices)
    }

    pub fn note_on_skipped(&mut self) -> Option<String> {
        const SHOWN: usize = 5;
        self.skipped.sort();
        let names: Vec<_> =
            self.skipped.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
        let more = match self.skipped.len() {
            0 => return None,
            1..=SHOWN => String::new(),
            count => format!(" and {} more", count - SHOWN),
        };
        Some(format!("skipped what is not a slice: {}{more}", names.join(", ")))
    }
}
