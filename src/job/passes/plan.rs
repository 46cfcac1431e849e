//! Decides which values of a graph are stored, and lists the passes that give its result.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use super::{Context, temporary::Temporary};
use crate::{
    backend::cpu::nanoseconds_per_voxel,
    error::Result,
    format::check_scratch_space,
    global::objects::{Budget, bytes_for_reading},
    graph::{
        global::GlobalOp,
        measurement::{Measurement, Numbers, Purpose},
        step::{Value, Work},
        whole::{Cone, Node},
    },
    job::measure::levels,
    plan::regions_read,
    volume::{Region, X, Y, Z, extent_of, voxel_count, whole},
};

/// A chain whose halo along z is no deeper than this is never cut into passes.
const SHALLOW_HALO: usize = 32;
/// Slabs of up to this many bytes are no reason to cut a chain.
const SMALL_BYTES: u64 = 64 << 20;

/// What a pass does with its value. Passes over the same value run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Goal {
    /// It gives an operation on objects its input of this number.
    Take(usize),
    Store,
    /// It makes the measurement with this place in the graph.
    Measure(usize),
    Write,
}

/// A region of some volumes of a value.
#[derive(Clone, Debug)]
pub struct Part {
    pub value: Value,
    pub volumes: Vec<usize>,
    pub region: Region,
}

impl Part {
    pub fn voxels(&self) -> u64 {
        voxel_count(extent_of(&self.region)) as u64 * self.volumes.len() as u64
    }

    fn include(&mut self, other: &Self) {
        self.volumes.extend(&other.volumes);
        self.volumes.sort_unstable();
        self.volumes.dedup();
        for (own, other) in self.region.iter_mut().zip(&other.region) {
            *own = own.start.min(other.start)..own.end.max(other.end);
        }
    }
}

#[derive(Clone, Debug)]
pub struct Pass {
    pub goal: Goal,
    pub part: Part,
    /// What its steps compute: the part itself, or the input of a global operation.
    pub streamed: Part,
    /// How often it goes over the streamed part. Measuring a percentile takes several times.
    pub times: usize,
    /// The steps that give `streamed`, and the inputs and stored values that they read.
    pub cone: Cone,
    /// The global operation that makes `part` from `streamed`.
    pub op: Option<Arc<dyn GlobalOp>>,
    /// The region of `streamed` that lies under the job's output. The rest is halo.
    under_output: Region,
    /// The size of what it stores, and whether that goes to a scratch file.
    pub stored_bytes: u64,
    pub is_on_disk: bool,
    /// What temporary volumes take while it runs, in memory and in scratch files.
    pub memory_bytes: usize,
    pub scratch_bytes: u64,
    /// The part of `memory_bytes` that operations on objects take. It cannot move to a file.
    pub fixed_bytes: usize,
    /// The memory of the operation on objects that takes its result.
    pub budget: Budget,
}

impl Pass {
    /// The most voxels that it goes over.
    pub fn voxels(&self) -> u64 {
        self.streamed.voxels().max(self.part.voxels()) * self.times as u64
    }

    /// Whether its global operation reads the input itself, so that nothing is streamed.
    pub fn op_reads_source(&self) -> bool {
        self.op.as_ref().is_some_and(|op| op.needs_source())
    }

    /// The boxes that make up what it streams outside the region under the job's output.
    pub fn halo_boxes(&self) -> Vec<Region> {
        let (mut rest, mut boxes) = (self.streamed.region.clone(), Vec::new());
        for axis in [Z, Y, X] {
            let (all, own) = (rest[axis].clone(), &self.under_output[axis]);
            let [start, end] = [own.start, own.end].map(|it| it.clamp(all.start, all.end));
            for side in [all.start..start, end..all.end] {
                rest[axis] = side;
                boxes.extend((!rest.iter().any(Range::is_empty)).then(|| rest.clone()));
            }
            rest[axis] = start..end;
        }
        boxes
    }
}

