//! `volfilter._native`: the `Runner`, as the Python code in `volfilter/` needs it.

mod caller;
mod group;
mod strided;
mod volumes;
mod wording;

use std::{
    collections::HashMap,
    ffi::OsString,
    mem::ManuallyDrop,
    path::{Path, PathBuf},
};

use pyo3::{exceptions::PyTypeError, prelude::*, types::PyByteArray};
use rayon::{ThreadPool, ThreadPoolBuilder};
use volfilter::{
    Column, Error, Filter, Input,
    internal::{
        ChainDraft, Job, Location, Message, OPS, OPTIONS, Request, Summary, cli, measure_statistics,
    },
};

use crate::{
    volumes::{Further, InputArgument, OutputArgument},
    wording::{exception, keyword, worded},
};

/// The options of a job.
#[pyclass(frozen)]
struct Options(volfilter::Options);

#[pymethods]
impl Options {
    /// Takes each keyword with its value as text, or with `None` if it is to keep its default.
    #[new]
    fn new(given: HashMap<String, Option<String>>) -> PyResult<Self> {
        let is_known = |name: &str| OPTIONS.iter().any(|row| keyword(row.option.name()) == name);
        if let Some(name) = given.keys().find(|name| !is_known(name)) {
            return Err(PyTypeError::new_err(format!(
                "unexpected keyword argument '{name}'; the options of a filter go into the chain, \
                 as in 'median --size 7', and shards, batches and previews are the command's"
            )));
        }
        volfilter::Options::from_text(|option| given.get(&keyword(option.name()))?.clone())
            .map(Self)
            .map_err(exception)
    }

    #[getter]
    fn memory(&self) -> Option<usize> {
        self.0.memory
    }

    #[getter]
    fn channels(&self) -> Option<Vec<usize>> {
        self.0.channels.clone()
    }
}

/// The `Chain` of `volfilter/_jobs.py`.
#[derive(FromPyObject)]
struct Chain {
    text: String,
    sample: Option<String>,
    voxel_size: Option<String>,
}

impl Chain {
    /// Reads the chain, and adds the files that it names to `files`.
    fn read(self, further: &Further, files: &mut Vec<PathBuf>) -> volfilter::Result<Filter> {
        let names = further.keys().flatten().cloned().collect();
        let draft = ChainDraft::from_text(OPS, &self.text, Path::new(""))?.knowing(names);
        files.extend(draft.files());
        let mut filter = draft.build()?;
        if let Some(sample) = self.sample {
            filter = filter.output_type(sample.parse().map_err(Error::Usage)?);
        }
        if let Some(size) = self.voxel_size {
            filter = filter.voxel_size(size.parse()?);
        }
        Ok(filter)
    }
}

