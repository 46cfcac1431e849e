//! Double-buffers blocks through two in-order queues.
//!
//! ```text
//! transfers:  U0 U1 D0 U2 D1 U3 D2 ...     K(n) waits on U(n), and D(n) on K(n)
//! kernels:       K0    K1    K2 ...
//! ```
//!
//! Upload n+1 is enqueued before download n. In the other order it would wait behind a download
//! that waits for a kernel, and nothing would overlap. The host waits for download n only after
//! upload n+2 is enqueued too, so that the queue never runs dry.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{
    OpenClBackend,
    api::{Corner, Event, Kernel, Memory, Moment, Queue, Transfer},
    control::{COUNTER_WORDS, REPEAT_FIELD, read_counts, read_fft_peak},
    method::{OpenClMethod, SECOND_VALIDITY},
    pinned::Pinned,
};
use crate::{
    backend::{
        check_region::{Block, Excerpt},
        engine::{Activity, Engine, ShouldStop, SlabJob, SlabResult, Timing},
    },
    error::Result,
    plan::{AxisLayout, BlockBounds, Packed},
    volume::{Region, X, Y, Z, extent_of},
};

/// The device memory of one block. Two blocks are in progress at a time.
struct Slot {
    inputs: Vec<Memory>,
    control: Memory,
    output: Memory,
}

struct BuiltStep {
    kernels: Vec<Kernel>,
    table: Memory,
    kept: Option<Memory>,
}

/// A block in flight: its upload and its kernels are enqueued. It has landed once its download is
/// over.
struct Flight {
    /// The block's number in this engine, which picks its slot and its host control buffer.
    number: usize,
    /// The number of the block's slab, counted from the engine's first slab.
    job: usize,
    is_last_of_slab: bool,
    region: Region,
    enqueued: Instant,
    uploads: Vec<Event>,
    kernels: Vec<Event>,
}

pub struct OpenClEngine<'a> {
    backend: &'a OpenClBackend<'a>,
    bounds: BlockBounds,
    transfers: Queue,
    kernels: Queue,
    slots: [Slot; 2],
    /// A host copy of the control buffer for each block that may be in flight.
    host_controls: [Pinned; 3],
    intermediates: Vec<Memory>,
    scratch: Vec<Memory>,
    /// The built form of each of the back end's methods.
    steps: Vec<BuiltStep>,
    blocks: usize,
    computing: Option<Flight>,
    downloading: Option<(Flight, Vec<Event>)>,
    /// The slabs that were pushed and not popped. The first `complete` of them are done.
    jobs: VecDeque<SlabResult>,
    jobs_popped: usize,
    complete: usize,
    /// Whether check regions were taken where the input varies. Until then, every block is searched
    /// for such regions.
    has_checked_varying_input: bool,
    /// The same moment on the host's clock and on the device's, to convert between them.
    epoch: Option<(Instant, u64)>,
}

impl<'a> OpenClEngine<'a> {
    pub fn start(backend: &'a OpenClBackend, bounds: BlockBounds) -> Result<Self> {
        let (device, sizes) = (&backend.device, backend.allocations(&bounds));
        let reserved = |memory: Memory| device.housekeeping().reserve(&memory).map(|()| memory);
        let buffer = |bytes| device.context.buffer(bytes).and_then(reserved);
        let slot = || -> Result<Slot> {
            let input = |(input, &bytes)| match backend.image_extent(&bounds).filter(|_| input == 0)
            {
                Some(extent) => device.context.image(extent, backend.program.sample(0).bytes()),
                None => buffer(bytes),
            };
            Ok(Slot {
                inputs: sizes.inputs.iter().enumerate().map(input).collect::<Result<_>>()?,
                control: buffer(sizes.control)?,
                output: buffer(sizes.output)?,
            })
        };
        let host_control = || Pinned::new(device, sizes.control, backend.kept_bytes);
        let build = |method: &OpenClMethod| -> Result<BuiltStep> {
            Ok(BuiltStep {
                kernels: method.kernels(device)?,
                table: device.context.constants(&method.table)?,
                kept: method.kept_bytes().map(buffer).transpose()?,
            })
        };
        let buffers = |sizes: &[usize]| sizes.iter().copied().map(buffer).collect::<Result<_>>();
        Ok(Self {
            backend,
            steps: backend.methods.iter().map(build).collect::<Result<_>>()?,
            scratch: buffers(&sizes.scratch)?,
            transfers: device.context.queue(device.info.id)?,
            kernels: device.context.queue(device.info.id)?,
            slots: [slot()?, slot()?],
            host_controls: [host_control()?, host_control()?, host_control()?],
            intermediates: buffers(&sizes.intermediates)?,
            bounds,
            blocks: 0,
            computing: None,
            downloading: None,
            jobs: VecDeque::new(),
            jobs_popped: 0,
            complete: 0,
            has_checked_varying_input: false,
            epoch: None,
        })
    }

