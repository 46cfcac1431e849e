//! Feeds one engine, and hands its slabs to the spare if its device fails.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        mpsc::{Receiver, Sender},
    },
};

use super::flow::{Filtered, Flow, Pool};
use crate::{
    backend::{
        engine::{Backend, Engine, Finished, Job, Slab},
        staging::Staging,
    },
    error::{Error, Result},
    plan::BlockBounds,
};

pub struct Worker<'a> {
    flow: &'a Flow<'a>,
    number: usize,
    slabs: Receiver<Arc<Slab>>,
    inputs: Sender<(usize, Staging)>,
    outputs: &'a Pool,
    /// How many slabs of input and of output memory are in the pools.
    supplied: [usize; 2],
    /// Slabs that a failed engine gave back.
    unfinished: VecDeque<Job>,
    to_writer: Sender<Filtered>,
}

impl<'a> Worker<'a> {
    pub fn new(
        flow: &'a Flow,
        number: usize,
        slabs: Receiver<Arc<Slab>>,
        (inputs, outputs): (Sender<(usize, Staging)>, &'a Pool),
        to_writer: Sender<Filtered>,
    ) -> Self {
        Self {
            flow,
            number,
            slabs,
            inputs,
            outputs,
            supplied: [0; 2],
            unfinished: VecDeque::new(),
            to_writer,
        }
    }

    pub fn work(mut self, backend: &dyn Backend, spare: Option<&dyn Backend>) -> Result<()> {
        let cut = self.flow.cut;
        match (self.drive(backend, &cut.blocks[self.number]), spare) {
            (Err(Error::Device(cause)), Some(spare)) => {
                self.flow.update(|outcome| {
                    outcome.notes.push(format!("{cause}; the CPU finished the job"));
                    outcome.schedule.devices.push(spare.name());
                });
                self.drive(spare, &cut.slab)
            }
            (result, _) => result,
        }
    }

    fn drive(&mut self, backend: &dyn Backend, block: &BlockBounds) -> Result<()> {
        let (program, slab) = (self.flow.task.program, &self.flow.cut.slab);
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
                    Ok(slab) => Job { slab, output: self.flow.lease(self.outputs)? },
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
