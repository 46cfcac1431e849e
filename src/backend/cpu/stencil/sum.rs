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
            padded::PaddedRows,
            simd::{InstructionSet, dispatch},
            tiles::{Tile, TileKernel, rows},
        },
        engine::Counts,
    },
    graph::step::{Stencil, Step, Work},
    volume::{Extent, X},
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
    /// Whether the last tile had a NaN to omit. If so, the next tile skips `compute_full`.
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
    pub fn new(isa: InstructionSet, step: &Step, stencil: &Stencil, shape: Extent) -> Self {
        let reducer = Reducer::new(isa, stencil, step.size, shape);
        let average = matches!(step.work, Work::Sum { average: true, .. });
        let full_weight = || match stencil {
            // Equal powers of two add up exactly in any order.
            Stencil::Dense(weights) => F::cast(weights.sum()),
            Stencil::Chords(chords) => F::cast(chords.weight * chords.footprint.count() as f64),
            Stencil::Separable(rows) => Reducer::<WeightedSum<F>>::of_constant(isa, rows, F::one()),
        };
        Self { full_weight: average.then(full_weight), reducer }
    }

    /// Filters a tile as if nothing were left out. Returns how many voxels were clipped, or `None`
    /// if there is a NaN to omit. It looks for NaN in the sums, because there are fewer sums than
    /// inputs.
    fn compute_full(&self, tile: &Tile, scratch: &mut Scratch<F>) -> Option<u64> {
        let (isa, step) = (self.reducer.isa, tile.input.step);
        let mut values =
            |source: &PaddedRows, y, z, row: &mut [F]| scratch.reader.read(source, y, z, row);
        let (omits_nan, mut clipped, mut has_nan) = (step.omits_nan(), 0, false);
        let mut finish = |y, z, sums: &mut [F]| {
            has_nan |= match self.full_weight {
                Some(weight) => dispatch!(isa, _ => divide(sums, weight)) && omits_nan,
                None => omits_nan && dispatch!(isa, _ => holds_nan(sums)),
            };
            clipped += tile.write(y, z, |row| write_row(isa, sums, step.output, row));
        };
        self.reducer.apply(tile, &mut values, &mut scratch.buffers, &mut finish);
        (!has_nan).then_some(clipped)
    }

    /// Divides the sums over the valid voxels by the sums of their weights. Returns how many voxels
    /// were clipped.
    fn compute_normalised(&self, tile: &Tile, scratch: &mut Scratch<F>) -> u64 {
        let Scratch { buffers, weights, reader, copied, expects_nan } = scratch;
        let (isa, step, [width, height, depth]) = (self.reducer.isa, tile.input.step, tile.extent);

        let omits_nan = step.omits_nan();
        let mut validity = |source: &PaddedRows, y, z, row: &mut [F]| {
            reader.read(source, y, z, row);
            row.iter_mut().for_each(|value| {
                *value = if omits_nan && value.is_nan() { F::zero() } else { F::one() }
            });
            source.set_excluded(y, z, F::zero(), row);
        };
        weights.resize(width * height * depth, F::zero());
        self.reducer.apply(tile, &mut validity, buffers, &mut |y, z, row| {
            weights[(z * height + y) * width..][..width].copy_from_slice(row)
        });

        *expects_nan = false;
        let mut values = |source: &PaddedRows, y, z, row: &mut [F]| {
            reader.read(source, y, z, row);
            *expects_nan |= omits_nan && dispatch!(isa, _ => zero_nans(row));
            source.set_excluded(y, z, F::zero(), row);
        };
        let centres = tile.centre_rows();
        let (mut raw_centres, mut clipped) = (vec![0; width], 0);
        let mut finish =
            |y, z, sums: &mut [F]| {
                let weights = &weights[(z * height + y) * width..][..width];
                copied.clear();
                copied.extend(weights.iter().map(|weight| {
                    if weight.is_zero() { Copied::WindowIsEmpty } else { Copied::No }
                }));
                centres.set_excluded(y, z, Copied::MaskedOut, copied);
                for ((sum, &weight), &copied) in sums.iter_mut().zip(weights).zip(&*copied) {
                    *sum = if copied == Copied::No { average(*sum, weight) } else { F::zero() };
                }
                centres.read_any_width(y, z, &mut raw_centres);
                tile.write(y, z, |row| {
                    clipped += write_row(isa, sums, step.output, row);
                    for (x, copied) in copied.iter().enumerate() {
                        let centre = || step.input.load(bytemuck::cast_slice(&raw_centres), x);
                        let (sample, was_clipped) = match copied {
                            Copied::No => continue,
                            Copied::MaskedOut => step.input.cast(centre(), step.output),
                            Copied::WindowIsEmpty => step.without_answer(centre()),
                        };
                        step.output.store(row, x, sample);
                        clipped += u64::from(was_clipped);
                    }
                });
            };
        self.reducer.apply(tile, &mut values, buffers, &mut finish);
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

    fn compute(&self, tile: &Tile, scratch: &mut Scratch<F>) -> Counts {
        let may_be_full = !scratch.expects_nan && !excludes_any(tile);
        let full = may_be_full.then(|| self.compute_full(tile, scratch)).flatten();
        let clipped = full.unwrap_or_else(|| self.compute_normalised(tile, scratch));
        Counts { clipped, ..Counts::default() }
    }
}

/// Whether any voxel of the tile's windows is left out. Unlike `may_exclude`, it reads the mask.
fn excludes_any(tile: &Tile) -> bool {
    tile.may_exclude() && {
        let (source, padded) = (tile.padded_rows(), tile.padded_extent());
        rows(padded).any(|(y, z)| source.set_excluded(y, z, (), &mut vec![(); padded[X]]))
    }
}

/// Returns whether the row holds a NaN.
#[inline(always)]
fn divide<F: Float>(row: &mut [F], divisor: F) -> bool {
    let mut nans = 0u32;
    for value in row {
        nans |= u32::from(value.is_nan());
        *value = average(*value, divisor);
    }
    nans > 0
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
