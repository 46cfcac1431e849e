//! Chooses a device's algorithm for a rank filter: the cheapest that fits. From small windows to
//! large, that is a comparator network, bit-sliced radix selection, and a sorted sweep.

use super::{Cost, Draft, bit_planes::Patch, network, source::KernelSource, sweep::Sweep};
use crate::{
    backend::opencl::device::DeviceInfo,
    error::{Error, Result},
    graph::step::{Selection, Step},
    volume::Extent,
};

enum Method<'a> {
    Network(Extent),
    BitPlanes(Patch),
    Sweep(Sweep<'a>),
}

impl Method<'_> {
    fn build_seconds(&self) -> f64 {
        match self {
            Self::Network(_) => 0.3,
            Self::BitPlanes(_) => 0.9,
            Self::Sweep(_) => 1.5,
        }
    }

    /// For each output, on an H100.
    fn nanoseconds(&self, step: &Step, selection: &Selection) -> f64 {
        match self {
            Self::Network(_) => network::nanoseconds(step, selection),
            Self::BitPlanes(patch) => patch.nanoseconds(step, selection),
            Self::Sweep(sweep) => sweep.nanoseconds(),
        }
    }
}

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

    let network = network::tile(step, selection, device).map(Method::Network);
    let patch = Patch::best(step, device).map(Method::BitPlanes);
    let sweep = Sweep::best(step, selection, device).map(Method::Sweep);
    let fitting = [network, patch, sweep].into_iter().flatten();
    let cost = |method: &Method| method.nanoseconds(step, selection);
    let best = fitting.min_by(|a, b| cost(a).total_cmp(&cost(b)));
    draft.cost = best
        .as_ref()
        .map_or(draft.cost, |it| Cost { nanoseconds: cost(it), build_seconds: it.build_seconds() });
    match best {
        Some(Method::Network(tile)) => network::add_to(&mut draft, selection, tile),
        Some(Method::BitPlanes(patch)) => patch.add_to(&mut draft, footprint, device),
        Some(Method::Sweep(sweep)) => sweep.add_to(&mut draft, step, device),
        None => {
            return Err(Error::Device(format!(
                "{} is too small for a window this large; use --device cpu",
                device.label()
            )));
        }
    }
    Ok(draft)
}
