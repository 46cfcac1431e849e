//! Decodes a stream from any block on, without the bytes before it.
//!
//! The output is in symbols of 16 bits: a byte, or `WINDOW` plus a place in the unknown window.

use std::{array, mem, ops::Range};

use super::{
    LONGEST_MATCH, WINDOW,
    codebook::{Codebook, Entry, peek, take},
};

/// Matches are copied in pieces of this many symbols.
const PIECE: usize = 16;
/// The most that one step writes.
const STEP_SYMBOLS: usize = 3 + LONGEST_MATCH + PIECE;
/// More than one step reads, be it the start of a block.
pub const STEP_BYTES: usize = 1024;

/// The first of these bytes' bits at which a block with codes of its own seems to start.
pub fn find_block(input: &[u8], bytes: Range<usize>) -> Option<usize> {
    // The share of all codes that three lengths take, in 128ths.
    let shares: [u8; 512] = array::from_fn(|lengths| {
        [0, 3, 6].map(|at| lengths >> at & 7).iter().map(|length| (128 >> length) % 128).sum()
    });
    let is_complete = |bit: usize| {
        let listed = 4 + peek(input, bit + 13) % 16;
        let lengths = peek(input, bit + 17) % (1 << (3 * listed));
        (0..7).map(|it| u32::from(shares[(lengths >> (9 * it)) as usize % 512])).sum::<u32>() == 128
    };
    for first in (8 * bytes.start..8 * bytes.end).step_by(32) {
        let word = peek(input, first);
        // The bits 0, 0 and 1, and two counts that are under 30.
        let ones = word & word >> 1 & word >> 2 & word >> 3;
        let mut starts = (!word & !word >> 1 & word >> 2 & !ones >> 4 & !ones >> 9) as u32;
        while starts != 0 {
            let bit = first + starts.trailing_zeros() as usize;
            if is_complete(bit) && Codebook::read(input, &mut (bit + 3)).is_some() {
                return Some(bit).filter(|&bit| bit < 8 * bytes.end);
            }
            starts &= starts - 1;
        }
    }
    None
}

/// The unknown window, and the symbols after it.
pub struct Symbols {
    buffer: Vec<u16>,
    end: usize,
}

impl Symbols {
    /// With room for about this many.
    pub fn new(count: usize) -> Self {
        let mut buffer = vec![0; WINDOW + count + STEP_SYMBOLS];
        (0..WINDOW).for_each(|place| buffer[place] = (WINDOW + place) as u16);
        Self { buffer, end: WINDOW }
    }

    pub fn decoded(&self) -> &[u16] {
        &self.buffer[WINDOW..self.end]
    }

    /// The window of what follows.
    pub fn last_window(&self) -> &[u16] {
        &self.buffer[self.end - WINDOW..self.end]
    }

    fn room(&self) -> usize {
        (self.buffer.len() - STEP_SYMBOLS).saturating_sub(self.end)
    }
}

/// A place in a stream.
#[derive(Default)]
pub struct Cursor {
    pub bit: usize,
    block: Block,
    is_in_last_block: bool,
}

#[derive(Default)]
enum Block {
    #[default]
    Ended,
    Stored(usize),
    Coded(Box<Codebook>),
}

impl Cursor {
    pub fn at_block(bit: usize) -> Self {
        Self { bit, ..Self::default() }
    }

    pub fn is_at_block(&self, bit: usize) -> bool {
        self.bit == bit && matches!(self.block, Block::Ended) && !self.is_in_last_block
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.block, Block::Ended) && self.is_in_last_block
    }

    /// Fills `output` anew, until that is full, the stream ends or the bit `stop` is reached or
    /// passed. `STEP_BYTES` of the input must follow that. Gives nothing if the data is damaged.
    pub fn decode(mut self, input: &[u8], stop: usize, output: &mut Symbols) -> Option<Self> {
        output.end = WINDOW;
        while self.bit < stop && output.room() > 0 && !self.has_ended() {
            self.block = match mem::take(&mut self.block) {
                Block::Ended => self.start_block(input)?,
                Block::Stored(left) => {
                    let count = left.min(output.room()).min((stop - self.bit).div_ceil(8));
                    let pairs = output.buffer[output.end..].iter_mut().zip(&input[self.bit / 8..]);
                    pairs.take(count).for_each(|(symbol, &byte)| *symbol = byte.into());
                    (self.bit, output.end) = (self.bit + 8 * count, output.end + count);
                    if count == left { Block::Ended } else { Block::Stored(left - count) }
                }
                Block::Coded(codes) => match self.decode_codes(&codes, input, stop, output)? {
                    true => Block::Ended,
                    false => Block::Coded(codes),
                },
            };
        }
        Some(self)
    }

    fn start_block(&mut self, input: &[u8]) -> Option<Block> {
        self.is_in_last_block = take(input, &mut self.bit, 1) == 1;
        match take(input, &mut self.bit, 2) {
            0 => {
                self.bit = self.bit.next_multiple_of(8);
                let [length, check] = [16; 2].map(|bits| take(input, &mut self.bit, bits));
                let block = if length == 0 { Block::Ended } else { Block::Stored(length) };
                (length ^ check == 0xffff).then_some(block)
            }
            1 => Codebook::fixed().map(Block::Coded),
            2 => Codebook::read(input, &mut self.bit).map(Block::Coded),
            _ => None,
        }
    }

    /// Says whether the block has ended.
    fn decode_codes(
        &mut self,
        codes: &Codebook,
        input: &[u8],
        stop: usize,
        output: &mut Symbols,
    ) -> Option<bool> {
        let (mut bit, mut end, full) = (self.bit, output.end, output.end + output.room());
        let (buffer, mut has_ended) = (&mut output.buffer[..], false);
        'steps: while bit < stop && end < full {
            let mut bits = peek(input, bit);
            if codes.symbols.guess(bits).base < Entry::END {
                for _ in 0..3 {
                    let entry = codes.symbols.guess(bits);
                    if entry.base >= Entry::END {
                        continue 'steps;
                    }
                    buffer[end] = entry.base;
                    (bits, bit, end) = (bits >> entry.bits, bit + usize::from(entry.bits), end + 1);
                }
                continue;
            }
            let entry = codes.symbols.get(bits)?;
            bit += usize::from(entry.bits);
            if entry.base < Entry::END {
                (buffer[end], end) = (entry.base, end + 1);
                continue;
            } else if entry.base == Entry::END {
                has_ended = true;
                break;
            }
            let (length, bits) = (entry.value(bits) - usize::from(Entry::END), bits >> entry.bits);
            let entry = codes.distances.get(bits)?;
            bit += usize::from(entry.bits);
            copy_match(buffer, end, entry.value(bits), length);
            end += length;
        }
        (self.bit, output.end) = (bit, end);
        Some(has_ended)
    }
}

/// May write up to a piece more.
#[inline(always)]
fn copy_match(buffer: &mut [u16], mut to: usize, distance: usize, length: usize) {
    let (from, end) = (to - distance, to + length);
    // Where the match overlaps itself, each copy doubles what is there to repeat.
    while to - from < PIECE && to < end {
        buffer.copy_within(from..from + PIECE, to);
        to += to - from;
    }
    let distance = to - from;
    while to < end {
        buffer.copy_within(to - distance..to - distance + PIECE, to);
        to += PIECE;
    }
}
