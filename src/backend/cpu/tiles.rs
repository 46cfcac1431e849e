//! Shares the tiles of a step's output among the threads.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicUsize, Ordering},
};

use rayon::prelude::*;

use super::{padded::Padded, simd::prefetch};
use crate::{
    backend::engine::{Counts, ShouldStop},
    volume::{Extent, X, Y, Z, voxel_count},
};

/// A box of output voxels. Its windows start at the same position of the padded block.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub origin: Extent,
    pub extent: Extent,
}

impl Tile {
    /// Covers `extent` with tiles of at most `shape`. Returns their count, and a function from
    /// index to tile.
    pub fn grid(extent: Extent, shape: Extent) -> (usize, impl Fn(usize) -> Self) {
        let counts: Extent = std::array::from_fn(|axis| extent[axis].div_ceil(shape[axis]));
        (voxel_count(counts), move |number| {
            let place = [
                number % counts[X],
                number / counts[X] % counts[Y],
                number / (counts[X] * counts[Y]),
            ];
            let origin: Extent = std::array::from_fn(|axis| place[axis] * shape[axis]);
            Self {
                origin,
                extent: std::array::from_fn(|axis| shape[axis].min(extent[axis] - origin[axis])),
            }
        })
    }
}

/// The extent of the input under the windows of `extent` outputs.
pub fn with_halo(extent: Extent, window: Extent) -> Extent {
    std::array::from_fn(|axis| extent[axis] + window[axis] - 1)
}

/// The `(y, z)` of every row of a box, in memory order.
pub fn rows(extent: Extent) -> impl Iterator<Item = (usize, usize)> {
    (0..extent[Z]).flat_map(move |z| (0..extent[Y]).map(move |y| (y, z)))
}

/// A step's output. Tiles that lie side by side share rows, so each row has a lock.
pub struct StepOutput<'a> {
    rows: Vec<Mutex<&'a mut [u8]>>,
    height: usize,
    sample_bytes: usize,
    /// Is asked before each tile, as one slab can take minutes.
    pub should_stop: ShouldStop<'a>,
}

impl<'a> StepOutput<'a> {
    pub const BYTES_PER_ROW: usize = size_of::<Mutex<&mut [u8]>>();

    pub fn new(memory: &'a mut [u8], extent: Extent, sample_bytes: usize) -> Self {
        let rows =
            memory[..voxel_count(extent) * sample_bytes].chunks_mut(extent[X] * sample_bytes);
        Self {
            rows: rows.map(Mutex::new).collect(),
            height: extent[Y],
            sample_bytes,
            should_stop: &|| false,
        }
    }

    pub fn until(self, should_stop: ShouldStop<'a>) -> Self {
        Self { should_stop, ..self }
    }

    /// Locks the tile's row `(y, z)`, and calls `fill` with the tile's part of it.
    pub fn write<R>(&self, tile: Tile, y: usize, z: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let row = &self.rows[(tile.origin[Z] + z) * self.height + tile.origin[Y] + y];
        let mut row: MutexGuard<_> = row.lock().unwrap_or_else(PoisonError::into_inner);
        let (start, bytes) =
            (tile.origin[X] * self.sample_bytes, tile.extent[X] * self.sample_bytes);
        // Taking a lock waits for earlier stores. Prefetch a later row, so that its stores hit the
        // cache.
        prefetch(row.as_ptr().wrapping_add(2 * row.len() + start), bytes);
        fill(&mut row[start..][..bytes])
    }
}

/// Computes a whole step.
pub trait StepKernel: Send {
    fn run(&mut self, input: Padded, output: &StepOutput) -> Counts;
}

/// Computes a step tile by tile.
pub trait TileKernel: Send + Sync {
    /// A thread's working memory.
    type Scratch: Send;

    fn scratch(&self) -> Self::Scratch;

    fn compute(
        &self,
        input: Padded,
        tile: Tile,
        scratch: &mut Self::Scratch,
        output: &StepOutput,
    ) -> Counts;
}

pub fn tiled<K: TileKernel + 'static>(
    kernel: K,
    shape: Extent,
    workers: usize,
) -> Box<dyn StepKernel> {
    Box::new(Tiled { kernel, shape, scratch: (0..workers).map(|_| None).collect() })
}

struct Tiled<K: TileKernel> {
    kernel: K,
    shape: Extent,
    /// Allocated by each worker when it first gets a tile.
    scratch: Vec<Option<K::Scratch>>,
}

impl<K: TileKernel> StepKernel for Tiled<K> {
    fn run(&mut self, input: Padded, output: &StepOutput) -> Counts {
        let (count, tile) = Tile::grid(input.output_extent(), self.shape);
        let next = AtomicUsize::new(0);
        let work = |scratch: &mut Option<K::Scratch>| {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let compute = |number| {
                self.kernel.compute(
                    input,
                    tile(number),
                    scratch.get_or_insert_with(|| self.kernel.scratch()),
                    output,
                )
            };
            numbers
                .take_while(|&number| number < count && !(output.should_stop)())
                .map(compute)
                .sum::<Counts>()
        };
        self.scratch.par_iter_mut().take(count).with_max_len(1).map(work).sum()
    }
}
