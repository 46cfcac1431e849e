//! Reads a folder as one array whose slowest axis is z.

use std::{
    collections::HashMap,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{
    marker,
    names::{self, Listing},
};
use crate::{
    error::{Error, Result},
    format::{
        entry::{Decoding, options::ReadOptions},
        header::{
            Header,
            axes::{self, Axis, Dimension},
        },
        io::{
            codec::Decoder,
            fault::InFile,
            input_stream::InputStream,
            location::Location,
            parallel::{self, lock},
            runs::Runs,
            scratch::ChunkCache,
        },
        tiff,
    },
};

pub(super) fn open_file(path: &Path, series: Option<usize>) -> Result<Decoding> {
    if !path.metadata().in_file(path)?.is_file() {
        return Err(Error::file(path, "it is named like a slice, but is not a regular file"));
    }
    let stream = InputStream::open(&Location::Path(path.to_owned()))?;
    tiff::open(stream, &ReadOptions { series, ..ReadOptions::default() })
}

pub fn open(folder: &Path, options: &ReadOptions) -> Result<Decoding> {
    if options.raw.is_some() {
        return Err(Error::Usage(format!(
            "{}: --raw is for a file, not a folder",
            folder.display()
        )));
    }
    marker::refuse_unfinished(folder)?;
    let mut listing = names::list(folder).in_file(folder)?;
    if listing.tiffs.is_empty() && listing.has_dicom(folder) {
        let cause =
            "it holds DICOM files, which are not read; convert them to NIfTI, as dcm2niix does";
        return Err(Error::file(folder, cause));
    }
    let first = listing.tiffs.first().map(|name| folder.join(&name.whole));
    if let Some(first) = first
        && let Ok(set) = open_file(&first, options.series)
        && !set.files.is_empty()
    {
        return Ok(from_ome_set(set, first, listing));
    }
    let mut notes = Vec::new();
    let slice_names = listing.take_slices(&mut notes).in_file(folder)?;
    notes.extend(listing.note_on_skipped());
    let files: Vec<_> = slice_names.iter().map(|name| folder.join(name)).collect();
    let Decoding { header: slice, notes: slice_notes, decoder, .. } =
        open_file(&files[0], options.series)?;
    if slice.size(Axis::Z) > 1 {
        let cause = format!(
            "it is a stack ({}), not a slice; give it as the input, or filter each volume of the folder \
             with --recursive --out-dir DIR",
            axes::summary(&slice.axes)
        );
        return Err(Error::file(&files[0], cause));
    }
    notes.extend(slice_notes);
    let mut header = Header { slice_names, ..slice.clone() };
    header.flavour = format!("folder of slices, {}", slice.flavour);
    header.axes.retain(|dimension| dimension.axis != Axis::Z);
    header.axes.insert(0, Dimension::new(Axis::Z, files.len()));
    let decoder = SliceDecoder {
        files: files.clone(),
        slice,
        series: options.series,
        is_compressed: decoder.is_compressed(),
        known: Mutex::default(),
    };
    // A bad slice should end the run now, and not hours into it.
    let mut are_alike = true;
    for z in 1..files.len() {
        are_alike &= decoder.open_slice(z)?.header.native == header.native;
    }
    if !are_alike {
        notes.push("its slices differ in their metadata; only that of the first is read".into());
    }
    Ok(Decoding { header, decoder: Box::new(decoder), notes, files })
}

/// The files of a multi-file OME-TIFF say for themselves how they belong together.
fn from_ome_set(mut set: Decoding, first: PathBuf, mut listing: Listing) -> Decoding {
    if !set.files.contains(&first) {
        set.files.insert(0, first);
    }
    let names: Vec<OsString> =
        set.files.iter().filter_map(|path| Some(path.file_name()?.into())).collect();
    let members: std::collections::HashSet<_> = names.iter().collect();
    listing.skipped.extend(listing.tiffs.iter().map(|name| name.whole.clone()));
    listing.skipped.retain(|name| !members.contains(name));
    set.notes.extend(listing.note_on_skipped());
    let is_sorted = listing.tiffs.iter().map(|name| &name.whole).eq(&names);
    if is_sorted && set.header.volumes() == 1 && set.header.size(Axis::Z) == names.len() {
        set.header.slice_names = names;
    }
    set
}

struct SliceDecoder {
    files: Vec<PathBuf>,
    /// The first slice's, which all must match.
    slice: Header,
    series: Option<usize>,
    is_compressed: bool,
    /// Opening a slice walks all its pages, so the decoders of slices with many are kept.
    known: Mutex<HashMap<usize, Box<dyn Decoder>>>,
}

/// A slice of up to this many images is opened again for each.
const FEW_IMAGES: u64 = 4;

impl SliceDecoder {
    fn open_slice(&self, z: usize) -> Result<Decoding> {
        let slice = open_file(&self.files[z], self.series)?;
        let kind = |header: &Header| {
            let scale =
                header.scale.map(|scale| format!(" * {} + {}", scale.slope, scale.intercept));
            format!(
                "{} {}{}",
                axes::summary(&header.axes),
                header.sample,
                scale.unwrap_or_default()
            )
        };
        let (found, first) = (kind(&slice.header), kind(&self.slice));
        if found != first || !self.granule().is_multiple_of(slice.decoder.granule()) {
            let cause = format!(
                "this slice differs from the first: it is {found}, and the first is {first}"
            );
            return Err(Error::file(&self.files[z], cause));
        }
        Ok(slice)
    }
}

impl Decoder for SliceDecoder {
    /// One image.
    fn granule(&self) -> usize {
        let axes = &self.slice.axes;
        let image = axes.iter().position(|found| found.axis.spatial().is_some_and(|axis| axis < 2));
        axes::element_count(&axes[image.unwrap_or(0)..]) as usize * self.slice.sample.bytes()
    }

    fn is_compressed(&self) -> bool {
        self.is_compressed
    }

    fn read(&mut self, runs: Runs, mut into: &mut [u8], cache: &ChunkCache) -> Result<()> {
        let (bytes, slice_bytes) = (into.len(), self.slice.data_bytes());
        let keeps = slice_bytes > FEW_IMAGES * self.granule() as u64;
        let parts = (runs.by_part(bytes, slice_bytes))
            .filter_map(|(z, runs, bytes)| Some((z, runs, into.split_off_mut(..bytes)?)));
        parallel::for_each(bytes, parts, |(z, runs, into)| {
            let known = lock(&self.known).remove(&z);
            let mut decoder = known.map_or_else(|| self.open_slice(z).map(|it| it.decoder), Ok)?;
            decoder.read(runs, into, &cache.for_file(z))?;
            if keeps && decoder.close_files() {
                lock(&self.known).insert(z, decoder);
            }
            Ok(())
        })
    }
}