    fn upload(&mut self, layouts: [&AxisLayout; 3]) -> Result<Vec<Event>> {
        let (backend, slot) = (self.backend, &self.slots[self.blocks % 2]);
        let host_control = &mut self.host_controls[self.blocks % 3];
        let slab = &self.jobs.back().expect("a slab was just pushed").job.slab;
        let words = bytemuck::cast_slice_mut(host_control);
        backend.control(&self.bounds).write(layouts, slab.volume, words);
        // SAFETY: `host_control` is written again only after this flight has landed, and `drop`
        // drains the queues.
        let control = unsafe {
            self.transfers.upload(host_control, &slot.control, Transfer::linear(host_control.len()))
        };
        let mut events = vec![control?];

        for (input, memory) in slot.inputs.iter().enumerate() {
            let (held, bytes) =
                (layouts.map(|it| &it.held[input]), backend.program.sample(input).bytes());
            let (array, samples) = (held.map(Packed::length), slab.samples(input));
            for ((y_at, y), (x_at, x)) in
                held[Y].pieces().flat_map(|y| held[X].pieces().map(move |x| (y.clone(), x)))
            {
                let [x_from, y_from] = [(X, x.start), (Y, y.start)]
                    .map(|(axis, at)| slab.band[axis].held[input].index(at));
                let host = Corner { origin: [x_from, y_from, 0], array: slab.held_extent(input) };
                let device = Corner { origin: [x_at, y_at, 0], array };
                let transfer = Transfer::new(host, device, [x.len(), y.len(), array[Z]], bytes);
                // SAFETY: a slab is read-only, and `jobs` keeps it until it has landed or the
                // queues are drained.
                events.push(unsafe {
                    match backend.reads_image && input == 0 {
                        true => self.transfers.upload_image(samples, memory, transfer, bytes)?,
                        false => self.transfers.upload(samples, memory, transfer)?,
                    }
                });
            }
        }
        self.transfers.flush()?;
        Ok(events)
    }

    /// Adds the check regions of a block to its slab. Returns how many the slab had before.
    fn add_check_regions(&mut self, layouts: [&AxisLayout; 3], region: &Region) -> usize {
        let SlabResult { job, check_regions, .. } =
            self.jobs.back_mut().expect("a slab was just pushed");
        let earlier = check_regions.len();
        if !self.has_checked_varying_input {
            let block = Block { program: self.backend.program, slab: &job.slab, layouts, region };
            check_regions.extend(block.varying_regions());
            self.has_checked_varying_input = check_regions.len() > earlier;
            if self.blocks == 0 && check_regions.is_empty() {
                check_regions.push(block.check_region([0; 3]));
            }
        }
        earlier
    }

