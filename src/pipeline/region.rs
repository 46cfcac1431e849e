//! The part of the output that a job writes.

use std::ops::Range;

use super::options::Options;
use crate::{
    error::{Error, Result},
    format::Header,
    text::dimensions,
    volume::{Extent, Region, X, Y, Z},
};

/// An end that is left out.
const OPEN: usize = usize::MAX;

/// MRC's tools count the images of a stack along z, so there a range of z chooses time points.
pub fn for_input(options: &Options, input: &Header) -> Options {
    let mut options = options.clone();
    if input.is_image_stack() && options.time_range.is_none() {
        let cropped = |crop: &mut Region| std::mem::replace(&mut crop[Z], 0..OPEN);
        options.time_range = options.z_range.take().or_else(|| options.crop.as_mut().map(cropped));
    }
    options
}

/// What the crop or the z range selects of an input of this `extent`, in voxels of the binned
/// volume.
pub fn selected(options: &Options, extent: Extent, bin: Extent) -> Result<Region> {
    if [X, Y, Z].into_iter().any(|axis| bin[axis] > extent[axis]) {
        let (bin, extent) = (bin.map(|it| it.to_string()).join(","), dimensions(extent));
        return Err(Error::Usage(format!(
            "a bin of {bin} does not fit its {extent} voxels; lower --factor"
        )));
    }
    let crop = options.crop.clone().unwrap_or([0..OPEN, 0..OPEN, 0..OPEN]);
    let mut asked = crop.map(|range| ("--crop", range));
    if let Some(planes) = &options.z_range {
        if asked[Z].1 != (0..OPEN) {
            return Err(Error::Usage("--crop and --z-range both choose slices; drop one".into()));
        }
        asked[Z] = ("--z-range", planes.clone());
    }
    let along = |axis: usize| {
        let (flag, Range { start, end }) = asked[axis];
        let (length, bin) = (extent[axis], bin[axis]);
        let (end, typed) =
            if end == OPEN { (length, String::new()) } else { (end, end.to_string()) };
        let whole_bins = start / bin..end.div_ceil(bin).min(length / bin);
        if start < end && end <= length && !whole_bins.is_empty() {
            return Ok(whole_bins);
        }
        let (noun, length) = (["columns", "rows", "slices"][axis], length / bin * bin);
        let binned = if bin > 1 { " in whole bins" } else { "" };
        Err(Error::Usage(format!(
            "{flag} {start}:{typed} does not fit its {length} {noun}{binned}; stay within 0:{length}"
        )))
    };
    Ok([along(X)?, along(Y)?, along(Z)?])
}

/// The input's voxels under a region of the binned volume.
pub fn unbinned(region: &Region, bin: Extent) -> Region {
    [X, Y, Z].map(|axis| region[axis].start * bin[axis]..region[axis].end * bin[axis])
}
