//! Selection for large windows by a sorted sweep. It sorts a tile once, walks its voxels in
//! ascending order, and counts for each output those that lie in its window. The voxel at which the
//! count passes the rank is the answer. The counters are bit-sliced: one for each bit of a vector.
//!
//! A voxel costs one table look-up and one addition, whatever its type and the window's shape.

use std::collections::HashMap;

use fearless_simd::prelude::*;

use super::{
    GROUP_DEPTH, Keys, Places, Ranks,
    counter::{Counter, Terms},
    transpose::{Bits, Planes, filled, from_planes, inverted_ranks, is_zero, load_unchecked},
};
use crate::{
    backend::cpu::{
        simd::{LINE, Level, dispatch},
        tiles::rows,
    },
    graph::footprint::Footprint,
    volume::{Word, X, Y, Z, voxel_count},
};

pub const TILE_HEIGHT: usize = 16;
pub const TILE_DEPTH: usize = 32;

/// A position packs a voxel's row (high bits) and its distance from the last column (these bits).
const COLUMN_BITS: usize = 9;
/// The counters are tested for overflow only after each chunk of voxels.
const CHUNK_DIGITS: usize = 6;
const CHUNK: usize = 1 << CHUNK_DIGITS;
/// Enough for the ranks of the widest window.
const DIGITS: usize = 24;

pub fn scratch_bytes(padded_voxels: usize, key_bytes: usize) -> usize {
    padded_voxels * 2 * (key_bytes + size_of::<u32>())
}

pub struct Sweep {
    /// The window's rows, mirrored, with a bit for each slice of a group. A vector loaded at a
    /// voxel's distance from the last column marks the outputs whose windows hold that voxel.
    patterns: Vec<u8>,
    /// Where the pattern for each row of voxels starts. An output row `y` indexes it from
    /// `TILE_HEIGHT - y`.
    pattern_starts: Vec<u32>,
    rows_per_slice: usize,
    /// The slices under the windows of a group of outputs.
    slices: usize,
    last_column: usize,
    /// The binary digits of the greatest rank.
    digits: usize,
}

#[derive(Default)]
pub struct Scratch<K> {
    keys: [Vec<K>; 2],
    positions: [Vec<u32>; 2],
}

impl Sweep {
    pub fn new(footprint: &Footprint, lanes: usize) -> Self {
        let [width, height, depth] = footprint.size();
        let (last_column, slices) = (lanes + width - 2, depth + GROUP_DEPTH - 1);
        let (length, rows_per_slice) = (last_column + lanes, height + 2 * TILE_HEIGHT);
        let mut patterns = vec![0; length];
        let mut known = HashMap::from([(patterns.clone(), 0)]);
        // An extra slice of empty patterns gives positions that pad the last chunk.
        let mut pattern_starts = vec![0; (slices + 1) * rows_per_slice];
        for slice in 0..slices {
            let mut slice_patterns = vec![vec![0u8; length]; height];
            for run in
                footprint.runs().iter().filter(|run| (run.z..run.z + GROUP_DEPTH).contains(&slice))
            {
                let bytes = &mut slice_patterns[run.y]
                    [last_column + 1 - run.x.end..=last_column - run.x.start];
                bytes.iter_mut().for_each(|byte| *byte |= 1 << (slice - run.z));
            }
            for (y, pattern) in slice_patterns.into_iter().enumerate() {
                pattern_starts[slice * rows_per_slice + TILE_HEIGHT + y] =
                    *known.entry(pattern).or_insert_with_key(|pattern| {
                        // Overlap the patterns' empty margins, so that a ball's fit the level 1
                        // cache.
                        let is_empty = |byte: &&u8| **byte == 0;
                        let shared = pattern
                            .iter()
                            .take_while(is_empty)
                            .count()
                            .min(patterns.iter().rev().take_while(is_empty).count());
                        patterns.extend(&pattern[shared..]);
                        (patterns.len() - length) as u32
                    });
            }
        }
        Self {
            patterns,
            pattern_starts,
            rows_per_slice,
            slices,
            last_column,
            digits: footprint.count().ilog2() as usize + 1,
        }
    }

