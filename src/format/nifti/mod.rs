//! NIfTI-1, NIfTI-2 and Analyze 7.5, as one file or as a pair of header and image.

mod fields;
mod intent;
mod orientation;
mod read;
mod write;

use std::path::{Path, PathBuf};

use ::nifti::NiftiType;
use serde::{Deserialize, Serialize};

use self::fields::Version;
use super::{
    Destination,
    entry::{
        Decoding, Encoding, FileFormat, Match, Profile, Property,
        ending::{has_ending, without_gzip},
        header_patch::HeaderPatch,
        options::ReadOptions,
    },
    header::{Header, Position, axes::Axis},
    io::input_stream::InputStream,
};
use crate::{
    error::Result,
    volume::{
        SampleType::{self, *},
        Values,
    },
};

/// The data types of plain voxels. Analyze has only the first five.
const DATA_TYPES: [(NiftiType, SampleType); 10] = [
    (NiftiType::Uint8, U8),
    (NiftiType::Int16, I16),
    (NiftiType::Int32, I32),
    (NiftiType::Float32, F32),
    (NiftiType::Float64, F64),
    (NiftiType::Int8, I8),
    (NiftiType::Uint16, U16),
    (NiftiType::Uint32, U32),
    (NiftiType::Int64, I64),
    (NiftiType::Uint64, U64),
];
/// The data types of colour voxels, with their number of u8 samples.
const COLOUR_TYPES: [(NiftiType, usize); 2] = [(NiftiType::Rgb24, 3), (NiftiType::Rgba32, 4)];

/// The input's header as it was stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    fields: fields::Fields,
    /// What follows the fields: the extension flag, the extensions and any padding.
    extensions: Vec<u8>,
}

impl Metadata {
    fn is_colour(&self) -> bool {
        COLOUR_TYPES.iter().any(|&(code, _)| self.fields.code(fields::DATATYPE) == Some(code))
    }
}

pub struct Entry;

impl FileFormat for Entry {
    fn profile(&self) -> Profile {
        Profile {
            title: "NIfTI",
            endings: &[".nii", ".hdr", ".img"],
            searched_endings: &[".nii", ".nii.gz"],
            is_drawn_upwards: true,
            has_widths_in_millimetres: true,
            ..Profile::default()
        }
    }

    fn recognise(&self, start: &[u8]) -> Match {
        match fields::identify(start) {
            None => Match::No,
            Some((Version::Analyze, _)) => Match::Possible,
            Some(_) => Match::Certain,
        }
    }

    fn open(&self, stream: InputStream, named: Option<&Path>, _: &ReadOptions) -> Result<Decoding> {
        let image = named.filter(|&named| named != stream.name()).map(Path::to_owned);
        read::open(stream, image)
    }

    fn annotate(&self, header: &mut Header) {
        let Some(own) = header.native.get::<Metadata>() else { return };
        header.position = own.affine(header).map_or(Position::Unknown, Position::Oriented);
        header.values = intent::values(&own.fields, header.sample);
        if header.size(Axis::Sample) > 1 {
            header.channel_colours = header.colours_of_samples();
        }
    }

    fn other_metadata(&self, header: &Header) -> Vec<(&'static str, bool)> {
        let Some(Metadata { fields, extensions }) = header.native.get() else { return Vec::new() };
        let description = fields.text(fields::DESCRIP);
        let is_set = |field| fields.version != Version::Analyze && fields.integer(field) != 0;
        vec![
            ("description", !description.is_empty() && description != read::NO_UNIT.as_bytes()),
            // Every format records that the values are labels.
            ("intent", is_set(fields::INTENT_CODE) && header.values == Values::Intensity),
            ("slice timing", is_set(fields::SLICE_CODE)),
            ("NIfTI extensions", extensions.first().is_some_and(|&flag| flag != 0)),
        ]
    }

    fn holds(&self, property: Property, input: &Header, _: Option<&Path>) -> bool {
        match property {
            Property::Spacing | Property::TimeStep | Property::Scale => true,
            Property::Orientation => input.native.get::<Metadata>().is_some(),
            Property::Origin | Property::ChannelNames | Property::ChannelColours => false,
        }
    }

    fn create(&self, output: &Destination, patch: &HeaderPatch) -> Result<Encoding> {
        write::create(output, patch)
    }

    fn pair_names(&self, path: &Path) -> Option<[PathBuf; 2]> {
        pair_names(path)
    }

    fn header_beside(&self, path: &Path) -> Option<PathBuf> {
        pair_names(path).filter(|[_, image]| image == path).and_then(|[header, _]| existing(header))
    }
}

/// Returns the header and the image of the pair that `path` names, in its letter case.
fn pair_names(path: &Path) -> Option<[PathBuf; 2]> {
    let gzip = path.extension().filter(|_| has_ending(path, ".gz"));
    let bare = without_gzip(path);
    let is_capital = bare.extension()?.as_encoded_bytes().iter().all(u8::is_ascii_uppercase);
    let partner = |extension: &str| {
        let extension = if is_capital { extension.to_ascii_uppercase() } else { extension.into() };
        bare.with_extension(extension).with_added_extension(gzip.unwrap_or_default())
    };
    match (has_ending(&bare, ".hdr"), has_ending(&bare, ".img")) {
        (true, _) => Some([path.to_owned(), partner("img")]),
        (_, true) => Some([partner("hdr"), path.to_owned()]),
        _ => None,
    }
}

/// Returns the file of this name, or of this name with `.gz` added or removed, since only one half
/// of a pair may be gzipped.
fn existing(path: PathBuf) -> Option<PathBuf> {
    let is_gzip = has_ending(&path, ".gz");
    let other = if is_gzip { path.with_extension("") } else { path.with_added_extension("gz") };
    [path, other].into_iter().find(|path| path.is_file())
}
