//! Moves the positions and the regions of interest in the XML with a crop and a grid.

use std::collections::{HashMap, HashSet};

use super::{
    schema::{WITHIN_Z, plane_of},
    subset::renumbered,
};
use crate::{
    format::{entry::header_patch::HeaderPatch, header::units::FileUnit, tiff::xml::Element},
    message::Message,
    volume::{X, Y, Z},
};

const AXES: [(usize, char); 3] = [(X, 'X'), (Y, 'Y'), (Z, 'Z')];

/// Returns the output's `TheZ` for a plane of the input. `choose` maps a slice of the input to one
/// of the grid, which must be among those that are written.
fn renumber(
    patch: &HeaderPatch,
    plane: usize,
    choose: impl Fn(usize) -> Option<usize>,
) -> Option<usize> {
    let (folded, kept) = (patch.output.size(WITHIN_Z), &patch.region[Z]);
    let z = choose(plane / folded).filter(|z| kept.contains(z))?;
    Some((z - kept.start) * folded + plane % folded)
}

/// Returns the output's `TheZ` for the record of a plane. The record goes to the first slice that
/// starts in that plane.
pub fn plane_for_record(patch: &HeaderPatch, plane: usize) -> Option<usize> {
    let (grid, kept) = (patch.grid, &patch.region[Z]);
    renumber(patch, plane, |z| {
        let over = grid.covering(Z, &(z..z.saturating_add(1)));
        let starts_in_it = |&it: &usize| grid.range_under(Z, &(it..it + 1), usize::MAX).start == z;
        (over.start.max(kept.start)..over.end).take(2).find(starts_in_it)
    })
}

pub fn scale_spacing(pixels: &mut Element, patch: &HeaderPatch) {
    for (axis, letter) in AXES.into_iter().filter(|&(axis, _)| patch.grid.scale[axis] != 1.0) {
        let key = format!("PhysicalSize{letter}");
        if let Some(step) = pixels.number(&key) {
            pixels.set(&key, patch.grid.step(axis, step));
        }
    }
}

/// Moves each plane's position to its first voxel, or drops it where the distance is unknown.
pub fn move_positions(pixels: &mut Element, patch: &HeaderPatch) {
    if !patch.resizes_planes() && !patch.regrids(Z) {
        return;
    }
    let identity =
        |plane: &Element, z| (["TheC", "TheT"].map(|it| plane.get(it).map(String::from)), z);
    let height = |plane| Some((identity(plane, plane_of(plane)), plane.number("PositionZ")?));
    let heights: HashMap<_, _> = pixels.all("Plane").filter_map(height).collect();
    let (folded, scale) = (patch.output.size(WITHIN_Z), patch.grid.scale[Z]);
    let spacing = patch.input_spacing;
    for plane in pixels.all_mut("Plane") {
        let old = plane_of(plane);
        let Some(new) = plane_for_record(patch, old) else { continue };
        let along_z = patch.shift(Z) + (new / folded) as f64 * scale - (old / folded) as f64;
        let distances = [patch.shift(X), patch.shift(Y), along_z];
        for (axis, letter) in AXES.into_iter().filter(|&(axis, _)| distances[axis] != 0.0) {
            let key = format!("Position{letter}");
            let Some(position) = plane.number(&key) else { continue };
            // The stage may move either way along z, and only the position of another plane tells
            // which.
            let by_plane = |apart: f64| {
                let other = old.checked_add_signed((apart * folded as f64) as isize)?;
                let (other, share) = (heights.get(&identity(plane, other))?, along_z / apart);
                Some(position * (1.0 - share) + other * share)
            };
            let by_planes = [(scale - 1.0).floor().max(1.0), -1.0].into_iter().find_map(by_plane);
            let by_spacing = || {
                let unit = FileUnit::named(plane.get(&format!("{key}Unit")).unwrap_or("um"))?;
                let step = spacing.steps[axis]? * (spacing.unit?.nanometres() / unit.nanometres());
                Some(position + distances[axis] * step)
            };
            match by_planes.filter(|_| axis == Z).or_else(by_spacing) {
                Some(moved) => plane.set(&key, moved),
                None => plane.unset(&key),
            }
        }
    }
}

/// Renumbers the slices, channels and time points of shapes. Removes those of planes that are lost
/// or resized, with a note.
pub fn move_rois(root: &mut Element, patch: &HeaderPatch) -> Option<Message> {
    if patch.keeps_all_planes && !patch.resizes_planes() && patch.subset.is_all() {
        return None;
    }
    let (mut is_any_lost, mut gone) = (false, HashSet::new());
    root.retain(|roi| {
        let is_roi = roi.is("ROI");
        let Some(shapes) = roi.child_mut("Union").filter(|_| is_roi) else { return true };
        shapes.retain(|shape| {
            let holding = |z| usize::try_from(patch.grid.holding(Z, z) as i64).ok();
            let moved = shape.get("TheZ").map(|_| renumber(patch, plane_of(shape), holding));
            if let Some(Some(z)) = moved {
                shape.set("TheZ", z);
            }
            let chosen = renumbered(shape, patch).into_iter().next();
            let stays = chosen.is_some() && moved != Some(None) && !patch.resizes_planes();
            *shape = chosen.unwrap_or_default();
            is_any_lost |= !stays;
            stays
        });
        let is_empty = shapes.children().next().is_none();
        gone.extend(roi.get("ID").filter(|_| is_empty).map(String::from));
        !is_empty
    });
    root.prune(&|link| !link.is("ROIRef") || link.get("ID").is_none_or(|id| !gone.contains(id)));
    let what = match patch.resizes_planes() {
        true => "the ROIs are left out, since they are tied to the input's pixels",
        false if patch.subset.is_all() => "the ROIs of other slices are left out",
        false => "the ROIs of other slices, channels or time points are left out",
    };
    is_any_lost.then(|| what.into())
}
