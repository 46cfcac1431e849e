//! Decides the leading bits of the answers in a small box by counting. Running sums count the
//! voxels under one level in about a twelfth of the time that a bit plane takes, and only the
//! levels among a tile's answers are counted. Each byte of a vector belongs to another output.

use fearless_simd::prelude::*;

use super::{GROUP_DEPTH, Keys, at_least_aligned, layout::TileLayout, transpose::load_unchecked};
use crate::{
    backend::cpu::simd::{Aligned, LINE},
    volume::{Extent, Word, X, Y, Z},
};

pub const BITS: usize = 4;

/// Whether the counts fit a byte, and the sums save enough.
pub fn suits(window: Extent, rank: usize) -> bool {
    (36..=255).contains(&(window[Y] * window[Z])) && rank < 255
}

pub fn scratch_bytes(layout: &TileLayout) -> usize {
    let TileLayout { padded, outputs, .. } = *layout;
    let places = layout.places().plane * outputs[Z].next_multiple_of(GROUP_DEPTH);
    (padded[X] + 2 * LINE) * padded[Y] * (padded[Z] + 2) + 2 * places
}

/// For each output: the leading bits of its answer, and the answer's rank among the voxels with
/// those bits.
#[derive(Clone, Copy)]
pub struct Leading<'a> {
    pub bits: &'a [u8],
    pub ranks: &'a [u8],
    /// The significance of the lowest of these bits.
    pub shift: usize,
}

/// Finds `BITS` bits of each answer, from bit `shift` up. All keys agree in the higher bits.
#[inline(always)]
pub(super) fn find<'a, S: Simd, K: Word>(
    simd: S,
    tile: &Keys<K>,
    shift: usize,
    rank: u8,
    scratch: &'a mut Aligned<u8>,
) -> Leading<'a> {
    let (layout, lanes) = (tile.layout, S::u8s::LEN);
    let TileLayout { padded, outputs, window, .. } = layout;
    let row = outputs[X].next_multiple_of(lanes) + (window[X] - 1).next_multiple_of(lanes);
    let places = layout.places().plane * outputs[Z].next_multiple_of(GROUP_DEPTH);
    let (bits, rest) = at_least_aligned(scratch, scratch_bytes(&layout)).split_at_mut(places);
    let (ranks, rest) = rest.split_at_mut(places);
    let (labels, rest) = rest.split_at_mut(row * padded[Y] * padded[Z]);
    let (along_z, along_y) = rest.split_at_mut(row * padded[Y]);
    for (labels, keys) in labels.chunks_mut(row).zip(tile.keys.windows(row).step_by(padded[X])) {
        for (label, &key) in labels.iter_mut().zip(keys) {
            *label = (key >> shift).into() as u8 % (1 << BITS);
        }
    }
    bits.fill(0);
    ranks.fill(rank);

    let start = labels[labels.len() / 2].max(1);
    let mut sums = Sums { layout, row, rank, labels, along_z, along_y, bits, ranks };
    let (mut level, mut any_under_start) = (start, false);
    while level > 0 {
        // The commonest width gets an unrolled sum.
        let [any_under, any_over] = match window[X] {
            7 => sums.count(simd, level, 7),
            width => sums.count(simd, level, width),
        };
        any_under_start |= any_under && level == start;
        level = match level < start {
            true if any_under => level - 1,
            false if any_over && level + 1 < 1 << BITS => level + 1,
            false if any_under_start => start - 1,
            _ => 0,
        };
    }
    Leading { bits: sums.bits, ranks: sums.ranks, shift }
}

struct Sums<'a> {
    layout: TileLayout,
    row: usize,
    rank: u8,
    labels: &'a [u8],
    along_z: &'a mut [u8],
    along_y: &'a mut [u8],
    bits: &'a mut [u8],
    ranks: &'a mut [u8],
}

impl Sums<'_> {
    /// Raises the leading bits to `level` for each answer that does not lie under it. Returns
    /// whether any answer lies under the level, and whether any does not.
    #[inline(always)]
    fn count<S: Simd>(&mut self, simd: S, level: u8, width: usize) -> [bool; 2] {
        let Self { layout, row, rank, labels, .. } = *self;
        let (TileLayout { padded, outputs, window, .. }, lanes) = (layout, S::u8s::LEN);
        let (area, along_y) = (row * padded[Y], &mut self.along_y[..row * outputs[Y]]);
        let (along_z, slice) = (&mut self.along_z[..area], |z: usize| &labels[z * area..][..area]);
        let is_under = |label: u8| u8::from((label as i8) < level as i8);
        let (mut least, mut greatest) = (S::u8s::splat(simd, u8::MAX), S::u8s::splat(simd, 0));
        along_z.fill(0);
        for z in 0..window[Z] {
            along_z.iter_mut().zip(slice(z)).for_each(|(sum, &label)| *sum += is_under(label));
        }
        for z in 0..outputs[Z] {
            if z > 0 {
                let (entering, leaving) = (slice(z + window[Z] - 1), slice(z - 1));
                for place in 0..area {
                    along_z[place] =
                        along_z[place] - is_under(leaving[place]) + is_under(entering[place]);
                }
            }
            for x in (0..row).step_by(lanes) {
                // SAFETY: `along_z` has a row for each padded one, and a row is whole vectors long.
                let column =
                    |y: usize| unsafe { load_unchecked(simd, along_z, y * row + x) }.to_bytes();
                let mut sum = S::u8s::splat(simd, 0);
                for y in 0..window[Y] - 1 {
                    sum += column(y);
                }
                for y in 0..outputs[Y] {
                    sum += column(y + window[Y] - 1);
                    // SAFETY: `along_y` has as long a row for each row of outputs.
                    sum.store_slice(unsafe {
                        along_y.get_unchecked_mut(y * row + x..y * row + x + lanes)
                    });
                    sum -= column(y);
                }
            }
            for (y, sums) in along_y.chunks(row).enumerate() {
                let places = layout.places().at(y, z)
                    ..layout.places().at(y, z) + outputs[X].next_multiple_of(lanes);
                let (bits, ranks) = (&mut self.bits[places.clone()], &mut self.ranks[places]);
                for x in (0..outputs[X]).step_by(lanes) {
                    let mut count = S::u8s::splat(simd, 0);
                    for cell in 0..width {
                        // SAFETY: a row has whole vectors for the outputs, and then their halo.
                        count = count.saturating_add(
                            unsafe { load_unchecked(simd, sums, x + cell) }.to_bytes(),
                        );
                    }
                    (least, greatest) = (least.min(count), greatest.max(count));
                    let (bits, ranks) = (&mut bits[x..x + lanes], &mut ranks[x..x + lanes]);
                    let old = S::u8s::from_slice(simd, bits);
                    count.simd_le(rank).select(old.max(level), old).store_slice(bits);
                    // Where the count is greater than the rank, this wraps to more than the rank.
                    S::u8s::from_slice(simd, ranks)
                        .min(S::u8s::splat(simd, rank) - count)
                        .store_slice(ranks);
                }
            }
        }
        [greatest.reduce_max() > rank, least.reduce_min() <= rank]
    }
}