    pub(super) fn select<K: Word>(
        &self,
        level: Level,
        tile: &Keys<K>,
        ranks: Ranks,
        scratch: &mut Scratch<K>,
        answers: &mut [K],
    ) {
        self.sort(tile, scratch);
        let Scratch { keys: [sorted_keys, reached_keys], positions: [sorted, reached] } = scratch;
        let (places, slice_step) = (Places::new(tile.padded), self.rows_per_slice << COLUMN_BITS);
        let nowhere = (self.slices * slice_step) as u32;
        reached.resize(sorted.len() + CHUNK, 0);
        for z in (0..tile.outputs[Z]).step_by(GROUP_DEPTH) {
            let mut count = 0;
            for (position, &key) in sorted.iter().zip(&*sorted_keys) {
                let from_group = position.wrapping_sub((z * slice_step) as u32);
                (reached[count], reached_keys[count]) = (from_group, key);
                count += usize::from(from_group < nowhere);
            }
            reached[count..count.next_multiple_of(CHUNK)].fill(nowhere);
            let chunks = reached[..count.next_multiple_of(CHUNK)].as_chunks().0;

            for y in 0..tile.outputs[Y] {
                let group = Group {
                    y,
                    width: tile.outputs[X],
                    depth: (tile.outputs[Z] - z).min(GROUP_DEPTH),
                };
                let mut found = [0; LINE * GROUP_DEPTH];
                self.walk(level, chunks, group, ranks, [places.at(y, z), places.plane], &mut found);
                for (slice, indices) in found.chunks(LINE).enumerate().take(group.depth) {
                    for (answer, &index) in
                        answers[places.at(y, z + slice)..][..group.width].iter_mut().zip(indices)
                    {
                        // A window with no valid voxel still holds keys, so every output finds one.
                        *answer = reached_keys[index as usize];
                    }
                }
            }
        }
    }

    /// An LSD radix sort that skips constant bits. It leaves the tile's keys in `keys[0]`,
    /// ascending, and their positions in `positions[0]`.
    fn sort<K: Word>(&self, tile: &Keys<K>, scratch: &mut Scratch<K>) {
        const MOST_BITS_PER_PASS: u32 = 9;
        let Scratch { keys: [keys, next_keys], positions: [positions, next_positions] } = scratch;
        keys.clear();
        keys.extend_from_slice(&tile.keys[..voxel_count(tile.padded)]);
        positions.clear();
        for (y, z) in rows(tile.padded) {
            let first = ((z * self.rows_per_slice + y) << COLUMN_BITS) + self.last_column;
            positions.extend((0..tile.padded[X]).map(|x| (first - x) as u32));
        }
        next_keys.resize(keys.len(), K::default());
        next_positions.resize(keys.len(), 0);

        let mut unsorted: u64 =
            keys.iter().fold(K::default(), |varying, &key| varying | (key ^ keys[0])).into();
        while unsorted != 0 {
            let shift = unsorted.trailing_zeros();
            let digit = |key: K| (key.into() >> shift) as usize % (1 << MOST_BITS_PER_PASS);
            let mut starts = [0u32; 1 << MOST_BITS_PER_PASS];
            keys.iter().for_each(|&key| starts[digit(key)] += 1);
            starts.iter_mut().fold(0, |total, start| total + std::mem::replace(start, total));
            for (&key, &position) in keys.iter().zip(&*positions) {
                let start = &mut starts[digit(key)];
                (next_keys[*start as usize], next_positions[*start as usize]) = (key, position);
                *start += 1;
            }
            std::mem::swap(keys, next_keys);
            std::mem::swap(positions, next_positions);
            unsorted &= u64::MAX.unbounded_shl(shift + MOST_BITS_PER_PASS);
        }
    }

    fn walk(
        &self,
        level: Level,
        chunks: &[[u32; CHUNK]],
        group: Group,
        ranks: Ranks,
        place: [usize; 2],
        found: &mut Found,
    ) {
        dispatch!(level, simd => self.walk_with(simd, chunks, group, ranks, place, found));
    }

