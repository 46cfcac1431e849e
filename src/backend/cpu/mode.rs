//! The most frequent value of each window. A tile with few values counts each of them in all
//! windows at once, with vectors. Otherwise a histogram slides along each row.

use super::{
    padded::Centres,
    simd::{InstructionSet, dispatch},
    tiles::{Tile, TileKernel, rows, with_halo},
};
use crate::{
    backend::engine::Counts,
    graph::footprint::{Footprint, Run},
    volume::{Extent, KeyOrder, Word, X, Y, Z, voxel_count},
};

/// This many counts are added up in registers together.
const CHUNK: usize = 128;

/// Tiles are small, so that each holds few labels.
pub fn tile_shape(window: Extent) -> Extent {
    let flat = window[Z] == 1;
    let least = [48, if flat { 48 } else { 16 }, if flat { 1 } else { 8 }];
    [X, Y, Z].map(|axis| least[axis].max(window[axis]))
}

pub fn scratch_bytes(window: Extent, shape: Extent, key_bytes: usize) -> usize {
    (voxel_count(with_halo(shape, window)) + CHUNK) * (3 * key_bytes + 16)
        + 4 * voxel_count(window)
        + (4 << 16)
}

/// The additions for one label and voxel.
fn additions(footprint: &Footprint) -> usize {
    if footprint.is_cuboid() { footprint.size().iter().sum() } else { footprint.count() }
}

/// Returns two costs in nanoseconds per voxel: counting one label, and sliding a histogram.
pub fn nanoseconds(footprint: &Footprint) -> [f64; 2] {
    [0.3 + 0.025 * additions(footprint) as f64, 20.0 + 2.5 * footprint.runs().len() as f64]
}

pub struct ModeKernel<K> {
    pub isa: InstructionSet,
    pub footprint: Footprint,
    pub order: KeyOrder<K>,
}

/// The arrays have the layout of the padded tile. An output lies at the corner of its window.
#[derive(Default)]
pub struct Scratch<K> {
    keys: Vec<K>,
    /// 1 for a voxel that counts, else 0.
    valid: Vec<u16>,
    winners: Vec<K>,
    /// Twice the winner's count, plus 1 if the winner is the centre's label. A score under 2 means
    /// an empty window.
    scores: Vec<u16>,
    counts: [Vec<u16>; 2],
    labels: Vec<K>,
    bins: Vec<u32>,
    histogram: Vec<u32>,
}

/// Where the voxels of one tile lie in the scratch arrays.
struct ArrayLayout {
    pitches: Extent,
    outputs: Extent,
    /// The distance from an output to its centre voxel.
    centre: usize,
}

impl ArrayLayout {
    fn at(&self, [x, y, z]: Extent) -> usize {
        x + y * self.pitches[Y] + z * self.pitches[Z]
    }
}

impl<K: Word> ModeKernel<K> {
    /// A NaN to propagate gets the greatest key, and wins every window that holds it.
    fn is_spoilt(&self, key: K) -> bool {
        self.order.is_nan(self.order.raw(key))
    }

    fn gather(&self, tile: &Tile, Scratch { keys, valid, .. }: &mut Scratch<K>) {
        let (step, padded, source) = (tile.input.step, tile.padded_extent(), tile.padded_rows());
        keys.resize(voxel_count(padded), K::default());
        valid.clear();
        valid.resize(keys.len(), 1);
        let (may_exclude, fill) = (tile.may_exclude(), K::truncate(step.raw_fill()));
        let parts = keys.chunks_mut(padded[X]).zip(valid.chunks_mut(padded[X]));
        for ((y, z), (keys, valid)) in rows(padded).zip(parts) {
            source.read(y, z, fill, keys);
            if may_exclude {
                source.set_excluded(y, z, 0, valid);
            }
        }
        let (order, is_float, omits_nan) = (self.order, step.input.is_float(), step.omits_nan());
        dispatch!(self.isa, _ => for (key, valid) in keys.iter_mut().zip(valid.iter_mut()) {
            let is_nan = order.is_nan(*key);
            let is_zero = is_float & (*key & K::MAX.halved() == K::default());
            *valid &= u16::from(!(is_nan & omits_nan));
            let ordinary = order.key(if is_zero { K::default() } else { *key });
            *key = if *valid == 0 { K::default() } else if is_nan { K::MAX } else { ordinary };
        });
    }

