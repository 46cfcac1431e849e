//! Buffers the compressed input, and reads the header and the trailer of a gzip member.

use std::io::{self, BufRead, Read};

use flate2::{Crc, bufread::GzDecoder};

use super::{MAGIC, MARK, MOST_COMPRESSED, damaged, trailer};

const READ_BYTES: usize = 256 << 10;

/// A buffered reader that can look far ahead, and take bytes back.
pub struct Buffer<R> {
    source: R,
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl<R: Read> Buffer<R> {
    pub fn new(source: R) -> Self {
        Self { source, bytes: Vec::new(), start: 0, end: 0 }
    }

    pub fn held(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Returns false at the end of the source.
    fn read_more(&mut self) -> io::Result<bool> {
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        self.bytes.resize(self.bytes.len().max(self.end + READ_BYTES), 0);
        let count = loop {
            match self.source.read(&mut self.bytes[self.end..self.end + READ_BYTES]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                count => break count?,
            }
        };
        self.end += count;
        Ok(count > 0)
    }

    pub fn starts_with(&mut self, start: &[u8]) -> io::Result<bool> {
        while self.held().len() < start.len() && self.read_more()? {}
        Ok(self.held().starts_with(start))
    }

    /// Returns the distance to the end of the next mark, unless that is too far for one block.
    pub fn find_mark(&mut self) -> io::Result<Option<usize>> {
        let mut from = 0;
        loop {
            let near = &self.held()[..self.held().len().min(MOST_COMPRESSED)];
            if let Some(at) = memchr::memmem::find(&near[from..], &MARK) {
                return Ok(Some(from + at + MARK.len()));
            }
            from = near.len().saturating_sub(MARK.len());
            if near.len() == MOST_COMPRESSED || !self.read_more()? {
                return Ok(None);
            }
        }
    }

    pub fn put_back(&mut self, mut bytes: Vec<u8>) {
        bytes.extend_from_slice(self.held());
        (self.start, self.end, self.bytes) = (0, bytes.len(), bytes);
    }

    pub fn skip_header(&mut self) -> io::Result<()> {
        let mut member = GzDecoder::new(self);
        if member.header().is_some() {
            return Ok(());
        }
        Err(match member.read(&mut [0]) {
            Err(error) if error.kind() != io::ErrorKind::InvalidInput => error,
            _ => damaged("invalid gzip header"),
        })
    }

    /// Checks the checksum, and returns whether another member follows. Like gzip itself, it
    /// ignores any padding.
    pub fn check_trailer(&mut self, crc: &Crc) -> io::Result<bool> {
        let mut found = [0; 8];
        self.read_exact(&mut found)?;
        if found[..] != trailer(crc) {
            return Err(damaged("it does not match its checksum"));
        }
        self.starts_with(&MAGIC[..1])
    }
}

impl<R: Read> BufRead for Buffer<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.start == self.end {
            self.read_more()?;
        }
        Ok(self.held())
    }

    fn consume(&mut self, count: usize) {
        self.start += count;
    }
}

impl<R: Read> Read for Buffer<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}
