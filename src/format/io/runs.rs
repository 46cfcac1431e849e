//! Where the bytes of a dense buffer lie in a larger array.

use std::{iter, ops::Range};

use super::parallel;
use crate::error::Result;

/// The size of a piece of work: small enough to share a read among threads, and to convert the
/// bytes while they are in the processor's cache.
pub const PIECE: usize = 256 << 10;

/// Describes a buffer as stretches of an array. These runs have equal lengths, and lie back to back
/// in the buffer.
#[derive(Clone, Debug)]
pub struct Runs {
    start: u64,
    length: usize,
    /// The count and the stride of each axis along which the runs repeat, fastest first.
    repeats: Vec<(usize, u64)>,
}

/// Part of an image: some rows, and the same bytes of each.
#[derive(Clone, Debug)]
pub struct Rectangle {
    pub rows: Range<usize>,
    pub bytes: Range<usize>,
}

impl Runs {
    /// Describes one run that is as long as the buffer.
    pub fn from(start: u64) -> Self {
        Self { start, length: usize::MAX, repeats: Vec::new() }
    }

    /// Describes a run of `length` bytes that repeats along some axes. Each axis is a count and a
    /// stride, and the fastest comes first.
    pub fn new(start: u64, length: usize, axes: impl IntoIterator<Item = (usize, u64)>) -> Self {
        let mut runs = Self { start, length, repeats: Vec::new() };
        for (count, stride) in axes.into_iter().filter(|&(count, _)| count > 1) {
            if runs.repeats.is_empty() && stride == runs.length as u64 {
                runs.length *= count;
            } else {
                runs.repeats.push((count, stride));
            }
        }
        runs
    }

    /// Describes a rectangle of the image that begins at `start`.
    pub fn of_rectangle(start: u64, row_bytes: usize, part: &Rectangle) -> Self {
        let first = (part.rows.start * row_bytes + part.bytes.start) as u64;
        Self::new(start + first, part.bytes.len(), [(part.rows.len(), row_bytes as u64)])
    }

    /// Returns the length of each run in bytes.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Returns where the run starts, if there is only one.
    pub fn unbroken_start(&self) -> Option<u64> {
        self.repeats.is_empty().then_some(self.start)
    }

    /// Returns the offset in the array of a byte of the buffer.
    fn offset_of(&self, byte: usize) -> u64 {
        let (mut run, mut offset) = (byte / self.length, self.start + (byte % self.length) as u64);
        for &(count, stride) in &self.repeats {
            offset += (run % count) as u64 * stride;
            run /= count;
        }
        offset
    }

