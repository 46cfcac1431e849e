//! Chooses how a device computes a step: the source to build, its table, and the launches.

mod adaptive;
mod bit_planes;
mod bricks;
mod chords;
mod fft;
mod mode;
mod network;
mod pointwise;
mod selection;
mod source;
mod stencil;
mod sweep;

use self::{bricks::Bricks, fft::FftMemory, source::KernelSource};
use super::{
    api::Kernel,
    device::{DeviceInfo, OpenDevice},
};
use crate::{
    backend::cells,
    error::Result,
    graph::step::{Step, Work},
    plan::AxisMap,
    volume::{Extent, Number, X, Y, Z, voxel_count},
};

/// One kernel over a step's whole output.
#[derive(Clone, Copy)]
pub struct Launch {
    pub kernel: &'static str,
    /// Which of the method's sources has the kernel.
    pub program: usize,
    /// How far the kernel's range exceeds the output.
    beyond_output: Extent,
    /// The part of the kernel's range that one group covers.
    tile: Extent,
    group: Extent,
    /// Roughly the operations for one voxel.
    cost: usize,
}

impl Launch {
    /// A launch over exactly the outputs, in which each group takes one `tile`.
    fn tiled(kernel: &'static str, tile: Extent, group: Extent, cost: usize) -> Self {
        Self { kernel, program: 0, beyond_output: [0; 3], tile, group, cost }
    }

    /// A launch in which each work item takes `per_item` voxels.
    fn plain(
        kernel: &'static str,
        device: &DeviceInfo,
        per_item: Extent,
        beyond_output: Extent,
        cost: usize,
    ) -> Self {
        let items = group_size(device).min(128);
        let group = [items.min(32), items.div_ceil(32), 1];
        let tile = [X, Y, Z].map(|axis| group[axis] * per_item[axis]);
        Self { kernel, program: 0, beyond_output, tile, group, cost }
    }

    /// Splits the launch, and gives each part's offset, work items and group. Display drivers reset
    /// a device that is busy for two seconds, so no part takes more than `most_operations`.
    pub fn parts(
        self,
        outputs: Extent,
        most_operations: usize,
    ) -> impl Iterator<Item = [Extent; 3]> {
        // Some drivers allow no more along y and z.
        const MOST_GROUPS_ON_AN_AXIS: usize = 65535;
        let groups = [X, Y, Z]
            .map(|axis| (outputs[axis] + self.beyond_output[axis]).div_ceil(self.tile[axis]));
        let mut allowed = most_operations / (self.cost * voxel_count(self.tile)).max(1);
        let per_part = groups.map(|count| {
            let taken = allowed.clamp(1, count.min(MOST_GROUPS_ON_AN_AXIS));
            allowed /= taken;
            taken
        });
        let in_items = move |groups: Extent| [X, Y, Z].map(|axis| groups[axis] * self.group[axis]);
        cells([X, Y, Z].map(|axis| groups[axis].div_ceil(per_part[axis]))).map(move |part| {
            let first = [X, Y, Z].map(|axis| part[axis] * per_part[axis]);
            let taken = [X, Y, Z].map(|axis| per_part[axis].min(groups[axis] - first[axis]));
            [in_items(first), in_items(taken), self.group]
        })
    }
}

/// The largest group that the kernels are written for, and that the device allows. A group is one
/// row, or rows of 32, and never more than one item deep.
fn group_size(device: &DeviceInfo) -> usize {
    let [along_x, along_y, _] = device.max_items;
    let most = device.max_group_size.min(along_x).min(along_y.saturating_mul(32));
    1 << most.clamp(1, 256).ilog2()
}

/// The local memory for a kernel's arrays, after a reserve for its scalar variables.
fn local_bytes(device: &DeviceInfo) -> usize {
    device.local_memory.min(48 << 10).saturating_sub(256)
}

const TOO_SMALL: &str = "is too small for this filter";

// The four scratch buffers, in the order of the kernels' parameters in block.cl.
const FIRST_VALUES: usize = 0;
const FIRST_VALIDITY: usize = 1;
const SECOND_VALUES: usize = 2;
pub const SECOND_VALIDITY: usize = 3;

/// What a step needs of the scratch buffers.
#[derive(Clone, Copy, Default)]
struct Scratch {
    used: [bool; 4],
    /// How many more planes than the output the first pass leaves.
    extra_planes: usize,
    /// A sweep sorts in the buffers of the second pass.
    bricks: Option<Bricks>,
}

/// How a device computes one step: the program's source, its table of constants, and its launches.
/// The `set_up` function of each algorithm's module fills it in.
pub struct OpenClMethod {
    pub name: &'static str,
    pub reads_image: bool,
    /// Roughly the time for each output on an H100.
    pub nanoseconds: f64,
    pub launches: Vec<Launch>,
    pub table: Vec<u32>,
    source: KernelSource,
    /// A sweep's sort is a program of its own, which is built only once for all windows.
    sort: Option<KernelSource>,
    window: Extent,
    scratch: Scratch,
    fft: Option<FftMemory>,
}

