//! A volume on another grid with the same axes.

mod columns;
mod taps;
mod tile;

use std::{ops::Range, sync::Mutex};

use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::taps::{AxisKernel, Taps};
use self::{
    columns::{Columns, OVERHANG},
    tile::{Block, Scratch, Slab},
};
use super::{buffer, lack_of_memory};
use crate::{
    backend::cpu::{
        floats::Float,
        simd::{Aligned, InstructionSet},
    },
    error::Result,
    graph::global::{GlobalOp, Upstream, Wanted},
    plan::{boxes, spans, within},
    volume::{
        Extent, Grid, ReadPlan, Region, SampleType, Sink, Source, X, Y, Z, extent_of, voxel_count,
    },
};

/// A tile has the width of its band, at least this many rows, and this many planes.
const TILE_ROWS: usize = 16;
const TILE_PLANES: usize = 8;
/// A narrow tile has more rows, until each of its planes has this many voxels.
const TILE_AREA: usize = 4096;
/// The bytes that are counted for a tap, and for a list of them.
const TAP_BYTES: usize = 32;

/// How a voxel of a new grid is made from those around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Interpolation {
    /// Linear interpolation. Where the volume shrinks, the kernel widens against aliasing.
    Linear,
    /// The Catmull-Rom spline, which widens likewise. It is sharper, and may overshoot.
    Cubic,
    /// The nearest voxel, so that no new values arise.
    Nearest,
}

#[derive(Debug)]
pub struct Resample {
    kernels: [AxisKernel; 3],
    /// The axes that are interpolated, in order. The order decides the rounding, so it depends on
    /// the grid alone.
    order: Vec<usize>,
}

/// The sizes of the buffers for slabs of one shape.
struct Sizes {
    slab: Extent,
    tile: Extent,
    /// The most that a slab needs of the input.
    held: Extent,
    /// The floats in each part of a thread's scratch.
    scratch: [usize; 3],
    bytes: usize,
}

impl Resample {
    pub fn new(input: Extent, grid: Grid, by: Interpolation) -> Self {
        let kernels = [X, Y, Z].map(|axis| AxisKernel::new(input, &grid, axis, by));
        let mut order = vec![Z, Y, X];
        order.retain(|&axis| by != Interpolation::Nearest && !kernels[axis].is_untouched);
        // What shrinks most comes first. Voxels along x cost most, so x goes where they are fewest.
        let scale = |axis: usize| if axis == X { 1.0 } else { kernels[axis].scale };
        order.sort_by(|&a, &b| scale(b).total_cmp(&scale(a)));
        Self { kernels, order }
    }

    fn sizes<F: Float>(&self, wanted: &Wanted, slab: Extent) -> Sizes {
        let spans = |shape: Extent| [X, Y, Z].map(|it| self.kernels[it].longest_span(shape[it]));
        let rows = TILE_ROWS.max(TILE_AREA / slab[X]).min(slab[Y]);
        let (tile, held) = ([slab[X], rows, TILE_PLANES.min(slab[Z])], spans(slab));
        let (mut between, mut most) = (spans(tile), slab[X]);
        for &axis in self.order.iter().take(self.order.len().saturating_sub(1)) {
            between[axis] = tile[axis];
            most = most.max(voxel_count(between));
        }
        let scratch = [most, most, slab[X].max(held[X] + OVERHANG / size_of::<F>())];
        let taps = [Y, Z].map(|it| slab[it] * (self.kernels[it].longest_span(1) + 1));
        let parts = [
            (voxel_count(held), wanted.input.bytes()),
            (voxel_count(slab), 2 * wanted.output.bytes()),
            (scratch.iter().sum(), size_of::<F>() * wanted.threads.current_num_threads()),
            (taps.iter().sum(), TAP_BYTES),
            (Columns::<F>::bytes(InstructionSet::best(), &self.kernels[X], slab[X]), 1),
        ];
        let bytes =
            parts.iter().fold(0_usize, |sum, it| sum.saturating_add(it.0.saturating_mul(it.1)));
        Sizes { slab, tile, held, scratch, bytes }
    }

    /// Thins the slab, and then cuts it into bands, until it fits.
    fn fit<F: Float>(&self, wanted: &Wanted) -> Result<Sizes> {
        let mut slab = extent_of(wanted.region);
        let tiles = slab[Y].div_ceil(self.sizes::<F>(wanted, [slab[X], slab[Y], 1]).tile[Y]);
        let layers = (4 * wanted.threads.current_num_threads()).div_ceil(tiles);
        // Where z shrinks, fewer planes keep the input in the cache.
        let depth = (layers * TILE_PLANES) as f64 / self.kernels[Z].scale.max(1.0);
        slab[Z] = slab[Z].min(depth.ceil() as usize);
        loop {
            let sizes = self.sizes::<F>(wanted, slab);
            // The source's cache gets the memory that is left. That is at least half, unless the
            // slab would have to be cut into bands for it.
            if sizes.bytes <= wanted.memory / slab[Z].min(2) {
                return Ok(sizes);
            }
            let Some(axis) = [Z, Y, X].into_iter().find(|&axis| slab[axis] > 1) else {
                return Err(lack_of_memory(self.name(), sizes.bytes, wanted.memory));
            };
            slab[axis] = slab[axis].div_ceil(2);
        }
    }

