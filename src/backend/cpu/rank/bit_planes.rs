//! Bit-sliced radix selection. It decides the answers one bit at a time from the top: count the
//! candidates that have a 0 there, compare the count with the rank, and drop those that disagree.
//! Each bit of a vector belongs to another output.

use fearless_simd::prelude::*;

use super::{
    GROUP_DEPTH, Keys, Ranks, at_least_aligned,
    candidates::{Candidates, Window},
    layout::TileLayout,
    leading::{self, Leading},
    transpose::{
        Bits, Planes, byte_planes, every_byte, filled, from_planes, inverted_ranks, to_planes,
    },
};
use crate::{
    backend::cpu::simd::{Aligned, InstructionSet, LINE, dispatch, row_pitch, vector_bytes},
    graph::footprint::Footprint,
    volume::{Extent, Word, X, Y, Z, voxel_count},
};

/// The counters have twelve binary digits, which limits the cells of a window.
pub const MOST_CELLS: usize = 1 << 12;

pub fn nanoseconds_per_voxel(footprint: &Footprint, key_bytes: usize) -> f64 {
    // The candidates of a large window overflow the level 1 cache.
    let cells = footprint.count() as f64;
    key_bytes as f64 * (0.6 + 0.028 * cells * (1.0 + cells / 2500.0))
}

/// Roughly the vectors that a tile counts and copies, for each bit and column.
pub fn work(layout: &TileLayout, cells: usize) -> usize {
    let TileLayout { window, outputs, padded, .. } = *layout;
    outputs[Z].div_ceil(GROUP_DEPTH) * (outputs[Y] * (cells + 8) + padded[Y] * window[Z])
}

pub fn tile_shape(window: Extent, outputs: Extent, bits: usize, lanes: usize) -> Extent {
    // A strip's bit planes should fill about half of a common level 2 cache.
    const PLANE_BYTES: usize = 300 << 10;
    let padded_rows = PLANE_BYTES / (bits * window[Z] * row_bytes(window, lanes));
    // The tiles of an image or a signal are wider, so that they still hold many voxels.
    let width = if outputs[Z] == 1 { 4096 } else { 256 };
    [width, if padded_rows >= 32 + window[Y] { 32 } else { 16 }, GROUP_DEPTH]
}

pub fn scratch_bytes(layout: &TileLayout, bits: usize, lanes: usize) -> usize {
    let cells = voxel_count(layout.window).min(MOST_CELLS);
    bits * layout.window[Z] * shift_pitch(layout, lanes)
        + 6 * LINE
        + (LINE + 4) * cells
        + if leading::suits(layout.window, 0) { leading::scratch_bytes(layout) } else { 0 }
}

/// The bit planes hold one strip of a tile at a time: a vector of outputs along x, and its halo. A
/// strip's rows are aligned, so with vectors of up to 32 bytes a load seldom straddles two cache
/// lines.
fn row_bytes(window: Extent, lanes: usize) -> usize {
    (lanes + window[X] - 1).next_multiple_of(lanes)
}

/// The bytes between the copies of a bit plane. There is a copy for each z offset of the window,
/// shifted by that many slices, so that the inner loop needs no bit shifts.
fn shift_pitch(layout: &TileLayout, lanes: usize) -> usize {
    row_pitch::<u8>(row_bytes(layout.window, lanes) * layout.padded[Y])
}

pub struct BitPlanes {
    cells: Vec<Extent>,
    depth: usize,
    /// The width of every row, if the window is a box.
    row_width: Option<usize>,
}

#[derive(Default)]
pub struct Scratch {
    planes: Aligned<u8>,
    offsets: Vec<u32>,
    leading: Aligned<u8>,
}

/// Which bits of a tile's keys need a decision.
#[derive(Clone, Copy)]
struct Variation {
    first_key: u64,
    /// Bits that differ from key to key.
    varying: u64,
    /// The varying bits that the next higher bit does not determine, as it does in a sign
    /// extension.
    independent: u64,
}

impl Variation {
    #[inline(always)]
    fn of<K: Word>(keys: &[K]) -> Self {
        let (mut varying, mut unlike_above) = (K::default(), K::default());
        for &key in keys {
            let difference = key ^ keys[0];
            varying = varying | difference;
            unlike_above = unlike_above | (difference ^ difference.halved());
        }
        let independent = (varying & unlike_above).into();
        Self { first_key: keys[0].into(), varying: varying.into(), independent }
    }

