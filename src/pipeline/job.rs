//! One input on its way to one output.

use std::{path::Path, time::Instant};

use super::{
    guard::{Inputs, check_distinct},
    lab::Lab,
    preview::Preview,
    report::Report,
    request::Request,
    rounding::Verdict,
    shard::part::Part,
};
use crate::{
    error::Result,
    format::{
        AtomicFile, Destination, Input, Location, WriteOptions, {self},
    },
    graph::program::Program,
    stream::{Ports, Runner, Task, record::Observer},
    volume::{Sink, Source, Z},
};

/// A job that is ready to run.
pub struct Job<'a> {
    pub(super) request: &'a Request,
    pub(super) runner: &'a Runner,
    /// The output's folder is made if it is missing.
    pub(super) makes_folders: bool,
    pub(super) input: Input,
    pub(super) mask: Option<Input>,
    pub(super) lab: Option<Lab>,
    pub(super) rounding: Verdict,
    pub(super) program: Program,
    pub(super) destination: Destination,
    /// What this job writes: the output, or a part of it.
    pub(super) output: Location,
    pub(super) write: WriteOptions,
    pub(super) part: Option<Part>,
    pub(super) report: Report,
    pub(super) started: Instant,
}

impl Job<'_> {
    /// What is known before the run. Its notes come first in the final report.
    pub fn report(&self) -> &Report {
        &self.report
    }

    pub(super) fn protect_inputs(&self, to: &Location) -> Result<()> {
        let Request { also_read, also_written, .. } = self.request;
        let of_mask = self.mask.iter().flat_map(|mask| &mask.files);
        let inputs = Inputs::new(self.input.files.iter().chain(of_mask).chain(also_read));
        let mut outputs = self.destination.files(&self.input.header, &self.write);
        outputs.extend(self.part.as_ref().map(|part| part.path.clone()));
        match to.path() {
            Some(folder) if self.destination.is_folder() => inputs.protect_from_folder(folder)?,
            None if cfg!(unix) => outputs.push("/dev/stdout".into()),
            _ => {}
        }
        outputs.iter().chain(also_written).try_for_each(|output| inputs.protect_from(output))?;
        check_distinct(also_written, &outputs)
    }

    pub(super) fn is_done(&self) -> bool {
        match &self.part {
            Some(part) => part.is_written(),
            None => self.destination.is_complete(&self.input.header, &self.write),
        }
    }

    /// Refuses an output that is in the way, and tells of the files that the run will delete.
    pub(super) fn claim_output(&mut self) -> Result<()> {
        let Self { destination, input, write, report, .. } = self;
        // A part or an empty file that `is_done` did not accept is stale.
        let is_empty = |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        let is_stale = self.part.is_some() || self.output.path().is_some_and(is_empty);
        let notes;
        (write.leftovers, notes) = destination.leftovers(&input.header, write);
        report.outcome.notes.extend(notes.iter().map(|note| format!("{}: {note}", report.output)));
        report.deleted = write.leftovers.clone();
        write.policy.replace |= write.resumes && is_stale;
        destination.check(&input.header, write)?;
        let file = self.output.path().filter(|_| !destination.is_folder());
        // In a folder that is yet to be made, nothing is in the way.
        let file = file.filter(|file| !self.makes_folders || format::parent_of(file).exists());
        file.map_or(Ok(()), |file| AtomicFile::check(file, write.policy.replace))
    }

    fn task<'a>(program: &'a Program, report: &Report) -> Task<'a> {
        let (extent, volumes) = (report.extent, report.found.volumes);
        Task { program, extent, volumes, region: report.region.clone() }
    }

    /// What `run` would do.
    pub fn plan(mut self) -> Result<Report> {
        if !self.write.region[Z].is_empty() {
            let task = Self::task(&self.program, &self.report);
            self.report.outcome.schedule = self.runner.schedule(&task)?;
        }
        Ok(self.report)
    }

    pub fn run(mut self, observer: &dyn Observer) -> Result<Report> {
        let sink = self.create_sink()?;
        match sink {
            Some(sink) if !self.write.region[Z].is_empty() => self.stream(sink, observer)?,
            // With more shards than slices, some have nothing to do.
            other => other.map_or(Ok(()), |sink| sink.finish())?,
        }
        self.report.seconds = self.started.elapsed().as_secs_f64();
        Ok(self.report)
    }

    fn create_sink(&mut self) -> Result<Option<Box<dyn Sink>>> {
        let parent = self.output.path().and_then(Path::parent);
        if let Some(folder) = parent.filter(|_| self.makes_folders) {
            format::create_folders(folder, self.write.policy)?;
        }
        if let Some(part) = &self.part {
            return part.create(self.write.policy).map(Some);
        }
        if self.write.region[Z].is_empty() {
            return Ok(None);
        }
        let output = format::create(&self.destination, &self.input.header, &self.write)?;
        let Report { output: name, outcome, .. } = &mut self.report;
        outcome.notes.extend(output.notes.iter().map(|note| format!("{name}: {note}")));
        Ok(Some(output.sink))
    }

    fn stream(&mut self, mut sink: Box<dyn Sink>, observer: &dyn Observer) -> Result<()> {
        if let Some(lab) = self.lab.take() {
            sink = lab.narrow(sink);
        }
        let Self { request, runner, input: Input { header, source, .. }, program, report, .. } =
            self;
        let task = Self::task(program, report);
        let spacing = report.filter.given_spacing()?.unwrap_or(header.spacing);
        let mut preview = request.preview.then(|| Preview::new(header, &spacing, &task));
        let mut tapped;
        let (source, sink): (&mut dyn Source, Box<dyn Sink>) = match &mut preview {
            Some(preview) => {
                let (source, sink) = preview.tap(&mut **source, sink);
                tapped = source;
                (&mut tapped, sink)
            }
            None => (&mut **source, sink),
        };
        let mask = self.mask.as_mut().map(|mask| &mut *mask.source as _);
        let mut outcome = runner.run(&task, Ports { source, mask, sink }, observer)?;
        report.preview = preview;
        outcome.notes.splice(..0, report.outcome.notes.drain(..));
        outcome.notes.extend(self.rounding.get().map(|note| format!("{}: {note}", report.input)));
        report.outcome = outcome;
        Ok(())
    }
}
