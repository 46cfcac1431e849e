//! What to compute: stages, and the graph of steps that they lower to.

pub mod adaptive;
pub mod border;
pub mod builder;
pub mod chords;
pub mod compile;
pub mod expression;
pub mod facts;
pub mod footprint;
pub mod global;
pub mod level;
pub mod measurement;
pub mod operation;
pub mod program;
pub mod stage;
pub mod step;
pub mod tiling;
pub mod whole;
pub mod weights;
