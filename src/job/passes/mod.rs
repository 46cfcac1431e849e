//! A job is a list of passes. Each streams steps or runs a global operation, and then stores the
//! result in a temporary volume, measures it, or writes it.

mod global;
mod objects;
mod plan;
mod progress;
mod record;
mod temporary;
mod view;

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

pub use plan::Part;
use plan::{Goal, Pass};
use progress::Progress;
pub use record::PassRecord;
use temporary::Temporary;
pub use view::RoundingCheck;
use view::View;

use super::{
    chosen_volumes::Volumes,
    measure::levels::{self, Measured},
};
use crate::{
    error::Result,
    global::objects::Rows,
    graph::{
        measurement::Numbers,
        program::Program,
        step::Value,
        whole::{Graph, Node},
    },
    message::Message,
    stream::{
        Hints, Runner, SourcesAndSink, Task, clipped_labels,
        record::{Observer, Outcome, Schedule, Span},
    },
    volume::{Region, Sink, Source, whole},
};

/// What all passes of a job share.
#[derive(Clone)]
pub struct Context<'a> {
    pub graph: &'a Graph,
    pub volumes: &'a Volumes,
    pub runner: &'a Runner,
    /// The folder of the output, where scratch files go unless `TMPDIR` is set.
    pub folder: Option<PathBuf>,
    pub hints: Hints,
    /// Whether only the table is wanted, and no voxel of the result.
    pub is_table_only: bool,
}

impl<'a> Context<'a> {
    pub fn new(graph: &'a Graph, volumes: &'a Volumes, runner: &'a Runner) -> Self {
        Self { graph, volumes, runner, folder: None, hints: Hints::default(), is_table_only: false }
    }

    fn task<'p>(&self, program: &'p Program, part: &Part, reserved_bytes: usize) -> Task<'p> {
        let mut hints = self.hints;
        // Only the result can clip labels.
        hints.holds_labels &= part.value == self.graph.result;
        Task {
            hints,
            reserved_bytes,
            ..Task::new(program, part.volumes.len(), part.region.clone())
        }
    }

    fn scratch_folder(&self) -> PathBuf {
        let is_chosen = env::var_os("TMPDIR").is_some_and(|folder| !folder.is_empty());
        self.folder.clone().filter(|_| !is_chosen).unwrap_or_else(env::temp_dir)
    }

    /// Where and how the steps of a pass would run.
    fn schedule_of(&self, pass: &Pass) -> Result<Schedule> {
        if pass.times == 0 || pass.op_reads_source() {
            return Ok(Schedule::default());
        }
        let program = self.graph.outline(&pass.cone);
        self.runner.schedule(&self.task(&program.fitted(), &pass.streamed, pass.memory_bytes))
    }

    /// Whether any pass that leads to `wanted` reads the main input.
    pub fn reads_input(&self, wanted: &Part) -> Result<bool> {
        Ok(self.plan(wanted, &[])?.iter().any(|pass| pass.cone.reads.contains(&0)))
    }

    /// Describes the passes that would give `wanted`, without running them.
    pub fn schedule(&self, wanted: &Part) -> Result<(Schedule, Vec<PassRecord>)> {
        let (plan, mut all) = (self.plan(wanted, &[])?, Schedule::default());
        let passes = plan.iter().filter(|pass| pass.times > 0);
        let records = passes.map(|pass| Ok(self.record(pass, self.schedule_of(pass)?, &mut all)));
        let records = records.collect::<Result<_>>()?;
        Ok((all, records))
    }
}

/// A value that a pass has stored.
trait Stored: Source {
    /// Moves the voxels to a file in `folder`, if they are in memory and can be moved.
    fn move_to(&mut self, _folder: &Path) -> Result<()> {
        Ok(())
    }
}

