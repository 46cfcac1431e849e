//! Starts the threads of a run: a reader, one for each engine, and a writer that restores the order.

use std::sync::mpsc::channel;

use rayon::ThreadPool;

use super::{
    Ports, Task,
    flow::{Flow, Pool},
    reader::Reader,
    record::{Observer, Outcome, Schedule},
    worker::Worker,
};
use crate::{backend::engine::Backend, error::Result, plan::Cut, volume::Z};

/// Who does a task, and how it is cut for them.
pub struct Assignment<'a> {
    pub backends: Vec<&'a dyn Backend>,
    /// Takes over the slabs of a device that fails.
    pub spare: Option<&'a dyn Backend>,
    /// The threads that check the devices.
    pub filters: &'a ThreadPool,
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
        let flow = Flow::new(task, &self.cut, codecs, observer, outcome);
        let Ports { source, mask, mut sink } = ports;
        let mask = mask.map(|mask| &mut *mask as _);
        let mut reader =
            Reader { task, source, mask, mask_offset: self.cut.slab.sample_bytes(task.program) };
        std::thread::scope(|scope| {
            let (flow, inputs, (to_writer, finished)) = (&flow, Pool::new(), channel());
            let (mut workers, mut to_workers) = (Vec::new(), Vec::new());
            for (number, backend) in self.backends.iter().enumerate() {
                let (to_worker, slabs) = channel();
                to_workers.push(to_worker);
                let (inputs, to_writer) = (inputs.supply.clone(), to_writer.clone());
                workers.push(scope.spawn(move || {
                    let outputs = Pool::new();
                    let worker = Worker::new(
                        flow,
                        self.filters,
                        number,
                        slabs,
                        (inputs, &outputs),
                        to_writer,
                    );
                    flow.attempt(|| worker.work(*backend, self.spare));
                    outputs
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
        flow.attempt(|| {
            flow.check()?;
            codecs.install(|| reader.finish().and_then(|()| sink.finish()))
        });
        flow.into_outcome()
    }
}
