//! Chooses the check regions of a device's output. A check region is a small box that is kept with
//! the input of each step, so that the CPU can recompute it and catch a miscompiled kernel.

use std::ops::Range;

use super::{engine::Slab, index_of};
use crate::{
    graph::{program::Program, step::Step},
    plan::{AxisLayout, AxisMap},
    volume::{Extent, Region, SampleType, X, Y, Z, extent_of, voxel_count},
};

/// A region is long in x, because kernels lay their work items along x.
const SHAPE: Extent = [32, 4, 2];
const MOST_REGIONS: usize = 8;
/// Each step of each region costs downloads and a kernel on the CPU, so long chains get fewer.
const MOST_CHECKS: usize = 32;

pub struct CheckRegion {
    /// The region's first voxel in the slab's output.
    pub origin: Extent,
    pub steps: Vec<CheckedStep>,
    /// An upper bound on the values that went through an FFT in the region's block. Those values
    /// decide the rounding error, and may lie far from the region.
    pub fft_peak: f64,
}

/// What one step read and wrote for a check region. An input without an excerpt lies in the slab,
/// and a result without an excerpt lies in the slab's output.
pub struct CheckedStep {
    pub inputs: Vec<([AxisMap; 3], Option<Excerpt>)>,
    pub result: Option<Excerpt>,
}

/// Part of a step's intermediate result, which the engine downloads from the device.
pub struct Excerpt {
    /// The ranges that are taken along each axis. They are stored here without gaps.
    pub ranges: [Vec<Range<usize>>; 3],
    /// The samples, in `u64`s so that they are aligned for any type.
    pub words: Vec<u64>,
}

impl Excerpt {
    fn new(ranges: [Vec<Range<usize>>; 3], sample: SampleType) -> Self {
        let extent = ranges.each_ref().map(|ranges| ranges.iter().map(Range::len).sum());
        let bytes = voxel_count(extent) * sample.bytes();
        Self { ranges, words: vec![0; bytes.div_ceil(size_of::<u64>())] }
    }
}

/// The part of a slab that a device takes at once.
pub struct Block<'a> {
    pub program: &'a Program,
    pub slab: &'a Slab,
    pub layouts: [&'a AxisLayout; 3],
    pub region: &'a Region,
}

/// The extent of the check regions of a block.
pub fn extent_in(block: Extent) -> Extent {
    [X, Y, Z].map(|axis| SHAPE[axis].min(block[axis]))
}

/// The voxels under the windows of one check region, over all steps.
pub fn voxels_read(program: &Program, block: Extent) -> usize {
    let extent = extent_in(block);
    let read = |step: &Step| {
        let padded = [X, Y, Z].map(|axis| extent[axis] * step.stride[axis] + step.size[axis] - 1);
        voxel_count(padded) * step.inputs.len()
    };
    program.steps.iter().map(read).sum()
}

/// How many regions to check in a block. Together they read only a small fraction of the block, but
/// there is always one.
pub fn count_in(program: &Program, block: Extent) -> usize {
    let allowed = (voxel_count(block) / 256).max(2 << 10);
    let most = MOST_REGIONS.min(MOST_CHECKS / program.steps.len().max(1));
    (allowed / voxels_read(program, block).max(1)).min(most).max(1)
}

impl Block<'_> {
    /// Finds regions where the input varies inside the mask. On constant input a wrong kernel may
    /// look right.
    pub fn varying_regions(&self) -> Vec<CheckRegion> {
        const TRIES: usize = 256;
        // The R3 low-discrepancy sequence: it spreads the tries evenly, and never aligns with the
        // tiles.
        const STEPS: [f64; 3] = [0.819_172_513, 0.671_043_607, 0.549_700_478];
        let block = extent_of(self.region);
        let last = [X, Y, Z].map(|axis| block[axis] - extent_in(block)[axis]);
        let spread = (0..TRIES).map(|turn| {
            let share = |axis: usize| (0.5 + turn as f64 * STEPS[axis]).fract();
            [X, Y, Z].map(|axis| (share(axis) * (last[axis] + 1) as f64) as usize)
        });
        // Try the corners early, as they test the borders and the tiles that overhang the block.
        let tries = spread.clone().take(1).chain([last, [0; 3]]).chain(spread.skip(1));
        tries
            .filter(|&offset| self.varies_at(offset))
            .take(count_in(self.program, block))
            .map(|offset| self.check_region(offset))
            .collect()
    }

    fn varies_at(&self, offset: Extent) -> bool {
        let ([width, height, depth], slab) = (extent_in(extent_of(self.region)), self.slab);
        let (program, main) = (self.program, self.program.main_input());
        let (bin, held) = (program.bin(), slab.held_extent(main));
        let start = [X, Y, Z].map(|axis| (self.region[axis].start + offset[axis]) * bin[axis]);
        let [x, y, plane] = [X, Y, Z].map(|it| slab.layouts()[it].held[main].index(start[it]));

        let value = |index| program.sample(main).load(slab.samples(main), index);
        // The mask can be consulted only if the slab holds it with the same extent as the main
        // input.
        let mut masks = program.steps.iter().filter(|step| step.masked()).map(|it| it.inputs[1]);
        let mask = masks.find(|&it| program.step_of(it).is_none() && slab.held_extent(it) == held);
        let is_inside = |index: usize| mask.is_none_or(|mask| slab.samples(mask)[index] != 0);
        let first = index_of([x, y, plane], held);
        let last = index_of([x + width - 1, y + height - 1, plane + depth - 1], held);
        (first..first + width).chain([last]).any(|at| is_inside(at) && value(at) != value(first))
    }

    /// The check region that starts at `offset` in the block.
    pub fn check_region(&self, offset: Extent) -> CheckRegion {
        let (extent, in_slab) = (extent_in(extent_of(self.region)), self.slab.layouts());
        let steps = self.program.steps.iter().enumerate().map(|(index, step)| {
            let outputs = [X, Y, Z].map(|axis| {
                let map = &self.layouts[axis].steps[index][0];
                // A result that is one voxel long serves the whole axis.
                let first = (map.owned.start + offset[axis] * map.bin).min(map.owned.end - 1);
                first..map.output_length.min(first + extent[axis])
            });
            let inputs = step.inputs.iter().enumerate().map(|(input, &value)| {
                let mut maps = [X, Y, Z].map(|axis| {
                    let layout = self.layouts[axis];
                    let mut map =
                        layout.steps[index][input].part(outputs[axis].clone(), step.size[axis]);
                    if value < self.program.inputs.len() {
                        let held = &in_slab[axis].held[value];
                        map.source = layout.held[value].indices_in(held, &map.source);
                        map.source_length = held.length();
                    }
                    map
                });
                let excerpt = self.program.step_of(value).map(|_| {
                    Excerpt::new(maps.each_mut().map(AxisMap::compact), self.program.sample(value))
                });
                (maps, excerpt)
            });
            let inputs = inputs.collect();
            let is_last = index + 1 == self.program.steps.len();
            let result = (!is_last).then(|| Excerpt::new(outputs.map(|it| vec![it]), step.output));
            CheckedStep { inputs, result }
        });
        let origin = [X, Y, Z]
            .map(|axis| self.region[axis].start - self.slab.region[axis].start + offset[axis]);
        CheckRegion { origin, steps: steps.collect(), fft_peak: 0.0 }
    }
}
