//! Copies an array between its stored order and a scratch copy in the order of the stream, a box
//! at a time. The stored side is visited from its first byte to its last.

use std::{iter, ops::Range, path::Path};

use rayon::prelude::*;

use super::{Layout, Ranges, copy_samples, lengths};
use crate::{
    error::Result,
    format::io::{
        limits,
        runs::{PIECE, Runs},
        scratch::ScratchArray,
    },
};

/// If the runs are shorter than this, an extra pass through a second scratch file is faster.
const SHORTEST_RUN: usize = 2048;

/// Reads a box of a stored array. The result holds just that box, in the order of the stream, and
/// is in memory if it takes at most `memory` bytes.
pub fn gather(
    stored: &Layout,
    ranges: &Ranges,
    memory: usize,
    mut read: impl FnMut(&Ranges, &mut [u8]) -> Result<()>,
) -> Result<ScratchArray> {
    let (from, folder) = (stored.resized(lengths(ranges)), &std::env::temp_dir());
    let (to, shape) = (from.as_streamed(), from.buffer_shape());
    let mut result = match from.bytes() <= memory as u64 {
        true => ScratchArray::Memory(vec![0; from.bytes() as usize]),
        false => ScratchArray::file(folder)?,
    };
    let read = |part: &Ranges, into: &mut [u8]| {
        let moved =
            part.iter().zip(ranges).map(|(it, all)| all.start + it.start..all.start + it.end);
        read(&moved.collect::<Vec<_>>(), into)
    };
    if to.has_long_runs(&shape) {
        copy(&from, &to, shape, &from, read, |runs, bytes| result.write(&runs, bytes))?;
    } else {
        let mut plain = ScratchArray::file(folder)?;
        copy(&from, &from, shape, &from, read, |runs, bytes| plain.write(&runs, bytes))?;
        transpose(&plain, &from, &mut result, &to)?;
    }
    Ok(result)
}

/// Writes a whole array, which `streamed` holds in the order of the stream.
pub fn scatter(
    mut streamed: ScratchArray,
    to: &Layout,
    folder: &Path,
    write: impl FnMut(Runs, &[u8]) -> Result<()>,
) -> Result<()> {
    let (mut from, shape) = (to.as_streamed(), to.buffer_shape());
    if !from.has_long_runs(&shape) {
        let mut turned = ScratchArray::file(folder)?;
        transpose(&streamed, &from, &mut turned, to)?;
        (streamed, from) = (turned, to.clone());
    }
    copy(&from, to, shape, to, |part, into| streamed.read(&from.runs(part), into), write)
}

/// Copies between two scratch arrays of different orders. It grows the box that is copied at once
/// along the fastest axes of both arrays in turn, so that both see long runs.
fn transpose(
    input: &ScratchArray,
    from: &Layout,
    output: &mut ScratchArray,
    to: &Layout,
) -> Result<()> {
    let mut shape = vec![1; from.sizes.len()];
    for side in [from, to].into_iter().cycle() {
        let fits = 2 * shape.iter().product::<usize>() * from.sample_bytes <= limits::BUFFER_BYTES;
        match side.order.iter().find(|&&axis| shape[axis] < side.sizes[axis]) {
            Some(&axis) if fits => shape[axis] = side.sizes[axis].min(2 * shape[axis]),
            _ => break,
        }
    }
    let read = |part: &Ranges, into: &mut [u8]| input.read(&from.runs(part), into);
    copy(from, to, shape, to, read, |runs, bytes| output.write(&runs, bytes))
}

