//! A step's input as rows of a padded block. Borders and masks are applied here and nowhere else.

use std::{collections::HashMap, ops::Range};

use super::{
    simd::prefetch,
    tiles::{Tile, rows},
};
use crate::{
    graph::{border::Border, step::Step},
    plan::{AxisMap, OUTSIDE},
    volume::{Extent, SampleType, Word, X, Y, Z},
};

/// A step's input with its halo. `maps` gives the stored index of each padded position, by axis.
#[derive(Clone, Copy)]
pub struct Padded<'a> {
    pub step: &'a Step,
    pub maps: [&'a AxisMap; 3],
    pub samples: &'a [u8],
    pub sample: SampleType,
    /// The number of the volume, which picks its levels and noise.
    pub volume: usize,
    /// The step's further inputs.
    pub others: &'a [Padded<'a>],
}

impl<'a> Padded<'a> {
    pub fn output_extent(&self) -> Extent {
        self.maps.map(|map| map.output_length)
    }

    /// The rows that start at `origin` and are `width` long.
    pub fn rows(self, origin: Extent, width: usize) -> PaddedRows<'a> {
        let columns = &self.maps[X].source[origin[X]..][..width];
        PaddedRows { input: self, origin, columns, straight: longest_run(columns) }
    }

    /// Finds the positions that a border only repeats, among `count` positions from `start`.
    /// Returns a range that holds each distinct voxel, and a copy `(from, to)` for each position
    /// outside that range. All results count from `start`.
    pub fn originals(
        &self,
        axis: usize,
        start: usize,
        count: usize,
    ) -> (Range<usize>, Vec<(usize, usize)>) {
        let map = &self.maps[axis].source[start..start + count];
        let run = longest_run(map);
        let (mut kept, mut copies, mut strays) = (run.clone(), Vec::new(), HashMap::new());
        for to in (run.end..count).chain((0..run.start).rev()) {
            let in_run =
                usize::try_from(map[to] - map[run.start]).ok().filter(|&it| it < run.len());
            match in_run.map_or_else(|| *strays.entry(map[to]).or_insert(to), |it| run.start + it) {
                from if from == to => kept = kept.start.min(to)..kept.end.max(to + 1),
                from => copies.push((from, to)),
            }
        }
        copies.retain(|(_, to)| !kept.contains(to));
        (kept, copies)
    }

    /// Whether any voxel inside the mask is NaN.
    pub fn holds_nan(self) -> bool {
        let extent = self.maps.map(|map| map.source.len());
        let source = self.rows([0; 3], extent[X]);
        let (mut raw, mut is_nan) = (vec![0; extent[X]], vec![false; extent[X]]);
        rows(extent).any(|(y, z)| {
            source.read_any_width(y, z, &mut raw);
            let (flags, singles) = (is_nan.iter_mut(), bytemuck::cast_slice::<u64, f32>(&raw));
            match self.sample.bytes() {
                4 => flags.zip(singles).for_each(|(flag, value)| *flag = value.is_nan()),
                _ => flags.zip(&raw).for_each(|(flag, &it)| *flag = f64::from_bits(it).is_nan()),
            }
            source.set_excluded(y, z, false, &mut is_nan);
            is_nan.iter().fold(false, |any, flag| any | flag)
        })
    }
}

/// Some columns of a padded block, to be read row by row. Rows `(y, z)` count from `origin`.
pub struct PaddedRows<'a> {
    pub input: Padded<'a>,
    origin: Extent,
    /// The stored x of each column.
    pub columns: &'a [i32],
    /// The longest range of the columns that can be copied in one piece.
    straight: Range<usize>,
}

impl<'a> PaddedRows<'a> {
    /// The stored samples of a whole row of `input`, unless the row lies outside the volume.
    fn stored_row(&self, input: &Padded<'a>, y: usize, z: usize) -> Option<&'a [u8]> {
        let stored = |axis: usize, at| input.maps[axis].source[self.origin[axis] + at];
        let (y, z) = (usize::try_from(stored(Y, y)).ok()?, usize::try_from(stored(Z, z)).ok()?);
        let bytes = input.maps[X].source_length * input.sample.bytes();
        Some(&input.samples[(z * input.maps[Y].source_length + y) * bytes..][..bytes])
    }

    /// The samples of the straight columns of a row, unless they lie outside the volume.
    fn straight_part(&self, y: usize, z: usize) -> Option<&'a [u8]> {
        let first = usize::try_from(self.columns[self.straight.start]).ok()?;
        let (row, bytes) = (self.stored_row(&self.input, y, z)?, self.input.sample.bytes());
        Some(&row[first * bytes..][..self.straight.len() * bytes])
    }

