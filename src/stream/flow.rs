//! The threads of a run: a reader, one for each engine, and a writer that restores the order.
//!
//! Staging memory goes round in leases, so a fast stage waits for a slow one. The reader fills
//! whichever memory comes free, which gives each device the share of slabs that it can take.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc::{Receiver, Sender, channel},
    },
    time::{Duration, Instant},
};

use rayon::ThreadPool;

use super::{
    Ports, Task,
    reader::{Order, Reader},
    record::{Observer, Outcome, Schedule, Span},
};
use crate::{
    backend::{
        engine::{Activity, Backend, Engine, Finished, Job, Slab, Timing},
        staging::{Lease, Staging},
    },
    error::{Error, Result},
    format::Sink,
    plan::{BlockBounds, Cut, spans},
    volume::{X, Y, Z},
};

/// Who does a task, and how it is cut for them.
pub struct Assignment<'a> {
    pub backends: Vec<&'a dyn Backend>,
    /// Takes over the slabs of a device that fails.
    pub spare: Option<&'a dyn Backend>,
    pub cut: Cut,
    pub notes: Vec<String>,
}

impl Assignment<'_> {
    pub fn schedule(&self, task: &Task) -> Schedule {
        let slab_depth = self.cut.slab.block[Z];
        Schedule {
            devices: self.backends.iter().map(|backend| backend.name()).collect(),
            methods: self.backends[0].methods(),
            slabs: task.volumes * task.planes.len().div_ceil(slab_depth),
            slab_depth,
            block: self.cut.blocks[0].block,
            host_bytes: self.cut.host_bytes,
            device_bytes: self.cut.device_bytes,
        }
    }

    pub fn run(
        &self,
        task: &Task,
        ports: Ports,
        codecs: &ThreadPool,
        observer: &dyn Observer,
    ) -> Result<Outcome> {
        let outcome = Outcome {
            schedule: self.schedule(task),
            notes: self.notes.clone(),
            ..Outcome::default()
        };
        let flow = Flow {
            task,
            assignment: self,
            codecs,
            observer,
            began: Instant::now(),
            slabs: outcome.schedule.slabs,
            failed: AtomicBool::new(false),
            record: Mutex::new(Ok(outcome)),
        };
        let Ports { source, mask, mut sink } = ports;
        let mask = mask.map(|mask| &mut *mask as _);
        let mut reader =
            Reader { task, source, mask, mask_offset: self.cut.slab.sample_bytes(task.program) };
        std::thread::scope(|scope| {
            let (flow, inputs, (to_writer, finished)) = (&flow, Pool::new(), channel());
            let (mut workers, mut to_workers) = (Vec::new(), Vec::new());
            for number in 0..self.backends.len() {
                let (to_worker, slabs) = channel();
                to_workers.push(to_worker);
                let (inputs, to_writer) = (inputs.supply.clone(), to_writer.clone());
                workers.push(scope.spawn(move || {
                    flow.attempt(|| Worker::new(flow, number, slabs, inputs, to_writer).work())
                }));
            }
            drop(to_writer);
            let reader = &mut reader;
            scope.spawn(move || {
                flow.attempt(|| flow.read(reader, &inputs, &to_workers));
                drop(to_workers);
                // Freeing pinned memory stalls a device that is still at work, but not the writer.
                for worker in workers {
                    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                }
                drop(inputs);
            });
            flow.attempt(|| flow.write(finished, &mut *sink));
        });
        flow.attempt(|| {
            flow.check()?;
            codecs.install(|| reader.finish().and_then(|()| sink.finish()))
        });
        flow.record.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Pool {
    supply: Sender<(usize, Staging)>,
    free: Receiver<(usize, Staging)>,
}

impl Pool {
    fn new() -> Self {
        let (supply, free) = channel();
        Self { supply, free }
    }
}

struct Flow<'a> {
    task: &'a Task<'a>,
    assignment: &'a Assignment<'a>,
    codecs: &'a ThreadPool,
    observer: &'a dyn Observer,
    began: Instant,
    slabs: usize,
    failed: AtomicBool,
    /// The outcome so far, or the first error.
    record: Mutex<Result<Outcome>>,
}

