//! One input on its way to one output.

use std::{sync::Arc, time::Instant};

use super::{
    chain::{Chain, Target, sources},
    input_output::{Input, Output, OutputKind},
    marked::MarkCounter,
    notes, overwrites,
    passes::{Context, Discard, Part, Passes, RoundingCheck},
    preview::{Preview, TappedSink, TappedSource, compute_sections},
    region,
    report::Report,
    request::Request,
    shard::part::Label,
    table::Table,
};
use crate::{
    error::{Error, Result},
    format::{Destination, Header, Location, Lock, WriteOptions},
    graph::whole::Node,
    graph::{facts::Facts, stage::Stage},
    message::{JobOption, usage},
    spec::Metric,
    stream::{
        Hints, Runner,
        record::{Observer, Outcome},
    },
    volume::{Region, SampleType, Sink, Values, Z, extent_of},
};

enum JobOutput<'a> {
    /// A shard that leaves a part for `merge` has the part's label too.
    File(Box<Destination>, Option<Box<Label>>),
    Sink(Box<dyn Sink + 'a>),
    /// The job makes only a table or a preview.
    None,
}

/// A job that is ready to run.
pub struct Job<'a> {
    request: &'a Request,
    chain: Chain<'a>,
    output: JobOutput<'a>,
    preview: Option<Preview>,
    table: Option<Table>,
    report: Report,
    started: Instant,
}

impl<'a> Job<'a> {
    /// Prepares a job from file to file. Returns `None` if its output is there and may be skipped.
    pub fn unless_done(
        request: &'a Request,
        from: &Location,
        to: &Location,
    ) -> Result<Option<Self>> {
        let skip = || match from.path().zip(to.path()).filter(|_| request.shard.is_none()) {
            Some((input, output)) => overwrites::check_not_newer(input, output).map(|()| None),
            None => Ok(None),
        };
        if request.skip_existing && to.path().is_some_and(Destination::is_written) {
            return skip();
        }
        let started = Instant::now();
        let (input, output) =
            (Input::at(from, &request.options)?, Output(OutputKind::File(to.clone())));
        let job = Self { started, ..Self::bind(request, input, Some(output))? };
        let is_done = || match &job.output {
            JobOutput::File(to, Some(label)) => label.is_written(to),
            JobOutput::File(to, None) => to.is_complete(),
            _ => false,
        };
        if request.skip_existing && is_done() { skip() } else { job.claim_output().map(Some) }
    }

    /// Prepares a job that makes only a table or a preview.
    pub fn without_output(request: &'a Request, input: Input<'a>) -> Result<Self> {
        if request.shard.is_some() {
            return Err(usage!(JobOption::Shard, " needs an OUTPUT"));
        }
        Self::bind(request, input, None)
    }

    /// Prepares a job, and refuses whatever can be known to fail. Nothing is written.
    pub fn new(request: &'a Request, input: Input<'a>, output: Output<'a>) -> Result<Self> {
        Self::bind(request, input, Some(output))?.claim_output()
    }

