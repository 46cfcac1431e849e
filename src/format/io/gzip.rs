//! Gzip: a reader of any number of members, and a writer of one member on all cores.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    sync::Mutex,
};

use flate2::{Compress, Crc, FlushCompress, bufread::GzDecoder};

use super::{fault::refusal, limits, parallel};

pub const MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

/// Checks each member's CRC, and ignores padding after the last, as gzip itself does.
pub struct Reader<R>(Option<GzDecoder<BufReader<R>>>);

impl<R: Read> Reader<R> {
    pub fn new(compressed: R) -> Self {
        Self(Some(GzDecoder::new(BufReader::with_capacity(256 << 10, compressed))))
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(into).map_err(|error| match error.kind() {
                io::ErrorKind::InvalidInput => {
                    refusal(format!("its gzip data is damaged: {error}"))
                }
                _ => error,
            })?;
            if count > 0 || into.is_empty() {
                return Ok(count);
            }
            let has_more = member.get_mut().fill_buf()?.first() == MAGIC.first();
            self.0 =
                self.0.take().filter(|_| has_more).map(|done| GzDecoder::new(done.into_inner()));
        }
        Ok(0)
    }
}

/// Blocks are cut at fixed offsets, so the bytes do not depend on threads or on the size of writes.
const BLOCK: usize = 256 << 10;
/// Level 1 of zlib-rs hardly compresses; this one gives about the size of zlib's level 1.
const LEVEL: u32 = 2;
/// The tables and the window of one compressor.
const STATE_BYTES: usize = 384 << 10;

pub struct Writer<W> {
    compressed: W,
    pending: Vec<u8>,
    crc: Crc,
    /// Reused, since a new one for each block fragments the heap by tens of megabytes.
    compressors: Mutex<Vec<Compress>>,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(mut compressed: W) -> io::Result<Self> {
        const NO_FLAGS_NO_TIME_ANY_SYSTEM: [u8; 7] = [0, 0, 0, 0, 0, 0, 255];
        compressed.write_all(&[&MAGIC[..], &NO_FLAGS_NO_TIME_ANY_SYSTEM].concat())?;
        Ok(Self { compressed, pending: Vec::new(), crc: Crc::new(), compressors: Mutex::default() })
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
        const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];
        self.compress_pending_and(&[])?;
        let (sum, length) = (self.crc.sum().to_le_bytes(), self.crc.amount().to_le_bytes());
        self.compressed.write_all(&[&EMPTY_LAST_BLOCK[..], &sum, &length].concat())?;
        Ok(self.compressed)
    }

    fn compress_pending_and(&mut self, more: &[u8]) -> io::Result<()> {
        let blocks = self.pending.chunks(BLOCK).chain(more.chunks(BLOCK)).collect();
        let compress = |block| compress(block, &self.compressors);
        parallel::compress_in_order(blocks, BLOCK + STATE_BYTES, compress, |(block, crc)| {
            self.crc.combine(&crc);
            self.compressed.write_all(&block)
        })?;
        self.pending.clear();
        Ok(())
    }
}

/// Ends on a byte boundary without closing the stream, so that the next block can follow.
fn compress(block: &[u8], spare: &Mutex<Vec<Compress>>) -> io::Result<(Vec<u8>, Crc)> {
    let mut compressed = Vec::with_capacity(block.len() + block.len() / 4 + 1024);
    // A short block would leave old bytes in the window, which could change its matches.
    let used = if block.len() == BLOCK { parallel::lock(spare).pop() } else { None };
    let mut deflate = used.unwrap_or_else(|| Compress::new(flate2::Compression::new(LEVEL), false));
    deflate.compress_vec(block, &mut compressed, FlushCompress::Sync)?;
    if deflate.total_in() != block.len() as u64 || compressed.len() == compressed.capacity() {
        return Err(io::Error::other("deflate expanded the data beyond its bound"));
    }
    deflate.reset();
    parallel::lock(spare).push(deflate);
    let mut crc = Crc::new();
    crc.update(block);
    Ok((compressed, crc))
}

#[test]
fn a_used_compressor_gives_the_bytes_of_a_new_one() {
    let (mut random, spare) = (fastrand::Rng::with_seed(4), Mutex::default());
    for (values, length) in [(4, BLOCK), (255, BLOCK), (2, BLOCK), (16, BLOCK), (4, 999)] {
        let block: Vec<_> = (0..length).map(|_| random.u8(..values)).collect();
        let [used, new] = [&spare, &Mutex::default()].map(|it| compress(&block, it).unwrap().0);
        assert!(used == new);
    }
}