    /// Lists the tile's distinct keys in ascending order. Returns false if there are so many that
    /// sliding costs less than counting them.
    fn finds_few_labels(&self, Scratch { keys, labels, .. }: &mut Scratch<K>) -> bool {
        let [each, sliding] = nanoseconds(&self.footprint);
        labels.clear();
        let mut floor = 0;
        while self.footprint.count() < usize::from(u16::MAX / 2)
            && each * (labels.len() as f64) < sliding
        {
            // Keys under the floor wrap around to the top.
            let past = |key: &K| K::truncate((*key).into().wrapping_sub(floor));
            let least = dispatch!(self.isa, _ => keys.iter().map(past).fold(K::MAX, K::min));
            let label = K::truncate(least.into().wrapping_add(floor));
            if labels.first() == Some(&label) {
                return true;
            }
            labels.push(label);
            floor = label.into().wrapping_add(1);
        }
        false
    }

    fn count_labels(&self, layout: &ArrayLayout, scratch: &mut Scratch<K>) {
        let Scratch { keys, valid, winners, scores, counts: [counts, next], labels, .. } = scratch;
        let along = |axis: usize| {
            (0..self.footprint.size()[axis]).map(|it| it * layout.pitches[axis]).collect()
        };
        let passes: Vec<Vec<usize>> = match self.footprint.is_cuboid() {
            true => [Z, Y, X].map(along).into(),
            false => vec![self.footprint.cells().map(|cell| layout.at(cell)).collect()],
        };
        [&mut *counts, next].into_iter().for_each(|it| it.resize(keys.len() + CHUNK, 0));
        for &label in &*labels {
            let weight = if self.is_spoilt(label) { u16::MAX } else { 2 };
            dispatch!(self.isa, _ => {
                for ((count, &key), &valid) in counts.iter_mut().zip(&*keys).zip(&*valid) {
                    *count = u16::from(key == label) & valid;
                }
                let mut length = keys.len();
                for offsets in &passes {
                    length -= offsets[offsets.len() - 1];
                    for start in (0..length).step_by(CHUNK) {
                        let mut sums = [0u16; CHUNK];
                        for offset in offsets {
                            let terms = &counts[start + offset..][..CHUNK];
                            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = sum.wrapping_add(*term));
                        }
                        next[start..][..CHUNK].copy_from_slice(&sums);
                    }
                    std::mem::swap(counts, next);
                }
                let candidates = counts.iter().zip(&keys[layout.centre..]);
                for ((best, winner), (&count, &own)) in scores.iter_mut().zip(winners.iter_mut()).zip(candidates) {
                    let weighted = if weight == 2 { count.wrapping_add(count) } else { count.min(1) * weight };
                    let score = weighted | u16::from(own == label);
                    *winner = if score > *best { label } else { *winner };
                    *best = score.max(*best);
                }
            });
        }
    }

    fn slide(&self, layout: &ArrayLayout, scratch: &mut Scratch<K>) {
        let Scratch { keys, valid, winners, scores, labels, bins, histogram, .. } = scratch;
        // Bin 0 takes the invalid voxels. Narrow keys are their own bins, and wide ones are ranked.
        let is_narrow = size_of::<K>() <= 2;
        if !is_narrow {
            labels.clone_from(keys);
            labels.sort_unstable();
            labels.dedup();
        }
        let rank = |key: K| {
            if is_narrow { key.into() as usize } else { labels.partition_point(|it| *it < key) }
        };
        let label = |bin: u32| {
            if is_narrow { K::truncate(u64::from(bin) - 1) } else { labels[bin as usize - 1] }
        };
        bins.clear();
        let bin_of = |(&key, &valid): (&K, &u16)| (rank(key) as u32 + 1) * u32::from(valid);
        bins.extend(keys.iter().zip(&*valid).map(bin_of));
        histogram.resize(rank(K::MAX) + 2, 0);
        let spoilt =
            labels.last().filter(|&&it| !is_narrow && self.is_spoilt(it)).map(|_| labels.len());

        let cells: Vec<u32> = self.footprint.cells().map(|cell| layout.at(cell) as u32).collect();
        let bounds_of = |run: &Run| [run.x.start, run.x.end].map(|x| layout.at([x, run.y, run.z]));
        let runs = Vec::from_iter(self.footprint.runs().iter().map(bounds_of));
        // The greater count wins, and then the lesser bin.
        let merit = |histogram: &[u32], bin: u32| {
            u64::from(histogram[bin as usize] * bin.min(1)) << 32 | u64::from(!bin)
        };
        for (y, z) in rows(layout.outputs) {
            let (first, mut best) = (layout.at([0, y, z]), u64::MAX);
            let window = |place: usize| cells.iter().map(move |&cell| place + cell as usize);
            window(first).for_each(|at| histogram[bins[at] as usize] += 1);
            let last = first + layout.outputs[X] - 1;
            for place in first..=last {
                if best == u64::MAX || merit(histogram, !best as u32) < best {
                    best = window(place).map(|at| merit(histogram, bins[at])).fold(0, u64::max);
                } else {
                    let entered =
                        runs.iter().map(|[_, end]| merit(histogram, bins[place - 1 + end]));
                    best = entered.fold(best, u64::max);
                }
                let own = bins[place + layout.centre];
                let bin = match spoilt.filter(|&bin| histogram[bin] > 0) {
                    Some(bin) => bin as u32,
                    None if merit(histogram, own) >> 32 == best >> 32 => own,
                    None => !best as u32,
                };
                if best >> 32 > 0 {
                    (winners[place], scores[place]) = (label(bin), 2);
                }
                for [start, end] in runs.iter().filter(|_| place < last) {
                    let (leaves, enters) = (bins[place + start], bins[place + end]);
                    histogram[leaves as usize] -= 1;
                    histogram[enters as usize] += 1;
                }
            }
            window(last).for_each(|at| histogram[bins[at] as usize] = 0);
        }
    }
}

