//! Minimum and maximum (flat erosion and dilation): the least key of a window, with the keys
//! inverted for a maximum.

use fearless_simd::SimdIntElement;

use super::{Buffers, Reducer, fold::Least, two_valued::TwoValued};
use crate::{
    backend::{
        cpu::{
            padded::{Columns, Padded},
            simd::{InstructionSet, dispatch},
            tiles::{StepOutput, Tile, TileKernel, with_halo},
        },
        engine::Counts,
    },
    graph::step::{Stencil, Step},
    volume::{Extent, KeyOrder, Word, X, Y, Z},
};

pub struct ExtremeKernel<K: Word + SimdIntElement> {
    reducer: Reducer<Least<K>>,
    two_valued: Option<TwoValued>,
    order: KeyOrder<K>,
    inversion: K,
}

impl<K: Word + SimdIntElement> ExtremeKernel<K> {
    pub fn new(
        isa: InstructionSet,
        step: &Step,
        stencil: &Stencil,
        greatest: bool,
        shape: Extent,
    ) -> Self {
        let inversion = if greatest { <K as Word>::MAX } else { K::default() };
        Self {
            reducer: Reducer::new(isa, stencil, step.size, shape),
            two_valued: TwoValued::new(isa, stencil, step.size, shape),
            order: KeyOrder::of(step.input),
            inversion,
        }
    }
}

impl<K: Word + SimdIntElement> TileKernel for ExtremeKernel<K> {
    type Scratch = (Buffers<K>, Option<Buffers<u8>>);

    fn scratch(&self) -> Self::Scratch {
        (self.reducer.buffers(), self.two_valued.as_ref().map(TwoValued::buffers))
    }

    fn compute(
        &self,
        input: Padded,
        tile: Tile,
        (buffers, bits): &mut Self::Scratch,
        output: &StepOutput,
    ) -> Counts {
        let (isa, order, inversion, step) =
            (self.reducer.isa, self.order, self.inversion, input.step);
        let padded = with_halo(tile.extent, step.size);
        let may_exclude = input.may_exclude(tile.origin, padded);
        // An omitted voxel gets the greatest key, and a NaN to propagate the least. For floats both
        // keys decode to NaN, which then marks a window without an answer.
        let (never, fill) = (<K as Word>::MAX, K::truncate(step.raw_fill()));
        let nan_key = if step.omits_nan() { never } else { K::default() };
        let mut keys = |columns: &Columns, y, z, row: &mut [K]| {
            input.row(columns, y, z, fill, row);
            dispatch!(isa, _ => to_keys(order, inversion, nan_key, row));
            if may_exclude {
                input.set_excluded(columns, y, z, never, row);
            }
        };

        let centre_columns = input.columns(tile.origin[X] + step.centre[X], tile.extent[X]);
        let (mut centres, mut masked_out) =
            (vec![K::default(); tile.extent[X]], vec![false; tile.extent[X]]);
        let mut finish = |y, z, least: &mut [K]| {
            output.write(tile, y, z, |row| {
                let row: &mut [K] = bytemuck::cast_slice_mut(row);
                let has_nan = dispatch!(isa, _ => order.write_samples(least, inversion, row));
                if !has_nan && !step.masked() {
                    return;
                }
                let (centre_y, centre_z) =
                    (tile.origin[Y] + y + step.centre[Y], tile.origin[Z] + z + step.centre[Z]);
                input.row(&centre_columns, centre_y, centre_z, fill, &mut centres);
                masked_out.fill(false);
                input.set_excluded(&centre_columns, centre_y, centre_z, true, &mut masked_out);
                for ((sample, &centre), &is_masked_out) in
                    row.iter_mut().zip(&centres).zip(&masked_out)
                {
                    if is_masked_out {
                        *sample = centre;
                    } else if order.is_nan(*sample) {
                        *sample = K::truncate(step.without_answer(centre.into()).0);
                    }
                }
            });
        };
        let packed = self.two_valued.as_ref().zip(bits.as_mut());
        if !packed.is_some_and(|(it, bits)| it.apply(input, tile, &mut keys, bits, &mut finish)) {
            self.reducer.apply(input, tile, &mut keys, buffers, &mut finish);
        }
        Counts::default()
    }
}

#[inline(always)]
fn to_keys<K: Word>(order: KeyOrder<K>, inversion: K, nan_key: K, samples: &mut [K]) {
    for sample in samples {
        *sample = if order.is_nan(*sample) { nan_key } else { order.key(*sample) ^ inversion };
    }
}
