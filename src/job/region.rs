//! The part of the output that a job writes.

use std::ops::Range;

use super::options::Options;
use crate::{
    error::Result,
    format::Header,
    graph::stage::Stage,
    message::{JobOption, message, usage},
    volume::{Extent, Grid, Region, X, Y, Z},
};

/// The end of a range that the user left open, as in `10:`.
const OPEN: usize = usize::MAX;

/// Adapts the options to an input. The images of a stack are time points here, but MRC's tools
/// count them along z. So for a stack, a crop along z chooses time points.
pub fn for_input(options: &Options, input: &Header) -> Options {
    let mut options = options.clone();
    if input.is_image_stack() && options.time_range.is_none() {
        let cropped = |crop: &mut Region| std::mem::replace(&mut crop[Z], 0..OPEN);
        options.time_range = options.crop.as_mut().map(cropped);
    }
    options
}

/// Refuses a crop of an axis that is projected. The result would still come from all of that axis.
pub fn check_projections(options: &Options, extent: Extent, stages: &[Stage]) -> Result<()> {
    let Some(result) = stages.last().and_then(|stage| stage.result.grid) else { return Ok(()) };
    for axis in stages.iter().filter_map(|it| it.projects).filter(|&it| result.extent[it] == 1) {
        if options.crop.as_ref().is_some_and(|it| it[axis].start > 0 || it[axis].end < extent[axis])
        {
            let name = ["x", "y", "z"][axis];
            return Err(usage!(
                "project takes all of {name}, so a crop cannot limit that axis; write the crop \
                 with convert first, and project that"
            ));
        }
    }
    Ok(())
}

/// Returns what the crop selects of an input of this `extent`, in whole voxels of the grid.
/// An open end is the grid's, which may reach beyond the input.
pub fn selected(options: &Options, extent: Extent, grid: Grid) -> Result<Region> {
    let crop = options.crop.clone().unwrap_or([0..OPEN, 0..OPEN, 0..OPEN]);
    let along = |axis: usize| {
        let Range { start, end } = crop[axis];
        let (length, all, scale) = (extent[axis], 0..grid.extent[axis], grid.scale[axis]);
        let (is_open, over) = (end == OPEN, grid.covering(axis, &(start..end)));
        let (end, typed) = if is_open { (length, String::new()) } else { (end, end.to_string()) };
        let first = if start == 0 { 0 } else { over.start };
        let voxels = first..if is_open { all.end } else { over.end };
        if start < end && end <= length && !voxels.is_empty() {
            return Ok(voxels);
        }
        let (noun, held) =
            (["columns", "rows", "slices"][axis], grid.range_under(axis, &all, length));
        let binned = if scale > 1.0 && scale.fract() == 0.0 { " in whole bins" } else { "" };
        let (count, Range { start: least, end: most }) = (held.len(), held);
        // Two options choose slices, and both arrive here as a crop, so neither is named for z.
        let asked = match axis {
            Z => message!("the range {start}:{typed} along z"),
            _ => message!(JobOption::Crop.set_to(format!("{start}:{typed}"))),
        };
        Err(usage!(asked, " does not fit its {count} {noun}{binned}; stay within {least}:{most}"))
    };
    Ok([along(X)?, along(Y)?, along(Z)?])
}
