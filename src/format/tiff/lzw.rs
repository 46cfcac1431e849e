//! TIFF's LZW encoder.
//!
//! On noisy voxels, whether a string goes on cannot be predicted, so each byte takes the same
//! steps either way. Only a collision in the table branches.

use std::hint::select_unpredictable;

const CLEAR: u32 = 256;
const END: u32 = 257;
const FIRST_STRING: u32 = 258;
/// The table starts again here, as libtiff's does.
const FULL: u32 = 4094;
const SLOTS: usize = 1 << 15;

pub fn compress(data: &[u8]) -> Vec<u8> {
    let mut writer =
        CodeWriter { output: Vec::with_capacity(data.len() * 5 / 4), bits: 0, length: 0 };
    let mut table = vec![0; SLOTS].try_into().expect("it has that size");
    let (mut codes, mut rest) = ([0; 4096], data);
    writer.put(CLEAR, 9);
    loop {
        let count = parse(&mut rest, &mut table, &mut codes);
        codes[count] = if rest.is_empty() { END } else { CLEAR } as u16;
        // Codes widen one string before they have to.
        let mut start = 0;
        for width in 9..=12 {
            let end = ((1 << width) - FIRST_STRING as usize).min(count + 1);
            codes[start..end].iter().for_each(|&code| writer.put(code.into(), width));
            start = end;
        }
        if rest.is_empty() {
            return writer.finish();
        }
        table.fill(0);
    }
}

/// Takes strings from `data` until the table is full, and says how many. A slot holds a string's
/// prefix, its last byte and its code, from the highest bit.
fn parse(data: &mut &[u8], table: &mut Box<[u32; SLOTS]>, codes: &mut [u16; 4096]) -> usize {
    let Some(&first) = data.first() else { return 0 };
    let (mut prefix, mut next) = (u32::from(first), FIRST_STRING);
    for (at, &byte) in data.iter().enumerate().skip(1) {
        let (byte, key) = (u32::from(byte), prefix << 20 | u32::from(byte) << 12);
        let mut slot = (prefix << 3 ^ byte.wrapping_mul(0x9e37_79b1) >> 17) as usize % SLOTS;
        let mut found = table[slot];
        while found.min((found ^ key) >> 12) != 0 {
            slot = (slot + 1) % SLOTS;
            found = table[slot];
        }
        let is_new = found == 0;
        table[slot] = select_unpredictable(is_new, key | next, found);
        codes[(next - FIRST_STRING) as usize % 4096] = prefix as u16;
        prefix = select_unpredictable(is_new, byte, found % 4096);
        next += u32::from(is_new);
        if next == FULL {
            *data = &data[at..];
            return (FULL - FIRST_STRING) as usize;
        }
    }
    codes[(next - FIRST_STRING) as usize] = prefix as u16;
    *data = &[];
    (next - FIRST_STRING) as usize + 1
}

/// Packs codes from the highest bit.
struct CodeWriter {
    output: Vec<u8>,
    bits: u64,
    length: u32,
}

impl CodeWriter {
    fn put(&mut self, code: u32, width: u32) {
        (self.bits, self.length) = (self.bits << width | u64::from(code), self.length + width);
        if self.length >= 32 {
            self.length -= 32;
            self.output.extend_from_slice(&((self.bits >> self.length) as u32).to_be_bytes());
        }
    }

    fn finish(mut self) -> Vec<u8> {
        let last = ((self.bits << (32 - self.length)) as u32).to_be_bytes();
        self.output.extend_from_slice(&last[..self.length.div_ceil(8) as usize]);
        self.output
    }
}

#[test]
fn another_decoder_reads_it_wherever_the_data_ends() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..8100).map(|_| random.u8(..)).collect();
    // Noise makes about a code of each byte, so it ends at each change of width and of table.
    let starts = (0..4100).chain(7800..8100).map(|length| noise[..length].to_vec());
    let longer = [1, 2, 16].map(|values| (0..300_000).map(|_| random.u8(..values)).collect());
    for data in starts.chain(longer) {
        let mut decoder = weezl::decode::Decoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
        assert!(decoder.decode(&compress(&data)).unwrap() == data, "{}", data.len());
    }
}
