//! Jobs over files: one, a batch, or a shard of one, and the records that they leave.

pub mod batch;
mod guard;
mod job;
mod lab;
mod notes;
mod options;
pub mod prepare;
pub mod preview;
mod region;
pub mod report;
pub mod request;
mod rounding;
pub mod shard;
pub mod side_file;
pub mod summary;
pub mod timeline;

use std::path::Path;

pub use options::Options;
use prepare::Pipeline;
pub use report::Report;
use request::Request;

use crate::{error::Result, format::Location, spec::Filter};

/// Filters a file or a folder of slices into another, in memory that does not grow with its depth.
///
/// The input's format is found from its content, and the output's from its name: `.tif`, `.nii`,
/// `.nii.gz`, `.hdr`, `.raw`, or a final `/` for a folder. The output appears only once it is whole.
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
    let [input, output] = [input.as_ref(), output.as_ref()].map(|it| Location::Path(it.into()));
    let request =
        Request { filter: filter.clone(), options: options.clone(), ..Default::default() };
    Pipeline::new(request)?.prepare(&input, &output)?.run(&())
}
