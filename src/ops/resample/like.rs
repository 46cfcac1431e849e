//! The grid of another file, in voxels of the volume that is resampled.

use std::path::Path;

use super::ROUNDING;
use crate::{
    error::{Error, Result},
    format::{self, Location, ReadOptions},
    spec::StageInput,
    volume::{Affine, Grid, LengthUnit, Spacing},
};

/// An offset of less than this share of a voxel is the rounding of stored positions.
const SLACK: f64 = 1e-3;
/// Axes are parallel if they part by no more than this share of a voxel over their length.
const MOST_DRIFT: f64 = 0.1;

/// Places the grid of the file `path` on the volume. If both state their place in the world, that
/// is used. Otherwise they share their first corner if both have a spacing, and all corners if not.
pub fn grid(path: &Path, volume: &StageInput) -> Result<Grid> {
    let Some(current) = volume.facts.grid else { return Ok(Grid::of([1; 3])) };
    let options = ReadOptions { series: Some(0), ..ReadOptions::default() };
    let target = format::open(&Location::Path(path.to_owned()), &options)?.header;
    let spacing = volume.facts.spacing.unwrap_or_default();
    // A --voxel-size that differs from the file's leaves its position unknown.
    let placed = volume.header.filter(|header| {
        (0..3).all(|axis| match (step(&header.spacing, axis), step(&spacing, axis)) {
            (Some(own), Some(now)) => (own * current.scale[axis] / now - 1.0).abs() < SLACK,
            _ => true,
        })
    });
    let affines = placed.and_then(|own| format::common_world(own, &target));
    // An image with no place or no thickness gives the grid of every slice.
    let is_placed_in_3d = affines.is_some() && target.spacing.steps.iter().all(Option::is_some);
    let mut grid = Grid::of(target.extent());
    if let Some((own, other)) = affines {
        grid = in_world(&own, &other, grid).ok_or_else(|| {
            Error::file(path, "its axes are turned against the input's, and resample cannot rotate")
        })?;
    }
    for axis in 0..3 {
        let (length, wanted) = (current.extent[axis], grid.extent[axis]);
        let (scale, offset) = match step(&target.spacing, axis).zip(step(&spacing, axis)) {
            _ if length == 1 || wanted == 1 && !is_placed_in_3d => {
                grid.extent[axis] = length;
                (1.0, 0.0)
            }
            _ if affines.is_some() => {
                let offset = grid.offset[axis] - current.offset[axis];
                (grid.scale[axis] / current.scale[axis], offset / current.scale[axis])
            }
            Some((other, own)) => (other / own, 0.0),
            None => (length as f64 / wanted as f64, 0.0),
        };
        grid.scale[axis] = if (scale - 1.0).abs() > ROUNDING { scale } else { 1.0 };
        grid.offset[axis] =
            if (offset - offset.round()).abs() > SLACK { offset } else { offset.round() + 0.0 };
        if !(offset < length as f64 && grid.edge(axis, grid.extent[axis] as f64) > 0.0) {
            return Err(Error::file(
                path,
                "its grid lies wholly outside the input; check both origins",
            ));
        }
    }
    Ok(grid)
}

/// The voxel size along an axis, in nanometres.
fn step(spacing: &Spacing, axis: usize) -> Option<f64> {
    Some(spacing.steps[axis]? * spacing.unit?.nanometres())
}

/// Expresses the grid of `other` in the voxels and the order of axes of `own`. Returns `None` if
/// their axes are not parallel.
fn in_world(own: &Affine, other: &Affine, stored: Grid) -> Option<Grid> {
    let factor = |(own, other): (LengthUnit, LengthUnit)| other.nanometres() / own.nanometres();
    let factor = own.unit.zip(other.unit).map_or(1.0, factor);
    let dot = |a: [f64; 3], b: [f64; 3]| (0..3).map(|row| a[row] * b[row]).sum::<f64>();
    // How many steps along an axis of `own` a vector takes.
    let along = |axis: usize, vector: [f64; 3]| {
        let [step, a, b] = [0, 1, 2].map(|next| own.steps[(axis + next) % 3]);
        let normal = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i]);
        dot(vector, normal) / dot(step, normal)
    };
    let (way, mut grid) =
        ([0, 1, 2].map(|row| other.origin[row] * factor - own.origin[row]), stored);
    for axis in 0..3 {
        let steps = other.steps.map(|step| along(axis, step) * factor);
        let from = (0..3).max_by(|&a, &b| steps[a].abs().total_cmp(&steps[b].abs()))?;
        let drift = |it: usize| steps[it].abs() * (stored.extent[it] - 1) as f64;
        if !(0..3).all(|it| it == from || drift(it) <= MOST_DRIFT) {
            return None;
        }
        let (step, length) = (steps[from], stored.extent[from]);
        let first_centre = along(axis, way) + step.min(0.0) * (length - 1) as f64;
        (grid.extent[axis], grid.scale[axis]) = (length, step.abs());
        grid.offset[axis] = first_centre + 0.5 - step.abs() / 2.0;
    }
    Some(grid)
}