/// A column of a table: its name, NumPy's name for its type, and its bytes.
type PackedColumn = (String, &'static str, Py<PyByteArray>);

fn packed(py: Python, (name, column): (String, Column)) -> PackedColumn {
    let (dtype, bytes): (_, Vec<u8>) = match column {
        Column::Integers(all) => {
            let is_signed = all.iter().all(|&it| i64::try_from(it).is_ok());
            (
                if is_signed { "i8" } else { "u8" },
                all.iter().flat_map(|&it| (it as u64).to_ne_bytes()).collect(),
            )
        }
        Column::Floats(all) => ("f8", all.iter().flat_map(|it| it.to_ne_bytes()).collect()),
        Column::Words(all) => ("str", all.join("\n").into_bytes()),
        _ => unreachable!("the binding is built with the library"),
    };
    (name, dtype, PyByteArray::new(py, &bytes).unbind())
}

/// The `JobData` of `volfilter/_jobs.py`.
#[derive(FromPyObject)]
struct JobData {
    input: InputArgument,
    further: Further,
    output: OutputArgument,
    /// The files behind the arrays, which no output may replace.
    also_read: Vec<PathBuf>,
}

/// A runner, and the thread that drives its jobs while the caller's thread serves them.
#[pyclass(frozen)]
struct Runner {
    /// The driver is a pool. On a plain thread rayon would use its global pool, which a fork kills.
    threads: ManuallyDrop<(volfilter::Runner, ThreadPool)>,
    process: u32,
}

#[pymethods]
impl Runner {
    #[new]
    fn new(options: &Options) -> PyResult<Self> {
        let runner = volfilter::Runner::for_command(&options.0).map_err(exception)?;
        let driver = ThreadPoolBuilder::new().num_threads(1).stack_size(8 << 20).build();
        let driver = driver.map_err(std::io::Error::other)?;
        Ok(Self { threads: ManuallyDrop::new((runner, driver)), process: std::process::id() })
    }

    /// Returns the notes and the report.
    fn run(
        &self,
        py: Python,
        chain: Chain,
        data: JobData,
        options: &Options,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<(Vec<String>, String)> {
        let ((runner, driver), options) = (&*self.threads, options.0.clone());
        let JobData { input, further, output, mut also_read } = data;
        caller::serve(py, driver, progress, |caller| {
            let filter = chain.read(&further, &mut also_read)?;
            let (filter, input) = volumes::open(filter, input, further, &options, caller)?;
            let output = output.open(&input, caller)?;
            let request = Request { filter, options, also_read, ..Request::default() };
            let report = runner.run_request(request, input, output, caller)?;
            let notes = [report.messages(), &Summary(&report).counts()].concat();
            Ok((all_worded(&notes), report.to_json()))
        })
    }

    /// Returns the notes, the report, and the columns of the table.
    fn objects(
        &self,
        py: Python,
        chain: Chain,
        input: InputArgument,
        further: Further,
        options: &Options,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<(Vec<String>, String, Vec<PackedColumn>)> {
        let ((runner, driver), options) = (&*self.threads, options.0.clone());
        let (notes, report, columns) = caller::serve(py, driver, progress, |caller| {
            let filter = chain.read(&further, &mut Vec::new())?;
            let (filter, input) = volumes::open(filter, input, further, &options, caller)?;
            let request = Request { filter, options, table: true, ..Request::default() };
            let report = Job::without_output(&request, input)?.run(runner, caller)?;
            Ok((
                all_worded(report.messages()),
                report.to_json(),
                report.table().expect("it was asked for").columns()?,
            ))
        })?;
        Ok((notes, report, columns.into_iter().map(|column| packed(py, column)).collect()))
    }

    /// Returns the notes, and the JSON of each channel.
    fn stats(
        &self,
        py: Python,
        input: InputArgument,
        further: Further,
        options: &Options,
    ) -> PyResult<(Vec<String>, Vec<String>)> {
        let ((runner, driver), options) = (&*self.threads, options.0.clone());
        caller::serve(py, driver, None, |caller| {
            let (filter, input) =
                volumes::open(Filter::default(), input, further, &options, caller)?;
            let request = Request { filter, options, ..Request::default() };
            let (channels, notes) = measure_statistics(&request, input, runner, caller)?;
            Ok((all_worded(&notes), channels.iter().map(|it| it.to_json().to_string()).collect()))
        })
    }

    /// Returns the notes, and the header as JSON.
    fn info(
        &self,
        py: Python,
        path: PathBuf,
        options: &Options,
    ) -> PyResult<(Vec<String>, String)> {
        caller::serve(py, &self.threads.1, None, |_| {
            let input = Input::header_at(&Location::Path(path), &options.0)?;
            Ok((all_worded(input.messages()), input.to_json()))
        })
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        // A forked child has none of these threads, and their locks may be held for ever.
        if self.process == std::process::id() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.threads) }
        }
    }
}

fn all_worded(notes: &[Message]) -> Vec<String> {
    notes.iter().map(worded).collect()
}

#[pyfunction]
fn devices(py: Python) -> String {
    py.detach(cli::devices_json)
}

/// Runs the command, which takes over the process's signals.
#[pyfunction]
fn command(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| cli::main(&words))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Options>()?;
    module.add_class::<Runner>()?;
    module.add_function(wrap_pyfunction!(devices, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
