//! Sets up `brick_sort.cl`: the radix sort that gives the sweeps their lists.

use super::{
    Launch, OpenClMethod, group_size, local_bytes,
    source::{KernelSource, bits_type},
};
use crate::{
    backend::opencl::device::DeviceInfo,
    graph::step::Step,
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The voxels that a sweep's work item reads at once.
const STRETCH: usize = 16;
const SORTER_VOXELS: usize = 11;
/// The most outputs of a brick along an axis. With the widest halo, a coordinate still fits nine
/// bits.
const LONGEST: usize = 256;

#[derive(Clone, Copy)]
pub struct Bricks {
    window: Extent,
    /// The outputs of a brick.
    extent: Extent,
    rounds: usize,
    /// The selections for each output.
    picks: usize,
}

impl Bricks {
    /// The cheapest bricks of whole tiles. Larger ones sort less halo, but leave each tile more
    /// voxels to pass over.
    pub fn best(window: Extent, tile: Extent, key_bytes: usize, picks: usize) -> Self {
        // A slab is seldom deeper than this, and a single image is not deep at all.
        let deepest = if window[Z] == 1 { 1 } else { (window[Z] - 1).next_power_of_two().max(32) };
        let [xs, ys, zs] = [(X, LONGEST), (Y, LONGEST), (Z, deepest)].map(|(axis, most)| {
            (0..=(most / tile[axis]).max(1).ilog2()).map(move |shift| tile[axis] << shift)
        });
        let sections = ys.flat_map(|y| zs.clone().map(move |z| (y, z)));
        let extents = sections.flat_map(|(y, z)| xs.clone().map(move |x| [x, y, z]));
        let all = extents.map(|extent| Self { window, extent, rounds: key_bytes, picks });
        let best = all.min_by(|a, b| a.nanoseconds(tile).total_cmp(&b.nanoseconds(tile)));
        best.expect("a tile is a brick")
    }

    /// The time for each output to sort the bricks, and to pick each tile's voxels from its brick's
    /// list.
    pub fn nanoseconds(self, tile: Extent) -> f64 {
        // Only the first round reads the keys in their own order.
        let sorting = (0.0175 * self.rounds as f64 - 0.0065) / voxel_count(self.extent) as f64;
        let picking = 0.00085 * self.picks as f64 / voxel_count(tile) as f64;
        self.listed(self.extent) as f64 * (sorting + picking)
    }

    /// The length that is reserved for each brick's list in a block of these outputs.
    pub fn listed(self, outputs: Extent) -> usize {
        let padded = [X, Y, Z].map(|it| self.extent[it].min(outputs[it]) + self.window[it] - 1);
        voxel_count(padded).next_multiple_of(STRETCH)
    }

    /// The groups that share the sorting of a list.
    fn spans(self) -> usize {
        (self.listed(self.extent) >> 14).next_power_of_two().min(self.extent[X])
    }

    /// The bytes of two buffers: the sorted lists of a block, and the sort's other arrays. The
    /// answers later overwrite the second.
    pub fn scratch_bytes(self, outputs: Extent) -> [usize; 2] {
        let bricks = voxel_count([X, Y, Z].map(|axis| outputs[axis].div_ceil(self.extent[axis])));
        let (listed, counts) = (bricks * self.listed(outputs), bricks * self.spans() * 256);
        [4 * listed, (5 * listed + 4 * counts).max(4 * self.picks * voxel_count(outputs))]
    }

    /// Call this first, as the sort looks for its sizes at the start of the table. Returns the
    /// sort's launches.
    pub(super) fn add_to(
        self,
        method: &mut OpenClMethod,
        step: &Step,
        device: &DeviceInfo,
    ) -> Vec<Launch> {
        let fitting = local_bytes(device).saturating_sub(1024) / (4 * SORTER_VOXELS + 40);
        let sorters = group_size(device).min(1 << fitting.max(32).ilog2());
        method.scratch.bricks = Some(self);
        assert!(method.table.is_empty());
        let sizes = [&self.window[..], &self.extent, &[self.spans()]].concat();
        method.table.extend(sizes.iter().map(|&size| size as u32));
        let include_bricks = |source: &mut KernelSource, size: &dyn Fn(usize) -> String| {
            for (name, at) in [("BRICK_WINDOW", 0), ("BRICK", 3)] {
                let [x, y, z] = [X, Y, Z].map(|axis| size(at + axis));
                source.define(name, format!("((int3)({x}, {y}, {z}))"));
            }
            source.define("SPANS", size(6));
            source.define("STRETCH", STRETCH);
            source.include(include_str!("../../../../kernels/bricks.cl"));
        };
        include_bricks(&mut method.source, &|at| sizes[at].to_string());
        let any_window = Step { size: [1; 3], centre: [0; 3], ..step.clone() };
        let sort = method.sort.insert(KernelSource::new(&any_window, method.reads_image));
        sort.work = bits_type(step.input);
        include_bricks(sort, &|at| format!("(int)table[{at}]"));
        sort.define("SORTERS", sorters);
        sort.define("SORTER_VOXELS", SORTER_VOXELS);
        sort.include(include_str!("../../../../kernels/brick_sort.cl"));
        // A brick's spans lie side by side along x. A brick at the block's edge is smaller, but has
        // as many spans.
        let [width, height, depth] = self.extent;
        let tile = [width / self.spans(), height, depth];
        let round = ["count_bytes", "scatter_by_bytes"].map(|kernel| Launch {
            kernel,
            program: 1,
            beyond_output: [width - tile[X], 0, 0],
            tile,
            group: [sorters, 1, 1],
            cost: 200 * self.listed(self.extent) / voxel_count(self.extent),
        });
        round.repeat(self.rounds)
    }
}
