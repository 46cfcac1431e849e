//! Sets up `mode.cl`.

use super::{Launch, OpenClMethod, stencil::add_key_pass};
use crate::{
    backend::opencl::device::DeviceInfo,
    graph::{footprint::Footprint, step::Step},
};

pub fn set_up(method: &mut OpenClMethod, step: &Step, footprint: &Footprint, device: &DeviceInfo) {
    // A window takes one pass for each of its distinct values. A window of labels has far fewer
    // values than this.
    const MANY_VALUES: usize = 64;
    method.name = "counting";
    method.nanoseconds += 5e-4 * footprint.count() as f64;
    add_key_pass(method, step, device);
    method.source.define("RUNS_AT", method.table.len());
    method.source.define("RUNS", footprint.runs().len());
    let runs = footprint.runs().iter().map(|run| [run.x.start, run.y, run.z, run.x.len()]);
    method.table.extend(runs.map(|run| u32::from_le_bytes(run.map(|it| it as u8))));
    method.source.include(include_str!("../../../../kernels/mode.cl"));
    let cost = 10 * footprint.count() * footprint.count().min(MANY_VALUES);
    method.launches.push(Launch::plain("select_mode", device, [1; 3], [0; 3], cost));
}
