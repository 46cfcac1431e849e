//! Scalar operations on samples of any type. They define the results that vector code must match.
//!
//! A raw sample is its bits, zero-extended to 64.

use super::SampleType;

/// The exact value of a sample.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn is_nan(self) -> bool {
        self.to_f64().is_nan()
    }
}

impl SampleType {
    pub(crate) fn all_bits(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The bits of the NaN that filters produce.
    pub(crate) fn nan_bits(self) -> u64 {
        if self == Self::F32 { 0x7fc0_0000 } else { 0x7ff8 << 48 }
    }

    /// Returns the raw sample at `index` of `samples`.
    pub(crate) fn load(self, samples: &[u8], index: usize) -> u64 {
        let bytes = &samples[index * self.bytes()..][..self.bytes()];
        match self.bytes() {
            1 => bytes[0].into(),
            2 => bytemuck::pod_read_unaligned::<u16>(bytes).into(),
            4 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
            _ => bytemuck::pod_read_unaligned(bytes),
        }
    }

    pub(crate) fn store(self, samples: &mut [u8], index: usize, raw: u64) {
        let bytes = &mut samples[index * self.bytes()..][..self.bytes()];
        match self.bytes() {
            1 => bytes[0] = raw as u8,
            2 => bytes.copy_from_slice(&(raw as u16).to_ne_bytes()),
            4 => bytes.copy_from_slice(&(raw as u32).to_ne_bytes()),
            _ => bytes.copy_from_slice(&raw.to_ne_bytes()),
        }
    }

    pub(crate) fn decode(self, raw: u64) -> Number {
        let unused = 64 - self.bits();
        match self {
            Self::F32 => Number::Float(f32::from_bits(raw as u32).into()),
            Self::F64 => Number::Float(f64::from_bits(raw)),
            _ if self.is_signed_integer() => {
                Number::Integer(((raw << unused) as i64 >> unused).into())
            }
            _ => Number::Integer(raw.into()),
        }
    }

    /// Returns the nearest raw sample, and whether the value had to be clipped. Halves round away
    /// from zero. In an integer type NaN becomes 0, and counts as clipped.
    pub(crate) fn encode(self, number: Number) -> (u64, bool) {
        if let Some((least, greatest)) = self.integer_range() {
            let whole = match number {
                Number::Integer(value) => value,
                Number::Float(value) => value.round() as i128,
            };
            let held = whole.clamp(least, greatest);
            return (held as u64 & self.all_bits(), held != whole || number.is_nan());
        }
        match (self, number) {
            _ if number.is_nan() => (self.nan_bits(), false),
            (Self::F32, Number::Integer(value)) => ((value as f32).to_bits().into(), false),
            (Self::F32, Number::Float(value)) => {
                let overflows = value.is_finite() && (value as f32).is_infinite();
                let held = if overflows { f32::MAX.copysign(value as f32) } else { value as f32 };
                (held.to_bits().into(), overflows)
            }
            _ => (number.to_f64().to_bits(), false),
        }
    }

    /// Converts a raw sample to the type `target`, as `encode` does. If that is its own type, every
    /// bit is kept.
    pub(crate) fn cast(self, raw: u64, target: Self) -> (u64, bool) {
        if self == target { (raw, false) } else { target.encode(self.decode(raw)) }
    }

    /// Subtracts one raw sample from another. The result is exact for integers, and rounded to this
    /// type for floats.
    pub(crate) fn difference(self, first: u64, second: u64) -> Number {
        match (self.decode(first), self.decode(second)) {
            (Number::Integer(first), Number::Integer(second)) => Number::Integer(first - second),
            (first, second) if self == Self::F32 => {
                Number::Float((first.to_f64() as f32 - second.to_f64() as f32).into())
            }
            (first, second) => Number::Float(first.to_f64() - second.to_f64()),
        }
    }

    /// Returns the mean of two raw samples in the type `target`. It is rounded once, and never
    /// overflows.
    pub(crate) fn midpoint(self, low: u64, high: u64, target: Self) -> u64 {
        if low == high {
            return self.cast(low, target).0;
        }
        let mean = match (self.decode(low), self.decode(high)) {
            (Number::Integer(low), Number::Integer(high)) if !target.is_float() => {
                Number::Integer((low + high + (low + high).signum()) / 2)
            }
            (low, high) => Number::Float(low.to_f64().midpoint(high.to_f64())),
        };
        target.encode(mean).0
    }
}
