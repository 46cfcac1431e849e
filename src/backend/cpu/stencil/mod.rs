//! Weighted sums, minima and maxima over a window: three 1D passes if the stencil is separable,
//! by chords for balls and the like, or else one pass over all taps.

mod chords;
pub mod extreme;
mod fold;
mod line;
pub mod sum;
mod two_valued;

use self::{
    chords::{ChordRounds, OVERRUN_BYTES, held_chords},
    fold::{Fold, Rows, Taps},
    line::{Line, has_blocks},
};
use super::{
    padded::PaddedRows,
    simd::{Aligned, InstructionSet, LINE, row_pitch},
    tiles::{Tile, rows, with_halo},
};
use crate::{
    graph::step::Stencil,
    plan::spans,
    volume::{Extent, X, Y, Z},
};

pub fn tile_shape(stencil: &Stencil, window: Extent, element_bytes: usize) -> Extent {
    const MOST_BYTES: usize = 32 << 20;
    // Long rows stream from memory far better than short ones that would keep a tile in cache.
    let width = (1024 / element_bytes).max(2 * window[X]);
    match stencil {
        Stencil::Dense(_) => [width, 16, 16],
        Stencil::Chords(chords) => {
            let row_bytes = if chords.count() > 16 { 512 } else { 1024 };
            [(row_bytes / element_bytes).max(128), (8 * window[Y]).max(64), 8]
        }
        Stencil::Separable(rows) if is_flat(rows) => {
            [(4096 / element_bytes).max(width), (3 * (window[Y] - 1)).max(64), 1]
        }
        Stencil::Separable(rows) => {
            let height = (3 * (window[Y] - 1)).max(32);
            let plane_bytes = (width + window[X]) * (height + window[Y]) * element_bytes;
            let depth = match window[Z] {
                // The blocks of the halo cost as much as those of the tile.
                depth if has_blocks(&rows[Z]) => depth.next_power_of_two().min(64),
                10.. => 16,
                _ => 8,
            };
            [width, height, (MOST_BYTES / plane_bytes).clamp(8, depth) & !7]
        }
    }
}

/// Whether the pass along z is left out. Its one weight, which is a half in a Gaussian, then scales
/// those along y. Only a power of two does that exactly.
fn is_flat(rows: &[Vec<f64>; 3]) -> bool {
    matches!(rows[Z][..], [1.0] | [0.5])
}

/// The weights of the passes along x, y and z.
fn pass_weights(rows: &[Vec<f64>; 3]) -> [Vec<f64>; 3] {
    match is_flat(rows) {
        true => [rows[X].clone(), rows[Y].iter().map(|it| it * rows[Z][0]).collect(), Vec::new()],
        false => rows.clone(),
    }
}

/// The multiply-adds, or like operations, that the CPU takes for each voxel.
pub fn tap_count(stencil: &Stencil) -> usize {
    match stencil {
        Stencil::Separable(rows) => rows.iter().map(|row| line::tap_count(row)).sum(),
        _ => stencil.tap_count(),
    }
}

fn pitch_bytes(window: Extent, shape: Extent, element_bytes: usize) -> usize {
    row_pitch::<u8>((shape[X] + window[X] - 1) * element_bytes + OVERRUN_BYTES)
}

/// The rows of each of the [`Buffers`].
fn buffer_rows(stencil: &Stencil, window: Extent, shape: Extent, pitch_bytes: usize) -> [usize; 3] {
    let padded = with_halo(shape, window);
    match stencil {
        Stencil::Dense(_) => [padded[Z] * plane_rows(padded), 0, BATCH_ROWS],
        Stencil::Chords(chords) => {
            [shape[Z] * window[Y], padded[Z], held_chords(pitch_bytes).min(chords.count())]
        }
        Stencil::Separable(rows) => {
            let planes = if is_flat(rows) { 1 } else { shape[Z].next_multiple_of(2) };
            let [before_planes, before_rows] = block_rows(rows, padded);
            let passing = before_rows + padded[Z].max(BATCH_ROWS) + 2;
            [before_planes + planes * plane_rows(padded), passing, BATCH_ROWS]
        }
    }
}

