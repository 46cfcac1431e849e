//! Decides which of the user's own attributes are still true of an output.
//!
//! No standard covers these attributes, so their names must tell what they describe. A position or
//! a voxel size is removed and not corrected, since programs differ in the order of its axes.

use serde_json::{Map, Value};

use crate::{
    format::{entry::header_patch::HeaderPatch, header::units::FileUnit},
    message::{Message, message},
    text::listed,
    volume::{X, Y, Z},
};

/// The attributes that describe the scale of the values, in the CF conventions and in common use.
const OF_RANGE: [&str; 21] = [
    "scale_factor",
    "add_offset",
    "valid_range",
    "valid_min",
    "valid_max",
    "actual_range",
    "_fillvalue",
    "missing_value",
    "long_name",
    "standard_name",
    "min",
    "max",
    "range",
    "data_range",
    "display_range",
    "contrast_limits",
    "window",
    "scl_slope",
    "scl_inter",
    "rescale_slope",
    "rescale_intercept",
];
/// The attributes that say what single values stand for.
const OF_CODES: [&str; 6] =
    ["flag_values", "flag_masks", "flag_meanings", "colormap", "palette", "lut"];

/// An attribute whose name contains one of these words gives the size of a voxel, the position of
/// the first voxel, or the size of the array.
const OF_STEP: [&str; 6] = ["resolution", "spacing", "voxel", "pixel", "element_size", "scale"];
const OF_PLACE: [&str; 6] = ["offset", "origin", "translat", "transform", "affine", "position"];
const OF_EXTENT: [&str; 5] = ["shape", "extent", "dimensions", "bounding", "bbox"];

/// Removes the attributes that the job makes untrue. Returns a note if any of them described the
/// grid.
pub fn remove_outdated(
    attributes: &mut Map<String, Value>,
    patch: &HeaderPatch,
) -> Option<Message> {
    let changes_steps = patch.grid.scale != [1.0; 3] || patch.alters_spacing();
    let moves = changes_steps || [X, Y, Z].into_iter().any(|axis| patch.shift(axis) != 0.0);
    let resizes = patch.resizes_planes() || patch.resizes(Z) || !patch.subset.is_all();
    let mut misplaced = Vec::new();
    attributes.retain(|key, value| {
        let name = key.to_lowercase();
        if OF_RANGE.contains(&&*name) || is_unit_of_values(&name, value) {
            return patch.keeps_range();
        }
        if OF_CODES.contains(&&*name) {
            return patch.keeps_codes();
        }
        if name.contains("channel") && patch.subset.channels.is_some() {
            return false;
        }
        let tells = |parts: &[&str]| parts.iter().any(|it| name.contains(it)) && has_number(value);
        let is_untrue = changes_steps && tells(&OF_STEP)
            || moves && tells(&OF_PLACE)
            || resizes && tells(&OF_EXTENT);
        misplaced.extend(is_untrue.then(|| format!("{key:?}")));
        !is_untrue
    });
    (!misplaced.is_empty()).then(|| {
        let names = listed(&misplaced, "and");
        message!("it leaves out the attributes that described the input's grid: {names}")
    })
}

/// Whether the attribute gives the unit of the values. A list of units, or a unit of length,
/// describes the axes instead.
fn is_unit_of_values(name: &str, value: &Value) -> bool {
    ["unit", "units"].contains(&name)
        && value.as_str().is_some_and(|unit| FileUnit::named(unit).is_none())
}

fn has_number(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_number),
        Value::Object(fields) => fields.values().any(has_number),
        _ => value.is_number(),
    }
}
