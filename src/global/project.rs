//! One value for each line along an axis, or for each voxel over time.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::AsPrimitive;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{buffer, convert, lack_of_memory};
use crate::{
    backend::cpu::{
        floats::write_row,
        simd::{InstructionSet, dispatch},
    },
    error::Result,
    graph::global::{GlobalOp, Upstream, Wanted},
    plan::{boxes, within},
    volume::{
        Extent, KeyOrder, Region, SampleType, Sink, Word, X, Y, Z, extent_of, voxel_count,
        with_type,
    },
};

/// The most cells that a thread takes at once.
const RUN: usize = 512;

/// What the voxels along an axis become.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Reduction {
    /// The greatest.
    Max,
    /// The least.
    Min,
    /// Their mean.
    Mean,
    /// Their sum.
    Sum,
}

#[derive(Clone, Debug)]
pub enum Along {
    Axis(usize),
    /// For each result, the volumes that go into it, in order. A result has the number of its first
    /// volume.
    Time(Vec<Vec<usize>>),
}

#[derive(Debug)]
pub struct Project {
    pub input: Extent,
    pub along: Along,
    pub by: Reduction,
    pub omits_nan: bool,
}

impl Project {
    fn axis(&self) -> Option<usize> {
        if let Along::Axis(axis) = self.along { Some(axis) } else { None }
    }

    /// The volumes to stream for some results, each with its result's place among them. They ascend
    /// if the order within each result allows it, so that a pipe is read once.
    fn streamed(&self, results: &[usize]) -> Vec<(usize, usize)> {
        let lists: Vec<_> = results.iter().map(|&it| self.input_volumes(it)).collect();
        let placed =
            lists.iter().zip(0..).flat_map(|(list, at)| list.iter().map(move |&it| (it, at)));
        let mut placed: Vec<_> = placed.collect();
        if results.is_sorted() && lists.iter().all(|list| list.is_sorted()) {
            placed.sort_unstable();
        }
        placed
    }
}

impl GlobalOp for Project {
    fn name(&self) -> &'static str {
        "project"
    }

    fn needs_source(&self) -> bool {
        false
    }

    fn input_region(&self, region: &Region) -> Region {
        let is_along = |axis| self.axis() == Some(axis);
        [X, Y, Z]
            .map(|axis| if is_along(axis) { 0..self.input[axis] } else { region[axis].clone() })
    }

    fn input_volumes(&self, volume: usize) -> Vec<usize> {
        let Along::Time(lists) = &self.along else { return vec![volume] };
        lists.iter().find(|list| list[0] == volume).expect("it is the number of a result").clone()
    }

    fn run(&self, input: &mut dyn Upstream, wanted: &Wanted, sink: &mut dyn Sink) -> Result<u64> {
        let Wanted { volumes, region, memory, .. } = *wanted;
        if volumes.is_empty() || region.iter().any(Range::is_empty) {
            return Ok(0);
        }
        let (cell, all) = (Cell::new(self, wanted), extent_of(region));
        let bytes = |results: usize| results * cell.bytes() + wanted.output.bytes();
        if bytes(1) > memory {
            return Err(lack_of_memory(self.name(), bytes(1), memory));
        }
        let mut cells_left = memory / bytes(1);
        let shape = all.map(|length| {
            let taken = length.min(cells_left).max(1);
            cells_left /= length;
            taken
        });
        // One stream serves all results if those that are unfinished at one time fit.
        let is_one_by_one = self.streamed(volumes).is_sorted_by_key(|&(_, result)| result);
        let unfinished = if is_one_by_one { 1 } else { volumes.len() };
        let together =
            if voxel_count(all) <= memory / bytes(unfinished) { volumes.len() } else { 1 };
        let mut clipped = 0;
        for (first, results) in (0..).step_by(together).zip(volumes.chunks(together)) {
            let (streamed, places): (Vec<_>, Vec<_>) = self.streamed(results).into_iter().unzip();
            for part in boxes(region, shape) {
                let under = self.input_region(&part);
                let mut totals: Vec<_> = results.iter().map(|_| Total::default()).collect();
                places.iter().for_each(|&it| totals[it].missing += voxel_count(extent_of(&under)));
                let mut reducer = Reducer {
                    cell,
                    axis: self.axis(),
                    wanted,
                    part: within(&part, region),
                    places: &places,
                    totals,
                    first,
                    written: 0,
                    sink,
                    clipped: &mut clipped,
                };
                input.stream(&streamed, &under, &mut reducer)?;
            }
        }
        Ok(clipped)
    }
}

