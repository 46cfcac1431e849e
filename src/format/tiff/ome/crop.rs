//! Moves the positions and the regions of interest in the XML with a crop and a bin.

use std::collections::{HashMap, HashSet};

use super::{WITHIN_Z, number, subset::renumbered};
use crate::{
    format::{entry::header_patch::HeaderPatch, header::units::FileUnit, tiff::xml::Element},
    volume::{X, Y, Z},
};

const AXES: [(usize, char); 3] = [(X, 'X'), (Y, 'Y'), (Z, 'Z')];

pub fn plane_of(element: &Element) -> usize {
    element.get("TheZ").and_then(|z| z.trim().parse().ok()).unwrap_or(0)
}

/// The output's `TheZ` for one of the input, and that plane's place in its block.
pub fn output_plane(patch: &HeaderPatch, plane: usize) -> Option<(usize, usize)> {
    let (folded, bin, kept) = (patch.output.size(WITHIN_Z), patch.bin[Z], &patch.region[Z]);
    let (z, phase) = (plane / folded, plane % folded);
    kept.contains(&(z / bin)).then(|| ((z / bin - kept.start) * folded + phase, z % bin))
}

pub fn bin_spacing(pixels: &mut Element, patch: &HeaderPatch) {
    for (axis, letter) in AXES.into_iter().filter(|&(axis, _)| patch.bin[axis] > 1) {
        let key = format!("PhysicalSize{letter}");
        if let Some(step) = number(pixels, &key) {
            pixels.set(&key, step * patch.bin[axis] as f64);
        }
    }
}

/// Moves each plane's position to its first voxel, or drops it where the distance is unknown.
pub fn move_positions(pixels: &mut Element, patch: &HeaderPatch) {
    let distances = [patch.shift(X), patch.shift(Y), (patch.bin[Z] - 1) as f64 / 2.0];
    if distances == [0.0; 3] {
        return;
    }
    let identity =
        |plane: &Element, z| (["TheC", "TheT"].map(|it| plane.get(it).map(String::from)), z);
    let height = |plane| Some((identity(plane, plane_of(plane)), number(plane, "PositionZ")?));
    let heights: HashMap<_, _> = pixels.all("Plane").filter_map(height).collect();
    let to_last = (patch.bin[Z] - 1) * patch.output.size(WITHIN_Z);
    let spacing = patch.unbinned_spacing;
    pixels.retain(|plane| {
        for (axis, letter) in AXES.into_iter().filter(|&(axis, _)| distances[axis] > 0.0) {
            let key = format!("Position{letter}");
            let Some(position) = number(plane, &key) else { continue };
            // The stage may move either way, which only the block's last plane tells.
            let last = heights.get(&identity(plane, plane_of(plane).saturating_add(to_last)));
            let midway = last.filter(|_| axis == Z).map(|last| (position + last) / 2.0);
            let by_spacing = || {
                let unit = FileUnit::named(plane.get(&format!("{key}Unit")).unwrap_or("um"))?;
                let step = spacing.steps[axis]? * (spacing.unit?.nanometres() / unit.nanometres());
                Some(position + distances[axis] * step)
            };
            match midway.or_else(by_spacing) {
                Some(moved) => plane.set(&key, moved),
                None => plane.unset(&key),
            }
        }
        true
    });
}

/// Renumbers the slices, channels and time points of shapes. Removes those of planes that are lost
/// or resized, with a note.
pub fn move_rois(root: &mut Element, patch: &HeaderPatch) -> Option<String> {
    if patch.keeps_all_planes && !patch.resizes_planes() && patch.subset.is_all() {
        return None;
    }
    let (mut is_any_lost, mut gone) = (false, HashSet::new());
    root.retain(|roi| {
        let is_roi = roi.is("ROI");
        let Some(shapes) = roi.child_mut("Union").filter(|_| is_roi) else { return true };
        shapes.retain(|shape| {
            let moved = shape.get("TheZ").map(|_| output_plane(patch, plane_of(shape)));
            if let Some(Some((z, _))) = moved {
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
