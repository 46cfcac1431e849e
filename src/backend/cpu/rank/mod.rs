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
mod selector_kind;
mod sort;
mod sweep;
mod transpose;

use std::sync::OnceLock;

use fearless_simd::SimdIntElement;

pub use self::selector_kind::SelectorKind;
use self::{
    bit_planes::BitPlanes,
    layout::{Layout, LoneSlice},
    marks::Marks,
    outliers::OutlierRule,
    sweep::Sweep,
};
use super::{
    padded::Padded,
    simd::{Aligned, InstructionSet, LINE, dispatch, vector_bytes},
    tiles::{StepOutput, Tile, TileKernel, rows, with_halo},
};
use crate::{
    backend::engine::Counts,
    graph::{
        footprint::Footprint,
        step::{Selection, Step},
    },
    volume::{Extent, KeyOrder, Word, X, Y, Z, voxel_count},
};

/// The slices, or in a swapped layout the rows, that are computed together, one in each bit of a
/// vector's bytes.
pub const GROUP_DEPTH: usize = 8;

#[derive(Clone, Copy)]
enum Ranks<'a> {
    Same(usize),
    /// One for each output, at its place.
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
    layout: Layout,
}

enum Selector {
    BitPlanes(BitPlanes),
    Counting,
    Sweep(Sweep),
}

pub struct RankKernel<K> {
    isa: InstructionSet,
    step: Step,
    selection: Selection,
    order: KeyOrder<K>,
    kind: SelectorKind,
    cells: usize,
    /// For the straight layout, the swapped one and one slice of a box, once a tile has needed it.
    selectors: [OnceLock<(Footprint, Selector)>; 3],
    shape: Extent,
}

pub struct Scratch<K: Copy> {
    keys: Aligned<K>,
    valid: Marks,
    counts: Vec<u32>,
    ranks: Vec<u32>,
    /// The keys at the wanted rank; at the same rank from the top, for a mean of the middle two;
    /// and at rank 0, where a NaN to propagate shows.
    answers: [Vec<K>; 3],
    centres: Vec<K>,
    masked_out: Vec<bool>,
    planes: bit_planes::Scratch,
    counted: counting::Scratch<K>,
    sorted: sweep::Scratch<K>,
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
    fn selector(&self, layout: &Layout) -> &(Footprint, Selector) {
        self.selectors[usize::from(layout.is_swapped) + usize::from(layout.weight.is_some())]
            .get_or_init(|| {
                let footprint = &self.selection.footprint;
                let footprint = match layout.weight {
                    Some(_) => Footprint::cuboid(layout.window).expect("it is part of a window"),
                    None if layout.is_swapped => footprint.with_y_and_z_swapped(),
                    None => footprint.clone(),
                };
                let selector = match self.kind {
                    SelectorKind::BitPlanes => Selector::BitPlanes(BitPlanes::new(&footprint)),
                    SelectorKind::Counting => Selector::Counting,
                    SelectorKind::Sweep => {
                        Selector::Sweep(Sweep::new(&footprint, vector_bytes(self.isa)))
                    }
                };
                (footprint, selector)
            })
    }

    /// Loads the tile's keys. A NaN to propagate gets the least key, and an omitted voxel sorts
    /// last.
    fn gather(
        &self,
        input: Padded,
        tile: Tile,
        layout: &Layout,
        scratch: &mut Scratch<K>,
    ) -> Invalid {
        let padded = layout.padded;
        let sources = || rows(padded).map(|(y, z)| layout.source(y, z));
        let (columns, fill) =
            (input.columns(tile.origin[X], padded[X]), K::truncate(self.step.raw_fill()));
        let keys = &mut scratch.keys[..voxel_count(padded)];
        for ((y, z), row) in sources().zip(keys.chunks_mut(padded[X])) {
            input.row(&columns, tile.origin[Y] + y, tile.origin[Z] + z, fill, row);
        }
        let has_nan = dispatch!(self.isa, _ => to_keys(self.order, keys));
        let mut invalid =
            Invalid { omitted: has_nan && self.step.omits_nan(), propagated_nan: false };
        if !has_nan && !input.may_exclude(tile.origin, with_halo(tile.extent, self.step.size)) {
            return invalid;
        }

        let (order, omits_nan) = (self.order, self.step.omits_nan());
        let valid = scratch.valid.reset(layout);
        dispatch!(self.isa, _ => for (valid, &key) in valid.iter_mut().zip(&*keys) {
            *valid = u8::from(!(omits_nan && order.is_nan(order.raw(key))));
        });
        for ((y, z), row) in sources().zip(valid.chunks_mut(padded[X])) {
            invalid.omitted |=
                input.set_excluded(&columns, tile.origin[Y] + y, tile.origin[Z] + z, 0, row);
        }
        invalid.propagated_nan = dispatch!(self.isa, _ => replace_invalid(order, keys, valid));
        invalid
    }

