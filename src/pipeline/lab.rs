//! CIELab images, whose one sample type is unsigned for L* and signed for a* and b*.
//!
//! They are filtered in a signed type of twice the width, which holds both.

use std::ops::Range;

use crate::{
    error::{Error, Result},
    format::{Header, Input, Sink, Source},
    graph::{
        program::{
            Program, {self},
        },
        stage::Stage,
    },
    spec::Filter,
    volume::{
        SampleType::{
            *, {self},
        },
        X, Y,
    },
};

#[derive(Clone)]
pub struct Lab {
    stored: SampleType,
    wide: SampleType,
    /// The true type of each volume.
    types: Vec<SampleType>,
    plane_voxels: usize,
    /// The results go back into the stored type.
    narrows: bool,
}

impl Lab {
    pub fn of(header: &Header, filter: &Filter, stages: &[Stage]) -> Result<Option<Self>> {
        let (stored, extent) = (header.sample, header.extent());
        let (is_signed, signed, wide) = match (header.signed_volumes(), stored, header.scale) {
            (Some(is_signed), U8, None) => (is_signed, I8, I16),
            (Some(is_signed), U16, None) => (is_signed, I16, I32),
            _ => return Ok(None),
        };
        let narrows = !program::convolves(stages) && filter.output_type.unwrap_or(stored) == stored;
        if let Some(unsigned @ (U8 | U16 | U32 | U64)) = filter.output_type.filter(|_| !narrows) {
            return Err(Error::Usage(format!(
                "it is CIELab, whose a* and b* are signed; give a signed or float --type, not {unsigned}"
            )));
        }
        let types = (0..header.volumes()).map(|it| if is_signed(it) { signed } else { stored });
        let plane_voxels = extent[X] * extent[Y];
        Ok(Some(Self { stored, wide, types: types.collect(), plane_voxels, narrows }))
    }

    pub fn compile(&self, filter: &Filter, stages: &[Stage]) -> Result<Program> {
        let input =
            program::Input { sample: self.wide, scale: None, masked: filter.mask.is_some() };
        let output = filter.output_type.unwrap_or(self.stored.working_float());
        Program::compile(stages, input, Some(if self.narrows { self.wide } else { output }))
    }

    /// The type of the output file.
    pub fn written(&self, program: &Program) -> SampleType {
        if self.narrows { self.stored } else { program.output }
    }

    pub fn widen(&self, input: Input) -> Input {
        Input { source: Box::new(Widened { source: input.source, lab: self.clone() }), ..input }
    }

    /// `depth` planes of each volume are written.
    pub fn narrow(self, sink: Box<dyn Sink>, depth: usize) -> Box<dyn Sink> {
        if !self.narrows {
            return sink;
        }
        let plane = vec![0; self.plane_voxels * self.stored.bytes()];
        Box::new(Narrowed { sink, lab: self, depth, written: 0, plane })
    }
}

struct Widened {
    source: Box<dyn Source>,
    lab: Lab,
}

impl Source for Widened {
    fn read(&mut self, volume: usize, planes: Range<usize>, into: &mut [u8]) -> Result<()> {
        let (own, wide) = (self.lab.types[volume], self.lab.wide);
        let count = into.len() / wide.bytes();
        self.source.read(volume, planes, &mut into[..count * own.bytes()])?;
        // From the end, so that no sample is overwritten before it is read.
        for index in (0..count).rev() {
            wide.store(into, index, own.cast(own.load(into, index), wide).0);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}

struct Narrowed {
    sink: Box<dyn Sink>,
    lab: Lab,
    depth: usize,
    /// The planes so far, of all volumes.
    written: usize,
    plane: Vec<u8>,
}

impl Sink for Narrowed {
    fn write(&mut self, planes: &[u8]) -> Result<()> {
        let Lab { wide, plane_voxels, .. } = self.lab;
        for plane in planes.chunks(plane_voxels * wide.bytes()) {
            let own = self.lab.types[self.written / self.depth];
            for index in 0..plane_voxels {
                own.store(&mut self.plane, index, wide.cast(wide.load(plane, index), own).0);
            }
            self.sink.write(&self.plane)?;
            self.written += 1;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish()
    }
}
