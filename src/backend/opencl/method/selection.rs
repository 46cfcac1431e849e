//! Chooses a device's algorithm for a rank filter. From small windows to large: a comparator
//! network, bit-sliced radix selection while the candidates fit in registers, a sorted sweep while
//! a tile can be sorted, and sliding histograms.

use super::{Draft, bit_planes::Patch, histograms, network, source::KernelSource, sweep::Sweep};
use crate::{
    backend::opencl::device::DeviceInfo,
    error::Result,
    graph::step::{Selection, Step},
    volume::voxel_count,
};

pub fn draft(
    step: &Step,
    selection: &Selection,
    device: &DeviceInfo,
    source: KernelSource,
) -> Result<Draft> {
    let (footprint, taps) = (&selection.footprint, selection.footprint.count());
    let mut draft = Draft::new("", source);
    if step.may_omit() {
        draft.table.extend((0..taps).map(|valid| selection.index(valid) as u32));
    }
    let source = &mut draft.source;
    source.define("TAPS", taps);
    source.define("FULL_RANK", selection.index(taps));
    source.flag("AVERAGES_MIDDLE", selection.averages_middle());
    source.flag("REPLACES_OUTLIERS", selection.outliers.is_some());
    if let Some(test) = selection.outliers {
        source.raw("THRESHOLD_RAW", step.input, test.threshold);
        source.flag("REPLACES_ABOVE", test.above);
        source.flag("REPLACES_BELOW", test.below);
    }
    source.include(include_str!("../../../../kernels/selection.cl"));

    let sweep = Sweep::fitting(step, device);
    // On an H100, the sweep overtakes the bit planes at this size for wide keys.
    let sweep_wins = sweep.is_some() && step.input.bits() >= 32 && voxel_count(step.size) > 2100;
    if let Some(tile) = network::tile(step, selection, device) {
        network::add_to(&mut draft, selection, tile);
    } else if let Some(patch) = Patch::best(step, device).filter(|_| !sweep_wins) {
        patch.add_to(&mut draft, footprint, device);
    } else if let Some(sweep) = sweep {
        sweep.add_to(&mut draft, step, footprint, device);
    } else {
        histograms::add_to(&mut draft, step, footprint, device)?;
    }
    Ok(draft)
}
