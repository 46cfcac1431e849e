//! Many files through one runner, several at a time, so that one is read while another is filtered.

mod groups;
mod include;
mod listing;
mod members;
mod series;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Instant,
};

use groups::Groups;
pub use include::Include;
pub use listing::{FilePair, inputs_to_read};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    input_output::Input,
    preview::{Preview, thumbnail_side},
    report::{Fields, Report, document, seconds},
    request::Request,
    single::Job,
    table::{JobName, Table, TableFile},
};
use crate::{
    error::Result,
    format::Location,
    message::Message,
    stream::{Runner, default_threads, record::Span},
    text::listed,
};

/// This many files at once keep a GPU busy while single threads inflate small files.
const MOST_AT_ONCE: usize = 8;

pub struct Batch {
    entries: Vec<FilePair>,
    groups: Groups,
    notes: Vec<Message>,
    request: Request,
    runner: Runner,
    at_once: usize,
}

/// What became of one input.
pub struct Finished<'a> {
    /// Its place in the batch, from 0.
    pub index: usize,
    pub input: &'a Path,
    pub output: &'a Path,
    pub series: Option<usize>,
    /// No report means that the output was there already.
    pub result: Result<Option<Report>>,
    /// The report's notes that no earlier file had.
    pub new_notes: Vec<Message>,
    /// Which of the batch's threads ran the job.
    lane: usize,
    /// Seconds from the start of the batch.
    start: f64,
}

impl Batch {
    pub fn new(
        inputs: &[PathBuf],
        out_dir: &Path,
        recursive: bool,
        request: Request,
    ) -> Result<Self> {
        let (entries, groups, notes) = listing::list(inputs, out_dir, recursive, &request)?;
        let options = &request.options;
        // Files in flight split the budgets, and a tight budget is better spent on deep slabs.
        let at_once = match options.memory.or(options.device_memory) {
            Some(_) if request.table || request.filter.has_global_operation() => 1,
            Some(_) => 2,
            None => (options.threads.unwrap_or_else(default_threads) / 2).clamp(2, MOST_AT_ONCE),
        };
        let at_once = at_once.min(entries.len());
        Ok(Self {
            runner: Runner::for_tasks(options.resources(), entries.len(), at_once)?,
            request: Request {
                is_batch: true,
                preview_side: Some(thumbnail_side(entries.len())),
                ..request
            },
            entries,
            groups,
            notes,
            at_once,
        })
    }

    /// Returns the notes on the batch as a whole, such as on the files that a search passed over.
    pub fn notes(&self) -> &[Message] {
        &self.notes
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    pub fn files(&self) -> usize {
        self.entries.len()
    }

    pub fn job_names(&self) -> Vec<JobName> {
        self.entries.iter().map(|entry| entry.name(&self.request)).collect()
    }

    /// Runs the job of every file, even if others fail, and calls `tell` as each ends. That gets
    /// the preview, which is then dropped.
    pub fn run(
        &self,
        dry_run: bool,
        mut table: Option<&mut TableFile>,
        tell: &(dyn Fn(&Finished, Option<Preview>) + Sync),
    ) -> Record<'_> {
        let lacks_rows = |(job, entry): (usize, &FilePair)| {
            table.as_mut().is_some_and(|it| !it.keeps_earlier_rows(job, &entry.output))
        };
        let lacks_rows = Vec::from_iter(self.entries.iter().enumerate().map(lacks_rows));
        let table = table.map(Mutex::new);
        let (started, next) = (Instant::now(), AtomicUsize::new(0));
        let told = Mutex::default();
        let files: Vec<_> = self.entries.iter().map(|_| OnceLock::new()).collect();
        let work = |lane: usize| loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(entry @ FilePair { input, output, series }) = self.entries.get(index) else {
                break;
            };
            let start = started.elapsed().as_secs_f64();
            let mut rows = None;
            let mut result = self.run_one(entry, dry_run, lacks_rows[index], &mut rows);
            if let Some(table) = &table {
                table.lock().unwrap_or_else(PoisonError::into_inner).put(index, rows);
            }
            let preview = match &mut result {
                Ok(Some(report)) => report.preview.take(),
                Ok(None) if self.request.preview && !dry_run => self.preview_of_skipped(entry),
                _ => None,
            };
            let report = result.as_ref().ok().and_then(Option::as_ref);
            let new_notes = report.map_or(Vec::new(), |report| new_notes(report, &told));
            let finished =
                Finished { index, input, output, series: *series, result, new_notes, lane, start };
            tell(files[index].get_or_init(|| finished), preview);
        };
        thread::scope(|scope| {
            for lane in 1..if dry_run { 1 } else { self.at_once } {
                scope.spawn(move || work(lane));
            }
            work(0);
        });
        let files: Vec<_> = files.into_iter().filter_map(OnceLock::into_inner).collect();
        let groups =
            if dry_run { Ok(Vec::new()) } else { self.groups.write(&files, &self.request) };
        Record { batch: self, files, groups, seconds: started.elapsed().as_secs_f64() }
    }

    /// Returns `None` if the input or the output cannot be read, or if they do not fit.
    fn preview_of_skipped(&self, entry: &FilePair) -> Option<Preview> {
        let [input, output] = [&entry.input, &entry.output].map(|it| Location::Path(it.clone()));
        let request = &*entry.request(&self.request);
        let job = Job::without_output(request, Input::at(&input, &request.options).ok()?).ok()?;
        job.preview_of(&output, &self.runner)
    }

    /// Runs one job, and moves its table to `table`. A finished job runs again without an output if
    /// the batch's table lacks its rows.
    fn run_one(
        &self,
        entry: &FilePair,
        dry_run: bool,
        lacks_rows: bool,
        table: &mut Option<Arc<Table>>,
    ) -> Result<Option<Report>> {
        let [input, output] = [&entry.input, &entry.output].map(|it| Location::Path(it.clone()));
        let request = &*entry.request(&self.request);
        let job = Job::unless_done(request, &input, &output)?;
        let mut run = |job: Job| {
            let mut report =
                if dry_run { job.plan(&self.runner) } else { job.run(&self.runner, &()) }?;
            *table = report.table.take();
            Ok(report)
        };
        let result: Result<_> = match job {
            None if lacks_rows => {
                run(Job::without_output(request, Input::at(&input, &request.options)?)?)
                    .map(|_| None)
            }
            job => job.map(run).transpose(),
        };
        result.map_err(|error| entry.blame(error))
    }
}

