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
use super::device::{DeviceInfo, OpenDevice};
use crate::{
    backend::fft::convolution,
    error::{Error, Result},
    graph::step::{Step, Work},
    plan::{AxisMap, spans},
    volume::{Extent, Number, SampleType, X, Y, Z, voxel_count},
};

/// One kernel over a step's whole output.
#[derive(Clone, Copy)]
pub struct Launch {
    pub kernel: &'static str,

    /// How far the kernel's range exceeds the output.
    beyond_output: Extent,
    /// The part of that range that one group covers.
    tile: Extent,
    group: Extent,
    /// Roughly the operations for one voxel.
    cost: usize,
}

impl Launch {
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
        Self {
            kernel,
            beyond_output,
            tile: std::array::from_fn(|axis| group[axis] * per_item[axis]),
            group,
            cost,
        }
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
        let [xs, ys, zs] = groups.map(|count| {
            let taken = allowed.clamp(1, count.min(MOST_GROUPS_ON_AN_AXIS));
            allowed /= taken;
            spans(0..count, taken)
        });
        let rows = zs.flat_map(move |z| ys.clone().map(move |y| (y, z.clone())));
        rows.flat_map(move |(y, z)| xs.clone().map(move |x| [x, y.clone(), z.clone()])).map(
            move |part| {
                let in_items =
                    |groups: Extent| std::array::from_fn(|axis| groups[axis] * self.group[axis]);
                [
                    in_items(part.each_ref().map(|range| range.start)),
                    in_items(part.map(|range| range.len())),
                    self.group,
                ]
            },
        )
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

fn too_small(device: &DeviceInfo) -> Error {
    Error::Device(format!("{} is too small for this filter; use --device cpu", device.label()))
}

/// The scratch buffers of a step: the values and validity after the first pass, then the second.
#[derive(Clone, Copy, Default)]
struct Scratch {
    used: [bool; 4],
    element_bytes: usize,
    /// How many more planes than the output the first pass leaves.
    extra_planes: usize,
    /// A sweep sorts in the buffers of the second pass.
    bricks: Option<Bricks>,
}

/// Roughly what a method takes on an H100.
#[derive(Clone, Copy)]
pub struct Cost {
    /// For each output.
    pub nanoseconds: f64,
    /// For a driver that has not cached it.
    pub build_seconds: f64,
}

/// An `OpenClMethod` under construction.
struct Draft {
    cost: Cost,
    name: &'static str,
    source: KernelSource,
    work: SampleType,
    table: Vec<u32>,
    launches: Vec<Launch>,
    scratch: Scratch,
    fft: Option<FftMemory>,
}

impl Draft {
    fn new(name: &'static str, source: KernelSource) -> Self {
        let scratch = Scratch::default();
        Self {
            name,
            source,
            // As for a step that only moves its voxels.
            cost: Cost { nanoseconds: 0.004, build_seconds: 0.2 },
            work: SampleType::U32,
            table: Vec::new(),
            launches: Vec::new(),
            scratch,
            fft: None,
        }
    }

    /// Appends numbers of type `work` to the table, and defines `name` as their index in that type.
    fn push_numbers(&mut self, name: &str, numbers: &[f64]) {
        let work = self.work;
        self.table.resize(self.table.len().next_multiple_of(2), 0);
        let start = self.table.len() * size_of::<u32>() / work.bytes();
        self.source.define(name, start);
        self.table.resize(((start + numbers.len()) * work.bytes()).div_ceil(size_of::<u32>()), 0);
        for (index, &number) in numbers.iter().enumerate() {
            work.store(
                bytemuck::cast_slice_mut(&mut self.table),
                start + index,
                work.encode(Number::Float(number)).0,
            );
        }
    }
}

/// How a device computes one step: the program's source, its table of constants, and its launches.
pub struct OpenClMethod {
    pub name: &'static str,
    pub source: String,
    pub reads_image: bool,
    pub cost: Cost,
    pub launches: Vec<Launch>,
    window: Extent,
    table: Vec<u32>,
    scratch: Scratch,
    fft: Option<FftMemory>,
}

impl OpenClMethod {
    /// Chooses and builds a method. A built kernel may allow smaller groups than its device does,
    /// or take more local memory than it declares; then a smaller one is tried.
    pub fn fitted(step: &Step, device: &OpenDevice, reads_image: bool) -> Result<Self> {
        let mut limits = device.info.clone();
        loop {
            let method = Self::choose(step, &limits, reads_image)?;
            let program = device.program(&method.source, reads_image)?;
            let (items, bytes) = (group_size(&limits), local_bytes(&limits));
            let mut fits = true;
            for launch in &method.launches {
                let (most_items, taken) = device.kernel_limits(&program.kernel(launch.kernel)?)?;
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
                return Err(too_small(&limits));
            }
        }
    }

