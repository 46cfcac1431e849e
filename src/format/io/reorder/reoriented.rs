//! A source that flips and permutes the axes of another source.

use super::{Layout, Ranges, source::DecodedCopy};
use crate::{
    error::Result,
    volume::{Extent, ReadPlan, Region, Reorientation, Source, X, Y, Z, extent_of, whole},
};

pub struct Reoriented<'a> {
    source: Box<dyn Source + 'a>,
    /// The extent after the axes are permuted.
    extent: Extent,
    sample_bytes: usize,
    way: Reorientation,
    /// The number of the volume that was read last, and a permuted copy of it. Flips alone need no
    /// copy.
    copy: Option<(usize, DecodedCopy)>,
    /// The volumes that the read plan lists.
    volumes: Option<Vec<usize>>,
    cache_bytes: usize,
}

impl<'a> Reoriented<'a> {
    pub fn new(
        source: Box<dyn Source + 'a>,
        stored: Extent,
        sample_bytes: usize,
        way: Reorientation,
    ) -> Self {
        let extent = way.extent(stored);
        Self { source, extent, sample_bytes, way, copy: None, volumes: None, cache_bytes: 0 }
    }

    fn is_permuted(&self) -> bool {
        self.way.from != Reorientation::NONE.from
    }

    fn unflipped(&self, region: &Region) -> Region {
        [X, Y, Z].map(|axis| match self.way.flips[axis] {
            true => self.extent[axis] - region[axis].end..self.extent[axis] - region[axis].start,
            false => region[axis].clone(),
        })
    }

    fn permuted_copy(&mut self, volume: usize) -> Result<DecodedCopy> {
        let mut order = [X, Y, Z];
        order.sort_by_key(|&axis| self.way.from[axis]);
        let layout = Layout::new(self.extent.into(), order.into(), self.sample_bytes);
        let stored = |ranges: &Ranges| order.map(|axis| ranges[axis].clone());
        let (region, shape) = (stored(&whole(self.extent)), layout.buffer_shape());
        let (band, cache_bytes) = ([X, Y].map(|axis| shape[order[axis]]), self.cache_bytes / 2);
        self.source.prepare(&ReadPlan {
            region,
            band,
            is_in_order: true,
            cache_bytes,
            volumes: self.volumes.clone(),
        });
        DecodedCopy::new(&layout, layout.whole(), cache_bytes, |part, into| {
            self.source.read(volume, &stored(part), into)
        })
    }
}

impl Source for Reoriented<'_> {
    fn in_memory(&self, volume: usize) -> Option<&[u8]> {
        self.source.in_memory(volume).filter(|_| self.way == Reorientation::NONE)
    }

    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.copy.take_if(|(held, _)| *held != volume);
        if self.copy.is_none() && self.is_permuted() {
            self.copy = Some((volume, self.permuted_copy(volume)?));
        }
        let unflipped = self.unflipped(region);
        match &self.copy {
            Some((_, copy)) => copy.read(0, &unflipped, into)?,
            None => self.source.read(volume, &unflipped, into)?,
        }
        // Reversing a box flips all of its axes, reversing each plane y and x, and each row only x.
        // An odd number of reversals leaves the bytes of each sample backwards.
        let ([width, height, depth], [x, y, z]) = (extent_of(region), self.way.flips);
        for (reverses, samples) in
            [(z, width * height * depth), (y != z, width * height), (x != y, width), (x, 1)]
        {
            let bytes = samples * self.sample_bytes;
            if reverses && bytes > 1 {
                into.chunks_mut(bytes).for_each(<[u8]>::reverse);
            }
        }
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        (self.volumes, self.cache_bytes) = (plan.volumes.clone(), plan.cache_bytes);
        if !self.is_permuted() {
            let is_in_order = plan.is_in_order && !self.way.flips[Z];
            let region = self.unflipped(&plan.region);
            self.source.prepare(&ReadPlan { region, is_in_order, ..plan.clone() });
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}
