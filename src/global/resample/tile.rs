//! Resamples one tile, axis after axis, in buffers that stay in the cache.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::AsPrimitive;

use super::{
    columns::Columns,
    taps::{AxisKernel, Taps},
};
use crate::{
    backend::cpu::{
        floats::{Float, write_row},
        simd::{Aligned, InstructionSet, dispatch},
    },
    global::{convert, widen},
    volume::{Region, SampleType, X, Y, Z, extent_of, voxel_count, with_type},
};

/// The samples of a box. Its planes form a ring: plane `z` is stored at `z % planes`.
#[derive(Clone)]
pub struct Block<'a> {
    pub bytes: &'a [u8],
    pub sample: SampleType,
    pub columns: usize,
    pub rows: Range<usize>,
    pub planes: usize,
}

impl Block<'_> {
    #[inline(always)]
    fn row(&self, y: usize, z: usize) -> &[u8] {
        let length = self.columns * self.sample.bytes();
        &self.bytes[(z % self.planes * self.rows.len() + y - self.rows.start) * length..][..length]
    }
}

/// What the tiles of a slab share.
pub struct Slab<'a, F> {
    pub isa: InstructionSet,
    pub kernels: &'a [AxisKernel; 3],
    /// The axes that are interpolated, in order. With none, voxels are picked.
    pub order: &'a [usize],
    pub input: Block<'a>,
    pub output: SampleType,
    pub region: &'a Region,
    pub columns: &'a Columns<F>,
    /// The taps of each of the slab's rows, and of each of its planes.
    pub taps: [&'a [Taps]; 2],
}

/// The buffers of one thread: two boxes and one row.
pub type Scratch<F> = [Aligned<F>; 3];

impl<F: Float> Slab<'_, F> {
    fn taps(&self, axis: usize, index: usize) -> &Taps {
        &self.taps[axis - Y][index - self.region[axis].start]
    }

    /// Fills the tile's part of each of its planes. Returns how many voxels were clipped.
    pub fn compute(&self, tile: &Region, planes: Vec<&mut [u8]>, scratch: &mut Scratch<F>) -> u64 {
        let (isa, [before, after, spare]) = (self.isa, scratch);
        let rows = planes.into_iter().zip(tile[Z].clone()).flat_map(|(plane, z)| {
            let rows = plane.chunks_mut(tile[X].len() * self.output.bytes());
            rows.zip(tile[Y].clone()).map(move |(row, y)| (y, z, row))
        });
        let Some((&last, earlier)) = self.order.split_last() else {
            return rows.map(|(y, z, into)| self.pick(y, z, cast_slice_mut(spare), into)).sum();
        };
        let mut held = [X, Y, Z].map(|axis| self.kernels[axis].span(&tile[axis]));
        let mut from = self.input.clone();
        for &axis in earlier {
            held[axis] = tile[axis].clone();
            let extent @ [columns, height, planes] = extent_of(&held);
            for (index, into) in after[..voxel_count(extent)].chunks_mut(columns).enumerate() {
                let z = held[Z].start + (index / height + planes - held[Z].start % planes) % planes;
                self.weigh(axis, &from, (held[Y].start + index % height, z), spare, into);
            }
            std::mem::swap(before, after);
            let (bytes, rows) = (cast_slice(before), held[Y].clone());
            from = Block { bytes, sample: F::TYPE, columns, rows, planes };
        }
        let values = &mut after[..tile[X].len()];
        rows.fold(0, |clipped, (y, z, into)| {
            self.weigh(last, &from, (y, z), spare, values);
            clipped + write_row(isa, values, self.output, into)
        })
    }

    /// Computes a row that is resampled along the axis.
    fn weigh(
        &self,
        axis: usize,
        from: &Block,
        (y, z): (usize, usize),
        spare: &mut [F],
        into: &mut [F],
    ) {
        if axis == X {
            widen(self.isa, from.sample, from.row(y, z), spare);
            return self.columns.weigh(spare, into);
        }
        let taps = self.taps(axis, if axis == Y { y } else { z });
        if taps.is_empty() {
            into.fill(F::zero());
        }
        for (number, taps) in taps.chunks(4).enumerate() {
            let mut rows = [(&[][..], F::zero()); 4];
            for (row, &(at, weight)) in rows.iter_mut().zip(taps) {
                *row = (if axis == Y { from.row(at, z) } else { from.row(y, at) }, F::cast(weight));
            }
            dispatch!(self.isa, _ => with_type!(from.sample, T => match taps.len() {
                1 => add::<T, F, 1>(rows, number == 0, into),
                2 => add::<T, F, 2>(rows, number == 0, into),
                3 => add::<T, F, 3>(rows, number == 0, into),
                _ => add::<T, F, 4>(rows, number == 0, into),
            }));
        }
    }

    fn pick(&self, y: usize, z: usize, spare: &mut [u8], into: &mut [u8]) -> u64 {
        let (Some(&(y, _)), Some(&(z, _))) = (self.taps(Y, y).first(), self.taps(Z, z).first())
        else {
            into.fill(0);
            return 0;
        };
        let (sample, row) = (self.input.sample, self.input.row(y, z));
        let picked = &mut spare[..self.region[X].len() * sample.bytes()];
        with_word!(sample, W => self.columns.pick::<W>(cast_slice(row), cast_slice_mut(picked)));
        convert(self.isa, sample, picked, self.output, into)
    }
}

/// Adds the first `N` rows with their weights, to zero if they are the first of all.
#[inline(always)]
fn add<T: Pod + AsPrimitive<f32> + AsPrimitive<f64>, F: Float, const N: usize>(
    rows: [(&[u8], F); 4],
    is_first: bool,
    into: &mut [F],
) {
    let mut typed = [(&[][..], F::zero()); N];
    for (typed, (row, weight)) in typed.iter_mut().zip(rows) {
        *typed = (&cast_slice::<u8, T>(row)[..into.len()], weight);
    }
    for x in 0..into.len() {
        let before = if is_first { F::zero() } else { into[x] };
        into[x] = typed.iter().fold(before, |sum, &(row, weight)| sum + weight * F::cast(row[x]));
    }
}
