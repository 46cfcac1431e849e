//! The median of 27 voxels, by a selection network that runs in each lane of a vector.

use fearless_simd::{SimdIntElement, prelude::*};

use super::{Keys, layout::TileLayout};
use crate::{
    backend::{
        cpu::{
            simd::{InstructionSet, dispatch},
            tiles::rows,
        },
        median_network::{RANK, TAPS, for_each_comparison},
    },
    graph::footprint::Footprint,
    volume::{X, Y},
};

/// Whether the network can find this rank of a full window.
pub fn finds(footprint: &Footprint, rank: usize) -> bool {
    rank == RANK && footprint.size() == [3; 3] && footprint.is_cuboid()
}

pub fn nanoseconds_per_voxel(key_bytes: usize) -> f64 {
    1.8 * key_bytes as f64
}

pub(super) fn select<K: SimdIntElement>(isa: InstructionSet, tile: &Keys<K>, answers: &mut [K]) {
    dispatch!(isa, simd => select_with(simd, tile, answers));
}

#[inline(always)]
fn select_with<S: Simd, K: SimdIntElement>(simd: S, tile: &Keys<K>, answers: &mut [K]) {
    let (lanes, places) = (K::Native::<S>::LEN, tile.layout.places());
    let TileLayout { padded, outputs, .. } = tile.layout;
    let (row, area) = (padded[X], padded[X] * padded[Y]);
    for (y, z) in rows(outputs) {
        for first in (0..outputs[X]).step_by(lanes) {
            let place = y * row + first;
            let mut values = [K::Native::<S>::splat(simd, K::default()); TAPS];
            for line in 0..9 {
                let keys =
                    &tile.keys[(z + line / 3) * area + line % 3 * row + place..][..lanes + 2];
                for x in 0..3 {
                    values[3 * line + x] = K::Native::<S>::from_slice(simd, &keys[x..x + lanes]);
                }
            }
            macro_rules! order {
                ($i:literal, $j:literal) => {
                    (values[$i], values[$j]) =
                        (values[$i].min(values[$j]), values[$i].max(values[$j]))
                };
            }
            for_each_comparison!(order);
            values[RANK].store_slice(&mut answers[places.at(y, z) + first..][..lanes]);
        }
    }
}
