//! One input on its way to one output.

use std::time::Instant;

use super::{
    ends::{Input, Output, OutputKind},
    lab::Lab,
    notes,
    output_file::{JobFile, destination},
    preview::Preview,
    region,
    report::Report,
    request::Request,
    rounding::{self, LateNote},
    selection::Selection,
};
use crate::{
    error::{Error, Result},
    format::{Destination, Header, Location, OpenInput, WriteOptions},
    graph::{
        effect::effect,
        program::{Program, ProgramInput},
        stage::Stage,
    },
    spec::{mask::as_mask, volumes::open_single},
    stream::{
        Ports, Runner, Task,
        record::{Observer, Outcome},
    },
    volume::{SampleType, Sink, Source, Z, extent_of},
};

enum JobOutput<'a> {
    File(Box<JobFile>),
    Sink(Box<dyn Sink + 'a>),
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
    report: Report,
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
        let job = Self { started, ..Self::bind(request, input, output)? };
        match &job.output {
            JobOutput::File(file) if request.skip_existing && file.is_done(&job.input.header) => {
                Ok(None)
            }
            _ => job.claim_output().map(Some),
        }
    }

    /// Refuses whatever can be known to fail. Nothing is written.
    pub fn new(request: &'a Request, input: Input<'a>, output: Output<'a>) -> Result<Self> {
        Self::bind(request, input, output)?.claim_output()
    }

    fn bind(request: &'a Request, input: Input<'a>, Output(target): Output<'a>) -> Result<Self> {
        let (started, name) = (Instant::now(), input.name("the input"));
        let Request { filter, options, shard, .. } = request;
        let Input { opened: input, location, mask } = input;
        let of_input = |error| match error {
            Error::Usage(cause) if location.is_some() => Error::Usage(format!("{name}: {cause}")),
            other => other,
        };
        let header = &input.header;
        header.check_limits().map_err(|cause| Error::Usage(format!("{name}: {cause}")))?;
        let (destination, output_type) = match &target {
            OutputKind::File(to) => {
                (Some(destination(request, location.as_ref(), to, header)?), filter.output_type)
            }
            OutputKind::Sink(_, sample) => (None, agreed_type(filter.output_type, *sample)?),
        };
        let stages = filter.stages(&header.spacing).map_err(of_input)?;
        let masked = mask.is_some() || filter.mask.is_some();
        let selection = Selection::of(options, header).map_err(of_input)?;
        let lab = Lab::of(header, &selection, output_type, &stages).map_err(of_input)?;
        let program = match &lab {
            Some(lab) => lab.compile(&stages, masked, output_type),
            None => compile(&stages, header, masked, output_type, destination.as_ref()),
        };
        let mut program = program.map_err(of_input)?;
        let sample = lab.as_ref().map_or(program.output, |lab| lab.written(&program));
        let notes = notes::about(&input, request, &stages, &program);
        let mut notes: Vec<_> = notes.iter().map(|note| format!("{name}: {note}")).collect();

        let mask = match (mask, &filter.mask) {
            (Some(mask), _) => Some((mask.name("the mask").into(), mask.opened)),
            (None, Some(path)) => Some((path.clone(), open_single(path, "mask")?)),
            (None, None) => None,
        };
        let mask = mask.map(|(name, mask)| {
            let mask = as_mask(mask, &name, header)?;
            notes.extend(mask.notes.iter().map(|note| format!("{}: {note}", name.display())));
            Ok(mask)
        });
        let mask = mask.transpose()?;

        // Parts carry the header, so a merge writes what is left of it too.
        let effect = effect(&stages, &program);
        let is_converted = sample != header.sample || program.output_scale != header.scale;
        let (mut input, rounding) = rounding::watch(input, &program, effect);
        input.header.forget_untrue(effect, is_converted.then_some(sample));
        let input = lab.iter().fold(input, |input, lab| lab.widen(input));
        let (header, bin) = (&input.header, program.bin());

        let mut region = region::selected(options, header.extent(), bin).map_err(of_input)?;
        program.fit(header.extent());
        let (output, output_name) = match target {
            OutputKind::Sink(sink, _) => (JobOutput::Sink(sink), "the output".into()),
            OutputKind::File(to) => {
                // A filter leaves the file's own calibration alone; a conversion is how to correct it.
                let is_calibrated =
                    header.spacing.unit.is_some() && !header.spacing.steps.contains(&None);
                let write = WriteOptions {
                    sample,
                    scale: program.output_scale,
                    effect,
                    region,
                    bin,
                    subset: selection.subset.clone(),
                    spacing: filter
                        .given_spacing()?
                        .filter(|_| stages.is_empty() || !is_calibrated),
                    policy: options.policy(),
                    resumes: request.skip_existing,
                    ..WriteOptions::like(header)
                };
                let to = (&to, destination.expect("a file has one"));
                let file = JobFile::new(request, (&input, mask.as_ref()), to, write)?;
                region = file.write.region.clone();
                let name = file.location.name("standard output");
                (JobOutput::File(file.into()), name)
            }
        };
        let report = Report {
            filter: filter.clone(),
            stages: stages.iter().map(Stage::describe).collect(),
            input: name,
            output: output_name,
            found: header.describe(),
            extent: header.extent(),
            output_type: sample,
            region,
            bin,
            selection,
            shard: *shard,
            deleted: Vec::new(),
            outcome: Outcome { notes, ..Outcome::default() },
            seconds: 0.0,
            preview: None,
        };
        Ok(Self { request, input, mask, lab, rounding, program, output, report, started })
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
            let task = task(self.request, &self.program, &self.report);
            self.report.outcome.schedule = runner.schedule(&task)?;
        }
        Ok(self.report)
    }

    pub fn run(self, runner: &Runner, observer: &dyn Observer) -> Result<Report> {
        let Self { request, mut input, mut mask, program, mut report, .. } = self;
        let task = task(request, &program, &report);
        let sink = match self.output {
            JobOutput::Sink(mut sink) => {
                sink.start(extent_of(&task.region), task.volumes, report.output_type)?;
                Some(sink)
            }
            JobOutput::File(file) => {
                let mut notes = Vec::new();
                let sink = file.create(&input.header, &mut notes)?;
                report.note_on_output(notes);
                sink.map(|sink| sink as _)
            }
        };
        match sink {
            Some(sink) if !task.region[Z].is_empty() => {
                let sink = self.lab.into_iter().fold(sink, |sink, lab| lab.narrow(sink));
                let spacing = report.filter.given_spacing()?.unwrap_or(input.header.spacing);
                let mut preview =
                    request.preview.then(|| Preview::new(&input.header, &spacing, &task));
                let mut selected = report.selection.apply(&mut *input.source);
                let mut tapped;
                let (source, sink): (&mut dyn Source, _) = match &mut preview {
                    Some(preview) => {
                        let (source, sink) = preview.tap(&mut selected, sink);
                        tapped = source;
                        (&mut tapped, sink)
                    }
                    None => (&mut selected, sink),
                };
                let mask = mask.as_mut().map(|mask| &mut *mask.source as _);
                let mut outcome = runner.stream(&task, Ports { source, mask, sink }, observer)?;
                outcome.notes.splice(..0, report.outcome.notes.drain(..));
                outcome
                    .notes
                    .extend(self.rounding.get().map(|it| format!("{}: {it}", report.input)));
                (report.outcome, report.preview) = (outcome, preview);
            }
            // With more shards than slices, some have nothing to do.
            other => other.map_or(Ok(()), |sink| sink.finish())?,
        }
        report.seconds = self.started.elapsed().as_secs_f64();
        Ok(report)
    }
}

fn task<'a>(request: &Request, program: &'a Program, report: &Report) -> Task<'a> {
    let (extent, volumes, region) = (report.extent, report.volumes(), report.region.clone());
    Task { program, extent, volumes, region, extra_staging: request.extra_staging }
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
    if scale.is_none() || to.is_some_and(|to| to.holds_scale(header)) {
        return Program::compile(stages, input, output_type);
    }
    let float = if sample == SampleType::F64 { sample } else { SampleType::F32 };
    Program::compile_unscaled(stages, input, output_type.unwrap_or(float))
}
