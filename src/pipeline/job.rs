//! One input on its way to one output: opened, checked, and then planned or run.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    time::Instant,
};

use super::{
    guard::{Inputs, check_distinct},
    options::Options,
    preview::{Sections, TappedSink, TappedSource, render_png},
    report::Report,
    shard::{Shard, part::Part},
};
use crate::{
    error::{Error, Result},
    filter::{
        program::{self, Program},
        stage::Stage,
    },
    format::{self, Destination, Format, Header, Input, Location, ReadOptions, Sink, WriteOptions},
    spec::{
        Filter,
        volumes::{Reading, open_mask},
    },
    stream::{
        Ports, Runner, Task,
        record::{Observer, Outcome},
    },
    volume::{SampleType, Z},
};

/// What is asked of every input.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub filter: Filter,
    pub options: Options,
    pub shard: Option<Shard>,
    pub skip_existing: bool,
    pub preview: bool,
    /// The spec and the kernels, which no output may replace.
    pub also_read: Vec<PathBuf>,
    /// The report, timeline and preview, which may replace no input or output.
    pub also_written: Vec<PathBuf>,
}

/// A request with the threads and devices that serve it.
pub struct Pipeline {
    pub(super) request: Request,
    runner: Runner,
    /// Outputs are named after their inputs, in folders that may not exist yet.
    is_batch: bool,
}

impl Pipeline {
    /// For one file.
    pub fn new(request: Request) -> Result<Self> {
        let runner = Runner::new(request.options.resources(), 1, 1)?;
        Ok(Self { request, runner, is_batch: false })
    }

    pub(super) fn for_batch(request: Request, files: usize, at_once: usize) -> Result<Self> {
        let runner = Runner::new(request.options.resources(), files, at_once)?;
        Ok(Self { request, runner, is_batch: true })
    }

    /// As `prepare`, but gives nothing where the output is there and may be skipped.
    pub fn prepare_unless_done(
        &self,
        input: &Location,
        output: &Location,
    ) -> Result<Option<Job<'_>>> {
        let skips = self.request.skip_existing;
        if skips && output.path().is_some_and(Path::is_file) {
            return Ok(None);
        }
        let job = self.open(input, output)?;
        if skips && job.is_done() {
            return Ok(None);
        }
        job.check_vacant()?;
        Ok(Some(job))
    }

    /// Opens the input and refuses whatever can be known to fail. Nothing is written.
    pub(super) fn prepare(&self, input: &Location, output: &Location) -> Result<Job<'_>> {
        let job = self.open(input, output)?;
        job.check_vacant()?;
        Ok(job)
    }

    fn open(&self, from: &Location, to: &Location) -> Result<Job<'_>> {
        let started = Instant::now();
        let Request { filter, options, shard, .. } = &self.request;
        let name = name_of(from, "standard input");
        let of_input = |error| match error {
            Error::Usage(cause) => Error::Usage(format!("{name}: {cause}")),
            other => other,
        };
        let (axes, series, raw) = (options.axes.clone(), options.series, options.raw);
        let input =
            format::open(from, &ReadOptions { axes, series, raw, out_of_order: filter.wraps() })?;
        let header = &input.header;
        let destination = self.destination(from, to, header)?;
        let stages = filter.stages(&header.spacing).map_err(of_input)?;
        let mut notes: Vec<_> = input.notes.iter().map(|note| format!("{name}: {note}")).collect();
        let program = compile(filter, &stages, header, &destination).map_err(of_input)?;
        if header.scale.is_some() && program.output_scale.is_none() {
            let sample = program.output;
            notes.push(format!(
                "{name}: its scale is applied; the output holds real values as {sample}"
            ));
        }
        let rereads_mask = filter.wraps() || header.volumes() > 1;
        let mask = filter.mask.as_ref().map(|path| open_mask(path, header.extent(), rereads_mask));
        let mask = mask.transpose()?;

        // A filter leaves the file's own calibration alone; a conversion is how to correct it.
        let is_calibrated = header.spacing.unit.is_some() && !header.spacing.steps.contains(&None);
        let mut write = WriteOptions {
            sample: program.output,
            scale: program.output_scale,
            planes: slices(options.z_range.as_ref(), header.extent()[Z]).map_err(of_input)?,
            spacing: filter.given_spacing()?.filter(|_| stages.is_empty() || !is_calibrated),
            // A shard that was killed while it named its slices may have left some.
            force: options.overwrite || (self.request.skip_existing && shard.is_some()),
            shared: shard.is_some(),
        };
        let part = match (shard, to.path()) {
            (None, _) => None,
            (Some(_), _) if destination.is_folder() => None,
            (Some(shard), Some(output)) if !destination.is_stream() => {
                let ends = (&input, mask.as_ref(), &destination);
                Some(Part::new(output, *shard, &self.request, ends, &write)?)
            }
            _ => return Err(Error::Usage("--shard needs a file or a folder as its output".into())),
        };
        if let Some(shard) = shard {
            write.planes = shard.share_of(&write.planes);
        }

        let output = part.as_ref().map_or(to.clone(), |part| Location::Path(part.path.clone()));
        let report = Report {
            filter: filter.clone(),
            stages: filter.describe(&stages),
            input: name,
            output: name_of(&output, "standard output"),
            found: header.describe(),
            extent: header.extent(),
            output_type: program.output,
            planes: write.planes.clone(),
            shard: *shard,
            outcome: Outcome { notes, ..Outcome::default() },
            seconds: 0.0,
            preview: None,
        };
        let job = Job {
            pipeline: self,
            input,
            mask,
            program,
            destination,
            output,
            write,
            part,
            report,
            started,
        };
        job.protect_inputs(to)?;
        Ok(job)
    }

    fn destination(&self, from: &Location, to: &Location, input: &Header) -> Result<Destination> {
        let Options { format, compression, .. } = self.request.options;
        let resolve = |format| Destination::resolve(to, input, format, compression);
        resolve(format).or_else(|error| match format {
            // The name is the input's own, with whatever ending that has.
            None if self.is_batch => resolve(Some(input.format)).or(Err(error)),
            // --format spoke of the `-` that is the input.
            Some(format) if format == input.format && from.path().is_none() => resolve(None),
            _ => Err(error),
        })
    }
}

