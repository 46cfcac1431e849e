//! Opens any input, and applies the caller's labels to its axes.

use std::path::{Path, PathBuf};

use super::{
    CONTAINERS,
    entry::{Decoding, options::ReadOptions},
    header::{
        Header,
        axes::{self, Axis, AxisOrder},
    },
    io::{fault::InFile, location::Location, reorder::ReorderedSource, unchanged::Watched},
};
use crate::{
    error::{Error, Result},
    message::{JobOption, Message, Piece, message},
    volume::{Extent, SampleType, Source},
};

pub struct OpenInput<'a> {
    pub header: Header,
    pub source: Box<dyn Source + 'a>,
    /// What the user should know about the input. The notes do not name the input.
    pub notes: Vec<Message>,
    /// Every file that is read.
    pub files: Vec<PathBuf>,
}

impl<'a> OpenInput<'a> {
    /// Wraps voxels that have no metadata. Several volumes are taken as channels.
    pub fn bare(
        source: Box<dyn Source + 'a>,
        [x, y, z]: Extent,
        volumes: usize,
        sample: SampleType,
    ) -> Self {
        let axes = [(Axis::Channel, volumes), (Axis::Z, z), (Axis::Y, y), (Axis::X, x)];
        let axes = axes.into_iter().filter(|axis| *axis != (Axis::Channel, 1));
        let header = Header::new(sample, axes.map(|(a, n)| axes::Dimension::new(a, n)).collect());
        Self { header, source, notes: Vec::new(), files: Vec::new() }
    }
}

/// Reads the header, and leaves the voxels to the source. Only a TIFF in a pipe is copied first.
pub fn open(location: &Location, options: &ReadOptions) -> Result<OpenInput<'static>> {
    let mut watched = Watched::default();
    watched.add(location.path());
    let opened = CONTAINERS.iter().find_map(|it| it.open(location, options).transpose());
    let (format, decoding) = opened.expect("the last container takes any location")?;
    let Decoding { mut header, decoder, mut notes, mut files } = decoding;
    header.format = format;
    let name = location.path().unwrap_or(Path::new("standard input"));
    let misuse = |cause: Message| Error::usage(cause.about(name.display()));
    header.check_limits().in_file(name)?;
    check_series(options, header.series_count, &notes).map_err(misuse)?;
    match &options.axes {
        Some(order) => {
            relabel(&mut header, order).map_err(misuse)?;
            header.check_limits().in_file(name)?;
        }
        None => notes.extend(header.unclear_axes()),
    }
    format.entry().annotate(&mut header);
    header.values = options.values.unwrap_or(header.values);
    // A job that needs the spacing is refused, and for any other job the doubt does not matter.
    notes.extend(header.doubt_about_spacing().filter(|_| options.is_header_only));
    match location {
        Location::Path(path) if !path.is_dir() && !files.contains(path) => files.push(path.clone()),
        Location::Standard if cfg!(unix) => files.push("/dev/stdin".into()),
        _ => {}
    }
    watched.add(files.iter().map(PathBuf::as_path));
    let layout = axes::layout(&header.axes, &header.axes, header.sample.bytes());
    let source = Box::new(ReorderedSource::new(decoder, layout, watched));
    Ok(OpenInput { header, source, notes, files })
}

/// Refuses a choice of series that is missing or out of range.
fn check_series(options: &ReadOptions, count: usize, notes: &[Message]) -> Result<(), Message> {
    match options.series {
        None if count > 1 && !options.is_header_only => {
            let mut cause = message!(
                "it holds {count} series; choose one with ",
                JobOption::Series.set_to("N"),
                ", from 0",
                Piece::ForCommand(message!(
                    ", or take each with ",
                    JobOption::Series.set_to("all"),
                    " ",
                    JobOption::OutDir.set_to("DIR")
                ))
            );
            // A note that offers other axes tells how to join the series instead.
            for note in notes.iter().filter(|note| note.mentions(JobOption::Axes)) {
                cause.push(message!("; ", note.clone()));
            }
            Err(cause)
        }
        Some(wanted) if wanted >= count => Err(message!(
            "there is no ",
            JobOption::Series.set_to(wanted),
            ": it has {count}, counted from 0"
        )),
        _ => Ok(()),
    }
}

fn relabel(header: &mut Header, order: &AxisOrder) -> Result<(), Message> {
    header.is_regrouped |= order.regroups();
    let labelled = match order.regroups() {
        true => order.regroup(&header.axes)?,
        false => order.relabel(&header.axes)?,
    };
    if !order.regroups() {
        // A step belongs to the stored axis, whatever that axis is now called.
        let steps = header.spacing.steps;
        for (old, new) in header.axes.iter().zip(&labelled) {
            if let (Some(old), Some(new)) = (old.axis.spatial(), new.axis.spatial()) {
                header.spacing.steps[new] = steps[old];
            }
        }
        header.has_moved_steps = header.spacing.steps != steps;
    }
    header.is_relabelled |= axes::significant(&labelled) != axes::significant(&header.axes);
    if header.is_relabelled {
        header.axes = labelled;
    }
    Ok(())
}
