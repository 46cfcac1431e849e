//! Linear filters: a weighted sum. An average divides it by the sum of the valid voxels' weights,
//! which is normalised convolution.
//!
//! A tile without invalid voxels divides by a constant instead. The constant equals the computed
//! sum of a full window bit for bit, so tiling never changes a result.

use super::{Buffers, Reducer, fold::WeightedSum};
use crate::{
    backend::{
        cpu::{
            floats::{Float, RowReader, write_row},
            padded::{Columns, Padded},
            simd::{InstructionSet, dispatch},
            tiles::{StepOutput, Tile, TileKernel, with_halo},
        },
        engine::Counts,
    },
    graph::step::Stencil,
    volume::{Extent, X, Y, Z},
};

pub struct SumKernel<F: Float> {
    reducer: Reducer<WeightedSum<F>>,
    /// The sum of all weights, for an average.
    full_weight: Option<F>,
}

pub struct Scratch<F> {
    buffers: Buffers<F>,
    weights: Vec<F>,
    reader: RowReader,
    copied: Vec<Copied>,
    /// The last tile had a NaN to omit, so the next one skips `compute_full`.
    expects_nan: bool,
}

/// Whether and why an output comes from its centre voxel instead of the sum.
#[derive(Clone, Copy, PartialEq)]
enum Copied {
    No,
    WindowIsEmpty,
    MaskedOut,
}

impl<F: Float> SumKernel<F> {
    pub fn new(
        isa: InstructionSet,
        stencil: &Stencil,
        window: Extent,
        average: bool,
        shape: Extent,
    ) -> Self {
        let reducer = Reducer::new(isa, stencil, window, shape);
        let full_weight = || match stencil {
            // Equal powers of two add up exactly in any order.
            Stencil::Dense(weights) => F::cast(weights.sum()),
            Stencil::Chords(chords) => F::cast(chords.weight * chords.footprint.count() as f64),
            Stencil::Separable(rows) => Reducer::<WeightedSum<F>>::of_constant(isa, rows, F::one()),
        };
        Self { full_weight: average.then(full_weight), reducer }
    }

    /// Filters a tile as if nothing were left out. Returns how many voxels were clipped, or `None`
    /// if there is a NaN to omit. It looks for NaN in the sums, as they are fewer than the inputs.
    fn compute_full(
        &self,
        input: Padded,
        tile: Tile,
        scratch: &mut Scratch<F>,
        output: &StepOutput,
    ) -> Option<u64> {
        let (isa, step) = (self.reducer.isa, input.step);
        let mut values =
            |columns: &Columns, y, z, row: &mut [F]| scratch.reader.read(input, columns, y, z, row);
        let (omits_nan, mut clipped, mut has_nan) = (step.omits_nan(), 0, false);
        let mut finish = |y, z, sums: &mut [F]| {
            has_nan |= omits_nan && dispatch!(isa, _ => holds_nan(sums));
            if let Some(weight) = self.full_weight {
                dispatch!(isa, _ => divide(sums, weight));
            }
            clipped += output.write(tile, y, z, |row| write_row(isa, sums, step.output, row));
        };
        self.reducer.apply(input, tile, &mut values, &mut scratch.buffers, &mut finish);
        (!has_nan).then_some(clipped)
    }

    /// Divides the sums over the valid voxels by the sums of their weights. Returns how many voxels
    /// were clipped.
    fn compute_normalised(
        &self,
        input: Padded,
        tile: Tile,
        scratch: &mut Scratch<F>,
        output: &StepOutput,
    ) -> u64 {
        let Scratch { buffers, weights, reader, copied, expects_nan } = scratch;
        let (isa, step, [width, height, depth]) = (self.reducer.isa, input.step, tile.extent);

        let omits_nan = step.omits_nan();
        let mut validity = |columns: &Columns, y, z, row: &mut [F]| {
            reader.read(input, columns, y, z, row);
            row.iter_mut().for_each(|value| {
                *value = if omits_nan && value.is_nan() { F::zero() } else { F::one() }
            });
            input.set_excluded(columns, y, z, F::zero(), row);
        };
        weights.resize(width * height * depth, F::zero());
        self.reducer.apply(input, tile, &mut validity, buffers, &mut |y, z, row| {
            weights[(z * height + y) * width..][..width].copy_from_slice(row)
        });

        *expects_nan = false;
        let mut values = |columns: &Columns, y, z, row: &mut [F]| {
            reader.read(input, columns, y, z, row);
            *expects_nan |= omits_nan && dispatch!(isa, _ => zero_nans(row));
            input.set_excluded(columns, y, z, F::zero(), row);
        };
        let centres = input.columns(tile.origin[X] + step.centre[X], width);
        let (mut raw_centres, mut clipped) = (vec![0; width], 0);
        let mut finish =
            |y, z, sums: &mut [F]| {
                let (centre_y, centre_z) =
                    (tile.origin[Y] + y + step.centre[Y], tile.origin[Z] + z + step.centre[Z]);
                let weights = &weights[(z * height + y) * width..][..width];
                copied.clear();
                copied.extend(weights.iter().map(|weight| {
                    if weight.is_zero() { Copied::WindowIsEmpty } else { Copied::No }
                }));
                input.set_excluded(&centres, centre_y, centre_z, Copied::MaskedOut, copied);
                for ((sum, &weight), &copied) in sums.iter_mut().zip(weights).zip(&*copied) {
                    *sum = if copied == Copied::No { average(*sum, weight) } else { F::zero() };
                }
                input.row_bytes(&centres, centre_y, centre_z, &mut raw_centres);
                output.write(tile, y, z, |row| {
                    clipped += write_row(isa, sums, step.output, row);
                    for (x, &copied) in
                        copied.iter().enumerate().filter(|(_, copied)| **copied != Copied::No)
                    {
                        let centre = step.input.load(bytemuck::cast_slice(&raw_centres), x);
                        let (sample, was_clipped) = if copied == Copied::MaskedOut {
                            step.input.cast(centre, step.output)
                        } else {
                            step.without_answer(centre)
                        };
                        step.output.store(row, x, sample);
                        clipped += u64::from(was_clipped);
                    }
                });
            };
        self.reducer.apply(input, tile, &mut values, buffers, &mut finish);
        clipped
    }
}

impl<F: Float> TileKernel for SumKernel<F> {
    type Scratch = Scratch<F>;

    fn scratch(&self) -> Scratch<F> {
        let Reducer { isa, shape, window, .. } = self.reducer;
        Scratch {
            buffers: self.reducer.buffers(),
            weights: Vec::new(),
            reader: RowReader::new(isa, shape[X] + window[X]),
            copied: Vec::new(),
            expects_nan: false,
        }
    }

    fn compute(
        &self,
        input: Padded,
        tile: Tile,
        scratch: &mut Scratch<F>,
        output: &StepOutput,
    ) -> Counts {
        let padded = with_halo(tile.extent, input.step.size);
        let may_be_full = !scratch.expects_nan && !input.excludes_any(tile.origin, padded);
        let clipped = may_be_full
            .then(|| self.compute_full(input, tile, scratch, output))
            .flatten()
            .unwrap_or_else(|| self.compute_normalised(input, tile, scratch, output));
        Counts { clipped, ..Counts::default() }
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

/// Replaces NaNs by 0, and returns whether there were any.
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
