//! Inflates the marked blocks of our own outputs on all threads.
//!
//! A mark is only a hint, since voxels can look like one. As soon as the bytes up to a mark do not
//! inflate on their own to a full block, they are put back for the ordinary inflater. That is also
//! how the short last block is read, whether it has a mark or not.

use std::{
    io::{self, BufRead, Read},
    sync::atomic::{AtomicBool, Ordering},
};

use flate2::Crc;

use super::{BLOCK, EMPTY_LAST_BLOCK, MOST_COMPRESSED, buffer::Buffer, crc_of};
use crate::format::io::{compression::Decompress, limits, parallel::Allowance};

/// How far back a match of deflate may reach.
const WINDOW: usize = 32 << 10;

#[derive(Default)]
pub struct MarkedBlocks {
    /// The bytes that were inflated beyond the last read, and how many of them have been read since.
    ahead: Vec<u8>,
    given: usize,
    blocks: usize,
    has_ended: bool,
    /// The last bytes that were inflated.
    pub window: Vec<u8>,
}

impl MarkedBlocks {
    /// Returns 0 once the marked blocks have ended. It adds all inflated bytes to `crc`.
    pub fn read<R: Read + Send>(
        &mut self,
        input: &mut Buffer<R>,
        crc: &mut Crc,
        into: &mut [u8],
    ) -> io::Result<usize> {
        if self.given == self.ahead.len() && !self.has_ended {
            // The read-ahead grows up to one block for each thread. Small reads then keep all
            // threads busy, while reading only the header costs one block.
            let wanted = self.blocks.min(rayon::current_num_threads());
            let wanted = wanted.min(limits::BUFFER_BYTES / BLOCK).max(into.len().div_ceil(BLOCK));
            let (direct, mut ahead) = (into.len() / BLOCK, std::mem::take(&mut self.ahead));
            self.given = 0;
            ahead.resize((wanted - direct) * BLOCK, 0);
            let places = into.chunks_exact_mut(BLOCK).chain(ahead.chunks_exact_mut(BLOCK));
            let count = self.inflate(input, crc, places)?;
            ahead.truncate(count.saturating_sub(direct) * BLOCK);
            (self.ahead, self.blocks, self.has_ended) =
                (ahead, self.blocks + count, count < wanted);
            if count.min(direct) > 0 {
                return Ok(count.min(direct) * BLOCK);
            }
        }
        let count = (&self.ahead[self.given..]).read(into)?;
        self.given += count;
        Ok(count)
    }

    /// Inflates one block into each place, and returns how many places it filled.
    fn inflate<'a, R: Read + Send>(
        &mut self,
        input: &mut Buffer<R>,
        crc: &mut Crc,
        places: impl Iterator<Item = &'a mut [u8]> + Send,
    ) -> io::Result<usize> {
        let (mut count, mut unused, has_failed) = (0, Vec::new(), AtomicBool::new(false));
        let mut last: &[u8] = &[];
        let tasks = places.map_while(|place| {
            let is_wanted = !has_failed.load(Ordering::Relaxed);
            Some((is_wanted.then(|| next_block(input))?.transpose()?, place))
        });
        let inflate = |(block, place): (io::Result<Vec<u8>>, &'a mut [u8])| {
            let block = block?;
            let is_full = Decompress::Deflate.to_slice(&block, place).is_ok_and(|it| it == BLOCK);
            has_failed.fetch_or(!is_full, Ordering::Relaxed);
            Ok((block, is_full.then(|| (crc_of(place), &*place))))
        };
        let allowance = Allowance::new(limits::DECODING_BYTES);
        allowance.map_in_order(tasks, MOST_COMPRESSED, inflate, |block, inflated| {
            match inflated.filter(|_| unused.is_empty()) {
                Some((of_block, place)) => {
                    crc.combine(&of_block);
                    (count, last) = (count + 1, place);
                }
                None => unused.extend(&block[..block.len() - EMPTY_LAST_BLOCK.len()]),
            }
            Ok(())
        })?;
        if !unused.is_empty() {
            input.put_back(unused);
        }
        if count > 0 {
            last[BLOCK - WINDOW..].clone_into(&mut self.window);
        }
        Ok(count)
    }
}

/// Takes the bytes up to the next mark, and closes them as a deflate stream of their own.
fn next_block<R: Read>(input: &mut Buffer<R>) -> io::Result<Option<Vec<u8>>> {
    let Some(length) = input.find_mark()? else { return Ok(None) };
    let block = [&input.held()[..length], &EMPTY_LAST_BLOCK].concat();
    input.consume(length);
    Ok(Some(block))
}
