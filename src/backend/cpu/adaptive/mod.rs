//! Non-local means and the bilateral filter. This module loads a tile and writes the means. In
//! between, [`patches`] (non-local means) or [`voxels`] (bilateral) sums the weighted neighbours.

mod holes;
mod patches;
mod vectors;
mod voxels;

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use self::vectors::{UNROLL, Vector};
use super::{
    floats::{Float, RowReader, write_row},
    simd::{Aligned, InstructionSet, LINE, dispatch, row_pitch},
    tiles::{Tile, TileKernel, rows, with_halo},
};
use crate::{
    backend::engine::{Counts, ShouldStop},
    graph::adaptive::{AdaptiveMean, Tuning},
    volume::{Extent, Number, X, Y, Z, voxel_count},
};

/// The bytes of the widest bundle of vectors.
const BUNDLE: usize = UNROLL * LINE;

/// Pairs across a tile's faces are weighed twice, so a tile is much larger than the search box. Its
/// padded rows are whole bundles, and short enough that the lines of `patches` stay in the level 1
/// cache.
pub fn tile_shape(mean: &AdaptiveMean, element_bytes: usize) -> Extent {
    let [x, y, z] = mean.size().map(|width| width - 1);
    let least = if mean.is_bilateral() { 1024 } else { 512 } / element_bytes;
    let padded = (least.max(x) + x).next_multiple_of(BUNDLE / element_bytes);
    let depth = if mean.is_bilateral() { 4 * z } else { 2 * z };
    [padded - x, if y > 16 { 64 } else { 32 }, depth.clamp(1, 32)]
}

pub fn nanoseconds_per_byte(mean: &AdaptiveMean) -> f64 {
    let sums = mean.patch.iter().sum::<usize>() - 3;
    voxel_count(mean.search) as f64 * (0.06 + 0.008 * sums as f64)
}

/// A tile with its halo, as scaled values in which NaN marks what is left out.
#[derive(Clone, Copy)]
struct Scaled<'a, F> {
    mean: &'a AdaptiveMean,
    tuning: Tuning<F>,
    values: &'a [F],
    /// The index at which the first row starts. A load may reach this far past either end of a row.
    margin: usize,
    /// The distance between rows, in `values` and in all other buffers.
    pitch: usize,
    plane_pitch: usize,
    /// The extent of the tile's outputs.
    extent: Extent,
    /// The loops call this within a tile, because a tile of the widest windows takes minutes.
    should_stop: ShouldStop<'a>,
}

impl<'a, F: Float> Scaled<'a, F> {
    #[inline(always)]
    fn index(&self, [x, y, z]: Extent) -> usize {
        self.margin + z * self.plane_pitch + y * self.pitch + x
    }

    /// The count and the step of the bundles that cover the outputs and `more` columns.
    #[inline(always)]
    fn columns<S: Simd>(&self, more: usize) -> (usize, isize) {
        let lanes = UNROLL * Vector::<F, S>::LEN;
        ((self.extent[X] + more).div_ceil(lanes), lanes as isize)
    }

    /// The voxels under a row of outputs.
    fn centres(&self, y: usize, z: usize) -> &'a [F] {
        let [left, top, front] = self.mean.size().map(|width| width / 2);
        &self.values[self.index([left, top + y, front + z])..][..self.extent[X]]
    }
}

/// The layout of a thread's buffers, in elements.
struct ScratchLayout {
    margin: usize,
    pitch: usize,
    plane_pitch: usize,
    /// The lengths of the three buffers: the values, the lines and the totals.
    lengths: [usize; 3],
}

impl ScratchLayout {
    fn new(mean: &AdaptiveMean, shape: Extent, element_bytes: usize) -> Self {
        let (padded, bundle) = (with_halo(shape, mean.size()), BUNDLE / element_bytes);
        let margin = mean.size()[X].next_multiple_of(bundle);
        let pitch =
            row_pitch::<u8>(padded[X].next_multiple_of(bundle) * element_bytes) / element_bytes;
        let plane_pitch = pitch * (padded[Y] | 1);
        let lines = match mean.is_bilateral() {
            true => voxels::line_lengths(pitch, margin, padded[Y]).iter().sum(),
            false => patches::line_count(mean) * pitch + 2 * margin,
        };
        let lengths =
            [plane_pitch * padded[Z] + 2 * margin, lines, 2 * shape[Y] * shape[Z] * pitch];
        Self { margin, pitch, plane_pitch, lengths }
    }
}

pub fn scratch_bytes(mean: &AdaptiveMean, shape: Extent, element_bytes: usize) -> usize {
    let ScratchLayout { pitch, lengths, .. } = ScratchLayout::new(mean, shape, element_bytes);
    lengths.iter().sum::<usize>() * element_bytes + 48 * pitch
}

pub struct AdaptiveKernel<F> {
    isa: InstructionSet,
    mean: AdaptiveMean,
    layout: ScratchLayout,
    float: PhantomData<F>,
}

impl<F: Float> AdaptiveKernel<F> {
    pub fn new(isa: InstructionSet, mean: &AdaptiveMean, shape: Extent) -> Self {
        let layout = ScratchLayout::new(mean, shape, size_of::<F>());
        Self { isa, mean: mean.clone(), layout, float: PhantomData }
    }

