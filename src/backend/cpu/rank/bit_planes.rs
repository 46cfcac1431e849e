//! Bit-sliced radix selection. It decides the answers one bit at a time from the top: count the
//! candidates that have a 0 there, compare the count with the rank, and drop those that disagree.
//! Each bit of a vector belongs to another output.

use fearless_simd::prelude::*;

use super::{
    GROUP_DEPTH, Keys, Ranks,
    candidates::{Candidates, Window},
    layout::Layout,
    transpose::{Bits, Planes, every_byte, filled, from_planes, inverted_ranks, to_planes},
};
use crate::{
    backend::cpu::simd::{Aligned, LINE, Level, dispatch, row_pitch},
    graph::footprint::Footprint,
    volume::{Extent, Word, X, Y, Z, voxel_count},
};

/// As many as the counters have digits for.
pub const MOST_CELLS: usize = 1 << 12;

pub fn nanoseconds_per_voxel(footprint: &Footprint, key_bytes: usize) -> f64 {
    let halo = 1.0 + footprint.size()[X] as f64 / 256.0;
    key_bytes as f64 * (1.2 + 0.037 * halo * footprint.count() as f64)
}

/// Roughly the vectors that a tile counts and copies, for each bit and column.
pub fn work(layout: &Layout, cells: usize) -> usize {
    let Layout { window, outputs, padded, .. } = *layout;
    outputs[Z].div_ceil(GROUP_DEPTH) * (outputs[Y] * (cells + 8) + padded[Y] * window[Z])
}

pub fn tile_shape(window: Extent, bits: usize) -> Extent {
    // A tile's bit planes should fill about half of a common level 2 cache.
    const PLANE_BYTES: usize = 400 << 10;
    const WIDTH: usize = 256;
    let padded_rows = PLANE_BYTES / (bits * window[Z] * (WIDTH + window[X]));
    [WIDTH, if padded_rows >= 32 + window[Y] { 32 } else { 16 }, GROUP_DEPTH]
}

pub fn scratch_bytes(layout: &Layout, bits: usize) -> usize {
    let Layout { window, padded, .. } = *layout;
    bits * window[Z] * shift_pitch(padded) + (LINE + 4) * voxel_count(window).min(MOST_CELLS)
}

/// The bytes between the copies of a bit plane. There is one for each z offset of the window,
/// shifted by that many slices, so the inner loop needs no bit shifts.
fn shift_pitch(padded: Extent) -> usize {
    row_pitch::<u8>(padded[X] * padded[Y] + LINE)
}

pub struct BitPlanes {
    cells: Vec<Extent>,
    depth: usize,
    /// The width of every row, if the window is a box.
    row_width: Option<usize>,
}

#[derive(Default)]
pub struct Scratch {
    planes: Option<Aligned<u8>>,
    offsets: Vec<u32>,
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
        Self {
            first_key: keys[0].into(),
            varying: varying.into(),
            independent: (varying & unlike_above).into(),
        }
    }
}

/// The bit planes of a tile's independent bits, lowest first, `pitch` apart.
struct TilePlanes<'a> {
    bytes: &'a [u8],
    pitch: usize,
    window: Window<'a>,
    variation: Variation,
    key_bits: usize,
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
        level: Level,
        tile: &Keys<K>,
        ranks: Ranks,
        scratch: &mut Scratch,
        answers: &mut [K],
    ) {
        let Layout { padded, outputs, .. } = tile.layout;
        let variation = dispatch!(level, _ => Variation::of(&tile.keys[..voxel_count(padded)]));
        let (shift, key_bits) = (shift_pitch(padded), 8 * size_of::<K>());
        let pitch = shift * self.depth;
        scratch.planes.take_if(|planes| planes.len() < key_bits * pitch);
        let bytes = scratch.planes.get_or_insert_with(|| Aligned::new(key_bits * pitch));

        scratch.offsets.clear();
        scratch
            .offsets
            .extend(self.cells.iter().map(|&[x, y, z]| (z * shift + y * padded[X] + x) as u32));
        let window = Window::new(&scratch.offsets, self.row_width);
        for z in (0..outputs[Z]).step_by(GROUP_DEPTH) {
            let mut group = Keys { keys: &tile.keys[z * padded[X] * padded[Y]..], ..*tile };
            group.layout.padded[Z] -= z;
            dispatch!(level, simd => self.transpose(simd, &group, variation.independent, bytes));
            let planes = TilePlanes { bytes, pitch, window, variation, key_bits };
            dispatch!(level, simd => planes.answer_all(simd, &tile.layout, z, ranks, answers));
        }
    }

    #[inline(always)]
    fn transpose<S: Simd, K: Word>(&self, simd: S, tile: &Keys<K>, wanted: u64, into: &mut [u8]) {
        let padded = tile.layout.padded;
        let (lanes, area, shift) = (S::u8s::LEN, padded[X] * padded[Y], shift_pitch(padded));
        let mut groups: [Planes<S>; 2] = [[[filled(simd, false); 8]; 8]; 2];
        for place in (0..area).step_by(lanes) {
            let [mut earlier, mut later] = groups.each_mut();
            for group in 0..=(self.depth - 1).div_ceil(GROUP_DEPTH) {
                let first_slice = group * GROUP_DEPTH;
                if first_slice < padded[Z] {
                    to_planes(
                        simd,
                        &tile.keys[first_slice * area + place..],
                        area,
                        padded[Z] - first_slice,
                        wanted,
                        later,
                    );
                }
                // Write each copy whose last slice is in this group; its first slices are in the
                // one before.
                for offset in
                    first_slice.saturating_sub(GROUP_DEPTH - 1)..self.depth.min(first_slice + 1)
                {
                    let from_earlier = (first_slice - offset) as u32;
                    let later_part = every_byte(simd, 0xff << from_earlier);
                    let (mut bits, mut at) = (wanted, offset * shift + place);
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

impl TilePlanes<'_> {
    #[inline(always)]
    fn answer_all<S: Simd, K: Word>(
        &self,
        simd: S,
        layout: &Layout,
        z: usize,
        ranks: Ranks,
        answers: &mut [K],
    ) {
        let (places, outputs) = (layout.places(), layout.outputs);
        let start = places.at(0, z);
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
        for place in (0..places.at(outputs[Y] - 1, 0) + outputs[X]).step_by(S::u8s::LEN) {
            decide(
                self,
                simd,
                ranks,
                [place, start + place, places.plane],
                &mut alive,
                answer.as_flattened_mut(),
            );
            from_planes(simd, &mut answer, &mut answers[start + place..], places.plane);
        }
    }

    /// Finds the bit planes of the answers for the vector of outputs that starts at `place`.
    #[inline(never)]
    fn decide<S: Simd, const DIGITS: usize>(
        &self,
        simd: S,
        ranks: Ranks,
        [place, rank_place, rank_pitch]: [usize; 3],
        alive: &mut [Bits<S>],
        answer: &mut [Bits<S>],
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let Variation { first_key, varying, independent } = self.variation;
                let mut rank = inverted_ranks::<S, DIGITS>(simd, ranks, rank_place, rank_pitch);
                let mut candidates = Candidates::new(simd, self.bytes, self.window, alive);
                let mut plane = independent.count_ones() as usize * self.pitch + place;
                for bit in (0..self.key_bits).rev() {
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