/// Runs the passes of a job.
pub struct Passes<'a> {
    pub context: Context<'a>,
    inputs: Vec<&'a mut dyn Source>,
    stored: BTreeMap<Value, Box<dyn Stored>>,
    unfinished: Option<objects::Unfinished>,
    /// The numbers of each measurement for each of the job's volumes, once it is made.
    pub found: Vec<Vec<Numbers>>,
    /// The values that the present pass reads once, and that no later pass reads. If an input is
    /// among them, a pipe need not be copied.
    pub last_reads: Vec<Value>,
    reserved_bytes: usize,
    /// The pass that has begun, with its start and the schedule of its steps.
    present: Option<(Pass, Instant, Schedule)>,
    /// How many passes run steps.
    streams: usize,
    progress: Arc<Progress<'a>>,
    began: Instant,
    pub outcome: Outcome,
    pub records: Vec<PassRecord>,
    pub levels: Vec<Measured>,
    /// How many objects the result holds, if that is known, and their rows for each volume.
    pub objects: Option<u64>,
    pub rows: Vec<Rows>,
    /// The notes on the measurements and on rounding. They do not name the input.
    pub notes: Vec<Message>,
    /// The check on the values of the main input, if it needs one.
    pub rounding: Option<RoundingCheck>,
}

impl<'a> Passes<'a> {
    pub fn new(
        context: Context<'a>,
        inputs: Vec<&'a mut dyn Source>,
        observer: &'a dyn Observer,
    ) -> Self {
        Self {
            found: vec![Vec::new(); context.graph.measurements.len()],
            context,
            inputs,
            stored: BTreeMap::new(),
            last_reads: Vec::new(),
            reserved_bytes: 0,
            present: None,
            streams: 1,
            progress: Arc::new(Progress::new(observer)),
            began: Instant::now(),
            outcome: Outcome::default(),
            records: Vec::new(),
            levels: Vec::new(),
            objects: None,
            rows: Vec::new(),
            unfinished: None,
            notes: Vec::new(),
            rounding: None,
        }
    }

    /// Runs all passes but the last, which gives `wanted` and is left to
    /// [`compute`](Self::compute). The observer sees all passes together as writing `voxels`.
    pub fn lead_up_to(&mut self, wanted: &Part, voxels: u64) -> Result<()> {
        let context = self.context.clone();
        let plan = context.plan(wanted, &self.found)?;
        // A budget that is too small for a later pass is refused before the first.
        plan[1..].iter().try_for_each(|pass| context.schedule_of(pass).map(drop))?;
        let cost = |pass: &Pass| {
            let steps = if plan.len() > 1 { context.nanoseconds(&pass.cone) } else { 0.0 };
            steps * pass.streamed.voxels() as f64 * pass.times as f64 + pass.voxels() as f64
        };
        let costs = Vec::from_iter(plan.iter().map(cost));
        let (total, mut so_far) = (costs.iter().sum::<f64>(), 0.0);
        self.streams = plan.iter().filter(|pass| !pass.cone.steps.is_empty()).count().max(1);
        if voxels > 0 {
            self.progress.started(voxels);
        }
        for (index, pass) in plan.iter().enumerate() {
            let is_read_later =
                |value: &Value| plan[index + 1..].iter().any(|it| it.cone.reads.contains(value));
            so_far += costs[index];
            let share = if index + 1 == plan.len() { 1.0 } else { so_far / total };
            self.begin(pass, ((voxels as f64 * share) as u64).min(voxels));
            self.last_reads =
                pass.cone.reads.iter().copied().filter(|it| !is_read_later(it)).collect();
            match pass.goal {
                Goal::Write => break,
                Goal::Store | Goal::Take(_) => self.store(pass)?,
                Goal::Measure(index) => self.measure(index)?,
            }
            self.stored.retain(|value, _| is_read_later(value));
            self.end();
        }
        Ok(())
    }

