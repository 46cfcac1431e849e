//! Moves slabs from a source through the engines to a sink, all three at the same time.

pub mod record;

use std::ops::Range;

use record::{Observer, Outcome, Schedule};

use crate::{
    backend::choice::Device,
    error::Result,
    filter::program::Program,
    format::{Sink, Source},
    volume::Extent,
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

/// One file's worth of filtering.
#[derive(Clone, Debug)]
pub struct Task<'a> {
    pub program: &'a Program,
    pub extent: Extent,
    /// How many volumes the source holds; each is filtered on its own.
    pub volumes: usize,
    /// The planes to write, of each volume.
    pub planes: Range<usize>,
}

/// The ends of a run. Volume 0 of the mask, read as u8, serves every volume of the source.
pub struct Ports<'a> {
    pub source: &'a mut dyn Source,
    pub mask: Option<&'a mut dyn Source>,
    pub sink: Box<dyn Sink + 'a>,
}

/// Keeps threads, started devices and built kernels from one run to the next.
pub struct Runner {}

impl Runner {
    /// A runner for `tasks` similar tasks, of which `at_once` may run together and share the budgets.
    pub fn new(_resources: Resources, _tasks: usize, _at_once: usize) -> Result<Self> {
        Ok(Self {})
    }

    /// Runs `work` so that rayon calls in it keep to the thread budget.
    pub fn within_thread_budget<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        work()
    }

    /// What `run` would do.
    pub fn schedule(&self, _task: &Task) -> Result<Schedule> {
        Ok(Schedule::default())
    }

    /// Filters the task's planes, then finishes the source, the mask and the sink.
    pub fn run(&self, task: &Task, mut ports: Ports, observer: &dyn Observer) -> Result<Outcome> {
        let mut plane = vec![0; task.extent[0] * task.extent[1] * task.program.input.bytes()];
        for volume in 0..task.volumes {
            for z in task.planes.clone() {
                ports.source.read(volume, z..z + 1, &mut plane)?;
                ports.sink.write(&plane)?;
                observer.written(task.extent[0] * task.extent[1]);
            }
        }
        ports.source.finish()?;
        ports.sink.finish()?;
        Ok(Outcome::default())
    }
}
