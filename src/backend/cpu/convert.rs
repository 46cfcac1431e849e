//! The step that changes the type of samples, and applies a scale.

use std::marker::PhantomData;

use super::{
    floats::{Float, RowReader, write_numbers, write_row},
    padded::Padded,
    simd::{Level, dispatch},
    tiles::{Output, Tile, TileKernel, rows},
};
use crate::{
    backend::engine::Counts,
    volume::{Extent, SampleType, Scale, X, Y, Z},
};

pub const TILE_SHAPE: Extent = [2048, 64, 1];

pub struct ConvertKernel<F> {
    pub level: Level,
    pub scale: Option<Scale>,
    pub float: PhantomData<F>,
}

impl<F: Float> TileKernel for ConvertKernel<F> {
    type Scratch = (RowReader, Vec<F>);

    fn scratch(&self) -> Self::Scratch {
        (RowReader::new(self.level, TILE_SHAPE[X]), vec![F::zero(); TILE_SHAPE[X]])
    }

    fn compute(
        &self,
        input: Padded,
        tile: Tile,
        (reader, values): &mut Self::Scratch,
        output: &Output,
    ) -> Counts {
        let (from, to) = (input.step.input, input.step.output);
        let columns = input.columns(tile.origin[X], tile.extent[X]);
        let values = &mut values[..tile.extent[X]];
        let convert_row = |(y, z)| {
            let (input_y, input_z) = (tile.origin[Y] + y, tile.origin[Z] + z);
            // No float holds every 64-bit integer.
            if self.scale.is_none() && matches!(from, SampleType::U64 | SampleType::I64) {
                let raw = reader.read_raw(input, &columns, input_y, input_z);
                let numbers = (0..tile.extent[X]).map(|x| from.decode(from.load(raw, x)));
                return output.write(tile, y, z, |row| write_numbers(numbers, to, row));
            }
            reader.read(input, &columns, input_y, input_z, values);
            if let Some(Scale { slope, intercept }) = self.scale {
                let (slope, intercept) = (F::cast(slope), F::cast(intercept));
                dispatch!(self.level, _ => for value in values.iter_mut() {
                    *value = value.mul_add(slope, intercept);
                });
            }
            output.write(tile, y, z, |row| write_row(self.level, values, to, row))
        };
        Counts { clipped: rows(tile.extent).map(convert_row).sum(), ..Counts::default() }
    }
}
