//! Moves slabs from a source through the engines to a sink, all three at the same time.

mod devices;
mod flow;
mod host;
mod reader;
pub mod record;
mod runner;
#[cfg(test)]
mod tests;
mod worker;

pub use host::default_threads;
pub use runner::Runner;

use crate::{
    backend::choice::Device,
    graph::program::Program,
    volume::{Extent, Region, Sink, Source},
};

/// What a run may use. `None` is a default that respects cgroup limits and CPU affinity.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    pub device: Device,
    pub threads: Option<usize>,
    /// Bytes of host memory for slabs and scratch.
    pub memory: Option<usize>,
    /// Bytes on each OpenCL device.
    pub device_memory: Option<usize>,
    pub slab_depth: Option<usize>,
}

/// The part of a job that moves voxels.
#[derive(Clone, Debug)]
pub struct Task<'a> {
    pub program: &'a Program,
    /// The input's.
    pub extent: Extent,
    /// How many volumes the source holds; each is filtered on its own.
    pub volumes: usize,
    /// What to write of each volume, in the output's voxels. The sink counts from its corner.
    pub region: Region,
    /// More slabs of pinned memory for each device. They take time to pin, and pay only where the
    /// source and the sink keep up with the transfers, as arrays do and files do not.
    pub extra_staging: usize,
    /// See [`Planner::has_chunks`](crate::plan::Planner::has_chunks).
    pub has_chunks: bool,
    /// Clipping would join labels, so it is an error.
    pub holds_labels: bool,
}

/// The ends of a run. Volume 0 of the mask, read as u8, serves every volume of the source.
pub struct Ports<'a> {
    pub source: &'a mut dyn Source,
    pub mask: Option<&'a mut dyn Source>,
    pub sink: Box<dyn Sink + 'a>,
}
