//! One input on its way to one output.

use std::time::Instant;

use super::{
    chain::{Chain, Target, sources},
    input_output::{Input, Output, OutputKind},
    notes,
    output_file::{JobFile, destination},
    overwrites,
    passes::{Context, Part, Passes},
    preview::{Preview, TappedSink, TappedSource, compute_sections},
    region,
    report::Report,
    request::Request,
    rounding::{self, LateNote},
};
use crate::{
    error::{Error, Result},
    format::{Destination, Format, Header, Location, WriteOptions},
    graph::{facts::Facts, stage::Stage},
    spec::Filter,
    stream::{
        Runner,
        record::{Observer, Outcome},
    },
    volume::{SampleType, Sink, Values, Z, extent_of},
};

enum JobOutput<'a> {
    File(Box<JobFile>),
    Sink(Box<dyn Sink + 'a>),
    /// There is only a preview.
    None,
}

/// A job that is ready to run.
pub struct Job<'a> {
    request: &'a Request,
    chain: Chain<'a>,
    rounding: LateNote,
    output: JobOutput<'a>,
    preview: Option<Preview>,
    report: Report,
    has_chunks: bool,
    started: Instant,
}

impl<'a> Job<'a> {
    /// A job from file to file, unless its output is there and may be skipped.
    pub fn unless_done(
        request: &'a Request,
        from: &Location,
        to: &Location,
    ) -> Result<Option<Self>> {
        if request.skip_existing && to.path().is_some_and(Destination::is_written) {
            return Ok(None);
        }
        let started = Instant::now();
        let (input, output) =
            (Input::at(from, &request.options)?, Output(OutputKind::File(to.clone())));
        let job = Self { started, ..Self::bind(request, input, Some(output))? };
        match &job.output {
            JobOutput::File(file) if request.skip_existing && file.is_done(job.chain.header()) => {
                Ok(None)
            }
            _ => job.claim_output().map(Some),
        }
    }

    /// A job that computes only the sections of its preview.
    pub fn for_preview(request: &'a Request, from: &Location) -> Result<Self> {
        if request.shard.is_some() {
            return Err(Error::Usage("--shard needs an OUTPUT".into()));
        }
        Self::bind(request, Input::at(from, &request.options)?, None)
    }

    /// Refuses whatever can be known to fail. Nothing is written.
    pub fn new(request: &'a Request, input: Input<'a>, output: Output<'a>) -> Result<Self> {
        Self::bind(request, input, Some(output))?.claim_output()
    }

