//! The graph of a watershed's basins, and how they merge into parts.

use std::cmp::Reverse;

use rayon::prelude::*;

use crate::{
    error::Result,
    global::objects::components::Forest,
    message::usage,
    volume::{KeyOrder, SampleType},
};

/// Two neighbouring voxels in different basins. The highest pass sorts first, and the order is
/// strict, so that every way of cutting the volume merges the same basins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pass {
    /// The keys of the lower voxel's height, and of the other's.
    heights: Reverse<[u32; 2]>,
    basins: [u32; 2],
}

fn order() -> KeyOrder<u32> {
    KeyOrder::of(SampleType::F32)
}

impl Pass {
    pub fn between([a, b]: [u32; 2], heights: [f32; 2]) -> Self {
        let [one, other] = heights.map(|it| order().key(it.to_bits()));
        Self { heights: Reverse([one.min(other), one.max(other)]), basins: [a.min(b), a.max(b)] }
    }

    pub fn highest_of_each_pair(mut passes: Vec<Self>) -> Vec<Self> {
        passes.sort_unstable_by_key(|pass| {
            u64::from(pass.basins[0]) << 32 | u64::from(pass.basins[1])
        });
        passes.dedup_by(|next, kept| {
            let is_same = next.basins == kept.basins;
            *kept = if is_same { (*kept).min(*next) } else { *kept };
            is_same
        });
        passes.shrink_to_fit();
        passes
    }
}

/// The basins, from 1. The first are those of the seeds.
pub struct Basins {
    summits: Vec<f32>,
    passes: Vec<Pass>,
}

impl Basins {
    pub fn of_seeds(seeds: usize) -> Self {
        Self { summits: vec![f32::INFINITY; seeds + 1], passes: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.summits.len()
    }

    /// Returns the number of a new basin.
    pub fn add(&mut self, summit: f32) -> Result<u32> {
        if self.count() >= i32::MAX as usize {
            return Err(usage!("the height has over 2^31 summits; smooth it first"));
        }
        self.summits.push(summit);
        Ok(self.count() as u32 - 1)
    }

    /// Each basin needs its summit, its set, and room for one and a half passes.
    pub fn least_bytes(&self) -> usize {
        self.count() * (8 + 3 * size_of::<Pass>() / 2)
    }

    /// Makes room for passes. With `more` bytes than the least, they are pruned less often.
    pub fn reserve(&mut self, more: usize) {
        let more = (more / size_of::<Pass>()).min(4 * self.count() + (1 << 16));
        self.passes.reserve_exact(3 * self.count() / 2 + more);
    }

    pub fn add_pass(&mut self, pass: Pass) {
        if self.passes.len() == self.passes.capacity() {
            self.prune();
        }
        self.passes.push(pass);
    }

    /// Sorts the passes, and drops those between basins that higher passes connect. Such a pass
    /// can merge nothing.
    fn prune(&mut self) {
        let mut forest = Forest::new(self.count());
        self.passes.par_sort_unstable();
        self.passes.retain(|pass| forest.join(pass.basins[0] as usize, pass.basins[1] as usize));
    }

    /// Merges over each pass, highest first, unless the summits on both sides stand more than `depth`
    /// above it. Without a depth, only seeds stay apart. Returns the parts, as sets of basins.
    pub fn merge(mut self, depth: Option<f64>) -> Forest {
        self.prune();
        let mut forest = Forest::new(self.count());
        for pass in self.passes {
            let [a, b] = pass.basins.map(|it| forest.root(it as usize));
            let lower = f64::from(self.summits[a].min(self.summits[b]));
            let height = f64::from(f32::from_bits(order().raw(pass.heights.0[0])));
            if !depth.map_or(lower == f64::INFINITY, |depth| lower - height > depth) {
                forest.join(a, b);
                self.summits[a.min(b)] = self.summits[a].max(self.summits[b]);
            }
        }
        forest
    }
}