    /// Cuts the buffer into its runs, each with its offset in the array.
    pub fn split<'a>(&self, buffer: &'a [u8]) -> impl Iterator<Item = (u64, &'a [u8])> {
        buffer
            .chunks(self.length)
            .enumerate()
            .map(|(run, it)| (self.offset_of(run * self.length), it))
    }

    pub fn split_mut<'a>(&self, buffer: &'a mut [u8]) -> impl Iterator<Item = (u64, &'a mut [u8])> {
        buffer
            .chunks_mut(self.length)
            .enumerate()
            .map(|(run, it)| (self.offset_of(run * self.length), it))
    }

    /// Like `split_mut`, but it also cuts the runs into pieces of at most [`PIECE`] bytes.
    pub fn pieces_mut<'a>(
        &self,
        buffer: &'a mut [u8],
    ) -> impl Iterator<Item = (u64, &'a mut [u8])> {
        self.split_mut(buffer)
            .flat_map(|(start, run)| (start..).step_by(PIECE).zip(run.chunks_mut(PIECE)))
    }

    /// Fills the pieces of the buffer in parallel.
    pub fn fill(
        &self,
        buffer: &mut [u8],
        fill: impl Fn(u64, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        parallel::for_each(buffer.len(), self.pieces_mut(buffer), |(at, piece)| fill(at, piece))
    }

    /// Like `fill`, for a source where each call costs as much as reading a page of a file. If
    /// hundreds of short runs lie close together, as in a side view, it reads them with the gaps
    /// between them.
    pub fn fill_across_gaps(
        &self,
        buffer: &mut [u8],
        fill: impl Fn(u64, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        const LONGEST_RUN: usize = 256;
        const FEWEST_RUNS: usize = 256;
        const LONGEST_STRIDE: u64 = 8 << 10;
        const SPAN: usize = 64 << 10;
        let (length, repeat) = (self.length, self.repeats.first().filter(|it| it.0 >= FEWEST_RUNS));
        let Some(&(count, stride)) = repeat
            .filter(|it| length <= LONGEST_RUN && (length as u64..=LONGEST_STRIDE).contains(&it.1))
        else {
            return self.fill(buffer, fill);
        };
        let (stride, bytes) = (stride as usize, buffer.len());
        let step = SPAN / stride * length;
        let rounds = (0..).step_by(count * length).zip(buffer.chunks_mut(count * length));
        let groups =
            rounds.flat_map(|(first, round)| (first..).step_by(step).zip(round.chunks_mut(step)));
        parallel::for_each(bytes, groups, |(first, runs)| {
            let mut span = vec![0; (runs.len().div_ceil(length) - 1) * stride + length];
            fill(self.offset_of(first), &mut span)?;
            runs.chunks_mut(length)
                .zip(span.chunks(stride))
                .for_each(|(to, from)| to.copy_from_slice(&from[..to.len()]));
            Ok(())
        })
    }

    /// Cuts a buffer of `total` bytes where the array is cut into parts of `part_bytes`. Each item
    /// is the number of a part, the runs within it, and how many bytes of the buffer they take.
    pub fn by_part(
        &self,
        total: usize,
        part_bytes: u64,
    ) -> impl Iterator<Item = (usize, Self, usize)> {
        let mut done = 0;
        iter::from_fn(move || {
            let offset = (done < total).then(|| self.offset_of(done))?;
            let start = offset % part_bytes;
            let room = usize::try_from(part_bytes - start).unwrap_or(usize::MAX);
            let length = (self.length - done % self.length).min(total - done).min(room);
            let mut within = Self { start, length, repeats: Vec::new() };
            let (mut bytes, mut end) = (length, start + length as u64);
            for &(count, stride) in self.repeats.iter().filter(|_| length == self.length) {
                end += (count as u64 - 1) * stride;
                if end > part_bytes || !done.is_multiple_of(bytes * count) {
                    break;
                }
                within.repeats.push((count, stride));
                bytes *= count;
            }
            done += bytes;
            Some(((offset / part_bytes) as usize, within, bytes))
        })
    }

    /// Cuts a buffer into rectangles of the array's images, each with the number of its image.
    pub fn rectangles<'a>(
        &self,
        mut buffer: &'a mut [u8],
        row_bytes: usize,
        height: usize,
    ) -> impl Iterator<Item = (usize, Rectangle, &'a mut [u8])> {
        let mut done = 0;
        iter::from_fn(move || {
            let offset = (!buffer.is_empty()).then(|| self.offset_of(done))?;
            let (row, left) = (offset / row_bytes as u64, (offset % row_bytes as u64) as usize);
            let (image, top) = ((row / height as u64) as usize, (row % height as u64) as usize);
            let in_run = (self.length - done % self.length).min(buffer.len());
            let width = in_run.min(row_bytes - left);
            let rows = match self.repeats.first() {
                _ if width == row_bytes => in_run / row_bytes,
                Some(&(count, stride)) if width == self.length && stride == row_bytes as u64 => {
                    count - done / self.length % count
                }
                _ => 1,
            };
            let part = Rectangle { rows: top..height.min(top + rows), bytes: left..left + width };
            let bytes = part.rows.len() * width;
            done += bytes;
            Some((image, part, buffer.split_off_mut(..bytes)?))
        })
    }
}

/// Cuts a range at the multiples of `step`. Each item is the number of a step, and the part of the
/// range in it, counted from that step's start.
pub fn cut(
    range: &Range<usize>,
    step: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
    let Range { start, end } = *range;
    (start / step..end.div_ceil(step))
        .map(move |index| (index, start.saturating_sub(index * step)..step.min(end - index * step)))
}
