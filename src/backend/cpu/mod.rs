//! The native back end: every core, with the widest vectors that the processor has.

mod convert;
mod fft;
mod floats;
mod method;
mod padded;
mod rank;
mod simd;
mod stencil;
mod tiles;

use std::time::Instant;

use rayon::ThreadPool;
pub use simd::Level;

use self::{
    method::Method,
    padded::Padded,
    tiles::{Output, StepKernel},
};
use super::{
    engine::{Activity, Backend, Counts, Engine, Finished, Job, Timing},
    staging::{Staging, copy_in_parallel, pageable},
};
use crate::{
    error::Result,
    filter::program::Program,
    plan::{AxisLayout, BlockBounds, Demands, DeviceLimits},
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The name of the best instruction set of this processor.
pub fn instruction_set() -> &'static str {
    Level::best().name()
}

pub struct CpuBackend<'a> {
    program: &'a Program,
    extent: Extent,
    pool: &'a ThreadPool,
    level: Level,
    workers: usize,
    methods: Vec<Method<'a>>,
}

impl<'a> CpuBackend<'a> {
    /// The back end in ever more frugal forms: with fewer threads, and at last without the FFT.
    pub fn variants(
        program: &'a Program,
        extent: Extent,
        pool: &'a ThreadPool,
        level: Level,
    ) -> impl Iterator<Item = Self> {
        let workers = std::iter::successors(Some(pool.current_num_threads()), |&workers| {
            (workers > 1).then_some(workers / 2)
        });
        [true, false].into_iter().flat_map(move |allow_fft| {
            workers.clone().map(move |workers| {
                let methods = program
                    .steps
                    .iter()
                    .map(|step| Method::choose(step, level, allow_fft))
                    .collect();
                Self { program, extent, pool, level, workers, methods }
            })
        })
    }

    /// Roughly the time that one core takes for a voxel.
    pub fn core_seconds_per_voxel(&self) -> f64 {
        self.methods.iter().map(Method::nanoseconds_per_voxel).sum::<f64>() * 1e-9
    }
}

impl Demands for CpuBackend<'_> {
    fn staged_slabs(&self) -> usize {
        2
    }

    fn preferred_depth(&self) -> (usize, usize) {
        // Small slabs stay in the last cache between the read, the filter and the write.
        const SLAB_BYTES: usize = 2 << 20;
        const TILES_PER_WORKER: usize = 4;
        // The halos of later steps are computed twice by earlier ones.
        const DEPTH_PER_RECOMPUTED_PLANE: usize = 24;
        let [width, height, _] = self.extent;
        let plane_bytes = width * height * self.program.input.bytes();
        let shapes =
            self.methods.iter().map(|method| method.tile_shape([width, height, usize::MAX]));
        let granule = shapes.clone().map(|shape| shape[Z]).max().unwrap_or(1);
        let busy = shapes.map(|shape| {
            let tiles_per_layer = width.div_ceil(shape[X]) * height.div_ceil(shape[Y]);
            shape[Z] * (TILES_PER_WORKER * self.workers).div_ceil(tiles_per_layer)
        });
        let mut windows = self.program.steps.iter().filter(|step| voxel_count(step.size) > 1);
        let first_halo = windows.next().map_or(0, |step| step.size[Z] - 1);
        let recomputed: usize = windows.map(|step| step.size[Z] - 1).sum();
        let least = [
            busy.max().unwrap_or(1),
            SLAB_BYTES / plane_bytes,
            2 * first_halo,
            DEPTH_PER_RECOMPUTED_PLANE * recomputed,
        ];
        (
            least.into_iter().fold(1, usize::max).next_multiple_of(granule),
            granule.min(rank::GROUP_DEPTH),
        )
    }

    fn host_bytes(&self, slab: &BlockBounds) -> usize {
        let steps = self.methods.iter().zip(&slab.outputs);
        let scratch: usize =
            steps.map(|(method, outputs)| method.scratch_bytes(*outputs, self.workers)).sum();
        let rows = slab.outputs.iter().map(|outputs| outputs[Y] * outputs[Z]).max().unwrap_or(0);
        scratch
            + rows * Output::BYTES_PER_ROW
            + slab.intermediate_bytes(self.program).iter().sum::<usize>()
    }

    fn device_needs(&self, _: &BlockBounds) -> Option<(DeviceLimits, Vec<usize>)> {
        None
    }
}

impl Backend for CpuBackend<'_> {
    fn name(&self) -> String {
        format!(
            "cpu ({}, {} thread{})",
            self.level.name(),
            self.workers,
            if self.workers == 1 { "" } else { "s" }
        )
    }

    fn methods(&self) -> Vec<&'static str> {
        self.methods.iter().map(Method::name).collect()
    }

    fn staging(&self, bytes: usize) -> Result<Staging> {
        pageable(bytes)
    }

    fn start(&self, slab: &BlockBounds) -> Result<Box<dyn Engine + '_>> {
        let steps = self.methods.iter().zip(&slab.outputs);
        let [first, second] = slab.intermediate_bytes(self.program).map(pageable);
        Ok(Box::new(CpuEngine {
            backend: self,
            kernels: self.pool.install(|| {
                steps.map(|(method, outputs)| method.kernel(*outputs, self.workers)).collect()
            }),
            plane: [X, Y].map(|axis| {
                AxisLayout::new(&self.program.steps, axis, self.extent[axis], 0..self.extent[axis])
            }),
            intermediates: [first?, second?],
            finished: None,
        }))
    }
}

struct CpuEngine<'a> {
    backend: &'a CpuBackend<'a>,
    kernels: Vec<Box<dyn StepKernel>>,
    plane: [AxisLayout; 2],
    intermediates: [Staging; 2],
    finished: Option<Finished>,
}

impl CpuEngine<'_> {
    fn filter(&mut self, job: &mut Job) -> Counts {
        let (slab, program) = (&job.slab, self.backend.program);
        let layouts = [&self.plane[X], &self.plane[Y], &slab.layout];
        let (samples, mask) = slab.memory.split_at(slab.mask_offset);
        if program.steps.is_empty() {
            let bytes = self.backend.extent[X]
                * self.backend.extent[Y]
                * slab.planes.len()
                * program.input.bytes();
            copy_in_parallel(&samples[..bytes], &mut job.output[..bytes]);
        }
        let mask_extent = layouts.map(AxisLayout::held_length);
        let [mut target, mut source] = self.intermediates.each_mut();
        let mut counts = Counts::default();
        for (index, (step, kernel)) in program.steps.iter().zip(&mut self.kernels).enumerate() {
            let samples = if index == 0 { samples } else { &source[..] };
            let input = Padded {
                step,
                maps: layouts.map(|layout| &layout.steps[index]),
                samples,
                mask,
                mask_extent,
            };
            if step.refuses_nan() && input.holds_nan() {
                return Counts { refused_nans: 1, ..counts };
            }
            let memory = if index + 1 == program.steps.len() {
                &mut job.output[..]
            } else {
                &mut target[..]
            };
            counts = counts
                + kernel
                    .run(input, &Output::new(memory, input.output_extent(), step.output.bytes()));
            std::mem::swap(&mut source, &mut target);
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
