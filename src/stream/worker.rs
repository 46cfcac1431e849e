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
        check_region::CheckRegion,
        cpu::wrong_voxel,
        engine::{Backend, Counts, Engine, Slab, SlabJob, SlabResult},
        staging::{Staging, pageable},
    },
    error::{Error, ErrorKind, Result},
    message::{JobOption, message, parameter_set_to},
    plan::BlockBounds,
    volume::Z,
};

pub struct Worker<'a> {
    pub flow: &'a Flow<'a>,
    pub number: usize,
    pub slabs: Receiver<Arc<Slab>>,
    pub inputs: Sender<(usize, Staging)>,
    pub outputs: &'a Pool,
    pub to_writer: Sender<Filtered>,
    pub state: WorkerState,
}

/// What a worker carries over from a failed device to the spare.
#[derive(Default)]
pub struct WorkerState {
    /// How many slabs of input and of output memory are in the pools.
    supplied: [usize; 2],
    /// Slabs that a failed engine gave back.
    unfinished: VecDeque<SlabJob>,
    has_delivered: bool,
    /// Whether the device gave a wrong voxel after some of its slabs had gone to the writer.
    is_output_in_doubt: bool,
}

impl Worker<'_> {
    pub fn work(mut self, backend: &dyn Backend, spare: Option<&dyn Backend>) -> Result<()> {
        let cut = self.flow.cut;
        let Err(error) = self.drive(backend, &cut.blocks[self.number]) else { return Ok(()) };
        let may_go_on = error.kind() == ErrorKind::Device && !self.state.is_output_in_doubt;
        let Some(spare) = spare.filter(|_| may_go_on) else { return Err(error) };
        self.flow.update(|outcome| {
            outcome.notes.push(message!(error.cause(), "; the CPU finished the job"));
            outcome.schedule.devices.push(spare.name());
        });
        self.drive(spare, &cut.slab)
    }

    fn drive(&mut self, backend: &dyn Backend, block: &BlockBounds) -> Result<()> {
        let (program, slab) = (self.flow.task.program, &self.flow.cut.slab);
        let count = backend.staging_slabs().min(self.flow.slabs);
        // Input memory comes first, so that reading goes on while kernels are built.
        let sides = [
            (&self.inputs, slab.input_bytes(program)),
            (&self.outputs.supply, slab.output_bytes(program)),
        ];
        for ((pool, bytes), supplied) in sides.into_iter().zip(&mut self.state.supplied) {
            while *supplied < count {
                // With only one slab, pinning memory would take longer than it saves.
                let memory =
                    if self.flow.slabs == 1 { pageable(bytes) } else { backend.staging(bytes) };
                // The reader may have finished already.
                let _ = pool.send((self.number, memory?));
                *supplied += 1;
            }
        }
        // A download into untouched pages takes all their page faults on one thread, so the pages
        // are touched in parallel first.
        if self.flow.slabs == 1
            && self.flow.cut.device_bytes > 0
            && self.state.unfinished.is_empty()
        {
            let mut output = self.flow.lease(self.outputs)?;
            let pages = output.par_chunks_mut(4096).with_min_len(512);
            self.flow.filters.install(|| pages.for_each(|page| page[0] = 0));
        }
        let mut engine = backend.start(block)?;
        let result = self.feed(backend, &mut *engine);
        if result.is_err() {
            self.state.unfinished.extend(engine.abandon());
        }
        result
    }

    fn feed(&mut self, backend: &dyn Backend, engine: &mut dyn Engine) -> Result<()> {
        let flow = self.flow;
        loop {
            let job = match self.state.unfinished.pop_front() {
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
        while let Some(SlabResult { job, counts, timings, check_regions }) =
            engine.pop(more_input)?
        {
            if let Err(error) = self.check(backend, &job, &check_regions) {
                self.state.is_output_in_doubt = self.state.has_delivered;
                self.state.unfinished.push_front(job);
                return Err(error);
            }
            let SlabJob { slab, output } = job;
            check_counts(self.flow.task, &slab, counts)?;
            self.flow.update(|outcome| {
                outcome.changed += counts.changed;
                outcome.clipped += counts.clipped;
            });
            timings.into_iter().for_each(|timing| self.flow.log(slab.index, timing));
            let Slab { index, volume, .. } = *slab;
            let filtered = Filtered { index, volume, region: slab.region.clone(), output };
            self.to_writer.send(filtered).map_err(|_| Error::Interrupted)?;
            self.state.has_delivered = true;
        }
        Ok(())
    }

    fn check(
        &self,
        backend: &dyn Backend,
        job: &SlabJob,
        check_regions: &[CheckRegion],
    ) -> Result<()> {
        if check_regions.is_empty() {
            return Ok(());
        }
        let program = self.flow.task.program;
        let wrong = self
            .flow
            .filters
            .install(|| check_regions.iter().find_map(|it| wrong_voxel(program, job, it)));
        wrong.map_or(Ok(()), |[x, y, z]| {
            let name = backend.name();
Err(Error::device(message!(
                "{name} gave a wrong voxel at {x},{y},{z}, so its driver is faulty: update it, or use ",
                JobOption::Device.set_to("cpu")
            )))
        })
    }
}

/// Refuses a slab with a NaN that is an error, or with labels that were clipped.
pub fn check_counts(task: &Task, slab: &Slab, counts: Counts) -> Result<()> {
    if counts.refused_nans > 0 {
        let bin = task.program.bin()[Z];
        let (first, last) = (slab.region[Z].start * bin, slab.region[Z].end * bin - 1);
        return Err(Error::data(message!(
            "there is a NaN in or near slices {first} to {last}, and ",
            parameter_set_to("nan", "error"),
            " refuses it; drop that option, or use ",
            parameter_set_to("nan", "propagate")
        )));
    }
    match counts.clipped > 0 && task.hints.holds_labels {
        true => Err(clipped_labels(task.program.output())),
        false => Ok(()),
    }
}
