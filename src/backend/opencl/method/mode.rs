//! Sets up `mode.cl`.

use super::{Draft, Launch, source::KernelSource, stencil::add_key_pass};
use crate::{
    backend::opencl::device::DeviceInfo,
    graph::{footprint::Footprint, step::Step},
};

pub fn draft(
    step: &Step,
    footprint: &Footprint,
    device: &DeviceInfo,
    source: KernelSource,
) -> Draft {
    // A window takes a pass for each of its values. Labels have far fewer than this.
    const MANY_VALUES: usize = 64;
    let mut draft = Draft::new("counting", source);
    draft.cost.nanoseconds += 5e-4 * footprint.count() as f64;
    add_key_pass(&mut draft, step, device);
    draft.source.define("RUNS_AT", draft.table.len());
    draft.source.define("RUNS", footprint.runs().len());
    let runs = footprint.runs().iter().map(|run| [run.x.start, run.y, run.z, run.x.len()]);
    draft.table.extend(runs.map(|run| u32::from_le_bytes(run.map(|it| it as u8))));
    draft.source.include(include_str!("../../../../kernels/mode.cl"));
    let cost = 10 * footprint.count() * footprint.count().min(MANY_VALUES);
    draft.launches.push(Launch::plain("select_mode", device, [1; 3], [0; 3], cost));
    draft
}