    #[inline(always)]
    fn walk_with<S: Simd>(
        &self,
        simd: S,
        chunks: &[[u32; CHUNK]],
        group: Group,
        ranks: Ranks,
        [place, rank_pitch]: [usize; 2],
        found: &mut Found,
    ) {
        let starts = &self.pattern_starts[TILE_HEIGHT - group.y..];
        let mut digits = inverted_ranks::<S, DIGITS>(simd, ranks, place, rank_pitch);
        let (low, high) =
            digits.split_first_chunk_mut::<CHUNK_DIGITS>().expect("there are more digits");
        let (mut low, high) = (*low, &mut high[..self.digits.saturating_sub(CHUNK_DIGITS)]);
        let slices_in_use = (0xffu16 >> (GROUP_DEPTH - group.depth)) as u8;
        let mut in_use = [0; LINE];
        in_use[..group.width].fill(slices_in_use);
        let mut open: Bits<S> = S::u8s::from_slice(simd, &in_use[..S::u8s::LEN]).bitcast();
        let mut index: Planes<S> = [[filled(simd, false); 8]; 8];
        for (number, chunk) in chunks.iter().enumerate() {
            let mut members = Members { simd, patterns: &self.patterns, starts, chunk };
            let mut counter = Counter::new(simd, low);
            // SAFETY: a chunk has CHUNK positions.
            unsafe { counter.add(&mut members, CHUNK) };
            let mut carry = counter.overflowed;
            for digit in high.iter_mut() {
                (*digit, carry) = (*digit ^ carry, *digit & carry);
            }
            let reached = carry & open;
            if !is_zero::<S>(reached) {
                record(members, number, low, reached, index.as_flattened_mut());
                open &= !reached;
                if is_zero::<S>(open) {
                    break;
                }
            }
            low = counter.digits;
        }
        from_planes(simd, &mut index, found, LINE);
    }
}

/// Writes to `index` the voxel of chunk `number` at which each of the `reached` outputs passed its
/// rank. It is a binary search: each halving of the chunk gives one digit.
#[inline(never)]
fn record<S: Simd>(
    mut members: Members<S>,
    number: usize,
    mut rank: [Bits<S>; CHUNK_DIGITS],
    reached: Bits<S>,
    index: &mut [Bits<S>],
) {
    let simd = members.simd;
    simd.vectorize(
        #[inline(always)]
        || {
            let mut terms = [reached; CHUNK];
            for (place, term) in terms.iter_mut().enumerate() {
                // SAFETY: a chunk has CHUNK positions.
                *term = unsafe { members.term(place) };
            }
            for digit in (0..CHUNK_DIGITS).rev() {
                let (first, second) = terms.split_at_mut(1 << digit);
                let mut counter = Counter::new(simd, rank);
                // SAFETY: `first` has `1 << digit` terms.
                unsafe { counter.add(&mut &*first, 1 << digit) };
                let in_first = counter.lower(&mut rank);
                for (kept, other) in first.iter_mut().zip(second) {
                    *kept = (*kept & in_first) | (*other & !in_first);
                }
                index[digit] |= reached & !in_first;
            }
            let mut bits = number << CHUNK_DIGITS;
            while bits != 0 {
                index[bits.trailing_zeros() as usize] |= reached;
                bits &= bits - 1;
            }
        },
    )
}

/// The outputs of one walk: part of a row, in each of several slices.
#[derive(Clone, Copy)]
struct Group {
    y: usize,
    width: usize,
    depth: usize,
}

/// The index of each output's answer among the walked voxels, by slice and lane.
type Found = [u32; LINE * GROUP_DEPTH];

/// For each voxel of a chunk, the outputs whose windows hold it.
struct Members<'a, S> {
    simd: S,
    patterns: &'a [u8],
    starts: &'a [u32],
    chunk: &'a [u32; CHUNK],
}

impl<S: Simd> Terms<S> for Members<'_, S> {
    #[inline(always)]
    unsafe fn term(&mut self, index: usize) -> Bits<S> {
        let position = self.chunk[index] as usize;
        // SAFETY: `select` keeps only the rows that `new` made a start for, a column is at most
        // `last_column`, and each pattern goes on for a vector past that.
        unsafe {
            let start = *self.starts.get_unchecked(position >> COLUMN_BITS) as usize;
            load_unchecked(self.simd, self.patterns, start + position % (1 << COLUMN_BITS))
        }
    }
}
