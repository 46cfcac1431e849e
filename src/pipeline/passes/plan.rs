//! Decides which values of a graph are stored, and lists the passes that give its result.

use std::collections::{BTreeMap, BTreeSet};

use super::{Context, temporary::Temporary};
use crate::{
    backend::cpu::nanoseconds_per_voxel,
    graph::{
        measurement::{Numbers, Purpose},
        step::{Value, Work},
        whole::Node,
    },
    pipeline::measure::levels,
    plan::regions_read,
    volume::{Region, Z, extent_of, voxel_count, whole},
};

/// A chain whose halo along z is no deeper than this is never cut into passes.
const SHALLOW_HALO: usize = 32;
/// Slabs of this size are never too large.
const SMALL_BYTES: u64 = 64 << 20;

/// Passes over one value run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Goal {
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
    /// How often it goes over that. A percentile takes several times.
    pub times: usize,
    /// The inputs and the stored values that it reads.
    pub reads: Vec<Value>,
    /// The size of what it stores, and whether that goes to a scratch file.
    pub stored_bytes: u64,
    pub is_on_disk: bool,
    /// What temporary volumes take while it runs, in memory and in scratch files.
    pub memory_bytes: usize,
    pub scratch_bytes: u64,
}

impl Context<'_> {
    /// The passes in their order. The last gives `wanted`. No pass makes a measurement that is
    /// `found` already.
    pub(super) fn plan(&self, wanted: &Part, found: &[Vec<Numbers>]) -> Vec<Pass> {
        let mut stored = self.worth_storing(wanted, found);
        loop {
            let mut passes = self.passes(wanted, &stored, found);
            self.place_temporaries(&mut passes);
            let cuts = Vec::from_iter(passes.iter().filter_map(|pass| self.cut_point(pass)));
            if cuts.is_empty() {
                return passes;
            }
            stored.extend(cuts);
        }
    }

    /// The values that must be stored, and those that cost more to compute again for a measurement.
    fn worth_storing(&self, wanted: &Part, found: &[Vec<Numbers>]) -> BTreeSet<Value> {
        let graph = self.graph;
        let mut stored = BTreeSet::from_iter(graph.repeated_values());
        for (value, node) in graph.nodes.iter().enumerate() {
            if let Node::Global(op, [input]) = node {
                stored.insert(value);
                stored.extend(op.needs_source().then_some(*input));
            }
        }
        let share = wanted.voxels() as f64 / self.whole(wanted.value).voxels() as f64;
        for (index, measurement) in
            graph.measurements.iter().enumerate().filter(|it| found[it.0].is_empty())
        {
            // Later steps read the value without the mask.
            let masked =
                graph.nodes[measurement.of].inputs().last().filter(|_| measurement.is_masked);
            let value = *masked.unwrap_or(&measurement.of);
            let [steps, _] = graph.cone(value, |it| stored.contains(&it));
            let (shape, all) = (&graph.shapes[value], self.whole(value));
            let times = match measurement.purpose {
                // The noise of a deep volume is sampled in a few planes.
                Purpose::Noise { .. } => (1024.0 / shape.extent[Z] as f64).min(1.0),
                _ => 1.0,
            } * self.times(index) as f64;
            let bytes = Temporary::bytes(shape, &all.region, all.volumes.len());
            let nanoseconds_per_byte = match bytes <= self.memory_for_temporaries() as u64 {
                true => 1.5,
                // All threads wait for one disk.
                false => self.runner.threads().current_num_threads().max(4) as f64,
            };
            let saved =
                self.nanoseconds(&steps, value) * all.voxels() as f64 * (times + share - 1.0);
            // A job counts the outliers of its own region alone.
            let has_outliers = steps.iter().filter_map(|&it| graph.step(it)).any(|step| {
                matches!(&step.work, Work::Select(selection) if selection.outliers.is_some())
            });
            if saved > bytes as f64 * nanoseconds_per_byte && !(has_outliers && share < 1.0) {
                stored.insert(value);
            }
        }
        stored.retain(|&value| value != wanted.value && !graph.nodes[value].inputs().is_empty());
        stored
    }

    /// What one core takes for some steps, for each voxel of `result`.
    pub(super) fn nanoseconds(&self, steps: &[Value], result: Value) -> f64 {
        let voxels = |value: Value| voxel_count(self.graph.shapes[value].extent) as f64;
        let cost = |&it: &Value| Some(nanoseconds_per_voxel(self.graph.step(it)?) * voxels(it));
        steps.iter().filter_map(cost).sum::<f64>() / voxels(result)
    }

    /// All time points of the chosen channels.
    pub fn whole(&self, value: Value) -> Part {
        let channels = self.volumes.channels.iter();
        let volumes = channels.flat_map(|&channel| self.volumes_of(value, channel)).collect();
        Part { value, volumes, region: whole(self.graph.shapes[value].extent) }
    }

    pub fn volumes_of(&self, value: Value, channel: usize) -> Vec<usize> {
        let volumes = self.volumes.by_channel[channel].iter().copied();
        volumes.filter(|&volume| self.holder(value, volume) == volume).collect()
    }

    /// The volume in which a value is held for another. They differ if it has no time.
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
    fn passes(&self, wanted: &Part, stored: &BTreeSet<Value>, found: &[Vec<Numbers>]) -> Vec<Pass> {
        let (graph, mut passes) = (self.graph, Vec::new());
        let mut open = BTreeMap::from([((wanted.value, Goal::Write), wanted.clone())]);
        while let Some(((value, goal), part)) = open.pop_last() {
            let is_made_here = !matches!(goal, Goal::Measure(_));
            let streamed = match &graph.nodes[value] {
                Node::Global(op, [input]) if is_made_here => Part {
                    value: *input,
                    volumes: part.volumes.iter().flat_map(|&it| op.input_volumes(it)).collect(),
                    region: op.input_region(&part.region),
                },
                _ => part.clone(),
            };
            let is_stored = |it| stored.contains(&it) && !(is_made_here && it == value);
            let cone = graph.cone(streamed.value, is_stored);
            let program = graph.program(&cone, found, &[0]).fitted();
            let [steps, reads] = cone;
            for (&value, region) in reads.iter().zip(regions_read(&program, &streamed.region)) {
                if stored.contains(&value) {
                    let volumes =
                        streamed.volumes.iter().map(|&it| self.holder(value, it)).collect();
                    let read = Part { value, volumes, region };
                    open.entry((value, Goal::Store)).or_insert(read.clone()).include(&read);
                }
            }
            let needed =
                steps.iter().filter_map(|&it| graph.step(it)).flat_map(|it| it.measurements());
            for index in needed.filter(|&index| found[index].is_empty()) {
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
                reads,
                is_on_disk: false,
                memory_bytes: 0,
                scratch_bytes: 0,
            });
        }
        passes.reverse();
        passes
    }

    fn memory_for_temporaries(&self) -> usize {
        self.runner.memory_per_task() / 2
    }

    /// A temporary volume lives from its own pass to the last that reads it.
    fn place_temporaries(&self, passes: &mut [Pass]) {
        for index in 0..passes.len() {
            let Pass { stored_bytes, memory_bytes, part: Part { value, .. }, .. } = passes[index];
            let last = passes.iter().rposition(|pass| pass.reads.contains(&value));
            let room = self.memory_for_temporaries().saturating_sub(memory_bytes);
            let is_on_disk = stored_bytes > room as u64;
            passes[index].is_on_disk = is_on_disk;
            for pass in passes.iter_mut().take(last.map_or(0, |last| last + 1)).skip(index) {
                match is_on_disk {
                    true => pass.scratch_bytes = pass.scratch_bytes.saturating_add(stored_bytes),
                    false => pass.memory_bytes += stored_bytes as usize,
                }
            }
        }
    }

    /// The result of a stage in the middle of a pass, if its halos outgrow its slabs.
    fn cut_point(&self, pass: &Pass) -> Option<Value> {
        let (graph, Part { value, volumes, region }) = (self.graph, &pass.streamed);
        let unknown = vec![Vec::new(); graph.measurements.len()];
        let cone =
            |result, cut| graph.cone(result, |it| pass.reads.contains(&it) || Some(it) == cut);
        let halo = |cone| {
            let program = graph.program(&cone, &unknown, &[0]);
            program.halo(Z)
        };
        let depth = halo(cone(*value, None));
        if depth <= SHALLOW_HALO {
            return None;
        }
        let results = cone(*value, None)[0]
            .iter()
            .copied()
            .filter(|it| it != value && graph.stage_results.contains(it))
            .collect::<Vec<_>>();
        let middle = results.partition_point(|&cut| 2 * halo(cone(cut, None)) < depth);
        let deeper_half = |&cut: &Value| halo(cone(cut, None)).max(halo(cone(*value, Some(cut))));
        let cut =
            results.into_iter().skip(middle.saturating_sub(1)).take(2).min_by_key(deeper_half)?;
        if 4 * deeper_half(&cut) > 3 * depth {
            return None;
        }
        let program = graph.program(&cone(*value, None), &unknown, &[0]).fitted();
        let schedule =
            self.runner.schedule(&self.task(&program, &pass.streamed, pass.memory_bytes));
        let two_stored = 2 * Temporary::bytes(&graph.shapes[cut], region, volumes.len());
        // A device that takes the whole chain saves a transfer for each pass.
        let is_fine = schedule.is_ok_and(|it| {
            let is_lean =
                it.device_bytes > 0 || it.host_bytes as u64 <= SMALL_BYTES.max(two_stored);
            it.slowdown < 2.0 && is_lean
        });
        (!is_fine).then_some(cut)
    }
}
