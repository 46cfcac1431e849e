//! The contact sheet of a batch: a row for each scan, in as many columns as make it about square.
//!
//! Each row waits in a scratch file until the batch ends, so memory does not grow with the scans.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
    sync::{Mutex, PoisonError},
};

use volfilter::{
    Error, Result,
    internal::{Finished, Preview, SideFile, Summary, rounded, thumbnail_side},
};

use super::{
    canvas::{Canvas, Colour, GAP, LINE_HEIGHT, caption, wrapped, write_png},
    preview::{columns, is_flat},
};

const FAILED_COLOUR: Colour = [255, 170, 160];
const SKIPPED_COLOUR: Colour = [215, 225, 240];
/// The space between the panels of a row.
const SEAM: usize = 4;
const LEGEND: &str = "Each row: the input in xy, and the result in xy and xz";

pub struct Sheet {
    file: SideFile,
    scans: usize,
    /// The side of a panel, and the size of a row with its margins.
    side: usize,
    row: [usize; 2],
    /// The pixels of each row, in the order of the scans. An error is kept for `finish`.
    rows: Mutex<io::Result<File>>,
}

impl Sheet {
    /// `path` is the name of `file`.
    pub fn new(file: SideFile, path: &Path, scans: usize) -> Result<Self> {
        let rows = tempfile::tempfile_in(path.with_file_name("."));
        let rows = Mutex::new(Ok(rows.map_err(|cause| Error::io(path, cause))?));
        let side = thumbnail_side(scans);
        let row = [3 * side + 2 * SEAM + 2 * GAP, side + 2 * LINE_HEIGHT + GAP];
        Ok(Self { file, scans, side, row, rows })
    }

    /// Draws the row of a scan. Scans may end in any order.
    pub fn put(&self, scan: &Finished, preview: Option<&Preview>) {
        let row = self.row_of(scan, preview);
        let start = SeekFrom::Start(scan.index as u64 * row.bytes().len() as u64);
        let mut rows = self.rows.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(file) = &mut *rows
            && let Err(cause) = file.seek(start).and_then(|_| file.write_all(row.bytes()))
        {
            *rows = Err(cause);
        }
    }

    fn row_of(&self, scan: &Finished, preview: Option<&Preview>) -> Canvas {
        let (mut canvas, width) = (Canvas::new(self.row[0], self.row[1]), self.row[0] - 2 * GAP);
        canvas.write([GAP, 0], &caption(&(scan.input.display().to_string(), scan.series), width));
        let (colour, text) = match (&scan.result, preview) {
            (Err(error), _) => {
                let (error, own_name) = (error.to_string(), format!("{}: ", scan.input.display()));
                (
                    FAILED_COLOUR,
                    format!("FAILED: {}", error.strip_prefix(&own_name).unwrap_or(&error)),
                )
            }
            (Ok(None), _) => (SKIPPED_COLOUR, super::terminal::SKIPPED.into()),
            (Ok(Some(_)), None) => (SKIPPED_COLOUR, "this shard has none of its slices".into()),
            (Ok(Some(report)), Some(preview)) => {
                let [before, after, compared] = &columns(preview);
                let result = if compared.is_overlay() { compared } else { after };
                let panels = [(before, 0), (result, 0), (result, 1)];
                let shown = if is_flat(preview) { 2 } else { 3 };
                for (place, (column, view)) in panels[..shown].iter().enumerate() {
                    let left = GAP + place * (self.side + SEAM);
                    column.draw(*view, &mut canvas, [left, 2 * LINE_HEIGHT]);
                }
                // Each scan has its own contrast, so only the numbers show one that is too dark.
                let [black, white] = before.range.map(|it| rounded(it, 4));
                let mut findings = Summary(report).findings();
                findings.push(format!("input {black} to {white}"));
                let fits = |text: &String| wrapped(text, width).len() == 1;
                let mut texts =
                    (1..=findings.len()).rev().map(|count| findings[..count].join("; "));
                canvas.write([GAP, LINE_HEIGHT], &texts.find(fits).unwrap_or_default());
                return canvas;
            }
        };
        canvas.fill([GAP, LINE_HEIGHT], [width, LINE_HEIGHT + self.side], colour);
        let mut lines = wrapped(&text, width - 2 * SEAM);
        lines.truncate(1 + self.side / LINE_HEIGHT);
        canvas.write_lines([GAP + SEAM, LINE_HEIGHT], &lines);
        canvas
    }

    /// Writes the picture. The scans run down each column.
    pub fn finish(self, title: &str) -> Result<()> {
        let [width, height] = self.row;
        let across = ((self.scans * height) as f64 / width as f64).sqrt().round() as usize;
        let down = self.scans.div_ceil(across);
        let across = self.scans.div_ceil(down);
        let lines = [title, LEGEND].map(|text| wrapped(text, across * width - 2 * GAP)).concat();
        let top = 2 * GAP + lines.len() * LINE_HEIGHT;
        let mut heading = Canvas::new(across * width, top);
        heading.write_lines([GAP, GAP], &lines);
        let (scans, bytes) = (self.scans, 3 * width * height);
        let draw = |png: &mut dyn Write| {
            let mut rows = self.rows.into_inner().unwrap_or_else(PoisonError::into_inner)?;
            png.write_all(heading.bytes())?;
            for first in 0..down {
                let mut band = vec![vec![u8::MAX; bytes]; across];
                for (scan, row) in (first..scans).step_by(down).zip(&mut band) {
                    rows.seek(SeekFrom::Start(scan as u64 * bytes as u64))?;
                    rows.read_exact(row)?;
                }
                for line in (0..bytes).step_by(3 * width) {
                    band.iter().try_for_each(|row| png.write_all(&row[line..][..3 * width]))?;
                }
            }
            Ok(())
        };
        self.file.finish_with(|to| write_png(to, [across * width, top + down * height], draw))
    }
}
