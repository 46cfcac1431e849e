//! What every back end offers to the stream.

use std::{
    iter::Sum,
    ops::{Add, Range},
    sync::Arc,
    time::Instant,
};

use serde::Serialize;

use super::{
    check_region::CheckRegion,
    staging::{Lease, Staging},
};
use crate::{
    error::Result,
    plan::{AxisLayout, BlockBounds, Demands},
    volume::{Extent, Region, X, Y},
};

/// A device that has been chosen for a program. It takes no memory until it is started.
pub trait Backend: Demands + Sync {
    fn name(&self) -> String;

    /// The name of the method that will compute each step.
    fn methods(&self) -> Vec<&'static str>;

    /// Allocates host memory that this device reads and writes at full speed.
    fn staging(&self, bytes: usize) -> Result<Staging>;

    fn start(&self, block: &BlockBounds) -> Result<Box<dyn Engine + '_>>;
}

/// Whether the run is being stopped.
pub type ShouldStop<'a> = &'a (dyn Fn() -> bool + Sync);

/// Filters slabs in the order given, perhaps in the background.
pub trait Engine {
    /// Takes a slab. The engine keeps the slab even after an error, so that `abandon` can return
    /// it.
    fn push(&mut self, job: SlabJob, should_stop: ShouldStop) -> Result<()>;

    /// Waits for the oldest slab and returns it. While more input may come, the engine returns
    /// `None` instead of waiting, so that the device gets its next slab in time.
    fn pop(&mut self, more_input: bool) -> Result<Option<SlabResult>>;

    /// Stops, and returns the slabs that were not popped.
    fn abandon(self: Box<Self>) -> Vec<SlabJob>;
}

/// The input for one region of the output.
pub struct Slab {
    /// The slab's number in the output, counted over all volumes.
    pub index: usize,
    pub volume: usize,
    pub region: Region,
    /// The planes that all the slabs of this slab's band write together.
    pub all_planes: Range<usize>,
    /// The layouts along x and y, which the slabs of a band share.
    pub band: Arc<[AxisLayout; 2]>,
    /// The layout along z.
    pub planes: AxisLayout,
    /// The voxels of all inputs. Input `n` lies from `offsets[n]` to `offsets[n + 1]`.
    pub memory: Lease,
    pub offsets: Vec<usize>,
}

impl Slab {
    pub fn layouts(&self) -> [&AxisLayout; 3] {
        [&self.band[X], &self.band[Y], &self.planes]
    }

    pub fn held_extent(&self, input: usize) -> Extent {
        self.layouts().map(|layout| layout.held[input].length())
    }

    pub fn samples(&self, input: usize) -> &[u8] {
        &self.memory[self.offsets[input]..self.offsets[input + 1]]
    }
}

/// A slab with the memory for its result.
pub struct SlabJob {
    /// The reader holds the slab too, and copies the next slab's halo from it.
    pub slab: Arc<Slab>,
    pub output: Lease,
}

pub struct SlabResult {
    pub job: SlabJob,
    pub counts: Counts,
    pub timings: Vec<Timing>,
    /// The CPU must recompute these regions before the output is used.
    pub check_regions: Vec<CheckRegion>,
}

impl SlabResult {
    pub fn new(job: SlabJob) -> Self {
        Self { job, counts: Counts::default(), timings: Vec::new(), check_regions: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub changed: u64,
    pub clipped: u64,
    /// This is above zero if a step met a NaN that it must refuse.
    pub refused_nans: u64,
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            changed: self.changed + other.changed,
            clipped: self.clipped + other.clipped,
            refused_nans: self.refused_nans + other.refused_nans,
        }
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Add::add)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    Read,
    Upload,
    Kernel,
    Download,
    Write,
}

#[derive(Clone, Debug)]
pub struct Timing {
    pub queue: String,
    pub activity: Activity,
    pub during: Range<Instant>,
}

impl Timing {
    /// An activity that began at `start` and has just ended.
    pub fn since(start: Instant, queue: &str, activity: Activity) -> Self {
        Self { queue: queue.into(), activity, during: start..Instant::now() }
    }
}
