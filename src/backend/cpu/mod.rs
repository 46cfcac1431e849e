//! The native back end: every core, with the widest vectors that the processor has.

mod adaptive;
mod check;
mod engine;
mod fft;
pub mod floats;
mod method;
mod mode;
mod padded;
mod pointwise;
mod rank;
pub mod simd;
mod stencil;
mod tiles;

pub use check::{check_bytes, wrong_voxel};
use rayon::ThreadPool;
pub use simd::InstructionSet;

pub use self::engine::CpuEngine;
use self::{method::CpuMethod, tiles::StepOutput};
use super::{
    SharedKernels,
    engine::{Backend, Engine},
    staging::{Staging, pageable},
};
use crate::{
    error::Result,
    graph::{program::Program, step::Step},
    plan::{BlockBounds, DEPTH_PER_HALO, Demands, DeviceLimits},
    volume::{Extent, X, Y, Z},
};

/// The name of the best instruction set of this processor.
pub fn instruction_set() -> &'static str {
    InstructionSet::best().name()
}

/// Roughly the time that one core takes for a voxel of a step.
pub fn nanoseconds_per_voxel(step: &Step) -> f64 {
    CpuMethod::choose(step, InstructionSet::best(), true).nanoseconds_per_voxel()
}

pub struct CpuBackend<'a> {
    program: &'a Program,
    pool: &'a ThreadPool,
    isa: InstructionSet,
    workers: usize,
    methods: Vec<CpuMethod<'a>>,
    shared: SharedKernels,
}

impl<'a> CpuBackend<'a> {
    /// Lists variants of the back end that need less and less memory: first with fewer threads, and
    /// then with slower methods.
    pub fn variants(
        program: &'a Program,
        pool: &'a ThreadPool,
        isa: InstructionSet,
    ) -> impl Iterator<Item = Self> {
        let workers = std::iter::successors(Some(pool.current_num_threads()), |&workers| {
            (workers > 1).then_some(workers / 2)
        });
        let shared = SharedKernels::new(program.originals());
        [true, false].into_iter().flat_map(move |has_ample_memory| {
            let choose = |step| CpuMethod::choose(step, isa, has_ample_memory);
            let methods: Vec<_> = program.steps.iter().map(choose).collect();
            let shared = shared.clone();
            workers.clone().map(move |workers| Self {
                program,
                pool,
                isa,
                workers,
                methods: methods.clone(),
                shared: shared.clone(),
            })
        })
    }

    /// The method of each kernel, and the largest output of any step that runs it.
    fn kernels(&self, slab: &BlockBounds) -> impl Iterator<Item = (CpuMethod<'a>, Extent)> + Send {
        let mut most = vec![[0; 3]; self.shared.first_steps.len()];
        for (&kernel, outputs) in self.shared.of_step.iter().zip(&slab.outputs) {
            most[kernel] = [X, Y, Z].map(|axis| most[kernel][axis].max(outputs[axis]));
        }
        self.shared.first_steps.iter().map(|&first| self.methods[first]).zip(most)
    }

    /// Roughly the time that all threads together take for a voxel.
    pub fn seconds_per_voxel(&self) -> f64 {
        self.core_seconds_per_voxel() / self.workers as f64
    }

    /// Roughly the time that one core takes for a voxel.
    pub fn core_seconds_per_voxel(&self) -> f64 {
        self.methods.iter().map(CpuMethod::nanoseconds_per_voxel).sum::<f64>() * 1e-9
    }
}

impl Demands for CpuBackend<'_> {
    fn staging_slabs(&self) -> usize {
        2
    }

    fn preferred_depth(&self, [width, height]: [usize; 2]) -> (usize, usize) {
        // Small slabs stay in the last-level cache between the read, the filter and the write.
        const SLAB_BYTES: usize = 2 << 20;
        const TILES_PER_WORKER: usize = 4;

        let plane_bytes = width * height * self.program.sample(self.program.main_input()).bytes();
        let shapes =
            self.methods.iter().map(|method| method.tile_shape([width, height, usize::MAX]));
        let granule = shapes.clone().map(|shape| shape[Z]).max().unwrap_or(1);
        let busy = shapes.map(|shape| {
            let tiles_per_layer = width.div_ceil(shape[X]) * height.div_ceil(shape[Y]);
            shape[Z] * (TILES_PER_WORKER * self.workers).div_ceil(tiles_per_layer)
        });
        // Halos are copied from slab to slab or, under a wrap, computed again.
        let depth_per_halo = if engine::carries_planes(self.program) { 2 } else { DEPTH_PER_HALO };
        let least = [
            busy.max().unwrap_or(1),
            SLAB_BYTES / plane_bytes,
            depth_per_halo * self.program.halo(Z),
        ];
        let depth = least.into_iter().fold(1, usize::max).next_multiple_of(granule);
        (depth, granule.min(rank::GROUP_DEPTH))
    }

    fn host_bytes(&self, slab: &BlockBounds) -> usize {
        let scratch =
            |(method, outputs): (CpuMethod, _)| method.scratch_bytes(outputs, self.workers);
        let scratch: usize = self.kernels(slab).map(scratch).sum();
        let rows = slab.outputs.iter().map(|outputs| outputs[Y] * outputs[Z]).max().unwrap_or(0);
        let buffers = slab.buffer_bytes(self.program, &engine::buffers_of(self.program).1);
        scratch + rows * StepOutput::BYTES_PER_ROW + buffers.iter().sum::<usize>()
    }

    fn device_needs(&self, _: &BlockBounds) -> Option<(DeviceLimits, Vec<usize>)> {
        None
    }
}

impl Backend for CpuBackend<'_> {
    fn name(&self) -> String {
        let plural = if self.workers == 1 { "" } else { "s" };
        format!("cpu ({}, {} thread{plural})", self.isa.name(), self.workers)
    }

    fn methods(&self) -> Vec<&'static str> {
        self.methods.iter().map(CpuMethod::name).collect()
    }

    fn staging(&self, bytes: usize) -> Result<Staging> {
        pageable(bytes)
    }

    fn start(&self, slab: &BlockBounds) -> Result<Box<dyn Engine + '_>> {
        Ok(Box::new(CpuEngine::start(self, slab)?))
    }
}