    /// Counts the valid voxels of each window.
    fn count_valid(&self, layout: &Layout, scratch: &mut Scratch<K>) {
        let counts = at_least(&mut scratch.counts, self.kind.places(layout));
        counts.fill(0);
        match self.selector(layout) {
            (_, Selector::Counting) => scratch.valid.count_in_box(self.isa, layout, counts),
            (footprint, _) => scratch.valid.count(self.isa, layout, footprint, counts),
        }
    }

    /// Fills `answers[which]` with the keys at rank `index(valid voxels)`.
    fn select(
        &self,
        layout: &Layout,
        invalid: Invalid,
        scratch: &mut Scratch<K>,
        which: usize,
        index: impl Fn(usize) -> usize,
    ) {
        let (places, (footprint, selector)) = (self.kind.places(layout), self.selector(layout));
        let cells = if layout.weight.is_some() { voxel_count(layout.window) } else { self.cells };
        let rank = |count: usize| match layout.weight {
            Some(weight) if weight > 1 => index(count * weight) / weight,
            _ => index(count),
        };
        let ranks = if invalid.omitted {
            let ranks = at_least(&mut scratch.ranks, places);
            ranks
                .iter_mut()
                .zip(&scratch.counts)
                .for_each(|(place, &count)| *place = rank(count as usize) as u32);
            Ranks::Each(ranks)
        } else {
            Ranks::Same(rank(cells))
        };
        let keys = Keys { keys: &scratch.keys, layout: *layout };
        let answers = at_least(&mut scratch.answers[which], places);
        match selector {
            Selector::BitPlanes(_) if matches!(ranks, Ranks::Same(rank) if network::finds(footprint, rank)) => {
                network::select(self.isa, &keys, answers)
            }
            Selector::BitPlanes(selector) => {
                selector.select(self.isa, &keys, ranks, &mut scratch.planes, answers)
            }
            Selector::Counting => {
                counting::select(self.isa, &keys, ranks, &mut scratch.counted, answers)
            }
            Selector::Sweep(selector) => {
                selector.select(self.isa, footprint, &keys, ranks, &mut scratch.sorted, answers)
            }
        }
    }

    /// Writes a row voxel by voxel, for tiles with invalid voxels and for means of the middle two.
    /// Returns how many outliers were replaced.
    fn finish_slowly(
        &self,
        invalid: Invalid,
        scratch: &Scratch<K>,
        place: usize,
        row: &mut [u8],
    ) -> u64 {
        let (step, mut changed) = (&self.step, 0);
        for x in 0..row.len() / step.output.bytes() {
            let centre = scratch.centres[x];
            let answer = |which: usize| self.order.raw(scratch.answers[which][place + x]);
            let is_empty = invalid.omitted && scratch.counts[place + x] == 0;
            let has_no_answer =
                is_empty || (invalid.propagated_nan && self.order.is_nan(answer(2)));
            let raw = match self.selection.outliers {
                _ if scratch.masked_out[x] => step.input.cast(centre.into(), step.output).0,
                Some(_) if has_no_answer => centre.into(),
                None if has_no_answer => step.without_answer(centre.into()).0,
                Some(test) => {
                    let rule =
                        OutlierRule { order: self.order, is_float: step.input.is_float(), test };
                    let kept = rule.apply(centre, answer(0));
                    changed += u64::from(kept != centre);
                    kept.into()
                }
                None if self.selection.averages_middle() => {
                    step.input.midpoint(answer(1).into(), answer(0).into(), step.output)
                }
                None => answer(0).into(),
            };
            step.output.store(row, x, raw);
        }
        changed
    }
}

