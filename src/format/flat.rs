//! Arrays that lie in one piece: raw, NIfTI, uncompressed TIFF stacks and scratch files.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::PathBuf,
    sync::Arc,
};

use super::{
    byte_order::ByteOrder,
    fault::{InFile, refusal, refuse},
    gzip,
    inlet::Inlet,
    limits,
    staged::Staged,
    store::{Decoder, Encoder, Positioned, Runs},
};
use crate::error::Result;

/// Small enough to share among threads and to swap while it is in cache.
pub const PIECE: usize = 1 << 20;

/// Where and how an array lies in its file.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub length: u64,
    pub order: ByteOrder,
    pub sample_bytes: usize,
}

impl Span {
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

/// Whether bytes after the last voxel are a fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Surplus {
    Ignored,
    Refused,
}

pub fn decoder(inlet: Inlet, span: Span, surplus: Surplus) -> Result<Box<dyn Decoder>> {
    let name = inlet.name().to_owned();
    if let Some((file, size)) = inlet.seekable() {
        span.check_within(size).in_file(&name)?;
        return Ok(Box::new(FileDecoder { file, name, span }));
    }
    if let Some(size) = inlet.stored_size()
        && span.end() / limits::DEFLATE_RATIO > size
    {
        let cause = format!("it claims {} bytes, more than {size} bytes of gzip hold", span.end());
        return Err(refusal(cause)).in_file(&name);
    }
    Ok(Box::new(StreamDecoder { inlet, span, surplus }))
}

pub struct FileDecoder {
    pub file: Arc<File>,
    pub name: PathBuf,
    pub span: Span,
}

impl Decoder for FileDecoder {
    fn granule(&self) -> usize {
        self.span.sample_bytes
    }

    fn read(&mut self, runs: Runs, into: &mut [u8]) -> Result<()> {
        runs.fill(into, PIECE, |offset, piece| {
            self.file.fill_at(self.span.start + offset, piece).in_file(&self.name)?;
            self.span.swap(piece);
            Ok(())
        })
    }
}

struct StreamDecoder {
    inlet: Inlet,
    span: Span,
    surplus: Surplus,
}

impl StreamDecoder {
    fn read_to_the_end(&mut self) -> io::Result<()> {
        self.inlet.go_to(self.span.end())?;
        if self.surplus == Surplus::Refused && self.inlet.skip_up_to(1)? > 0 {
            refuse!("it has more than the {} bytes that its shape needs", self.span.end());
        }
        if self.inlet.skip_up_to(limits::TRAILING_BYTES)? == limits::TRAILING_BYTES {
            refuse!("{} MiB or more follow its last voxel", limits::TRAILING_BYTES >> 20);
        }
        Ok(())
    }
}

impl Decoder for StreamDecoder {
    fn granule(&self) -> usize {
        self.span.sample_bytes
    }

    fn can_seek(&self) -> bool {
        false
    }

    fn read(&mut self, runs: Runs, into: &mut [u8]) -> Result<()> {
        for (offset, piece) in runs.split_mut(into, PIECE) {
            self.inlet.go_to(self.span.start + offset).in_file(self.inlet.name())?;
            self.inlet.read_exact(piece).in_file(self.inlet.name())?;
            self.span.swap(piece);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.read_to_the_end().in_file(self.inlet.name())
    }
}

enum Outlet {
    Plain(Staged),
    Gzip(gzip::Writer<Staged>),
}

/// Writes a preamble and then the array.
pub struct FlatEncoder {
    outlet: Outlet,
    name: PathBuf,
    span: Span,
}

impl FlatEncoder {
    /// `span.start` is the length of the preamble.
    pub fn new(file: Staged, is_gzip: bool, preamble: &[u8], span: Span) -> Result<Self> {
        let name = file.name().to_owned();
        let outlet = match is_gzip {
            true => Outlet::Gzip(gzip::Writer::new(file).in_file(&name)?),
            false => {
                file.reserve(span.end());
                Outlet::Plain(file)
            }
        };
        let mut encoder = Self { outlet, name, span };
        encoder.put(0, preamble).in_file(&encoder.name)?;
        Ok(encoder)
    }

    fn put(&mut self, position: u64, bytes: &[u8]) -> io::Result<()> {
        match &mut self.outlet {
            Outlet::Plain(file) if file.can_seek() => file.put_at(position, bytes),
            Outlet::Plain(file) => file.write_all(bytes),
            Outlet::Gzip(writer) => writer.write_all(bytes),
        }
    }

    /// The file, ready for whatever follows the array.
    pub fn into_file(self) -> Result<Staged> {
        match self.outlet {
            Outlet::Plain(file) if file.can_seek() => {
                file.file().seek(SeekFrom::Start(self.span.end())).map(|_| file)
            }
            Outlet::Plain(file) => Ok(file),
            Outlet::Gzip(writer) => writer.finish(),
        }
        .in_file(&self.name)
    }
}

impl Encoder for FlatEncoder {
    fn granule(&self) -> usize {
        self.span.sample_bytes
    }

    fn can_seek(&self) -> bool {
        matches!(&self.outlet, Outlet::Plain(file) if file.can_seek())
    }

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()> {
        let mut swapped = Vec::new();
        for (offset, run) in runs.split(bytes) {
            let position = self.span.start + offset;
            if self.span.order == ByteOrder::NATIVE {
                self.put(position, run).in_file(&self.name)?;
                continue;
            }
            for (position, piece) in (position..).step_by(PIECE).zip(run.chunks(PIECE)) {
                piece.clone_into(&mut swapped);
                self.span.swap(&mut swapped);
                self.put(position, &swapped).in_file(&self.name)?;
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.into_file()?.commit()
    }
}