impl<K: Word> TileKernel for ModeKernel<K> {
    type Scratch = Scratch<K>;

    fn scratch(&self) -> Scratch<K> {
        Scratch::default()
    }

    fn compute(&self, tile: &Tile, scratch: &mut Scratch<K>) -> Counts {
        let (step, [width, height, _]) = (tile.input.step, tile.padded_extent());
        let mut layout =
            ArrayLayout { pitches: [1, width, width * height], outputs: tile.extent, centre: 0 };
        layout.centre = layout.at(step.centre);
        self.gather(tile, scratch);
        let places = layout.at(tile.extent.map(|length| length - 1)) + 1;
        scratch.winners.resize(places, K::default());
        scratch.scores.clear();
        scratch.scores.resize(places, 0);
        match self.finds_few_labels(scratch) {
            true => self.count_labels(&layout, scratch),
            false => self.slide(&layout, scratch),
        }

        let mut centres = Centres::new(tile);
        for (y, z) in rows(tile.extent) {
            let first = layout.at([0, y, z]);
            let (winners, scores) = (&scratch.winners[first..], &scratch.scores[first..]);
            tile.write(y, z, |row| {
                let row: &mut [K] = bytemuck::cast_slice_mut(row);
                if self.order.write_samples(winners, K::default(), row) || step.may_omit() {
                    centres.read(y, z);
                    centres.fall_back(row, |x, sample| scores[x] < 2 || self.order.is_nan(sample));
                }
            });
        }
        Counts::default()
    }
}
