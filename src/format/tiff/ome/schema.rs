//! What OME-XML says of an image besides its planes, and the names that it uses.

use crate::format::{
    header::{Header, WHITE, axes::Axis, units::FileUnit},
    tiff::xml::Element,
};

/// The axes along which planes are stacked, with the letter that attributes such as `SizeZ` use.
pub const STACKED: [(Axis, char); 3] = [(Axis::Z, 'Z'), (Axis::Channel, 'C'), (Axis::Time, 'T')];

/// The axis that a "modulo" annotation folds into z, such as the angle or the phase.
pub const WITHIN_Z: Axis = Axis::Other(100);

/// Returns the names and the colours of the channels.
pub fn channels(xml: &str) -> Option<(Vec<String>, Vec<[u8; 3]>)> {
    let root = Element::parse(xml).ok()?;
    let records: Vec<_> = root.child("Image")?.child("Pixels")?.all("Channel").collect();
    let names: Option<_> = records.iter().map(|it| it.get("Name").map(str::to_owned)).collect();
    // A colour is RGBA as a signed integer, though some programs write it unsigned. The default is
    // white.
    let colour = |record: &&Element| {
        let rgba = record.get("Color")?.trim().parse::<i64>().ok()? as u32;
        rgba.to_be_bytes().first_chunk().copied()
    };
    let has_colours = records.iter().any(|it| colour(it).is_some());
    let colours = records.iter().filter(|_| has_colours).map(|it| colour(it).unwrap_or(WHITE));
    Some((names.unwrap_or_default(), colours.collect()))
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
    /// The position of the first plane along x, y and z, in nanometres.
    pub first: [Option<f64>; 3],
    /// Whether the position along z falls from one slice to the next, if the planes tell.
    pub descends: Option<bool>,
}

pub fn stage_position(xml: &str) -> Option<StagePosition> {
    let root = Element::parse(xml).ok()?;
    let pixels = root.child("Image")?.child("Pixels")?;
    let position = |z: usize, letter: char| {
        let plane = pixels.all("Plane").find(|plane| plane_of(plane) == z)?;
        let unit = FileUnit::named(plane.get(&format!("Position{letter}Unit")).unwrap_or("um"))?;
        let position = plane.number(&format!("Position{letter}"))? * unit.nanometres();
        position.is_finite().then_some(position)
    };
    let last = pixels.all("Plane").map(plane_of).max().filter(|&last| last > 0);
    let heights = position(0, 'Z').zip(last.and_then(|last| position(last, 'Z')));
    Some(StagePosition {
        first: ['X', 'Y', 'Z'].map(|letter| position(0, letter)),
        descends: heights.map(|(first, last)| last < first),
    })
}

/// The annotations of `image` that fold further axes into z, channels or time.
pub fn modulo_annotations<'a>(root: &'a Element, image: &'a Element) -> Vec<&'a Element> {
    let own: std::collections::HashSet<_> =
        image.all("AnnotationRef").map(|link| link.get("ID")).collect();
    let annotations = root.all("StructuredAnnotations").flat_map(Element::children);
    annotations
        .filter(|found| own.contains(&found.get("ID")) && found.descendant("Modulo").is_some())
        .collect()
}

pub fn plane_of(element: &Element) -> usize {
    element.get("TheZ").and_then(|z| z.trim().parse().ok()).unwrap_or(0)
}

pub fn pixels_of(root: &mut Element) -> Option<&mut Element> {
    root.child_mut("Image")?.child_mut("Pixels")
}

/// Whether the input's `Plane` records still apply. They do not after the axes were relabelled, and
/// those of a folder describe only its first slice.
pub fn keeps_records(input: &Header) -> bool {
    !input.is_relabelled && input.slice_names.is_empty()
}
