//! The OpenCL back end.

mod api;
mod control;
mod device;
mod engine;
mod method;
mod pinned;

use std::sync::Arc;

pub use device::{DeviceInfo, OpenDevice, devices, is_lost_to_fork};
pub use method::OpenClMethod;

use self::{control::Control, engine::OpenClEngine, pinned::Pinned};
use super::{
    SharedKernels,
    cpu::check_bytes,
    engine::{Backend, Engine},
    staging::{Staging, pageable},
};
use crate::{
    error::Result,
    graph::program::Program,
    plan::{BlockBounds, Demands, DeviceLimits, buffer_numbers},
    volume::{Extent, X, Y, Z},
};

/// Where the input lies on the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InputMemory {
    Buffer,
    /// A 3D image. It is used only if the device supports the format and only one step reads the
    /// input.
    Image,
}

pub struct OpenClBackend<'a> {
    device: Arc<OpenDevice>,
    program: &'a Program,
    limits: DeviceLimits,
    reads_image: bool,
    /// One method for each of the shared kernels.
    methods: Vec<OpenClMethod>,
    shared: SharedKernels,
    /// Which buffer takes the result of each step but the last.
    buffer_numbers: Vec<usize>,
    staging_slabs: usize,
    /// The most pinned memory that stays with the device after the run.
    kept_bytes: usize,
}

/// The bytes of each allocation on the device.
struct Allocations {
    /// Each of the two slots has its own inputs, control buffer and output.
    inputs: Vec<usize>,
    control: usize,
    output: usize,
    /// The slots share the intermediates and the scratch, because kernels run one at a time.
    intermediates: Vec<usize>,
    scratch: [usize; 4],
}

impl<'a> OpenClBackend<'a> {
    pub fn new(
        device: Arc<OpenDevice>,
        program: &'a Program,
        memory: usize,
        input: InputMemory,
    ) -> Result<Self> {
        let info = &device.info;
        let readers = program.steps.iter().flat_map(|step| &step.inputs).filter(|&&it| it == 0);
        let reads_image = input == InputMemory::Image
            && readers.count() == 1
            && program.steps[0].inputs[0] == 0
            && info.max_image.is_some()
            && device.context.has_images_of(program.sample(0).bytes());
        let limits = DeviceLimits {
            image: info.max_image,
            // Kernels index with 32-bit integers.
            allocation: info.max_allocation.min(i32::MAX as usize),
            memory: memory.min(info.memory),
        };
        // A kernel that reads an image cannot serve another step, so no kernels are shared.
        let originals =
            if reads_image { (0..program.steps.len()).collect() } else { program.originals() };
        let shared = SharedKernels::new(originals);
        let fitted = |&index: &usize| {
            OpenClMethod::fitted(&program.steps[index], &device, index == 0 && reads_image)
        };
        let methods = shared.first_steps.iter().map(fitted).collect::<Result<_>>()?;
        let buffer_numbers = buffer_numbers(program, |_| false);
        // One slab is uploaded while the second is filtered and the third downloaded.
        let staging_slabs = 3;
        Ok(Self {
            device,
            program,
            limits,
            reads_image,
            methods,
            shared,
            buffer_numbers,
            staging_slabs,
            kept_bytes: 0,
        })
    }

    pub fn with_staging(self, more_slabs: usize, kept_bytes: usize) -> Self {
        Self { staging_slabs: self.staging_slabs + more_slabs, kept_bytes, ..self }
    }

    /// The method of each step.
    fn step_methods(&self) -> impl Iterator<Item = &OpenClMethod> {
        self.shared.of_step.iter().map(|&number| &self.methods[number])
    }

    fn control<'b>(&'b self, bounds: &'b BlockBounds) -> Control<'b> {
        Control { program: self.program, bounds, reads_image: self.reads_image }
    }

    /// The extent of the input image. Its depth is at least 2, because some drivers treat a depth
    /// of 1 as a 2D image.
    fn image_extent(&self, block: &BlockBounds) -> Option<Extent> {
        self.reads_image.then(|| [block.held[0][X], block.held[0][Y], block.held[0][Z].max(2)])
    }

    fn allocations(&self, block: &BlockBounds) -> Allocations {
        let program = self.program;
        let scratch = self
            .step_methods()
            .zip(block.outputs.iter().zip(&block.tiles))
            .map(|(method, (outputs, tiles))| method.scratch_bytes(*outputs, *tiles));
        let mut inputs: Vec<_> = block.held_bytes(program).collect();
        if let Some(image) = self.image_extent(block) {
            inputs[0] = image.iter().product::<usize>() * program.sample(0).bytes();
        }
        Allocations {
            inputs,
            control: self.control(block).bytes(),
            output: block.output_bytes(program),
            intermediates: block.buffer_bytes(program, &self.buffer_numbers),
            scratch: scratch.fold([0; 4], |most, step| {
                std::array::from_fn(|index| step[index].max(most[index]))
            }),
        }
    }
}

impl Demands for OpenClBackend<'_> {
    fn staging_slabs(&self) -> usize {
        self.staging_slabs
    }

    fn preferred_depth(&self, [width, height]: [usize; 2]) -> (usize, usize) {
        // This is enough to hide the cost of launches. Pinning more memory takes longer than
        // filtering it does.
        const SLAB_BYTES: usize = 16 << 20;
        const GRANULE: usize = 8;
        let plane_bytes =
            width * height * self.program.sample(self.program.main_input()).bytes().max(2);
        let (planes, halo) = (SLAB_BYTES / plane_bytes, self.program.halo(Z));
        // A halo is uploaded twice, so a slab with a deep halo may be up to twice as large.
        let depth = planes.max(2 * planes.min(halo)).max(halo).max(1);
        (depth.next_multiple_of(GRANULE), GRANULE)
    }

    fn host_bytes(&self, slab: &BlockBounds) -> usize {
        3 * self.control(slab).bytes() + check_bytes(self.program, slab)
    }

    fn device_needs(&self, block: &BlockBounds) -> Option<(DeviceLimits, Vec<usize>)> {
        let Allocations { inputs, control, output, intermediates, scratch } =
            self.allocations(block);
        let mut all = [&inputs[..], &[control, output]].concat().repeat(2);
        all.extend(intermediates.into_iter().chain(scratch));
        all.extend(self.methods.iter().filter_map(OpenClMethod::kept_bytes));
        all.extend(self.methods.iter().map(|method| size_of_val(&method.table[..])));
        Some((self.limits, all))
    }
}

impl Backend for OpenClBackend<'_> {
    fn name(&self) -> String {
        self.device.info.label()
    }

    fn methods(&self) -> Vec<&'static str> {
        self.step_methods().map(|method| method.name).collect()
    }

    fn staging(&self, bytes: usize) -> Result<Staging> {
        // Pinned memory counts as one allocation of the device.
        if bytes > self.device.info.max_allocation {
            pageable(bytes)
        } else {
            Ok(Box::new(Pinned::new(&self.device, bytes, self.kept_bytes)?))
        }
    }

    fn start(&self, block: &BlockBounds) -> Result<Box<dyn Engine + '_>> {
        Ok(Box::new(OpenClEngine::start(self, block.clone())?))
    }
}
