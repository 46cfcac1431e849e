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
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use super::{
    OpenClBackend,
    api::{Corner, Event, Kernel, Memory, Moment, Queue, Transfer},
    control::{COUNTER_WORDS, REPEAT_FIELD, read_counts, read_fft_peak},
    pinned::Pinned,
};
use crate::{
    backend::{
        engine::{Activity, Engine, ShouldStop, SlabJob, SlabResult, Timing},
        spot::{Block, Excerpt},
    },
    error::Result,
    plan::{AxisLayout, BlockBounds, Packed, spans},
    volume::{Extent, Region, X, Y, Z, extent_of},
};

/// The memory of one block on its way.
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

/// A block whose upload and kernels are enqueued.
struct Flight {
    /// Its place among the engine's blocks, which picks its slot and its host control buffer.
    number: usize,
    /// Its slab, counted from the engine's first.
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
    /// One for each block that may be on its way.
    host_controls: [Pinned; 3],
    intermediates: Vec<Memory>,
    scratch: [Memory; 4],
    /// One for each of the back end's methods.
    steps: BTreeMap<usize, BuiltStep>,
    blocks: usize,
    computing: Option<Flight>,
    downloading: Option<(Flight, Vec<Event>)>,
    /// The slabs that were pushed and not popped. The first `complete` of them are done.
    jobs: VecDeque<SlabResult>,
    jobs_popped: usize,
    complete: usize,
    /// Whether spots were taken where the input varies. Until then, every block is searched.
    has_varying_spots: bool,
    /// One moment on both clocks.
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
        let host_control = || Pinned::new(device, sizes.control);
        let mut steps = BTreeMap::new();
        for (&first, method) in &backend.methods {
            let program = device.program(&method.source, method.reads_image)?;
            let kernels = method
                .launches
                .iter()
                .map(|launch| program.kernel(launch.kernel))
                .collect::<Result<_>>()?;
            steps.insert(
                first,
                BuiltStep {
                    kernels,
                    table: device.context.constants(method.table())?,
                    kept: method.kept_bytes().map(buffer).transpose()?,
                },
            );
        }
        let [a, b, c, d] = sizes.scratch.map(buffer);
        Ok(Self {
            backend,
            transfers: device.queue()?,
            kernels: device.queue()?,
            slots: [slot()?, slot()?],
            host_controls: [host_control()?, host_control()?, host_control()?],
            intermediates: sizes
                .intermediates
                .iter()
                .copied()
                .map(buffer)
                .collect::<Result<_>>()?,
            scratch: [a?, b?, c?, d?],
            steps,
            bounds,
            blocks: 0,
            computing: None,
            downloading: None,
            jobs: VecDeque::new(),
            jobs_popped: 0,
            complete: 0,
            has_varying_spots: false,
            epoch: None,
        })
    }

    fn upload(&mut self, layouts: [&AxisLayout; 3]) -> Result<Vec<Event>> {
        let (backend, slot) = (self.backend, &self.slots[self.blocks % 2]);
        let host_control = &mut self.host_controls[self.blocks % 3];
        let slab = &self.jobs.back().expect("a slab was just pushed").job.slab;
        backend.control(&self.bounds).write(
            layouts,
            slab.volume,
            bytemuck::cast_slice_mut(host_control),
        );
        // SAFETY: it is written again only after this flight has landed, and `drop` drains the
        // queues.
        let control = unsafe {
            self.transfers.upload(host_control, &slot.control, Transfer::linear(host_control.len()))
        };
        let mut events = vec![control?];

        for (input, memory) in slot.inputs.iter().enumerate() {
            let (held, bytes) =
                (layouts.map(|it| &it.held[input]), backend.program.sample(input).bytes());
            let (in_bytes, samples) = (|[x, y, z]: Extent| [x * bytes, y, z], slab.samples(input));
            let array = in_bytes(held.map(Packed::length));
            for ((y_at, y), (x_at, x)) in
                held[Y].pieces().flat_map(|y| held[X].pieces().map(move |x| (y.clone(), x)))
            {
                let [x_from, y_from] = [(X, x.start), (Y, y.start)]
                    .map(|(axis, at)| slab.band[axis].held[input].index(at));
                let transfer = Transfer {
                    host: Corner {
                        origin: in_bytes([x_from, y_from, 0]),
                        array: in_bytes(slab.held_extent(input)),
                    },
                    device: Corner { origin: in_bytes([x_at, y_at, 0]), array },
                    extent: in_bytes([x.len(), y.len(), array[Z]]),
                };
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

    /// Adds the spots of a block to its slab. Returns how many the slab had before.
    fn take_spots(&mut self, layouts: [&AxisLayout; 3], region: &Region) -> usize {
        let SlabResult { job, spots, .. } = self.jobs.back_mut().expect("a slab was just pushed");
        let earlier = spots.len();
        if !self.has_varying_spots {
            let block = Block { program: self.backend.program, slab: &job.slab, layouts, region };
            spots.extend(block.varying_spots());
            self.has_varying_spots = spots.len() > earlier;
            if self.blocks == 0 && spots.is_empty() {
                spots.push(block.spot([0; 3]));
            }
        }
        earlier
    }

    fn launch(
        &mut self,
        layouts: [&AxisLayout; 3],
        first_spot: usize,
        uploaded: Option<&Event>,
    ) -> Result<Vec<Event>> {
        let (backend, slot, [a, b, c, d]) =
            (self.backend, &self.slots[self.blocks % 2], &self.scratch);
        let most_operations = backend.device.info.operations_per_launch();
        let program = backend.program;
        let memory_of = |value: usize| match program.step_of(value) {
            None => &slot.inputs[value],
            Some(step) => {
                backend.buffer_numbers.get(step).map_or(&slot.output, |&it| &self.intermediates[it])
            }
        };
        let spots = &mut self.jobs.back_mut().expect("a slab was just pushed").spots[first_spot..];
        let mut events = Vec::new();
        for (index, first) in backend.originals.iter().enumerate() {
            let (step, method) =
                (self.steps.get_mut(first).expect("it was built"), &backend.methods[first]);
            let is_first_use = self.blocks == 0 && index == *first;
            let (planned, result) = (&program.steps[index], program.inputs.len() + index);
            let (source, target) = (memory_of(planned.inputs[0]), memory_of(result));
            let mut further: Vec<_> = planned.inputs[1..].iter().map(|&it| memory_of(it)).collect();
            let mask = if planned.masked() { further.remove(0) } else { &step.table };
            let d = step.kept.as_ref().unwrap_or(d);
            let usual =
                [source, mask, &slot.control, target, &slot.control, &step.table, a, b, c, d];
            let memories = [&usual[..], &further].concat();
            let outputs = |step: usize| layouts.map(|layout| layout.steps[step][0].output_length);
            let mut geometry = backend.control(&self.bounds).geometry(
                layouts,
                index,
                method.pitches(self.bounds.outputs[index]),
            );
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
            for kept in spots.iter_mut().map(|spot| &mut spot.steps[index]) {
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
        let in_bytes = |[x, y, z]: Extent| [x * self.backend.program.output().bytes(), y, z];
        let origin = in_bytes([X, Y, Z].map(|axis| block[axis].start - slab[axis].start));
        let host = Corner { origin, array: in_bytes(extent_of(slab)) };
        let extent = in_bytes(extent_of(block));
        let samples = Transfer { host, device: Corner { origin: [0; 3], array: extent }, extent };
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

    /// Moves each block on by one station: `next` computes, the one before it downloads, and the
    /// one before that is waited for.
    fn advance(&mut self, next: Option<Flight>) -> Result<()> {
        let computed = std::mem::replace(&mut self.computing, next);
        let started = computed
            .map(|flight| self.download(&flight).map(|events| (flight, events)))
            .transpose()?;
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
            // Asking for every end also finds a command that failed without failing those after it.
            let ends =
                events.iter().map(|event| event.time(Moment::End)).collect::<Result<Vec<u64>>>()?;
            let [start, end] = [events[0].time(Moment::Start)?, ends[ends.len() - 1]]
                .map(|time| host_epoch + Duration::from_nanos(time.saturating_sub(device_epoch)));
            let queue = format!("opencl:{} {queue}", self.backend.device.info.index);
            finished.timings.push(Timing { queue, activity, during: start..end });
        }
        let counters = bytemuck::cast_slice(&self.host_controls[flight.number % 3]);
        finished.counts = finished.counts + read_counts(counters);
        for spot in &mut finished.spots {
            spot.fft_peak = spot.fft_peak.max(read_fft_peak(counters));
        }
        self.complete += usize::from(flight.is_last_of_slab);
        Ok(())
    }

    fn drain(&self) {
        // On a lost device these fail, and then nothing is running either.
        let _ = [self.kernels.finish(), self.transfers.finish()];
    }
}

impl Engine for OpenClEngine<'_> {
    fn push(&mut self, job: SlabJob, _: ShouldStop) -> Result<()> {
        let (slab, backend) = (job.slab.clone(), self.backend);
        self.jobs.push_back(SlabResult {
            job,
            counts: Default::default(),
            timings: Vec::new(),
            spots: Vec::new(),
        });
        let [xs, ys] = [X, Y].map(|axis| spans(slab.region[axis].clone(), self.bounds.block[axis]));
        let z = &slab.region[Z];
        for region in ys.flat_map(|y| xs.clone().map(move |x| [x, y.clone(), z.clone()])) {
            let [x, y] = [X, Y].map(|it| AxisLayout::new(backend.program, it, region[it].clone()));
            let (layouts, enqueued) = ([&x, &y, &slab.planes], Instant::now());
            let uploads = self.upload(layouts)?;
            let first_spot = self.take_spots(layouts, &region);
            let kernels = self.launch(layouts, first_spot, uploads.last())?;
            let is_last_of_slab =
                [X, Y].into_iter().all(|axis| region[axis].end == slab.region[axis].end);
            let job = self.jobs_popped + self.jobs.len() - 1;
            let number = self.blocks;
            self.blocks += 1;
            self.advance(Some(Flight {
                number,
                job,
                is_last_of_slab,
                region,
                enqueued,
                uploads,
                kernels,
            }))?;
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
