//! Halos and borders along one axis, as tables that let a kernel see a padded block.

use std::ops::Range;

use crate::graph::step::Step;

/// The entry of a map for a position that no voxel stands at.
pub const OUTSIDE: i32 = -1;

/// What a chain needs along one axis to produce one range of its output.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisLayout {
    /// The input positions to hold, end to end: one range, or two where a border wraps.
    pub held: Vec<Range<usize>>,
    pub steps: Vec<AxisMap>,
}

/// One step's padded input along one axis: output `i` has its window at `i..i + size`.
///
/// A step that must produce two ranges sees them padded and end to end. The outputs between them
/// are computed, and never read.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisMap {
    /// For each padded position, its index in the previous step's output, or in the held input.
    pub source: Vec<i32>,
    /// For each padded position, its index in the mask, which is held as the input is.
    pub mask: Vec<i32>,
    pub source_length: usize,
    pub output_length: usize,
    /// The outputs that lie in the chain's output range. Only these count as changed or clipped.
    pub owned: Range<usize>,
}

impl AxisLayout {
    pub fn new(steps: &[Step], axis: usize, length: usize, output: Range<usize>) -> Self {
        // From the last step back: the positions that each must produce, and those that it reads.
        let mut needed = vec![output.clone()];
        let mut demands = Vec::new();
        for step in steps.iter().rev() {
            let before = step.centre[axis] as isize;
            let after = step.size[axis] as isize - 1 - before;
            let padded: Vec<Option<usize>> = needed
                .iter()
                .flat_map(|range| range.start as isize - before..range.end as isize + after)
                .map(|position| step.border.fold(position, length))
                .collect();
            let read = ranges_of(padded.iter().flatten().copied().collect());
            demands.push((std::mem::replace(&mut needed, read), padded, step.size[axis] - 1));
        }

        let held = Stored { ranges: needed, gap: 0 };
        let mut source = held.clone();
        let mut maps = Vec::new();
        for (ranges, padded, gap) in demands.into_iter().rev() {
            let produced = Stored { ranges, gap };
            let first_owned = produced.index(output.start);
            maps.push(AxisMap {
                source: source.indices(&padded),
                mask: held.indices(&padded),
                source_length: source.length(),
                output_length: produced.length(),
                owned: first_owned..first_owned + output.len(),
            });
            source = produced;
        }
        Self { held: held.ranges, steps: maps }
    }

    pub fn held_length(&self) -> usize {
        self.held.iter().map(Range::len).sum()
    }

    /// The index at which a position is held.
    pub fn index_of(&self, position: usize) -> usize {
        let piece = self.pieces().find(|(_, range)| range.contains(&position));
        piece.map(|(first, range)| first + position - range.start).expect("the position is held")
    }

    /// The positions that are held at these indices.
    pub fn positions(&self, indices: &[i32]) -> Vec<i32> {
        let position = |&index: &i32| {
            let index = usize::try_from(index).ok()?;
            let (first, range) = self.pieces().take_while(|&(first, _)| first <= index).last()?;
            Some((range.start + index - first) as i32)
        };
        indices.iter().map(|index| position(index).unwrap_or(OUTSIDE)).collect()
    }

    /// Each held range, with the index at which it starts.
    pub fn pieces(&self) -> impl Iterator<Item = (usize, Range<usize>)> + '_ {
        self.held.iter().scan(0, |next, range| {
            *next += range.len();
            Some((*next - range.len(), range.clone()))
        })
    }
}

impl AxisMap {
    /// The map of some of the owned outputs, counted from the first, under a window of `width`.
    pub fn part(&self, outputs: Range<usize>, width: usize) -> Self {
        let padded = self.owned.start + outputs.start..self.owned.start + outputs.end + width - 1;
        Self {
            source: self.source[padded.clone()].to_vec(),
            mask: self.mask[padded].to_vec(),
            source_length: self.source_length,
            output_length: outputs.len(),
            owned: 0..outputs.len(),
        }
    }

    /// Returns the ranges of the source that are read, and leads to them laid end to end instead.
    pub fn compact(&mut self) -> Vec<Range<usize>> {
        let read: Vec<_> = self.source.iter().map(|&index| usize::try_from(index).ok()).collect();
        let kept = Stored { ranges: ranges_of(read.iter().flatten().copied().collect()), gap: 0 };
        (self.source, self.source_length) = (kept.indices(&read), kept.length());
        kept.ranges
    }
}

/// Ranges of positions laid end to end, with `gap` unused places between them.
#[derive(Clone)]
struct Stored {
    ranges: Vec<Range<usize>>,
    gap: usize,
}

impl Stored {
    fn length(&self) -> usize {
        self.ranges.iter().map(|range| range.len() + self.gap).sum::<usize>() - self.gap
    }

    fn index(&self, position: usize) -> usize {
        let mut start = 0;
        for range in &self.ranges {
            if range.contains(&position) {
                return start + position - range.start;
            }
            start += range.len() + self.gap;
        }
        unreachable!("a window's box holds its centre, so earlier steps cover what later ones need")
    }

    fn indices(&self, positions: &[Option<usize>]) -> Vec<i32> {
        positions
            .iter()
            .map(|position| position.map_or(OUTSIDE, |inside| self.index(inside) as i32))
            .collect()
    }
}

fn ranges_of(mut positions: Vec<usize>) -> Vec<Range<usize>> {
    positions.sort_unstable();
    let neighbours = positions.chunk_by(|a, b| b - a <= 1);
    neighbours.map(|run| run[0]..run[run.len() - 1] + 1).collect()
}
