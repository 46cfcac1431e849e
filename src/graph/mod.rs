//! What to compute: stages, and the graph of steps that they lower to.

pub mod adaptive;
pub mod border;
pub mod builder;
pub mod chords;
pub mod footprint;
pub mod formula;
pub mod global;
pub mod level;
pub mod program;
pub mod stage;
pub mod step;
pub mod tiling;
pub mod weights;
