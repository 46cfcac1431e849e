//! Rank filters: turns a tile into keys and ranks, runs a selector on them, and writes the result.
//!
//! A selector is one of three algorithms: a selection [`network`], bit-sliced radix selection
//! ([`bit_planes`]) or a sorted [`sweep`]. None of them knows about validity: a voxel that is left
//! out gets a key that sorts last, and each window gets the rank for its number of valid voxels.
//!
//! In these modules a slice is the voxels at one z, as "plane" mostly means a bit plane.

mod adder;
mod bit_planes;
mod candidates;
mod counter;
pub mod network;
mod outliers;
mod selector_kind;
mod sweep;
mod transpose;

use fearless_simd::SimdIntElement;

pub use self::selector_kind::SelectorKind;
use self::{bit_planes::BitPlanes, outliers::OutlierRule, sweep::Sweep};
use super::{
    padded::Padded,
    simd::{Aligned, LINE, Level, dispatch, vector_bytes},
    tiles::{StepOutput, Tile, TileKernel, rows, with_halo},
};
use crate::{
    backend::engine::Counts,
    graph::step::{Selection, Step},
    volume::{Extent, KeyOrder, Word, X, Y, Z, voxel_count},
};

/// The slices that are computed together, one in each bit of a vector's bytes.
pub const GROUP_DEPTH: usize = 8;

/// Where a tile's outputs lie in its arrays. Rows are as wide as the padded tile's, so that a
/// vector may run on from one row into the next.
#[derive(Clone, Copy)]
struct Places {
    row: usize,
    plane: usize,
}

impl Places {
    fn new(padded: Extent) -> Self {
        Self { row: padded[X], plane: padded[X] * padded[Y] + LINE }
    }

    fn at(self, y: usize, z: usize) -> usize {
        z * self.plane + y * self.row
    }
}

#[derive(Clone, Copy)]
enum Ranks<'a> {
    Same(usize),
    /// One for each output, at its place.
    Each(&'a [u32]),
}

/// The keys of a tile and its halo, without gaps. Spare keys follow, so vector loads may overrun.
struct Keys<'a, K> {
    keys: &'a [K],
    padded: Extent,
    outputs: Extent,
}

enum Selector {
    BitPlanes(BitPlanes),
    Sweep(Sweep),
}

pub struct RankKernel<K> {
    level: Level,
    step: Step,
    selection: Selection,
    order: KeyOrder<K>,
    selector: Selector,
    shape: Extent,
}

