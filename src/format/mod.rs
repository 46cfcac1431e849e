//! Volumes in files, and the table of their formats.
//!
//! A file holds one or more volumes of equal extent: one for each channel, colour sample and time
//! point. A format only decodes and encodes its array in the order in which it is stored
//! (`io::codec`). Turning that order into regions of volumes, and back, is written once
//! (`io::reorder`).
//!
//! A format says what the bytes mean (`entry::FileFormat`), and a container says how they lie on
//! disk (`container::Container`). Callers use `open` and `Destination`, and ask for neither.

mod container;
mod description;
mod destination;
mod entry;
mod foreign;
mod header;
mod input;
mod io;
mod losses;
mod mrc;
mod nifti;
mod output_name;
mod overlay;
mod packing;
mod part;
mod raw;
mod recognise;
mod single_file;
mod slices;
#[cfg(test)]
mod tests;
mod tiff;
mod zarr;

use std::{
    any::Any,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

pub use self::io::{
    atomic_file::AtomicFile,
    byte_order::ByteOrder,
    commit::CommitPolicy,
    gzip::{Reader as GzipReader, Writer as GzipWriter},
    location::{Location, parent_of},
    reorder::{Layout, Reoriented, pieces_of},
    temporary::abandon_outputs,
};
use self::{
    container::Container,
    entry::{FileFormat, Profile},
};
use crate::message::Message;
pub(crate) use container::{Coverage, Role};
pub use description::Description;
pub use destination::{Destination, OutputChoice};
pub use entry::options::{RawShape, ReadOptions, ShardedJob, WriteOptions, ZarrOptions};
pub use foreign::Foreign;
pub use header::{Compression, Header, axes::AxisOrder, subset::Subset};
pub use input::{OpenInput, open};
pub(crate) use io::{
    lock::Lock,
    runs::Runs,
    scratch::{CachedChunk, ChunkStore, ScratchArray, check_scratch_space},
};
pub(crate) use output_name::{batch_name, batch_packing, is_named_raw, with_suffix};
pub(crate) use overlay::common_world;
pub(crate) use part::{NewPart, PartBody, damaged_part};
pub use recognise::{
    files_behind, foreign_file, header_of_pair, looks_like_volume, may_span_files,
};
pub(crate) use zarr::{Collection, stem_of_parts};

/// An input belongs to the first container that takes it.
const CONTAINERS: &[&dyn Container] =
    &[&zarr::ZarrStore, &slices::Folder, &single_file::SingleFile];

/// A row names a variant of `Format` and a module. The module's name is the format's word. The
/// module has an `Entry` that implements `FileFormat`, and the type of its native `Metadata`.
macro_rules! table {
    ($($(#[$doc:meta])* $variant:ident = $module:ident,)+) => {
        /// A family of files.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[derive(strum::Display, strum::EnumString)]
        #[serde(rename_all = "lowercase")]
        #[strum(serialize_all = "lowercase", ascii_case_insensitive)]
        #[strum(parse_err_ty = String, parse_err_fn = unknown_format)]
        #[non_exhaustive]
        pub enum Format { $($(#[$doc])* $variant),+ }

        /// The words by which users name the formats.
        pub const FORMAT_WORDS: &[&str] = &[$(stringify!($module)),+];
        const FORMATS: &[Format] = &[$(Format::$variant),+];

        impl Format {
            fn entry(self) -> &'static dyn FileFormat {
                match self { $(Self::$variant => &$module::Entry),+ }
            }
        }

        /// The metadata of the input's own format, which only that format looks into.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        enum Native { #[default] Nothing, $($variant(Arc<$module::Metadata>)),+ }

        $(impl From<$module::Metadata> for Native {
            fn from(metadata: $module::Metadata) -> Self {
                Self::$variant(Arc::new(metadata))
            }
        })+

        impl Native {
            fn new(metadata: impl Into<Self>) -> Self {
                metadata.into()
            }

            /// Returns the metadata if it has this type.
            fn get<T: Any>(&self) -> Option<&T> {
                match self {
                    Self::Nothing => None,
                    $(Self::$variant(metadata) => (&**metadata as &dyn Any).downcast_ref()),+
                }
            }

            fn is_none(&self) -> bool {
                matches!(self, Self::Nothing)
            }
        }
    };
}

table! {
    /// TIFF of any flavour, in one file or as a folder of slices.
    Tiff = tiff,
    /// NIfTI-1, NIfTI-2 or Analyze 7.5.
    Nifti = nifti,
    /// Little-endian voxels and nothing else.
    Raw = raw,
    /// MRC, also as a CCP4 map or as IMOD writes it.
    Mrc = mrc,
    /// OME-Zarr, or a plain Zarr array. Needs the `zarr` feature.
    Zarr = zarr,
}

fn unknown_format(word: &str) -> String {
    format!("unknown format {word:?}; use {}", FORMAT_WORDS.join(", "))
}

impl Format {
    pub(crate) fn profile(self) -> Profile {
        self.entry().profile()
    }

    fn container(self) -> &'static dyn Container {
        self.entry().container().unwrap_or(&single_file::SingleFile)
    }

    /// Returns the titles of the formats that are recognised by their content.
    pub(crate) fn searched_titles() -> Vec<&'static str> {
        let profiles = FORMATS.iter().map(|format| format.profile());
        profiles.filter(|it| !it.searched_endings.is_empty()).map(|it| it.title).collect()
    }
}

/// Returns the file of this name, or both files of its pair with the header first.
pub fn files_named(path: &Path) -> Vec<PathBuf> {
    let pair = FORMATS.iter().find_map(|format| format.entry().pair_names(path));
    pair.map_or_else(|| vec![path.to_owned()], Vec::from)
}

impl Header {
    pub fn format(&self) -> Format {
        self.format
    }

    /// If the file does not name its axes and they may be misread, returns the advice on that.
    pub(crate) fn unclear_axes(&self) -> Option<Message> {
        self.format.entry().unclear_axes(self)
    }
}

// `#[serde(remote = "Self")]` derives the functions that these two call.
impl Serialize for Header {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let stored = serde_json::Value::deserialize(from)?;
        let mut header = Self::deserialize(&stored).map_err(D::Error::custom)?;
        let values = stored.get("values").map(|_| header.values);
        // What is not stored, such as the position, follows from the native metadata.
        header.format.entry().annotate(&mut header);
        header.values = values.unwrap_or(header.values);
        Ok(header)
    }
}
