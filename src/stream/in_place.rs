//! Runs a task from memory to memory on the CPU, where staging would only add copies.

use std::{ops::Range, sync::Arc, time::Instant};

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
    graph::{
        program::{Program, ProgramInput},
        step::Step,
    },
    plan::{AxisLayout, Cut, Packed, within},
    volume::{Extent, Region, SampleType, X, Y, Z, extent_of, voxel_count},
};

/// The most rows of a slab, each of which has a lock.
const MOST_ROWS: usize = 1 << 17;
/// How long a slab should take. In that time each thread touches fresh pages of its own, and the
/// progress still moves.
const SLAB_SECONDS: f64 = 0.05;

/// Whether a task can run in place. Each slab must be one run of bytes in each source, and in the
/// sink. The sources must be in memory. The sink must be too, unless there are no steps.
pub fn is_possible(task: &Task, cut: &Cut, io: &mut SourcesAndSink) -> bool {
    let Task { program, region, volumes, .. } = task;
    let is_aligned =
        |memory: &[u8], sample: SampleType| memory.as_ptr().addr().is_multiple_of(sample.bytes());
    let slowest = slowest_axis(program);
    let is_whole = |axis: usize| {
        let holds_all =
            |(held, input): (&Packed, &ProgramInput)| held.length() == input.extent[axis];
        region[axis] == (0..program.lengths(axis)[program.values() - 1])
            && cut.slab.block[axis] == region[axis].len()
            && (AxisLayout::new(program, axis, region[axis].clone()).held.iter())
                .zip(&program.inputs)
                .all(holds_all)
    };
    let reads_one_run =
        |step: &Step| step.growth == [0; 3] && (!step.wraps() || step.size[slowest] == 1);
    program.steps.iter().all(reads_one_run)
        && (0..*volumes).all(|volume| {
            let mut inputs = io.sources.iter().zip(&program.inputs);
            inputs.all(|(it, input)| {
                it.in_memory(volume).is_some_and(|it| is_aligned(it, input.sample))
            }) && (program.steps.is_empty()
                || io.sink.in_memory(volume).is_some_and(|it| is_aligned(it, program.output())))
        })
        && (X..slowest).all(is_whole)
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
    let (output_extent, output_bytes) = (extent_of(&task.region), program.output().bytes());
    let engine = (!program.steps.is_empty()).then(|| CpuEngine::start(cpu, &cut.slab));
    let mut engine = engine.transpose()?;
    match &program.steps[..] {
        [] => drop(sink.prepare(cut.unused_bytes / 2)),
        // A lone step keeps nothing between its slabs, so its budget does not limit them.
        [step] if step.tiling.is_none() && !cut.is_depth_given => {
            let in_time = SLAB_SECONDS / (cpu.seconds_per_voxel() * voxel_count(shape) as f64);
            let factor = (in_time as usize).min(MOST_ROWS / (shape[Y] * shape[Z])).max(1);
            // A signal keeps its bands, as its map of columns grows with them.
            shape[slowest_axis(program).max(Y)] *= factor
        }
        _ => {}
    }
    let mut band: Option<(Region, Arc<[AxisLayout; 2]>)> = None;
    for (index, (volume, region)) in slabs(task, shape).enumerate() {
        if observer.should_stop() {
            return Err(Error::Interrupted);
        }
        let layout = |axis: usize| AxisLayout::new(program, axis, region[axis].clone());
        band.take_if(|(earlier, _)| earlier[..Z] != region[..Z]);
        let band = &band.get_or_insert_with(|| (region.clone(), Arc::new([X, Y].map(layout)))).1;
        let (planes, written) = (layout(Z), within(&region, &task.region));
        let input = |value: usize| {
            let held = [&band[X], &band[Y], &planes].map(|it| it.held[value].ranges[0].clone());
            let ProgramInput { extent, sample } = program.inputs[value];
            &sources[value].in_memory(volume).expect(STAYS)[bytes_of(&held, extent, sample.bytes())]
        };
        let (inputs, start) = (Vec::from_iter((0..sources.len()).map(input)), Instant::now());
        let timing = if let Some(engine) = &mut engine {
            let bytes = bytes_of(&written, output_extent, output_bytes);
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
        observer.written(voxel_count(extent_of(&written)) as u64);
    }
    outcome.schedule.slabs = outcome.spans.len();
    outcome.schedule.slab_depth = shape[Z].min(task.region[Z].len());
    Ok(outcome)
}

/// The axis along which slabs follow one another: z in a volume, y in an image and x in a signal.
fn slowest_axis(program: &Program) -> usize {
    let is_long = |&axis: &usize| program.lengths(axis).iter().any(|&length| length > 1);
    [Z, Y].into_iter().find(is_long).unwrap_or(X)
}

/// Where a region that is one run lies in a volume.
fn bytes_of(region: &Region, [width, height, _]: Extent, sample_bytes: usize) -> Range<usize> {
    let first = (region[Z].start * height + region[Y].start) * width + region[X].start;
    first * sample_bytes..(first + voxel_count(extent_of(region))) * sample_bytes
}
