//! Replaces a voxel by its window's median where the two differ enough.

use crate::{
    graph::step::OutlierTest,
    volume::{KeyOrder, Word},
};

#[derive(Clone, Copy)]
pub struct OutlierRule<K> {
    pub order: KeyOrder<K>,
    pub is_float: bool,
    pub test: OutlierTest,
}

impl<K: Word> OutlierRule<K> {
    #[inline(always)]
    fn reaches_threshold(self, high: K, low: K) -> bool {
        let (single, double) = (|raw: u64| f32::from_bits(raw as u32), f64::from_bits);
        match size_of::<K>() {
            4 if self.is_float => {
                single(high.into()) - single(low.into()) >= single(self.test.threshold)
            }
            8 if self.is_float => {
                double(high.into()) - double(low.into()) >= double(self.test.threshold)
            }
            _ => {
                let (high, low) = (self.order.key(high), self.order.key(low));
                let difference = K::truncate(high.into().wrapping_sub(low.into()));
                (high >= low) & (difference >= K::truncate(self.test.threshold))
            }
        }
    }

    /// The raw sample to keep.
    #[inline(always)]
    pub fn apply(self, centre: K, median: K) -> K {
        let is_above = self.test.above & self.reaches_threshold(centre, median);
        let is_below = self.test.below & self.reaches_threshold(median, centre);
        if is_above | is_below | self.order.is_nan(centre) { median } else { centre }
    }

    /// Fills a row from the keys of its medians and centres. Returns how many voxels changed.
    #[inline(always)]
    pub fn write_row(self, medians: &[K], centres: &[K], row: &mut [K]) -> u64 {
        let mut changed = 0u16;
        for (sample, (&median, &centre)) in row.iter_mut().zip(medians.iter().zip(centres)) {
            let centre = self.order.raw(centre);
            *sample = self.apply(centre, self.order.raw(median));
            changed += u16::from(*sample != centre);
        }
        changed.into()
    }
}
