//! The contact sheet of a batch: a row for each scan, in as many columns as make it about square.
//!
//! Each row waits in a scratch file until the batch ends, so memory does not grow with the scans.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
    sync::{Mutex, OnceLock, PoisonError},
};

use volfilter::{
    Error, Result,
    internal::{Finished, Preview, SideFile, Summary, rounded, thumbnail_side},
};

use super::{
    canvas::{Canvas, Colour, GAP, LINE_HEIGHT, caption, wrapped, write_png},
    preview::columns,
};

const FAILED_COLOUR: Colour = [255, 170, 160];
const SKIPPED_COLOUR: Colour = [215, 225, 240];
/// The space between the panels of a row.
const SEAM: usize = 4;
/// A row is flagged if an end of its input's range is off by this share of the usual range.
const FAR: f64 = 1.0 / 3.0;
const LEGEND: &str = "Each row: the input in xy, and the result in xy and xz";

pub struct Sheet {
    file: SideFile,
    scans: usize,
    /// The side of a panel, and the size of a row with its margins.
    side: usize,
    row: [usize; 2],
    /// The pixels of each row, in the order of the scans. An error is kept for `finish`.
    rows: Mutex<io::Result<File>>,
    /// The range of each input that is drawn.
    ranges: Vec<OnceLock<[f64; 2]>>,
}

impl Sheet {
    /// `path` is the name of `file`.
    pub fn new(file: SideFile, path: &Path, scans: usize) -> Result<Self> {
        let rows = tempfile::tempfile_in(path.with_file_name("."));
        let rows = Mutex::new(Ok(rows.map_err(|cause| Error::io(path, cause))?));
        let side = thumbnail_side(scans);
        let row = [3 * side + 2 * SEAM + 2 * GAP, side + 2 * LINE_HEIGHT + GAP];
        Ok(Self { file, scans, side, row, rows, ranges: vec![OnceLock::new(); scans] })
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
            (Ok(None), None) => (SKIPPED_COLOUR, super::terminal::SKIPPED.into()),
            (Ok(Some(_)), None) => (SKIPPED_COLOUR, "this shard has none of its slices".into()),
            (Ok(report), Some(preview)) => {
                let columns = columns(preview);
                let before = &columns[0];
                let result = columns.get(2).filter(|it| it.is_overlay()).unwrap_or(&columns[1]);
                let panels = [(before, 0), (result, 0), (result, 1)];
                let shown = if preview.flat_axis == Some(2) { 2 } else { 3 };
                for (place, (column, view)) in panels[..shown].iter().enumerate() {
                    let left = GAP + place * (self.side + SEAM);
                    column.draw(*view, &mut canvas, [left, 2 * LINE_HEIGHT]);
                }
                let range = self.ranges[scan.index].get_or_init(|| before.range);
                let [black, white] = range.map(|it| rounded(it, 4));
                let mut findings = report
                    .as_ref()
                    .map_or(vec!["done earlier".into()], |it| Summary(it).findings());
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

    /// Returns the median range of the inputs, and the scans that are far from it. Each scan has its
    /// own contrast, which would hide one that is too dark.
    fn unusual(&self) -> Option<([f64; 2], Vec<usize>)> {
        let mut ranges = Vec::from_iter(self.ranges.iter().filter_map(OnceLock::get));
        let middle = Some(ranges.len() / 2).filter(|_| ranges.len() > 2)?;
        let usual = [0, 1].map(|end| {
            ranges.select_nth_unstable_by(middle, |a, b| a[end].total_cmp(&b[end])).1[end]
        });
        let is_far = |own: &[f64; 2]| {
            (0..2).any(|end| (own[end] - usual[end]).abs() > FAR * (usual[1] - usual[0]))
        };
        let far =
            Vec::from_iter((0..self.scans).filter(|&it| self.ranges[it].get().is_some_and(is_far)));
        (!far.is_empty()).then_some((usual, far))
    }

    /// Writes the picture. The scans run down each column.
    pub fn finish(self, title: &str) -> Result<()> {
        let [width, height] = self.row;
        let across = ((self.scans * height) as f64 / width as f64).sqrt().round() as usize;
        let down = self.scans.div_ceil(across);
        let across = self.scans.div_ceil(down);
        let (legend, flagged) =
            self.unusual().map_or((LEGEND.into(), Vec::new()), |(usual, far)| {
                let [black, white] = usual.map(|it| rounded(it, 4));
                (
                    format!("{LEGEND}. Yellow: the input is far from the usual {black} to {white}"),
                    far,
                )
            });
        let lines = [title, &legend].map(|text| wrapped(text, across * width - 2 * GAP)).concat();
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
                    if flagged.contains(&scan) {
                        // Without its blue, the white behind the captions is yellow.
                        let captions = row.chunks_mut(3).take(2 * LINE_HEIGHT * width);
                        captions.for_each(|pixel| pixel[2] = 0);
                    }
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
