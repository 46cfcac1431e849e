//! Chooses a device's algorithm for a rank filter: the cheapest that fits. From small windows to
//! large, that is a comparator network, bit-sliced radix selection, and a sorted sweep.

use super::{OpenClMethod, bit_planes::Patch, network, sweep::Sweep};
use crate::{
    backend::opencl::device::DeviceInfo,
    error::Result,
    graph::step::{Selection, Step},
    volume::Extent,
};

enum Algorithm<'a> {
    /// A comparator network, with its tile.
    Network(Extent),
    BitPlanes(Patch),
    Sweep(Sweep<'a>),
}

pub fn set_up(
    method: &mut OpenClMethod,
    step: &Step,
    selection: &Selection,
    device: &DeviceInfo,
) -> Result<()> {
    let (footprint, taps) = (&selection.footprint, selection.footprint.count());
    let source = &mut method.source;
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

    let cost = |algorithm: &Algorithm| match algorithm {
        Algorithm::Network(_) => network::nanoseconds(step, selection),
        Algorithm::BitPlanes(patch) => patch.nanoseconds(step, selection),
        Algorithm::Sweep(sweep) => sweep.nanoseconds(),
    };
    let network = network::tile(step, selection, device).map(Algorithm::Network);
    let patch = Patch::best(step, device).map(Algorithm::BitPlanes);
    let sweep = Sweep::best(step, selection, device).map(Algorithm::Sweep);
    let fitting = [network, patch, sweep].into_iter().flatten();
    let best = fitting.min_by(|a, b| cost(a).total_cmp(&cost(b)));
    let best = best.ok_or_else(|| device.refusal("is too small for a window this large"))?;
    method.nanoseconds = cost(&best);
    match best {
        Algorithm::Network(tile) => network::add_to(method, selection, tile),
        Algorithm::BitPlanes(patch) => patch.add_to(method, step, footprint, device),
        Algorithm::Sweep(sweep) => sweep.add_to(method, step, device),
    }
    method.source.define("RANKS_AT", method.table.len());
    if step.may_omit() {
        method.table.extend((0..taps).map(|valid| selection.index(valid) as u32));
    }
    Ok(())
}
