//! Selection for large windows by a sorted sweep. It sorts a tile once, walks its voxels in
//! ascending order, and counts for each output those that lie in its window. The voxel at which the
//! count passes the rank is the answer. The counters are bit-sliced: one for each bit of a vector.
//!
//! A voxel costs one table look-up and one addition, whatever its type and the window's shape.

use std::collections::HashMap;

use fearless_simd::prelude::*;

use super::{
    GROUP_DEPTH, Keys, Ranks, at_least, bounds,
    counter::{Counter, Terms},
    layout::TileLayout,
    marks::Marks,
    sort::{Voxel, sort},
    transpose::{
        Bits, Planes, byte_place, filled, from_planes, inverted_ranks, is_zero, load_unchecked,
    },
};
use crate::{
    backend::cpu::{
        simd::{InstructionSet, LINE, dispatch},
        tiles::{rows, with_halo},
    },
    graph::footprint::Footprint,
    volume::{Extent, Word, X, Y, Z, voxel_count},
};

/// The most rows or slices of a tile.
const TILE_HEIGHT: usize = 64;

/// This many low bits of a position hold a voxel's distance from the last column. The higher bits
/// hold its row.
const COLUMN_BITS: usize = 9;
/// The counters are tested for overflow only after each chunk of voxels.
const CHUNK_DIGITS: usize = 6;
const CHUNK: usize = 1 << CHUNK_DIGITS;
/// This many binary digits hold any rank of the widest window.
const DIGITS: usize = 24;

pub fn nanoseconds_per_voxel(window: Extent) -> f64 {
    let shape = tile_shape(window, [usize::MAX; 3], 32);
    let [straight, swapped] = TileLayout::both(shape, window);
    let walked = work(&straight).min(work(&swapped)) as f64 / voxel_count(shape) as f64;
    // The wider the window, the closer a tile's answers lie, and the fewer voxels are kept.
    70.0 + 1.2 * walked / (1.0 + walked / 2400.0)
}

/// The most voxels that all the walks of a tile visit together.
pub fn work(layout: &TileLayout) -> usize {
    let TileLayout { window, outputs, padded, .. } = *layout;
    let walks = outputs[Y] * outputs[Z].div_ceil(GROUP_DEPTH);
    walks * padded[X] * padded[Y] * (window[Z] + GROUP_DEPTH - 1)
}

/// A walk passes the voxels of all rows, so a window that is thin along one axis gets a thin tile.
pub fn tile_shape([_, height, depth]: Extent, outputs: Extent, lanes: usize) -> Extent {
    let rows = |width: usize| width.next_power_of_two().min(16);
    let slices = |rows: usize| if rows < 8 { TILE_HEIGHT } else { 32 };
    if depth < height || outputs[Z] < GROUP_DEPTH {
        [lanes, slices(rows(depth).min(outputs[Z])), rows(depth)]
    } else {
        [lanes, rows(height), slices(rows(height))]
    }
}

