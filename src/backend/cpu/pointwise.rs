//! The step with no window: it subtracts a second input, applies a scale and changes the type.

use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::Saturating;

use super::{
    floats::{Float, RowReader, write_numbers, write_row},
    padded::Padded,
    simd::{InstructionSet, dispatch},
    tiles::{StepOutput, Tile, TileKernel, rows},
};
use crate::{
    backend::engine::Counts,
    volume::{Extent, Number, SampleType, Scale, Word, X, Y, Z},
};

pub const TILE_SHAPE: Extent = [2048, 64, 1];

pub struct PointwiseKernel<F> {
    pub isa: InstructionSet,
    pub scale: Option<Scale>,
    pub float: PhantomData<F>,
}

impl<F: Float> TileKernel for PointwiseKernel<F> {
    /// A row of each input.
    type Scratch = [(RowReader, Vec<F>); 2];

    fn scratch(&self) -> Self::Scratch {
        [(); 2].map(|()| (RowReader::new(self.isa, TILE_SHAPE[X]), vec![F::zero(); TILE_SHAPE[X]]))
    }

    fn compute(
        &self,
        input: Padded,
        tile: Tile,
        [(reader, values), (second_reader, second_values)]: &mut Self::Scratch,
        output: &StepOutput,
    ) -> Counts {
        let (from, to, width) = (input.step.input, input.step.output, tile.extent[X]);
        let columns = input.columns(tile.origin[X], width);
        let second = input.second.map(|&second| (second, second.columns(tile.origin[X], width)));
        let values = &mut values[..width];
        let compute_row = |(y, z)| {
            let (input_y, input_z) = (tile.origin[Y] + y, tile.origin[Z] + z);
            if self.scale.is_none() && second.is_none() && from == to {
                let raw = reader.read_raw(input, &columns, input_y, input_z);
                output.write(tile, y, z, |row| row.copy_from_slice(&raw[..row.len()]));
                return 0;
            }
            if let (Some((second, theirs)), None, SampleType::U8 | SampleType::U16) =
                (&second, self.scale, from)
                && from == to
            {
                let first = reader.read_raw(input, &columns, input_y, input_z);
                let second = second_reader.read_raw(*second, theirs, input_y, input_z);
                return output.write(tile, y, z, |row| {
                    dispatch!(self.isa, _ => match from {
                        SampleType::U8 => subtract::<u8>(first, second, row),
                        _ => subtract::<u16>(first, second, row),
                    })
                });
            }
            // No float holds every 64-bit integer.
            if matches!(from, SampleType::U64 | SampleType::I64) {
                let raw = reader.read_raw(input, &columns, input_y, input_z);
                let second = second.as_ref().map(|(second, columns)| {
                    second_reader.read_raw(*second, columns, input_y, input_z)
                });
                let numbers = (0..width).map(|x| {
                    from.difference(from.load(raw, x), second.map_or(0, |raw| from.load(raw, x)))
                });
                if self.scale.is_none() {
                    return output.write(tile, y, z, |row| write_numbers(numbers, to, row));
                }
                let floats = numbers.map(Number::to_f64).map(F::cast);
                values.iter_mut().zip(floats).for_each(|(value, float)| *value = float);
            } else {
                reader.read(input, &columns, input_y, input_z, values);
                if let Some((second, columns)) = &second {
                    second_reader.read(*second, columns, input_y, input_z, second_values);
                    dispatch!(self.isa, _ => for (value, second) in values.iter_mut().zip(&*second_values) {
                        *value -= *second;
                    });
                    if from == SampleType::F32 && F::TYPE != from {
                        values
                            .iter_mut()
                            .for_each(|it| *it = F::cast(Into::<f64>::into(*it) as f32));
                    }
                }
            }
            if let Some(Scale { slope, intercept }) = self.scale {
                let (slope, intercept) = (F::cast(slope), F::cast(intercept));
                dispatch!(self.isa, _ => for value in values.iter_mut() {
                    *value = value.mul_add(slope, intercept);
                });
            }
            output.write(tile, y, z, |row| write_row(self.isa, values, to, row))
        };
        Counts { clipped: rows(tile.extent).map(compute_row).sum(), ..Counts::default() }
    }
}

/// Unsigned samples that keep their type need no floats. Returns how many were clipped.
#[inline(always)]
fn subtract<T: Word + Saturating>(first: &[u8], second: &[u8], row: &mut [u8]) -> u64 {
    let (pairs, mut clipped) = (cast_slice::<u8, T>(first).iter().zip(cast_slice(second)), 0u16);
    for (sample, (&first, &second)) in cast_slice_mut::<u8, T>(row).iter_mut().zip(pairs) {
        *sample = first.saturating_sub(second);
        clipped += u16::from(first < second);
    }
    clipped.into()
}