/// Returns the report's notes that are not among those `told` of other files, and adds them there.
fn new_notes(report: &Report, told: &Mutex<HashSet<Message>>) -> Vec<Message> {
    let mut told = told.lock().unwrap_or_else(PoisonError::into_inner);
    // Notes are compared without the name of the input or output that they are about.
    let names = [&report.input, &report.output].map(|name| Message::default().about(name));
    let is_new = |note: &&Message| {
        let rest = names.iter().find_map(|name| note.0.strip_prefix(&name.0[..]));
        told.insert(Message(rest.unwrap_or(&note.0).to_vec()))
    };
    report.messages().iter().filter(is_new).cloned().collect()
}

/// What became of all inputs, in their order.
pub struct Record<'a> {
    batch: &'a Batch,
    pub files: Vec<Finished<'a>>,
    /// The notes from writing the metadata of collections, which is written last.
    pub groups: Result<Vec<Message>>,
    pub seconds: f64,
}

/// Names the inputs that failed, for the last line of the command's output.
pub fn failed_inputs<'a>(inputs: impl Iterator<Item = &'a Path>) -> String {
    let mut names = Vec::from_iter(inputs.map(|input| input.display().to_string()));
    // The series of one file follow each other.
    names.dedup();
    format!("see the errors for {}", listed(&names, "and"))
}

impl Record<'_> {
    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.files.iter().filter_map(|file| file.result.as_ref().ok()?.as_ref())
    }

    /// Counts the files with a note that an earlier file had too.
    pub fn files_with_repeated_notes(&self) -> usize {
        let repeats = |file: &&Finished| match &file.result {
            Ok(Some(report)) => report.messages().len() > file.new_notes.len(),
            _ => false,
        };
        self.files.iter().filter(repeats).count()
    }

    /// Returns the spans of all files on one clock, with a set of queues for each file in flight.
    pub fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for file in &self.files {
            let Ok(Some(report)) = &file.result else { continue };
            // Spans count from the start of streaming, which ends when the job does.
            let streamed = report.outcome.spans.iter().map(|span| span.end).fold(0.0, f64::max);
            let offset = file.start + report.seconds - streamed;
            spans.extend(report.outcome.spans.iter().map(|span| Span {
                queue: format!("{} #{}", span.queue, file.lane + 1),
                start: span.start + offset,
                end: span.end + offset,
                ..span.clone()
            }));
        }
        spans
    }

    pub fn to_json(&self) -> String {
        let total = |count: fn(&Report) -> u64| self.reports().map(count).sum();
        let sum = |a: Option<u64>, b: Option<u64>| Some(a? + b?);
        let body = BatchFields {
            voxels: total(Report::voxels),
            changed: total(Report::changed),
            clipped: total(Report::clipped),
            marked: self.reports().map(Report::marked).reduce(sum).flatten(),
            objects: self.reports().map(Report::objects).reduce(sum).flatten(),
            seconds: seconds(&self.spans(), self.seconds),
            files: self.files.iter().map(FileFields::of).collect(),
        };
        document(&self.batch.request.filter, body)
    }
}

/// The keys of a batch's report. docs/scripts.md says what each means.
#[derive(Serialize)]
struct BatchFields<'a> {
    voxels: u64,
    changed: u64,
    clipped: u64,
    marked: Option<u64>,
    objects: Option<u64>,
    seconds: Map<String, Value>,
    files: Vec<FileFields<'a>>,
}

#[derive(Serialize)]
struct FileFields<'a> {
    #[serde(flatten)]
    status: Status<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    series: Option<usize>,
}

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Status<'a> {
    Done(Box<Fields<'a>>),
    Skipped { input: String, output: String },
    Failed { input: String, output: String, error: String },
}

impl<'a> FileFields<'a> {
    fn of(file: &'a Finished) -> Self {
        let [input, output] = [file.input, file.output].map(|it| it.display().to_string());
        let status = match &file.result {
            Ok(Some(report)) => Status::Done(Box::new(report.fields())),
            Ok(None) => Status::Skipped { input, output },
            Err(error) => Status::Failed { input, output, error: error.to_string() },
        };
        Self { status, series: file.series }
    }
}