    fn bind(request: &'a Request, input: Input<'a>, output: Option<Output<'a>>) -> Result<Self> {
        let (started, name, of_input) = (Instant::now(), input.name("the input"), input.blame());
        let Request { filter, options, shard, .. } = request;
        let header = &input.opened.header;
        let (mut output, output_type) = match output.map(|output| output.0) {
            Some(OutputKind::File(to)) => {
                let (from, choice) = (input.location.as_ref(), request.output_choice());
                let to = Destination::new(&to, from, header, choice)?;
                (JobOutput::File(to.into(), None), filter.output_type)
            }
            Some(OutputKind::Sink(sink, sample)) => {
                (JobOutput::Sink(sink), agreed_type(filter.output_type, sample)?)
            }
            None => (JobOutput::None, filter.output_type),
        };
        let destination = output.destination();
        check_spacing(header, request, destination).map_err(&of_input)?;
        let changes_format = destination.is_some_and(|to| to.format() != header.format());
        let holds_scale = destination.is_some_and(Destination::holds_scale);
        let to = Target::Written { sample: output_type, holds_scale };
        let mut chain = Chain::bind(filter, options, input, to)?;
        if let Some(asked) = output_type.filter(|&it| changes_format && it != chain.sample) {
            let problem = format!("only its own format stores its signed channels as {asked}");
            return Err(of_input(usage!("{problem}; give a signed or float ", JobOption::Type)));
        }
        let (extent, grid) = (chain.header().extent(), chain.grid());
        region::check_projections(&chain.options, extent, &chain.stages).map_err(&of_input)?;
        let mut region = region::selected(&chain.options, extent, grid).map_err(&of_input)?;
        let is_table_only = output.is_table_only(request);
        let table =
            request.table.then(|| Table::prepare(&mut chain, request, &region, is_table_only));
        let table = table.transpose().map_err(&of_input)?;
        notes::check_axes(&chain, changes_format).map_err(&of_input)?;
        let notes = notes::about(&chain, filter).into_iter().map(|note| note.about(&name));
        let notes = notes.chain(chain.notes.drain(..)).collect();

        let Chain { stages, facts: facts @ Facts { values, mask_value, .. }, .. } = &chain;
        let header = chain.header();
        match &mut output {
            JobOutput::None => overwrites::check_side_files(request, &chain.inputs)?,
            JobOutput::Sink(sink) => sink.holds(*values, *mask_value),
            JobOutput::File(to, label) => {
                to.plan(header, write_options(request, &chain, region)?)?;
                if let Some(shard) = *shard {
                    *label = Label::take_share(shard, request, &chain.inputs, to)?.map(Box::new);
                }
                let part = label.as_ref().map(|label| label.path(to));
                overwrites::check_output(request, &chain.inputs, to, part)?;
                region = to.options.region.clone();
            }
        }
        let spacing = filter.given_spacing()?.unwrap_or(header.spacing);
        let is_spacing_sure =
            filter.given_spacing()?.is_some() || header.doubt_about_spacing().is_none();
        let preview = (request.preview && !region[Z].is_empty())
            .then(|| Preview::new(&chain, &spacing, &region, request));
        let preview = preview.transpose().map_err(of_input)?;
        let report = Report {
            filter: filter.clone(),
            stages: stages.chunk_by(|a, b| a.number == b.number).map(described).collect(),
            output: output.name(&name),
            input: name,
            found: header.describe(),
            extent: header.extent(),
            output_type: chain.sample,
            values: *values,
            region,
            grid,
            selection: chain.selection.clone(),
            shard: *shard,
            metric: Metric::of(facts).ok().filter(|_| is_spacing_sure),
            marked: None,
            objects: None,
            table: None,
            deleted: Vec::new(),
            levels: Vec::new(),
            passes: Vec::new(),
            outcome: Outcome { notes, ..Outcome::default() },
            seconds: 0.0,
            preview: None,
            worded_notes: Default::default(),
        };
        Ok(Self { request, chain, output, preview, table, report, started })
    }

    /// Refuses an output that is in the way, and notes the files that the run will delete.
    fn claim_output(mut self) -> Result<Self> {
        if let JobOutput::File(to, label) = &mut self.output {
            let part = label.as_ref().map(|label| label.path(to));
            self.report.note_on_output(to.claim(part.as_deref())?);
            self.report.deleted = to.options.leftovers.clone();
        }
        Ok(self)
    }

    /// Returns what is known before the run. These notes come first in the final report.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Returns the part of the chain's result that the job writes.
    fn wanted(&self) -> Part {
        let (volumes, region) = (self.chain.selection.volumes.clone(), self.report.region.clone());
        Part { value: self.chain.graph.result, volumes, region }
    }

