//! Chooses the selector for a window, and sizes its tiles.

use super::{GROUP_DEPTH, Places, bit_planes, sweep};
use crate::{
    backend::cpu::{
        simd::{Level, vector_bytes},
        tiles::with_halo,
    },
    graph::step::{Selection, Step},
    volume::{Extent, SampleType, Z, voxel_count},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SelectorKind {
    BitPlanes,
    Sweep,
}

impl SelectorKind {
    pub fn of(selection: &Selection, sample: SampleType) -> Self {
        // Where the two take the same time on an AMD EPYC (Zen 4).
        let most_taps = match sample.bytes() {
            1 => 3000,
            2 => 1600,
            _ => 800,
        };
        let footprint = &selection.footprint;
        let is_compact = footprint.size().iter().all(|&width| width <= 64);
        if footprint.count() <= most_taps && is_compact { Self::BitPlanes } else { Self::Sweep }
    }

    pub fn tile_shape(self, step: &Step, level: Level) -> Extent {
        match self {
            Self::BitPlanes => bit_planes::tile_shape(step.size, step.input.bits()),
            Self::Sweep => [vector_bytes(level), sweep::TILE_HEIGHT, sweep::TILE_DEPTH],
        }
    }

    pub fn scratch_bytes(self, step: &Step, shape: Extent) -> usize {
        let padded = with_halo(shape, step.size);
        let (inputs, outputs) = (
            voxel_count(padded),
            Places::new(padded).plane * shape[Z].next_multiple_of(GROUP_DEPTH),
        );
        let key = step.input.bytes();
        let validity =
            if step.may_omit() || step.propagates_nan() { 4 * inputs + 8 * outputs } else { 0 };
        let selector = match self {
            Self::BitPlanes => bit_planes::scratch_bytes(padded, step.size, step.input.bits()),
            Self::Sweep => sweep::scratch_bytes(inputs, key),
        };
        key * (inputs + 3 * outputs) + validity + selector
    }
}
