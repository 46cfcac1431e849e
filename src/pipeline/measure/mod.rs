//! Passes over an input that measure its voxels, or those between two stages: levels and `stats`.

mod distribution;
mod histogram;
pub mod levels;
mod noise;
pub mod stats;
mod tally;

use super::selection::Selected;
use crate::{
    error::Result,
    graph::program::Program,
    stream::{
        Ports, Runner, Task,
        record::{Observer, Outcome},
    },
    volume::{Extent, ReadPlan, Region, Sink, Source, whole},
};

/// An input that can be run through programs again and again, and is finished by someone else.
pub struct Passes<'a> {
    pub runner: &'a Runner,
    pub observer: &'a dyn Observer,
    pub source: &'a mut dyn Source,
    pub mask: Option<&'a mut dyn Source>,
    pub extent: Extent,
    /// More than one pass may follow, so a pipe or gzip must be copied first.
    pub are_many: bool,
}

impl Passes<'_> {
    /// The sink gets a region of the output for each of `volumes`, and counts them from 0.
    pub fn run<'a>(
        &mut self,
        program: &Program,
        (volumes, region): (&[usize], Region),
        sink: impl Sink + 'a,
    ) -> Result<Outcome> {
        let Self { extent, are_many, .. } = *self;
        let program = &program.for_volumes(volumes);
        let task = Task {
            program,
            extent,
            volumes: volumes.len(),
            region,
            extra_staging: 0,
            has_chunks: false,
            holds_labels: false,
        };
        let all = are_many.then(|| whole(extent));
        let source = &mut Borrowed { source: self.source, all: all.clone() };
        let mut source = Selected { source, volumes };
        let mask = self.mask.as_mut().filter(|_| program.masked);
        let mut mask = mask.map(|mask| Borrowed { source: &mut **mask, all });
        let mask = mask.as_mut().map(|mask| mask as _);
        let ports = Ports { source: &mut source, mask, sink: Box::new(sink) };
        self.runner.stream(&task, ports, &OnlyStops(self.observer))
    }

    pub fn finish(&mut self) -> Result<()> {
        self.source.finish()?;
        self.mask.as_mut().map_or(Ok(()), |mask| mask.finish())
    }
}

/// A source that a run does not finish.
struct Borrowed<'a> {
    source: &'a mut dyn Source,
    /// What later passes may read.
    all: Option<Region>,
}

impl Source for Borrowed<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(volume, region, into)
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let mut plan = plan.clone();
        if let Some(region) = self.all.clone() {
            (plan.region, plan.volumes, plan.is_in_order) = (region, None, false);
        }
        self.source.prepare(&plan);
    }
}

/// These passes write nothing, so they are no progress.
struct OnlyStops<'a>(&'a dyn Observer);

impl Observer for OnlyStops<'_> {
    fn should_stop(&self) -> bool {
        self.0.should_stop()
    }
}
