//! Tags apart from any file, and how a directory of them is written.

use serde::{Deserialize, Serialize};
use tiff::tags::{PhotometricInterpretation, Tag as Known, Type};

use crate::format::io::byte_order::ByteOrder;

pub const SUBFILE_TYPE: u16 = Known::NewSubfileType.to_u16();
pub const WIDTH: u16 = Known::ImageWidth.to_u16();
pub const HEIGHT: u16 = Known::ImageLength.to_u16();
pub const BITS_PER_SAMPLE: u16 = Known::BitsPerSample.to_u16();
pub const COMPRESSION: u16 = Known::Compression.to_u16();
pub const PHOTOMETRIC: u16 = Known::PhotometricInterpretation.to_u16();
pub const FILL_ORDER: u16 = Known::FillOrder.to_u16();
pub const DESCRIPTION: u16 = Known::ImageDescription.to_u16();
pub const STRIP_OFFSETS: u16 = Known::StripOffsets.to_u16();
pub const ORIENTATION: u16 = Known::Orientation.to_u16();
pub const SAMPLES_PER_PIXEL: u16 = Known::SamplesPerPixel.to_u16();
pub const ROWS_PER_STRIP: u16 = Known::RowsPerStrip.to_u16();
pub const STRIP_BYTE_COUNTS: u16 = Known::StripByteCounts.to_u16();
pub const MAX_SAMPLE_VALUE: u16 = Known::MaxSampleValue.to_u16();
pub const X_RESOLUTION: u16 = Known::XResolution.to_u16();
pub const Y_RESOLUTION: u16 = Known::YResolution.to_u16();
pub const PLANAR_CONFIGURATION: u16 = Known::PlanarConfiguration.to_u16();
pub const RESOLUTION_UNIT: u16 = Known::ResolutionUnit.to_u16();
pub const SOFTWARE: u16 = Known::Software.to_u16();
pub const DATE: u16 = Known::DateTime.to_u16();
pub const PREDICTOR: u16 = Known::Predictor.to_u16();
pub const COLOUR_MAP: u16 = Known::ColorMap.to_u16();
pub const TILE_WIDTH: u16 = Known::TileWidth.to_u16();
pub const TILE_HEIGHT: u16 = Known::TileLength.to_u16();
pub const TILE_OFFSETS: u16 = Known::TileOffsets.to_u16();
pub const TILE_BYTE_COUNTS: u16 = Known::TileByteCounts.to_u16();
pub const EXTRA_SAMPLES: u16 = Known::ExtraSamples.to_u16();
pub const SAMPLE_FORMAT: u16 = Known::SampleFormat.to_u16();
pub const JPEG_TABLES: u16 = Known::JPEGTables.to_u16();
pub const YCBCR_SUBSAMPLING: u16 = Known::ChromaSubsampling.to_u16();

// The `tiff` crate has no names for these.
const DOCUMENT_NAME: u16 = 269;
pub const PAGE_NAME: u16 = 285;
pub const X_POSITION: u16 = 286;
pub const Y_POSITION: u16 = 287;
const XMP: u16 = 700;
pub const DEPTH: u16 = 32997;
pub const TILE_DEPTH: u16 = 32998;
pub const METAMORPH_PLANES: u16 = 33629;
pub const ICC_PROFILE: u16 = Known::IccProfile.to_u16();
pub const IMAGEJ_BYTE_COUNTS: u16 = 50838;
pub const IMAGEJ_EXTRAS: u16 = 50839;

/// What an output's `SOFTWARE` says.
pub const OUR_SOFTWARE: &str = "volfilter";

/// The tags that an output takes over from its input.
pub fn remarks() -> [u16; 12] {
    use Known::*;
    let [name, x, y, xmp] = [DOCUMENT_NAME, X_POSITION, Y_POSITION, XMP].map(Unknown);
    [
        name,
        Make,
        Model,
        Orientation,
        x,
        y,
        DateTime,
        Artist,
        HostComputer,
        xmp,
        Copyright,
        IccProfile,
    ]
    .map(|tag| tag.to_u16())
}

