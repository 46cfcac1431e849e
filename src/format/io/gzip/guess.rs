//! Inflates the first member of another tool's file on all threads.
//!
//! Each thread looks for a block in its share of the next bytes, and decodes from there without
//! knowing the window. Its work counts only if the thread before it arrives at that very block.
//! The windows then follow one from another. The method is that of pugz and rapidgzip.

use std::{
    fs::File,
    io::{self, Read},
    mem,
    sync::Arc,
};

use flate2::Crc;
use positioned_io::ReadAt;
use rayon::prelude::*;

use super::{MARK, MOST_COMPRESSED, Reader, buffer::Buffer, crc_of, damaged};
use crate::format::io::deflate::{
    WINDOW,
    decode::{Cursor, STEP_BYTES, Symbols, find_block},
};

/// The compressed bytes of a share. They shrink where the data expands beyond `MOST_SYMBOLS`.
const SHARE_BYTES: [usize; 2] = [16 << 10, 512 << 10];
const MOST_SYMBOLS: usize = 3 << 20;
const BYTES_PER_SHARE: usize = SHARE_BYTES[1] + 2 * MOST_SYMBOLS + 8 * WINDOW;
/// With fewer, one ordinary inflater is about as fast.
const FEWEST_THREADS: usize = 3;
/// So it is with a smaller file, with one that expands more, and with one that is only stored.
const SMALLEST_FILE: u64 = 4 << 20;
const GREATEST_RATIO: u64 = 16;

pub struct GuessingReader {
    file: Arc<File>,
    size: u64,
    /// The byte of the file from which `cursor` counts.
    offset: u64,
    cursor: Cursor,
    window: Vec<u8>,
    crc: Crc,
    input: Vec<u8>,
    share_bytes: usize,
    shares: Vec<Share>,
    /// What follows the first member, once that is read.
    rest: Option<Box<dyn Read + Send>>,
}

struct Share {
    symbols: Symbols,
    /// The byte that each symbol stands for.
    bytes: Box<[u8; 2 * WINDOW]>,
    /// How many of the last symbols are yet to be given.
    left: usize,
}

impl Share {
    fn new() -> Self {
        let bytes = Box::new(std::array::from_fn(|symbol| symbol as u8));
        Self { symbols: Symbols::new(MOST_SYMBOLS), bytes, left: 0 }
    }

    fn translate(&self, symbols: &[u16], into: &mut [u8]) {
        let bytes = &*self.bytes;
        into.iter_mut().zip(symbols).for_each(|(byte, &it)| *byte = bytes[usize::from(it)]);
    }
}

impl GuessingReader {
    /// One that holds no more than `memory`, if it is likely to beat a `Reader` on a file that
    /// inflates to about `inflated` bytes.
    pub fn if_faster(
        file: &Arc<File>,
        size: u64,
        inflated: u64,
        memory: usize,
    ) -> io::Result<Option<Self>> {
        let threads = rayon::current_num_threads();
        // Two each, so that a slow or busy thread does not hold up the others.
        let shares = (2 * threads).min(memory / BYTES_PER_SHARE);
        if threads.min(shares) < FEWEST_THREADS
            || size >= inflated
            || size < SMALLEST_FILE.max(inflated / GREATEST_RATIO)
        {
            return Ok(None);
        }
        let mut start = vec![0; 2 * MOST_COMPRESSED];
        file.read_exact_at(0, &mut start)?;
        let is_ours =
            start.starts_with(&super::HEADER) && memchr::memmem::find(&start, &MARK).is_some();
        (!is_ours).then(|| Self::new(file.clone(), size, shares)).transpose()
    }

    pub fn new(file: Arc<File>, size: u64, shares: usize) -> io::Result<Self> {
        let mut start = Onwards { file: file.clone(), offset: 0 };
        let mut buffer = Buffer::new(&mut start);
        buffer.skip_header()?;
        let unused = buffer.held().len() as u64;
        Ok(Self {
            file,
            size,
            offset: start.offset - unused,
            cursor: Cursor::default(),
            window: vec![0; WINDOW],
            crc: Crc::new(),
            input: Vec::new(),
            share_bytes: SHARE_BYTES[1] / 4,
            shares: (0..shares).into_par_iter().map(|_| Share::new()).collect(),
            rest: None,
        })
    }

