//! Writes the tables of one job or of a batch into one file, which appears only once it is whole.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Map, Value, json};

use super::{Cell, Table, earlier::Earlier};
use crate::{
    error::{Error, Result},
    format::AtomicFile,
    job::request::Request,
    message::{JobOption, usage},
    text::printable,
    volume::Number,
};

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Separated(u8),
    Json,
}

/// The input of one job of a batch, and its series in a batch of all series.
pub type JobName = (String, Option<usize>);

pub struct TableFile {
    file: BufWriter<AtomicFile>,
    path: PathBuf,
    style: Style,
    /// The jobs of a batch. A single job has no name.
    jobs: Vec<JobName>,
    earlier: Option<Earlier>,
    /// The tables that came before their turn, and the number of the job whose turn it is.
    waiting: BTreeMap<usize, Option<Arc<Table>>>,
    turn: usize,
    /// The first line, once it is written.
    header: Result<Option<Vec<u8>>>,
    has_rows: bool,
}

/// The cells that start each row of a job.
pub fn first_cells(name: Option<&JobName>) -> Map<String, Value> {
    let Some((file, series)) = name else { return Map::new() };
    let series = series.map(|it| ("series".into(), json!(it)));
    Map::from_iter([("file".into(), json!(as_text(file)))].into_iter().chain(series))
}

pub fn csv_line(cells: impl serde::Serialize) -> Vec<u8> {
    Style::Separated(b',').line(cells)
}

impl Style {
    /// Spells some cells as a line.
    fn line(self, cells: impl serde::Serialize) -> Vec<u8> {
        let Self::Separated(separator) = self else { return json!(cells).to_string().into() };
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        writer.serialize(cells).ok().and(writer.into_inner().ok()).expect("memory takes any cells")
    }

    /// Reads the table that a batch resumes. It may hold only rows of these jobs.
    fn earlier(self, path: &Path, request: &Request, jobs: &[JobName]) -> Result<Option<Earlier>> {
        if !request.skip_existing || jobs.is_empty() || path == "-" || !path.is_file() {
            return Ok(None);
        }
        let with_end = |mut line: Vec<u8>| {
            let last = line.len() - 1;
            line[last] = if let Self::Separated(separator) = self { separator } else { b',' };
            line
        };
        let start = |name| match (self, first_cells(Some(name))) {
            (Self::Json, cells) => with_end(self.line(cells)),
            (_, cells) => with_end(self.line(Vec::from_iter(cells.values()))),
        };
        let is_header = |line: &[u8]| match self {
            Self::Json => line == b"[\n" || line == b"[]\n",
            _ => line.starts_with(&with_end(self.line(["file"]))),
        };
        let starts = Vec::from_iter(jobs.iter().map(start));
        let earlier = File::open(path).and_then(|file| Earlier::read(file, is_header, &starts));
        let problem = "it holds other rows than those of this batch's inputs, which would be lost";
        let earlier = earlier.map_err(|cause| Error::io(path, cause))?;
        earlier.map(Some).ok_or_else(|| Error::file(path, format!("{problem}; name another table")))
    }
}

impl TableFile {
    /// Refuses what `create` would refuse, without making a file.
    pub fn check(path: &Path, request: &Request, jobs: &[JobName]) -> Result<()> {
        let resumes = style_of(path)?.earlier(path, request, jobs)?.is_some();
        if path == "-" {
            Ok(())
        } else {
            AtomicFile::check(path, resumes || request.options.policy().replace)
        }
    }

    /// Starts the file before the run, so that a wrong name costs no work. `-` is standard output.
    pub fn create(path: &Path, request: &Request, jobs: Vec<JobName>) -> Result<Self> {
        let (style, mut policy) = (style_of(path)?, request.options.policy());
        let earlier = style.earlier(path, request, &jobs)?;
        policy.replace |= earlier.is_some();
        let file = if path == "-" {
            AtomicFile::standard_output(policy)
        } else {
            AtomicFile::create(path, policy)
        }?;
        let (path, file) = (file.name().into(), BufWriter::with_capacity(1 << 16, file));
        let (waiting, header) = (BTreeMap::new(), Ok(None));
        Ok(Self { file, path, style, jobs, earlier, waiting, turn: 0, header, has_rows: false })
    }

    /// Keeps the earlier table's rows of the job with this number, if they still describe its output.
    /// Returns whether they do.
    pub fn keeps_earlier_rows(&mut self, job: usize, output: &Path) -> bool {
        let keeps = self.earlier.as_ref().is_some_and(|it| it.describes(job, output));
        self.earlier.iter_mut().filter(|_| !keeps).for_each(|it| it.forget(job));
        keeps
    }

    /// Takes the table of the job with this number. A job without one keeps its earlier rows. Jobs
    /// may end in any order. An error is kept for `finish`.
    pub fn put(&mut self, job: usize, table: Option<Arc<Table>>) {
        self.waiting.insert(job, table);
        while let Some(table) = self.waiting.remove(&self.turn).filter(|_| self.header.is_ok()) {
            if let Err(error) = match table {
                Some(table) => self.write(&table),
                None => self.copy_earlier(),
            } {
                self.header = Err(error);
            }
            self.turn += 1;
        }
    }

