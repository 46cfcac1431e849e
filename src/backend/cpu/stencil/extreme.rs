//! Minimum and maximum (flat erosion and dilation): the least key of a window, with the keys
//! inverted for a maximum.

use fearless_simd::SimdIntElement;

use super::{Buffers, Reducer, fold::Least, two_valued::TwoValued};
use crate::{
    backend::{
        cpu::{
            padded::{Centres, PaddedRows},
            simd::{InstructionSet, dispatch},
            tiles::{Tile, TileKernel},
        },
        engine::Counts,
    },
    graph::step::{Stencil, Step, Work},
    volume::{Extent, KeyOrder, Word},
};

pub struct ExtremeKernel<K: Word + SimdIntElement> {
    reducer: Reducer<Least<K>>,
    two_valued: Option<TwoValued>,
    order: KeyOrder<K>,
    inversion: K,
}

impl<K: Word + SimdIntElement> ExtremeKernel<K> {
    pub fn new(isa: InstructionSet, step: &Step, stencil: &Stencil, shape: Extent) -> Self {
        let is_maximum = matches!(step.work, Work::Extreme { greatest: true, .. });
        let inversion = if is_maximum { <K as Word>::MAX } else { K::default() };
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

    fn compute(&self, tile: &Tile, (buffers, bits): &mut Self::Scratch) -> Counts {
        let (isa, order, inversion) = (self.reducer.isa, self.order, self.inversion);
        let (step, may_exclude) = (tile.input.step, tile.may_exclude());
        // An omitted voxel gets the greatest key, and a NaN to propagate the least. For floats both
        // keys decode to NaN, which then marks a window without an answer.
        let (never, fill) = (<K as Word>::MAX, K::truncate(step.raw_fill()));
        let nan_key = if step.omits_nan() { never } else { K::default() };
        let mut keys = |source: &PaddedRows, y, z, row: &mut [K]| {
            source.read(y, z, fill, row);
            dispatch!(isa, _ => to_keys(order, inversion, nan_key, row));
            if may_exclude {
                source.set_excluded(y, z, never, row);
            }
        };

        let mut centres = Centres::new(tile);
        let mut finish = |y, z, least: &mut [K]| {
            tile.write(y, z, |row| {
                let row: &mut [K] = bytemuck::cast_slice_mut(row);
                let has_nan = dispatch!(isa, _ => order.write_samples(least, inversion, row));
                if has_nan || step.masked() {
                    centres.read(y, z);
                    centres.fall_back(row, |_, sample| order.is_nan(sample));
                }
            });
        };
        let packed = self.two_valued.as_ref().zip(bits.as_mut());
        if !packed.is_some_and(|(it, bits)| it.apply(tile, &mut keys, bits, &mut finish)) {
            self.reducer.apply(tile, &mut keys, buffers, &mut finish);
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
