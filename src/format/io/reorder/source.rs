//! Reads regions of volumes from a decoder, in whatever order its array is stored.

use std::ops::Range;

use rayon::prelude::*;

use super::{Layout, Ranges, copy_samples, lengths, pieces_of, transpose::gather};
use crate::{
    error::Result,
    format::io::{
        codec::Decoder,
        limits,
        runs::PIECE,
        scratch::{ChunkCache, ScratchArray},
        unchanged::Watched,
    },
    volume::{ReadPlan, Region, Source, X, Y, Z, extent_of, voxel_count, whole},
};

/// If at most this many volumes are interleaved, the file is read once for each of them, and the
/// samples of that volume are picked out. More volumes are decoded into a copy.
const MOST_PICKED: usize = 4;

pub struct ReorderedSource {
    decoder: Box<dyn Decoder>,
    layout: Layout,
    plan: ReadPlan,
    cache: ChunkCache,
    /// The copy is made at the first read that needs it, so that looking at a header stays cheap.
    copy: Option<DecodedCopy>,
    /// `finish` fails if one of these files has changed.
    watched: Watched,
}

/// A decoded box of an array, held in the order of the stream.
pub(super) struct DecodedCopy {
    stored: Layout,
    ranges: Vec<Range<usize>>,
    layout: Layout,
    voxels: ScratchArray,
}

impl DecodedCopy {
    /// `read` fills a buffer with a box in the stored order.
    pub(super) fn new(
        stored: &Layout,
        ranges: Vec<Range<usize>>,
        memory: usize,
        read: impl FnMut(&Ranges, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let voxels = gather(stored, &ranges, memory, read)?;
        let layout = Layout::streamed(lengths(&ranges), stored.sample_bytes);
        Ok(Self { stored: stored.clone(), ranges, layout, voxels })
    }

    fn holds(&self, volume: usize, region: &Region) -> bool {
        let wanted = self.stored.ranges(volume, region);
        wanted.iter().zip(&self.ranges).all(|(it, held)| contains(held, it))
    }

    pub(super) fn read(&self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let wanted = self.stored.ranges(volume, region).into_iter().zip(&self.ranges);
        let within: Vec<_> =
            wanted.map(|(it, held)| it.start - held.start..it.end - held.start).collect();
        self.voxels.read(&self.layout.runs(&within), into)
    }
}

fn contains(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl ReorderedSource {
    pub fn new(decoder: Box<dyn Decoder>, layout: Layout, watched: Watched) -> Self {
        let extent = layout.extent();
        let plan = ReadPlan {
            region: whole(extent),
            volumes: None,
            band: [extent[X], extent[Y]],
            is_in_order: true,
            cache_bytes: limits::BUFFER_BYTES,
        };
        Self { decoder, layout, cache: cache_for(&plan), plan, copy: None, watched }
    }

    /// Returns how many volumes are interleaved, if regions can be read straight from the decoder.
    /// Returns `None` if a copy is needed.
    fn read_in_place(&self) -> Option<usize> {
        let is_sequential = self.plan.is_in_order && self.layout.is_in_stream_order();
        let most = if self.decoder.is_compressed() { 1 } else { MOST_PICKED };
        let count = self.layout.interleaved(self.decoder.granule())?;
        (count <= most && (is_sequential || self.decoder.can_seek())).then_some(count)
    }

    /// Returns the smallest box that holds all that the plan will read.
    fn planned(&self) -> Vec<Range<usize>> {
        let ReadPlan { region, volumes, .. } = &self.plan;
        let boxes = volumes.iter().flatten().map(|&volume| self.layout.ranges(volume, region));
        let hull = boxes.reduce(|hull, other| {
            hull.iter().zip(other).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)).collect()
        });
        hull.unwrap_or_else(|| [&region[..], &self.layout.whole()[region.len()..]].concat())
    }

