//! Reads and writes arrays that lie in one piece: raw, NIfTI, MRC and uncompressed TIFF stacks.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::PathBuf,
    sync::Arc,
};

use positioned_io::ReadAt;

use super::{
    atomic_file::AtomicFile,
    byte_order::ByteOrder,
    codec::{Decoder, Encoder},
    fault::{InFile, refusal, refuse},
    gzip,
    input_stream::InputStream,
    limits,
    runs::{PIECE, Runs},
    scratch::ChunkCache,
};
use crate::error::Result;

/// Where and how an array lies in its file.
#[derive(Clone, Copy)]
pub struct Placement {
    pub start: u64,
    pub length: u64,
    pub order: ByteOrder,
    pub sample_bytes: usize,
}

impl Placement {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.length)
    }

    fn swap(&self, samples: &mut [u8]) {
        self.order.convert(ByteOrder::NATIVE, samples, self.sample_bytes);
    }

    pub fn check_within(&self, size: u64) -> io::Result<()> {
        if size < self.end() {
            refuse!("it is truncated: its voxels need {} bytes, and it has {size}", self.end());
        }
        Ok(())
    }
}

/// What happens if the input has more bytes after its last voxel.
#[derive(Clone, Copy, PartialEq)]
pub enum Surplus {
    Ignored,
    Refused,
}

pub fn decoder(
    stream: InputStream,
    placement: Placement,
    surplus: Surplus,
) -> Result<Box<dyn Decoder>> {
    let name = stream.name().to_owned();
    if let Some((file, size)) = stream.seekable() {
        placement.check_within(size).in_file(&name)?;
        return Ok(Box::new(FileDecoder { file, name, placement }));
    }
    if let Some(size) = stream.stored_size()
        && placement.end() / limits::DEFLATE_RATIO > size
    {
        let cause =
            format!("it claims {} bytes, more than {size} bytes of gzip hold", placement.end());
        return Err(refusal(cause)).in_file(&name);
    }
    Ok(Box::new(StreamDecoder { stream, placement, surplus }))
}

pub struct FileDecoder {
    pub file: Arc<File>,
    pub name: PathBuf,
    pub placement: Placement,
}

impl Decoder for FileDecoder {
    fn granule(&self) -> usize {
        self.placement.sample_bytes
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], _: &ChunkCache) -> Result<()> {
        runs.fill_across_gaps(into, |offset, piece| {
            self.file.read_exact_at(self.placement.start + offset, piece).in_file(&self.name)?;
            self.placement.swap(piece);
            Ok(())
        })
    }
}

struct StreamDecoder {
    stream: InputStream,
    placement: Placement,
    surplus: Surplus,
}

impl StreamDecoder {
    fn read_to_the_end(&mut self) -> io::Result<()> {
        self.stream.go_to(self.placement.end())?;
        if self.surplus == Surplus::Refused && self.stream.skip_up_to(1)? > 0 {
            refuse!("it has more than the {} bytes that its shape needs", self.placement.end());
        }
        if self.stream.skip_up_to(limits::TRAILING_BYTES)? == limits::TRAILING_BYTES {
            refuse!("{} MiB or more follow its last voxel", limits::TRAILING_BYTES >> 20);
        }
        Ok(())
    }
}

impl Decoder for StreamDecoder {
    fn granule(&self) -> usize {
        self.placement.sample_bytes
    }

    fn can_seek(&self) -> bool {
        false
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], _: &ChunkCache) -> Result<()> {
        // The runs are not cut into pieces, so that gzip can inflate many blocks at once.
        for (offset, piece) in runs.split_mut(into) {
            self.stream.go_to(self.placement.start + offset).in_file(self.stream.name())?;
            self.stream.read_exact(piece).in_file(self.stream.name())?;
            self.placement.swap(piece);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.read_to_the_end().in_file(self.stream.name())
    }
}

enum OutputStream {
    Plain(AtomicFile),
    Gzip(gzip::Writer<AtomicFile>),
}

/// Writes a preamble and then the array.
pub struct ContiguousEncoder {
    stream: OutputStream,
    name: PathBuf,
    placement: Placement,
    /// The finished header of a pair, which gets its name together with this file.
    pub header_file: Option<AtomicFile>,
}

impl ContiguousEncoder {
    /// `placement.start` is the length of the preamble.
    pub fn new(
        file: AtomicFile,
        gzip_level: Option<i32>,
        preamble: &[u8],
        placement: Placement,
    ) -> Result<Self> {
        let name = file.name().to_owned();
        let stream = match gzip_level {
            Some(level) => OutputStream::Gzip(gzip::Writer::new(file, level).in_file(&name)?),
            None => {
                file.reserve(placement.end());
                OutputStream::Plain(file)
            }
        };
        let mut encoder = Self { stream, name, placement, header_file: None };
        encoder.put(0, preamble).in_file(&encoder.name)?;
        Ok(encoder)
    }

    fn put(&mut self, position: u64, bytes: &[u8]) -> io::Result<()> {
        match &mut self.stream {
            OutputStream::Plain(file) if file.can_seek() => file.put_at(position, bytes),
            OutputStream::Plain(file) => file.write_all(bytes),
            OutputStream::Gzip(writer) => writer.write_all(bytes),
        }
    }

    /// Returns the file, positioned at the end of the array.
    pub fn into_file(self) -> Result<AtomicFile> {
        match self.stream {
            OutputStream::Plain(file) if file.can_seek() => {
                file.file().seek(SeekFrom::Start(self.placement.end())).map(|_| file)
            }
            OutputStream::Plain(file) => Ok(file),
            OutputStream::Gzip(writer) => writer.finish(),
        }
        .in_file(&self.name)
    }
}

impl Encoder for ContiguousEncoder {
    fn granule(&self) -> usize {
        self.placement.sample_bytes
    }

    fn can_seek(&self) -> bool {
        matches!(&self.stream, OutputStream::Plain(file) if file.can_seek())
    }

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()> {
        let mut swapped = Vec::new();
        for (offset, run) in runs.split(bytes) {
            let position = self.placement.start + offset;
            if self.placement.order == ByteOrder::NATIVE {
                self.put(position, run).in_file(&self.name)?;
                continue;
            }
            for (position, piece) in (position..).step_by(PIECE).zip(run.chunks(PIECE)) {
                piece.clone_into(&mut swapped);
                self.placement.swap(&mut swapped);
                self.put(position, &swapped).in_file(&self.name)?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        match self.header_file.take() {
            // The header comes last, since no reader opens an image without its header.
            Some(header) => AtomicFile::commit_together([self.into_file()?, header]),
            None => self.into_file()?.commit(),
        }
    }
}
