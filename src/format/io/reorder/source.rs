//! Planes of volumes, out of a stored array.

use std::sync::Arc;

use rayon::prelude::*;

use super::{
    Layout, copy_samples,
    transpose::{Move, transpose},
    units_per_buffer,
};
use crate::{
    error::Result,
    format::io::{
        byte_order::ByteOrder,
        codec::{
            Decoder, Positioned, Runs, {self},
        },
        contiguous::{FileDecoder, Placement},
        fault::InFile,
    },
    volume::{Region, Source, Z},
};

pub struct ReorderedSource {
    decoder: Box<dyn Decoder>,
    layout: Layout,
    /// Put off until the first read, so that looking at a header stays cheap.
    needs_scratch_copy: bool,
    images: Vec<u8>,
}

impl ReorderedSource {
    pub fn new(decoder: Box<dyn Decoder>, layout: Layout, out_of_order: bool) -> Self {
        let goes_back = out_of_order || !layout.is_in_stream_order();
        let needs_scratch_copy =
            layout.addressable(decoder.granule()).is_none() || goes_back && !decoder.can_seek();
        Self { decoder, layout, needs_scratch_copy, images: Vec::new() }
    }

    /// Replaces the decoder with one whose planes can be read in any order.
    fn copy_to_scratch(&mut self) -> Result<()> {
        let folder = std::env::temp_dir();
        let mut file = codec::scratch_file(&folder)?;
        let layout = &mut self.layout;
        for (start, length) in layout.batches(self.decoder.granule()) {
            self.images.resize(length, 0);
            self.decoder.read(Runs::from(start), &mut self.images)?;
            file.put_at(start, &self.images).in_file(&folder)?;
        }
        self.decoder.finish()?;
        self.images = Vec::new();
        let sample_bytes = layout.sample_bytes;
        if layout.interleaved.is_none() {
            let moves =
                layout.axes.iter().map(|a| Move { size: a.size, from: a.stored, to: a.streamed });
            let turned = codec::scratch_file(&folder)?;
            transpose(&file, &turned, &moves.collect::<Vec<_>>(), sample_bytes).in_file(&folder)?;
            file = turned;
            layout.axes.iter_mut().for_each(|axis| axis.stored = axis.streamed);
            layout.z_stride = layout.plane_bytes as u64;
            layout.interleaved = Some(1);
        }
        let placement = Placement {
            start: 0,
            length: layout.total_bytes,
            order: ByteOrder::NATIVE,
            sample_bytes,
        };
        self.decoder = Box::new(FileDecoder { file: Arc::new(file), name: folder, placement });
        self.needs_scratch_copy = false;
        Ok(())
    }
}

impl Source for ReorderedSource {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let planes = region[Z].clone();
        let Layout { plane_bytes, sample_bytes, depth, .. } = self.layout;
        assert!(planes.end <= depth && into.len() == planes.len() * plane_bytes);
        if self.needs_scratch_copy {
            self.copy_to_scratch()?;
        }
        let Layout { z_stride, interleaved, .. } = self.layout;
        let first =
            self.layout.stored_offset(((volume * depth + planes.start) * plane_bytes) as u64);
        let Some(count @ 2..) = interleaved else {
            return self.decoder.read(Runs::strided(first, z_stride, plane_bytes), into);
        };
        let image_bytes = count * plane_bytes;
        let within_pixel = (first % image_bytes as u64) as usize;
        let mut start = first - within_pixel as u64;
        for batch in into.chunks_mut(units_per_buffer(image_bytes) * plane_bytes) {
            self.images.resize(batch.len() * count, 0);
            self.decoder.read(Runs::strided(start, z_stride, image_bytes), &mut self.images)?;
            start += (batch.len() / plane_bytes) as u64 * z_stride;
            batch.par_chunks_mut(plane_bytes).zip(self.images.par_chunks(image_bytes)).for_each(
                |(plane, image)| {
                    copy_samples(&image[within_pixel..], count, plane, 1, sample_bytes)
                },
            );
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.decoder.finish()
    }
}
