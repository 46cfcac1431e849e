//! Spikes are NaNs, infinities and isolated huge values. The FFT would spread them, or their
//! rounding error, over its whole block. They are zeroed before it and convolved directly after it.

use std::ops::Range;

use rustfft::num_complex::Complex;

use crate::{
    backend::cpu::{
        floats::Float,
        simd::{Level, dispatch},
    },
    graph::weights::Weights,
    volume::{X, Y, Z},
};

/// Values past this are taken as markers of missing data. They may fill whole regions, so they are
/// spikes however common they are.
const LEAST_MARKER: f64 = 1e19;

/// One huge value, or a run of equal values that are not finite.
pub struct Spike<F> {
    x: Range<usize>,
    y: usize,
    value: F,
}

/// Neighbouring weights of one sign.
struct WeightRun<F> {
    x: Range<usize>,
    y: usize,
    weights: Vec<F>,
}

/// Convolves spikes directly, by adding each to the outputs whose windows hold it.
pub struct Spreader<F> {
    /// For each plane of the kernel.
    runs: Vec<Vec<WeightRun<F>>>,
    /// Beyond this, a value is a marker, or could overflow within the transform.
    safe_magnitude: F,
}

/// The greatest magnitude of a row; infinite if it holds a NaN.
pub fn peak<F: Float>(level: Level, row: &[F]) -> F {
    // Magnitudes sort as their bits do, and integer maxima vectorise.
    let peak = dispatch!(level, _ => match size_of::<F>() {
        4 => F::cast(f32::from_bits(bytemuck::cast_slice::<F, u32>(row).iter().fold(0, |peak, bits| peak.max(bits << 1)) >> 1)),
        _ => F::cast(f64::from_bits(bytemuck::cast_slice::<F, u64>(row).iter().fold(0, |peak, bits| peak.max(bits << 1)) >> 1)),
    });
    if peak.is_nan() { F::infinity() } else { peak }
}

/// Zeroes the values of a plane that exceed `limit`, and lists those of its real and imaginary parts.
pub fn remove<F: Float>(plane: &mut [Complex<F>], peaks: &[F], limit: F) -> [Vec<Spike<F>>; 2] {
    let mut found: [Vec<Spike<F>>; 2] = Default::default();
    let rows = plane.chunks_mut(plane.len() / peaks.len()).enumerate();
    for (y, row) in rows.filter(|(y, _)| peaks[*y] > limit) {
        for (x, pair) in row.iter_mut().enumerate() {
            for (place, spikes) in [&mut pair.re, &mut pair.im].into_iter().zip(&mut found) {
                if place.abs() <= limit {
                    continue;
                }
                let value = std::mem::take(place);
                let is_alike = |other: F| {
                    (value.is_nan() && other.is_nan()) || (value.is_infinite() && value == other)
                };
                match spikes.last_mut() {
                    Some(last) if (last.x.end, last.y) == (x, y) && is_alike(last.value) => {
                        last.x.end += 1
                    }
                    _ => spikes.push(Spike { x: x..x + 1, y, value }),
                }
            }
        }
    }
    found
}

impl<F: Float> Spreader<F> {
    pub fn new(weights: &Weights, block_voxels: usize) -> Self {
        let mut runs: Vec<Vec<WeightRun<F>>> = (0..weights.size[Z]).map(|_| Vec::new()).collect();
        for (cell, weight) in weights.taps() {
            let (x, y, weight) = (cell[X], cell[Y], F::cast(weight));
            match runs[cell[Z]].last_mut() {
                Some(run)
                    if (run.x.end, run.y) == (x, y)
                        && run.weights[0].is_sign_negative() == weight.is_sign_negative() =>
                {
                    run.x.end += 1;
                    run.weights.push(weight);
                }
                _ => runs[cell[Z]].push(WeightRun { x: x..x + 1, y, weights: vec![weight] }),
            }
        }
        let gain = weights.values.iter().map(|weight| weight.abs()).sum::<f64>().max(1.0);
        let overflowing = F::max_value() / F::cast(4.0 * gain * block_voxels as f64);
        Self { runs, safe_magnitude: overflowing.min(F::cast(LEAST_MARKER)) }
    }

    /// The magnitude past which a value of a block with these row peaks is a spike.
    pub fn limit(&self, peaks: &[F]) -> F {
        // High enough that noise is never a spike, and low enough that the FFT's rounding error
        // stays within a few times that of the direct sum.
        const HEADROOM: f64 = 64.0;
        let mut ordinary: Vec<F> = peaks
            .iter()
            .copied()
            .filter(|peak| !peak.is_zero() && *peak <= self.safe_magnitude)
            .collect();
        if ordinary.is_empty() {
            return self.safe_magnitude;
        }
        let upper_decile = (ordinary.len() - 1) * 9 / 10;
        let (_, typical, _) = ordinary.select_nth_unstable_by(upper_decile, |a, b| {
            f64::total_cmp(&(*a).into(), &(*b).into())
        });
        (*typical * F::cast(HEADROOM)).min(self.safe_magnitude)
    }

    /// Adds to a plane of `sums` the terms of the spikes that lie `dz` planes further on.
    pub fn spread(&self, spikes: &[Spike<F>], dz: usize, sums: &mut [F], width: usize) {
        for spike in spikes {
            for run in self.runs[dz].iter().take_while(|run| run.y <= spike.y) {
                let Some(row) = sums.chunks_mut(width).nth(spike.y - run.y) else { continue };
                let first = (spike.x.start + 1).saturating_sub(run.x.end);
                let end = spike.x.end.saturating_sub(run.x.start).min(width);
                if spike.value.is_finite() {
                    (first..end).for_each(|x| {
                        row[x] += spike.value * run.weights[spike.x.start - x - run.x.start]
                    });
                } else if first < end {
                    let term = spike.value * run.weights[0];
                    row[first..end].iter_mut().for_each(|sum| *sum += term);
                }
            }
        }
    }
}
