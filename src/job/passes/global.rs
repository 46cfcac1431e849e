//! Runs a global operation as a pass.

use std::time::Instant;

use super::{Passes, View, plan::Part};
use crate::{
    backend::engine::Timing,
    error::{Error, Result},
    graph::{
        global::{GlobalOp, Upstream, Wanted},
        step::Value,
    },
    stream::record::{Activity, Observer, Span},
    volume::{Region, Sink, Source, extent_of, voxel_count},
};

impl Passes<'_> {
    /// Runs an operation on `input` to give a part. Returns how many voxels were clipped.
    pub(super) fn run_global(
        &mut self,
        op: &dyn GlobalOp,
        input: Value,
        Part { value, volumes, region }: &Part,
        sink: &mut dyn Sink,
    ) -> Result<u64> {
        let (runner, shapes) = (self.context.runner, &self.context.graph.shapes);
        // The operation gets half of the free memory. The sink and the steps before the operation
        // share the other half.
        let free = runner.memory_beside(self.reserved_bytes, sink)?;
        let (memory, for_sink) = (free / 2, sink.least_memory() + sink.prepare(free / 8));
        let (output, threads) = (shapes[*value].sample, runner.threads());
        let wanted =
            Wanted { volumes, region, input: shapes[input].sample, output, memory, threads };
        let (began, progress) = (self.began, self.progress.clone());
        let (counts, start) = (op.needs_source(), Instant::now());
        let mut sink = Watched { sink, observer: &*progress, counts, began, spans: Vec::new() };
        let clipped = if op.needs_source() {
            op.run(&mut self.views(&[input], None).remove(0), &wanted, &mut sink)
        } else {
            let count = volumes.iter().map(|&volume| op.input_volumes(volume).len()).sum();
            let all = (count, op.input_region(region));
            let mut streamed =
                Streamed { passes: self, value: input, all, reserved: memory + for_sink };
            op.run(&mut streamed, &wanted, &mut sink)
        }?;
        let timing = Timing::since(start, op.name(), Activity::Kernel);
        self.outcome.spans.push(Span::of(timing, 0, began));
        self.outcome.spans.append(&mut sink.spans);
        Ok(clipped)
    }
}

impl Upstream for View<'_> {
    fn stream(&mut self, _: &[usize], _: &Region, _: &mut dyn Sink) -> Result<()> {
        unreachable!("an operation that needs a source reads from that")
    }

    fn source(&mut self) -> &mut dyn Source {
        self
    }
}

struct Streamed<'a, 'b> {
    passes: &'a mut Passes<'b>,
    value: Value,
    /// How many volumes the operation takes in all, and which region.
    all: (usize, Region),
    reserved: usize,
}

impl Upstream for Streamed<'_, '_> {
    fn stream(&mut self, volumes: &[usize], region: &Region, sink: &mut dyn Sink) -> Result<()> {
        if (volumes.len(), region) != (self.all.0, &self.all.1) {
            self.passes.last_reads.clear();
        }
        let part = Part { value: self.value, volumes: volumes.to_vec(), region: region.clone() };
        self.passes.stream(&part, self.reserved, sink).map(drop)
    }

    fn source(&mut self) -> &mut dyn Source {
        unreachable!("an operation that needs no source streams its input")
    }
}

/// The sink of an operation. It reports progress, times the writes, and stops the operation when
/// the observer asks for that.
struct Watched<'a> {
    sink: &'a mut dyn Sink,
    observer: &'a dyn Observer,
    /// Whether writes count as progress. If the operation streams its input, that stream counts
    /// instead.
    counts: bool,
    began: Instant,
    spans: Vec<Span>,
}

impl Sink for Watched<'_> {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        if self.observer.should_stop() {
            return Err(Error::Interrupted);
        }
        let start = Instant::now();
        self.sink.write(volume, region, voxels)?;
        let timing = Timing::since(start, "writer", Activity::Write);
        self.spans.push(Span::of(timing, self.spans.len(), self.began));
        if self.counts {
            self.observer.written(voxel_count(extent_of(region)) as u64);
        }
        Ok(())
    }
}
