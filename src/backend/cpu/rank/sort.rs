//! Sorts voxels by key.

use crate::volume::Word;

/// A key, and where it lies. Each selector packs positions in its own way.
#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
pub struct Voxel<K: Copy> {
    pub key: K,
    pub position: u32,
}

/// Sorts the first `count` voxels by an LSD radix sort. It subtracts the least key, and skips the
/// bits that never vary. Returns the buffer that holds the result, and the spare one.
pub fn sort<K: Word>(
    [mut voxels, mut spare]: [&mut [Voxel<K>]; 2],
    count: usize,
) -> [&mut [Voxel<K>]; 2] {
    const MOST_BITS_PER_PASS: u32 = 10;
    let Some(first) = voxels[..count].first().map(|voxel| voxel.key) else {
        return [voxels, spare];
    };
    let (mut least, mut greatest, mut varying) = (first, first, K::default());
    for &Voxel { key, .. } in &voxels[..count] {
        (least, greatest, varying) = (least.min(key), greatest.max(key), varying | (key ^ first));
    }
    if least == greatest {
        return [voxels, spare];
    }
    let least: u64 = least.into();
    let bits = varying.into().trailing_zeros()..(greatest.into() - least).ilog2() + 1;
    let width = bits.len().div_ceil(bits.len().div_ceil(MOST_BITS_PER_PASS as usize));
    let mut starts = [0u32; 1 << MOST_BITS_PER_PASS];
    let mask = ((1 << width) - 1) % starts.len();
    for shift in bits.step_by(width) {
        let digit = |voxel: &Voxel<K>| ((voxel.key.into() - least) >> shift) as usize & mask;
        starts[..=mask].fill(0);
        voxels[..count].iter().for_each(|voxel| starts[digit(voxel)] += 1);
        to_starts(&mut starts[..=mask]);
        for voxel in &voxels[..count] {
            let start = &mut starts[digit(voxel)];
            spare[*start as usize] = *voxel;
            *start += 1;
        }
        std::mem::swap(&mut voxels, &mut spare);
    }
    [voxels, spare]
}

/// Replaces the lengths of consecutive lists by the indices at which they start. Returns the total
/// length.
pub fn to_starts(lengths: &mut [u32]) -> usize {
    lengths.iter_mut().fold(0, |total, start| total + std::mem::replace(start, total)) as usize
}
