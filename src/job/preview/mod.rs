//! Three sections of the first volume, before and after a filter.
//!
//! The sections are copied from the voxels that the job reads and writes, so a pipe needs no second
//! pass. If the job has no output, each section is computed on its own.

mod projection;
mod sections;

pub use sections::Sections;

use super::{
    chain::Chain,
    passes::{Part, Passes},
    request::Request,
};
use crate::{
    error::{Error, Result},
    message::{JobOption, message},
    ops::volumes::Reading,
    volume::{ReadPlan, Region, Sink, Source, Spacing, Values, X, Y, Z},
};

#[derive(Clone, Debug)]
pub struct Preview {
    pub before: Sections,
    pub after: Sections,
    /// What the result holds.
    pub values: Values,
}

/// Returns the side of the panels on a contact sheet of so many scans, in pixels.
pub fn thumbnail_side(scans: usize) -> usize {
    match scans {
        ..=12 => 256,
        13..=100 => 160,
        _ => 128,
    }
}

impl Preview {
    /// Prepares the sections of a `region` of the output. They go through the voxel that is
    /// requested, or else through the region's middle.
    pub fn new(
        chain: &Chain,
        spacing: &Spacing,
        region: &Region,
        request: &Request,
    ) -> Result<Self> {
        let (input, grid) = (chain.header(), chain.grid());
        let upwards = input.format().profile().is_drawn_upwards;
        let ranges = grid.under(region, input.extent());
        let voxel = request
            .preview_at
            .unwrap_or(ranges.each_ref().map(|range| range.start + range.len() / 2));
        if (0..3).any(|axis| !ranges[axis].contains(&voxel[axis])) {
            let ([x, y, z], ranges) =
                (voxel, ranges.map(|it| format!("{}:{}", it.start, it.end)).join(","));
            return Err(Error::usage(message!(
                JobOption::PreviewAt.set_to(format!("{x},{y},{z}")),
                " lies outside {ranges}; each end is left out"
            )));
        }
        let reading = Reading { sample: chain.graph.shapes[0].sample, scale: input.scale };
        let before = Sections::new(&ranges, voxel, spacing, upwards, reading, request.preview_side);
        let reading = Reading { sample: chain.sample, scale: chain.graph.output_scale };
        let mut preview = Self {
            after: before.of_output(region, grid, reading),
            before,
            values: chain.facts.values,
        };
        // Later stages only refine a sparse result, unless it is set aside under a name.
        let mut from_last = chain.stages.iter().rev().enumerate();
        if from_last.any(|(later, it)| it.is_sparse && (later == 0 || it.gives_name.is_none())) {
            preview.before.project(&ranges);
            preview.after.project(region);
        }
        Ok(preview)
    }

    /// Is called once all voxels have streamed past.
    pub(super) fn finished(mut self) -> Self {
        self.before.finish();
        self.after.finish();
        self
    }
}

/// Computes only the sections of a part's first volume.
pub fn compute_sections(sections: &mut Sections, part: &Part, passes: &mut Passes) -> Result<()> {
    passes.last_reads.clear();
    for (through, at) in sections.views.each_ref().map(|view| (view.axes[Z], view.at)) {
        let (mut region, at) = (part.region.clone(), sections.shown(through, at));
        region[through] = at..at + 1;
        sections.corner = [X, Y, Z].map(|axis| region[axis].start);
        let section = Part { value: part.value, volumes: part.volumes[..1].to_vec(), region };
        passes.compute(&section, &mut TappedSink { sink: None, sections: Some(sections) })?;
    }
    Ok(())
}

/// Reads from a source, and copies the voxels of one volume to the sections.
pub struct TappedSource<'a> {
    pub source: &'a mut dyn Source,
    pub sections: &'a mut Sections,
    pub volume: usize,
}

impl Source for TappedSource<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(volume, region, into)?;
        if volume == self.volume {
            self.sections.take(region, into);
        }
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        self.source.prepare(plan);
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}

/// Gives the voxels to a sink, and those of the first volume to the sections.
pub struct TappedSink<'a> {
    pub sink: Option<&'a mut dyn Sink>,
    pub sections: Option<&'a mut Sections>,
}

impl Sink for TappedSink<'_> {
    fn in_memory(&mut self, volume: usize) -> Option<&mut [u8]> {
        self.sink.as_mut().filter(|_| self.sections.is_none())?.in_memory(volume)
    }

    fn least_memory(&self) -> usize {
        self.sink.as_ref().map_or(0, |sink| sink.least_memory())
    }

    fn prepare(&mut self, bytes: usize) -> usize {
        self.sink.as_mut().map_or(0, |sink| sink.prepare(bytes))
    }

    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        if let Some(sections) = self.sections.as_mut().filter(|_| volume == 0) {
            sections.take(region, voxels);
        }
        self.sink.as_mut().map_or(Ok(()), |sink| sink.write(volume, region, voxels))
    }
}
