//! Arranges the slices of a folder along time, z and channels, by their names.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
};

use super::{
    fields::{Field, Fields},
    labels::names_position,
    names::{Name, ONE, gap},
};
use crate::{
    format::header::{
        Header,
        axes::{self, Axis, Dimension},
    },
    message::{Message, message},
};

/// The axis of files that may be slices, channels or separate images.
pub const UNNAMED: Axis = Axis::Other(0);

/// A folder's files, arranged as an array.
pub struct FileArray {
    /// The axes that run through the files, slowest first.
    pub axes: Vec<Dimension>,
    pub names: Vec<OsString>,
}

impl FileArray {
    /// Relabels the axes that each file has too. Returns `None` if no label is free.
    pub fn beside(mut self, slice: &Header) -> Option<Self> {
        for place in 0..self.axes.len() {
            let is_free = |&it: &Axis| slice.size(it) * axes::size_of(&self.axes, it) == 1;
            if slice.size(self.axes[place].axis) > 1 {
                self.axes[place].axis = [Axis::Channel, Axis::Time].into_iter().find(is_free)?;
            }
        }
        Some(self)
    }

    /// Returns the names in the order of `stack`, if that has the same axes in any order.
    pub fn names_along(&self, stack: &[Dimension]) -> Option<Vec<OsString>> {
        let own = axes::significant(&self.axes);
        if own.len() != stack.len() {
            return None;
        }
        let mut files = vec![0];
        for dimension in stack {
            let place = own.iter().position(|it| it == dimension)?;
            let stride = axes::element_count(&own[place + 1..]) as usize;
            let along = |first| (0..dimension.size).map(move |index| first + index * stride);
            files = files.into_iter().flat_map(along).collect();
        }
        Some(files.into_iter().map(|file| self.names[file].clone()).collect())
    }
}

/// Why the names make no volume.
pub struct Fault {
    pub cause: String,
    /// The whole stacks in natural order, which the user could read by giving axes with sizes.
    pub way_out: Option<FileArray>,
}

/// Arranges `names`, which are in natural order and not empty, along ImageJ's order of axes. If
/// their numbers count no axis of a volume, the result has only the axis [`UNNAMED`].
pub fn arrange(names: &[Name], notes: &mut Vec<Message>) -> Result<FileArray, Fault> {
    let Some(other) = names.iter().find(|name| name.words != names[0].words) else {
        return of_sequence(names, notes);
    };
    let mut sequences = HashMap::new();
    let mut number = |words| {
        let next = sequences.len();
        *sequences.entry(words).or_insert(next)
    };
    let channels: Vec<_> = names.iter().map(|name| number(&name.words)).collect();
    if sequences.len() == names.len() {
        let names: Vec<_> = names.iter().map(|name| name.whole.clone()).collect();
        return Ok(FileArray { axes: vec![Dimension::new(UNNAMED, names.len())], names });
    }
    // A sequence may come back after another. If they alternate file by file, the next turn is the
    // next slice. Otherwise it is the next time point.
    let stacks: Vec<_> = channels.chunk_by(|a, b| a == b).collect();
    let turns = occurrences(stacks.iter().map(|stack| stack[0]));
    let time =
        |(stack, turn): (&&[_], usize)| vec![turn * usize::from(channels[1] == 0); stack.len()];
    let times: Vec<_> = stacks.iter().zip(turns).flat_map(time).collect();
    let (first, other) = (&names[0].whole, &other.whole);
    Err(Fault {
        cause: format!(
            "it holds several sequences, such as those of {first:?} and {other:?}; \
             give each a folder, unless they are channels"
        ),
        way_out: whole_stacks(names, &times, &channels),
    })
}

/// Arranges the files of one sequence along the axes that its numbers count, without any check.
pub fn in_natural_order(names: &[Name]) -> Option<FileArray> {
    let is_one_sequence = names.iter().all(|name| name.words == names[0].words);
    stacks_of(names, &is_one_sequence.then(|| Fields::new(names))?)
}

fn indices(field: &Option<Field>, count: usize) -> Vec<usize> {
    field.as_ref().map_or_else(|| vec![0; count], |field| field.indices.clone())
}

fn stacks_of(names: &[Name], Fields { time, channel, .. }: &Fields) -> Option<FileArray> {
    whole_stacks(names, &indices(time, names.len()), &indices(channel, names.len()))
}

