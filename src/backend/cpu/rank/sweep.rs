//! Selection for large windows: sorts a tile once, then walks up its voxels for a vector's worth of
//! outputs at once, counting for each output the voxels that lie in its window.
//!
//! A voxel costs one table look-up and one addition, whatever its type and the window's shape.

use std::collections::HashMap;

use fearless_simd::{Level, dispatch, prelude::*};

use super::{
    GROUP_DEPTH, Keys, Places, Ranks,
    counter::{Counter, Terms},
    transpose::{Bits, inverted_ranks, is_zero, load_unchecked},
};
use crate::{
    backend::cpu::tiles::rows,
    filter::footprint::Footprint,
    volume::{Word, X, Y, Z, voxel_count},
};

pub const TILE_HEIGHT: usize = 16;
pub const TILE_DEPTH: usize = 32;

/// A position is its row, above this many bits of its distance from the last column.
const COLUMN_BITS: usize = 9;
/// The counters are looked at after each chunk of voxels.
const CHUNK_DIGITS: usize = 5;
const CHUNK: usize = 1 << CHUNK_DIGITS;
/// Enough for the ranks of the widest window.
const DIGITS: usize = 24;

pub fn scratch_bytes(padded_voxels: usize, key_bytes: usize) -> usize {
    padded_voxels * 2 * (key_bytes + size_of::<u32>())
}

pub struct Sweep {
    /// Rows of bytes. At a voxel's column, one reads as the outputs whose windows hold that voxel.
    patterns: Vec<u8>,
    /// Where the pattern for each row of voxels starts, for the tile's last possible output row.
    pattern_starts: Vec<u32>,
    rows_per_slice: usize,
    /// The slices under the windows of a group of outputs.
    slices: usize,
    last_column: usize,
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
        // One more slice, of empty patterns, serves to fill up the last chunk.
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
                        patterns.extend(pattern);
                        (patterns.len() - length) as u32
                    });
            }
        }
        Self { patterns, pattern_starts, rows_per_slice, slices, last_column }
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
        let [sorted, reached] = &mut scratch.positions;
        let (places, slice_step) = (Places::new(tile.padded), self.rows_per_slice << COLUMN_BITS);
        let nowhere = (self.slices * slice_step) as u32;
        reached.resize(sorted.len() + CHUNK, 0);
        for z in (0..tile.outputs[Z]).step_by(GROUP_DEPTH) {
            let mut count = 0;
            for position in &*sorted {
                let from_group = position.wrapping_sub((z * slice_step) as u32);
                reached[count] = from_group;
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
                let mut found = [[0; 64]; GROUP_DEPTH];
                self.walk(level, chunks, group, ranks, [places.at(y, z), places.plane], &mut found);
                for (slice, positions) in found.iter().enumerate().take(group.depth) {
                    for (answer, &position) in
                        answers[places.at(y, z + slice)..][..group.width].iter_mut().zip(positions)
                    {
                        let (row, column) = (
                            position as usize >> COLUMN_BITS,
                            position as usize % (1 << COLUMN_BITS),
                        );
                        let row = (z + row / self.rows_per_slice) * tile.padded[Y]
                            + row % self.rows_per_slice;
                        // A window with no valid voxel still holds keys, so every output finds one.
                        *answer = tile.keys[row * tile.padded[X] + self.last_column - column];
                    }
                }
            }
        }
    }

    /// Leaves the tile's positions in `positions[0]`, in the order of their keys.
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
        let mut counter =
            Counter::<S, DIGITS>::new(simd, inverted_ranks(simd, ranks, place, rank_pitch));
        let slices_in_use = (0xffu16 >> (GROUP_DEPTH - group.depth)) as u8;
        let mut open: Bits<S> =
            S::u8s::from_fn(simd, |lane| if lane < group.width { slices_in_use } else { 0 })
                .bitcast();
        for chunk in chunks {
            let before: [Bits<S>; CHUNK_DIGITS] =
                *counter.digits.first_chunk().expect("there are more digits");
            // SAFETY: a chunk has CHUNK positions.
            unsafe {
                counter.add(&mut Members { simd, patterns: &self.patterns, starts, chunk }, CHUNK)
            };
            let reached = counter.overflowed & open;
            if is_zero::<S>(reached) {
                continue;
            }
            self.find_in_chunk::<S>(chunk, starts, before, reached, found);
            open &= !reached;
            if is_zero::<S>(open) {
                break;
            }
        }
    }

    /// Finds the voxel at which each of the `reached` outputs got to its rank.
    #[inline(always)]
    fn find_in_chunk<S: Simd>(
        &self,
        chunk: &[u32; CHUNK],
        starts: &[u32],
        before: [Bits<S>; CHUNK_DIGITS],
        reached: Bits<S>,
        found: &mut Found,
    ) {
        let offsets = chunk.map(|position| {
            starts[position as usize >> COLUMN_BITS] as usize
                + position as usize % (1 << COLUMN_BITS)
        });
        let reached = reached.to_bytes();
        let mut lanes = reached.simd_ne(0).to_bitmask();
        while lanes != 0 {
            let lane = lanes.trailing_zeros() as usize;
            lanes &= lanes - 1;
            let mut members = [0; CHUNK];
            for (member, offset) in members.iter_mut().zip(offsets) {
                *member = self.patterns[offset + lane];
            }
            let members = fearless_simd::u8x32::from_slice(reached.token(), &members);
            let mut slices = reached[lane];
            while slices != 0 {
                let slice = slices.trailing_zeros() as usize;
                slices &= slices - 1;
                let mut rank = 0;
                for (digit, bits) in before.iter().enumerate() {
                    rank |= (!bits.to_bytes()[lane] >> slice & 1) << digit;
                }
                let inside = (members & (1 << slice)).simd_ne(0).to_bitmask() as u32;
                found[slice][lane] = chunk[nth_set_bit(inside, rank.into())];
            }
        }
    }
}

#[inline(always)]
fn nth_set_bit(bits: u32, rank: u32) -> usize {
    let mut place = 0;
    for step in [16, 8, 4, 2, 1] {
        place += if (bits & ((1 << (place + step)) - 1)).count_ones() <= rank { step } else { 0 };
    }
    place
}

/// The outputs of one walk: part of a row, in each of several slices.
#[derive(Clone, Copy)]
struct Group {
    y: usize,
    width: usize,
    depth: usize,
}

/// The position of each output's answer, by slice and lane.
type Found = [[u32; 64]; GROUP_DEPTH];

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
