//! Decides which values of a graph are stored, and lists the passes that give its result.

use std::collections::{BTreeMap, BTreeSet};

use super::{Context, temporary::Temporary};
use crate::{
    backend::cpu::nanoseconds_per_voxel,
    graph::{
        measurement::{Measurement, Numbers, Purpose},
        step::{Value, Work},
        whole::Node,
    },
    job::measure::levels,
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
        let (mut stored, mut memory) =
            (self.first_stored(wanted, found), self.memory_for_temporaries());
        loop {
            let mut passes = self.passes(wanted, &stored, found);
            place_temporaries(&mut passes, memory);
            let mut more = Vec::from_iter(self.shared_result(&passes, &stored));
            if more.is_empty() {
                more.extend(passes.iter().filter_map(|pass| self.cut_point(pass)));
            }
            let is_cramped = |pass: &Pass| {
                pass.memory_bytes > 0 && !self.schedule_of(pass).is_ok_and(|it| it.slowdown < 2.0)
            };
            match more.is_empty() {
                true if passes.iter().any(is_cramped) => memory = 0,
                true => return passes,
                false => stored.extend(more),
            }
        }
    }

    /// The values that must be stored, and those that cost more to compute again for a measurement.
    fn first_stored(&self, wanted: &Part, found: &[Vec<Numbers>]) -> BTreeSet<Value> {
        let graph = self.graph;
        let mut stored = BTreeSet::from_iter(graph.repeated_values());
        for (value, node) in graph.nodes.iter().enumerate() {
            if let Node::Global(op, [input]) = node {
                stored.insert(value);
                stored.extend(op.needs_source().then_some(*input));
            }
        }
        let share = wanted.voxels() as f64 / self.whole(wanted.value).voxels() as f64;
        for index in (0..found.len()).filter(|&index| found[index].is_empty()) {
            let Measurement { of, is_masked, purpose, .. } = graph.measurements[index];
            // Later steps read the value without the mask.
            let value = *graph.nodes[of].inputs().last().filter(|_| is_masked).unwrap_or(&of);
            let sampled = match purpose {
                // The noise of a deep volume is sampled in a few planes.
                Purpose::Noise { .. } => (1024.0 / graph.shapes[value].extent[Z] as f64).min(1.0),
                _ => 1.0,
            };
            let repeats = sampled * self.times(index) as f64 + share - 1.0;
            // A job counts the outliers of its own region alone.
            let is_counted = share < 1.0 && self.counts_outliers(value, &stored);
            if !is_counted && self.pays_to_store(&self.whole(value), repeats, &stored) {
                stored.insert(value);
            }
        }
        stored.retain(|&value| value != wanted.value && !graph.nodes[value].inputs().is_empty());
        stored
    }

    /// The last result of a stage that several passes compute, and that is better stored.
    fn shared_result(&self, passes: &[Pass], stored: &BTreeSet<Value>) -> Option<Value> {
        let mut users = BTreeMap::<Value, Vec<&Pass>>::new();
        for pass in passes.iter().filter(|pass| !matches!(pass.goal, Goal::Measure(_))) {
            let [steps, _] = self.graph.cone(pass.streamed.value, |it| pass.reads.contains(&it));
            let results = steps.into_iter().filter(|it| self.graph.stage_results.contains(it));
            results.for_each(|result| users.entry(result).or_default().push(pass));
        }
        let shared = users.into_iter().rev().filter(|(_, users)| users.len() > 1);
        let mut better_stored = shared.filter(|(value, users)| {
            let largest = users.iter().map(|pass| &pass.streamed).max_by_key(|it| it.voxels());
            let part = Part { value: *value, ..largest.expect("it has users").clone() };
            let voxels: u64 = users.iter().map(|pass| pass.streamed.voxels()).sum();
            let repeats = voxels as f64 / part.voxels() as f64 - 1.0;
            self.counts_outliers(*value, stored) || self.pays_to_store(&part, repeats, stored)
        });
        better_stored.next().map(|(value, _)| value)
    }

    fn counts_outliers(&self, value: Value, stored: &BTreeSet<Value>) -> bool {
        let [steps, _] = self.graph.cone(value, |it| stored.contains(&it));
        let mut works = steps.iter().filter_map(|&it| Some(&self.graph.step(it)?.work));
        works.any(|work| matches!(work, Work::Select(selection) if selection.outliers.is_some()))
    }

    /// Whether storing a part takes less time than computing it so many more times.
    fn pays_to_store(&self, part: &Part, repeats: f64, stored: &BTreeSet<Value>) -> bool {
        let [steps, _] = self.graph.cone(part.value, |it| stored.contains(&it));
        let bytes =
            Temporary::bytes(&self.graph.shapes[part.value], &part.region, part.volumes.len());
        let nanoseconds_per_byte = match bytes <= self.memory_for_temporaries() as u64 {
            true => 1.5,
            // All threads wait for one disk.
            false => self.runner.threads().current_num_threads().max(4) as f64,
        };
        let saved = self.nanoseconds(&steps, part.value) * part.voxels() as f64 * repeats;
        saved > bytes as f64 * nanoseconds_per_byte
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
        let two_stored = 2 * Temporary::bytes(&graph.shapes[cut], region, volumes.len());
        // A device that takes the whole chain saves a transfer for each pass.
        let is_fine = self.schedule_of(pass).is_ok_and(|it| {
            let is_lean =
                it.device_bytes > 0 || it.host_bytes as u64 <= SMALL_BYTES + 2 * two_stored;
            it.slowdown < 2.0 && is_lean
        });
        (!is_fine).then_some(cut)
    }
}

/// Puts temporary volumes in `memory` as far as that goes. Each lives from its own pass to the last
/// that reads it.
fn place_temporaries(passes: &mut [Pass], memory: usize) {
    for index in 0..passes.len() {
        let Pass { stored_bytes, memory_bytes, part: Part { value, .. }, .. } = passes[index];
        let last = passes.iter().rposition(|pass| pass.reads.contains(&value));
        let is_on_disk = stored_bytes > memory.saturating_sub(memory_bytes) as u64;
        passes[index].is_on_disk = is_on_disk;
        for pass in passes.iter_mut().take(last.map_or(0, |last| last + 1)).skip(index) {
            match is_on_disk {
                true => pass.scratch_bytes = pass.scratch_bytes.saturating_add(stored_bytes),
                false => pass.memory_bytes += stored_bytes as usize,
            }
        }
    }
}
