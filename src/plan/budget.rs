//! Chooses the slab depth and the block size that keep every limit.

use std::ops::Range;

use crate::{
    error::{Error, Result},
    graph::{border::Border, program::Program},
    text::dimensions,
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The most that a block of some size can need, wherever it lies.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockBounds {
    pub held: Extent,
    /// The output of each step.
    pub outputs: Vec<Extent>,
    pub block: Extent,
}

impl BlockBounds {
    pub fn new(program: &Program, extent: Extent, block: Extent) -> Self {
        let mut needed = block;
        let mut in_two_ranges = [false; 3];
        let mut outputs = Vec::new();
        for step in program.steps.iter().rev() {
            let mut output = needed;
            for axis in [X, Y, Z] {
                let halo = step.size[axis] - 1;
                output[axis] += if in_two_ranges[axis] { halo } else { 0 };
                needed[axis] = (output[axis] + halo).min(extent[axis]);
                in_two_ranges[axis] |= step.border == Border::Wrap && block[axis] < extent[axis];
            }
            outputs.push(output);
        }
        outputs.reverse();
        Self { held: needed, outputs, block }
    }

    /// The bytes of the held samples. In staging memory the mask follows them.
    pub fn sample_bytes(&self, program: &Program) -> usize {
        voxel_count(self.held) * program.input.bytes()
    }

    pub fn mask_bytes(&self, program: &Program) -> usize {
        if program.masked { voxel_count(self.held) } else { 0 }
    }

    pub fn input_bytes(&self, program: &Program) -> usize {
        self.sample_bytes(program) + self.mask_bytes(program)
    }

    pub fn output_bytes(&self, program: &Program) -> usize {
        voxel_count(self.block) * program.output.bytes()
    }

    /// The maps of all steps while they are made. They count where rows are very long.
    pub fn map_bytes(&self) -> usize {
        const BYTES_PER_POSITION: usize = 32;
        self.outputs.iter().flatten().sum::<usize>() * BYTES_PER_POSITION
    }

    /// The bytes of the result of each step but the last.
    pub fn step_bytes(&self, program: &Program) -> impl Iterator<Item = usize> {
        let earlier =
            program.steps.iter().zip(&self.outputs).take(self.outputs.len().saturating_sub(1));
        earlier.map(|(step, output)| voxel_count(*output) * step.output.bytes())
    }

    /// The two buffers in which those results can take turns.
    pub fn intermediate_bytes(&self, program: &Program) -> [usize; 2] {
        [0, 1].map(|turn| self.step_bytes(program).skip(turn).step_by(2).max().unwrap_or(0))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DeviceLimits {
    /// The largest 3D image, if it has any. Blocks fit it in a buffer too.
    pub image: Option<Extent>,
    pub allocation: usize,
    pub memory: usize,
}

impl DeviceLimits {
    fn holds(&self, block: &BlockBounds) -> bool {
        self.image.is_none_or(|image| (0..3).all(|axis| block.held[axis] <= image[axis]))
    }
}

/// What an engine needs to work on blocks of some size.
pub trait Demands {
    /// The slabs of input, and as many of output, that it keeps in host memory.
    fn staged_slabs(&self) -> usize;

    /// The depth past which it gains nothing, and the step in which depths suit it.
    fn preferred_depth(&self) -> (usize, usize);

    /// The host memory that it needs besides staging.
    fn host_bytes(&self, slab: &BlockBounds) -> usize;

    /// Its limits and each of its allocations, if it has memory of its own.
    fn device_needs(&self, block: &BlockBounds) -> Option<(DeviceLimits, Vec<usize>)>;
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub program: &'a Program,
    pub extent: Extent,
    /// How many planes of each volume are written.
    pub planes: usize,
    pub memory: usize,
    /// The user's choice. It is lowered if it would break a limit.
    pub slab_depth: Option<usize>,
    /// An engine that may have to take over the slabs, in the staging memory of the others.
    pub spare: Option<&'a dyn Demands>,
}

/// How a volume is cut.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    pub slab: BlockBounds,
    /// For each engine, the part of a slab that it takes at once. It has the slab's depth.
    pub blocks: Vec<BlockBounds>,
    pub host_bytes: usize,
    /// The most on any one device.
    pub device_bytes: usize,
}

/// `range` in pieces of `length`; the last may be shorter.
pub fn spans(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(length).map(move |start| start..(start + length).min(range.end))
}

impl Request<'_> {
    /// The cut for engines that share the slabs.
    pub fn cut(&self, engines: &[&dyn Demands]) -> Result<Cut> {
        let (preferred, granule) =
            engines.iter().map(|engine| engine.preferred_depth()).max().unwrap_or((1, 1));
        let share = self.planes.div_ceil(engines.len());
        let wanted = self.slab_depth.unwrap_or(preferred.min(share)).clamp(1, self.planes.max(1));

        let mut depth = largest(wanted, |depth| self.host_bytes(engines, depth) <= self.memory).ok_or_else(|| {
            let [width, height, _] = self.extent;
            Error::Usage(format!(
                "planes of {width}x{height} under this window need {} of memory, but the budget is {}; raise --memory",
                with_unit(self.host_bytes(engines, 1)),
                with_unit(self.memory)
            ))
        })?;
        for engine in engines {
            depth = self.device_depth(*engine, depth)?;
        }
        if depth < wanted && depth > granule {
            depth -= depth % granule;
        }

        let blocks: Vec<BlockBounds> =
            engines.iter().map(|engine| self.block(*engine, depth)).collect();
        let needs =
            engines.iter().zip(&blocks).filter_map(|(engine, block)| engine.device_needs(block));
        Ok(Cut {
            slab: self.slab(depth),
            host_bytes: self.host_bytes(engines, depth),
            device_bytes: needs.map(|(_, allocations)| allocations.iter().sum()).max().unwrap_or(0),
            blocks,
        })
    }

    fn slab(&self, depth: usize) -> BlockBounds {
        BlockBounds::new(self.program, self.extent, [self.extent[X], self.extent[Y], depth])
    }

    fn host_bytes(&self, engines: &[&dyn Demands], depth: usize) -> usize {
        let slab = self.slab(depth);
        let staging = slab.input_bytes(self.program) + slab.output_bytes(self.program);
        let engine_bytes =
            |engine: &&dyn Demands| engine.staged_slabs() * staging + engine.host_bytes(&slab);
        slab.map_bytes()
            + self.spare.map_or(0, |spare| spare.host_bytes(&slab))
            + engines.iter().map(engine_bytes).sum::<usize>()
    }

    fn fits(&self, engine: &dyn Demands, block: Extent) -> bool {
        let bounds = BlockBounds::new(self.program, self.extent, block);
        engine.device_needs(&bounds).is_none_or(|(limits, allocations)| {
            limits.holds(&bounds)
                && allocations.iter().all(|&bytes| bytes <= limits.allocation)
                && allocations.iter().sum::<usize>() <= limits.memory
        })
    }

    /// The depth of whole planes that the device holds or, when that is little, of a near cube.
    fn device_depth(&self, engine: &dyn Demands, most: usize) -> Result<usize> {
        const THINNEST_USEFUL: usize = 4;
        let [width, height, _] = self.extent;
        let whole_planes = largest(most, |depth| self.fits(engine, [width, height, depth]));
        let cube = |side: usize| self.fits(engine, [side.min(width), side.min(height), side]);
        let useful =
            whole_planes.filter(|&depth| self.slab_depth.is_none() && depth >= THINNEST_USEFUL);
        useful.or_else(|| largest(most, cube).max(whole_planes)).ok_or_else(|| self.refusal(engine))
    }

    /// Why a device cannot take even one voxel at a time.
    fn refusal(&self, engine: &dyn Demands) -> Error {
        let smallest = BlockBounds::new(self.program, self.extent, [1; 3]);
        let (limits, allocations) = engine.device_needs(&smallest).expect("only limits refuse");
        Error::Device(match limits.image.filter(|_| !limits.holds(&smallest)) {
            Some(image) => format!(
                "this window reads {} voxels, but the device takes blocks of at most {}; use --device cpu",
                dimensions(smallest.held),
                dimensions(image)
            ),
            None => format!(
                "this window needs at least {} on the device; raise --device-memory or use --device cpu",
                with_unit(allocations.iter().sum())
            ),
        })
    }

    /// Halves the longer side until the block fits. Whole rows transfer best, so x counts as shorter.
    fn block(&self, engine: &dyn Demands, depth: usize) -> BlockBounds {
        let mut block = [self.extent[X], self.extent[Y], depth];
        while !self.fits(engine, block) && block[X] * block[Y] > 1 {
            let axis = if block[Y] > 1 && 4 * block[Y] >= block[X] { Y } else { X };
            block[axis] = block[axis].div_ceil(2);
        }
        BlockBounds::new(self.program, self.extent, block)
    }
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

fn with_unit(bytes: usize) -> String {
    if bytes < 1 << 20 {
        format!("{}K", bytes.div_ceil(1 << 10))
    } else {
        format!("{}M", bytes.div_ceil(1 << 20))
    }
}
