//! Whether a further input lies on a grid, and in which order it stores the voxels.

use crate::{
    format::Header,
    text::{dimensions, rounded},
    volume::{Affine, Grid, Reorientation, X, Y, Z},
};

/// Returns the flips and swaps of axes that put the volume `own` on a grid of the main `input`, or
/// the reason why none do. Messages call the volume `title`. With `takes_image`, it may also be a
/// single slice of the grid.
pub fn reorientation(
    own: &Header,
    title: &str,
    input: &Header,
    grid: &Grid,
    takes_image: bool,
) -> Result<Reorientation, String> {
    let (stored, image) = (own.extent(), [grid.extent[X], grid.extent[Y], 1]);
    let takes_image = takes_image && grid.extent[Z] > 1;
    let [own_size, size] = [stored, grid.extent].map(dimensions);
    let is_input = *grid == Grid::of(input.extent());
    let like = if is_input { "the input" } else { "the stage that reads it" };
    let or_image = if takes_image { ", or one slice of that" } else { "" };

    let Some((own, affine)) = own.affine().zip(input.affine().map(|it| it.on(grid))) else {
        let rows = own.has_rows_from_top().zip(input.has_rows_from_top());
        let flips = [false, rows.is_some_and(|(own, wanted)| own != wanted), false];
        let fits = stored == grid.extent || takes_image && stored == image;
        return fits.then_some(Reorientation { flips, ..Reorientation::NONE }).ok_or_else(|| {
            format!("{title} is {own_size} voxels, but must be {size} like {like}{or_image}")
        });
    };
    // An image may lie anywhere along z, as a slice or a projection does.
    let as_image = || own.reorientation(stored, &affine.level_with(&own), image);
    let way = own.reorientation(stored, &affine, grid.extent);
    way.or_else(|| takes_image.then(as_image)?).ok_or_else(|| {
        format!(
            "{title} lies on another grid: it is {own_size} voxels {}, but must be {size} {} like \
             {like}{or_image}; resample it to {} grid, or, if only its header is wrong, convert \
             it to TIFF, which is taken as stored",
            placement(&own),
            placement(&affine),
            if is_input { "the input's" } else { "that" }
        )
    })
}

/// Words an affine, as in `from (0, 0, 0) in steps of (2, 0, 0) (0, 2, 0) (0, 0, 2) mm`
fn placement(affine: &Affine) -> String {
    let vector = |parts: [f64; 3]| format!("({})", parts.map(|it| rounded(it, 4)).join(", "));
    let unit = affine.unit.map_or("mm", |unit| unit.symbol());
    format!(
        "from {} in steps of {} {unit}",
        vector(affine.origin),
        affine.steps.map(vector).join(" ")
    )
}
