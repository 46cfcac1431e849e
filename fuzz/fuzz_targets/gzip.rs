//! Our gzip reader and our writer, against zlib-rs. The data is a whole gzip file, or else a
//! deflate stream.

#![no_main]

use std::io::Read;

use flate2::{
    Crc,
    read::{DeflateDecoder, GzDecoder},
};
use volfilter::internal::{GzipReader, GzipWriter};

const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
const MOST_BYTES: u64 = 4 << 20;
/// The size of the blocks that the writer marks.
const BLOCK: usize = 256 << 10;

fn read(reader: impl Read) -> Option<Vec<u8>> {
    let mut all = Vec::new();
    let count = reader.take(MOST_BYTES).read_to_end(&mut all).ok()?;
    (count < MOST_BYTES as usize).then_some(all)
}

/// Wraps a deflate stream in our header, so that the reader looks for marks in it.
fn check_stream(stream: &[u8]) {
    let mut reference = DeflateDecoder::new(stream);
    let (content, mut crc) = (read(&mut reference), Crc::new());
    crc.update(content.as_deref().unwrap_or_default());
    let used = if content.is_some() { reference.total_in() as usize } else { stream.len() };
    let trailer = [crc.sum(), crc.amount()].map(u32::to_le_bytes).concat();
    let file = [&HEADER[..], &stream[..used], &trailer].concat();
    let (found, expected) = (read(GzipReader::new(&file[..])), read(GzDecoder::new(&file[..])));
    assert!(expected.is_none() || found == expected);
}

fn check_writer(data: &[u8]) {
    let content: Vec<_> = data.iter().copied().cycle().take(BLOCK + data.len()).collect();
    let mut writer = GzipWriter::new(Vec::new(), 1).unwrap();
    writer.write_all(&content).unwrap();
    let file = writer.finish().unwrap();
    let expected = Some(content);
    assert!(read(GzDecoder::new(&file[..])) == expected);
    assert!(read(GzipReader::new(&file[..])) == expected);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if !data.starts_with(&HEADER[..3]) {
        check_stream(data);
    } else if let (Some(all), Some(first)) =
        (read(GzipReader::new(data)), read(GzDecoder::new(data)))
    {
        // `GzDecoder` reads only the first member.
        assert!(all.starts_with(&first));
    }
    if data.len() % 16 < 4 {
        check_writer(data);
    }
});