    /// Decodes all that the plan will read into a copy. If this read lies outside the plan, the
    /// copy is made larger.
    fn decode_copy(&mut self, volume: usize, region: &Region) -> Result<DecodedCopy> {
        let (planned, wanted) = (self.planned(), self.layout.ranges(volume, region));
        let (layout, decoder) = (&self.layout, &mut self.decoder);
        let mut ranges = layout.whole();
        if layout.interleaved(decoder.granule()).is_some() {
            // Rows are decoded whole, with all their samples.
            for &axis in layout.order.iter().skip_while(|&&axis| axis != Y) {
                if contains(&planned[axis], &wanted[axis]) {
                    ranges[axis] = planned[axis].clone();
                }
            }
        }
        // Each box starts where the one before ends, so the cache must keep every partly read
        // chunk.
        let memory = self.plan.cache_bytes / 2;
        let mut cache = ChunkCache::new(memory, [0, 0]);
        cache.last_wanted = layout.last_byte(&ranges);
        DecodedCopy::new(layout, ranges, memory, |part, into| {
            decoder.read(layout.runs(part), into, &cache)
        })
    }

    /// Reads all `count` samples of each pixel, and keeps those of one volume.
    fn pick(
        &mut self,
        count: usize,
        volume: usize,
        region: &Region,
        mut into: &mut [u8],
    ) -> Result<()> {
        let (layout, width) = (&self.layout, self.layout.sample_bytes);
        let mut pixels = Vec::new();
        for piece in pieces_of(region, limits::BUFFER_BYTES / (count * width)) {
            let (mut ranges, mut first) = (layout.ranges(volume, &piece), 0);
            for &axis in layout.order.iter().take_while(|&&axis| axis != X) {
                if axis > Z {
                    first += ranges[axis].start * layout.strides[axis] as usize;
                    ranges[axis] = 0..layout.sizes[axis];
                }
            }
            let picked;
            (picked, into) = into.split_at_mut(voxel_count(extent_of(&piece)) * width);
            pixels.resize(picked.len() * count, 0);
            self.decoder.read(layout.runs(&ranges), &mut pixels, &self.cache)?;
            let step = PIECE / MOST_PICKED;
            let parts = picked.par_chunks_mut(step).zip(pixels.par_chunks(step * count));
            parts.for_each(|(to, from)| copy_samples(&from[first..], count, to, 1, width));
        }
        Ok(())
    }
}

/// Makes a cache that keeps only chunks that are larger than a band. A smaller chunk is decoded at
/// most twice along each axis that is cut into bands, which costs less than keeping it.
fn cache_for(plan: &ReadPlan) -> ChunkCache {
    let is_cut = |axis: usize| plan.band[axis] < plan.region[axis].len();
    let revisited_over = [X, Y].map(|axis| if is_cut(axis) { plan.band[axis] } else { usize::MAX });
    ChunkCache::new(plan.cache_bytes, revisited_over)
}

impl Source for ReorderedSource {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        assert!(region.iter().zip(self.layout.extent()).all(|(range, size)| range.end <= size));
        assert_eq!(into.len(), voxel_count(extent_of(region)) * self.layout.sample_bytes);
        if into.is_empty() {
            return Ok(());
        }
        let held = self.copy.take().filter(|copy| copy.holds(volume, region));
        let copy = match (held, self.read_in_place()) {
            (Some(copy), _) => copy,
            (None, None) => self.decode_copy(volume, region)?,
            (None, Some(1)) => {
                return self.decoder.read(self.layout.runs_of(volume, region), into, &self.cache);
            }
            (None, Some(count)) => return self.pick(count, volume, region, into),
        };
        self.copy.insert(copy).read(volume, region, into)
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let earlier = std::mem::replace(&mut self.cache, cache_for(plan));
        // Each channel may be filtered in a run of its own. If channels share chunks, the cached
        // chunks are kept, so that they are not decoded again for the next channel.
        let mut volume_axes = self.layout.sizes.iter().zip(&self.layout.strides).skip(Z + 1);
        if volume_axes.any(|(&size, &stride)| size > 1 && self.decoder.chunks_span(stride)) {
            self.cache.take_over(&earlier);
        }
        self.plan = plan.clone();
        self.cache.last_wanted = self.layout.last_byte(&self.planned());
    }

    fn finish(&mut self) -> Result<()> {
        self.decoder.finish()?;
        self.watched.check()
    }
}
