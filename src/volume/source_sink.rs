//! Where voxels come from, and where they go.

use super::{Extent, Region, SampleType, Values};
use crate::error::Result;

/// Gives the voxels of one or more volumes of equal extent.
///
/// Voxels are dense, x fastest, in native byte order. Buffers are aligned for their type.
pub trait Source: Send {
    /// Fills `into` with a region of one volume. Regions may overlap, and come in any order.
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()>;

    /// This is called after the last read, for checks that need the end of the data.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// This is called once before the reads of a run. Before this call, a pipe can only be read
    /// forwards.
    #[doc(hidden)]
    fn prepare(&mut self, _plan: &ReadPlan) {}

    /// Returns a whole volume, if it already lies in memory as `read` would give it.
    #[doc(hidden)]
    fn in_memory(&self, _volume: usize) -> Option<&[u8]> {
        None
    }
}

/// What a run will ask of a source.
#[derive(Clone, Debug)]
pub struct ReadPlan {
    /// The region within which every read lies.
    pub region: Region,
    /// The volumes that will be read. `None` means that any may be.
    pub volumes: Option<Vec<usize>>,
    /// The width and height of the largest read. They are less than the region's if its planes are
    /// cut into bands.
    pub band: [usize; 2],
    /// Whether each read starts past the planes of the read before, or in a later volume.
    pub is_in_order: bool,
    /// The memory that the source may use for caches, on top of its fixed buffers.
    pub cache_bytes: usize,
}

/// Takes the voxels of one or more volumes, laid out as a [`Source`] gives them.
pub trait Sink: Send {
    /// This is called first, to say what the output's values stand for. If the job makes a mask,
    /// `mask_value` is the value of the voxels inside it.
    fn holds(&mut self, _values: Values, _mask_value: Option<f64>) {}

    /// This is called before the first write, with the size and the type of the output.
    fn start(&mut self, _extent: Extent, _volumes: usize, _sample: SampleType) -> Result<()> {
        Ok(())
    }

    /// Takes a region of one volume of the output. Each voxel comes once: volume after volume,
    /// band after band if whole planes do not fit in memory, and in each band with z ascending.
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()>;

    /// This is called after the last write, and only if nothing failed.
    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }

    /// Returns a whole volume, if it lies in memory and may be filled without a call of `write`.
    #[doc(hidden)]
    fn in_memory(&mut self, _volume: usize) -> Option<&mut [u8]> {
        None
    }

    /// Returns the memory that the sink needs in any case, beside what `prepare` offers it.
    #[doc(hidden)]
    fn least_memory(&self) -> usize {
        0
    }

    /// Offers memory before the first write, and returns how much of it the sink takes.
    #[doc(hidden)]
    fn prepare(&mut self, _bytes: usize) -> usize {
        0
    }
}
