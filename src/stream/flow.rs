//! The threads of a run: a reader, one for each engine, and a writer that restores the order.
//!
//! Staging memory goes round in leases, so a fast thread waits for a slow one. The reader fills
//! whichever memory comes free, which gives each device the share of slabs that it can take.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc::{Receiver, Sender, channel},
    },
    time::{Duration, Instant},
};

use rayon::ThreadPool;

use super::{
    SourcesAndSink, Task, in_place,
    reader::{Reader, slabs},
    record::{Observer, Outcome, Schedule, Span},
    worker::{Worker, WorkerState},
};
use crate::{
    backend::{
        cpu::CpuBackend,
        engine::{Activity, Backend, Slab, Timing},
        staging::{Lease, Staging},
    },
    error::{Error, Result},
    message::Message,
    plan::{Cut, within},
    volume::{Region, Sink, X, Y, Z, extent_of, voxel_count},
};

/// The back ends that run a task, and how the task is cut for them.
pub struct Assignment<'a> {
    pub backends: Vec<&'a dyn Backend>,
    /// Takes over the slabs of a device that fails.
    pub spare: Option<&'a dyn Backend>,
    /// The only back end, if it is the CPU.
    pub cpu: Option<&'a CpuBackend<'a>>,
    /// The threads that check the devices.
    pub filters: &'a ThreadPool,
    pub cut: Cut,
    pub notes: Vec<Message>,
}

impl Assignment<'_> {
    pub fn schedule(&self, task: &Task) -> Schedule {
        let (shape, output) = (self.cut.slab.block, extent_of(&task.region));
        Schedule {
            devices: self.backends.iter().map(|backend| backend.name()).collect(),
            methods: self.backends[0].methods(),
            slabs: task.volumes
                * voxel_count([X, Y, Z].map(|axis| output[axis].div_ceil(shape[axis]))),
            slab_depth: shape[Z],
            band: (shape[..Z] != output[..Z]).then_some([shape[X], shape[Y]]),
            block: self.cut.blocks[0].block,
            host_bytes: self.cut.host_bytes,
            device_bytes: self.cut.device_bytes,
            scratch_bytes: 0,
            slowdown: self.cut.slowdown,
        }
    }

    pub fn run(
        &self,
        task: &Task,
        mut io: SourcesAndSink,
        codecs: &ThreadPool,
        observer: &dyn Observer,
    ) -> Result<Outcome> {
        let outcome = Outcome {
            schedule: self.schedule(task),
            notes: self.notes.clone(),
            ..Outcome::default()
        };
        if let Some(cpu) = self.cpu.filter(|_| in_place::is_possible(task, &self.cut, &mut io)) {
            return in_place::run(task, cpu, &self.cut, codecs, io, observer, outcome);
        }
        let flow = Flow {
            task,
            cut: &self.cut,
            filters: self.filters,
            codecs,
            observer,
            began: Instant::now(),
            slabs: outcome.schedule.slabs,
            failed: AtomicBool::new(false),
            record: Mutex::new(Ok(outcome)),
        };
        let SourcesAndSink { sources, sink } = io;
        let cache_bytes = self.cut.unused_bytes - sink.prepare(self.cut.unused_bytes / 2);
        let mut reader = Reader::new(task, &self.cut, cache_bytes, sources);
        std::thread::scope(|scope| {
            let (flow, inputs, (to_writer, finished)) = (&flow, Pool::new(), channel());
            let (mut workers, mut to_workers) = (Vec::new(), Vec::new());
            for (number, backend) in self.backends.iter().enumerate() {
                let (to_worker, slabs) = channel();
                to_workers.push(to_worker);
                let (inputs, to_writer) = (inputs.supply.clone(), to_writer.clone());
                workers.push(scope.spawn(move || {
                    let (pool, state) = (Pool::new(), WorkerState::default());
                    let outputs = &pool;
                    let worker = Worker { flow, number, slabs, inputs, outputs, to_writer, state };
                    flow.attempt(|| worker.work(*backend, self.spare));
                    pool
                }));
            }
            drop(to_writer);
            let reader = &mut reader;
            scope.spawn(move || {
                flow.attempt(|| flow.read(reader, &inputs, &to_workers));
                drop(to_workers);
                // Freeing pinned memory stalls a device that is still at work, but not the writer.
                let joined = workers.into_iter().map(|worker| {
                    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                });
                let outputs: Vec<Pool> = joined.collect();
                drop(inputs);
                outputs.into_iter().for_each(Pool::drain);
            });
            flow.attempt(|| flow.write(finished, &mut *sink));
        });
        flow.attempt(|| flow.check());
        flow.record.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Filtered {
    pub index: usize,
    pub volume: usize,
    pub region: Region,
    pub output: Lease,
}

pub struct Pool {
    pub supply: Sender<(usize, Staging)>,
    free: Receiver<(usize, Staging)>,
}

impl Pool {
    pub fn new() -> Self {
        let (supply, free) = channel();
        Self { supply, free }
    }

    /// Frees each buffer as its lease ends, so that the thread which held the lease need not do it.
    pub fn drain(self) {
        drop(self.supply);
        self.free.into_iter().for_each(drop);
    }
}

pub struct Flow<'a> {
    pub task: &'a Task<'a>,
    pub cut: &'a Cut,
    pub filters: &'a ThreadPool,
    codecs: &'a ThreadPool,
    observer: &'a dyn Observer,
    began: Instant,
    pub slabs: usize,
    failed: AtomicBool,
    /// The outcome so far, or the first error.
    record: Mutex<Result<Outcome>>,
}

