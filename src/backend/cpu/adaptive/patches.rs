//! The sums of non-local means over a tile. Each pair of voxels is weighed once, and the weight
//! serves both voxels.
//!
//! The offsets along x of one `(y, z)` offset are taken together, a row at a time, so that their
//! lines stay in the level 1 cache. Every output adds its terms in the same order wherever it lies.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{
    Scaled,
    vectors::{QUARTIC, Strided, TOP, UNROLL, Vector, add, base, exp2, splat, term},
};
use crate::{
    backend::cpu::{floats::Float, simd::prefetch},
    graph::adaptive::AdaptiveMean,
    volume::{X, Y, Z},
};

/// How many lines `add_up` needs: for each offset along x, a ring of sums and one of counts.
pub fn line_count(mean: &AdaptiveMean) -> usize {
    2 * mean.patch[Y] * mean.search[X]
}

/// Adds the tile's neighbours to `totals`. For each row of outputs, `totals` has a row of weighted
/// sums and a row of summed weights.
#[inline(always)]
pub fn add_up<S: Simd, F: Float, const HAS_INVALID: bool>(
    simd: S,
    tile: Scaled<F>,
    lines: &mut [F],
    totals: &mut [F],
) {
    let ([_, height, depth], [_, reach_y, reach_z]) =
        (tile.extent.map(|it| it as isize), tile.mean.search.map(|it| it as isize / 2));
    let pairs = Pairs::<S, F, HAS_INVALID> { simd, tile };
    for dz in 0..=reach_z {
        for dy in if dz == 0 { 0 } else { -reach_y }..=reach_y {
            for z in -dz..depth {
                if (tile.should_stop)() {
                    return;
                }
                // `firsts` are the rows whose pairs have an output as their first voxel, and
                // `seconds` those with an output as their second. Offsets within one row need no
                // `seconds`, because they run in both directions.
                let has_seconds = z + dz < depth && (dy, dz) != (0, 0);
                let firsts = if z >= 0 { 0..height } else { 0..0 };
                let seconds = if has_seconds { -dy..height - dy } else { 0..0 };
                pairs.add_plane([dy, dz], z, [firsts, seconds], lines, totals);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Pairs<'a, S, F, const HAS_INVALID: bool> {
    simd: S,
    tile: Scaled<'a, F>,
}

/// Where a row of outputs finds its terms.
#[derive(Clone, Copy)]
struct Neighbours {
    centre: usize,
    /// The index for the first offset along x, and the step from one offset to the next.
    values: (usize, isize),
    weights: (usize, isize),
}

impl<S: Simd, F: Float, const HAS_INVALID: bool> Pairs<'_, S, F, HAS_INVALID> {
    /// Adds the pairs at the offset `[dy, dz]` whose first voxel lies in plane `z`. Plane 0 is the
    /// first plane of the outputs.
    #[inline(always)]
    fn add_plane(
        self,
        [dy, dz]: [isize; 2],
        z: isize,
        [firsts, seconds]: [Range<isize>; 2],
        lines: &mut [F],
        totals: &mut [F],
    ) {
        let Scaled { mean, pitch, plane_pitch, extent, .. } = self.tile;
        let AdaptiveMean { patch, search, .. } = *mean;
        let rows = match (firsts.is_empty(), seconds.is_empty()) {
            (true, true) => return,
            (true, false) => seconds.clone(),
            (false, true) => firsts.clone(),
            (false, false) => firsts.start.min(seconds.start)..firsts.end.max(seconds.end),
        };
        let (reach, shift) = (search[X] / 2, dz * plane_pitch as isize + dy * pitch as isize);
        let plane = self.tile.index([0, search[Y] / 2, (search[Z] / 2).wrapping_add_signed(z)]);
        let (squares, counts) = lines.split_at_mut(lines.len() / 2);
        let mut oldest = 0;
        for y in rows.start + 1 - patch[Y] as isize..rows.end {
            let sides = [(firsts.contains(&y), y, z), (seconds.contains(&y), y + dy, z + dz)];
            let sides = sides.map(|(is_output, y, z)| {
                is_output.then(|| (z as usize * extent[Y] + y as usize) * 2 * pitch)
            });
            for row in sides.into_iter().flatten() {
                prefetch(totals[row..].as_ptr().cast(), 2 * pitch * size_of::<F>());
            }
            // The corner of the first patch of the row.
            let corner = plane.wrapping_add_signed(y * pitch as isize);
            let first = corner.wrapping_add((patch[Y] - 1) * pitch);
            let starts = [first, first.wrapping_add_signed(shift) - reach];
            oldest = after(oldest, patch[Y]);
            // The common patch gets loops of its own, which are unrolled.
            match patch {
                [_, 3, 3] => self.sum_columns::<false>(starts, [3, 3], oldest, squares),
                [_, y, z] => self.sum_columns::<false>(starts, [y, z], oldest, squares),
            }
            if HAS_INVALID {
                self.sum_columns::<true>(starts, [patch[Y], patch[Z]], oldest, counts);
            }
            if sides == [None; 2] {
                continue;
            }
            let first = corner + patch[Z] / 2 * plane_pitch + patch[Y] / 2 * pitch + patch[X] / 2;
            let (second, line) = (first.wrapping_add_signed(shift), oldest * search[X] * pitch);
            let (weights, counts) = (&mut squares[line..], &counts[line..]);
            match patch[X] {
                3 => self.weigh(3, weights, counts),
                width => self.weigh(width, weights, counts),
            }
            let pitch = pitch as isize;
            let neighbours = [
                Neighbours { centre: first + reach, values: (second, 1), weights: (reach, pitch) },
                Neighbours {
                    centre: second + reach,
                    values: (first + 2 * reach, -1),
                    weights: (2 * reach, pitch - 1),
                },
            ];
            for (row, neighbours) in sides.into_iter().zip(neighbours) {
                let Some(row) = row else { continue };
                match mean.rician {
                    true => self.gather::<true>(neighbours, weights, &mut totals[row..]),
                    false => self.gather::<false>(neighbours, weights, &mut totals[row..]),
                }
            }
        }
    }

    /// For each offset along x, sums the squared differences along z, or counts the valid ones,
    /// into the newest line of its ring. The sum of the ring's lines then replaces the oldest.
    #[inline(always)]
    fn sum_columns<const COUNTS: bool>(
        self,
        [first, second]: [usize; 2],
        [height, depth]: [usize; 2],
        oldest: usize,
        lines: &mut [F],
    ) {
        let (simd, Scaled { mean, values, pitch, plane_pitch, .. }) = (self.simd, self.tile);
        let [zero, one] = [splat::<S, F>(simd, 0.0), splat::<S, F>(simd, 1.0)];
        let (offsets, planes) = (mean.search[X], (depth, plane_pitch as isize));
        let columns = self.tile.columns::<S>(offsets + mean.patch[X] - 2);
        let firsts = Strided::new(simd, values, first, [columns, planes]);
        let seconds = Strided::new(simd, values, second, [columns, (offsets, 1), planes]);
        let axes = [columns, (offsets, pitch as isize), (height, (offsets * pitch) as isize)];
        let mut rings = Strided::new(simd, lines, 0, axes);
        assert!(oldest < height);
        let newest = oldest.checked_sub(1).unwrap_or(height - 1);
        for x in 0..columns.0 {
            for offset in 0..offsets {
                let mut sums = [zero; UNROLL];
                for z in 0..depth {
                    let (a, b) = (firsts.load([x, z]), seconds.load([x, offset, z]));
                    for index in 0..UNROLL {
                        let (sum, difference) = (sums[index], a[index] - b[index]);
                        let more =
                            if COUNTS { sum + one } else { difference.mul_add(difference, sum) };
                        sums[index] =
                            if HAS_INVALID { difference.is_nan().select(sum, more) } else { more };
                    }
                }
                rings.store([x, offset, newest], sums);
                let mut line = oldest;
                for _ in 1..height {
                    sums = add::<S, F>(sums, rings.load([x, offset, line]));
                    line = after(line, height);
                }
                rings.store([x, offset, oldest], sums);
            }
        }
    }

    /// Sums each line along x, and replaces it by the weights.
    #[inline(always)]
    fn weigh(self, width: usize, lines: &mut [F], counts: &[F]) {
        let (simd, Scaled { mean, tuning, pitch, .. }) = (self.simd, self.tile);
        let slope = Vector::<F, S>::splat(simd, -tuning.steepness);
        // This equals the quotient for a full count bit for bit, so the cut never changes a voxel.
        let full_slope = slope / splat::<S, F>(simd, mean.patch.iter().product::<usize>() as f64);
        let (offsets, columns) = (mean.search[X], self.tile.columns::<S>(mean.search[X] - 1));
        let axes = [(offsets, pitch as isize), columns, (width, 1)];
        let (mut lines, counts) =
            (Strided::new(simd, lines, 0, axes), Strided::new(simd, counts, 0, axes));
        let top = splat::<S, F>(simd, TOP);
        let intercept = top + Vector::<F, S>::splat(simd, tuning.steepness * tuning.allowance);
        for offset in 0..offsets {
            for x in 0..columns.0 {
                let (mut sums, mut slopes) = (lines.load([offset, x, 0]), [full_slope; UNROLL]);
                for next in 1..width {
                    sums = add::<S, F>(sums, lines.load([offset, x, next]));
                }
                if HAS_INVALID {
                    slopes = counts.load([offset, x, 0]);
                    for next in 1..width {
                        slopes = add::<S, F>(slopes, counts.load([offset, x, next]));
                    }
                    for count in &mut slopes {
                        *count = slope / *count;
                    }
                }
                for index in 0..UNROLL {
                    let exponent = sums[index].mul_add(slopes[index], intercept);
                    sums[index] = exp2::<S, F, _>(simd, exponent.min(top), QUARTIC);
                }
                lines.store([offset, x, 0], sums);
            }
        }
    }

    /// Adds the neighbours at each offset along x to a row of outputs.
    #[inline(always)]
    fn gather<const RICIAN: bool>(self, from: Neighbours, weights: &[F], totals: &mut [F]) {
        let (simd, Scaled { mean, tuning, values, pitch, .. }) = (self.simd, self.tile);
        let (offsets, columns, zero) =
            (mean.search[X], self.tile.columns::<S>(0), splat::<S, F>(simd, 0.0));
        let along =
            |memory, (first, step)| Strided::new(simd, memory, first, [columns, (offsets, step)]);
        let centres = Strided::new(simd, values, from.centre, [columns]);
        let (values, weights) = (along(values, from.values), along(weights, from.weights));
        let mut totals = Strided::new(simd, totals, 0, [columns, (2, pitch as isize)]);
        for x in 0..columns.0 {
            let (mut bases, mut sums, mut masses) =
                (centres.load([x]), [zero; UNROLL], [zero; UNROLL]);
            for centre in &mut bases {
                *centre = base(simd, tuning, *centre, RICIAN);
            }
            for offset in 0..offsets {
                let (values, weights) = (values.load([x, offset]), weights.load([x, offset]));
                for index in 0..UNROLL {
                    let (sum, mass, weight) = (sums[index], masses[index], weights[index]);
                    let term = term::<S, F>(values[index], bases[index], RICIAN);
                    (sums[index], masses[index]) = (weight.mul_add(term, sum), mass + weight);
                    if HAS_INVALID {
                        sums[index] = term.is_nan().select(sum, sums[index]);
                        masses[index] = term.is_nan().select(mass, masses[index]);
                    }
                }
            }
            totals.store([x, 0], add::<S, F>(totals.load([x, 0]), sums));
            totals.store([x, 1], add::<S, F>(totals.load([x, 1]), masses));
        }
    }
}

/// The next place in a ring.
#[inline(always)]
fn after(place: usize, length: usize) -> usize {
    if place + 1 < length { place + 1 } else { 0 }
}
