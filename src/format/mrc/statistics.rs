//! The minimum, maximum, mean and standard deviation that an MRC header records.

use crate::volume::{
    SampleType::{self, *},
    finite_range,
};

/// The standard's way to say that the statistics are unknown.
pub const UNKNOWN_STATISTICS: [f64; 4] = [0.0, -1.0, -2.0, -1.0];

/// The sums are kept as integers, so they do not depend on the order in which the voxels come.
pub struct Statistics {
    least: f64,
    greatest: f64,
    /// The count, sum and sum of squares of the significands, for each exponent of an f32.
    moments: Vec<[i128; 3]>,
}

impl Statistics {
    /// The exponent at which the last bit of a significand is worth 1. Integers are summed there.
    const UNIT_EXPONENT: usize = 150;

    pub fn new() -> Self {
        Self { least: f64::INFINITY, greatest: f64::NEG_INFINITY, moments: vec![[0; 3]; 256] }
    }

    pub fn of(bytes: &[u8], sample: SampleType) -> Self {
        let pairs = bytes.as_chunks().0.iter().copied();
        let mut found = match sample {
            U8 => Self::of_integers(bytes.iter().map(|&it| it.into())),
            I8 => Self::of_integers(bytes.iter().map(|&it| (it as i8).into())),
            U16 => Self::of_integers(pairs.map(|it| u16::from_ne_bytes(it).into())),
            I16 => Self::of_integers(pairs.map(|it| i16::from_ne_bytes(it).into())),
            _ => Self::of_floats(bytes.as_chunks().0.iter().map(|it| f32::from_ne_bytes(*it))),
        };
        if let Some(range) = finite_range(bytes, sample) {
            [found.least, found.greatest] = range;
        }
        found
    }

    /// The values must be few enough for their sums to fit 64 bits, as those of one piece are.
    fn of_integers(values: impl ExactSizeIterator<Item = i32>) -> Self {
        let (count, mut sum, mut squares) = (values.len() as i64, 0, 0);
        for value in values {
            sum += i64::from(value);
            squares += i64::from(value) * i64::from(value);
        }
        let mut found = Self::new();
        found.moments[Self::UNIT_EXPONENT] = [count, sum, squares].map(i128::from);
        found
    }

    fn of_floats(values: impl Iterator<Item = f32>) -> Self {
        let mut found = Self::new();
        for value in values {
            let exponent = (value.to_bits() >> 23 & 0xff) as usize;
            let size = i64::from(value.to_bits() & 0x7f_ffff) | i64::from(exponent > 0) << 23;
            // Denormal numbers have the scale of the exponent 1.
            let [count, sum, squares] = &mut found.moments[exponent.max(1)];
            *count += 1;
            *sum += i128::from(if value.is_sign_negative() { -size } else { size });
            *squares += i128::from(size * size);
        }
        found
    }

    pub fn merge(mut self, other: Self) -> Self {
        (self.least, self.greatest) =
            (self.least.min(other.least), self.greatest.max(other.greatest));
        let pairs = self.moments.iter_mut().flatten().zip(other.moments.iter().flatten());
        pairs.for_each(|(own, other)| *own += other);
        self
    }

    /// The minimum, maximum, mean and standard deviation. NaN and infinity leave them unknown.
    pub fn summary(&self) -> [f64; 4] {
        if self.moments[0xff][0] > 0 {
            return UNKNOWN_STATISTICS;
        }
        // Each exponent's count, mean and sum of squared deviations. Taking the whole part of the
        // mean out in integers avoids cancellation.
        let used = self.moments.iter().enumerate().filter(|(_, [count, ..])| *count > 0);
        let groups = used.map(|(exponent, &[count, sum, squares])| {
            let scale = 2_f64.powi(exponent as i32 - Self::UNIT_EXPONENT as i32);
            let (whole, rest) = (sum / count, sum % count);
            let (centred, count) = ((squares - whole * (sum + rest)) as f64, count as f64);
            let deviations = centred - (rest * rest) as f64 / count;
            (count, sum as f64 / count * scale, deviations * scale * scale)
        });
        let count: f64 = groups.clone().map(|(count, ..)| count).sum();
        let mean = groups.clone().map(|(count, mean, _)| count * mean).sum::<f64>() / count;
        let deviations: f64 =
            groups.map(|(count, own, within)| within + count * (own - mean).powi(2)).sum();
        [self.least, self.greatest, mean + 0.0, (deviations / count).sqrt()]
    }
}
