//! Converts rows of samples to and from the float type that sums are computed in.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::SimdFloatElement;
use num_traits::AsPrimitive;

use super::{
    padded::PaddedRows,
    simd::{InstructionSet, dispatch},
};
use crate::{
    graph::border::Border,
    volume::{Number, SampleType, Word},
};

pub trait Float: SimdFloatElement + Pod + num_traits::Float + rustfft::FftNum + Into<f64> {
    const TYPE: SampleType;

    fn cast<T: AsPrimitive<f32> + AsPrimitive<f64>>(value: T) -> Self;

    /// Converts a whole number that fits in `W`. Adding a magic number (1.5 times a power of two)
    /// moves it into the low bits of the mantissa; unlike `as`, that vectorises.
    fn to_word<W: Word>(self) -> W;
}

impl Float for f32 {
    const TYPE: SampleType = SampleType::F32;

    #[inline(always)]
    fn cast<T: AsPrimitive<f32> + AsPrimitive<f64>>(value: T) -> Self {
        value.as_()
    }

    #[inline(always)]
    fn to_word<W: Word>(self) -> W {
        const MAGIC: f32 = (3 << 22) as f32;
        if size_of::<W>() > 2 {
            f64::from(self).to_word()
        } else {
            W::truncate((self + MAGIC).to_bits().into())
        }
    }
}

impl Float for f64 {
    const TYPE: SampleType = SampleType::F64;

    #[inline(always)]
    fn cast<T: AsPrimitive<f32> + AsPrimitive<f64>>(value: T) -> Self {
        value.as_()
    }

    #[inline(always)]
    fn to_word<W: Word>(self) -> W {
        const MAGIC: f64 = (3u64 << 51) as f64;
        W::truncate((self + MAGIC).to_bits())
    }
}

/// Reads rows of a padded block as floats.
pub struct RowReader {
    isa: InstructionSet,
    raw: Vec<u64>,
}

impl RowReader {
    pub fn new(isa: InstructionSet, width: usize) -> Self {
        Self { isa, raw: vec![0; width] }
    }

    pub fn read<F: Float>(&mut self, source: &PaddedRows, y: usize, z: usize, into: &mut [F]) {
        let (input, into) = (&source.input, &mut into[..source.columns.len()]);
        if input.sample == F::TYPE {
            match size_of::<F>() {
                4 => source.read(y, z, 0u32, cast_slice_mut(into)),
                _ => source.read(y, z, 0u64, cast_slice_mut(into)),
            }
        } else {
            let (isa, raw) = (self.isa, self.read_raw(source, y, z));
            dispatch!(isa, _ => match input.sample {
                SampleType::U8 => widen::<u8, F>(raw, into),
                SampleType::I8 => widen::<i8, F>(raw, into),
                SampleType::U16 => widen::<u16, F>(raw, into),
                SampleType::I16 => widen::<i16, F>(raw, into),
                SampleType::U32 => widen::<u32, F>(raw, into),
                SampleType::I32 => widen::<i32, F>(raw, into),
                SampleType::U64 => widen::<u64, F>(raw, into),
                SampleType::I64 => widen::<i64, F>(raw, into),
                SampleType::F32 => widen::<f32, F>(raw, into),
                SampleType::F64 => widen::<f64, F>(raw, into),
            });
        }
        if input.step.border == Border::Constant {
            source.set_outside(y, z, F::cast(input.step.fill.to_f64()), into);
        }
    }

    /// The raw samples of a row.
    pub fn read_raw<'a>(&'a mut self, source: &PaddedRows<'a>, y: usize, z: usize) -> &'a [u8] {
        source.in_one_piece(y, z).unwrap_or_else(|| {
            source.read_any_width(y, z, &mut self.raw);
            cast_slice(&self.raw)
        })
    }
}

#[inline(always)]
fn widen<T: Pod + AsPrimitive<f32> + AsPrimitive<f64>, F: Float>(raw: &[u8], into: &mut [F]) {
    for (value, &sample) in into.iter_mut().zip(cast_slice::<u8, T>(raw)) {
        *value = F::cast(sample);
    }
}

/// Fills a row of `sample`s as `SampleType::encode` would. Returns how many were clipped.
pub fn write_row<F: Float>(
    isa: InstructionSet,
    values: &[F],
    sample: SampleType,
    row: &mut [u8],
) -> u64 {
    let values = &values[..row.len() / sample.bytes()];
    match sample {
        SampleType::U8 | SampleType::I8 => {
            dispatch!(isa, _ => round::<F, u8>(values, sample, row))
        }
        SampleType::U16 | SampleType::I16 => {
            dispatch!(isa, _ => round::<F, u16>(values, sample, cast_slice_mut(row)))
        }
        SampleType::U32 | SampleType::I32 if F::TYPE == SampleType::F64 => {
            dispatch!(isa, _ => round::<F, u32>(values, sample, cast_slice_mut(row)))
        }
        _ if sample == F::TYPE => dispatch!(isa, _ => {
            for (sample, &value) in cast_slice_mut::<u8, F>(row).iter_mut().zip(values) {
                *sample = if value.is_nan() { F::nan() } else { value };
            }
            0
        }),
        SampleType::F32 => dispatch!(isa, _ => {
            let mut clipped = 0u32;
            for (sample, &value) in cast_slice_mut::<u8, f32>(row).iter_mut().zip(values) {
                let held = Into::<f64>::into(value) as f32;
                let overflows = held.is_infinite() & value.is_finite();
                *sample = if held.is_nan() { f32::NAN } else if overflows { f32::MAX.copysign(held) } else { held };
                clipped += u32::from(overflows);
            }
            clipped.into()
        }),
        _ => write_numbers(values.iter().map(|&value| Number::Float(value.into())), sample, row),
    }
}

pub fn write_numbers(
    numbers: impl Iterator<Item = Number>,
    sample: SampleType,
    row: &mut [u8],
) -> u64 {
    let mut clipped = 0;
    for (x, number) in numbers.enumerate() {
        let (raw, was_clipped) = sample.encode(number);
        sample.store(row, x, raw);
        clipped += u64::from(was_clipped);
    }
    clipped
}

#[inline(always)]
fn round<F: Float, W: Word>(values: &[F], sample: SampleType, row: &mut [W]) -> u64 {
    let (least, greatest) = sample.integer_range().expect("only integers are rounded");
    let (least, greatest) = (F::cast(least as i64), F::cast(greatest as i64));
    let mut clipped = 0u32;
    for (sample, &value) in row.iter_mut().zip(values) {
        let whole = value.round();
        let held = if whole < least {
            least
        } else if whole > greatest {
            greatest
        } else {
            whole
        };
        clipped += u32::from(held != whole);
        *sample = if held.is_nan() { F::zero() } else { held }.to_word();
    }
    clipped.into()
}
