//! MRC2014, CCP4 maps and IMOD's variant: a header of 1024 bytes, an extended header, and voxels.
//!
//! x, y and z are the axes of the cell. The columns, rows and sections may run along them in any
//! order. In a stack of images, the sections are time points.

mod compose;
mod conventions;
mod metadata;
mod records;
mod statistics;
mod voxels;

use std::{io::Write, path::Path};

pub use self::metadata::Metadata;
use self::{
    compose::compose,
    metadata::{FOUR_BIT_MODE, HALF_FLOAT_MODE, HEADER_BYTES, LABELS, MAP, MODE, N, mode_of},
    statistics::Statistics,
    voxels::{MrcEncoder, Packed, UnpackingDecoder},
};
use super::{
    Destination,
    entry::{
        Decoding, Encoding, FileFormat, Match, Profile, Property, header_patch::HeaderPatch,
        options::ReadOptions,
    },
    header::{Header, Native, Position, axes::Axis, shortest_decimal},
    io::{
        contiguous::{self, ContiguousEncoder, Surplus},
        fault::InFile,
        input_stream::InputStream,
    },
};
use crate::{
    error::{Error, Result},
    volume::{SampleType, Values},
};

pub struct Entry;

impl FileFormat for Entry {
    fn profile(&self) -> Profile {
        Profile {
            title: "MRC",
            endings: &[".mrc", ".mrcs", ".map", ".rec", ".st", ".ali", ".preali", ".ccp4"],
            searched_endings: &[".mrc", ".mrc.gz", ".mrcs"],
            is_drawn_upwards: true,
            names_flat_images: true,
            ..Profile::default()
        }
    }

    fn recognise(&self, start: &[u8]) -> Match {
        if start.len() < LABELS {
            return Match::No;
        }
        // Files from before 2000 have no signature.
        match (start[MAP..].starts_with(b"MAP"), Metadata::parse(start).is_plausible()) {
            (true, true) => Match::Certain,
            (false, false) => Match::No,
            _ => Match::Possible,
        }
    }

    fn open(
        &self,
        mut stream: InputStream,
        _: Option<&Path>,
        options: &ReadOptions,
    ) -> Result<Decoding> {
        let own = Metadata::read(&mut stream).in_file(stream.name())?;
        let in_space = [Axis::X, Axis::Y, Axis::Z];
        let stored = match own.is_image_stack(stream.name()) {
            _ if options.regroups() => in_space,
            true => [Axis::X, Axis::Y, Axis::Time],
            false => own.cell_axes().map(|axis| in_space[axis]),
        };
        let mut header = own.interpret(stored).in_file(stream.name())?;
        if stream.is_gzip() {
            header.compression = "gzip".into();
        }
        let counts_from_zero = options.values.is_some_and(|it| it != Values::Intensity);
        let packed = match own.integer(MODE) {
            HALF_FLOAT_MODE => Some(Packed::HalfFloats),
            FOUR_BIT_MODE => Some(Packed::FourBits { columns: own.integer(N) as usize }),
            _ if counts_from_zero && own.has_offset_bytes() => {
                header.sample = SampleType::U8;
                Some(Packed::OffsetBytes)
            }
            _ => None,
        };
        let mut decoder = contiguous::decoder(stream, own.placement(&header), Surplus::Ignored)?;
        if let Some(packed) = packed {
            decoder = Box::new(UnpackingDecoder { stored: decoder, packed });
        }
        header.native = Native::new(own);
        Ok(Decoding { header, decoder, notes: Vec::new(), files: Vec::new() })
    }

    fn annotate(&self, header: &mut Header) {
        let Some(own) = header.native.get::<Metadata>() else { return };
        header.values = own.values();
        let (corner, mut origin) = (own.corner(), [0.0; 3]);
        for (column, dimension) in header.axes.iter().rev().take(3).enumerate() {
            if let Some(axis) = dimension.axis.spatial() {
                origin[axis] = shortest_decimal(corner[own.cell_axes()[column]] as f32);
            }
        }
        if header.is_reshaped() {
            origin = own.cell_axes().map(|axis| shortest_decimal(corner[axis] as f32));
        }
        if header.spacing.unit.is_some() && origin.iter().all(|it| it.is_finite()) {
            header.position = Position::Origin(origin);
        }
    }

    fn other_metadata(&self, header: &Header) -> Vec<(&'static str, bool)> {
        let Some(own) = header.native.get::<Metadata>() else { return Vec::new() };
        vec![
            ("text labels", own.labels().iter().any(|label| !label.starts_with(b"volfilter"))),
            ("space group", ![0, 1, 401].contains(&own.integer(metadata::ISPG))),
            ("extended header", own.extended.iter().any(|&byte| byte != 0)),
        ]
    }

    fn holds(&self, property: Property, input: &Header, _: Option<&Path>) -> bool {
        match property {
            // Readers take any length for Å.
            Property::Spacing => input.spacing.unit.is_some(),
            other => other == Property::Origin,
        }
    }

    /// Refuses a name under which a volume would be read as separate images, or separate images as a
    /// volume.
    fn check_name(&self, path: &Path, patch: &HeaderPatch) -> Result<()> {
        // If the header cannot be made, `create` will report that.
        let Ok((own, _)) = compose(patch, path, &mut Vec::new()) else { return Ok(()) };
        let cause = match [path, Path::new("")].map(|name| own.is_image_stack(name)) {
            [true, false] => "the name means separate images, but the output is a volume",
            [false, true] => "the name means a volume, but the output holds separate images",
            _ => return Ok(()),
        };
        Err(Error::usage(format!("{}: {cause}; end the name in .mrc", path.display())))
    }

    fn holds_type(&self, sample: SampleType) -> bool {
        mode_of(sample).is_some()
    }

    fn create(&self, output: &Destination, patch: &HeaderPatch) -> Result<Encoding> {
        let (mut file, sample, mut notes) = (output.start()?, patch.output.sample, Vec::new());
        let (own, axes) = compose(patch, file.name(), &mut notes).in_file(file.name())?;
        let mut placement = own.placement(&patch.output);
        let mut preamble = [&own.bytes[..], &own.extended].concat();
        let gzip_level = output.packing.gzip_level();
        if gzip_level.is_some() {
            own.gzip_member().and_then(|it| file.write_all(&it)).in_file(file.name())?;
            preamble.drain(..HEADER_BYTES);
            placement.start -= HEADER_BYTES as u64;
        }
        let statistics = file.can_seek().then(Statistics::new);
        let voxels = ContiguousEncoder::new(file, gzip_level, &preamble, placement)?;
        let encoder = MrcEncoder { voxels, own, sample, is_gzip: gzip_level.is_some(), statistics };
        Ok(Encoding { encoder: Box::new(encoder), axes, notes })
    }
}

impl Header {
    /// Whether it is an MRC file whose sections are separate images, such as particles or tilts.
    pub(crate) fn is_image_stack(&self) -> bool {
        self.native.get::<Metadata>().is_some()
            && self.size(Axis::Z) == 1
            && self.size(Axis::Time) > 1
    }

    /// Whether the first row is the top one. Only some MRC files tell.
    pub(crate) fn has_rows_from_top(&self) -> Option<bool> {
        self.native.get::<Metadata>()?.has_rows_from_top()
    }
}
