//! TIFF and BigTIFF: plain, ImageJ, OME and tifffile's own flavour.
//!
//! Directories are read and written here and not by the `tiff` crate, which cannot write to a
//! pipe, nor keep uncompressed planes in one piece as ImageJ needs them.

mod calibration;
mod chunks;
mod compose;
mod compression;
mod decode;
mod directory;
mod encode;
mod form;
mod imagej;
mod imagej_extras;
mod ome;
mod page;
mod plain;
mod read;
mod samples;
mod shaped;
mod tag;
mod xml;

pub use compose::{Composition, holds_scale};
pub use encode::create;
pub use read::open;
use serde::{Deserialize, Serialize};

use tag::Tag;

/// What a TIFF output takes over from a TIFF input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    flavour: Flavour,
    /// The form of the input's pages, for which `colour` holds.
    form: form::Form,
    colour: Vec<Tag>,
    resolution: Vec<Tag>,
    /// Tags that stay true whatever happens to the voxels, such as the date and the artist.
    remarks: Vec<Tag>,
}

impl Metadata {
    /// Whether pixels that still have this many samples are in CIELab.
    pub fn is_lab(&self, samples: usize) -> bool {
        let meaning = tag::find(&self.colour, tag::PHOTOMETRIC).and_then(|it| it.numbers().next());
        meaning == Some(tag::photometric::LAB) && samples >= 3 && samples == self.form.samples
    }

    pub fn forget_display_range(&mut self) {
        if let Flavour::ImageJ(metadata) = &mut self.flavour {
            metadata.forget_display_range();
        }
    }
}

/// Whose convention the image description follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Flavour {
    /// The description, which says nothing of the axes.
    Plain(Vec<u8>),
    Shaped(shaped::Metadata),
    ImageJ(imagej::Metadata),
    /// The XML, with only the image that was read.
    Ome(String),
}

pub fn has_signature(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

/// Descriptions should be ASCII, and are UTF-8 or Latin-1.
fn decode_text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| from_latin1(bytes), str::to_owned)
}

fn from_latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}
