//! Gives each task to the devices that the user asked for, or to the one that should finish first.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{
    Hints, Resources, SourcesAndSink, Task,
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
    error::{Error, ErrorKind, Result},
    graph::program::Program,
    message::{JobOption, Message, message, usage},
    plan::{Cut, Demands, Planner},
    text::byte_size,
    volume::{Sink, extent_of},
};

/// The stack of each thread. When the inlined kernels are built without optimisation, as in a
/// dependent crate's tests, their frames take several megabytes. Pages that are never touched cost
/// nothing.
pub(super) const STACK_BYTES: usize = 32 << 20;

/// What the readers and writers of one task may hold beside its slabs.
const FILE_BUFFER_BYTES: usize = 24 << 20;

/// The most pinned memory that a device keeps from one task to the next.
const MOST_KEPT_BYTES: usize = 512 << 20;

/// Keeps threads and devices from one job to the next, which saves their start.
///
/// Several threads may use one runner at once. Each job then has the whole budget.
pub struct Runner {
    resources: Resources,
    tasks: usize,
    at_once: usize,
    memory: usize,
    /// Running tasks hold this lock for reading. A task that needs the whole budget holds it for
    /// writing.
    turn: RwLock<()>,
    /// Two pools, so that a thread that waits for a disk or a pipe never holds up a filter.
    filters: ThreadPool,
    codecs: ThreadPool,
    /// The devices that were opened, or why they could not be.
    opened: Mutex<HashMap<usize, Result<Arc<OpenDevice>, Message>>>,
}

/// The back ends that a task was given. The task keeps its turn for as long as this lives.
struct Placement<'a> {
    devices: Vec<OpenClBackend<'a>>,
    /// It does the work if there is no device, and is otherwise their spare.
    cpu: Option<CpuBackend<'a>>,
    cut: Cut,
    notes: Vec<Message>,
    _turn: (Option<RwLockWriteGuard<'a, ()>>, Option<RwLockReadGuard<'a, ()>>),
}