    /// The position of the lowest bit that [`leading`] would decide by counting. Returns `None`
    /// unless that spares most of its bit planes and leaves other planes to decide.
    fn leading_shift(self) -> Option<usize> {
        let shift = (self.varying.checked_ilog2()? as usize + 1).checked_sub(leading::BITS)?;
        let spared = (self.independent >> shift).count_ones();
        (spared > 2 && spared < self.independent.count_ones()).then_some(shift)
    }
}

/// The bit planes of a strip's independent bits, lowest first, `pitch` apart.
struct StripPlanes<'a> {
    bytes: &'a [u8],
    row: usize,
    pitch: usize,
    window: Window<'a>,
    variation: Variation,
    key_bits: usize,
    leading: Option<Leading<'a>>,
}

impl BitPlanes {
    pub fn new(footprint: &Footprint) -> Self {
        Self {
            cells: footprint.cells().collect(),
            depth: footprint.size()[Z],
            row_width: footprint.is_cuboid().then(|| footprint.size()[X]),
        }
    }

    pub(super) fn select<K: Word>(
        &self,
        isa: InstructionSet,
        tile: &Keys<K>,
        ranks: Ranks,
        scratch: &mut Scratch,
        answers: &mut [K],
    ) {
        let (layout, lanes) = (&tile.layout, vector_bytes(isa));
        let variation =
            dispatch!(isa, _ => Variation::of(&tile.keys[..voxel_count(layout.padded)]));
        let (row, shift) = (row_bytes(layout.window, lanes), shift_pitch(layout, lanes));
        let (pitch, key_bits) = (shift * self.depth, 8 * size_of::<K>());
        let bytes = at_least_aligned(&mut scratch.planes, key_bits * pitch + LINE);

        scratch.offsets.clear();
        scratch.offsets.extend(
            self.cells.iter().map(|&[x, y, z]| (z * shift + y % layout.padded[Y] * row + x) as u32),
        );
        let window = Window::new(&scratch.offsets, self.row_width);
        let leading = match (ranks, variation.leading_shift()) {
            (Ranks::Same(rank), Some(shift))
                if self.row_width.is_some() && leading::suits(layout.window, rank) =>
            {
                let (rank, scratch) = (rank as u8, &mut scratch.leading);
                Some(dispatch!(isa, simd => leading::find(simd, tile, shift, rank, scratch)))
            }
            _ => None,
        };
        for z in (0..layout.outputs[Z]).step_by(GROUP_DEPTH) {
            for x in (0..layout.outputs[X] + row - lanes).step_by(lanes) {
                dispatch!(isa, simd => self.advance(simd, tile, [x, z], variation.independent, bytes));
                if let Some(x) = (x + lanes).checked_sub(row) {
                    let planes =
                        StripPlanes { bytes, row, pitch, window, variation, key_bits, leading };
                    dispatch!(isa, simd => planes.answer_all(simd, layout, [x, z], ranks, answers));
                }
            }
        }
    }

    /// Moves the strip on by a vector, so that it ends with the keys from column `x` and slice `z`.
    #[inline(always)]
    fn advance<S: Simd, K: Word>(
        &self,
        simd: S,
        tile: &Keys<K>,
        [x, z]: [usize; 2],
        wanted: u64,
        into: &mut [u8],
    ) {
        let (lanes, padded) = (S::u8s::LEN, tile.layout.padded);
        let (row, shift) = (row_bytes(tile.layout.window, lanes), shift_pitch(&tile.layout, lanes));
        let (area, slices) = (padded[X] * padded[Y], padded[Z] - z);
        if x > 0 && row > lanes {
            into.copy_within(lanes..wanted.count_ones() as usize * self.depth * shift + lanes, 0);
        }
        let mut groups: [Planes<S>; 2] = [[[filled(simd, false); 8]; 8]; 2];
        for y in 0..padded[Y] {
            let [mut earlier, mut later] = groups.each_mut();
            for group in 0..=(self.depth - 1).div_ceil(GROUP_DEPTH) {
                let first_slice = group * GROUP_DEPTH;
                if first_slice < slices {
                    to_planes(
                        simd,
                        &tile.keys[(z + first_slice) * area + y * padded[X] + x..],
                        area,
                        slices - first_slice,
                        wanted,
                        later,
                    );
                }
                // Write each copy whose last slice is in this group. The copy's first slices are in
                // the group before.
                for offset in
                    first_slice.saturating_sub(GROUP_DEPTH - 1)..self.depth.min(first_slice + 1)
                {
                    let from_earlier = (first_slice - offset) as u32;
                    let later_part = every_byte(simd, 0xff << from_earlier);
                    let (mut bits, mut at) = (wanted, offset * shift + (y + 1) * row - lanes);
                    while bits != 0 {
                        let bit = bits.trailing_zeros() as usize;
                        let (low, high) = (
                            earlier.as_flattened()[bit] >> (8 - from_earlier),
                            later.as_flattened()[bit] << from_earlier,
                        );
                        ((low & !later_part) | (high & later_part))
                            .to_bytes()
                            .store_slice(&mut into[at..][..lanes]);
                        (bits, at) = (bits & (bits - 1), at + shift * self.depth);
                    }
                }
                std::mem::swap(&mut earlier, &mut later);
            }
        }
    }
}

