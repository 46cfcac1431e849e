//! The types that an array's metadata can name, and their fill values.

use std::io;

use half::f16;
use serde_json::Value;

use crate::{
    format::io::{byte_order::ByteOrder, fault::refuse},
    volume::{Number, SampleType},
};

#[derive(Clone, Copy, PartialEq)]
pub enum DataType {
    /// Is read as u8.
    Bool,
    /// Is read as f32.
    F16,
    Plain(SampleType),
}

/// Returns NumPy's short name of a type, without a byte order: `u2` for u16.
pub fn short_name(sample: SampleType) -> String {
    format!("{}{}", &sample.to_string()[..1], sample.bytes())
}

impl DataType {
    /// Parses either of NumPy's spellings, such as `>u2` or `uint16`. The byte order is little
    /// unless the name says otherwise and the type has several bytes.
    pub fn parse(name: &Value) -> io::Result<(Self, ByteOrder)> {
        let text = name.get("name").unwrap_or(name).as_str().unwrap_or_default();
        let code = text.trim_start_matches(['<', '>', '|', '=']);
        let is_named = |it: &SampleType| code == short_name(*it) || code == it.numpy_name();
        let data_type = match (code, SampleType::ALL.into_iter().find(is_named)) {
            (_, Some(sample)) => Self::Plain(sample),
            ("b1" | "bool", _) => Self::Bool,
            ("f2" | "float16", _) => Self::F16,
            ("c8", _) => refuse!("samples of type {name} (complex64) are not supported"),
            ("c16", _) => refuse!("samples of type {name} (complex128) are not supported"),
            _ => refuse!("samples of type {name} are not supported"),
        };
        let is_big = text.starts_with('>') && data_type.bytes() > 1;
        Ok((data_type, if is_big { ByteOrder::Big } else { ByteOrder::Little }))
    }

    /// Returns the type that the array is read as.
    pub fn sample(self) -> SampleType {
        match self {
            Self::Bool => SampleType::U8,
            Self::F16 => SampleType::F32,
            Self::Plain(sample) => sample,
        }
    }

    /// Returns the size of a stored value.
    pub fn bytes(self) -> usize {
        if self == Self::F16 { 2 } else { self.sample().bytes() }
    }

    /// Returns the raw sample that a `fill_value` stands for, or `None` if the type cannot hold it.
    ///
    /// Writers in Java put numbers in quotes, give `7.0` for an integer, and give 0 for `false`.
    pub fn fill(self, value: &Value) -> Option<u64> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let sample = self.sample();
        // A float may be given by its bits.
        if let Some(digits) = text.strip_prefix("0x")
            && sample.is_float()
            && digits.len() == 2 * self.bytes()
        {
            let bits = u64::from_str_radix(digits, 16).ok()?;
            let widened = || f16::from_bits(bits as u16).to_f32().to_bits().into();
            return Some(if self == Self::F16 { widened() } else { bits });
        }
        let float = text.parse::<f64>().ok();
        let number = match self {
            Self::Bool => Number::Integer(text.parse().ok().or(float.map(|it| it != 0.0))?.into()),
            Self::F16 => Number::Float(f16::from_f64(float?).to_f64()),
            Self::Plain(SampleType::F32) => Number::Float((float? as f32).into()),
            Self::Plain(SampleType::F64) => Number::Float(float?),
            Self::Plain(_) => {
                let whole = float.filter(|it| it.fract() == 0.0).map(|it| it as i128);
                Number::Integer(text.parse().ok().or(whole)?)
            }
        };
        let (raw, is_clipped) = sample.encode(number);
        (!is_clipped).then_some(raw)
    }
}
