//! Moves slabs from a source through the engines to a sink, all three at the same time.

mod devices;
mod flow;
mod history;
mod host;
mod in_place;
mod reader;
pub mod record;
mod runner;
#[cfg(test)]
pub mod tests;
mod worker;

pub use host::default_threads;
pub use runner::Runner;

use crate::{
    backend::choice::Device,
    error::Error,
    graph::program::Program,
    message::{JobOption, message},
    volume::{Region, SampleType, Sink, Source},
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
    /// How many volumes the sources hold; each is filtered on its own.
    pub volumes: usize,
    /// What to write of each volume, in the output's voxels. The sink counts from its corner.
    pub region: Region,
    pub hints: Hints,
    /// The part of the memory budget that temporary volumes take.
    pub reserved_bytes: usize,
    /// How many passes like this one the job has. They share the cost of starting a device.
    pub passes: usize,
}

/// What a job knows of its input and output that matters to a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    /// More slabs of pinned memory for each device. They take time to pin, and pay only where the
    /// source and the sink keep up with the transfers, as arrays do and files do not.
    pub extra_staging: usize,
    /// See [`Planner::has_chunks`](crate::plan::Planner::has_chunks).
    pub has_chunks: bool,
    /// See [`Planner::has_cheap_bands`](crate::plan::Planner::has_cheap_bands).
    pub has_cheap_bands: bool,
    /// Clipping would join labels, so it is an error.
    pub holds_labels: bool,
}

impl<'a> Task<'a> {
    pub fn new(program: &'a Program, volumes: usize, region: Region) -> Self {
        Self { program, volumes, region, hints: Hints::default(), reserved_bytes: 0, passes: 1 }
    }
}

/// A source for each of the program's inputs, and the sink. A run does not finish any of them.
pub struct SourcesAndSink<'a> {
    pub sources: Vec<&'a mut dyn Source>,
    pub sink: &'a mut dyn Sink,
}

/// The error for an output type in which some labels would become the same.
pub fn clipped_labels(output: SampleType) -> Error {
    Error::data(message!("{output} cannot hold all the labels; give a wider ", JobOption::Type))
}
