//! Our encoder against zlib's and libdeflate's decoders, and our decoder against their encoders.

use std::io::{Read, Write};

use fastrand::Rng;
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};

use super::{
    WINDOW,
    decode::{Cursor, STEP_BYTES, Symbols, find_block},
    encode, huffman,
};

/// 16-bit noise on a slow ramp, as in a scan.
pub fn scan(length: usize) -> Vec<u8> {
    let mut random = Rng::with_seed(1);
    let sample = |at: usize| ((at / 500 % 900) as u16 + random.u16(..40)).to_le_bytes();
    (0..).flat_map(sample).take(length).collect()
}

/// Stretches of noise of any strength, of runs, and of repeats from near and far.
pub fn patchwork(random: &mut Rng, length: usize) -> Vec<u8> {
    let mut data = vec![random.u8(..)];
    while data.len() < length {
        let [count, distance] = [(); 2].map(|()| 1 + (random.usize(..1 << 16) >> random.u32(..16)));
        let (distance, most) = (distance.min(data.len()), u8::MAX >> random.u32(..8));
        match random.u8(..3) {
            0 => (0..count).for_each(|_| data.push(data[data.len() - distance])),
            1 => data.extend((0..count).map(|_| random.u32(..).trailing_zeros() as u8)),
            _ => data.extend((0..count).map(|_| random.u8(..=most))),
        }
    }
    data.truncate(length);
    data
}

fn deflated(data: &[u8], level: u32) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(level));
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

/// With room for so many symbols at a time.
fn decoded(stream: &[u8], room: usize) -> Option<Vec<u8>> {
    let input = [stream, &[0; STEP_BYTES]].concat();
    let (mut cursor, mut symbols) = (Cursor::default(), Symbols::new(room));
    let mut bytes = vec![0; WINDOW];
    while !cursor.has_ended() {
        (cursor.bit < 8 * stream.len()).then_some(())?;
        cursor = cursor.decode(&input, 8 * stream.len(), &mut symbols)?;
        let window = bytes.len() - WINDOW;
        for symbol in symbols.decoded().iter().map(|&it| usize::from(it)) {
            bytes.push(symbol.checked_sub(WINDOW).map_or(symbol as u8, |at| bytes[window + at]));
        }
    }
    Some(bytes.split_off(WINDOW))
}

#[test]
fn other_decoders_read_what_we_encode() {
    let (mut random, mut kept) = (Rng::with_seed(2), 0);
    for length in (0..300).chain((1..40).map(|it| it * 6719)) {
        let data = patchwork(&mut random, length);
        for sample_bytes in [1, 2] {
            let mut stream = Vec::new();
            if !encode::compress(&data, sample_bytes, &mut stream) {
                continue;
            }
            kept += usize::from(length > 2 * WINDOW);
            assert!(stream.ends_with(&[0, 0, 255, 255]) && stream.len() < length + 100);
            stream.extend([3, 0]);
            let (mut by_zlib, mut by_libdeflate) = (Vec::new(), vec![0; length]);
            DeflateDecoder::new(&stream[..]).read_to_end(&mut by_zlib).unwrap();
            let made =
                libdeflater::Decompressor::new().deflate_decompress(&stream, &mut by_libdeflate);
            assert!(made == Ok(length) && by_zlib == data && by_libdeflate == data, "{length}");
        }
    }
    assert!(kept > 20, "{kept}");
}

#[test]
fn a_skewed_code_keeps_to_its_limit() {
    let counts: [u32; 19] = std::array::from_fn(|it| 1 << it);
    for longest in [7, 15] {
        let mut codes = huffman::codes(&counts, longest);
        assert!(codes.iter().all(|code| (1..=longest).contains(&code.length)));
        assert!(huffman::assign_bits(&mut codes));
    }
}

#[test]
fn we_decode_what_others_encode_and_can_stop_anywhere() {
    let mut random = Rng::with_seed(3);
    for case in 0..60 {
        let length = random.usize(..200_000) >> random.u32(..3).pow(3);
        let data = patchwork(&mut random, length);
        let level = libdeflater::CompressionLvl::new(case % 13).unwrap();
        let mut other = vec![0; length + 1000];
        let made = libdeflater::Compressor::new(level).deflate_compress(&data, &mut other).unwrap();
        for stream in [&deflated(&data, case as u32 % 10), &other[..made]] {
            let room = 1 << random.u32(..20);
            assert!(decoded(stream, room).is_some_and(|it| it == data), "case {case}");
        }
    }
}

#[test]
fn a_damaged_stream_decodes_as_with_zlib() {
    let mut random = Rng::with_seed(4);
    let mut refused = 0;
    for case in 0..3000 {
        let mut stream = deflated(&patchwork(&mut random, 600), case % 10);
        let at = random.usize(..stream.len()) >> random.u32(..4);
        stream[at] ^= 1 << random.u32(..8);
        let (ours, mut theirs) = (decoded(&stream, 4096), Vec::new());
        refused += usize::from(ours.is_none());
        if DeflateDecoder::new(&stream[..]).read_to_end(&mut theirs).is_ok() {
            assert!(ours == Some(theirs), "case {case}");
        }
    }
    assert!(refused > 300, "{refused}");
}

#[test]
fn the_blocks_that_are_found_follow_each_other() {
    let stream = deflated(&scan(600_000), 6);
    let (mut bit, mut count, mut symbols) = (0, 0, Symbols::new(1 << 20));
    while let Some(next) = find_block(&stream, bit / 8 + 1..stream.len()) {
        let end = Cursor::at_block(bit).decode(&stream, next, &mut symbols).unwrap();
        assert!(end.is_at_block(next));
        (bit, count) = (next, count + 1);
    }
    assert!(count > 8, "{count}");
}
