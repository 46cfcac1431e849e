//! Jobs: one, a batch, or a shard of one, and the records that they leave.

pub mod batch;
pub(crate) mod chain;
pub mod chosen_volumes;
pub mod freeze;
pub(crate) mod further;
mod input_output;
mod marked;
pub mod measure;
mod notes;
pub mod options;
mod overwrites;
mod passes;
pub mod preview;
mod region;
pub mod report;
pub mod request;
pub mod shard;
pub mod side_file;
pub mod single;
pub mod summary;
pub mod table;
pub mod timeline;

use std::{path::Path, sync::Arc};

pub use input_output::{Input, Output};
pub use options::Options;
pub use report::Report;
use request::Request;
use single::Job;
use table::Table;

use crate::{
    error::{Error, Result},
    spec::Filter,
    stream::{Runner, record::Observer},
};

impl Runner {
    /// Starts the threads. Only the options for the device, the threads, the budgets and the slab
    /// depth apply here, and they hold for every job.
    pub fn new(options: &Options) -> Result<Self> {
        Self::for_command(options).map_err(Error::worded)
    }

    #[doc(hidden)]
    pub fn for_command(options: &Options) -> Result<Self> {
        Self::for_tasks(options.resources(), 1, 1)
    }

    /// Filters an input into an output, in memory that does not grow with their size. The options
    /// that [`new`](Self::new) takes play no part here. `&()` is an observer that does nothing.
    ///
    /// ```
    /// use ndarray::Array3;
    /// use volfilter::{Filter, Input, Options, Runner, Window};
    ///
    /// let options = Options::default();
    /// let runner = Runner::new(&options)?;
    /// let mask = Array3::from_shape_fn((32, 80, 96), |(_, _, x)| x < 48);
    /// let mut clean = Array3::<u16>::zeros(mask.dim());
    /// for size in [3, 5] {
    ///     let input = Input::open("testdata/sample.tif", &options)?.masked(mask.view());
    ///     let median = Filter::median(Window::size([size; 3]));
    ///     runner.run(&median, input, clean.view_mut(), &options, &())?;
    /// }
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails where [`filter_file`] does, where the caller's source or sink does, and if an
    /// output array has another shape or type than the filter gives.
    pub fn run<'a>(
        &self,
        filter: &Filter,
        input: impl Into<Input<'a>>,
        output: impl Into<Output<'a>>,
        options: &Options,
        observer: &dyn Observer,
    ) -> Result<Report> {
        let (filter, options) = (filter.clone(), options.clone());
        let request = Request { filter, options, ..Request::default() };
        self.run_request(request, input.into(), output.into(), observer).map_err(Error::worded)
    }

    /// Runs a filter whose result is a mask or labels, and describes each of its objects. No volume
    /// is written.
    ///
    /// ```
    /// use volfilter::{Column, Filter, Options, Runner};
    ///
    /// let (mask, options) = (ndarray::array![[[1_u8, 1, 0, 1]]], Options::default());
    /// let table = Runner::new(&options)?.objects(&Filter::label(), mask.view(), &options, &())?;
    /// assert!(table.columns()?.contains(&("voxels".into(), Column::Integers(vec![2, 1]))));
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails where [`run`](Self::run) does, and if the result holds intensities.
    pub fn objects<'a>(
        &self,
        filter: &Filter,
        input: impl Into<Input<'a>>,
        options: &Options,
        observer: &dyn Observer,
    ) -> Result<Table> {
        let (filter, options) = (filter.clone(), options.clone());
        let request = Request { filter, options, table: true, ..Request::default() };
        let job = Job::without_output(&request, input.into());
        let report = job.and_then(|job| job.run(self, observer)).map_err(Error::worded)?;
        Ok(report.table.and_then(Arc::into_inner).expect("the job made a table"))
    }

    /// As `run`, but takes a whole request, and leaves the wording of errors to the front end.
    #[doc(hidden)]
    pub fn run_request<'a>(
        &self,
        request: Request,
        input: Input<'a>,
        output: Output<'a>,
        observer: &dyn Observer,
    ) -> Result<Report> {
        let is_in_memory =
            input.location.is_none() && matches!(output.0, input_output::OutputKind::Sink(..));
        let request = Request { extra_staging: is_in_memory.into(), ..request };
        Job::new(&request, input, output)?.run(self, observer)
    }
}

/// Filters a file or a folder of slices into another, in memory that does not grow with its depth.
///
/// The input's format is found from its content, and the output's from its name: `.tif`, `.nii`,
/// `.nii.gz`, `.hdr`, `.mrc`, `.zarr`, `.raw`, or a final `/` for a folder. The output appears only
/// once it is whole.
///
/// ```
/// use volfilter::{Filter, Options, Window, filter_file};
///
/// # let folder = tempfile::tempdir()?;
/// # let output = folder.path().join("clean.nii.gz");
/// let median = Filter::median(Window::size([5, 5, 3]));
/// let report = filter_file(&median, "testdata/sample.tif", output, &Options::default())?;
/// assert_eq!(report.voxels(), 96 * 80 * 32);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// An output that exists is refused unless [`Options::overwrite`] is set, and one that is also an
/// input always is. After an error an older file is whole, and an older folder is whole or marked
/// as unfinished.
pub fn filter_file(
    filter: &Filter,
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
) -> Result<Report> {
    Runner::new(options)?.run(
        filter,
        Input::open(input, options)?,
        Output::file(output),
        options,
        &(),
    )
}
