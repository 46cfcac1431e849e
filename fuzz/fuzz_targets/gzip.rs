//! Our two gzip readers and our writer, against zlib-rs. The data is a whole gzip file, or else a
//! deflate stream.

#![no_main]

use std::io::{Read, Write};

use flate2::{
    Crc,
    read::{DeflateDecoder, GzDecoder},
};
use volfilter::internal::{GuessingReader, GzipReader, GzipWriter};

const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
const MOST_BYTES: u64 = 4 << 20;
/// The first share of the guessing reader, and half a block of the writer.
const SHARE: usize = 128 << 10;

fn read(reader: impl Read) -> Option<Vec<u8>> {
    let mut all = Vec::new();
    let count = reader.take(MOST_BYTES).read_to_end(&mut all).ok()?;
    (count < MOST_BYTES as usize).then_some(all)
}

/// What both of our readers give. Each checks the CRC.
fn inflate(file: &[u8]) -> [Option<Vec<u8>>; 2] {
    let mut stored = tempfile::tempfile().unwrap();
    stored.write_all(file).unwrap();
    let guessing = GuessingReader::new(stored.into(), file.len() as u64, 2);
    [read(GzipReader::new(file)), guessing.ok().and_then(read)]
}

/// Puts the stream behind stored blocks, so that the second share begins in its middle.
fn check_stream(stream: &[u8]) {
    let mut deflated = Vec::new();
    let length = (SHARE.saturating_sub(stream.len() / 2) / 2).saturating_sub(5) as u16;
    for _ in 0..2 {
        deflated.extend([&[0], &length.to_le_bytes()[..], &(!length).to_le_bytes()].concat());
        deflated.extend((0..length).map(|at| at as u8));
    }
    deflated.extend(stream);
    let mut reference = DeflateDecoder::new(&deflated[..]);
    let (content, mut crc) = (read(&mut reference), Crc::new());
    crc.update(content.as_deref().unwrap_or_default());
    let used = if content.is_some() { reference.total_in() as usize } else { deflated.len() };
    let trailer = [crc.sum(), crc.amount()].map(u32::to_le_bytes).concat();
    let file = [&HEADER[..], &deflated[..used], &trailer].concat();
    let (found, expected) = (inflate(&file), read(GzDecoder::new(&file[..])));
    assert!(expected.is_none() || found.iter().all(|it| *it == expected));
}

fn check_writer(data: &[u8]) {
    let content: Vec<_> = data.iter().copied().cycle().take(2 * SHARE + data.len()).collect();
    let mut writer = GzipWriter::new(Vec::new(), 1, 1 << (data.len() % 4)).unwrap();
    writer.write_all(&content).unwrap();
    let file = writer.finish().unwrap();
    let expected = Some(content);
    assert!(read(GzDecoder::new(&file[..])) == expected);
    assert!(inflate(&file).iter().all(|it| *it == expected));
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if !data.starts_with(&HEADER[..3]) {
        check_stream(data);
    } else if let [Some(first), Some(second)] = inflate(data) {
        assert!(first == second);
    }
    if data.len() % 16 < 4 {
        check_writer(data);
    }
});
