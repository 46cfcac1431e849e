//! The sums of the bilateral filter over a tile. Each pair of voxels is weighed once, and the
//! weight serves both voxels.
//!
//! A bundle of first voxels stays in registers while it meets a column of second voxels along y,
//! whose sums are in the level 1 cache. Every output adds its terms in the same order wherever it
//! lies.

use std::{f64::consts::LOG2_E, ops::Range};

use fearless_simd::prelude::*;

use super::{
    Scaled,
    vectors::{CUBIC, Strided, TOP, UNROLL, Vector, add, exp2, splat},
};
use crate::{
    backend::cpu::floats::Float,
    volume::{Extent, X, Y, Z},
};

/// Offsets whose terms are summed separately before they are added to the totals.
struct Group {
    xs: Range<isize>,
    ys: Range<isize>,
    z: isize,
    /// The binary logarithms of the spatial weights, y fastest.
    spatial: Vec<f64>,
}

/// Groups half of the search box's offsets. Of two opposite offsets only one is listed.
fn groups(search: Extent, falloff: [f64; 3]) -> Vec<Group> {
    // More rows would not fit the level 1 cache, and would make long sums that round badly.
    const MOST_ROWS: isize = 17;
    let [x, y, z] = search.map(|width| width as isize / 2);
    let planes = (0..=z).flat_map(|dz| {
        let firsts = (if dz == 0 { 1 } else { -y }..=y).step_by(MOST_ROWS as usize);
        firsts.map(move |first| (-x..x + 1, first..(first + MOST_ROWS).min(y + 1), dz))
    });
    let group = |(xs, ys, z): (Range<isize>, Range<isize>, isize)| {
        let offsets = xs.clone().flat_map(|x| ys.clone().map(move |y| [x, y, z]));
        let decay = |at: [isize; 3]| [X, Y, Z].map(|it| falloff[it] * at[it].pow(2) as f64);
        let spatial = offsets.map(|at| TOP - LOG2_E * decay(at).iter().sum::<f64>()).collect();
        Group { xs, ys, z, spatial }
    };
    (x > 0).then_some((1..x + 1, 0..1, 0)).into_iter().chain(planes).map(group).collect()
}

/// The lengths of the two buffers in which `add_up` sums a group: one for a row of first voxels,
/// and one for a plane of second voxels. Each holds weighted sums and masses (summed weights).
pub fn line_lengths(pitch: usize, margin: usize, padded_height: usize) -> [usize; 2] {
    [2 * (pitch + 2 * margin), 2 * pitch * padded_height]
}

/// Adds the tile's neighbours to `totals`. For each row of outputs, `totals` has a row of weighted
/// differences and a row of summed weights.
#[inline(always)]
pub fn add_up<S: Simd, F: Float, const HAS_INVALID: bool>(
    simd: S,
    tile: Scaled<F>,
    lines: &mut [F],
    totals: &mut [F],
) {
    let Scaled { mean, pitch, margin, extent, .. } = tile;
    let ([_, height, depth], [left, top, front]) =
        (extent.map(|it| it as isize), mean.search.map(|it| it as isize / 2));
    let [row_length, plane_length] = line_lengths(pitch, margin, extent[Y] + mean.search[Y] - 1);
    let (firsts, seconds) = lines[..row_length + plane_length].split_at_mut(row_length);
    // Each voxel is its own neighbour.
    totals.chunks_mut(2 * pitch).for_each(|row| row[pitch..].fill(F::cast(TOP.exp2())));
    let mut join = |y: isize, z: isize, part: &[F], first: usize| {
        let row = &mut totals[(z * height + y) as usize * 2 * pitch..][..2 * pitch];
        for (totals, part) in row.chunks_mut(pitch).zip(part.chunks(part.len() / 2)) {
            let terms = totals.iter_mut().zip(&part[first..][..extent[X]]);
            terms.for_each(|(total, &more)| *total += more);
        }
    };
    let groups = groups(mean.search, mean.falloff);
    let mut spatial = Vec::new();
    for z in -front..depth {
        for group in groups.iter().filter(|group| z + group.z >= 0) {
            if (tile.should_stop)() {
                return;
            }
            let has_seconds = z + group.z < depth;
            spatial.clear();
            spatial.extend(group.spatial.iter().map(|&it| F::cast(it)));
            seconds.fill(F::zero());
            for y in -top..height + top {
                let is_output = z >= 0 && (0..height).contains(&y);
                let ys = match (is_output, has_seconds) {
                    (true, _) => group.ys.clone(),
                    (false, true) => group.ys.start.max(-y)..group.ys.end.min(height - y),
                    (false, false) => continue,
                };
                if ys.is_empty() {
                    continue;
                }
                firsts.fill(F::zero());
                let at = [(y + top) as usize, (z + front) as usize];
                add_row::<S, F, HAS_INVALID>(
                    simd,
                    tile,
                    at,
                    group,
                    ys,
                    &spatial,
                    [firsts, seconds],
                );
                if is_output {
                    join(y, z, firsts, margin + left as usize);
                }
            }
            for y in 0..if has_seconds { height } else { 0 } {
                let row = &seconds[(y + top) as usize * 2 * pitch..][..2 * pitch];
                join(y, z + group.z, row, left as usize);
            }
        }
    }
}

