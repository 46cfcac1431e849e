//! A step's input as rows of a padded block. Borders and masks are applied here and nowhere else.

use std::{collections::HashMap, ops::Range};

use super::{simd::prefetch, tiles::rows};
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

/// Some padded x positions, and the longest part of them that can be copied in one piece.
pub struct Columns {
    positions: Range<usize>,
    straight: Range<usize>,
}

impl Columns {
    pub fn len(&self) -> usize {
        self.positions.len()
    }
}

impl Padded<'_> {
    pub fn output_extent(&self) -> Extent {
        self.maps.map(|map| map.output_length)
    }

    pub fn columns(&self, start: usize, count: usize) -> Columns {
        let straight = longest_run(&self.maps[X].source[start..start + count]);
        Columns { positions: start..start + count, straight }
    }

    /// Of `count` positions from `start`: a range that has every voxel of theirs, and for each of
    /// the others, `(from, to)`, a position in that range that it repeats. All count from `start`.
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

    /// The raw samples of a row; outside voxels hold `fill`.
    pub fn row<W: Word>(&self, columns: &Columns, y: usize, z: usize, fill: W, into: &mut [W]) {
        let into = &mut into[..columns.len()];
        let Some(row) = self.stored_row::<W>(y, z) else { return into.fill(fill) };
        let map = &self.maps[X].source[columns.positions.clone()];
        let straight = columns.straight.clone();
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

    /// Prefetches a row, unless it lies outside the block or the volume.
    pub fn prefetch(&self, columns: &Columns, y: usize, z: usize) {
        let index = |axis: usize, at: usize| usize::try_from(*self.maps[axis].source.get(at)?).ok();
        let first = columns.positions.start + columns.straight.start;
        if let (Some(x), Some(y), Some(z)) = (index(X, first), index(Y, y), index(Z, z)) {
            let [width, height, _] = self.maps.map(|map| map.source_length);
            let (start, bytes) = ((z * height + y) * width + x, self.sample.bytes());
            prefetch(self.samples[start * bytes..].as_ptr(), columns.straight.len() * bytes);
        }
    }

    /// As `row`, for samples of any width.
    pub fn row_bytes(&self, columns: &Columns, y: usize, z: usize, into: &mut [u64]) {
        match self.sample.bytes() {
            1 => self.row(columns, y, z, 0u8, bytemuck::cast_slice_mut(into)),
            2 => self.row(columns, y, z, 0u16, bytemuck::cast_slice_mut(into)),
            4 => self.row(columns, y, z, 0u32, bytemuck::cast_slice_mut(into)),
            _ => self.row(columns, y, z, 0u64, into),
        }
    }

    /// The bytes of some columns of a row, if they lie in one piece.
    pub fn straight_row(&self, columns: &Columns, y: usize, z: usize) -> Option<&[u8]> {
        let index = |axis: usize, at: usize| usize::try_from(self.maps[axis].source[at]).ok();
        let [width, height, _] = self.maps.map(|map| map.source_length);
        let first =
            (index(Z, z)? * height + index(Y, y)?) * width + index(X, columns.positions.start)?;
        let (bytes, is_straight) = (self.sample.bytes(), columns.straight.len() == columns.len());
        is_straight.then(|| &self.samples[first * bytes..][..columns.len() * bytes])
    }

    fn is_outside(&self, y: usize, z: usize) -> bool {
        self.maps[Y].source[y] == OUTSIDE || self.maps[Z].source[z] == OUTSIDE
    }

    fn stored_row<W: Word>(&self, y: usize, z: usize) -> Option<&[W]> {
        let [width, height, _] = self.maps.map(|map| map.source_length);
        let (y, z) = (
            usize::try_from(self.maps[Y].source[y]).ok()?,
            usize::try_from(self.maps[Z].source[z]).ok()?,
        );
        let bytes = width * size_of::<W>();
        Some(bytemuck::cast_slice(&self.samples[(z * height + y) * bytes..][..bytes]))
    }

    /// Sets the places of a row that are outside the volume.
    pub fn set_outside<T: Copy>(
        &self,
        columns: &Columns,
        y: usize,
        z: usize,
        value: T,
        row: &mut [T],
    ) {
        if self.is_outside(y, z) {
            return row[..columns.len()].fill(value);
        }
        let map = &self.maps[X].source[columns.positions.clone()];
        for x in (0..columns.straight.start).chain(columns.straight.end..map.len()) {
            if map[x] == OUTSIDE {
                row[x] = value;
            }
        }
    }

    /// Whether the mask or the border may leave out voxels of this part of the padded block.
    pub fn may_exclude(&self, origin: Extent, extent: Extent) -> bool {
        let leaves_volume =
            |axis: usize| self.maps[axis].source[origin[axis]..][..extent[axis]].contains(&OUTSIDE);
        self.step.masked()
            || (self.step.border == Border::Shrink && [X, Y, Z].into_iter().any(leaves_volume))
    }

    /// Whether any voxel of this part is left out. Unlike `may_exclude`, it reads the mask.
    pub fn excludes_any(&self, origin: Extent, extent: Extent) -> bool {
        self.may_exclude(origin, extent) && {
            let (columns, mut row) = (self.columns(origin[X], extent[X]), vec![(); extent[X]]);
            rows(extent).any(|(y, z)| {
                self.set_excluded(&columns, origin[Y] + y, origin[Z] + z, (), &mut row)
            })
        }
    }

    /// Sets the places of a row that the mask or the border leaves out. Returns whether there were
    /// any.
    pub fn set_excluded<T: Copy>(
        &self,
        columns: &Columns,
        y: usize,
        z: usize,
        value: T,
        row: &mut [T],
    ) -> bool {
        let shrinks = self.step.border == Border::Shrink;
        let mut any = false;
        if shrinks {
            let map = &self.maps[X].source[columns.positions.clone()];
            self.set_outside(columns, y, z, value, row);
            any = self.is_outside(y, z)
                || (columns.straight.len() < map.len() && map.contains(&OUTSIDE));
        }
        let mask = self.others.first().filter(|_| self.step.masked());
        if let Some((flags, map)) =
            mask.and_then(|it| Some((it.stored_row::<u8>(y, z)?, it.maps[X])))
        {
            for (place, &index) in row.iter_mut().zip(&map.source[columns.positions.clone()]) {
                if flags.get(index as usize) == Some(&0) {
                    *place = value;
                    any = true;
                }
            }
        }
        any
    }

    /// Whether any voxel inside the mask is NaN.
    pub fn holds_nan(&self) -> bool {
        let [width, height, depth] = self.maps.map(|map| map.source.len());
        let columns = self.columns(0, width);
        let (mut raw, mut is_nan) = (vec![0; width], vec![false; width]);
        (0..depth).flat_map(|z| (0..height).map(move |y| (y, z))).any(|(y, z)| {
            self.row_bytes(&columns, y, z, &mut raw);
            let narrow: &[f32] = bytemuck::cast_slice(&raw);
            match self.sample.bytes() {
                4 => is_nan.iter_mut().zip(narrow).for_each(|(flag, value)| *flag = value.is_nan()),
                _ => is_nan
                    .iter_mut()
                    .zip(&raw)
                    .for_each(|(flag, &bits)| *flag = f64::from_bits(bits).is_nan()),
            }
            self.set_excluded(&columns, y, z, false, &mut is_nan);
            is_nan.iter().fold(false, |any, flag| any | flag)
        })
    }
}

/// The longest stretch of a map that counts up inside the volume.
fn longest_run(map: &[i32]) -> Range<usize> {
    let (mut longest, mut next) = (0..0, 0);
    for run in map.chunk_by(|&a, &b| a != OUTSIDE && b == a + 1) {
        if run[0] != OUTSIDE && run.len() > longest.len() {
            longest = next..next + run.len();
        }
        next += run.len();
    }
    longest
}
