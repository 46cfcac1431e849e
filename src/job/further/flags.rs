//! A mask of any type, as one byte for each voxel.

use rayon::prelude::*;

use crate::{
    error::Result,
    format::{Header, pieces_of},
    ops::volumes::Reading,
    volume::{Extent, ReadPlan, Region, Source, X, Y, extent_of, voxel_count, whole},
};

/// The most bytes of stored samples that are converted at a time.
const BYTES_AT_ONCE: usize = 4 << 20;

/// A source that reads a stored mask, and gives 1 inside it and 0 outside.
pub struct Flags<'a> {
    source: Box<dyn Source + 'a>,
    reading: Reading,
}

impl<'a> Flags<'a> {
    pub fn new(source: Box<dyn Source + 'a>, header: &Header) -> Self {
        Self { source, reading: Reading::of(header) }
    }

    fn voxels_at_once(&self) -> usize {
        BYTES_AT_ONCE / self.reading.sample.bytes()
    }

    /// Whether no voxel is inside. Reading stops at the first voxel that is.
    pub fn is_empty(&mut self, extent: Extent) -> Result<bool> {
        let (region, at_once) = (whole(extent), self.voxels_at_once());
        let band = [extent[X], extent[Y]];
        self.prepare(&ReadPlan {
            region,
            band,
            is_in_order: true,
            cache_bytes: BYTES_AT_ONCE,
            volumes: None,
        });
        let mut flags = Vec::new();
        for piece in pieces_of(&whole(extent), at_once) {
            flags.resize(voxel_count(extent_of(&piece)), 0);
            self.read(0, &piece, &mut flags)?;
            if flags.contains(&1) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Source for Flags<'_> {
    fn read(&mut self, _volume: usize, region: &Region, mut into: &mut [u8]) -> Result<()> {
        let reading = self.reading;
        if reading.sample.bytes() == 1 && reading.scale.is_none() {
            self.source.read(0, region, into)?;
            into.iter_mut().for_each(|flag| *flag = 1.min(*flag));
            return Ok(());
        }
        let mut samples = Vec::new();
        for piece in pieces_of(region, self.voxels_at_once()) {
            let flags;
            (flags, into) = into.split_at_mut(voxel_count(extent_of(&piece)));
            samples.resize(flags.len() * reading.sample.bytes(), 0);
            self.source.read(0, &piece, &mut samples)?;
            // SPM marks the outside of a float mask with NaN.
            flags.par_iter_mut().enumerate().with_min_len(1 << 14).for_each(|(index, flag)| {
                *flag = u8::from(reading.value(&samples, index).abs() > 0.0);
            });
        }
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let (mut plan, at_once) = (plan.clone(), self.voxels_at_once());
        plan.band = [plan.band[X].min(at_once), plan.band[Y].min(at_once / plan.band[X]).max(1)];
        self.source.prepare(&plan);
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}
