//! A job is a list of passes. Each streams steps or runs a global operation, and then stores the
//! result in a temporary volume, measures it, or writes it.

mod global;
mod plan;
mod progress;
mod record;
mod temporary;

use std::{collections::BTreeMap, env, path::PathBuf, sync::Arc, time::Instant};

pub use plan::Part;
use plan::{Goal, Pass};
use progress::Progress;
pub use record::PassRecord;
use temporary::Temporary;

use super::{
    chosen_volumes::Volumes,
    measure::levels::{self, Measured},
};
use crate::{
    error::Result,
    format::check_scratch_room,
    graph::{
        measurement::Numbers,
        program::Program,
        step::Value,
        whole::{Graph, Node},
    },
    stream::{
        Runner, SourcesAndSink, Task, clipped_labels,
        record::{Observer, Outcome, Schedule},
    },
    volume::{ReadPlan, Region, Sink, Source, whole},
};

/// What all passes of a job share.
#[derive(Clone)]
pub struct Context<'a> {
    pub graph: &'a Graph,
    pub volumes: &'a Volumes,
    pub runner: &'a Runner,
    /// The folder of the output, where scratch files go unless `TMPDIR` is set.
    pub folder: Option<PathBuf>,
    /// These three are as in a [`Task`]. Labels count only in the last pass.
    pub extra_staging: usize,
    pub has_chunks: bool,
    pub holds_labels: bool,
}

impl<'a> Context<'a> {
    pub fn new(graph: &'a Graph, volumes: &'a Volumes, runner: &'a Runner) -> Self {
        let (has_chunks, holds_labels) = (false, false);
        Self { graph, volumes, runner, folder: None, extra_staging: 0, has_chunks, holds_labels }
    }

    fn task<'p>(&self, program: &'p Program, part: &Part, reserved_bytes: usize) -> Task<'p> {
        Task {
            extra_staging: self.extra_staging,
            has_chunks: self.has_chunks,
            holds_labels: self.holds_labels && part.value == self.graph.result,
            reserved_bytes,
            ..Task::new(program, part.volumes.len(), part.region.clone())
        }
    }

    fn scratch_folder(&self) -> PathBuf {
        let is_chosen = env::var_os("TMPDIR").is_some_and(|folder| !folder.is_empty());
        self.folder.clone().filter(|_| !is_chosen).unwrap_or_else(env::temp_dir)
    }

    fn check_room(&self, plan: &[Pass]) -> Result<()> {
        match plan.iter().map(|pass| pass.scratch_bytes).max() {
            Some(bytes @ 1..) => check_scratch_room(&self.scratch_folder(), bytes),
            _ => Ok(()),
        }
    }

    /// Where and how the steps of a pass would run.
    fn schedule_of(&self, pass: &Pass) -> Result<Schedule> {
        let (graph, value) = (self.graph, pass.part.value);
        let reads_source = matches!(&graph.nodes[value], Node::Global(op, _) if op.needs_source());
        if pass.times == 0 || reads_source && !pass.reads.contains(&value) {
            return Ok(Schedule::default());
        }
        let cone = graph.cone(pass.streamed.value, |it| pass.reads.contains(&it));
        let program = graph.program(&cone, &vec![Vec::new(); graph.measurements.len()], &[0]);
        self.runner.schedule(&self.task(&program.fitted(), &pass.streamed, pass.memory_bytes))
    }

    /// What the passes that give `wanted` would do.
    pub fn schedule(&self, wanted: &Part) -> Result<(Schedule, Vec<PassRecord>)> {
        let unknown = vec![Vec::new(); self.graph.measurements.len()];
        let (plan, mut all) = (self.plan(wanted, &unknown), Schedule::default());
        self.check_room(&plan)?;
        let passes = plan.iter().filter(|pass| pass.times > 0);
        let records = passes.map(|pass| Ok(self.record(pass, self.schedule_of(pass)?, &mut all)));
        let records = records.collect::<Result<_>>()?;
        Ok((all, records))
    }
}

