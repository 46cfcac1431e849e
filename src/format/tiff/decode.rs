//! The pages of a series, which may lie in several files, as one array.
//!
//! Each read loads only the part of a page's table of chunks that it needs. Memory therefore does
//! not grow with the depth, and time does not grow with the number of frames in a page.

use std::{
    collections::HashSet,
    io,
    ops::Range,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    chunks::PageCache,
    directory::TiffFile,
    page::{Page, Strips},
    page_format::PageFormat,
    tag,
};
use crate::{
    error::Result,
    format::io::{
        codec::Decoder,
        fault::{InFile, refuse},
        limits, parallel,
        runs::{Rectangle, Runs},
        scratch::ChunkCache,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ListedPage {
    /// An index into the series' other files, or `None` for the file that was opened.
    pub file: Option<u32>,
    pub directory: u64,
    pub page_format: PageFormat,
    /// The page is a thumbnail, a level of a pyramid or a transparency mask.
    pub is_accessory: bool,
    pub strips: Strips,
}

/// Follows a file's chain of directories. After an error, `pages` holds those before the fault.
pub fn list_pages(file: &TiffFile, pages: &mut Vec<ListedPage>) -> io::Result<()> {
    const REDUCED_OR_MASK: u64 = 0b101;
    let (mut offset, mut seen, mut table_bytes) = (file.first_directory, HashSet::new(), 0);
    if offset == 0 {
        refuse!("it holds no image");
    }
    while offset != 0 {
        if !seen.insert(offset) {
            refuse!("its directories form a loop after page {}", pages.len() - 1);
        }
        if pages.len() == limits::PAGES {
            refuse!("it has more pages than the limit of {}", limits::PAGES);
        }
        let directory = file.directory(offset)?;
        table_bytes += directory.table.len() as u64;
        if table_bytes > file.size {
            refuse!("its directories overlap");
        }
        pages.push(ListedPage {
            file: None,
            directory: offset,
            is_accessory: directory.number(tag::NewSubfileType, 0)? & REDUCED_OR_MASK != 0,
            page_format: PageFormat::read(&directory)?,
            strips: Strips::Listed,
        });
        offset = directory.next;
    }
    Ok(())
}

/// Opens the file with this `number` among the other files of a series, and lists its pages.
pub fn open_member(path: &Path, number: usize) -> io::Result<(TiffFile, Vec<ListedPage>)> {
    let (file, mut pages) = (TiffFile::open(path)?, Vec::new());
    list_pages(&file, &mut pages)?;
    pages.iter_mut().for_each(|page| page.file = Some(number as u32));
    Ok((file, pages))
}

pub struct PageDecoder {
    /// The file that was opened. After `close_files`, its path is the last of the `others`.
    main: Option<TiffFile>,
    /// These are opened anew for each page, since a process may be unable to hold all of them open.
    others: Vec<PathBuf>,
    /// Each page, and whether its whole table of chunks has been checked.
    pages: Vec<(ListedPage, AtomicBool)>,
    page_format: PageFormat,
    row_bytes: usize,
    pub is_compressed: bool,
}

impl PageDecoder {
    /// The `pages` must have one format, which must be within the limits.
    pub fn new(main: TiffFile, others: Vec<PathBuf>, pages: &[ListedPage]) -> io::Result<Self> {
        let page_format = pages[0].page_format;
        let row_bytes = page_format.row_samples() * page_format.sample_type()?.bytes();
        let pages = pages.iter().map(|&page| (page, false.into())).collect();
        Ok(Self { main: Some(main), others, pages, page_format, row_bytes, is_compressed: false })
    }

    /// Loads a page of the series. `only` is as for [`Page::load`].
    pub fn load(&self, index: usize, only: Option<(usize, &Range<usize>)>) -> Result<Page> {
        let (listed, _) = self.pages[index];
        let file = match (listed.file, &self.main) {
            (None, Some(main)) => main.clone(),
            (number, _) => {
                let path = &self.others[number.map_or(self.others.len() - 1, |it| it as usize)];
                TiffFile::open(path).in_file(path)?
            }
        };
        let directory = file.directory(listed.directory).in_file(&file.name)?;
        Page::load(&directory, self.page_format, listed.strips, only).in_file(&file.name)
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
        let read_frame = |(frame, part, into): (usize, Rectangle, &mut [u8])| {
            let (page, frame) =
                (frame / self.page_format.frames(), frame % self.page_format.frames());
            let is_checked = self.pages[page].1.swap(true, Relaxed);
            let loaded = self.load(page, is_checked.then_some((frame, &part.rows)))?;
            loaded.read(frame, &part, into, PageCache { chunks: cache, page })
        };
        // The frames of a volumetric page share their tiles, which the first of them decodes.
        if self.page_format.depth > 1 {
            return parts.try_for_each(read_frame);
        }
        parallel::for_each(bytes, parts, read_frame)
    }

    fn close_files(&mut self) -> bool {
        self.others.extend(self.main.take().map(|main| main.name));
        true
    }
}
