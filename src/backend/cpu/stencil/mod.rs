//! Weighted sums, minima and maxima over a window: three 1D passes that stay in cache if the
//! stencil is separable, or else one pass over all taps.

pub mod extreme;
mod fold;
pub mod sum;

use self::fold::{Fold, Rows, Taps};
use super::{
    padded::{Columns, Padded},
    simd::{Aligned, LINE, Level, row_pitch},
    tiles::{Tile, rows, with_halo},
};
use crate::{
    graph::{step::Stencil, weights::Weights},
    plan::spans,
    volume::{Extent, X, Y, Z},
};

pub fn tile_shape(stencil: &Stencil, window: Extent, element_bytes: usize) -> Extent {
    const MOST_BYTES: usize = 16 << 20;
    // Long rows stream from memory far better than short ones that would keep a tile in cache.
    let width = (1024 / element_bytes).max(2 * window[X].min(256));
    match stencil {
        Stencil::Dense(_) => [width, 16, 16],
        Stencil::Separable(_) => {
            let height = (2 * (window[Y] - 1)).clamp(32, 512);
            let plane_bytes = (width + window[X]) * (height + window[Y]) * element_bytes;
            let depth = if window[Z] > 9 { 16 } else { 8 };
            [width, height, (MOST_BYTES / plane_bytes).clamp(2, depth)]
        }
    }
}

/// An upper estimate of a thread's working memory.
pub fn scratch_bytes(
    stencil: &Stencil,
    window: Extent,
    shape: Extent,
    element_bytes: usize,
) -> usize {
    let [width, height, depth] = with_halo(shape, window).map(|length| length + 2);
    let input_rows = match stencil {
        Stencil::Dense(_) => height * depth,
        Stencil::Separable(_) => depth + height * (shape[Z] + 2),
    };
    (input_rows + 2 * BATCH_ROWS + shape[Y] * shape[Z]) * (width * element_bytes + 3 * LINE)
}

/// The memory of the weights and taps, which all threads share.
pub fn table_bytes(stencil: &Stencil) -> usize {
    match stencil {
        Stencil::Dense(weights) => weights.values.len() * (size_of::<f64>() + 24),
        Stencil::Separable(_) => 0,
    }
}

enum Passes<O: Fold> {
    /// The pass along z comes first, so that the halo's planes need no pass along y or x.
    Separable {
        z: Taps<O>,
        y: Taps<O>,
        x: Taps<O>,
    },
    Dense(Taps<O>),
}

/// The rows of a plane that go through the last passes together.
const BATCH_ROWS: usize = 16;

/// Fills or takes row `(y, z)` of a tile.
type RowVisitor<'a, E> = &'a mut dyn FnMut(usize, usize, &mut [E]);

/// Applies a stencil to tiles of at most some shape.
struct Reducer<O: Fold> {
    level: Level,
    passes: Passes<O>,
    window: Extent,
    shape: Extent,
    row_pitch: usize,
    plane_pitch: usize,
}

pub struct Buffers<E> {
    /// The padded tile or, for separable passes, the result of the one along z.
    planes: Aligned<E>,
    /// The input of the pass along z, and later of that along x.
    rows: Aligned<E>,
    results: Aligned<E>,
}

impl<O: Fold> Reducer<O> {
    fn new(level: Level, stencil: &Stencil, window: Extent, shape: Extent) -> Self {
        let padded = with_halo(shape, window);
        let row_pitch = row_pitch::<O::Element>(padded[X]);
        let plane_pitch = row_pitch * ((padded[Y] + 1) | 1);
        let pass = |row: &Vec<f64>, size| {
            Taps::new(&Weights { size, centre: [0; 3], values: row.clone() }, row_pitch, 0)
        };
        let passes = match stencil {
            Stencil::Dense(weights) => Passes::Dense(Taps::new(weights, row_pitch, plane_pitch)),
            Stencil::Separable([x, y, z]) => Passes::Separable {
                z: pass(z, [1, z.len(), 1]),
                y: pass(y, [1, y.len(), 1]),
                x: pass(x, [x.len(), 1, 1]),
            },
        };
        Self { level, passes, window, shape, row_pitch, plane_pitch }
    }

