//! Rank filters on a device: a network for a few voxels, bit planes while the candidates fit in
//! registers, a sweep while a tile can be sorted, and histograms beyond.

mod bit_planes;
mod histograms;
mod network;
mod sweep;

use self::bit_planes::Patch;
pub use self::sweep::Sweep;
use super::{Recipe, source::Source};
use crate::{
    backend::opencl::device::DeviceInfo,
    error::Result,
    graph::step::{Selection, Step},
    volume::voxel_count,
};

pub fn recipe(
    step: &Step,
    selection: &Selection,
    device: &DeviceInfo,
    source: Source,
) -> Result<Recipe> {
    let (footprint, taps) = (&selection.footprint, selection.footprint.count());
    let mut recipe = Recipe::new("", source);
    if step.may_omit() {
        recipe.table.extend((0..taps).map(|valid| selection.index(valid) as u32));
    }
    let source = &mut recipe.source;
    source.define("TAPS", taps);
    source.define("FULL_RANK", selection.index(taps));
    source.flag("AVERAGES_MIDDLE", selection.averages_middle());
    source.flag("REPLACES_OUTLIERS", selection.outliers.is_some());
    if let Some(test) = selection.outliers {
        source.raw("THRESHOLD_RAW", step.input, test.threshold);
        source.flag("REPLACES_ABOVE", test.above);
        source.flag("REPLACES_BELOW", test.below);
    }
    source.include(include_str!("../../../../../kernels/selection.cl"));

    let sweep = Sweep::fitting(step, device);
    // Where the two take the same time on an H100.
    let sweep_wins = sweep.is_some() && step.input.bits() >= 32 && voxel_count(step.size) > 2100;
    if let Some(tile) = network::tile(step, selection, device) {
        network::add_to(&mut recipe, selection, tile);
    } else if let Some(patch) = Patch::best(step, device).filter(|_| !sweep_wins) {
        patch.add_to(&mut recipe, footprint, device);
    } else if let Some(sweep) = sweep {
        sweep.add_to(&mut recipe, step, footprint, device);
    } else {
        histograms::add_to(&mut recipe, step, footprint, device)?;
    }
    Ok(recipe)
}
