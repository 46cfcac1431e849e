//! What a format implements to be an entry of the table, and what it is given.

pub mod ending;
pub mod header_patch;
pub mod options;

use std::path::{Path, PathBuf};

use self::{header_patch::HeaderPatch, options::ReadOptions};
use super::{
    header::{Header, axes::Dimension},
    io::{
        atomic_file::AtomicFile,
        codec::{Decoder, Encoder},
        commit::CommitPolicy,
        input_stream::InputStream,
        location::Location,
    },
    packing::Packing,
};
use crate::{
    error::{Error, Result},
    volume::SampleType,
};

/// How many of a file's first bytes `recognise` is given.
pub const SIGNATURE_BYTES: usize = 348;

pub trait FileFormat {
    fn profile(&self) -> Profile;

    fn recognise(&self, start: &[u8]) -> Match;

    /// Reads the header. `named` is the path that the user gave, which differs from the stream's
    /// where `header_beside` found a header.
    fn open(
        &self,
        stream: InputStream,
        named: Option<&Path>,
        options: &ReadOptions,
    ) -> Result<Decoding>;

    /// Sets the header's position, values, and channel names and colours from its native metadata.
    /// The axes may have been relabelled.
    fn annotate(&self, _header: &mut Header) {}

    /// Whether its native metadata says more than the header, which another format would lose.
    fn has_other_metadata(&self, _header: &Header) -> bool {
        true
    }

    /// Whether an output of this name can hold this property of the input.
    fn holds(&self, property: Property, input: &Header, path: Option<&Path>) -> bool;

    /// Is asked before any work, so `create` gets no other type.
    fn holds_type(&self, _sample: SampleType) -> bool {
        true
    }

    fn create(&self, output: &OutputFile, patch: &HeaderPatch) -> Result<Encoding>;

    /// For a volume in two files, the header's and the voxels' names, if `path` is either.
    fn pair_names(&self, _path: &Path) -> Option<[PathBuf; 2]> {
        None
    }

    /// The header that is there for `path`, if that holds the voxels of a pair.
    fn header_beside(&self, _path: &Path) -> Option<PathBuf> {
        None
    }
}

/// A format's names and conventions.
#[derive(Default)]
pub struct Profile {
    /// What messages call it.
    pub title: &'static str,
    /// They give an output this format. The first is the usual one.
    pub endings: &'static [&'static str],
    /// Endings that other kinds of file have too, so `--format` overrides them.
    pub ambiguous_endings: &'static [&'static str],
    /// A batch takes files with these endings even if they are damaged, so as to report them.
    pub searched_endings: &'static [&'static str],
    /// Whether `--compress` applies. If not, the whole file can be gzipped.
    pub takes_compression: bool,
    /// Whether its viewers draw y and z upwards.
    pub is_drawn_upwards: bool,
}

/// How surely a file's first bytes are of a format. Some formats have no signature.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    Possible,
    Certain,
}

/// What a header may have, and a format may be unable to hold.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Property {
    Spacing,
    /// Without a direction.
    Origin,
    /// An origin with a direction.
    Orientation,
    #[strum(to_string = "time step")]
    TimeStep,
    #[strum(to_string = "channel names")]
    ChannelNames,
    #[strum(to_string = "channel colours")]
    ChannelColours,
    Scale,
}

/// Where and how an output is written.
pub struct OutputFile<'a> {
    pub location: &'a Location,
    pub packing: Packing,
    pub policy: CommitPolicy,
}

impl OutputFile<'_> {
    pub fn start(&self) -> Result<AtomicFile> {
        self.start_at(self.location)
    }

    /// For each file of a pair.
    pub fn start_at(&self, location: &Location) -> Result<AtomicFile> {
        let file = match location {
            Location::Path(path) => AtomicFile::create(path, self.policy)?,
            Location::Standard => AtomicFile::standard_output(self.policy)?,
        };
        if file.is_terminal() {
            let cause = "binary data is not written to a terminal; redirect it, or name a file";
            return Err(Error::Usage(cause.into()));
        }
        Ok(file)
    }
}

/// An input as its format sees it.
pub struct Decoding {
    pub header: Header,
    pub decoder: Box<dyn Decoder>,
    pub notes: Vec<String>,
    pub files: Vec<PathBuf>,
}

/// An output as its format sees it.
pub struct Encoding {
    pub encoder: Box<dyn Encoder>,
    /// The order in which the axes are stored.
    pub axes: Vec<Dimension>,
    pub notes: Vec<String>,
}
