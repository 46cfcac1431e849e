//! Writes each slice into a hidden folder, and moves all into place at the end.

use std::{
    fs::{
        File, {self},
    },
    path::{Path, PathBuf},
};

use rayon::prelude::*;

use super::{
    slice_name,
    target::{
        Target, {self},
    },
};
use crate::{
    error::{Error, Result},
    format::{
        axes::{Axis, Dimension},
        header::{Compression, Header},
        header_patch::HeaderPatch,
        io::{
            atomic_file::AtomicFile,
            codec::{Encoder, Encoding, Runs},
            fault::InFile,
            location::parent_of,
            temporary::Temporary,
        },
        options::WriteOptions,
        tiff::{
            Composition, {self},
        },
    },
    volume::Z,
};

pub fn create(
    folder: &Path,
    input: &Header,
    options: &WriteOptions,
    compression: Compression,
) -> Result<Encoding> {
    // Without the closing separator, so that a file of this name is noticed.
    let folder: PathBuf = folder.components().collect();
    if folder.exists() && !folder.is_dir() {
        return Err(Error::file(&folder, "it is a file, not a folder"));
    }
    let slice = HeaderPatch::to_slice(input, options, options.region[Z].start);
    let Composition { mut axes, notes, .. } =
        Composition::new(&slice, compression, false).in_file(&folder)?;
    axes.insert(0, Dimension::new(Axis::Z, options.region[Z].len()));
    // Shards work side by side, and lock the folder only while they commit.
    let lock = if options.share.is_none() { target::lock(&folder, false)? } else { None };
    // Inside an existing folder, which may be on another file system than its parent.
    let place = if folder.is_dir() { &folder } else { parent_of(&folder) };
    let (temporary, ()) = Temporary::create(place, &folder, |path| fs::create_dir(path))?;
    let encoder = SliceEncoder {
        slice_bytes: slice.output.data_bytes() as usize,
        folder,
        temporary,
        lock,
        input: input.clone(),
        options: options.clone(),
        compression,
    };
    Ok(Encoding { encoder: Box::new(encoder), axes, notes })
}

struct SliceEncoder {
    folder: PathBuf,
    temporary: Temporary,
    lock: Option<File>,
    input: Header,
    options: WriteOptions,
    compression: Compression,
    slice_bytes: usize,
}

impl SliceEncoder {
    fn write_slice(&self, z: usize, bytes: &[u8]) -> Result<()> {
        let name = slice_name(&self.input, &self.options, z);
        let path = self.folder.join(&name);
        let file = File::create_new(self.temporary.path().join(&name)).in_file(&path)?;
        let patch = HeaderPatch::to_slice(&self.input, &self.options, z);
        let mut slice = tiff::create(
            AtomicFile::successor(file, path, self.options.policy)?,
            &patch,
            self.compression,
            false,
        )?
        .encoder;
        slice.write(Runs::from(0), bytes)?;
        slice.finish()
    }
}

impl Encoder for SliceEncoder {
    fn granule(&self) -> usize {
        self.slice_bytes
    }

    fn can_seek(&self) -> bool {
        true
    }

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()> {
        bytes.par_chunks(self.slice_bytes).enumerate().try_for_each(|(index, slice)| {
            let z = runs.offset_of(index * self.slice_bytes) / self.slice_bytes as u64;
            self.write_slice(self.options.region[Z].start + z as usize, slice)
        })
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Target::new(&self.folder, &self.input, &self.options)
            .commit(self.temporary.path(), self.lock)
    }
}
