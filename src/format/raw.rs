//! Raw volumes: little-endian voxels with no header, x fastest, one volume after another.

use std::str::FromStr;

use super::{
    axes::{Axis, Dimension},
    byte_order::ByteOrder,
    fault::InFile,
    flat::{self, FlatEncoder, Span, Surplus},
    header::{Format, Header},
    inlet::Inlet,
    output::{Change, Encoding},
    staged::Staged,
    store::Stored,
};
use crate::{
    error::{Error, Result},
    volume::{Extent, SampleType},
};

/// The size and type of a raw input, parsed from `X,Y,Z:TYPE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawShape {
    /// The size along x, y and z.
    pub extent: Extent,
    /// The type of each voxel.
    pub sample: SampleType,
}

impl FromStr for RawShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not X,Y,Z:TYPE, as in 512,512,100:u16");
        let (sizes, sample) = text.split_once(':').ok_or_else(malformed)?;
        let size = |word: &str| word.trim().parse().ok().filter(|&size: &usize| size > 0);
        let sizes: Option<Vec<_>> = sizes.split([',', 'x']).map(size).collect();
        let extent = sizes.and_then(|sizes| sizes.try_into().ok()).ok_or_else(malformed)?;
        Ok(Self { extent, sample: sample.trim().parse()? })
    }
}

fn span(header: &Header) -> Span {
    let sample_bytes = header.sample.bytes();
    Span { start: 0, length: header.data_bytes(), order: ByteOrder::Little, sample_bytes }
}

pub fn open(inlet: Inlet, RawShape { extent: [x, y, z], sample }: RawShape) -> Result<Stored> {
    let axes = [(Axis::Z, z), (Axis::Y, y), (Axis::X, x)];
    let header = Header::new(Format::Raw, sample, axes.map(|(a, n)| Dimension::new(a, n)).into());
    header.check_limits().in_file(inlet.name())?;
    let needed = header.data_bytes();
    if let Some((_, size)) = inlet.seekable().filter(|(_, size)| *size != needed) {
        let cause = format!("it has {size} bytes, but --raw {x},{y},{z}:{sample} means {needed}");
        return Err(Error::file(inlet.name(), cause));
    }
    let decoder = flat::decoder(inlet, span(&header), Surplus::Refused)?;
    Ok(Stored { header, decoder, notes: Vec::new(), files: Vec::new() })
}

pub fn create(file: Staged, is_gzip: bool, change: &Change) -> Result<Encoding> {
    let header = &change.output;
    let [x, y, z] = header.extent();
    let mut axes = header.axes.clone();
    // A raw input that was relabelled keeps its order.
    if header.format != Format::Raw {
        axes.sort_by_key(|dimension| dimension.axis.spatial().map(std::cmp::Reverse));
    }
    let mut notes = Vec::new();
    if header.format != Format::Raw {
        let count = header.volumes();
        let volumes = if count > 1 { format!("{count} volumes of ") } else { String::new() };
        notes.push(format!(
            "raw keeps no metadata; it is {volumes}--raw {x},{y},{z}:{}",
            header.sample
        ));
    }
    let encoder = Box::new(FlatEncoder::new(file, is_gzip, &[], span(header))?);
    Ok(Encoding { encoder, axes, notes })
}
