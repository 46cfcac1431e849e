//! Raw volumes: little-endian voxels with no header, x fastest, one volume after another.

use super::{
    axes::{
        Axis, Dimension, {self},
    },
    header::{Format, Header},
    header_patch::HeaderPatch,
    io::{
        atomic_file::AtomicFile,
        byte_order::ByteOrder,
        codec::{Decoding, Encoding},
        contiguous::{
            ContiguousEncoder, Placement, Surplus, {self},
        },
        fault::InFile,
        input_stream::InputStream,
    },
    options::RawShape,
};
use crate::error::{Error, Result};

fn placement(header: &Header) -> Placement {
    let sample_bytes = header.sample.bytes();
    Placement { start: 0, length: header.data_bytes(), order: ByteOrder::Little, sample_bytes }
}

pub fn open(
    stream: InputStream,
    RawShape { extent: [x, y, z], sample }: RawShape,
) -> Result<Decoding> {
    let axes = [(Axis::Z, z), (Axis::Y, y), (Axis::X, x)];
    let header = Header::new(Format::Raw, sample, axes.map(|(a, n)| Dimension::new(a, n)).into());
    header.check_limits().in_file(stream.name())?;
    let needed = header.data_bytes();
    if let Some((_, size)) = stream.seekable().filter(|(_, size)| *size != needed) {
        let cause = format!("it has {size} bytes, but --raw {x},{y},{z}:{sample} means {needed}");
        return Err(Error::file(stream.name(), cause));
    }
    let decoder = contiguous::decoder(stream, placement(&header), Surplus::Refused)?;
    Ok(Decoding { header, decoder, notes: Vec::new(), files: Vec::new() })
}

pub fn create(file: AtomicFile, is_gzip: bool, patch: &HeaderPatch) -> Result<Encoding> {
    let header = &patch.output;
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
    let encoder = Box::new(ContiguousEncoder::new(file, is_gzip, &[], placement(header))?);
    Ok(Encoding { encoder, axes, notes })
}
