//! The least key of tiles that hold only two keys, as masks do. Each voxel is then one bit, so a
//! byte takes eight planes at once.

use super::{Buffers, Emit, Gather, Reducer, fold::AllBits};
use crate::{
    backend::cpu::{
        padded::{Columns, Padded},
        simd::{InstructionSet, dispatch},
        tiles::{Tile, with_halo},
    },
    graph::step::Stencil,
    volume::{Extent, Word, X, Y, Z},
};

const PLANES: usize = 8;

pub struct TwoValued(Reducer<AllBits>);

impl TwoValued {
    /// None where packing the bits would cost more than it saves.
    pub fn new(
        isa: InstructionSet,
        stencil: &Stencil,
        window: Extent,
        shape: Extent,
    ) -> Option<Self> {
        let pays = matches!(stencil, Stencil::Chords(_))
            && stencil.tap_count() > 150
            && (2..=PLANES).contains(&shape[Z]);
        pays.then(|| Self(Reducer::new(isa, stencil, window, [shape[X], shape[Y], 1])))
    }

    pub fn buffers(&self) -> Buffers<u8> {
        self.0.buffers()
    }

    /// As `Reducer::apply`. Returns false if there are more than two keys; what it emitted is then
    /// wrong.
    pub fn apply<K: Word>(
        &self,
        input: Padded,
        tile: Tile,
        gather: Gather<K>,
        buffers: &mut Buffers<u8>,
        emit: Emit<K>,
    ) -> bool {
        const PROBES: usize = 16;
        let (isa, padded) = (self.0.isa, with_halo(tile.extent, self.0.window));
        let (mut keys, mut seen) = (vec![K::default(); padded[X]], Vec::new());
        let columns = input.columns(tile.origin[X], padded[X]);
        for probe in 0..PROBES {
            let [y, z] = [(Y, probe), (Z, probe * 5 % PROBES)]
                .map(|(axis, at)| tile.origin[axis] + at * padded[axis] / PROBES);
            gather(&columns, y, z, &mut keys);
            add_keys(&mut seen, &keys);
        }
        // A key that the probes missed is found on the way, and the tile starts again.
        while seen.len() <= 2 {
            let (known, low, high) = (seen.len(), seen[0], seen[seen.len() - 1]);
            let (mut bits, mut results) = (vec![0u8; padded[X]], vec![low; tile.extent[X]]);
            // For each y the planes come in order, and each shifts in at the top.
            let mut pack = |columns: &Columns, y: usize, z: usize, row: &mut [u8]| {
                let last = z + tile.extent[Z] - 1;
                for z in if z == tile.origin[Z] { z } else { last }..=last {
                    if seen.len() == known {
                        gather(columns, y, z, &mut keys);
                        if !dispatch!(isa, _ => shift_in(&mut bits, &keys, [low, high])) {
                            add_keys(&mut seen, &keys);
                        }
                    }
                }
                row.copy_from_slice(&bits);
            };
            let mut unpack = |y, _, row: &mut [u8]| {
                for z in 0..tile.extent[Z] {
                    let bit = 1 << (PLANES - tile.extent[Z] + z);
                    dispatch!(isa, _ => for (result, &bits) in results.iter_mut().zip(&*row) {
                        *result = if bits & bit == 0 { low } else { high };
                    });
                    emit(y, z, &mut results);
                }
            };
            let flat = Tile { extent: [tile.extent[X], tile.extent[Y], 1], ..tile };
            self.0.apply(input, flat, &mut pack, buffers, &mut unpack);
            if seen.len() == known {
                return true;
            }
        }
        false
    }
}

/// Keeps `seen` in order, and stops at three.
fn add_keys<K: Word>(seen: &mut Vec<K>, keys: &[K]) {
    for key in keys {
        if seen.len() < 3 && !seen.contains(key) {
            seen.push(*key);
            seen.sort_unstable();
        }
    }
}

/// Returns whether every key is one of the two.
#[inline(always)]
fn shift_in<K: Word>(bits: &mut [u8], keys: &[K], [low, high]: [K; 2]) -> bool {
    let mut others = 0;
    for (bits, &key) in bits.iter_mut().zip(keys) {
        *bits = *bits >> 1 | u8::from(key == high) << 7;
        others |= u8::from((key != low) & (key != high));
    }
    others == 0
}
