//! One axis of a distance transform: each value becomes the least of `value + weight * offset²`
//! along its line.

use std::ops::Range;

use fearless_simd::prelude::*;
use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use crate::backend::cpu::{
    floats::Float,
    simd::{Aligned, InstructionSet, dispatch},
};

/// So many voxels try their offsets together.
const LANES: usize = 32;
/// Trying offsets costs in proportion to the distance. Past these distances along x and y, halving
/// is faster. It needs a line without gaps, which a column is not.
pub const REACH: [usize; 2] = [24, 256];
/// So many offsets are tried between two checks for the end.
const STRIDE: usize = 8;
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
    pub fn new(weight: f64, length: usize, reach: usize) -> Self {
        let reach = (length - 1).next_multiple_of(STRIDE).min(reach);
        let squares = (0..=reach + 1).map(|it| F::cast(weight * (it * it) as f64)).collect();
        Self { weight, length, reach, squares }
    }

    /// Makes a buffer for `count` values whose neighbours lie `pitch` apart. Infinity surrounds it.
    fn padded(&self, count: usize, pitch: usize) -> Aligned<F> {
        let mut line = Aligned::new(count + 2 * self.reach * pitch + LANES);
        line.fill(F::infinity());
        line
    }

    /// Lowers `best` by the neighbours of the values at `centre`, which lie `PITCH` apart.
    /// Returns false if an offset beyond the reach might lower it further.
    #[inline(always)]
    fn try_offsets<S: Simd, const PITCH: usize>(
        &self,
        simd: S,
        line: &[F],
        centre: usize,
        best: &mut [F; LANES],
    ) -> bool {
        let width = F::Native::<S>::LEN;
        let load =
            |values: &[F], at: usize| F::Native::<S>::from_slice(simd, &values[at..at + width]);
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
                let span = (STRIDE - 1) * PITCH;
                let before = &line[centre - offset * PITCH - span..][..span + 2 * width];
                let after = &line[centre + offset * PITCH..][..span + 2 * width];
                for (step, &square) in self.squares[offset..][..STRIDE].iter().enumerate() {
                    let (back, on, square) =
                        (span - step * PITCH, step * PITCH, F::Native::<S>::splat(simd, square));
                    low = low.min(load(before, back).min(load(after, on)) + square);
                    high =
                        high.min(load(before, back + width).min(load(after, on + width)) + square);
                }
                offset += STRIDE;
            }
            low.store_slice(first);
            high.store_slice(second);
        }
        is_final
    }

    /// Lowers a line at a cost that does not depend on the distances. The place of a voxel's least
    /// value never lies before that of an earlier voxel. So finding it for the middle voxel tells
    /// each half where to look. `line` goes on with infinity for [`LANES`] values.
    fn by_halving(&self, isa: InstructionSet, line: &[F], into: &mut [F]) {
        // f32 rounds the offsets of a very long line by less than this.
        let (slack, mut open) = (self.length >> 22, Vec::with_capacity(32));
        open.push([0..self.length, 0..self.length]);
        dispatch!(isa, _ => while let Some([voxels, sources]) = open.pop() {
            if voxels.len() > LANES {
                let middle = voxels.start + (voxels.len() / 2).next_multiple_of(LANES);
                let place = self.best_source(line, middle, sources.clone());
                open.push([voxels.start..middle, sources.start..sources.end.min(place + 1 + slack)]);
                open.push([middle..voxels.end, sources.start.max(place.saturating_sub(slack))..sources.end]);
                continue;
            }
            let (mut best, weight) = (lanes_of(&line[voxels.clone()]), F::cast(self.weight));
            if !best.iter().fold(true, |all, it| all & it.is_zero()) {
                for (source, &value) in sources.clone().zip(&line[sources]) {
                    let first = F::cast(voxels.start as i32 - source as i32);
                    for (lane, best) in best.iter_mut().enumerate() {
                        let offset = first + F::cast(lane as i32);
                        let square = value + weight * offset * offset;
                        *best = if square < *best { square } else { *best };
                    }
                }
            }
            put_lanes(&best, &mut into[voxels]);
        });
    }

    /// Finds which of the sources gives a voxel its least value.
    #[inline(always)]
    fn best_source(&self, line: &[F], voxel: usize, sources: Range<usize>) -> usize {
        let (mut best, mut offsets, weight) =
            ([F::infinity(); LANES], [F::zero(); LANES], F::cast(self.weight));
        for start in sources.clone().step_by(LANES) {
            let (first, values) = (F::cast(start as i32 - voxel as i32), lanes_of(&line[start..]));
            for lane in 0..LANES {
                let offset = first + F::cast(lane as i32);
                let square = values[lane] + weight * offset * offset;
                offsets[lane] = if square < best[lane] { offset } else { offsets[lane] };
                best[lane] = if square < best[lane] { square } else { best[lane] };
            }
        }
        // The bits of floats that are not negative sort as the floats do, and make quicker vectors.
        let keys = best.map(|it| Into::<f64>::into(it).to_bits() as i64);
        let least = keys.iter().fold(i64::MAX, |least, &it| least.min(it));
        let lane = (0..LANES)
            .fold(0_u32, |bits, lane| bits | u32::from(keys[lane] == least) << lane)
            .trailing_zeros();
        ((voxel as f64 + offsets[lane as usize].into()) as usize)
            .clamp(sources.start, sources.end - 1)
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
                    is_done = self.try_offsets::<_, LANES>(simd, line, centre, &mut best);
                    if !is_done {
                        break;
                    }
                    put_lanes(&best, row.as_slice_mut().expect("a row has no gaps"));
                }
                is_done
            });
            for x in (0..width).filter(|_| !is_done) {
                let mut column = Vec::from_iter(line[first + x..].iter().copied().step_by(LANES).take(height));
                let mut lowered = column.clone();
                column.extend([F::infinity(); LANES]);
                self.by_halving(isa, &column, &mut lowered);
                strip.column_mut(x).iter_mut().zip(lowered).for_each(|(own, it)| *own = it);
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
                        is_done = self.try_offsets::<_, 1>(simd, line, centre, &mut best);
                        if !is_done {
                            break;
                        }
                        put_lanes(&best, part);
                    }
                    if !is_done {
                        self.by_halving(isa, &line[first..], row);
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
