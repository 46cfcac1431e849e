//! Rank filters: turns a tile into keys and ranks, runs a selector on them, and writes the result.
//!
//! A selector is one of four algorithms: a selection [`network`], bit-sliced radix selection
//! ([`bit_planes`]), [`counting`] or a sorted [`sweep`]. None of them knows about validity: a
//! voxel that is left out gets a key that sorts last, and each window gets the rank for its number
//! of valid voxels.
//!
//! In these modules a slice is the voxels at one z, as "plane" mostly means a bit plane.

mod adder;
mod bit_planes;
mod bounds;
mod candidates;
mod counter;
mod counting;
mod layout;
mod leading;
mod marks;
mod network;
mod outliers;
mod patterns;
mod selector_kind;
mod sort;
mod sweep;
mod transpose;

use std::sync::OnceLock;

use fearless_simd::SimdIntElement;

pub use self::selector_kind::SelectorKind;
use self::{
    bit_planes::BitPlanes,
    layout::{LoneSlice, TileLayout},
    marks::Marks,
    outliers::OutlierRule,
    sweep::Sweep,
};
use super::{
    padded::Centres,
    simd::{Aligned, InstructionSet, LINE, dispatch, vector_bytes},
    tiles::{Tile, TileKernel, rows, with_halo},
};
use crate::{
    backend::engine::Counts,
    graph::{
        footprint::Footprint,
        step::{Selection, Step},
    },
    huge_pages,
    volume::{Extent, KeyOrder, Word, X, Y, Z, voxel_count},
};

/// This many slices are computed together, one in each bit of a vector's bytes. In a swapped layout
/// they are rows.
pub const GROUP_DEPTH: usize = 8;

#[derive(Clone, Copy)]
enum Ranks<'a> {
    Same(usize),
    /// A rank for each output, indexed as [`layout::Places`] says.
    Each(&'a [u32]),
}

impl Ranks<'_> {
    fn at(self, place: usize) -> usize {
        match self {
            Self::Same(rank) => rank,
            Self::Each(ranks) => ranks[place] as usize,
        }
    }
}

/// The keys of a tile and its halo, without gaps. Spare keys follow, so vector loads may overrun.
struct Keys<'a, K> {
    keys: &'a [K],
    layout: TileLayout,
}

enum Selector {
    BitPlanes(BitPlanes),
    /// In a small box, the sweep takes the tiles whose keys lie far apart.
    Counting(Option<Sweep>),
    Sweep(Sweep),
}

pub struct RankKernel<K> {
    isa: InstructionSet,
    step: Step,
    selection: Selection,
    order: KeyOrder<K>,
    kind: SelectorKind,
    cells: usize,
    /// A selector each for the straight layout, the swapped layout, and one slice of a box. Each is
    /// made when a tile first needs it.
    selectors: [OnceLock<(Footprint, Selector)>; 3],
    shape: Extent,
}

#[derive(Default)]
pub struct Scratch<K: Copy> {
    keys: Aligned<K>,
    valid: Marks,
    counts: Vec<u32>,
    ranks: Vec<u32>,
    /// The keys that were selected, for each [`Pick`].
    answers: [Vec<K>; 3],
    planes: bit_planes::Scratch,
    counted: counting::Scratch<K>,
    sorted: sweep::Scratch<K>,
}

/// The ranks that a window may be searched for.
#[derive(Clone, Copy)]
enum Pick {
    /// The rank that the filter asks for.
    Wanted,
    /// The same rank counted from the top, for the mean of the middle two.
    Mirrored,
    /// Rank 0, where a NaN to propagate shows.
    Least,
}

/// The kinds of invalid voxel in a tile and its halo.
#[derive(Clone, Copy)]
struct Invalid {
    omitted: bool,
    propagated_nan: bool,
}

impl<K: Word + SimdIntElement> RankKernel<K> {
    pub fn new(
        isa: InstructionSet,
        step: &Step,
        selection: &Selection,
        kind: SelectorKind,
        shape: Extent,
    ) -> Self {
        Self {
            isa,
            step: step.clone(),
            selection: selection.clone(),
            order: KeyOrder::of(step.input),
            kind,
            cells: selection.footprint.count(),
            selectors: Default::default(),
            shape,
        }
    }

