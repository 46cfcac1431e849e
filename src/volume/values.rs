//! What the values of a volume are, and what a filter does to them.

use serde::{Deserialize, Serialize};

/// What the numbers in a volume stand for. It decides how they may be averaged, binned and shown.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[strum(parse_err_ty = String, parse_err_fn = unknown_values)]
#[non_exhaustive]
pub enum Values {
    /// Measurements, such as a brightness or a density.
    #[default]
    Intensity,
    /// Zero is outside, and any other value is inside.
    Mask,
    /// Each value is the number of a region.
    Labels,
}

fn unknown_values(word: &str) -> String {
    format!("unknown values {word:?}; use intensity, mask or labels")
}

/// What a filter does to the meaning of values. The variants go from the smallest change to the
/// largest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// Each result is one of the input's values.
    #[default]
    Selects,
    /// Results lie among the input's values, on the same scale.
    Blends,
    /// Results are on another scale, as those of a derivative are.
    Scales,
}