impl OpenClMethod {
    /// Appends numbers to the table in the source's `work` type, and defines `name` as their index
    /// in that type.
    fn push_numbers(&mut self, name: &str, numbers: &[f64]) {
        let work = self.source.work;
        self.table.resize(self.table.len().next_multiple_of(2), 0);
        let start = self.table.len() * size_of::<u32>() / work.bytes();
        self.source.define(name, start);
        self.table.resize(((start + numbers.len()) * work.bytes()).div_ceil(size_of::<u32>()), 0);
        for (index, &number) in numbers.iter().enumerate() {
            let raw = work.encode(Number::Float(number)).0;
            work.store(bytemuck::cast_slice_mut(&mut self.table), start + index, raw);
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = String> {
        [&self.source].into_iter().chain(&self.sort).map(KernelSource::text)
    }

    /// The kernel of each launch.
    pub fn kernels(&self, device: &OpenDevice) -> Result<Vec<Kernel>> {
        let built = self.sources().map(|source| device.program(&source, self.reads_image));
        let programs = built.collect::<Result<Vec<_>>>()?;
        self.launches.iter().map(|launch| programs[launch.program].kernel(launch.kernel)).collect()
    }

    /// Chooses and builds a method. A built kernel may allow smaller groups than its device does,
    /// or take more local memory than it declares; then a smaller one is tried.
    pub fn fitted(step: &Step, device: &OpenDevice, reads_image: bool) -> Result<Self> {
        let mut limits = device.info.clone();
        loop {
            let method = Self::choose(step, &limits, reads_image)?;
            let (items, bytes) = (group_size(&limits), local_bytes(&limits));
            let mut fits = true;
            for (launch, kernel) in method.launches.iter().zip(method.kernels(device)?) {
                let (most_items, taken) = kernel.limits(limits.id)?;
                if voxel_count(launch.group) > most_items {
                    limits.max_group_size = limits.max_group_size.min(most_items);
                    fits = false;
                }
                if taken > device.info.local_memory {
                    limits.local_memory = bytes / 2;
                    fits = false;
                }
            }
            if fits {
                return Ok(method);
            }
            if (items, bytes) == (group_size(&limits), local_bytes(&limits)) {
                return Err(limits.refusal(TOO_SMALL));
            }
        }
    }

    pub fn choose(step: &Step, device: &DeviceInfo, reads_image: bool) -> Result<Self> {
        let mut method = Self {
            name: "",
            reads_image,
            // This is the cost of a step that only moves its voxels.
            nanoseconds: 0.004,
            launches: Vec::new(),
            table: Vec::new(),
            source: KernelSource::new(step, reads_image),
            sort: None,
            window: step.size,
            scratch: Scratch::default(),
            fft: None,
        };
        if step.refuses_nan() {
            let halo = step.size.map(|width| width - 1);
            method.launches.push(Launch::plain("find_nans", device, [1; 3], halo, 20));
        }
        match &step.work {
            Work::Select(selection) => selection::set_up(&mut method, step, selection, device)?,
            Work::Extreme { stencil, .. } | Work::Sum { stencil, .. } => {
                let direct = stencil::nanoseconds(step, stencil);
                if fft::set_up(&mut method, step, direct, device).is_none() {
                    stencil::set_up(&mut method, step, stencil, device);
                }
            }
            Work::Mode(footprint) => mode::set_up(&mut method, step, footprint, device),
            Work::Adaptive(mean) => adaptive::set_up(&mut method, step, mean, device)
                .ok_or_else(|| device.refusal(TOO_SMALL))?,
            Work::Pointwise { expression, float } => {
                pointwise::set_up(&mut method, step, expression, *float, device)
            }
        }
        if method.source.uses_f64 && !device.has_f64 {
            let reason =
                format!("has no 64-bit floats, which this filter needs for {}", step.input);
            return Err(device.refusal(&reason));
        }
        Ok(method)
    }

    /// The row and plane pitch of the scratch, in elements, for outputs of at most this extent.
    pub fn pitches(&self, outputs: Extent) -> [usize; 2] {
        let width = outputs[X] + self.window[X] - 1;
        // Only long rows are padded to a cache line: on short ones the padding would waste too
        // much.
        let row = width.next_multiple_of(if width < 128 { 4 } else { 32 });
        [row, row * (outputs[Y] + self.window[Y] - 1)]
    }

    /// The range of a launch for a block with these maps, or `None` if the block skips the launch.
    pub fn range(
        &self,
        launch: &Launch,
        maps: [&AxisMap; 3],
        is_first_block: bool,
    ) -> Option<Extent> {
        match self.fft.filter(|_| launch.kernel != "find_nans") {
            Some(_) => fft::range(launch, maps, is_first_block),
            None => Some(maps.map(|map| map.output_length)),
        }
    }

    /// The memory that the step keeps from block to block, in place of the last scratch buffer.
    pub fn kept_bytes(&self) -> Option<usize> {
        self.fft.as_ref().map(FftMemory::kept_bytes)
    }

    pub fn scratch_bytes(&self, outputs: Extent, tiles: [usize; 2]) -> [usize; 4] {
        if let Some(fft) = self.fft {
            return fft.scratch_bytes(tiles, outputs[Z]);
        }
        // Leave room for work items that read past the last row and column; they discard those
        // values.
        let [row, plane] = self.pitches(outputs);
        let elements = plane * (outputs[Z] + self.scratch.extra_planes)
            + stencil::MOST_LAST_OUTPUTS * row
            + 64;
        let buffer_bytes = elements * self.source.work.bytes();
        let mut bytes = self.scratch.used.map(|is_used| if is_used { buffer_bytes } else { 0 });
        if let Some(bricks) = self.scratch.bricks {
            [bytes[SECOND_VALUES], bytes[SECOND_VALIDITY]] = bricks.scratch_bytes(outputs);
        }
        bytes
    }
}
