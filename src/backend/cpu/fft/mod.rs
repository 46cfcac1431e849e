//! FFT convolution with a large kernel, by overlap-save.
//!
//! Each tile is transformed with its halo, as one FFT block. The kernel is real, so the block
//! carries two halves of the tile at once, as its real and imaginary parts.

mod spikes;
mod transform;

use rayon::prelude::*;
use rustfft::num_complex::Complex;

use self::{
    spikes::{Spike, Spreader},
    transform::Transform,
};
use super::{
    floats::{Float, RowReader, write_row},
    padded::Padded,
    simd::Level,
    tiles::{StepKernel, StepOutput, Tile, with_halo},
};
use crate::{
    backend::engine::Counts,
    graph::weights::Weights,
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The number of taps at which the transform overtakes the direct sum on an AMD EPYC (Zen 4). With
/// AVX2 it does so earlier, but the direct sum's rounding does not depend on the slabs.
pub const LEAST_TAPS: usize = 700;

/// The extent of the FFT block that covers `outputs` with the least work.
pub fn block_extent(outputs: Extent, window: Extent) -> Extent {
    const FAST_LENGTHS: [usize; 19] =
        [1, 2, 4, 8, 16, 24, 32, 48, 64, 72, 96, 128, 144, 160, 192, 256, 288, 384, 512];
    let halves = [outputs[X], outputs[Y].div_ceil(2), outputs[Z]];
    std::array::from_fn(|axis| {
        let longest = (2 * window[axis]).max(if axis == X { 288 } else { 160 }) + 32;
        let lengths =
            FAST_LENGTHS.into_iter().filter(|length| (window[axis]..longest).contains(length));
        lengths
            .min_by_key(|length| length * halves[axis].div_ceil(length + 1 - window[axis]))
            .unwrap_or(512)
    })
}

pub fn scratch_bytes(block: Extent, float_bytes: usize, workers: usize) -> usize {
    2 * float_bytes * (2 * voxel_count(block) + 2 * workers * block[X] * block[Y])
}

pub struct FftKernel<F: Float> {
    level: Level,
    window: Extent,
    transform: Transform<F>,
    spectrum: Vec<Complex<F>>,
    block: Vec<Complex<F>>,
    spreader: Spreader<F>,
}

impl<F: Float> FftKernel<F> {
    pub fn new(level: Level, weights: &Weights, extent: Extent) -> Self {
        let transform = Transform::new(extent);
        let mut block = vec![Complex::default(); voxel_count(extent)];
        for ([x, y, z], weight) in weights.taps() {
            block[(z * extent[Y] + y) * extent[X] + x].re = F::cast(weight);
        }
        let spectrum = transform.correlation_spectrum(&mut block, weights.size[Z]);
        Self {
            level,
            window: weights.size,
            transform,
            spectrum,
            block,
            spreader: Spreader::new(weights, voxel_count(extent)),
        }
    }

    /// The output rows in each half of a tile.
    fn half_height(&self) -> usize {
        self.transform.extent[Y] + 1 - self.window[Y]
    }

    /// Fills the block, and returns the greatest magnitude of each row. NaN counts as infinite.
    fn load(&mut self, input: Padded, tile: Tile) -> Vec<F> {
        let (level, half, [width, height, _]) =
            (self.level, self.half_height(), self.transform.extent);
        let padded = with_halo(tile.extent, self.window);
        let columns = input.columns(tile.origin[X], padded[X]);
        let mut peaks = vec![F::zero(); self.block.len() / width];
        let planes =
            self.block.par_chunks_mut(width * height).zip(peaks.par_chunks_mut(height)).enumerate();
        planes.for_each(|(z, (plane, peaks))| {
            let (mut reader, mut parts) =
                (RowReader::new(level, width), [0, 1].map(|_| vec![F::zero(); width]));
            for (y, (row, peak)) in plane.chunks_mut(width).zip(peaks).enumerate() {
                for (part, y) in parts.iter_mut().zip([y, y + half]) {
                    if y < padded[Y] && z < padded[Z] {
                        reader.read(input, &columns, tile.origin[Y] + y, tile.origin[Z] + z, part);
                        *peak = peak.max(spikes::peak(level, part));
                    } else {
                        part.fill(F::zero());
                    }
                }
                for ((value, &re), &im) in row.iter_mut().zip(&parts[0]).zip(&parts[1]) {
                    *value = Complex { re, im };
                }
            }
        });
        peaks
    }

    fn compute(&mut self, input: Padded, tile: Tile, output: &StepOutput) -> u64 {
        let (half, [width, height, _]) = (self.half_height(), self.transform.extent);
        let peaks = self.load(input, tile);
        let limit = self.spreader.limit(&peaks);
        let planes = self.block.par_chunks_mut(width * height).zip(peaks.par_chunks(height));
        let spikes: Vec<[Vec<Spike<F>>; 2]> =
            planes.map(|(plane, peaks)| spikes::remove(plane, peaks, limit)).collect();

        self.transform.forward_planes(&mut self.block, tile.extent[Z] + self.window[Z] - 1);
        self.transform.multiply(&mut self.block, &self.spectrum, tile.extent[Z]);

        let planes = self.block.par_chunks_mut(width * height).take(tile.extent[Z]).enumerate();
        let new_scratch =
            || (self.transform.plane_scratch(), vec![F::zero(); half * tile.extent[X]]);
        let finish_plane = |(scratch, sums): &mut (_, Vec<F>),
                            (z, plane): (usize, &mut [Complex<F>])| {
            self.transform.inverse_plane(plane, half, scratch);
            let mut clipped = 0;
            for part in 0..2 {
                for (sums, row) in sums.chunks_mut(tile.extent[X]).zip(plane.chunks(width)) {
                    sums.iter_mut().zip(row).for_each(|(sum, value)| {
                        *sum = if part == 0 { value.re } else { value.im }
                    });
                }
                for (dz, spikes) in spikes[z..][..self.window[Z]].iter().enumerate() {
                    self.spreader.spread(&spikes[part], dz, sums, tile.extent[X]);
                }
                for (y, sums) in (part * half..tile.extent[Y]).zip(sums.chunks(tile.extent[X])) {
                    clipped += output.write(tile, y, z, |row| {
                        write_row(self.level, sums, input.step.output, row)
                    });
                }
            }
            clipped
        };
        planes.map_init(new_scratch, finish_plane).sum()
    }
}

impl<F: Float> StepKernel for FftKernel<F> {
    fn run(&mut self, input: Padded, output: &StepOutput) -> Counts {
        let [width, _, depth] = self.transform.extent;
        let shape =
            [width + 1 - self.window[X], 2 * self.half_height(), depth + 1 - self.window[Z]];
        let (count, tile) = Tile::grid(input.output_extent(), shape);
        Counts {
            clipped: (0..count).map(|number| self.compute(input, tile(number), output)).sum(),
            ..Counts::default()
        }
    }
}
