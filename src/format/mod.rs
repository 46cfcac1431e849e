//! Volumes in files. Every format is a [`Source`] and a [`Sink`] of planes.
//!
//! A file holds one or more volumes of equal extent: one for each channel, colour sample and time
//! point. Planes cross this boundary dense, x fastest, one sample per voxel, in native byte order.
//!
//! Each format only decodes and encodes its array in the order in which it is stored (`io::codec`).
//! Turning that order into planes of volumes, and back, is written once (`io::reorder`).

mod axes;
mod destination;
mod ending;
mod header;
mod header_patch;
mod input;
mod io;
mod meaning;
mod nifti;
mod options;
mod output;
mod raw;
mod slices;
#[cfg(test)]
mod tests;
mod tiff;

pub use self::io::{
    atomic_file::AtomicFile,
    commit::{CommitPolicy, create_folders},
    location::{Location, parent_of},
    reorder::{Layout, Reoriented, pieces_of},
    temporary::remove_temporary_files,
};
pub use axes::AxisOrder;
pub use destination::Destination;
pub use ending::{named_format, with_format};
pub use header::{Compression, Description, Format, Header};
pub use input::{Input, doubt_about_axes, files_behind, looks_like_volume, open};
pub use options::{RawShape, ReadOptions, Share, WriteOptions};
pub use output::create;
