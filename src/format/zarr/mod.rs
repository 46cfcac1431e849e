//! Zarr 2 and 3: a plain array, or an OME-Zarr image with its pyramid.
//!
//! A store is a folder of JSON files and chunk files. A chunk that is missing reads as the fill
//! value, so only the metadata can tell that a store is whole, and it is written last.

mod array;
mod attributes;
#[cfg_attr(not(feature = "zarr"), path = "no_blosc.rs")]
mod blosc;
mod codecs;
mod collection;
mod companions;
mod compose;
mod container;
mod data_type;
mod find;
mod halve;
mod metadata;
mod node;
mod pyramid;
mod read;
mod store;
mod write;

use std::path::Path;

pub use self::{
    collection::Collection,
    container::{ZarrStore, stem_of_parts},
    metadata::Metadata,
};
use super::{
    container::Container,
    entry::{FileFormat, Profile, Property},
    header::{Compression, Header},
};

pub struct Entry;

impl FileFormat for Entry {
    fn profile(&self) -> Profile {
        Profile {
            title: "Zarr",
            endings: &[".zarr"],
            searched_endings: &[".zarr"],
            compressions: &[Compression::Zstd, Compression::Deflate, Compression::None],
            is_chunked: true,
            ..Profile::default()
        }
    }

    fn container(&self) -> Option<&'static dyn Container> {
        Some(&ZarrStore)
    }

    fn annotate(&self, header: &mut Header) {
        if let Some(own) = header.native.clone().get::<Metadata>() {
            own.annotate(header);
        }
    }

    fn other_metadata(&self, header: &Header) -> Vec<(&'static str, bool)> {
        let Some(own) = header.native.get::<Metadata>() else { return Vec::new() };
        let describes_labels = own.image.as_ref().is_some_and(|image| {
            ["colors", "properties"].iter().any(|key| !image.image_label[key].is_null())
        });
        let mut all = vec![
            ("Zarr attributes", !own.attributes.is_empty()),
            ("labels' colours and properties", describes_labels),
        ];
        all.extend(own.companions.kinds());
        all
    }

    fn holds(&self, property: Property, _: &Header, _: Option<&Path>) -> bool {
        !matches!(property, Property::Orientation | Property::Scale)
    }
}
