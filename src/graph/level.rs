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
    /// The lower of Otsu's two thresholds for three classes.
    OtsuLow,
    /// The higher of Otsu's two thresholds for three classes.
    OtsuHigh,
    /// Li's threshold of least cross entropy, as scikit-image finds it.
    Li,
    /// The triangle threshold, as scikit-image finds it.
    Triangle,
    /// The mean.
    Mean,
    /// The mean plus so many standard deviations, as in `mean+2.5sd` or `mean-1sd`.
    MeanPlusSd(f64),
}

const NAMES: [(&str, Level); 8] = [
    ("min", Level::Min),
    ("max", Level::Max),
    ("otsu", Level::Otsu),
    ("otsu-low", Level::OtsuLow),
    ("otsu-high", Level::OtsuHigh),
    ("li", Level::Li),
    ("triangle", Level::Triangle),
    ("mean", Level::Mean),
];

impl Level {
    /// The level's value, unless it must be measured.
    pub(crate) fn given(self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    /// Whether the level splits a histogram. Voxels that equal such a level count as below it.
    pub(crate) fn splits_histogram(self) -> bool {
        matches!(self, Self::Otsu | Self::OtsuLow | Self::OtsuHigh | Self::Li | Self::Triangle)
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
            Self::Percentile(percent) => write!(f, "{percent}%"),
            Self::MeanPlusSd(times) => write!(f, "mean{times:+}sd"),
            named => f.write_str(NAMES.iter().find(|it| it.1 == *named).ok_or(fmt::Error)?.0),
        }
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let word = text.trim().to_lowercase();
        let number = |text: &str| text.trim().parse().ok().filter(|it: &f64| it.is_finite());
        let level = if let Some(percent) = word.strip_suffix('%') {
            number(percent).filter(|it| (0.0..=100.0).contains(it)).map(Self::Percentile)
        } else if let Some(times) = word.strip_prefix("mean").and_then(|it| it.strip_suffix("sd")) {
            number(times).filter(|_| times.starts_with(['+', '-'])).map(Self::MeanPlusSd)
        } else {
            NAMES.iter().find(|it| it.0 == word).map(|it| it.1).or(number(&word).map(Self::Number))
        };
        level.ok_or_else(|| {
            Error::usage(format!(
                "'{text}' is not a level; give a number, {}, mean+2sd, mean-1sd, or a percentile \
                 from 0% to 100%, as in 99.5%",
                NAMES.map(|it| it.0).join(", ")
            ))
            .worded()
        })
    }
}
