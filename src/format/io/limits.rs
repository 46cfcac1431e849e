//! The most that a file may claim. All are far above real use, and listed in docs/files.md.

pub const PLANE_VOXELS: u64 = 1 << 32;
pub const PLANES: u64 = 1 << 32;
pub const TOTAL_BYTES: u64 = 1 << 48;
pub const VOLUMES: u64 = 1 << 24;
pub const AXES: usize = 16;

/// One tag's value, or all the extensions of a NIfTI header.
pub const METADATA_BYTES: u64 = 256 << 20;
/// What may follow the last voxel in a stream, which has to be read to reach the checksum.
pub const TRAILING_BYTES: u64 = 64 << 20;

/// The most that deflate can expand its input.
pub const DEFLATE_RATIO: u64 = 1032;

/// The size of each buffer that this layer holds beside the caller's.
pub const BUFFER_BYTES: usize = 4 << 20;
/// What the threads hold together while they decode one input, and while they compress all outputs.
pub const DECODING_BYTES: usize = 6 << 20;
pub const COMPRESSING_BYTES: usize = 12 << 20;

/// TIFF pages in a file, planes in an OME image, and slices in an output folder.
pub const PAGES: usize = 1 << 24;
pub const TAGS_PER_PAGE: u64 = 4096;
/// One decoded tile or Zarr chunk.
pub const TILE_BYTES: u64 = 4 << 30;
/// How many times its own size a compressed or sparse TIFF may decode to, unless it stays small.
pub const TIFF_RATIO: u64 = 100_000;

pub fn decoded_tiff_bytes(file_bytes: u64) -> u64 {
    file_bytes.saturating_mul(TIFF_RATIO).max(64 << 20)
}

pub const XML_DEPTH: usize = 64;
pub const XML_NODES: usize = 1 << 22;

/// One JSON file of a Zarr store. Parsed, it takes up to forty times as much.
pub const JSON_BYTES: u64 = 16 << 20;
/// The chunks in a Zarr array, and in one that is written, where each is a file.
pub const CHUNKS: u64 = 1 << 32;
pub const WRITTEN_CHUNKS: u64 = 1 << 26;
/// The levels of a pyramid.
pub const LEVELS: usize = 32;
