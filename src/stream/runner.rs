//! Gives each task to the devices that the user asked for, or to the one that should finish first.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{
    Ports, Resources, Task,
    assignment::Assignment,
    devices::{faster_device, named_devices},
    host,
    record::{Observer, Outcome, Schedule},
};
use crate::{
    backend::{
        choice::Device,
        cpu::{CpuBackend, Level},
        engine::Backend,
        opencl::{DeviceInfo, InputMemory, OpenClBackend, OpenDevice},
    },
    error::{Error, Result},
    plan::{Cut, Demands, Request},
    volume::Z,
};

/// Built without optimisation, as a dependent crate's tests are, the inlined kernels have frames of
/// several megabytes. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 32 << 20;

/// Keeps threads from one run to the next.
pub struct Runner {
    resources: Resources,
    tasks: usize,
    at_once: usize,
    memory: usize,
    /// Two pools, so that a thread that waits for a disk or a pipe never holds up a filter.
    filters: ThreadPool,
    codecs: ThreadPool,
    /// The devices that were opened, or why they could not be.
    opened: Mutex<HashMap<usize, Result<Arc<OpenDevice>, String>>>,
}

impl Runner {
    /// A runner for `tasks` similar tasks, of which `at_once` may run together and share the budgets.
    pub fn new(resources: Resources, tasks: usize, at_once: usize) -> Result<Self> {
        let Resources { threads, memory, device_memory, slab_depth, .. } = resources;
        if [threads, memory, device_memory, slab_depth].contains(&Some(0)) {
            return Err(Error::Usage(
                "threads, memory budgets and the slab depth must be at least 1".into(),
            ));
        }
        // Thousands of idle threads take longer to find one another than any job does.
        const MOST_THREADS: usize = 256;
        let cores = host::default_threads();
        let threads = threads.unwrap_or(cores).min(cores.max(MOST_THREADS));
        let pool = |count: usize| {
            let built = ThreadPoolBuilder::new().num_threads(count).stack_size(STACK_BYTES).build();
            built.map_err(|cause| {
                Error::Usage(format!("cannot start {threads} threads ({cause}); lower --threads"))
            })
        };
        let memory = memory.unwrap_or_else(host::default_memory) / at_once;
        // A reader that waits for a pipe must leave a thread to the writer.
        let (filters, codecs) = (pool(threads)?, pool(threads.max(2))?);
        Ok(Self { resources, tasks, at_once, memory, filters, codecs, opened: Mutex::default() })
    }

    /// Runs `work` so that rayon calls in it keep to the thread budget.
    pub fn within_thread_budget<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        self.codecs.install(work)
    }

    /// What `run` would do.
    pub fn schedule(&self, task: &Task) -> Result<Schedule> {
        self.assign(task, |assignment| Ok(assignment.schedule(task)))
    }

    /// Filters the task's planes, then finishes the source, the mask and the sink.
    pub fn run(&self, task: &Task, ports: Ports, observer: &dyn Observer) -> Result<Outcome> {
        self.assign(task, |assignment| assignment.run(task, ports, &self.codecs, observer))
    }

    fn assign<R>(&self, task: &Task, then: impl FnOnce(&Assignment) -> Result<R>) -> Result<R> {
        let Task { program, extent, .. } = *task;
        let request = Request {
            program,
            extent,
            planes: task.planes.len(),
            memory: self.memory,
            slab_depth: self.resources.slab_depth,
            spare: None,
        };
        let is_auto = self.resources.device == Device::Auto;
        let native = self.native(&request);
        let chosen = match &native {
            _ if !is_auto => named_devices(&self.resources.device)?,
            Ok((cpu, _)) => {
                faster_device(task, self.tasks, cpu, self.filters.current_num_threads())
                    .into_iter()
                    .collect()
            }
            Err(_) => Vec::new(),
        };

        let (filters, mut notes) = (&self.filters, Vec::new());
        // Samples that pass unchanged have no business on a device.
        if !chosen.is_empty() && !program.steps.is_empty() {
            let spare = native.as_ref().ok().filter(|_| is_auto).map(|(cpu, _)| cpu);
            let request = Request { spare: spare.map(|cpu| cpu as &dyn Demands), ..request };
            match self.on_devices(chosen, &request) {
                Ok((devices, cut)) => {
                    let backends = devices.iter().map(|device| device as &dyn Backend).collect();
                    let spare = spare.map(|cpu| cpu as &dyn Backend);
                    return then(&Assignment { backends, spare, filters, cut, notes });
                }
                Err(error) if is_auto => notes.push(format!("the GPU was not used: {error}")),
                Err(error) => return Err(error),
            }
        }
        let (cpu, cut) = native?;
        then(&Assignment { backends: vec![&cpu], spare: None, filters, cut, notes })
    }

    /// The fastest form of the native back end that keeps the memory budget.
    fn native<'a>(&'a self, request: &Request<'a>) -> Result<(CpuBackend<'a>, Cut)> {
        // Thinner slabs leave vector lanes empty, which costs more than a few threads do.
        const USEFUL_DEPTH: usize = 8;
        let useful = request.slab_depth.unwrap_or(usize::MAX).min(USEFUL_DEPTH).min(request.planes);
        let variants =
            || CpuBackend::variants(request.program, request.extent, &self.filters, Level::best());
        let attempts = || variants().map(|cpu| request.cut(&[&cpu]).map(|cut| (cpu, cut)));
        let deep_enough = attempts().flatten().find(|(_, cut)| cut.slab.block[Z] >= useful);
        deep_enough
            .or_else(|| attempts().flatten().next())
            .map_or_else(|| attempts().last().expect("there are variants"), Ok)
    }

    fn on_devices<'a>(
        &self,
        chosen: Vec<DeviceInfo>,
        request: &Request<'a>,
    ) -> Result<(Vec<OpenClBackend<'a>>, Cut)> {
        let input = input_memory()?;
        let prepare = |info: DeviceInfo| {
            // A display, or another program, may have part of the memory.
            let memory = self.resources.device_memory.unwrap_or(info.memory / 2) / self.at_once;
            OpenClBackend::new(self.open(info)?, request.program, request.extent, memory, input)
                .map(|device| device.with_more_staging(self.resources.extra_staging))
        };
        let devices = chosen.into_iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let cut = request
            .cut(&devices.iter().map(|device| device as &dyn Demands).collect::<Vec<_>>())?;
        Ok((devices, cut))
    }

    fn open(&self, info: DeviceInfo) -> Result<Arc<OpenDevice>> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let attempt = opened.entry(info.index).or_insert_with(|| {
            let label = info.label();
            OpenDevice::shared(info).map_err(|error| format!("{label}: {error}"))
        });
        attempt.clone().map_err(Error::Device)
    }
}

fn input_memory() -> Result<InputMemory> {
    match std::env::var("VOLFILTER_OPENCL_INPUT").as_deref() {
        Ok("image") => Ok(InputMemory::Image),
        Ok("buffer" | "") | Err(_) => Ok(InputMemory::Buffer),
        Ok(other) => {
            Err(Error::Usage(format!("VOLFILTER_OPENCL_INPUT is {other:?}; use image or buffer")))
        }
    }
}
