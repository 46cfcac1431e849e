//! Spacing, from and to resolution tags.

use tiff::tags::Type;

use super::tag::{self, Tag};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{
            positive,
            units::{FileUnit, spacing},
        },
    },
    volume::{Spacing, X, Y},
};

pub const RESOLUTION_TAGS: [u16; 3] = [tag::X_RESOLUTION, tag::Y_RESOLUTION, tag::RESOLUTION_UNIT];

/// The pixel's width and height in the tags' unit, and that unit if it is a real one.
pub fn pixel_size(resolution: &[Tag]) -> ([Option<f64>; 2], Option<FileUnit>) {
    const SCREEN_AND_PRINT_DPI: [f64; 5] = [1.0, 72.0, 96.0, 150.0, 300.0];
    let value = |code| tag::find(resolution, code).and_then(Tag::real).and_then(positive);
    let [x, y] = [tag::X_RESOLUTION, tag::Y_RESOLUTION].map(value);
    let measure = match value(tag::RESOLUTION_UNIT).unwrap_or(2.0) as u8 {
        2 if x.is_some_and(|dpi| SCREEN_AND_PRINT_DPI.contains(&dpi.round())) && x == y => {
            return ([x, y].map(|dpi| dpi.map(f64::recip)), None);
        }
        2 => FileUnit::named("inch"),
        3 => FileUnit::named("cm"),
        4 => FileUnit::named("mm"),
        5 => FileUnit::named("um"),
        _ => None,
    };
    ([x, y].map(|per_unit| per_unit.map(f64::recip)), measure)
}

/// The spacing of a file whose description may name units for x, y and z, and a step along z.
pub fn described_spacing(resolution: &[Tag], units: [Option<&str>; 3], z: Option<f64>) -> Spacing {
    let ([x, y], own) = pixel_size(resolution);
    let is_dpi = own.is_none()
        && tag::find(resolution, tag::RESOLUTION_UNIT).and_then(Tag::real) != Some(1.0);
    let [x, y] = if is_dpi && units[0].is_none() { [None; 2] } else { [x, y] };
    let measure = |axis: usize| units[axis].or(units[0]).map_or(own, FileUnit::named);
    spacing([(x, measure(0)), (y, measure(1)), (z, measure(2))])
}

/// The input's resolution tags, for the output's pixels.
pub fn scaled_tags(resolution: &[Tag], patch: &HeaderPatch) -> Vec<Tag> {
    let scaled = |tag: &Tag| {
        let axis = RESOLUTION_TAGS[..2].iter().position(|&code| code == tag.code)?;
        // A screen's resolution stays, since a part of it would pass for a calibration.
        patch.input.spacing.steps[axis].filter(|_| patch.grid.scale[axis] != 1.0)?;
        let pixels = tag.real()? / patch.grid.scale[axis];
        Some(Tag::new(tag.code, Type::RATIONAL, nearest_fraction(pixels)))
    };
    let tags: Vec<_> = resolution.iter().map(|tag| scaled(tag).unwrap_or(tag.clone())).collect();
    // Half of 600 dpi would pass for a printer's.
    let loses_unit = pixel_size(resolution).1.is_some() && pixel_size(&tags).1.is_none();
    if loses_unit { tags_in_centimetres(&patch.output.spacing) } else { tags }
}

/// The tag for the output. A position is that of the image's edge, and goes if that is negative.
pub fn moved_position(tag: &Tag, resolution: &[Tag], patch: &HeaderPatch) -> Option<Tag> {
    let moved = || {
        let axis = [tag::X_POSITION, tag::Y_POSITION].iter().position(|&code| code == tag.code)?;
        let skipped = patch.grid.edge(axis, patch.region[axis].start as f64);
        Some(tag.real()? + skipped * pixel_size(resolution).0[axis]?).filter(|_| skipped != 0.0)
    };
    let Some(position) = moved() else { return Some(tag.clone()) };
    (position >= 0.0).then(|| Tag::new(tag.code, Type::RATIONAL, nearest_fraction(position)))
}

/// Pixels per unit of the spacing, for a description that names that unit.
pub fn tags_in_own_unit(spacing: &Spacing) -> Vec<Tag> {
    resolution_tags(spacing, 1.0, 1)
}

/// Pixels per centimetre, if the spacing has a unit.
pub fn tags_in_centimetres(spacing: &Spacing) -> Vec<Tag> {
    match spacing.unit {
        Some(unit) => resolution_tags(spacing, 1e7 / unit.nanometres(), 3),
        None => tags_in_own_unit(spacing),
    }
}

fn resolution_tags(spacing: &Spacing, units_per_tag_unit: f64, tag_unit: u64) -> Vec<Tag> {
    // Beside a unit for z, ones would pass for a pixel's size.
    if spacing.unit.is_some() && spacing.steps[X].is_none() && spacing.steps[Y].is_none() {
        return Vec::new();
    }
    let along = |code, axis: usize| {
        let pixels = spacing.steps[axis].map_or(1.0, |step| units_per_tag_unit / step);
        Tag::new(code, Type::RATIONAL, nearest_fraction(pixels))
    };
    vec![
        along(tag::X_RESOLUTION, 0),
        along(tag::Y_RESOLUTION, 1),
        Tag::short(tag::RESOLUTION_UNIT, tag_unit),
    ]
}

/// By continued fractions, with terms that also fit the signed integers of ImageJ.
fn nearest_fraction(value: f64) -> [u64; 2] {
    const MOST: f64 = i32::MAX as f64;
    let value = value.clamp(MOST.recip(), MOST);
    let (mut previous, mut best, mut rest) = ([0.0, 1.0], [1.0, 0.0], value);
    loop {
        let next = [0, 1].map(|term| rest.floor() * best[term] + previous[term]);
        if !next.iter().all(|&term| term <= MOST) {
            return best.map(|term| (term as u64).max(1));
        }
        (previous, best, rest) = (best, next, rest.fract().recip());
    }
}