    /// The footprint in a layout's axes, and the selector for it.
    fn selector(&self, layout: &TileLayout) -> &(Footprint, Selector) {
        let number = usize::from(layout.is_swapped) + usize::from(layout.weight.is_some());
        self.selectors[number].get_or_init(|| {
            let footprint = &self.selection.footprint;
            let footprint = match layout.weight {
                Some(_) => Footprint::cuboid(layout.window).expect("it is part of a window"),
                None if layout.is_swapped => footprint.with_y_and_z_swapped(),
                None => footprint.clone(),
            };
            let rows = self.shape[if layout.is_swapped { Z } else { Y }];
            let sweep = || Sweep::new(&footprint, rows, vector_bytes(self.isa));
            let selector = match self.kind {
                SelectorKind::BitPlanes => Selector::BitPlanes(BitPlanes::new(&footprint)),
                SelectorKind::Counting => Selector::Counting(
                    counting::may_sweep(self.step.size, size_of::<K>()).then(sweep),
                ),
                SelectorKind::Sweep => Selector::Sweep(sweep()),
            };
            (footprint, selector)
        })
    }

    /// Loads the tile's keys. A NaN to propagate gets the least key, and an omitted voxel sorts
    /// last.
    fn gather(&self, tile: &Tile, layout: &TileLayout, scratch: &mut Scratch<K>) -> Invalid {
        let (padded, source) = (layout.padded, tile.padded_rows());
        let sources = || rows(padded).map(|(y, z)| layout.source(y, z));
        let (keys, fill) = (&mut scratch.keys[..voxel_count(padded)], self.step.raw_fill());
        let mut ahead = sources().skip(2);
        for ((y, z), row) in sources().zip(keys.chunks_mut(padded[X])) {
            ahead.next().inspect(|&(y, z)| source.prefetch(y, z));
            source.read(y, z, K::truncate(fill), row);
        }
        let has_nan = dispatch!(self.isa, _ => to_keys(self.order, keys));
        let mut invalid =
            Invalid { omitted: has_nan && self.step.omits_nan(), propagated_nan: false };
        if !has_nan && !tile.may_exclude() {
            return invalid;
        }

        let (order, omits_nan) = (self.order, self.step.omits_nan());
        let valid = scratch.valid.reset(layout);
        dispatch!(self.isa, _ => for (valid, &key) in valid.iter_mut().zip(&*keys) {
            *valid = u8::from(!(omits_nan && order.is_nan(order.raw(key))));
        });
        for ((y, z), row) in sources().zip(valid.chunks_mut(padded[X])) {
            invalid.omitted |= source.set_excluded(y, z, 0, row);
        }
        invalid.propagated_nan = dispatch!(self.isa, _ => replace_invalid(order, keys, valid));
        invalid
    }

    /// Counts the valid voxels of each window.
    fn count_valid(&self, layout: &TileLayout, scratch: &mut Scratch<K>) {
        let counts = at_least(&mut scratch.counts, self.kind.places(layout));
        counts.fill(0);
        match self.selector(layout) {
            (_, Selector::Counting(_)) => scratch.valid.count_in_box(self.isa, layout, counts),
            (footprint, _) => scratch.valid.count(self.isa, layout, footprint, counts),
        }
    }

