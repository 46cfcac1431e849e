//! Feeds one engine, checks its first work, and hands its slabs to the spare if its device fails.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        mpsc::{Receiver, Sender},
    },
};

use rayon::prelude::*;

use super::{
    Task, clipped_labels,
    flow::{Filtered, Flow, Pool},
};
use crate::{
    backend::{
        cpu::wrong_voxel,
        engine::{Backend, Counts, Engine, Slab, SlabJob, SlabResult},
        spot::Spot,
        staging::{Staging, pageable},
    },
    error::{Error, Result},
    plan::BlockBounds,
    volume::Z,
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
    unfinished: VecDeque<SlabJob>,
    to_writer: Sender<Filtered>,
    has_delivered: bool,
    /// The device was caught out after some of its slabs had gone to the writer.
    is_output_in_doubt: bool,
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
            has_delivered: false,
            is_output_in_doubt: false,
        }
    }

    pub fn work(mut self, backend: &dyn Backend, spare: Option<&dyn Backend>) -> Result<()> {
        let cut = self.flow.cut;
        match (self.drive(backend, &cut.blocks[self.number]), spare) {
            (Err(Error::Device(cause)), Some(spare)) if !self.is_output_in_doubt => {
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
        let count = backend.staging_slabs().min(self.flow.slabs);
        // Input memory comes first, so that reading goes on while kernels are built.
        let sides = [
            (&self.inputs, slab.input_bytes(program)),
            (&self.outputs.supply, slab.output_bytes(program)),
        ];
        for ((pool, bytes), supplied) in sides.into_iter().zip(&mut self.supplied) {
            while *supplied < count {
                // Pinning memory takes longer than it saves in one transfer.
                let memory =
                    if self.flow.slabs == 1 { pageable(bytes) } else { backend.staging(bytes) };
                // The reader may have finished already.
                let _ = pool.send((self.number, memory?));
                *supplied += 1;
            }
        }
        // A download into pages that were never touched takes their faults on one thread.
        if self.flow.slabs == 1 && self.flow.cut.device_bytes > 0 && self.unfinished.is_empty() {
            let mut output = self.flow.lease(self.outputs)?;
            let pages = output.par_chunks_mut(4096).with_min_len(512);
            self.flow.filters.install(|| pages.for_each(|page| page[0] = 0));
        }
        let mut engine = backend.start(block)?;
        let result = self.feed(backend, &mut *engine);
        if result.is_err() {
            self.unfinished.extend(engine.abandon());
        }
        result
    }

    fn feed(&mut self, backend: &dyn Backend, engine: &mut dyn Engine) -> Result<()> {
        let flow = self.flow;
        loop {
            let job = match self.unfinished.pop_front() {
                Some(job) => job,
                None => match self.slabs.recv() {
                    Ok(slab) => SlabJob { slab, output: flow.lease(self.outputs)? },
                    Err(_) => return self.pass_on(backend, engine, false),
                },
            };
            engine.push(job, &|| flow.check().is_err())?;
            self.pass_on(backend, engine, true)?;
        }
    }

    fn pass_on(
        &mut self,
        backend: &dyn Backend,
        engine: &mut dyn Engine,
        more_input: bool,
    ) -> Result<()> {
        while let Some(SlabResult { job, counts, timings, spots }) = engine.pop(more_input)? {
            if let Err(error) = self.check(backend, &job, &spots) {
                self.is_output_in_doubt = self.has_delivered;
                self.unfinished.push_front(job);
                return Err(error);
            }
            let SlabJob { slab, output } = job;
            check_counts(self.flow.task, &slab, counts)?;
            self.flow.update(|outcome| {
                outcome.changed += counts.changed;
                outcome.clipped += counts.clipped;
            });
            timings.into_iter().for_each(|timing| self.flow.log(slab.index, timing));
            let filtered = Filtered {
                index: slab.index,
                volume: slab.volume,
                region: slab.region.clone(),
                output,
            };
            self.to_writer.send(filtered).map_err(|_| Error::Interrupted)?;
            self.has_delivered = true;
        }
        Ok(())
    }

    fn check(&self, backend: &dyn Backend, job: &SlabJob, spots: &[Spot]) -> Result<()> {
        if spots.is_empty() {
            return Ok(());
        }
        let program = self.flow.task.program;
        let wrong = self
            .flow
            .filters
            .install(|| spots.iter().find_map(|spot| wrong_voxel(program, job, spot)));
        wrong.map_or(Ok(()), |[x, y, z]| {
            Err(Error::Device(format!(
                "{} gave a wrong voxel at {x},{y},{z}, so its driver is faulty: update it, or use --device cpu",
                backend.name()
            )))
        })
    }
}

/// Refuses a slab with a NaN that is an error, or with labels that were clipped.
pub fn check_counts(task: &Task, slab: &Slab, counts: Counts) -> Result<()> {
    if counts.refused_nans > 0 {
        let bin = task.program.bin()[Z];
        return Err(Error::Data(format!(
            "there is a NaN in or near slices {} to {}, and --nan error refuses it; drop that option, or use --nan propagate",
            slab.region[Z].start * bin,
            slab.region[Z].end * bin - 1
        )));
    }
    match counts.clipped > 0 && task.holds_labels {
        true => Err(clipped_labels(task.program.output())),
        false => Ok(()),
    }
}
