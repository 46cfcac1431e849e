//! Reorders the axes of an array from one file into another, a box at a time.

use std::{cmp::Reverse, fs::File, io};

use super::copy_samples;
use crate::format::io::{codec::Positioned, limits};

/// One axis, with the bytes between its elements in both files.
#[derive(Clone, Copy)]
pub struct Move {
    pub size: usize,
    pub from: u64,
    pub to: u64,
}

pub fn transpose(from: &File, to: &File, axes: &[Move], width: usize) -> io::Result<()> {
    let sides = [Side::new(axes, |axis| axis.from), Side::new(axes, |axis| axis.to)];
    let full = box_shape(axes, &sides, limits::BUFFER_BYTES / width);
    let counts: Vec<_> = axes.iter().zip(&full).map(|(axis, &n)| axis.size.div_ceil(n)).collect();
    let (mut read, mut turned) = (Vec::new(), Vec::new());
    for_each_index(&counts, |index| {
        let corner: Vec<_> = index.iter().zip(&full).map(|(i, n)| i * n).collect();
        let shape: Vec<_> =
            (0..axes.len()).map(|a| full[a].min(axes[a].size - corner[a])).collect();
        read.resize(shape.iter().product::<usize>() * width, 0);
        turned.resize(read.len(), 0);
        sides[0].for_each_run(axes, &corner, &shape, width, |offset, run| {
            from.fill_at(offset, &mut read[run])
        })?;
        turn(&read, &mut turned, &sides, &shape, width)?;
        sides[1].for_each_run(axes, &corner, &shape, width, |offset, run| {
            to.put_at(offset, &turned[run])
        })
    })
}

/// Grows the box along the fastest axes of both files in turn, so that both see long runs.
fn box_shape(axes: &[Move], sides: &[Side; 2], most_samples: usize) -> Vec<usize> {
    let mut shape = vec![1; axes.len()];
    for side in sides.iter().cycle() {
        let growing = side.order.iter().rev().find(|&&axis| shape[axis] < axes[axis].size);
        match growing {
            Some(&axis) if 2 * shape.iter().product::<usize>() <= most_samples => {
                shape[axis] = axes[axis].size.min(2 * shape[axis]);
            }
            _ => break,
        }
    }
    shape
}

/// Reorders one box in memory.
fn turn(
    from: &[u8],
    to: &mut [u8],
    sides: &[Side; 2],
    shape: &[usize],
    width: usize,
) -> io::Result<()> {
    let [from_steps, to_steps] = sides.each_ref().map(|side| side.dense_steps(shape));
    let Some(longest) = (0..shape.len()).max_by_key(|&axis| shape[axis]) else {
        to.copy_from_slice(from);
        return Ok(());
    };
    let mut lines = shape.to_vec();
    lines[longest] = 1;
    for_each_index(&lines, |index| {
        let line = |steps: &[usize]| {
            let first: usize = index.iter().zip(steps).map(|(i, step)| i * step).sum();
            first * width..(first + (shape[longest] - 1) * steps[longest] + 1) * width
        };
        let (from, to) = (&from[line(&from_steps)], &mut to[line(&to_steps)]);
        copy_samples(from, from_steps[longest], to, to_steps[longest], width);
        Ok(())
    })
}

/// How one of the two files orders the axes.
struct Side {
    /// Slowest first.
    order: Vec<usize>,
    strides: Vec<u64>,
}

impl Side {
    fn new(axes: &[Move], stride: fn(&Move) -> u64) -> Self {
        let strides: Vec<_> = axes.iter().map(stride).collect();
        let mut order: Vec<_> = (0..axes.len()).collect();
        order.sort_by_key(|&axis| Reverse(strides[axis]));
        Self { order, strides }
    }

    /// The samples between neighbours along each axis of a box that is dense in this order.
    fn dense_steps(&self, shape: &[usize]) -> Vec<usize> {
        let (mut steps, mut step) = (vec![0; shape.len()], 1);
        for &axis in self.order.iter().rev() {
            steps[axis] = step;
            step *= shape[axis];
        }
        steps
    }

    /// Visits each unbroken run of the box: its offset in the file, and its bytes in the dense box.
    fn for_each_run(
        &self,
        axes: &[Move],
        corner: &[usize],
        shape: &[usize],
        width: usize,
        mut visit: impl FnMut(u64, std::ops::Range<usize>) -> io::Result<()>,
    ) -> io::Result<()> {
        let cut = self.order.iter().rposition(|&axis| shape[axis] < axes[axis].size).unwrap_or(0);
        let (outer, inner) = self.order.split_at(cut);
        let length = inner.iter().map(|&axis| shape[axis]).product::<usize>() * width;
        let origin: u64 = corner.iter().zip(&self.strides).map(|(&i, step)| i as u64 * step).sum();
        let mut done = 0;
        for_each_index(&outer.iter().map(|&axis| shape[axis]).collect::<Vec<_>>(), |index| {
            let within: u64 =
                index.iter().zip(outer).map(|(&i, &a)| i as u64 * self.strides[a]).sum();
            done += length;
            visit(origin + within, done - length..done)
        })
    }
}

/// Counts through every index below `sizes`, the last axis fastest.
fn for_each_index(
    sizes: &[usize],
    mut visit: impl FnMut(&[usize]) -> io::Result<()>,
) -> io::Result<()> {
    let mut index = vec![0; sizes.len()];
    loop {
        visit(&index)?;
        let Some(axis) = (0..sizes.len()).rfind(|&axis| index[axis] + 1 < sizes[axis]) else {
            return Ok(());
        };
        index[axis] += 1;
        index[axis + 1..].fill(0);
    }
}