impl Flow<'_> {
    fn record(&self) -> MutexGuard<'_, Result<Outcome>> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut Outcome)) {
        if let Ok(outcome) = &mut *self.record() {
            change(outcome);
        }
    }

    /// Runs a part of the flow. If it fails or panics, the others stop too.
    fn attempt(&self, part: impl FnOnce() -> Result<()>) {
        struct StopUnlessDone<'a>(&'a AtomicBool, bool);
        impl Drop for StopUnlessDone<'_> {
            fn drop(&mut self) {
                self.0.fetch_or(!self.1, Ordering::SeqCst);
            }
        }
        let mut guard = StopUnlessDone(&self.failed, false);
        match part() {
            Ok(()) => guard.1 = true,
            // The others see only that the run has stopped, so any other error is the cause.
            Err(error) => {
                let mut record = self.record();
                if matches!(*record, Ok(_) | Err(Error::Interrupted)) {
                    *record = Err(error);
                }
            }
        }
    }

    fn check(&self) -> Result<()> {
        if self.failed.load(Ordering::SeqCst) || self.observer.should_stop() {
            Err(Error::Interrupted)
        } else {
            Ok(())
        }
    }

    fn lease(&self, pool: &Pool) -> Result<Lease> {
        const POLL: Duration = Duration::from_millis(20);
        loop {
            self.check()?;
            if let Ok(memory) = pool.free.recv_timeout(POLL) {
                return Ok(Lease::new(memory, &pool.supply));
            }
        }
    }

    fn log(&self, slab: usize, Timing { queue, activity, during }: Timing) {
        let [start, end] = [during.start, during.end]
            .map(|at| at.saturating_duration_since(self.began).as_secs_f64());
        self.update(|outcome| outcome.spans.push(Span { queue, activity, slab, start, end }));
    }

    fn read(&self, reader: &mut Reader, pool: &Pool, workers: &[Sender<Arc<Slab>>]) -> Result<()> {
        let mut index = 0;
        for volume in 0..self.task.volumes {
            let mut previous: Option<Arc<Slab>> = None;
            for planes in spans(self.task.planes.clone(), self.assignment.cut.slab.block[Z]) {
                let (memory, start) = (self.lease(pool)?, Instant::now());
                let order = Order { index, volume, planes, previous: previous.as_deref() };
                let slab = Arc::new(self.codecs.install(|| reader.read(order, memory))?);
                self.log(index, Timing::since(start, "reader", Activity::Read));
                previous = Some(Arc::clone(&slab));
                workers[slab.memory.owner].send(slab).map_err(|_| Error::Interrupted)?;
                index += 1;
            }
        }
        Ok(())
    }

    fn write(&self, finished: Receiver<Filtered>, sink: &mut dyn Sink) -> Result<()> {
        let Task { program, extent, .. } = *self.task;
        let mut early = BTreeMap::new();
        for index in 0..self.slabs {
            let Filtered { planes, output, .. } = loop {
                match early.remove(&index) {
                    Some(next) => break next,
                    None => early.extend(
                        finished
                            .recv()
                            .map(|slab| [(slab.index, slab)])
                            .map_err(|_| Error::Interrupted)?,
                    ),
                }
            };
            self.check()?;
            let (voxels, start) = (extent[X] * extent[Y] * planes, Instant::now());
            self.codecs.install(|| sink.write(&output[..voxels * program.output.bytes()]))?;
            self.log(index, Timing::since(start, "writer", Activity::Write));
            self.observer.written(voxels);
        }
        Ok(())
    }
}

struct Filtered {
    index: usize,
    planes: usize,
    output: Lease,
}

/// Feeds one engine.
struct Worker<'a> {
    flow: &'a Flow<'a>,
    number: usize,
    slabs: Receiver<Arc<Slab>>,
    inputs: Sender<(usize, Staging)>,
    outputs: Pool,
    /// How many slabs of input and of output memory are in the pools.
    supplied: [usize; 2],
    /// Slabs that a failed engine gave back.
    unfinished: VecDeque<Job>,
    to_writer: Sender<Filtered>,
}

impl<'a> Worker<'a> {
    fn new(
        flow: &'a Flow,
        number: usize,
        slabs: Receiver<Arc<Slab>>,
        inputs: Sender<(usize, Staging)>,
        to_writer: Sender<Filtered>,
    ) -> Self {
        Self {
            flow,
            number,
            slabs,
            inputs,
            outputs: Pool::new(),
            supplied: [0; 2],
            unfinished: VecDeque::new(),
            to_writer,
        }
    }

    fn work(mut self) -> Result<()> {
        let Assignment { backends, spare, cut, .. } = self.flow.assignment;
        match (self.drive(backends[self.number], &cut.blocks[self.number]), spare) {
            (Err(Error::Device(cause)), Some(spare)) => {
                self.flow.update(|outcome| {
                    outcome.notes.push(format!("{cause}; the CPU finished the job"));
                    outcome.schedule.devices.push(spare.name());
                });
                self.drive(*spare, &cut.slab)
            }
            (result, _) => result,
        }
    }

    fn drive(&mut self, backend: &dyn Backend, block: &BlockBounds) -> Result<()> {
        let (program, slab) = (self.flow.task.program, &self.flow.assignment.cut.slab);
        let count = backend.staged_slabs().min(self.flow.slabs);
        // Input memory comes first, so that reading goes on while kernels are built.
        let sides = [
            (&self.inputs, slab.input_bytes(program)),
            (&self.outputs.supply, slab.output_bytes(program)),
        ];
        for ((pool, bytes), supplied) in sides.into_iter().zip(&mut self.supplied) {
            while *supplied < count {
                // The reader may have finished already.
                let _ = pool.send((self.number, backend.staging(bytes)?));
                *supplied += 1;
            }
        }
        let mut engine = backend.start(block)?;
        let result = self.feed(&mut *engine);
        if result.is_err() {
            self.unfinished.extend(engine.abandon());
        }
        result
    }

    fn feed(&mut self, engine: &mut dyn Engine) -> Result<()> {
        loop {
            let job = match self.unfinished.pop_front() {
                Some(job) => job,
                None => match self.slabs.recv() {
                    Ok(slab) => Job { slab, output: self.flow.lease(&self.outputs)? },
                    Err(_) => return self.pass_on(engine, false),
                },
            };
            engine.push(job)?;
            self.pass_on(engine, true)?;
        }
    }

    fn pass_on(&self, engine: &mut dyn Engine, more_input: bool) -> Result<()> {
        while let Some(Finished { job: Job { slab, output }, counts, timings }) =
            engine.pop(more_input)?
        {
            if counts.refused_nans > 0 {
                return Err(Error::Data(format!(
                    "there is a NaN in or near slices {} to {}, and --nan error refuses it; use --nan omit or propagate",
                    slab.planes.start,
                    slab.planes.end - 1
                )));
            }
            self.flow.update(|outcome| {
                outcome.changed += counts.changed;
                outcome.clipped += counts.clipped;
            });
            timings.into_iter().for_each(|timing| self.flow.log(slab.index, timing));
            let filtered = Filtered { index: slab.index, planes: slab.planes.len(), output };
            self.to_writer.send(filtered).map_err(|_| Error::Interrupted)?;
        }
        Ok(())
    }
}
