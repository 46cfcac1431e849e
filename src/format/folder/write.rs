//! Writes each slice into a hidden folder, and moves all into place at the end.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Path, PathBuf},
};

use rayon::prelude::*;

use super::{
    names::{self, Name},
    slice_name,
};
use crate::{
    error::{Error, Result},
    format::{
        axes::{Axis, Dimension},
        change::Change,
        fault::InFile,
        header::{Compression, Header},
        options::WriteOptions,
        staged::{self, Staged, Temporary},
        store::{Encoder, Encoding, Runs},
        tiff::{self, Composition},
    },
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
    let slice = Change::to_slice(input, options, options.planes.start);
    let Composition { mut axes, notes, .. } =
        Composition::new(&slice, compression, false).in_file(&folder)?;
    axes.insert(0, Dimension::new(Axis::Z, options.planes.len()));
    // Inside an existing folder, which may be on another file system than its parent.
    let place = if folder.is_dir() { &folder } else { staged::parent_of(&folder) };
    let (temporary, ()) = Temporary::create(place, &folder, |path| fs::create_dir(path))?;
    let encoder = SliceEncoder {
        slice_bytes: slice.output.data_bytes() as usize,
        folder,
        temporary,
        input: input.clone(),
        options: options.clone(),
        compression,
    };
    Ok(Encoding { encoder: Box::new(encoder), axes, notes })
}

struct SliceEncoder {
    folder: PathBuf,
    temporary: Temporary,
    input: Header,
    options: WriteOptions,
    compression: Compression,
    slice_bytes: usize,
}

impl SliceEncoder {
    fn write_slice(&self, z: usize, bytes: &[u8]) -> Result<()> {
        let name = slice_name(&self.input, z);
        let path = self.folder.join(&name);
        let file = File::create_new(self.temporary.path().join(&name)).in_file(&path)?;
        let change = Change::to_slice(&self.input, &self.options, z);
        let mut slice =
            tiff::create(Staged::from_file(file, path), &change, self.compression, false)?.encoder;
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
            self.write_slice(self.options.planes.start + z as usize, slice)
        })
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self { folder, temporary, input, options, .. } = *self;
        let names = || options.planes.clone().map(|z| slice_name(&input, z));
        if !options.force {
            names().try_for_each(|name| {
                check_unchanged(&folder.join(&name), &temporary.path().join(&name))
            })?;
        }
        temporary.publish(|written| {
            // If another shard makes the folder first, this fails and the slices move one by one.
            if !folder.exists() && fs::rename(written, &folder).is_ok() {
                return Ok(());
            }
            for name in names() {
                let path = folder.join(&name);
                fs::rename(written.join(&name), &path).in_file(&path)?;
            }
            if options.force { remove_stale(&folder, &input, &options) } else { Ok(()) }
        })
    }
}

/// Refuses to put `new` in the place of a slice that differs from it.
fn check_unchanged(old: &Path, new: &Path) -> Result<()> {
    if old.exists() && fs::read(old).in_file(old)? != fs::read(new).in_file(old)? {
        return Err(Error::file(
            old,
            "it exists already, with another result; use --force to replace it",
        ));
    }
    Ok(())
}

/// Slices left from a deeper volume of the same names would be read as part of this one.
fn remove_stale(folder: &Path, input: &Header, options: &WriteOptions) -> Result<()> {
    let planes = options.share.as_ref().map_or(&options.planes, |share| &share.all_planes);
    let written: HashSet<_> = planes.clone().map(|z| slice_name(input, z)).collect();
    let pattern = Name::new(&slice_name(input, options.planes.start)).words;
    let present = names::list(folder).in_file(folder)?.tiffs;
    let stale =
        present.iter().filter(|name| name.words == pattern && !written.contains(&name.whole));
    // Another shard may have been first.
    stale.map(|name| folder.join(&name.whole)).try_for_each(|path| match fs::remove_file(&path) {
        Err(_) if !path.exists() => Ok(()),
        removal => removal.in_file(&path),
    })
}
