//! Halos and borders along one axis, as tables that let a kernel see a padded block.

use std::ops::Range;

use super::spans;
use crate::{
    graph::{program::Program, step::Step},
    volume::Region,
};

/// The entry of a map for a position that no voxel stands at.
pub const OUTSIDE: i32 = -1;

/// What a program needs along one axis to produce one range of its output.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisLayout {
    /// The positions to hold of each input: one range, or two where a border wraps.
    pub held: Vec<Packed>,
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
    /// For each padded position, its index in the whole volume. It is empty unless the step reads
    /// indices.
    pub positions: Vec<i32>,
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
    /// The map of all the tile's outputs. Its `owned` outputs are the wanted ones.
    pub map: AxisMap,
    /// The index of the first wanted output among the outputs of the step.
    pub first_output: usize,
}

impl AxisLayout {
    /// Lays out an axis for a range of the output's voxels.
    pub fn new(program: &Program, axis: usize, output: Range<usize>) -> Self {
        let (lengths, bins) = (program.lengths(axis), program.bins(axis));
        let step_of = |value: usize| program.step_of(value).map(|index| &program.steps[index]);
        let owned = |value: usize| match step_of(value).map_or(0, |step| step.margin(axis)) {
            margin if lengths[value] == 1 + 2 * margin => margin..margin + 1,
            margin => output.start * bins[value] + margin..output.end * bins[value] + margin,
        };
        // From the last step back: each value is kept for the union of what its readers need.
        let mut needed: Vec<_> = (0..lengths.len()).map(|value| vec![owned(value)]).collect();
        let mut windows = Vec::new();
        for (value, step) in program.results().rev() {
            let (ranges, length) = (&needed[value], lengths[step.inputs[0]]);
            let stride = step.stride[axis];
            let pad = |range: &Range<usize>| padded_runs(step, axis, range, length);
            let padded: Vec<Run> = ranges.iter().flat_map(pad).collect();
            let tiles: Vec<_> = (ranges.iter())
                .flat_map(|range| tiles_over(range, step.tile(axis), length))
                .map(|(tile, wanted)| (pad(&tile).collect::<Vec<_>>(), tile, wanted))
                .collect();
            // A stride reads its blocks whole, and the rest at the far end, to leave no gaps.
            let end = |end: usize| if end == lengths[value] { length } else { end * stride };
            let read: Vec<_> = match stride {
                _ if !tiles.is_empty() => {
                    tiles.iter().flat_map(|tile| tile.0.clone()).flatten().collect()
                }
                1 => padded.iter().flatten().cloned().collect(),
                _ => ranges.iter().map(|range| range.start * stride..end(range.end)).collect(),
            };
            for &input in step.inputs.iter().filter(|&&input| lengths[input] > 1) {
                needed[input] = union([&needed[input][..], &read].concat());
            }
            windows.push((padded, tiles));
        }

        let gap = |value: usize| step_of(value).map_or(0, |step| step.size[axis] - 1);
        let mut values: Vec<_> = needed
            .into_iter()
            .zip(0..)
            .map(|(ranges, it)| Packed { ranges, gap: gap(it) })
            .collect();
        let indices = |input: usize, padded: &[Run]| {
            let mut indices = Vec::with_capacity(padded.len() + values[input].length());
            for run in padded {
                match run {
                    None => indices.push(OUTSIDE),
                    // An input that is one voxel long serves the whole axis.
                    Some(run) if lengths[input] == 1 => {
                        indices.resize(indices.len() + run.len(), values[input].index(0) as i32)
                    }
                    Some(run) => {
                        let first = values[input].index(run.start) as i32;
                        indices.extend(first..first + run.len() as i32)
                    }
                }
            }
            indices
        };
        let maps = program.results().zip(windows.iter().rev()).map(|((value, step), window)| {
            let ((padded, tiles), first_owned) = (window, values[value].index(owned(value).start));
            let has_indices = step.expression().is_some_and(|it| it.has_indices());
            let runs = padded.iter().flatten().filter(|_| has_indices);
            let positions = runs.cloned().flatten().map(|at| at as i32);
            let map = |input: usize, padded: &[Run], output_length, owned| AxisMap {
                source: indices(input, padded),
                positions: positions.clone().collect(),
                source_length: values[input].length(),
                output_length,
                owned,
                bin: bins[value],
                tiles: Vec::new(),
            };
            let tile = |(padded, all, wanted): &(Vec<_>, Range<usize>, Range<usize>)| {
                let owned = wanted.start - all.start..wanted.end - all.start;
                let first_output = values[value].index(wanted.start);
                AxisTile { map: map(step.inputs[0], padded, all.len(), owned), first_output }
            };
            let owned = first_owned..first_owned + owned(value).len();
            let whole = |&input: &usize| AxisMap {
                tiles: tiles.iter().map(tile).collect(),
                ..map(input, padded, values[value].length(), owned.clone())
            };
            step.inputs.iter().map(whole).collect()
        });
        let steps = maps.collect();
        values.truncate(program.inputs.len());
        Self { steps, held: values }
    }
}