impl Flow<'_> {
    fn record(&self) -> MutexGuard<'_, Result<Outcome>> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update(&self, change: impl FnOnce(&mut Outcome)) {
        if let Ok(outcome) = &mut *self.record() {
            change(outcome);
        }
    }

    /// Runs a part of the flow. If it fails or panics, the others stop too.
    pub fn attempt(&self, part: impl FnOnce() -> Result<()>) {
        struct StopUnlessDone<'a>(&'a AtomicBool, bool);
        impl Drop for StopUnlessDone<'_> {
            fn drop(&mut self) {
                self.0.fetch_or(!self.1, Ordering::SeqCst);
            }
        }
        let mut stopper = StopUnlessDone(&self.failed, false);
        match part() {
            Ok(()) => stopper.1 = true,
            // The other threads report only that the run was interrupted, so any other error is the
            // real cause.
            Err(error) => {
                let mut record = self.record();
                if matches!(*record, Ok(_) | Err(Error::Interrupted)) {
                    *record = Err(error);
                }
            }
        }
    }

    pub fn check(&self) -> Result<()> {
        if self.failed.load(Ordering::SeqCst) || self.observer.should_stop() {
            Err(Error::Interrupted)
        } else {
            Ok(())
        }
    }

    pub fn lease(&self, pool: &Pool) -> Result<Lease> {
        const POLL: Duration = Duration::from_millis(20);
        loop {
            self.check()?;
            if let Ok((owner, memory)) = pool.free.recv_timeout(POLL) {
                return Ok(Lease::new(owner, memory, &pool.supply));
            }
        }
    }

    pub fn log(&self, slab: usize, timing: Timing) {
        self.update(|outcome| outcome.spans.push(Span::of(timing, slab, self.began)));
    }

    fn read(&self, reader: &mut Reader, pool: &Pool, workers: &[Sender<Arc<Slab>>]) -> Result<()> {
        let mut previous: Option<Arc<Slab>> = None;
        for (index, (volume, region)) in slabs(self.task, self.cut.slab.block).enumerate() {
            let (memory, start) = (self.lease(pool)?, Instant::now());
            let read = || reader.read(index, volume, region, previous.as_deref(), memory);
            let slab = Arc::new(self.codecs.install(read)?);
            self.log(slab.index, Timing::since(start, "reader", Activity::Read));
            previous = (slab.region[Z].end < slab.all_planes.end).then(|| Arc::clone(&slab));
            workers[slab.memory.owner].send(slab).map_err(|_| Error::Interrupted)?;
        }
        Ok(())
    }

    fn write(&self, finished: Receiver<Filtered>, sink: &mut dyn Sink) -> Result<()> {
        let mut early = BTreeMap::new();
        for index in 0..self.slabs {
            let Filtered { volume, region, output, .. } = loop {
                if let Some(next) = early.remove(&index) {
                    break next;
                }
                let slab = finished.recv().map_err(|_| Error::Interrupted)?;
                early.insert(slab.index, slab);
            };
            self.check()?;
            let (voxels, start) = (voxel_count(extent_of(&region)), Instant::now());
            let region = within(&region, &self.task.region);
            let bytes = &output[..voxels * self.task.program.output().bytes()];
            self.codecs.install(|| sink.write(volume, &region, bytes))?;
            self.log(index, Timing::since(start, "writer", Activity::Write));
            self.observer.written(voxels as u64);
        }
        Ok(())
    }
}
