//! How a job runs, apart from what it computes.

use std::ops::Range;

use crate::{
    backend::choice::Device,
    format::{AxisOrder, ByteOrder, CommitPolicy, Compression, Format, RawShape, ZarrOptions},
    stream::Resources,
    volume::{Region, Values},
};

/// Where a filter runs, what it may use, and how its files are treated.
///
/// ```
/// let mut options = volfilter::Options::default();
/// options.device = volfilter::Device::Cpu;
/// options.memory = Some(200 << 20);
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Where the filter runs.
    pub device: Device,
    /// How many threads work; by default, as many as affinity and cgroup limits allow.
    pub threads: Option<usize>,
    /// Bytes of host memory for slabs and scratch.
    pub memory: Option<usize>,
    /// Bytes on each OpenCL device.
    pub device_memory: Option<usize>,
    /// Slices that are filtered at once; by default, what suits the budgets.
    pub slab_depth: Option<usize>,
    /// Write only these slices, equal to those of the full run.
    pub z_range: Option<Range<usize>>,
    /// Write only this box, equal to that of the full run. It counts the input's voxels,
    /// and grows outward to whole bins. An end of `usize::MAX` is the volume's.
    pub crop: Option<Region>,
    /// Write only these channels, from 0 and in this order. Colour samples count as channels, and
    /// so do the volumes of a [`Source`](crate::Source).
    pub channels: Option<Vec<usize>>,
    /// Write only these time points, from 0. An end of `usize::MAX` is the input's.
    pub time_range: Option<Range<usize>>,
    /// For files: new labels or sizes for the input's axes, where its metadata is wrong.
    pub axes: Option<AxisOrder>,
    /// For files: which of several series to read, from 0. A file of several needs it.
    pub series: Option<usize>,
    /// For a Zarr input: the path within it of the array or image to read.
    pub dataset: Option<String>,
    /// What the input holds, in place of what its file says. An array holds intensities by default.
    pub values: Option<Values>,
    /// For files: read the input as bare voxels of this size and type.
    pub raw: Option<RawShape>,
    /// With `raw`: how many bytes come before the first voxel.
    pub raw_offset: u64,
    /// With `raw`: the byte order of the voxels.
    pub raw_endian: ByteOrder,
    /// For files: the output's format where its name tells none; by default, the input's.
    pub format: Option<Format>,
    /// For files: how a TIFF or Zarr output is compressed.
    pub compression: Compression,
    /// For files: the level of deflate (1 to 12), zstd (1 to 22) or a gzipped output
    /// (1 to 9); by default 1, 3 and 1. Any other output refuses one.
    pub compression_level: Option<i32>,
    /// For a Zarr output: the size of a chunk along x, y and z.
    pub chunks: Option<[usize; 3]>,
    /// For a Zarr output: 2 for OME-Zarr 0.4, or 3 for 0.5; by default the input's, or else 3.
    pub zarr_version: Option<u8>,
    /// For a Zarr output: the levels of its pyramid, with the full resolution.
    pub levels: Option<usize>,
    /// For files: replace an existing output. An input is never replaced.
    pub overwrite: bool,
    /// For files: put the output on the disk before returning. One that replaces another always is.
    pub sync: bool,
}

impl Options {
    pub(crate) fn policy(&self) -> CommitPolicy {
        CommitPolicy { replace: self.overwrite, sync: self.sync }
    }

    pub(crate) fn zarr(&self) -> ZarrOptions {
        let Self { chunks, zarr_version: version, levels, .. } = *self;
        ZarrOptions { chunks, version, levels, ..ZarrOptions::default() }
    }

    pub(crate) fn resources(&self) -> Resources {
        Resources {
            device: self.device.clone(),
            threads: self.threads,
            memory: self.memory,
            device_memory: self.device_memory,
            slab_depth: self.slab_depth,
        }
    }
}
