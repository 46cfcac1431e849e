//! The three middle sections of the first volume, before and after a filter.
//!
//! The sections are tapped from the streams of the run itself, so that pipes need no second pass.

mod sections;

use sections::Sections;

use super::region::unbinned;
use crate::{
    error::Result,
    format::Header,
    spec::volumes::Reading,
    stream::Task,
    volume::{ReadPlan, Region, Sink, Source, Spacing},
};

#[derive(Clone, Debug)]
pub struct Preview {
    pub before: Sections,
    pub after: Sections,
}

impl Preview {
    pub fn new(input: &Header, spacing: &Spacing, task: &Task) -> Self {
        let upwards = input.format().profile().is_drawn_upwards;
        let (program, bin) = (task.program, task.program.bin());
        let reading = Reading { sample: program.input, scale: input.scale };
        let before = Sections::new(&unbinned(&task.region, bin), spacing, upwards, reading);
        let reading = Reading { sample: program.output, scale: program.output_scale };
        Self { after: before.of_output(&task.region, bin, reading), before }
    }

    pub fn tap<'a>(
        &'a mut self,
        source: &'a mut dyn Source,
        sink: Box<dyn Sink + 'a>,
    ) -> (TappedSource<'a>, Box<dyn Sink + 'a>) {
        let sink = TappedSink { sink, sections: &mut self.after };
        (TappedSource { source, sections: &mut self.before }, Box::new(sink))
    }
}

pub struct TappedSource<'a> {
    source: &'a mut dyn Source,
    sections: &'a mut Sections,
}

impl Source for TappedSource<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(volume, region, into)?;
        if volume == 0 {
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