/// Weighs the pairs whose first voxel lies in a row of the padded tile, for the part `ys` of a
/// group.
#[inline(always)]
fn add_row<S: Simd, F: Float, const HAS_INVALID: bool>(
    simd: S,
    tile: Scaled<F>,
    [y, z]: [usize; 2],
    group: &Group,
    ys: Range<isize>,
    spatial: &[F],
    [firsts, seconds]: [&mut [F]; 2],
) {
    let Scaled { mean, tuning, values, pitch, margin, .. } = tile;
    let [slope, far] = [-tuning.steepness, tuning.limit].map(|it| Vector::<F, S>::splat(simd, it));
    // The second voxels stay aligned with their sums, so the first voxels move by minus the offset.
    let (columns, offsets) = (tile.columns::<S>(mean.search[X] - 1), (group.xs.len(), -1));
    let (rows, second_y) = (ys.len(), y.wrapping_add_signed(ys.start));
    let own = tile.index([0, y, z]).wrapping_add_signed(-group.xs.start);
    let other = tile.index([0, second_y, z + group.z as usize]);
    let own = Strided::new(simd, values, own, [columns, offsets]);
    let other = Strided::new(simd, values, other, [columns, (rows, pitch as isize)]);
    let axes = [columns, offsets, (2, firsts.len() as isize / 2)];
    let mut firsts = Strided::new(simd, firsts, margin.wrapping_add_signed(-group.xs.start), axes);
    let axes = [columns, (rows, 2 * pitch as isize), (2, pitch as isize)];
    let mut seconds = Strided::new(simd, seconds, second_y * 2 * pitch, axes);
    let (skipped, group_rows) = ((ys.start - group.ys.start) as usize, group.ys.len());
    for x in 0..columns.0 {
        for offset in 0..offsets.0 {
            let (own, spatial) =
                (own.load([x, offset]), &spatial[offset * group_rows + skipped..][..rows]);
            let [mut sums, mut masses] = [[splat::<S, F>(simd, 0.0); UNROLL]; 2];
            for (row, &spatial) in spatial.iter().enumerate() {
                let (other, spatial) = (other.load([x, row]), Vector::<F, S>::splat(simd, spatial));
                let (mut their_sums, mut their_masses) =
                    (seconds.load([x, row, 0]), seconds.load([x, row, 1]));
                for index in 0..UNROLL {
                    let mut difference = own[index] - other[index];
                    if HAS_INVALID {
                        difference = difference.is_nan().select(far, difference);
                    }
                    let exponent = (difference * slope).mul_add(difference, spatial);
                    let weight = exp2::<S, F, _>(simd, exponent, CUBIC);
                    sums[index] = weight.mul_add(-difference, sums[index]);
                    their_sums[index] = weight.mul_add(difference, their_sums[index]);
                    masses[index] += weight;
                    their_masses[index] += weight;
                }
                seconds.store([x, row, 0], their_sums);
                seconds.store([x, row, 1], their_masses);
            }
            firsts.store([x, offset, 0], add::<S, F>(firsts.load([x, offset, 0]), sums));
            firsts.store([x, offset, 1], add::<S, F>(firsts.load([x, offset, 1]), masses));
        }
    }
}
