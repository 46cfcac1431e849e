//! The inner loop of sums and extremes: folds weighted taps into two rows of outputs at once.

use std::marker::PhantomData;

use bytemuck::Pod;
use fearless_simd::{SimdIntElement, prelude::*};

use crate::{
    backend::cpu::{
        floats::Float,
        simd::{InstructionSet, dispatch},
    },
    graph::weights::{Weights, is_tap},
    volume::{Word, X, Y, Z},
};

/// How the voxels of a window are combined.
pub trait Fold: Send + Sync + 'static {
    type Element: Pod + Send + Sync;
    type Vector<S: Simd>: SimdBase<S, Element = Self::Element>;

    fn identity() -> Self::Element;

    fn merge<S: Simd>(a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;

    /// Converts a weight. Only a sum uses weights.
    fn weight(_weight: f64) -> Self::Element {
        Self::identity()
    }

    #[inline(always)]
    fn add<S: Simd>(
        total: Vector<Self, S>,
        value: Vector<Self, S>,
        _weight: Vector<Self, S>,
    ) -> Vector<Self, S> {
        Self::merge::<S>(total, value)
    }
}

type Vector<O, S> = <O as Fold>::Vector<S>;

pub struct WeightedSum<F>(PhantomData<F>);

impl<F: Float> Fold for WeightedSum<F> {
    type Element = F;
    type Vector<S: Simd> = F::Native<S>;

    #[inline(always)]
    fn identity() -> F {
        F::zero()
    }

    fn weight(weight: f64) -> F {
        F::cast(weight)
    }

    #[inline(always)]
    fn add<S: Simd>(
        total: F::Native<S>,
        value: F::Native<S>,
        weight: F::Native<S>,
    ) -> F::Native<S> {
        value.mul_add(weight, total)
    }

    #[inline(always)]
    fn merge<S: Simd>(a: F::Native<S>, b: F::Native<S>) -> F::Native<S> {
        a + b
    }
}

pub struct Least<K>(PhantomData<K>);

impl<K: Word + SimdIntElement> Fold for Least<K> {
    type Element = K;
    type Vector<S: Simd> = K::Native<S>;

    #[inline(always)]
    fn identity() -> K {
        <K as Word>::MAX
    }

    #[inline(always)]
    fn merge<S: Simd>(a: K::Native<S>, b: K::Native<S>) -> K::Native<S> {
        a.min(b)
    }
}

/// The minimum of each bit on its own, which is an AND.
pub struct AllBits;

impl Fold for AllBits {
    type Element = u8;
    type Vector<S: Simd> = S::u8s;

    #[inline(always)]
    fn identity() -> u8 {
        u8::MAX
    }

    #[inline(always)]
    fn merge<S: Simd>(a: S::u8s, b: S::u8s) -> S::u8s {
        a & b
    }
}

/// One input vector, with its weights for two neighbouring output rows.
struct Tap<E> {
    offset: usize,
    weights: [E; 2],
}

enum Instruction<E> {
    /// Taps, and which of the two rows use them. Zero weights are skipped, as 0 times NaN is NaN.
    Add([bool; 2], Vec<Tap<E>>),
    /// Blocked summation: partial sums for each row and plane keep the rounding error small.
    EndRow,
    EndPlane,
}

/// A stencil laid out for buffers of fixed pitches. Both rows take their taps in the same order, so
/// a result's rounding does not depend on where its tile starts.
pub struct Taps<O: Fold> {
    instructions: Vec<Instruction<O::Element>>,
    row_pitch: usize,
    greatest_offset: usize,
}

/// The rows to compute. Both buffers must have room for whole vectors and an even number of rows.
#[derive(Clone, Copy)]
pub struct Rows {
    pub width: usize,
    pub count: usize,
    pub target_pitch: usize,
}

impl<O: Fold> Taps<O> {
    pub fn new(weights: &Weights, row_pitch: usize, plane_pitch: usize) -> Self {
        const LONGEST_SUM: usize = 128;
        let size = weights.size;
        let has_long_planes = size[X] > 1 && size[Y] > 1 && size[X] * size[Y] > LONGEST_SUM;
        let (mut instructions, mut greatest_offset) = (Vec::new(), 0);
        for z in 0..size[Z] {
            for y in 0..=size[Y] {
                for x in 0..size[X] {
                    let weight = |y: usize| if y < size[Y] { weights.at([x, y, z]) } else { 0.0 };
                    let pair = [weight(y), weight(y.wrapping_sub(1))];
                    let used = pair.map(is_tap);
                    let tap = Tap {
                        offset: z * plane_pitch + y * row_pitch + x,
                        weights: pair.map(O::weight),
                    };
                    greatest_offset = greatest_offset.max(tap.offset);
                    match instructions.last_mut() {
                        _ if used == [false; 2] => {}
                        Some(Instruction::Add(rows, taps)) if *rows == used => taps.push(tap),
                        _ => instructions.push(Instruction::Add(used, vec![tap])),
                    }
                }
                instructions.extend(has_long_planes.then_some(Instruction::EndRow));
            }
            instructions.extend(
                (size[Z] > 1 && weights.values.len() > LONGEST_SUM || has_long_planes)
                    .then_some(Instruction::EndPlane),
            );
        }
        Self { instructions, row_pitch, greatest_offset }
    }

