//! `volfilter._native`: the `Runner`, as the Python code in `volfilter/` needs it.

mod caller;
mod ends;
mod strided;

use std::{
    ffi::OsString,
    mem::ManuallyDrop,
    path::{Path, PathBuf},
};

use pyo3::{exceptions::PyException, prelude::*};
use rayon::{ThreadPool, ThreadPoolBuilder};
use volfilter::{
    Error, Filter, Input,
    internal::{ChainDraft, Location, OPS, Request, Summary, cli, measure_statistics},
};

use crate::ends::{Further, InputEnd, OutputEnd};

pyo3::create_exception!(
    _native,
    Failure,
    PyException,
    "A job's error, as its kind, its text, and the system's number and the file's name if any."
);

fn failure(error: Error) -> PyErr {
    let (kind, number, path) = match &error {
        Error::Io { path, cause } => ("file", cause.raw_os_error(), Some(path)),
        Error::File { path, .. } => ("file", None, Some(path)),
        Error::Usage(_) | Error::Data(_) => ("value", None, None),
        _ => ("device", None, None),
    };
    let path = path.map(|path| path.as_os_str().to_owned());
    Failure::new_err((kind, error.to_string(), number, path))
}

/// The options of a job, from the command's flags.
#[pyclass(frozen)]
struct Options(Request);

#[pymethods]
impl Options {
    #[new]
    fn new(words: Vec<String>) -> PyResult<Self> {
        cli::job_request(&words).map(Self).map_err(|mistake| failure(Error::Usage(mistake)))
    }

    #[getter]
    fn memory(&self) -> Option<usize> {
        self.0.options.memory
    }

    #[getter]
    fn channels(&self) -> Option<Vec<usize>> {
        self.0.options.channels.clone()
    }
}

/// A runner, and the thread that drives its jobs while the caller's thread serves them.
#[pyclass(frozen)]
struct Runner {
    /// The driver is a pool, as rayon would else use its global one, which a fork leaves dead.
    threads: ManuallyDrop<(volfilter::Runner, ThreadPool)>,
    process: u32,
}

#[pymethods]
impl Runner {
    #[new]
    fn new(options: &Options) -> PyResult<Self> {
        let runner = volfilter::Runner::for_command(&options.0.options).map_err(failure)?;
        let driver = ThreadPoolBuilder::new().num_threads(1).stack_size(8 << 20).build();
        let driver = driver.map_err(std::io::Error::other)?;
        Ok(Self { threads: ManuallyDrop::new((runner, driver)), process: std::process::id() })
    }

    /// Returns the notes and the report. `also_read` are the files behind arrays, which no output
    /// may replace.
    fn run(
        &self,
        py: Python,
        filter: (String, Option<String>, Option<String>),
        ends: (InputEnd, Further, OutputEnd),
        mut also_read: Vec<PathBuf>,
        options: &Options,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<(Vec<String>, String)> {
        let ((runner, driver), request) = (&*self.threads, options.0.clone());
        let ((chain, sample, voxel_size), (input, further, output)) = (filter, ends);
        caller::serve(py, driver, progress, |caller| {
            let names = further.keys().flatten().cloned().collect();
            let draft = ChainDraft::from_text(OPS, &chain, Path::new(""))?.knowing(names);
            also_read.extend(draft.files());
            let mut filter = draft.build()?;
            if let Some(sample) = sample {
                filter = filter.output_type(sample.parse().map_err(Error::Usage)?);
            }
            if let Some(size) = voxel_size {
                filter = filter.voxel_size(size.parse()?);
            }
            let (filter, input) = ends::open(filter, input, further, &request.options, caller)?;
            let output = output.open(&input, caller)?;
            let request = Request { filter, also_read, ..request };
            let report = runner.run_request(request, input, output, caller)?;
            Ok(([report.notes(), &Summary(&report).counts()].concat(), report.to_json()))
        })
    }

    /// Returns the JSON of each channel, and the notes.
    fn stats(
        &self,
        py: Python,
        input: InputEnd,
        further: Further,
        options: &Options,
    ) -> PyResult<(Vec<String>, Vec<String>)> {
        let ((runner, driver), options) = (&*self.threads, options.0.options.clone());
        caller::serve(py, driver, None, |caller| {
            let (filter, input) = ends::open(Filter::default(), input, further, &options, caller)?;
            let request = Request { filter, options, ..Request::default() };
            let (channels, notes) = measure_statistics(&request, input, runner, caller)?;
            Ok((channels.iter().map(|it| it.to_json().to_string()).collect(), notes))
        })
    }

    fn info(&self, py: Python, path: PathBuf, options: &Options) -> PyResult<String> {
        caller::serve(py, &self.threads.1, None, |_| {
            Ok(Input::header_at(&Location::Path(path), &options.0.options)?.to_json())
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

#[pyfunction]
fn devices(py: Python) -> String {
    py.detach(cli::devices_json)
}

#[pyfunction]
fn job_flags() -> Vec<String> {
    cli::job_flags()
}

/// Runs the command, which takes over the process's signals.
#[pyfunction]
fn command(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| cli::main(&words))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Failure", module.py().get_type::<Failure>())?;
    module.add_class::<Options>()?;
    module.add_class::<Runner>()?;
    module.add_function(wrap_pyfunction!(devices, module)?)?;
    module.add_function(wrap_pyfunction!(job_flags, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
