//! Writes tokens as a block of RFC 1951, with a Huffman code of its own or stored.

use std::array;

use super::{
    END_OF_BLOCK, LENGTH_ORDER,
    huffman::{Code, codes},
};

/// A token's second value is a literal, or this plus a distance's symbol, or `NOTHING`.
const FIRST_DISTANCE: usize = 256;
const NOTHING: u16 = 511;

/// One or two literals, or a length and a distance.
///
/// The low half is a literal, or 253 plus a length; the high one a literal, `NOTHING`, or a
/// distance less 1.
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub struct Token(u32);

impl Token {
    fn new(first: u16, second: u16) -> Self {
        Self(u32::from(first) | u32::from(second) << 16)
    }

    fn first(self) -> u16 {
        self.0 as u16
    }

    fn second(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub fn literals(bytes: &[u8]) -> Self {
        Self::new(bytes[0].into(), bytes.get(1).map_or(NOTHING, |&byte| byte.into()))
    }

    pub fn copy(length: u16, distance: u16) -> Self {
        Self::new(253 + length, distance.wrapping_sub(1))
    }

    pub fn distance(self) -> usize {
        usize::from(self.second()) + 1
    }

    pub fn is_copy_from(self, distance: usize) -> bool {
        (self.first() >= 256) & (self.second() == distance as u16 - 1)
    }

    fn second_value(self) -> u16 {
        // A distance's symbol is the place of the top bit and the bit after it, as a float begins.
        let start = (f32::from(self.second() << 1 | 1).to_bits() >> 22) as i16;
        if self.first() < 256 { self.second() } else { start.max(FIRST_DISTANCE as i16) as u16 }
    }
}

/// The symbol of a token's value, and how many of its low bits follow that.
fn symbol_of(value: usize) -> (usize, u32) {
    match value {
        ..256 => (value, 0),
        256..264 => (value + 1, 0),
        511 => (285, 0),
        _ => {
            let extra = (value - 256).ilog2() - 2;
            (257 + 4 * extra as usize + ((value - 256) >> extra), extra)
        }
    }
}

pub struct BitWriter<'a> {
    output: &'a mut Vec<u8>,
    /// Less than a byte.
    pending: Code,
}

impl<'a> BitWriter<'a> {
    pub fn new(output: &'a mut Vec<u8>) -> Self {
        Self { output, pending: Code::default() }
    }

    /// `data` is what the tokens stand for.
    pub fn block(&mut self, tokens: &[Token], data: &[u8]) {
        let second_values: Vec<_> = tokens.iter().map(|token| token.second_value()).collect();
        let values = || {
            let pairs = tokens.iter().zip(&second_values);
            pairs.map(|(token, &second)| {
                (usize::from(token.first()) % 512, usize::from(second) % 512, token.second())
            })
        };
        let (mut of_firsts, mut of_seconds, mut of_symbols) = ([0; 512], [0; 512], [0; 286]);
        for (first, second, _) in values() {
            of_firsts[first] += 1;
            of_seconds[second] += 1;
        }
        of_symbols[..256].copy_from_slice(&of_seconds[..256]);
        of_symbols[END_OF_BLOCK] = 1;
        (0..512).for_each(|value| of_symbols[symbol_of(value).0] += of_firsts[value]);
        let symbols = codes(&of_symbols, 15);
        let distances: [_; 30] = codes(&array::from_fn(|it| of_seconds[FIRST_DISTANCE + it]), 15);
        let header = header(&symbols, &distances);

        let firsts: [Code; 512] = array::from_fn(|value| {
            let (symbol, extra) = symbol_of(value);
            symbols[symbol].followed_by(value as u32 % (1 << extra), extra)
        });
        // Each with the mask of its extra bits, and the factor that puts those after it.
        let seconds: [_; 512] = array::from_fn(|value| {
            let (code, extra) = match value.checked_sub(FIRST_DISTANCE) {
                None => (symbols[value], 0),
                Some(symbol @ ..30) => (distances[symbol], (symbol as u32 / 2).saturating_sub(1)),
                Some(_) => (Code::default(), 0),
            };
            (code.followed_by(0, extra), (1u32 << extra) - 1, 1u32 << code.length)
        });
        let bits = header.iter().map(|code| code.length).sum::<u32>()
            + firsts.iter().zip(of_firsts).map(|(code, count)| code.length * count).sum::<u32>()
            + seconds.iter().zip(of_seconds).map(|(it, count)| it.0.length * count).sum::<u32>();
        if bits as usize / 8 >= data.len() {
            return data.chunks(u16::MAX.into()).for_each(|piece| self.stored(piece));
        }
        header.into_iter().for_each(|code| self.put(code));
        self.put_all(
            bits as usize,
            values().map(|(first, second, extra)| {
                let (first, (second, mask, factor)) = (firsts[first], seconds[second]);
                let rest = u64::from(second.bits | ((u32::from(extra) & mask) * factor));
                (u64::from(first.bits) | rest << first.length, first.length + second.length)
            }),
        );
        self.put(symbols[END_OF_BLOCK]);
    }

