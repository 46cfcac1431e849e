//! TIFF and BigTIFF: plain, ImageJ, OME, tifffile's own flavour, and those of instruments.
//!
//! Codes come from the `tiff` crate. Directories are read and written here, since the crate refuses
//! some pages that real files have, and cannot write to a pipe.
//!
//! The modules form layers. Each imports only from those that are named before it:
//!
//! 1. bytes: `tag`, `xml`, `samples`, `compression`, `directory`, `fax_and_webp`
//! 2. pages: `calibration`, `page_format`, `page`, `chunks`, `decode`
//! 3. what the flavours share: `imagej_extras`, `metadata`, `colour`, `lab`, `series`
//! 4. the flavours: `imagej`, `ome`, `shaped`, `vendor`, `plain`
//! 5. whole files: `read`, `compose`, `encode`

mod calibration;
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
mod lab;
mod metadata;
mod ome;
mod page;
mod page_format;
mod plain;
mod read;
mod samples;
mod series;
mod shaped;
mod tag;
mod vendor;
mod xml;

pub use compose::Composition;
pub use encode::{create, reopen};
pub use metadata::Metadata;
pub use ome::SliceHeaders;
pub use page_format::PageFormat;
pub use read::{name_channels, open};

use std::path::Path;

use self::{directory::has_signature, metadata::Flavour};
use super::{
    Destination,
    entry::{
        Decoding, Encoding, FileFormat, Match, Profile, Property,
        ending::{has_ending, stem_before},
        header_patch::HeaderPatch,
        options::ReadOptions,
    },
    header::{Compression, Header, Position},
    io::input_stream::InputStream,
};
use crate::{
    error::Result,
    message::{Message, usage},
};

pub const ENDINGS: &[&str] = &[".tif", ".tiff", ".btf", ".tf2", ".tf8"];

/// Returns what an OME-TIFF records of the microscope's stage, or `None` for any other file.
pub fn stage_position(header: &Header) -> Option<ome::StagePosition> {
    let Flavour::Ome(xml) = Flavour::of(header)? else { return None };
    Some(ome::stage_position(xml).filter(|_| !header.has_moved_steps).unwrap_or_default())
}

fn asks_for_ome(path: Option<&Path>) -> bool {
    path.and_then(|path| stem_before(path, ENDINGS)).is_some_and(|stem| has_ending(&stem, ".ome"))
}

pub struct Entry;

impl FileFormat for Entry {
    fn profile(&self) -> Profile {
        Profile {
            title: "TIFF",
            endings: ENDINGS,
            searched_endings: ENDINGS,
            compressions: &[
                Compression::None,
                Compression::Lzw,
                Compression::Deflate,
                Compression::Zstd,
            ],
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
        if let Some(Flavour::ImageJ(metadata)) = Flavour::of(header)
            && !header.has_moved_steps
        {
            let origin = metadata.origin(&header.spacing);
            header.position = origin.map_or(Position::Unknown, Position::Origin);
        }
        name_channels(header);
    }

    fn unclear_axes(&self, header: &Header) -> Option<Message> {
        read::doubt_about_axes(header)
    }

    /// Refuses a name that asks for OME-TIFF, if OME cannot describe the output.
    fn check_name(&self, path: &Path, patch: &HeaderPatch) -> Result<()> {
        let cause = compose::beyond_ome(patch).filter(|_| asks_for_ome(Some(path)));
        let (name, Some(cause)) = (path.display(), cause) else { return Ok(()) };
        Err(usage!("{name}: ", cause, ", or a name without .ome"))
    }

    /// A file with OME-XML or an NDTiff's name may be one of a set.
    fn may_span_files(&self, path: &Path) -> bool {
        let file = path.is_file().then(|| directory::TiffFile::open(path).ok()).flatten();
        let description = file.map(|file| file.first()?.description());
        description.is_some_and(|text| {
            text.is_ok_and(|text| xml::is_ome(&text)) || vendor::set_stem(path).is_some()
        })
    }

    fn other_metadata(&self, header: &Header) -> Vec<(&'static str, bool)> {
        let Some(own) = header.native.get::<Metadata>() else { return Vec::new() };
        let words = match &own.flavour {
            Flavour::ImageJ(metadata) => ("ImageJ annotations", metadata.says_more()),
            Flavour::Ome(xml) => ("other OME records", ome::says_more(xml)),
            vendor @ Flavour::Vendor(_) => ("instrument's settings", !vendor.words().is_empty()),
            other => ("description", !other.words().is_empty()),
        };
        let has_remarks =
            own.remarks.iter().any(|it| !it.is(tag::Orientation) && !it.is(tag::DateTime));
        let has_palette = tag::find(&own.colour, tag::ColorMap).is_some();
        vec![words, ("tags on its source", has_remarks), ("palette", has_palette)]
    }

    fn holds(&self, property: Property, input: &Header, path: Option<&Path>) -> bool {
        let own = Flavour::of(input);
        match property {
            Property::Spacing => true,
            Property::Origin => !asks_for_ome(path) && compose::fits_imagej(&input.axes),
            Property::Orientation => false,
            Property::TimeStep | Property::ChannelNames | Property::ChannelColours => {
                compose::fits_imagej(&input.axes)
            }
            // Only ImageJ has a scale, and other readers apply it only if they expect it.
            Property::Scale => {
                let is_imagej = matches!(own, Some(Flavour::ImageJ(_))) && !asks_for_ome(path);
                is_imagej && compose::is_hyperstack(&input.axes)
            }
        }
    }

    fn create(&self, output: &Destination, patch: &HeaderPatch) -> Result<Encoding> {
        create(output.start()?, patch, output.packing, asks_for_ome(output.location.path()))
    }
}