/// One result's cells, and how many voxels they have taken and still lack.
#[derive(Default)]
struct Total {
    cells: Vec<u64>,
    taken: usize,
    missing: usize,
}

/// Reduces what streams past into one box of some results, and writes each when it is complete.
struct Reducer<'a> {
    cell: Cell,
    axis: Option<usize>,
    wanted: &'a Wanted<'a>,
    part: Region,
    /// For each volume that is streamed, its result's place in `totals`.
    places: &'a [usize],
    totals: Vec<Total>,
    /// The sink's number for the first result.
    first: usize,
    written: usize,
    sink: &'a mut dyn Sink,
    clipped: &'a mut u64,
}

impl Reducer<'_> {
    fn add(&mut self, place: usize, piece: &Region, voxels: &[u8]) {
        let (cell, axis, total) = (self.cell, self.axis, &mut self.totals[place]);
        let (shape, extent @ [width, height, depth]) = (extent_of(&self.part), extent_of(piece));
        if total.taken == 0 {
            total.cells = buffer(voxel_count(shape) * cell.bytes());
        }
        total.taken += voxel_count(extent);
        total.missing -= voxel_count(extent);
        let sample = cell.input.bytes();
        let (lines, pitch) = match axis {
            Some(Y) => (height, width * sample),
            Some(Z) => (depth, width * height * sample),
            _ => (1, 0),
        };
        let sizes = [1, shape[X], shape[X] * shape[Y]].map(|cells| cells * cell.bytes());
        let touched = |it: usize| match axis == Some(it) {
            true => 0..sizes[it],
            false => piece[it].start * sizes[it]..piece[it].end * sizes[it],
        };
        let cells: &mut [u8] = cast_slice_mut(&mut total.cells);
        cells[touched(Z)].par_chunks_mut(sizes[Z]).enumerate().for_each(|(z, plane)| {
            plane[touched(Y)].par_chunks_mut(sizes[Y]).enumerate().for_each(|(y, row)| {
                row[touched(X)].par_chunks_mut(RUN * sizes[X]).enumerate().for_each(
                    |(run, cells)| {
                        let start = ((z * height + y) * width + run * RUN) * sample;
                        let count = if axis == Some(X) { width } else { cells.len() / sizes[X] };
                        for line in 0..lines {
                            cell.add(cells, &voxels[start + line * pitch..][..count * sample]);
                        }
                    },
                );
            });
        });
    }

    fn write_complete(&mut self) -> Result<()> {
        let (cell, count) = (self.cell, voxel_count(extent_of(&self.part)));
        while let Some(total) = self.totals.get_mut(self.written).filter(|it| it.missing == 0) {
            let Total { mut cells, taken, .. } = std::mem::take(total);
            let mut voxels = buffer(count * cell.output.bytes());
            let voxels = &mut cast_slice_mut(&mut voxels)[..count * cell.output.bytes()];
            let cells = cast_slice_mut(&mut cells)[..count * cell.bytes()]
                .par_chunks_mut(RUN * cell.bytes());
            let runs = cells.zip(voxels.par_chunks_mut(RUN * cell.output.bytes()));
            *self.clipped +=
                runs.map(|(cells, into)| cell.write(cells, taken / count, into)).sum::<u64>();
            self.sink.write(self.first + self.written, &self.part, voxels)?;
            self.written += 1;
        }
        Ok(())
    }
}

impl Sink for Reducer<'_> {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        self.wanted.threads.install(|| {
            self.add(self.places[volume], region, voxels);
            self.write_complete()
        })
    }
}

