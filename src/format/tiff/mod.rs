//! TIFF and BigTIFF: plain, ImageJ, OME, tifffile's own flavour, and those of instruments.
//!
//! Codes come from the `tiff` crate. Directories are read and written here, since the crate refuses
//! some pages that real files have, and cannot write to a pipe.

mod calibration;
mod channels;
mod chunks;
mod colour;
mod compose;
mod compression;
mod decode;
mod directory;
mod encode;
mod fax_and_webp;
mod imagej;
mod imagej_extras;
mod imagej_roi;
mod lzw;
mod ome;
mod page;
mod page_format;
mod plain;
mod read;
mod regroup;
mod samples;
mod series;
mod shaped;
mod tag;
mod values;
mod vendor;
mod xml;

use ::tiff::tags::PhotometricInterpretation;
pub use channels::name_channels;
pub use compose::Composition;
pub use encode::create;
pub use ome::SliceHeaders;
pub use read::{doubt_about_axes, open};

use std::path::Path;

use self::{directory::has_signature, series::Flavour};
use super::{
    entry::{
        Decoding, Encoding, FileFormat, Match, OutputFile, Profile, Property,
        ending::{has_ending, stem_before},
        header_patch::HeaderPatch,
        options::ReadOptions,
    },
    header::{Header, Position, axes::Axis},
    io::input_stream::InputStream,
};
use crate::error::{Error, Result};
pub use series::Metadata;

pub const ENDINGS: &[&str] = &[".tif", ".tiff", ".btf", ".tf2", ".tf8"];

/// What an OME-TIFF records of the microscope's stage. Other files give none.
pub fn stage_position(header: &Header) -> Option<ome::StagePosition> {
    let Flavour::Ome(xml) = &header.native.get::<Metadata>()?.flavour else { return None };
    Some(ome::stage_position(xml).filter(|_| !header.has_moved_steps).unwrap_or_default())
}

fn asks_for_ome(path: Option<&Path>) -> bool {
    path.and_then(|path| stem_before(path, ENDINGS)).is_some_and(|stem| has_ending(&stem, ".ome"))
}

/// Refuses a name that asks for OME-TIFF, if OME cannot describe the output.
pub fn check_name(path: &Path, patch: &HeaderPatch) -> Result<()> {
    compose::beyond_ome(patch).filter(|_| asks_for_ome(Some(path))).map_or(Ok(()), |cause| {
        Err(Error::Usage(format!("{}: {cause}, or a name without .ome", path.display())))
    })
}

/// Whether a file has OME-XML or an NDTiff's name, by which it may be one of a set. Only its first
/// directory is read.
pub fn may_be_in_set(path: &Path) -> bool {
    let file = path.is_file().then(|| directory::TiffFile::open(path).ok()).flatten();
    let description = file.map(|file| file.directory(file.first_directory)?.description());
    description.is_some_and(|text| {
        text.is_ok_and(|text| xml::is_ome(&text)) || vendor::set_stem(path).is_some()
    })
}

pub struct Entry;

impl FileFormat for Entry {
    fn profile(&self) -> Profile {
        Profile {
            title: "TIFF",
            endings: ENDINGS,
            searched_endings: &[".tif", ".tiff"],
            takes_compression: true,
            ..Profile::default()
        }
    }

    fn recognise(&self, start: &[u8]) -> Match {
        if has_signature(start) { Match::Certain } else { Match::No }
    }

    fn open(
        &self,
        stream: InputStream,
        _: Option<&Path>,
        options: &ReadOptions,
    ) -> Result<Decoding> {
        open(stream, options)
    }

    fn annotate(&self, header: &mut Header) {
        let Some(own) = header.native.get::<Metadata>() else { return };
        let is_lab = tag::photometric(&own.colour) == Some(PhotometricInterpretation::CIELab);
        let samples = header.size(Axis::Sample);
        if is_lab && samples >= 3 && samples == own.page_format.samples {
            header.is_lab = true;
        }
        if let Flavour::ImageJ(metadata) = &own.flavour
            && !header.has_moved_steps
        {
            let origin = metadata.origin(&header.spacing);
            header.position = origin.map_or(Position::Unknown, Position::Origin);
        }
        name_channels(header);
    }

    fn has_other_metadata(&self, header: &Header) -> bool {
        header.native.get::<Metadata>().is_some_and(Metadata::says_more)
    }

    fn holds(&self, property: Property, input: &Header, path: Option<&Path>) -> bool {
        let own = input.native.get::<Metadata>().map(|own| &own.flavour);
        match property {
            Property::Spacing => true,
            Property::TimeStep => compose::fits_imagej(&input.axes),
            Property::Origin => !asks_for_ome(path) && compose::fits_imagej(&input.axes),
            Property::Orientation => false,
            Property::ChannelNames | Property::ChannelColours => compose::fits_imagej(&input.axes),
            // Only ImageJ has a scale, and other readers apply it only if they expect it.
            Property::Scale => {
                let is_imagej = matches!(own, Some(Flavour::ImageJ(_))) && !asks_for_ome(path);
                is_imagej && compose::is_hyperstack(&input.axes)
            }
        }
    }

    fn create(&self, output: &OutputFile, patch: &HeaderPatch) -> Result<Encoding> {
        create(output.start()?, patch, output.packing, asks_for_ome(output.location.path()))
    }
}
