//! Finds the devices that the user named, or the GPU that should finish before the CPU.

use super::{Task, history};
use crate::{
    backend::{
        choice::Device,
        cpu::CpuBackend,
        opencl::{self, DeviceInfo, OpenClMethod, OpenDevice},
    },
    error::{Error, Result},
    graph::{program::Program, step::Step},
    message::{JobOption, Piece, message},
    volume::{Z, extent_of, voxel_count},
};

/// The OpenCL devices that a name stands for. It is an error if they are not there.
pub fn named_devices(choice: &Device) -> Result<Vec<DeviceInfo>> {
    if matches!(choice, Device::Auto | Device::Cpu) {
        return Ok(Vec::new());
    }
    let all = opencl::devices();
    let missing = |what: &str| {
        let way_out = if opencl::is_lost_to_fork() {
            message!("OpenCL does not survive a fork, so spawn this process instead")
        } else if all.is_empty() {
            message!("install your GPU's OpenCL driver")
        } else {
            message!("see ", Piece::DeviceList)
        };
        let on_cpu = JobOption::Device.set_to("cpu");
        Error::device(message!("no {what} was found; ", way_out, ", or use ", on_cpu))
    };
    let gpus = all.iter().filter(|device| device.is_gpu()).cloned();
    let (what, found) = match choice {
        Device::OpenCl(numbers) if !numbers.is_empty() => {
            let missing = |number| missing(&format!("device opencl:{number}"));
            return numbers
                .iter()
                .map(|&it| all.get(it).cloned().ok_or_else(|| missing(it)))
                .collect();
        }
        Device::OpenCl(_) => {
            ("OpenCL device", Vec::from_iter(all.iter().cloned().max_by_key(DeviceInfo::merit)))
        }
        Device::All => ("GPU", gpus.collect()),
        _ => ("GPU", Vec::from_iter(gpus.max_by_key(DeviceInfo::merit))),
    };
    if found.is_empty() { Err(missing(what)) } else { Ok(found) }
}

/// What opening and closing a GPU costs a process, as on an H100.
const STARTUP_SECONDS: f64 = 0.4;
/// What building the kernels of a window costs, if the driver has not cached them. It is about
/// twice the true time, so that a first run leaves the CPU only for a clear gain.
const BUILD_SECONDS: f64 = 2.0;
/// What each task costs on an open GPU, for its buffers and the check.
const TASK_SECONDS: f64 = 0.005;

/// The times of a job that do not depend on which GPU there is.
struct Estimate {
    voxels: f64,
    /// What a GPU must still do: move the data, and copy it in and out of the page cache.
    moving: f64,
    /// What a GPU that is not open takes to pin the slabs' halos.
    pinning: f64,
    on_cpu: f64,
}

impl Estimate {
    fn new(task: &Task, tasks: usize, cpu: &CpuBackend, threads: usize) -> Self {
        const SECONDS_PER_BYTE: f64 = 0.15e-9;
        const PINNING_PER_BYTE: f64 = 0.7e-9;
        // Most machines run two threads on a core, and virtual machines do not report it. This was
        // measured on a Xeon with an H100.
        const CORES_PER_THREAD: f64 = 0.5;
        let program = task.program;
        let voxels = (voxel_count(extent_of(&task.region)) * voxel_count(program.bin())) as f64
            * (task.volumes * tasks) as f64;
        let input_bytes: usize = program.inputs.iter().map(|it| it.sample.bytes()).sum();
        let moving = voxels * (input_bytes + program.output().bytes()) as f64 * SECONDS_PER_BYTE;
        let cores = (CORES_PER_THREAD * threads as f64).max(1.0);
        let on_cpu = ((voxels * cpu.core_seconds_per_voxel() + moving) / cores).max(moving);
        // Three slabs go in and three come out. Each is as deep as its halo, which the inputs add.
        let [width, height, depth] = extent_of(&task.region);
        let halo_voxels = width * height * program.halo(Z).min(depth / 2);
        let pinned_bytes = 3 * halo_voxels * (2 * input_bytes + program.output().bytes());
        Self { voxels, moving, pinning: pinned_bytes as f64 * PINNING_PER_BYTE, on_cpu }
    }

    /// The seconds that a ready GPU saves, if it runs these methods at this speed.
    fn saving(&self, methods: &[OpenClMethod], speed: f64) -> f64 {
        let nanoseconds: f64 = methods.iter().map(|method| method.nanoseconds).sum();
        self.on_cpu - self.moving.max(self.voxels * nanoseconds * 1e-9 / speed)
    }
}

/// Returns a GPU if it should finish before the CPU. The drivers are not even loaded unless a GPU
/// could win. `will_run` says that the task is not only planned, so it counts in the history.
pub fn faster_device(
    task: &Task,
    tasks: usize,
    cpu: &CpuBackend,
    threads: usize,
    will_run: bool,
) -> Option<DeviceInfo> {
    let (estimate, steps) = (Estimate::new(task, tasks, cpu, threads), &task.program.steps);
    let given = std::env::var("VOLFILTER_GPU_STARTUP").ok().and_then(|it| it.parse().ok());
    // Where devices round differently, the same job must always get the same device. Such a job
    // ignores the history, and counts on the driver's cache.
    let learns = given.is_none() && steps.iter().all(Step::is_same_on_all_devices);
    let credit = if learns { history::forgone_seconds() } else { 0.0 };
    let is_open = learns && !OpenDevice::gpus().is_empty();
    let startup: f64 =
        given.unwrap_or(if is_open { 0.0 } else { STARTUP_SECONDS + estimate.pinning });
    let per_task = if given.is_some() { 0.0 } else { TASK_SECONDS };
    let pays = |saving: f64, cost: f64| saving > per_task + (cost - credit).max(0.0);
    let stay_on_cpu = |saving: f64| {
        if learns && will_run && tasks == 1 {
            history::forgo((saving - per_task).max(0.0));
        }
        None
    };
    let most_saved = estimate.saving(&[], 1.0);
    if !pays(most_saved, startup) {
        return stay_on_cpu(most_saved);
    }
    let builds = if learns { first_builds(task.program) } else { Vec::new() };
    let building = BUILD_SECONDS * builds.len() as f64;
    if will_run {
        builds.into_iter().for_each(history::mark);
    }
    if !pays(most_saved, startup + building) {
        return stay_on_cpu(most_saved);
    }

    let gpu =
        opencl::devices().into_iter().filter(DeviceInfo::is_gpu).max_by_key(DeviceInfo::merit)?;
    // A device that cannot take a step is still tried, so that a note says why.
    let methods = Vec::from_iter(steps.iter().flat_map(|it| OpenClMethod::choose(it, &gpu, false)));
    let saving = estimate.saving(&methods, gpu.speed());
    // Loading the drivers takes about half of a plain start, and is spent either way.
    let spent = given.unwrap_or(STARTUP_SECONDS) / 2.0;
    if !pays(saving, (startup - spent).max(0.0) + building) {
        return stay_on_cpu(saving);
    }
    if learns && will_run {
        history::forgo(-startup - building);
    }
    Some(gpu)
}

/// The numbers of the windows whose kernels no job has wanted before.
fn first_builds(program: &Program) -> Vec<u64> {
    let steps = program.steps.iter().zip(program.originals()).enumerate();
    let windows = steps.filter_map(|(index, (step, original))| (index == original).then_some(step));
    let unbuilt =
        windows.filter(|step| step.expression().is_none() && !OpenDevice::has_built(step));
    unbuilt.map(history::number_of).filter(|&number| !history::was_wanted(number)).collect()
}
