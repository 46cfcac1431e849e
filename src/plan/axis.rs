//! Halos and borders along one axis, as tables that let a kernel see a padded block.

use std::ops::Range;

use super::{
    bounds::{bins, lengths},
    spans,
};
use crate::graph::step::Step;

/// The entry of a map for a position that no voxel stands at.
pub const OUTSIDE: i32 = -1;

/// What a program needs along one axis to produce one range of its output.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisLayout {
    /// The input positions to hold, end to end: one range, or two where a border wraps.
    pub held: Vec<Range<usize>>,
    /// For each step, a map for each of its inputs.
    pub steps: Vec<Vec<AxisMap>>,
}

/// One padded input of a step along one axis: output `i` has its window at `i..i + size`.
///
/// A step that must produce two ranges sees them padded and end to end. The outputs between them
/// are computed, and never read.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisMap {
    /// For each padded position, its index in the value that is read.
    pub source: Vec<i32>,
    /// The same for the mask, which is held as the input is. A step with no mask has `source` here.
    pub mask: Vec<i32>,
    pub source_length: usize,
    pub output_length: usize,
    /// The outputs that lie in the program's output range. Only these count as changed.
    pub owned: Range<usize>,
    /// How many outputs of this step go into one of the program.
    pub bin: usize,
    /// The FFT's tiles that hold the outputs, if the step has tiles along this axis.
    pub tiles: Vec<AxisTile>,
}

/// A whole tile, of which only some outputs may be wanted.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisTile {
    /// The map of all its outputs. Those that it owns are wanted.
    pub map: AxisMap,
    /// The first of those among the outputs of the step.
    pub first_output: usize,
}

impl AxisLayout {
    /// `length` is the input's, and `output` counts the output's voxels.
    pub fn new(steps: &[Step], axis: usize, length: usize, output: Range<usize>) -> Self {
        let (lengths, bins) = (lengths(steps, axis, length), bins(steps, axis));
        let owned = |value: usize| {
            let margin = value.checked_sub(1).map_or(0, |index| steps[index].margin(axis));
            output.start * bins[value] + margin..output.end * bins[value] + margin
        };
        // From the last step back: each value is kept for the union of what its readers need.
        let mut needed: Vec<_> = (0..lengths.len()).map(|value| vec![owned(value)]).collect();
        let mut windows = Vec::new();
        for (index, step) in steps.iter().enumerate().rev() {
            let (ranges, length) = (&needed[index + 1], lengths[step.inputs[0]]);
            let (before, stride) =
                (step.centre[axis] as isize + step.growth[axis], step.stride[axis]);
            let after = step.size[axis] as isize - 1 - before;
            let pad = |range: &Range<usize>| {
                (range.start as isize - before..range.end as isize + after)
                    .map(move |position| step.border.fold(position * stride as isize, length))
            };
            let padded: Vec<Option<usize>> = ranges.iter().flat_map(pad).collect();
            let tiles: Vec<_> = (ranges.iter())
                .flat_map(|range| tiles_over(range, step.tile(axis), length))
                .map(|(tile, wanted)| (pad(&tile).collect::<Vec<_>>(), tile, wanted))
                .collect();
            // A stride reads its blocks whole, and the rest at the far end, to leave no gaps.
            let end = |end: usize| if end == lengths[index + 1] { length } else { end * stride };
            let read: Vec<_> = match stride {
                _ if !tiles.is_empty() => tiles.iter().flat_map(|tile| runs_of(&tile.0)).collect(),
                1 => runs_of(&padded),
                _ => ranges.iter().map(|range| range.start * stride..end(range.end)).collect(),
            };
            for &input in &step.inputs {
                needed[input] = union([&needed[input][..], &read].concat());
            }
            windows.push((padded, tiles));
        }

        let gaps = [0].into_iter().chain(steps.iter().map(|step| step.size[axis] - 1));
        let mut values: Vec<_> =
            needed.into_iter().zip(gaps).map(|(ranges, gap)| Packed { ranges, gap }).collect();
        let maps = steps.iter().zip(windows.iter().rev()).zip(1..).map(
            |((step, (padded, tiles)), value)| {
                let first_owned = values[value].index(owned(value).start);
                let tile = |input: usize, (padded, all, wanted): &(Vec<_>, Range<_>, Range<_>)| {
                    let source = values[input].indices(padded);
                    let map = AxisMap {
                        mask: source.clone(),
                        source,
                        source_length: values[input].length(),
                        output_length: all.len(),
                        owned: wanted.start - all.start..wanted.end - all.start,
                        bin: bins[value],
                        tiles: Vec::new(),
                    };
                    AxisTile { map, first_output: values[value].index(wanted.start) }
                };
                // After a bin, a voxel is inside the mask if the middle of its block is.
                let block = bins[0] / bins[step.inputs[0]];
                let middles: Vec<_> =
                    padded.iter().map(|at| Some((*at)? * block + block / 2)).collect();
                let map = |&input: &usize| AxisMap {
                    source: values[input].indices(padded),
                    mask: if step.masked {
                        values[0].indices(&middles)
                    } else {
                        values[input].indices(padded)
                    },
                    source_length: values[input].length(),
                    output_length: values[value].length(),
                    owned: first_owned..first_owned + owned(value).len(),
                    bin: bins[value],
                    tiles: tiles.iter().map(|it| tile(input, it)).collect(),
                };
                step.inputs.iter().map(map).collect()
            },
        );
        Self { steps: maps.collect(), held: values.swap_remove(0).ranges }
    }

