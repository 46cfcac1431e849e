//! Tags and their values, and how a directory of them is written.

use serde::{Deserialize, Serialize};
use tiff::tags::{PhotometricInterpretation as Photometric, Type};

use crate::format::io::byte_order::ByteOrder;

pub use tiff::tags::Tag::{self as Code, *};

// The `tiff` crate has no names for these.

const DOCUMENT_NAME: Code = Unknown(269);
pub const PAGE_NAME: Code = Unknown(285);
pub const X_POSITION: Code = Unknown(286);
pub const Y_POSITION: Code = Unknown(287);
const XMP: Code = Unknown(700);
pub const DEPTH: Code = Unknown(32997);
pub const TILE_DEPTH: Code = Unknown(32998);
pub const METAMORPH_PLANES: Code = Unknown(33629);
pub const IMAGEJ_BYTE_COUNTS: Code = Unknown(50838);
pub const IMAGEJ_EXTRAS: Code = Unknown(50839);

/// The name that our outputs give in their `Software` tag.
pub const OUR_SOFTWARE: &str = "volfilter";

/// The tags that an output takes over from its input.
pub const REMARKS: [Code; 12] = [
    DOCUMENT_NAME,
    Make,
    Model,
    Orientation,
    X_POSITION,
    Y_POSITION,
    DateTime,
    Artist,
    HostComputer,
    XMP,
    Copyright,
    IccProfile,
];

/// Returns the bytes in each number of a TIFF type, and the numbers in each of its values.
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
    /// The values, in little-endian order.
    pub bytes: Vec<u8>,
}

impl Tag {
    pub fn new(code: Code, kind: Type, numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut tag = Self { code: code.to_u16(), kind: kind.to_u16(), bytes: Vec::new() };
        let (width, _) = tag.size();
        numbers.into_iter().for_each(|number| tag.bytes.extend(&number.to_le_bytes()[..width]));
        tag
    }

    pub fn short(code: Code, number: u64) -> Self {
        Self::new(code, Type::SHORT, [number])
    }

    pub fn long(code: Code, number: usize) -> Self {
        Self::new(code, Type::LONG, [number as u64])
    }

    pub fn text(code: Code, text: &[u8]) -> Self {
        Self { bytes: [text, &[0]].concat(), ..Self::new(code, Type::ASCII, []) }
    }

    pub fn is(&self, code: Code) -> bool {
        self.code == code.to_u16()
    }

    fn size(&self) -> (usize, usize) {
        value_size(self.kind).unwrap_or((1, 1))
    }

    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.bytes.chunks_exact(self.size().0).map(|number| ByteOrder::Little.unsigned(number))
    }

    /// Returns the first value, whatever its numeric type is.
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

pub fn find(tags: &[Tag], code: Code) -> Option<&Tag> {
    tags.iter().find(|tag| tag.is(code))
}

/// Returns what the samples of a pixel mean, such as RGB.
pub fn photometric(tags: &[Tag]) -> Option<Photometric> {
    Photometric::from_u16(find(tags, PhotometricInterpretation)?.numbers().next()?.try_into().ok()?)
}

/// Classic TIFF has offsets of 32 bits, and BigTIFF of 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Classic,
    Big,
}

impl Variant {
    /// The length of a file's header, which suffices for either variant.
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

    pub fn offsets(self, code: Code, offsets: impl IntoIterator<Item = u64>) -> Tag {
        Tag::new(code, if self == Self::Big { Type::LONG8 } else { Type::LONG }, offsets)
    }

    /// Returns the header of a little-endian file.
    pub fn start(self, first_directory: u64) -> Vec<u8> {
        let signature: &[u8] = if self == Self::Big { b"II+\0\x08\0\0\0" } else { b"II*\0" };
        let mut start = [signature, &first_directory.to_le_bytes()[..self.offset_bytes()]].concat();
        start.resize(Self::START_BYTES, 0);
        start
    }

    /// Encodes a directory for offset `at`, followed by the values that do not fit in it. `next` is
    /// given the offset after those values, and returns the offset of the next directory.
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

/// Decodes text as UTF-8, or else as Latin-1. TIFF asks for ASCII, but real files use both.
pub fn decode_text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| from_latin1(bytes), str::to_owned)
}

pub fn from_latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}
