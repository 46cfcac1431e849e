//! What a job did, for programs and for people.

use std::ops::Range;

use serde_json::{Map, Value, json};

use super::{
    shard::Shard,
    side_file::MARK,
    timeline::{ACTIVITIES, busy},
};
use crate::{
    format::Description,
    spec::{
        Filter,
        json::pretty,
        text::{byte_size, counted, dimensions, duration, rounded},
    },
    stream::record::{Outcome, Span},
    volume::{Extent, SampleType, X, Y},
};

/// What [`filter_file`](crate::filter_file) did.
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
    pub(super) planes: Range<usize>,
    pub(super) shard: Option<Shard>,
    pub(super) outcome: Outcome,
    pub(super) seconds: f64,
    pub(super) preview: Option<Vec<u8>>,
}

impl Report {
    /// How many voxels were written.
    pub fn voxels(&self) -> u64 {
        let sizes = [self.extent[X], self.extent[Y], self.planes.len(), self.found.volumes];
        sizes.iter().map(|size| *size as u64).product()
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

    pub(super) fn to_value(&self) -> Value {
        let schedule = &self.outcome.schedule;
        json!({
            "input": self.input,
            "output": self.output,
            "extent": self.extent,
            "volumes": self.found.volumes,
            "input_type": self.found.sample,
            "output_type": self.output_type,
            "z_range": [self.planes.start, self.planes.end],
            "shard": self.shard,
            "windows": self.stages,
            "device": self.device(),
            "devices": schedule.devices,
            "methods": schedule.methods,
            "slabs": schedule.slabs,
            "slab_depth": schedule.slab_depth,
            "block": schedule.block,
            "host_bytes": schedule.host_bytes,
            "device_bytes": schedule.device_bytes,
            "voxels": self.voxels(),
            "changed": self.changed(),
            "clipped": self.clipped(),
            "seconds": seconds(&self.outcome.spans, self.seconds),
            "notes": self.notes(),
        })
    }

    fn device(&self) -> String {
        match self.outcome.schedule.devices.join(", ") {
            none if none.is_empty() => "no device".into(),
            devices => devices,
        }
    }

    fn chain(&self) -> String {
        if self.stages.is_empty() { "convert".into() } else { self.stages.join(" | ") }
    }

    /// The heading of the preview.
    pub(super) fn title(&self) -> String {
        let name = self.input.trim_end_matches(std::path::is_separator);
        let name = name.rsplit(std::path::is_separator).next().unwrap_or(name);
        match self.found.volumes {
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
    let busy = ACTIVITIES.iter().map(|&(activity, name, _)| (name, busy(spans, activity)));
    busy.chain([("total", total)]).map(|(name, seconds)| (name.into(), seconds.into())).collect()
}

/// A report as the command shows it. These are kept off [`Report`] to keep them out of the API.
pub struct Account<'a>(pub &'a Report);

impl Account<'_> {
    /// One line with the window, the device and the time.
    pub fn summary(&self) -> String {
        let report = self.0;
        let rate = rounded(report.voxels() as f64 / report.seconds / 1e6, 3);
        let time = duration(report.seconds);
        format!("{} on {} in {time} ({rate} Mvoxel/s)", report.chain(), report.device())
    }

    /// The voxels that were replaced or clipped, where there is anything to say.
    pub fn counts(&self) -> Vec<String> {
        let report = self.0;
        let share = |count: u64| {
            let percent = rounded(100.0 * count as f64 / report.voxels().max(1) as f64, 2);
            format!("{} ({percent}%)", counted(count, "voxel"))
        };
        let (output, sample) = (&report.output, report.output_type);
        let mut lines = Vec::new();
        if report.filter.replaces_outliers() {
            lines.push(format!("{output}: changed {}", share(report.changed())));
        }
        if report.clipped() > 0 {
            let advice = if sample.is_float() { "" } else { "; --type f32 would keep them" };
            lines
                .push(format!("{output}: clipped {} to {sample}{advice}", share(report.clipped())));
        }
        lines
    }

    /// The plan, a line for each topic.
    pub fn plan(&self) -> Vec<String> {
        let Report { found, extent, planes, outcome: Outcome { schedule, .. }, .. } = self.0;
        let volumes = counted(found.volumes as u64, "volume");
        let mut memory = format!("{} on the host", byte_size(schedule.host_bytes));
        if schedule.device_bytes > 0 {
            memory += &format!(", {} on the device", byte_size(schedule.device_bytes));
        }
        let mut lines = vec![
            format!(
                "input:   {}, {volumes} of {} {}",
                self.0.input,
                dimensions(*extent),
                found.sample
            ),
            format!(
                "output:  {}, slices {}:{}, {}",
                self.0.output, planes.start, planes.end, self.0.output_type
            ),
            format!("window:  {}", self.0.chain()),
            format!("device:  {}", self.0.device()),
            format!(
                "slabs:   {} of {}, in blocks of {}",
                schedule.slabs,
                counted(schedule.slab_depth as u64, "slice"),
                dimensions(schedule.block)
            ),
            format!("memory:  {memory}"),
        ];
        if !schedule.methods.is_empty() {
            lines.insert(4, format!("method:  {}", schedule.methods.join(", ")));
        }
        lines
    }

    /// The busy time of each activity.
    pub fn times(&self) -> String {
        let times =
            ACTIVITIES.iter().map(|&(activity, name, _)| (name, busy(self.spans(), activity)));
        let times = times.filter(|(_, seconds)| *seconds > 0.0);
        let times: Vec<_> = times.map(|(name, it)| format!("{name} {}", duration(it))).collect();
        format!("busy:    {}", times.join(", "))
    }

    pub fn spans(&self) -> &[Span] {
        &self.0.outcome.spans
    }

    pub fn preview_png(&self) -> Option<&[u8]> {
        self.0.preview.as_deref()
    }
}
