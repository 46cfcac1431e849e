//! Writes one member of marked blocks on all threads.

use std::{
    io::{self, Write},
    sync::Mutex,
};

use flate2::{Compress, Crc, FlushCompress};

use super::{BLOCK, EMPTY_LAST_BLOCK, HEADER, MARK, MOST_COMPRESSED, crc_of, trailer};
use crate::format::io::{deflate::encode, limits, parallel};

/// The tables and the window of one compressor.
const STATE_BYTES: usize = 384 << 10;

pub struct Writer<W> {
    compressed: W,
    pending: Vec<u8>,
    crc: Crc,
    compressor: Compressor,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(mut compressed: W, level: i32, sample_bytes: usize) -> io::Result<Self> {
        compressed.write_all(&HEADER)?;
        let compressor = Compressor { level, sample_bytes, spare: Mutex::default() };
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
        let allowance = (&parallel::COMPRESSING, MOST_COMPRESSED + STATE_BYTES);
        parallel::in_order(blocks, allowance, compress, |block, crc| {
            self.crc.combine(&crc);
            self.compressed.write_all(&block)
        })?;
        self.pending.clear();
        Ok(())
    }
}

struct Compressor {
    level: i32,
    sample_bytes: usize,
    /// Reused, since a new one for each block fragments the heap by tens of megabytes.
    spare: Mutex<Vec<Compress>>,
}

impl Compressor {
    /// Ends on a byte boundary without closing the stream, so that the next block can follow.
    fn compress(&self, block: &[u8]) -> io::Result<Vec<u8>> {
        let mut compressed = Vec::with_capacity(MOST_COMPRESSED);
        // The short last block is inflated in the ordinary way, and may be too short for a code
        // of its own.
        if block.len() < BLOCK {
            return self.compress_with_zlib(block, &mut compressed).map(|()| compressed);
        }
        // What shrinks to a quarter is no noise. There zlib finds better matches, and is fast.
        if self.level > 1
            || !encode::compress(block, self.sample_bytes, &mut compressed)
            || compressed.len() < BLOCK / 4
        {
            compressed.clear();
            self.compress_with_zlib(block, &mut compressed)?;
        }
        // Either way an empty stored block came last, which begins the mark.
        compressed.extend_from_slice(&MARK[4..]);
        Ok(compressed)
    }

    fn compress_with_zlib(&self, block: &[u8], compressed: &mut Vec<u8>) -> io::Result<()> {
        // Level 1 of zlib-rs hardly compresses.
        let level = flate2::Compression::new(self.level.max(2) as u32);
        // A short block would leave old bytes in the window, which could change its matches.
        let used = if block.len() == BLOCK { parallel::lock(&self.spare).pop() } else { None };
        let mut deflate = used.unwrap_or_else(|| Compress::new(level, false));
        deflate.compress_vec(block, compressed, FlushCompress::Sync)?;
        if deflate.total_in() != block.len() as u64 || compressed.len() == compressed.capacity() {
            return Err(io::Error::other("deflate expanded the data beyond its bound"));
        }
        deflate.reset();
        parallel::lock(&self.spare).push(deflate);
        Ok(())
    }
}

#[test]
fn a_used_compressor_gives_the_bytes_of_a_new_one() {
    for level in 1..=9 {
        let new = || Compressor { level, sample_bytes: 1, spare: Mutex::default() };
        let (mut random, used) = (fastrand::Rng::with_seed(4), new());
        for (values, length) in [(4, BLOCK), (255, BLOCK), (2, BLOCK), (16, BLOCK), (4, 999)] {
            let block: Vec<_> = (0..length).map(|_| random.u8(..values)).collect();
            assert!(used.compress(&block).unwrap() == new().compress(&block).unwrap(), "{level}");
        }
    }
}
