//! Reads a header and finds the voxels.

use std::{io, path::PathBuf};

use nifti::{NiftiType, Unit};
use num_traits::FromPrimitive;

use super::{
    COLOUR_TYPES, DATA_TYPES, Metadata, existing, fields::*, intent::surface_kind, pair_names,
};
use crate::{
    error::{Error, Result},
    format::{
        entry::{Decoding, SIGNATURE_BYTES, ending::has_ending},
        header::{
            Header, Native,
            axes::{Axis, Dimension},
            effective_scale, positive, shortest_decimal,
        },
        io::{
            contiguous::{self, Placement, Surplus},
            fault::{InFile, refuse},
            input_stream::InputStream,
            limits,
            location::Location,
        },
    },
    volume::{LengthUnit, SampleType, Spacing},
};

/// What `dim[1]` to `dim[7]` mean.
const AXES: [Axis; 7] =
    [Axis::X, Axis::Y, Axis::Z, Axis::Time, Axis::Channel, Axis::Other(0), Axis::Other(1)];

/// `image` is the second file of a pair, if the caller knows it.
pub fn open(mut stream: InputStream, image: Option<PathBuf>) -> Result<Decoding> {
    let name = stream.name().to_owned();
    let start = stream.peek(SIGNATURE_BYTES)?;
    let (metadata, data_start) = read_metadata(&mut stream, &start).in_file(&name)?;
    let mut header = interpret(&metadata.fields).in_file(&name)?;
    let mut files = Vec::new();
    if metadata.fields.is_pair() {
        let image = image.or_else(|| existing(pair_names(&name)?[1].clone())).ok_or_else(|| {
            Error::file(&name, "it is the header of a pair, and the .img is not beside it")
        })?;
        stream = open_image(image.clone(), data_start.saturating_add(header.data_bytes()))?;
        files = vec![name, image];
    } else if let Some(image) = image {
        return Err(Error::file(&image, "the .hdr beside it is not the header of a pair"));
    }
    if stream.is_gzip() {
        header.compression = "gzip".into();
    }
    let placement = Placement {
        start: data_start,
        length: header.data_bytes(),
        order: metadata.fields.order,
        sample_bytes: header.sample.bytes(),
    };
    header.native = Native::new(metadata);
    let decoder = contiguous::decoder(stream, placement, Surplus::Ignored)?;
    Ok(Decoding { header, decoder, notes: Vec::new(), files })
}

/// Voxels can begin with the bytes that mark gzip, so a full-sized `.img` is taken as it is.
fn open_image(path: PathBuf, needed: u64) -> Result<InputStream> {
    let is_named_gzip = has_ending(&path, ".gz");
    let is_plain = !is_named_gzip && path.metadata().is_ok_and(|found| found.len() >= needed);
    let location = Location::Path(path);
    if is_plain { InputStream::open(&location) } else { InputStream::open_unzipped(&location) }
}

/// Returns the header, and the offset of the first voxel.
fn read_metadata(stream: &mut InputStream, start: &[u8]) -> io::Result<(Metadata, u64)> {
    let Some((version, order)) = identify(start) else {
        refuse!("it is no NIfTI or Analyze header");
    };
    let size = version.header_bytes() as u64;
    let fields = Fields { version, order, bytes: stream.next_exactly(size, "within its header")? };
    let offset = fields.get(VOX_OFFSET);
    if !(0.0..=limits::METADATA_BYTES as f64).contains(&offset) {
        refuse!("its vox_offset of {offset} is not within 0 to {}", limits::METADATA_BYTES);
    }
    if fields.is_pair() {
        let extensions = stream.next_bytes(limits::METADATA_BYTES)?;
        if extensions.len() as u64 == limits::METADATA_BYTES {
            refuse!("its extensions reach the limit of {} MiB", limits::METADATA_BYTES >> 20);
        }
        return Ok((Metadata { fields, extensions }, offset as u64));
    }
    // By the standard, an offset within the header means the first place after it.
    let data_start = (offset as u64).max(size + 4);
    let extensions = stream.next_exactly(data_start - size, "before its first voxel")?;
    if offset < data_start as f64 && extensions[0] != 0 && offset.fract() == 0.0 {
        refuse!("it has extensions, but its vox_offset of {offset} leaves no room for them");
    }
    Ok((Metadata { fields, extensions }, data_start))
}

