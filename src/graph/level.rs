//! Levels: values that are given, or measured on the voxels.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result};

/// A value for a threshold or a range. All but a number are measured on the stage's own input: its
/// finite voxels inside the mask, for each channel over all its time points.
///
/// ```
/// use volfilter::Level;
///
/// assert_eq!("99.5%".parse::<Level>()?, Level::Percentile(99.5));
/// assert_eq!(Level::from(40.0), Level::Number(40.0));
/// # Ok::<(), volfilter::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Level {
    /// This real-world value.
    Number(f64),
    /// The least voxel.
    Min,
    /// The greatest voxel.
    Max,
    /// Of N voxels, `sorted[min(floor(N * P / 100), N - 1)]`.
    Percentile(f64),
    /// Otsu's threshold, as scikit-image finds it.
    Otsu,
}

impl Level {
    /// Its value, unless that must be measured.
    pub(crate) fn given(self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }
}

impl From<f64> for Level {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Min => f.write_str("min"),
            Self::Max => f.write_str("max"),
            Self::Percentile(percent) => write!(f, "{percent}%"),
            Self::Otsu => f.write_str("otsu"),
        }
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let word = text.trim().to_lowercase();
        let number = |text: &str| text.trim().parse().ok().filter(|it: &f64| it.is_finite());
        let level = match (word.as_str(), word.strip_suffix('%')) {
            ("min", _) => Some(Self::Min),
            ("max", _) => Some(Self::Max),
            ("otsu", _) => Some(Self::Otsu),
            (_, Some(percent)) => {
                number(percent).filter(|it| (0.0..=100.0).contains(it)).map(Self::Percentile)
            }
            _ => number(&word).map(Self::Number),
        };
        level.ok_or_else(|| {
            Error::Usage(format!(
                "'{text}' is not a level; give a number, min, max, otsu, or a percentile from 0% \
                 to 100%, as in 99.5%"
            ))
        })
    }
}