    /// Ends on a byte boundary.
    pub fn stored(&mut self, data: &[u8]) {
        self.put(Code { bits: 0, length: 3 });
        self.put(Code { bits: 0, length: (8 - self.pending.length) % 8 });
        let length = data.len() as u16;
        self.output.extend([length, !length].map(u16::to_le_bytes).as_flattened());
        self.output.extend_from_slice(data);
    }

    fn put(&mut self, code: Code) {
        self.pending = self.pending.followed_by(code.bits, code.length);
        while self.pending.length >= 8 {
            self.output.push(self.pending.bits as u8);
            self.pending = Code { bits: self.pending.bits >> 8, length: self.pending.length - 8 };
        }
    }

    /// Takes codes of up to 56 bits each, and of up to `most_bits` in all.
    fn put_all(&mut self, most_bits: usize, codes: impl Iterator<Item = (u64, u32)>) {
        let mut end = self.output.len();
        self.output.resize(end + most_bits / 8 + 9, 0);
        let output = &mut self.output[..];
        let (mut bits, mut length) = (u64::from(self.pending.bits), self.pending.length);
        for code in codes {
            (bits, length) = (bits | code.0 << length, length + code.1);
            output[end..end + 8].copy_from_slice(&bits.to_le_bytes());
            (end, bits, length) = (end + length as usize / 8, bits >> (length & 56), length % 8);
        }
        self.output.truncate(end);
        self.pending = Code { bits: bits as u32, length };
    }
}

/// The start of a block that is not the last, and the lengths of its codes.
fn header(symbols: &[Code], distances: &[Code]) -> Vec<Code> {
    let lengths: Vec<_> = symbols.iter().chain(distances).map(|code| code.length).collect();
    // Each is a symbol, and the extra bits that count its repeats.
    let mut runs = Vec::new();
    for run in lengths.chunk_by(|a, b| a == b) {
        let mut left = run.len() as u32;
        while left > 0 {
            let (symbol, least, most, extra) = match (run[0], left) {
                (0, 11..) => (18, 11, 138, 7),
                (0, 3..) => (17, 3, 10, 3),
                (_, 3..) if left < run.len() as u32 => (16, 3, 6, 2),
                (length, _) => (length as usize, 1, 1, 0),
            };
            runs.push((symbol, left.min(most) - least, extra));
            left -= left.min(most);
        }
    }
    let mut counts = [0; 19];
    runs.iter().for_each(|run| counts[run.0] += 1);
    let codes = codes(&counts, 7);
    let sizes = [(symbols.len() - 257, 5), (distances.len() - 1, 5), (LENGTH_ORDER.len() - 4, 4)];
    let fields = [(0b100, 3)].into_iter().chain(sizes.map(|(size, bits)| (size as u32, bits)));
    (fields.chain(LENGTH_ORDER.map(|symbol| (codes[symbol].length, 3))))
        .map(|(bits, length)| Code { bits, length })
        .chain(runs.into_iter().map(|(symbol, bits, extra)| codes[symbol].followed_by(bits, extra)))
        .collect()
}
