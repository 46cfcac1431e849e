//! Chooses the levels, which are the keys that divide a tile's keys into buckets. It also labels
//! each voxel with its bucket.

use crate::{
    backend::cpu::{
        rank::{at_least, bounds::scattered},
        simd::{InstructionSet, dispatch},
    },
    volume::Word,
};

pub const MOST_BUCKETS: usize = 1024;
/// Counting this many levels takes about as long as sorting and searching buckets.
const MOST_SINGLE_KEYS: u64 = 512;
const SAMPLES_PER_BUCKET: usize = 8;
const MOST_CELLS: usize = 1 << 14;

/// The memory of the tables that have an entry for each bucket, here and in the search.
pub const fn table_bytes(key_bytes: usize) -> usize {
    MOST_BUCKETS * ((SAMPLES_PER_BUCKET + 2) * key_bytes + 32) + 4 * MOST_CELLS
}

fn quantile<K: Word>(sorted: &[K], share: f64) -> K {
    sorted[(share * (sorted.len() - 1) as f64) as usize]
}

/// The range that holds nearly all of a sorted sample.
fn bulk<K: Word>(sorted: &[K]) -> [u64; 2] {
    [0.02, 0.98].map(|share| quantile(sorted, share).into())
}

/// Whether nearly all keys of a sorted sample can have a bucket of their own.
pub fn lie_close<K: Word>(sorted: &[K]) -> bool {
    let [low, high] = bulk(sorted);
    high - low <= MOST_SINGLE_KEYS
}

#[derive(Default)]
pub struct Levels<K> {
    /// The greatest key of each bucket, ascending. The last is `K::MAX`.
    pub tops: Vec<K>,
    /// For each bucket, whether more than one key belongs in it.
    pub has_several: Vec<bool>,
    /// Each voxel's bucket.
    pub labels: Vec<u16>,
    sample: Vec<K>,
    /// A table that divides the keys into equal ranges, and gives the bucket of each range's first
    /// key.
    cells: Vec<u16>,
}

impl<K: Word> Levels<K> {
    /// Gives each key its own bucket if most keys lie close together. Otherwise it makes about
    /// `buckets` buckets of equal size. The choice changes the speed, and never the result.
    pub fn choose(&mut self, isa: InstructionSet, keys: &[K], buckets: usize) {
        let places = scattered(keys.len()).take(buckets.min(MOST_BUCKETS) * SAMPLES_PER_BUCKET);
        self.sample.clear();
        self.sample.extend(places.map(|place| keys[place]));
        self.sample.sort_unstable();
        self.tops.clear();
        at_least(&mut self.labels, keys.len());
        self.labels.truncate(keys.len());

        if lie_close(&self.sample) {
            let [low, high] = bulk(&self.sample);
            let least = low.midpoint(high).saturating_sub(MOST_BUCKETS as u64 / 2);
            let greatest = least.saturating_add(MOST_BUCKETS as u64 - 1).min(K::MAX.into());
            self.tops.extend((least..greatest).map(K::truncate).chain([K::MAX]));
            let (least, greatest) = (K::truncate(least), K::truncate(greatest));
            dispatch!(isa, _ => for (label, &key) in self.labels.iter_mut().zip(keys) {
                *label = (key.max(least).min(greatest).into() as u16).wrapping_sub(least.into() as u16);
            });
        } else {
            self.take_quantiles();
            dispatch!(isa, _ => self.label(keys));
        }
        self.has_several.clear();
        self.has_several.push(self.tops[0] != K::default());
        self.has_several
            .extend(self.tops.windows(2).map(|pair| pair[1].into() - pair[0].into() > 1));
    }

    /// The bucket that holds about this quantile of the tile.
    pub fn bucket_near(&self, share: f64) -> usize {
        let key = quantile(&self.sample, share);
        self.tops.partition_point(|&top| top < key)
    }

    fn take_quantiles(&mut self) {
        let mut quantiles =
            self.sample.iter().copied().step_by(SAMPLES_PER_BUCKET).skip(1).peekable();
        while let Some(key) = quantiles.next() {
            // A key that is common enough to fill a bucket gets its own, which then needs no
            // search.
            let is_common = quantiles.peek() == Some(&key);
            let top = K::truncate(key.into().saturating_sub(is_common.into()));
            if self.tops.last().is_none_or(|&last| last < top) && top < K::MAX {
                self.tops.push(top);
            }
        }
        self.tops.push(K::MAX);
    }

    #[inline(always)]
    fn label(&mut self, keys: &[K]) {
        let tops = &self.tops[..];
        let (least, greatest) = (tops[0], tops[tops.len().saturating_sub(2)]);
        let span = greatest.into() - least.into();
        let most_cells = (keys.len() / 8).clamp(2, MOST_CELLS);
        let shift = (u64::BITS - span.leading_zeros()).saturating_sub(most_cells.ilog2());
        let cell =
            |key: K| ((key.max(least).min(greatest).into() - least.into()) >> shift) as usize;
        self.cells.clear();
        for (bucket, &top) in tops.iter().enumerate() {
            self.cells.resize(cell(top) + 1, bucket as u16);
        }
        let cells = &self.cells[..];
        for (labels, keys) in self.labels.chunks_mut(1024).zip(keys.chunks(1024)) {
            // This loop is separate from the look-ups, so that it is vectorised.
            labels.iter_mut().zip(keys).for_each(|(label, &key)| *label = cell(key) as u16);
            for (label, &key) in labels.iter_mut().zip(keys) {
                let mut bucket = usize::from(cells[usize::from(*label)]);
                bucket += usize::from(tops[bucket] < key);
                if tops[bucket] < key {
                    bucket = tops.partition_point(|&top| top < key);
                }
                *label = bucket as u16;
            }
        }
    }
}
