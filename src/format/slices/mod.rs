//! A folder of TIFF files, each holding one z-plane. Channels and time points lie in those files,
//! or run through their names.

mod arrange;
mod compose;
mod decode;
mod fields;
mod labels;
mod leftovers;
mod listing;
mod marker;
mod names;
mod naming;
mod read;
mod update;
mod write;

use std::path::{Path, PathBuf};

pub use decode::open_file;
pub use marker::is_marker;
use update::Update;

use super::{
    Destination, Format,
    container::{Container, Coverage},
    entry::{Decoding, options::ReadOptions},
    io::location::Location,
};
use crate::{
    error::Result,
    message::Message,
    volume::{Sink, Z},
};

/// The shards of a folder write their slices straight into it, so they need no parts.
pub struct Folder;

impl Container for Folder {
    fn open(
        &self,
        location: &Location,
        options: &ReadOptions,
    ) -> Result<Option<(Format, Decoding)>> {
        let folder = location.path().filter(|path| path.is_dir());
        folder.map(|folder| Ok((Format::Tiff, read::open(folder, options)?))).transpose()
    }

    fn coverage(&self) -> Coverage {
        Coverage::Folder
    }

    fn files(&self, output: &Destination) -> Result<Vec<PathBuf>> {
        Ok(Update::of(output)?.paths(&output.options.region[Z]).collect())
    }

    fn is_complete(&self, output: &Destination) -> bool {
        Update::of(output).is_ok_and(|update| update.is_complete())
    }

    fn leftovers(&self, output: &Destination, notes: &mut Vec<Message>) -> Result<Vec<PathBuf>> {
        Update::of(output)?.leftovers(notes)
    }

    fn check(&self, output: &Destination) -> Result<()> {
        Update::of(output)?.may_replace().map(drop)
    }

    fn create(&self, output: &Destination, notes: &mut Vec<Message>) -> Result<Box<dyn Sink>> {
        output.sink_for(write::create(output)?, notes)
    }
}

/// Returns the TIFFs in a folder, or none if the path is no folder.
pub fn slices_in(folder: &Path) -> Vec<PathBuf> {
    listing::tiffs_in(folder).into_iter().map(|name| folder.join(name.whole)).collect()
}