    pub fn choose(step: &Step, device: &DeviceInfo, reads_image: bool) -> Result<Self> {
        let source = |real| KernelSource::new(step, reads_image, real);
        let mut draft = match &step.work {
            Work::Select(selection) => {
                let compares_floats = selection.outliers.is_some() || selection.averages_middle();
                let real = (compares_floats && step.output.is_float()).then_some(step.output);
                selection::draft(step, selection, device, source(real))?
            }
            Work::Extreme { stencil, .. } => stencil::draft(step, stencil, device, source(None)),
            Work::Sum { stencil, .. } => {
                let source = || source(Some(step.input.working_float()));
                let direct = stencil::cost(step, stencil).nanoseconds;
                convolution(step)
                    .filter(|&(_, tiling)| fft::cost(step, tiling).nanoseconds < direct)
                    .and_then(|convolution| fft::draft(step, convolution, device, source()))
                    .unwrap_or_else(|| stencil::draft(step, stencil, device, source()))
            }
            Work::Mode(footprint) => mode::draft(step, footprint, device, source(None)),
            Work::Adaptive(mean) => {
                adaptive::draft(step, mean, device, source(Some(step.input.working_float())))
                    .ok_or_else(|| too_small(device))?
            }
            Work::Pointwise { expression, float } => {
                pointwise::draft(step, (expression, *float), device, source)
            }
        };
        if draft.source.uses_f64 && !device.has_f64 {
            return Err(Error::Device(format!(
                "{} has no 64-bit floats, which this filter needs for {}; use --device cpu",
                device.label(),
                step.input
            )));
        }
        if step.refuses_nan() {
            draft.launches.insert(
                0,
                Launch::plain("find_nans", device, [1; 3], step.size.map(|width| width - 1), 20),
            );
        }
        let Draft { name, cost, source, work, table, launches, scratch, fft } = draft;
        Ok(Self {
            name,
            cost,
            source: source.text(work),
            reads_image,
            launches,
            window: step.size,
            table,
            scratch,
            fft,
        })
    }

    /// The row and plane pitch of the scratch, in elements, for outputs of at most this extent.
    pub fn pitches(&self, outputs: Extent) -> [usize; 2] {
        let width = outputs[X] + self.window[X] - 1;
        // Only long rows are padded to a cache line: on short ones the padding would waste too
        // much.
        let row = width.next_multiple_of(if width < 128 { 4 } else { 32 });
        [row, row * (outputs[Y] + self.window[Y] - 1)]
    }

    /// What a launch covers of a block with these maps, if anything.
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
        let Scratch { used, element_bytes, bricks, .. } = self.scratch;
        let [a, b, c, d] = used.map(|used| if used { elements * element_bytes } else { 0 });
        let [c, d] = bricks.map_or([c, d], |bricks| bricks.scratch_bytes(outputs));
        [a, b, c, d]
    }

    pub fn table_bytes(&self) -> usize {
        self.table.len() * size_of::<u32>()
    }

    pub fn table(&self) -> &[u32] {
        &self.table
    }
}
