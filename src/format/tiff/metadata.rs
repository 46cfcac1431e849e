//! What an input's TIFF metadata says beyond the header, and an output takes over.
//!
//! Shard parts store these types, so the names of their fields must not change.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    imagej_extras::Extras,
    page_format::PageFormat,
    tag::{Tag, decode_text},
};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{Header, Native, axes::Dimension},
    },
    message::Message,
    volume::SampleType,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub(super) flavour: Flavour,
    /// The format of the input's pages, to which the `colour` tags apply.
    #[serde(rename = "form")]
    pub(super) page_format: PageFormat,
    pub(super) colour: Vec<Tag>,
    pub(super) resolution: Vec<Tag>,
    /// Tags that do not depend on the voxels, such as the date and the artist.
    pub(super) remarks: Vec<Tag>,
    /// Neither the file nor the caller names the axes, and the shape does not tell which is z.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_unclear_axes: bool,
    /// The samples are CIELab and were widened, and an output narrows them again. See `lab`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_widened: bool,
}

impl Metadata {
    /// Changes native metadata, if it is that of a TIFF.
    pub(super) fn edit(native: &mut Native, change: impl FnOnce(&mut Self)) {
        if let Some(mut own) = native.get::<Self>().cloned() {
            change(&mut own);
            *native = Native::new(own);
        }
    }
}

/// Whose convention the image description follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Flavour {
    /// A description that says nothing of the axes.
    Plain(Vec<u8>),
    /// The keys of tifffile's JSON.
    Shaped(Keys),
    ImageJ(ImageJ),
    /// The XML, with only the image that was read.
    Ome(String),
    /// An instrument's own tags. Only inputs have this flavour.
    Vendor(Instrument),
}

pub type Keys = Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageJ {
    /// The description. Each byte is one character, so that any encoding is written back as it was.
    pub lines: Vec<String>,
    pub extras: Extras,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instrument {
    pub name: String,
    /// The description and other settings, for an output to quote.
    pub text: String,
    pub channel_names: Vec<String>,
    pub channel_colours: Vec<[u8; 3]>,
}

impl Flavour {
    /// Returns the flavour of a header that was read from a TIFF.
    pub fn of(header: &Header) -> Option<&Self> {
        Some(&header.native.get::<Metadata>()?.flavour)
    }

    /// Returns the text that another flavour can quote. It says nothing of axes or spacing.
    pub fn words(&self) -> String {
        const GEOMETRY: [&str; 5] = ["shape", "axes", "truncated", "spacing", "unit"];
        match self {
            Self::Plain(description) => decode_text(description),
            Self::Shaped(keys) => {
                let mut keys = keys.clone();
                keys.retain(|key, _| !GEOMETRY.contains(&key.as_str()));
                if keys.is_empty() { String::new() } else { Value::Object(keys).to_string() }
            }
            Self::Vendor(instrument) => instrument.text.clone(),
            Self::ImageJ(_) | Self::Ome(_) => String::new(),
        }
    }
}

/// An output that a flavour is asked to describe.
pub struct Draft<'a> {
    pub patch: &'a HeaderPatch<'a>,
    /// The order in which the axes are stored.
    pub axes: Vec<Dimension>,
    pub page_format: PageFormat,
    /// The type in which the samples are stored.
    pub sample: SampleType,
    /// Whether the spacing is written anew. If not, the input's own figures are scaled.
    pub sets_spacing: bool,
    pub notes: Vec<Message>,
}