pub struct Scratch<K> {
    keys: Aligned<K>,
    /// For each padded voxel, how many valid ones come before it: a prefix sum.
    valid_before: Vec<u32>,
    counts: Vec<u32>,
    ranks: Vec<u32>,
    /// The keys at the wanted rank; at the same rank from the top, for a mean of the middle two;
    /// and at rank 0, where a NaN to propagate shows.
    answers: [Vec<K>; 3],
    centres: Vec<K>,
    masked_out: Vec<bool>,
    planes: bit_planes::Scratch,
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
        level: Level,
        step: &Step,
        selection: &Selection,
        kind: SelectorKind,
        shape: Extent,
    ) -> Self {
        let footprint = &selection.footprint;
        let selector = match kind {
            SelectorKind::BitPlanes => Selector::BitPlanes(BitPlanes::new(footprint)),
            SelectorKind::Sweep => Selector::Sweep(Sweep::new(footprint, vector_bytes(level))),
        };
        Self {
            level,
            step: step.clone(),
            selection: selection.clone(),
            order: KeyOrder::of(step.input),
            selector,
            shape,
        }
    }

    /// Loads the tile's keys. A NaN to propagate gets the least key, and an omitted voxel sorts
    /// last.
    fn gather(&self, input: Padded, tile: Tile, scratch: &mut Scratch<K>) -> Invalid {
        let padded = with_halo(tile.extent, self.step.size);
        let (columns, fill) =
            (input.columns(tile.origin[X], padded[X]), K::truncate(self.step.raw_fill()));
        let keys = &mut scratch.keys[..voxel_count(padded)];
        for ((y, z), row) in rows(padded).zip(keys.chunks_mut(padded[X])) {
            input.row(&columns, tile.origin[Y] + y, tile.origin[Z] + z, fill, row);
        }
        let has_nan = dispatch!(self.level, _ => to_keys(self.order, keys));
        let mut invalid =
            Invalid { omitted: has_nan && self.step.omits_nan(), propagated_nan: false };
        if !has_nan && !input.may_exclude(tile.origin, padded) {
            return invalid;
        }

        let (order, omits_nan) = (self.order, self.step.omits_nan());
        let valid = &mut scratch.valid_before;
        valid.clear();
        valid.extend(
            keys.iter().map(|&key| u32::from(!(omits_nan && order.is_nan(order.raw(key))))),
        );
        for ((y, z), row) in rows(padded).zip(valid.chunks_mut(padded[X])) {
            invalid.omitted |=
                input.set_excluded(&columns, tile.origin[Y] + y, tile.origin[Z] + z, 0, row);
        }
        // Omitted voxels get the greatest valid key. `K::MAX` could make more bit planes vary.
        let valid_keys = keys
            .iter()
            .zip(&*valid)
            .map(|(&key, &valid)| if valid == 1 { key } else { K::default() });
        let last = valid_keys.max().unwrap_or(K::MAX);
        let mut total = 0;
        for (key, valid) in keys.iter_mut().zip(valid.iter_mut()) {
            let propagates = *valid == 1 && order.is_nan(order.raw(*key));
            invalid.propagated_nan |= propagates;
            *key = if propagates {
                K::default()
            } else if *valid == 1 {
                *key
            } else {
                last
            };
            total += std::mem::replace(valid, total);
        }
        valid.push(total);
        invalid
    }

    /// Counts the valid voxels of each window.
    fn count_valid(&self, tile: Tile, scratch: &mut Scratch<K>) {
        let padded = with_halo(tile.extent, self.step.size);
        let places = Places::new(padded);
        scratch.counts.clear();
        scratch.counts.resize(places.plane * tile.extent[Z].next_multiple_of(GROUP_DEPTH), 0);
        for (y, z) in rows(tile.extent) {
            let counts = &mut scratch.counts[places.at(y, z)..][..tile.extent[X]];
            dispatch!(self.level, _ => for run in self.selection.footprint.runs() {
                let row = &scratch.valid_before[((z + run.z) * padded[Y] + y + run.y) * padded[X]..];
                for ((count, end), start) in counts.iter_mut().zip(&row[run.x.end..]).zip(&row[run.x.start..]) {
                    *count += end - start;
                }
            });
        }
    }

    /// Fills `answers[which]` with the keys at rank `index(valid voxels)`.
    fn select(
        &self,
        tile: Tile,
        invalid: Invalid,
        scratch: &mut Scratch<K>,
        which: usize,
        index: impl Fn(usize) -> usize,
    ) {
        let padded = with_halo(tile.extent, self.step.size);
        let ranks = if invalid.omitted {
            scratch.ranks.clear();
            scratch.ranks.extend(scratch.counts.iter().map(|&count| index(count as usize) as u32));
            Ranks::Each(&scratch.ranks)
        } else {
            Ranks::Same(index(self.selection.footprint.count()))
        };
        let keys = Keys { keys: &scratch.keys, padded, outputs: tile.extent };
        let answers = &mut scratch.answers[which];
        answers.resize(
            Places::new(padded).plane * tile.extent[Z].next_multiple_of(GROUP_DEPTH),
            K::default(),
        );
        match &self.selector {
            _ if matches!(ranks, Ranks::Same(rank) if network::finds(&self.selection.footprint, rank)) => {
                network::select(self.level, &keys, answers)
            }
            Selector::BitPlanes(selector) => {
                selector.select(self.level, &keys, ranks, &mut scratch.planes, answers)
            }
            Selector::Sweep(selector) => {
                selector.select(self.level, &keys, ranks, &mut scratch.sorted, answers)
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
            keys: Aligned::new(voxel_count(with_halo(self.shape, self.step.size)) + LINE),
            valid_before: Vec::new(),
            counts: Vec::new(),
            ranks: Vec::new(),
            answers: Default::default(),
            centres: vec![K::default(); self.shape[X]],
            masked_out: vec![false; self.shape[X]],
            planes: Default::default(),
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
        let invalid = self.gather(input, tile, scratch);
        if invalid.omitted {
            self.count_valid(tile, scratch);
        }
        self.select(tile, invalid, scratch, 0, |count| selection.index(count));
        if selection.averages_middle() {
            if invalid.omitted || selection.footprint.count() % 2 == 0 {
                self.select(tile, invalid, scratch, 1, |count| {
                    count.saturating_sub(1) - selection.index(count)
                });
            } else {
                let [upper, lower, _] = &mut scratch.answers;
                lower.clone_from(upper);
            }
        }
        if invalid.propagated_nan {
            self.select(tile, invalid, scratch, 2, |_| 0);
        }

        let is_plain = !invalid.omitted && !invalid.propagated_nan && !selection.averages_middle();
        let padded = with_halo(tile.extent, step.size);
        let places = Places::new(padded);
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
            let answers = &scratch.answers[0][places.at(y, z)..];
            let changed = output.write(tile, y, z, |row| match selection.outliers {
                _ if !is_plain => self.finish_slowly(invalid, scratch, places.at(y, z), row),
                Some(test) => {
                    let test = OutlierRule { order, is_float: step.input.is_float(), test };
                    let row = bytemuck::cast_slice_mut(row);
                    let centre_row = (z + step.centre[Z]) * padded[Y] + y + step.centre[Y];
                    let centres = &scratch.keys[centre_row * padded[X] + step.centre[X]..];
                    dispatch!(self.level, _ => test.write_row(answers, centres, row))
                }
                None => {
                    dispatch!(self.level, _ => order.write_samples(answers, K::default(), bytemuck::cast_slice_mut(row)));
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
