//! Binds a request to one input and one output, and refuses all that can be known to fail.

use std::time::Instant;

use super::{
    job::Job,
    lab::Lab,
    notes,
    options::Options,
    region,
    report::Report,
    request::Request,
    rounding,
    shard::part::{Origin, Part},
};
use crate::{
    error::{Error, Result},
    format::{
        Compression, Destination, Header, Input, Location, ReadOptions, Share, WriteOptions, {self},
    },
    graph::{
        effect::effect,
        program::{
            Program, {self},
        },
        stage::Stage,
    },
    spec::{Filter, mask::open_mask},
    stream::{Runner, record::Outcome},
    volume::{SampleType, Z},
};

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
        if skips && output.path().is_some_and(Destination::is_written) {
            return Ok(None);
        }
        let mut job = self.open(input, output)?;
        if skips && job.is_done() {
            return Ok(None);
        }
        job.claim_output()?;
        Ok(Some(job))
    }

    /// Opens the input and refuses whatever can be known to fail. Nothing is written.
    pub(super) fn prepare(&self, input: &Location, output: &Location) -> Result<Job<'_>> {
        let mut job = self.open(input, output)?;
        job.claim_output()?;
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
        let lab = Lab::of(header, filter, &stages).map_err(of_input)?;
        let program = match &lab {
            Some(lab) => lab.compile(filter, &stages),
            None => compile(filter, &stages, header, &destination),
        };
        let program = program.map_err(of_input)?;
        let sample = lab.as_ref().map_or(program.output, |lab| lab.written(&program));
        let notes = notes::about(&input, &self.request, &stages, &program);
        let mut notes: Vec<_> = notes.iter().map(|note| format!("{name}: {note}")).collect();
        let mask = self.open_mask(header, &mut notes)?;

        // Parts carry the header, so a merge writes what is left of it too.
        let effect = effect(&stages, &program);
        let is_converted = sample != header.sample || program.output_scale != header.scale;
        let (mut input, rounding) = rounding::watch(input, &program, effect);
        input.header.forget_untrue(effect, is_converted.then_some(sample));
        let input = lab.iter().fold(input, |input, lab| lab.widen(input));
        let header = &input.header;

        // A filter leaves the file's own calibration alone; a conversion is how to correct it.
        let is_calibrated = header.spacing.unit.is_some() && !header.spacing.steps.contains(&None);
        let mut write = WriteOptions {
            sample,
            scale: program.output_scale,
            region: region::selected(options, header.extent(), program.bin()).map_err(of_input)?,
            bin: program.bin(),
            spacing: filter.given_spacing()?.filter(|_| stages.is_empty() || !is_calibrated),
            policy: options.policy(),
            resumes: self.request.skip_existing,
            share: None,
            leftovers: Vec::new(),
        };
        let mut part = None;
        if let Some(shard) = *shard {
            if destination.is_stream() {
                return Err(Error::Usage("--shard needs a file or a folder as its output".into()));
            }
            let origin = Origin::new(&self.request, (&input, mask.as_ref(), &destination), &write)?;
            let all_planes = write.region[Z].clone();
            write.region[Z] = shard.share_of(&all_planes);
            write.share = Some(Share { all_planes, job: origin.checksum() });
            let file = to.path().filter(|_| !destination.is_folder());
            part = file.map(|file| Part::new(file, shard, origin));
        }
        let output = part.as_ref().map_or(to.clone(), |part| Location::Path(part.path.clone()));
        let report = Report {
            filter: filter.clone(),
            stages: stages.iter().map(Stage::describe).collect(),
            input: name,
            output: name_of(&output, "standard output"),
            found: header.describe(),
            extent: header.extent(),
            output_type: sample,
            region: write.region.clone(),
            bin: write.bin,
            shard: *shard,
            deleted: Vec::new(),
            outcome: Outcome { notes, ..Outcome::default() },
            seconds: 0.0,
            preview: None,
        };
        let job = Job {
            request: &self.request,
            runner: &self.runner,
            makes_folders: self.is_batch,
            input,
            mask,
            lab,
            rounding,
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

    fn open_mask(&self, input: &Header, notes: &mut Vec<String>) -> Result<Option<Input>> {
        let filter = &self.request.filter;
        let Some(path) = &filter.mask else { return Ok(None) };
        let is_reread = filter.wraps() || input.volumes() > 1;
        let mask = open_mask(path, input.extent(), input.affine(), is_reread)?;
        notes.extend(mask.notes.iter().map(|note| format!("{}: {note}", path.display())));
        Ok(Some(mask))
    }

    fn destination(&self, from: &Location, to: &Location, input: &Header) -> Result<Destination> {
        let Options { format, compression, .. } = self.request.options;
        // A batch may mix formats, and its outputs have their inputs' names, with whatever ending.
        let fallback = match format {
            None if self.is_batch => Some(input.format()),
            // --format spoke of the `-` that is the input.
            Some(format) if format == input.format() && from.path().is_none() => None,
            _ => format,
        };
        let is_spared =
            self.is_batch && !format.unwrap_or(input.format()).profile().takes_compression;
        let compression = if is_spared { Compression::None } else { compression };
        let resolve = |format| Destination::resolve(to, input, format, compression);
        resolve(format).or_else(|error| resolve(fallback).or(Err(error)))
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
    let input = program::ProgramInput { sample, scale, masked: filter.mask.is_some() };
    if scale.is_none() || to.holds_scale(header) {
        return Program::compile(stages, input, filter.output_type);
    }
    let float = if sample == SampleType::F64 { sample } else { SampleType::F32 };
    Program::compile_unscaled(stages, input, filter.output_type.unwrap_or(float))
}
