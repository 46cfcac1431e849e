//! Finds the devices that the user named, or the GPU that should finish before the CPU.

use super::{
    Task,
    history::{History, kernel_number},
};
use crate::{
    backend::{
        choice::Device,
        cpu::CpuBackend,
        opencl::{self, DeviceInfo, OpenClMethod, OpenDevice},
    },
    error::{Error, Result},
    graph::step::Step,
    message::{JobOption, Piece, message},
    volume::{extent_of, voxel_count},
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

/// Returns a GPU if it should finish before the CPU. The drivers are not even loaded unless a GPU
/// could win. `will_run` says that the task is not only planned, so it counts in the history.
pub fn faster_device(
    task: &Task,
    tasks: usize,
    cpu: &CpuBackend,
    threads: usize,
    will_run: bool,
) -> Option<DeviceInfo> {
    // What a GPU must still do: move the data, and copy it in and out of the page cache.
    const SECONDS_PER_BYTE: f64 = 0.15e-9;
    // Most machines run two threads on a core, and virtual machines do not report it. This was
    // measured on a Xeon with an H100.
    const CORES_PER_THREAD: f64 = 0.5;
    // What opening and closing a GPU costs a process, as on an H100.
    const STARTUP_SECONDS: f64 = 0.4;
    // What each task costs on an open GPU, for its buffers and the check.
    const TASK_SECONDS: f64 = 0.005;
    let voxels = (voxel_count(extent_of(&task.region)) * voxel_count(task.program.bin())) as f64
        * (task.volumes * tasks) as f64;
    let core_seconds = voxels * cpu.core_seconds_per_voxel();
    let input_bytes: usize = task.program.inputs.iter().map(|it| it.sample.bytes()).sum();
    let moving = voxels * (input_bytes + task.program.output().bytes()) as f64 * SECONDS_PER_BYTE;
    let cores = (CORES_PER_THREAD * threads as f64).max(1.0);
    let on_cpu = ((core_seconds + moving) / cores).max(moving);
    let given = std::env::var("VOLFILTER_GPU_STARTUP").ok().and_then(|it| it.parse().ok());

    // Where devices round differently, the same job must always get the same device. Such a job
    // ignores the history, and counts on the driver's cache.
    let learns = given.is_none() && task.program.steps.iter().all(Step::is_same_on_all_devices);
    let mut history = History::of_process();
    let credit = if learns { history.forgone_seconds } else { 0.0 };
    let is_open = learns && OpenDevice::has_gpu();
    let startup: f64 = given.unwrap_or(if is_open { 0.0 } else { STARTUP_SECONDS });
    let per_task = if given.is_some() { 0.0 } else { TASK_SECONDS };
    let saving = |kernels: f64| on_cpu - moving.max(kernels) - per_task;
    let pays = |kernels, cost: f64| saving(kernels) > (cost - credit).max(0.0);
    let forgone = |kernels| match learns && will_run && tasks == 1 {
        true => saving(kernels).max(0.0),
        false => 0.0,
    };
    if !pays(0.0, startup) {
        history.forgone_seconds += forgone(0.0);
        return None;
    }

    let gpu =
        opencl::devices().into_iter().filter(DeviceInfo::is_gpu).max_by_key(DeviceInfo::merit)?;
    let (mut kernels, mut building, mut unbuilt) = (0.0, 0.0, Vec::new());
    for step in &task.program.steps {
        // A device that cannot take a step is still tried, so that a note says why.
        let Ok(method) = OpenClMethod::choose(step, &gpu, false) else { continue };
        kernels += voxels * method.cost.nanoseconds * 1e-9 / gpu.speed();
        let source = learns.then(|| method.source()).filter(|it| !OpenDevice::has_built(&gpu, it));
        let number = source.map(|source| kernel_number(&gpu, &source));
        if let Some(number) = number.filter(|&it| !unbuilt.contains(&it) && !history.was_wanted(it))
        {
            building += method.cost.build_seconds;
            unbuilt.push(number);
        }
    }
    // Loading the drivers is about half of the start, and is spent either way.
    let wins = pays(kernels, startup / 2.0 + building);
    if will_run && pays(kernels, startup / 2.0) {
        unbuilt.into_iter().for_each(|number| history.mark(number));
    }
    if !wins {
        history.forgone_seconds += forgone(kernels);
    } else if will_run && learns {
        history.forgone_seconds = (credit - startup - building).max(0.0);
    }
    wins.then_some(gpu)
}
