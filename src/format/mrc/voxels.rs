//! What MRC adds to contiguous voxels: f16 on reading; u8 as u16, and statistics, on writing.

use rayon::prelude::*;

use super::{metadata::Metadata, statistics::Statistics};
use crate::{
    error::Result,
    format::io::{
        codec::{Decoder, Encoder},
        contiguous::ContiguousEncoder,
        fault::InFile,
        runs::{PIECE, Runs},
        scratch::ChunkCache,
    },
    volume::SampleType::{self, F32, U8},
};

/// Reads f16 as f32.
pub struct HalfFloatDecoder(pub Box<dyn Decoder>);

impl Decoder for HalfFloatDecoder {
    fn granule(&self) -> usize {
        F32.bytes()
    }

    fn can_seek(&self) -> bool {
        self.0.can_seek()
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], cache: &ChunkCache) -> Result<()> {
        let mut halves = Vec::new();
        for (offset, piece) in runs.pieces_mut(into) {
            halves.resize(piece.len() / 2, 0);
            self.0.read(Runs::from(offset / 2), &mut halves, cache)?;
            for (to, from) in piece.as_chunks_mut().0.iter_mut().zip(halves.as_chunks().0) {
                *to = half::f16::from_ne_bytes(*from).to_f32().to_ne_bytes();
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.0.finish()
    }
}

pub struct MrcEncoder {
    pub voxels: ContiguousEncoder,
    pub own: Metadata,
    pub sample: SampleType,
    pub is_gzip: bool,
    /// A pipe has none, as its header cannot be written again.
    pub statistics: Option<Statistics>,
}

impl Encoder for MrcEncoder {
    fn granule(&self) -> usize {
        self.sample.bytes()
    }

    fn can_seek(&self) -> bool {
        self.voxels.can_seek()
    }

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()> {
        let measure = |piece| Statistics::of(piece, self.sample);
        self.statistics = self.statistics.take().map(|so_far| {
            so_far.merge(
                bytes.par_chunks(PIECE).map(measure).reduce(Statistics::new, Statistics::merge),
            )
        });
        if self.sample != U8 {
            return self.voxels.write(runs, bytes);
        }
        for (start, run) in runs.split(bytes) {
            for (offset, piece) in (start..).step_by(PIECE).zip(run.chunks(PIECE)) {
                let wide: Vec<_> = piece.iter().copied().map(u16::from).collect();
                self.voxels.write(Runs::from(2 * offset), bytemuck::cast_slice(&wide))?;
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self { voxels, mut own, is_gzip, statistics, .. } = *self;
        let mut file = voxels.into_file()?;
        if let Some(statistics) = statistics {
            own.set_statistics(statistics.summary());
            let header = if is_gzip { own.gzip_member() } else { Ok(own.bytes) };
            header.and_then(|header| file.put_at(0, &header)).in_file(file.name())?;
        }
        file.commit()
    }
}