impl<K: Word + SimdIntElement> TileKernel for RankKernel<K> {
    type Scratch = Scratch<K>;

    fn scratch(&self) -> Scratch<K> {
        Scratch {
            keys: Aligned::new(voxel_count(with_halo(self.shape, self.step.size)) + 2 * LINE),
            valid: Marks::default(),
            counts: Vec::new(),
            ranks: Vec::new(),
            answers: Default::default(),
            centres: vec![K::default(); self.shape[X]],
            masked_out: vec![false; self.shape[X]],
            planes: Default::default(),
            counted: Default::default(),
            sorted: Default::default(),
        }
    }

    fn compute(
        &self,
        input: Padded,
        tile: Tile,
        scratch: &mut Scratch<K>,
        output: &StepOutput,
    ) -> Counts {
        let (step, selection, order) = (&self.step, &self.selection, self.order);
        let layout =
            &self.kind.layout(selection, self.cells, tile.extent, LoneSlice::under(input, tile));
        let invalid = self.gather(input, tile, layout, scratch);
        if invalid.omitted {
            self.count_valid(layout, scratch);
        }
        self.select(layout, invalid, scratch, 0, |count| selection.index(count));
        if selection.averages_middle() {
            if invalid.omitted || self.cells.is_multiple_of(2) {
                self.select(layout, invalid, scratch, 1, |count| {
                    count.saturating_sub(1) - selection.index(count)
                });
            } else {
                let [upper, lower, _] = &mut scratch.answers;
                lower.clone_from(upper);
            }
        }
        if invalid.propagated_nan {
            self.select(layout, invalid, scratch, 2, |_| 0);
        }

        let is_plain = !invalid.omitted && !invalid.propagated_nan && !selection.averages_middle();

        let columns = input.columns(tile.origin[X] + step.centre[X], tile.extent[X]);
        let mut counts = Counts::default();
        for (y, z) in rows(tile.extent) {
            let (centre_y, centre_z) =
                (tile.origin[Y] + y + step.centre[Y], tile.origin[Z] + z + step.centre[Z]);
            if !is_plain {
                input.row(&columns, centre_y, centre_z, K::default(), &mut scratch.centres);
                scratch.masked_out.fill(false);
                input.set_excluded(&columns, centre_y, centre_z, true, &mut scratch.masked_out);
            }
            let answers = &scratch.answers[0][layout.output_row(y, z)..];
            let changed = output.write(tile, y, z, |row| match selection.outliers {
                _ if !is_plain => self.finish_slowly(invalid, scratch, layout.output_row(y, z), row),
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
            let [own_x, own_y, own_z] = input.maps.map(|map| &map.owned);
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
                input.row(&columns, centre_y, centre_z, K::default(), &mut scratch.centres);
                output.write(tile, y, z, |row| {
                    let pairs = bytemuck::cast_slice::<u8, K>(row).iter().zip(&scratch.centres);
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
        *key = if valid != 1 {
            last
        } else if is_nan {
            K::default()
        } else {
            *key
        };
    }
    has_nan
}

/// The start of a buffer. It grows by no more than is needed, so that the estimates hold.
fn at_least<T: Clone + Default>(buffer: &mut Vec<T>, length: usize) -> &mut [T] {
    if buffer.capacity() < length {
        *buffer = Vec::new();
    }
    buffer.resize(buffer.len().max(length), T::default());
    &mut buffer[..length]
}

/// As `at_least`, starting on a cache line.
fn at_least_aligned(buffer: &mut Option<Aligned<u8>>, length: usize) -> &mut [u8] {
    buffer.take_if(|buffer| buffer.len() < length);
    &mut buffer.get_or_insert_with(|| Aligned::new(length))[..length]
}
