//! The two things in deflate (RFC 1951) that no library does for us: fast blocks that more can
//! follow, and decoding from the middle of a stream.

mod block;
mod codebook;
pub mod decode;
pub mod encode;
mod huffman;
#[cfg(test)]
pub(super) mod tests;

/// How far back a match may lie.
pub const WINDOW: usize = 32 << 10;
const LONGEST_MATCH: usize = 258;
const END_OF_BLOCK: usize = 256;
/// The order in which a block lists the code that its other codes' lengths are written in.
const LENGTH_ORDER: [usize; 19] =
    [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
