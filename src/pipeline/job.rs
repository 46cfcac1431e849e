//! One input on its way to one output.

use std::time::Instant;

use super::{
    ends::{Input, Output, OutputKind},
    guard,
    lab::Lab,
    measure::{Passes, levels},
    notes,
    output_file::{JobFile, destination},
    preview::Preview,
    region,
    report::Report,
    request::Request,
    rounding::{self, LateNote},
    selection::{Selected, Selection},
};
use crate::{
    error::{Error, Result},
    format::{Destination, Format, Header, Location, OpenInput, WriteOptions},
    graph::{
        program::{Program, ProgramInput, effect, mask_value},
        stage::Stage,
    },
    spec::{Filter, StageInput, mask::as_mask, volumes::open_single},
    stream::{
        Ports, Runner, Task,
        record::{Observer, Outcome},
    },
    volume::{Grid, SampleType, Sink, Source, Values, Z, extent_of},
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
    input: OpenInput<'a>,
    mask: Option<OpenInput<'a>>,
    lab: Option<Lab>,
    rounding: LateNote,
    program: Program,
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
            JobOutput::File(file) if request.skip_existing && file.is_done(&job.input.header) => {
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
        let (started, name) = (Instant::now(), input.name("the input"));
        let Request { filter, options, shard, .. } = request;
        let Input { opened: mut input, location, mask } = input;
        input.header.values = options.values.unwrap_or(input.header.values);
        let of_input = |error| match error {
            Error::Usage(cause) if location.is_some() => Error::Usage(format!("{name}: {cause}")),
            other => other,
        };
        let header = &input.header;
        header.check_limits().map_err(|cause| Error::Usage(format!("{name}: {cause}")))?;
        let (destination, output_type) = match &target {
            Some(OutputKind::File(to)) => {
                (Some(destination(request, location.as_ref(), to, header)?), filter.output_type)
            }
            Some(OutputKind::Sink(_, sample)) => (None, agreed_type(filter.output_type, *sample)?),
            None => (None, filter.output_type),
        };
        let formats = [Some(header.format()), destination.as_ref().map(Destination::format)];
        let has_chunks = formats.contains(&Some(Format::Zarr));
        check_spacing(header, filter, destination.as_ref()).map_err(of_input)?;
        let options = &region::for_input(options, header);
        let (spacing, extent) = (Some(header.spacing), Some(header.extent()));
        let stages = filter.stages(&StageInput { spacing, extent, values: header.values });
        let stages = stages.map_err(of_input)?;
        let values = stages.last().map_or(header.values, |stage| stage.values);
        let masked = mask.is_some() || filter.mask.is_some();
        let selection = Selection::of(options, header).map_err(of_input)?;
        let lab = Lab::of(header, &selection, output_type, &stages).map_err(of_input)?;
        let program = match &lab {
            Some(lab) => lab.compile(&stages, masked, output_type),
            None => compile(&stages, header, masked, output_type, destination.as_ref()),
        };
        let mut program = program.map_err(of_input)?;
        check_labels(header, values, &program).map_err(of_input)?;
        let sample = lab.as_ref().map_or(program.output, |lab| lab.written(&program));
        notes::check_axes(header, &stages, &program, formats[1]).map_err(of_input)?;
        let notes = notes::about(&input, request, &stages, &program);
        let mut notes: Vec<_> = notes.iter().map(|note| format!("{name}: {note}")).collect();

        let mask = open_mask(mask, filter, header, &mut notes)?;

        let effect = effect(&stages);
        let (input, rounding) = rounding::watch(input, &program, effect);
        let input = lab.iter().fold(input, |input, lab| lab.widen(input));
        let (header, bin) = (&input.header, program.bin());

        let grid = Grid::binned(header.extent(), bin);
        let mut region = region::selected(options, header.extent(), grid).map_err(of_input)?;
        program.fit(header.extent());
        let (output, output_name) = match target {
            None => {
                guard::check_side_files(request, &input, mask.as_ref())?;
                (JobOutput::None, "the preview".into())
            }
            Some(OutputKind::Sink(mut sink, _)) => {
                sink.holds(values, mask_value(&stages));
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
                    scale: program.output_scale,
                    effect,
                    values,
                    mask_value: mask_value(&stages),
                    region,
                    grid,
                    subset: selection.subset.clone(),
                    spacing: filter
                        .given_spacing()?
                        .filter(|_| stages.is_empty() || !is_calibrated),
                    policy: options.policy(),
                    resumes: request.skip_existing,
                    zarr: options.zarr(),
                    ..WriteOptions::like(header)
                };
                let to = (&to, destination.expect("a file has one"));
                let file = JobFile::new(request, (&input, mask.as_ref()), to, write)?;
                region = file.write.region.clone();
                let name = file.location.name("standard output");
                (JobOutput::File(file.into()), name)
            }
        };
        let spacing = filter.given_spacing()?.unwrap_or(header.spacing);
        let preview = (request.preview && !region[Z].is_empty())
            .then(|| Preview::new(header, &spacing, &program, (&region, request.preview_at)));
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
            bin,
            selection,
            shard: *shard,
            deleted: Vec::new(),
            levels: Vec::new(),
            outcome: Outcome { notes, ..Outcome::default() },
            seconds: 0.0,
            preview: None,
        };
        Ok(Self {
            request,
            input,
            mask,
            lab,
            rounding,
            program,
            output,
            preview,
            report,
            has_chunks,
            started,
        })
    }

    fn claim_output(mut self) -> Result<Self> {
        if let JobOutput::File(file) = &mut self.output {
            self.report.note_on_output(file.claim(&self.input.header)?);
            self.report.deleted = file.write.leftovers.clone();
        }
        Ok(self)
    }

    /// What is known before the run. Its notes come first in the final report.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// What `run` would do.
    pub fn plan(mut self, runner: &Runner) -> Result<Report> {
        if !self.report.region[Z].is_empty() {
            let task = task(self.request, &self.program, &self.report, self.has_chunks);
            self.report.outcome.schedule = runner.schedule(&task)?;
        }
        Ok(self.report)
    }

    pub fn run(self, runner: &Runner, observer: &dyn Observer) -> Result<Report> {
        let Self { request, mut input, mut mask, mut program, mut preview, mut report, .. } = self;
        let (region, volumes) = (report.region.clone(), report.volumes());
        let sink = match self.output {
            JobOutput::None => None,
            JobOutput::Sink(mut sink) => {
                sink.start(extent_of(&region), volumes, report.output_type)?;
                Some(sink)
            }
            JobOutput::File(file) => {
                let mut notes = Vec::new();
                let sink = file.create(&input.header, &mut notes)?;
                report.note_on_output(notes);
                match sink {
                    Some(sink) if !region[Z].is_empty() => Some(sink as _),
                    // With more shards than slices, some have nothing to do.
                    other => {
                        other.map_or(Ok(()), |sink| sink.finish())?;
                        return Ok(Report {
                            seconds: self.started.elapsed().as_secs_f64(),
                            ..report
                        });
                    }
                }
            }
        };

        let (source, mask) = (&mut *input.source, mask.as_mut().map(|mask| &mut *mask.source as _));
        let mut passes =
            Passes { runner, observer, source, mask, extent: report.extent, are_many: true };
        let channels = report.selection.by_channel(&input.header, 0..input.header.volumes());
        let (levels, notes) = levels::measure(&mut program, &channels, &mut passes)?;
        report.levels = levels;
        report.outcome.notes.extend(notes.iter().map(|note| format!("{}: {note}", report.input)));

        let mut outcome = match (sink, &mut preview) {
            (None, preview) => preview.as_mut().map_or(Ok(Outcome::default()), |it| {
                it.compute(&program, (report.selection.volumes[0], &region), passes)
            })?,
            (Some(sink), preview) => {
                let sink = self.lab.into_iter().fold(sink, |sink, lab| lab.narrow(sink));
                let mut selected =
                    Selected { source: passes.source, volumes: &report.selection.volumes };
                let mut tapped;
                let (source, sink): (&mut dyn Source, _) = match preview {
                    Some(preview) => {
                        let (source, sink) = preview.tap(&mut selected, sink);
                        tapped = source;
                        (&mut tapped, sink)
                    }
                    None => (&mut selected, sink),
                };
                let ports = Ports { source, mask: passes.mask.map(|mask| mask as _), sink };
                let program = program.for_volumes(&report.selection.volumes);
                runner.stream(
                    &task(request, &program, &report, self.has_chunks),
                    ports,
                    observer,
                )?
            }
        };
        outcome.notes.splice(..0, report.outcome.notes.drain(..));
        outcome.notes.extend(self.rounding.get().map(|it| format!("{}: {it}", report.input)));
        Ok(Report { outcome, preview, seconds: self.started.elapsed().as_secs_f64(), ..report })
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

/// Refuses to pass labels through a float that could join some of them.
fn check_labels(input: &Header, values: Values, program: &Program) -> Result<()> {
    let is_narrow = |it: &SampleType| it.is_float() && it.bytes() <= input.sample.bytes();
    let float = program.steps.iter().map(|step| step.output).find(is_narrow);
    match float.filter(|_| values == Values::Labels && !input.sample.is_float()) {
        Some(float) => Err(Error::Usage(format!(
            "{float} cannot tell all labels of {} apart; convert them to a narrower integer --type first",
            input.sample
        ))),
        None => Ok(()),
    }
}

/// The input's own mask, or else the filter's, on the input's grid.
pub(super) fn open_mask<'a>(
    own: Option<Box<Input<'a>>>,
    filter: &Filter,
    input: &Header,
    notes: &mut Vec<String>,
) -> Result<Option<OpenInput<'a>>> {
    let (name, mask) = match (own, &filter.mask) {
        (Some(mask), _) => (mask.name("the mask").into(), mask.opened),
        (None, Some(path)) => (path.clone(), open_single(path, "mask")?),
        (None, None) => return Ok(None),
    };
    let mask = as_mask(mask, &name, input)?;
    notes.extend(mask.notes.iter().map(|note| format!("{}: {note}", name.display())));
    Ok(Some(mask))
}

/// A stage with its repetitions.
fn described(repeated: &[Stage]) -> String {
    match repeated.len() {
        1 => repeated[0].describe(),
        times => format!("{}, {times} times", repeated[0].describe()),
    }
}

fn task<'a>(
    request: &Request,
    program: &'a Program,
    report: &Report,
    has_chunks: bool,
) -> Task<'a> {
    let (extent, volumes, region) = (report.extent, report.volumes(), report.region.clone());
    let (extra_staging, holds_labels) = (request.extra_staging, report.values == Values::Labels);
    Task { program, extent, volumes, region, extra_staging, has_chunks, holds_labels }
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

fn compile(
    stages: &[Stage],
    header: &Header,
    masked: bool,
    output_type: Option<SampleType>,
    to: Option<&Destination>,
) -> Result<Program> {
    let Header { sample, scale, .. } = *header;
    let input = ProgramInput { sample, scale, masked };
    match to.is_some_and(|to| to.holds_scale(header)) {
        true => Program::compile(stages, input, output_type),
        false => Program::compile_unscaled(stages, input, output_type),
    }
}