    /// Copies the raw samples of a row. Voxels outside the volume get `fill`.
    pub fn read<W: Word>(&self, y: usize, z: usize, fill: W, into: &mut [W]) {
        let (map, straight) = (self.columns, self.straight.clone());
        let into = &mut into[..map.len()];
        let Some(row) = self.stored_row(&self.input, y, z) else { return into.fill(fill) };
        let row: &[W] = bytemuck::cast_slice(row);
        if !straight.is_empty() {
            into[straight.clone()]
                .copy_from_slice(&row[map[straight.start] as usize..][..straight.len()]);
        }
        for edge in [0..straight.start, straight.end..map.len()] {
            for (sample, &index) in into[edge.clone()].iter_mut().zip(&map[edge]) {
                *sample = if index == OUTSIDE { fill } else { row[index as usize] };
            }
        }
    }

    /// Like `read` with a fill of 0, for a sample width that is known only at run time.
    pub fn read_any_width(&self, y: usize, z: usize, into: &mut [u64]) {
        match self.input.sample.bytes() {
            1 => self.read(y, z, 0u8, bytemuck::cast_slice_mut(into)),
            2 => self.read(y, z, 0u16, bytemuck::cast_slice_mut(into)),
            4 => self.read(y, z, 0u32, bytemuck::cast_slice_mut(into)),
            _ => self.read(y, z, 0u64, into),
        }
    }

    /// The samples of a row without a copy, if they are stored in one piece.
    pub fn in_one_piece(&self, y: usize, z: usize) -> Option<&'a [u8]> {
        self.straight_part(y, z).filter(|_| self.straight.len() == self.columns.len())
    }

    /// Prefetches a row, unless it lies outside the block or the volume.
    pub fn prefetch(&self, y: usize, z: usize) {
        let exists = |axis: usize, at| self.origin[axis] + at < self.input.maps[axis].source.len();
        if exists(Y, y) && exists(Z, z) {
            self.straight_part(y, z).inspect(|bytes| prefetch(bytes.as_ptr(), bytes.len()));
        }
    }

    /// Sets the voxels of a row that lie outside the volume. Returns whether there were any.
    pub fn set_outside<T: Copy>(&self, y: usize, z: usize, value: T, row: &mut [T]) -> bool {
        if self.stored_row(&self.input, y, z).is_none() {
            row[..self.columns.len()].fill(value);
            return true;
        }
        let edges = (0..self.straight.start).chain(self.straight.end..self.columns.len());
        let mut any = false;
        for x in edges.filter(|&x| self.columns[x] == OUTSIDE) {
            (row[x], any) = (value, true);
        }
        any
    }

    /// Sets the voxels of a row that the mask or the border leaves out. Returns whether there were
    /// any.
    pub fn set_excluded<T: Copy>(&self, y: usize, z: usize, value: T, row: &mut [T]) -> bool {
        let Padded { step, others, .. } = self.input;
        let mut any = step.border == Border::Shrink && self.set_outside(y, z, value, row);
        let mask = others.first().filter(|_| step.masked());
        if let Some(flags) = mask.and_then(|mask| self.stored_row(mask, y, z)) {
            let columns = &others[0].maps[X].source[self.origin[X]..][..self.columns.len()];
            for (place, &index) in row.iter_mut().zip(columns) {
                if flags.get(index as usize) == Some(&0) {
                    (*place, any) = (value, true);
                }
            }
        }
        any
    }
}

/// The input voxels under one row of a tile's outputs. An output falls back on its centre voxel if
/// that is masked out, or if its window has no answer.
pub struct Centres<'a, W> {
    source: PaddedRows<'a>,
    pub samples: Vec<W>,
    pub is_masked_out: Vec<bool>,
}

impl<'a, W: Word> Centres<'a, W> {
    pub fn new(tile: &Tile<'a, '_>) -> Self {
        let samples = vec![W::default(); tile.extent[X]];
        Self { source: tile.centre_rows(), is_masked_out: vec![false; samples.len()], samples }
    }

    pub fn read(&mut self, y: usize, z: usize) {
        self.source.read(y, z, W::truncate(self.source.input.step.raw_fill()), &mut self.samples);
        self.is_masked_out.fill(false);
        self.source.set_excluded(y, z, true, &mut self.is_masked_out);
    }

    /// Replaces the outputs that are masked out or have no answer, in the row last read.
    pub fn fall_back(&self, outputs: &mut [W], has_no_answer: impl Fn(usize, W) -> bool) {
        for (x, (output, &centre)) in outputs.iter_mut().zip(&self.samples).enumerate() {
            if self.is_masked_out[x] {
                *output = centre;
            } else if has_no_answer(x, *output) {
                *output = W::truncate(self.source.input.step.without_answer(centre.into()).0);
            }
        }
    }
}

/// The longest stretch of a map that counts up inside the volume.
fn longest_run(map: &[i32]) -> Range<usize> {
    // Most tiles touch no border, and this test is vectorised.
    let misfits = map.iter().zip(0..).fold(0, |any, (index, x)| any | ((index - x) ^ map[0]));
    if misfits == 0 && map.first() != Some(&OUTSIDE) {
        return 0..map.len();
    }
    let (mut longest, mut next) = (0..0, 0);
    for run in map.chunk_by(|&a, &b| a != OUTSIDE && b == a + 1) {
        if run[0] != OUTSIDE && run.len() > longest.len() {
            longest = next..next + run.len();
        }
        next += run.len();
    }
    longest
}
