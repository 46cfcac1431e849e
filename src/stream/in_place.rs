//! Runs the tasks that have no window straight from memory, where slabs would only add copies.

use std::{sync::Arc, time::Instant};

use rayon::ThreadPool;

use super::{
    SourcesAndSink, Task,
    reader::slabs,
    record::{Activity, Observer, Outcome, Span},
    worker::check_counts,
};
use crate::{
    backend::{
        cpu::{CpuBackend, CpuEngine},
        engine::{Slab, Timing},
        staging::Lease,
    },
    error::{Error, Result},
    plan::{AxisLayout, Cut, within},
    volume::{SampleType, X, Y, Z},
};

/// The size of a slab. It is large enough for each thread to touch fresh pages of its own, and
/// small enough for the job to stop soon when asked.
const SLAB_BYTES: usize = 128 << 20;

/// Whether a task can run in place. Its steps must have no window, and its sources must hold whole
/// planes in memory. The sink must be in memory too, unless there are no steps.
pub fn is_possible(task: &Task, cut: &Cut, io: &mut SourcesAndSink) -> bool {
    let Task { program, region, volumes, .. } = task;
    let is_aligned =
        |memory: &[u8], sample: SampleType| memory.as_ptr().addr().is_multiple_of(sample.bytes());
    let is_whole = |axis: usize| {
        region[axis] == (0..program.lengths(axis)[program.values() - 1])
            && cut.slab.block[axis] == region[axis].len()
    };
    program.steps.iter().all(|step| step.expression().is_some() && step.stride == [1; 3])
        && is_whole(X)
        && is_whole(Y)
        && (0..*volumes).all(|volume| {
            let mut inputs = io.sources.iter().zip(&program.inputs);
            inputs.all(|(it, input)| {
                it.in_memory(volume).is_some_and(|it| is_aligned(it, input.sample))
            }) && (program.steps.is_empty()
                || io.sink.in_memory(volume).is_some_and(|it| is_aligned(it, program.output())))
        })
}

/// Computes the steps into the sink's own memory. Without steps, writes the source's memory.
pub fn run(
    task: &Task,
    cpu: &CpuBackend,
    cut: &Cut,
    codecs: &ThreadPool,
    SourcesAndSink { sources, sink }: SourcesAndSink,
    observer: &dyn Observer,
    mut outcome: Outcome,
) -> Result<Outcome> {
    const STAYS: &str = "a volume that is in memory stays there";
    let (program, began, mut shape) = (task.program, Instant::now(), cut.slab.block);
    let plane = shape[X] * shape[Y];
    let plane_bytes = plane * program.output().bytes();
    let engine = (!program.steps.is_empty()).then(|| CpuEngine::start(cpu, &cut.slab));
    let mut engine = engine.transpose()?;
    match program.steps.len() {
        0 => drop(sink.prepare(cut.unused_bytes / 2)),
        // A lone step keeps nothing between its slabs, so no budget limits them.
        1 => shape[Z] = shape[Z].max(SLAB_BYTES / plane_bytes),
        _ => {}
    }
    let layout = |axis: usize, range| AxisLayout::new(program, axis, range);
    let band = Arc::new([X, Y].map(|axis| layout(axis, task.region[axis].clone())));
    for (index, (volume, region)) in slabs(task, shape).enumerate() {
        if observer.should_stop() {
            return Err(Error::Interrupted);
        }
        let (planes, written) = (layout(Z, region[Z].clone()), within(&region, &task.region));
        let input = |value: usize| {
            let (own, held) = (program.inputs[value], &planes.held[value].ranges[0]);
            let bytes = own.extent[X] * own.extent[Y] * own.sample.bytes();
            &sources[value].in_memory(volume).expect(STAYS)[held.start * bytes..held.end * bytes]
        };
        let (inputs, start) = (Vec::from_iter((0..sources.len()).map(input)), Instant::now());
        let timing = if let Some(engine) = &mut engine {
            let bytes = written[Z].start * plane_bytes..written[Z].end * plane_bytes;
            let output = &mut sink.in_memory(volume).expect(STAYS)[bytes];
            let (band, all_planes) = (band.clone(), task.region[Z].clone());
            let (memory, offsets) = (Lease::empty(), Vec::new());
            let slab = Slab { index, volume, region, all_planes, band, planes, memory, offsets };
            let counts = engine.filter_until(&slab, &inputs, output, &|| observer.should_stop())?;
            check_counts(task, &slab, counts)?;
            outcome.clipped += counts.clipped;
            Timing::since(start, "cpu", Activity::Kernel)
        } else {
            codecs.install(|| sink.write(volume, &written, inputs[0]))?;
            Timing::since(start, "writer", Activity::Write)
        };
        outcome.spans.push(Span::of(timing, index, began));
        observer.written((plane * written[Z].len()) as u64);
    }
    outcome.schedule.slabs = outcome.spans.len();
    outcome.schedule.slab_depth = shape[Z].min(task.region[Z].len());
    Ok(outcome)
}
