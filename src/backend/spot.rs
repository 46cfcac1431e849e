//! Small boxes of a device's work, kept with what each step read, so that the CPU can repeat them.

use std::ops::Range;

use super::engine::Slab;
use crate::{
    graph::program::Program,
    plan::{AxisLayout, AxisMap},
    volume::{Extent, X, Y, Z, voxel_count},
};

/// Long in x, along which kernels spread their lanes.
const SHAPE: Extent = [32, 4, 2];
const MOST_SPOTS: usize = 8;

pub struct Spot {
    /// Its first voxel in the slab's output.
    pub origin: Extent,
    pub steps: Vec<StepInput>,
}

/// What one step read for a spot. The maps of the mask lead into the slab.
pub struct StepInput {
    pub maps: [AxisMap; 3],
    /// None for the first step, which reads the slab.
    pub copy: Option<Excerpt>,
}

/// Part of an earlier step's result, for the engine to fill.
pub struct Excerpt {
    /// The ranges of that result that lie here end to end.
    pub ranges: [Vec<Range<usize>>; 3],
    /// Words, so that they are aligned for any sample.
    pub words: Vec<u64>,
}

/// A block of a slab whose planes have the width and height of `volume`.
pub struct Block<'a> {
    pub program: &'a Program,
    pub volume: Extent,
    pub slab: &'a Slab,
    pub layouts: [&'a AxisLayout; 3],
    /// Its first voxel in the slab's output.
    pub origin: Extent,
    pub extent: Extent,
}

/// The extent of the spots of a block.
pub fn extent_in(block: Extent) -> Extent {
    [X, Y, Z].map(|axis| SHAPE[axis].min(block[axis]))
}

/// The voxels under the windows of one spot, over all steps.
fn voxels_read(program: &Program, block: Extent) -> usize {
    let extent = extent_in(block);
    let padded = |size: Extent| voxel_count([X, Y, Z].map(|axis| extent[axis] + size[axis] - 1));
    program.steps.iter().map(|step| padded(step.size)).sum()
}

/// How many spots a block is worth: they read a small share of its voxels, or else there is one.
pub fn count_in(program: &Program, block: Extent) -> usize {
    let allowed = (voxel_count(block) / 128).max(8 << 10);
    (allowed / voxels_read(program, block).max(1)).clamp(1, MOST_SPOTS)
}

impl Block<'_> {
    /// Spots where the input varies inside the mask. Elsewhere even a wrong kernel looks right.
    pub fn telling_spots(&self) -> Vec<Spot> {
        const TRIES: usize = 256;
        // Irrational steps spread the tries evenly, and never fall in step with a tile.
        const STEPS: [f64; 3] = [0.819_172_513, 0.671_043_607, 0.549_700_478];
        let extent = extent_in(self.extent);
        let last = [X, Y, Z].map(|axis| self.extent[axis] - extent[axis]);
        let spread = (0..TRIES).map(|turn| {
            let share = |axis: usize| (0.5 + turn as f64 * STEPS[axis]).fract();
            [X, Y, Z].map(|axis| (share(axis) * (last[axis] + 1) as f64) as usize)
        });
        // The corners have the borders, and the tiles that overhang.
        let tries = spread.clone().take(1).chain([last, [0; 3]]).chain(spread.skip(1));
        tries
            .filter(|&offset| self.varies_at(offset))
            .take(count_in(self.program, self.extent))
            .map(|offset| self.spot(offset))
            .collect()
    }

    fn varies_at(&self, offset: Extent) -> bool {
        let ([width, height, depth], slab) = (extent_in(self.extent), self.slab);
        let [x, y, z] = [X, Y, Z].map(|axis| self.origin[axis] + offset[axis]);
        let plane = slab.layout.index_of(slab.planes.start + z);
        let index = |[x, y, z]: Extent| (z * self.volume[Y] + y) * self.volume[X] + x;
        let value = |index| self.program.input.load(&slab.memory, index);
        let is_inside = |index| !self.program.masked || slab.memory[slab.mask_offset + index] != 0;
        let (first, last) =
            (index([x, y, plane]), index([x + width - 1, y + height - 1, plane + depth - 1]));
        (first..first + width).chain([last]).any(|at| is_inside(at) && value(at) != value(first))
    }

    /// The spot that starts at `offset` in the block.
    pub fn spot(&self, offset: Extent) -> Spot {
        let extent = extent_in(self.extent);
        let steps = self.program.steps.iter().enumerate().map(|(index, step)| {
            let mut maps = [X, Y, Z].map(|axis| {
                let outputs = offset[axis]..offset[axis] + extent[axis];
                self.layouts[axis].steps[index].part(outputs, step.size[axis])
            });
            // A slab holds the same planes as its blocks do, but holds them whole.
            for axis in [X, Y] {
                maps[axis].mask = self.layouts[axis].positions(&maps[axis].mask);
                if index == 0 {
                    maps[axis].source = maps[axis].mask.clone();
                    maps[axis].source_length = self.volume[axis];
                }
            }
            let copy = (index > 0).then(|| {
                let ranges = maps.each_mut().map(AxisMap::compact);
                let bytes =
                    voxel_count(maps.each_ref().map(|map| map.source_length)) * step.input.bytes();
                Excerpt { ranges, words: vec![0; bytes.div_ceil(size_of::<u64>())] }
            });
            StepInput { maps, copy }
        });
        let origin = [X, Y, Z].map(|axis| self.origin[axis] + offset[axis]);
        Spot { origin, steps: steps.collect() }
    }
}
