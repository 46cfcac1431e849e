//! Sets up `histogram.cl`: radix selection with sliding histograms, for any window.

use crate::{
    backend::opencl::{
        device::DeviceInfo,
        method::{Draft, Launch, group_size, local_bytes, stencil::add_key_pass},
    },
    error::{Error, Result},
    graph::{footprint::Footprint, step::Step},
    plan::spans,
};

pub fn add_to(
    draft: &mut Draft,
    step: &Step,
    footprint: &Footprint,
    device: &DeviceInfo,
) -> Result<()> {
    const LINE: usize = 32;
    const BATCH: usize = 8;
    let teams = group_size(device) / LINE;
    let bin_bits =
        (6..=8).rev().find(|bits| (4 << bits) * (LINE + 1) + 96 * LINE <= local_bytes(device));
    let Some(bin_bits) = bin_bits.filter(|_| teams > 0) else {
        return Err(Error::Device(format!(
            "{} is too small for a window this large; use --device cpu",
            device.label()
        )));
    };
    draft.name = "histograms";
    add_key_pass(draft, step, device);
    let pieces = footprint
        .runs()
        .iter()
        .flat_map(|run| spans(run.x.clone(), LINE).map(|x| ([x.start, run.y, run.z], x.len())));
    draft.runs = pieces.collect();
    let runs = draft.runs.len();
    draft.runs.resize(runs.next_multiple_of(BATCH), ([0; 3], 0));
    draft.table.resize(draft.table.len().next_multiple_of(2), 0);

    let source = &mut draft.source;
    source.define("RUNS_AT", draft.table.len());
    source.define("RUNS", runs);
    source.define("BATCH", BATCH);
    source.define("TEAMS", teams);
    source.define("BIN_BITS", bin_bits);
    source.include(include_str!("../../../../kernels/histogram.cl"));
    let cost = (1000 + 40 * runs) * (2 + step.input.bits() / 4);
    let (tile, group) = ([LINE, 1, 1], [LINE, teams, 1]);
    draft.launches.push(Launch {
        kernel: "select_by_histograms",
        beyond_output: [0; 3],
        tile,
        group,
        cost,
    });
    Ok(())
}