/// The arithmetic on a cell, which holds what is known of one line so far: a sum, a sum and a
/// count, or the greatest key. A cell starts as zero bytes. To find the least voxel, keys are
/// inverted.
#[derive(Clone, Copy)]
struct Cell {
    isa: InstructionSet,
    by: Reduction,
    omits_nan: bool,
    input: SampleType,
    output: SampleType,
}

impl Cell {
    fn new(op: &Project, &Wanted { input, output, .. }: &Wanted) -> Self {
        let omits_nan = op.omits_nan && input.is_float();
        Self { isa: InstructionSet::best(), by: op.by, omits_nan, input, output }
    }

    fn bytes(self) -> usize {
        match self.by {
            Reduction::Max | Reduction::Min => self.input.bytes(),
            Reduction::Mean if self.omits_nan => 16,
            Reduction::Mean | Reduction::Sum => 8,
        }
    }

    fn inversion<W: Word>(self) -> W {
        if self.by == Reduction::Min { W::MAX } else { W::default() }
    }

    /// Adds one voxel of the row to each cell. If there is only one cell, adds the whole row to it.
    fn add(self, cells: &mut [u8], row: &[u8]) {
        dispatch!(self.isa, _ => match self.by {
            Reduction::Max | Reduction::Min => with_word!(self.input, W => {
                let (order, inversion) = (KeyOrder::<W>::of(self.input), self.inversion::<W>());
                let of_nan = if self.omits_nan { 0 } else { W::MAX };
                fold(cells, row, |best: W, raw: W| {
                    best.max(if order.is_nan(raw) { of_nan } else { order.key(raw) ^ inversion })
                });
            }),
            _ => with_type!(self.input, T => self.sum::<T>(cells, row)),
        })
    }

    #[inline(always)]
    fn sum<T: Pod + AsPrimitive<f64>>(self, cells: &mut [u8], row: &[u8]) {
        let valid = |value: f64| if value.is_nan() { 0.0 } else { value };
        match (self.omits_nan, self.by) {
            (false, _) => fold(cells, row, |sum: f64, it: T| sum + it.as_()),
            (true, Reduction::Sum) => fold(cells, row, |sum: f64, it: T| sum + valid(it.as_())),
            (true, _) => fold(cells, row, |[sum, count]: [f64; 2], it: T| {
                [sum + valid(it.as_()), count + f64::from(!it.as_().is_nan())]
            }),
        }
    }

    /// Writes the results of lines of this length. Returns how many were clipped.
    fn write(self, cells: &mut [u8], length: usize, into: &mut [u8]) -> u64 {
        let is_zero_if_empty = self.omits_nan && !self.output.is_float();
        if let Reduction::Max | Reduction::Min = self.by {
            with_word!(self.input, W => {
                let order = KeyOrder::<W>::of(self.input);
                let nan = W::truncate(if is_zero_if_empty { 0 } else { self.input.nan_bits() });
                for cell in cast_slice_mut::<u8, W>(cells) {
                    let raw = order.raw(*cell ^ self.inversion::<W>());
                    *cell = if order.is_nan(raw) { nan } else { raw };
                }
            });
            return convert(self.isa, self.input, cells, self.output, into);
        }
        let mut values = [0.0; RUN];
        for (value, cell) in
            values.iter_mut().zip(cast_slice::<u8, f64>(cells).chunks(self.bytes() / 8))
        {
            *value = match *cell {
                [_, 0.0] if is_zero_if_empty => 0.0,
                [sum, count] => sum / count,
                _ if self.by == Reduction::Mean => cell[0] / length as f64,
                _ => cell[0],
            };
        }
        write_row(self.isa, &values, self.output, into)
    }
}

#[inline(always)]
fn fold<C: Pod, T: Pod>(cells: &mut [u8], row: &[u8], add: impl Fn(C, T) -> C) {
    let row: &[T] = cast_slice(row);
    match cast_slice_mut(cells) {
        [cell] => *cell = row.iter().fold(*cell, |cell, &it| add(cell, it)),
        cells => cells.iter_mut().zip(row).for_each(|(cell, &it)| *cell = add(*cell, it)),
    }
}
