//! An opened file, and the series of pages that a flavour finds in it.

use std::{cell::RefCell, io, path::PathBuf};

use super::{decode::ListedPage, directory::TiffFile, metadata::Flavour, page_format::PageFormat};
use crate::{
    format::{
        entry::options::ReadOptions,
        header::axes::{Axis, Dimension},
        io::fault::refusal,
    },
    message::Message,
    volume::{Scale, Spacing},
};

pub struct OpenedTiff<'a> {
    pub file: &'a TiffFile,
    /// There is at least one page.
    pub pages: &'a [ListedPage],
    /// The description of the first page.
    pub description: &'a [u8],
    /// The folder of the files that the metadata names. A pipe has none.
    pub folder: Option<PathBuf>,
    pub options: &'a ReadOptions,
    pub notes: RefCell<Vec<Message>>,
}

impl OpenedTiff<'_> {
    pub fn note(&self, note: impl Into<Message>) {
        self.notes.borrow_mut().push(note.into());
    }

    /// Adds a note on how the pages are arranged, unless the caller arranges them.
    pub fn note_on_pages(&self, note: String) {
        if !self.options.regroups() {
            self.note(note);
        }
    }

    /// Says that `count` of `all` pages belong to no volume, and why.
    pub fn note_unread(&self, count: usize, all: usize, why: &str) {
        if count > 0 {
            let verb = if count == 1 { "is" } else { "are" };
            self.note_on_pages(format!("{count} of its {all} pages {verb} not read ({why})"));
        }
    }

    /// Says so if an acquisition finished fewer time points than it declared.
    pub fn note_early_end(&self, whole: usize, declared: usize) {
        if whole < declared {
            self.note_on_pages(format!(
                "it ends early: {whole} of {declared} time points are whole"
            ));
        }
    }

    /// Returns the pages that are not thumbnails.
    pub fn images(&self) -> impl Iterator<Item = &ListedPage> + Clone {
        self.pages.iter().filter(|page| !page.is_accessory)
    }

    /// Refuses a description that does not fit the pages. A single image can be read in only one
    /// way, so its description is ignored instead.
    pub fn misfit(&self, cause: &str) -> io::Result<Option<Series>> {
        if self.images().count() > 1 { Err(refusal(cause)) } else { Ok(None) }
    }
}

/// One array in a file, as its flavour describes it.
pub struct Series {
    pub axes: Vec<Dimension>,
    pub page_format: PageFormat,
    /// If the axes need more pages than these, the rest follow the first with no directories.
    pub pages: Vec<ListedPage>,
    pub other_files: Vec<PathBuf>,
    pub flavour: Flavour,
    /// With `None`, the resolution tags give the spacing.
    pub spacing: Option<Spacing>,
    pub scale: Option<Scale>,
    pub seconds_per_frame: Option<f64>,
    /// How many series the file holds.
    pub count: usize,
    /// Why the pages cannot be read along these axes. The rest of the metadata is still used if the
    /// caller gives other axes.
    pub fault: Option<String>,
}

impl Series {
    /// Makes a file's only series, with no calibration.
    pub fn new(
        axes: Vec<Dimension>,
        pages: Vec<ListedPage>,
        page_format: PageFormat,
        flavour: Flavour,
    ) -> Self {
        Self {
            axes,
            page_format,
            pages,
            other_files: Vec::new(),
            flavour,
            spacing: None,
            scale: None,
            seconds_per_frame: None,
            count: 1,
            fault: None,
        }
    }

    pub fn needed_pages(&self) -> u64 {
        self.page_format.pages_for(&self.axes)
    }

    pub fn call_samples_channels(&mut self) {
        let samples = self.axes.iter_mut().filter(|it| it.axis == Axis::Sample);
        samples.for_each(|it| it.axis = Axis::Channel);
    }
}
