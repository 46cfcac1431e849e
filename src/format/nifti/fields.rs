//! The fixed part of a header, kept as its own bytes so that whatever is not patched survives.

use nifti::XForm;
use num_traits::FromPrimitive;
use serde::{Deserialize, Serialize};

use crate::format::io::byte_order::ByteOrder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    Analyze,
    One,
    Two,
}

impl Version {
    pub fn header_bytes(self) -> usize {
        if self == Self::Two { 540 } else { 348 }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Integer(usize),
    Float(usize),
}
use Kind::{Float, Integer};

/// A field's offset and type in NIfTI-1 (and Analyze), then in NIfTI-2.
#[derive(Clone, Copy)]
pub struct Field((usize, Kind), (usize, Kind));

const HEADER_SIZE: Field = Field((0, Integer(4)), (0, Integer(4)));
pub const DIM_INFO: Field = Field((39, Integer(1)), (524, Integer(1)));
pub const DIM: Field = Field((40, Integer(2)), (16, Integer(8)));
/// The intent has three parameters.
pub const INTENT_PARAMETERS: Field = Field((56, Float(4)), (80, Float(8)));
pub const INTENT_CODE: Field = Field((68, Integer(2)), (504, Integer(4)));
pub const DATATYPE: Field = Field((70, Integer(2)), (12, Integer(2)));
pub const BITPIX: Field = Field((72, Integer(2)), (14, Integer(2)));
pub const SLICE_START: Field = Field((74, Integer(2)), (224, Integer(8)));
pub const PIXDIM: Field = Field((76, Float(4)), (104, Float(8)));
pub const VOX_OFFSET: Field = Field((108, Float(4)), (168, Integer(8)));
pub const SCL_SLOPE: Field = Field((112, Float(4)), (176, Float(8)));
pub const SCL_INTER: Field = Field((116, Float(4)), (184, Float(8)));
pub const SLICE_END: Field = Field((120, Integer(2)), (232, Integer(8)));
pub const SLICE_CODE: Field = Field((122, Integer(1)), (496, Integer(4)));
pub const XYZT_UNITS: Field = Field((123, Integer(1)), (500, Integer(4)));
pub const CAL_MAX: Field = Field((124, Float(4)), (192, Float(8)));
pub const CAL_MIN: Field = Field((128, Float(4)), (200, Float(8)));
pub const TOFFSET: Field = Field((136, Float(4)), (216, Float(8)));
pub const QFORM_CODE: Field = Field((252, Integer(2)), (344, Integer(4)));
pub const SFORM_CODE: Field = Field((254, Integer(2)), (348, Integer(4)));
/// The parts b, c and d of the qform's quaternion.
pub const QUATERN: Field = Field((256, Float(4)), (352, Float(8)));
pub const QOFFSET: Field = Field((268, Float(4)), (376, Float(8)));
/// The sform, as three rows of four numbers.
pub const SROW: Field = Field((280, Float(4)), (400, Float(8)));
/// SPM's use of Analyze's `originator`: the voxel at the origin, from 1. NIfTI has no such field.
pub const ANALYZE_ORIGIN: Field = Field((253, Integer(2)), (0, Integer(0)));

/// A field of text, by its offsets in NIfTI-1 (and Analyze) and in NIfTI-2, and its length.
#[derive(Clone, Copy)]
pub struct Text([usize; 2], usize);

pub const DESCRIP: Text = Text([148, 240], 80);
/// Viewers take this field for the name of a palette.
pub const AUX_FILE: Text = Text([228, 320], 24);
pub const INTENT_NAME: Text = Text([328, 508], 16);
/// Analyze's `db_name`, which no reader uses.
pub const ANALYZE_NAME: Text = Text([14, 0], 18);

impl Field {
    /// Returns one element of a field that is an array.
    pub fn at(self, index: usize) -> Self {
        let advance =
            |(offset, kind @ (Integer(width) | Float(width)))| (offset + index * width, kind);
        Self(advance(self.0), advance(self.1))
    }
}

/// The version and byte order of the header that `start` begins, if it begins one.
pub fn identify(start: &[u8]) -> Option<(Version, ByteOrder)> {
    [ByteOrder::Little, ByteOrder::Big].into_iter().find_map(|order| {
        let version = match (order.unsigned(start.get(..4)?), start.get(4..8)?, start.get(344..348))
        {
            (540, b"n+2\0" | b"ni2\0", _) => Version::Two,
            (348, _, Some(b"n+1\0" | b"ni1\0")) => Version::One,
            (348, ..) => Version::Analyze,
            _ => return None,
        };
        Some((version, order))
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fields {
    pub version: Version,
    pub order: ByteOrder,
    pub bytes: Vec<u8>,
}

impl Fields {
    pub fn blank(version: Version) -> Self {
        let size = version.header_bytes();
        let mut fields = Self { version, order: ByteOrder::Little, bytes: vec![0; size] };
        fields.set(HEADER_SIZE, size as f64);
        fields.set(SCL_SLOPE, 1.0);
        (0..8).for_each(|index| fields.set(PIXDIM.at(index), 1.0));
        fields
    }

    fn place(&self, field: Field) -> (std::ops::Range<usize>, Kind) {
        let (offset, kind @ (Integer(width) | Float(width))) =
            if self.version == Version::Two { field.1 } else { field.0 };
        (offset..offset + width, kind)
    }

    pub fn get(&self, field: Field) -> f64 {
        let (range, kind) = self.place(field);
        let bits = self.order.unsigned(&self.bytes[range]);
        match kind {
            Integer(1) => bits as f64,
            Integer(width) => ((bits << (64 - 8 * width)) as i64 >> (64 - 8 * width)) as f64,
            Float(4) => f64::from(f32::from_bits(bits as u32)),
            Float(_) => f64::from_bits(bits),
        }
    }

    pub fn integer(&self, field: Field) -> i64 {
        self.get(field) as i64
    }

    /// A field as one of the `nifti` crate's enums, if it is a known code.
    pub fn code<T: FromPrimitive>(&self, field: Field) -> Option<T> {
        T::from_i64(self.integer(field))
    }

    /// Whether `QFORM_CODE` or `SFORM_CODE` says that its transform is set, in whatever space.
    pub fn has_transform(&self, code: Field) -> bool {
        self.version != Version::Analyze && self.integer(code) > XForm::Unknown as i64
    }

    pub fn set(&mut self, field: Field, value: f64) {
        let (range, kind) = self.place(field);
        let bits = match kind {
            Integer(_) => value as i64 as u64,
            Float(4) => u64::from((value as f32).to_bits()),
            Float(_) => value.to_bits(),
        };
        self.order.put(bits, &mut self.bytes[range]);
    }

    fn span(&self, Text(offsets, length): Text) -> std::ops::Range<usize> {
        let start = offsets[usize::from(self.version == Version::Two)];
        start..start + length
    }

    pub fn text(&self, field: Text) -> &[u8] {
        self.bytes[self.span(field)].split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// `text` must fit the field.
    pub fn set_text(&mut self, field: Text, text: &str) {
        let span = self.span(field);
        self.bytes[span.clone()].fill(0);
        self.bytes[span][..text.len()].copy_from_slice(text.as_bytes());
    }

    /// Whether the voxels are in a second file.
    pub fn is_pair(&self) -> bool {
        match self.version {
            Version::Analyze => true,
            Version::One => self.bytes[345] == b'i',
            Version::Two => self.bytes[5] == b'i',
        }
    }

    pub fn set_magic(&mut self, is_pair: bool) {
        let mark = if is_pair { b'i' } else { b'+' };
        match self.version {
            Version::Analyze => {}
            Version::One => self.bytes[344..348].copy_from_slice(&[b'n', mark, b'1', 0]),
            Version::Two => {
                self.bytes[4..12].copy_from_slice(&[b'n', mark, b'2', 0, 13, 10, 26, 10])
            }
        }
    }

    /// Converts this Analyze header to NIfTI-1. The orientation is lost.
    pub fn analyze_as_nifti(&self) -> Self {
        const SHARED: [std::ops::Range<usize>; 6] =
            [0..4, 40..56, 70..74, 80..120, 124..132, 148..252];
        let mut bytes = vec![0; self.bytes.len()];
        SHARED
            .into_iter()
            .for_each(|range| bytes[range.clone()].copy_from_slice(&self.bytes[range]));
        let mut fields = Self { version: Version::One, order: self.order, bytes };
        fields.set(PIXDIM, 1.0);
        fields
    }
}
