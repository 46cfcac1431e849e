//! Runs the steps of a program on one slab after another.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Instant,
};

use super::{
    CpuBackend,
    padded::Padded,
    tiles::{StepKernel, StepOutput},
};
use crate::{
    backend::{
        engine::{Activity, Counts, Engine, ShouldStop, Slab, SlabJob, SlabResult, Timing},
        staging::{Staging, copy_in_parallel, pageable},
    },
    error::{Error, Result},
    graph::{program::Program, step::Step},
    plan::{AxisMap, BlockBounds, buffer_numbers},
    volume::{Z, extent_of, voxel_count},
};

/// Whether the planes of intermediate results are carried over to the next slab, instead of being
/// computed again. This works only if each result is one range of planes.
pub fn carries_planes(program: &Program) -> bool {
    let reads_inputs = |step: &Step| step.inputs.iter().all(|&it| program.step_of(it).is_none());
    !program.is_long() && program.steps.iter().all(|step| !step.wraps() || reads_inputs(step))
}

/// Returns two lists: for each value, whether its planes are carried over to the next slab; and for
/// each step but the last, the number of the buffer that takes its result.
pub fn buffers_of(program: &Program) -> (Vec<bool>, Vec<usize>) {
    let (carries, halos) = (carries_planes(program), program.halos(Z));
    let values = halos.into_iter().zip(program.lengths(Z));
    let is_carried: Vec<_> =
        values.map(|(halo, planes)| carries && halo > 0 && planes > 1).collect();
    let numbers = buffer_numbers(program, |value| is_carried[value]);
    (is_carried, numbers)
}

/// The memory for the results of steps that are not the last.
struct Intermediate {
    memory: Staging,
    /// The planes of the present band that are in `memory`, if they are carried over.
    planes: Range<usize>,
    /// The changed voxels have been counted in all planes before this one.
    counted_to: usize,
}

impl Intermediate {
    /// Moves the planes that `slab` needs again to the front. Returns their number, and the range
    /// of the new planes whose changed voxels are to be counted.
    fn advance(
        &mut self,
        slab: &Slab,
        map: &AxisMap,
        margin: usize,
        plane_bytes: usize,
    ) -> (usize, Range<usize>) {
        let start = slab.region[Z].start * map.bin + margin;
        let first = start - map.owned.start;
        let needed = first..first + map.output_length;
        if slab.region[Z].start == slab.all_planes.start {
            (self.planes, self.counted_to) = (0..0, 0);
        }
        let kept =
            if self.planes.contains(&first) { self.planes.end.min(needed.end) - first } else { 0 };
        if kept > 0 {
            let from = (first - self.planes.start) * plane_bytes;
            self.memory.copy_within(from..from + kept * plane_bytes, 0);
        }
        // A plane is counted when it is first computed, which may be as the halo of an earlier
        // slab.
        let counted =
            self.counted_to.max(start)..needed.end.min(slab.all_planes.end * map.bin + margin);
        (self.planes, self.counted_to) = (needed, self.counted_to.max(counted.end));
        let place = |plane: usize| plane.saturating_sub(first + kept);
        (kept, place(counted.start)..place(counted.end))
    }
}

pub struct CpuEngine<'a> {
    backend: &'a CpuBackend<'a>,
    kernels: Vec<Box<dyn StepKernel>>,
    /// A buffer is `None` while a step writes to it.
    intermediates: Vec<Option<Intermediate>>,
    is_carried: Vec<bool>,
    buffer_numbers: Vec<usize>,
    finished: Option<SlabResult>,
}

impl<'a> CpuEngine<'a> {
    pub fn start(backend: &'a CpuBackend, slab: &BlockBounds) -> Result<Self> {
        let CpuBackend { program, pool, workers, .. } = *backend;
        let kernels =
            backend.kernels(slab).map(|(method, outputs)| method.kernel(outputs, workers));
        let intermediate = |bytes| {
            Ok(Some(Intermediate { memory: pageable(bytes)?, planes: 0..0, counted_to: 0 }))
        };
        let (is_carried, buffer_numbers) = buffers_of(program);
        let buffers = slab.buffer_bytes(program, &buffer_numbers);
        Ok(Self {
            backend,
            kernels: pool.install(|| kernels.collect()),
            intermediates: buffers.into_iter().map(intermediate).collect::<Result<_>>()?,
            is_carried,
            buffer_numbers,
            finished: None,
        })
    }