pub fn scratch_bytes(inputs: usize, outputs: usize, key_bytes: usize) -> usize {
    (inputs + CHUNK) * (2 * (key_bytes + size_of::<u32>()) + 1)
        + 4 * outputs
        + bounds::MOST_SAMPLES * (key_bytes + 8)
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
pub struct Scratch<K: Copy> {
    voxels: [Vec<Voxel<K>>; 2],
    below: Marks,
    ranks: Vec<u32>,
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
                        // Overlap the patterns' empty margins, so that the patterns of a ball fit
                        // the level 1 cache.
                        let is_empty = |byte: &&u8| **byte == 0;
                        let leading = pattern.iter().take_while(is_empty).count();
                        let shared =
                            leading.min(patterns.iter().rev().take_while(is_empty).count());
                        patterns.extend(&pattern[shared..]);
                        (patterns.len() - length) as u32
                    });
            }
        }
        let digits = footprint.count().ilog2() as usize + 1;
        Self { patterns, pattern_starts, rows_per_slice, slices, last_column, digits }
    }

    /// Guesses the least and the greatest answer, and sorts only the keys between them. If an
    /// answer lies outside, it tries a wider guess.
    pub(super) fn select<K: Word>(
        &self,
        isa: InstructionSet,
        footprint: &Footprint,
        tile: &Keys<K>,
        ranks: Ranks,
        scratch: &mut Scratch<K>,
        answers: &mut [K],
    ) {
        let Scratch { voxels: [voxels, spare], below, ranks: lowered } = scratch;
        let layout = &tile.layout;
        for (least, greatest) in bounds::guesses(footprint, tile, ranks) {
            let mut ranks = ranks;
            if least != K::default() {
                let marks = below.reset(layout).iter_mut().zip(tile.keys);
                dispatch!(isa, _ => marks.for_each(|(mark, &key)| *mark = u8::from(key < least)));
                let lowered = at_least(lowered, answers.len());
                lowered.fill(0);
                below.count(isa, layout, footprint, lowered);
                let mut is_too_high = false;
                for (y, z) in rows(layout.outputs) {
                    for place in (layout.places().at(y, z)..).take(layout.outputs[X]) {
                        let (rank, is_below) =
                            (ranks.at(place) as u32).overflowing_sub(lowered[place]);
                        (lowered[place], is_too_high) = (rank, is_too_high | is_below);
                    }
                }
                if is_too_high {
                    continue;
                }
                ranks = Ranks::Each(lowered);
            }
            // The spare buffer also takes the voxels of a walk, with every copy of a lone slice.
            let length = voxel_count(with_halo(layout.outputs, layout.window)) + CHUNK;
            let (voxels, spare) = (at_least(voxels, length), at_least(spare, length));
            let kept = self.list(tile, least, greatest, voxels);
            let [sorted, spare] = sort([voxels, spare], kept);
            if self.walk_all(isa, layout, &sorted[..kept], spare, ranks, answers) {
                return;
            }
        }
    }

    /// Lists the voxels with keys from `least` to `greatest`, and returns their number.
    fn list<K: Word>(&self, tile: &Keys<K>, least: K, greatest: K, into: &mut [Voxel<K>]) -> usize {
        let (padded, span, mut count) = (tile.layout.padded, greatest.into() - least.into(), 0);
        for ((y, z), keys) in rows(padded).zip(tile.keys.chunks(padded[X])) {
            let first = ((z * self.rows_per_slice + y) << COLUMN_BITS) + self.last_column;
            for (x, &key) in keys.iter().enumerate() {
                into[count] = Voxel { key, position: (first - x) as u32 };
                count += usize::from(key.into().wrapping_sub(least.into()) <= span);
            }
        }
        count
    }

    /// Tells whether every output found its answer among the `sorted` voxels.
    fn walk_all<K: Word>(
        &self,
        isa: InstructionSet,
        layout: &TileLayout,
        sorted: &[Voxel<K>],
        reached: &mut [Voxel<K>],
        ranks: Ranks,
        answers: &mut [K],
    ) -> bool {
        let (places, slice_step) = (layout.places(), self.rows_per_slice << COLUMN_BITS);
        let (outputs, nowhere) = (layout.outputs, (self.slices * slice_step) as u32);
        for z in (0..outputs[Z]).step_by(GROUP_DEPTH) {
            let mut count = 0;
            for &Voxel { key, position } in sorted {
                let position = position.wrapping_sub((z * slice_step) as u32);
                reached[count] = Voxel { key, position };
                count += usize::from(position < nowhere);
            }
            if let copies @ 2.. = layout.copies() {
                for number in (0..count).rev() {
                    let Voxel { key, position } = reached[number];
                    for (row, copy) in (0..).zip(&mut reached[number * copies..][..copies]) {
                        *copy = Voxel { key, position: position + (row << COLUMN_BITS) };
                    }
                }
                count *= copies;
            }
            reached[count..count.next_multiple_of(CHUNK)]
                .fill(Voxel { key: K::MAX, position: nowhere });
            let chunks = reached[..count.next_multiple_of(CHUNK)].as_chunks().0;

            for y in 0..outputs[Y] {
                let group =
                    Group { y, width: outputs[X], depth: (outputs[Z] - z).min(GROUP_DEPTH) };
                let (place, mut found) = ([places.at(y, z), places.plane], [0; LINE * GROUP_DEPTH]);
                if !dispatch!(isa, simd => self.walk(simd, chunks, group, ranks, place, &mut found))
                {
                    return false;
                }
                for (slice, indices) in found.chunks(LINE).enumerate().take(group.depth) {
                    for (answer, &index) in
                        answers[places.at(y, z + slice)..][..group.width].iter_mut().zip(indices)
                    {
                        *answer = reached[index as usize].key;
                    }
                }
            }
        }
        true
    }

    /// Returns whether every output passed its rank. That is certain if the walk has all of a
    /// tile's voxels, because even invalid voxels have keys.
    #[inline(always)]
    fn walk<S: Simd, K: Word>(
        &self,
        simd: S,
        chunks: &[[Voxel<K>; CHUNK]],
        group: Group,
        ranks: Ranks,
        [place, rank_pitch]: [usize; 2],
        found: &mut Found,
    ) -> bool {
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
        let (mut terms, mut within) = ([filled(simd, false); CHUNK], [0; LINE * GROUP_DEPTH]);
        for (number, chunk) in chunks.iter().enumerate() {
            let mut members =
                Members { simd, patterns: &self.patterns, starts, chunk, terms: &mut terms };
            let mut counter = Counter::new(simd, low);
            // SAFETY: a chunk has CHUNK positions.
            unsafe { counter.add(&mut members, CHUNK) };
            let mut carry = counter.overflowed;
            for digit in high.iter_mut() {
                (*digit, carry) = (*digit ^ carry, *digit & carry);
            }
            let reached = carry & open;
            if !is_zero::<S>(reached) {
                let mut bits = number << CHUNK_DIGITS;
                while bits != 0 {
                    index.as_flattened_mut()[bits.trailing_zeros() as usize] |= reached;
                    bits &= bits - 1;
                }
                if { chunk[0].key } != { chunk[CHUNK - 1].key } {
                    search::<S>(&mut terms, low, reached, &mut index[0], &mut within);
                }
                open &= !reached;
                if is_zero::<S>(open) {
                    break;
                }
            }
            low = counter.digits;
        }
        from_planes(simd, &mut index, found, LINE);
        found.iter_mut().zip(within).for_each(|(index, within)| *index += u32::from(within));
        is_zero::<S>(open)
    }
}

