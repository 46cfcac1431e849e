//! Fills a hole, which is a NaN voxel, with an adaptive mean that compares only the valid voxels of
//! its patch.
//!
//! A hole has no centre of weight 1, so all its weights may underflow. They are therefore taken
//! relative to the greatest so far, as in an online softmax. Each lane is an offset along x.

use fearless_simd::prelude::*;

use super::{
    Scaled,
    vectors::{QUARTIC, Vector, exp2, splat, term},
};
use crate::{
    backend::cpu::{floats::Float, tiles::rows},
    volume::{Extent, X, Y, Z},
};

/// Returns `None` if no neighbour has a weight, or if the job is being stopped.
#[inline(always)]
pub fn fill<S: Simd, F: Float>(simd: S, tile: Scaled<F>, output: Extent) -> Option<F> {
    if (tile.should_stop)() {
        return None;
    }
    let Scaled { mean, tuning, values, pitch, plane_pitch, .. } = tile;
    let (patch, search, lanes) = (mean.patch, mean.search, Vector::<F, S>::LEN);
    let own = &values[tile.index([X, Y, Z].map(|axis| output[axis] + search[axis] / 2))..];
    let starts = || rows(patch).map(|(y, z)| z * plane_pitch + y * pitch);
    let mut voxels = starts().flat_map(|start| &own[start..][..patch[X]]);
    let base = tuning.base(*voxels.find(|value| tuning.is_ordinary(**value))?, mean.rician);

    let [zero, one] = [splat::<S, F>(simd, 0.0), splat::<S, F>(simd, 1.0)];
    let [limit, allowance, steepness, bases, far] =
        [tuning.limit, tuning.allowance, tuning.steepness, base, F::max_value()]
            .map(|it| Vector::<F, S>::splat(simd, it));
    let places = Vector::<F, S>::from_fn(simd, F::cast);
    let centre = patch[Z] / 2 * plane_pitch + patch[Y] / 2 * pitch + patch[X] / 2;
    let (mut least, mut sum, mut mass) = (far, zero, zero);
    for (y, z) in rows(search) {
        for x in (0..search[X]).step_by(lanes) {
            let others = &values[tile.index([output[X] + x, output[Y] + y, output[Z] + z])..];
            let (mut squares, mut pairs) = (zero, zero);
            for start in starts() {
                let row = others[start..].windows(lanes);
                for (&value, other) in own[start..][..patch[X]].iter().zip(row) {
                    let difference = Vector::<F, S>::from_slice(simd, other) - value;
                    let is_invalid = difference.is_nan();
                    squares = is_invalid.select(squares, difference.mul_add(difference, squares));
                    pairs = is_invalid.select(pairs, pairs + one);
                }
            }
            let neighbours = Vector::<F, S>::from_slice(simd, &others[centre..][..lanes]);
            let is_used = neighbours.abs().simd_lt(limit)
                & pairs.simd_gt(zero)
                & places.simd_lt(F::cast(search[X] - x));
            let excess = is_used.select((squares / pairs - allowance).max(zero), far);
            let before = least;
            least = least.min(excess);
            let fade = exp2::<S, F, _>(simd, (least - before) * steepness, QUARTIC);
            let weight =
                is_used.select(exp2::<S, F, _>(simd, (least - excess) * steepness, QUARTIC), zero);
            let term = is_used.select(term::<S, F>(neighbours, bases, mean.rician), zero);
            (sum, mass) = (weight.mul_add(term, sum * fade), mass.mul_add(fade, weight));
        }
    }
    let fade = exp2::<S, F, _>(simd, -(least - least.reduce_min()) * steepness, QUARTIC);
    let (sum, mass) = ((sum * fade).reduce_sum(), (mass * fade).reduce_sum());
    (mass > F::zero()).then(|| tuning.result(base, sum / mass, mean.rician))
}
