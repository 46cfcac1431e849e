//! A fast deflate encoder for noisy data, whose output more blocks can follow.
//!
//! On noisy voxels, whether a match starts at a sample cannot be predicted, and the usual encoders
//! spend their time on that branch. This one measures a match at every sample, and then picks
//! among them, both without branches. Samples wider than a byte are taken two bytes at a time.

use std::{hint::select_unpredictable, mem};

use super::{
    LONGEST_MATCH, WINDOW,
    block::{BitWriter, Token},
};

const HASH_BITS: u32 = 15;
const SHORTEST_MATCH: usize = 4;
/// How many bytes are compared at once.
const WORD: usize = 8;
/// Matches are measured this far ahead; a long one makes the rest of that work useless.
const AHEAD: usize = 128;
/// About how many tokens share a Huffman code.
const BLOCK_TOKENS: usize = 32 << 10;

/// Appends blocks that refer to nothing before them, of which the last is an empty stored one.
///
/// It gives up, and says so, where long matches are common, as in labels and smooth images: those
/// need a choice among several matches to come out small, and have few branches to miss.
pub fn compress(data: &[u8], sample_bytes: usize, output: &mut Vec<u8>) -> bool {
    let advance = if sample_bytes == 1 { Matcher::advance::<1> } else { Matcher::advance::<2> };
    let mut matcher = Matcher {
        data,
        latest: Latest(Box::new([0; _])),
        scratch: bytemuck::Zeroable::zeroed(),
        position: 0,
        long_matches: 0,
    };
    let mut tokens = vec![Token::literals(&[0]); BLOCK_TOKENS + AHEAD];
    let (mut writer, mut written) = (BitWriter::new(output), 0);
    while matcher.position < data.len() {
        let (start, mut count) = (matcher.position, 0);
        while count < BLOCK_TOKENS && matcher.position < data.len() {
            count += advance(&mut matcher, tokens[count..].first_chunk_mut().expect("it has room"));
            if matcher.long_matches > 256 + (written + count) / 8 {
                return false;
            }
        }
        // A short run hides the longer match in the row before, as in an enlarged image.
        let runs = tokens[..count].iter().filter(|token| token.is_copy_from(sample_bytes.min(2)));
        if runs.count() > 256 + count / 8 {
            return false;
        }
        written += count;
        writer.block(&tokens[..count], &data[start..matcher.position]);
    }
    writer.stored(&[]);
    true
}

struct Matcher<'a> {
    data: &'a [u8],
    latest: Latest,
    scratch: Scratch,
    position: usize,
    /// How many were a word long or longer.
    long_matches: usize,
}

impl Matcher<'_> {
    /// Moves on by at least one token, and says by how many.
    fn advance<const STEP: usize>(&mut self, tokens: &mut [Token; AHEAD]) -> usize {
        let (data, start) = (self.data, self.position);
        let ahead = data[start..].first_chunk::<{ AHEAD + WORD }>().filter(|_| start > 0);
        let Some(ahead) = ahead else { return self.advance_at_an_end::<STEP>(&mut tokens[0]) };
        let Scratch { equal_bits, seen, steps, choices } = &mut self.scratch;
        for index in 0..AHEAD / STEP {
            let (here, position) = (word(ahead, index * STEP), start + index * STEP);
            let earlier = self.latest.replace(here as u32, position);
            assert!(earlier < position);
            // SAFETY: `earlier` lies before `position`, which a word of `data` follows.
            let there = unsafe { data.as_ptr().add(earlier).cast::<u64>().read_unaligned() };
            equal_bits[index] = (here ^ u64::from_le(there)).trailing_zeros() as u16;
            seen[index] = earlier as u16;
        }
        for (index, sample) in ahead[..AHEAD].as_chunks::<STEP>().0.iter().enumerate() {
            let samples = equal_bits[index] / (8 * STEP as u16);
            let length = samples * STEP as u16;
            let distance = ((start + index * STEP) as u16).wrapping_sub(seen[index]);
            let (is_short, copy) = (length < SHORTEST_MATCH as u16, Token::copy(length, distance));
            choices[index] = select_unpredictable(is_short, Token::literals(sample), copy);
            steps[index] = select_unpredictable(is_short, 1, samples);
        }
        let (mut index, mut count) = (0, 0);
        while index < AHEAD / STEP {
            let (mut step, mut token) =
                (usize::from(self.scratch.steps[index]), self.scratch.choices[index]);
            if step == WORD / STEP {
                let length = match_length::<STEP>(data, start + index * STEP, token.distance());
                (step, token) =
                    (length / STEP, Token::copy(length as u16, token.distance() as u16));
                self.long_matches += 1;
            }
            tokens[count % AHEAD] = token;
            (index, count) = (index + step, count + 1);
        }
        self.position += index * STEP;
        // A run that goes on is cheapest to copy from the sample before.
        if index * STEP > AHEAD + WORD
            && let Some(last) = data[self.position - STEP..].first_chunk()
        {
            self.latest.replace(u32::from_le_bytes(*last), self.position - STEP);
        }
        count
    }

    /// The first sample has nothing before it, and the last ones no whole word after them.
    fn advance_at_an_end<const STEP: usize>(&mut self, token: &mut Token) -> usize {
        let (data, at) = (self.data, self.position);
        let next = data[at..].first_chunk().filter(|_| at > 0);
        let earlier = next.map(|next| self.latest.replace(u32::from_le_bytes(*next), at));
        let distance = at - earlier.unwrap_or(at);
        let length = if distance > 0 { match_length::<STEP>(data, at, distance) } else { 0 };
        let step = if length < SHORTEST_MATCH { STEP.min(data.len() - at) } else { length };
        *token = match length {
            ..SHORTEST_MATCH => Token::literals(&data[at..at + step]),
            _ => Token::copy(length as u16, distance as u16),
        };
        self.position += step;
        1
    }
}

/// For each sample of the bytes ahead.
#[derive(bytemuck::Zeroable)]
struct Scratch {
    equal_bits: [u16; AHEAD],
    seen: [u16; AHEAD],
    steps: [u16; AHEAD],
    choices: [Token; AHEAD],
}

/// The low bits of the position at which each hash was last seen.
struct Latest(Box<[u16; 1 << HASH_BITS]>);

impl Latest {
    /// Gives a position before this one and within the window, though the bytes there may differ.
    /// Positions must rise from call to call, from 1 on.
    fn replace(&mut self, next: u32, position: usize) -> usize {
        let hash = next.wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS);
        let latest = mem::replace(&mut self.0[hash as usize], position as u16);
        position.wrapping_add(usize::from(latest).wrapping_sub(position) | !(WINDOW - 1))
    }
}

fn word(data: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(data[at..at + WORD].try_into().expect("it is a word long"))
}

fn match_length<const STEP: usize>(data: &[u8], at: usize, distance: usize) -> usize {
    let here = &data[at..data.len().min(at + LONGEST_MATCH)];
    let there = &data[at - distance..][..here.len()];
    let mut length = 0;
    while length + WORD <= here.len() {
        let difference = word(here, length) ^ word(there, length);
        if difference != 0 {
            return length + difference.trailing_zeros() as usize / (8 * STEP) * STEP;
        }
        length += WORD;
    }
    length
        + here[length..].iter().zip(&there[length..]).take_while(|(a, b)| a == b).count() / STEP
            * STEP
}
