//! OME-TIFF: XML in the first description places each plane in a page of one or several files.

mod crop;
mod planes;
mod read;
mod schema;
mod slices;
mod subset;
mod write;

pub use read::read;
pub use schema::{StagePosition, WITHIN_Z, channels, says_more, stage_position};
pub use slices::SliceHeaders;
pub use write::{BLANK, describe, type_name};
