//! The pass of a separable stencil along one axis.
//!
//! A long line of equal weights takes two rounds. The first folds each short run of neighbours into
//! a block, and the second folds the blocks that tile the window. A line of 101 thus costs 21 taps.
//! Unlike running sums, this rounds the same wherever a tile starts, and keeps a NaN local.

use super::fold::{Fold, Rows, Taps};
use crate::{
    backend::cpu::simd::InstructionSet,
    graph::weights::{Weights, is_tap},
    volume::X,
};

/// The length of the blocks for these weights, unless the direct fold is faster.
fn block_length(weights: &[f64]) -> Option<usize> {
    const SHORTEST: usize = 20;
    let width = weights.len();
    let pays = width >= SHORTEST && weights.iter().all(|&it| it == weights[0] && is_tap(it));
    (2..width).filter(|_| pays).min_by_key(|&length| taps_in_blocks(width, length))
}

fn taps_in_blocks(width: usize, length: usize) -> usize {
    length + width / length + width % length
}

/// The taps that each output of a line takes.
pub fn tap_count(weights: &[f64]) -> usize {
    let width = weights.len();
    block_length(weights).map_or(width, |length| taps_in_blocks(width, length))
}

pub fn has_blocks(weights: &[f64]) -> bool {
    block_length(weights).is_some()
}

pub struct Line<O: Fold> {
    /// The first round, and how many more columns and rows it computes than the line does.
    blocks: Option<(Taps<O>, [usize; 2])>,
    taps: Taps<O>,
    /// Where the input starts in the buffer. The blocks are stored before it.
    gap: usize,
}

impl<O: Fold> Line<O> {
    /// The taps along z lie one row apart, like those along y, because the planes' rows are
    /// gathered one after the other.
    pub fn new(weights: &[f64], axis: usize, row_pitch: usize, gap: usize) -> Self {
        let along =
            |count: usize, across| if axis == X { [count, across] } else { [across, count] };
        let direct = |weights: &[f64]| {
            let [width, height] = along(weights.len(), 1);
            let size = [width, height, 1];
            Taps::new(&Weights { size, centre: [0; 3], values: weights.into() }, row_pitch, 0)
        };
        let Some(length) = block_length(weights) else {
            return Self { blocks: None, taps: direct(weights), gap };
        };
        let step = if axis == X { 1 } else { row_pitch };
        let tiled = weights.len() - weights.len() % length;
        let blocks = (0..tiled).step_by(length).map(|at| (at * step, 1.0));
        let rest = (tiled..weights.len()).map(|at| (gap + at * step, weights[0]));
        Self {
            blocks: Some((direct(&weights[..length]), along(tiled - length, 0))),
            taps: Taps::scattered(&Vec::from_iter(blocks.chain(rest)), row_pitch),
            gap,
        }
    }

    /// Runs the first round, if there is one, for the `outputs` that are to follow. Their
    /// `target_pitch` is that of the buffer's rows.
    pub fn prepare(&self, isa: InstructionSet, buffer: &mut [O::Element], outputs: Rows) {
        if let Some((taps, [columns, rows])) = &self.blocks {
            let (blocks, input) = buffer.split_at_mut(self.gap);
            let (width, count) = (outputs.width + columns, outputs.count + rows);
            taps.apply(isa, input, blocks, Rows { width, count, ..outputs });
        }
    }

    pub fn apply(
        &self,
        isa: InstructionSet,
        buffer: &[O::Element],
        into: &mut [O::Element],
        outputs: Rows,
    ) {
        let start = if self.blocks.is_some() { 0 } else { self.gap };
        self.taps.apply(isa, &buffer[start..], into, outputs);
    }
}
