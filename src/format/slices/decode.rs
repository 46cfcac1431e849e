//! Reads slices as one array, each file after the one before.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Mutex,
};

use crate::{
    error::{Error, Result},
    format::{
        entry::{Decoding, options::ReadOptions},
        header::{Header, axes},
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

pub fn open_file(path: &Path, options: &ReadOptions) -> Result<Decoding> {
    if !path.metadata().in_file(path)?.is_file() {
        return Err(Error::file(path, "it is named like a slice, but is not a regular file"));
    }
    tiff::open(InputStream::open(&Location::Path(path.to_owned()))?, options)
}

pub struct SliceDecoder {
    files: Vec<PathBuf>,
    /// The header of the first slice, which all slices must match.
    slice: Header,
    options: ReadOptions,
    is_compressed: bool,
    /// Opening a slice walks all its pages, so the decoders of slices with many pages are kept.
    known: Mutex<HashMap<usize, Box<dyn Decoder>>>,
}

/// A slice of up to this many images is opened again for each.
const FEW_IMAGES: u64 = 4;

impl SliceDecoder {
    /// `first` is the first of `files`, opened with these options.
    pub fn new(files: Vec<PathBuf>, first: &Decoding, options: ReadOptions) -> Self {
        let (slice, is_compressed) = (first.header.clone(), first.decoder.is_compressed());
        Self { files, slice, options, is_compressed, known: Mutex::default() }
    }

    pub fn open_slice(&self, file: usize) -> Result<Decoding> {
        let slice = open_file(&self.files[file], &self.options)?;
        let kind = |header: &Header| {
            let scale = header.scale.map(|it| format!(" * {} + {}", it.slope, it.intercept));
            let (axes, scale) = (axes::summary(&header.axes), scale.unwrap_or_default());
            format!("{axes} {}{scale}", header.sample)
        };
        let (found, first) = (kind(&slice.header), kind(&self.slice));
        if found != first || !self.granule().is_multiple_of(slice.decoder.granule()) {
            let cause = format!(
                "this slice differs from the first: it is {found}, and the first is {first}"
            );
            return Err(Error::file(&self.files[file], cause));
        }
        Ok(slice)
    }
}

impl Decoder for SliceDecoder {
    /// Files are read in whole images.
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
            .filter_map(|(file, runs, bytes)| Some((file, runs, into.split_off_mut(..bytes)?)));
        parallel::for_each(bytes, parts, |(file, runs, into)| {
            let known = lock(&self.known).remove(&file);
            let mut decoder =
                known.map_or_else(|| self.open_slice(file).map(|it| it.decoder), Ok)?;
            decoder.read(runs, into, &cache.for_file(file))?;
            if keeps && decoder.close_files() {
                lock(&self.known).insert(file, decoder);
            }
            Ok(())
        })
    }
}
