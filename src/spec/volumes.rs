//! The volumes that a filter itself names: kernels, footprints and masks, of any type.

use std::{ops::Range, path::Path};

use crate::{
    error::{Error, Result},
    format::{self, Header, Input, Location, ReadOptions, Source},
    text::dimensions,
    volume::{Extent, SampleType, Scale, X, Y},
};

/// How stored samples become real-world values.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub sample: SampleType,
    pub scale: Option<Scale>,
}

impl Reading {
    pub fn of(header: &Header) -> Self {
        Self { sample: header.sample, scale: header.scale }
    }

    pub fn value(self, samples: &[u8], index: usize) -> f64 {
        let stored = self.sample.decode(self.sample.load(samples, index)).to_f64();
        self.scale.map_or(stored, |scale| stored * scale.slope + scale.intercept)
    }
}

/// Opens a file that must hold exactly one volume.
pub(super) fn open_single(path: &Path, what: &str, out_of_order: bool) -> Result<Input> {
    let location = Location::Path(path.to_owned());
    let mut options = ReadOptions { out_of_order, ..ReadOptions::default() };
    let mut input = format::open(&location, &options)?;
    let found = input.header.describe();
    // tifffile saves a 3x3x3 array as colour and appended slices as series; ImageJ may call them frames.
    if path.is_file()
        && matches!((found.volumes, found.series, found.axes.len()), (2.., _, 3) | (1, 2.., _))
    {
        options.axes = "zyx".parse().ok();
        input = format::open(&location, &options).unwrap_or(input);
    }
    let found = input.header.describe();
    let held = match (found.volumes, found.series) {
        (1, 1) => return Ok(input),
        (1, series) => format!("{series} series"),
        (count, _) => format!("{count} (axes {})", found.axes),
    };
    Err(Error::file(path, format!("a {what} must be one volume, but this holds {held}")))
}

/// Opens a mask for volumes of `extent`. Its source gives one byte a voxel, 1 inside and 0 outside.
pub fn open_mask(path: &Path, extent: Extent, out_of_order: bool) -> Result<Input> {
    let input = open_single(path, "mask", out_of_order)?;
    if input.header.extent() != extent {
        let [own, wanted] = [input.header.extent(), extent].map(dimensions);
        let cause = format!("the mask is {own} voxels, but must be {wanted} like the input");
        return Err(Error::file(path, cause));
    }
    let reading = Reading::of(&input.header);
    let plane = vec![0; extent[X] * extent[Y] * reading.sample.bytes()];
    Ok(Input { source: Box::new(Mask { source: input.source, reading, plane }), ..input })
}

struct Mask {
    source: Box<dyn Source>,
    reading: Reading,
    plane: Vec<u8>,
}

impl Source for Mask {
    fn read(&mut self, _volume: usize, planes: Range<usize>, into: &mut [u8]) -> Result<()> {
        let voxels = self.plane.len() / self.reading.sample.bytes();
        for (z, flags) in planes.zip(into.chunks_mut(voxels)) {
            self.source.read(0, z..z + 1, &mut self.plane)?;
            if self.reading.sample.bytes() == 1 && self.reading.scale.is_none() {
                flags.iter_mut().zip(&self.plane).for_each(|(flag, byte)| *flag = 1.min(*byte));
                continue;
            }
            for (index, flag) in flags.iter_mut().enumerate() {
                // SPM marks the outside of a float mask with NaN.
                *flag = u8::from(self.reading.value(&self.plane, index).abs() > 0.0);
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}
