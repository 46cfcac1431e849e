//! Raw volumes: bare voxels, x fastest, one volume after another. Outputs are little-endian.

use std::path::Path;

use super::{
    Destination,
    entry::{
        Decoding, Encoding, FileFormat, Profile, Property,
        header_patch::HeaderPatch,
        options::{RawShape, ReadOptions},
    },
    header::{
        Header,
        axes::{self, Axis, Dimension},
    },
    io::{
        byte_order::ByteOrder,
        contiguous::{self, ContiguousEncoder, Placement, Surplus},
        fault::InFile,
        input_stream::InputStream,
    },
};
use crate::{
    error::{Error, Result},
    message::{JobOption, message},
};

fn placement(header: &Header) -> Placement {
    let sample_bytes = header.sample.bytes();
    Placement { start: 0, length: header.data_bytes(), order: ByteOrder::Little, sample_bytes }
}

/// Raw files have no metadata.
pub type Metadata = ();

pub struct Entry;

impl FileFormat for Entry {
    fn profile(&self) -> Profile {
        Profile { title: "raw", endings: &[".raw", ".bin"], ..Profile::default() }
    }

    fn open(
        &self,
        stream: InputStream,
        _: Option<&Path>,
        options: &ReadOptions,
    ) -> Result<Decoding> {
        let RawShape { extent: [x, y, z], sample } = options.raw.expect("only a shape selects raw");
        let axes = [(Axis::Z, z), (Axis::Y, y), (Axis::X, x)];
        let mut header = Header::new(sample, axes.map(|(a, n)| Dimension::new(a, n)).into());
        let (start, order) = (options.raw_offset, options.raw_endian);
        // Shards compare the flavour, and so notice a part that read the file another way.
        header.flavour = if order == ByteOrder::Big { "raw, big-endian" } else { "raw" }.into();
        if start > 0 {
            header.flavour += &format!(", from byte {start}");
        }
        header.check_limits().in_file(stream.name())?;
        let (voxels, needed) = (header.data_bytes(), header.data_bytes().saturating_add(start));
        if let Some((_, size)) = stream.seekable().filter(|(_, size)| *size != needed) {
            let shape = JobOption::Raw.set_to(format!("{x},{y},{z}:{sample}"));
            let mut cause = message!("it has {size} bytes, but ", shape);
            if start > 0 {
                cause.push(message!(" after ", JobOption::RawOffset.set_to(start)));
            }
            cause.push(format!(" means {needed}"));
            if let Some(rest) = size.checked_sub(voxels) {
                let offset = JobOption::RawOffset.set_to(rest);
                cause.push(message!("; if all the rest is a header, give ", offset));
            }
            return Err(Error::file(stream.name(), cause));
        }
        let placement = Placement { start, order, ..placement(&header) };
        let decoder = contiguous::decoder(stream, placement, Surplus::Refused)?;
        Ok(Decoding { header, decoder, notes: Vec::new(), files: Vec::new() })
    }

    fn holds(&self, _: Property, _: &Header, _: Option<&Path>) -> bool {
        false
    }

    fn create(&self, output: &Destination, patch: &HeaderPatch) -> Result<Encoding> {
        let header = &patch.output;
        let [x, y, z] = header.extent();
        let mut axes = header.axes.clone();
        let mut notes = Vec::new();
        // A raw input that was relabelled keeps its order.
        if !patch.input.native.is_none() {
            axes = axes::as_streamed(&axes);
            let count = header.volumes();
            let volumes = if count > 1 { format!("{count} volumes of ") } else { String::new() };
            let shape = JobOption::Raw.set_to(format!("{x},{y},{z}:{}", header.sample));
            notes.push(message!("raw keeps no metadata; it is {volumes}", shape));
        }
        let encoder = Box::new(ContiguousEncoder::new(
            output.start()?,
            output.packing.gzip_level(),
            &[],
            placement(header),
        )?);
        Ok(Encoding { encoder, axes, notes })
    }
}