    fn context<'b>(&self, plain: Context<'b>) -> Context<'b> {
        let to = self.output.destination();
        let formats = [Some(self.chain.header().format()), to.map(Destination::format)];
        Context {
            folder: to.and_then(Destination::nearest_folder),
            hints: Hints {
                extra_staging: self.request.extra_staging,
                has_chunks: formats.iter().flatten().any(|format| format.profile().is_chunked),
                // Objects and other global steps work on whole planes.
                has_cheap_bands: self.chain.inputs.iter().all(|it| !it.header.is_compressed())
                    && (self.chain.graph.nodes.iter())
                        .all(|it| matches!(it, Node::Input | Node::Step(_))),
                holds_labels: self.report.values == Values::Labels,
            },
            is_table_only: self.output.is_table_only(self.request),
            ..plain
        }
    }

    /// Reports what `run` would do.
    pub fn plan(mut self, runner: &Runner) -> Result<Report> {
        if !self.report.region[Z].is_empty() {
            let context =
                self.context(Context::new(&self.chain.graph, &self.chain.volumes, runner));
            (self.report.outcome.schedule, self.report.passes) =
                context.schedule(&self.wanted())?;
        }
        Ok(self.report)
    }

    /// Makes the preview from the input and from the output of an earlier run, and computes nothing.
    pub fn preview_of(mut self, output: &Location, runner: &Runner) -> Option<Preview> {
        let mut preview = self.preview?;
        preview.read_output(output, &self.report.region, runner).ok()?;
        preview.read_input(&mut self.chain, runner).ok().map(|()| preview.finished())
    }

    pub fn run(mut self, runner: &Runner, observer: &dyn Observer) -> Result<Report> {
        let (wanted, rounding) = (self.wanted(), RoundingCheck::of(&self.chain));
        let context = self.context(Context::new(&self.chain.graph, &self.chain.volumes, runner));
        if let Some(preview) = &mut self.preview
            && !context.reads_input(&wanted)?
        {
            preview.read_input(&mut self.chain, runner)?;
        }
        let context = self.context(Context::new(&self.chain.graph, &self.chain.volumes, runner));
        let (mut report, mut output) = (self.report, self.output);
        if let JobOutput::Sink(sink) = &mut output {
            sink.start(extent_of(&wanted.region), wanted.volumes.len(), report.output_type)?;
        }
        // With more shards than slices, some have nothing to do.
        if wanted.region[Z].is_empty() {
            let _lock = output.lock()?;
            output.into_sink(&mut report)?.map_or(Ok(()), |sink| sink.finish())?;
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
        passes.rounding = rounding;
        // A projection needs all of the result, even if that is not written.
        let needs_all = after.as_ref().is_some_and(|it| it.projects());
        passes.lead_up_to(&wanted, wanted.voxels())?;

        // A file is made only now, so that it is not open during the earlier passes.
        let _lock = output.lock()?;
        let mut sink = output.into_sink(&mut report)?.or(needs_all.then(|| Box::new(Discard) as _));
        match (sink.as_deref_mut(), after) {
            (None, Some(sections)) => compute_sections(sections, &wanted, &mut passes)?,
            (None, None) => {}
            (Some(sink), sections) if report.values == Values::Intensity => {
                passes.compute(&wanted, &mut TappedSink { sink: Some(sink), sections })?
            }
            (Some(sink), sections) => {
                let mut counter = MarkCounter::new(sink, report.output_type);
                passes.compute(&wanted, &mut TappedSink { sink: Some(&mut counter), sections })?;
                report.marked =
                    Some(runner.within_thread_budget(|| counter.total(wanted.volumes.len())));
            }
        }
        passes.finish()?;
        if observer.should_stop() {
            return Err(Error::Interrupted);
        }
        runner.within_thread_budget(|| sink.map_or(Ok(()), |sink| sink.finish()))?;

        let Passes { mut outcome, records, levels, notes, objects, rows, .. } = { passes };
        report.marked = report.marked.or(rows.iter().map(|it| it.marked).reduce(|a, b| a + b));
        report.table = self.table.map(|table| Arc::new(table.fill(rows)));
        report.objects = report.table.as_ref().map(|table| table.objects()).or(objects);
        let of_input = notes.into_iter().map(|note| note.about(&report.input));
        outcome.notes.splice(..0, report.outcome.notes.drain(..).chain(of_input));
        let (preview, seconds) =
            (self.preview.map(Preview::finished), self.started.elapsed().as_secs_f64());
        Ok(Report { outcome, passes: records, levels, preview, seconds, ..report })
    }
}

impl<'a> JobOutput<'a> {
    fn destination(&self) -> Option<&Destination> {
        if let Self::File(to, _) = self { Some(to) } else { None }
    }

    fn is_table_only(&self, request: &Request) -> bool {
        matches!(self, Self::None) && request.table && !request.preview
    }

