//! Unsigned keys that sort as the samples do, so that rank filters never compare floats.

use std::ops::{BitAnd, BitOr, BitXor, Not, Shr};

use bytemuck::Pod;

use super::SampleType;

/// An unsigned integer as wide as a sample: its raw bits, or its key.
pub trait Word:
    Pod
    + Ord
    + Default
    + Send
    + Sync
    + Into<u64>
    + Not<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shr<usize, Output = Self>
{
    const MAX: Self;

    fn truncate(raw: u64) -> Self;

    /// All ones if the top bit is set, else zero.
    fn spread_top_bit(self) -> Self;

    #[inline(always)]
    fn halved(self) -> Self {
        self >> 1
    }
}

macro_rules! words {
    ($($unsigned:ty: $signed:ty),*) => {$(
        impl Word for $unsigned {
            const MAX: Self = <$unsigned>::MAX;

            #[inline(always)]
            fn truncate(raw: u64) -> Self {
                raw as Self
            }

            #[inline(always)]
            fn spread_top_bit(self) -> Self {
                (self as $signed >> (Self::BITS - 1)) as Self
            }
        }
    )*};
}
words!(u8: i8, u16: i16, u32: i32, u64: i64);

/// Maps the samples of one type to keys and back. Floats sort by IEEE 754's totalOrder, so -0 is
/// below +0.
///
/// For floats the keys 0 and `MAX` are NaNs, so filters can use them to mark invalid voxels.
#[derive(Clone, Copy, Debug)]
pub struct KeyOrder<W> {
    sign: W,
    /// The bits that are inverted in a negative sample: all for floats, none for integers.
    negative_flip: W,
    /// The greatest magnitude that is not NaN.
    infinity: W,
}

impl<W: Word> KeyOrder<W> {
    pub fn of(sample: SampleType) -> Self {
        assert_eq!(size_of::<W>(), sample.bytes());
        let has_sign = sample.is_float() || sample.is_signed_integer();
        Self {
            sign: if has_sign { !W::MAX.halved() } else { W::default() },
            negative_flip: if sample.is_float() { W::MAX } else { W::default() },
            infinity: match sample {
                SampleType::F32 => W::truncate(f32::INFINITY.to_bits().into()),
                SampleType::F64 => W::truncate(f64::INFINITY.to_bits()),
                _ => W::MAX,
            },
        }
    }

    #[inline(always)]
    pub fn key(self, raw: W) -> W {
        raw ^ (self.sign | (raw.spread_top_bit() & self.negative_flip))
    }

    #[inline(always)]
    pub fn raw(self, key: W) -> W {
        key ^ (self.sign | (!key.spread_top_bit() & self.negative_flip))
    }

    /// Turns keys, XORed with `flipped`, back into samples. Returns whether any sample is NaN.
    #[inline(always)]
    pub fn write_samples(self, keys: &[W], flipped: W, samples: &mut [W]) -> bool {
        let mut greatest = W::default();
        for (sample, &key) in samples.iter_mut().zip(keys) {
            *sample = self.raw(key ^ flipped);
            greatest = greatest.max(*sample & W::MAX.halved());
        }
        self.is_nan(greatest)
    }

    #[inline(always)]
    pub fn is_nan(self, raw: W) -> bool {
        size_of::<W>() >= 4 && raw & W::MAX.halved() > self.infinity
    }
}
