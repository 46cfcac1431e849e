//! The array of a series of pages, which may lie in several files.
//!
//! Each read loads the part of a page's table of chunks that it needs, so memory does not grow with
//! the depth, nor time with the number of frames in a page.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    compression::Codec,
    directory::{ListedPage, TiffFile},
    page::{Page, Strips},
    page_format::PageFormat,
};
use crate::{
    error::Result,
    format::io::{
        codec::Decoder,
        fault::InFile,
        parallel,
        runs::{Rectangle, Runs},
        scratch::ChunkCache,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PageAddress {
    /// An index into `Pages::others`; `None` for the file that was opened.
    pub file: Option<u32>,
    pub directory: u64,
    pub strips: Strips,
}

impl PageAddress {
    pub fn of(page: &ListedPage, file: Option<u32>) -> Self {
        Self { file, directory: page.directory, strips: page.strips }
    }
}

pub struct Pages {
    pub main: TiffFile,
    /// Opened for each page, since there may be more than a process can hold open.
    pub others: Vec<PathBuf>,
    pub addresses: Vec<PageAddress>,
    pub page_format: PageFormat,
}

impl Pages {
    pub fn file_of(&self, page: usize) -> Result<TiffFile> {
        file_of(self.addresses[page], Some(&self.main), &self.others)
    }

    pub fn load(&self, page: usize) -> Result<Page> {
        let file = self.file_of(page)?;
        let PageAddress { directory, strips, .. } = self.addresses[page];
        let directory = file.directory(directory).in_file(&file.name)?;
        Page::load(&directory, self.page_format, strips, None).in_file(&file.name)
    }
}

/// Without `main`, that file is the last of the `others`.
fn file_of(address: PageAddress, main: Option<&TiffFile>, others: &[PathBuf]) -> Result<TiffFile> {
    let path = match (address.file, main) {
        (None, Some(main)) => return Ok(main.clone()),
        (None, None) => &others[others.len() - 1],
        (Some(index), _) => &others[index as usize],
    };
    TiffFile::open(path).in_file(path)
}

pub struct PageDecoder {
    main: Option<TiffFile>,
    others: Vec<PathBuf>,
    /// Each page, and whether its whole table has been checked.
    pages: Vec<(PageAddress, AtomicBool)>,
    page_format: PageFormat,
    row_bytes: usize,
    is_compressed: bool,
}

impl PageDecoder {
    /// `codec` is that of the first page.
    pub fn new(pages: Pages, sample_bytes: usize, codec: Codec) -> Self {
        let Pages { main, others, addresses, page_format } = pages;
        Self {
            main: Some(main),
            others,
            pages: addresses.into_iter().map(|address| (address, false.into())).collect(),
            page_format,
            row_bytes: page_format.width * page_format.samples_per_pixel() * sample_bytes,
            is_compressed: codec != Codec::None,
        }
    }

    /// `frame` counts through all pages.
    fn read_frame(
        &self,
        (frame, part, into): (usize, Rectangle, &mut [u8]),
        cache: &ChunkCache,
    ) -> Result<()> {
        let (index, frame) = (frame / self.page_format.frames(), frame % self.page_format.frames());
        let (address, is_checked) = &self.pages[index];
        let file = file_of(*address, self.main.as_ref(), &self.others)?;
        let directory = file.directory(address.directory).in_file(&file.name)?;
        let only = is_checked.swap(true, Relaxed).then_some((frame, &part.rows));
        let page =
            Page::load(&directory, self.page_format, address.strips, only).in_file(&file.name)?;
        page.read(frame, &part, into, (cache, index))
    }
}

impl Decoder for PageDecoder {
    fn granule(&self) -> usize {
        self.row_bytes * self.page_format.height
    }

    fn is_compressed(&self) -> bool {
        self.is_compressed
    }

    fn chunks_span(&self, stride: u64) -> bool {
        (1..self.page_format.depth as u64).contains(&(stride / self.granule() as u64))
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], cache: &ChunkCache) -> Result<()> {
        let bytes = into.len();
        let mut parts = runs.rectangles(into, self.row_bytes, self.page_format.height);
        // The frames of a volumetric page share their tiles, which the first of them decodes.
        if self.page_format.depth > 1 {
            return parts.try_for_each(|part| self.read_frame(part, cache));
        }
        parallel::for_each(bytes, parts, |part| self.read_frame(part, cache))
    }

    fn close_files(&mut self) -> bool {
        self.others.extend(self.main.take().map(|main| main.name));
        true
    }
}
