//! Measures the voxels of an input, or those between two stages: levels, the noise and `stats`.

pub mod levels;
pub mod stats;
