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

    /// Returns this shard's share of the planes. Shares are adjacent, and differ by one slice at
    /// most.
    pub(super) fn share_of(self, planes: &Range<usize>) -> Range<usize> {
        let before = |index: usize| index as u128 * planes.len() as u128 / self.count as u128;
        planes.start + before(self.index) as usize..planes.start + before(self.index + 1) as usize
    }

    /// As `share_of`, but each share starts a multiple of `depth` slices after the first plane.
    pub(super) fn share_in_steps(self, planes: &Range<usize>, depth: usize) -> Range<usize> {
        let steps = self.share_of(&(0..planes.len().div_ceil(depth)));
        let [start, end] = [steps.start, steps.end].map(|it| planes.start + it * depth);
        start.min(planes.end)..end.min(planes.end)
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
