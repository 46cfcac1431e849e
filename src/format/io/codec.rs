//! What each format implements: its array as bytes, in the order in which it is stored.
//!
//! Offsets count decoded bytes, with samples in native byte order, from the first voxel.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use rayon::prelude::*;

use super::fault::InFile;
use crate::{
    error::Result,
    format::{axes::Dimension, header::Header},
};

/// Equally spaced stretches of the array, which lie back to back in a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    start: u64,
    stride: u64,
    length: usize,
}

impl Runs {
    pub fn strided(start: u64, stride: u64, length: usize) -> Self {
        if stride == length as u64 { Self::from(start) } else { Self { start, stride, length } }
    }

    /// One run, as long as the buffer.
    pub fn from(start: u64) -> Self {
        Self { start, stride: 0, length: usize::MAX }
    }

    /// Where in the array a byte of the buffer belongs.
    pub fn offset_of(self, byte: usize) -> u64 {
        self.start + (byte / self.length) as u64 * self.stride + (byte % self.length) as u64
    }

    /// The buffer's runs with their offsets.
    pub fn split(self, buffer: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
        (0..).map(move |run| self.start + run * self.stride).zip(buffer.chunks(self.length))
    }

    /// Like `split`, and cut into pieces of at most `piece` bytes.
    pub fn split_mut(self, buffer: &mut [u8], piece: usize) -> Vec<(u64, &mut [u8])> {
        let runs =
            (0..).map(|run| self.start + run * self.stride).zip(buffer.chunks_mut(self.length));
        runs.flat_map(|(start, run)| (start..).step_by(piece).zip(run.chunks_mut(piece))).collect()
    }

    /// Fills the pieces of the buffer in parallel. Of several errors the first is returned, so that
    /// the message does not depend on the threads.
    pub fn fill(
        self,
        buffer: &mut [u8],
        piece: usize,
        fill: impl Fn(u64, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        // Waking other threads costs more than reading this much.
        const SMALL: usize = 128 << 10;
        let is_small = buffer.len() <= SMALL;
        let pieces = self.split_mut(buffer, piece);
        if is_small {
            return pieces.into_iter().try_for_each(|(offset, piece)| fill(offset, piece));
        }
        let first =
            pieces.into_par_iter().find_map_first(|(offset, piece)| fill(offset, piece).err());
        first.map_or(Ok(()), Err)
    }
}

/// The array of an input.
pub trait Decoder: Send {
    /// Offsets and lengths must be multiples of this.
    fn granule(&self) -> usize;

    /// Whether going backwards is cheap.
    fn can_seek(&self) -> bool {
        true
    }

    fn read(&mut self, runs: Runs, into: &mut [u8]) -> Result<()>;

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The array of an output.
pub trait Encoder: Send {
    /// Offsets and lengths must be multiples of this.
    fn granule(&self) -> usize;

    /// If not, the array must be written from its first byte to its last.
    fn can_seek(&self) -> bool;

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()>;

    fn finish(self: Box<Self>) -> Result<()>;
}

/// An input as its format sees it.
pub struct Decoding {
    pub header: Header,
    pub decoder: Box<dyn Decoder>,
    pub notes: Vec<String>,
    pub files: Vec<PathBuf>,
}

/// An output as its format sees it.
pub struct Encoding {
    pub encoder: Box<dyn Encoder>,
    /// The order in which the axes are stored.
    pub axes: Vec<Dimension>,
    pub notes: Vec<String>,
}

/// A file without a name, which the system removes however the process ends.
pub fn scratch_file(folder: &Path) -> Result<File> {
    tempfile::tempfile_in(folder).in_file(folder)
}

/// Reading and writing at an offset, from many threads at once.
pub trait Positioned {
    fn fill_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    fn put_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
}

#[cfg(unix)]
impl Positioned for File {
    fn fill_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, into, offset)
    }

    fn put_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::write_all_at(self, bytes, offset)
    }
}

#[cfg(windows)]
impl Positioned for File {
    fn fill_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        use std::os::windows::fs::FileExt;
        let mut done = 0;
        while done < into.len() {
            match self.seek_read(&mut into[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }

    fn put_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        use std::os::windows::fs::FileExt;
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_write(&bytes[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => done += count,
            }
        }
        Ok(())
    }
}