    fn launch(
        &mut self,
        layouts: [&AxisLayout; 3],
        first_region: usize,
        uploaded: Option<&Event>,
    ) -> Result<Vec<Event>> {
        let (backend, slot) = (self.backend, &self.slots[self.blocks % 2]);
        let most_operations = backend.device.info.operations_per_launch();
        let program = backend.program;
        let memory_of = |value: usize| match program.step_of(value) {
            None => &slot.inputs[value],
            Some(step) => {
                backend.buffer_numbers.get(step).map_or(&slot.output, |&it| &self.intermediates[it])
            }
        };
        let check_regions =
            &mut self.jobs.back_mut().expect("a slab was just pushed").check_regions
                [first_region..];
        let mut events = Vec::new();
        for (index, &number) in backend.shared.of_step.iter().enumerate() {
            let (step, method) = (&mut self.steps[number], &backend.methods[number]);
            let is_first_use = self.blocks == 0 && index == backend.shared.first_steps[number];
            let (planned, result) = (&program.steps[index], program.inputs.len() + index);
            let (source, target) = (memory_of(planned.inputs[0]), memory_of(result));
            let mut further: Vec<_> = planned.inputs[1..].iter().map(|&it| memory_of(it)).collect();
            let mask = if planned.masked() { further.remove(0) } else { &step.table };
            // The order is that of `STEP_PARAMETERS` in block.cl.
            let mut memories =
                vec![source, mask, &slot.control, target, &slot.control, &step.table];
            memories.extend(&self.scratch[..SECOND_VALIDITY]);
            memories.push(step.kept.as_ref().unwrap_or(&self.scratch[SECOND_VALIDITY]));
            memories.extend(further);
            let outputs = |step: usize| layouts.map(|layout| layout.steps[step][0].output_length);
            let pitches = method.pitches(self.bounds.outputs[index]);
            let mut geometry = backend.control(&self.bounds).geometry(layouts, index, pitches);
            for (number, (kernel, launch)) in
                step.kernels.iter_mut().zip(&method.launches).enumerate()
            {
                let maps = layouts.map(|layout| &layout.steps[index][0]);
                let Some(range) = method.range(launch, maps, is_first_use) else { continue };
                let repeats =
                    method.launches[..number].iter().filter(|it| it.kernel == launch.kernel);
                geometry[REPEAT_FIELD] = repeats.count() as i32;
                kernel.set_arguments(&memories, geometry)?;
                for part in launch.parts(range, most_operations) {
                    // SAFETY: every buffer was sized for `bounds`, within which the planner keeps
                    // each block.
                    events.push(unsafe {
                        self.kernels.launch(kernel, part, uploaded.filter(|_| events.is_empty()))
                    }?);
                    self.kernels.flush()?;
                }
            }
            for kept in check_regions.iter_mut().map(|checked| &mut checked.steps[index]) {
                let inputs = kept.inputs.iter_mut().zip(&planned.inputs);
                let excerpts = inputs.map(|((_, excerpt), &value)| (excerpt, value));
                for (excerpt, value) in excerpts.chain([(&mut kept.result, result)]) {
                    let Some(Excerpt { ranges, words }) = excerpt else { continue };
                    let (bytes, earlier) =
                        (program.sample(value).bytes(), value - program.inputs.len());
                    for transfer in Transfer::gathering(ranges, outputs(earlier), bytes) {
                        let (from, into) = (memory_of(value), bytemuck::cast_slice_mut(words));
                        let computed = events.last().expect("every step has a kernel");
                        // SAFETY: `jobs` keeps the excerpt untouched until the flight has landed or
                        // the queues are drained.
                        events.push(unsafe {
                            self.kernels.download(from, into, transfer, computed)
                        }?);
                    }
                }
            }
        }
        self.kernels.flush()?;
        Ok(events)
    }

    fn download(&mut self, flight: &Flight) -> Result<Vec<Event>> {
        let (job, slot) =
            (&mut self.jobs[flight.job - self.jobs_popped].job, &self.slots[flight.number % 2]);
        let host_control = &mut self.host_controls[flight.number % 3];
        let (slab, block) = (&job.slab.region, &flight.region);
        let origin = [X, Y, Z].map(|axis| block[axis].start - slab[axis].start);
        let host = Corner { origin, array: extent_of(slab) };
        let device = Corner { origin: [0; 3], array: extent_of(block) };
        let samples =
            Transfer::new(host, device, device.array, self.backend.program.output().bytes());
        let counters = Transfer::linear(COUNTER_WORDS * size_of::<u32>());
        let computed = flight.kernels.last().expect("every step has a kernel");
        // SAFETY: neither the output nor the counters are looked at before the flight has landed,
        // and `drop` drains the queues.
        let events = unsafe {
            vec![
                self.transfers.download(&slot.output, &mut job.output, samples, computed)?,
                self.transfers.download(&slot.control, host_control, counters, computed)?,
            ]
        };
        self.transfers.flush()?;
        Ok(events)
    }