/// Copies boxes of one shape, in the order in which `leader` stores them.
fn copy(
    from: &Layout,
    to: &Layout,
    shape: Vec<usize>,
    leader: &Layout,
    mut read: impl FnMut(&Ranges, &mut [u8]) -> Result<()>,
    mut write: impl FnMut(Runs, &[u8]) -> Result<()>,
) -> Result<()> {
    let (mut buffer, mut turned) = (Vec::new(), Vec::new());
    for part in boxes(from.whole(), shape, leader.order.clone()) {
        let sides = [from, to].map(|side| side.resized(lengths(&part)));
        buffer.resize(sides[0].bytes() as usize, 0);
        read(&part, &mut buffer)?;
        let is_alike = |axis: usize| sides[0].strides[axis] == sides[1].strides[axis];
        if (0..part.len()).all(|axis| part[axis].len() == 1 || is_alike(axis)) {
            write(to.runs(&part), &buffer)?;
        } else {
            turned.resize(buffer.len(), 0);
            turn(&buffer, &mut turned, &sides);
            write(to.runs(&part), &turned)?;
        }
    }
    Ok(())
}

/// Reorders one box in memory. Threads take parts of it that are contiguous in the result.
fn turn(from: &[u8], to: &mut [u8], [from_side, to_side]: &[Layout; 2]) {
    let width = to_side.sample_bytes;
    let steps = |side: &Layout| -> Vec<_> { side.strides.iter().map(|&it| it as usize).collect() };
    let (from_steps, to_steps) = (steps(from_side), steps(to_side));
    let shape = to_side.leading_shape(PIECE / width);
    let mut rest = to;
    let parts = boxes(to_side.whole(), shape, to_side.order.clone()).filter_map(|part| {
        let bytes = part.iter().map(Range::len).product::<usize>() * width;
        Some((part, rest.split_off_mut(..bytes)?))
    });
    parts.collect::<Vec<_>>().into_par_iter().for_each(|(part, to)| {
        let along = (0..part.len()).max_by_key(|&axis| part[axis].len()).unwrap_or(0);
        let (count, from_step, to_step) = (part[along].len(), from_steps[along], to_steps[along]);
        let corner: usize = part.iter().zip(&from_steps).map(|(it, step)| it.start * step).sum();
        let across =
            || to_side.order.iter().copied().filter(|&it| it != along && part[it].len() > 1);
        for line in 0..to.len() / width / count {
            let (mut rest, mut from_start, mut to_start) = (line, corner, 0);
            for axis in across() {
                from_start += rest % part[axis].len() * from_steps[axis];
                to_start += rest % part[axis].len() * to_steps[axis];
                rest /= part[axis].len();
            }
            let to = &mut to[to_start..][..(count - 1) * to_step + width];
            copy_samples(&from[from_start..], from_step / width, to, to_step / width, width);
        }
    });
}

impl Layout {
    /// Returns the shape of the largest box that is one run and has at most `most` samples.
    pub(super) fn leading_shape(&self, mut most: usize) -> Vec<usize> {
        let mut shape = vec![1; self.sizes.len()];
        for &axis in &self.order {
            shape[axis] = most.min(self.sizes[axis]).max(1);
            most /= self.sizes[axis].max(1);
        }
        shape
    }

    pub(super) fn buffer_shape(&self) -> Vec<usize> {
        self.leading_shape(limits::BUFFER_BYTES / self.sample_bytes)
    }

    fn has_long_runs(&self, shape: &[usize]) -> bool {
        let runs = self.runs(&shape.iter().map(|&size| 0..size).collect::<Vec<_>>());
        runs.unbroken_start().is_some() || runs.length() >= SHORTEST_RUN
    }
}

/// Covers `all` with boxes of one shape, counting along the axes in `order`, fastest first.
pub fn boxes(
    all: Vec<Range<usize>>,
    shape: Vec<usize>,
    order: Vec<usize>,
) -> impl Iterator<Item = Vec<Range<usize>>> {
    let first = all.iter().zip(&shape).map(|(all, size)| all.start..all.end.min(all.start + size));
    let first = Some(first.collect::<Vec<_>>()).filter(|_| !all.iter().any(Range::is_empty));
    iter::successors(first, move |last| {
        let mut next = last.clone();
        for &axis in &order {
            let has_more = last[axis].end < all[axis].end;
            let start = if has_more { last[axis].end } else { all[axis].start };
            next[axis] = start..all[axis].end.min(start + shape[axis]);
            if has_more {
                return Some(next);
            }
        }
        None
    })
}
