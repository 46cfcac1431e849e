//! Zarr 2 and 3: a plain array, or an OME-Zarr image with its pyramid.
//!
//! A store is a folder of JSON files and chunk files. A chunk that is missing reads as the fill
//! value, so only the metadata can tell that a store is whole, and it is written last.

mod array;
mod attributes;
#[cfg_attr(not(feature = "zarr"), path = "no_codecs.rs")]
mod codecs;
mod companions;
mod compose;
mod find;
mod group;
mod halve;
mod metadata;
mod node;
mod pyramid;
mod read;
mod store;
mod write;

use std::path::Path;

use self::{
    companions::Carried,
    pyramid::{Pyramid, whole_patch},
};
pub use self::{
    find::is_image_store,
    group::Group,
    metadata::Metadata,
    node::is_document,
    read::open,
    store::{end_merge, is_finished, is_store, parts_folder, refuse_level},
    write::StoreWriter,
};
use super::{
    entry::{
        Decoding, Encoding, FileFormat, Match, OutputFile, Profile, Property,
        header_patch::HeaderPatch,
        options::{ReadOptions, WriteOptions},
    },
    header::Header,
    io::{fault::InFile, input_stream::InputStream},
};
use crate::{
    error::{Error, Result},
    volume::Z,
};

pub const NO_STREAM: &str =
    "a Zarr store is a folder, and cannot go to a pipe; name it, as in out.zarr";

pub struct Entry;

impl FileFormat for Entry {
    fn profile(&self) -> Profile {
        Profile {
            title: "Zarr",
            endings: &[".zarr"],
            searched_endings: &[".zarr"],
            takes_compression: true,
            ..Profile::default()
        }
    }

    /// A store is found as a folder, before any file is opened.
    fn recognise(&self, _start: &[u8]) -> Match {
        Match::No
    }

    fn open(&self, stream: InputStream, _: Option<&Path>, _: &ReadOptions) -> Result<Decoding> {
        Err(Error::file(stream.name(), "a Zarr store is a folder"))
    }

    fn annotate(&self, header: &mut Header) {
        if let Some(own) = header.native.clone().get::<Metadata>() {
            own.annotate(header);
        }
    }

    fn holds(&self, property: Property, _: &Header, _: Option<&Path>) -> bool {
        !matches!(property, Property::Orientation | Property::Scale)
    }

    fn create(&self, _: &OutputFile, _: &HeaderPatch) -> Result<Encoding> {
        Err(Error::Usage(NO_STREAM.into()))
    }
}

/// Refuses an output that cannot be laid out as asked, or that is in the way.
pub fn check(path: &Path, input: &Header, options: &WriteOptions) -> Result<()> {
    codecs::check_support().in_file(path)?;
    let pyramid = Pyramid::new(path, input, options)?;
    store::check(path, options, &Carried::new(path, &whole_patch(input, options), &pyramid).labels)
}

/// Shards share the planes in steps of this many, so that each chunk has one writer.
pub fn share_depth(path: &Path, input: &Header, options: &WriteOptions) -> Result<usize> {
    Ok(Pyramid::new(path, input, options)?.levels[0].cell[Z])
}