/// The bytes in each number of a type, and the numbers in each value.
pub fn value_size(kind: u16) -> Option<(usize, usize)> {
    use Type::*;
    match Type::from_u16(kind)? {
        BYTE | SBYTE | ASCII | UNDEFINED => Some((1, 1)),
        SHORT | SSHORT => Some((2, 1)),
        LONG | SLONG | FLOAT | IFD => Some((4, 1)),
        RATIONAL | SRATIONAL => Some((4, 2)),
        DOUBLE | LONG8 | SLONG8 | IFD8 => Some((8, 1)),
        _ => None,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tag {
    pub code: u16,
    pub kind: u16,
    /// Little-endian.
    pub bytes: Vec<u8>,
}

impl Tag {
    pub fn new(code: u16, kind: Type, numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut tag = Self { code, kind: kind.to_u16(), bytes: Vec::new() };
        let (width, _) = tag.size();
        numbers.into_iter().for_each(|number| tag.bytes.extend(&number.to_le_bytes()[..width]));
        tag
    }

    pub fn short(code: u16, number: u64) -> Self {
        Self::new(code, Type::SHORT, [number])
    }

    pub fn long(code: u16, number: usize) -> Self {
        Self::new(code, Type::LONG, [number as u64])
    }

    pub fn text(code: u16, text: &[u8]) -> Self {
        Self { code, kind: Type::ASCII.to_u16(), bytes: [text, &[0]].concat() }
    }

    fn size(&self) -> (usize, usize) {
        value_size(self.kind).unwrap_or((1, 1))
    }

    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.bytes.chunks_exact(self.size().0).map(|number| ByteOrder::Little.unsigned(number))
    }

    /// The first value, of any numeric type.
    pub fn real(&self) -> Option<f64> {
        let mut numbers = self.numbers();
        let first = numbers.next()?;
        Some(match Type::from_u16(self.kind) {
            _ if self.size().1 == 2 => first as f64 / numbers.next()? as f64,
            Some(Type::FLOAT) => f64::from(f32::from_bits(first as u32)),
            Some(Type::DOUBLE) => f64::from_bits(first),
            _ => first as f64,
        })
    }
}

pub fn find(tags: &[Tag], code: u16) -> Option<&Tag> {
    tags.iter().find(|tag| tag.code == code)
}

/// What the samples of a pixel mean.
pub fn photometric(tags: &[Tag]) -> Option<PhotometricInterpretation> {
    PhotometricInterpretation::from_u16(find(tags, PHOTOMETRIC)?.numbers().next()?.try_into().ok()?)
}

/// Classic TIFF has offsets of 32 bits, and BigTIFF of 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Classic,
    Big,
}

impl Variant {
    /// Room for the start of either variant.
    pub const START_BYTES: usize = 16;

    pub fn offset_bytes(self) -> usize {
        if self == Self::Big { 8 } else { 4 }
    }

    /// The size of a directory's count of entries.
    pub fn count_bytes(self) -> usize {
        if self == Self::Big { 8 } else { 2 }
    }

    pub fn entry_bytes(self) -> usize {
        4 + 2 * self.offset_bytes()
    }

    pub fn offsets(self, code: u16, offsets: impl IntoIterator<Item = u64>) -> Tag {
        Tag::new(code, if self == Self::Big { Type::LONG8 } else { Type::LONG }, offsets)
    }

    /// The start of a little-endian file.
    pub fn start(self, first_directory: u64) -> Vec<u8> {
        let signature: &[u8] = if self == Self::Big { b"II+\0\x08\0\0\0" } else { b"II*\0" };
        let mut start = [signature, &first_directory.to_le_bytes()[..self.offset_bytes()]].concat();
        start.resize(Self::START_BYTES, 0);
        start
    }

    /// A directory at offset `at`, followed by its long values. Given the offset after them, `next`
    /// gives that of the next directory.
    pub fn directory(self, mut tags: Vec<&Tag>, at: u64, next: impl FnOnce(u64) -> u64) -> Vec<u8> {
        tags.sort_by_key(|tag| tag.code);
        let word = self.offset_bytes();
        let values_at = at + (self.count_bytes() + tags.len() * self.entry_bytes() + word) as u64;
        let (mut table, mut values) = (Vec::new(), Vec::new());
        table.extend(&(tags.len() as u64).to_le_bytes()[..self.count_bytes()]);
        for tag in tags {
            let (width, numbers) = tag.size();
            table.extend(tag.code.to_le_bytes());
            table.extend(tag.kind.to_le_bytes());
            table.extend(&((tag.bytes.len() / (width * numbers)) as u64).to_le_bytes()[..word]);
            if tag.bytes.len() <= word {
                table.extend(tag.bytes.iter().chain(&[0; 8]).take(word));
            } else {
                table.extend(&(values_at + values.len() as u64).to_le_bytes()[..word]);
                values.extend_from_slice(&tag.bytes);
                values.resize(values.len().next_multiple_of(2), 0);
            }
        }
        table.extend(&next(values_at + values.len() as u64).to_le_bytes()[..word]);
        table.append(&mut values);
        table
    }
}

/// Descriptions should be ASCII, and are UTF-8 or Latin-1.
pub fn decode_text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| from_latin1(bytes), str::to_owned)
}

pub fn from_latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}
