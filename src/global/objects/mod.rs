//! Objects and distances of whole volumes, in memory that does not grow with their depth.
//!
//! An operation takes its inputs plane by plane, and holds what it learns of each plane in a store
//! that spills to a scratch file. The plane is the only unit of work, so no cut changes a result.

mod components;
mod distance;
mod keep;
mod measure;
mod parabolas;
mod peaks;
mod runs;
mod split;
#[cfg(test)]
mod tests;
mod thickness;
mod workspace;

use std::ops::Range;

use components::Label;
use distance::{Distance, Goal};
use keep::Keep;
use measure::Measure;
pub use measure::{Rows, Sums, Tally};
use peaks::Peaks;
use split::Split;
pub use workspace::{Budget, Workspace};

use crate::{
    error::Result,
    graph::objects::ObjectOp,
    volume::{Region, SampleType},
};

/// An operation at work on one volume.
pub trait Analysis: Send {
    /// Takes the next whole planes of an input. Each input comes whole before the next.
    fn take(&mut self, work: &Workspace, slab: Slab) -> Result<()>;

    fn finish(self: Box<Self>, work: &Workspace) -> Result<Found>;
}

/// Some whole planes of one of an operation's inputs.
#[derive(Clone)]
pub struct Slab<'a> {
    pub input: usize,
    pub sample: SampleType,
    pub planes: Range<usize>,
    pub voxels: &'a [u8],
}

impl Slab<'_> {
    fn plane(&self, z: usize) -> &[u8] {
        let bytes = self.voxels.len() / self.planes.len();
        &self.voxels[(z - self.planes.start) * bytes..][..bytes]
    }
}

/// The result of an operation for one volume.
pub enum Found {
    Volume(Box<dyn Compact>),
    Rows(Rows),
}

/// A volume in a compact form.
pub trait Compact: Send + Sync {
    /// Fills `into` with the voxels of a region.
    fn read(&self, region: &Region, into: &mut [u8]) -> Result<()>;

    /// Frees what it keeps from one read to the next, as another volume's turn has come.
    fn drop_buffers(&self) {}

    /// How many objects it holds, if that is known.
    fn objects(&self) -> Option<u64> {
        None
    }
}

pub fn start(op: &ObjectOp, work: &Workspace) -> Result<Box<dyn Analysis>> {
    Ok(match op.clone() {
        ObjectOp::Label(grouping) => Box::new(Label::new(grouping)),
        ObjectOp::Keep(grouping, tests) => Box::new(Keep::objects(grouping, tests)),
        ObjectOp::FillHoles(neighbours, tests) => Box::new(Keep::holes(neighbours, tests)),
        ObjectOp::Peaks(neighbours) => Box::new(Peaks::new(neighbours)),
        ObjectOp::Distance(steps) => Box::new(Distance::new(work, Goal::Distance(steps))?),
        ObjectOp::Thickness(steps) => Box::new(Distance::new(work, Goal::Thickness(steps))?),
        ObjectOp::Ball { radii, dilates, growth } => {
            Box::new(Distance::new(work, Goal::Ball { radii, dilates, growth })?)
        }
        ObjectOp::Split { depth, seeds } => Box::new(Split::new(depth, seeds)),
        ObjectOp::Measure(grouping, region) => Box::new(Measure::new(grouping, region)),
    })
}

/// The memory that reading an operation's result takes at least, for each voxel of a plane.
pub fn bytes_for_reading(op: &ObjectOp) -> usize {
    match op {
        ObjectOp::Distance(_) | ObjectOp::Ball { .. } => distance::READING_BYTES,
        _ => 0,
    }
}
