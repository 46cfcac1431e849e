//! The ten types that a voxel can have, as a run-time value.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The type of a voxel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum SampleType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

use SampleType::*;

impl SampleType {
    pub(crate) const ALL: [Self; 10] = [U8, I8, U16, I16, U32, I32, U64, I64, F32, F64];

    /// The size of one sample.
    pub const fn bytes(self) -> usize {
        super::with_type!(self, T => size_of::<T>())
    }

    pub(crate) const fn numpy_name(self) -> &'static str {
        match self {
            U8 => "uint8",
            I8 => "int8",
            U16 => "uint16",
            I16 => "int16",
            U32 => "uint32",
            I32 => "int32",
            U64 => "uint64",
            I64 => "int64",
            F32 => "float32",
            F64 => "float64",
        }
    }

    pub(crate) const fn bits(self) -> usize {
        8 * self.bytes()
    }

    pub(crate) const fn is_float(self) -> bool {
        matches!(self, F32 | F64)
    }

    pub(crate) const fn is_signed_integer(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    /// The float type in which arithmetic on this type is done.
    pub(crate) const fn working_float(self) -> Self {
        match self {
            U8 | I8 | U16 | I16 | F32 => F32,
            U32 | I32 | U64 | I64 | F64 => F64,
        }
    }

    /// The least and greatest value of an integer type.
    pub(crate) const fn integer_range(self) -> Option<(i128, i128)> {
        if self.is_float() {
            None
        } else if self.is_signed_integer() {
            Some((-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1))
        } else {
            Some((0, (1 << self.bits()) - 1))
        }
    }
}

impl FromStr for SampleType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let lower = name.to_ascii_lowercase();
        let is_named = |it: &Self| it.to_string() == lower || it.numpy_name() == lower;
        Self::ALL.into_iter().find(is_named).ok_or_else(|| {
            let known = Self::ALL.map(|it| it.to_string()).join(", ");
            format!("unknown type {name:?}; use one of {known}")
        })
    }
}
