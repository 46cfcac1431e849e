//! The inner loops for a window of [`Chords`]. They take the input one y at a time.

use fearless_simd::prelude::*;

use super::fold::Fold;
use crate::{
    backend::cpu::simd::{InstructionSet, LINE, dispatch},
    graph::chords::{Chords, Round, Total},
};

/// The loops may read and write this far past the end of a row.
pub const OVERRUN_BYTES: usize = 2 * LINE;

/// How many chords fit the level 1 cache together.
pub fn held_chords(row_bytes: usize) -> usize {
    const TABLE_BYTES: usize = 28 << 10;
    (TABLE_BYTES / row_bytes).max(8)
}

/// Totals whose terms are offsets into a buffer.
struct Totals {
    totals: Vec<Total<u32>>,
    greatest_offset: usize,
}

impl Totals {
    fn new<T>(totals: Vec<Total<T>>, offset: impl Fn(T) -> usize) -> Self {
        let locate = |Total { continues, terms, targets }: Total<T>| {
            let terms = terms.into_iter().map(|term| offset(term) as u32).collect();
            Total { continues, terms, targets }
        };
        let totals: Vec<Total<u32>> = totals.into_iter().map(locate).collect();
        let greatest = totals.iter().flat_map(|total| &total.terms).max();
        Self { greatest_offset: greatest.map_or(0, |&offset| offset as usize), totals }
    }
}

/// The chords and the sections of each round, as offsets into rows that lie `row_pitch` apart.
fn locate(chords: &Chords, held: usize, row_pitch: usize) -> Vec<[Totals; 2]> {
    let locate = |Round { chords, sections }| {
        let sections = Totals::new(sections, |(chord, x)| chord * row_pitch + x);
        [Totals::new(chords, |z| z * row_pitch), sections]
    };
    chords.rounds(held).into_iter().map(locate).collect()
}

pub struct ChordRounds<O: Fold> {
    rounds: Vec<[Totals; 2]>,
    weight: O::Element,
    /// Where each chord of a round lies in the table.
    table_rows: Vec<usize>,
}

impl<O: Fold> ChordRounds<O> {
    pub fn new(chords: &Chords, row_pitch: usize) -> Self {
        let held = held_chords(row_pitch * size_of::<O::Element>()).min(chords.count());
        Self {
            rounds: locate(chords, held, row_pitch),
            weight: O::weight(chords.weight),
            table_rows: (0..held).map(|chord| chord * row_pitch).collect(),
        }
    }

    /// Folds one y of the input into the outputs whose windows hold it. `input` has a row for each
    /// plane of the window. The output that has this input in row `y` of its window lies at
    /// `waiting[places[y]]`.
    pub fn take_row(
        &self,
        isa: InstructionSet,
        input: &[O::Element],
        [padded_width, width]: [usize; 2],
        table: &mut [O::Element],
        waiting: &mut [O::Element],
        places: &[usize],
    ) {
        dispatch!(isa, simd => for [chords, sections] in &self.rounds {
            self.row::<_, false>(simd, chords, input, padded_width, table, &self.table_rows);
            self.row::<_, true>(simd, sections, table, width, waiting, places);
        });
    }

    #[inline(always)]
    fn row<S: Simd, const SECTIONS: bool>(
        &self,
        simd: S,
        totals: &Totals,
        source: &[O::Element],
        width: usize,
        target: &mut [O::Element],
        places: &[usize],
    ) {
        let (lanes, mut x) = (O::Vector::<S>::LEN, 0);
        while x + 6 * lanes < width {
            self.strip::<S, SECTIONS, 8>(simd, totals, &source[x..], &mut target[x..], places);
            x += 8 * lanes;
        }
        while x < width {
            self.strip::<S, SECTIONS, 2>(simd, totals, &source[x..], &mut target[x..], places);
            x += 2 * lanes;
        }
    }

    /// A chord multiplies its terms by the weight, and overwrites its targets. A section is merged
    /// into its targets.
    #[inline(always)]
    fn strip<S: Simd, const SECTIONS: bool, const N: usize>(
        &self,
        simd: S,
        totals: &Totals,
        source: &[O::Element],
        target: &mut [O::Element],
        places: &[usize],
    ) {
        let (lanes, weight) = (O::Vector::<S>::LEN, O::Vector::<S>::splat(simd, self.weight));
        let source = &source[..totals.greatest_offset + N * lanes];
        let empty = [O::Vector::<S>::splat(simd, O::identity()); N];
        let mut sums = empty;
        for total in &totals.totals {
            if !total.continues {
                sums = empty;
            }
            for &offset in &total.terms {
                let offset = offset as usize;
                // SAFETY: `source` was cut to reach N vectors past the greatest offset.
                let values = unsafe { source.get_unchecked(offset..offset + N * lanes) };
                for (index, sum) in sums.iter_mut().enumerate() {
                    let value = O::Vector::<S>::from_slice(simd, &values[index * lanes..][..lanes]);
                    *sum = match SECTIONS {
                        true => O::merge::<S>(*sum, value),
                        false => O::add(*sum, value, weight),
                    };
                }
            }
            for &row in &total.targets {
                let row = &mut target[places[row]..][..N * lanes];
                for (index, &sum) in sums.iter().enumerate() {
                    let place = &mut row[index * lanes..][..lanes];
                    match SECTIONS {
                        true => O::merge::<S>(O::Vector::<S>::from_slice(simd, place), sum),
                        false => sum,
                    }
                    .store_slice(place);
                }
            }
        }
    }
}
