//! Limits on the sizes that a file may claim, and on this layer's buffers. The limits on files are
//! far above real use, and docs/files.md lists them.

pub const PLANE_VOXELS: u64 = 1 << 32;
pub const PLANES: u64 = 1 << 32;
pub const TOTAL_BYTES: u64 = 1 << 48;
pub const VOLUMES: u64 = 1 << 24;
pub const AXES: usize = 16;

/// The size of one TIFF tag's value, or of all the extensions of a NIfTI header.
pub const METADATA_BYTES: u64 = 256 << 20;
/// The bytes that may follow the last voxel in a stream. They have to be read to reach the
/// checksum.
pub const TRAILING_BYTES: u64 = 64 << 20;

/// The most that deflate can expand its input.
pub const DEFLATE_RATIO: u64 = 1032;

/// The size of each buffer that this layer holds beside the caller's.
pub const BUFFER_BYTES: usize = 4 << 20;
/// The memory that all threads together hold while they decode one input.
pub const DECODING_BYTES: usize = 6 << 20;
/// The memory that all threads together hold while they compress all outputs.
pub const COMPRESSING_BYTES: usize = 12 << 20;

/// The number of pages in a TIFF, of planes in an OME image, and of slices in an output folder.
pub const PAGES: usize = 1 << 24;
pub const TAGS_PER_PAGE: u64 = 4096;
/// The size of one decoded tile or Zarr chunk.
pub const TILE_BYTES: u64 = 4 << 30;
/// How many times its own size a compressed or sparse TIFF may decode to, unless it stays small.
pub const TIFF_RATIO: u64 = 100_000;

pub fn decoded_tiff_bytes(file_bytes: u64) -> u64 {
    file_bytes.saturating_mul(TIFF_RATIO).max(64 << 20)
}

pub const XML_DEPTH: usize = 64;
pub const XML_NODES: usize = 1 << 22;

/// The size of one JSON file of a Zarr store. Once parsed, it takes up to forty times as much.
pub const JSON_BYTES: u64 = 16 << 20;
/// The number of chunks in a Zarr array that is read.
pub const CHUNKS: u64 = 1 << 32;
/// The number of chunks in a Zarr array that is written, where each chunk is a file.
pub const WRITTEN_CHUNKS: u64 = 1 << 26;
/// The number of levels in a pyramid.
pub const LEVELS: usize = 32;
