//! What a volume is made of: its extent, its samples and their calibration.

mod affine;
mod calibration;
mod grid;
mod key;
mod number;
mod region;
mod sample_type;
mod source_sink;
mod typed;
mod values;

pub use affine::{Affine, Reorientation};
pub use calibration::{LengthUnit, Scale, Spacing};
pub use grid::Grid;
pub use key::{KeyOrder, Word};
pub use number::Number;
pub use region::{Region, copy_overlap, extent_of, overlap, planes_of, whole};
pub use sample_type::SampleType;
pub use source_sink::{ReadPlan, Sink, Source};
pub use typed::finite_range;
pub(crate) use typed::with_type;
pub use values::{Effect, Values};

/// A size in voxels along x, y and z, in that order. In memory x is the fastest axis.
pub type Extent = [usize; 3];

/// The index of each axis in an [`Extent`] and in every other per-axis array.
pub const X: usize = 0;
pub const Y: usize = 1;
pub const Z: usize = 2;

pub fn voxel_count(extent: Extent) -> usize {
    extent.iter().product()
}
