//! What a format implements to be an entry of the table, and what it is given.

pub mod ending;
pub mod header_patch;
pub mod options;

use std::path::{Path, PathBuf};

use self::{header_patch::HeaderPatch, options::ReadOptions};
use super::{
    Destination,
    container::Container,
    header::{Compression, Header, axes::Dimension},
    io::{
        codec::{Decoder, Encoder},
        input_stream::InputStream,
    },
};
use crate::{error::Result, message::Message, volume::SampleType};

/// How many of a file's first bytes `recognise` is given.
pub const SIGNATURE_BYTES: usize = 348;

pub trait FileFormat {
    fn profile(&self) -> Profile;

    /// Returns the format's own container. Without one, its volumes lie in single files, and it
    /// implements `open` and `create` for those.
    fn container(&self) -> Option<&'static dyn Container> {
        None
    }

    fn recognise(&self, _start: &[u8]) -> Match {
        Match::No
    }

    /// Reads the header. `named` is the path that the user gave. It differs from the stream's path
    /// where `header_beside` found a header.
    fn open(&self, _: InputStream, _named: Option<&Path>, _: &ReadOptions) -> Result<Decoding> {
        unreachable!("the format's own container opens it")
    }

    fn create(&self, _output: &Destination, _patch: &HeaderPatch) -> Result<Encoding> {
        unreachable!("the format's own container creates it")
    }

    /// Sets the header's position, values, and channel names and colours from its native metadata.
    /// The axes may have been relabelled.
    fn annotate(&self, _header: &mut Header) {}

    /// If the file does not name its axes and they may be misread, returns the advice on that.
    fn unclear_axes(&self, _header: &Header) -> Option<Message> {
        None
    }

    /// Names each thing that only the native metadata can hold, and tells whether this input has it.
    /// Another format would lose it.
    fn other_metadata(&self, _header: &Header) -> Vec<(&'static str, bool)> {
        Vec::new()
    }

    /// Whether an output of this name can hold this property of the input.
    fn holds(&self, property: Property, input: &Header, path: Option<&Path>) -> bool;

    /// This is asked before any work, so `create` gets only types that the format holds.
    fn holds_type(&self, _sample: SampleType) -> bool {
        true
    }

    /// Refuses a name whose ending would be untrue of the output.
    fn check_name(&self, _path: &Path, _patch: &HeaderPatch) -> Result<()> {
        Ok(())
    }

    /// Whether the file's metadata may name other files of the same volume.
    fn may_span_files(&self, _path: &Path) -> bool {
        false
    }

    /// If `path` is either file of a pair, returns the names of its header and of its voxels.
    fn pair_names(&self, _path: &Path) -> Option<[PathBuf; 2]> {
        None
    }

    /// If `path` holds the voxels of a pair whose header exists, returns that header.
    fn header_beside(&self, _path: &Path) -> Option<PathBuf> {
        None
    }
}

/// A format's names and conventions.
#[derive(Default)]
pub struct Profile {
    /// What messages call it.
    pub title: &'static str,
    /// These endings give an output this format. The first is the usual one.
    pub endings: &'static [&'static str],
    /// A batch takes files with these endings even if they are damaged, so as to report them.
    pub searched_endings: &'static [&'static str],
    /// The compressions that it has, with the default first. Without any, a file can be gzipped.
    pub compressions: &'static [Compression],
    /// Whether its viewers draw y and z upwards.
    pub is_drawn_upwards: bool,
    /// Whether it stores chunks and levels, as `ZarrOptions` lays them out.
    pub is_chunked: bool,
    /// Whether its header tells separate images from slices, so that a flat image is no mistake.
    pub names_flat_images: bool,
    /// Whether the tools of its users take widths in millimetres, and not in voxels.
    pub has_widths_in_millimetres: bool,
}

impl Profile {
    pub fn takes_compression(&self) -> bool {
        !self.compressions.is_empty()
    }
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
    /// An origin without a direction.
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

/// What a format returns for an input: the header, and a decoder for the stored array.
pub struct Decoding {
    pub header: Header,
    pub decoder: Box<dyn Decoder>,
    pub notes: Vec<Message>,
    pub files: Vec<PathBuf>,
}

/// What a format returns for a new file: an encoder for the stored array.
pub struct Encoding {
    pub encoder: Box<dyn Encoder>,
    /// The order in which the axes are stored.
    pub axes: Vec<Dimension>,
    pub notes: Vec<Message>,
}
