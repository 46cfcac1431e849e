//! Finds the answers inside buckets of several keys. A bucket's voxels are sorted, and each gets
//! one bit of a mask. The voxels in a window are then the AND of one mask for each axis, and a
//! popcount skips 64 of them at a time.

use super::{levels::Levels, sums::Found};
use crate::{
    backend::cpu::{
        rank::{
            Keys, at_least,
            layout::{Places, TileLayout},
            sort::{Voxel, sort, to_starts},
        },
        simd::{InstructionSet, dispatch},
        tiles::rows,
    },
    volume::{Extent, Word, X, Y, Z, voxel_count},
};

/// Masks are built for at most this many voxels at once. Few buckets have more.
const PIECE: usize = 1 << 14;
const AXIS_BITS: usize = 10;
/// The words of a mask that are counted in one turn of a loop.
const BLOCK: usize = 4;
type Block = [u64; BLOCK];

pub fn scratch_bytes(padded: Extent, outputs: Extent, key_bytes: usize) -> usize {
    let (voxels, voxel_bytes) = (voxel_count(padded), key_bytes + size_of::<u32>());
    // The layout may swap y and z, so the masks of both axes are sized for the longer one.
    let (piece, masks) = (voxels.min(PIECE), padded[X] + 2 * padded[Y].max(padded[Z]) + 3);
    (voxels + 1 + piece) * voxel_bytes
        + voxel_count(outputs) * size_of::<Search>()
        + masks * (piece / 8 + size_of::<Block>())
}

#[derive(Default)]
pub struct Scratch<K: Copy> {
    voxels: Vec<Voxel<K>>,
    spare: Vec<Voxel<K>>,
    searches: Vec<Search>,
    masks: Masks,
}

/// An output, and how many more of its window's voxels come before its answer.
#[derive(Clone, Copy, Default)]
struct Search {
    position: u32,
    skip: u32,
}

fn packed([x, y, z]: Extent) -> u32 {
    (x | (y << AXIS_BITS) | (z << (2 * AXIS_BITS))) as u32
}

#[inline(always)]
fn unpacked(position: u32) -> Extent {
    let along = |axis: usize| (position as usize >> (axis * AXIS_BITS)) % (1 << AXIS_BITS);
    [along(X), along(Y), along(Z)]
}

pub fn finish<K: Word>(
    isa: InstructionSet,
    tile: &Keys<K>,
    levels: &Levels<K>,
    found: &Found,
    scratch: &mut Scratch<K>,
    answers: &mut [K],
) {
    let (places, width) = (tile.layout.places(), tile.layout.outputs[X]);
    let has_several = &levels.has_several[..];
    let output_rows = || rows(tile.layout.outputs).zip(found.bucket_sides.chunks(width));
    let [least, greatest] = found.bucket_range(isa);
    if !has_several[least..=greatest].contains(&true) {
        // These buckets hold consecutive keys.
        let base = levels.tops[least].into().wrapping_sub(least as u64);
        return dispatch!(isa, _ => for ((y, z), bucket_sides) in output_rows() {
            for (answer, &side) in answers[places.at(y, z)..].iter_mut().zip(bucket_sides) {
                *answer = K::truncate(base.wrapping_add(u64::from(side / 2)));
            }
        });
    }
    for ((y, z), bucket_sides) in output_rows() {
        for (answer, &side) in answers[places.at(y, z)..].iter_mut().zip(bucket_sides) {
            *answer = levels.tops[usize::from(side / 2)];
        }
    }

    let Scratch { voxels, spare, searches, masks } = scratch;
    let search_bounds = list_searches(tile.layout.outputs, found, levels.tops.len(), searches);
    let is_needed =
        |it: usize| has_several[it] && search_bounds[2 * it] < search_bounds[2 * it + 2];
    let voxel_bounds = list_voxels(tile, levels, is_needed, voxels);
    for bucket in (0..levels.tops.len()).filter(|&bucket| is_needed(bucket)) {
        let voxels = &mut voxels[voxel_bounds[bucket] as usize..voxel_bounds[bucket + 1] as usize];
        let sorted = if voxels.len() <= PIECE {
            let count = voxels.len();
            let [sorted, _] = sort([voxels, at_least(spare, count)], count);
            sorted
        } else {
            voxels.sort_unstable_by_key(|voxel| voxel.key);
            voxels
        };
        let (pieces, mut masked) = (sorted.len().div_ceil(PIECE), None);
        for (end, from_top) in [(2 * bucket, false), (2 * bucket + 1, true)] {
            let mut open =
                &mut searches[search_bounds[end] as usize..search_bounds[end + 1] as usize];
            for number in (0..pieces).map(|it| if from_top { pieces - 1 - it } else { it }) {
                if open.is_empty() {
                    break;
                }
                let piece = &sorted[number * PIECE..sorted.len().min((number + 1) * PIECE)];
                if masked.replace(number) != Some(number) {
                    dispatch!(isa, _ => masks.build(&tile.layout, piece));
                }
                let left = dispatch!(isa, _ => match from_top {
                    true => masks.search::<K, true>(piece, open, places, answers),
                    false => masks.search::<K, false>(piece, open, places, answers),
                });
                open = &mut open[..left];
            }
        }
    }
}

