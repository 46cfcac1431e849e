//! Converts MRC's voxels. The decoder unpacks f16, 4-bit values and IMOD's offset bytes. The
//! encoder stores u8 as u16, and measures the statistics for the header.

use rayon::prelude::*;

use super::{metadata::Metadata, statistics::Statistics};
use crate::{
    error::Result,
    format::io::{
        codec::{Decoder, Encoder},
        compression::widen_f16,
        contiguous::ContiguousEncoder,
        fault::InFile,
        runs::{PIECE, Runs, cut},
        scratch::ChunkCache,
    },
    volume::SampleType::{self, F32, U8},
};

/// The ways to store voxels that are not one of our sample types.
#[derive(Clone, Copy, PartialEq)]
pub enum Packed {
    /// f16, which is read as f32.
    HalfFloats,
    /// Signed bytes that count from -128. They are read as u8.
    OffsetBytes,
    /// 4-bit values, which are read as u8. Each row starts in the low half of a new byte.
    FourBits { columns: usize },
}

pub struct UnpackingDecoder {
    pub stored: Box<dyn Decoder>,
    pub packed: Packed,
}

impl Decoder for UnpackingDecoder {
    fn granule(&self) -> usize {
        if self.packed == Packed::HalfFloats { F32.bytes() } else { U8.bytes() }
    }

    fn can_seek(&self) -> bool {
        self.stored.can_seek()
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], cache: &ChunkCache) -> Result<()> {
        let mut bytes = Vec::new();
        match self.packed {
            Packed::HalfFloats => {
                for (offset, piece) in runs.pieces_mut(into) {
                    bytes.resize(piece.len() / 2, 0);
                    self.stored.read(Runs::from(offset / 2), &mut bytes, cache)?;
                    widen_f16(&bytes, piece);
                }
            }
            Packed::OffsetBytes => {
                self.stored.read(runs, into, cache)?;
                into.iter_mut().for_each(|byte| *byte ^= 0x80);
            }
            Packed::FourBits { columns } => {
                for (offset, run) in runs.split_mut(into) {
                    let (start, mut voxels) = (offset as usize, run.iter_mut());
                    for (row, part) in cut(&(start..start + voxels.len()), columns) {
                        let first = row * columns.div_ceil(2) + part.start / 2;
                        bytes.resize(part.end.div_ceil(2) - part.start / 2, 0);
                        self.stored.read(Runs::from(first as u64), &mut bytes, cache)?;
                        let values = bytes.iter().flat_map(|pair| [pair & 15, pair >> 4]);
                        let values = values.skip(part.start % 2).take(part.len());
                        values.zip(&mut voxels).for_each(|(value, voxel)| *voxel = value);
                    }
                }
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
    /// The statistics so far. They are not measured for a pipe, whose header cannot be written
    /// again.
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
        let new =
            || bytes.par_chunks(PIECE).map(measure).reduce(Statistics::new, Statistics::merge);
        self.statistics = self.statistics.take().map(|so_far| so_far.merge(new()));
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
