//! Finds the bucket of each answer. Three running sums, along z, y and x, count the voxels of a
//! window that lie under a level. Each byte of a vector counts for a different level.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::{
    backend::cpu::{
        rank::{Ranks, at_least, at_least_aligned, layout::TileLayout, transpose::byte_place},
        simd::{Aligned, InstructionSet, dispatch},
    },
    volume::{X, Y, Z, voxel_count},
};

// These flags tell whether answers may still lie below or above the levels counted so far.
const BELOW: u8 = 1;
const ABOVE: u8 = 2;

/// Where each output's answer lies, x fastest and without gaps.
#[derive(Default)]
pub struct Found {
    /// Twice the bucket, plus one if the answer is nearer to its top than to its bottom.
    pub bucket_sides: Vec<u16>,
    /// How many of the window's voxels lie between that side of the bucket and the answer.
    pub skips: Vec<u32>,
}

impl Found {
    /// The least and the greatest bucket that hold an answer.
    pub fn bucket_range(&self, isa: InstructionSet) -> [usize; 2] {
        dispatch!(isa, _ => {
            let (mut least, mut greatest) = (u16::MAX, 0);
            for &side in &self.bucket_sides {
                (least, greatest) = (least.min(side), greatest.max(side));
            }
            [usize::from(least / 2), usize::from(greatest / 2)]
        })
    }
}

#[derive(Default)]
pub struct Scratch {
    along_z: Aligned<u8>,
    /// `BELOW` and `ABOVE`, for each row of outputs.
    open: Vec<u8>,
}

pub struct Sums<'a> {
    pub labels: &'a [u16],
    /// For each bucket, whether it holds more than one key.
    pub has_several: &'a [bool],
    pub layout: TileLayout,
    pub ranks: Ranks<'a>,
}

impl Sums<'_> {
    /// Counts one vector of levels around the bucket `guess`. It goes on to higher or lower levels
    /// only while some answer lies there.
    pub fn find(
        &self,
        isa: InstructionSet,
        guess: usize,
        scratch: &mut Scratch,
        found: &mut Found,
    ) {
        dispatch!(isa, simd => self.find_with(simd, guess, scratch, found));
    }

    #[inline(always)]
    fn find_with<S: Simd>(&self, simd: S, guess: usize, scratch: &mut Scratch, found: &mut Found) {
        let bytes = self.layout.padded[X] * (self.layout.padded[Y] + 1) * S::u8s::LEN;
        let along_z = at_least_aligned(&mut scratch.along_z, bytes);
        let open = &mut scratch.open;
        open.clear();
        open.resize(self.layout.outputs[Y] * self.layout.outputs[Z], BELOW | ABOVE);
        at_least(&mut found.bucket_sides, voxel_count(self.layout.outputs));
        at_least(&mut found.skips, voxel_count(self.layout.outputs));
        found.bucket_sides.truncate(voxel_count(self.layout.outputs));

        let (window, cells) = (self.layout.window, voxel_count(self.layout.window));
        let greatest_difference = match self.ranks {
            Ranks::Same(rank) => rank.max(cells - rank),
            Ranks::Each(_) => cells,
        };
        // Past these limits, the sums along x need 32 bits, or a change of the sums along z no
        // longer fits a signed byte.
        let is_large = greatest_difference > i16::MAX as usize || window[Z] > i8::MAX as usize;
        let count = if is_large { Self::count::<S, true> } else { Self::count::<S, false> };
        // A bucket needs the levels at both of its ends.
        let stride = S::u8s::LEN - 1;
        let start =
            guess.saturating_sub(stride / 2).min(self.has_several.len().saturating_sub(stride));
        count(self, simd, start, BELOW | ABOVE, along_z, open, found);
        for side in [BELOW, ABOVE] {
            let mut first = start;
            while open.iter().any(|&open| open & side != 0) {
                first = if side == BELOW { first.saturating_sub(stride) } else { first + stride };
                count(self, simd, first, side, along_z, open, found);
            }
        }
    }

    /// Counts the voxels under each bucket from `first` on, for the rows that are open on `sides`.
    #[inline(never)]
    fn count<S: Simd, const LARGE: bool>(
        &self,
        simd: S,
        first: usize,
        sides: u8,
        along_z: &mut [u8],
        open: &mut [u8],
        found: &mut Found,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let (lanes, window, places) =
                    (S::u8s::LEN, self.layout.window, self.layout.places());
                let ([row, rows, _], [width, height, _]) =
                    (self.layout.padded, self.layout.outputs);
                let [ys, zs] = open_rows(open, height, sides);
                let needs_skips = self.has_several.iter().skip(first).take(lanes - 1).any(|&it| it);
                let mut tops = vec![0; width];
                let levels = S::i8s::from_fn(simd, |lane| lane as i8);
                let area = (ys.len() + window[Y] - 1) * row;
                let (mut entering, mut leaving) = (vec![0; area], vec![0; area]);
                let mut along_y = vec![[S::i16s::splat(simd, 0); 2]; row];
                // The first row of `along_z` stays empty, and stands for those before the tile.
                along_z[..row * lanes].fill(0);
                for z in zs.start..zs.end + window[Z] - 1 {
                    let (slices, has_outputs) = (z - zs.start, z + 1 >= zs.start + window[Z]);
                    let labels = |z: usize| &self.labels[(z * rows + ys.start) * row..][..area];
                    let sums = &mut along_z[row * lanes..][..area * lanes];
                    if slices == 0 {
                        sums.fill(0);
                    }
                    from_level(labels(z), first, &mut entering);
                    if !has_outputs {
                        for (sum, &label) in sums.chunks_exact_mut(lanes).zip(&entering) {
                            (S::u8s::from_slice(simd, sum) - under::<S>(label, levels))
                                .store_slice(sum);
                        }
                        continue;
                    }
                    if slices >= window[Z] {
                        from_level(labels(z - window[Z]), first, &mut leaving);
                    } else {
                        leaving.fill(i8::MAX);
                    }
                    along_y.fill([S::i16s::splat(simd, 0); 2]);
                    for (number, (entering, leaving)) in
                        (1..).zip(entering.chunks(row).zip(leaving.chunks(row)))
                    {
                        let (earlier, sums) = along_z.split_at_mut(number * row * lanes);
                        let old_sums = &earlier[number.saturating_sub(window[Y]) * row * lanes..];
                        slide::<S, LARGE>(
                            levels,
                            [entering, leaving],
                            sums,
                            old_sums,
                            &mut along_y,
                        );
                        if number < window[Y] {
                            continue;
                        }
                        let (y, z) = (ys.start + number - window[Y], z + 1 - window[Z]);
                        let number = z * height + y;
                        if open[number] & sides == 0 {
                            continue;
                        }
                        let bucket_sides = &mut found.bucket_sides[number * width..][..width];
                        let skips = &mut found.skips[number * width..][..width];
                        macro_rules! search {
                            ($rank:expr) => {
                                if needs_skips {
                                    search_row::<S, LARGE, true>(
                                        simd, &along_y, $rank, &mut tops, skips,
                                    )
                                } else {
                                    search_row::<S, LARGE, false>(
                                        simd, &along_y, $rank, &mut tops, skips,
                                    )
                                }
                            };
                        }
                        match self.ranks {
                            Ranks::Same(rank) => search!(|_| rank as u32),
                            Ranks::Each(ranks) => {
                                let ranks = &ranks[places.at(y, z)..][..width];
                                search!(|x| ranks[x])
                            }
                        }
                        let beyond = record::<S>(&tops, first, bucket_sides);
                        open[number] &= beyond | !sides;
                    }
                }
            },
        )
    }
}

