//! A picture of the three middle sections of the first volume, before and after a filter.
//!
//! The sections are tapped from the streams of the run itself, so that pipes need no second pass.

mod canvas;
mod draw;
mod sections;

use std::{ops::Range, path::Path};

use sections::Sections;

use crate::{
    error::{Error, Result},
    format::{Format, Header},
    spec::volumes::Reading,
    stream::Task,
    volume::{ReadPlan, Region, Sink, Source, Spacing, Z},
};

pub struct Preview {
    before: Sections,
    after: Sections,
    planes: Range<usize>,
}

impl Preview {
    pub fn new(input: &Header, spacing: &Spacing, task: &Task) -> Self {
        // Viewers of NIfTI draw y and z upwards, and viewers of TIFF downwards.
        let upwards = input.format == Format::Nifti;
        let sections =
            |reading| Sections::new(task.extent, &task.region[Z], spacing, upwards, reading);
        let output = Reading { sample: task.program.output, scale: task.program.output_scale };
        Self {
            before: sections(Reading { sample: task.program.input, scale: input.scale }),
            after: sections(output),
            planes: task.region[Z].clone(),
        }
    }

    pub fn tap<'a>(
        &'a mut self,
        source: &'a mut dyn Source,
        sink: Box<dyn Sink>,
    ) -> (TappedSource<'a>, Box<dyn Sink + 'a>) {
        let sink = TappedSink { sink, sections: &mut self.after, planes: self.planes.clone() };
        (TappedSource { source, sections: &mut self.before }, Box::new(sink))
    }

    pub fn to_png(&self, title: &str) -> Result<Vec<u8>> {
        let picture = draw::draw(title, &self.before, &self.after);
        picture.to_png().map_err(|cause| Error::io(Path::new("the preview"), cause.into()))
    }
}

pub struct TappedSource<'a> {
    source: &'a mut dyn Source,
    sections: &'a mut Sections,
}

impl Source for TappedSource<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let planes = region[Z].clone();
        self.source.read(volume, region, into)?;
        if volume == 0 {
            for (z, plane) in planes.zip(into.chunks(self.sections.plane_bytes())) {
                self.sections.take(z, plane);
            }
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
    /// The planes of the first volume that are yet to come.
    planes: Range<usize>,
}

impl Sink for TappedSink<'_> {
    fn write(&mut self, volume: usize, region: &Region, planes: &[u8]) -> Result<()> {
        for (plane, z) in planes.chunks(self.sections.plane_bytes()).zip(&mut self.planes) {
            self.sections.take(z, plane);
        }
        self.sink.write(volume, region, planes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish()
    }
}