    fn run_in<F: Float>(
        &self,
        source: &mut dyn Source,
        wanted: &Wanted,
        sink: &mut dyn Sink,
    ) -> Result<u64> {
        let (&Wanted { volumes, region, input, output, .. }, isa) =
            (wanted, InstructionSet::best());
        let Sizes { slab: shape, tile, held, scratch, bytes } = self.fit::<F>(wanted)?;
        let (all, is_one_band) = (self.input_region(region), shape[..Z] == extent_of(region)[..Z]);
        source.prepare(&ReadPlan {
            band: [X, Y].map(|axis| held[axis].min(all[axis].len())),
            region: all,
            volumes: Some(volumes.to_vec()),
            is_in_order: is_one_band && volumes.is_sorted_by(|a, b| a < b),
            cache_bytes: wanted.memory - bytes,
        });
        let mut ring =
            Ring { words: buffer(voxel_count(held) * input.bytes()), planes: held[Z], read_to: 0 };
        let [mut next, mut done] = [(); 2].map(|()| buffer(voxel_count(shape) * output.bytes()));
        let threads = 0..rayon::current_num_threads();
        let scratch: Vec<_> = threads.map(|_| Mutex::new(scratch.map(Aligned::new))).collect();
        let mut write = |slab: Option<(usize, Region)>, words: &[u64]| {
            let Some((place, slab)) = slab else { return Ok(()) };
            let voxels = &cast_slice(words)[..voxel_count(extent_of(&slab)) * output.bytes()];
            sink.write(place, &within(&slab, region), voxels)
        };
        let taps = |axis: usize, range: &Range<usize>| {
            Vec::from_iter(range.clone().map(|index| self.kernels[axis].taps(index)))
        };
        let (mut unwritten, mut clipped) = (None, 0);
        for (place, &volume) in volumes.iter().enumerate() {
            for band in boxes(region, [shape[X], shape[Y], region[Z].len()]) {
                let (columns, rows) =
                    (Columns::<F>::new(isa, &self.kernels[X], &band[X]), taps(Y, &band[Y]));
                ring.read_to = 0;
                for slab in boxes(&band, shape) {
                    let compute = || -> Result<u64> {
                        let work = Slab {
                            isa,
                            kernels: &self.kernels,
                            order: &self.order,
                            input: ring.read(source, volume, self.input_region(&slab), input)?,
                            output,
                            region: &slab,
                            columns: &columns,
                            taps: [&rows, &taps(Z, &slab[Z])],
                        };
                        Ok(in_tiles(&work, tile, &scratch, cast_slice_mut(&mut next)))
                    };
                    let (computed, written) =
                        rayon::join(compute, || write(unwritten.take(), &done));
                    clipped += written.and(computed)?;
                    std::mem::swap(&mut next, &mut done);
                    unwritten = Some((place, slab));
                }
            }
        }
        write(unwritten, &done).map(|()| clipped)
    }
}

impl GlobalOp for Resample {
    fn name(&self) -> &'static str {
        "resample"
    }

    fn needs_source(&self) -> bool {
        true
    }

    fn input_region(&self, region: &Region) -> Region {
        [X, Y, Z].map(|axis| self.kernels[axis].span(&region[axis]))
    }

    fn run(&self, input: &mut dyn Upstream, wanted: &Wanted, sink: &mut dyn Sink) -> Result<u64> {
        if wanted.region.iter().any(Range::is_empty) {
            return Ok(0);
        }
        let (source, floats) =
            (input.source(), [wanted.input, wanted.output].map(SampleType::working_float));
        wanted.threads.install(|| match floats.contains(&SampleType::F64) {
            true => self.run_in::<f64>(source, wanted, sink),
            false => self.run_in::<f32>(source, wanted, sink),
        })
    }
}

/// The latest planes of a band of the input, so that each is read once.
struct Ring {
    words: Vec<u64>,
    planes: usize,
    read_to: usize,
}

impl Ring {
    fn read(
        &mut self,
        source: &mut dyn Source,
        volume: usize,
        [x, y, z]: Region,
        sample: SampleType,
    ) -> Result<Block<'_>> {
        let (plane, mut start) = (x.len() * y.len() * sample.bytes(), z.start.max(self.read_to));
        let bytes: &mut [u8] = cast_slice_mut(&mut self.words);
        while start < z.end {
            let end = z.end.min((start + 1).next_multiple_of(self.planes));
            let into = &mut bytes[start % self.planes * plane..][..(end - start) * plane];
            source.read(volume, &[x.clone(), y.clone(), start..end], into)?;
            (start, self.read_to) = (end, end);
        }
        Ok(Block { bytes, sample, columns: x.len(), rows: y, planes: self.planes })
    }
}

/// Computes a slab on all threads, and returns how many voxels were clipped.
fn in_tiles<F: Float>(
    slab: &Slab<F>,
    tile: Extent,
    scratch: &[Mutex<Scratch<F>>],
    into: &mut [u8],
) -> u64 {
    let [x, y, z] = slab.region;
    let row = x.len() * slab.output.bytes();
    let mut planes = into.chunks_mut(row * y.len()).map(|plane| plane.chunks_mut(row * tile[Y]));
    let mut tiles = Vec::new();
    for z in spans(z.clone(), tile[Z]) {
        let mut layer: Vec<_> = planes.by_ref().take(z.len()).collect();
        for y in spans(y.clone(), tile[Y]) {
            let parts: Vec<_> = layer.iter_mut().filter_map(Iterator::next).collect();
            tiles.push(([x.clone(), y, z.clone()], parts));
        }
    }
    let compute = |(tile, parts)| {
        let own = &scratch[rayon::current_thread_index().expect("this is one of the threads")];
        slab.compute(&tile, parts, &mut own.lock().expect("no other thread uses it"))
    };
    tiles.into_par_iter().with_max_len(1).map(compute).sum()
}
