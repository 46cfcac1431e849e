//! What a job did, for programs.

use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    chosen_volumes::ChosenVolumes, measure::levels::Measured, passes::PassRecord, shard::Shard,
    side_file::MARK, table::Table, timeline::busy_seconds,
};
use crate::{
    format::Description,
    message::Message,
    spec::{Filter, Metric},
    stream::record::{Outcome, Schedule, Span},
    text::pretty_json,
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
    /// The region that is written, in voxels of the grid.
    pub(super) region: Region,
    pub(super) grid: Grid,
    pub(super) selection: ChosenVolumes,
    pub(super) shard: Option<Shard>,
    /// The slices of an older output that are deleted, because no new slice takes their name.
    pub(super) deleted: Vec<std::path::PathBuf>,
    /// The steps of the result, unless they are in doubt.
    pub(super) metric: Option<Metric>,
    pub(super) marked: Option<u64>,
    pub(super) objects: Option<u64>,
    pub(super) table: Option<Arc<Table>>,
    pub(super) levels: Vec<Measured>,
    pub(super) passes: Vec<PassRecord>,
    pub(super) outcome: Outcome,
    /// The notes of `outcome` in the words of the Rust API, once a caller has asked for them.
    pub(super) worded_notes: OnceLock<Vec<String>>,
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

    /// How many of the voxels are not 0, if the output is a mask or labels.
    pub fn marked(&self) -> Option<u64> {
        self.marked
    }

    /// The rows of the table. Without one, the objects of the whole result, if its last stage counted
    /// them.
    pub fn objects(&self) -> Option<u64> {
        self.objects
    }

    #[doc(hidden)]
    pub fn table(&self) -> Option<Arc<Table>> {
        self.table.clone()
    }

    /// What a user should be told, such as metadata that the output's format cannot hold.
    pub fn notes(&self) -> &[String] {
        self.worded_notes.get_or_init(|| self.messages().iter().map(Message::for_rust).collect())
    }

    /// The notes, for a front end to word.
    #[doc(hidden)]
    pub fn messages(&self) -> &[Message] {
        &self.outcome.notes
    }

    /// All that `volfilter --report` writes, with the device, the slabs and the times.
    /// [`Filter::from_json`] reads the filter back from it.
    pub fn to_json(&self) -> String {
        document(&self.filter, self.fields())
    }

    pub(super) fn note_on_output(&mut self, notes: Vec<Message>) {
        self.outcome.notes.extend(notes.into_iter().map(|note| note.about(&self.output)));
    }

    pub(super) fn fields(&self) -> Fields<'_> {
        let crop = self.grid.under(&self.region, self.extent).map(|it| [it.start, it.end]);
        Fields {
            input: &self.input,
            output: &self.output,
            extent: self.extent,
            volumes: self.volumes(),
            channels: &self.selection.channels,
            time_range: [self.selection.times.start, self.selection.times.end],
            input_type: self.found.sample,
            output_type: self.output_type,
            values: self.values,
            z_range: crop[Z],
            crop,
            output_extent: extent_of(&self.region),
            shard: self.shard,
            windows: &self.stages,
            device: self.device(),
            schedule: &self.outcome.schedule,
            passes: &self.passes,
            levels: &self.levels,
            voxels: self.voxels(),
            changed: self.changed(),
            clipped: self.clipped(),
            marked: self.marked,
            marked_volume: self.marked.zip(self.metric).map(|(marked, it)| it.volume(marked)),
            unit: self.marked.and(self.metric).map(|it| it.symbol()),
            objects: self.objects,
            seconds: seconds(&self.outcome.spans, self.seconds),
            notes: self.messages(),
        }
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

/// The keys of one job's report. docs/scripts.md says what each means.
#[derive(Serialize)]
pub(super) struct Fields<'a> {
    input: &'a str,
    output: &'a str,
    extent: Extent,
    volumes: usize,
    channels: &'a [usize],
    time_range: [usize; 2],
    input_type: SampleType,
    output_type: SampleType,
    values: Values,
    z_range: [usize; 2],
    crop: [[usize; 2]; 3],
    output_extent: Extent,
    shard: Option<Shard>,
    windows: &'a [String],
    device: String,
    #[serde(flatten)]
    schedule: &'a Schedule,
    passes: &'a [PassRecord],
    levels: &'a [Measured],
    voxels: u64,
    changed: u64,
    clipped: u64,
    marked: Option<u64>,
    marked_volume: Option<f64>,
    unit: Option<&'static str>,
    objects: Option<u64>,
    seconds: Map<String, Value>,
    notes: &'a [Message],
}

/// Prints the fields of `body`, after those that every report starts with.
pub(super) fn document(filter: &Filter, body: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Document<Body> {
        origin: &'static str,
        version: &'static str,
        spec: Value,
        #[serde(flatten)]
        body: Body,
    }
    let version = env!("CARGO_PKG_VERSION");
    pretty_json(&Document { origin: MARK, version, spec: filter.to_value(), body })
}

pub(super) fn seconds(spans: &[Span], total: f64) -> Map<String, Value> {
    busy_seconds(spans)
        .chain([("total", total)])
        .map(|(name, seconds)| (name.into(), seconds.into()))
        .collect()
}