fn name_of(location: &Location, standard: &str) -> String {
    location.path().map_or(standard.into(), |path| path.display().to_string())
}

fn compile(
    filter: &Filter,
    stages: &[Stage],
    header: &Header,
    to: &Destination,
) -> Result<Program> {
    let Header { sample, scale, .. } = *header;
    let input = program::Input { sample, scale, masked: filter.mask.is_some() };
    if scale.is_none() || to.holds_scale(header) {
        return Program::compile(stages, input, filter.output_type);
    }
    let float = if sample == SampleType::F64 { sample } else { SampleType::F32 };
    Program::compile(stages, input, filter.output_type.or(Some(float)))
}

/// An end of `usize::MAX` is open.
fn slices(asked: Option<&Range<usize>>, depth: usize) -> Result<Range<usize>> {
    let Range { start, end } = asked.cloned().unwrap_or(0..depth);
    let end = if end == usize::MAX { depth } else { end };
    if start >= end || end > depth {
        return Err(Error::Usage(format!(
            "--z-range {start}:{end} does not fit its {depth} slices; stay within 0:{depth}"
        )));
    }
    Ok(start..end)
}

/// A job that is ready to run.
pub struct Job<'a> {
    pipeline: &'a Pipeline,
    input: Input,
    mask: Option<Input>,
    program: Program,
    destination: Destination,
    /// What this job writes: the output, or a part of it.
    output: Location,
    write: WriteOptions,
    part: Option<Part>,
    report: Report,
    started: Instant,
}

