//! Runs the steps of a chain on one slab after another.

use std::{ops::Range, time::Instant};

use super::{
    CpuBackend,
    padded::Padded,
    tiles::{Output, StepKernel},
};
use crate::{
    backend::{
        engine::{Activity, Counts, Engine, Finished, Job, Slab, Timing},
        staging::{Staging, copy_in_parallel, pageable},
    },
    error::Result,
    graph::{border::Border, program::Program},
    plan::{AxisLayout, AxisMap, BlockBounds},
    volume::{X, Y},
};

/// Whether each step's result is one range of planes, so that the next slab can start from it.
pub fn carries_planes(program: &Program) -> bool {
    program.steps.iter().skip(1).all(|step| step.border != Border::Wrap)
}

/// The result of a step that is not the last.
struct Intermediate {
    memory: Staging,
    /// The planes of the present volume that it holds.
    planes: Range<usize>,
    /// The planes before this one have been counted.
    counted_to: usize,
}

impl Intermediate {
    /// Moves the planes that `slab` needs again to the front, and gives the map for the others.
    fn advance(&mut self, slab: &Slab, map: &AxisMap, plane_bytes: usize) -> AxisMap {
        let first = slab.planes.start - map.owned.start;
        let needed = first..first + map.output_length;
        if slab.planes.start == slab.all_planes.start {
            (self.planes, self.counted_to) = (0..0, 0);
        }
        let kept =
            if self.planes.contains(&first) { self.planes.end.min(needed.end) - first } else { 0 };
        if kept > 0 {
            let from = (first - self.planes.start) * plane_bytes;
            self.memory.copy_within(from..from + kept * plane_bytes, 0);
        }
        // A plane counts when it is first computed, which may be for the slab before its own.
        let counted = self.counted_to.max(slab.planes.start)..needed.end.min(slab.all_planes.end);
        (self.planes, self.counted_to) = (needed, self.counted_to.max(counted.end));
        let place = |plane: usize| plane.saturating_sub(first + kept);
        AxisMap {
            source: map.source[kept..].to_vec(),
            mask: map.mask[kept..].to_vec(),
            source_length: map.source_length,
            output_length: map.output_length - kept,
            owned: place(counted.start)..place(counted.end),
        }
    }
}

pub struct CpuEngine<'a> {
    backend: &'a CpuBackend<'a>,
    kernels: Vec<Box<dyn StepKernel>>,
    plane: [AxisLayout; 2],
    intermediates: Vec<Intermediate>,
    finished: Option<Finished>,
}

impl<'a> CpuEngine<'a> {
    pub fn start(backend: &'a CpuBackend, slab: &BlockBounds) -> Result<Self> {
        let CpuBackend { program, extent, pool, workers, .. } = *backend;
        let steps = backend.methods.iter().zip(&slab.outputs);
        let intermediate =
            |bytes| Ok(Intermediate { memory: pageable(bytes)?, planes: 0..0, counted_to: 0 });
        Ok(Self {
            backend,
            kernels: pool.install(|| {
                steps.map(|(method, outputs)| method.kernel(*outputs, workers)).collect()
            }),
            plane: [X, Y]
                .map(|axis| AxisLayout::new(&program.steps, axis, extent[axis], 0..extent[axis])),
            intermediates: slab.step_bytes(program).map(intermediate).collect::<Result<_>>()?,
            finished: None,
        })
    }

    fn filter(&mut self, job: &mut Job) -> Counts {
        let (slab, program, extent) = (&job.slab, self.backend.program, self.backend.extent);
        let (mut samples, mask) = slab.memory.split_at(slab.mask_offset);
        if program.steps.is_empty() {
            let bytes = extent[X] * extent[Y] * slab.planes.len() * program.input.bytes();
            copy_in_parallel(&samples[..bytes], &mut job.output[..bytes]);
        }
        let layouts = [&self.plane[X], &self.plane[Y], &slab.layout];
        let mask_extent = layouts.map(AxisLayout::held_length);
        let mut intermediates = self.intermediates.iter_mut();
        let mut last_output = Some(&mut job.output[..]);
        let mut counts = Counts::default();
        for (index, (step, kernel)) in program.steps.iter().zip(&mut self.kernels).enumerate() {
            let [x, y, whole_z] = layouts.map(|layout| &layout.steps[index]);
            let plane_bytes = x.output_length * y.output_length * step.output.bytes();
            let mut result = intermediates.next();
            let carried = result.as_mut().filter(|_| carries_planes(program));
            let z = carried.map_or_else(
                || whole_z.clone(),
                |result| result.advance(slab, whole_z, plane_bytes),
            );
            let memory = result
                .map(|result| &mut result.memory[..])
                .or_else(|| last_output.take())
                .expect("one step is the last");

            let input = Padded { step, maps: [x, y, &z], samples, mask, mask_extent };
            if step.refuses_nan() && input.holds_nan() {
                return Counts { refused_nans: 1, ..counts };
            }
            let fresh = &mut memory[(whole_z.output_length - z.output_length) * plane_bytes..];
            counts = counts
                + kernel
                    .run(input, &Output::new(fresh, input.output_extent(), step.output.bytes()));
            samples = memory;
        }
        counts
    }
}

impl Engine for CpuEngine<'_> {
    fn push(&mut self, mut job: Job) -> Result<()> {
        let start = Instant::now();
        let counts = self.backend.pool.install(|| self.filter(&mut job));
        self.finished = Some(Finished {
            job,
            counts,
            timings: vec![Timing::since(start, "cpu", Activity::Kernel)],
            spots: Vec::new(),
        });
        Ok(())
    }

    fn pop(&mut self, _more_input: bool) -> Result<Option<Finished>> {
        Ok(self.finished.take())
    }

    fn abandon(self: Box<Self>) -> Vec<Job> {
        self.finished.map(|finished| finished.job).into_iter().collect()
    }
}
