//! Gzip on all cores.
//!
//! An output is one member, whose blocks refer to nothing before them and end with a mark. Those
//! are found again and inflated on their own. In other files the starts of blocks are guessed.

mod buffer;
mod guess;
mod marked;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::io;

pub use guess::GuessingReader;
pub use read::Reader;
pub use write::Writer;

use super::fault::refusal;

pub const MAGIC: [u8; 3] = [0x1f, 0x8b, 8];
/// Ours: no flags, no time, any system.
const HEADER: [u8; 10] = [MAGIC[0], MAGIC[1], MAGIC[2], 0, 0, 0, 0, 0, 0, 255];
/// Blocks are cut at fixed offsets, so the bytes do not depend on threads or on the size of writes.
const BLOCK: usize = 256 << 10;
const MOST_COMPRESSED: usize = BLOCK + BLOCK / 8 + 1024;
/// The end of an empty stored block, and a second one. One alone would often occur by chance.
const MARK: [u8; 9] = [0, 0, 255, 255, 0, 0, 0, 255, 255];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    refusal(format!("its gzip data is damaged: {cause}"))
}

/// What ends a member with this content.
fn trailer(crc: &flate2::Crc) -> Vec<u8> {
    [crc.sum(), crc.amount()].map(u32::to_le_bytes).concat()
}

fn crc_of(bytes: &[u8]) -> flate2::Crc {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc
}