impl Job<'_> {
    /// What is known before the run. Its notes come first in the final report.
    pub fn report(&self) -> &Report {
        &self.report
    }

    fn protect_inputs(&self, to: &Location) -> Result<()> {
        let Request { also_read, also_written, .. } = &self.pipeline.request;
        let of_mask = self.mask.iter().flat_map(|mask| &mask.files);
        let inputs = Inputs::new(self.input.files.iter().chain(of_mask).chain(also_read));
        let mut outputs = self.destination.files(&self.input.header, self.write.planes.clone());
        outputs.extend(self.part.as_ref().map(|part| part.path.clone()));
        match to.path() {
            Some(folder) if self.destination.is_folder() => inputs.protect_from_folder(folder)?,
            None if cfg!(unix) => outputs.push("/dev/stdout".into()),
            _ => {}
        }
        outputs.iter().chain(also_written).try_for_each(|output| inputs.protect_from(output))?;
        check_distinct(also_written, &outputs)
    }

    fn is_done(&self) -> bool {
        match &self.part {
            Some(part) => part.is_written(),
            None => self.destination.is_complete(&self.input.header, self.write.planes.clone()),
        }
    }

    fn check_vacant(&self) -> Result<()> {
        let WriteOptions { ref planes, force, shared, .. } = self.write;
        if force {
            return Ok(());
        }
        self.destination.check_vacant(&self.input.header, planes.clone(), shared)
    }

    fn task<'a>(program: &'a Program, report: &Report) -> Task<'a> {
        let (extent, volumes) = (report.extent, report.found.volumes);
        Task { program, extent, volumes, planes: report.planes.clone() }
    }

    /// What `run` would do.
    pub fn plan(mut self) -> Result<Report> {
        if !self.write.planes.is_empty() {
            let task = Self::task(&self.program, &self.report);
            self.report.outcome.schedule = self.pipeline.runner.schedule(&task)?;
        }
        Ok(self.report)
    }

    pub fn run(mut self, observer: &dyn Observer) -> Result<Report> {
        let sink = self.create_sink()?;
        match sink {
            Some(sink) if !self.write.planes.is_empty() => self.stream(sink, observer)?,
            // With more shards than slices, some have nothing to do.
            other => other.map_or(Ok(()), |sink| sink.finish())?,
        }
        self.report.seconds = self.started.elapsed().as_secs_f64();
        Ok(self.report)
    }

    fn create_sink(&mut self) -> Result<Option<Box<dyn Sink>>> {
        let parent = self.output.path().and_then(Path::parent);
        if let Some(folder) = parent.filter(|_| self.pipeline.is_batch) {
            std::fs::create_dir_all(folder).map_err(|cause| Error::io(folder, cause))?;
        }
        if let Some(part) = &self.part {
            return part.create(self.write.force).map(Some);
        }
        if self.write.planes.is_empty() {
            return Ok(None);
        }
        let output = format::create(&self.destination, &self.input.header, &self.write)?;
        let Report { output: name, outcome, .. } = &mut self.report;
        outcome.notes.extend(output.notes.iter().map(|note| format!("{name}: {note}")));
        Ok(Some(output.sink))
    }

    fn stream(&mut self, sink: Box<dyn Sink>, observer: &dyn Observer) -> Result<()> {
        let Self { pipeline, input: Input { header, source, .. }, program, report, .. } = self;
        let task = Self::task(program, report);
        let mask = self.mask.as_mut().map(|mask| &mut *mask.source as _);
        let mut outcome = if pipeline.request.preview {
            let spacing = report.filter.given_spacing()?.unwrap_or(header.spacing);
            // Viewers of NIfTI draw y and z upwards, and viewers of TIFF downwards.
            let upwards = header.format == Format::Nifti;
            let mut before =
                Sections::new(task.extent, &task.planes, &spacing, upwards, Reading::of(header));
            let mut after =
                before.reading(Reading { sample: program.output, scale: program.output_scale });
            let source = &mut TappedSource { source: &mut **source, sections: &mut before };
            let sink =
                Box::new(TappedSink { sink, sections: &mut after, planes: task.planes.clone() });
            let mask = mask.map(|mask: &mut dyn format::Source| mask as _);
            let outcome = pipeline.runner.run(&task, Ports { source, mask, sink }, observer)?;
            let picture = render_png(&report.title(), &before, &after);
            report.preview = Some(picture.map_err(|cause| Error::io(Path::new("preview"), cause))?);
            outcome
        } else {
            pipeline.runner.run(&task, Ports { source: &mut **source, mask, sink }, observer)?
        };
        outcome.notes.splice(..0, report.outcome.notes.drain(..));
        report.outcome = outcome;
        Ok(())
    }
}
