//! One axis of a distance transform: each value becomes the least of `value + weight * offset²`
//! along its line.

use fearless_simd::prelude::*;
use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use crate::backend::cpu::{
    floats::Float,
    simd::{Aligned, InstructionSet, dispatch},
};

/// So many voxels try their offsets together.
const LANES: usize = 32;
/// Trying offsets costs in proportion to the distance. Past this one, the envelope is faster.
const REACH: usize = 256;
/// So many offsets are tried between two checks for the end.
const STRIDE: usize = 4;
/// The threads share a plane in parts of at least this many voxels.
const SHARED_VOXELS: usize = 1 << 18;

/// The offsets along an axis, with their weighted squares.
pub struct Offsets<F> {
    weight: f64,
    length: usize,
    /// The last offset that is tried.
    reach: usize,
    squares: Vec<F>,
}

impl<F: Float> Offsets<F> {
    pub fn new(weight: f64, length: usize) -> Self {
        let reach = (length - 1).next_multiple_of(STRIDE).min(REACH);
        let squares = (0..=reach + 1).map(|it| F::cast(weight * (it * it) as f64)).collect();
        Self { weight, length, reach, squares }
    }

    /// Makes a buffer for `count` values whose neighbours lie `pitch` apart. Infinity surrounds it.
    fn padded(&self, count: usize, pitch: usize) -> Aligned<F> {
        let mut line = Aligned::new(count + 2 * self.reach * pitch + LANES);
        line.fill(F::infinity());
        line
    }

    /// Lowers `best` by the neighbours of the values at `centre`. Returns false if an offset beyond
    /// the reach might lower it further.
    #[inline(always)]
    fn try_offsets<S: Simd>(
        &self,
        simd: S,
        line: &[F],
        centre: usize,
        pitch: usize,
        best: &mut [F; LANES],
    ) -> bool {
        let width = F::Native::<S>::LEN;
        let load = |at: usize| F::Native::<S>::from_slice(simd, &line[at..at + width]);
        let mut is_final = true;
        for (lane, best) in (0..).step_by(2 * width).zip(best.chunks_exact_mut(2 * width)) {
            let (first, second) = best.split_at_mut(width);
            let [mut low, mut high] =
                [&*first, &*second].map(|it| F::Native::<S>::from_slice(simd, it));
            let (centre, mut offset) = (centre + lane, 1);
            while low
                .max(high)
                .simd_gt(F::Native::<S>::splat(simd, self.squares[offset]))
                .any_true()
            {
                if offset > self.reach {
                    is_final &= offset >= self.length;
                    break;
                }
                for offset in offset..offset + STRIDE {
                    let (before, after) = (centre - offset * pitch, centre + offset * pitch);
                    let square = F::Native::<S>::splat(simd, self.squares[offset]);
                    low = low.min(load(before).min(load(after)) + square);
                    high = high.min(load(before + width).min(load(after + width)) + square);
                }
                offset += STRIDE;
            }
            low.store_slice(first);
            high.store_slice(second);
        }
        is_final
    }

    /// Lowers a line by the lower envelope of its parabolas, as Felzenszwalb and Huttenlocher do.
    fn by_envelope<'a>(
        &self,
        values: impl Iterator<Item = F>,
        into: impl Iterator<Item = &'a mut F>,
    ) {
        // Each parabola has its position, its value, and the place from which it is the lowest.
        let mut hull: Vec<(f64, F, f64)> = Vec::new();
        for (at, value) in values.enumerate().filter(|it| it.1 < F::infinity()) {
            let (at, mut from) = (at as f64, f64::NEG_INFINITY);
            while let Some(&(other, other_value, start)) = hull.last() {
                let rise = (value.into() - other_value.into()) / self.weight;
                from = 0.5 * (rise / (at - other) + at + other);
                if from > start {
                    break;
                }
                hull.pop();
            }
            hull.push((at, value, from));
        }
        let mut lowest = 0;
        for (at, result) in into.enumerate() {
            while hull.get(lowest + 1).is_some_and(|next| next.2 < at as f64) {
                lowest += 1;
            }
            *result = hull.get(lowest).map_or(F::infinity(), |&(other, value, _)| {
                value + F::cast(self.weight * (at as f64 - other).powi(2))
            });
        }
    }

    /// Lowers the columns of a plane.
    pub fn along_y(&self, isa: InstructionSet, plane: &mut [F]) {
        let (height, first) = (self.length, self.reach * LANES);
        let mut plane = ArrayViewMut2::from_shape((height, plane.len() / height), plane)
            .expect("it has whole rows");
        let strips = Vec::from_iter(plane.axis_chunks_iter_mut(Axis(1), LANES));
        let strips = strips.into_par_iter().with_min_len(SHARED_VOXELS.div_ceil(LANES * height));
        strips.for_each_init(|| self.padded(height * LANES, LANES), |line, mut strip| {
            let (width, line) = (strip.ncols(), &mut line[..]);
            let is_done = dispatch!(isa, simd => {
                for (row, own) in strip.outer_iter().zip(line[first..].chunks_exact_mut(LANES)) {
                    own.copy_from_slice(&lanes_of(row.as_slice().expect("a row has no gaps")));
                }
                let mut is_done = true;
                for (y, mut row) in strip.outer_iter_mut().enumerate() {
                    let centre = first + y * LANES;
                    let mut best = lanes_of(&line[centre..]);
                    is_done = self.try_offsets(simd, line, centre, LANES, &mut best);
                    if !is_done {
                        break;
                    }
                    put_lanes(&best, row.as_slice_mut().expect("a row has no gaps"));
                }
                is_done
            });
            for x in (0..width).filter(|_| !is_done) {
                let values = line[first + x..].iter().copied().step_by(LANES).take(height);
                self.by_envelope(values, strip.column_mut(x).into_iter());
            }
        });
    }

    /// Lowers the rows of a plane, and then applies `finish` to each value.
    pub fn along_x(&self, isa: InstructionSet, plane: &mut [F], finish: impl Fn(F) -> F + Sync) {
        let (width, first) = (self.length, self.reach);
        let rows = plane.par_chunks_mut(width).with_min_len(SHARED_VOXELS.div_ceil(width));
        rows.for_each_init(
            || self.padded(width, 1),
            |line, row| {
                let line = &mut line[..];
                line[first..][..width].copy_from_slice(row);
                dispatch!(isa, simd => {
                    let mut is_done = true;
                    for (centre, part) in (first..).step_by(LANES).zip(row.chunks_mut(LANES)) {
                        let mut best = lanes_of(part);
                        is_done = self.try_offsets(simd, line, centre, 1, &mut best);
                        if !is_done {
                            break;
                        }
                        put_lanes(&best, part);
                    }
                    if !is_done {
                        self.by_envelope(line[first..][..width].iter().copied(), row.iter_mut());
                    }
                    for value in row {
                        *value = finish(*value);
                    }
                });
            },
        );
    }
}

/// Takes the first values of a slice. Lanes past its end are 0, which no offset can lower.
#[inline(always)]
fn lanes_of<F: Float>(values: &[F]) -> [F; LANES] {
    values.first_chunk().copied().unwrap_or_else(|| {
        let mut lanes = [F::zero(); LANES];
        lanes[..values.len()].copy_from_slice(values);
        lanes
    })
}

#[inline(always)]
fn put_lanes<F: Float>(lanes: &[F; LANES], into: &mut [F]) {
    match into.first_chunk_mut() {
        Some(whole) => *whole = *lanes,
        None => into.copy_from_slice(&lanes[..into.len()]),
    }
}
