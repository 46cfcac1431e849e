//! Sets up the sorted sweep: the sample sort of `tile_sort.cl`, and the patterns of `sweep.cl`.

use crate::{
    backend::opencl::{
        device::DeviceInfo,
        method::{Draft, Launch, group_size, local_bytes, stencil::add_key_pass},
    },
    graph::{footprint::Footprint, step::Step},
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The outputs of a work item, and the widest window: one for each bit of a word.
const LINE: usize = 32;
/// The voxels that are counted between two tests of the counters for overflow.
const CHUNK: usize = 64;

#[derive(Clone, Copy)]
pub struct Sweep {
    window: Extent,
    tile: Extent,
    splitters: usize,
    /// The most voxels that are sorted at once.
    segment: usize,
}

impl Sweep {
    /// A sweep, if a tile with its halo can be sorted in the device's local memory.
    pub fn fitting(step: &Step, device: &DeviceInfo) -> Option<Self> {
        let items = group_size(device);
        // For 8-bit keys the histograms need one pass, which is as fast as a sort.
        if step.size[X] > LINE || items < LINE || step.input.bits() <= 8 {
            return None;
        }
        let tile = [LINE, LINE, items / LINE];
        let sizes = [2048, 1024, 4096]
            .into_iter()
            .flat_map(|segment| [256, 512, 1024].map(|splitters| (segment, splitters)));
        sizes.map(|(segment, splitters)| Self { window: step.size, tile, splitters, segment }).find(
            |sweep| {
                sweep.overfull_buckets() < 0.5 && sweep.local_bytes(step) <= local_bytes(device)
            },
        )
    }

    fn padded(self, outputs: Extent) -> Extent {
        [X, Y, Z].map(|axis| self.tile[axis].min(outputs[axis]) + self.window[axis] - 1)
    }

    /// How many buckets a draw of splitters is expected to leave larger than a segment.
    fn overfull_buckets(self) -> f64 {
        let mean = voxel_count(self.padded(self.tile)) as f64 / self.splitters as f64;
        self.splitters as f64 * (-(self.segment as f64) / mean).exp()
    }

    /// The window's rows, with enough empty ones around them for every output of a tile.
    fn patterns(self) -> usize {
        let [_, height, depth] = self.padded(self.tile);
        (depth + self.tile[Z] - 1) * height + self.tile[Y] - 1
    }

    fn local_bytes(self, step: &Step) -> usize {
        let ([_, height, depth], word) = (self.padded(self.tile), step.input.bytes().max(4));
        let sorting = 2 * word * (self.segment + self.segment / 16) + (word + 8) * self.splitters;
        sorting.max(4 * self.patterns() + 8 * height * depth)
    }

    /// The sorted lists of all tiles of a block.
    pub fn list_bytes(self, outputs: Extent) -> usize {
        let tiles = voxel_count([X, Y, Z].map(|axis| outputs[axis].div_ceil(self.tile[axis])));
        tiles * voxel_count(self.padded(outputs)).next_multiple_of(CHUNK) * size_of::<u32>()
    }

    pub(super) fn add_to(
        self,
        draft: &mut Draft,
        step: &Step,
        footprint: &Footprint,
        device: &DeviceInfo,
    ) {
        draft.name = "sorted sweep";
        add_key_pass(draft, step, device);
        draft.scratch.sweep = Some(self);
        let (tile, padded) = (self.tile, self.padded(self.tile));
        let mut patterns = vec![0; self.patterns()];
        for [x, y, z] in footprint.cells() {
            patterns[(z + tile[Z] - 1) * padded[Y] + y + tile[Y] - 1] |= 1 << (LINE - 1 - x);
        }

        let source = &mut draft.source;
        source.define("PATTERNS_AT", draft.table.len());
        source.define("PATTERNS", patterns.len());
        draft.table.extend(patterns);
        source.per_axis("TILE", tile);
        source.define("SPLITTERS", self.splitters);
        source.define("SEGMENT", self.segment);
        source.define("CHUNK", CHUNK);
        source.define("DIGITS", footprint.count().max(CHUNK).ilog2() + 1);
        source.include(include_str!("../../../../kernels/tile_sort.cl"));
        source.include(include_str!("../../../../kernels/sweep.cl"));
        let (group, voxels) = ([tile[Y] * tile[Z], 1, 1], voxel_count(padded));
        for (kernel, cost) in [
            ("sort_tiles", 500 * voxels / voxel_count(tile)),
            ("select_by_sweep", 6 * voxels / LINE),
        ] {
            draft.launches.push(Launch { kernel, beyond_output: [0; 3], tile, group, cost });
        }
    }
}