    fn buffers(&self) -> Buffers<O::Element> {
        let padded = with_halo(self.shape, self.window);
        let (planes, rows) = match self.passes {
            Passes::Dense(_) => (padded[Z], 0),
            Passes::Separable { .. } => {
                (self.shape[Z].next_multiple_of(2), padded[Z].max(BATCH_ROWS) + 1)
            }
        };
        Buffers {
            planes: Aligned::new(planes * self.plane_pitch),
            rows: Aligned::new(rows * self.row_pitch),
            results: Aligned::new(BATCH_ROWS * self.row_pitch),
        }
    }

    /// Starts loading the row that `apply` gathers a little after row `(y, z)` of the padded tile.
    fn prefetch_after(&self, input: Padded, columns: &Columns, tile: Tile, y: usize, z: usize) {
        const AHEAD: usize = 3;
        let padded = with_halo(tile.extent, self.window);
        let (y, z) = match self.passes {
            Passes::Dense(_) if y + AHEAD < padded[Y] => (y + AHEAD, z),
            Passes::Dense(_) => (y + AHEAD - padded[Y], z + 1),
            Passes::Separable { .. } if z + AHEAD < padded[Z] => (y, z + AHEAD),
            Passes::Separable { .. } => (y + 1, z + AHEAD - padded[Z]),
        };
        input.prefetch(columns, tile.origin[Y] + y, tile.origin[Z] + z);
    }

    /// Reduces the windows of `extent` outputs, and hands each row on while it is in cache.
    fn apply(
        &self,
        extent: Extent,
        gather: RowVisitor<O::Element>,
        Buffers { planes, rows: passing, results }: &mut Buffers<O::Element>,
        emit: RowVisitor<O::Element>,
    ) {
        let Self { level, row_pitch, plane_pitch, .. } = *self;
        let padded = with_halo(extent, self.window);
        match &self.passes {
            Passes::Dense(_) => {
                for (y, z) in rows(padded) {
                    gather(y, z, &mut planes[z * plane_pitch + y * row_pitch..][..padded[X]]);
                }
            }
            Passes::Separable { z: along_z, .. } => {
                let slices = Rows { width: padded[X], count: extent[Z], target_pitch: plane_pitch };
                for y in 0..padded[Y] {
                    for z in 0..padded[Z] {
                        gather(y, z, &mut passing[z * row_pitch..][..padded[X]]);
                    }
                    along_z.apply(level, passing, &mut planes[y * row_pitch..], slices);
                }
            }
        }
        for (z, batch) in
            (0..extent[Z]).flat_map(|z| spans(0..extent[Y], BATCH_ROWS).map(move |y| (z, y)))
        {
            let source = &planes[z * plane_pitch + batch.start * row_pitch..];
            let outputs = Rows { width: extent[X], count: batch.len(), target_pitch: row_pitch };
            match &self.passes {
                Passes::Dense(taps) => taps.apply(level, source, results, outputs),
                Passes::Separable { y: along_y, x: along_x, .. } => {
                    along_y.apply(level, source, passing, Rows { width: padded[X], ..outputs });
                    along_x.apply(level, passing, results, outputs);
                }
            }
            for (y, row) in batch.zip(results.chunks_mut(row_pitch)) {
                emit(y, z, &mut row[..extent[X]]);
            }
        }
    }

    /// The result of three passes over a window full of `value`, rounded just as in any tile.
    fn of_constant(level: Level, rows: &[Vec<f64>; 3], value: O::Element) -> O::Element {
        [Z, Y, X].into_iter().fold(value, |value, axis| {
            let pass = Stencil::Separable([rows[axis].clone(), vec![1.0], vec![1.0]]);
            let reducer = Self::new(level, &pass, [rows[axis].len(), 1, 1], [1; 3]);
            let mut result = value;
            reducer.apply(
                [1; 3],
                &mut |_, _, row| row.fill(value),
                &mut reducer.buffers(),
                &mut |_, _, row| result = row[0],
            );
            result
        })
    }
}
