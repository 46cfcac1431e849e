//! Converts between resolution tags and the spacing.

use tiff::tags::Type;

use super::{
    directory::Directory,
    tag::{self, Tag},
};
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

pub const RESOLUTION_TAGS: [tag::Code; 3] =
    [tag::XResolution, tag::YResolution, tag::ResolutionUnit];

/// Returns the pixel's width and height in the unit of the tags. The unit is returned too, unless
/// the tags give only the resolution of a screen or a printer.
pub fn pixel_size(resolution: &[Tag]) -> ([Option<f64>; 2], Option<FileUnit>) {
    const SCREEN_AND_PRINT_DPI: [f64; 5] = [1.0, 72.0, 96.0, 150.0, 300.0];
    let value = |code| tag::find(resolution, code).and_then(Tag::real).and_then(positive);
    let [x, y] = [tag::XResolution, tag::YResolution].map(value);
    let measure = match value(tag::ResolutionUnit).unwrap_or(2.0) as u8 {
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

/// Returns the spacing of a page whose description may name units for x, y and z, and a step along
/// z.
pub fn described_spacing(
    directory: &Directory,
    units: [Option<&str>; 3],
    z: Option<f64>,
) -> Spacing {
    let resolution = &directory.sound_tags(&RESOLUTION_TAGS);
    let ([x, y], own) = pixel_size(resolution);
    let is_dpi = own.is_none()
        && tag::find(resolution, tag::ResolutionUnit).and_then(Tag::real) != Some(1.0);
    let [x, y] = if is_dpi && units[0].is_none() { [None; 2] } else { [x, y] };
    let measure = |axis: usize| units[axis].or(units[0]).map_or(own, FileUnit::named);
    spacing([(x, measure(0)), (y, measure(1)), (z, measure(2))])
}

/// Returns the spacing that a page's resolution tags give, with no help from a description.
pub fn spacing_of_tags(directory: &Directory) -> Spacing {
    described_spacing(directory, [None; 3], None)
}

/// Scales the input's resolution tags to the output's pixels.
pub fn scaled_tags(resolution: &[Tag], patch: &HeaderPatch) -> Vec<Tag> {
    let scaled = |tag: &Tag| {
        let axis = RESOLUTION_TAGS[..2].iter().position(|&code| tag.is(code))?;
        // A screen's resolution is not scaled, since the result would pass for a calibration.
        patch.input.spacing.steps[axis].filter(|_| patch.grid.scale[axis] != 1.0)?;
        let pixels = tag.real()? / patch.grid.scale[axis];
        Some(fraction(RESOLUTION_TAGS[axis], pixels))
    };
    let tags: Vec<_> = resolution.iter().map(|tag| scaled(tag).unwrap_or(tag.clone())).collect();
    // Half of 600 dpi would pass for a printer's resolution.
    let loses_unit = pixel_size(resolution).1.is_some() && pixel_size(&tags).1.is_none();
    if loses_unit { tags_in_centimetres(&patch.output.spacing) } else { tags }
}

/// Moves a position tag to the output's edge, and drops it if that is negative. Other tags are
/// returned as they are.
pub fn moved_position(tag: &Tag, resolution: &[Tag], patch: &HeaderPatch) -> Option<Tag> {
    let moved = || {
        let axis = [tag::X_POSITION, tag::Y_POSITION].iter().position(|&code| tag.is(code))?;
        let skipped = patch.grid.edge(axis, patch.region[axis].start as f64);
        Some(tag.real()? + skipped * pixel_size(resolution).0[axis]?).filter(|_| skipped != 0.0)
    };
    let Some(position) = moved() else { return Some(tag.clone()) };
    (position >= 0.0).then(|| fraction(tag::Code::from_u16_exhaustive(tag.code), position))
}

/// Returns tags in pixels per unit of the spacing, for a description that names that unit.
pub fn tags_in_own_unit(spacing: &Spacing) -> Vec<Tag> {
    resolution_tags(spacing, 1.0, 1)
}

/// Returns tags in pixels per centimetre, if the spacing has a unit.
pub fn tags_in_centimetres(spacing: &Spacing) -> Vec<Tag> {
    match spacing.unit {
        Some(unit) => resolution_tags(spacing, 1e7 / unit.nanometres(), 3),
        None => tags_in_own_unit(spacing),
    }
}

fn resolution_tags(spacing: &Spacing, units_per_tag_unit: f64, tag_unit: u64) -> Vec<Tag> {
    // If only z has a step, a resolution of 1 would pass for a pixel size in the same unit.
    if spacing.unit.is_some() && spacing.steps[X].is_none() && spacing.steps[Y].is_none() {
        return Vec::new();
    }
    let along = |code, axis: usize| {
        let pixels = spacing.steps[axis].map_or(1.0, |step| units_per_tag_unit / step);
        fraction(code, pixels)
    };
    vec![
        along(tag::XResolution, 0),
        along(tag::YResolution, 1),
        Tag::short(tag::ResolutionUnit, tag_unit),
    ]
}

/// Makes a tag of the nearest fraction, by continued fractions. Its terms also fit the signed
/// integers of ImageJ.
fn fraction(code: tag::Code, value: f64) -> Tag {
    const MOST: f64 = i32::MAX as f64;
    let value = value.clamp(MOST.recip(), MOST);
    let (mut previous, mut best, mut rest) = ([0.0, 1.0], [1.0, 0.0], value);
    loop {
        let next = [0, 1].map(|term| rest.floor() * best[term] + previous[term]);
        if !next.iter().all(|&term| term <= MOST) {
            return Tag::new(code, Type::RATIONAL, best.map(|term| (term as u64).max(1)));
        }
        (previous, best, rest) = (best, next, rest.fract().recip());
    }
}
