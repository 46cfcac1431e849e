//! Tags apart from any file, and how a directory of them is written.

use serde::{Deserialize, Serialize};

use crate::format::io::byte_order::ByteOrder;

pub const SUBFILE_TYPE: u16 = 254;
pub const WIDTH: u16 = 256;
pub const HEIGHT: u16 = 257;
pub const BITS_PER_SAMPLE: u16 = 258;
pub const COMPRESSION: u16 = 259;
pub const PHOTOMETRIC: u16 = 262;
pub const FILL_ORDER: u16 = 266;
pub const DESCRIPTION: u16 = 270;
pub const STRIP_OFFSETS: u16 = 273;
pub const ORIENTATION: u16 = 274;
pub const SAMPLES_PER_PIXEL: u16 = 277;
pub const ROWS_PER_STRIP: u16 = 278;
pub const STRIP_BYTE_COUNTS: u16 = 279;
pub const X_RESOLUTION: u16 = 282;
pub const Y_RESOLUTION: u16 = 283;
pub const PLANAR_CONFIGURATION: u16 = 284;
pub const X_POSITION: u16 = 286;
pub const Y_POSITION: u16 = 287;
pub const RESOLUTION_UNIT: u16 = 296;
pub const SOFTWARE: u16 = 305;
pub const PREDICTOR: u16 = 317;
pub const COLOUR_MAP: u16 = 320;
pub const TILE_WIDTH: u16 = 322;
pub const TILE_HEIGHT: u16 = 323;
pub const TILE_OFFSETS: u16 = 324;
pub const TILE_BYTE_COUNTS: u16 = 325;
pub const EXTRA_SAMPLES: u16 = 338;
pub const SAMPLE_FORMAT: u16 = 339;
pub const JPEG_TABLES: u16 = 347;
pub const YCBCR_SUBSAMPLING: u16 = 530;
pub const DEPTH: u16 = 32997;
pub const TILE_DEPTH: u16 = 32998;
pub const METAMORPH_PLANES: u16 = 33629;
pub const IMAGEJ_BYTE_COUNTS: u16 = 50838;
pub const IMAGEJ_EXTRAS: u16 = 50839;

/// Document name, make, model, orientation, x and y position, date, artist, host, XMP, copyright,
/// and the colour profile.
pub const REMARKS: [u16; 12] =
    [269, 271, 272, ORIENTATION, X_POSITION, Y_POSITION, 306, 315, 316, 700, 33432, 34675];

/// Values of `PHOTOMETRIC`.
pub mod photometric {
    pub const MIN_IS_WHITE: u64 = 0;
    pub const MIN_IS_BLACK: u64 = 1;
    pub const RGB: u64 = 2;
    pub const PALETTE: u64 = 3;
    pub const SEPARATED: u64 = 5;
    pub const YCBCR: u64 = 6;
    pub const LAB: u64 = 8;
}

/// The types of values.
pub mod kind {
    pub const BYTE: u16 = 1;
    pub const ASCII: u16 = 2;
    pub const SHORT: u16 = 3;
    pub const LONG: u16 = 4;
    pub const RATIONAL: u16 = 5;
    pub const FLOAT: u16 = 11;
    pub const DOUBLE: u16 = 12;
    pub const LONG8: u16 = 16;

    /// The bytes in each number, and the numbers in each value.
    pub fn size(kind: u16) -> Option<(usize, usize)> {
        match kind {
            BYTE | ASCII | 6 | 7 => Some((1, 1)),
            SHORT | 8 => Some((2, 1)),
            LONG | 9 | FLOAT | 13 => Some((4, 1)),
            RATIONAL | 10 => Some((4, 2)),
            DOUBLE | LONG8 | 17 | 18 => Some((8, 1)),
            _ => None,
        }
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
    pub fn new(code: u16, kind: u16, numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut tag = Self { code, kind, bytes: Vec::new() };
        let (width, _) = tag.size();
        numbers.into_iter().for_each(|number| tag.bytes.extend(&number.to_le_bytes()[..width]));
        tag
    }

    pub fn short(code: u16, number: u64) -> Self {
        Self::new(code, kind::SHORT, [number])
    }

    pub fn long(code: u16, number: usize) -> Self {
        Self::new(code, kind::LONG, [number as u64])
    }

    pub fn text(code: u16, text: &[u8]) -> Self {
        Self { code, kind: kind::ASCII, bytes: [text, &[0]].concat() }
    }

    fn size(&self) -> (usize, usize) {
        kind::size(self.kind).unwrap_or((1, 1))
    }

    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.bytes.chunks_exact(self.size().0).map(|number| ByteOrder::Little.unsigned(number))
    }

    /// The first value, of any numeric type.
    pub fn real(&self) -> Option<f64> {
        let mut numbers = self.numbers();
        let first = numbers.next()?;
        Some(match self.kind {
            _ if self.size().1 == 2 => first as f64 / numbers.next()? as f64,
            kind::FLOAT => f64::from(f32::from_bits(first as u32)),
            kind::DOUBLE => f64::from_bits(first),
            _ => first as f64,
        })
    }
}

pub fn find(tags: &[Tag], code: u16) -> Option<&Tag> {
    tags.iter().find(|tag| tag.code == code)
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
        Tag::new(code, if self == Self::Big { kind::LONG8 } else { kind::LONG }, offsets)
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
