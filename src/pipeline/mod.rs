//! Jobs over files.

mod options;

pub use options::Options;