impl Runner {
    /// A runner for `tasks` similar tasks, of which `at_once` may run together and share the
    /// budgets.
    pub(crate) fn for_tasks(resources: Resources, tasks: usize, at_once: usize) -> Result<Self> {
        let Resources { threads, memory, device_memory, slab_depth, .. } = resources;
        if [threads, memory, device_memory, slab_depth].contains(&Some(0)) {
            return Err(usage!("threads, memory budgets and the slab depth must be at least 1"));
        }
        // Thousands of idle threads take longer to find one another than any job does.
        const MOST_THREADS: usize = 256;
        let cores = host::default_threads();
        let threads = threads.unwrap_or(cores).min(cores.max(MOST_THREADS));
        let pool = |count: usize| {
            let built = ThreadPoolBuilder::new().num_threads(count).stack_size(STACK_BYTES).build();
            built.map_err(|cause| {
                usage!("cannot start {threads} threads ({cause}); lower ", JobOption::Threads)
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
            let (budget, needed) = (byte_size(self.memory), least.div_ceil(3 << 18));
            return Err(usage!(
                "the budget is {budget}, too small for the output's chunks; lower ",
                JobOption::Chunks,
                ", or raise ",
                JobOption::Memory,
                " to {needed}M"
            ));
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

    /// Describes what `stream` would do.
    pub(crate) fn schedule(&self, task: &Task) -> Result<Schedule> {
        self.assign(task, None, |assignment, task| Ok(assignment.schedule(task)))
    }

    /// Filters the task's region of the sources into the sink.
    pub(crate) fn stream(
        &self,
        task: &Task,
        io: SourcesAndSink,
        observer: &dyn Observer,
    ) -> Result<Outcome> {
        let reserved = io.sink.least_memory();
        self.memory_beside(0, io.sink)?;
        self.assign(task, Some(reserved), |assignment, task| {
            assignment.run(task, io, &self.codecs, observer)
        })
    }

    /// Chooses the back ends and the cut for a task, and calls `then` with them. The direct sum
    /// replaces the FFT only where a tile does not fit, because the two round differently.
    /// `sink_bytes` is the memory that the sink needs; a task that is only planned has no sink.
    fn assign<R>(
        &self,
        task: &Task,
        sink_bytes: Option<usize>,
        then: impl FnOnce(&Assignment, &Task) -> Result<R>,
    ) -> Result<R> {
        let direct = task.program.has_tiles().then(|| task.program.without_tiles());
        let direct = direct.as_ref().map(|program| Task { program, ..task.clone() });
        let (reserved, will_run) = (sink_bytes.unwrap_or(0), sink_bytes.is_some());
        let place = |task| self.place(task, reserved, will_run).map(|placed| (task, placed));
        // If the direct sum fails too, the advice for the FFT stands, since the direct sum is slow.
        let placed = place(task).or_else(|error| {
            let (task, mut placed) = direct.iter().find_map(|it| place(it).ok()).ok_or(error)?;
            // The plan avoids a pass that is twice as slow, as the direct sum is at least.
            placed.cut.slowdown *= 2.0;
            Ok::<_, Error>((task, placed))
        });
        let (task, Placement { devices, cpu, cut, notes, _turn }) =
            placed.map_err(|error| match (error.kind(), reserved.div_ceil(1 << 20)) {
                // The planner saw only what objects leave of the budget, which is at least a third.
                (ErrorKind::Usage, _) if task.reserved_bytes > 0 => usage!(
                    format!(
                        "the budget is {}, too small for the planes of objects; raise ",
                        byte_size(self.memory)
                    ),
                    JobOption::Memory,
                    format!(
                        " to {}M",
                        (3 * task.reserved_bytes.max(self.memory)).div_ceil(1 << 20)
                    )
                ),
                (ErrorKind::Usage, more @ 1..) => {
                    usage!(error.cause(), ", and by {more}M more for the output's chunks")
                }
                _ => error,
            })?;
        let mut backends = Vec::from_iter(devices.iter().map(|it| it as &dyn Backend));
        let (cpu, mut spare) = (cpu.as_ref(), cpu.as_ref().map(|it| it as &dyn Backend));
        backends.extend(spare.take_if(|_| devices.is_empty()));
        let cpu = cpu.filter(|_| devices.is_empty());
        then(&Assignment { backends, spare, cpu, filters: &self.filters, cut, notes }, task)
    }

    fn place<'a>(
        &'a self,
        task: &Task<'a>,
        reserved: usize,
        will_run: bool,
    ) -> Result<Placement<'a>> {
        let Task { program, volumes, .. } = *task;
        let Hints { has_chunks, has_cheap_bands, extra_staging, .. } = task.hints;
        let (output, slab_depth) = (extent_of(&task.region), self.resources.slab_depth);
        let reserved = reserved + task.reserved_bytes;
        let memory = self.memory_per_task().saturating_sub(reserved);
        let mut planner = Planner {
            program,
            output,
            volumes,
            memory,
            has_chunks,
            has_cheap_bands,
            slab_depth,
            spare: None,
        };
        let mut native = self.native(&planner);
        // A task that its share of the budget would slow down waits until it can run alone.
        let is_alone =
            self.at_once > 1 && !native.as_ref().is_ok_and(|(_, cut)| cut.slowdown == 1.0);
        let _turn = (
            is_alone.then(|| self.turn.write().unwrap_or_else(PoisonError::into_inner)),
            (!is_alone).then(|| self.turn.read().unwrap_or_else(PoisonError::into_inner)),
        );
        if is_alone {
            planner.memory = self.memory.saturating_sub(reserved);
            native = self.native(&planner);
        }
        let sharers = if is_alone { 1 } else { self.at_once };

        let is_auto = self.resources.device == Device::Auto;
        let chosen = match &native {
            _ if !is_auto => named_devices(&self.resources.device)?,
            Ok((cpu, _)) => {
                let (tasks, threads) =
                    (self.tasks * task.passes, self.filters.current_num_threads());
                Vec::from_iter(faster_device(task, tasks, cpu, threads, will_run))
            }
            Err(_) => Vec::new(),
        };

        let mut notes = Vec::new();
        // Samples that pass unchanged need no device.
        if !chosen.is_empty() && !program.steps.is_empty() {
            let spare = native.as_ref().ok().filter(|_| is_auto).map(|it| &it.0 as &dyn Demands);
            let planner = Planner { spare, ..planner };
            match self.on_devices(chosen, program, &planner, sharers, extra_staging) {
                Ok((devices, cut)) => {
                    let cpu = native.ok().filter(|_| is_auto).map(|it| it.0);
                    return Ok(Placement { devices, cpu, cut, notes, _turn });
                }
                Err(error) if !is_auto => return Err(error),
                Err(error) => notes.push(message!("the GPU was not used: ", error.message())),
            }
        }
        let (cpu, cut) = native?;
        Ok(Placement { devices: Vec::new(), cpu: Some(cpu), cut, notes, _turn })
    }

    /// The fastest form of the native back end that keeps the memory budget.
    fn native<'a>(&'a self, planner: &Planner<'a>) -> Result<(CpuBackend<'a>, Cut)> {
        let mut best: Result<(CpuBackend, Cut)> = Err(Error::Interrupted);
        let seconds = |(cpu, cut): &(CpuBackend, Cut)| cpu.seconds_per_voxel() * cut.slowdown;
        for cpu in CpuBackend::variants(planner.program, &self.filters, InstructionSet::best()) {
            // Skip this form if the budget did not slow the best one so far, or if it cannot win
            // even at full speed.
            if best.as_ref().is_ok_and(|best| {
                best.1.slowdown == 1.0 || seconds(best) <= cpu.seconds_per_voxel()
            }) {
                continue;
            }
            best = match (best, planner.cut(&[&cpu]).map(|cut| (cpu, cut))) {
                (Ok(best), Ok(next)) if seconds(&next) < seconds(&best) => Ok(next),
                (Ok(best), _) => Ok(best),
                // If no form fits, the error keeps the advice for the fastest one.
                (Err(first), Err(_)) if first.kind() == ErrorKind::Usage => Err(first),
                (Err(_), next) => next,
            };
        }
        best
    }

    fn on_devices<'a>(
        &self,
        chosen: Vec<DeviceInfo>,
        program: &'a Program,
        planner: &Planner,
        sharers: usize,
        extra_staging: usize,
    ) -> Result<(Vec<OpenClBackend<'a>>, Cut)> {
        let input = input_memory()?;
        // The default budget leaves half of the memory free, but a given one may leave none.
        let kept_bytes =
            if self.resources.memory.is_some() { 0 } else { MOST_KEPT_BYTES.min(self.memory / 8) };
        let prepare = |info: DeviceInfo| {
            // A display, or another program, may have part of the memory.
            let memory = self.resources.device_memory.unwrap_or(info.memory / 2) / sharers;
            OpenClBackend::new(self.open(info)?, program, memory, input)
                .map(|device| device.with_staging(extra_staging, kept_bytes))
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
            OpenDevice::shared(info).map_err(|error| message!("{label}: ", error.cause()))
        });
        attempt.clone().map_err(Error::device)
    }
}

fn input_memory() -> Result<InputMemory> {
    match std::env::var("VOLFILTER_OPENCL_INPUT").as_deref() {
        Ok("image") => Ok(InputMemory::Image),
        Ok("buffer" | "") | Err(_) => Ok(InputMemory::Buffer),
        Ok(other) => Err(usage!("VOLFILTER_OPENCL_INPUT is {other:?}; use image or buffer")),
    }
}