    fn begin(&mut self, pass: &Pass, end: u64) {
        let counted = if pass.op_reads_source() { &pass.part } else { &pass.streamed };
        let progress = Arc::get_mut(&mut self.progress).expect("no pass is running");
        progress.next_pass(end, counted.voxels() * pass.times as u64);
        self.reserved_bytes = pass.memory_bytes;
        self.present = Some((pass.clone(), Instant::now(), Schedule::default()));
    }

    fn end(&mut self) {
        if let Some((pass, start, own)) = self.present.take().filter(|it| it.0.times > 0) {
            let record = self.context.record(&pass, own, &mut self.outcome.schedule);
            self.records.push(PassRecord { seconds: start.elapsed().as_secs_f64(), ..record });
        }
    }

    fn store(&mut self, pass: &Pass) -> Result<()> {
        let (context, Part { value, volumes, region }) = (&self.context, &pass.part);
        let uncounted =
            if context.counts_outliers(&pass.cone) { pass.halo_boxes() } else { Vec::new() };
        if !uncounted.is_empty() {
            self.last_reads.clear();
        }
        let mut stored = None;
        if let Goal::Take(input) = pass.goal {
            self.take(pass, input)?;
        } else {
            let (shape, folder) =
                (&context.graph.shapes[*value], pass.is_on_disk.then(|| context.scratch_folder()));
            let new = Temporary::new(
                shape,
                volumes.len(),
                region,
                context.places(&pass.part),
                folder.as_deref(),
            )?;
            self.compute(&pass.part, stored.insert(new))?;
        }
        // A job reports the outliers of its own region alone, so those in the halo are taken off.
        for region in uncounted {
            let before = self.outcome.changed;
            self.stream(&Part { region, ..pass.streamed.clone() }, 0, &mut Discard)?;
            self.outcome.changed = before.saturating_sub(self.outcome.changed - before);
        }
        self.stored.extend(stored.map(|it| (*value, Box::new(it) as _)));
        Ok(())
    }

    fn measure(&mut self, index: usize) -> Result<()> {
        let context = self.context.clone();
        let (measurement, channels) =
            (&context.graph.measurements[index], &context.volumes.channels);
        let (sample, changed) = (context.graph.shapes[measurement.of].sample, self.outcome.changed);
        self.last_reads.clear();
        let found = levels::measure(measurement, sample, channels, &mut |channel, visit| {
            visit(self, &context.channel(measurement.of, channel))
        })?;
        // The outliers that a measurement replaces do not count. The pass that stores or writes the
        // voxels counts them.
        self.outcome.changed = changed;
        self.set_found(index, &found.levels);
        self.levels.extend(found.measured);
        self.notes.extend(found.notes);
        Ok(())
    }

    /// Sets the result of a measurement. Each chosen channel has one pair of levels for all its
    /// volumes, or one pair for each.
    pub fn set_found(&mut self, index: usize, levels: &[Vec<[f64; 2]>]) {
        let Context { graph, volumes, .. } = self.context;
        let measurement = &graph.measurements[index];
        let mut numbers = vec![[f64::NAN; 3]; volumes.first_in_time.len()];
        for (&channel, levels) in volumes.channels.iter().zip(levels) {
            let held = self.context.channel(measurement.of, channel).volumes;
            for (volume, levels) in held.into_iter().zip(levels.iter().cycle()) {
                numbers[volume] = measurement.numbers(*levels);
            }
        }
        let of_volume = |volume| numbers[self.context.holder(measurement.of, volume)];
        self.found[index] = (0..numbers.len()).map(of_volume).collect();
    }