    /// Filters the samples of a slab's inputs into the output, unless the run is stopped.
    pub fn filter_until(
        &mut self,
        slab: &Slab,
        inputs: &[&[u8]],
        output: &mut [u8],
        should_stop: ShouldStop,
    ) -> Result<Counts> {
        // Once a tile has been skipped the slab must fail, even if `should_stop` returns false
        // later.
        let has_stopped = AtomicBool::new(false);
        let should_stop = || {
            let stops = should_stop();
            if stops {
                has_stopped.store(true, Relaxed);
            }
            stops
        };
        let counts = self.backend.pool.install(|| self.filter(slab, inputs, output, &should_stop));
        if has_stopped.into_inner() { Err(Error::Interrupted) } else { Ok(counts) }
    }

    fn filter(
        &mut self,
        slab: &Slab,
        inputs: &[&[u8]],
        output: &mut [u8],
        should_stop: ShouldStop,
    ) -> Counts {
        let program = self.backend.program;
        if program.steps.is_empty() {
            let bytes = voxel_count(extent_of(&slab.region)) * program.output().bytes();
            copy_in_parallel(&inputs[0][..bytes], &mut output[..bytes]);
        }

        let mut counts = Counts::default();
        for (index, step) in program.steps.iter().enumerate() {
            let [x, y, z] = slab.layouts().map(|layout| &layout.steps[index]);
            let plane_bytes = x[0].output_length * y[0].output_length * step.output.bytes();
            let number = self.buffer_numbers.get(index).copied();
            let mut result = number.and_then(|number| self.intermediates[number].take());
            let is_carried = self.is_carried[program.inputs.len() + index];
            let (kept, owned) = match result.as_mut().filter(|_| is_carried) {
                Some(result) => result.advance(slab, &z[0], step.margin(Z), plane_bytes),
                None => (0, z[0].owned.clone()),
            };
            let fresh = |map: &AxisMap| AxisMap {
                owned: owned.clone(),
                ..map.part(kept..map.output_length, step.size[Z])
            };
            let z: Vec<_> = z.iter().map(fresh).collect();
            let padded = |input: usize| Padded {
                step,
                maps: [&x[input], &y[input], &z[input]],
                samples: match program.step_of(step.inputs[input]) {
                    None => inputs[step.inputs[input]],
                    Some(earlier) => {
                        let buffer = self.intermediates[self.buffer_numbers[earlier]].as_ref();
                        &buffer.expect("no step writes what it reads").memory
                    }
                },
                sample: program.sample(step.inputs[input]),
                volume: slab.volume,
                others: &[],
            };
            let others: Vec<_> = (1..step.inputs.len()).map(padded).collect();
            let input = Padded { others: &others, ..padded(0) };
            if step.refuses_nan() && input.holds_nan() {
                counts.refused_nans = 1;
            } else {
                let memory = result.as_mut().map_or(&mut *output, |it| &mut it.memory[..]);
                let output = StepOutput::new(&mut memory[kept * plane_bytes..], input, should_stop);
                let kernel = &mut self.kernels[self.backend.shared.of_step[index]];
                counts = counts + kernel.run(input, &output);
            }
            if let Some(number) = number {
                self.intermediates[number] = result;
            }
            if counts.refused_nans > 0 {
                break;
            }
        }
        counts
    }
}

impl Engine for CpuEngine<'_> {
    fn push(&mut self, mut job: SlabJob, should_stop: ShouldStop) -> Result<()> {
        let (start, inputs) = (Instant::now(), 0..self.backend.program.inputs.len());
        let inputs = Vec::from_iter(inputs.map(|input| job.slab.samples(input)));
        let counts = self.filter_until(&job.slab, &inputs, &mut job.output, should_stop);
        let finished = self.finished.insert(SlabResult::new(job));
        finished.timings.push(Timing::since(start, "cpu", Activity::Kernel));
        finished.counts = counts?;
        Ok(())
    }

    fn pop(&mut self, _more_input: bool) -> Result<Option<SlabResult>> {
        Ok(self.finished.take())
    }

    fn abandon(self: Box<Self>) -> Vec<SlabJob> {
        self.finished.map(|finished| finished.job).into_iter().collect()
    }
}
