//! The array of a series of pages, which may lie in several files.
//!
//! A page's strip table is read when the page is, so memory does not grow with the depth.

use std::{ops::Range, path::PathBuf};

use super::{directory::TiffFile, form::Form, page::Page};
use crate::{
    error::Result,
    format::io::{
        codec::{Decoder, Runs},
        fault::InFile,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PageAddress {
    /// An index into `Pages::others`; `None` for the file that was opened.
    pub file: Option<u32>,
    pub directory: u64,
}

pub struct Pages {
    pub main: TiffFile,
    /// Opened for each page, since there may be more than a process can hold open.
    pub others: Vec<PathBuf>,
    pub addresses: Vec<PageAddress>,
    pub form: Form,
}

impl Pages {
    pub fn file_of(&self, page: usize) -> Result<TiffFile> {
        match self.addresses[page].file.map(|index| &self.others[index as usize]) {
            Some(path) => TiffFile::open(path).in_file(path),
            None => Ok(self.main.clone()),
        }
    }

    /// The page, and the name of its file.
    pub fn load(&self, page: usize) -> Result<(Page, PathBuf)> {
        let file = self.file_of(page)?;
        let directory = file.directory(self.addresses[page].directory).in_file(&file.name)?;
        Ok((Page::load(&directory, self.form).in_file(&file.name)?, file.name))
    }
}

pub struct PageDecoder {
    pages: Pages,
    frame_bytes: usize,
    /// Of a volumetric series, the page in use.
    current: Option<Volumetric>,
}

struct Volumetric {
    index: usize,
    page: Page,
    name: PathBuf,
    decoded_frames: Range<usize>,
    decoded: Vec<u8>,
}

impl PageDecoder {
    pub fn new(pages: Pages, sample_bytes: usize) -> Self {
        Self { frame_bytes: pages.form.frame_samples() * sample_bytes, pages, current: None }
    }

    /// The page and the frame in it.
    fn locate(&self, offset: u64) -> (usize, usize) {
        let frame = (offset / self.frame_bytes as u64) as usize;
        (frame / self.pages.form.frames(), frame % self.pages.form.frames())
    }

    fn read_volumetric(&mut self, offset: u64, into: &mut [u8]) -> Result<()> {
        let (index, frame) = self.locate(offset);
        let mut current = match self.current.take().filter(|current| current.index == index) {
            Some(current) => current,
            None => {
                let (page, name) = self.pages.load(index)?;
                Volumetric { index, page, name, decoded_frames: 0..0, decoded: Vec::new() }
            }
        };
        if !current.decoded_frames.contains(&frame) {
            let layer = current.page.layer_of(frame);
            current.decoded.resize(layer.len() * self.frame_bytes, 0);
            current.page.decode_layer(layer.start, &mut current.decoded).in_file(&current.name)?;
            current.decoded_frames = layer;
        }
        let start = (frame - current.decoded_frames.start) * self.frame_bytes;
        into.copy_from_slice(&current.decoded[start..start + self.frame_bytes]);
        self.current = Some(current);
        Ok(())
    }
}

impl Decoder for PageDecoder {
    fn granule(&self) -> usize {
        self.frame_bytes
    }

    fn read(&mut self, runs: Runs, into: &mut [u8]) -> Result<()> {
        if self.pages.form.depth > 1 {
            let mut frames = runs.split_mut(into, self.frame_bytes).into_iter();
            return frames.try_for_each(|(offset, frame)| self.read_volumetric(offset, frame));
        }
        runs.fill(into, self.frame_bytes, |offset, into| {
            let (index, frame) = self.locate(offset);
            let (page, name) = self.pages.load(index)?;
            page.decode_layer(frame, into).in_file(&name)
        })
    }
}
