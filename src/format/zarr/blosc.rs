//! Calls the C library Blosc, which the `zarr` feature brings in.

use std::{ffi::CString, io};

use crate::format::io::fault::refuse;

/// Shuffles samples of `width` bytes, and compresses them with the compressor of this name.
pub fn compress(samples: &[u8], width: usize, compressor: &str, level: u8) -> io::Result<Vec<u8>> {
    let compressor = CString::new(compressor)?;
    let mut stored = vec![0_u8; samples.len() + blosc_src::BLOSC_MAX_OVERHEAD as usize];
    let (automatic_block_size, threads) = (0, 1);
    // SAFETY: Both buffers are passed with their own lengths, and the name ends with a zero.
    let length = unsafe {
        blosc_src::blosc_compress_ctx(
            level.into(),
            blosc_src::BLOSC_SHUFFLE as _,
            width,
            samples.len(),
            samples.as_ptr().cast(),
            stored.as_mut_ptr().cast(),
            stored.len(),
            compressor.as_ptr(),
            automatic_block_size,
            threads,
        )
    };
    if length <= 0 {
        refuse!("Blosc cannot compress a chunk (error {length})");
    }
    stored.truncate(length as usize);
    Ok(stored)
}

/// Fails if the result would have more than `most` bytes.
pub fn decompress(stored: &[u8], most: usize) -> io::Result<Vec<u8>> {
    let (source, mut length, threads) = (stored.as_ptr().cast(), 0, 1);
    // SAFETY: Blosc reads the header only if the given length has space for one.
    if unsafe { blosc_src::blosc_cbuffer_validate(source, stored.len(), &mut length) } != 0 {
        refuse!("its header is not valid");
    }
    if length > most {
        refuse!("it is larger than a chunk");
    }
    let mut bytes = vec![0_u8; length];
    // SAFETY: Blosc keeps within the stored length that the header states, and the call above
    // found that to be the length of `stored`. It writes at most `length` bytes.
    let written = unsafe {
        blosc_src::blosc_decompress_ctx(source, bytes.as_mut_ptr().cast(), length, threads)
    };
    if usize::try_from(written) != Ok(length) {
        refuse!("it cannot be decompressed");
    }
    Ok(bytes)
}
