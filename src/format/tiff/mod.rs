//! TIFF.

use serde::{Deserialize, Serialize};

use super::{
    Compression, Header, ReadOptions, Staged,
    inlet::Inlet,
    output::{Change, Encoding},
    store::Stored,
};
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {}

pub fn has_signature(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

pub fn holds_scale(_: &Header) -> bool {
    false
}

pub fn open(inlet: Inlet, _: &ReadOptions) -> Result<Stored> {
    Err(Error::file(inlet.name(), "TIFF is not supported yet"))
}

pub fn create(file: Staged, _: &Change, _: Compression, _: bool) -> Result<Encoding> {
    Err(Error::file(file.name(), "TIFF is not supported yet"))
}
