//! One volume of bytes with its axes flipped and permuted.

use super::{Layout, Ranges, source::DecodedCopy};
use crate::{
    error::Result,
    volume::{Extent, ReadPlan, Region, Reorientation, Source, X, Y, Z, extent_of, whole},
};

pub struct Reoriented<'a> {
    source: Box<dyn Source + 'a>,
    /// That of the result.
    extent: Extent,
    way: Reorientation,
    /// The permuted volume, made at the first read. Flips need no copy.
    copy: Option<DecodedCopy>,
    cache_bytes: usize,
}

impl<'a> Reoriented<'a> {
    pub fn new(source: Box<dyn Source + 'a>, stored: Extent, way: Reorientation) -> Self {
        Self { source, extent: way.extent(stored), way, copy: None, cache_bytes: 0 }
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

    fn permuted_copy(&mut self) -> Result<DecodedCopy> {
        let mut order = [X, Y, Z];
        order.sort_by_key(|&axis| self.way.from[axis]);
        let layout = Layout::new(self.extent.into(), order.into(), 1);
        let stored = |ranges: &Ranges| order.map(|axis| ranges[axis].clone());
        let (region, shape) = (stored(&whole(self.extent)), layout.buffer_shape());
        let (band, cache_bytes) = ([X, Y].map(|axis| shape[order[axis]]), self.cache_bytes / 2);
        self.source.prepare(&ReadPlan {
            region,
            band,
            is_in_order: true,
            cache_bytes,
            volumes: None,
        });
        DecodedCopy::new(&layout, layout.whole(), cache_bytes, |part, into| {
            self.source.read(0, &stored(part), into)
        })
    }
}

impl Source for Reoriented<'_> {
    fn read(&mut self, _volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        if self.copy.is_none() && self.is_permuted() {
            self.copy = Some(self.permuted_copy()?);
        }
        let unflipped = self.unflipped(region);
        match &self.copy {
            Some(copy) => copy.read(0, &unflipped, into)?,
            None => self.source.read(0, &unflipped, into)?,
        }
        // Reversing a box flips all of its axes, reversing each plane y and x, and each row only x.
        let ([width, height, depth], [x, y, z]) = (extent_of(region), self.way.flips);
        for (reverses, length) in
            [(z, width * height * depth), (y != z, width * height), (x != y, width)]
        {
            if reverses {
                into.chunks_mut(length.max(1)).for_each(<[u8]>::reverse);
            }
        }
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        self.cache_bytes = plan.cache_bytes;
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
