//! Selection for large windows by a sorted sweep. It sorts a tile once, walks its voxels in
//! ascending order, and counts for each output those that lie in its window. The voxel at which the
//! count passes the rank is the answer. The counters are bit-sliced: one for each bit of a vector.
//!
//! A voxel costs one table look-up and one addition, whatever its type and the window's shape.

use fearless_simd::prelude::*;

use super::{
    GROUP_DEPTH, Keys, Ranks, at_least, bounds,
    counter::{Counter, Terms},
    layout::TileLayout,
    marks::Marks,
    patterns::{Patterns, group_extent},
    sort::{Voxel, sort},
    transpose::{Bits, Planes, byte_place, filled, from_planes, inverted_ranks, is_zero},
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
    45.0 + 1.3 * walked / (1.0 + walked / 2400.0)
}

/// The most voxels that all the walks of a tile visit together.
pub fn work(layout: &TileLayout) -> usize {
    let TileLayout { window, outputs, .. } = *layout;
    let group = group_extent(window, outputs[Y], 32);
    let walks = voxel_count([X, Y, Z].map(|axis| outputs[axis].div_ceil(group[axis])));
    walks * voxel_count(with_halo(group, window))
}

/// A window that is thin along one axis gets a thin tile.
pub fn tile_shape([_, height, depth]: Extent, outputs: Extent, lanes: usize) -> Extent {
    let rows = |width: usize| width.next_power_of_two().min(32);
    let slices = |rows: usize| if rows < 8 { TILE_HEIGHT } else { 32 };
    if depth < height || outputs[Z] < GROUP_DEPTH {
        [lanes, slices(rows(depth).min(outputs[Z])), rows(depth)]
    } else {
        [lanes, rows(height), slices(rows(height))]
    }
}

pub fn scratch_bytes(layout: &TileLayout, key_bytes: usize, lanes: usize) -> usize {
    let group = group_extent(layout.window, layout.outputs[Y], lanes);
    let positions: usize = list_lengths(layout, with_halo(group, layout.window)).iter().sum();
    let ranks = layout.places().plane * layout.outputs[Z].next_multiple_of(GROUP_DEPTH);
    (voxel_count(layout.padded) + CHUNK) * (2 * (key_bytes + size_of::<u32>()) + 1)
        + size_of::<u32>() * (positions + ranks)
        + bounds::MOST_SAMPLES * (key_bytes + 8)
}

/// The room that each of [`Scratch::lists`] needs.
fn list_lengths(layout: &TileLayout, reach: Extent) -> [usize; 4] {
    let mut extent = with_halo(layout.outputs, layout.window);
    [None, Some(Z), Some(X), Some(Y)].map(|narrowed| {
        narrowed.inspect(|&axis| extent[axis] = extent[axis].min(reach[axis]));
        voxel_count(extent) + CHUNK
    })
}

pub struct Sweep {
    patterns: Patterns,
    /// The binary digits of the greatest rank.
    digits: usize,
}

#[derive(Default)]
pub struct Scratch<K: Copy> {
    voxels: [Vec<Voxel<K>>; 2],
    /// The sorted positions of the tile, and of those near one layer, column and group of outputs.
    lists: [Vec<u32>; 4],
    below: Marks,
    ranks: Vec<u32>,
}

