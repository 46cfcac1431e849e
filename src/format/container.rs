//! How a volume lies on disk: in a single file, in a folder of slices, or in a Zarr store.
//!
//! A container opens a location, and returns the sink of an output. It also finishes an output
//! that several shards write. That takes the same steps for every container:
//!
//! 1. The shards split the planes in steps of [`Container::share_depth`].
//! 2. Each shard writes a part through [`Container::create_part`].
//! 3. [`Container::merge`] makes the output from all parts.
//!
//! A container without a [`Container::part_stem`] needs no parts. Its shards call
//! [`Container::create`], and the last one to end finishes the output.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::{
    CONTAINERS, Destination, Format,
    entry::{Decoding, options::ReadOptions},
    io::{fault::InFile, location::Location},
    part::{NewPart, PartBody},
};
use crate::{error::Result, message::Message, volume::Sink};

pub trait Container: Sync {
    /// Reads the header. Returns `None` if the location holds another kind of container.
    fn open(
        &self,
        location: &Location,
        options: &ReadOptions,
    ) -> Result<Option<(Format, Decoding)>>;

    /// Returns `None` unless the path is a folder of this kind that owns all files under it.
    fn role(&self, _path: &Path) -> Option<Role> {
        None
    }

    /// Whether a finished output of this kind is at the path, as far as the path alone tells.
    fn is_written(&self, _path: &Path) -> bool {
        false
    }

    /// Refuses an output of any format that would damage a container of this kind.
    fn protect_from(&self, _output: &Destination) -> Result<()> {
        Ok(())
    }

    fn coverage(&self) -> Coverage;

    /// Returns the paths that writing makes.
    fn files(&self, output: &Destination) -> Result<Vec<PathBuf>> {
        Ok(output.path().map(super::files_named).unwrap_or_default())
    }

    /// Whether an earlier run wrote all that this run would write.
    fn is_complete(&self, output: &Destination) -> bool {
        output.path().is_some_and(Destination::is_written)
    }

    /// Returns the older files that writing will delete. Adds notes on those, and on any that stay.
    fn leftovers(&self, _output: &Destination, _notes: &mut Vec<Message>) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// Refuses an output that cannot be laid out as asked, or whose place is taken.
    fn check(&self, output: &Destination) -> Result<()>;

    /// Refuses, before any work, an output or a shard's part that the system would not create.
    fn check_access(&self, _output: &Destination, _part: Option<&Path>) -> Result<()> {
        Ok(())
    }

    /// Starts the output, and adds notes on what is lost or changed.
    fn create(&self, output: &Destination, notes: &mut Vec<Message>) -> Result<Box<dyn Sink>>;

    fn share_depth(&self, _output: &Destination) -> Result<usize> {
        Ok(1)
    }

    /// Returns the path that the parts of this output are named after.
    fn part_stem(&self, _output: &Path) -> Option<PathBuf> {
        None
    }

    /// Whether a part holds its shard's voxels. If not, they are in the output already.
    fn parts_hold_voxels(&self) -> bool {
        true
    }

    fn create_part(&self, _output: &Destination, _part: &NewPart) -> Result<Box<dyn Sink>> {
        unreachable!("only a container with a `part_stem` has parts")
    }

    /// Finishes the output, and returns the notes. `written` is told how many voxels were added.
    fn merge(
        &self,
        _output: Destination,
        _parts: &[PartBody],
        _written: &dyn Fn(u64),
    ) -> Result<Vec<Message>> {
        unreachable!("only a container with a `part_stem` has parts")
    }
}

/// Removes a file or a folder. Another shard may have removed it first, which is no error.
pub(super) fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match removed {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        result => result.in_file(path),
    }
}

/// What writing an output may replace.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    /// Only the files that the output names.
    Files,
    /// Any file that lies directly in the output's folder.
    Folder,
    /// The output's folder, with everything under it.
    Tree,
}

/// What a path is to a search for volumes.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A file, or an ordinary folder.
    Plain,
    /// A folder that is one volume, so a search does not enter it.
    Volume,
    /// A folder that holds volumes, and has metadata of its own.
    Collection,
}

impl Role {
    pub fn of(path: &Path) -> Self {
        CONTAINERS.iter().find_map(|container| container.role(path)).unwrap_or(Self::Plain)
    }

    /// Whether every file under the path belongs to it.
    pub fn owns_its_files(self) -> bool {
        self != Self::Plain
    }
}
