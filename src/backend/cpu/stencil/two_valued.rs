//! The least key of tiles that hold only two keys, as masks do. Each voxel is then one bit, so a
//! byte takes eight planes at once.

use super::{Buffers, Emit, Gather, Reducer, fold::AllBits};
use crate::{
    backend::cpu::{
        padded::PaddedRows,
        simd::{InstructionSet, dispatch},
        tiles::Tile,
    },
    graph::step::Stencil,
    volume::{Extent, Word, X, Y, Z},
};

const PLANES: usize = 8;

pub struct TwoValued(Reducer<AllBits>);

impl TwoValued {
    /// Returns `None` where packing the bits would cost more than it saves.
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

    /// Like `Reducer::apply`. Returns false if the tile has more than two keys. The rows that were
    /// emitted are then wrong, and the caller must compute the tile again.
    pub fn apply<K: Word>(
        &self,
        tile: &Tile,
        gather: Gather<K>,
        buffers: &mut Buffers<u8>,
        emit: Emit<K>,
    ) -> bool {
        const PROBES: usize = 16;
        let (isa, padded, source) = (self.0.isa, tile.padded_extent(), tile.padded_rows());
        let (mut keys, mut seen) = (vec![K::default(); padded[X]], Vec::new());
        for probe in 0..PROBES {
            let (y, z) = (probe * padded[Y] / PROBES, probe * 5 % PROBES * padded[Z] / PROBES);
            gather(&source, y, z, &mut keys);
            add_keys(&mut seen, &keys);
        }
        // If the tile turns out to have a key that the probes missed, it is computed again.
        while seen.len() <= 2 {
            let (known, low, high) = (seen.len(), seen[0], seen[seen.len() - 1]);
            let (mut bits, mut results) = (vec![0u8; padded[X]], vec![low; tile.extent[X]]);
            // For each y the planes arrive in order, and each plane's bit is shifted in at the top
            // of the byte.
            let mut pack = |source: &PaddedRows, y: usize, z: usize, row: &mut [u8]| {
                let last = z + tile.extent[Z] - 1;
                for z in if z == 0 { z } else { last }..=last {
                    if seen.len() == known {
                        gather(source, y, z, &mut keys);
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
            let flat = Tile { extent: [tile.extent[X], tile.extent[Y], 1], ..*tile };
            self.0.apply(&flat, &mut pack, buffers, &mut unpack);
            if seen.len() == known {
                return true;
            }
        }
        false
    }
}

/// Adds new keys to `seen`, which stays sorted. It stops at three, as that is already too many.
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
