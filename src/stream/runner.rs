//! Gives each task to the devices that the user asked for, or to the one that should finish first.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, RwLock},
};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{
    Resources, SourcesAndSink, Task,
    devices::{faster_device, named_devices},
    flow::Assignment,
    host,
    record::{Observer, Outcome, Schedule},
};
use crate::{
    backend::{
        choice::Device,
        cpu::{CpuBackend, InstructionSet},
        engine::Backend,
        opencl::{DeviceInfo, InputMemory, OpenClBackend, OpenDevice},
    },
    error::{Error, Result},
    graph::program::Program,
    plan::{Cut, Demands, Planner},
    text::byte_size,
    volume::{Sink, extent_of},
};

/// Built without optimisation, as a dependent crate's tests are, the inlined kernels have frames of
/// several megabytes. Pages that are never touched cost nothing.
pub(super) const STACK_BYTES: usize = 32 << 20;

/// What the readers and writers of one task may hold beside its slabs.
const FILE_BUFFER_BYTES: usize = 24 << 20;

/// Keeps threads and devices from one job to the next, which saves their start.
///
/// Several threads may use one runner at once. Each job then has the whole budget.
pub struct Runner {
    resources: Resources,
    tasks: usize,
    at_once: usize,
    memory: usize,
    /// Shared by the tasks that are running, or held by one that needs the whole budget.
    turn: RwLock<()>,
    /// Two pools, so that a thread that waits for a disk or a pipe never holds up a filter.
    filters: ThreadPool,
    codecs: ThreadPool,
    /// The devices that were opened, or why they could not be.
    opened: Mutex<HashMap<usize, Result<Arc<OpenDevice>, String>>>,
}

impl Runner {
    /// A runner for `tasks` similar tasks, of which `at_once` may run together and share the
    /// budgets.
    pub(crate) fn for_tasks(resources: Resources, tasks: usize, at_once: usize) -> Result<Self> {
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
        host::limit_arenas();
        let memory = memory.unwrap_or_else(|| host::default_memory(threads));
        // A reader that waits for a pipe must leave a thread to the writer.
        let (filters, codecs) = (pool(threads)?, pool(threads.max(2))?);
        Ok(Self {
            resources,
            tasks,
            at_once,
            memory,
            turn: RwLock::default(),
            filters,
            codecs,
            opened: Mutex::default(),
        })
    }

