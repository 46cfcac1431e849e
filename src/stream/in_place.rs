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
        engine::Slab,
        staging::Lease,
    },
    error::{Error, Result},
    plan::{AxisLayout, Cut},
    volume::{SampleType, X, Y, Z, extent_of},
};

/// Enough for each thread to touch fresh pages of its own, and little enough to stop soon.
const SLAB_BYTES: usize = 128 << 20;

/// Whether the steps have no window, and the sources hold whole planes in memory. So must the sink,
/// unless the samples pass unchanged.
pub fn is_possible(task: &Task, cut: &Cut, ports: &mut SourcesAndSink) -> bool {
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
            let mut inputs = ports.sources.iter().zip(&program.inputs);
            inputs.all(|(it, input)| {
                it.in_memory(volume).is_some_and(|it| is_aligned(it, input.sample))
            }) && (program.steps.is_empty()
                || ports.sink.in_memory(volume).is_some_and(|it| is_aligned(it, program.output())))
        })
}

/// Gives the sink the source's own memory.
pub fn pass_on(
    task: &Task,
    (cut, codecs): (&Cut, &ThreadPool),
    SourcesAndSink { sources, sink }: SourcesAndSink,
    observer: &dyn Observer,
    mut outcome: Outcome,
) -> Result<Outcome> {
    let ([width, height, _], began) = (extent_of(&task.region), Instant::now());
    let (plane_bytes, first) =
        (width * height * task.program.output().bytes(), task.region[Z].start);
    sink.prepare(cut.unused_bytes / 2);
    for (slab, (volume, [x, y, z])) in slabs(task, cut.slab.block).enumerate() {
        if observer.should_stop() {
            return Err(Error::Interrupted);
        }
        let planes =
            &sources[0].in_memory(volume).expect(LENT)[z.start * plane_bytes..z.end * plane_bytes];
        let start = began.elapsed().as_secs_f64();
        codecs.install(|| sink.write(volume, &[x, y, z.start - first..z.end - first], planes))?;
        let (queue, end) = ("writer".into(), began.elapsed().as_secs_f64());
        outcome.spans.push(Span { queue, activity: Activity::Write, slab, start, end });
        observer.written((width * height * z.len()) as u64);
    }
    Ok(outcome)
}

/// Computes the steps into the sink's own memory.
pub fn compute(
    task: &Task,
    (cpu, cut): (&CpuBackend, &Cut),
    SourcesAndSink { sources, sink }: SourcesAndSink,
    observer: &dyn Observer,
    mut outcome: Outcome,
) -> Result<Outcome> {
    let (program, [width, height, _], began) =
        (task.program, extent_of(&task.region), Instant::now());
    let (mut engine, mut shape) = (CpuEngine::start(cpu, &cut.slab)?, cut.slab.block);
    let plane_bytes = width * height * program.output().bytes();
    // A lone step keeps nothing between its slabs, so no budget limits them.
    if program.steps.len() == 1 {
        shape[Z] = shape[Z].max(SLAB_BYTES / plane_bytes);
    }
    let layout = |axis: usize, range| AxisLayout::new(program, axis, range);
    let band = Arc::new([X, Y].map(|axis| layout(axis, task.region[axis].clone())));
    for (index, (volume, region)) in slabs(task, shape).enumerate() {
        let (planes, all_planes) = (layout(Z, region[Z].clone()), task.region[Z].clone());
        let inputs =
            sources.iter().zip(&program.inputs).zip(&planes.held).map(|((source, own), held)| {
                let (bytes, held) =
                    (own.extent[X] * own.extent[Y] * own.sample.bytes(), &held.ranges[0]);
                &source.in_memory(volume).expect(LENT)[held.start * bytes..held.end * bytes]
            });
        let (inputs, first, depth) =
            (Vec::from_iter(inputs), region[Z].start - all_planes.start, region[Z].len());
        let output =
            &mut sink.in_memory(volume).expect(LENT)[first * plane_bytes..][..depth * plane_bytes];
        let (band, memory, offsets) = (band.clone(), Lease::empty(), Vec::new());
        let slab = Slab { index, volume, region, all_planes, band, planes, memory, offsets };
        let start = began.elapsed().as_secs_f64();
        let counts = engine.filter_until(&slab, (&inputs, output), &|| observer.should_stop())?;
        check_counts(task, &slab, counts)?;
        outcome.clipped += counts.clipped;
        let (queue, end) = ("cpu".into(), began.elapsed().as_secs_f64());
        outcome.spans.push(Span { queue, activity: Activity::Kernel, slab: index, start, end });
        observer.written((width * height * depth) as u64);
    }
    (outcome.schedule.slabs, outcome.schedule.slab_depth) =
        (outcome.spans.len(), shape[Z].min(task.region[Z].len()));
    Ok(outcome)
}

const LENT: &str = "an end that is in memory stays there";
