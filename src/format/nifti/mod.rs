//! NIfTI-1, NIfTI-2 and Analyze 7.5, as one file or as a pair of header and image.

mod fields;
mod intent;
mod orientation;
mod read;
mod write;

use std::path::{Path, PathBuf};

pub use read::open;
use serde::{Deserialize, Serialize};
pub use write::create;

use super::ending::has_ending;
use crate::volume::SampleType::{
    *, {self},
};

/// Enough of a file to recognise any of the three headers.
pub const SIGNATURE_BYTES: usize = 348;

const DATA_TYPES: [(i64, SampleType); 10] = [
    (2, U8),
    (4, I16),
    (8, I32),
    (16, F32),
    (64, F64),
    (256, I8),
    (512, U16),
    (768, U32),
    (1024, I64),
    (1280, U64),
];
/// The data types of colour voxels, with their number of u8 samples.
const COLOUR_TYPES: [(i64, usize); 2] = [(128, 3), (2304, 4)];

/// The input's header as it was stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    fields: fields::Fields,
    /// What follows the fields: the extension flag, the extensions and any padding.
    extensions: Vec<u8>,
}

pub fn has_signature(start: &[u8]) -> bool {
    fields::identify(start).is_some()
}

/// The header and the image of the pair that `path` names, in its letter case.
pub fn pair_names(path: &Path) -> Option<(PathBuf, PathBuf)> {
    let gzip = path.extension().filter(|_| has_ending(path, ".gz"));
    let bare = if gzip.is_some() { path.with_extension("") } else { path.to_owned() };
    let is_capital = bare.extension()?.as_encoded_bytes().iter().all(u8::is_ascii_uppercase);
    let partner = |extension: &str| {
        let extension = if is_capital { extension.to_ascii_uppercase() } else { extension.into() };
        let mut name = bare.with_extension(extension).into_os_string();
        if let Some(gzip) = gzip {
            name.push(".");
            name.push(gzip);
        }
        PathBuf::from(name)
    };
    match (has_ending(&bare, ".hdr"), has_ending(&bare, ".img")) {
        (true, _) => Some((path.to_owned(), partner("img"))),
        (_, true) => Some((partner("hdr"), path.to_owned())),
        _ => None,
    }
}

/// The file of this name, or of this name with `.gz` added or removed: half a pair may be gzipped.
fn existing(path: PathBuf) -> Option<PathBuf> {
    let mut zipped = path.clone().into_os_string();
    zipped.push(".gz");
    let other = if has_ending(&path, ".gz") { path.with_extension("") } else { zipped.into() };
    [path, other].into_iter().find(|path| path.is_file())
}

/// The header that belongs to `path`, if that is the image of a pair.
pub fn header_beside(path: &Path) -> Option<PathBuf> {
    pair_names(path).filter(|(_, image)| image == path).and_then(|(header, _)| existing(header))
}
