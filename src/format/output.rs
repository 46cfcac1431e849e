//! Creates any output from the input's header and what the job changes.

use super::{
    destination::{Container, Destination},
    header::Header,
    header_patch::HeaderPatch,
    io::{
        atomic_file::AtomicFile,
        codec::Encoding,
        location::{Location, parent_of},
        reorder::ReorderedSink,
    },
    nifti,
    options::WriteOptions,
    raw, slices, tiff,
};
use crate::{
    error::{Error, Result},
    volume::Sink,
};

pub struct Output {
    pub sink: Box<dyn Sink>,
    /// What is lost or changed on the way. Notes do not name the output.
    pub notes: Vec<String>,
}

/// Starts an output. Its bytes depend only on these arguments and the voxels.
pub fn create(destination: &Destination, input: &Header, options: &WriteOptions) -> Result<Output> {
    let extent = options.binned_extent(input);
    for ((range, size), axis) in options.region.iter().zip(extent).zip(['x', 'y', 'z']) {
        if range.is_empty() || range.end > size {
            let (start, end) = (range.start, range.end);
            return Err(Error::Usage(format!("{start}:{end} is not within 0:{size} along {axis}")));
        }
    }
    if options.scale.is_some() && !destination.holds_scale(input) {
        return Err(Error::Usage("the output's format cannot hold the input's scale".into()));
    }
    destination.check_vacant(input, options)?;
    let patch = HeaderPatch::new(input, options);
    let Destination { location, container, compression, is_gzip } = destination;
    let stage = |location: &Location| {
        let file = match location {
            Location::Path(path) => AtomicFile::create(path, options.policy)?,
            Location::Standard => AtomicFile::standard_output(options.policy)?,
        };
        if file.is_terminal() {
            let cause = "binary data is not written to a terminal; redirect it, or name a file";
            return Err(Error::Usage(cause.into()));
        }
        Ok(file)
    };
    let Encoding { encoder, axes, notes } = match container {
        Container::Tiff | Container::OmeTiff => {
            let as_ome = *container == Container::OmeTiff;
            tiff::create(stage(location)?, &patch, *compression, as_ome)?
        }
        Container::Slices(path) => slices::create(path, input, options, *compression)?,
        Container::Nifti => nifti::create(stage(location)?, None, *is_gzip, &patch)?,
        Container::NiftiPair { header, image } => {
            let header = stage(&Location::Path(header.clone()))?;
            nifti::create(stage(&Location::Path(image.clone()))?, Some(header), *is_gzip, &patch)?
        }
        Container::Raw => raw::create(stage(location)?, *is_gzip, &patch)?,
    };
    // Beside the output there is room for a volume, which the system's temporary folder may lack.
    let scratch_folder = match location.path() {
        Some(path) if path.is_dir() => path.to_owned(),
        Some(path) if !destination.is_stream() => parent_of(path).to_owned(),
        _ => std::env::temp_dir(),
    };
    let layout = super::axes::layout(&patch.output.axes, &axes, options.sample.bytes());
    let sink = ReorderedSink::new(encoder, layout, scratch_folder)?;
    Ok(Output { sink: Box::new(sink), notes })
}