    fn bind(request: &'a Request, input: Input<'a>, output: Option<Output<'a>>) -> Result<Self> {
        let target = output.map(|output| output.0);
        let (started, name, of_input) = (Instant::now(), input.name("the input"), input.blame());
        let Request { filter, options, shard, .. } = request;
        let header = &input.opened.header;
        let (destination, output_type) = match &target {
            Some(OutputKind::File(to)) => (
                Some(destination(request, input.location.as_ref(), to, header)?),
                filter.output_type,
            ),
            Some(OutputKind::Sink(_, sample)) => (None, agreed_type(filter.output_type, *sample)?),
            None => (None, filter.output_type),
        };
        let formats = [Some(header.format()), destination.as_ref().map(Destination::format)];
        let has_chunks = formats.contains(&Some(Format::Zarr));
        check_spacing(header, filter, destination.as_ref()).map_err(&of_input)?;
        let holds_scale = destination.as_ref().is_some_and(|to| to.holds_scale(header));
        let to = Target::Written { sample: output_type, holds_scale };
        let mut chain = Chain::bind(filter, options, input, to)?;
        notes::check_axes(&chain, formats[1]).map_err(&of_input)?;
        let notes = notes::about(&chain, filter).into_iter().map(|note| format!("{name}: {note}"));
        let notes = notes.chain(chain.notes.drain(..)).collect();
        let rounding = rounding::watch(&mut chain);

        let Chain { stages, options, facts: Facts { values, mask_value, effect, .. }, .. } = &chain;
        let (values, mask_value, effect) = (*values, *mask_value, *effect);
        let (header, grid) = (chain.header(), chain.grid());
        let sample = chain.lab.as_ref().map_or(chain.sample, |lab| lab.written(chain.sample));
        region::check_projections(options, header.extent(), stages).map_err(&of_input)?;
        let mut region = region::selected(options, header.extent(), grid).map_err(&of_input)?;
        let (output, output_name) = match target {
            None => {
                overwrites::check_side_files(request, &chain.inputs)?;
                (JobOutput::None, "the preview".into())
            }
            Some(OutputKind::Sink(mut sink, _)) => {
                sink.holds(values, mask_value);
                (JobOutput::Sink(sink), "the output".into())
            }
            Some(OutputKind::File(to)) => {
                // A filter leaves the file's own calibration alone; a conversion is how to correct
                // it.
                let is_calibrated = header.spacing.unit.is_some()
                    && !header.spacing.steps.contains(&None)
                    && header.doubt_about_spacing().is_none();
                let write = WriteOptions {
                    sample,
                    scale: chain.graph.output_scale,
                    effect,
                    values,
                    mask_value,
                    region,
                    grid,
                    subset: chain.selection.subset.clone(),
                    spacing: filter
                        .given_spacing()?
                        .filter(|_| stages.is_empty() || !is_calibrated),
                    policy: options.policy(),
                    resumes: request.skip_existing,
                    zarr: options.zarr(),
                    ..WriteOptions::like(header)
                };
                let to = (&to, destination.expect("a file has one"));
                let file = JobFile::new(request, &chain.inputs, to, write)?;
                region = file.write.region.clone();
                let name = file.location.name("standard output");
                (JobOutput::File(file.into()), name)
            }
        };
        let spacing = filter.given_spacing()?.unwrap_or(header.spacing);
        let preview = (request.preview && !region[Z].is_empty())
            .then(|| Preview::new(&chain, &spacing, (&region, request.preview_at)));
        let preview = preview.transpose().map_err(of_input)?;
        let report = Report {
            filter: filter.clone(),
            stages: stages.chunk_by(|a, b| a.number == b.number).map(described).collect(),
            input: name,
            output: output_name,
            found: header.describe(),
            extent: header.extent(),
            output_type: sample,
            values,
            region,
            grid,
            selection: chain.selection.clone(),
            shard: *shard,
            deleted: Vec::new(),
            levels: Vec::new(),
            passes: Vec::new(),
            outcome: Outcome { notes, ..Outcome::default() },
            seconds: 0.0,
            preview: None,
        };
        Ok(Self { request, chain, rounding, output, preview, report, has_chunks, started })
    }

    fn claim_output(mut self) -> Result<Self> {
        if let JobOutput::File(file) = &mut self.output {
            self.report.note_on_output(file.claim(self.chain.header())?);
            self.report.deleted = file.write.leftovers.clone();
        }
        Ok(self)
    }

    /// What is known before the run. Its notes come first in the final report.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// What the job writes of the chain's result.
    fn wanted(&self) -> Part {
        let (volumes, region) = (self.chain.selection.volumes.clone(), self.report.region.clone());
        Part { value: self.chain.graph.result, volumes, region }
    }

