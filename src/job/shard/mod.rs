//! One job shared among processes that need not know of each other.
//!
//! Each shard takes a share of the planes, and leaves a labelled part. `merge` checks that the
//! parts belong together, and hands them to the output's format, which finishes the output.

mod fingerprint;
pub mod merge;
mod migration;
pub(super) mod part;

use std::{fmt, ops::Range, str::FromStr};

use serde::{Deserialize, Serialize};

/// One of `count` processes that share a job. The `index` counts from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    fn new(index: usize, count: usize) -> Option<Self> {
        (index < count).then_some(Self { index, count })
    }

    /// Returns this shard's share of the planes, in whole steps of `depth` slices from the first.
    /// Shares are adjacent, and differ by one step at most.
    fn share_of(self, planes: &Range<usize>, depth: usize) -> Range<usize> {
        let steps = planes.len().div_ceil(depth) as u128;
        let start_of = |index: usize| {
            let before = (index as u128 * steps / self.count as u128) as usize;
            planes.end.min(planes.start + before * depth)
        };
        start_of(self.index)..start_of(self.index + 1)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (index, count) = text.trim().split_once('/')?;
            Self::new(index.parse().ok()?, count.parse().ok()?)
        };
        parse().ok_or_else(|| "give I/N with I from 0 to N-1, as in 0/4 to 3/4".into())
    }
}
