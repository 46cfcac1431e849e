//! Measures the voxels of an input, or those between two stages: levels, the noise and `stats`.

mod distribution;
mod histogram;
pub mod levels;
pub mod noise;
pub mod stats;
mod tally;