fn interpret(fields: &Fields) -> io::Result<Header> {
    if let Some(kind) = surface_kind(fields) {
        refuse!("it holds surface data ({kind}), not a volume; smooth it with a tool for surfaces");
    }
    let (sample, colours) = data_type(fields.integer(DATATYPE))?;
    let rank = fields.integer(DIM);
    if !(1..=7).contains(&rank) {
        refuse!("its header is damaged: dim[0] is {rank}, not 1 to 7");
    }
    let mut axes = Vec::new();
    for index in (1..=rank.max(2) as usize).rev() {
        let size = if index as i64 > rank { 1 } else { fields.integer(DIM.at(index)) };
        match usize::try_from(size) {
            Ok(size @ 1..) => axes.push(Dimension::new(AXES[index - 1], size)),
            // Analyze writers say four dimensions and leave the unused one at 0.
            Ok(0) if index > 3 && fields.version == Version::Analyze => {
                axes.push(Dimension::new(AXES[index - 1], 1));
            }
            _ => refuse!("its header is damaged: dim[{index}] is {size}"),
        }
    }
    axes.extend(colours.map(|count| Dimension::new(Axis::Sample, count)));
    let mut header = Header::new(sample, axes);
    header.check_limits()?;
    let step = |index: usize| match fields.version {
        Version::Two => positive(fields.get(PIXDIM.at(index))),
        _ => positive(shortest_decimal(fields.get(PIXDIM.at(index)) as f32)),
    };
    let steps = [1, 2, 3].map(|index| step(index).filter(|_| index as i64 <= rank));
    let is_unitless = steps == [None; 3] || fields.text(DESCRIP) == NO_UNIT.as_bytes();
    let unit_of_steps = named_unit(fields).or((!is_unitless).then(|| length_unit(fields)));
    header.spacing = Spacing { steps, unit: unit_of_steps };
    header.seconds_per_frame = match unit(fields, TIME_BITS) {
        Some(Unit::Sec) => step(4),
        Some(Unit::Msec) => step(4).map(|milliseconds| milliseconds / 1e3),
        Some(Unit::Usec) => step(4).map(|microseconds| microseconds / 1e6),
        _ => None,
    };
    if colours.is_none() {
        header.scale = effective_scale(fields.get(SCL_SLOPE), fields.get(SCL_INTER));
    }
    let pair = if fields.is_pair() { " pair" } else { "" };
    header.flavour = match fields.version {
        Version::Analyze => "Analyze 7.5".into(),
        Version::One => format!("NIfTI-1{pair}"),
        Version::Two => format!("NIfTI-2{pair}"),
    };
    Ok(header)
}

/// The parts of `XYZT_UNITS`.
const SPACE_BITS: i64 = 0x07;
const TIME_BITS: i64 = 0x38;

fn unit(fields: &Fields, bits: i64) -> Option<Unit> {
    Unit::from_i64(fields.integer(XYZT_UNITS) & bits).filter(|_| fields.version != Version::Analyze)
}

/// The description that marks an output whose steps have no known unit. Without this mark, a header
/// that names no unit is read as being in millimetres.
pub(super) const NO_UNIT: &str = "volfilter: the unit of pixdim is unknown";

/// A header that names no unit is in millimetres.
pub(super) fn length_unit(fields: &Fields) -> LengthUnit {
    named_unit(fields).unwrap_or(LengthUnit::Millimetre)
}

pub(super) fn named_unit(fields: &Fields) -> Option<LengthUnit> {
    match unit(fields, SPACE_BITS) {
        Some(Unit::Meter) => Some(LengthUnit::Metre),
        Some(Unit::Mm) => Some(LengthUnit::Millimetre),
        Some(Unit::Micron) => Some(LengthUnit::Micrometre),
        _ => None,
    }
}

/// The sample type, and the number of samples in a colour voxel.
fn data_type(code: i64) -> io::Result<(SampleType, Option<usize>)> {
    let found = NiftiType::from_i64(code);
    if let Some(&(_, sample)) = DATA_TYPES.iter().find(|(known, _)| Some(*known) == found) {
        return Ok((sample, None));
    }
    if let Some(&(_, count)) = COLOUR_TYPES.iter().find(|(known, _)| Some(*known) == found) {
        return Ok((SampleType::U8, Some(count)));
    }
    match found {
        Some(NiftiType::Float128) => refuse!("128-bit floats are not supported"),
        Some(_) => refuse!("complex voxels are not supported"),
        None if code == 1 => refuse!("1-bit NIfTI voxels are not supported"),
        None => refuse!("its datatype {code} is unknown"),
    }
}