    /// Computes a part from the inputs and the stored values, without finishing the sink. The
    /// sink's coordinates start at the part's corner and at its first volume.
    pub fn compute(&mut self, part: &Part, sink: &mut dyn Sink) -> Result<()> {
        let graph = self.context.graph;
        // The passes were planned before the sink could tell how much memory it needs. If it needs
        // too much, the temporary volumes move to disk.
        let (least, budget) = (sink.least_memory(), self.context.runner.memory_per_task());
        if least > 0 && self.reserved_bytes > 0 && least + self.reserved_bytes > budget / 2 {
            let folder = self.context.scratch_folder();
            self.stored.values_mut().try_for_each(|stored| stored.move_to(&folder))?;
            self.reserved_bytes = self.present.as_ref().map_or(0, |it| it.0.fixed_bytes);
        }
        let clipped = match &graph.nodes[part.value] {
            Node::Global(op, [input]) if !self.stored.contains_key(&part.value) => {
                self.run_global(&**op, *input, part, sink)?
            }
            _ => self.stream(part, 0, sink)?,
        };
        if part.value == graph.result {
            self.outcome.clipped += clipped;
        }
        match self.context.hints.holds_labels && self.outcome.clipped > 0 {
            true => Err(clipped_labels(graph.shapes[graph.result].sample)),
            false => Ok(()),
        }
    }

    /// The halo along an axis that computing a value would take.
    pub fn halo(&self, value: Value, axis: usize) -> usize {
        let graph = self.context.graph;
        graph.outline(&graph.cone(value, |it| self.stored.contains_key(&it))).halo(axis)
    }

    /// Streams the steps that give a part. Returns how many voxels were clipped.
    fn stream(&mut self, part: &Part, more_reserved: usize, sink: &mut dyn Sink) -> Result<u64> {
        let Context { graph, runner, .. } = self.context;
        let cone = graph.cone(part.value, |it| self.stored.contains_key(&it));
        let program = graph.program(&cone, &self.found, &part.volumes).fitted();
        let task = self.context.task(&program, part, self.reserved_bytes + more_reserved);
        let (task, progress) = (Task { passes: self.streams, ..task }, self.progress.clone());
        let start = self.began.elapsed().as_secs_f64();
        let mut views = self.views(&cone.reads, Some(&part.volumes));
        let sources = views.iter_mut().map(|view| view as _).collect();
        let Outcome { schedule, changed, clipped, spans, notes } =
            runner.stream(&task, SourcesAndSink { sources, sink }, &*progress)?;
        let shifted = |it: Span| Span { start: start + it.start, end: start + it.end, ..it };
        self.outcome.spans.extend(spans.into_iter().map(shifted));
        self.outcome.changed += changed;
        let new = Vec::from_iter(notes.into_iter().filter(|it| !self.outcome.notes.contains(it)));
        self.outcome.notes.extend(new);
        if let Some(present) = &mut self.present {
            present.2 = schedule;
        }
        Ok(clipped)
    }

    /// The sources of some values, which are in ascending order.
    fn views<'b>(&'b mut self, values: &[Value], volumes: Option<&'b [usize]>) -> Vec<View<'b>> {
        let inputs =
            self.inputs.iter_mut().map(|input| &mut **input as &mut dyn Source).enumerate();
        let stored =
            self.stored.iter_mut().map(|(value, it)| (*value, &mut **it as &mut dyn Source));
        let mut rounding = self.rounding.as_mut();
        let view = |(value, source): (Value, &'b mut dyn Source)| {
            let all = whole(self.context.graph.shapes[value].extent);
            let read_again = (!self.last_reads.contains(&value)).then_some(all);
            View { source, volumes, read_again, rounding: rounding.take_if(|_| value == 0) }
        };
        inputs.chain(stored).filter(|(value, _)| values.contains(value)).map(view).collect()
    }

    /// Ends the last pass, and lets each input make the checks that need all of it to have been
    /// read.
    pub fn finish(&mut self) -> Result<()> {
        self.end();
        self.stored.clear();
        self.notes.extend(self.rounding.as_ref().and_then(RoundingCheck::note));
        let finish = || self.inputs.iter_mut().try_for_each(|input| input.finish());
        self.context.runner.within_thread_budget(finish)
    }
}

/// A sink for a run of which only the counts matter.
pub struct Discard;

impl Sink for Discard {
    fn write(&mut self, _: usize, _: &Region, _: &[u8]) -> Result<()> {
        Ok(())
    }
}
