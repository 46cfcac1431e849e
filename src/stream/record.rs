//! What a run plans, what it tells while it goes, and what it leaves on record.

use std::time::Instant;

use serde::Serialize;

pub use crate::backend::engine::Activity;
use crate::{backend::engine::Timing, message::Message, volume::Extent};

/// Follows a job's progress, and can cancel it. It is called from several threads.
pub trait Observer: Sync {
    /// The job is about to write this many voxels.
    fn started(&self, _voxels: u64) {}

    /// This many more voxels have been written. Earlier passes count as a share of them.
    fn written(&self, _voxels: u64) {}

    /// Is asked often. True ends the job with [`Error::Interrupted`](crate::Error::Interrupted).
    fn should_stop(&self) -> bool {
        false
    }
}

impl Observer for () {}

/// Where a task runs and how it is cut.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Schedule {
    /// Such as `cpu (AVX-512, 16 threads)` or `opencl:1 (NVIDIA H100)`.
    pub devices: Vec<String>,
    /// The method of each step, such as `bit planes` or `FFT`.
    pub methods: Vec<&'static str>,
    pub slabs: usize,
    pub slab_depth: usize,
    /// The width and height of a slab, where whole planes do not fit the host's memory.
    pub band: Option<[usize; 2]>,
    /// The output voxels that a device takes at once: a slab, or less when a plane is too large.
    pub block: Extent,
    pub host_bytes: usize,
    pub device_bytes: usize,
    /// The most that temporary volumes take in scratch files.
    pub scratch_bytes: u64,
    /// See [`Cut::slowdown`](crate::plan::Cut::slowdown).
    #[serde(skip)]
    pub slowdown: f64,
}

/// One activity on one queue, in seconds from the start of the run.
#[derive(Clone, Debug, Serialize)]
pub struct Span {
    /// Such as `reader`, `cpu`, `opencl:0 transfers`, `opencl:0 kernels` or `writer`.
    pub queue: String,
    pub activity: Activity,
    pub slab: usize,
    pub start: f64,
    pub end: f64,
}

impl Span {
    /// Places a timing in a run that `began` then.
    pub(crate) fn of(timing: Timing, slab: usize, began: Instant) -> Self {
        let Timing { queue, activity, during } = timing;
        let seconds = |at: Instant| at.saturating_duration_since(began).as_secs_f64();
        Self { queue, activity, slab, start: seconds(during.start), end: seconds(during.end) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub schedule: Schedule,
    /// Voxels that `outliers` replaced.
    pub changed: u64,
    /// Voxels that did not fit the output type.
    pub clipped: u64,
    pub spans: Vec<Span>,
    /// For the user, such as that a device failed and the CPU took over.
    pub notes: Vec<Message>,
}
