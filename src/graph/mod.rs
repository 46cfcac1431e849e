//! What to compute: stages, and the graph of steps that they lower to.

pub mod adaptive;
pub mod border;
pub mod builder;
pub mod chords;
pub mod compile;
pub mod correlation;
pub mod expression;
pub mod facts;
pub mod footprint;
pub mod global;
pub mod level;
pub mod measurement;
pub mod objects;
pub mod operation;
pub mod program;
pub mod stage;
pub mod step;
#[cfg(test)]
pub mod tests;
pub mod tiling;
pub mod weights;
pub mod whole;