/// The ranges of y and z that hold the rows that are open on `sides`.
fn open_rows(open: &[u8], height: usize, sides: u8) -> [Range<usize>; 2] {
    let (mut ys, mut zs) = (height..0, open.len()..0);
    let is_open = |open: &u8| open & sides != 0;
    for (z, open) in open.chunks(height).enumerate() {
        if let Some((first, last)) =
            open.iter().position(is_open).zip(open.iter().rposition(is_open))
        {
            (ys, zs) = (ys.start.min(first)..ys.end.max(last + 1), zs.start.min(z)..z + 1);
        }
    }
    [ys, zs]
}

/// The sums along z and y. The low and the high byte of each pair are kept in separate vectors,
/// which widens them without a shuffle.
type Column<S> = [<S as Simd>::i16s; 2];

/// Subtracts `first` from each label, and clamps the result to a byte.
#[inline(always)]
fn from_level(labels: &[u16], first: usize, into: &mut [i8]) {
    for (near, &label) in into.iter_mut().zip(labels) {
        *near = (label as i16 - first as i16).clamp(i8::MIN.into(), i8::MAX.into()) as i8;
    }
}

/// Minus one for each level that a voxel lies under.
#[inline(always)]
fn under<S: Simd>(label: i8, levels: S::i8s) -> S::u8s {
    let simd = levels.token();
    levels.simd_gt(label).select(S::i8s::splat(simd, -1), S::i8s::splat(simd, 0)).bitcast()
}

/// Moves a row of the sums along z on by a slice, and then the sums along y on by that row.
#[inline(always)]
fn slide<S: Simd, const LARGE: bool>(
    levels: S::i8s,
    [entering, leaving]: [&[i8]; 2],
    sums: &mut [u8],
    old_sums: &[u8],
    along_y: &mut [Column<S>],
) {
    let simd = levels.token();
    let sums = sums.chunks_exact_mut(S::u8s::LEN).zip(old_sums.chunks_exact(S::u8s::LEN));
    for (((sum, old), [low, high]), (&entering, &leaving)) in
        sums.zip(along_y).zip(entering.iter().zip(leaving))
    {
        let new = S::u8s::from_slice(simd, sum) - under::<S>(entering, levels)
            + under::<S>(leaving, levels);
        let old = S::u8s::from_slice(simd, old);
        new.store_slice(sum);
        if LARGE {
            let (new, old): (S::u16s, S::u16s) = (new.bitcast(), old.bitcast());
            *low += ((new & 0xff) - (old & 0xff)).bitcast::<S::i16s>();
            *high += ((new >> 8) - (old >> 8)).bitcast::<S::i16s>();
        } else {
            let change: S::i16s = (new - old).bitcast();
            *low += (change << 8) >> 8;
            *high += change >> 8;
        }
    }
}