    /// Returns what reports call the output. A part that lies beside the output stands in for it.
    fn name(&self, input: &str) -> String {
        match self {
            Self::File(to, Some(label)) if to.path() == Some(&to.part_stem()) => {
                label.path(to).display().to_string()
            }
            Self::File(to, _) => to.location.name("standard output"),
            Self::Sink(_) => "the output".into(),
            Self::None => format!("the result of {input}"),
        }
    }

    /// Keeps other runs from the output, except for other shards.
    fn lock(&self) -> Result<Option<Lock>> {
        let Some(to) = self.destination() else { return Ok(None) };
        to.make_folders()?;
        to.path().map_or(Ok(None), |path| Destination::lock(path, to.options.share.is_some()))
    }

    /// Starts the output, and notes what its format loses.
    fn into_sink(self, report: &mut Report) -> Result<Option<Box<dyn Sink + 'a>>> {
        let mut notes = Vec::new();
        let sink = match self {
            Self::None => return Ok(None),
            Self::Sink(sink) => sink,
            // Even a shard without planes leaves a part, as `merge` counts them.
            Self::File(to, Some(label)) => label.create(&to)?,
            Self::File(to, None) if to.options.region[Z].is_empty() => return Ok(None),
            Self::File(to, None) => to.create(&mut notes)?,
        };
        report.note_on_output(notes);
        Ok(Some(sink))
    }
}

/// Describes the whole output of a chain, of which a shard then takes its share.
fn write_options(request: &Request, chain: &Chain, region: Region) -> Result<WriteOptions> {
    let (header, Facts { effect, values, mask_value, .. }) = (chain.header(), chain.facts);
    let is_calibrated = header.spacing.unit.is_some()
        && !header.spacing.steps.contains(&None)
        && header.doubt_about_spacing().is_none();
    // A filter leaves the file's own calibration alone. Only a conversion corrects it.
    let may_set_spacing = chain.stages.is_empty() || !is_calibrated;
    Ok(WriteOptions {
        sample: chain.sample,
        scale: chain.graph.output_scale,
        effect,
        values,
        mask_value,
        region,
        grid: chain.grid(),
        subset: chain.selection.subset.clone(),
        spacing: request.filter.given_spacing()?.filter(|it| may_set_spacing && it.unit.is_some()),
        policy: chain.options.policy(),
        resumes: request.skip_existing,
        zarr: chain.options.zarr(),
        ..WriteOptions::like(header)
    })
}

/// Refuses to use a spacing that the file contradicts, or to pass it on without the contradiction.
fn check_spacing(input: &Header, request: &Request, to: Option<&Destination>) -> Result<()> {
    let filter = &request.filter;
    let is_used = request.table
        || filter.takes_distances()
        || filter.specs.iter().any(|spec| spec.has_units());
    let is_passed_on = to.is_some_and(Destination::converts_spacing);
    match (input.doubt_about_spacing(), filter.given_spacing()?) {
        (Some(doubt), None) if is_used || is_passed_on => Err(Error::usage(doubt)),
        // Voxels serve for measuring, but are no spacing that an output could record.
        (Some(doubt), Some(given)) if is_passed_on && given.unit.is_none() => {
            Err(Error::usage(doubt))
        }
        (_, Some(given)) if given.unit.is_none() && filter.specs.is_empty() && !request.table => {
            Err(usage!(
                JobOption::VoxelSize,
                " needs lengths above 0 and a unit here, as in 0.3,0.3,2um"
            ))
        }
        _ => Ok(()),
    }
}

/// Describes a stage together with its repetitions.
fn described(repeated: &[Stage]) -> String {
    match repeated.len() {
        1 => repeated[0].describe(),
        times => format!("{}, {times} times", repeated[0].describe()),
    }
}

/// Returns the output type that the filter or the output asks for. Refuses two different ones.
pub fn agreed_type(
    of_filter: Option<SampleType>,
    of_output: Option<SampleType>,
) -> Result<Option<SampleType>> {
    match of_filter.zip(of_output) {
        Some((asked, held)) if asked != held => Err(usage!(
            "the filter gives {asked}, but the output holds {held}; filter into one of {asked}"
        )),
        _ => Ok(of_filter.or(of_output)),
    }
}
