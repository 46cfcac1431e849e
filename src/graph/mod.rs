//! What to compute, apart from how.

pub mod border;
pub mod effect;
pub mod footprint;
mod lowering;
pub mod program;
pub mod stage;
pub mod step;
pub mod weights;
