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
    /// The last tile had a NaN to omit.
    expects_nan: bool,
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
        let full_weight = || match stencil {
            // Equal powers of two add up exactly in any order.
            Stencil::Dense(weights) => F::cast(weights.sum()),
            Stencil::Separable(rows) => {
                Reducer::<WeightedSum<F>>::of_constant(level, rows, F::one())
            }
        };
        Self { full_weight: average.then(full_weight), reducer }
    }

    /// Computes the sums and, if any voxel is left out, the sums of weights. Returns whether one was.
    fn reduce(&self, input: Padded, tile: Tile, scratch: &mut Scratch<F>) -> bool {
        let Scratch { buffers, sums, weights, reader, expects_nan, .. } = scratch;
        let (level, padded) = (self.reducer.level, with_halo(tile.extent, self.reducer.window));
        let columns = input.columns(tile.origin[X], padded[X]);
        let (omits_nan, may_exclude) =
            (input.step.omits_nan(), input.may_exclude(tile.origin, padded));
        let (mut excluded, mut has_nan) = (false, false);
        let mut sum = |zeroes_nans: bool, sums: &mut [F]| {
            let mut values = |y, z, row: &mut [F]| {
                let (y, z) = (tile.origin[Y] + y, tile.origin[Z] + z);
                reader.read(input, &columns, y, z, row);
                has_nan |= zeroes_nans && dispatch!(level, _ => zero_nans(row));
                excluded |= may_exclude && input.set_excluded(&columns, y, z, F::zero(), row);
            };
            self.reducer.apply(tile.extent, &mut values, buffers, sums);
        };
        // A NaN that matters shows in the sums, which are fewer to look through than the inputs.
        sum(*expects_nan, sums);
        let shows_nan = |(y, z)| dispatch!(level, _ => holds_nan(&sums[self.reducer.result_place(y, z)..][..tile.extent[X]]));
        if omits_nan && !*expects_nan && rows(tile.extent).any(shows_nan) {
            sum(true, sums);
        }
        *expects_nan = has_nan;
        let omitted = excluded || has_nan;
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
            expects_nan: false,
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
                    dispatch!(level, _ => divide(sums, weight));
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
                *sum = if copied == Copied::No { average(*sum, weight) } else { F::zero() };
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

#[inline(always)]
fn divide<F: Float>(row: &mut [F], divisor: F) {
    for value in row {
        *value = average(*value, divisor);
    }
}

/// Rounding must not take the average of finite values past the greatest float.
#[inline(always)]
fn average<F: Float>(sum: F, weight: F) -> F {
    let quotient = sum / weight;
    if quotient.is_infinite() & sum.is_finite() { F::max_value().copysign(sum) } else { quotient }
}

#[inline(always)]
fn holds_nan<F: Float>(row: &[F]) -> bool {
    let mut count = 0u32;
    for value in row {
        count += u32::from(value.is_nan());
    }
    count > 0
}

/// Returns whether there were any.
#[inline(always)]
fn zero_nans<F: Float>(row: &mut [F]) -> bool {
    let any = holds_nan(row);
    if any {
        for value in row {
            *value = if value.is_nan() { F::zero() } else { *value };
        }
    }
    any
}