/// The rows that are set aside for the blocks of long lines, at the start of the first two buffers.
/// The blocks of each later plane replace the plane before it.
fn block_rows(rows: &[Vec<f64>; 3], padded: Extent) -> [usize; 2] {
    let [x, y, z] = rows.each_ref().map(|row| usize::from(has_blocks(row)));
    [y * plane_rows(padded), x.max(z) * (padded[Z].max(BATCH_ROWS) + 1)]
}

/// The rows of a plane's buffer. There is a spare one, because rows are computed in pairs. An odd
/// number spreads the planes over the cache's sets.
fn plane_rows(padded: Extent) -> usize {
    (padded[Y] + 1) | 1
}

/// An upper estimate of a thread's working memory.
pub fn scratch_bytes(
    stencil: &Stencil,
    window: Extent,
    shape: Extent,
    element_bytes: usize,
) -> usize {
    let pitch = pitch_bytes(window, shape, element_bytes);
    let rows: usize = buffer_rows(stencil, window, shape, pitch).iter().sum();
    // The last rows hold the weights of an average, or the bits of a two-valued tile.
    (rows + 8 + (shape[Y] * shape[Z]).max(rows / element_bytes)) * pitch
}

/// The memory of the weights and taps, which all threads share.
pub fn table_bytes(stencil: &Stencil) -> usize {
    match stencil {
        Stencil::Dense(weights) => weights.values.len() * (size_of::<f64>() + 24),
        Stencil::Chords(_) => stencil.tap_count() * LINE,
        Stencil::Separable(_) => 0,
    }
}

enum Passes<O: Fold> {
    /// The pass along z comes first, so that the halo's planes need no pass along y or x.
    Separable(Box<Lines<O>>),
    Chords(ChordRounds<O>),
    Dense(Taps<O>),
}

struct Lines<O: Fold> {
    x: Line<O>,
    y: Line<O>,
    z: Option<Line<O>>,
    /// Where the lines' inputs start in the first two buffers.
    gaps: [usize; 2],
}

/// How many rows ahead the input is prefetched.
const AHEAD: usize = 3;
/// The rows of a plane that go through the last passes together.
const BATCH_ROWS: usize = 16;

/// Reads row `(y, z)` of the input into a row of elements.
type Gather<'a, E> = &'a mut dyn FnMut(&PaddedRows, usize, usize, &mut [E]);

/// Takes row `(y, z)` of a tile's results.
type Emit<'a, E> = &'a mut dyn FnMut(usize, usize, &mut [E]);

/// Applies a stencil to tiles of at most some shape.
struct Reducer<O: Fold> {
    isa: InstructionSet,
    passes: Passes<O>,
    window: Extent,
    shape: Extent,
    row_pitch: usize,
    plane_pitch: usize,
    buffer_rows: [usize; 3],
}

pub struct Buffers<E> {
    /// The padded tile for a dense stencil, the result of the pass along z for a separable one, and
    /// the unfinished outputs for chords.
    planes: Aligned<E>,
    /// One y of the input, and later the input of the pass along x.
    rows: Aligned<E>,
    /// Finished rows, or the table of chords.
    results: Aligned<E>,
}

impl<O: Fold> Reducer<O> {
    fn new(isa: InstructionSet, stencil: &Stencil, window: Extent, shape: Extent) -> Self {
        let pitch_bytes = pitch_bytes(window, shape, size_of::<O::Element>());
        let row_pitch = pitch_bytes / size_of::<O::Element>();
        let plane_pitch = row_pitch * plane_rows(with_halo(shape, window));
        let passes = match stencil {
            Stencil::Dense(weights) => Passes::Dense(Taps::new(weights, row_pitch, plane_pitch)),
            Stencil::Chords(chords) => Passes::Chords(ChordRounds::new(chords, row_pitch)),
            Stencil::Separable(rows) => {
                let gaps = block_rows(rows, with_halo(shape, window)).map(|it| it * row_pitch);
                let [x, y, z] = pass_weights(rows);
                Passes::Separable(Box::new(Lines {
                    x: Line::new(&x, X, row_pitch, gaps[1]),
                    y: Line::new(&y, Y, row_pitch, gaps[0]),
                    z: (!z.is_empty()).then(|| Line::new(&z, Z, row_pitch, gaps[1])),
                    gaps,
                }))
            }
        };
        let buffer_rows = buffer_rows(stencil, window, shape, pitch_bytes);
        Self { isa, passes, window, shape, row_pitch, plane_pitch, buffer_rows }
    }

