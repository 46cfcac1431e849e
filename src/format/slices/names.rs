//! Which files of a folder are its slices, and in what order.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
};

use positioned_io::ReadAt;

use crate::format::{
    entry::ending::has_ending,
    io::{fault::refuse, temporary::HIDDEN_PREFIX},
};

/// A name without its extension: the numbers in it, and the words around them.
#[derive(Clone, PartialEq, Eq)]
pub struct Name {
    /// One more than there are numbers; lower case.
    pub words: Vec<Vec<u8>>,
    numbers: Vec<u128>,
    pub whole: OsString,
}

impl Name {
    pub fn new(whole: &OsStr) -> Self {
        let stem = Path::new(whole).file_stem().unwrap_or_default().as_encoded_bytes();
        let (mut words, mut numbers) = (vec![Vec::new()], Vec::new());
        for run in stem.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            if run[0].is_ascii_digit() {
                let append = |n: u128, digit: &u8| {
                    n.saturating_mul(10).saturating_add((digit - b'0').into())
                };
                numbers.push(run.iter().fold(0, append));
                words.push(Vec::new());
            } else {
                words[numbers.len()] = run.to_ascii_lowercase();
            }
        }
        Self { words, numbers, whole: whole.to_owned() }
    }

    fn natural_order(&self, other: &Self) -> std::cmp::Ordering {
        self.parts().cmp(other.parts()).then_with(|| self.whole.cmp(&other.whole))
    }

    fn parts(&self) -> impl Iterator<Item = (&Vec<u8>, Option<&u128>)> {
        self.words.iter().enumerate().map(|(index, word)| (word, self.numbers.get(index)))
    }
}

pub struct Listing {
    /// In natural order.
    pub tiffs: Vec<Name>,
    pub skipped: Vec<OsString>,
}

pub fn list(folder: &Path) -> io::Result<Listing> {
    let mut listing = Listing { tiffs: Vec::new(), skipped: Vec::new() };
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let is_tiff = [".tif", ".tiff"].iter().any(|ending| has_ending(name.as_ref(), ending));
        if is_tiff && !name.as_encoded_bytes().starts_with(b".") {
            listing.tiffs.push(Name::new(&name));
        } else if !name.as_encoded_bytes().starts_with(HIDDEN_PREFIX.as_bytes()) {
            listing.skipped.push(name);
        }
    }
    listing.tiffs.sort_by(Name::natural_order);
    Ok(listing)
}

impl Listing {
    /// Takes out the one numbered sequence; other TIFFs, such as a preview, count as skipped.
    pub fn take_slices(&mut self, notes: &mut Vec<String>) -> io::Result<Vec<OsString>> {
        let mut counts = HashMap::new();
        self.tiffs.iter().for_each(|name| *counts.entry(name.words.clone()).or_insert(0) += 1);
        let mut numbered = self.tiffs.iter().filter(|name| counts[&name.words] > 1);
        let pattern = numbered.next().cloned();
        if let Some(first) = &pattern
            && let Some(other) = numbered.find(|name| name.words != first.words)
        {
            let (first, other) = (&first.whole, &other.whole);
            refuse!(
                "it holds several sequences, such as those of {first:?} and {other:?}; give each a folder"
            );
        }
        let belongs = |name: &Name| pattern.as_ref().is_none_or(|first| name.words == first.words);
        let (slices, others): (Vec<_>, Vec<_>) = self.tiffs.drain(..).partition(belongs);
        self.skipped.extend(others.into_iter().map(|name| name.whole));
        match slices.len() {
            0 => refuse!(
                "it holds no TIFF slices; name one volume in it, or filter each with --recursive \
                 --out-dir DIR"
            ),
            1 => {}
            _ if pattern.is_some() => check_numbers(&slices, notes)?,
            _ => notes.push(
                "its files are not numbered alike, and are taken in alphabetical order".into(),
            ),
        }
        Ok(slices.into_iter().map(|name| name.whole).collect())
    }

    /// Whether one of the first few files that are skipped is DICOM, which often has no ending.
    pub fn has_dicom(&self, folder: &Path) -> bool {
        let is_dicom = |path: &PathBuf| {
            let mut mark = [0; 4];
            let read = fs::File::open(path).and_then(|file| file.read_exact_at(128, &mut mark));
            read.is_ok() && mark == *b"DICM" || has_ending(path, ".dcm")
        };
        let paths = self.skipped.iter().map(|name| folder.join(name));
        paths.filter(|path| path.is_file()).take(16).any(|path| is_dicom(&path))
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

/// The first number that differs between the names must count up without a gap. Later ones, such
/// as a time stamp, are free.
fn check_numbers(slices: &[Name], notes: &mut Vec<String>) -> io::Result<()> {
    let first = &slices[0].numbers;
    let field = (0..first.len())
        .find(|&field| slices.iter().any(|name| name.numbers[field] != first[field]));
    let step =
        |pair: &[Name]| field.map_or(0, |field| pair[1].numbers[field] - pair[0].numbers[field]);
    let usual = slices.windows(2).map(step).min().filter(|_| slices.len() > 2).unwrap_or(1).max(1);
    if let Some(pair) = slices.windows(2).find(|pair| step(pair) != usual) {
        let (before, after) = (&pair[0].whole, &pair[1].whole);
        if step(pair) == 0 {
            refuse!(
                "{before:?} and {after:?} have the same slice number; \
                 give each channel or time point a folder"
            );
        }
        refuse!(
            "a slice is missing: there is a gap in the numbers between {before:?} and {after:?}"
        );
    }
    if usual > 1 {
        notes.push(format!("its slices are numbered in steps of {usual}"));
    }
    Ok(())
}