    fn context<'b>(&self, plain: Context<'b>) -> Context<'b> {
        Context {
            folder: if let JobOutput::File(file) = &self.output { file.folder() } else { None },
            extra_staging: self.request.extra_staging,
            has_chunks: self.has_chunks,
            holds_labels: self.report.values == Values::Labels,
            ..plain
        }
    }

    /// What `run` would do.
    pub fn plan(mut self, runner: &Runner) -> Result<Report> {
        if !self.report.region[Z].is_empty() {
            let context =
                self.context(Context::new(&self.chain.graph, &self.chain.volumes, runner));
            (self.report.outcome.schedule, self.report.passes) =
                context.schedule(&self.wanted())?;
        }
        Ok(self.report)
    }

    pub fn run(mut self, runner: &Runner, observer: &dyn Observer) -> Result<Report> {
        let (wanted, header) = (self.wanted(), self.chain.header().clone());
        let context = self.context(Context::new(&self.chain.graph, &self.chain.volumes, runner));
        let (mut report, mut output) = (self.report, self.output);
        if let JobOutput::Sink(sink) = &mut output {
            sink.start(extent_of(&wanted.region), wanted.volumes.len(), report.output_type)?;
        }
        // With more shards than slices, some have nothing to do.
        if wanted.region[Z].is_empty() {
            output.into_sink(&header, &mut report)?.map_or(Ok(()), |sink| sink.finish())?;
            return Ok(Report { seconds: self.started.elapsed().as_secs_f64(), ..report });
        }
        let (before, after) =
            self.preview.as_mut().map(|it| (&mut it.before, &mut it.after)).unzip();
        let (mut sources, mut tapped) = (sources(&mut self.chain.inputs), None);
        if let Some(sections) = before {
            let main =
                TappedSource { source: sources.remove(0), sections, volume: wanted.volumes[0] };
            sources.insert(0, tapped.insert(main));
        }
        let mut passes = Passes::new(context, sources, observer);
        let has_output = !matches!(output, JobOutput::None);
        passes.lead_up_to(&wanted, if has_output { wanted.voxels() } else { 0 })?;

        let sink = output.into_sink(&header, &mut report)?;
        let mut sink =
            sink.map(|sink| self.chain.lab.into_iter().fold(sink, |it, lab| lab.narrow(it)));
        match (sink.as_deref_mut(), after) {
            (None, Some(sections)) => compute_sections(sections, &wanted, &mut passes)?,
            (None, None) => {}
            (Some(sink), sections) => {
                passes.compute(&wanted, &mut TappedSink { sink: Some(sink), sections })?
            }
        }
        passes.finish()?;
        if observer.should_stop() {
            return Err(Error::Interrupted);
        }
        runner.within_thread_budget(|| sink.map_or(Ok(()), |sink| sink.finish()))?;

        let Passes { mut outcome, records, levels, notes, .. } = { passes };
        let of_input = |note: &String| format!("{}: {note}", report.input);
        outcome.notes.splice(..0, report.outcome.notes.drain(..).chain(notes.iter().map(of_input)));
        outcome.notes.extend(self.rounding.get().map(of_input));
        let (preview, seconds) = (self.preview, self.started.elapsed().as_secs_f64());
        Ok(Report { outcome, passes: records, levels, preview, seconds, ..report })
    }
}

impl<'a> JobOutput<'a> {
    /// A file is made only now, so that it is not open during the earlier passes.
    fn into_sink(self, input: &Header, report: &mut Report) -> Result<Option<Box<dyn Sink + 'a>>> {
        match self {
            Self::None => Ok(None),
            Self::Sink(sink) => Ok(Some(sink)),
            Self::File(file) => {
                let mut notes = Vec::new();
                let sink = file.create(input, &mut notes)?;
                report.note_on_output(notes);
                Ok(sink.map(|sink| sink as _))
            }
        }
    }
}

/// Refuses to use a spacing that the file contradicts, or to pass it on without the contradiction.
fn check_spacing(input: &Header, filter: &Filter, to: Option<&Destination>) -> Result<()> {
    let is_used = filter.specs.iter().any(|spec| spec.has_units());
    let is_passed_on = to.is_some_and(|to| ![input.format(), Format::Raw].contains(&to.format()));
    match (input.doubt_about_spacing(), filter.given_spacing()?) {
        (Some(doubt), None) if is_used || is_passed_on => Err(Error::Usage(doubt)),
        _ => Ok(()),
    }
}

/// A stage with its repetitions.
fn described(repeated: &[Stage]) -> String {
    match repeated.len() {
        1 => repeated[0].describe(),
        times => format!("{}, {times} times", repeated[0].describe()),
    }
}

pub fn agreed_type(
    of_filter: Option<SampleType>,
    of_output: Option<SampleType>,
) -> Result<Option<SampleType>> {
    match of_filter.zip(of_output) {
        Some((asked, held)) if asked != held => Err(Error::Usage(format!(
            "the filter gives {asked}, but the output holds {held}; filter into one of {asked}"
        ))),
        _ => Ok(of_filter.or(of_output)),
    }
}
