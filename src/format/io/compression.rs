//! Compresses and decompresses one buffer of bounded size, such as a strip, a tile or a chunk.

use std::io;

use libdeflater::{CompressionLvl, Compressor, Decompressor};

/// How to compress a buffer. The numbers are levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compress {
    /// The variant of LZW that TIFF uses.
    Lzw,
    /// Deflate in a zlib frame, as in TIFF.
    Zlib(i32),
    /// Deflate in a gzip frame, as in Zarr.
    Gzip(i32),
    Zstd {
        level: i32,
        has_checksum: bool,
    },
}

impl Compress {
    pub fn apply(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Lzw => weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8)
                .encode(bytes)
                .map_err(io::Error::other),
            Self::Zlib(level) | Self::Gzip(level) => {
                let mut deflate = Compressor::new(CompressionLvl::new(level).unwrap_or_default());
                // The gzip frame is the longer of the two.
                let mut stored = vec![0; deflate.gzip_compress_bound(bytes.len())];
                let length = match self {
                    Self::Zlib(_) => deflate.zlib_compress(bytes, &mut stored),
                    _ => deflate.gzip_compress(bytes, &mut stored),
                };
                stored.truncate(length.map_err(io::Error::other)?);
                Ok(stored)
            }
            Self::Zstd { level, has_checksum } => {
                let mut zstd = zstd::bulk::Compressor::new(level)?;
                zstd.include_checksum(has_checksum)?;
                zstd.compress(bytes)
            }
        }
    }

    /// Returns roughly how much memory it takes to compress `bytes` bytes, including the result.
    pub fn working_bytes(self, bytes: usize) -> usize {
        let state_kib = match self {
            Self::Zlib(2..10) | Self::Gzip(2..10) => 660,
            Self::Zlib(10..) | Self::Gzip(10..) => 9000,
            Self::Zstd { level: ..4, .. } => 768,
            Self::Zstd { level: 4..11, .. } => 2800,
            Self::Zstd { level: 11.., .. } => 5400,
            _ => 200,
        };
        bytes + (state_kib << 10)
    }
}

/// How a buffer was compressed. Both methods fail if the result does not fit the space that they
/// are given, so a damaged file cannot take more memory than that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decompress {
    /// Deflate without a frame.
    Deflate,
    Zlib,
    Gzip,
    Zstd,
    /// One block of LZ4 after four bytes that hold its size, as numcodecs writes it.
    Lz4,
}

impl Decompress {
    /// Decompresses to the start of `into`, and returns how many bytes that gave.
    pub fn to_slice(self, stored: &[u8], into: &mut [u8]) -> io::Result<usize> {
        let length = match self {
            Self::Deflate => Decompressor::new().deflate_decompress(stored, into),
            Self::Zlib => Decompressor::new().zlib_decompress(stored, into),
            Self::Gzip => Decompressor::new().gzip_decompress(stored, into),
            Self::Zstd => return zstd::bulk::decompress_to_buffer(stored, into),
            Self::Lz4 => {
                let block = stored.get(4..).unwrap_or_default();
                return lz4_flex::decompress_into(block, into).map_err(io::Error::other);
            }
        };
        length.map_err(io::Error::other)
    }

    /// Decompresses to a new buffer of at most `most` bytes.
    pub fn to_vec(self, stored: &[u8], most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; most];
        let length = self.to_slice(stored, &mut bytes)?;
        bytes.truncate(length);
        Ok(bytes)
    }
}

/// Converts f16 samples to f32, both in native byte order. `into` is twice as long as `halves`.
pub fn widen_f16(halves: &[u8], into: &mut [u8]) {
    for (to, from) in into.as_chunks_mut().0.iter_mut().zip(halves.as_chunks().0) {
        *to = half::f16::from_ne_bytes(*from).to_f32().to_ne_bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_whole_and_only_if_it_fits() {
        let bytes: Vec<_> = (0..9000_u32).map(|at| (at * at / 700) as u8).collect();
        for (compress, decompress) in [
            (Compress::Zlib(1), Decompress::Zlib),
            (Compress::Gzip(12), Decompress::Gzip),
            (Compress::Zstd { level: 3, has_checksum: true }, Decompress::Zstd),
        ] {
            let stored = compress.apply(&bytes).unwrap();
            assert!(decompress.to_vec(&stored, 9999).unwrap() == bytes);
            assert!(decompress.to_vec(&stored, 8999).is_err());
            assert!(decompress.to_vec(&stored[..stored.len() - 1], 9999).is_err());
        }
    }
}
