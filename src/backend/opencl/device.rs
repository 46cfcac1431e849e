//! Finds the OpenCL devices, reads their limits, and caches the programs built for an open one.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use opencl3::{
    device::{
        CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU,
        CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT,
    },
    platform::{Platform, get_platforms},
};
use serde::Serialize;

use super::{
    api::{Context, DeviceId, Program, Queue},
    method::OpenClMethod,
    pinned::Mapping,
};
use crate::{
    error::{Error, Result},
    graph::step::Step,
    message::{JobOption, message},
    volume::Extent,
};

/// An OpenCL device and the limits that the planner keeps.
#[derive(Clone, Debug, Serialize)]
pub struct DeviceInfo {
    /// The N of `opencl:N`.
    pub index: usize,
    pub name: String,
    pub platform: String,
    pub driver: String,
    /// `gpu`, `integrated gpu`, `cpu` or `accelerator`.
    pub kind: &'static str,
    pub compute_units: usize,
    pub memory: usize,
    pub max_allocation: usize,
    pub max_image: Option<Extent>,
    pub max_group_size: usize,
    pub local_memory: usize,
    pub has_f64: bool,
    /// The most work items of a group along each axis.
    #[serde(skip)]
    pub(crate) max_items: Extent,
    /// The arithmetic lanes of all compute units.
    #[serde(skip)]
    lanes: usize,
    #[serde(skip)]
    megahertz: usize,
    #[serde(skip)]
    divides_exactly: bool,
    #[serde(skip)]
    pub(super) id: DeviceId,
}

/// The process that loaded the drivers.
static LOADED_BY: OnceLock<u32> = OnceLock::new();

/// Whether this process was forked after the drivers were loaded. The drivers would then hang or
/// crash.
pub fn is_lost_to_fork() -> bool {
    LOADED_BY.get().is_some_and(|loader| *loader != std::process::id())
}

/// Lists every usable OpenCL device. The list is empty where there is no runtime. The first call
/// loads the drivers.
pub fn devices() -> Vec<DeviceInfo> {
    static DEVICES: OnceLock<Vec<DeviceInfo>> = OnceLock::new();
    if *LOADED_BY.get_or_init(std::process::id) != std::process::id() {
        return Vec::new();
    }
    let find = || {
        let mut found = Vec::new();
        for platform in get_platforms().unwrap_or_default() {
            for id in platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default() {
                let info = DeviceInfo::query(found.len(), &platform, DeviceId::new(id));
                found.extend(info.ok().flatten());
            }
        }
        found
    };
    DEVICES.get_or_init(find).clone()
}

/// Whether a text such as `OpenCL 1.1 Mesa` or `OpenCL C 1.2` names a version before 1.2.
fn predates_1_2(version: &str) -> bool {
    let number = version.split(' ').find(|word| word.contains('.'));
    matches!(number, Some("1.0" | "1.1"))
}

/// The arithmetic lanes of a compute unit, estimated by vendor, as OpenCL does not report them.
fn lanes_per_unit(vendor: u32) -> usize {
    const NVIDIA: u32 = 0x10de;
    const APPLE: u32 = 0x102_7f00;
    const AMD: u32 = 0x1002;
    const INTEL: u32 = 0x8086;
    match vendor {
        NVIDIA | APPLE => 128,
        AMD => 64,
        INTEL => 8,
        _ => 32,
    }
}

impl DeviceInfo {
    fn query(index: usize, platform: &Platform, id: DeviceId) -> opencl3::Result<Option<Self>> {
        if !id.available()?
            || !id.compiler_available()?
            || predates_1_2(&id.version()?)
            || predates_1_2(&id.opencl_c_version()?)
            || id.endian_little()? != cfg!(target_endian = "little")
        {
            return Ok(None);
        }
        let size = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        let kind = match id.dev_type()? {
            bits if bits & CL_DEVICE_TYPE_GPU != 0 && id.host_unified_memory().unwrap_or(false) => {
                "integrated gpu"
            }
            bits if bits & CL_DEVICE_TYPE_GPU != 0 => "gpu",
            bits if bits & CL_DEVICE_TYPE_CPU != 0 => "cpu",
            _ => "accelerator",
        };
        let max_image = match id.image_support()? {
            true => {
                Some([id.image3d_max_width()?, id.image3d_max_height()?, id.image3d_max_depth()?])
            }
            false => None,
        };
        let items = id.max_work_item_sizes()?;
        let max_items = std::array::from_fn(|axis| items.get(axis).copied().unwrap_or(1));
        let compute_units = id.max_compute_units()? as usize;
        Ok(Some(Self {
            index,
            name: id.name()?.trim().into(),
            platform: platform.name()?.trim().into(),
            driver: id.driver_version()?,
            kind,
            compute_units,
            lanes: compute_units * lanes_per_unit(id.vendor_id()?),
            megahertz: id.max_clock_frequency()? as usize,
            max_items,
            memory: size(id.global_mem_size()?),
            max_allocation: size(id.max_mem_alloc_size()?),
            max_image: max_image.filter(|extent| !extent.contains(&0)),
            max_group_size: id.max_work_group_size()?.min(max_items[0]),
            local_memory: size(id.local_mem_size()?),
            has_f64: id.extensions()?.contains("cl_khr_fp64"),
            divides_exactly: id.single_fp_config()? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
            id,
        }))
    }

