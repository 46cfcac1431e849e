//! The words that files use for units of length and time.

use super::positive;
use crate::volume::{
    LengthUnit::{self, *},
    Spacing,
};

/// A unit of a file, as a multiple of one of ours.
#[derive(Clone, Copy)]
pub struct FileUnit {
    unit: LengthUnit,
    factor: f64,
}

impl FileUnit {
    pub fn named(word: &str) -> Option<Self> {
        let word = word.trim().replace("\\u00B5", "u").replace("\\u00b5", "u");
        // OME's megametre differs from the millimetre only in case.
        let word = if word == "Mm" { return None } else { word.to_lowercase() };
        let word = word.replace("âµ", "u").replace(['µ', 'μ'], "u").replace("meter", "metre");
        let (unit, factor) = match word.strip_suffix('s').filter(|_| word != "ms").unwrap_or(&word)
        {
            "pm" | "picometre" => (Nanometre, 1e-3),
            "å" | "ã\u{85}" | "\\u00c5" | "\\u212b" | "angstrom" => (Nanometre, 0.1),
            "nm" | "nanometre" => (Nanometre, 1.0),
            "um" | "micron" | "micrometre" => (Micrometre, 1.0),
            "mm" | "millimetre" => (Millimetre, 1.0),
            "cm" | "centimetre" => (Millimetre, 10.0),
            "in" | "inch" | "inche" => (Millimetre, 25.4),
            "m" | "metre" => (Metre, 1.0),
            _ => return None,
        };
        Some(Self { unit, factor })
    }

    pub fn nanometres(self) -> f64 {
        self.factor * self.unit.nanometres()
    }
}

/// Converts lengths along x, y and z, each with its own unit, to the first unit among them.
pub fn spacing(lengths: [(Option<f64>, Option<FileUnit>); 3]) -> Spacing {
    let unit =
        lengths.iter().find_map(|&(length, measure)| length.and(measure)).map(|found| found.unit);
    let steps = lengths.map(|(length, measure)| match (measure, unit) {
        (Some(measure), Some(unit)) => {
            positive(length? * (measure.nanometres() / unit.nanometres()))
        }
        (None, Some(_)) => None,
        (_, None) => positive(length?),
    });
    // Writers that do not know the spacing put steps of 1 without a unit.
    let says_nothing = unit.is_none() && steps.iter().flatten().all(|&step| step == 1.0);
    if says_nothing { Spacing::default() } else { Spacing { steps, unit } }
}

/// Returns the length of a unit of time in seconds.
pub fn seconds_in(word: &str) -> Option<f64> {
    match word {
        "s" | "sec" | "second" | "seconds" => Some(1.0),
        "ms" | "msec" | "millisecond" => Some(1e-3),
        "us" | "µs" | "\\u00B5s" | "microsecond" => Some(1e-6),
        "ns" | "nanosecond" => Some(1e-9),
        "min" | "minute" | "minutes" => Some(60.0),
        "h" | "hr" | "hour" | "hours" => Some(3600.0),
        "day" => Some(86400.0),
        _ => None,
    }
}
