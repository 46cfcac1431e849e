//! A picture of the three middle sections of the first volume, before and after a filter.
//!
//! The sections are tapped from the streams of the run itself, so that pipes need no second pass.

mod canvas;
mod draw;
mod sections;

use std::ops::Range;

pub use sections::Sections;

use crate::{
    error::Result,
    format::{Sink, Source},
};

pub fn render_png(title: &str, before: &Sections, after: &Sections) -> std::io::Result<Vec<u8>> {
    Ok(draw::draw(title, before, after).to_png()?)
}

pub struct TappedSource<'a> {
    pub source: &'a mut dyn Source,
    pub sections: &'a mut Sections,
}

impl Source for TappedSource<'_> {
    fn read(&mut self, volume: usize, planes: Range<usize>, into: &mut [u8]) -> Result<()> {
        self.source.read(volume, planes.clone(), into)?;
        if volume == 0 {
            for (z, plane) in planes.zip(into.chunks(self.sections.plane_bytes())) {
                self.sections.take(z, plane);
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}

pub struct TappedSink<'a> {
    pub sink: Box<dyn Sink + 'a>,
    pub sections: &'a mut Sections,
    /// The planes of the first volume that are yet to come.
    pub planes: Range<usize>,
}

impl Sink for TappedSink<'_> {
    fn write(&mut self, planes: &[u8]) -> Result<()> {
        for (plane, z) in planes.chunks(self.sections.plane_bytes()).zip(&mut self.planes) {
            self.sections.take(z, plane);
        }
        self.sink.write(planes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish()
    }
}