    pub fn is_gpu(&self) -> bool {
        self.kind.ends_with("gpu")
    }

    /// Roughly the device's speed as a fraction of an H100's. The methods' costs are measured on an
    /// H100.
    pub fn speed(&self) -> f64 {
        const LANES_OF_H100: f64 = 16896.0;
        self.lanes as f64 / LANES_OF_H100
    }

    /// The most work for one launch. It takes about 100 ms on the slowest devices of this kind.
    pub fn operations_per_launch(&self) -> usize {
        match self.is_gpu() {
            true => self.lanes.saturating_mul(48 << 20),
            false => self.compute_units.saturating_mul(1 << 30),
        }
    }

    /// Orders devices from worst to best. A discrete GPU beats an integrated one, and any GPU beats
    /// the other kinds.
    pub fn merit(&self) -> impl Ord + use<> {
        let speed = self.lanes.saturating_mul(self.megahertz.max(1));
        (self.kind == "gpu", self.is_gpu(), speed, std::cmp::Reverse(self.index))
    }

    pub fn label(&self) -> String {
        format!("opencl:{} ({})", self.index, self.name)
    }

    /// The error for a filter that this device cannot run. `reason` continues the device's label.
    pub(super) fn refusal(&self, reason: &str) -> Error {
        Error::device(message!(self.label(), " {reason}; use ", JobOption::Device.set_to("cpu")))
    }
}

/// A device with its context, which lasts as long as the process. Opening a context takes a tenth
/// of a second or more, and NVIDIA's driver may hang in closing a context that several threads have
/// used.
pub struct OpenDevice {
    pub info: DeviceInfo,
    programs: Mutex<HashMap<String, Arc<Program>>>,
    /// Pinned memory that no job uses at present.
    pub(super) kept: Mutex<Vec<Mapping>>,
    housekeeping: Mutex<Queue>,
    pub context: Context,
}

static OPEN: Mutex<Vec<Arc<OpenDevice>>> = Mutex::new(Vec::new());

impl OpenDevice {
    /// The GPUs that this process has open.
    pub fn gpus() -> Vec<Arc<Self>> {
        if is_lost_to_fork() {
            return Vec::new();
        }
        let open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.iter().filter(|device| device.info.is_gpu()).cloned().collect()
    }

    /// Whether this process has built the kernels of a step for a GPU already.
    pub fn has_built(step: &Step) -> bool {
        let is_in = |device: &Arc<Self>| {
            let method = OpenClMethod::choose(step, &device.info, false);
            let built = device.programs.lock().unwrap_or_else(PoisonError::into_inner);
            method.is_ok_and(|it| it.sources().all(|source| built.contains_key(&source)))
        };
        Self::gpus().iter().any(is_in)
    }

    pub fn shared(info: DeviceInfo) -> Result<Arc<Self>> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = open.iter().find(|device| device.info.index == info.index) {
            return Ok(Arc::clone(device));
        }
        Self::open(info).inspect(|device| open.push(Arc::clone(device)))
    }

    pub fn open(info: DeviceInfo) -> Result<Arc<Self>> {
        let context = Context::new(info.id)?;
        let housekeeping = Mutex::new(context.queue(info.id)?);
        Ok(Arc::new(Self {
            housekeeping,
            context,
            programs: Mutex::default(),
            kept: Mutex::default(),
            info,
        }))
    }

    #[cfg(test)]
    pub fn kept_bytes(&self) -> usize {
        self.kept.lock().unwrap().iter().map(|mapping| mapping.bytes).sum()
    }

    /// A separate queue for pinning and reserving memory, which must not wait behind transfers.
    pub fn housekeeping(&self) -> MutexGuard<'_, Queue> {
        self.housekeeping.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Builds a source once. Drivers keep their own caches between processes.
    pub fn program(&self, source: &str, reads_image: bool) -> Result<Arc<Program>> {
        const MOST_PROGRAMS: usize = 256;
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(program) = programs.get(source) {
            return Ok(Arc::clone(program));
        }
        let division =
            if self.info.divides_exactly { " -cl-fp32-correctly-rounded-divide-sqrt" } else { "" };
        // OpenCL C 1.2 is the default. Naming it makes PoCL 7 lose its image functions.
        let language = if reads_image { "" } else { " -cl-std=CL1.2" };
        let options = format!("{}{language}{division}", if cfg!(test) { "-Werror" } else { "-w" });
        let program = Arc::new(self.context.build(self.info.id, source, &options)?);
        if programs.len() == MOST_PROGRAMS {
            programs.clear();
        }
        programs.insert(source.into(), Arc::clone(&program));
        Ok(program)
    }
}
