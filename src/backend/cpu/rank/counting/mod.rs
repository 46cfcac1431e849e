//! Selection in a box by counting. [`levels`] divide a tile's keys into buckets, running [`sums`]
//! find the bucket of each answer, and [`buckets`] of several keys are then searched. Only the
//! halo's share of the cost depends on the window.

mod buckets;
mod levels;
mod sums;

use self::{levels::Levels, sums::Sums};
use super::{Keys, Ranks, bounds::scattered, layout::TileLayout, sweep};
use crate::{
    backend::cpu::{
        simd::{InstructionSet, LINE, vector_bytes},
        tiles::with_halo,
    },
    volume::{Extent, Word, X, Y, Z, voxel_count},
};

pub fn nanoseconds_per_voxel(window: Extent, key_bytes: usize) -> f64 {
    let shape = tile_shape(window, [usize::MAX; 3]);
    let halo = voxel_count(with_halo(shape, window)) as f64 / voxel_count(shape) as f64;
    match key_bytes {
        1 => 9.0 + 7.5 * halo,
        // Only some tiles need the sweep.
        _ if may_sweep(window, key_bytes) => 0.7 * sweep::nanoseconds_per_voxel(window),
        _ => 30.0 + 24.0 * halo,
    }
}

/// Whether a box is so small that the sweep beats a search in buckets of several keys.
pub fn may_sweep(window: Extent, key_bytes: usize) -> bool {
    key_bytes > 1 && is_small(window)
}

fn is_small(window: Extent) -> bool {
    window.iter().all(|width| (8..=15).contains(width))
}

/// Whether a tile's keys lie too far apart for each to have its own bucket.
pub(super) fn is_spread<K: Word>(tile: &Keys<K>) -> bool {
    let places = scattered(voxel_count(tile.layout.padded));
    let mut sample = Vec::from_iter(places.take(256).map(|place| tile.keys[place]));
    sample.sort_unstable();
    !levels::lie_close(&sample)
}

/// Larger tiles have less halo, and smaller ones fit the caches and keep more threads busy.
pub fn tile_shape(window: Extent, outputs: Extent) -> Extent {
    let most = if is_small(window) { 32 } else { 64 };
    let side = |width: usize| (4 * (width - 1)).next_power_of_two().min(most).max(width.min(128));
    let mut shape = [side(window[X]).max(64), side(window[Y]), side(window[Z]).min(outputs[Z])];
    let least = (4 * voxel_count(window)).clamp(1 << 14, 1 << 17);
    while voxel_count(shape) < least && shape[X].min(shape[Y]) < 256 {
        let axis = if shape[Y] < shape[X] { Y } else { X };
        shape[axis] = (2 * shape[axis]).min(256);
    }
    // Make the tiles equal, because a thin last tile would still need a whole halo.
    [X, Y, Z].map(|axis| outputs[axis].div_ceil(outputs[axis].div_ceil(shape[axis])))
}

pub fn scratch_bytes(layout: &TileLayout, key_bytes: usize, lanes: usize) -> usize {
    let TileLayout { padded, outputs, .. } = *layout;
    let sums = padded[X] * (padded[Y].min(padded[Z]) + 3) * (lanes + 2) + outputs[Y] * outputs[Z];
    let (labels, found) = (2 * voxel_count(padded), 6 * voxel_count(outputs));
    levels::table_bytes(key_bytes)
        + labels
        + sums
        + LINE
        + found
        + buckets::scratch_bytes(padded, outputs, key_bytes)
}

#[derive(Default)]
pub struct Scratch<K: Copy> {
    levels: Levels<K>,
    sums: sums::Scratch,
    found: sums::Found,
    buckets: buckets::Scratch<K>,
}

pub(super) fn select<K: Word>(
    isa: InstructionSet,
    tile: &Keys<K>,
    ranks: Ranks,
    scratch: &mut Scratch<K>,
    answers: &mut [K],
) {
    let Scratch { levels, sums, found, buckets } = scratch;

    let keys = &tile.keys[..voxel_count(tile.layout.padded)];
    // More buckets take longer to count, and fewer to search.
    levels.choose(isa, keys, (keys.len().isqrt() / 5).max(vector_bytes(isa) - 1));
    let Levels { labels, has_several, .. } = &*levels;
    let counting = Sums { labels, has_several, layout: tile.layout, ranks };
    let guess = levels.bucket_near(ranks.at(0) as f64 / voxel_count(tile.layout.window) as f64);
    counting.find(isa, guess, sums, found);
    buckets::finish(isa, tile, levels, found, buckets, answers);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::tiles::rows;

    #[test]
    fn a_misleading_sample_changes_no_answer() {
        let (rng, [layout, _]) =
            (&mut fastrand::Rng::with_seed(1), TileLayout::both([60, 40, 40], [3; 3]));
        let mut keys = Vec::from_iter((0..voxel_count(layout.padded)).map(|_| rng.u32(..)));
        // Nearly all voxels then fall into two buckets, and each is searched in several pieces.
        scattered(keys.len()).take(2000).for_each(|place| keys[place] = 1 << 31);
        let mut answers = vec![0; layout.places().at(0, layout.outputs[Z])];
        let tile = Keys { keys: &keys, layout };
        select(
            InstructionSet::best(),
            &tile,
            Ranks::Same(13),
            &mut Scratch::default(),
            &mut answers,
        );
        for (y, z) in rows(layout.outputs) {
            let x = rng.usize(..layout.outputs[X]);
            let row = |(dy, dz)| &keys[layout.key_row(y + dy, z + dz) + x..][..3];
            let mut window = Vec::from_iter(rows([3; 3]).flat_map(row));
            window.sort();
            assert_eq!(answers[layout.output_row(y, z) + x], *window[13]);
        }
    }
}
