//! OME-TIFF: XML in the first description places each plane in a page of one or several files.

mod crop;
mod planes;
mod read;
mod slices;
mod subset;
mod write;

pub use read::read;
pub use slices::SliceHeaders;
pub use write::{BLANK, describe, type_name};

use super::{channels::Channels, xml::Element};
use crate::format::header::{WHITE, axes::Axis, units::FileUnit};

/// The axes along which planes are stacked, with the letter that attributes such as `SizeZ` use.
const STACKED: [(Axis, char); 3] = [(Axis::Z, 'Z'), (Axis::Channel, 'C'), (Axis::Time, 'T')];

/// The axis that a "modulo" annotation folds into z, such as the angle or the phase.
pub const WITHIN_Z: Axis = Axis::Other(100);

pub fn channels(xml: &str) -> Option<Channels> {
    let root = Element::parse(xml).ok()?;
    let records: Vec<_> = root.child("Image")?.child("Pixels")?.all("Channel").collect();
    let names: Option<_> = records.iter().map(|it| it.get("Name").map(str::to_owned)).collect();
    // RGBA as a signed integer, though some programs write it unsigned. The default is white.
    let colour = |record: &&Element| {
        let rgba = record.get("Color")?.trim().parse::<i64>().ok()? as u32;
        rgba.to_be_bytes().first_chunk().copied()
    };
    let has_colours = records.iter().any(|it| colour(it).is_some());
    let colours = records.iter().filter(|_| has_colours).map(|it| colour(it).unwrap_or(WHITE));
    Some(Channels { names: names.unwrap_or_default(), colours: colours.collect() })
}

/// Whether the XML describes more than the pixels and channels of an image.
pub fn says_more(xml: &str) -> bool {
    fn has_more(element: &Element) -> bool {
        const BARE: [&str; 4] = ["Image", "Pixels", "Channel", "LightPath"];
        element.children().any(|it| !BARE.iter().any(|name| it.is(name)) || has_more(it))
    }
    Element::parse(xml).is_ok_and(|root| has_more(&root))
}

#[derive(Default)]
pub struct StagePosition {
    /// That of the first plane along x, y and z, in nanometres.
    pub first: [Option<f64>; 3],
    /// Whether the position along z falls from one slice to the next, if the planes tell.
    pub descends: Option<bool>,
}

pub fn stage_position(xml: &str) -> Option<StagePosition> {
    let root = Element::parse(xml).ok()?;
    let pixels = root.child("Image")?.child("Pixels")?;
    let position = |z: usize, letter: char| {
        let plane = pixels.all("Plane").find(|plane| crop::plane_of(plane) == z)?;
        let unit = FileUnit::named(plane.get(&format!("Position{letter}Unit")).unwrap_or("um"))?;
        let position = number(plane, &format!("Position{letter}"))? * unit.nanometres();
        position.is_finite().then_some(position)
    };
    let last = pixels.all("Plane").map(crop::plane_of).max().filter(|&last| last > 0);
    let ends = position(0, 'Z').zip(last.and_then(|last| position(last, 'Z')));
    Some(StagePosition {
        first: ['X', 'Y', 'Z'].map(|letter| position(0, letter)),
        descends: ends.map(|(first, last)| last < first),
    })
}

fn number(element: &Element, key: &str) -> Option<f64> {
    element.get(key)?.trim().parse().ok()
}

/// The annotations of `image` that fold further axes into z, channels or time.
fn modulo_annotations<'a>(root: &'a Element, image: &'a Element) -> Vec<&'a Element> {
    let own: std::collections::HashSet<_> =
        image.all("AnnotationRef").map(|link| link.get("ID")).collect();
    let annotations = root.all("StructuredAnnotations").flat_map(Element::children);
    annotations
        .filter(|found| own.contains(&found.get("ID")) && found.descendant("Modulo").is_some())
        .collect()
}