    /// Moves each block on by one phase. `next` computes, the block before it downloads, and the
    /// host waits for the block before that.
    fn advance(&mut self, next: Option<Flight>) -> Result<()> {
        let computed = std::mem::replace(&mut self.computing, next);
        let download = |flight| self.download(&flight).map(|events| (flight, events));
        let started = computed.map(download).transpose()?;
        let oldest = std::mem::replace(&mut self.downloading, started);
        oldest.map_or(Ok(()), |(flight, downloads)| self.land(flight, downloads))
    }

    fn land(&mut self, flight: Flight, downloads: Vec<Event>) -> Result<()> {
        downloads.iter().try_for_each(Event::wait)?;
        let (host_epoch, device_epoch) = match self.epoch {
            Some(epoch) => epoch,
            None => *self.epoch.insert((flight.enqueued, flight.uploads[0].time(Moment::Queued)?)),
        };
        let finished = &mut self.jobs[flight.job - self.jobs_popped];
        for (activity, queue, events) in [
            (Activity::Upload, "transfers", &flight.uploads),
            (Activity::Kernel, "kernels", &flight.kernels),
            (Activity::Download, "transfers", &downloads),
        ] {
            // Asking each event for its end also finds a command that failed while later ones
            // succeeded.
            let end = events.iter().try_fold(0, |_, event| event.time(Moment::End))?;
            let [start, end] = [events[0].time(Moment::Start)?, end]
                .map(|time| host_epoch + Duration::from_nanos(time.saturating_sub(device_epoch)));
            let queue = format!("opencl:{} {queue}", self.backend.device.info.index);
            finished.timings.push(Timing { queue, activity, during: start..end });
        }
        let counters = bytemuck::cast_slice(&self.host_controls[flight.number % 3]);
        finished.counts = finished.counts + read_counts(counters);
        for checked in &mut finished.check_regions {
            checked.fft_peak = checked.fft_peak.max(read_fft_peak(counters));
        }
        self.complete += usize::from(flight.is_last_of_slab);
        Ok(())
    }

    fn drain(&self) {
        // These calls fail on a lost device, but then nothing is running either.
        let _ = [self.kernels.finish(), self.transfers.finish()];
    }
}

impl Engine for OpenClEngine<'_> {
    fn push(&mut self, job: SlabJob, _: ShouldStop) -> Result<()> {
        let (slab, backend) = (job.slab.clone(), self.backend);
        self.jobs.push_back(SlabResult::new(job));
        let [xs, ys] = [X, Y].map(|axis| self.bounds.spans(axis, slab.region[axis].clone()));
        let z = &slab.region[Z];
        for region in ys.flat_map(|y| xs.clone().map(move |x| [x, y.clone(), z.clone()])) {
            let [x, y] = [X, Y].map(|it| AxisLayout::new(backend.program, it, region[it].clone()));
            let (layouts, enqueued) = ([&x, &y, &slab.planes], Instant::now());
            let uploads = self.upload(layouts)?;
            let first_region = self.add_check_regions(layouts, &region);
            let kernels = self.launch(layouts, first_region, uploads.last())?;
            let is_last_of_slab =
                [X, Y].into_iter().all(|axis| region[axis].end == slab.region[axis].end);
            let (number, job) = (self.blocks, self.jobs_popped + self.jobs.len() - 1);
            self.blocks += 1;
            let next = Flight { number, job, is_last_of_slab, region, enqueued, uploads, kernels };
            self.advance(Some(next))?;
        }
        Ok(())
    }

    fn pop(&mut self, more_input: bool) -> Result<Option<SlabResult>> {
        while !more_input && self.complete == 0 && !self.jobs.is_empty() {
            self.advance(None)?;
        }
        if self.complete == 0 {
            return Ok(None);
        }
        (self.complete, self.jobs_popped) = (self.complete - 1, self.jobs_popped + 1);
        Ok(self.jobs.pop_front())
    }

    fn abandon(mut self: Box<Self>) -> Vec<SlabJob> {
        self.drain();
        self.jobs.drain(..).map(|finished| finished.job).collect()
    }
}

impl Drop for OpenClEngine<'_> {
    fn drop(&mut self) {
        self.drain();
    }
}
