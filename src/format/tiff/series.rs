//! What each flavour finds in a file: a series of pages, and its metadata.

use std::{io, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    decode::PageAddress,
    directory::{ListedPage, TiffFile},
    imagej, ome,
    page_format::PageFormat,
    shaped,
    tag::{self, Tag, decode_text},
    vendor,
};
use crate::{
    format::{
        entry::options::ReadOptions,
        header::axes::{self, Axis, Dimension},
        io::fault::refusal,
    },
    volume::{Scale, Spacing},
};

/// What a TIFF output takes over from a TIFF input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub(super) flavour: Flavour,
    /// That of the input, for which `colour` holds. Shard parts store it under its older name.
    #[serde(rename = "form")]
    pub(super) page_format: PageFormat,
    pub(super) colour: Vec<Tag>,
    pub(super) resolution: Vec<Tag>,
    /// Tags that do not depend on the voxels, such as the date and the artist.
    pub(super) remarks: Vec<Tag>,
    /// Neither the file nor the caller names the axes, and the shape does not tell which is z.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_unclear_axes: bool,
}

impl Metadata {
    /// Whether it holds more than the axes, geometry, channels and date of the image.
    pub(super) fn says_more(&self) -> bool {
        let is_telling = |it: &Tag| ![tag::ORIENTATION, tag::DATE].contains(&it.code);
        let has_words = match &self.flavour {
            Flavour::ImageJ(metadata) => metadata.says_more(),
            Flavour::Ome(xml) => ome::says_more(xml),
            other => !other.clone().words().is_empty(),
        };
        let has_palette = tag::find(&self.colour, tag::COLOUR_MAP).is_some();
        has_words || has_palette || self.remarks.iter().any(is_telling)
    }
}

/// Whose convention the image description follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Flavour {
    /// The description, which says nothing of the axes.
    Plain(Vec<u8>),
    Shaped(shaped::Metadata),
    ImageJ(imagej::Metadata),
    /// The XML, with only the image that was read.
    Ome(String),
    /// Never that of an output.
    Vendor(vendor::Metadata),
}

impl Flavour {
    /// The text that another flavour can quote.
    pub fn words(self) -> String {
        match self {
            Self::Plain(description) => decode_text(&description),
            Self::Shaped(metadata) => metadata.other_keys(),
            Self::Vendor(metadata) => metadata.text,
            Self::ImageJ(_) | Self::Ome(_) => String::new(),
        }
    }
}

/// An opened file, for the flavours to interpret.
pub struct OpenedTiff<'a> {
    pub file: &'a TiffFile,
    /// Never empty.
    pub pages: &'a [ListedPage],
    /// That of the first page.
    pub description: &'a [u8],
    /// Where files that the metadata names are; a pipe has no such place.
    pub folder: Option<PathBuf>,
    pub options: &'a ReadOptions,
}

impl OpenedTiff<'_> {
    /// Adds a note on how the pages are arranged, unless the caller arranges them.
    pub fn tell(&self, notes: &mut Vec<String>, note: impl Into<String>) {
        if !self.options.regroups() {
            notes.push(note.into());
        }
    }

    /// The pages that are no thumbnails.
    pub fn images(&self) -> impl Iterator<Item = &ListedPage> + Clone {
        self.pages.iter().filter(|page| !page.is_accessory)
    }

    /// For a description that does not fit the pages. One image is read without it, since there is
    /// no other way to read that.
    pub fn misfit(&self, cause: &str) -> io::Result<Option<Series>> {
        if self.images().count() > 1 { Err(refusal(cause)) } else { Ok(None) }
    }
}

/// One array in a file, as its flavour describes it.
pub struct Series {
    pub axes: Vec<Dimension>,
    pub page_format: PageFormat,
    /// If the axes need more pages than these, the rest follow the first with no directories.
    pub pages: Vec<PageAddress>,
    pub other_files: Vec<PathBuf>,
    pub flavour: Flavour,
    /// `None` leaves it to the resolution tags.
    pub spacing: Option<Spacing>,
    pub scale: Option<Scale>,
    pub seconds_per_frame: Option<f64>,
    /// Which series this is, and of how many.
    pub place: (usize, usize),
    /// Why the pages cannot be read along these axes. The rest of the metadata still serves `--axes`.
    pub fault: Option<String>,
}

impl Series {
    /// How many pages the axes need.
    pub fn needed_pages(&self) -> u64 {
        axes::element_count(&self.axes) / axes::element_count(&self.page_format.axes()).max(1)
    }

    pub fn call_samples_channels(&mut self) {
        let samples = self.axes.iter_mut().filter(|it| it.axis == Axis::Sample);
        samples.for_each(|it| it.axis = Axis::Channel);
    }

    /// Pages of the opened file, with no calibration.
    pub fn new(axes: Vec<Dimension>, pages: &[ListedPage], flavour: Flavour) -> Self {
        Self {
            axes,
            page_format: pages[0].page_format,
            pages: addresses(pages),
            other_files: Vec::new(),
            flavour,
            spacing: None,
            scale: None,
            seconds_per_frame: None,
            place: (0, 1),
            fault: None,
        }
    }
}

pub fn addresses(pages: &[ListedPage]) -> Vec<PageAddress> {
    pages.iter().map(|page| PageAddress::of(page, None)).collect()
}
