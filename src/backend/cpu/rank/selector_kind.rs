//! Chooses the selector for a window, and sizes and lays out its tiles.

use super::{
    GROUP_DEPTH, bit_planes, counting,
    layout::{LoneSlice, TileLayout},
    network, sweep,
};
use crate::{
    backend::cpu::simd::{InstructionSet, LINE, vector_bytes},
    graph::step::{Selection, Step},
    volume::{Extent, SampleType, Y, Z, voxel_count},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SelectorKind {
    BitPlanes,
    Counting,
    Sweep,
}

impl SelectorKind {
    /// Chooses the cheapest selector that supports the window. Counting takes the large boxes, but
    /// needs more memory than the sweep, and so do the bit planes of a window with many rows.
    pub fn of(selection: &Selection, sample: SampleType, has_ample_memory: bool) -> Self {
        let footprint = &selection.footprint;
        let plane_rows = sample.bits() * footprint.size()[Y] * footprint.size()[Z];
        let fits = |kind: &Self| match kind {
            Self::BitPlanes => {
                footprint.count() <= bit_planes::MOST_CELLS
                    && (has_ample_memory || plane_rows <= 1 << 13)
            }
            Self::Counting => footprint.is_cuboid() && has_ample_memory,
            Self::Sweep => !(footprint.is_cuboid() && has_ample_memory),
        };
        let cost = |kind: &Self| kind.nanoseconds_per_voxel(selection, sample);
        let kinds = [Self::BitPlanes, Self::Counting, Self::Sweep].into_iter().filter(fits);
        kinds.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(Self::Sweep)
    }

    pub fn name(self, selection: &Selection) -> &'static str {
        match self {
            Self::BitPlanes if network_taps(selection).is_some() => "sorting network",
            Self::BitPlanes => "bit planes",
            Self::Counting => "counting",
            Self::Sweep => "sorted sweep",
        }
    }

    /// The time for a voxel of a noisy scan that fills the type's range, on one core of an AMD EPYC
    /// (Zen 3) with AVX2.
    pub fn nanoseconds_per_voxel(self, selection: &Selection, sample: SampleType) -> f64 {
        let (footprint, bytes) = (&selection.footprint, sample.bytes());
        match self {
            Self::BitPlanes => match network_taps(selection) {
                Some(taps) => network::nanoseconds_per_voxel(taps, bytes),
                None => bit_planes::nanoseconds_per_voxel(footprint, bytes),
            },
            Self::Counting => counting::nanoseconds_per_voxel(footprint.size(), bytes),
            Self::Sweep => sweep::nanoseconds_per_voxel(footprint.size()),
        }
    }

    pub fn tile_shape(self, step: &Step, isa: InstructionSet, outputs: Extent) -> Extent {
        match self {
            Self::BitPlanes => {
                bit_planes::tile_shape(step.size, outputs, step.input.bits(), vector_bytes(isa))
            }
            Self::Counting => counting::tile_shape(step.size, outputs),
            Self::Sweep => sweep::tile_shape(step.size, outputs, vector_bytes(isa)),
        }
    }

    /// The layout in which a tile takes the least time.
    pub(super) fn layout(
        self,
        selection: &Selection,
        cells: usize,
        outputs: Extent,
        lone: Option<LoneSlice>,
    ) -> TileLayout {
        let window = selection.footprint.size();
        let is_box = cells == voxel_count(window);
        if let Some(layout) =
            lone.and_then(|it| TileLayout::of_lone_slice(outputs, window, is_box, it))
        {
            return layout;
        }
        let work = |layout: &TileLayout| match self {
            Self::BitPlanes => bit_planes::work(layout, cells),
            // Counting keeps a vector for each voxel of a slice, so smaller slices are faster.
            Self::Counting => layout.padded[Y],
            Self::Sweep => sweep::work(layout),
        };
        let [straight, swapped] = TileLayout::both(outputs, window);
        if work(&swapped) < work(&straight) { swapped } else { straight }
    }

    /// The length of the arrays that have a place for each output.
    pub(super) fn places(self, layout: &TileLayout) -> usize {
        let granule = if self == Self::Counting { 1 } else { GROUP_DEPTH };
        layout.places().plane * layout.outputs[Z].next_multiple_of(granule)
    }

    pub fn scratch_bytes(self, step: &Step, isa: InstructionSet, shape: Extent) -> usize {
        let (layouts, key) = (TileLayout::both(shape, step.size), step.input.bytes());
        let most =
            |bytes: &dyn Fn(&TileLayout) -> usize| bytes(&layouts[0]).max(bytes(&layouts[1]));
        let (inputs, outputs) =
            (voxel_count(layouts[0].padded) + 2 * LINE, most(&|it| self.places(it)));
        let validity =
            if step.may_omit() || step.propagates_nan() { inputs + 8 * outputs } else { 0 };
        let sweep = most(&|layout| sweep::scratch_bytes(layout, key, vector_bytes(isa)));
        let selector = match self {
            Self::BitPlanes => most(&|layout| {
                bit_planes::scratch_bytes(layout, step.input.bits(), vector_bytes(isa))
            }),
            Self::Counting => {
                let sweeps = usize::from(counting::may_sweep(step.size, key));
                counting::scratch_bytes(&layouts[0], key, vector_bytes(isa)) + sweeps * sweep
            }
            Self::Sweep => sweep,
        };
        key * (inputs + 3 * outputs) + validity + selector
    }
}

fn network_taps(selection: &Selection) -> Option<usize> {
    let cells = selection.footprint.count();
    network::taps(cells, selection.index(cells))
}