impl Sweep {
    pub fn new(footprint: &Footprint, tile_rows: usize, lanes: usize) -> Self {
        let patterns = Patterns::new(footprint, tile_rows, lanes);
        Self { patterns, digits: footprint.count().ilog2() as usize + 1 }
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
        let Scratch { voxels: [voxels, spare], lists, below, ranks: lowered } = scratch;
        let layout = &tile.layout;
        assert!(self.patterns.has_positions_for(with_halo(layout.outputs, layout.window)));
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
            let length = voxel_count(layout.padded) + 1;
            let (voxels, spare) = (at_least(voxels, length), at_least(spare, length));
            let kept = self.list(tile, least, greatest, voxels);
            let [sorted, _] = sort([voxels, spare], kept);

            // A lone slice stands for each row of the window.
            let (copies, next_row) = (layout.copies(), self.patterns.position([0, 1, 0]));
            let mut lengths = list_lengths(layout, self.patterns.reach).into_iter();
            let [all, near @ ..] =
                lists.each_mut().map(|list| at_least(list, lengths.next().expect("one for each")));
            if copies == 1 {
                all.iter_mut().zip(&sorted[..kept]).for_each(|(it, voxel)| *it = voxel.position);
            } else {
                for (copies, voxel) in all.chunks_mut(copies).zip(&sorted[..kept]) {
                    (0..).zip(copies).for_each(|(row, it)| *it = voxel.position + row * next_row);
                }
            }
            if self.walk_all(isa, tile, &all[..kept * copies], near, ranks, answers) {
                return;
            }
        }
    }

    /// Lists the voxels with keys from `least` to `greatest`, and returns their number.
    fn list<K: Word>(&self, tile: &Keys<K>, least: K, greatest: K, into: &mut [Voxel<K>]) -> usize {
        let (padded, span, mut count) = (tile.layout.padded, greatest.into() - least.into(), 0);
        let next_column = self.patterns.position([1, 0, 0]);
        for ((y, z), keys) in rows(padded).zip(tile.keys.chunks(padded[X])) {
            let mut position = self.patterns.position([0, y, z]);
            for &key in keys {
                into[count] = Voxel { key, position };
                count += usize::from(key.into().wrapping_sub(least.into()) <= span);
                position += next_column;
            }
        }
        count
    }

    /// Keeps the positions that the windows reach along an axis, for the groups that begin at
    /// `start`. They then count from `start`. Returns their number.
    fn keep_near(
        &self,
        isa: InstructionSet,
        positions: &[u32],
        axis: usize,
        start: usize,
        into: &mut [u32],
    ) -> usize {
        let (bits, shift) = (self.patterns.bits_of(axis), self.patterns.shifts[axis]);
        let [start, reach] = [start, self.patterns.reach[axis]].map(|it| (it as u32) << shift);
        dispatch!(isa, simd => keep_within(simd, positions, bits, start, reach, into))
    }

    /// Tells whether every output found its answer among the `sorted` positions.
    fn walk_all<K: Word>(
        &self,
        isa: InstructionSet,
        tile: &Keys<K>,
        sorted: &[u32],
        [layer, column, near]: [&mut [u32]; 3],
        ranks: Ranks,
        answers: &mut [K],
    ) -> bool {
        let (group, outputs) = (self.patterns.group, tile.layout.outputs);
        let starts = |axis: usize| (0..outputs[axis]).step_by(group[axis]);
        for z in starts(Z) {
            let in_layer = self.keep_near(isa, sorted, Z, z, layer);
            for x in starts(X) {
                let in_column = self.keep_near(isa, &layer[..in_layer], X, x, column);
                for y in starts(Y) {
                    let count = self.keep_near(isa, &column[..in_column], Y, y, near);
                    if !self.answer(isa, tile, [x, y, z], near, count, ranks, answers) {
                        return false;
                    }
                }
            }
        }
        true
    }

    /// Finds the answers of the group at `corner` among the first `count` positions, if they are
    /// all there.
    #[expect(clippy::too_many_arguments)]
    fn answer<K: Word>(
        &self,
        isa: InstructionSet,
        tile: &Keys<K>,
        corner: Extent,
        positions: &mut [u32],
        count: usize,
        ranks: Ranks,
        answers: &mut [K],
    ) -> bool {
        let (patterns, layout, places) = (&self.patterns, &tile.layout, tile.layout.places());
        let positions = &mut positions[..count.next_multiple_of(CHUNK)];
        positions[count..].fill(patterns.nowhere());
        let row_step = if layout.copies() > 1 { 0 } else { layout.padded[X] };
        let steps = [1, row_step, layout.padded[X] * layout.padded[Y]];
        let keys = &tile.keys[corner[X] + corner[Y] * steps[Y] + corner[Z] * steps[Z]..];
        let fields = [X, Y, Z].map(|axis| (patterns.bits_of(axis), patterns.shifts[axis]));
        let key = move |position: u32| {
            let along = |axis: usize| ((position & fields[axis].0) >> fields[axis].1) as usize;
            keys[along(X) + along(Y) * steps[Y] + along(Z) * steps[Z]]
        };

        let group = patterns.group;
        let extent = [X, Y, Z].map(|axis| group[axis].min(layout.outputs[axis] - corner[axis]));
        // For each row of outputs, its places in the tile and its first lane in the group.
        let output_rows = rows(extent).map(|(y, z)| {
            let first = places.at(corner[Y] + y, corner[Z] + z) + corner[X];
            (first..first + extent[X], z * LINE + y)
        });
        let (mut in_use, mut found) = ([0u8; LINE], [0; LINE * GROUP_DEPTH]);
        for lanes in in_use.chunks_mut(group[Y]).take(extent[X]) {
            lanes[..extent[Y]].fill(u8::MAX >> (GROUP_DEPTH - extent[Z]));
        }
        let mut own_ranks = [0; LINE * GROUP_DEPTH];
        let ranks = match ranks {
            Ranks::Same(_) => ranks,
            Ranks::Each(each) => {
                for (places, lane) in output_rows.clone() {
                    for (x, &rank) in each[places].iter().enumerate() {
                        own_ranks[lane + x * group[Y]] = rank;
                    }
                }
                Ranks::Each(&own_ranks)
            }
        };
        let is_uniform = |chunk: usize| {
            key(positions[chunk * CHUNK]) == key(positions[count.min((chunk + 1) * CHUNK) - 1])
        };
        let chunks = positions.as_chunks().0;
        let is_complete = dispatch!(isa, simd => self.walk(simd, chunks, &is_uniform, &in_use, ranks, &mut found));
        if is_complete {
            for (places, lane) in output_rows {
                for (x, answer) in answers[places].iter_mut().enumerate() {
                    *answer = key(positions[found[lane + x * group[Y]] as usize]);
                }
            }
        }
        is_complete
    }

    /// Returns whether every output passed its rank. That is certain if the walk has all of a
    /// tile's voxels, because even invalid voxels have keys.
    #[inline(always)]
    fn walk<S: Simd>(
        &self,
        simd: S,
        chunks: &[[u32; CHUNK]],
        has_one_key: &dyn Fn(usize) -> bool,
        in_use: &[u8; LINE],
        ranks: Ranks,
        found: &mut Found,
    ) -> bool {
        let mut digits = inverted_ranks::<S, DIGITS>(simd, ranks, 0, LINE);
        let (low, high) =
            digits.split_first_chunk_mut::<CHUNK_DIGITS>().expect("there are more digits");
        let (mut low, high) = (*low, &mut high[..self.digits.saturating_sub(CHUNK_DIGITS)]);
        let mut open: Bits<S> = S::u8s::from_slice(simd, &in_use[..S::u8s::LEN]).bitcast();
        let mut index: Planes<S> = [[filled(simd, false); 8]; 8];
        let (mut terms, mut within) = ([filled(simd, false); CHUNK], [0; LINE * GROUP_DEPTH]);
        for (number, chunk) in chunks.iter().enumerate() {
            let mut members = Members { simd, patterns: &self.patterns, chunk, terms: &mut terms };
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
                if !has_one_key(number) {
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

/// Copies the positions whose `bits` lie from `start` to before `start + reach`, less `start`.
/// Returns their number. `into` must have a vector to spare.
#[inline(always)]
fn keep_within<S: Simd>(
    simd: S,
    positions: &[u32],
    bits: u32,
    start: u32,
    reach: u32,
    into: &mut [u32],
) -> usize {
    let (vectors, mut count) = (positions.chunks_exact(S::u32s::LEN), 0);
    let rest = vectors.remainder();
    for vector in vectors {
        let vector = S::u32s::from_slice(simd, vector);
        let is_near = ((vector & bits) - start).simd_lt(reach);
        (vector - start).compress(is_near).store_slice(&mut into[count..][..S::u32s::LEN]);
        count += is_near.to_bitmask().count_ones() as usize;
    }
    for &position in rest {
        into[count] = position.wrapping_sub(start);
        count += usize::from((position & bits).wrapping_sub(start) < reach);
    }
    count
}

/// The index of each output's answer among the walked voxels, by slice and lane.
type Found = [u32; LINE * GROUP_DEPTH];

/// Gives, for each voxel of a chunk, the outputs whose windows hold it. It also saves the results
/// in `terms`.
struct Members<'a, S: Simd> {
    simd: S,
    patterns: &'a Patterns,
    chunk: &'a [u32; CHUNK],
    terms: &'a mut [Bits<S>; CHUNK],
}

impl<S: Simd> Terms<S> for Members<'_, S> {
    #[inline(always)]
    unsafe fn term(&mut self, index: usize) -> Bits<S> {
        // SAFETY: `keep_near` has kept only the positions within reach along each axis.
        self.terms[index] = unsafe { self.patterns.holders(self.simd, self.chunk[index]) };
        self.terms[index]
    }
}
