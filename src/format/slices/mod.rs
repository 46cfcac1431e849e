//! A folder of TIFF files, each holding one z-plane with all its channels.

mod leftovers;
mod marker;
mod names;
mod read;
mod target;
mod write;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

pub use marker::is_marker;
pub use read::open;
pub use target::Target;
pub use write::create;

use super::{entry::options::WriteOptions, header::Header};
use crate::volume::Z;

/// The input's own name for the slice, if it is a folder too and z is not binned.
pub fn slice_name(input: &Header, options: &WriteOptions, z: usize) -> OsString {
    let depth = options.binned_extent(input)[Z];
    if input.slice_names.len() == depth {
        return input.slice_names[z].clone();
    }
    let digits = (depth - 1).to_string().len().max(4);
    format!("slice_{z:0digits$}.tif").into()
}

/// None if it is no folder.
pub fn slices_in(folder: &Path) -> Vec<PathBuf> {
    let tiffs = names::list(folder).into_iter().flat_map(|listing| listing.tiffs);
    tiffs.map(|name| folder.join(name.whole)).collect()
}
