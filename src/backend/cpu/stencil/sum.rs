//! Linear filters: a weighted sum, divided by the sum of the valid weights if it is an average.
//!
//! A tile without invalid voxels divides by a constant that has the very bits its own sum of
//! weights would have, so tiling never changes a result.

use super::{Buffers, Reducer, fold::WeightedSum};
use crate::{
    backend::{
        cpu::{
            floats::{Float, RowReader, write_row},
            padded::Padded,
            simd::{Aligned, Level, dispatch},
            tiles::{Output, Tile, TileKernel, rows, with_halo},
        },
        engine::Counts,
    },
    filter::step::Stencil,
    volume::{Extent, X, Y, Z},
};

pub struct SumKernel<F: Float> {
    reducer: Reducer<WeightedSum<F>>,
    /// The sum of all weights, for an average.
    full_weight: Option<F>,
}

pub struct Scratch<F> {
    buffers: Buffers<F>,
    sums: Aligned<F>,
    weights: Option<Aligned<F>>,
    reader: RowReader,
    copied: Vec<Copied>,
}

#[derive(Clone, Copy, PartialEq)]
enum Copied {
    No,
    WindowIsEmpty,
    MaskedOut,
}

impl<F: Float> SumKernel<F> {
    pub fn new(
        level: Level,
        stencil: &Stencil,
        window: Extent,
        average: bool,
        shape: Extent,
    ) -> Self {
        let reducer = Reducer::new(level, stencil, window, shape);
        Self { full_weight: average.then(|| reducer.of_constant(stencil, F::one())), reducer }
    }

    /// Computes the sums and, if any voxel is left out, the sums of weights. Returns whether one was.
    fn reduce(&self, input: Padded, tile: Tile, scratch: &mut Scratch<F>) -> bool {
        let Scratch { buffers, sums, weights, reader, .. } = scratch;
        let (level, padded) = (self.reducer.level, with_halo(tile.extent, self.reducer.window));
        let columns = input.columns(tile.origin[X], padded[X]);
        let (omits_nan, may_exclude) =
            (input.step.omits_nan(), input.may_exclude(tile.origin, padded));
        let mut omitted = false;
        let mut values = |y, z, row: &mut [F]| {
            let (y, z) = (tile.origin[Y] + y, tile.origin[Z] + z);
            reader.read(input, &columns, y, z, row);
            omitted |= omits_nan && dispatch!(level, _ => zero_nans(row));
            omitted |= may_exclude && input.set_excluded(&columns, y, z, F::zero(), row);
        };
        self.reducer.apply(tile.extent, &mut values, buffers, sums);
        if omitted {
            let mut validity = |y, z, row: &mut [F]| {
                let (y, z) = (tile.origin[Y] + y, tile.origin[Z] + z);
                reader.read(input, &columns, y, z, row);
                row.iter_mut().for_each(|value| {
                    *value = if omits_nan && value.is_nan() { F::zero() } else { F::one() }
                });
                input.set_excluded(&columns, y, z, F::zero(), row);
            };
            self.reducer.apply(
                tile.extent,
                &mut validity,
                buffers,
                weights.get_or_insert_with(|| self.reducer.results()),
            );
        }
        omitted
    }
}

impl<F: Float> TileKernel for SumKernel<F> {
    type Scratch = Scratch<F>;

    fn scratch(&self) -> Scratch<F> {
        let Reducer { level, shape, window, .. } = self.reducer;
        Scratch {
            buffers: self.reducer.buffers(),
            sums: self.reducer.results(),
            weights: None,
            reader: RowReader::new(level, shape[X] + window[X]),
            copied: Vec::new(),
        }
    }

    fn compute(
        &self,
        input: Padded,
        tile: Tile,
        scratch: &mut Scratch<F>,
        output: &Output,
    ) -> Counts {
        let (level, step, width) = (self.reducer.level, input.step, tile.extent[X]);
        let omitted = self.reduce(input, tile, scratch);
        let centres = input.columns(tile.origin[X] + step.centre[X], width);
        let finish_row = |(y, z)| {
            let place = self.reducer.result_place(y, z);
            let sums = &mut scratch.sums[place..][..width];
            let Some(weights) = scratch.weights.as_ref().filter(|_| omitted) else {
                if let Some(weight) = self.full_weight {
                    dispatch!(level, _ => for sum in sums.iter_mut() {
                        *sum /= weight;
                    });
                }
                return output.write(tile, y, z, |row| write_row(level, sums, step.output, row));
            };

            let (centre_y, centre_z) =
                (tile.origin[Y] + y + step.centre[Y], tile.origin[Z] + z + step.centre[Z]);
            let (weights, copied) = (&weights[place..][..width], &mut scratch.copied);
            copied.clear();
            copied.extend(
                weights.iter().map(|weight| {
                    if weight.is_zero() { Copied::WindowIsEmpty } else { Copied::No }
                }),
            );
            input.set_excluded(&centres, centre_y, centre_z, Copied::MaskedOut, copied);
            for ((sum, &weight), &copied) in sums.iter_mut().zip(weights).zip(&*copied) {
                *sum = if copied == Copied::No { *sum / weight } else { F::zero() };
            }
            let raw = scratch.reader.read_raw(input, &centres, centre_y, centre_z);
            output.write(tile, y, z, |row| {
                let mut clipped = write_row(level, sums, step.output, row);
                for (x, &copied) in
                    copied.iter().enumerate().filter(|(_, copied)| **copied != Copied::No)
                {
                    let centre = step.input.load(raw, x);
                    let (sample, was_clipped) = if copied == Copied::MaskedOut {
                        step.input.cast(centre, step.output)
                    } else {
                        step.without_answer(centre)
                    };
                    step.output.store(row, x, sample);
                    clipped += u64::from(was_clipped);
                }
                clipped
            })
        };
        Counts { clipped: rows(tile.extent).map(finish_row).sum(), ..Counts::default() }
    }
}

/// Returns whether there were any.
#[inline(always)]
fn zero_nans<F: Float>(row: &mut [F]) -> bool {
    let mut any = false;
    for value in row.iter() {
        any |= value.is_nan();
    }
    if any {
        row.iter_mut().for_each(|value| *value = if value.is_nan() { F::zero() } else { *value });
    }
    any
}