/// Groups the outputs by their bucket, and by the side of it that their search starts from. Returns
/// the groups' bounds.
fn list_searches(
    outputs: Extent,
    found: &Found,
    buckets: usize,
    into: &mut Vec<Search>,
) -> Vec<u32> {
    let mut bounds = vec![0; 2 * buckets + 1];
    let next = &mut bounds[1..];
    found.bucket_sides.iter().for_each(|&side| next[usize::from(side)] += 1);
    let searches = at_least(into, to_starts(next));
    let found_rows = found.bucket_sides.chunks(outputs[X]).zip(found.skips.chunks(outputs[X]));
    for ((y, z), (sides, skips)) in rows(outputs).zip(found_rows) {
        for (position, (&side, &skip)) in (packed([0, y, z])..).zip(sides.iter().zip(skips)) {
            let next = &mut next[usize::from(side)];
            searches[*next as usize] = Search { position, skip };
            *next += 1;
        }
    }
    bounds
}

/// Groups the voxels of the needed buckets. Returns the buckets' bounds.
fn list_voxels<K: Word>(
    tile: &Keys<K>,
    levels: &Levels<K>,
    is_needed: impl Fn(usize) -> bool,
    into: &mut Vec<Voxel<K>>,
) -> Vec<u32> {
    let mut bounds = vec![0; levels.tops.len() + 1];
    levels.labels.iter().for_each(|&label| bounds[usize::from(label)] += 1);
    (0..levels.tops.len()).filter(|&it| !is_needed(it)).for_each(|it| bounds[it] = 0);
    let total = to_starts(&mut bounds);
    // The other voxels all go to one spare place, as a branch would often be mispredicted.
    let cursor = |it: usize| if is_needed(it) { (bounds[it], 1) } else { (total as u32, 0) };
    let mut cursors = Vec::from_iter((0..levels.tops.len()).map(cursor));
    let voxels = at_least(into, total + 1);
    let tile_rows =
        levels.labels.chunks(tile.layout.padded[X]).zip(tile.keys.chunks(tile.layout.padded[X]));
    for ((y, z), (labels, keys)) in rows(tile.layout.padded).zip(tile_rows) {
        for (position, (&label, &key)) in (packed([0, y, z])..).zip(labels.iter().zip(keys)) {
            let (next, stride) = &mut cursors[usize::from(label)];
            voxels[*next as usize] = Voxel { key, position };
            *next += *stride;
        }
    }
    bounds
}

/// For each axis and each output coordinate, the voxels of a piece that its windows span.
#[derive(Default)]
struct Masks {
    axes: [Vec<Block>; 3],
    blocks: usize,
}