impl Context<'_> {
    /// Lists the passes that give `wanted`, and checks that their scratch files will fit. No pass
    /// makes a measurement that is in `found` already.
    pub(super) fn plan(&self, wanted: &Part, found: &[Vec<Numbers>]) -> Result<Vec<Pass>> {
        let is_open = |index: usize| found.get(index).is_none_or(Vec::is_empty);
        let mut stored = self.first_stored(wanted, &is_open);
        let mut memory = self.memory_for_temporaries();
        let passes = loop {
            let mut passes = self.passes(wanted, &stored, &is_open);
            self.place_temporaries(&mut passes, memory);
            let mut more = Vec::from_iter(passes.iter().flat_map(|it| self.iterates_to_store(it)));
            if more.is_empty() {
                more.extend(self.shared_result(&passes, &stored));
            }
            if more.is_empty() {
                more.extend(passes.iter().filter_map(|pass| self.cut_point(pass)));
            }
            let is_cramped = |pass: &Pass| {
                pass.memory_bytes > 0 && !self.schedule_of(pass).is_ok_and(|it| it.slowdown < 2.0)
            };
            match more.is_empty() {
                true if memory > 0 && passes.iter().any(is_cramped) => memory = 0,
                true => break passes,
                false => stored.extend(more),
            }
        };
        if let Some(bytes @ 1..) = passes.iter().map(|pass| pass.scratch_bytes).max() {
            check_scratch_space(&self.scratch_folder(), bytes)?;
        }
        Ok(passes)
    }

    /// The values that must be stored, and those that cost more to compute again for a measurement.
    fn first_stored(&self, wanted: &Part, is_open: &dyn Fn(usize) -> bool) -> BTreeSet<Value> {
        let graph = self.graph;
        let mut stored = BTreeSet::from_iter(graph.repeated_values());
        for (value, node) in graph.nodes.iter().enumerate() {
            if let Node::Global(op, [input]) = node {
                stored.insert(value);
                stored.extend(op.needs_source().then_some(*input));
            }
        }
        let share = wanted.voxels() as f64 / self.whole(wanted.value).voxels() as f64;
        for index in (0..graph.measurements.len()).filter(|&index| is_open(index)) {
            let Measurement { input: value, purpose, .. } = graph.measurements[index];
            let sampled = match purpose {
                // The noise of a deep volume is sampled in a few planes.
                Purpose::Noise { .. } => (1024.0 / graph.shapes[value].extent[Z] as f64).min(1.0),
                _ => 1.0,
            };
            let repeats = sampled * self.times(index) as f64 + share - 1.0;
            let cone = graph.cone(value, |it| stored.contains(&it));
            // Outliers outside a crop would have to be counted once more, to be taken off.
            let is_counted = share < 1.0 && self.counts_outliers(&cone);
            if !is_counted && self.pays_to_store(&self.whole(value), &cone, repeats) {
                stored.insert(value);
            }
        }
        // The result is written as it is computed, unless a table reads it too.
        let is_written = |value| value == wanted.value && graph.table.is_none();
        stored.retain(|&value| !is_written(value) && !graph.nodes[value].inputs().is_empty());
        stored.extend(
            (0..graph.nodes.len()).filter(|&it| matches!(graph.nodes[it], Node::Objects(..))),
        );
        stored
    }

    /// Finds the last stage result that several passes compute and that should be stored instead.
    fn shared_result(&self, passes: &[Pass], stored: &BTreeSet<Value>) -> Option<Value> {
        let mut users = BTreeMap::<Value, Vec<&Pass>>::new();
        for pass in passes.iter().filter(|pass| !matches!(pass.goal, Goal::Measure(_))) {
            self.stage_results(&pass.cone).for_each(|it| users.entry(it).or_default().push(pass));
        }
        let shared = users.into_iter().rev().filter(|(_, users)| users.len() > 1);
        let mut better_stored = shared.filter(|(value, users)| {
            let largest = users.iter().map(|pass| &pass.streamed).max_by_key(|it| it.voxels());
            let part = Part { value: *value, ..largest.expect("it has users").clone() };
            let voxels: u64 = users.iter().map(|pass| pass.streamed.voxels()).sum();
            let repeats = voxels as f64 / part.voxels() as f64 - 1.0;
            let cone = self.graph.cone(*value, |it| stored.contains(&it));
            self.counts_outliers(&cone) || self.pays_to_store(&part, &cone, repeats)
        });
        better_stored.next().map(|(value, _)| value)
    }

    fn stage_results(&self, cone: &Cone) -> impl Iterator<Item = Value> {
        cone.steps.iter().copied().filter(|it| self.graph.stage_results.contains(it))
    }

    pub(super) fn counts_outliers(&self, cone: &Cone) -> bool {
        let mut works = self.graph.steps_of(cone).map(|it| &it.1.work);
        works.any(|work| matches!(work, Work::Select(selection) if selection.outliers.is_some()))
    }

    /// Whether storing a part takes less time than computing it `repeats` more times from `cone`.
    fn pays_to_store(&self, part: &Part, cone: &Cone, repeats: f64) -> bool {
        let bytes =
            Temporary::bytes(&self.graph.shapes[part.value], &part.region, part.volumes.len());
        let nanoseconds_per_byte = match bytes <= self.memory_for_temporaries() as u64 {
            true => 1.5,
            // All threads wait for one disk.
            false => self.runner.threads().current_num_threads().max(4) as f64,
        };
        let saved = self.nanoseconds(cone) * part.voxels() as f64 * repeats;
        saved > bytes as f64 * nanoseconds_per_byte
    }

    /// The time that one core takes for the steps of a cone, for each voxel of its result.
    pub(super) fn nanoseconds(&self, cone: &Cone) -> f64 {
        let voxels = |value: Value| voxel_count(self.graph.shapes[value].extent) as f64;
        let costs =
            self.graph.steps_of(cone).map(|(it, step)| nanoseconds_per_voxel(step) * voxels(it));
        costs.sum::<f64>() / cone.steps.last().map_or(1.0, |&result| voxels(result))
    }

    /// All time points of the chosen channels of a value.
    fn whole(&self, value: Value) -> Part {
        let channels = self.volumes.channels.iter();
        let volumes = channels.flat_map(|&channel| self.channel(value, channel).volumes).collect();
        Part { value, volumes, region: whole(self.graph.shapes[value].extent) }
    }

    /// All time points of one channel of a value.
    pub fn channel(&self, value: Value, channel: usize) -> Part {
        let volumes = self.volumes.by_channel[channel].iter().copied();
        let volumes = volumes.filter(|&volume| self.holder(value, volume) == volume).collect();
        Part { value, volumes, region: whole(self.graph.shapes[value].extent) }
    }

    /// The volume that holds a value for `volume`. For a value without time, that is the volume of
    /// the first time point.
    pub(super) fn holder(&self, value: Value, volume: usize) -> usize {
        if self.graph.shapes[value].has_time { volume } else { self.volumes.first_in_time[volume] }
    }

    fn times(&self, measurement: usize) -> usize {
        let measurement = &self.graph.measurements[measurement];
        let sample = self.graph.shapes[measurement.of].sample;
        let of_channel = |&channel: &usize| levels::passes(measurement, sample, channel);
        self.volumes.channels.iter().map(of_channel).max().unwrap_or(0)
    }

    /// Works back from the result, so that each stored value holds only what is read of it.
    fn passes(
        &self,
        wanted: &Part,
        stored: &BTreeSet<Value>,
        is_open: &dyn Fn(usize) -> bool,
    ) -> Vec<Pass> {
        let (graph, mut passes) = (self.graph, Vec::new());
        let mut open = BTreeMap::from([((wanted.value, Goal::Write), wanted.clone())]);
        let mut under = BTreeMap::from([(wanted.value, wanted.region.clone())]);
        open.retain(|_, _| !self.is_table_only);
        if let Some(table) = graph.table {
            let mut part = Part { value: table, ..wanted.clone() };
            part.volumes.sort_unstable();
            open.insert((table, Goal::Store), part);
            under.insert(table, wanted.region.clone());
        }
        while let Some(((value, goal), part)) = open.pop_last() {
            if let (Node::Objects(_, inputs), Goal::Store) = (&graph.nodes[value], goal) {
                open.extend(
                    (0..inputs.len()).map(|input| ((value, Goal::Take(input)), part.clone())),
                );
                continue;
            }
            let is_made_here = match goal {
                Goal::Measure(_) => false,
                Goal::Write => !stored.contains(&value),
                Goal::Take(_) | Goal::Store => true,
            };
            let mut under_output = under.get(&value).cloned().unwrap_or_default();
            let (op, streamed) = match (&graph.nodes[value], goal) {
                (Node::Objects(_, inputs), Goal::Take(input)) => {
                    let (value, volumes) = (inputs[input], part.volumes.clone());
                    (None, Part { value, volumes, region: whole(graph.shapes[value].extent) })
                }
                (Node::Global(op, [input]), _) if is_made_here => {
                    let volumes =
                        part.volumes.iter().flat_map(|&it| op.input_volumes(it)).collect();
                    under_output = self.under_operation(&**op, value, &under_output);
                    let region = op.input_region(&part.region);
                    (Some(op.clone()), Part { value: *input, volumes, region })
                }
                _ => (None, part.clone()),
            };
            let is_stored = |it| stored.contains(&it) && !(is_made_here && it == value);
            let cone = graph.cone(streamed.value, is_stored);
            let program = graph.outline(&cone).fitted();
            for (input, region) in regions_read(&program, &streamed.region).into_iter().enumerate()
            {
                let value = cone.reads[input];
                if stored.contains(&value) {
                    let volumes =
                        streamed.volumes.iter().map(|&it| self.holder(value, it)).collect();
                    let read = Part { value, volumes, region };
                    open.entry((value, Goal::Store)).or_insert(read.clone()).include(&read);
                    // The reader that is nearest to the output comes first, and decides.
                    if !matches!(goal, Goal::Measure(_)) {
                        under.entry(value).or_insert(program.under(input, &under_output));
                    }
                }
            }
            let needed = graph.steps_of(&cone).flat_map(|it| it.1.measurements());
            for index in needed.filter(|&index| is_open(index)) {
                let of = graph.measurements[index].of;
                open.insert((of, Goal::Measure(index)), self.whole(of));
            }
            let bytes = Temporary::bytes(&graph.shapes[value], &part.region, part.volumes.len());
            passes.push(Pass {
                times: if let Goal::Measure(index) = goal { self.times(index) } else { 1 },
                stored_bytes: if goal == Goal::Store { bytes } else { 0 },
                goal,
                part,
                streamed,
                cone,
                op,
                under_output,
                is_on_disk: false,
                memory_bytes: 0,
                scratch_bytes: 0,
                fixed_bytes: 0,
                budget: Budget::default(),
            });
        }
        passes.reverse();
        passes.sort_by_key(|pass| pass.goal == Goal::Write);
        passes
    }

    /// The region of an operation's input that lies under a region of its result, `value`.
    /// Neighbouring regions divide the voxels that they both read.
    fn under_operation(&self, op: &dyn GlobalOp, value: Value, region: &Region) -> Region {
        let (extent, input) =
            (self.graph.shapes[value].extent, self.graph.nodes[value].inputs()[0]);
        let read_at =
            |at: usize| op.input_region(&extent.map(|it| at.min(it - 1)).map(|it| it..it + 1));
        let edge = |axis: usize, at: usize| match at {
            0 => 0,
            _ if at == extent[axis] => self.graph.shapes[input].extent[axis],
            _ => read_at(at - 1)[axis].end.midpoint(read_at(at)[axis].start),
        };
        [X, Y, Z].map(|axis| edge(axis, region[axis].start)..edge(axis, region[axis].end))
    }

    fn memory_for_temporaries(&self) -> usize {
        self.runner.memory_per_task() / 2
    }

    /// Iterations stay in one pass, and so on the device, while that at most doubles the work.
    /// Otherwise each of their convolutions becomes a pass.
    fn iterates_to_store(&self, pass: &Pass) -> Vec<Value> {
        let is_inner =
            |it: &&Value| self.graph.iterates.contains(it) && **it != pass.streamed.value;
        let mut iterates = Vec::from_iter(pass.cone.steps.iter().filter(is_inner).copied());
        if !iterates.is_empty() && self.schedule_of(pass).is_ok_and(|it| it.slowdown < 2.0) {
            iterates.clear();
        }
        iterates
    }

    /// If the halos of a pass outgrow its slabs, finds a stage result in its middle to store.
    fn cut_point(&self, pass: &Pass) -> Option<Value> {
        let (graph, Part { value, volumes, region }) = (self.graph, &pass.streamed);
        // The halo from what is stored to `result`, if the pass is cut at `cut`.
        let halo = |result, cut| {
            let is_stored = |it| pass.cone.reads.contains(&it) || Some(it) == cut;
            graph.outline(&graph.cone(result, is_stored)).halo(Z)
        };
        let depth = halo(*value, None);
        if depth <= SHALLOW_HALO {
            return None;
        }
        let results = Vec::from_iter(self.stage_results(&pass.cone).filter(|it| it != value));
        let middle = results.partition_point(|&cut| 2 * halo(cut, None) < depth);
        let deeper_half = |&cut: &Value| halo(cut, None).max(halo(*value, Some(cut)));
        let cut =
            results.into_iter().skip(middle.saturating_sub(1)).take(2).min_by_key(deeper_half)?;
        if 4 * deeper_half(&cut) > 3 * depth {
            return None;
        }
        let two_stored = 2 * Temporary::bytes(&graph.shapes[cut], region, volumes.len());
        // A device that takes the whole chain saves a transfer for each pass.
        let is_fine = self.schedule_of(pass).is_ok_and(|it| {
            let is_lean =
                it.device_bytes > 0 || it.host_bytes as u64 <= SMALL_BYTES + 2 * two_stored;
            it.slowdown < 2.0 && is_lean
        });
        (!is_fine).then_some(cut)
    }

    /// Puts temporary volumes in `memory` as far as that goes. Each lives from its own pass to the
    /// last that reads it.
    fn place_temporaries(&self, passes: &mut [Pass], memory: usize) {
        for index in 0..passes.len() {
            let Pass { goal, stored_bytes, memory_bytes, part: Part { value, .. }, .. } =
                passes[index];
            let is_reader =
                |pass: &Pass| pass.cone.reads.contains(&value) || self.graph.table == Some(value);
            let end = passes.iter().rposition(is_reader).map_or(0, |last| last + 1).max(index + 1);
            let (free, passes) = (memory.saturating_sub(memory_bytes), &mut passes[index..end]);
            if goal == Goal::Take(0) {
                self.reserve_for_objects(passes, free);
                continue;
            }
            let is_on_disk = stored_bytes > free as u64;
            passes[0].is_on_disk = is_on_disk;
            for pass in passes {
                match is_on_disk {
                    true => pass.scratch_bytes = pass.scratch_bytes.saturating_add(stored_bytes),
                    false => pass.memory_bytes += stored_bytes as usize,
                }
            }
        }
    }

    /// Sets memory aside for the operation on objects that starts in the first of the passes. What it
    /// needs depends on the voxels, so it gets shares of the budget, as far as its volume could ever
    /// fill them.
    fn reserve_for_objects(&self, passes: &mut [Pass], free: usize) {
        let (value, voxels) = (passes[0].part.value, passes[0].streamed.voxels() as usize);
        let Node::Objects(op, inputs) = &self.graph.nodes[value] else { return };
        let area = |it: Value| self.graph.shapes[it].extent[X] * self.graph.shapes[it].extent[Y];
        let least = bytes_for_reading(op) * area(value).max(area(inputs[0]));
        let threads = self.runner.threads().current_num_threads();
        let budget = Budget {
            work: self.runner.memory_per_task() / Budget::PARTS,
            held: (free / 4).min(voxels.saturating_mul(32) + (1 << 20)),
            reading: least + (free / 8).min(least.saturating_mul(threads)),
        };
        for pass in passes {
            let is_taking = pass.part.value == value && matches!(pass.goal, Goal::Take(_));
            let more = if is_taking {
                budget.work.min(voxels.saturating_mul(256))
            } else {
                budget.reading
            };
            pass.budget = if is_taking { budget } else { pass.budget };
            pass.memory_bytes += budget.held + more;
            pass.fixed_bytes += budget.held + more;
        }
    }

    /// The place of each of the job's volumes among those of a stored part.
    pub(super) fn places(&self, Part { value, volumes, .. }: &Part) -> Vec<usize> {
        let place =
            |volume| volumes.binary_search(&self.holder(*value, volume)).unwrap_or(usize::MAX);
        (0..self.volumes.first_in_time.len()).map(place).collect()
    }
}
