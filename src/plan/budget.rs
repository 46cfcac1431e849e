//! Chooses the slabs and blocks that keep every limit at the least cost.

use std::ops::Range;

use super::BlockBounds;
use crate::{
    error::{Error, Result},
    graph::program::Program,
    message::{JobOption, message, usage},
    text::{byte_size, dimensions},
    volume::{Extent, Region, X, Y, Z},
};

#[derive(Clone, Copy, Debug)]
pub struct DeviceLimits {
    /// The largest 3D image, if the device has images. Blocks keep to this size even when they go
    /// in a buffer.
    pub image: Option<Extent>,
    pub allocation: usize,
    pub memory: usize,
}

impl DeviceLimits {
    fn holds(&self, block: &BlockBounds) -> bool {
        self.image.is_none_or(|image| (0..3).all(|axis| block.largest_held()[axis] <= image[axis]))
    }
}

/// What an engine needs to work on blocks of some size.
pub trait Demands {
    /// The slabs of input, and as many of output, that it keeps in host memory.
    fn staging_slabs(&self) -> usize;

    /// For input planes of this size: the depth past which it gains nothing, and the step in which
    /// depths suit it.
    fn preferred_depth(&self, plane: [usize; 2]) -> (usize, usize);

    /// The host memory that it needs besides staging.
    fn host_bytes(&self, slab: &BlockBounds) -> usize;

    /// Its limits and each of its allocations, if it has memory of its own.
    fn device_needs(&self, block: &BlockBounds) -> Option<(DeviceLimits, Vec<usize>)>;
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub program: &'a Program,
    /// What is written of each volume.
    pub output: Extent,
    pub volumes: usize,
    pub memory: usize,
    /// Whether the input or the output is stored in deep chunks. Such chunks are cached in the
    /// memory that the slabs leave free.
    pub has_chunks: bool,
    /// Whether the sources read a band of a plane for no more than its share of the plane's cost.
    pub has_cheap_bands: bool,
    /// The depth that the user asked for. It is lowered if it would break a limit.
    pub slab_depth: Option<usize>,
    /// An engine that may have to take over the slabs, in the staging memory of the others.
    pub spare: Option<&'a dyn Demands>,
}

/// The width and height below which starting a band costs as much as filtering it.
const LEAST_BAND: [usize; 2] = [128, 4];

/// A refusal advises the least budget that slows a job by no more than this.
const ADVISED_SLOWDOWN: f64 = 2.0;

/// How much deeper than its halo a slab should be, if the halo is computed again for each.
pub const DEPTH_PER_HALO: usize = 8;

/// How a volume is cut.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    /// The bounds of a slab. A slab that is narrower than the output belongs to a band.
    pub slab: BlockBounds,
    /// For each engine, the part of a slab that it takes at once. It has the slab's depth.
    pub blocks: Vec<BlockBounds>,
    pub host_bytes: usize,
    /// The rest of the host's budget.
    pub unused_bytes: usize,
    /// Roughly the time, as a multiple of that with ample memory.
    pub slowdown: f64,
    /// The most memory that is used on any one device.
    pub device_bytes: usize,
    /// Whether the user chose the depth of a slab, so that a run must not exceed it.
    pub is_depth_given: bool,
}

/// `range` in pieces of `length`; the last may be shorter.
pub fn spans(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(length).map(move |start| start..(start + length).min(range.end))
}

/// The boxes of this shape that make up a region, in the order in which a sink takes them.
pub fn boxes(region: &Region, shape: Extent) -> impl Iterator<Item = Region> {
    let along = move |axis: usize| spans(region[axis].clone(), shape[axis]);
    let bands = along(Y).flat_map(move |y| along(X).map(move |x| (x, y.clone())));
    bands.flat_map(move |(x, y)| along(Z).map(move |z| [x.clone(), y.clone(), z]))
}

/// A part of a region, counted from that region's corner.
pub fn within(part: &Region, region: &Region) -> Region {
    [X, Y, Z].map(|it| part[it].start - region[it].start..part[it].end - region[it].start)
}