    /// Fills the answers for one pick.
    fn select(&self, pick: Pick, layout: &TileLayout, invalid: Invalid, scratch: &mut Scratch<K>) {
        let (places, (footprint, selector)) = (self.kind.places(layout), self.selector(layout));
        let cells = if layout.weight.is_some() { voxel_count(layout.window) } else { self.cells };
        let index = |count: usize| match pick {
            Pick::Wanted => self.selection.index(count),
            Pick::Mirrored => count.saturating_sub(1) - self.selection.index(count),
            Pick::Least => 0,
        };
        let rank = |count: usize| match layout.weight {
            Some(weight) if weight > 1 => index(count * weight) / weight,
            _ => index(count),
        };
        let ranks = if invalid.omitted {
            let ranks = at_least(&mut scratch.ranks, places);
            for (place, &count) in ranks.iter_mut().zip(&scratch.counts) {
                *place = rank(count as usize) as u32;
            }
            Ranks::Each(ranks)
        } else {
            Ranks::Same(rank(cells))
        };
        let keys = Keys { keys: &scratch.keys, layout: *layout };
        let answers = at_least(&mut scratch.answers[pick as usize], places);
        match (selector, ranks) {
            (Selector::BitPlanes(_), Ranks::Same(rank)) if network::taps(cells, rank).is_some() => {
                network::select(self.isa, footprint, &keys, rank, answers)
            }
            (Selector::BitPlanes(selector), _) => {
                selector.select(self.isa, &keys, ranks, &mut scratch.planes, answers)
            }
            (Selector::Counting(Some(sweep)), _) if counting::is_spread(&keys) => {
                sweep.select(self.isa, footprint, &keys, ranks, &mut scratch.sorted, answers)
            }
            (Selector::Counting(_), _) => {
                counting::select(self.isa, &keys, ranks, &mut scratch.counted, answers)
            }
            (Selector::Sweep(sweep), _) => {
                sweep.select(self.isa, footprint, &keys, ranks, &mut scratch.sorted, answers)
            }
        }
    }

    /// Writes a row voxel by voxel, for tiles with invalid voxels and for means of the middle two.
    /// Returns how many outliers were replaced.
    fn finish_slowly(
        &self,
        invalid: Invalid,
        scratch: &Scratch<K>,
        centres: &Centres<K>,
        place: usize,
        row: &mut [u8],
    ) -> u64 {
        let (step, mut changed) = (&self.step, 0);
        for x in 0..row.len() / step.output.bytes() {
            let centre = centres.samples[x];
            let answer = |pick: Pick| self.order.raw(scratch.answers[pick as usize][place + x]);
            let is_empty = invalid.omitted && scratch.counts[place + x] == 0;
            let has_no_answer =
                is_empty || (invalid.propagated_nan && self.order.is_nan(answer(Pick::Least)));
            let raw = match self.selection.outliers {
                _ if centres.is_masked_out[x] => step.input.cast(centre.into(), step.output).0,
                Some(_) if has_no_answer => centre.into(),
                None if has_no_answer => step.without_answer(centre.into()).0,
                Some(test) => {
                    let rule =
                        OutlierRule { order: self.order, is_float: step.input.is_float(), test };
                    let kept = rule.apply(centre, answer(Pick::Wanted));
                    changed += u64::from(kept != centre);
                    kept.into()
                }
                None if self.selection.averages_middle() => step.input.midpoint(
                    answer(Pick::Mirrored).into(),
                    answer(Pick::Wanted).into(),
                    step.output,
                ),
                None => answer(Pick::Wanted).into(),
            };
            step.output.store(row, x, raw);
        }
        changed
    }
}

impl<K: Word + SimdIntElement> TileKernel for RankKernel<K> {
    type Scratch = Scratch<K>;

    fn scratch(&self) -> Scratch<K> {
        let keys = Aligned::new(voxel_count(with_halo(self.shape, self.step.size)) + 2 * LINE);
        Scratch { keys, ..Scratch::default() }
    }