impl Masks {
    #[inline(always)]
    fn build<K: Word>(&mut self, layout: &TileLayout, piece: &[Voxel<K>]) {
        self.blocks = piece.len().div_ceil(64 * BLOCK);
        let words = self.blocks * BLOCK;
        for axis in [X, Y, Z] {
            let (padded, outputs) = (layout.padded[axis], layout.outputs[axis]);
            let masks =
                at_least(&mut self.axes[axis], (padded + 1) * self.blocks).as_flattened_mut();
            masks.fill(0);
            for (word, voxels) in piece.chunks(64).enumerate() {
                let (column, mut bit) = (&mut masks[words + word..], 1u64);
                for voxel in voxels {
                    column[unpacked(voxel.position)[axis] * words] |= bit;
                    bit <<= 1;
                }
            }
            // First, each mask gets all voxels before its coordinate. The span of a window is then
            // the difference of two masks.
            for coordinate in 1..padded {
                let (before, mask) = masks[coordinate * words..].split_at_mut(words);
                mask.iter_mut().zip(before).for_each(|(mask, before)| *mask |= *before);
            }
            for coordinate in 0..outputs {
                let (mask, past) =
                    masks[coordinate * words..].split_at_mut((padded + 1 - outputs) * words);
                mask[..words].iter_mut().zip(past).for_each(|(mask, past)| *mask ^= *past);
            }
        }
    }

    /// Writes the answers that lie in the piece. Moves the other searches to the front, and returns
    /// their number.
    #[inline(always)]
    fn search<K: Word, const FROM_TOP: bool>(
        &self,
        piece: &[Voxel<K>],
        searches: &mut [Search],
        places: Places,
        answers: &mut [K],
    ) -> usize {
        let (blocks, mut left) = (self.blocks, 0);
        let [along_x, along_y, along_z] = [&self.axes[X][..], &self.axes[Y], &self.axes[Z]];
        'searches: for number in 0..searches.len() {
            let Search { position, mut skip } = searches[number];
            let [x, y, z] = unpacked(position);
            let (a, b, c) = (
                &along_x[x * blocks..][..blocks],
                &along_y[y * blocks..][..blocks],
                &along_z[z * blocks..][..blocks],
            );
            let (word, inside, skip) = 'found: {
                for step in 0..blocks {
                    let block = if FROM_TOP { blocks - 1 - step } else { step };
                    for step in 0..BLOCK {
                        let word = if FROM_TOP { BLOCK - 1 - step } else { step };
                        let inside = a[block][word] & b[block][word] & c[block][word];
                        let (rest, is_here) = skip.overflowing_sub(inside.count_ones());
                        if is_here {
                            break 'found (
                                BLOCK * block + word,
                                inside,
                                if FROM_TOP { !rest } else { skip },
                            );
                        }
                        skip = rest;
                    }
                }
                searches[left] = Search { position, skip };
                left += 1;
                continue 'searches;
            };
            answers[places.at(y, z) + x] = piece[64 * word + nth_set_bit(inside, skip)].key;
        }
        left
    }
}

/// The place of the set bit that has `skip` others below it, without a branch.
#[inline(always)]
fn nth_set_bit(word: u64, skip: u32) -> usize {
    const BYTES: u64 = u64::MAX / 0xff;
    static IN_BYTE: [[u8; 8]; 256] = {
        let (mut places, mut entry) = ([[0; 8]; 256], 0usize);
        while entry < 256 * 8 {
            let (byte, bit) = (entry / 8, entry % 8);
            if (byte >> bit) & 1 == 1 {
                places[byte][(byte % (1 << bit)).count_ones() as usize] = bit as u8;
            }
            entry += 1;
        }
        places
    };
    let pairs = word - ((word >> 1) & (0x55 * BYTES));
    let nibbles = (pairs & (0x33 * BYTES)) + ((pairs >> 2) & (0x33 * BYTES));
    // Each byte holds the number of set bits in it and in the bytes below.
    let totals = ((nibbles + (nibbles >> 4)) & (0x0f * BYTES)).wrapping_mul(BYTES);
    let passed = (totals + u64::from(127 - skip) * BYTES) & (0x80 * BYTES);
    let start = passed.trailing_zeros() & 56;
    let skip = u64::from(skip).wrapping_sub((totals << 8) >> start) % 8;
    start as usize + usize::from(IN_BYTE[usize::from((word >> start) as u8)][skip as usize])
}
