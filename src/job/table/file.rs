//! Writes the tables of one job or of a batch into one file, which appears only once it is whole.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Map, Value, json};

use super::{Cell, Table};
use crate::{
    error::{Error, Result},
    format::{AtomicFile, CommitPolicy},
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

pub struct TableFile {
    file: BufWriter<AtomicFile>,
    path: PathBuf,
    style: Style,
    names_files: bool,
    /// The tables that came before their turn, and the number of the job whose turn it is.
    waiting: BTreeMap<usize, Option<Arc<Table>>>,
    turn: usize,
    /// The rows so far, once the first table has been written.
    rows: Result<Option<u64>>,
}

impl TableFile {
    /// Refuses what `create` would refuse, without making a file.
    pub fn check(path: &Path, request: &Request) -> Result<()> {
        style_of(path)?;
        if path == "-" { Ok(()) } else { AtomicFile::check(path, policy(path, request).replace) }
    }

    /// Starts the file before the run, so that a wrong name costs no work. `-` is standard output.
    pub fn create(path: &Path, request: &Request, names_files: bool) -> Result<Self> {
        let (style, policy) = (style_of(path)?, policy(path, request));
        let file = if path == "-" {
            AtomicFile::standard_output(policy)
        } else {
            AtomicFile::create(path, policy)
        }?;
        let (path, file) = (file.name().into(), BufWriter::with_capacity(1 << 16, file));
        Ok(Self {
            file,
            path,
            style,
            names_files,
            waiting: BTreeMap::new(),
            turn: 0,
            rows: Ok(None),
        })
    }

    /// Takes the table of the job with this number, or none if that job failed. Jobs may end in any
    /// order. An error is kept for `finish`.
    pub fn put(&mut self, job: usize, table: Option<Arc<Table>>) {
        self.waiting.insert(job, table);
        while let Some(table) = self.waiting.remove(&self.turn) {
            if let (Some(table), Ok(rows)) = (table, &self.rows) {
                self.rows = self.write(&table, *rows).map(Some);
            }
            self.turn += 1;
        }
    }

    /// Appends a table to `rows` rows, and returns how many there are then.
    fn write(&mut self, table: &Table, rows: Option<u64>) -> Result<u64> {
        let failed = |cause: io::Error| Error::io(&self.path, cause);
        let file = self.names_files.then(|| ("file".to_owned(), json!(as_text(&table.file))));
        let first = Map::from_iter(
            file.into_iter().chain(table.series.map(|it| ("series".into(), json!(it)))),
        );
        let mut count = rows.unwrap_or(0);
        let Style::Separated(separator) = self.style else {
            let mut row = first.clone();
            row.extend(table.names().map(|name| (name, Value::Null)));
            table.for_each_row(|cells| {
                row.values_mut()
                    .skip(first.len())
                    .zip(cells)
                    .for_each(|(value, cell)| *value = json!(cell));
                self.file.write_all(if count == 0 { b"[\n" } else { b",\n" }).map_err(failed)?;
                count += 1;
                serde_json::to_writer(&mut self.file, &row).map_err(|it| failed(it.into()))
            })?;
            return Ok(count);
        };
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(&mut self.file);
        let failed_row = |cause: csv::Error| match cause.into_kind() {
            csv::ErrorKind::Io(cause) => failed(cause),
            other => unreachable!("all rows have the same cells: {other:?}"),
        };
        if rows.is_none() {
            writer.write_record(first.keys().cloned().chain(table.names())).map_err(failed_row)?;
        }
        table.for_each_row(|cells| {
            writer.serialize((Vec::from_iter(first.values()), cells)).map_err(failed_row)
        })?;
        writer.flush().map_err(failed).map(|()| count + table.objects())
    }

    /// Gives the file its name. If no job gave a table, no file appears.
    pub fn finish(mut self) -> Result<()> {
        let finish = || {
            let Some(rows) = self.rows? else { return Ok(()) };
            let end = match (self.style, rows) {
                (Style::Json, 0) => "[]\n",
                (Style::Json, _) => "\n]\n",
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

/// A batch that resumes writes its table anew. It replaces a file only if that starts as such a table
/// does.
fn policy(path: &Path, request: &Request) -> CommitPolicy {
    let (policy, mut start) = (request.options.policy(), Vec::new());
    let resumes = request.skip_existing
        && path.is_file()
        && File::open(path).and_then(|it| it.take(32).read_to_end(&mut start)).is_ok();
    let starts = [
        "file,channel,time,label,",
        "file\tchannel\ttime\tlabel\t",
        "file,series,",
        "file\tseries\t",
        "[\n{\"file\":",
        "[]\n",
    ];
    let is_ours = resumes && starts.iter().any(|it| start.starts_with(it.as_bytes()));
    CommitPolicy { replace: policy.replace || is_ours, ..policy }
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
