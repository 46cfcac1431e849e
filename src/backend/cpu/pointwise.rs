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
        expression::{Bits, Expression, Term},
        operation::Operation,
        step::Exact,
    },
    volume::{Extent, SampleType, Word, X, Y, Z},
};

const WIDEST: usize = 1024;

/// Gives each term a slot, which is a row of the scratch. A slot is used again after its last
/// reader, except where it is filled once for a whole tile.
fn slots_of(terms: &[Term]) -> Vec<usize> {
    let mut last_readers = vec![usize::MAX; terms.len()];
    for (place, term) in terms.iter().enumerate() {
        if let Term::Apply(_, arguments) = term {
            arguments.iter().for_each(|&it| last_readers[it] = place);
        }
    }
    let mut busy_until = Vec::new();
    let take = |(place, term): (usize, &Term)| {
        let varies = matches!(term, Term::Voxel(..) | Term::Index(Y | Z) | Term::Apply(..));
        let free = busy_until.iter().position(|&reader| varies && reader < place);
        let slot = free.unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(slot + 1), 0);
        busy_until[slot] = if varies { last_readers[place] } else { usize::MAX };
        slot
    };
    terms.iter().enumerate().map(take).collect()
}

/// The rows of all slots should stay in the level 1 cache.
pub fn tile_shape(expression: &Expression) -> Extent {
    if expression.terms.len() > 32 { [WIDEST / 4, 512, 1] } else { [WIDEST, 128, 1] }
}

/// The working memory of each thread.
pub fn scratch_bytes(expression: &Expression) -> usize {
    (expression.terms.len() * tile_shape(expression)[X] + 2 * WIDEST) * size_of::<f64>()
}

pub struct PointwiseKernel<F> {
    isa: InstructionSet,
    slots: Vec<usize>,
    width: usize,
    float: PhantomData<F>,
}

impl<F: Float> TileKernel for PointwiseKernel<F> {
    /// Readers for two inputs at once, and the slots.
    type Scratch = ([RowReader; 2], Aligned<F>);

    fn scratch(&self) -> Self::Scratch {
        let slots = self.slots.iter().fold(0, |count, slot| count.max(slot + 1));
        ([(); 2].map(|()| RowReader::new(self.isa, self.width)), Aligned::new(slots * self.width))
    }

    fn compute(&self, tile: &Tile, (readers, results): &mut Self::Scratch) -> Counts {
        let Tile { input: first, origin, extent: [width, ..], .. } = *tile;
        let (isa, step, inputs) = (self.isa, first.step, [&first].into_iter().chain(first.others));
        let inputs = Vec::from_iter(inputs.map(|input| input.rows(origin, width)));
        let terms = &step.expression().expect("the step is pointwise").terms;
        for (term, slot) in terms.iter().zip(&self.slots) {
            let row = &mut results[slot * self.width..][..width];
            match term {
                Term::Index(X) => {
                    let positions = &first.maps[X].positions[origin[X]..];
                    row.iter_mut().zip(positions).for_each(|(it, &at)| *it = F::cast(at));
                }
                _ => term.constant(first.volume).into_iter().for_each(|it| row.fill(F::cast(it))),
            }
        }
        let is_exact = step.exact().is_some();
        // Voxels that need no conversion are read where they lie, and leave their slot unused.
        let mut in_place: Vec<Option<&[F]>> = vec![None; terms.len()];
        let compute_row = |(y, z)| {
            let at = [origin[X], origin[Y] + y, origin[Z] + z];
            let exactly = || tile.write(y, z, |row| self.exactly(&inputs, y, z, readers, row));
            if let Some(clipped) = is_exact.then(exactly).flatten() {
                return clipped;
            }
            dispatch!(isa, _ => for (place, term) in terms.iter().enumerate() {
                let (earlier, later) = results.split_at_mut(self.slots[place] * self.width);
                let (row, later) = later.split_at_mut(self.width);
                let row = &mut row[..width];
                match *term {
                    Term::Voxel(value, sample, bits) => {
                        let input = step.inputs.iter().position(|input| *input == value);
                        let source = &inputs[input.expect("it is an input")];
                        if bits == Bits::All {
                            let stored = source.in_one_piece(y, z).filter(|_| sample == F::TYPE);
                            source.prefetch(y + 1, z);
                            in_place[place] = stored.map(cast_slice);
                            if stored.is_none() {
                                readers[0].read(source, y, z, row);
                            }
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
                        let argument = |place: usize| {
                            let start = self.slots[place] * self.width;
                            in_place[place].unwrap_or_else(|| match start.checked_sub(earlier.len() + self.width) {
                                Some(start) => &later[start..],
                                None => &earlier[start..],
                            })
                        };
                        apply(operation, [argument(places[0]), argument(places[1]), argument(places[2])], row);
                    }
                    _ => {}
                }
            });
            let last = terms.len() - 1;
            let result = in_place[last].unwrap_or(&results[self.slots[last] * self.width..]);
            tile.write(y, z, |row| write_row(isa, result, step.output, row))
        };
        Counts { clipped: rows(tile.extent).map(compute_row).sum(), ..Counts::default() }
    }
}

impl<F: Float> PointwiseKernel<F> {
    pub fn new(isa: InstructionSet, expression: &Expression) -> Self {
        let (slots, width) = (slots_of(&expression.terms), tile_shape(expression)[X]);
        Self { isa, slots, width, float: PhantomData }
    }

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
