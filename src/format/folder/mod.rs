//! Folders of slices.

use std::{ffi::OsString, path::Path};

use super::{Compression, Header, ReadOptions, WriteOptions, output::Encoding, store::Stored};
use crate::error::{Error, Result};

pub fn slice_name(_: &Header, z: usize) -> OsString {
    format!("slice_{z:04}.tif").into()
}

pub fn holds_slices(_: &Path) -> bool {
    false
}

pub fn open(path: &Path, _: &ReadOptions) -> Result<Stored> {
    Err(Error::file(path, "folders are not supported yet"))
}

pub fn create(path: &Path, _: &Header, _: &WriteOptions, _: Compression) -> Result<Encoding> {
    Err(Error::file(path, "folders are not supported yet"))
}
