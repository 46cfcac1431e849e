//! Writes each slice into a hidden folder, and moves all into place at the end.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{compose::Slices, target::Target};
use crate::{
    error::{Error, Result},
    format::{
        entry::{Encoding, header_patch::HeaderPatch, options::WriteOptions},
        header::Header,
        io::{
            atomic_file::AtomicFile,
            codec::Encoder,
            contiguous::{ContiguousEncoder, Placement},
            fault::InFile,
            location::parent_of,
            parallel,
            runs::Runs,
            temporary::Temporary,
        },
        packing::Packing,
        tiff::{self, Composition},
    },
};

pub fn create(
    folder: &Path,
    input: &Header,
    options: &WriteOptions,
    packing: Packing,
) -> Result<Encoding> {
    // Without the closing separator, so that a file of this name is noticed.
    let folder: PathBuf = folder.components().collect();
    if folder.exists() && !folder.is_dir() {
        return Err(Error::file(&folder, "it is a file, not a folder"));
    }
    let slices = Slices::new(input, options).in_file(&folder)?;
    let (composition, slice_bytes) = slices.with_patch(0, |slice| {
        (Composition::new(slice, packing.compression(), false), slice.output.data_bytes() as usize)
    });
    let Composition { axes, notes, .. } = composition.in_file(&folder)?;
    let axes = [&slices.axes[..], &axes].concat();
    // Inside an existing folder, which may be on another file system than its parent.
    let place = if folder.is_dir() { &folder } else { parent_of(&folder) };
    let (temporary, ()) = Temporary::create(place, &folder, |path| fs::create_dir(path))?;
    let encoder = SliceEncoder {
        slice_bytes,
        slices,
        folder,
        temporary,
        input: input.clone(),
        options: options.clone(),
        packing,
        begun: Mutex::default(),
    };
    Ok(Encoding { encoder: Box::new(encoder), axes, notes })
}

struct SliceEncoder {
    folder: PathBuf,
    temporary: Temporary,
    input: Header,
    slices: Slices,
    options: WriteOptions,
    packing: Packing,
    slice_bytes: usize,
    /// The slices that have got only some of their bytes, and how many they lack.
    begun: Mutex<HashMap<usize, (Begun, usize)>>,
}

enum Begun {
    /// A compressed slice, of which only one is begun at a time.
    Open(Box<dyn Encoder>),
    /// An uncompressed one. It is closed between writes, since bands visit more slices than a
    /// process may hold open.
    Closed(Placement),
}

impl SliceEncoder {
    fn write_slice(&self, number: usize, runs: Runs, bytes: &[u8]) -> Result<()> {
        let name = &self.slices.names[number];
        let (path, hidden) = (self.folder.join(name), self.temporary.path().join(name));
        let begun = parallel::lock(&self.begun).remove(&number);
        let left = begun.as_ref().map_or(self.slice_bytes, |(_, left)| *left) - bytes.len();
        // The permissions of an older slice may forbid opening the file again, so they come last.
        let file = |opened: io::Result<File>| match opened.in_file(&path)? {
            file if left > 0 && self.packing == Packing::None => {
                Ok(AtomicFile::scratch(file, path.clone()))
            }
            file => AtomicFile::successor(file, path.clone(), self.options.policy),
        };
        let (mut encoder, placement): (Box<dyn Encoder>, _) = match begun {
            Some((Begun::Open(encoder), _)) => (encoder, None),
            Some((Begun::Closed(placement), _)) => {
                let file = file(File::options().write(true).open(&hidden))?;
                (Box::new(ContiguousEncoder::new(file, None, &[], placement)?), Some(placement))
            }
            None => {
                let file = file(File::create_new(&hidden))?;
                let create = |patch: &HeaderPatch| tiff::create(file, patch, self.packing, false);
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
        match self.packing {
            Packing::None => self.options.sample.bytes(),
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
        Target::new(&self.folder, &self.input, &self.options).commit(self.temporary.path())
    }
}
