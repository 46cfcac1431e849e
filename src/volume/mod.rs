//! What a volume is made of: its extent, its samples and their calibration.

mod affine;
mod calibration;
mod key;
mod number;
mod sample_type;

pub use affine::{Affine, Reorientation};
pub use calibration::{Effect, LengthUnit, Scale, Spacing};
pub use key::{KeyOrder, Word};
pub use number::Number;
pub use sample_type::SampleType;

/// A size in voxels along x, y and z, in that order. In memory x is the fastest axis.
pub type Extent = [usize; 3];

/// The index of each axis in an [`Extent`] and in every other per-axis array.
pub const X: usize = 0;
pub const Y: usize = 1;
pub const Z: usize = 2;

pub fn voxel_count(extent: Extent) -> usize {
    extent.iter().product()
}
