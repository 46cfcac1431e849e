//! Chooses the tile for bit-sliced radix selection, and sets up `bit_planes.cl`.

use super::{Launch, OpenClMethod, group_size, local_bytes};
use crate::{
    backend::opencl::device::DeviceInfo,
    graph::{
        footprint::Footprint,
        step::{Selection, Step},
    },
    volume::{Extent, X, Y, Z},
};

/// A tile, and how its cross-section in y and z, with the halo, is packed into words of 32 voxels.
#[derive(Clone, Copy)]
pub struct Patch {
    window: Extent,
    /// The outputs of a group.
    tile: Extent,
    items: usize,
}

impl Patch {
    /// The patch with the fewest operations per output, if any fits the registers and the local
    /// memory.
    pub fn best(step: &Step, device: &DeviceInfo) -> Option<Self> {
        const MOST_WINDOW_WORDS: usize = 128;
        let bits = step.input.bits();
        // Wider keys take so much local memory that larger tiles would leave too few groups
        // running.
        let most_outputs = if bits <= 16 { 1024 } else { 512 };
        // On an H100, eight bits go faster in smaller groups.
        let most_items = group_size(device).min(if bits == 8 { 128 } else { 256 });
        let shapes = (1..=8)
            .flat_map(|y| (1..=8 / y).flat_map(move |z| [16, 32, 64, 128, 256].map(|x| [x, y, z])));
        let patches = shapes.map(|tile| {
            let items = (tile[X] * tile[Y] * tile[Z]).min(most_items);
            Self { window: step.size, tile, items }
        });
        let usable = patches.filter(|patch| {
            let bytes = 4 * (bits + 2) * patch.words() * patch.columns() + 16 * 32 * patch.words();
            patch.window_words() <= MOST_WINDOW_WORDS
                && bytes <= local_bytes(device)
                && (32..=most_outputs).contains(&patch.outputs())
        });
        usable.min_by_key(|patch| patch.cost(bits))
    }

    fn outputs(self) -> usize {
        self.tile.iter().product()
    }

    fn height(self) -> usize {
        self.tile[Y] + self.window[Y] - 1
    }

    fn words(self) -> usize {
        (self.height() * (self.tile[Z] + self.window[Z] - 1)).div_ceil(32)
    }

    fn window_words(self) -> usize {
        self.words() * self.window[X]
    }

    fn columns(self) -> usize {
        self.tile[X] + self.window[X] - 1
    }

    fn cost(self, bits: usize) -> usize {
        let transposing =
            (self.words() * self.columns()).next_multiple_of(32) * 32 * (4 + bits / 4);
        bits.min(24) * (3 * self.window_words() + 10) + transposing / self.outputs()
    }

    /// The time for each output on an H100.
    pub fn nanoseconds(self, step: &Step, selection: &Selection) -> f64 {
        let picks = 1 + usize::from(selection.averages_middle());
        // More words take more registers, which leaves fewer work items running.
        let crowding = self.window_words().min(if step.input.bits() <= 16 { 64 } else { 128 });
        let per_operation = 1e-6 * (48 + crowding / 2) as f64;
        0.004 + per_operation * (picks * self.cost(step.input.bits())) as f64
    }

    pub fn add_to(
        self,
        method: &mut OpenClMethod,
        step: &Step,
        footprint: &Footprint,
        device: &DeviceInfo,
    ) {
        method.name = "bit planes";
        method.source.define("MASKS_AT", method.table.len());
        for output in 0..self.tile[Y] * self.tile[Z] {
            let mut masks = vec![0; self.window_words()];
            for [x, y, z] in footprint.cells() {
                let cell = (z + output / self.tile[Y]) * self.height() + y + output % self.tile[Y];
                masks[x * self.words() + cell / 32] |= 1 << (cell % 32);
            }
            method.table.extend(masks);
        }
        let source = &mut method.source;
        source.per_axis("TILE", self.tile);
        source.define("WORDS", self.words());
        source.define("GROUP_SIZE", self.items);
        // Unrolling all planes of wide keys or large windows would take seconds to compile.
        let at_once = match (self.window_words(), step.input.bits()) {
            (33.., _) => 1,
            (..=16, bits @ ..=16) => bits,
            _ => 4,
        };
        source.define("PLANE_UNROLL", format!("_Pragma(\"unroll {at_once}\")"));
        // On an H100, this many carry-save adders balance popcounts against logic instructions.
        source.define("ADDERS", (self.window_words() * 9 / 20).saturating_sub(3));
        source.flag("TAKES_PTX", device.platform == "NVIDIA CUDA");
        source.include(include_str!("../../../../kernels/bit_planes.cl"));
        let (group, cost) = ([self.items, 1, 1], 2 * self.cost(32));
        method.launches.push(Launch::tiled("select_by_bit_planes", self.tile, group, cost));
    }
}
