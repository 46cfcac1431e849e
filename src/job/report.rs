//! What a job did, for programs.

use serde_json::{Map, Value, json};

use super::{
    chosen_volumes::ChosenVolumes, measure::levels::Measured, passes::PassRecord, shard::Shard,
    side_file::MARK, timeline::busy_seconds,
};
use crate::{
    format::Description,
    spec::{Filter, json::pretty},
    stream::record::{Outcome, Span},
    volume::{Extent, Grid, Region, SampleType, Values, Z, extent_of, voxel_count},
};

/// What a job did.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) filter: Filter,
    /// Each stage's name and window.
    pub(super) stages: Vec<String>,
    pub(super) input: String,
    pub(super) output: String,
    pub(super) found: Description,
    pub(super) extent: Extent,
    pub(super) output_type: SampleType,
    pub(super) values: Values,
    /// What is written, in voxels of the grid.
    pub(super) region: Region,
    pub(super) grid: Grid,
    pub(super) selection: ChosenVolumes,
    pub(super) shard: Option<Shard>,
    /// Older slices that go without being replaced.
    pub(super) deleted: Vec<std::path::PathBuf>,
    pub(super) levels: Vec<Measured>,
    pub(super) passes: Vec<PassRecord>,
    pub(super) outcome: Outcome,
    pub(super) seconds: f64,
    pub(super) preview: Option<super::preview::Preview>,
}

impl Report {
    /// How many voxels were written.
    pub fn voxels(&self) -> u64 {
        voxel_count(extent_of(&self.region)) as u64 * self.volumes() as u64
    }

    /// What the output holds.
    pub fn values(&self) -> Values {
        self.values
    }

    /// How many volumes are written.
    pub(super) fn volumes(&self) -> usize {
        self.selection.volumes.len()
    }

    /// How many voxels an outlier filter replaced.
    pub fn changed(&self) -> u64 {
        self.outcome.changed
    }

    /// How many voxels did not fit the output's type.
    pub fn clipped(&self) -> u64 {
        self.outcome.clipped
    }

    /// What a user should be told, such as metadata that the output's format cannot hold.
    pub fn notes(&self) -> &[String] {
        &self.outcome.notes
    }

    /// All that `volfilter --report` writes, with the device, the slabs and the times.
    /// [`Filter::from_json`] reads the filter back from it.
    pub fn to_json(&self) -> String {
        document(&self.filter, self.to_value())
    }

    pub(super) fn note_on_output(&mut self, notes: Vec<String>) {
        self.outcome.notes.extend(notes.iter().map(|note| format!("{}: {note}", self.output)));
    }

    pub(super) fn to_value(&self) -> Value {
        let schedule = &self.outcome.schedule;
        let crop = self.grid.under(&self.region, self.extent);
        let crop = crop.map(|range| [range.start, range.end]);
        json!({
            "input": self.input,
            "output": self.output,
            "extent": self.extent,
            "volumes": self.volumes(),
            "channels": self.selection.channels,
            "time_range": [self.selection.times.start, self.selection.times.end],
            "input_type": self.found.sample,
            "output_type": self.output_type,
            "values": self.values,
            "z_range": crop[Z],
            "crop": crop,
            "output_extent": extent_of(&self.region),
            "shard": self.shard,
            "windows": self.stages,
            "device": self.device(),
            "devices": schedule.devices,
            "methods": schedule.methods,
            "slabs": schedule.slabs,
            "slab_depth": schedule.slab_depth,
            "band": schedule.band,
            "block": schedule.block,
            "host_bytes": schedule.host_bytes,
            "device_bytes": schedule.device_bytes,
            "scratch_bytes": schedule.scratch_bytes,
            "passes": self.passes,
            "levels": self.levels,
            "voxels": self.voxels(),
            "changed": self.changed(),
            "clipped": self.clipped(),
            "seconds": seconds(&self.outcome.spans, self.seconds),
            "notes": self.notes(),
        })
    }

    pub(super) fn device(&self) -> String {
        match self.outcome.schedule.devices.join(", ") {
            none if none.is_empty() => "no device".into(),
            devices => devices,
        }
    }

    pub(super) fn chain(&self) -> String {
        if self.stages.is_empty() { "convert".into() } else { self.stages.join(" | ") }
    }

    /// The heading of the preview.
    pub(super) fn title(&self) -> String {
        let name = self.input.trim_end_matches(std::path::is_separator);
        let name = name.rsplit(std::path::is_separator).next().unwrap_or(name);
        match self.volumes() {
            1 => format!("{} on {name}", self.chain()),
            volumes => format!("{} on {name}, first of {volumes} volumes", self.chain()),
        }
    }
}

/// The fields of `body`, after those that every report starts with.
pub(super) fn document(filter: &Filter, body: Value) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let mut report = json!({ "origin": MARK, "version": version, "spec": filter.to_value() });
    if let (Some(report), Value::Object(body)) = (report.as_object_mut(), body) {
        report.extend(body);
    }
    pretty(&report)
}

pub(super) fn seconds(spans: &[Span], total: f64) -> Map<String, Value> {
    busy_seconds(spans)
        .chain([("total", total)])
        .map(|(name, seconds)| (name.into(), seconds.into()))
        .collect()
}
