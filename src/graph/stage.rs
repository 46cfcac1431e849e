//! One filter of a chain, with its lengths in voxels and its values in real-world units.

use serde::{Deserialize, Serialize};

use super::{border::Border, footprint::Footprint, weights::Weights};

#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    pub operation: Operation,
    pub border: Border,
    /// The value of outside voxels under [`Border::Constant`].
    pub fill: f64,
    /// [`Operation::Convolve`] cannot omit, and propagates instead.
    pub nan: NanRule,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Rank { footprint: Footprint, rank: Rank },
    Outliers { footprint: Footprint, threshold: f64, which: Which },
    Mean { footprint: Footprint },
    Gaussian { sigma: [f64; 3], truncate: f64 },
    Convolve { weights: Weights },
}

/// Which of a window's sorted, valid voxels is the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rank {
    Median(Even),
    /// From 0 to 100.
    Percentile(f64),
    /// Counted from 0; past the last voxel it means the last.
    Nth(usize),
    Min,
    Max,
}

/// The median of an even number of voxels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Even {
    /// The greater of the middle two, as in SciPy.
    #[default]
    Upper,
    /// The lesser of the middle two.
    Lower,
    /// The mean of the middle two.
    Mean,
}

/// The outliers to replace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Which {
    /// Voxels above the median.
    Bright,
    /// Voxels below the median.
    Dark,
    /// Voxels on either side.
    #[default]
    Both,
}

/// What a NaN in a window does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NanRule {
    /// It is left out.
    #[default]
    Omit,
    /// It makes the result NaN.
    Propagate,
    /// It ends the job with an error.
    Error,
}
