//! Selection in small windows, by a network for the median of 9 or of 27 keys that runs in each
//! lane of a vector. Spare inputs get the least or the greatest key, which moves the rank.

use fearless_simd::{SimdIntElement, prelude::*};

use super::{Keys, layout::TileLayout};
use crate::{
    backend::{
        cpu::{
            simd::{InstructionSet, dispatch},
            tiles::rows,
        },
        median_network::{TAPS, for_each_comparison},
    },
    graph::footprint::Footprint,
    volume::{Word, X, Y},
};

const FEW_TAPS: usize = 9;

/// The inputs of the smallest network that finds this rank among `cells` keys, if one does.
pub fn taps(cells: usize, rank: usize) -> Option<usize> {
    [FEW_TAPS, TAPS].into_iter().find(|taps| rank <= taps / 2 && cells - rank <= taps / 2 + 1)
}

pub fn nanoseconds_per_voxel(taps: usize, key_bytes: usize) -> f64 {
    key_bytes as f64 * if taps == FEW_TAPS { 0.5 } else { 1.2 }
}

pub(super) fn select<K: Word + SimdIntElement>(
    isa: InstructionSet,
    footprint: &Footprint,
    tile: &Keys<K>,
    rank: usize,
    answers: &mut [K],
) {
    match taps(footprint.count(), rank) {
        Some(FEW_TAPS) => {
            dispatch!(isa, simd => select_with::<_, K, FEW_TAPS>(simd, footprint, tile, rank, answers))
        }
        _ => {
            dispatch!(isa, simd => select_with::<_, K, TAPS>(simd, footprint, tile, rank, answers))
        }
    }
}

#[inline(always)]
fn select_with<S: Simd, K: Word + SimdIntElement, const N: usize>(
    simd: S,
    footprint: &Footprint,
    tile: &Keys<K>,
    rank: usize,
    answers: &mut [K],
) {
    let (lanes, places) = (K::Native::<S>::LEN, tile.layout.places());
    let TileLayout { padded, outputs, .. } = tile.layout;
    let (row, area) = (padded[X], padded[X] * padded[Y]);
    let offsets =
        Vec::from_iter(footprint.cells().map(|[x, y, z]| z * area + y % padded[Y] * row + x));
    let width = outputs[X].next_multiple_of(lanes);
    let [least, greatest] = [K::default(), <K as Word>::MAX].map(|key| vec![key; width]);
    let mut inputs = [greatest.as_ptr(); N];
    inputs[offsets.len()..][..N / 2 - rank].fill(least.as_ptr());
    let reach = offsets.iter().fold(0, |most, &offset| most.max(offset)) + width;
    for (y, z) in rows(outputs) {
        let keys = &tile.keys[z * area + y * row..][..reach];
        for (input, &offset) in inputs.iter_mut().zip(&offsets) {
            *input = keys.as_ptr().wrapping_add(offset);
        }
        let answers = answers[places.at(y, z)..][..width].chunks_exact_mut(lanes);
        for (first, answers) in (0..).step_by(lanes).zip(answers) {
            let mut values = [K::Native::<S>::splat(simd, K::default()); TAPS];
            for (value, input) in values.iter_mut().zip(inputs) {
                // SAFETY: each input is as long as the row of answers.
                let keys = unsafe { std::slice::from_raw_parts(input.add(first), lanes) };
                *value = K::Native::<S>::from_slice(simd, keys);
            }
            macro_rules! order {
                ($i:literal, $j:literal) => {
                    (values[$i], values[$j]) =
                        (values[$i].min(values[$j]), values[$i].max(values[$j]))
                };
            }
            if N == FEW_TAPS {
                // This sorts three triples. The answer is the median of their greatest minimum,
                // their middle median and their least maximum.
                for_each_comparison!(@pairs order:
                    0 1, 1 2, 0 1, 3 4, 4 5, 3 4, 6 7, 7 8, 6 7,
                    0 3, 3 6, 1 4, 4 7, 1 4, 5 8, 2 5, 2 4, 4 6, 2 4,
                )
            } else {
                for_each_comparison!(order)
            }
            values[N / 2].store_slice(answers);
        }
    }
}
