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
    graph::program::Program,
    plan::{AxisMap, BlockBounds},
    volume::{Z, extent_of, voxel_count},
};

/// Whether each step's result is one range of planes, so that the next slab can start from it.
pub fn carries_planes(program: &Program) -> bool {
    program.steps.iter().all(|step| !step.wraps() || step.inputs == [0])
}

/// The result of a step that is not the last.
struct Intermediate {
    memory: Staging,
    /// The planes of the present band that it holds.
    planes: Range<usize>,
    /// The planes before this one have been counted.
    counted_to: usize,
}

impl Intermediate {
    /// Moves the planes that `slab` needs again to the front. Returns how many they are, and which
    /// of the others count.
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
        // A plane counts when it is first computed, which may be for the slab before its own.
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

    intermediates: Vec<Intermediate>,
    finished: Option<SlabResult>,
}

impl<'a> CpuEngine<'a> {
    pub fn start(backend: &'a CpuBackend, slab: &BlockBounds) -> Result<Self> {
        let CpuBackend { program, pool, workers, .. } = *backend;
        let steps = backend.methods.iter().zip(&slab.outputs);
        let intermediate =
            |bytes| Ok(Intermediate { memory: pageable(bytes)?, planes: 0..0, counted_to: 0 });
        Ok(Self {
            backend,
            kernels: pool.install(|| {
                steps.map(|(method, outputs)| method.kernel(*outputs, workers)).collect()
            }),
            intermediates: slab.step_bytes(program).map(intermediate).collect::<Result<_>>()?,
            finished: None,
        })
    }

    fn filter(&mut self, job: &mut SlabJob, should_stop: ShouldStop) -> Counts {
        let (slab, program) = (&job.slab, self.backend.program);
        let (samples, mask) = slab.memory.split_at(slab.mask_offset);
        if program.steps.is_empty() {
            let bytes = voxel_count(extent_of(&slab.region)) * program.input.bytes();
            copy_in_parallel(&samples[..bytes], &mut job.output[..bytes]);
        }

        let mut counts = Counts::default();
        for (index, (step, kernel)) in program.steps.iter().zip(&mut self.kernels).enumerate() {
            let [x, y, z] = slab.layouts().map(|layout| &layout.steps[index]);
            let plane_bytes = x[0].output_length * y[0].output_length * step.output.bytes();
            let (earlier, later) = self.intermediates.split_at_mut(index);
            let mut result = later.first_mut();
            let (kept, owned) = match result.as_mut().filter(|_| carries_planes(program)) {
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
                samples: step.inputs[input]
                    .checked_sub(1)
                    .map_or(samples, |it| &earlier[it].memory),
                mask,
                mask_extent: slab.held_extent(),
                volume: slab.volume,
                second: None,
            };
            let second = (step.inputs.len() > 1).then(|| padded(1));
            let input = Padded { second: second.as_ref(), ..padded(0) };
            if step.refuses_nan() && input.holds_nan() {
                return Counts { refused_nans: 1, ..counts };
            }
            let memory = result.map_or(&mut job.output[..], |result| &mut result.memory[..]);
            let output = StepOutput::new(
                &mut memory[kept * plane_bytes..],
                input.output_extent(),
                step.output.bytes(),
            );
            counts = counts + kernel.run(input, &output.until(should_stop));
        }
        counts
    }
}

impl Engine for CpuEngine<'_> {
    fn push(&mut self, mut job: SlabJob, should_stop: ShouldStop) -> Result<()> {
        // Once a tile is left out the slab must fail, even if the question is answered otherwise
        // later.
        let (start, has_stopped) = (Instant::now(), AtomicBool::new(false));
        let should_stop = || {
            should_stop() && {
                has_stopped.store(true, Relaxed);
                true
            }
        };
        let counts = self.backend.pool.install(|| self.filter(&mut job, &should_stop));
        self.finished = Some(SlabResult {
            job,
            counts,
            timings: vec![Timing::since(start, "cpu", Activity::Kernel)],
            spots: Vec::new(),
        });
        if has_stopped.into_inner() { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn pop(&mut self, _more_input: bool) -> Result<Option<SlabResult>> {
        Ok(self.finished.take())
    }

    fn abandon(self: Box<Self>) -> Vec<SlabJob> {
        self.finished.map(|finished| finished.job).into_iter().collect()
    }
}