    fn compute(&self, tile: &Tile, scratch: &mut Scratch<K>) -> Counts {
        let (step, selection, order) = (&self.step, &self.selection, self.order);
        let layout = &self.kind.layout(selection, self.cells, tile.extent, LoneSlice::under(tile));
        let invalid = self.gather(tile, layout, scratch);
        if invalid.omitted {
            self.count_valid(layout, scratch);
        }
        self.select(Pick::Wanted, layout, invalid, scratch);
        if selection.averages_middle() {
            if invalid.omitted || self.cells.is_multiple_of(2) {
                self.select(Pick::Mirrored, layout, invalid, scratch);
            } else {
                let [wanted, mirrored, _] = &mut scratch.answers;
                mirrored.clone_from(wanted);
            }
        }
        if invalid.propagated_nan {
            self.select(Pick::Least, layout, invalid, scratch);
        }

        let is_plain = !invalid.omitted && !invalid.propagated_nan && !selection.averages_middle();
        let (mut centres, mut counts) = (Centres::new(tile), Counts::default());
        for (y, z) in rows(tile.extent) {
            if !is_plain {
                centres.read(y, z);
            }
            let place = layout.output_row(y, z);
            let answers = &scratch.answers[Pick::Wanted as usize][place..];
            let changed = tile.write(y, z, |row| match selection.outliers {
                _ if !is_plain => self.finish_slowly(invalid, scratch, &centres, place, row),
                Some(test) => {
                    let test = OutlierRule { order, is_float: step.input.is_float(), test };
                    let row = bytemuck::cast_slice_mut(row);
                    let centre_row = layout.key_row(y + step.centre[Y], z + step.centre[Z]);
                    let centres = &scratch.keys[centre_row + step.centre[X]..];
                    dispatch!(self.isa, _ => test.write_row(answers, centres, row))
                }
                None => {
                    dispatch!(self.isa, _ => order.write_samples(answers, K::default(), bytemuck::cast_slice_mut(row)));
                    0
                }
            });
            // Outputs in a halo are counted by the slab that owns them.
            let [own_x, own_y, own_z] = tile.input.maps.map(|map| &map.owned);
            let xs = tile.origin[X]..tile.origin[X] + tile.extent[X];
            if changed == 0
                || !own_y.contains(&(tile.origin[Y] + y))
                || !own_z.contains(&(tile.origin[Z] + z))
            {
                continue;
            }
            counts.changed += if own_x.start <= xs.start && xs.end <= own_x.end {
                changed
            } else {
                centres.read(y, z);
                tile.write(y, z, |row| {
                    let pairs = bytemuck::cast_slice::<u8, K>(row).iter().zip(&centres.samples);
                    xs.zip(pairs).filter(|(x, (new, old))| own_x.contains(x) && new != old).count()
                        as u64
                })
            };
        }
        counts
    }
}

/// Turns raw samples into keys, and tells whether any was NaN.
#[inline(always)]
fn to_keys<K: Word>(order: KeyOrder<K>, samples: &mut [K]) -> bool {
    let mut greatest = K::default();
    for sample in samples {
        greatest = greatest.max(*sample & K::MAX.halved());
        *sample = order.key(*sample);
    }
    order.is_nan(greatest)
}

/// Gives a valid NaN the least key, and tells whether there was one. Omitted voxels get the
/// greatest valid key, as `K::MAX` could make more bit planes vary.
#[inline(always)]
fn replace_invalid<K: Word>(order: KeyOrder<K>, keys: &mut [K], valid: &[u8]) -> bool {
    let (mut last, mut has_nan) = (K::default(), false);
    for (&key, &valid) in keys.iter().zip(valid) {
        last = last.max(if valid == 1 { key } else { K::default() });
    }
    for (key, &valid) in keys.iter_mut().zip(valid) {
        let is_nan = order.is_nan(order.raw(*key));
        has_nan |= is_nan & (valid == 1);
        let if_valid = if is_nan { K::default() } else { *key };
        *key = if valid == 1 { if_valid } else { last };
    }
    has_nan
}

/// Returns the first `length` elements of a buffer. The buffer grows by no more than is needed, so
/// that the estimates of memory hold.
fn at_least<T: Clone + Default>(buffer: &mut Vec<T>, length: usize) -> &mut [T] {
    if buffer.capacity() < length {
        *buffer = Vec::new();
    }
    huge_pages::resize(buffer, buffer.len().max(length));
    &mut buffer[..length]
}

/// Like `at_least`, for a buffer that starts on a cache line.
fn at_least_aligned(buffer: &mut Aligned<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length {
        drop(std::mem::take(buffer));
        *buffer = Aligned::new(length);
    }
    &mut buffer[..length]
}
