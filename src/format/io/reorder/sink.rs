//! A stored array, out of planes of volumes.

use std::{fs::File, path::PathBuf};

use super::{
    Layout, copy_samples,
    transpose::{Move, transpose},
};
use crate::{
    error::{Error, Result},
    format::io::{
        codec::{
            Encoder, Positioned, Runs, {self},
        },
        fault::InFile,
    },
    volume::{Region, Sink},
};

pub struct ReorderedSink {
    encoder: Box<dyn Encoder>,
    layout: Layout,
    /// Collects the stream where the encoder cannot take planes as they come.
    scratch: Option<File>,
    scratch_folder: PathBuf,
    written: u64,
}

impl ReorderedSink {
    pub fn new(encoder: Box<dyn Encoder>, layout: Layout, scratch_folder: PathBuf) -> Result<Self> {
        let takes_planes = layout.addressable(encoder.granule()) == Some(1)
            && (encoder.can_seek() || layout.is_in_stream_order());
        let scratch = (!takes_planes).then(|| codec::scratch_file(&scratch_folder)).transpose()?;
        Ok(Self { encoder, layout, scratch, scratch_folder, written: 0 })
    }

    /// Encodes the collected stream, building each image from the planes that share it.
    fn encode_images(&mut self, scratch: &File, count: usize) -> Result<()> {
        let Layout { plane_bytes, sample_bytes, .. } = self.layout;
        let image_bytes = count * plane_bytes;
        let (mut images, mut plane) = (Vec::new(), vec![0; plane_bytes]);
        for (start, length) in self.layout.batches(image_bytes.max(self.encoder.granule())) {
            images.resize(length, 0);
            for (offset, image) in Runs::from(start).split_mut(&mut images, image_bytes) {
                for within_pixel in (0..count).map(|sample| sample * sample_bytes) {
                    let streamed = self.layout.streamed_offset(offset + within_pixel as u64);
                    scratch.fill_at(streamed, &mut plane).in_file(&self.scratch_folder)?;
                    copy_samples(&plane, 1, &mut image[within_pixel..], count, sample_bytes);
                }
            }
            self.encoder.write(Runs::from(start), &images)?;
        }
        Ok(())
    }

    fn encode_transposed(&mut self, scratch: File) -> Result<()> {
        let (layout, folder) = (&self.layout, &self.scratch_folder);
        let moves =
            layout.axes.iter().map(|a| Move { size: a.size, from: a.streamed, to: a.stored });
        let turned = codec::scratch_file(folder)?;
        transpose(&scratch, &turned, &moves.collect::<Vec<_>>(), layout.sample_bytes)
            .in_file(folder)?;
        drop(scratch);
        let mut batch = Vec::new();
        for (start, length) in layout.batches(self.encoder.granule()) {
            batch.resize(length, 0);
            turned.fill_at(start, &mut batch).in_file(folder)?;
            self.encoder.write(Runs::from(start), &batch)?;
        }
        Ok(())
    }

    fn miscount(&self, received: u64) -> Error {
        let expected = self.layout.total_bytes;
        Error::Data(format!("the output got {received} bytes of voxels in place of {expected}"))
    }
}

impl Sink for ReorderedSink {
    fn write(&mut self, _volume: usize, _region: &Region, mut planes: &[u8]) -> Result<()> {
        let Layout { plane_bytes, depth, z_stride, total_bytes, .. } = self.layout;
        let end = self.written + planes.len() as u64;
        if end > total_bytes || !planes.len().is_multiple_of(plane_bytes) {
            return Err(self.miscount(end));
        }
        if let Some(scratch) = &self.scratch {
            scratch.put_at(self.written, planes).in_file(&self.scratch_folder)?;
            self.written = end;
        }
        while self.written < end {
            let volume_bytes = depth * plane_bytes;
            let left_in_volume = volume_bytes - self.written as usize % volume_bytes;
            let (now, later) = planes.split_at(planes.len().min(left_in_volume));
            let first = self.layout.stored_offset(self.written);
            self.encoder.write(Runs::strided(first, z_stride, plane_bytes), now)?;
            self.written += now.len() as u64;
            planes = later;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.written != self.layout.total_bytes {
            return Err(self.miscount(self.written));
        }
        match (self.scratch.take(), self.layout.interleaved) {
            (Some(scratch), Some(count)) => self.encode_images(&scratch, count)?,
            (Some(scratch), None) => self.encode_transposed(scratch)?,
            (None, _) => {}
        }
        self.encoder.finish()
    }
}
