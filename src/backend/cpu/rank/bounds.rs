//! Guesses the least and the greatest answer of a tile, from samples of a few of its windows.

use super::{Keys, Ranks, layout::TileLayout};
use crate::{
    backend::cpu::tiles::rows,
    graph::footprint::Footprint,
    volume::{Word, X, Y, Z, voxel_count},
};

pub const MOST_SAMPLES: usize = 4096;
const FEWEST_SAMPLES: usize = 128;

/// Indices below `length` that are spread evenly and do not line up with rows or slices. They are
/// multiples of the golden ratio.
pub fn scattered(length: usize) -> impl Iterator<Item = usize> {
    (0u32..)
        .map(move |it| ((u64::from(it.wrapping_mul(0x9e37_79b9)) * length as u64) >> 32) as usize)
}

/// Yields wider and wider ranges of keys. The last range holds all keys.
pub(super) fn guesses<K: Word>(
    footprint: &Footprint,
    tile: &Keys<K>,
    ranks: Ranks,
) -> impl Iterator<Item = (K, K)> {
    let everything = (K::default(), K::MAX);
    // The margins are three and twelve standard deviations of a median's rank among the samples.
    let guesses = [1.5, 6.0].into_iter().map(move |margin| guess(footprint, tile, ranks, margin));
    guesses.take_while(move |&guess| guess != everything).chain([everything])
}

fn guess<K: Word>(footprint: &Footprint, tile: &Keys<K>, ranks: Ranks, margin: f64) -> (K, K) {
    let (TileLayout { padded, outputs, .. }, cells) = (tile.layout, footprint.count());
    let samples = (cells / 32).clamp(FEWEST_SAMPLES, MOST_SAMPLES);
    let margin = (margin * (samples as f64).sqrt()) as usize;
    let offset = |x: usize, y: usize, z: usize| (z * padded[Y] + y % padded[Y]) * padded[X] + x;

    // Divide the window into equal parts, and sample one cell of each.
    let (mut runs, mut passed) = (footprint.runs(), 0);
    let offsets =
        Vec::from_iter(scattered(cells).take(samples).enumerate().map(|(part, within)| {
            let cell = (part * cells + within) / samples;
            while passed + runs[0].x.len() <= cell {
                (passed, runs) = (passed + runs[0].x.len(), &runs[1..]);
            }
            offset(runs[0].x.start + cell - passed, runs[0].y, runs[0].z)
        }));

    let (mut least, mut greatest, mut sample) = (K::MAX, K::default(), Vec::new());
    let probes = outputs.map(|length| length.min(if length > 16 { 3 } else { 2 }));
    let probe =
        |axis: usize, number: usize| number * (outputs[axis] - 1) / (probes[axis] - 1).max(1);
    for (y, z) in rows(probes).map(|(y, z)| (probe(Y, y), probe(Z, z))) {
        for x in (0..probes[X]).map(|x| probe(X, x)) {
            let keys = &tile.keys[offset(x, y, z)..];
            sample.clear();
            sample.extend(offsets.iter().map(|&offset| keys[offset]));
            let rank = ranks.at(tile.layout.places().at(y, z) + x) * samples / cells;
            let mut nth = |rank: Option<usize>| {
                Some(*sample.select_nth_unstable(rank.filter(|&it| it < samples)?).1)
            };
            least = least.min(nth(rank.checked_sub(margin)).unwrap_or_default());
            greatest = greatest.max(nth(Some(rank + margin)).unwrap_or(K::MAX));
        }
    }

    // A bound that leaves out few voxels is not worth its cost and its risk.
    let leaves_out_many = |is_left_out: &dyn Fn(K) -> bool| {
        let places = scattered(voxel_count(padded)).take(FEWEST_SAMPLES);
        places.filter(|&place| is_left_out(tile.keys[place])).count() > FEWEST_SAMPLES / 6
    };
    (
        if leaves_out_many(&|key| key < least) { least } else { K::default() },
        if leaves_out_many(&|key| key > greatest) { greatest } else { K::MAX },
    )
}
