//! Counts the marked voxels in each window of a tile.

use fearless_simd::prelude::*;

use super::{
    at_least,
    layout::TileLayout,
    transpose::{byte_place, load_unchecked},
};
use crate::{
    backend::cpu::simd::{InstructionSet, LINE, dispatch},
    graph::footprint::Footprint,
    volume::{X, Y, Z, voxel_count},
};

/// A 0 or a 1 for each padded voxel. Counting turns them into prefix sums, which may wrap, as no
/// row of a window has more than 255 cells.
#[derive(Default)]
pub struct Marks(Vec<u8>);

impl Marks {
    /// Returns the marks, which the caller must overwrite.
    pub fn reset(&mut self, layout: &TileLayout) -> &mut [u8] {
        let voxels = voxel_count(layout.padded);
        at_least(&mut self.0, voxels + 2 * LINE)[voxels..].fill(0);
        self.0.truncate(voxels + 2 * LINE);
        &mut self.0[..voxels]
    }

    /// Adds each window's count to the place of its output. A lone slice counts for every slice of
    /// the footprint.
    pub fn count(
        &mut self,
        isa: InstructionSet,
        layout: &TileLayout,
        footprint: &Footprint,
        counts: &mut [u32],
    ) {
        self.accumulate();
        dispatch!(isa, simd => count_runs(simd, &self.0, layout, footprint, counts));
    }

    /// Like `count`, but for a box, where running sums are faster.
    pub fn count_in_box(&mut self, isa: InstructionSet, layout: &TileLayout, counts: &mut [u32]) {
        self.accumulate();
        let (TileLayout { padded, outputs, window, .. }, places) = (*layout, layout.places());
        let mut line = vec![0u32; outputs[X]];
        let mut add_slice = |z: usize, sign: u32, counts: &mut [u32]| {
            let row = |y: usize| {
                let sums = &self.0[(z * padded[Y] + y) * padded[X]..];
                sums[window[X]..]
                    .iter()
                    .zip(sums)
                    .map(|(end, start)| u32::from(end.wrapping_sub(*start)))
            };
            line.fill(0);
            dispatch!(isa, _ => for y in 0..padded[Y] {
                line.iter_mut().zip(row(y)).for_each(|(sum, entering)| *sum += entering);
                if let Some(y) = (y + 1).checked_sub(window[Y]) {
                    for ((count, sum), leaving) in counts[places.at(y, 0)..].iter_mut().zip(&mut line).zip(row(y)) {
                        *count = count.wrapping_add(sum.wrapping_mul(sign));
                        *sum -= leaving;
                    }
                }
            });
        };
        (0..window[Z]).for_each(|z| add_slice(z, 1, counts));
        for z in 1..outputs[Z] {
            counts.copy_within(places.at(0, z - 1)..places.at(0, z), places.at(0, z));
            add_slice(z - 1, u32::MAX, &mut counts[places.at(0, z)..]);
            add_slice(z - 1 + window[Z], 1, &mut counts[places.at(0, z)..]);
        }
    }

    /// Replaces each mark by the number of marks before it, eight at a time.
    fn accumulate(&mut self) {
        const BYTES: u64 = u64::MAX / 0xff;
        let mut total = 0u8;
        for bytes in self.0.as_chunks_mut().0 {
            let (within, before) =
                (u64::from_le_bytes(*bytes).wrapping_mul(BYTES), u64::from(total) * BYTES);
            *bytes = (((before & (0x7f * BYTES)) + (within << 8)) ^ (before & (0x80 * BYTES)))
                .to_le_bytes();
            total = total.wrapping_add((within >> 56) as u8);
        }
    }
}

#[inline(always)]
fn count_runs<S: Simd>(
    simd: S,
    sums: &[u8],
    layout: &TileLayout,
    footprint: &Footprint,
    counts: &mut [u32],
) {
    let (TileLayout { padded, outputs, .. }, places, lanes) =
        (*layout, layout.places(), S::u8s::LEN);
    let row = |y: usize, z: usize| (z * padded[Y] + y % padded[Y]) * padded[X];
    // The counts of 256 runs fit in 16 bits.
    for runs in footprint.runs().chunks(256) {
        let run_bounds = Vec::from_iter(
            runs.iter().map(|run| [run.x.start, run.x.end].map(|x| row(run.y, run.z) + x)),
        );
        let reach = run_bounds.iter().map(|[_, end]| end + lanes).max().unwrap_or(0);
        for z in 0..outputs[Z] {
            for y in 0..outputs[Y] {
                let counts = &mut counts[places.at(y, z)..][..outputs[X]];
                for (part, counts) in counts.chunks_mut(lanes).enumerate() {
                    let sums = &sums[row(y, z) + part * lanes..][..reach];
                    let (mut pairs, mut high) = (S::u16s::splat(simd, 0), S::u16s::splat(simd, 0));
                    for &[start, end] in &run_bounds {
                        // SAFETY: `sums` extends a vector past the end of every run.
                        let (start, end) = unsafe {
                            (load_unchecked(simd, sums, start), load_unchecked(simd, sums, end))
                        };
                        let marked: S::u16s = (end.to_bytes() - start.to_bytes()).bitcast();
                        (pairs, high) = (pairs + marked, high + (marked >> 8));
                    }
                    let halves = [pairs - (high << 8), high];
                    let (front, back) =
                        halves[byte_place::<u16>(0)].interleave(halves[byte_place::<u16>(1)]);
                    let mut marked = [0; LINE];
                    front.store_slice(&mut marked[..lanes / 2]);
                    back.store_slice(&mut marked[lanes / 2..lanes]);
                    counts
                        .iter_mut()
                        .zip(marked)
                        .for_each(|(count, marked)| *count += u32::from(marked));
                }
            }
        }
    }
}
