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

use super::xml::Element;
use crate::format::header::axes::Axis;

/// The axes along which planes are stacked, with the letter that attributes such as `SizeZ` use.
const STACKED: [(Axis, char); 3] = [(Axis::Z, 'Z'), (Axis::Channel, 'C'), (Axis::Time, 'T')];

/// The axis that a "modulo" annotation folds into z, such as the angle or the phase.
pub const WITHIN_Z: Axis = Axis::Other(100);

/// The names of the image's channels, if all have one.
pub fn channel_names(xml: &str) -> Option<Vec<String>> {
    let root = Element::parse(xml).ok()?;
    let channels = root.child("Image")?.child("Pixels")?.all("Channel");
    channels.map(|channel| channel.get("Name").map(str::to_owned)).collect()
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
