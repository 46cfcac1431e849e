//! What a report and a dry run tell of the passes.

use serde::Serialize;

use super::{
    Context,
    plan::{Goal, Pass},
};
use crate::{
    graph::{measurement::Purpose, whole::Node},
    stream::record::Schedule,
};

#[derive(Clone, Debug, Serialize)]
pub struct PassRecord {
    /// Such as `store`, `measure the levels of stage 2 (threshold)` or `write`.
    pub does: String,
    pub methods: Vec<&'static str>,
    /// The voxels that it goes over, at most.
    pub voxels: u64,
    pub device: String,
    /// `memory` or `scratch`, if it stores its result.
    pub stored_in: Option<&'static str>,
    pub stored_bytes: u64,
    pub seconds: f64,
}

impl Context<'_> {
    /// Describes a pass, and adds it to `all`, the schedule of the whole job. `own` is the schedule
    /// of the pass's steps.
    pub(super) fn record(&self, pass: &Pass, mut own: Schedule, all: &mut Schedule) -> PassRecord {
        let does = match pass.goal {
            Goal::Store => "store".into(),
            Goal::Take(_) if self.graph.table == Some(pass.part.value) => {
                "measure the objects".into()
            }
            Goal::Take(_) => "take the objects".into(),
            Goal::Write => "write".into(),
            Goal::Measure(index) => {
                let measurement = &self.graph.measurements[index];
                let is_noise = matches!(measurement.purpose, Purpose::Noise { .. });
                let ((number, filter), what) =
                    (measurement.stage, if is_noise { "noise" } else { "levels" });
                format!("measure the {what} of stage {number} ({filter})")
            }
        };
        let of_objects = match (&self.graph.nodes[pass.part.value], pass.goal) {
            (Node::Objects(op, _), Goal::Take(0)) => Some(op.name()),
            _ => None,
        };
        if let Some(method) = pass.op.as_ref().map(|op| op.name()).or(of_objects) {
            own.methods.push(method);
            own.devices.extend(own.devices.is_empty().then(|| self.runner.cpu_name()));
        }
        let place = if pass.is_on_disk { "scratch" } else { "memory" };
        let record = PassRecord {
            does,
            methods: own.methods.clone(),
            voxels: pass.voxels(),
            device: own.devices.join(", "),
            stored_in: (pass.goal == Goal::Store).then_some(place),
            stored_bytes: pass.stored_bytes,
            seconds: 0.0,
        };
        all.host_bytes = all.host_bytes.max(own.host_bytes + pass.memory_bytes);
        all.device_bytes = all.device_bytes.max(own.device_bytes);
        all.scratch_bytes = all.scratch_bytes.max(pass.scratch_bytes);
        if !matches!(pass.goal, Goal::Measure(_)) {
            all.methods.append(&mut own.methods);
            own.devices.retain(|device| !all.devices.contains(device));
            all.devices.append(&mut own.devices);
            if own.slabs > 0 {
                (all.slabs, all.slab_depth) = (own.slabs, own.slab_depth);
                (all.band, all.block) = (own.band, own.block);
            }
        }
        record
    }
}
