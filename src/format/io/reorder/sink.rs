//! Takes regions of volumes, and hands them to an encoder in an order that it accepts.

use std::path::PathBuf;

use super::{Layout, pieces_of, transpose::scatter};
use crate::{
    error::{Error, Result},
    format::io::{codec::Encoder, limits, scratch::ScratchArray},
    volume::{Region, Sink, extent_of, voxel_count, whole},
};

pub struct ReorderedSink {
    encoder: Box<dyn Encoder>,
    stored: Layout,
    streamed: Layout,
    volume_bytes: u64,
    /// Whether the encoder can take the voxels in the order of the stream. If not, it gets all of
    /// them at the end.
    takes_stream: bool,
    /// The voxels that the encoder cannot take yet: the bands of one volume, or else the whole stream.
    scratch: Option<ScratchArray>,
    scratch_folder: PathBuf,
    /// How many bytes this sink has received.
    received: u64,
    /// How many bytes from the start of the stream have been passed to the encoder.
    passed: u64,
}

impl ReorderedSink {
    pub fn new(encoder: Box<dyn Encoder>, stored: Layout, scratch_folder: PathBuf) -> Result<Self> {
        let takes_stream = stored.interleaved(encoder.granule()) == Some(1)
            && (encoder.can_seek() || stored.is_in_stream_order());
        Ok(Self {
            encoder,
            streamed: stored.as_streamed(),
            volume_bytes: (voxel_count(stored.extent()) * stored.sample_bytes) as u64,
            stored,
            takes_stream,
            scratch: (!takes_stream).then(|| ScratchArray::file(&scratch_folder)).transpose()?,
            scratch_folder,
            received: 0,
            passed: 0,
        })
    }

    /// Hands the encoder the part of a finished volume that waits in the scratch file.
    fn pass_collected(&mut self, volume: usize) -> Result<()> {
        let Some(scratch) = &self.scratch else { return Ok(()) };
        let ([width, height, depth], sample_bytes) =
            (self.stored.extent(), self.stored.sample_bytes);
        let first = (self.passed - volume as u64 * self.volume_bytes) as usize / sample_bytes;
        let [x, y, z] = [first % width, first / width % height, first / width / height];
        // The rest of a row, the rest of its plane, and the planes after it.
        let rest = [
            [x..width, y..y + 1, z..z + 1],
            [0..width, y + 1..height, z..z + 1],
            [0..width, 0..height, z + 1..depth],
        ];
        let mut buffer = Vec::new();
        for piece in rest.iter().flat_map(|it| pieces_of(it, limits::BUFFER_BYTES / sample_bytes)) {
            buffer.resize(voxel_count(extent_of(&piece)) * sample_bytes, 0);
            scratch.read(&self.streamed.runs_of(0, &piece), &mut buffer)?;
            self.encoder.write(self.stored.runs_of(volume, &piece), &buffer)?;
            self.passed += buffer.len() as u64;
        }
        Ok(())
    }

    fn miscount(&self, received: u64) -> Error {
        let expected = self.stored.bytes();
        Error::data(format!("the output got {received} bytes of voxels in place of {expected}"))
    }
}

impl Sink for ReorderedSink {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        let is_inside = region.iter().zip(whole(self.stored.extent())).all(|(a, b)| a.end <= b.end);
        let is_due = volume as u64 == self.received / self.volume_bytes;
        self.received += voxels.len() as u64;
        if !(is_inside && is_due && self.received <= self.stored.bytes())
            || voxels.len() != voxel_count(extent_of(region)) * self.stored.sample_bytes
        {
            return Err(self.miscount(self.received));
        }
        let takes_any =
            self.encoder.can_seek() && self.encoder.granule() == self.stored.sample_bytes;
        let is_next = self.streamed.runs_of(volume, region).unbroken_start() == Some(self.passed);
        if self.takes_stream && (takes_any || is_next) {
            self.encoder.write(self.stored.runs_of(volume, region), voxels)?;
            self.passed += voxels.len() as u64;
        } else {
            let scratch = match &mut self.scratch {
                Some(scratch) => scratch,
                none => none.insert(ScratchArray::file(&self.scratch_folder)?),
            };
            let place = if self.takes_stream { 0 } else { volume };
            scratch.write(&self.streamed.runs_of(place, region), voxels)?;
        }
        let is_volume_done = self.received.is_multiple_of(self.volume_bytes);
        if self.takes_stream && is_volume_done && self.passed < self.received {
            self.pass_collected(volume)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.received != self.stored.bytes() {
            return Err(self.miscount(self.received));
        }
        if let Some(scratch) = self.scratch.take().filter(|_| !self.takes_stream) {
            let write = |runs, bytes: &[u8]| self.encoder.write(runs, bytes);
            scatter(scratch, &self.stored, &self.scratch_folder, write)?;
        }
        self.encoder.finish()
    }
}
