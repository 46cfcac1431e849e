//! The volumes that a filter itself names: kernels, footprints and masks, of any type.

use std::path::Path;

use crate::{
    error::{Error, Result},
    format::{self, Header, Location, OpenInput, ReadOptions},
    message::{JobOption, message},
    spec::{Lengths, number_block::NumberBlock},
    volume::{SampleType, Scale, Values, voxel_count, whole},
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
pub fn open_single(path: &Path, what: &str) -> Result<OpenInput<'static>> {
    let location = Location::Path(path.to_owned());
    // Only the values of a kernel and of a PSF are more than inside and outside.
    let values = (!["kernel", "psf"].contains(&what)).then_some(Values::Mask);
    let mut options = ReadOptions { values, series: Some(0), ..ReadOptions::default() };
    let mut input = format::open(&location, &options)?;
    let found = input.header.describe();
    // tifffile saves a 3x3x3 array as colour and appended slices as series; ImageJ may call them
    // frames.
    if path.is_file()
        && matches!((found.volumes, found.series, found.axes.len()), (2.., _, 3) | (1, 2.., _))
    {
        (options.axes, options.series) = ("zyx".parse().ok(), None);
        input = format::open(&location, &options).unwrap_or(input);
    }
    let found = input.header.describe();
    let held = match (found.volumes, found.series) {
        (1, 1) => return Ok(input),
        (1, series) => message!("{series} series"),
        (count, _) => message!(
            format!("{count} (axes {}); write one with convert ", found.axes),
            JobOption::Time.set_to("0:1"),
            " or ",
            JobOption::Channel.set_to(0)
        ),
    };
    Err(Error::file(path, message!("a {what} must be one volume, but this holds ", held)))
}

/// Reads the real-world values of a kernel, a footprint or a PSF.
pub fn read_numbers(path: &Path, what: &str) -> Result<NumberBlock> {
    let OpenInput { header, mut source, .. } = open_single(path, what)?;
    let size = header.extent();
    NumberBlock::check_size(size, what)?;
    let mut samples = vec![0; voxel_count(size) * header.sample.bytes()];
    source.read(0, &whole(size), &mut samples)?;
    source.finish()?;
    let reading = Reading::of(&header);
    let values = (0..voxel_count(size)).map(|index| reading.value(&samples, index));
    let known =
        Some(header.spacing).filter(|_| what == "psf" && header.doubt_about_spacing().is_none());
    let spacing = known.and_then(|spacing| {
        let unit = spacing.unit?;
        Some(Lengths::new([0, 1, 2].map(|it| spacing.step_in(it, unit).unwrap_or(0.0)), unit))
    });
    Ok(NumberBlock { size, values: values.collect(), spacing })
}