    /// Writes the first line, unless the same one is there.
    fn begin(&mut self, header: Vec<u8>) -> Result<()> {
        let header = if self.style == Style::Json { b"[".into() } else { header };
        match self.header.as_ref().ok().and_then(Option::as_ref) {
            Some(written) if *written == header => return Ok(()),
            Some(_) => {
                return Err(Error::file(
                    &self.path,
                    "its earlier rows have other columns; name another table",
                ));
            }
            None => self.file.write_all(&header).map_err(|cause| Error::io(&self.path, cause))?,
        }
        self.header = Ok(Some(header));
        Ok(())
    }

    fn copy_earlier(&mut self) -> Result<()> {
        let Some(earlier) = self.earlier.as_ref().filter(|it| it.has_rows(self.turn)) else {
            return Ok(());
        };
        self.begin(earlier.header.clone())?;
        let (before, after) = match self.style {
            Style::Json => (before_row(&mut self.has_rows), ""),
            _ => ("", "\n"),
        };
        let earlier = self.earlier.as_mut().expect("it has rows");
        let copied = (self.file.write_all(before.as_bytes()))
            .and_then(|()| earlier.copy_rows(self.turn, &mut self.file))
            .and_then(|()| self.file.write_all(after.as_bytes()));
        copied.map_err(|cause| Error::io(&self.path, cause))
    }

    fn write(&mut self, table: &Table) -> Result<()> {
        let first = first_cells(self.jobs.get(self.turn));
        self.begin(self.style.line(Vec::from_iter(first.keys().cloned().chain(table.names()))))?;
        let failed = |cause: io::Error| Error::io(&self.path, cause);
        let Style::Separated(separator) = self.style else {
            let mut row = first.clone();
            row.extend(table.names().map(|name| (name, Value::Null)));
            return table.for_each_row(|cells| {
                let values = row.values_mut().skip(first.len());
                values.zip(cells).for_each(|(value, cell)| *value = json!(cell));
                self.file.write_all(before_row(&mut self.has_rows).as_bytes()).map_err(failed)?;
                serde_json::to_writer(&mut self.file, &row).map_err(|it| failed(it.into()))
            });
        };
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(&mut self.file);
        let failed_row = |cause: csv::Error| match cause.into_kind() {
            csv::ErrorKind::Io(cause) => failed(cause),
            other => unreachable!("all rows have the same cells: {other:?}"),
        };
        let first = Vec::from_iter(first.values());
        table.for_each_row(|cells| writer.serialize((&first, cells)).map_err(failed_row))?;
        writer.flush().map_err(failed)
    }

    /// Gives the file its name. If no job gave a table, no file appears.
    pub fn finish(mut self) -> Result<()> {
        let finish = || {
            let Some(_) = self.header? else { return Ok(()) };
            let end = match (self.style, self.has_rows) {
                (Style::Json, false) => "]\n",
                (Style::Json, true) => "\n]\n",
                _ => "",
            };
            let flushed =
                self.file.write_all(end.as_bytes()).and_then(|()| Ok(self.file.into_inner()?));
            flushed.map_err(|cause| Error::io(&self.path, cause))?.commit()
        };
        match finish() {
            // The reader has seen enough, as `head` has.
            Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other,
        }
    }
}

/// A number that is not known is an empty cell, or null.
impl serde::Serialize for Cell {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Word(word) => serializer.serialize_str(word),
            Self::Number(Number::Integer(whole @ 0..)) => serializer.serialize_u64(whole as u64),
            Self::Number(Number::Integer(whole)) => serializer.serialize_i64(whole as i64),
            Self::Number(Number::Float(float)) if float.is_nan() => serializer.serialize_none(),
            Self::Number(Number::Float(float)) => serializer.serialize_f64(float),
        }
    }
}

fn style_of(path: &Path) -> Result<Style> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("tsv") => Ok(Style::Separated(b'\t')),
        Some("json") => Ok(Style::Json),
        ending if ending == Some("csv") || path == "-" => Ok(Style::Separated(b',')),
        _ => Err(usage!(
            JobOption::Table.set_to(path.display()),
            ": end the name in .csv, .tsv or .json"
        )),
    }
}

/// What comes before a row of JSON.
fn before_row(has_rows: &mut bool) -> &'static str {
    if std::mem::replace(has_rows, true) { ",\n" } else { "\n" }
}

/// Puts `./` before a relative name that a spreadsheet or pandas could take for a formula, a number
/// or a date. It then still names the same file.
fn as_text(name: &str) -> String {
    let (name, path) = (printable(name), Path::new(name));
    let has_ending =
        path.extension().is_some_and(|it| it.to_string_lossy().starts_with(char::is_alphabetic));
    let is_path = name.starts_with(char::is_alphabetic) && name.contains(std::path::is_separator);
    let is_plain = name.starts_with(char::is_alphanumeric) && (has_ending || is_path);
    if is_plain || path.is_absolute() || path.starts_with(".") || path.starts_with("..") {
        name
    } else {
        format!("./{name}")
    }
}
