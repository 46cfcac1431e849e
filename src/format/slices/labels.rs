//! What a number in a name counts, by the word before it.

use super::names::Name;
use crate::format::header::axes::Axis;

/// Stands for stage positions, wells and tiles, which are not axes of a volume.
pub const POSITION: Axis = Axis::Other(0);

/// Where two numbers claim one axis, the earlier word wins.
const LABELS: [(Axis, &[&str]); 4] = [
    (Axis::Z, &["z", "zstep", "zpos", "plane", "slice"]),
    (Axis::Channel, &["ch", "chn", "chan", "channel", "wv", "wave", "wavelength", "w", "c", "cam"]),
    (Axis::Time, &["time", "timepoint", "tp", "tm", "t", "sk", "cycle"]),
    (POSITION, &["xy", "pos", "position", "site", "fld", "field", "fov", "well", "tile", "series"]),
];

/// Returns the last word in lower case, and whether it is a plain label. A plain label is not the
/// tail of a longer word, and touches its number.
fn word_at_end(text: &[u8]) -> (String, bool) {
    let end = text.iter().rposition(|byte| !b"_-+= .".contains(byte)).map_or(0, |last| last + 1);
    let letters = text[..end].iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let word = &text[end - letters..end];
    let starts_word = |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
    let start = word.windows(2).rposition(starts_word).map_or(0, |last| last + 1);
    let lower = String::from_utf8_lossy(&word[start..]).to_ascii_lowercase();
    // `TimePoint` and `ZPos` are one word.
    let whole = String::from_utf8_lossy(word).to_ascii_lowercase();
    (if find(&whole).is_some() { whole } else { lower }, start == 0 && end == text.len())
}

fn find(word: &str) -> Option<(Axis, usize)> {
    LABELS.iter().find_map(|(axis, words)| Some((*axis, words.iter().position(|it| *it == word)?)))
}

pub fn names_channel(before: &[u8]) -> bool {
    let (word, is_plain) = word_at_end(before);
    is_plain && matches!(find(&word), Some((Axis::Channel, _)))
}

pub fn names_position(before: &[u8]) -> bool {
    matches!(find(&word_at_end(before).0), Some((POSITION, _)))
}

/// Returns the axis that a number claims, and the rank of that claim. `is_unique` says that no two
/// files share the number. Doubtful labels, as in `sample_C_001`, `s1` and `ch00010`, then claim
/// nothing, so that their numbers count slices.
pub fn of(name: &Name, number: usize, is_unique: bool) -> Option<(Axis, usize)> {
    let (word, is_plain) = word_at_end(name.before(number));
    let is_opera = name.words.iter().any(|word| word == b"fk");
    let is_letter = word.len() == 1;
    let (axis, rank) = match find(&word) {
        None if is_opera && word == "p" => (Axis::Z, 0),
        None if is_letter && is_plain => (POSITION, 0),
        found => found?,
    };
    let is_doubtful = match axis {
        Axis::Z => false,
        Axis::Channel if name.numbers[number].span.len() > 3 => true,
        Axis::Channel | Axis::Time => is_letter && !is_plain,
        _ => true,
    };
    (!is_doubtful || !is_unique).then_some((axis, rank))
}
