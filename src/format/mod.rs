//! Volumes in files, and the table of their formats.
//!
//! A file holds one or more volumes of equal extent: one for each channel, colour sample and time
//! point. A format only decodes and encodes its array in the order in which it is stored
//! (`io::codec`). Turning that order into regions of volumes, and back, is written once
//! (`io::reorder`).
//!
//! Each layer imports only those before it: `io`, `header`, `entry`, the formats, and last this
//! table with the files that use it.

mod description;
mod destination;
mod entry;
mod foreign;
mod header;
mod input;
mod io;
mod mrc;
mod nifti;
mod output;
mod overlay;
mod packing;
mod part_header;
mod raw;
mod slices;
#[cfg(test)]
mod tests;
mod tiff;
mod zarr;

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::io::{
    atomic_file::AtomicFile,
    byte_order::ByteOrder,
    commit::{CommitPolicy, create_folders},
    gzip::{GuessingReader, Reader as GzipReader, Writer as GzipWriter},
    location::{Location, parent_of},
    reorder::{Layout, Reoriented, pieces_of},
    temporary::abandon_outputs,
};
use self::{
    entry::{FileFormat, Profile, ending},
    header::Native,
};
pub use description::Description;
pub use destination::Destination;
pub use entry::options::{RawShape, ReadOptions, Share, WriteOptions, ZarrOptions};
pub use foreign::Foreign;
pub use header::{Compression, Header, axes::AxisOrder, subset::Subset};
pub use input::{OpenInput, files_behind, foreign_file, header_of_pair, looks_like_volume, open};
pub(crate) use io::{
    lock::Lock,
    runs::Runs,
    scratch::{ScratchArray, check_scratch_room},
};
pub use output::create;
pub(crate) use overlay::common_world;
pub(crate) use packing::Packing;
pub use tiff::{doubt_about_axes, may_be_in_set};
pub(crate) use zarr::{
    Group as ZarrGroup, StoreWriter, end_merge, is_image_store, is_store, parts_folder,
};

/// A row names a variant of `Format` and a module. The module's name is the format's word, and it
/// has an `Entry` that implements `FileFormat` and the type of its native `Metadata`.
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

        /// What `--format` takes.
        pub const FORMAT_WORDS: &[&str] = &[$(stringify!($module)),+];
        const FORMATS: &[Format] = &[$(Format::$variant),+];

        impl Format {
            fn entry(self) -> &'static dyn FileFormat {
                match self { $(Self::$variant => &$module::Entry),+ }
            }
        }

        /// Native metadata in JSON.
        #[derive(Serialize, Deserialize)]
        #[expect(clippy::large_enum_variant, reason = "there is one at a time, and briefly")]
        enum Tagged<'a> { Nothing, $($variant(Cow<'a, $module::Metadata>)),+ }

        impl Serialize for Native {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let tagged = None$(.or(self.get().map(Cow::Borrowed).map(Tagged::$variant)))+;
                tagged.unwrap_or(Tagged::Nothing).serialize(to)
            }
        }

        impl<'de> Deserialize<'de> for Native {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                Ok(match Tagged::deserialize(from)? {
                    Tagged::Nothing => Self::default(),
                    $(Tagged::$variant(metadata) => Self::new(metadata.into_owned())),+
                })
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

    /// The titles of the formats that are recognised by their content.
    pub(crate) fn searched_titles() -> Vec<&'static str> {
        let profiles = FORMATS.iter().map(|format| format.profile());
        profiles.filter(|it| !it.searched_endings.is_empty()).map(|it| it.title).collect()
    }

    /// The format that a name announces, and the name without that ending.
    pub(crate) fn named_by(path: &Path) -> Option<(Self, PathBuf)> {
        FORMATS.iter().find_map(|&format| {
            let Profile { endings, ambiguous_endings, .. } = format.profile();
            Some((format, ending::stem_before(path, &[endings, ambiguous_endings].concat())?))
        })
    }

    /// The name with an ending that announces this format.
    pub(crate) fn rename(self, path: PathBuf) -> PathBuf {
        let stem = match Self::named_by(&path) {
            Some((named, _)) if named == self => return path,
            Some((_, stem)) => stem,
            None => ending::without_gzip(&path),
        };
        let mut name = stem.into_os_string();
        name.push(self.profile().endings[0]);
        name.into()
    }
}

/// The file of this name, or both of its pair with the header first.
pub fn files_named(path: &Path) -> Vec<PathBuf> {
    let pair = FORMATS.iter().find_map(|format| format.entry().pair_names(path));
    pair.map_or_else(|| vec![path.to_owned()], Vec::from)
}

impl Header {
    pub fn format(&self) -> Format {
        self.format.parse().expect("`open` and `deserialize` put a word of the table there")
    }
}
