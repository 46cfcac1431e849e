//! Weighted sums, minima and maxima over a window: three 1D passes if the stencil is separable,
//! by chords for balls and the like, or else one pass over all taps.

mod chords;
pub mod extreme;
mod fold;
pub mod sum;
mod two_valued;

use self::{
    chords::{ChordRounds, OVERRUN_BYTES, held_chords},
    fold::{Fold, Rows, Taps},
};
use super::{
    padded::PaddedRows,
    simd::{Aligned, InstructionSet, LINE, row_pitch},
    tiles::{Tile, rows, with_halo},
};
use crate::{
    graph::{step::Stencil, weights::Weights},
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
        Stencil::Separable(_) => {
            let height = (3 * (window[Y] - 1)).max(32);
            let plane_bytes = (width + window[X]) * (height + window[Y]) * element_bytes;
            let depth = if window[Z] > 9 { 16 } else { 8 };
            [width, height, (MOST_BYTES / plane_bytes).clamp(8, depth) & !1]
        }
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
        Stencil::Separable(_) => {
            let planes = shape[Z].next_multiple_of(2);
            [planes * plane_rows(padded), padded[Z].max(BATCH_ROWS) + 1, BATCH_ROWS]
        }
    }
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
    Separable([Taps<O>; 3]),
    Chords(ChordRounds<O>),
    Dense(Taps<O>),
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

/// The taps of a separable stencil along one axis. The taps along z lie one row apart, like those
/// along y, because `gather_planes` puts the planes' rows one after the other.
fn line_taps<O: Fold>(weights: &[f64], axis: usize, row_pitch: usize) -> Taps<O> {
    let size = if axis == X { [weights.len(), 1, 1] } else { [1, weights.len(), 1] };
    Taps::new(&Weights { size, centre: [0; 3], values: weights.into() }, row_pitch, 0)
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
                Passes::Separable([X, Y, Z].map(|axis| line_taps(&rows[axis], axis, row_pitch)))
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
            Passes::Separable(taps) => self.in_passes(taps, tile, gather, buffers, emit),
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
        taps: &[Taps<O>; 3],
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
        let slices = Rows { width: xs.len(), count: tile.extent[Z], target_pitch: plane_pitch };
        for y in ys {
            self.gather_planes(&source, y, padded[Z], gather, passing);
            taps[Z].apply(isa, passing, &mut planes[y * row_pitch..], slices);
        }
        for plane in planes.chunks_mut(plane_pitch).take(tile.extent[Z]) {
            for &(from, to) in &y_copies {
                plane.copy_within(from * row_pitch..from * row_pitch + xs.len(), to * row_pitch);
            }
        }
        self.in_batches(tile.extent, results, emit, |first, outputs, results| {
            let originals = Rows { width: xs.len(), ..outputs };
            taps[Y].apply(isa, &planes[first..], &mut passing[xs.start..], originals);
            for row in passing.chunks_mut(row_pitch).take(outputs.count) {
                x_copies.iter().for_each(|&(from, to)| row[to] = row[from]);
            }
            taps[X].apply(isa, passing, results, outputs);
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
        [Z, Y, X].into_iter().fold(value, |value, axis| {
            let (line, mut result) = (vec![value; rows[axis].len() + LINE], [value; LINE]);
            let one = Rows { width: 1, count: 1, target_pitch: 0 };
            line_taps::<O>(&rows[axis], X, 0).apply(isa, &line, &mut result, one);
            result[0]
        })
    }
}
