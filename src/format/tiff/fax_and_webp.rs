//! CCITT Group 4 and WebP, which the `tiff` crate decodes. It only opens whole files, so each chunk
//! is wrapped in a file of one strip.

use std::io;

use tiff::{
    decoder::{Decoder, Limits},
    tags::{CompressionMethod, ExtraSamples, PhotometricInterpretation},
};

use super::{
    compression::{ChunkShape, Codec},
    samples::RowFormat,
    tag::{self, Tag, Variant},
};
use crate::format::io::{
    byte_order::ByteOrder,
    fault::{refusal, refuse},
};

/// Refuses the samples that the codec cannot have.
pub fn check(codec: Codec, rows: &RowFormat) -> io::Result<()> {
    match (codec, rows.bits, rows.samples_per_pixel) {
        (Codec::Fax4, 1, 1) | (Codec::WebP, 8, 3 | 4) => Ok(()),
        (Codec::Fax4, ..) => refuse!("CCITT Group 4 is only for 1-bit samples"),
        (Codec::WebP, ..) => refuse!("WebP is only for 8-bit RGB and RGBA"),
        _ => Ok(()),
    }
}

/// Decodes the first `rows` of a chunk to the bytes that an uncompressed chunk would hold.
pub fn decode(codec: Codec, data: &[u8], shape: &ChunkShape, rows: usize) -> io::Result<Vec<u8>> {
    // The crate inverts min-is-white, and leaves min-is-black as it is.
    let (method, bits, photometric) = match codec {
        Codec::Fax4 => (CompressionMethod::Fax4, 1, PhotometricInterpretation::BlackIsZero),
        _ => (CompressionMethod::WebP, 8, PhotometricInterpretation::RGB),
    };
    // The crate allocates as much as the WebP header claims, and assumes that the rows are as wide
    // as the chunk. So the header is checked first.
    let fits = |[width, height]: [usize; 2]| width == shape.width && height <= shape.most_rows;
    if codec == Codec::WebP && !webp_size(data).is_some_and(fits) {
        refuse!("a WebP strip or tile differs in size from what the directory says");
    }
    let mut tags = vec![
        Tag::long(tag::ImageWidth, shape.width),
        Tag::long(tag::ImageLength, rows),
        Tag::short(tag::BitsPerSample, bits as u64),
        Tag::short(tag::Compression, method.to_u16().into()),
        Tag::short(tag::PhotometricInterpretation, photometric as u64),
        Tag::short(tag::SamplesPerPixel, shape.samples as u64),
        Tag::long(tag::StripOffsets, Variant::START_BYTES),
        Tag::long(tag::StripByteCounts, data.len()),
    ];
    if shape.samples == 4 {
        tags.push(Tag::short(tag::ExtraSamples, ExtraSamples::UnassociatedAlpha as u64));
    }
    let at = (Variant::START_BYTES + data.len()) as u64;
    let directory = Variant::Big.directory(tags.iter().collect(), at, |_| 0);
    let file = io::Cursor::new([&Variant::Big.start(at), data, &directory].concat());
    let mut pixels = vec![0; rows * (shape.width * shape.samples * bits).div_ceil(8)];
    Decoder::new(file)
        .and_then(|decoder| decoder.with_limits(Limits::unlimited()).read_image_bytes(&mut pixels))
        .map_err(|error| refusal(format!("its {codec} data cannot be decoded: {error}")))?;
    Ok(pixels)
}

/// Reads the width and height from a lossy, a lossless or an extended WebP header.
fn webp_size(data: &[u8]) -> Option<[usize; 2]> {
    let field = |at: usize, shift: usize, bits: usize| {
        let word = ByteOrder::Little.unsigned(data.get(at..at + (shift + bits).div_ceil(8))?);
        Some((word >> shift) as usize & ((1 << bits) - 1))
    };
    match data.get(12..16)? {
        b"VP8 " => Some([field(26, 0, 14)?, field(28, 0, 14)?]),
        b"VP8L" => Some([field(21, 0, 14)? + 1, field(21, 14, 14)? + 1]),
        b"VP8X" => Some([field(24, 0, 24)? + 1, field(27, 0, 24)? + 1]),
        _ => None,
    }
}
