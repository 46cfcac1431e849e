//! Exact, fast, streaming filters for 3D images.

mod backend;
mod error;
mod filter;
mod format;
mod pipeline;
mod spec;
mod stream;
mod volume;

pub use backend::choice::Device;
pub use error::{Error, Result};
pub use filter::{
    border::Border,
    stage::{Even, NanRule, Which},
};
pub use pipeline::Options;
pub use spec::{Filter, Lengths, Window};
pub use volume::{LengthUnit, SampleType};