impl Planner<'_> {
    /// The cut for engines that share the slabs.
    pub fn cut(&self, engines: &[&dyn Demands]) -> Result<Cut> {
        let (bin, planes) = (self.program.bin(), self.output[Z]);
        let plane = [X, Y].map(|axis| self.output[axis] * bin[axis]);
        let preferences = engines.iter().map(|engine| engine.preferred_depth(plane));
        let (preferred, granule) = preferences.max().unwrap_or((1, 1));
        let [preferred, granule] = [preferred, granule].map(|depth| depth.div_ceil(bin[Z]));
        // A long chain computes its halos again in each slab, so those must be a small part of it.
        let deep = if self.program.is_long() { DEPTH_PER_HALO * self.halo()[Z] } else { 0 };
        // One slab takes no more memory than two halves do, as nothing is read ahead.
        let deep = if 2 * deep >= planes { planes } else { deep };
        let preferred = preferred.max(deep.next_multiple_of(granule));
        let share = planes.div_ceil(engines.len());
        let wanted = self.slab_depth.unwrap_or(preferred.min(share)).clamp(1, planes.max(1));

        // Without a quarter of the budget, chunks would be decoded and compressed one at a time.
        let kept_back = if self.has_chunks { self.memory / 4 } else { 0 };
        let (mut shape, mut slowdown) = Self { memory: self.memory - kept_back, ..*self }
            .host_shape(engines, wanted, granule)
            .or_else(|_| self.host_shape(engines, wanted, granule))?;
        let on_host = shape;
        for engine in engines {
            shape[Z] = self.device_depth(*engine, shape)?;
        }
        shape[Z] = rounded_depth(shape[Z], wanted, granule);
        let blocks: Vec<BlockBounds> =
            engines.iter().map(|engine| self.block(*engine, shape)).collect();
        if self.program.is_long() {
            slowdown *= blocks.iter().map(|it| self.work(it.block)).fold(0.0, f64::max)
                / self.work(on_host);
        }
        let host_bytes = self.host_bytes(engines, shape);
        let needs =
            engines.iter().zip(&blocks).filter_map(|(engine, block)| engine.device_needs(block));
        Ok(Cut {
            slab: self.bounds(shape),
            host_bytes,
            unused_bytes: self.memory.saturating_sub(host_bytes),
            slowdown,
            device_bytes: needs.map(|(_, allocations)| allocations.iter().sum()).max().unwrap_or(0),
            blocks,
            is_depth_given: self.slab_depth.is_some(),
        })
    }

    /// The cheapest slab that the host can hold, and its slowdown.
    fn host_shape(
        &self,
        engines: &[&dyn Demands],
        wanted: usize,
        granule: usize,
    ) -> Result<(Extent, f64)> {
        let fits = |shape| self.host_bytes(engines, shape) <= self.memory;
        let [width, height, _] = self.output;
        let best = self.overlapping_band(engines).unwrap_or([width, height, wanted]);
        if fits(best) {
            return Ok((best, 1.0));
        }
        let halo = self.halo();
        // In smaller bands a job would spend nearly all of its time on halos.
        let tile = self.tile();
        let least = [
            width.min(halo[X].max(LEAST_BAND[X]).max(tile[X])),
            height.min((halo[Y] / 4).max(LEAST_BAND[Y]).max(tile[Y])),
            1,
        ];
        // The halo along z is only copied, or else computed again.
        let halo_share =
            if self.program.has_tiles() || self.program.is_long() { 0.5 } else { 0.25 };
        let cost = |shape: Extent| {
            let overhead = |axis: usize| match shape[axis] < self.output[axis] {
                true => 1.0 + (halo[axis] + LEAST_BAND[axis]) as f64 / shape[axis] as f64,
                false => 1.0,
            };
            // Bands may need a scratch file.
            let banding = if shape[..Z] == self.output[..Z] { 1.0 } else { 1.2 };
            // Thin slabs leave vector lanes empty.
            let planes =
                shape[Z].next_multiple_of(granule.min(wanted)) as f64 + halo[Z] as f64 * halo_share;
            banding * overhead(X) * overhead(Y) * planes / shape[Z] as f64
        };
        let halves = |most: usize, least: usize| {
            std::iter::successors(Some(most), move |&it| {
                (it > least).then(|| it.div_ceil(2).max(least))
            })
        };
        let whole_planes = largest(wanted, |depth| fits([width, height, depth]));
        let mut shapes = Vec::from_iter(
            whole_planes.map(|depth| [width, height, rounded_depth(depth, wanted, granule)]),
        );
        for columns in halves(width, least[X]).map(|it| in_tiles(it, tile[X], width)) {
            for depth in halves(wanted, 1).map(|depth| rounded_depth(depth, wanted, granule)) {
                let rows = largest(height, |rows| fits([columns, rows, depth]));
                let even = |rows: usize| {
                    let bands = height.div_ceil(in_tiles(rows, tile[Y], height));
                    [columns, height.div_ceil(bands).next_multiple_of(tile[Y]).min(rows), depth]
                };
                shapes.extend(rows.filter(|&rows| rows >= least[Y]).map(even));
            }
        }
        let best = shapes.into_iter().min_by(|a, b| cost(*a).total_cmp(&cost(*b)));
        let ideal = cost([width, height, wanted]);
        best.map(|shape| (shape, cost(shape) / ideal)).ok_or_else(|| {
            // The least budget that runs at all would be many times slower than this one.
            let bands = halves(width, least[X]).flat_map(|columns| {
                let columns = in_tiles(columns, tile[X], width);
                halves(height, least[Y]).map(move |rows| (columns, in_tiles(rows, tile[Y], height)))
            });
            let depths = || halves(wanted, 1).map(|depth| rounded_depth(depth, wanted, granule));
            let shapes = bands.flat_map(|(x, y)| depths().map(move |z| [x, y, z]));
            let quick = shapes.filter(|&shape| cost(shape) <= ADVISED_SLOWDOWN * ideal);
            let bytes = quick.map(|shape| self.host_bytes(engines, shape)).min().unwrap_or(0);
            let needed = with_unit(if self.has_chunks { bytes + bytes.div_ceil(3) } else { bytes });
            let (budget, option) = (byte_size(self.memory), JobOption::Memory);
            usage!(
                "the budget is {budget}, too small for this window; raise ",
                option,
                " to {needed}"
            )
        })
    }

    /// The rows of a large image, or the part of a long signal, to take at once on the host. They
    /// stay in the cache, and are filtered while others are read and written.
    fn overlapping_band(&self, engines: &[&dyn Demands]) -> Option<Extent> {
        const BAND_VOXELS: usize = 1 << 20;
        let ([width, height, depth], halo) = (self.output, self.halo());
        let is_on_host = engines.iter().all(|it| it.device_needs(&self.bounds([1; 3])).is_none());
        let wraps = self.program.steps.iter().any(|step| step.wraps());
        let rows = (BAND_VOXELS / width).max(DEPTH_PER_HALO * halo[Y]).max(1);
        let columns = if height == 1 { BAND_VOXELS.max(DEPTH_PER_HALO * halo[X]) } else { width };
        let is_cheap =
            self.has_cheap_bands && !(self.has_chunks || self.program.has_tiles() || wraps);
        (depth == 1 && is_cheap && is_on_host)
            .then(|| [columns.min(width), rows.next_multiple_of(64).min(height), 1])
    }

    /// The outputs along x and y that take about one tile of the FFT; 1 without it. Smaller bands
    /// and blocks would only transform the same tiles again.
    pub(super) fn tile(&self) -> [usize; 2] {
        [X, Y].map(|axis| {
            let steps = self
                .program
                .steps
                .iter()
                .zip(self.program.bins(axis).split_off(self.program.inputs.len()));
            let tiles = steps.filter_map(|(step, bin)| Some(step.tile(axis)?.div_ceil(bin)));
            tiles.max().unwrap_or(1).min(self.output[axis]).max(1)
        })
    }

    /// The halo along each axis, in voxels of the output.
    fn halo(&self) -> Extent {
        [X, Y, Z].map(|axis| self.program.halo(axis).div_ceil(self.program.bin()[axis]))
    }

    /// The voxels that all steps compute for each that a block writes, if none is kept.
    fn work(&self, block: Extent) -> f64 {
        let voxels = |extent: &Extent| extent.iter().map(|&it| it as f64).product::<f64>();
        self.bounds(block).outputs.iter().map(voxels).sum::<f64>() / voxels(&block)
    }

    fn bounds(&self, block: Extent) -> BlockBounds {
        BlockBounds::new(self.program, block)
    }

    fn host_bytes(&self, engines: &[&dyn Demands], shape: Extent) -> usize {
        let slab = self.bounds(shape);
        let staging = slab.input_bytes(self.program) + slab.output_bytes(self.program);
        let is_one_slab = self.volumes == 1
            && shape == self.output
            && engines.iter().all(|engine| self.fits(*engine, shape));
        let engine_bytes = |engine: &&dyn Demands| {
            staging * if is_one_slab { 1 } else { engine.staging_slabs() }
                + engine.host_bytes(&slab)
        };
        slab.map_bytes()
            + self.spare.map_or(0, |spare| spare.host_bytes(&slab))
            + engines.iter().map(engine_bytes).sum::<usize>()
    }

    fn fits(&self, engine: &dyn Demands, block: Extent) -> bool {
        let bounds = BlockBounds::aligned(self.program, block);
        engine.device_needs(&bounds).is_none_or(|(limits, allocations)| {
            limits.holds(&bounds)
                && allocations.iter().all(|&bytes| bytes <= limits.allocation)
                && allocations.iter().sum::<usize>() <= limits.memory
        })
    }

    /// The number of whole planes that the device holds. If those are few, returns the side of the
    /// largest cube that it holds.
    fn device_depth(&self, engine: &dyn Demands, [width, height, most]: Extent) -> Result<usize> {
        const THINNEST_USEFUL: usize = 4;

        let whole_planes = largest(most, |depth| self.fits(engine, [width, height, depth]));
        let tile = self.tile();
        let cube = |side: usize| {
            self.fits(engine, [side.max(tile[X]).min(width), side.max(tile[Y]).min(height), side])
        };
        let retransformed =
            if self.program.has_tiles() { self.program.halo(Z).min(most) } else { 0 };
        let thinnest = THINNEST_USEFUL.max(retransformed);
        let useful = whole_planes.filter(|&depth| self.slab_depth.is_none() && depth >= thinnest);
        useful.or_else(|| largest(most, cube).max(whole_planes)).ok_or_else(|| self.refusal(engine))
    }

    /// Why a device cannot take even one voxel at a time.
    fn refusal(&self, engine: &dyn Demands) -> Error {
        let smallest = self.bounds([1; 3]);
        let (limits, allocations) = engine.device_needs(&smallest).expect("only limits refuse");
        let problem = match limits.image.filter(|_| !limits.holds(&smallest)) {
            Some(image) => {
                let [read, most] = [smallest.largest_held(), image].map(dimensions);
                message!("reads {read} voxels, but the device takes blocks of at most {most};")
            }
            None => {
                let needed = with_unit(allocations.iter().sum());
                let option = JobOption::DeviceMemory;
                message!("needs at least {needed} on the device; raise ", option, " or")
            }
        };
        Error::device(message!("this window ", problem, " use ", JobOption::Device.set_to("cpu")))
    }

    /// Halves the longer side until the block fits. Whole rows transfer best, so x counts as
    /// shorter.
    fn block(&self, engine: &dyn Demands, mut block: Extent) -> BlockBounds {
        let tile = self.tile();
        while !self.fits(engine, block) && (block[X] > tile[X] || block[Y] > tile[Y]) {
            let cuts_y = block[X] <= tile[X] || (block[Y] > tile[Y] && 4 * block[Y] >= block[X]);
            let axis = if cuts_y { Y } else { X };
            block[axis] = block[axis].div_ceil(2).next_multiple_of(tile[axis]);
        }
        // An engine without memory of its own takes each slab whole.
        let aligned = BlockBounds::aligned(self.program, block);
        if engine.device_needs(&aligned).is_some() { aligned } else { self.bounds(block) }
    }
}

/// A part of an axis of `length` is lowered to whole tiles.
fn in_tiles(part: usize, tile: usize, length: usize) -> usize {
    if part < length { part - part % tile } else { part }
}

/// A depth that had to be lowered is lowered to whole granules.
fn rounded_depth(depth: usize, wanted: usize, granule: usize) -> usize {
    if depth < wanted && depth > granule { depth - depth % granule } else { depth }
}

/// The largest number from 1 to `most` that passes, if 1 does.
fn largest(most: usize, passes: impl Fn(usize) -> bool) -> Option<usize> {
    if passes(most) {
        return Some(most);
    }
    let (mut good, mut bad) = (passes(1).then_some(1)?, most);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        if passes(middle) { good = middle } else { bad = middle }
    }
    Some(good)
}

/// Rounds a size up, and spells it as a budget is typed, such as `64M`.
fn with_unit(bytes: usize) -> String {
    if bytes < 1 << 20 {
        format!("{}K", bytes.div_ceil(1 << 10))
    } else {
        format!("{}M", bytes.div_ceil(1 << 20))
    }
}
