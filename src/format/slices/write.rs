//! Writes each slice into a hidden folder, and moves all into place at the end.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::PathBuf,
    sync::Mutex,
};

use super::{compose::Slices, update::Update};
use crate::{
    error::{Error, Result},
    format::{
        Destination,
        entry::{Encoding, header_patch::HeaderPatch},
        header::axes::element_count,
        io::{
            atomic_file::AtomicFile,
            codec::Encoder,
            contiguous::Placement,
            fault::InFile,
            location::{Location, parent_of},
            parallel,
            runs::Runs,
            temporary::Temporary,
        },
        packing::Packing,
        tiff::{self, Composition, PageFormat},
    },
};

pub fn create(output: &Destination) -> Result<Encoding> {
    // The closing separator is dropped, so that a file of this name is noticed.
    let folder: PathBuf = output.name().components().collect();
    if folder.exists() && !folder.is_dir() {
        return Err(Error::file(&folder, "it is a file, not a folder"));
    }
    let slices = Slices::new(&output.input, &output.options).in_file(&folder)?;
    let compression = output.packing.compression();
    let composition = slices.with_patch(0, |slice| Composition::new(slice, compression, false));
    let Composition { axes, notes, page_format, .. } = composition.in_file(&folder)?;
    let slice_bytes = element_count(&axes) as usize * output.options.sample.bytes();
    let axes = [&slices.axes[..], &axes].concat();
    // The hidden folder goes inside an existing one, whose parent may be on another file system.
    let place = if folder.is_dir() { &folder } else { parent_of(&folder) };
    let (temporary, ()) = Temporary::create(place, &folder, |path| fs::create_dir(path))?;
    let mut output = output.clone();
    output.location = Location::Path(folder);
    let begun = Mutex::default();
    let encoder = SliceEncoder { output, temporary, slices, page_format, slice_bytes, begun };
    Ok(Encoding { encoder: Box::new(encoder), axes, notes })
}

struct SliceEncoder {
    output: Destination,
    temporary: Temporary,
    slices: Slices,
    page_format: PageFormat,
    slice_bytes: usize,
    /// The slices that are partly written, each with the number of bytes that it still lacks.
    begun: Mutex<HashMap<usize, (Begun, usize)>>,
}

enum Begun {
    /// A compressed slice. Only one such slice is begun at a time.
    Open(Box<dyn Encoder>),
    /// An uncompressed slice. It is closed between writes, since bands visit more slices than a
    /// process may hold open.
    Closed(Placement),
}

impl SliceEncoder {
    fn write_slice(&self, number: usize, runs: Runs, bytes: &[u8]) -> Result<()> {
        let name = &self.slices.names[number];
        let (path, hidden) = (self.output.name().join(name), self.temporary.path().join(name));
        let begun = parallel::lock(&self.begun).remove(&number);
        let left = begun.as_ref().map_or(self.slice_bytes, |(_, left)| *left) - bytes.len();
        // The permissions of an older slice may forbid opening the file again, so they come last.
        let file = |opened: io::Result<File>| match opened.in_file(&path)? {
            file if left > 0 && self.output.packing == Packing::None => {
                Ok(AtomicFile::scratch(file, path.clone()))
            }
            file => AtomicFile::successor(file, path.clone(), self.output.options.policy),
        };
        let (mut encoder, placement) = match begun {
            Some((Begun::Open(encoder), _)) => (encoder, None),
            Some((Begun::Closed(placement), _)) => {
                let file = file(File::options().write(true).open(&hidden))?;
                let sample = self.output.options.sample;
                (tiff::reopen(file, placement, self.page_format, sample)?, Some(placement))
            }
            None => {
                let file = file(File::create_new(&hidden))?;
                let create =
                    |patch: &HeaderPatch| tiff::create(file, patch, self.output.packing, false);
                let encoder = self.slices.with_patch(number, create)?.encoder;
                let placement = encoder.placement();
                (encoder, placement)
            }
        };
        encoder.write(runs, bytes)?;
        let begun = match placement {
            _ if left == 0 => return encoder.finish(),
            Some(placement) => encoder.finish().map(|()| Begun::Closed(placement))?,
            None => Begun::Open(encoder),
        };
        parallel::lock(&self.begun).insert(number, (begun, left));
        Ok(())
    }
}

impl Encoder for SliceEncoder {
    fn granule(&self) -> usize {
        match self.output.packing {
            Packing::None => self.output.options.sample.bytes(),
            _ => self.slice_bytes,
        }
    }

    fn can_seek(&self) -> bool {
        true
    }

    fn write(&mut self, runs: Runs, mut bytes: &[u8]) -> Result<()> {
        let parts = (runs.by_part(bytes.len(), self.slice_bytes as u64))
            .filter_map(|(number, runs, length)| Some((number, runs, bytes.split_off(..length)?)));
        // Creating a file is worth a thread, however small it is.
        parallel::for_each(usize::MAX, parts, |(number, runs, bytes)| {
            self.write_slice(number, runs, bytes)
        })
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Update::of(&self.output)?.commit(self.temporary.path())
    }
}
