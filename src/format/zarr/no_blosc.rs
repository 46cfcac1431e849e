//! Stands in for `blosc.rs` without the `zarr` feature, where `check_support` refuses every store.

use std::io;

pub fn compress(_: &[u8], _width: usize, _compressor: &str, _level: u8) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn decompress(_: &[u8], _most: usize) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::Unsupported.into())
}
