//! Exact, fast, streaming filters for 3D images.

mod error;
mod format;
mod volume;

pub use error::{Error, Result};
pub use volume::SampleType;