fn of_sequence(names: &[Name], notes: &mut Vec<Message>) -> Result<FileArray, Fault> {
    let mut fields = Fields::new(names);
    let first_with = |field: &Field, index| {
        &names[field.indices.iter().position(|&it| it == index).unwrap_or(0)].whole
    };
    if let Some(field) = fields.unclear.first() {
        let (first, other) = (first_with(field, 0), first_with(field, 1));
        let cause = format!(
            "its names do not say whether {first:?} and {other:?} differ in z, channel, time or \
             position; each position needs a folder"
        );
        let way_out = fields.guess().then(|| stacks_of(names, &fields)).flatten();
        return Err(Fault { cause, way_out });
    }
    let fault = |cause| Err(Fault { cause, way_out: stacks_of(names, &fields) });
    let along =
        [(Axis::Time, &fields.time), (Axis::Z, &fields.z), (Axis::Channel, &fields.channel)];
    let [times, planes, channels] = along.map(|(_, field)| indices(field, names.len()));
    let mut cells: Vec<_> =
        (0..names.len()).map(|file| ([times[file], planes[file], channels[file]], file)).collect();
    cells.sort_unstable();
    if let Some([(_, first), (_, other)]) = cells.windows(2).find(|it| it[0].0 == it[1].0) {
        let (first, other) = (&names[*first].whole, &names[*other].whole);
        let cause = format!("{first:?} and {other:?} have the same slice number; move one away");
        return Err(Fault { cause, way_out: None });
    }
    // Channels may be numbered by their wavelengths, or be a selection, so they may have gaps.
    for (field, what) in [(&fields.z, "slice"), (&fields.time, "time point")] {
        if let Some(field) = field
            && let Some(last) = gap(&field.values)
        {
            let (before, after) = (first_with(field, last), first_with(field, last + 1));
            return fault(format!(
                "a {what} is missing: there is a gap in the numbers between {before:?} and {after:?}"
            ));
        }
    }
    let sizes = along.map(|(_, field)| field.as_ref().map_or(1, |it| it.values.len()));
    let mut axes: Vec<_> = (0..3).map(|it| Dimension::new(along[it].0, sizes[it])).collect();
    if axes::element_count(&axes) > names.len() as u64 {
        let [_, depth, count] = sizes;
        let cell = |place: usize| [place / count / depth, place / count % depth, place % count];
        let place = (0..cells.len()).find(|&it| cells[it].0 != cell(it)).unwrap_or(cells.len());
        return fault(missing(names, along.map(|(_, field)| field), &cells, cell(place)));
    }
    if let Some([first, second, ..]) = fields.z.as_ref().map(|z| &z.values[..])
        && let step @ 2.. = second.saturating_sub(*first) / ONE
        && (first % ONE, second % ONE) == (0, 0)
    {
        notes.push(message!("its slices are numbered in steps of {step}"));
    }
    if fields.z.as_ref().is_some_and(|z| names_position(names[0].before(z.number))) {
        axes[1].axis = UNNAMED;
    }
    axes.retain(|dimension| dimension.size > 1 || dimension.axis == Axis::Z);
    Ok(FileArray {
        axes,
        names: cells.iter().map(|(_, file)| names[*file].whole.clone()).collect(),
    })
}

/// Says which file the cell `wanted` lacks. The name is derived from the most similar file.
fn missing(
    names: &[Name],
    fields: [&Option<Field>; 3],
    cells: &[([usize; 3], usize)],
    wanted: [usize; 3],
) -> String {
    // The same channel matters most, since channels often have words and numbers of their own.
    let distance = |cell: &[usize; 3]| {
        ([2, 0, 1].map(|it| cell[it] != wanted[it]), cell[1].abs_diff(wanted[1]))
    };
    let like = &names[cells.iter().min_by_key(|(cell, _)| distance(cell)).map_or(0, |it| it.1)];
    let mut changes = Vec::new();
    for (field, index) in fields.into_iter().zip(wanted) {
        let Some(Field { number, indices, .. }) = field else { continue };
        let donor = &names[indices.iter().position(|&it| it == index).unwrap_or(0)];
        changes.push((like.span_with_sign(*number), &donor.bytes()[donor.span_with_sign(*number)]));
    }
    changes.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
    let mut name = like.bytes().to_vec();
    for (span, number) in changes {
        name.splice(span, number.iter().copied());
    }
    let (name, like) = (String::from_utf8_lossy(&name), &like.whole);
    format!("a slice is missing: there is {like:?}, but no {name:?}")
}

/// For each item, how many equal ones came before it.
fn occurrences<T: Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> Vec<usize> {
    let mut counts = HashMap::new();
    items.map(|item| *counts.entry(item).and_modify(|count| *count += 1).or_insert(0)).collect()
}

/// Takes the files of each time point and channel as a stack, and leaves out the channels, and then
/// the time points, whose stacks are short. Returns `None` unless the rest is an array
/// in natural order.
fn whole_stacks(names: &[Name], times: &[usize], channels: &[usize]) -> Option<FileArray> {
    let planes = occurrences(times.iter().zip(channels));
    let last = planes.iter().max()?;
    let last_planes = || (0..names.len()).filter(|&file| planes[file] == *last);
    let whole_channels: HashSet<_> = last_planes().map(|file| channels[file]).collect();
    let counted = last_planes().zip(occurrences(last_planes().map(|file| times[file])));
    let whole_times: HashSet<_> = counted
        .filter(|(_, before)| before + 1 == whole_channels.len())
        .map(|it| times[it.0])
        .collect();
    let is_whole = |&file: &usize| {
        whole_channels.contains(&channels[file]) && whole_times.contains(&times[file])
    };
    let files: Vec<_> = (0..names.len()).filter(is_whole).collect();

    let mut strides = Vec::new();
    for (axis, indices) in [(Axis::Time, times), (Axis::Z, &planes), (Axis::Channel, channels)] {
        let stride = files.iter().position(|&file| indices[file] != indices[files[0]]);
        strides.extend(stride.map(|stride| (stride, axis, indices)));
    }
    strides.sort_by_key(|&(stride, ..)| std::cmp::Reverse(stride));
    let (mut axes, mut period) = (Vec::new(), files.len());
    for (stride, axis, indices) in strides {
        let repeats =
            |at: usize| indices[files[at]] == indices[files[at % period / stride * stride]];
        if !period.is_multiple_of(stride) || !(0..files.len()).all(repeats) {
            return None;
        }
        axes.push(Dimension::new(axis, period / stride));
        period = stride;
    }
    let names = files.iter().map(|&file| names[file].whole.clone()).collect();
    (period == 1).then_some(FileArray { axes, names })
}
