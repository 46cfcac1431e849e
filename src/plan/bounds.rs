//! The most memory that a block of some size can need, wherever it lies.

use crate::{
    graph::{program::Program, step::Step, tiling::LONGEST_TILE},
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The length along an axis of each value of a program whose input has this `length`.
pub(super) fn lengths(steps: &[Step], axis: usize, length: usize) -> Vec<usize> {
    let mut lengths = vec![length];
    for step in steps {
        lengths.push(step.output_length(axis, lengths[step.inputs[0]]));
    }
    lengths
}

/// For each value, how many of its voxels along an axis go into one voxel of the output.
pub(super) fn bins(steps: &[Step], axis: usize) -> Vec<usize> {
    let mut bins = vec![1; steps.len() + 1];
    for (index, step) in steps.iter().enumerate().rev() {
        step.inputs.iter().for_each(|&input| bins[input] = bins[index + 1] * step.stride[axis]);
    }
    bins
}

/// For each step but the last, the buffer for its result. One is reused after its last reader.
pub fn buffer_numbers(steps: &[Step]) -> Vec<usize> {
    let mut last_readers: Vec<usize> = (0..=steps.len()).collect();
    for (index, step) in steps.iter().enumerate() {
        step.inputs.iter().for_each(|&input| last_readers[input] = index);
    }
    let mut busy_until = Vec::new();
    let take = |index: usize| {
        let free = busy_until.iter().position(|&reader| reader < index);
        let number = free.unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(number + 1), 0);
        busy_until[number] = last_readers[index + 1];
        number
    };
    (0..steps.len().saturating_sub(1)).map(take).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct BlockBounds {
    /// The input, with its halo.
    pub held: Extent,
    /// The output of each step.
    pub outputs: Vec<Extent>,
    /// How many of the FFT's tiles each step takes along x and y.
    pub tiles: Vec<[usize; 2]>,
    pub block: Extent,
}

impl BlockBounds {
    /// For a `block` of the output, from an input of this `extent`.
    pub fn new(program: &Program, extent: Extent, block: Extent) -> Self {
        let steps = &program.steps;
        let mut values = vec![[0; 3]; steps.len() + 1];
        let mut tiles = vec![[0; 2]; steps.len()];
        for axis in [X, Y, Z] {
            let (lengths, bins) = (lengths(steps, axis, extent[axis]), bins(steps, axis));
            // How far past the block each value is read, and whether that may wrap around.
            let mut reach = vec![0; values.len()];
            let mut wraps = vec![false; values.len()];
            for value in (0..values.len()).rev() {
                let needed = lengths[value].min(block[axis] * bins[value] + 2 * reach[value]);
                values[value][axis] = needed;
                let Some(step) = value.checked_sub(1).map(|index| &steps[index]) else { break };
                let (halo, stride) = (step.size[axis] - 1, step.stride[axis]);
                let is_cut = block[axis] < lengths[steps.len()];
                if wraps[value] && is_cut {
                    values[value][axis] += halo;
                }
                // A border folds the longer side of a window onto the shorter one.
                let mut radius = step.centre[axis].max(halo - step.centre[axis]);
                if let Some(tile) = step.tile(axis) {
                    // The range may start anywhere in a tile, and a wrap cuts it in two.
                    let touched = (needed + 2 * tile - 2) / tile;
                    let count = touched.min(lengths[value].div_ceil(tile))
                        + usize::from(wraps[value] && is_cut);
                    tiles[value - 1][axis] = count;
                    radius += (count * tile - needed).div_ceil(2);
                }
                for &input in &step.inputs {
                    reach[input] = reach[input].max((reach[value] + 1) * stride - 1 + radius);
                    wraps[input] |= wraps[value] || step.wraps();
                }
            }
        }
        Self { held: values.remove(0), outputs: values, tiles, block }
    }

    /// The bytes of the held samples. In staging memory the mask follows them.
    pub fn sample_bytes(&self, program: &Program) -> usize {
        voxel_count(self.held) * program.input.bytes()
    }

    pub fn mask_bytes(&self, program: &Program) -> usize {
        if program.masked { voxel_count(self.held) } else { 0 }
    }

    pub fn input_bytes(&self, program: &Program) -> usize {
        self.sample_bytes(program) + self.mask_bytes(program)
    }

    pub fn output_bytes(&self, program: &Program) -> usize {
        voxel_count(self.block) * program.output.bytes()
    }

    /// The maps of all steps while they are made. They count where rows are very long.
    pub fn map_bytes(&self) -> usize {
        const BYTES_PER_POSITION: usize = 32;
        let tiled = self.tiles.iter().flatten().sum::<usize>() * LONGEST_TILE;
        (self.outputs.iter().flatten().sum::<usize>() + tiled) * BYTES_PER_POSITION
    }

    /// The bytes of the result of each step but the last.
    pub fn step_bytes(&self, program: &Program) -> impl Iterator<Item = usize> {
        let earlier =
            program.steps.iter().zip(&self.outputs).take(self.outputs.len().saturating_sub(1));
        earlier.map(|(step, output)| voxel_count(*output) * step.output.bytes())
    }

    /// The bytes of each buffer, where those results share them as [`buffer_numbers`] says.
    pub fn buffer_bytes(&self, program: &Program) -> Vec<usize> {
        let mut buffers = Vec::new();
        for (number, bytes) in
            buffer_numbers(&program.steps).into_iter().zip(self.step_bytes(program))
        {
            buffers.resize(buffers.len().max(number + 1), 0);
            buffers[number] = bytes.max(buffers[number]);
        }
        buffers
    }
}