/// Finds the voxel of a chunk at which each of the `reached` outputs passed its rank. If there are
/// few such outputs, each scans the terms one by one, and the result goes to `within`. Otherwise a
/// binary search sets one digit of `index` at a time for all of them.
#[inline(never)]
fn search<S: Simd>(
    terms: &mut [Bits<S>; CHUNK],
    mut rank: [Bits<S>; CHUNK_DIGITS],
    reached: Bits<S>,
    index: &mut [Bits<S>; 8],
    within: &mut [u8; LINE * GROUP_DEPTH],
) {
    const FEW: u32 = 4;
    let simd = reached.token();
    simd.vectorize(
        #[inline(always)]
        || {
            if reached.as_slice().iter().map(|word| word.count_ones()).sum::<u32>() <= FEW {
                let mut words = (!reached.simd_eq(0)).to_bitmask();
                while words != 0 {
                    let word = words.trailing_zeros() as usize % Bits::<S>::LEN;
                    let mut bits = reached.as_slice()[word];
                    while bits != 0 {
                        let bit = bits.trailing_zeros() as usize;
                        let bit_of = |bits: &Bits<S>| (bits.as_slice()[word] >> bit) & 1;
                        let mut count =
                            rank.iter().rfold(0, |count, digit| 2 * count + bit_of(digit));
                        let place = terms.iter().position(|term| {
                            count += bit_of(term);
                            count == CHUNK as u64
                        });
                        within[bit % 8 * LINE + 8 * word + byte_place::<u64>(bit / 8)] =
                            place.unwrap_or(0) as u8;
                        bits &= bits - 1;
                    }
                    words &= words - 1;
                }
                return;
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

/// Gives, for each voxel of a chunk, the outputs whose windows hold it. It also saves the results
/// in `terms`.
struct Members<'a, S: Simd, K: Copy> {
    simd: S,
    patterns: &'a [u8],
    starts: &'a [u32],
    chunk: &'a [Voxel<K>; CHUNK],
    terms: &'a mut [Bits<S>; CHUNK],
}

impl<S: Simd, K: Copy> Terms<S> for Members<'_, S, K> {
    #[inline(always)]
    unsafe fn term(&mut self, index: usize) -> Bits<S> {
        let position = self.chunk[index].position as usize;
        // SAFETY: `walk_all` keeps only the rows that `new` made a start for, a column is at most
        // `last_column`, and each pattern goes on for a vector past that.
        self.terms[index] = unsafe {
            let start = *self.starts.get_unchecked(position >> COLUMN_BITS) as usize;
            load_unchecked(self.simd, self.patterns, start + position % (1 << COLUMN_BITS))
        };
        self.terms[index]
    }
}
