//! The traits through which a format reads and writes its array, as bytes in the stored order.
//!
//! Offsets count decoded bytes, with samples in native byte order, from the first voxel.

use super::{contiguous::Placement, runs::Runs, scratch::ChunkCache};
use crate::error::Result;

/// The array of an input.
pub trait Decoder: Send {
    /// Returns the size in bytes of each 2D image that the array is stored in, or the size of a
    /// sample if the array is stored in one piece. Any read gives the right bytes, but a read is
    /// fast only if it takes one rectangle from each image.
    fn granule(&self) -> usize;

    /// Whether going backwards is cheap.
    fn can_seek(&self) -> bool {
        true
    }

    /// Whether reading the same bytes again costs much more than a copy.
    fn is_compressed(&self) -> bool {
        false
    }

    /// Whether elements that lie this many bytes apart along an axis share a chunk.
    fn chunks_span(&self, _stride: u64) -> bool {
        false
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], cache: &ChunkCache) -> Result<()>;

    /// Closes its files if later reads can open them again, and returns whether it did.
    fn close_files(&mut self) -> bool {
        false
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The array of an output.
pub trait Encoder: Send {
    /// Returns the size in bytes of the parts that make up the array. Each part must be written
    /// from its first byte to its last, in any number of writes, before another is begun.
    fn granule(&self) -> usize;

    /// Whether the parts may be written in any order.
    fn can_seek(&self) -> bool;

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()>;

    /// Returns where the array lies, if the rest of the file does not depend on its voxels. The
    /// encoder may then be finished first, and the array be written into the file afterwards.
    fn placement(&self) -> Option<Placement> {
        None
    }

    fn finish(self: Box<Self>) -> Result<()>;
}