impl AxisMap {
    /// The map of some of the outputs, under a window of `width`.
    pub fn part(&self, outputs: Range<usize>, width: usize) -> Self {
        let padded = outputs.start..outputs.end + width - 1;
        let place = |output: usize| output.clamp(outputs.start, outputs.end) - outputs.start;
        Self {
            source: self.source[padded.clone()].to_vec(),
            positions: self.positions.get(padded).unwrap_or_default().to_vec(),
            output_length: outputs.len(),
            owned: place(self.owned.start)..place(self.owned.end),
            tiles: Vec::new(),
            ..*self
        }
    }

    /// Returns the ranges of the source that are read. Afterwards the map refers to a copy in which
    /// those ranges lie end to end.
    pub fn compact(&mut self) -> Vec<Range<usize>> {
        let read: Vec<_> = self.source.iter().map(|&index| usize::try_from(index).ok()).collect();
        let mut ranges = union(runs_of(&read));
        // The many short ranges of a stride are cheaper to copy as one.
        if let [first, _, .., last] = &ranges[..] {
            ranges = Vec::from_iter(Some(first.start..last.end));
        }
        let kept = Packed { ranges, gap: 0 };
        self.source =
            read.iter().map(|at| at.map_or(OUTSIDE, |at| kept.index(at) as i32)).collect();
        self.source_length = kept.length();
        kept.ranges
    }
}

/// Ranges of positions laid end to end, with `gap` unused places between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Packed {
    pub ranges: Vec<Range<usize>>,
    gap: usize,
}

impl Packed {
    pub fn length(&self) -> usize {
        self.ranges.iter().map(|range| range.len() + self.gap).sum::<usize>() - self.gap
    }

    /// Each range, with the index at which it starts.
    pub fn pieces(&self) -> impl Iterator<Item = (usize, Range<usize>)> + '_ {
        self.ranges.iter().scan(0, |next, range| {
            let first = std::mem::replace(next, *next + range.len() + self.gap);
            Some((first, range.clone()))
        })
    }

    /// The index at which a position is held.
    pub fn index(&self, position: usize) -> usize {
        let piece = self.pieces().find(|(_, range)| range.contains(&position));
        let (first, range) = piece.expect("earlier steps cover what later ones need");
        first + position - range.start
    }

    /// Turns indices of these positions into those of `larger`, which holds them too.
    pub fn indices_in(&self, larger: &Self, indices: &[i32]) -> Vec<i32> {
        let translate = |&index: &i32| {
            let index = usize::try_from(index).ok()?;
            let (first, range) = self.pieces().take_while(|&(first, _)| first <= index).last()?;
            Some(larger.index(range.start + index - first) as i32)
        };
        indices.iter().map(|index| translate(index).unwrap_or(OUTSIDE)).collect()
    }
}

/// The least box of each input that holds all that a region of the output reads.
pub fn regions_read(program: &Program, region: &Region) -> Vec<Region> {
    // The first and the last output of an axis reach as far as any, and a layout of a whole long
    // axis would be large.
    let outermost = [0, 1, 2].map(|axis| {
        [region[axis].start, region[axis].end - 1]
            .map(|at| AxisLayout::new(program, axis, at..at + 1))
    });
    let hull = |input: usize| {
        outermost.each_ref().map(|layouts| {
            let ranges = layouts.iter().flat_map(|layout| layout.held[input].ranges.clone());
            ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).expect("some are held")
        })
    };
    (0..program.inputs.len()).map(hull).collect()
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

/// Positions that count up, or one place outside the volume.
type Run = Option<Range<usize>>;

/// The positions that lie under the windows of a range of a step's outputs, in their order. The
/// input has `length` voxels.
fn padded_runs(
    step: &Step,
    axis: usize,
    outputs: &Range<usize>,
    length: usize,
) -> impl Iterator<Item = Run> + use<> {
    let (border, stride) = (step.border, step.stride[axis] as isize);
    let mut next = outputs.start as isize - step.centre[axis] as isize - step.growth[axis];
    let end = next + (outputs.len() + step.size[axis] - 1) as isize;
    std::iter::from_fn(move || {
        let is_straight = stride == 1 && (0..length as isize).contains(&next);
        let count = if is_straight { end.min(length as isize) - next } else { 1 };
        let first = (next < end).then(|| border.fold(next * stride, length))?;
        next += count;
        Some(first.map(|first| first..first + count as usize))
    })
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