    /// Reads the next bytes. Gives the bits at which blocks seem to start, and then the last bit.
    fn read_and_search(&mut self) -> io::Result<Vec<usize>> {
        let Self { ref file, offset, share_bytes, .. } = *self;
        let left = self.size.checked_sub(offset).filter(|&left| left > 0);
        let left = left.ok_or(io::ErrorKind::UnexpectedEof)?;
        let length = left.min((self.shares.len() * share_bytes) as u64) as usize;
        self.input.resize(length + STEP_BYTES, 0);
        let (stored, padding) =
            self.input.split_at_mut(left.min((length + STEP_BYTES) as u64) as usize);
        padding.fill(0);
        let search = |(index, share): (usize, &mut [u8])| {
            let start = index * share_bytes;
            file.read_exact_at(offset + start as u64, share)?;
            let end = if index == 0 { 0 } else { share.len().min(length.saturating_sub(start)) };
            Ok(find_block(share, 0..end).map(|bit| 8 * start + bit))
        };
        let shares = stored.par_chunks_mut(share_bytes).with_max_len(1).enumerate();
        let starts: Vec<_> = shares.map(search).collect::<io::Result<_>>()?;
        Ok(starts.into_iter().flatten().chain([8 * length]).collect())
    }

    fn decode_shares(&mut self) -> io::Result<()> {
        let stops = self.read_and_search()?;
        let guessed = stops[..stops.len() - 1].iter().map(|&bit| Cursor::at_block(bit));
        let starts: Vec<_> = [mem::take(&mut self.cursor)].into_iter().chain(guessed).collect();
        let ends: Vec<_> = ((starts, &stops, &mut self.shares).into_par_iter().with_max_len(1))
            .map(|(start, &stop, share)| start.decode(&self.input, stop, &mut share.symbols))
            .collect();
        let mut most_symbols = 0;
        for ((end, stop), share) in ends.into_iter().zip(stops).zip(&mut self.shares) {
            self.cursor = end.ok_or_else(|| damaged("it has an invalid code"))?;
            share.bytes[WINDOW..].copy_from_slice(&self.window);
            share.translate(share.symbols.last_window(), &mut self.window);
            share.left = share.symbols.decoded().len();
            most_symbols = most_symbols.max(share.left);
            if !self.cursor.is_at_block(stop) {
                break;
            }
        }
        self.offset += self.cursor.bit as u64 / 8;
        self.cursor.bit %= 8;
        let fitting = self.share_bytes as u64 * MOST_SYMBOLS as u64 / (2 * most_symbols as u64 + 1);
        self.share_bytes = fitting.clamp(SHARE_BYTES[0] as u64, SHARE_BYTES[1] as u64) as usize;
        Ok(())
    }

    /// Gives what the shares hold, as far as it fits.
    fn give(&mut self, mut into: &mut [u8]) -> usize {
        const PIECE: usize = 128 << 10;
        let (wanted, mut pieces) = (into.len(), Vec::new());
        for share in &mut self.shares {
            let (left, count) = (share.left, share.left.min(into.len()));
            share.left -= count;
            let (share, place) = (&*share, into.split_off_mut(..count).unwrap_or_default());
            let symbols = &share.symbols.decoded()[share.symbols.decoded().len() - left..];
            pieces.extend(symbols.chunks(PIECE).zip(place.chunks_mut(PIECE)).map(|it| (share, it)));
        }
        let crcs = pieces.into_par_iter().map(|(share, (symbols, place))| {
            share.translate(symbols, place);
            crc_of(place)
        });
        crcs.collect::<Vec<_>>().iter().for_each(|crc| self.crc.combine(crc));
        wanted - into.len()
    }

    fn end_member(&mut self) -> io::Result<()> {
        let offset = self.offset + self.cursor.bit.div_ceil(8) as u64;
        let mut rest = Buffer::new(Onwards { file: self.file.clone(), offset });
        self.rest = Some(match rest.check_trailer(&self.crc)? {
            true => Box::new(Reader::resume(rest)),
            false => Box::new(io::empty()),
        });
        (self.shares, self.input) = (Vec::new(), Vec::new());
        Ok(())
    }
}

impl Read for GuessingReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(rest) = &mut self.rest {
                return rest.read(into);
            } else if self.shares.iter().any(|share| share.left > 0) {
                return Ok(self.give(into));
            } else if self.cursor.has_ended() {
                self.end_member()?;
            } else {
                self.decode_shares()?;
            }
        }
    }
}

/// A file from an offset on, whatever other readers do with it.
struct Onwards {
    file: Arc<File>,
    offset: u64,
}

impl Read for Onwards {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(self.offset, into)?;
        self.offset += count as u64;
        Ok(count)
    }
}
