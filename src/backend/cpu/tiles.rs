//! Divides a step's output into tiles, and hands them out to the threads.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicUsize, Ordering},
};

use rayon::prelude::*;

use super::{
    padded::{Padded, PaddedRows},
    simd::prefetch,
};
use crate::{
    backend::{
        engine::{Counts, ShouldStop},
        position_at,
    },
    graph::border::Border,
    plan::OUTSIDE,
    volume::{Extent, X, Y, Z, voxel_count},
};

/// A box of a step's outputs, with the step's input and output. The window of an output starts at
/// the same position in the padded input. Rows `(y, z)` count from the tile's corner.
#[derive(Clone, Copy)]
pub struct Tile<'a, 'b> {
    pub input: Padded<'a>,
    pub output: &'a StepOutput<'b>,
    pub origin: Extent,
    pub extent: Extent,
}

impl<'a> Tile<'a, '_> {
    /// The extent of the input under the tile's windows.
    pub fn padded_extent(&self) -> Extent {
        with_halo(self.extent, self.input.step.size)
    }

    /// The rows of the input under the tile's windows.
    pub fn padded_rows(&self) -> PaddedRows<'a> {
        self.input.rows(self.origin, self.padded_extent()[X])
    }

    /// The rows of the input at the centres of the tile's windows.
    pub fn centre_rows(&self) -> PaddedRows<'a> {
        let origin = [X, Y, Z].map(|axis| self.origin[axis] + self.input.step.centre[axis]);
        self.input.rows(origin, self.extent[X])
    }

    /// Whether the mask or the border may leave out voxels of the tile's windows.
    pub fn may_exclude(&self) -> bool {
        let (Padded { step, maps, .. }, padded) = (self.input, self.padded_extent());
        let leaves_volume =
            |axis: usize| maps[axis].source[self.origin[axis]..][..padded[axis]].contains(&OUTSIDE);
        step.masked() || (step.border == Border::Shrink && [X, Y, Z].into_iter().any(leaves_volume))
    }

    /// Locks an output row, and calls `fill` with the tile's part of it.
    pub fn write<R>(&self, y: usize, z: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let StepOutput { rows, height, sample_bytes, .. } = self.output;
        let row = &rows[(self.origin[Z] + z) * height + self.origin[Y] + y];
        let mut row = row.lock().unwrap_or_else(PoisonError::into_inner);
        let (start, bytes) = (self.origin[X] * sample_bytes, self.extent[X] * sample_bytes);
        // Taking a lock waits for earlier stores. Prefetch a later row, so that its stores hit the
        // cache.
        prefetch(row.as_ptr().wrapping_add(2 * row.len() + start), bytes);
        fill(&mut row[start..][..bytes])
    }
}

/// The extent of the input under the windows of `extent` outputs.
pub fn with_halo(extent: Extent, window: Extent) -> Extent {
    std::array::from_fn(|axis| extent[axis] + window[axis] - 1)
}

/// The `(y, z)` of every row of a box, in memory order.
pub fn rows(extent: Extent) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..extent[Z]).flat_map(move |z| (0..extent[Y]).map(move |y| (y, z)))
}

/// A step's output. Tiles that lie side by side share rows, so each row has a lock.
pub struct StepOutput<'a> {
    rows: Vec<Mutex<&'a mut [u8]>>,
    height: usize,
    sample_bytes: usize,
    /// The threads call this before each tile, because one slab can take minutes.
    pub should_stop: ShouldStop<'a>,
}

impl<'a> StepOutput<'a> {
    pub const BYTES_PER_ROW: usize = size_of::<Mutex<&mut [u8]>>();

    /// Takes the start of `memory` for the outputs of the step that reads `input`.
    pub fn new(memory: &'a mut [u8], input: Padded, should_stop: ShouldStop<'a>) -> Self {
        let (extent, sample_bytes) = (input.output_extent(), input.step.output.bytes());
        let memory = &mut memory[..voxel_count(extent) * sample_bytes];
        let rows = memory.chunks_mut(extent[X] * sample_bytes).map(Mutex::new).collect();
        Self { rows, height: extent[Y], sample_bytes, should_stop }
    }
}

/// Computes a whole step.
pub trait StepKernel: Send {
    fn run(&mut self, input: Padded, output: &StepOutput) -> Counts;
}

/// Computes a step tile by tile.
pub trait TileKernel: Send + Sync + 'static {
    /// A thread's working memory.
    type Scratch: Send;

    fn scratch(&self) -> Self::Scratch;

    fn compute(&self, tile: &Tile, scratch: &mut Self::Scratch) -> Counts;
}

/// Runs `kernel` on tiles of at most `shape`, with at most `workers` threads.
pub fn tiled(kernel: impl TileKernel, shape: Extent, workers: usize) -> Box<dyn StepKernel> {
    Box::new(Tiled { kernel, shape, scratch: (0..workers).map(|_| None).collect() })
}

struct Tiled<K: TileKernel> {
    kernel: K,
    shape: Extent,
    /// Each worker allocates its scratch when it first gets a tile.
    scratch: Vec<Option<K::Scratch>>,
}

impl<K: TileKernel> StepKernel for Tiled<K> {
    fn run(&mut self, input: Padded, output: &StepOutput) -> Counts {
        let (extent, shape) = (input.output_extent(), self.shape);
        let counts = [X, Y, Z].map(|axis| extent[axis].div_ceil(shape[axis]));
        let tile = |number: usize| {
            let place = position_at(number, counts);
            let origin = [X, Y, Z].map(|axis| place[axis] * shape[axis]);
            let extent = [X, Y, Z].map(|axis| shape[axis].min(extent[axis] - origin[axis]));
            Tile { input, output, origin, extent }
        };
        // Each worker starts on a share of its own, and then helps with the others. Workers on
        // neighbouring tiles would all wait for the same fresh page of the output.
        let (kernel, tiles) = (&self.kernel, voxel_count(counts));
        let (workers, arrived) = (self.scratch.len().min(tiles), AtomicUsize::new(0));
        let share = |it: usize| Mutex::new(it * tiles / workers..(it + 1) * tiles / workers);
        let shares = Vec::from_iter((0..workers).map(share));
        on_threads(&mut self.scratch[..workers], |scratch| {
            let (earlier, own) = shares.split_at(arrived.fetch_add(1, Ordering::Relaxed));
            let numbers =
                own.iter().chain(earlier).flat_map(|it| std::iter::from_fn(|| next_of(it)));
            let compute = |number| {
                kernel.compute(&tile(number), scratch.get_or_insert_with(|| kernel.scratch()))
            };
            numbers.take_while(|_| !(output.should_stop)()).map(compute).sum()
        })
    }
}

/// Calls `work` with each of the `states` in parallel, and adds up the counts.
pub fn on_threads<S: Send>(states: &mut [S], work: impl Fn(&mut S) -> Counts + Sync) -> Counts {
    // This is not generic, so that rayon's code is compiled once for all kernels.
    fn repeat(times: usize, work: &(dyn Fn() -> Counts + Sync)) -> Counts {
        (0..times).into_par_iter().with_max_len(1).map(|_| work()).sum()
    }
    let (times, states) = (states.len(), Mutex::new(states.iter_mut()));
    repeat(times, &|| work(next_of(&states).expect("there is a state for each call")))
}

/// The next item of an iterator that several threads take from.
pub fn next_of<I: Iterator>(items: &Mutex<I>) -> Option<I::Item> {
    items.lock().unwrap_or_else(PoisonError::into_inner).next()
}
