//! What a window sees past the edge of the volume.

use serde::{Deserialize, Serialize};

/// How the volume is continued past its edges. The first five are SciPy's modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Border {
    /// `d c b a | a b c d | d c b a`
    #[default]
    Reflect,
    /// `d c b | a b c d | c b a`
    Mirror,
    /// `a a a a | a b c d | d d d d`
    Nearest,
    /// `a b c d | a b c d | a b c d`
    Wrap,
    /// Outside voxels hold the fill value.
    Constant,
    /// Outside voxels are left out of the window.
    Shrink,
}

impl Border {
    /// The offset nearest 0 that leads from every voxel of an axis to where `offset` does.
    pub(crate) fn shortest_offset(self, offset: isize, length: usize) -> isize {
        let length = length as isize;
        let period = match self {
            Self::Constant | Self::Shrink => return offset.clamp(-length, length),
            _ if length == 1 => return 0,
            Self::Nearest => return offset.clamp(1 - length, length - 1),
            Self::Wrap => length,
            Self::Reflect => 2 * length,
            Self::Mirror => 2 * length - 2,
        };
        (offset + period / 2).rem_euclid(period) - period / 2
    }

    /// The voxel that stands at `position` on an axis of `length`, if any does.
    pub(crate) fn fold(self, position: isize, length: usize) -> Option<usize> {
        let last = length as isize - 1;
        if (0..=last).contains(&position) {
            return Some(position as usize);
        }
        let folded = match self {
            Self::Constant | Self::Shrink => return None,
            Self::Nearest => position.clamp(0, last),
            Self::Wrap => position.rem_euclid(last + 1),
            Self::Reflect => {
                let phase = position.rem_euclid(2 * last + 2);
                phase.min(2 * last + 1 - phase)
            }
            Self::Mirror => {
                let phase = position.rem_euclid((2 * last).max(1));
                phase.min(2 * last - phase)
            }
        };
        Some(folded as usize)
    }
}
