//! Three sections of the first volume, before and after a filter.
//!
//! The sections are tapped from the streams of the run itself, so that pipes need no second pass.
//! With no output, each is computed on its own.

mod sections;

use sections::Sections;

use super::measure::Passes;
use crate::{
    error::{Error, Result},
    format::Header,
    graph::program::Program,
    spec::volumes::Reading,
    stream::record::Outcome,
    volume::{Extent, Grid, ReadPlan, Region, Sink, Source, Spacing, X, Y, Z},
};

#[derive(Clone, Debug)]
pub struct Preview {
    pub before: Sections,
    pub after: Sections,
}

impl Preview {
    /// Of a `region` of the output, through its middle or through a `voxel` of the input.
    pub fn new(
        input: &Header,
        spacing: &Spacing,
        program: &Program,
        (region, voxel): (&Region, Option<Extent>),
    ) -> Result<Self> {
        let upwards = input.format().profile().is_drawn_upwards;
        let grid = Grid::binned(input.extent(), program.bin());
        let ranges = grid.under(region, input.extent());
        let voxel = voxel.unwrap_or(ranges.each_ref().map(|range| range.start + range.len() / 2));
        if (0..3).any(|axis| !ranges[axis].contains(&voxel[axis])) {
            let ([x, y, z], ranges) =
                (voxel, ranges.map(|it| format!("{}:{}", it.start, it.end)).join(","));
            return Err(Error::Usage(format!(
                "--preview-at {x},{y},{z} lies outside {ranges}; each end is left out"
            )));
        }
        let reading = Reading { sample: program.input, scale: input.scale };
        let before = Sections::new((&ranges, voxel), spacing, upwards, reading);
        let reading = Reading { sample: program.output, scale: program.output_scale };
        Ok(Self { after: before.of_output(region, grid, reading), before })
    }

    /// Computes only the sections, of one volume.
    pub fn compute(
        &mut self,
        program: &Program,
        (volume, region): (usize, &Region),
        passes: Passes,
    ) -> Result<Outcome> {
        let places = self.after.views.each_ref().map(|view| (view.axes[Z], view.at));
        let source =
            &mut TappedSource { source: passes.source, sections: &mut self.before, volume };
        let mut passes = Passes { source, mask: passes.mask.map(|mask| mask as _), ..passes };
        let mut outcome = Outcome::default();
        for (through, at) in places {
            let (mut section, at) = (region.clone(), self.after.shown(through, at));
            section[through] = at..at + 1;
            self.after.corner = [X, Y, Z].map(|axis| section[axis].start);
            let sink = SectionSink(&mut self.after);
            outcome.schedule = passes.run(program, (&[volume], section), sink)?.schedule;
        }
        passes.finish().map(|()| outcome)
    }

    pub fn tap<'a>(
        &'a mut self,
        source: &'a mut dyn Source,
        sink: Box<dyn Sink + 'a>,
    ) -> (TappedSource<'a>, Box<dyn Sink + 'a>) {
        let sink = TappedSink { sink, sections: &mut self.after };
        (TappedSource { source, sections: &mut self.before, volume: 0 }, Box::new(sink))
    }
}

pub struct TappedSource<'a> {
    source: &'a mut dyn Source,
    sections: &'a mut Sections,
    volume: usize,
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

struct TappedSink<'a> {
    sink: Box<dyn Sink + 'a>,
    sections: &'a mut Sections,
}

impl Sink for TappedSink<'_> {
    fn prepare(&mut self, bytes: usize) -> usize {
        self.sink.prepare(bytes)
    }

    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        if volume == 0 {
            self.sections.take(region, voxels);
        }
        self.sink.write(volume, region, voxels)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish()
    }
}

struct SectionSink<'a>(&'a mut Sections);

impl Sink for SectionSink<'_> {
    fn write(&mut self, _volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        self.0.take(region, voxels);
        Ok(())
    }
}
