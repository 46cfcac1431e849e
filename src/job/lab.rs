//! CIELab images, whose one sample type is unsigned for L* and signed for a* and b*.
//!
//! They are filtered in a signed type of twice the width, which holds both.

use super::chosen_volumes::ChosenVolumes;
use crate::{
    error::{Error, Result},
    format::{Header, OpenInput},
    graph::stage::Stage,
    volume::{
        ReadPlan, Region,
        SampleType::{self, *},
        Sink, Source,
    },
};

#[derive(Clone)]
pub struct Lab {
    stored: SampleType,
    wide: SampleType,
    /// The true type of each volume of the input, and of each that is written.
    types: Vec<SampleType>,
    written_types: Vec<SampleType>,
    /// The results go back into the stored type.
    narrows: bool,
}

impl Lab {
    /// `default_type` is that of the stages' result.
    pub fn of(
        header: &Header,
        selection: &ChosenVolumes,
        output_type: Option<SampleType>,
        (stages, default_type): (&[Stage], SampleType),
    ) -> Result<Option<Self>> {
        let stored = header.sample;
        let (is_signed, signed, wide) = match (header.signed_volumes(), stored, header.scale) {
            (Some(is_signed), U8, None) => (is_signed, I8, I16),
            (Some(is_signed), U16, None) => (is_signed, I16, I32),
            _ => return Ok(None),
        };
        if !selection.volumes.iter().any(|&volume| is_signed(volume)) {
            return Ok(None);
        }
        // Only a file that is still CIELab says which of its samples are signed.
        let narrows = !selection.subset.splits_pixels(header)
            && default_type == stored
            && output_type.unwrap_or(stored) == stored;
        if let Some(unsigned @ (U8 | U16 | U32 | U64)) = output_type.filter(|_| !narrows) {
            return Err(Error::Usage(format!(
                "it is CIELab, whose a* and b* are signed; give a signed or float --type, not {unsigned}"
            )));
        }
        if narrows && stages.iter().any(|stage| stage.name == "rescale") {
            return Err(Error::Usage("it is CIELab, whose channels have no common range; give rescale a signed or float --type".into()));
        }
        let types = (0..header.volumes()).map(|it| if is_signed(it) { signed } else { stored });
        let types: Vec<_> = types.collect();
        let written_types = selection.volumes.iter().map(|&volume| types[volume]).collect();
        Ok(Some(Self { stored, wide, types, written_types, narrows }))
    }

    /// The type in which the chain ends.
    pub fn computed(&self, output_type: Option<SampleType>) -> SampleType {
        if self.narrows { self.wide } else { output_type.unwrap_or(self.stored.working_float()) }
    }

    /// The type that holds L*, a* and b*.
    pub fn wide(&self) -> SampleType {
        self.wide
    }

    /// The type of the output file.
    pub fn written(&self, computed: SampleType) -> SampleType {
        if self.narrows { self.stored } else { computed }
    }

    pub fn widen<'a>(&self, input: OpenInput<'a>) -> OpenInput<'a> {
        OpenInput { source: Box::new(Widened { source: input.source, lab: self.clone() }), ..input }
    }

    pub fn narrow<'a>(self, sink: Box<dyn Sink + 'a>) -> Box<dyn Sink + 'a> {
        if !self.narrows {
            return sink;
        }
        Box::new(Narrowed { sink, lab: self, narrow: Vec::new() })
    }
}

struct Widened<'a> {
    source: Box<dyn Source + 'a>,
    lab: Lab,
}

impl Source for Widened<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        let (own, wide) = (self.lab.types[volume], self.lab.wide);
        let count = into.len() / wide.bytes();
        self.source.read(volume, region, &mut into[..count * own.bytes()])?;
        // From the end, so that no sample is overwritten before it is read.
        for index in (0..count).rev() {
            wide.store(into, index, own.cast(own.load(into, index), wide).0);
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

struct Narrowed<'a> {
    sink: Box<dyn Sink + 'a>,
    lab: Lab,
    narrow: Vec<u8>,
}

impl Sink for Narrowed<'_> {
    fn least_memory(&self) -> usize {
        self.sink.least_memory()
    }

    fn prepare(&mut self, bytes: usize) -> usize {
        self.sink.prepare(bytes)
    }

    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        let (wide, own) = (self.lab.wide, self.lab.written_types[volume]);
        let count = voxels.len() / wide.bytes();
        self.narrow.resize(count * own.bytes(), 0);
        for index in 0..count {
            own.store(&mut self.narrow, index, wide.cast(wide.load(voxels, index), own).0);
        }
        self.sink.write(volume, region, &self.narrow)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish()
    }
}
