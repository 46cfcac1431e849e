//! The most memory that a block of some size can need, wherever it lies.

use std::ops::Range;

use super::spans;
use crate::{
    graph::{program::Program, tiling::LONGEST_TILE},
    volume::{Extent, X, Y, Z, voxel_count},
};

/// Gives the result of each step but the last a buffer. A buffer is reused after the last step that
/// reads it, unless `is_kept` says that its value is needed again for the next slab.
pub fn buffer_numbers(program: &Program, is_kept: impl Fn(usize) -> bool) -> Vec<usize> {
    let mut last_readers = vec![0; program.values()];
    for (value, step) in program.results() {
        step.inputs.iter().for_each(|&input| last_readers[input] = value);
    }
    let mut busy_until = Vec::new();
    let take = |value: usize| {
        let free = busy_until.iter().position(|&reader| reader < value).filter(|_| !is_kept(value));
        let number = free.unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(number + 1), 0);
        busy_until[number] = if is_kept(value) { usize::MAX } else { last_readers[value] };
        number
    };
    (program.inputs.len()..program.values() - 1).map(take).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct BlockBounds {
    /// Each input, with its halo.
    pub held: Vec<Extent>,
    /// The output of each step.
    pub outputs: Vec<Extent>,
    /// How many of the FFT's tiles each step takes along x and y.
    pub tiles: Vec<[usize; 2]>,
    pub block: Extent,
    /// Whether the bounds hold only for blocks that lie between multiples of their length along x
    /// and y.
    is_aligned: [bool; 2],
}

impl BlockBounds {
    /// Computes the bounds for a block of the output.
    pub fn new(program: &Program, block: Extent) -> Self {
        Self::of(program, block, false)
    }

    /// Like `new`, for the blocks that [`spans`](Self::spans) gives. Those that are as large as whole
    /// tiles of the FFT start with a tile, and so touch fewer.
    pub fn aligned(program: &Program, block: Extent) -> Self {
        Self::of(program, block, true)
    }

    /// Cuts a range along x or y into blocks.
    pub fn spans(
        &self,
        axis: usize,
        range: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + Clone + use<> {
        let (start, length) = (range.start, self.block[axis]);
        let first = if self.is_aligned[axis] { start - start % length } else { start };
        spans(first..range.end, length).map(move |it| it.start.max(start)..it.end)
    }

    fn of(program: &Program, block: Extent, may_align: bool) -> Self {
        let mut is_aligned = [false; 2];
        let mut values = vec![[0; 3]; program.values()];
        let mut tiles = vec![[0; 2]; program.steps.len()];
        for axis in [X, Y, Z] {
            let (lengths, bins) = (program.lengths(axis), program.bins(axis));
            // How far past the block each value is read, and whether that may wrap around.
            let mut reach = vec![0; values.len()];
            let mut wraps = vec![false; values.len()];
            for value in (0..values.len()).rev() {
                let needed = lengths[value].min(block[axis] * bins[value] + 2 * reach[value]);
                values[value][axis] = needed;
                let Some(index) = program.step_of(value) else { continue };
                let step = &program.steps[index];
                let (halo, stride) = (step.size[axis] - 1, step.stride[axis]);
                let is_cut = block[axis] < lengths[values.len() - 1];
                if wraps[value] && is_cut {
                    values[value][axis] += halo;
                }
                // A border folds the longer side of a window onto the shorter one.
                let mut radius = step.centre[axis].max(halo - step.centre[axis]);
                if let Some(tile) = step.tile(axis) {
                    // Otherwise the range may start anywhere in a tile. A wrap cuts it in two.
                    let aligns = may_align && reach[value] == 0 && block[axis].is_multiple_of(tile);
                    is_aligned[axis] |= aligns;
                    let touched = (needed + if aligns { 0 } else { tile - 1 }).div_ceil(tile);
                    let count = touched.min(lengths[value].div_ceil(tile))
                        + usize::from(wraps[value] && is_cut);
                    tiles[index][axis] = count;
                    radius += (count * tile - needed).div_ceil(2);
                }
                for &input in &step.inputs {
                    reach[input] = reach[input].max((reach[value] + 1) * stride - 1 + radius);
                    wraps[input] |= wraps[value] || step.wraps();
                }
            }
        }
        let outputs = values.split_off(program.inputs.len());
        Self { held: values, outputs, tiles, block, is_aligned }
    }

    /// The least box that holds each of the inputs.
    pub fn largest_held(&self) -> Extent {
        [X, Y, Z].map(|axis| self.held.iter().fold(0, |most, held| held[axis].max(most)))
    }

    pub fn held_bytes(&self, program: &Program) -> impl Iterator<Item = usize> {
        let inputs = self.held.iter().zip(&program.inputs);
        inputs.map(|(held, input)| voxel_count(*held) * input.sample.bytes())
    }

    /// Where each input starts in a slab's staging memory, and then where the last one ends.
    pub fn offsets(&self, program: &Program) -> Vec<usize> {
        let mut offsets = vec![0];
        for bytes in self.held_bytes(program) {
            offsets.push(offsets[offsets.len() - 1] + bytes.next_multiple_of(size_of::<u64>()));
        }
        offsets
    }

    pub fn input_bytes(&self, program: &Program) -> usize {
        self.offsets(program)[self.held.len()]
    }

    pub fn output_bytes(&self, program: &Program) -> usize {
        voxel_count(self.block) * program.output().bytes()
    }

    /// The bytes that the maps of all steps take while they are made. They matter only where rows
    /// are very long.
    pub fn map_bytes(&self) -> usize {
        const BYTES_PER_POSITION: usize = 32;
        let tiled = self.tiles.iter().flatten().sum::<usize>() * LONGEST_TILE;
        (self.outputs.iter().flatten().sum::<usize>() + tiled) * BYTES_PER_POSITION
    }

    /// The bytes of each buffer, where the steps share them as [`buffer_numbers`] said.
    pub fn buffer_bytes(&self, program: &Program, numbers: &[usize]) -> Vec<usize> {
        let mut buffers = Vec::new();
        for ((&number, step), output) in numbers.iter().zip(&program.steps).zip(&self.outputs) {
            buffers.resize(buffers.len().max(number + 1), 0);
            buffers[number] =
                usize::max(buffers[number], voxel_count(*output) * step.output.bytes());
        }
        buffers
    }
}
