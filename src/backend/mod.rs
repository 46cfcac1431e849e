//! The back ends, which turn a slab of input into a slab of output: the CPU, and OpenCL devices.

pub mod check_region;
pub mod choice;
pub mod cpu;
pub mod engine;
mod fft;
mod median_network;
pub mod opencl;
pub mod staging;
#[cfg(test)]
pub mod tests;

use crate::volume::{Extent, X, Y};

/// The index of a voxel in a box of this extent, x fastest.
fn index_of([x, y, z]: Extent, extent: Extent) -> usize {
    (z * extent[Y] + y) * extent[X] + x
}

/// The inverse of [`index_of`].
fn position_at(index: usize, [width, height, _]: Extent) -> Extent {
    [index % width, index / width % height, index / (width * height)]
}

/// The position of every voxel of a box, x fastest.
fn cells(extent: Extent) -> impl Iterator<Item = Extent> + Clone {
    (0..extent.iter().product()).map(move |index| position_at(index, extent))
}

/// Steps that do the same work share one kernel, so that a long chain builds few.
#[derive(Clone)]
struct SharedKernels {
    /// For each kernel, the first step that runs it.
    first_steps: Vec<usize>,
    /// For each step, the number of its kernel.
    of_step: Vec<usize>,
}

impl SharedKernels {
    /// `originals` gives for each step the first one that does the same work.
    fn new(originals: Vec<usize>) -> Self {
        let first_steps = Vec::from_iter((0..originals.len()).filter(|&it| originals[it] == it));
        let number = |first| first_steps.partition_point(|&it| it < first);
        Self { of_step: originals.into_iter().map(number).collect(), first_steps }
    }
}
