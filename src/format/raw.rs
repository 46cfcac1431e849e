//! Raw volumes: little-endian voxels with no header, x fastest, one volume after another.

use super::{
    axes::{self, Axis, Dimension},
    byte_order::ByteOrder,
    change::Change,
    fault::InFile,
    flat::{self, FlatEncoder, Span, Surplus},
    header::{Format, Header},
    inlet::Inlet,
    options::RawShape,
    staged::Staged,
    store::{Encoding, Stored},
};
use crate::error::{Error, Result};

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
    let mut notes = Vec::new();
    // A raw input that was relabelled keeps its order.
    if header.format != Format::Raw {
        axes = axes::as_streamed(&axes);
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
