//! How voxels relate to the world: their size, and the meaning of their values.

use serde::{Deserialize, Serialize};

/// A unit of length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LengthUnit {
    /// Nanometres.
    #[serde(rename = "nm")]
    Nanometre,
    /// Micrometres.
    #[serde(rename = "um", alias = "µm")]
    Micrometre,
    /// Millimetres.
    #[serde(rename = "mm")]
    Millimetre,
    /// Metres.
    #[serde(rename = "m")]
    Metre,
    /// Ångströms.
    #[serde(rename = "A", alias = "Å")]
    Angstrom,
}

impl LengthUnit {
    pub(crate) fn nanometres(self) -> f64 {
        match self {
            Self::Angstrom => 0.1,
            Self::Nanometre => 1.0,
            Self::Micrometre => 1e3,
            Self::Millimetre => 1e6,
            Self::Metre => 1e9,
        }
    }

    /// The unit as it is typed after a number.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Angstrom => "A",
            Self::Nanometre => "nm",
            Self::Micrometre => "um",
            Self::Millimetre => "mm",
            Self::Metre => "m",
        }
    }
}

/// The distance between voxel centres along x, y and z, where it is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spacing {
    pub steps: [Option<f64>; 3],
    pub unit: Option<LengthUnit>,
}

impl Spacing {
    /// The step along an axis in `unit`, if it is known.
    pub(crate) fn step_in(&self, axis: usize, unit: LengthUnit) -> Option<f64> {
        let step = self.steps[axis].filter(|step| step.is_finite() && *step > 0.0)?;
        Some(step * (self.unit?.nanometres() / unit.nanometres()))
    }
}

/// The map from stored values to real-world ones: `stored * slope + intercept`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    pub slope: f64,
    pub intercept: f64,
}
