//! Sums and extremes over a window: three passes that stay in cache, or one over all taps.

pub mod extreme;
mod fold;
pub mod sum;

use self::fold::{Fold, Rows, Taps};
use super::{
    simd::{Aligned, LINE, Level, row_pitch},
    tiles::{rows, with_halo},
};
use crate::{
    filter::{step::Stencil, weights::Weights},
    volume::{Extent, X, Y, Z},
};

pub fn tile_shape(stencil: &Stencil, window: Extent, element_bytes: usize) -> Extent {
    // The planes of a tile should fit a level 2 cache, and must not be a burden when they cannot.
    const CACHE_BYTES: usize = 512 << 10;
    const MOST_BYTES: usize = 16 << 20;
    let width = (1024 / element_bytes).max(2 * window[X].min(256));
    match stencil {
        Stencil::Dense(_) => [width, 16, 16],
        Stencil::Separable(_) => {
            let height = (2 * (window[Y] - 1)).clamp(32, 512);
            let plane_bytes =
                |width: usize| (width + window[X]) * (height + window[Y]) * element_bytes;
            match [width, width / 2]
                .into_iter()
                .find(|&width| 16 * plane_bytes(width) <= CACHE_BYTES)
            {
                Some(width) => [width, height, 16],
                None => [width, height, (MOST_BYTES / plane_bytes(width)).clamp(2, 8)],
            }
        }
    }
}

/// A generous count of a thread's working memory.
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
    (input_rows + 2 * (shape[Y] + 1) * shape[Z]) * (width * element_bytes + 3 * LINE)
}

/// The weights, and the taps that the threads share.
pub fn table_bytes(stencil: &Stencil) -> usize {
    match stencil {
        Stencil::Dense(weights) => weights.values.len() * (size_of::<f64>() + 24),
        Stencil::Separable(_) => 0,
    }
}

enum Passes<O: Fold> {
    /// Along z first: then the planes of the halo are only read, never filtered.
    Separable {
        z: Taps<O>,
        y: Taps<O>,
        x: Taps<O>,
    },
    Dense(Taps<O>),
}

/// Fills row `(y, z)` of the padded tile.
type Gather<'a, E> = &'a mut dyn FnMut(usize, usize, &mut [E]);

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
                (self.shape[Z].next_multiple_of(2), padded[Z].max(self.shape[Y]) + 1)
            }
        };
        Buffers {
            planes: Aligned::new(planes * self.plane_pitch),
            rows: Aligned::new(rows * self.row_pitch),
        }
    }

    fn results(&self) -> Aligned<O::Element> {
        Aligned::new(self.result_place(0, self.shape[Z]))
    }

    fn result_place(&self, y: usize, z: usize) -> usize {
        (z * self.shape[Y].next_multiple_of(2) + y) * self.row_pitch
    }

    /// Reduces the windows of `extent` outputs.
    fn apply(
        &self,
        extent: Extent,
        gather: Gather<O::Element>,
        buffers: &mut Buffers<O::Element>,
        results: &mut [O::Element],
    ) {
        let (level, padded) = (self.level, with_halo(extent, self.window));
        let output_rows = Rows { width: extent[X], count: extent[Y], target_pitch: self.row_pitch };
        match &self.passes {
            Passes::Dense(taps) => {
                for (y, z) in rows(padded) {
                    gather(
                        y,
                        z,
                        &mut buffers.planes[z * self.plane_pitch + y * self.row_pitch..]
                            [..padded[X]],
                    );
                }
                for z in 0..extent[Z] {
                    taps.apply(
                        level,
                        &buffers.planes[z * self.plane_pitch..],
                        &mut results[self.result_place(0, z)..],
                        output_rows,
                    );
                }
            }
            Passes::Separable { z: along_z, y: along_y, x: along_x } => {
                for y in 0..padded[Y] {
                    for z in 0..padded[Z] {
                        gather(y, z, &mut buffers.rows[z * self.row_pitch..][..padded[X]]);
                    }
                    let slices =
                        Rows { width: padded[X], count: extent[Z], target_pitch: self.plane_pitch };
                    along_z.apply(
                        level,
                        &buffers.rows,
                        &mut buffers.planes[y * self.row_pitch..],
                        slices,
                    );
                }
                for z in 0..extent[Z] {
                    let plane = &buffers.planes[z * self.plane_pitch..];
                    along_y.apply(
                        level,
                        plane,
                        &mut buffers.rows,
                        Rows { width: padded[X], ..output_rows },
                    );
                    along_x.apply(
                        level,
                        &buffers.rows,
                        &mut results[self.result_place(0, z)..],
                        output_rows,
                    );
                }
            }
        }
    }

    /// The result of three passes over a window full of `value`, rounded just as in any tile.
    fn of_constant(level: Level, rows: &[Vec<f64>; 3], value: O::Element) -> O::Element {
        [Z, Y, X].into_iter().fold(value, |value, axis| {
            let pass = Stencil::Separable([rows[axis].clone(), vec![1.0], vec![1.0]]);
            let reducer = Self::new(level, &pass, [rows[axis].len(), 1, 1], [1; 3]);
            let mut results = reducer.results();
            reducer.apply(
                [1; 3],
                &mut |_, _, row| row.fill(value),
                &mut reducer.buffers(),
                &mut results,
            );
            results[0]
        })
    }
}
