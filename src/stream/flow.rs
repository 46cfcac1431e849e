//! What the threads of a run share, and the loops of its reader and its writer.
//!
//! Staging memory goes round in leases, so a fast stage waits for a slow one. The reader fills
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
    Task,
    reader::{Order, Reader},
    record::{Observer, Outcome, Span},
};
use crate::{
    backend::{
        engine::{Activity, Slab, Timing},
        staging::{Lease, Staging},
    },
    error::{Error, Result},
    plan::{Cut, spans},
    volume::{Sink, X, Y, Z, planes_of},
};

pub struct Filtered {
    pub index: usize,
    pub planes: usize,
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

    /// Frees each piece as its lease ends, so that the thread which held it need not.
    pub fn drain(self) {
        drop(self.supply);
        self.free.into_iter().for_each(drop);
    }
}

pub struct Flow<'a> {
    pub task: &'a Task<'a>,
    pub cut: &'a Cut,
    codecs: &'a ThreadPool,
    observer: &'a dyn Observer,
    began: Instant,
    pub slabs: usize,
    failed: AtomicBool,
    /// The outcome so far, or the first error.
    record: Mutex<Result<Outcome>>,
}

impl<'a> Flow<'a> {
    pub fn new(
        task: &'a Task,
        cut: &'a Cut,
        codecs: &'a ThreadPool,
        observer: &'a dyn Observer,
        outcome: Outcome,
    ) -> Self {
        Self {
            task,
            cut,
            codecs,
            observer,
            began: Instant::now(),
            slabs: outcome.schedule.slabs,
            failed: AtomicBool::new(false),
            record: Mutex::new(Ok(outcome)),
        }
    }

    pub fn into_outcome(self) -> Result<Outcome> {
        self.record.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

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
            if let Ok(memory) = pool.free.recv_timeout(POLL) {
                return Ok(Lease::new(memory, &pool.supply));
            }
        }
    }

    pub fn log(&self, slab: usize, Timing { queue, activity, during }: Timing) {
        let [start, end] = [during.start, during.end]
            .map(|at| at.saturating_duration_since(self.began).as_secs_f64());
        self.update(|outcome| outcome.spans.push(Span { queue, activity, slab, start, end }));
    }

    pub fn read(
        &self,
        reader: &mut Reader,
        pool: &Pool,
        workers: &[Sender<Arc<Slab>>],
    ) -> Result<()> {
        let mut index = 0;
        for volume in 0..self.task.volumes {
            let mut previous: Option<Arc<Slab>> = None;
            for planes in spans(self.task.planes.clone(), self.cut.slab.block[Z]) {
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

    pub fn write(&self, finished: Receiver<Filtered>, sink: &mut dyn Sink) -> Result<()> {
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
            let per_volume = self.slabs / self.task.volumes;
            let z = index % per_volume * self.cut.slab.block[Z];
            let (volume, region) = (index / per_volume, planes_of(extent, z..z + planes));
            self.codecs.install(|| {
                sink.write(volume, &region, &output[..voxels * program.output.bytes()])
            })?;
            self.log(index, Timing::since(start, "writer", Activity::Write));
            self.observer.written(voxels);
        }
        Ok(())
    }
}
