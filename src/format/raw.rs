//! Raw volumes: bare voxels, x fastest, one volume after another. Outputs are little-endian.

use std::path::Path;

use super::{
    entry::{
        Decoding, Encoding, FileFormat, Match, OutputFile, Profile, Property,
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
use crate::error::{Error, Result};

fn placement(header: &Header) -> Placement {
    let sample_bytes = header.sample.bytes();
    Placement { start: 0, length: header.data_bytes(), order: ByteOrder::Little, sample_bytes }
}

/// Raw files have none.
pub type Metadata = ();

pub struct Entry;

impl FileFormat for Entry {
    fn profile(&self) -> Profile {
        Profile { title: "raw", endings: &[".raw", ".bin"], ..Profile::default() }
    }

    fn recognise(&self, _start: &[u8]) -> Match {
        Match::No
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
            let offset =
                if start > 0 { format!(" after --raw-offset {start}") } else { String::new() };
            let advice = match size.checked_sub(voxels) {
                Some(rest) => format!("; if all the rest is a header, give --raw-offset {rest}"),
                None => String::new(),
            };
            let cause = format!(
                "it has {size} bytes, but --raw {x},{y},{z}:{sample}{offset} means {needed}{advice}"
            );
            return Err(Error::file(stream.name(), cause));
        }
        let placement = Placement { start, order, ..placement(&header) };
        let decoder = contiguous::decoder(stream, placement, Surplus::Refused)?;
        Ok(Decoding { header, decoder, notes: Vec::new(), files: Vec::new() })
    }

    fn holds(&self, _: Property, _: &Header, _: Option<&Path>) -> bool {
        false
    }

    fn create(&self, output: &OutputFile, patch: &HeaderPatch) -> Result<Encoding> {
        let header = &patch.output;
        let [x, y, z] = header.extent();
        let mut axes = header.axes.clone();
        let mut notes = Vec::new();
        // A raw input that was relabelled keeps its order.
        if !patch.input.native.is_none() {
            axes = axes::as_streamed(&axes);
            let count = header.volumes();
            let volumes = if count > 1 { format!("{count} volumes of ") } else { String::new() };
            notes.push(format!(
                "raw keeps no metadata; it is {volumes}--raw {x},{y},{z}:{}",
                header.sample
            ));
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