/// Runs the passes of a job.
pub struct Passes<'a> {
    pub context: Context<'a>,
    inputs: Vec<&'a mut dyn Source>,
    stored: BTreeMap<Value, Temporary>,
    /// The numbers of each measurement for each of the job's volumes, once it is made.
    pub found: Vec<Vec<Numbers>>,
    /// What the present pass reads once, and no later pass reads. A pipe need not be copied then.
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
    /// The notes on the measurements, which do not name the input.
    pub notes: Vec<String>,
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
            notes: Vec::new(),
        }
    }

    /// Runs all passes before the one that gives `wanted`, which is left to [`compute`](Self::compute).
    /// All of them together count as `voxels` for the observer.
    pub fn lead_up_to(&mut self, wanted: &Part, voxels: u64) -> Result<()> {
        let context = self.context.clone();
        let plan = context.plan(wanted, &self.found);
        context.check_room(&plan)?;
        // A budget that is too small for a later pass is refused before the first.
        plan[1..].iter().try_for_each(|pass| context.schedule_of(pass).map(drop))?;
        let cost = |pass: &Pass| {
            let [steps, _] = context.graph.cone(pass.streamed.value, |it| pass.reads.contains(&it));
            let steps = if plan.len() > 1 { &steps[..] } else { &[] };
            let voxels = pass.streamed.voxels().max(pass.part.voxels()) as f64;
            (1.0 + context.nanoseconds(steps, pass.streamed.value)) * voxels * pass.times as f64
        };
        let costs = Vec::from_iter(plan.iter().map(cost));
        let (total, mut so_far) = (costs.iter().sum::<f64>(), 0.0);
        self.streams =
            plan.iter().filter(|pass| !pass.reads.contains(&pass.streamed.value)).count().max(1);
        if voxels > 0 {
            self.progress.started(voxels);
        }
        for (index, pass) in plan.iter().enumerate() {
            let is_read_later =
                |value: &Value| plan[index + 1..].iter().any(|it| it.reads.contains(value));
            so_far += costs[index];
            let end = if pass.goal == Goal::Write {
                voxels
            } else {
                (voxels as f64 * so_far / total) as u64
            };
            self.begin(pass, end.min(voxels));
            self.last_reads = pass.reads.iter().copied().filter(|it| !is_read_later(it)).collect();
            match pass.goal {
                Goal::Write => break,
                Goal::Store => self.store(pass)?,
                Goal::Measure(index) => self.measure(index)?,
            }
            self.stored.retain(|value, _| is_read_later(value));
            self.end();
        }
        Ok(())
    }

    fn begin(&mut self, pass: &Pass, end: u64) {
        let counted = match &self.context.graph.nodes[pass.part.value] {
            Node::Global(op, _) if op.needs_source() => &pass.part,
            _ => &pass.streamed,
        };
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
        let place =
            |volume| volumes.binary_search(&context.holder(*value, volume)).unwrap_or(usize::MAX);
        let places = (0..context.volumes.first_in_time.len()).map(place).collect();
        let folder = pass.is_on_disk.then(|| context.scratch_folder());
        let shape = &context.graph.shapes[*value];
        let mut stored = Temporary::new(shape, (volumes.len(), region), places, folder.as_deref())?;
        self.compute(&pass.part, &mut stored)?;
        self.stored.insert(*value, stored);
        Ok(())
    }

    fn measure(&mut self, index: usize) -> Result<()> {
        let context = self.context.clone();
        let (measurement, channels) =
            (&context.graph.measurements[index], &context.volumes.channels);
        let (sample, changed) = (context.graph.shapes[measurement.of].sample, self.outcome.changed);
        self.last_reads.clear();
        let found = levels::measure(measurement, sample, channels, &mut |channel, visit| {
            let volumes = context.volumes_of(measurement.of, channel);
            visit(self, &Part { volumes, ..context.whole(measurement.of) })
        })?;
        // The pass that stores or writes those voxels counts them.
        self.outcome.changed = changed;
        self.set_found(index, &found.levels);
        self.levels.extend(found.measured);
        self.notes.extend(found.notes);
        Ok(())
    }

    /// Takes the levels of each chosen channel: one pair for all its volumes, or one for each.
    pub fn set_found(&mut self, index: usize, levels: &[Vec<[f64; 2]>]) {
        let Context { graph, volumes, .. } = self.context;
        let measurement = &graph.measurements[index];
        let mut numbers = vec![[f64::NAN; 3]; volumes.first_in_time.len()];
        for (&channel, levels) in volumes.channels.iter().zip(levels) {
            let held = self.context.volumes_of(measurement.of, channel);
            for (volume, levels) in held.into_iter().zip(levels.iter().cycle()) {
                numbers[volume] = measurement.numbers(*levels);
            }
        }
        let of_volume = |volume| numbers[self.context.holder(measurement.of, volume)];
        self.found[index] = (0..numbers.len()).map(of_volume).collect();
    }

    /// Computes a part from the inputs and what is stored. The sink counts from the part's corner
    /// and its first volume, and is not finished.
    pub fn compute(&mut self, part: &Part, sink: &mut dyn Sink) -> Result<()> {
        let graph = self.context.graph;
        // The passes were planned before the sink could tell what it needs.
        let (least, budget) = (sink.least_memory(), self.context.runner.memory_per_task());
        if least > 0 && self.reserved_bytes > 0 && least + self.reserved_bytes > budget / 2 {
            let folder = self.context.scratch_folder();
            self.stored.values_mut().try_for_each(|stored| stored.move_to(&folder))?;
            self.reserved_bytes = 0;
        }
        let clipped = match &graph.nodes[part.value] {
            Node::Global(op, [input]) if !self.stored.contains_key(&part.value) => {
                self.run_global((&**op, *input), part, sink)?
            }
            _ => self.stream(part, 0, sink)?,
        };
        if part.value == graph.result {
            self.outcome.clipped += clipped;
        }
        match self.context.holds_labels && self.outcome.clipped > 0 {
            true => Err(clipped_labels(graph.shapes[graph.result].sample)),
            false => Ok(()),
        }
    }

    /// The planes beside its own that a plane of a value is computed from.
    pub fn halo(&self, value: Value, axis: usize) -> usize {
        let graph = self.context.graph;
        graph
            .program(&graph.cone(value, |it| self.stored.contains_key(&it)), &self.found, &[0])
            .halo(axis)
    }

    /// Returns how many voxels were clipped.
    fn stream(&mut self, part: &Part, more_reserved: usize, sink: &mut dyn Sink) -> Result<u64> {
        let Context { graph, runner, .. } = self.context;
        let cone = graph.cone(part.value, |it| self.stored.contains_key(&it));
        let program = graph.program(&cone, &self.found, &part.volumes).fitted();
        let task = self.context.task(&program, part, self.reserved_bytes + more_reserved);
        let (task, progress) = (Task { passes: self.streams, ..task }, self.progress.clone());
        let start = self.began.elapsed().as_secs_f64();
        let mut views = self.views(&cone[1], Some(&part.volumes));
        let sources = views.iter_mut().map(|view| view as _).collect();
        let Outcome { schedule, changed, clipped, mut spans, notes } =
            runner.stream(&task, SourcesAndSink { sources, sink }, &*progress)?;
        spans
            .iter_mut()
            .for_each(|span| (span.start, span.end) = (start + span.start, start + span.end));
        self.outcome.spans.append(&mut spans);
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
        let stored = self.stored.iter_mut().map(|(value, it)| (*value, it as &mut dyn Source));
        let view = |(value, source): (Value, &'b mut dyn Source)| {
            let all = whole(self.context.graph.shapes[value].extent);
            View { source, volumes, read_again: (!self.last_reads.contains(&value)).then_some(all) }
        };
        inputs.chain(stored).filter(|(value, _)| values.contains(value)).map(view).collect()
    }

    /// Ends the last pass, and lets the inputs make the checks that need their ends.
    pub fn finish(&mut self) -> Result<()> {
        self.end();
        self.stored.clear();
        let inputs = &mut self.inputs;
        self.context
            .runner
            .within_thread_budget(|| inputs.iter_mut().try_for_each(|it| it.finish()))
    }
}

/// A source as one run sees it.
struct View<'a> {
    source: &'a mut dyn Source,
    /// The volumes that the run counts from 0, unless it numbers them as the job does.
    volumes: Option<&'a [usize]>,
    /// What later runs may read.
    read_again: Option<Region>,
}

impl Source for View<'_> {
    fn in_memory(&self, volume: usize) -> Option<&[u8]> {
        self.source.in_memory(self.volumes.map_or(volume, |volumes| volumes[volume]))
    }

    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(self.volumes.map_or(volume, |volumes| volumes[volume]), region, into)
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let mut plan = plan.clone();
        if let Some(volumes) = self.volumes {
            plan.is_in_order &= volumes.is_sorted();
            plan.volumes = Some(volumes.to_vec());
        }
        if let Some(region) = self.read_again.clone() {
            (plan.region, plan.volumes, plan.is_in_order) = (region, None, false);
        }
        self.source.prepare(&plan);
    }
}
