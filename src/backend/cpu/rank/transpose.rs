//! Bit-matrix transposes between keys and bit planes. In a bit plane, bit j of byte i belongs to
//! voxel i of slice j.

use fearless_simd::prelude::*;

use super::{GROUP_DEPTH, Ranks};
use crate::volume::Word;

/// One bit of as many voxels as a vector has bits.
pub type Bits<S> = <S as Simd>::u64s;

/// A bit plane for each bit of the widest key, grouped by byte, least significant first.
pub type Planes<S> = [[Bits<S>; 8]; 8];

#[inline(always)]
pub fn filled<S: Simd>(simd: S, bit: bool) -> Bits<S> {
    Bits::<S>::splat(simd, if bit { u64::MAX } else { 0 })
}

#[inline(always)]
pub fn is_zero<S: Simd>(bits: Bits<S>) -> bool {
    bits.simd_eq(0).all_true()
}

#[inline(always)]
pub fn every_byte<S: Simd>(simd: S, byte: u8) -> Bits<S> {
    Bits::<S>::splat(simd, u64::from_ne_bytes([byte; 8]))
}

/// # Safety
/// A whole vector must lie in `bytes` at `offset`.
#[inline(always)]
pub unsafe fn load_unchecked<S: Simd>(simd: S, bytes: &[u8], offset: usize) -> Bits<S> {
    debug_assert!(offset + S::u8s::LEN <= bytes.len());
    // SAFETY: the caller guarantees that the vector lies in `bytes`.
    S::u8s::from_slice(simd, unsafe { bytes.get_unchecked(offset..offset + S::u8s::LEN) }).bitcast()
}

/// Transposes the 8 by 8 bits that eight vectors hold in each byte.
#[inline(always)]
fn transpose_bytes<S: Simd>(simd: S, rows: &mut [Bits<S>; 8]) {
    for (distance, pattern) in [(4, 0x0f), (2, 0x33), (1, 0x55)] {
        let low = every_byte(simd, pattern);
        for first in 0..8 {
            if first & distance == 0 {
                let (a, b) = (rows[first], rows[first + distance]);
                rows[first] = (a & low) | ((b << distance as u32) & !low);
                rows[first + distance] = ((a >> distance as u32) & low) | (b & !low);
            }
        }
    }
}

/// Where a key's byte of this significance lies in memory.
#[inline(always)]
pub fn byte_place<K>(significance: usize) -> usize {
    if cfg!(target_endian = "big") { size_of::<K>() - 1 - significance } else { significance }
}

/// Transposes keys into bit planes. It reads one vector of keys from each of `slices` slices, which
/// lie `pitch` apart. Only the bytes in which `wanted` has a bit are transposed.
#[inline(always)]
pub fn to_planes<S: Simd, K: Word>(
    simd: S,
    keys: &[K],
    pitch: usize,
    slices: usize,
    wanted: u64,
    planes: &mut Planes<S>,
) {
    let (lanes, width) = (S::u8s::LEN, size_of::<K>());
    for slice in 0..slices.min(GROUP_DEPTH) {
        let bytes: &[u8] = bytemuck::cast_slice(&keys[slice * pitch..][..lanes]);
        let mut parts = [S::u8s::splat(simd, 0); 8];
        for part in 0..width {
            parts[part] = S::u8s::from_slice(simd, &bytes[part * lanes..][..lanes]);
        }
        for _ in 0..width.ilog2() {
            let mixed = parts;
            for pair in 0..width / 2 {
                (parts[pair], parts[pair + width / 2]) =
                    mixed[2 * pair].deinterleave(mixed[2 * pair + 1]);
            }
        }
        for byte in 0..width {
            planes[byte][slice] = parts[byte_place::<K>(byte)].bitcast();
        }
    }
    for (byte, rows) in planes.iter_mut().enumerate().take(width) {
        if (wanted >> (8 * byte)) & 0xff != 0 {
            transpose_bytes(simd, rows);
        }
    }
}

/// Like `to_planes`, for keys of one byte.
#[inline(always)]
pub fn byte_planes<S: Simd>(simd: S, bytes: &[u8], pitch: usize) -> [Bits<S>; 8] {
    let mut rows = [filled(simd, false); 8];
    for (slice, row) in rows.iter_mut().enumerate() {
        *row = S::u8s::from_slice(simd, &bytes[slice * pitch..][..S::u8s::LEN]).bitcast();
    }
    transpose_bytes(simd, &mut rows);
    rows
}

/// The inverse of `to_planes`, for all eight slices. It overwrites `planes`.
#[inline(always)]
pub fn from_planes<S: Simd, K: Word>(
    simd: S,
    planes: &mut Planes<S>,
    keys: &mut [K],
    pitch: usize,
) {
    let (lanes, width) = (S::u8s::LEN, size_of::<K>());
    for rows in planes.iter_mut().take(width) {
        transpose_bytes(simd, rows);
    }
    for slice in 0..GROUP_DEPTH {
        let mut parts = [S::u8s::splat(simd, 0); 8];
        for byte in 0..width {
            parts[byte_place::<K>(byte)] = planes[byte][slice].bitcast();
        }
        for _ in 0..width.ilog2() {
            let apart = parts;
            for pair in 0..width / 2 {
                (parts[2 * pair], parts[2 * pair + 1]) =
                    apart[pair].interleave(apart[pair + width / 2]);
            }
        }
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut keys[slice * pitch..][..lanes]);
        for part in 0..width {
            parts[part].store_slice(&mut bytes[part * lanes..][..lanes]);
        }
    }
}

/// The inverted binary digits of the ranks of the outputs that start at `place`.
#[inline(always)]
pub fn inverted_ranks<S: Simd, const DIGITS: usize>(
    simd: S,
    ranks: Ranks,
    place: usize,
    pitch: usize,
) -> [Bits<S>; DIGITS] {
    let mut digits = [filled(simd, false); DIGITS];
    match ranks {
        Ranks::Same(rank) => {
            for (digit, bits) in digits.iter_mut().enumerate() {
                *bits = filled(simd, (rank >> digit) & 1 == 0);
            }
        }
        Ranks::Each(ranks) => {
            let mut planes = [[filled(simd, false); 8]; 8];
            to_planes(simd, &ranks[place..], pitch, GROUP_DEPTH, (1 << DIGITS) - 1, &mut planes);
            for (bits, plane) in digits.iter_mut().zip(planes.as_flattened()) {
                *bits = !*plane;
            }
        }
    }
    digits
}
