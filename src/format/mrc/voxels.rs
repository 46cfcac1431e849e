//! What MRC adds to contiguous voxels: f16, 4 bits and IMOD's offset on reading; u8 as u16, and
//! statistics, on writing.

use rayon::prelude::*;

use super::{metadata::Metadata, statistics::Statistics};
use crate::{
    error::Result,
    format::io::{
        codec::{Decoder, Encoder},
        contiguous::ContiguousEncoder,
        fault::InFile,
        runs::{PIECE, Runs, cut},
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

/// Reads signed bytes as u8, from -128 up.
pub struct OffsetDecoder(pub Box<dyn Decoder>);

impl Decoder for OffsetDecoder {
    fn granule(&self) -> usize {
        U8.bytes()
    }

    fn can_seek(&self) -> bool {
        self.0.can_seek()
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], cache: &ChunkCache) -> Result<()> {
        self.0.read(runs, into, cache)?;
        into.iter_mut().for_each(|byte| *byte ^= 0x80);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.0.finish()
    }
}

/// Reads 4-bit values as u8. Each row starts in the low half of a new byte.
pub struct FourBitDecoder {
    pub stored: Box<dyn Decoder>,
    pub columns: usize,
}

impl Decoder for FourBitDecoder {
    fn granule(&self) -> usize {
        U8.bytes()
    }

    fn can_seek(&self) -> bool {
        self.stored.can_seek()
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], cache: &ChunkCache) -> Result<()> {
        let mut pairs = Vec::new();
        for (offset, run) in runs.split_mut(into) {
            let (start, mut voxels) = (offset as usize, run.iter_mut());
            for (row, part) in cut(&(start..start + voxels.len()), self.columns) {
                let first = row * self.columns.div_ceil(2) + part.start / 2;
                pairs.resize(part.end.div_ceil(2) - part.start / 2, 0);
                self.stored.read(Runs::from(first as u64), &mut pairs, cache)?;
                let values = pairs.iter().flat_map(|pair| [pair & 15, pair >> 4]);
                let values = values.skip(part.start % 2).take(part.len());
                values.zip(&mut voxels).for_each(|(value, voxel)| *voxel = value);
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.stored.finish()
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