    /// Runs `work` so that rayon calls in it keep to the thread budget.
    pub(crate) fn within_thread_budget<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        self.codecs.install(work)
    }

    /// The budget of each task that runs beside others.
    pub(crate) fn memory_per_task(&self) -> usize {
        self.memory.saturating_sub(FILE_BUFFER_BYTES * (self.at_once - 1)) / self.at_once
    }

    /// What is left of a task's budget beside temporary volumes and a sink.
    pub(crate) fn memory_beside(&self, temporaries: usize, sink: &dyn Sink) -> Result<usize> {
        let least = sink.least_memory();
        if least > self.memory - self.memory / 4 {
            return Err(Error::Usage(format!(
                "the budget is {}, too small for the output's chunks; lower --chunks, or raise \
                 --memory to {}M",
                byte_size(self.memory),
                least.div_ceil(3 << 18)
            )));
        }
        Ok(self.memory_per_task().saturating_sub(temporaries + least))
    }

    /// The CPU as a schedule names it.
    pub(crate) fn cpu_name(&self) -> String {
        let program = Program { inputs: Vec::new(), steps: Vec::new() };
        let fastest = CpuBackend::variants(&program, &self.filters, InstructionSet::best()).next();
        fastest.expect("it has a form").name()
    }

    /// The threads that read and write, and that run global operations.
    pub(crate) fn threads(&self) -> &ThreadPool {
        &self.codecs
    }

    /// What `stream` would do.
    pub(crate) fn schedule(&self, task: &Task) -> Result<Schedule> {
        self.assign(task, 0, |assignment, task| Ok(assignment.schedule(task)))
    }

    /// Filters the task's region of the sources into the sink.
    pub(crate) fn stream(
        &self,
        task: &Task,
        ports: SourcesAndSink,
        observer: &dyn Observer,
    ) -> Result<Outcome> {
        let reserved = ports.sink.least_memory();
        self.memory_beside(0, ports.sink)?;
        self.assign(task, reserved, |assignment, task| {
            assignment.run(task, ports, &self.codecs, observer)
        })
    }

    /// The direct sum stands in for the FFT only where a tile does not fit, as it rounds otherwise.
    fn assign<R>(
        &self,
        task: &Task,
        reserved: usize,
        then: impl FnOnce(&Assignment, &Task) -> Result<R>,
    ) -> Result<R> {
        let mut then = Some(then);
        let mut attempt = |task: &Task| {
            let mut is_planned = false;
            let result = self.assign_as_is(task, reserved, |assignment| {
                is_planned = true;
                then.take().expect("called once")(assignment, task)
            });
            (result, is_planned)
        };
        let (mut result, mut is_planned) = attempt(task);
        if !is_planned && task.program.has_tiles() {
            // If this fails too, the advice for the FFT stands, since the direct sum is slow.
            let direct = attempt(&Task { program: &task.program.without_tiles(), ..task.clone() });
            if direct.1 {
                (result, is_planned) = direct;
            }
        }
        match result {
            Err(Error::Usage(advice)) if !is_planned && reserved > 0 => Err(Error::Usage(format!(
                "{advice}, and by {}M more for the output's chunks",
                reserved.div_ceil(1 << 20)
            ))),
            other => other,
        }
    }

    fn assign_as_is<R>(
        &self,
        task: &Task,
        reserved: usize,
        then: impl FnOnce(&Assignment) -> Result<R>,
    ) -> Result<R> {
        let Task { program, has_chunks, .. } = *task;
        let (output, slab_depth) = (extent_of(&task.region), self.resources.slab_depth);
        let reserved = reserved + task.reserved_bytes;
        let memory = self.memory_per_task().saturating_sub(reserved);
        let mut planner = Planner {
            program,
            output,
            volumes: task.volumes,
            memory,
            has_chunks,
            slab_depth,
            spare: None,
        };
        let mut native = self.native(&planner);
        // A task that its share of the budget would slow down waits until it can run alone.
        let is_alone =
            self.at_once > 1 && !native.as_ref().is_ok_and(|(_, cut)| cut.slowdown == 1.0);
        let _turn = (is_alone.then(|| self.turn.write()), (!is_alone).then(|| self.turn.read()));
        if is_alone {
            planner.memory = self.memory.saturating_sub(reserved);
            native = self.native(&planner);
        }
        let sharers = if is_alone { 1 } else { self.at_once };

        let is_auto = self.resources.device == Device::Auto;
        let chosen = match &native {
            _ if !is_auto => named_devices(&self.resources.device)?,
            Ok((cpu, _)) => faster_device(
                task,
                self.tasks * task.passes,
                cpu,
                self.filters.current_num_threads(),
            )
            .into_iter()
            .collect(),
            Err(_) => Vec::new(),
        };

        let (filters, mut notes) = (&self.filters, Vec::new());
        // Samples that pass unchanged have no business on a device.
        if !chosen.is_empty() && !program.steps.is_empty() {
            let spare = native.as_ref().ok().filter(|_| is_auto).map(|(cpu, _)| cpu);
            let planner = Planner { spare: spare.map(|cpu| cpu as &dyn Demands), ..planner };
            match self.on_devices(chosen, &planner, sharers, task.extra_staging) {
                Ok((devices, cut)) => {
                    let backends = devices.iter().map(|device| device as &dyn Backend).collect();
                    let spare = spare.map(|cpu| cpu as &dyn Backend);
                    return then(&Assignment { backends, spare, cpu: None, filters, cut, notes });
                }
                Err(error) if is_auto => notes.push(format!("the GPU was not used: {error}")),
                Err(error) => return Err(error),
            }
        }
        let (cpu, cut) = native?;
        then(&Assignment {
            backends: vec![&cpu],
            spare: None,
            cpu: Some(&cpu),
            filters,
            cut,
            notes,
        })
    }

    /// The fastest form of the native back end that keeps the memory budget.
    fn native<'a>(&'a self, planner: &Planner<'a>) -> Result<(CpuBackend<'a>, Cut)> {
        let mut best: Result<(CpuBackend, Cut)> = Err(Error::Interrupted);
        let seconds = |(cpu, cut): &(CpuBackend, Cut)| cpu.seconds_per_voxel() * cut.slowdown;
        for cpu in CpuBackend::variants(planner.program, &self.filters, InstructionSet::best()) {
            // The budget did not slow the best so far, or this one cannot win even unslowed.
            if best.as_ref().is_ok_and(|best| {
                best.1.slowdown == 1.0 || seconds(best) <= cpu.seconds_per_voxel()
            }) {
                continue;
            }
            best = match (best, planner.cut(&[&cpu]).map(|cut| (cpu, cut))) {
                (Ok(best), Ok(next)) if seconds(&next) < seconds(&best) => Ok(next),
                (Ok(best), _) => Ok(best),
                // The advice for the fastest form stands.
                (Err(first @ Error::Usage(_)), Err(_)) => Err(first),
                (Err(_), next) => next,
            };
        }
        best
    }

    fn on_devices<'a>(
        &self,
        chosen: Vec<DeviceInfo>,
        planner: &Planner<'a>,
        sharers: usize,
        extra_staging: usize,
    ) -> Result<(Vec<OpenClBackend<'a>>, Cut)> {
        let input = input_memory()?;
        let prepare = |info: DeviceInfo| {
            // A display, or another program, may have part of the memory.
            let memory = self.resources.device_memory.unwrap_or(info.memory / 2) / sharers;
            OpenClBackend::new(self.open(info)?, planner.program, memory, input)
                .map(|device| device.with_more_staging(extra_staging))
        };
        let devices = chosen.into_iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let cut = planner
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