    pub fn held_length(&self) -> usize {
        self.held.iter().map(Range::len).sum()
    }

    /// The index at which a position is held.
    pub fn index_of(&self, position: usize) -> usize {
        let piece = self.pieces().find(|(_, range)| range.contains(&position));
        piece.map(|(first, range)| first + position - range.start).expect("the position is held")
    }

    /// Turns indices of the held input into those of a layout that holds more.
    pub fn indices_in(&self, larger: &Self, indices: &[i32]) -> Vec<i32> {
        let translate = |&index: &i32| {
            let index = usize::try_from(index).ok()?;
            let (first, range) = self.pieces().take_while(|&(first, _)| first <= index).last()?;
            Some(larger.index_of(range.start + index - first) as i32)
        };
        indices.iter().map(|index| translate(index).unwrap_or(OUTSIDE)).collect()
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
    /// The map of some of the outputs, under a window of `width`.
    pub fn part(&self, outputs: Range<usize>, width: usize) -> Self {
        let padded = outputs.start..outputs.end + width - 1;
        let place = |output: usize| output.clamp(outputs.start, outputs.end) - outputs.start;
        Self {
            source: self.source[padded.clone()].to_vec(),
            mask: self.mask[padded].to_vec(),
            output_length: outputs.len(),
            owned: place(self.owned.start)..place(self.owned.end),
            tiles: Vec::new(),
            ..*self
        }
    }

    /// Returns the ranges of the source that are read, and leads to them laid end to end instead.
    pub fn compact(&mut self) -> Vec<Range<usize>> {
        let read: Vec<_> = self.source.iter().map(|&index| usize::try_from(index).ok()).collect();
        let mut ranges = union(runs_of(&read));
        // The many short ranges of a stride are cheaper to copy as one.
        if let [first, _, .., last] = &ranges[..] {
            ranges = Vec::from_iter(Some(first.start..last.end));
        }
        let kept = Packed { ranges, gap: 0 };
        (self.source, self.source_length) = (kept.indices(&read), kept.length());
        kept.ranges
    }
}

/// Ranges of positions laid end to end, with `gap` unused places between them.
struct Packed {
    ranges: Vec<Range<usize>>,
    gap: usize,
}

impl Packed {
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

/// The tiles that `range` touches on an axis of `length`, each with its part of that range.
fn tiles_over(
    range: &Range<usize>,
    tile: Option<usize>,
    length: usize,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let tiles = tile.into_iter().flat_map(move |tile| {
        spans(range.start - range.start % tile..range.end.next_multiple_of(tile).min(length), tile)
    });
    tiles.map(|tile| (tile.clone(), tile.start.max(range.start)..tile.end.min(range.end)))
}

/// The stretches in which positions count up.
fn runs_of(positions: &[Option<usize>]) -> Vec<Range<usize>> {
    let runs = positions.chunk_by(|a, b| a.is_some_and(|a| *b == Some(a + 1)));
    runs.filter_map(|run| run[0].map(|first| first..first + run.len())).collect()
}

/// The same positions, as ascending ranges that do not touch.
fn union(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        kept.end = kept.end.max(if touches { next.end } else { 0 });
        touches
    });
    ranges
}
