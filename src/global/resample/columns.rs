//! Resamples rows along x, where vectors gather their lanes by shuffles.

use std::ops::Range;

use bytemuck::Pod;
use fearless_simd::prelude::*;

use super::taps::AxisKernel;
use crate::backend::cpu::{
    floats::Float,
    simd::{InstructionSet, LINE, dispatch, vector_bytes},
};

/// A row is followed by this many readable bytes.
pub const OVERHANG: usize = 2 * LINE;

/// The taps of a band's outputs along x. A vector of outputs is summed in steps, each of which loads
/// two vectors of the row. A lane takes its next tap if that lies among them, and else adds zero, so
/// its sum does not depend on its neighbours.
pub struct Columns<F> {
    isa: InstructionSet,
    /// The first tap of each output, or an index outside the row.
    firsts: Vec<usize>,
    /// For each vector, how many steps it takes.
    counts: Vec<usize>,
    /// For each step, where it loads, which of those bytes it takes, and its weights.
    starts: Vec<usize>,
    shuffles: Vec<u8>,
    weights: Vec<F>,
}

impl<F: Float> Columns<F> {
    /// The most memory that the taps take. The bound holds because no two steps of a vector start
    /// at the same input.
    pub fn bytes(isa: InstructionSet, kernel: &AxisKernel, outputs: usize) -> usize {
        let lanes = (vector_bytes(isa) / size_of::<F>()).min(outputs);
        let steps = outputs.div_ceil(lanes) * kernel.longest_span(lanes);
        steps * (2 * vector_bytes(isa) + 16) + lanes * kernel.longest_span(1) * 16 + outputs * 8
    }

    pub fn new(isa: InstructionSet, kernel: &AxisKernel, outputs: &Range<usize>) -> Self {
        let (first, size) = (kernel.span(outputs).start, size_of::<F>());
        let lanes = vector_bytes(isa) / size;
        let (mut firsts, mut counts, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        let (mut shuffles, mut weights) = (Vec::new(), Vec::new());
        for vector in outputs.clone().step_by(lanes) {
            let taps = |at| if at < outputs.end { kernel.taps(at) } else { Vec::new() };
            let queues = (vector..vector + lanes).map(|at| taps(at).into_iter().peekable());
            let (mut queues, before) = (Vec::from_iter(queues), starts.len());
            firsts.extend(
                queues.iter_mut().map(|it| it.peek().map_or(usize::MAX, |tap| tap.0 - first)),
            );
            while let Some(start) = queues.iter_mut().filter_map(|it| Some(it.peek()?.0)).min() {
                starts.push(start - first);
                for tap in queues.iter_mut().map(|it| it.next_if(|tap| tap.0 < start + 2 * lanes)) {
                    let byte = |it| tap.map_or(u8::MAX, |(at, _)| ((at - start) * size + it) as u8);
                    shuffles.extend((0..size).map(byte));
                    weights.push(F::cast(tap.map_or(0.0, |(_, weight)| weight)));
                }
            }
            counts.push(starts.len() - before);
        }
        Self { isa, firsts, counts, starts, shuffles, weights }
    }

    pub fn weigh(&self, row: &[F], into: &mut [F]) {
        dispatch!(self.isa, simd => self.weigh_with(simd, row, into))
    }

    #[inline(always)]
    fn weigh_with<S: Simd>(&self, simd: S, row: &[F], into: &mut [F]) {
        let (bytes, lanes) = (S::u8s::LEN, F::Native::<S>::LEN);
        let vectors = self.shuffles.chunks_exact(bytes).zip(self.weights.chunks_exact(lanes));
        let mut steps = self.starts.iter().zip(vectors);
        for (into, &count) in into.chunks_mut(lanes).zip(&self.counts) {
            let mut sum = F::Native::<S>::splat(simd, F::zero());
            for (&start, (shuffle, weights)) in steps.by_ref().take(count) {
                let (low, high) = row[start..start + 2 * lanes].split_at(lanes);
                let low = F::Native::<S>::from_slice(simd, low);
                let high = F::Native::<S>::from_slice(simd, high);
                let shuffle = <F::Native<S> as Bytes>::Bytes::from_slice(simd, shuffle);
                sum += low.concat_swizzle_dyn_precise(high, shuffle)
                    * F::Native::<S>::from_slice(simd, weights);
            }
            match into.len() == lanes {
                true => sum.store_slice(into),
                false => into.copy_from_slice(&sum.as_slice()[..into.len()]),
            }
        }
    }

    /// Copies each output's first tap.
    pub fn pick<W: Pod>(&self, row: &[W], into: &mut [W]) {
        for (sample, &index) in into.iter_mut().zip(&self.firsts) {
            *sample = row.get(index).copied().unwrap_or(W::zeroed());
        }
    }
}
