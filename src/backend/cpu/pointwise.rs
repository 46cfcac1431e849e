//! The step with no window: an expression, computed term by term over a row at a time.

use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::Saturating;

use super::{
    floats::{Float, RowReader, write_numbers, write_row},
    padded::PaddedRows,
    simd::{Aligned, InstructionSet, dispatch},
    tiles::{Tile, TileKernel, rows},
};
use crate::{
    backend::engine::Counts,
    graph::{
        expression::{Bits, Term},
        operation::Operation,
        step::{Exact, Step},
    },
    volume::{Extent, SampleType, Word, X, Y, Z},
};

/// The rows of a usual expression's terms stay in the level 1 cache.
pub const TILE_SHAPE: Extent = [WIDTH, 128, 1];
const WIDTH: usize = 1024;

/// The working memory of each thread.
pub fn scratch_bytes(step: &Step) -> usize {
    (step.expression().map_or(0, |it| it.terms.len()) + 2) * WIDTH * size_of::<f64>()
}

pub struct PointwiseKernel<F> {
    pub isa: InstructionSet,
    pub terms: usize,
    pub float: PhantomData<F>,
}

impl<F: Float> TileKernel for PointwiseKernel<F> {
    /// Readers for two inputs at once, and a row for each term.
    type Scratch = ([RowReader; 2], Aligned<F>);

    fn scratch(&self) -> Self::Scratch {
        ([(); 2].map(|()| RowReader::new(self.isa, WIDTH)), Aligned::new(self.terms * WIDTH))
    }

    fn compute(&self, tile: &Tile, (readers, results): &mut Self::Scratch) -> Counts {
        let Tile { input: first, origin, extent: [width, ..], .. } = *tile;
        let (isa, step, inputs) = (self.isa, first.step, [&first].into_iter().chain(first.others));
        let inputs = Vec::from_iter(inputs.map(|input| input.rows(origin, width)));
        let terms = &step.expression().expect("the step is pointwise").terms;
        for (term, row) in terms.iter().zip(results.chunks_mut(width)) {
            match term {
                Term::Index(X) => {
                    let positions = &first.maps[X].positions[origin[X]..];
                    row.iter_mut().zip(positions).for_each(|(it, &at)| *it = F::cast(at));
                }
                _ => row.fill(F::cast(term.constant(first.volume).unwrap_or(0.0))),
            }
        }
        let is_exact = step.exact().is_some();
        let compute_row = |(y, z)| {
            let at = [origin[X], origin[Y] + y, origin[Z] + z];
            let exactly = || tile.write(y, z, |row| self.exactly(&inputs, y, z, readers, row));
            if let Some(clipped) = is_exact.then(exactly).flatten() {
                return clipped;
            }
            for (place, term) in terms.iter().enumerate() {
                let (earlier, later) = results.split_at_mut(place * width);
                let row = &mut later[..width];
                match *term {
                    Term::Voxel(value, sample, bits) => {
                        let place = step.inputs.iter().position(|input| *input == value);
                        let source = &inputs[place.expect("it is an input")];
                        if bits == Bits::All {
                            readers[0].read(source, y, z, row);
                            continue;
                        }
                        let raw = readers[0].read_raw(source, y, z);
                        for (x, half) in row.iter_mut().enumerate() {
                            *half = F::cast(bits.of(sample.decode(sample.load(raw, x))));
                        }
                    }
                    Term::Index(axis @ (Y | Z)) => {
                        row.fill(F::cast(first.maps[axis].positions[at[axis]]))
                    }
                    Term::Apply(operation, places) => {
                        let arguments = places.map(|place| &earlier[place * width..][..width]);
                        dispatch!(isa, _ => apply(operation, arguments, row));
                    }
                    _ => {}
                }
            }
            let result = &results[(terms.len() - 1) * width..][..width];
            tile.write(y, z, |row| write_row(isa, result, step.output, row))
        };
        Counts { clipped: rows(tile.extent).map(compute_row).sum(), ..Counts::default() }
    }
}

impl<F: Float> PointwiseKernel<F> {
    /// Fills a row without floats, where floats would round or cost more. Returns how many voxels
    /// were clipped, or `None` if the row is to be computed in floats.
    fn exactly(
        &self,
        inputs: &[PaddedRows],
        y: usize,
        z: usize,
        [reader, second_reader]: &mut [RowReader; 2],
        row: &mut [u8],
    ) -> Option<u64> {
        use SampleType::*;
        let (step, first, second) = (inputs[0].input.step, &inputs[0], &inputs[inputs.len() - 1]);
        let (from, to, subtracts) = (step.input, step.output, step.exact()? == Exact::Subtraction);
        let keeps_type = from == to && (!subtracts || matches!(from, U8 | U16));
        if !keeps_type && !matches!(from, U64 | I64) {
            return None;
        }
        let raw = reader.read_raw(first, y, z);
        let second = subtracts.then(|| second_reader.read_raw(second, y, z));
        Some(match (second, from) {
            (None, _) if keeps_type => {
                row.copy_from_slice(&raw[..row.len()]);
                0
            }
            (Some(second), U8) => dispatch!(self.isa, _ => subtract::<u8>(raw, second, row)),
            (Some(second), U16) => dispatch!(self.isa, _ => subtract::<u16>(raw, second, row)),
            _ => {
                let number =
                    |x| from.difference(from.load(raw, x), second.map_or(0, |it| from.load(it, x)));
                write_numbers((0..first.columns.len()).map(number), to, row)
            }
        })
    }
}

#[inline(always)]
fn apply<F: Float>(operation: Operation, [a, b, c]: [&[F]; 3], row: &mut [F]) {
    // Each operation gets its own loop, so that the loop is vectorised.
    macro_rules! loops {
        ($($name:ident)*) => {
            match operation {
                $(Operation::$name => {
                    for (((result, &a), &b), &c) in row.iter_mut().zip(a).zip(b).zip(c) {
                        *result = Operation::$name.apply(a, b, c);
                    }
                })*
            }
        };
    }
    loops!(Negate Abs Sqrt Exp Log Add Subtract Multiply Divide Power Min Max MultiplyAdd Where
        IsNan Not Less LessOrEqual Equal NotEqual And Or);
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