    fn buffers(&self) -> Buffers<O::Element> {
        let [planes, rows, results] = self.buffer_rows.map(|it| Aligned::new(it * self.row_pitch));
        Buffers { planes, rows, results }
    }

    /// Reduces the windows of a tile, and hands each row on while it is in cache.
    fn apply(
        &self,
        tile: &Tile,
        gather: Gather<O::Element>,
        buffers: &mut Buffers<O::Element>,
        emit: Emit<O::Element>,
    ) {
        match &self.passes {
            Passes::Separable(lines) => self.in_passes(lines, tile, gather, buffers, emit),
            Passes::Chords(chords) => self.by_chords(chords, tile, gather, buffers, emit),
            Passes::Dense(taps) => self.directly(taps, tile, gather, buffers, emit),
        }
    }

    /// Gathers one y of a padded tile, a row for each plane.
    fn gather_planes(
        &self,
        source: &PaddedRows,
        y: usize,
        depth: usize,
        gather: Gather<O::Element>,
        into: &mut [O::Element],
    ) {
        for z in 0..depth {
            let (next_y, next_z) = match z + AHEAD {
                next if next < depth => (y, next),
                _ if depth < AHEAD => (y + AHEAD, z),
                next => (y + 1, next - depth),
            };
            source.prefetch(next_y, next_z);
            gather(source, y, z, &mut into[z * self.row_pitch..][..source.columns.len()]);
        }
    }

    /// Calls `fill` for each batch of rows, with the batch's start in `Buffers::planes`, and emits
    /// the results.
    fn in_batches(
        &self,
        extent: Extent,
        results: &mut [O::Element],
        emit: Emit<O::Element>,
        mut fill: impl FnMut(usize, Rows, &mut [O::Element]),
    ) {
        let Self { row_pitch, plane_pitch, .. } = *self;
        for z in 0..extent[Z] {
            for batch in spans(0..extent[Y], BATCH_ROWS) {
                let outputs =
                    Rows { width: extent[X], count: batch.len(), target_pitch: row_pitch };
                fill(z * plane_pitch + batch.start * row_pitch, outputs, results);
                for (y, row) in batch.zip(results.chunks_mut(row_pitch)) {
                    emit(y, z, &mut row[..extent[X]]);
                }
            }
        }
    }

    /// Rows and columns that a border repeats are filtered once and then copied. Otherwise a wide
    /// window would cost the cube of its width.
    fn in_passes(
        &self,
        lines: &Lines<O>,
        tile: &Tile,
        gather: Gather<O::Element>,
        Buffers { planes, rows: passing, results }: &mut Buffers<O::Element>,
        emit: Emit<O::Element>,
    ) {
        let Self { isa, row_pitch, plane_pitch, .. } = *self;
        let padded = tile.padded_extent();
        let [(xs, x_copies), (ys, y_copies)] =
            [X, Y].map(|axis| tile.input.originals(axis, tile.origin[axis], padded[axis]));
        let [left, top, front] = tile.origin;
        let source = tile.input.rows([left + xs.start, top, front], xs.len());
        let [plane_gap, row_gap] = lines.gaps;
        let rows_of = |count| Rows { width: xs.len(), count, target_pitch: row_pitch };
        for y in ys {
            let into = &mut planes[plane_gap + y * row_pitch..];
            let Some(along_z) = &lines.z else {
                self.gather_planes(&source, y, 1, gather, into);
                continue;
            };
            self.gather_planes(&source, y, padded[Z], gather, &mut passing[row_gap..]);
            let slices = rows_of(tile.extent[Z]);
            along_z.prepare(isa, passing, slices);
            along_z.apply(isa, passing, into, Rows { target_pitch: plane_pitch, ..slices });
        }
        self.in_batches(tile.extent, results, emit, |first, outputs, results| {
            if first.is_multiple_of(plane_pitch) {
                let plane = &mut planes[plane_gap + first..];
                for &(from, to) in &y_copies {
                    plane
                        .copy_within(from * row_pitch..from * row_pitch + xs.len(), to * row_pitch);
                }
                lines.y.prepare(isa, &mut planes[first..], rows_of(tile.extent[Y]));
            }
            let rows = &mut passing[row_gap..];
            lines.y.apply(isa, &planes[first..], &mut rows[xs.start..], rows_of(outputs.count));
            for row in rows.chunks_mut(row_pitch).take(outputs.count) {
                x_copies.iter().for_each(|&(from, to)| row[to] = row[from]);
            }
            lines.x.prepare(isa, passing, outputs);
            lines.x.apply(isa, passing, results, outputs);
        });
    }

