//! Reads and writes gzip on all threads.
//!
//! We write one gzip member. Each block in it refers to nothing before it, and ends with a mark.
//! The reader finds the marks and inflates the blocks in parallel. It inflates the files of other
//! tools on one thread.

mod buffer;
mod marked;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::io;

pub use read::Reader;
pub use write::Writer;

use super::fault::refusal;

pub const MAGIC: [u8; 3] = [0x1f, 0x8b, 8];
/// The header that we write. It has no flags and no time, and names no operating system.
const HEADER: [u8; 10] = [MAGIC[0], MAGIC[1], MAGIC[2], 0, 0, 0, 0, 0, 0, 255];
/// Blocks are cut at fixed offsets, so the bytes do not depend on threads or on the size of writes.
const BLOCK: usize = 256 << 10;
const MOST_COMPRESSED: usize = BLOCK + BLOCK / 8 + 1024;
/// The end of an empty stored block, followed by a second empty stored block. One such block alone
/// would often occur by chance.
const MARK: [u8; 9] = [0, 0, 255, 255, 0, 0, 0, 255, 255];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    refusal(format!("its gzip data is damaged: {cause}"))
}

/// Returns the checksum and the length that end a member.
fn trailer(crc: &flate2::Crc) -> Vec<u8> {
    [crc.sum(), crc.amount()].map(u32::to_le_bytes).concat()
}

fn crc_of(bytes: &[u8]) -> flate2::Crc {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc
}
