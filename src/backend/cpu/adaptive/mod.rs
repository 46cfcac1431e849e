//! Non-local means and the bilateral filter: loads a tile, has its pairs weighed, and divides.

mod holes;
mod patches;
mod vectors;
mod voxels;

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use self::vectors::{UNROLL, Vector};
use super::{
    floats::{Float, RowReader, write_row},
    padded::Padded,
    simd::{Aligned, InstructionSet, LINE, dispatch, row_pitch},
    tiles::{StepOutput, Tile, TileKernel, rows, with_halo},
};
use crate::{
    backend::engine::{Counts, ShouldStop},
    graph::adaptive::{AdaptiveMean, Tuning},
    volume::{Extent, Number, X, Y, Z, voxel_count},
};

/// The bytes of the widest bundle of vectors.
const BUNDLE: usize = UNROLL * LINE;

/// Pairs across a tile's faces are weighed twice, so it is large beside the search box. Its padded
/// rows are whole bundles, and short enough for the lines of `patches` to stay in the first cache.
pub fn tile_shape(mean: &AdaptiveMean, element_bytes: usize) -> Extent {
    let [x, y, z] = mean.size().map(|width| width - 1);
    let least = if mean.is_bilateral() { 1024 } else { 512 } / element_bytes;
    let padded = (least.max(x) + x).next_multiple_of(BUNDLE / element_bytes);
    [
        padded - x,
        if y > 16 { 64 } else { 32 },
        (if mean.is_bilateral() { 4 * z } else { 2 * z }).clamp(1, 32),
    ]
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
    /// Where the first row starts. Loads reach this far before a row, and after its pitch.
    margin: usize,
    /// Of the rows, here and in all other buffers.
    pitch: usize,
    plane_pitch: usize,
    /// That of the outputs.
    extent: Extent,
    /// A tile of the widest windows takes minutes, so it is asked within the tile.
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
struct Layout {
    margin: usize,
    pitch: usize,
    plane_pitch: usize,
    /// Of the values, the lines and the totals.
    lengths: [usize; 3],
}

impl Layout {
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
    let Layout { pitch, lengths, .. } = Layout::new(mean, shape, element_bytes);
    lengths.iter().sum::<usize>() * element_bytes + 48 * pitch
}

pub struct AdaptiveKernel<F> {
    isa: InstructionSet,
    mean: AdaptiveMean,
    layout: Layout,
    float: PhantomData<F>,
}

impl<F: Float> AdaptiveKernel<F> {
    pub fn new(isa: InstructionSet, mean: &AdaptiveMean, shape: Extent) -> Self {
        let layout = Layout::new(mean, shape, size_of::<F>());
        Self { isa, mean: mean.clone(), layout, float: PhantomData }
    }

    /// Reads the tile with its halo. Also tells whether any voxel is left out.
    fn load<'a>(
        &'a self,
        (input, tile): (Padded, Tile),
        tuning: Tuning<F>,
        reader: &mut RowReader,
        values: &'a mut [F],
        should_stop: ShouldStop<'a>,
    ) -> (Scaled<'a, F>, bool) {
        let Layout { margin, pitch, plane_pitch, .. } = self.layout;
        let (padded, [left, top, front]) = (with_halo(tile.extent, input.step.size), tile.origin);
        let (columns, mut has_invalid) = (input.columns(left, padded[X]), false);
        for (y, z) in rows(padded) {
            let row = &mut values[margin + z * plane_pitch + y * pitch..][..padded[X]];
            reader.read(input, &columns, top + y, front + z, row);
            input.set_excluded(&columns, top + y, front + z, F::nan(), row);
            dispatch!(self.isa, _ => for value in row {
                has_invalid |= value.is_nan();
                *value = tuning.scaled(*value);
            });
        }
        let (mean, extent) = (&self.mean, tile.extent);
        (
            Scaled { mean, tuning, values, margin, pitch, plane_pitch, extent, should_stop },
            has_invalid,
        )
    }

    fn add_up<const HAS_INVALID: bool>(&self, tile: Scaled<F>, lines: &mut [F], totals: &mut [F]) {
        if self.mean.is_bilateral() {
            dispatch!(self.isa, simd => voxels::add_up::<_, F, HAS_INVALID>(simd, tile, lines, totals))
        } else {
            dispatch!(self.isa, simd => patches::add_up::<_, F, HAS_INVALID>(simd, tile, lines, totals))
        }
    }

    /// Writes the means, and gives the voxels that have none their own values or, for holes, those
    /// of their neighbours. Returns how many were clipped.
    fn write(
        &self,
        (input, tile): (Padded, Tile),
        sums: Option<(Scaled<F>, &[F])>,
        reader: &mut RowReader,
        output: &StepOutput,
    ) -> u64 {
        let (isa, step, rician, width) = (self.isa, input.step, self.mean.rician, tile.extent[X]);
        let columns = input.columns(tile.origin[X] + step.centre[X], width);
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
            let (row_y, row_z) =
                (tile.origin[Y] + step.centre[Y] + y, tile.origin[Z] + step.centre[Z] + z);
            is_inside.fill(true);
            input.set_excluded(&columns, row_y, row_z, false, &mut is_inside);
            let raw = reader.read_raw(&input, &columns, row_y, row_z);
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
                Some((
                    x,
                    filled.map_or_else(own, |it| step.output.encode(Number::Float(it.into()))),
                ))
            }));
            output.write(tile, y, z, |row| {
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

    fn compute(
        &self,
        input: Padded,
        tile: Tile,
        (reader, [values, lines, totals]): &mut Self::Scratch,
        output: &StepOutput,
    ) -> Counts {
        let sums = self.mean.tuning(F::TYPE, input.volume).map(|tuning| {
            let (scaled, has_invalid) =
                self.load((input, tile), tuning.map(F::cast), reader, values, output.should_stop);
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
        Counts { clipped: self.write((input, tile), sums, reader, output), ..Counts::default() }
    }
}