impl StripPlanes<'_> {
    #[inline(always)]
    fn answer_all<S: Simd, K: Word>(
        &self,
        simd: S,
        layout: &TileLayout,
        [x, z]: [usize; 2],
        ranks: Ranks,
        answers: &mut [K],
    ) {
        let (places, outputs) = (layout.places(), layout.outputs);

        let mut alive = vec![filled(simd, true); self.window.cells()];
        let mut answer: Planes<S> = [[filled(simd, false); 8]; 8];
        let greatest_rank = match ranks {
            Ranks::Same(rank) => rank,
            Ranks::Each(_) => self.window.cells() - 1,
        };
        let decide = match greatest_rank {
            0..16 => Self::decide::<S, 4>,
            16..256 => Self::decide::<S, 8>,
            _ => Self::decide::<S, 12>,
        };
        for y in 0..outputs[Y] {
            let place = places.at(y, z) + x;
            let starts = [y * self.row, place, places.plane];
            decide(self, simd, ranks, starts, &mut alive, answer.as_flattened_mut());
            from_planes(simd, &mut answer, &mut answers[place..], places.plane);
        }
    }

    /// Finds the bit planes of the answers for the vector of outputs whose windows start at
    /// `start`.
    #[inline(never)]
    fn decide<S: Simd, const DIGITS: usize>(
        &self,
        simd: S,
        ranks: Ranks,
        [start, place, rank_pitch]: [usize; 3],
        alive: &mut [Bits<S>],
        answer: &mut [Bits<S>],
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let Variation { first_key, varying, independent } = self.variation;
                let mut rank = inverted_ranks::<S, DIGITS>(simd, ranks, place, rank_pitch);
                let mut candidates = Candidates::new(simd, self.bytes, self.window, alive);
                let mut plane = independent.count_ones() as usize * self.pitch + start;
                let mut undecided = self.key_bits;
                if let Some(leading) = self.leading {
                    let ranks = byte_planes(simd, &leading.ranks[place..], rank_pitch);
                    for digit in 0..DIGITS.min(8) {
                        rank[digit] = !ranks[digit];
                    }
                    let bits = byte_planes(simd, &leading.bits[place..], rank_pitch);
                    undecided = leading.shift;
                    for (bit, plane) in
                        answer[..self.key_bits].iter_mut().enumerate().skip(undecided)
                    {
                        *plane = filled(simd, (first_key >> bit) & 1 == 1);
                    }
                    let mut known = [(0, bits[0]); leading::BITS];
                    for bit in (0..leading::BITS).rev() {
                        answer[undecided + bit] = bits[bit];
                        // The highest bit always has a plane. A bit without a plane adds no
                        // information, so it repeats the bit above.
                        known[bit] = if (independent >> (undecided + bit)) & 1 == 1 {
                            plane -= self.pitch;
                            (plane, !bits[bit])
                        } else {
                            known[bit + 1]
                        };
                    }
                    candidates.start_from(known);
                }
                for bit in (0..undecided).rev() {
                    let first = filled(simd, (first_key >> bit) & 1 == 1);
                    answer[bit] = if (independent >> bit) & 1 == 1 {
                        plane -= self.pitch;
                        candidates.decide_bit(plane, &mut rank)
                    } else if (varying >> bit) & 1 == 1 {
                        first ^ answer[bit + 1] ^ filled(simd, (first_key >> (bit + 1)) & 1 == 1)
                    } else {
                        first
                    };
                }
            },
        )
    }
}
