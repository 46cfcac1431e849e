//! Reads the Huffman codes at the start of a block, and looks up what bits stand for.

use super::{
    END_OF_BLOCK, LENGTH_ORDER,
    huffman::{Code, assign_bits},
};

/// At least 57 bits from this one on, with zeros after the end.
#[inline(always)]
pub fn peek(input: &[u8], bit: usize) -> u64 {
    let rest = input.get(bit / 8..).unwrap_or_default();
    let padded = || rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    rest.first_chunk().map_or_else(padded, |word| u64::from_le_bytes(*word)) >> (bit % 8)
}

/// Moves past `count` bits, and gives them.
pub fn take(input: &[u8], bit: &mut usize, count: usize) -> usize {
    *bit += count;
    peek(input, *bit - count) as usize % (1 << count)
}

/// What a code stands for.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub struct Entry {
    /// Of the code and its extra bits; 0 if the table does not have it.
    pub bits: u8,
    pub code_bits: u8,
    /// A distance; or a literal, `END`, or that plus a length.
    pub base: u16,
}

impl Entry {
    const MISSING: Self = Self { bits: 0, code_bits: 0, base: u16::MAX };
    pub const END: u16 = END_OF_BLOCK as u16;

    /// `bits` start with its code.
    #[inline(always)]
    pub fn value(self, bits: u64) -> usize {
        usize::from(self.base) + ((bits & ((1 << self.bits) - 1)) >> self.code_bits) as usize
    }
}

/// Codes that fit in an index of `SIZE` entries are looked up; the others are rare, and searched.
pub struct Table<const SIZE: usize> {
    short: [Entry; SIZE],
    long: Vec<(u32, Entry)>,
}

impl<const SIZE: usize> Table<SIZE> {
    /// `meaning` gives a symbol's base and number of extra bits.
    fn new(lengths: &[u8], meaning: impl Fn(usize) -> Option<(usize, usize)>) -> Option<Self> {
        let mut codes: Vec<_> =
            lengths.iter().map(|&it| Code { bits: 0, length: it.into() }).collect();
        // Only a lone code of one bit, or none, may leave bits unused.
        if !assign_bits(&mut codes) && codes.iter().map(|code| code.length).sum::<u32>() > 1 {
            return None;
        }
        let mut table = Self { short: [Entry::MISSING; SIZE], long: Vec::new() };
        for (symbol, code) in codes.iter().enumerate().filter(|(_, code)| code.length > 0) {
            let Some((base, extra)) = meaning(symbol) else { continue };
            let code_bits = code.length as u8;
            let entry = Entry { bits: code_bits + extra as u8, code_bits, base: base as u16 };
            if 1 << code_bits > SIZE {
                table.long.push((code.bits, entry));
            } else {
                let places = (code.bits as usize..SIZE).step_by(1 << code_bits);
                places.for_each(|place| table.short[place] = entry);
            }
        }
        table.long.sort_by_key(|(_, entry)| entry.code_bits);
        Some(table)
    }

    /// The entry of a short code, or else one that is no literal.
    #[inline(always)]
    pub fn guess(&self, bits: u64) -> Entry {
        self.short[bits as usize % SIZE]
    }

    #[inline(always)]
    pub fn get(&self, bits: u64) -> Option<Entry> {
        Some(self.guess(bits)).filter(|entry| entry.bits > 0).or_else(|| self.search(bits as u32))
    }

    #[cold]
    fn search(&self, bits: u32) -> Option<Entry> {
        self.long.iter().find(|(code, it)| bits % (1 << it.code_bits) == *code).map(|it| it.1)
    }
}

pub struct Codebook {
    pub symbols: Table<4096>,
    pub distances: Table<1024>,
}

impl Codebook {
    pub fn fixed() -> Option<Box<Self>> {
        Self::new(&[&[8; 144][..], &[9; 112], &[7; 24], &[8; 8]].concat(), &[5; 32])
    }

    /// Reads what follows the first three bits of a block with codes of its own.
    pub fn read(input: &[u8], bit: &mut usize) -> Option<Box<Self>> {
        let [symbols, distances, listed] =
            [(257, 5), (1, 5), (4, 4)].map(|(least, bits)| least + take(input, bit, bits));
        let mut lengths = vec![0; LENGTH_ORDER.len()];
        LENGTH_ORDER[..listed].iter().for_each(|&it| lengths[it] = take(input, bit, 3) as u8);
        let table = Table::<128>::new(&lengths, |symbol| Some((symbol, 0)))?;
        lengths.clear();
        while lengths.len() < symbols + distances {
            let entry = table.get(peek(input, *bit))?;
            *bit += usize::from(entry.bits);
            let (length, count) = match entry.base {
                16 => (*lengths.last()?, 3 + take(input, bit, 2)),
                17 => (0, 3 + take(input, bit, 3)),
                18 => (0, 11 + take(input, bit, 7)),
                length => (length as u8, 1),
            };
            lengths.resize(lengths.len() + count, length);
        }
        let fits = symbols <= 286 && distances <= 30 && lengths.len() == symbols + distances;
        (fits && lengths[END_OF_BLOCK] > 0).then_some(())?;
        Self::new(&lengths[..symbols], &lengths[symbols..])
    }

    fn new(symbols: &[u8], distances: &[u8]) -> Option<Box<Self>> {
        let symbols = Table::new(symbols, |symbol| match symbol {
            ..=END_OF_BLOCK => Some((symbol, 0)),
            257..265 => Some((symbol + 2, 0)),
            265..285 => {
                let extra = (symbol - 261) / 4;
                Some((END_OF_BLOCK + 3 + ((4 + (symbol - 261) % 4) << extra), extra))
            }
            285 => Some((END_OF_BLOCK + super::LONGEST_MATCH, 0)),
            _ => None,
        })?;
        let distances = Table::new(distances, |symbol| match symbol {
            ..4 => Some((symbol + 1, 0)),
            4..30 => Some((1 + ((2 + symbol % 2) << (symbol / 2 - 1)), symbol / 2 - 1)),
            _ => None,
        })?;
        Some(Box::new(Self { symbols, distances }))
    }
}
