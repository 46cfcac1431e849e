//! Counts the voxels that a mask or labels mark, on their way to the output.

use bytemuck::{Pod, pod_read_unaligned};
use num_traits::Zero;
use rayon::prelude::*;

use crate::{
    error::Result,
    volume::{Region, SampleType, Sink, with_type},
};

pub struct MarkCounter<'a> {
    sink: &'a mut dyn Sink,
    sample: SampleType,
    /// This is `None` until a region is written.
    marked: Option<u64>,
}

impl<'a> MarkCounter<'a> {
    pub fn new(sink: &'a mut dyn Sink, sample: SampleType) -> Self {
        Self { sink, sample, marked: None }
    }

    /// Returns the count. Volumes that were filled in memory are counted now.
    pub fn total(self, volumes: usize) -> u64 {
        let of_volume = |volume| self.sink.in_memory(volume).map_or(0, |it| count(it, self.sample));
        self.marked.unwrap_or_else(|| (0..volumes).map(of_volume).sum())
    }
}

/// Counts the voxels that are neither 0 nor NaN.
fn count(voxels: &[u8], sample: SampleType) -> u64 {
    fn typed<T: Pod + Zero + PartialOrd>(part: &[u8]) -> u64 {
        let is_marked = |it: T| it.partial_cmp(&T::zero()).is_some_and(|order| order.is_ne());
        // A byte holds the count of a block, which lets a vector take many voxels at once.
        let of_block = |block: &[u8]| {
            block
                .chunks_exact(size_of::<T>())
                .fold(0_u8, |sum, it| sum.wrapping_add(is_marked(pod_read_unaligned(it)).into()))
        };
        part.chunks(128 * size_of::<T>()).map(|block| u64::from(of_block(block))).sum()
    }
    voxels.par_chunks(1 << 18).map(with_type!(sample, T => typed::<T> as fn(&[u8]) -> u64)).sum()
}

impl Sink for MarkCounter<'_> {
    fn in_memory(&mut self, volume: usize) -> Option<&mut [u8]> {
        self.sink.in_memory(volume)
    }

    fn least_memory(&self) -> usize {
        self.sink.least_memory()
    }

    fn prepare(&mut self, bytes: usize) -> usize {
        self.sink.prepare(bytes)
    }

    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        *self.marked.get_or_insert(0) += count(voxels, self.sample);
        self.sink.write(volume, region, voxels)
    }
}