/// Sums along x. Each output's entry in `tops` becomes twice the number of levels that its answer
/// does not lie under, plus one if its skip counts from the top of the bucket.
#[inline(always)]
fn search_row<S: Simd, const LARGE: bool, const SKIPS: bool>(
    simd: S,
    along_y: &[Column<S>],
    rank: impl Fn(usize) -> u32,
    tops: &mut [u8],
    skips: &mut [u32],
) {
    let (mut rests, mut last_rank) = (Rests::<S, LARGE>::new(simd), rank(0));
    rests.raise(last_rank);
    let (lead, entering) = along_y.split_at(along_y.len() - tops.len());
    for &column in lead {
        rests.enter(column);
    }
    for (x, ((&entering, &leaving), (top, skip))) in
        entering.iter().zip(along_y).zip(tops.iter_mut().zip(skips)).enumerate()
    {
        rests.enter(entering);
        rests.raise(rank(x).wrapping_sub(std::mem::replace(&mut last_rank, rank(x))));
        let level =
            (rests.signs(simd) | 1u64.unbounded_shl(S::u8s::LEN as u32)).trailing_zeros() as usize;
        *top = 2 * level as u8;
        if SKIPS && (1..S::u8s::LEN).contains(&level) {
            let stored = rests;
            let (below, above) = (stored.at(level - 1), !stored.at(level));
            *top += u8::from(above < below);
            *skip = below.min(above) as u32;
        }
        rests.leave(leaving);
    }
}

/// Records the answers that lie between two of the levels. Returns the sides on which the others
/// lie.
#[inline(always)]
fn record<S: Simd>(tops: &[u8], first: usize, bucket_sides: &mut [u16]) -> u8 {
    let mut beyond = 0;
    for (end, &top) in bucket_sides.iter_mut().zip(tops) {
        let side = (BELOW * u8::from(top == 0)) | (ABOVE * u8::from(top == 2 * S::u8s::LEN as u8));
        let kept = u16::from(side != 0).wrapping_neg();
        *end = (*end & kept) | ((2 * first as u16 + u16::from(top)).wrapping_sub(2) & !kept);
        beyond |= side;
    }
    beyond
}

/// For each level, a window's rank minus its count: in 32 bits if `LARGE`, else in 16. Part `n`
/// holds the levels that were byte `n` of each such integer.
#[derive(Clone, Copy)]
struct Rests<S: Simd, const LARGE: bool> {
    small: [S::i16s; 2],
    large: [S::i32s; 4],
}

impl<S: Simd, const LARGE: bool> Rests<S, LARGE> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self { small: [S::i16s::splat(simd, 0); 2], large: [S::i32s::splat(simd, 0); 4] }
    }

    #[inline(always)]
    fn widened([low, high]: Column<S>, part: usize) -> S::i32s {
        let pairs: S::u32s = if part.is_multiple_of(2) { low.bitcast() } else { high.bitcast() };
        if part < 2 { pairs & 0xffff } else { pairs >> 16 }.bitcast()
    }

    #[inline(always)]
    fn raise(&mut self, by: u32) {
        for part in 0..if LARGE { 4 } else { 2 } {
            if LARGE { self.large[part] += by as i32 } else { self.small[part] += by as i16 }
        }
    }

    #[inline(always)]
    fn enter(&mut self, column: Column<S>) {
        for part in 0..if LARGE { 4 } else { 2 } {
            if LARGE {
                self.large[part] -= Self::widened(column, part)
            } else {
                self.small[part] -= column[part]
            }
        }
    }

    #[inline(always)]
    fn leave(&mut self, column: Column<S>) {
        for part in 0..if LARGE { 4 } else { 2 } {
            if LARGE {
                self.large[part] += Self::widened(column, part)
            } else {
                self.small[part] += column[part]
            }
        }
    }

    /// A bit for each level whose count is greater than the rank.
    #[inline(always)]
    fn signs(&self, simd: S) -> u64 {
        let bytes: S::i8s = if LARGE {
            let mut bytes = S::i32s::splat(simd, 0);
            for (part, &rest) in (0..).zip(&self.large) {
                bytes |= (rest >> (24 - 8 * part)) & (0xff << (8 * part));
            }
            bytes.bitcast()
        } else {
            let (low, high): (S::u16s, S::u16s) =
                (self.small[0].bitcast(), self.small[1].bitcast());
            ((low >> 8) | (high & 0xff00)).bitcast()
        };
        bytes.simd_lt(0).to_bitmask()
    }

    #[inline(always)]
    fn at(&self, level: usize) -> i32 {
        let level = level % S::u8s::LEN;
        if LARGE {
            self.large[byte_place::<u32>(level % 4)].as_slice()[level / 4]
        } else {
            self.small[byte_place::<u16>(level % 2)].as_slice()[level / 2].into()
        }
    }
}