    /// Taps at any offsets, each with its weight. The two rows share no loads.
    pub fn scattered(taps: &[(usize, f64)], row_pitch: usize) -> Self {
        let of_row = |row: usize| {
            let tap = |&(offset, weight): &(usize, f64)| Tap {
                offset: offset + row * row_pitch,
                weights: [O::weight(weight); 2],
            };
            Instruction::Add([row == 0, row == 1], taps.iter().map(tap).collect())
        };
        let greatest_offset = row_pitch + taps.iter().fold(0, |most, tap| tap.0.max(most));
        Self { instructions: vec![of_row(0), of_row(1)], row_pitch, greatest_offset }
    }

    pub fn apply(
        &self,
        isa: InstructionSet,
        from: &[O::Element],
        to: &mut [O::Element],
        rows: Rows,
    ) {
        dispatch!(isa, simd => self.apply_with(simd, from, to, rows));
    }

    #[inline(always)]
    fn apply_with<S: Simd>(&self, simd: S, from: &[O::Element], to: &mut [O::Element], rows: Rows) {
        let (lanes, mut x) = (O::Vector::<S>::LEN, 0);
        // Work down narrow strips, so that the rows under the window stay in the level 1 cache.
        while x + 3 * lanes < rows.width {
            self.strip::<S, 4>(simd, &from[x..], &mut to[x..], rows);
            x += 4 * lanes;
        }
        while x < rows.width {
            self.strip::<S, 1>(simd, &from[x..], &mut to[x..], rows);
            x += lanes;
        }
    }

    #[inline(always)]
    fn strip<S: Simd, const N: usize>(
        &self,
        simd: S,
        source: &[O::Element],
        target: &mut [O::Element],
        rows: Rows,
    ) {
        let lanes = O::Vector::<S>::LEN;
        let empty = [[O::Vector::<S>::splat(simd, O::identity()); N]; 2];
        let in_parts = matches!(self.instructions.last(), Some(Instruction::EndPlane));
        for y in (0..rows.count).step_by(2) {
            let source = &source[y * self.row_pitch..][..self.greatest_offset + N * lanes];
            let mut sums = empty;
            if in_parts {
                let (mut plane, mut total) = (empty, empty);
                for instruction in &self.instructions {
                    match instruction {
                        Instruction::Add(used, taps) => {
                            Self::add(simd, source, *used, taps, &mut sums)
                        }
                        Instruction::EndRow => Self::drain(&mut sums, &mut plane, empty),
                        Instruction::EndPlane => {
                            Self::drain(&mut sums, &mut plane, empty);
                            Self::drain(&mut plane, &mut total, empty);
                        }
                    }
                }
                sums = total;
            } else {
                for instruction in &self.instructions {
                    if let Instruction::Add(used, taps) = instruction {
                        Self::add(simd, source, *used, taps, &mut sums);
                    }
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                let target = &mut target[(y + row) * rows.target_pitch..][..N * lanes];
                for (index, sum) in sums.iter().enumerate() {
                    sum.store_slice(&mut target[index * lanes..][..lanes]);
                }
            }
        }
    }

    #[inline(always)]
    fn add<S: Simd, const N: usize>(
        simd: S,
        source: &[O::Element],
        used: [bool; 2],
        taps: &[Tap<O::Element>],
        sums: &mut Sums<O, S, N>,
    ) {
        match used {
            [true, true] => Self::add_to::<S, N, true, true>(simd, source, taps, sums),
            [true, false] => Self::add_to::<S, N, true, false>(simd, source, taps, sums),
            _ => Self::add_to::<S, N, false, true>(simd, source, taps, sums),
        }
    }

    #[inline(always)]
    fn add_to<S: Simd, const N: usize, const FIRST: bool, const SECOND: bool>(
        simd: S,
        source: &[O::Element],
        taps: &[Tap<O::Element>],
        sums: &mut Sums<O, S, N>,
    ) {
        let lanes = O::Vector::<S>::LEN;
        for tap in taps {
            // SAFETY: `strip` cut `source` to reach N vectors past the greatest offset.
            let values = unsafe { source.get_unchecked(tap.offset..tap.offset + N * lanes) };
            for index in 0..N {
                let value = O::Vector::<S>::from_slice(simd, &values[index * lanes..][..lanes]);
                if FIRST {
                    sums[0][index] =
                        O::add(sums[0][index], value, O::Vector::<S>::splat(simd, tap.weights[0]));
                }
                if SECOND {
                    sums[1][index] =
                        O::add(sums[1][index], value, O::Vector::<S>::splat(simd, tap.weights[1]));
                }
            }
        }
    }

    #[inline(always)]
    fn drain<S: Simd, const N: usize>(
        part: &mut Sums<O, S, N>,
        whole: &mut Sums<O, S, N>,
        empty: Sums<O, S, N>,
    ) {
        for row in 0..2 {
            for index in 0..N {
                whole[row][index] = O::merge::<S>(whole[row][index], part[row][index]);
            }
        }
        *part = empty;
    }
}

type Sums<O, S, const N: usize> = [[Vector<O, S>; N]; 2];
