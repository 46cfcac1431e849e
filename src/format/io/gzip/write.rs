//! Writes one member of marked blocks on all threads.

use std::{
    io::{self, Write},
    sync::Mutex,
};

use flate2::Crc;
use zlib_rs::{Deflate, DeflateConfig, DeflateFlush, Strategy};

use super::{BLOCK, EMPTY_LAST_BLOCK, HEADER, MARK, MOST_COMPRESSED, crc_of, trailer};
use crate::format::io::{limits, parallel};

/// The memory for the tables and the window of one compressor.
const STATE_BYTES: usize = 448 << 10;

pub struct Writer<W> {
    compressed: W,
    pending: Vec<u8>,
    crc: Crc,
    compressor: Compressor,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(mut compressed: W, level: i32) -> io::Result<Self> {
        compressed.write_all(&HEADER)?;
        let compressor = Compressor { level, spare: Default::default() };
        Ok(Self { compressed, pending: Vec::new(), crc: Crc::new(), compressor })
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        // Small writes are collected, so that every thread gets a block.
        if self.pending.len() + bytes.len() < limits::BUFFER_BYTES {
            self.pending.extend_from_slice(bytes);
            return Ok(());
        }
        let missing = self.pending.len().next_multiple_of(BLOCK) - self.pending.len();
        let (head, rest) = bytes.split_at(missing);
        let (blocks, tail) = rest.split_at(rest.len() / BLOCK * BLOCK);
        self.pending.extend_from_slice(head);
        self.compress_pending_and(blocks)?;
        self.pending.extend_from_slice(tail);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.compress_pending_and(&[])?;
        self.compressed.write_all(&[&EMPTY_LAST_BLOCK[..], &trailer(&self.crc)].concat())?;
        Ok(self.compressed)
    }

    fn compress_pending_and(&mut self, more: &[u8]) -> io::Result<()> {
        let blocks = self.pending.chunks(BLOCK).chain(more.chunks(BLOCK));
        let compress = |block| Ok((self.compressor.compress(block)?, crc_of(block)));
        let bytes_each = MOST_COMPRESSED + STATE_BYTES;
        parallel::COMPRESSING.map_in_order(blocks, bytes_each, compress, |block, crc| {
            self.crc.combine(&crc);
            self.compressed.write_all(&block)
        })?;
        self.pending.clear();
        Ok(())
    }
}

struct Compressor {
    level: i32,
    /// Used states of zlib: first those that search for matches, then those that only encode runs.
    /// A new state for each block would fragment the heap by tens of megabytes.
    spare: [Mutex<Vec<Deflate>>; 2],
}

impl Compressor {
    /// Compresses one block and appends the mark. The stream stays open for the next block.
    fn compress(&self, block: &[u8]) -> io::Result<Vec<u8>> {
        // In noise, a search for matches takes two to three times as long and gains little.
        let is_noise = self.level == 1 && !has_many_repeats(block);
        let spare = &self.spare[usize::from(is_noise)];
        // A short block would leave old bytes in the window, which could change its matches.
        let used = if block.len() == BLOCK { parallel::lock(spare).pop() } else { None };
        let mut deflate = used.unwrap_or_else(|| self.new_state(is_noise));
        let mut compressed = vec![0; MOST_COMPRESSED];
        let status = deflate.compress(block, &mut compressed, DeflateFlush::SyncFlush);
        status.map_err(|error| io::Error::other(error.as_str()))?;
        let length = deflate.total_out() as usize;
        if deflate.total_in() != block.len() as u64 || length == MOST_COMPRESSED {
            return Err(io::Error::other("deflate expanded the data beyond its bound"));
        }
        deflate.reset();
        parallel::lock(spare).push(deflate);
        // The flush wrote an empty stored block, which is the first half of the mark.
        compressed.truncate(length);
        compressed.extend_from_slice(&MARK[4..]);
        Ok(compressed)
    }

    fn new_state(&self, is_noise: bool) -> Deflate {
        // Level 1 of zlib-rs hardly compresses. Negative window bits ask for no header.
        let usual = DeflateConfig { window_bits: -15, ..DeflateConfig::new(self.level.max(2)) };
        Deflate::new_with_config(match is_noise {
            true => DeflateConfig { strategy: Strategy::Rle, mem_level: 9, ..usual },
            false => usual,
        })
    }
}

/// Estimates whether a search for matches would make the block much smaller. It samples strings of
/// six bytes, and asks whether at least one in 25 has occurred shortly before. Runs of zeros do not
/// count, as they compress well without a search.
fn has_many_repeats(block: &[u8]) -> bool {
    // One string is kept for every eight bytes, so the table reaches as far as deflate's window.
    const SLOT_BITS: u32 = 12;
    let slot =
        |string: u64| (string.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
    let (mut seen, mut sampled, mut repeats) = ([0; 1 << SLOT_BITS], 0, 0);
    for (index, bytes) in block.windows(16).step_by(8).enumerate() {
        let string_at =
            |at: usize| u64::from_le(bytemuck::pod_read_unaligned(&bytes[at..at + 8])) << 16;
        // The offset varies, so that repeats are found at any distance.
        let (kept, sought) = (string_at(0), string_at(index % 8));
        if sought << 16 != 0 && sought >> 32 != 0 {
            sampled += 1;
            repeats += usize::from(seen[slot(sought)] == sought);
        }
        seen[slot(kept)] = kept;
    }
    25 * repeats >= sampled
}

#[test]
fn a_used_compressor_gives_the_bytes_of_a_new_one() {
    for level in 1..=9 {
        let new = || Compressor { level, spare: Default::default() };
        let (mut random, used) = (fastrand::Rng::with_seed(4), new());
        for (values, length) in [(4, BLOCK), (255, BLOCK), (2, BLOCK), (16, BLOCK), (4, 999)] {
            let block: Vec<_> = (0..length).map(|_| random.u8(..values)).collect();
            assert!(used.compress(&block).unwrap() == new().compress(&block).unwrap(), "{level}");
        }
    }
}
