//! A folder of TIFF files, each holding one z-plane. Channels and time points lie in those files,
//! or run through their names.

mod compose;
mod decode;
mod fields;
mod grid;
mod labels;
mod leftovers;
mod listing;
mod marker;
mod names;
mod naming;
mod read;
mod target;
mod write;

use std::path::{Path, PathBuf};

pub use decode::open_file;
pub use marker::is_marker;
pub use read::open;
pub use target::Target;
pub use write::create;

/// None if it is no folder.
pub fn slices_in(folder: &Path) -> Vec<PathBuf> {
    let tiffs = listing::list(folder).into_iter().flat_map(|listing| listing.into_tiffs());
    tiffs.map(|name| folder.join(name.whole)).collect()
}