    /// Reads the tile with its halo. Also tells whether any voxel is left out.
    fn load<'a>(
        &'a self,
        tile: &Tile<'a, '_>,
        tuning: Tuning<F>,
        reader: &mut RowReader,
        values: &'a mut [F],
    ) -> (Scaled<'a, F>, bool) {
        let ScratchLayout { margin, pitch, plane_pitch, .. } = self.layout;
        let (padded, source, mut has_invalid) = (tile.padded_extent(), tile.padded_rows(), false);
        for (y, z) in rows(padded) {
            let row = &mut values[margin + z * plane_pitch + y * pitch..][..padded[X]];
            reader.read(&source, y, z, row);
            source.set_excluded(y, z, F::nan(), row);
            dispatch!(self.isa, _ => for value in row {
                has_invalid |= value.is_nan();
                *value = tuning.scaled(*value);
            });
        }
        let (mean, extent, should_stop) = (&self.mean, tile.extent, tile.output.should_stop);
        let scaled =
            Scaled { mean, tuning, values, margin, pitch, plane_pitch, extent, should_stop };
        (scaled, has_invalid)
    }

    fn add_up<const HAS_INVALID: bool>(&self, tile: Scaled<F>, lines: &mut [F], totals: &mut [F]) {
        if self.mean.is_bilateral() {
            dispatch!(self.isa, simd => voxels::add_up::<_, F, HAS_INVALID>(simd, tile, lines, totals))
        } else {
            dispatch!(self.isa, simd => patches::add_up::<_, F, HAS_INVALID>(simd, tile, lines, totals))
        }
    }

    /// Writes the means, and returns how many were clipped. A hole is filled from its neighbours,
    /// and any other voxel without a mean keeps its own value.
    fn write(&self, tile: &Tile, sums: Option<(Scaled<F>, &[F])>, reader: &mut RowReader) -> u64 {
        let (isa, rician, width) = (self.isa, self.mean.rician, tile.extent[X]);
        let (step, source) = (tile.input.step, tile.centre_rows());
        let (mut means, mut is_inside, mut others) =
            (vec![F::zero(); width], vec![true; width], Vec::new());
        let write_means = |(y, z)| {
            let centres = sums.map(|(scaled, totals)| {
                let Scaled { tuning, pitch, .. } = scaled;
                let (sums, masses) = totals[(z * tile.extent[Y] + y) * 2 * pitch..].split_at(pitch);
                let centres = scaled.centres(y, z);
                dispatch!(isa, _ => for (x, mean) in means.iter_mut().enumerate() {
                    let result = tuning.result(tuning.base(centres[x], rician), sums[x] / masses[x], rician);
                    *mean = if tuning.is_ordinary(centres[x]) { result } else { F::zero() };
                });
                (scaled, centres)
            });
            is_inside.fill(true);
            source.set_excluded(y, z, false, &mut is_inside);
            let raw = reader.read_raw(&source, y, z);
            others.clear();
            others.extend((0..width).filter_map(|x| {
                let filled = match centres {
                    Some((scaled, centres)) if scaled.tuning.is_ordinary(centres[x]) => {
                        return None;
                    }
                    Some((scaled, centres)) if centres[x].is_nan() && is_inside[x] => {
                        dispatch!(isa, simd => holes::fill(simd, scaled, [x, y, z]))
                    }
                    _ => None,
                };
                let own = || step.input.cast(step.input.load(raw, x), step.output);
                let encode = |mean: F| step.output.encode(Number::Float(mean.into()));
                Some((x, filled.map_or_else(own, encode)))
            }));
            tile.write(y, z, |row| {
                let mut clipped = write_row(isa, &means, step.output, row);
                for &(x, (sample, is_clipped)) in &others {
                    step.output.store(row, x, sample);
                    clipped += u64::from(is_clipped);
                }
                clipped
            })
        };
        rows(tile.extent).map(write_means).sum()
    }
}

impl<F: Float> TileKernel for AdaptiveKernel<F> {
    type Scratch = (RowReader, [Aligned<F>; 3]);

    fn scratch(&self) -> Self::Scratch {
        (RowReader::new(self.isa, self.layout.pitch), self.layout.lengths.map(Aligned::new))
    }

    fn compute(&self, tile: &Tile, scratch: &mut Self::Scratch) -> Counts {
        let (reader, [values, lines, totals]) = scratch;
        let sums = self.mean.tuning(F::TYPE, tile.input.volume).map(|tuning| {
            let (scaled, has_invalid) = self.load(tile, tuning.map(F::cast), reader, values);
            let totals = &mut totals[..2 * tile.extent[Y] * tile.extent[Z] * scaled.pitch];
            totals.fill(F::zero());
            let mut centres = rows(tile.extent).flat_map(|(y, z)| scaled.centres(y, z));
            if !has_invalid {
                self.add_up::<false>(scaled, lines, totals);
            } else if centres.any(|value| !value.is_nan()) {
                self.add_up::<true>(scaled, lines, totals);
            }
            (scaled, &*totals)
        });
        Counts { clipped: self.write(tile, sums, reader), ..Counts::default() }
    }
}