    fn by_chords(
        &self,
        chords: &ChordRounds<O>,
        tile: &Tile,
        gather: Gather<O::Element>,
        Buffers { planes, rows: passing, results: table }: &mut Buffers<O::Element>,
        emit: Emit<O::Element>,
    ) {
        let (Self { isa, row_pitch, .. }, height) = (self, self.window[Y]);
        let padded = tile.padded_extent();
        let (source, width) = (tile.padded_rows(), tile.extent[X]);
        // Each plane has a ring of unfinished rows. The oldest is emitted, and then used again.
        let mut places: Vec<usize> = (0..height).map(|y| y * row_pitch).collect();
        planes.fill(O::identity());
        for y in 0..padded[Y] {
            self.gather_planes(&source, y, padded[Z], gather, passing);
            for (z, ring) in planes.chunks_mut(height * row_pitch).take(tile.extent[Z]).enumerate()
            {
                let rows = &passing[z * row_pitch..];
                chords.take_row(*isa, rows, [padded[X], width], table, ring, &places);
                let oldest = &mut ring[places[height - 1]..][..*row_pitch];
                if let Some(y) = (y + 1).checked_sub(height) {
                    emit(y, z, &mut oldest[..width]);
                }
                oldest.fill(O::identity());
            }
            places.rotate_right(1);
        }
    }

    fn directly(
        &self,
        taps: &Taps<O>,
        tile: &Tile,
        gather: Gather<O::Element>,
        Buffers { planes, results, .. }: &mut Buffers<O::Element>,
        emit: Emit<O::Element>,
    ) {
        let (padded, source) = (tile.padded_extent(), tile.padded_rows());
        for (y, z) in rows(padded) {
            let (next_y, next_z) = match y + AHEAD {
                next if next < padded[Y] => (next, z),
                next => (next - padded[Y], z + 1),
            };
            source.prefetch(next_y, next_z);
            let row = &mut planes[z * self.plane_pitch + y * self.row_pitch..][..padded[X]];
            gather(&source, y, z, row);
        }
        self.in_batches(tile.extent, results, emit, |first, outputs, results| {
            taps.apply(self.isa, &planes[first..], results, outputs);
        });
    }

    /// The result of three passes over a window full of `value`, rounded just as in any tile.
    fn of_constant(isa: InstructionSet, rows: &[Vec<f64>; 3], value: O::Element) -> O::Element {
        let passes = pass_weights(rows);
        passes.iter().rev().filter(|weights| !weights.is_empty()).fold(value, |value, weights| {
            let length = weights.len() + LINE;
            let (mut buffer, mut result) = (vec![value; 2 * length], [value; LINE]);
            let one = Rows { width: 1, count: 1, target_pitch: 0 };
            let line = Line::<O>::new(weights, X, 0, length);
            line.prepare(isa, &mut buffer, one);
            line.apply(isa, &buffer, &mut result, one);
            result[0]
        })
    }
}
