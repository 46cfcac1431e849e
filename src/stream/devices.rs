//! Finds the devices that the user named, or the GPU that should finish before the CPU.

use super::Task;
use crate::{
    backend::{
        choice::Device,
        cpu::CpuBackend,
        opencl::{self, DeviceInfo, OpenClMethod, OpenDevice},
    },
    error::{Error, Result},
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
/// could win.
pub fn faster_device(
    task: &Task,
    tasks: usize,
    cpu: &CpuBackend,
    threads: usize,
) -> Option<DeviceInfo> {
    // What a GPU must still do: move the data, and copy it in and out of the page cache.
    const SECONDS_PER_BYTE: f64 = 0.15e-9;
    // Most machines run two threads on a core, and virtual machines do not report it. This was
    // measured on a Xeon with an H100.
    const CORES_PER_THREAD: f64 = 0.5;
    // What opening and closing a GPU costs a process, as on an H100.
    const STARTUP_SECONDS: f64 = 0.4;
    let voxels = (voxel_count(extent_of(&task.region)) * voxel_count(task.program.bin())) as f64
        * (task.volumes * tasks) as f64;
    let core_seconds = voxels * cpu.core_seconds_per_voxel();
    let input_bytes: usize = task.program.inputs.iter().map(|it| it.sample.bytes()).sum();
    let moving = voxels * (input_bytes + task.program.output().bytes()) as f64 * SECONDS_PER_BYTE;
    let cores = (CORES_PER_THREAD * threads as f64).max(1.0);
    let on_cpu = ((core_seconds + moving) / cores).max(moving);
    let given = std::env::var("VOLFILTER_GPU_STARTUP").ok().and_then(|it| it.parse().ok());
    let startup: f64 = given.unwrap_or(STARTUP_SECONDS);
    if on_cpu <= startup + moving {
        return None;
    }
    // Loading the drivers is about half of the start, and is spent either way from here on.
    let gpu =
        opencl::devices().into_iter().filter(DeviceInfo::is_gpu).max_by_key(DeviceInfo::merit)?;
    let (mut kernels, mut building) = (0.0, 0.0);
    let originals = task.program.originals();
    for (index, step) in task.program.steps.iter().enumerate() {
        // A device that cannot take a step is still tried, so that a note says why.
        let Ok(method) = OpenClMethod::choose(step, &gpu, false) else { continue };
        kernels += voxels * method.cost.nanoseconds * 1e-9 / gpu.speed();
        // We cannot ask which kernels the driver has cached. A start-up time that the user gives
        // includes building them.
        if given.is_none()
            && originals[index] == index
            && !OpenDevice::has_built(&gpu, &method.source())
        {
            building += method.cost.build_seconds;
        }
    }
    (startup / 2.0 + building + moving.max(kernels) < on_cpu).then_some(gpu)
}
