//! The names of the filters and of their options: one table for commands, chains and JSON.

use super::usage;
use crate::error::{Error, Result};

/// A filter command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Median,
    Percentile,
    Min,
    Max,
    Outliers,
    Mean,
    Gaussian,
    Convolve,
}

use Kind::*;

impl Kind {
    pub const ALL: [Self; 8] = [Median, Percentile, Min, Max, Outliers, Mean, Gaussian, Convolve];

    pub fn name(self) -> &'static str {
        match self {
            Median => "median",
            Percentile => "percentile",
            Min => "min",
            Max => "max",
            Outliers => "outliers",
            Mean => "mean",
            Gaussian => "gaussian",
            Convolve => "convolve",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| unknown("filter", name, "", Self::ALL.map(Self::name)))
    }

    /// The options that this filter takes.
    pub fn options(self) -> impl Iterator<Item = &'static Word> {
        WORDS.iter().filter(move |word| word.kinds.contains(&self))
    }

    /// The option `name`, which the user writes after `dashes`.
    pub(super) fn option(self, name: &str, dashes: &str) -> Result<&'static Word> {
        match WORDS.iter().find(|word| word.name == name) {
            Some(word) if word.kinds.contains(&self) => Ok(word),
            Some(word) => {
                let owners: Vec<_> = word.kinds.iter().map(|kind| kind.name()).collect();
                let own = self.options().filter(|word| word.scope == Scope::Filter);
                let own: Vec<_> = own.map(|word| format!("{dashes}{}", word.name)).collect();
                Err(usage(format!(
                    "'{dashes}{name}' belongs to {}; {} takes {}",
                    owners.join(", "),
                    self.name(),
                    own.join(", ")
                )))
            }
            None => Err(unknown("option", name, dashes, self.options().map(|word| word.name))),
        }
    }
}

/// What an option governs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// What one stage computes.
    Filter,
    /// How one stage treats edges and NaN.
    Edges,
    /// All stages at once.
    Chain,
}

/// What follows an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    None,
    /// A value, with its placeholder for help texts.
    Text(&'static str),
    OneOf(&'static [&'static str]),
    File,
}

/// An option of one or more filters.
#[derive(Debug, PartialEq, Eq)]
pub struct Word {
    pub name: &'static str,
    pub argument: Argument,
    pub scope: Scope,
    pub help: &'static str,
    kinds: &'static [Kind],
}

const WINDOWED: &[Kind] = &[Median, Percentile, Min, Max, Outliers, Mean];

const fn own(
    kinds: &'static [Kind],
    name: &'static str,
    argument: Argument,
    help: &'static str,
) -> Word {
    Word { name, argument, scope: Scope::Filter, help, kinds }
}

const fn common(scope: Scope, name: &'static str, argument: Argument, help: &'static str) -> Word {
    Word { name, argument, scope, help, kinds: &Kind::ALL }
}

use Argument::{File, OneOf, Text};

#[rustfmt::skip]
pub static WORDS: [Word; 21] = [
    own(WINDOWED, "size", Text("X,Y,Z"),
        "Full width of the window in voxels: 7, 7,7,3 or 7x7x3 [default: 3]"),
    own(WINDOWED, "radius", Text("X,Y,Z"),
        "Reach of the window from its centre, in voxels or in nm, um or mm: 2, 3,3,1 or 1.5um"),
    own(WINDOWED, "footprint", File,
        "Window from a volume, or from JSON nested as [z][y][x]; non-zero means in"),
    own(WINDOWED, "shape", OneOf(&["box", "ball"]),
        "Shape of the window [default: box]"),
    own(&[Median], "even", OneOf(&["upper", "lower", "mean"]),
        "The median of an even number of voxels [default: upper]"),
    own(&[Percentile], "percentile", Text("P"),
        "From 0 (the least voxel) to 100 (the greatest)"),
    own(&[Percentile], "rank", Text("R"),
        "Place among the sorted voxels, from 0"),
    own(&[Outliers], "threshold", Text("T"),
        "Replace voxels that differ from the median by this much or more"),
    own(&[Outliers], "which", OneOf(&["bright", "dark", "both"]),
        "The outliers to replace [default: both]"),
    own(&[Gaussian], "sigma", Text("X,Y,Z"),
        "Standard deviation, in voxels or in nm, um or mm; 0 skips an axis"),
    own(&[Gaussian], "fwhm", Text("X,Y,Z"),
        "Full width at half maximum, in place of --sigma"),
    own(&[Gaussian], "truncate", Text("N"),
        "Cut the weights off at this many sigmas [default: 4]"),
    own(&[Convolve], "kernel", File,
        "Weights from a volume, or from JSON nested as [z][y][x]"),
    own(&[Convolve], "correlate", Argument::None,
        "Do not flip the kernel"),
    own(&[Convolve], "normalize", Argument::None,
        "Scale the kernel to a sum of one"),
    common(Scope::Edges, "border",
        OneOf(&["reflect", "mirror", "nearest", "wrap", "constant", "shrink"]),
        "What lies past the edges; shrink leaves it out [default: reflect]"),
    common(Scope::Edges, "fill", Text("V"),
        "The outside value of --border constant [default: 0]"),
    common(Scope::Edges, "nan", OneOf(&["omit", "propagate", "error"]),
        "What a NaN in a window does [default: omit; convolve propagates]"),
    common(Scope::Chain, "mask", File,
        "Filter only where this volume is non-zero, and copy the other voxels"),
    common(Scope::Chain, "type",
        OneOf(&["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64"]),
        "Sample type of the output; values are rounded and clipped, never rescaled"),
    common(Scope::Chain, "voxel-size", Text("X,Y,Z"),
        "Spacing for lengths with a unit, in place of the file's: 0.3,0.3,2um"),
];

/// Refuses `word`, and suggests the nearest of `known` or else lists them.
pub(super) fn unknown<'a>(
    what: &str,
    word: &str,
    dashes: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    let known: Vec<_> = known.into_iter().collect();
    let typed: String = word.chars().take(40).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), name);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let advice = match nearest.filter(|name| likeness(name) >= 0.8) {
        Some(name) => format!("did you mean '{dashes}{name}'?"),
        None => format!("use one of {dashes}{}", known.join(&format!(", {dashes}"))),
    };
    usage(format!("unknown {what} '{dashes}{typed}'; {advice}"))
}
