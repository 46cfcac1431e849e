//! The input and the output of a job: files, or the caller's own sources and sinks.

use std::path::Path;

use super::options::Options;
use crate::{
    error::{Error, ErrorKind, Result},
    format::{self, Location, OpenInput, ReadOptions},
    graph::compile::CHAIN_MASK,
    message::Message,
    text::pretty_json,
    volume::{Extent, SampleType, Sink, Source, Values},
};

/// What a job reads: a file, an array (with `From`), or any [`Source`].
pub struct Input<'a> {
    pub(super) opened: OpenInput<'a>,
    /// An array or a caller's source has no location.
    pub(super) location: Option<Location>,
    /// The volumes that go with it, by name. The chain's mask is among them.
    pub(super) further: Vec<(String, Input<'a>)>,
    /// The notes of `opened`, in the words of the Rust API.
    worded_notes: Vec<String>,
}

impl<'a> Input<'a> {
    /// Reads the header of a file, a folder of slices or a Zarr store. The voxels are left for the
    /// job.
    ///
    /// ```
    /// let input = volfilter::Input::open("testdata/sample.tif", &Default::default())?;
    /// assert_eq!((input.extent(), input.volumes()), ([96, 80, 32], 1));
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    ///
    /// Of the options, `axes`, `series`, `dataset` and those for `raw` apply.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::at(&Location::Path(path.as_ref().into()), options).map_err(Error::worded)
    }

    #[doc(hidden)]
    pub fn at(location: &Location, options: &Options) -> Result<Self> {
        Self::read(location, options, false)
    }

    /// Opens only the header. This also works for a file whose metadata does not fit its planes.
    #[doc(hidden)]
    pub fn header_at(location: &Location, options: &Options) -> Result<Self> {
        Self::read(location, options, true)
    }

    fn read(location: &Location, options: &Options, is_header_only: bool) -> Result<Self> {
        let Options { ref axes, series, values, raw, raw_offset, raw_endian, .. } = *options;
        let (axes, dataset) = (axes.clone(), options.dataset.clone());
        let options = ReadOptions {
            axes,
            series,
            dataset,
            values,
            raw,
            raw_offset,
            raw_endian,
            is_header_only,
        };
        Ok(Self::of(format::open(location, &options)?, Some(location.clone())))
    }

    pub(super) fn of(opened: OpenInput<'a>, location: Option<Location>) -> Self {
        let worded_notes = opened.notes.iter().map(Message::for_rust).collect();
        Self { opened, location, further: Vec::new(), worded_notes }
    }

    /// Takes a source of this many volumes of `extent`, each of which is filtered on its own.
    pub fn from_source(
        source: impl Source + 'a,
        extent: Extent,
        volumes: usize,
        sample: SampleType,
    ) -> Self {
        Self::of(OpenInput::bare(Box::new(source), extent, volumes, sample), None)
    }

    /// Names the axes that count the volumes of a source, as [`Options::axes`] does for a file.
    #[doc(hidden)]
    pub fn regrouped(mut self, axes: &format::AxisOrder) -> Result<Self> {
        self.opened.header.regroup(axes).map_err(Error::usage)?;
        Ok(self)
    }

    /// States what the voxels of a further volume are, as [`Options::values`] does for the main
    /// one.
    #[doc(hidden)]
    #[must_use]
    pub fn holding(mut self, values: Values) -> Self {
        self.opened.header.values = values;
        self
    }

    /// Confines the filter to the non-zero voxels of one volume, in place of the filter's own mask.
    #[must_use]
    pub fn masked(self, mask: impl Into<Input<'a>>) -> Self {
        self.with(CHAIN_MASK, mask)
    }

    /// Adds a volume that the stages read by this name, in place of the filter's own file of that
    /// name. It must lie on the grid of the stage that reads it. One image serves every slice, and
    /// one volume every channel and time point.
    ///
    /// ```
    /// use ndarray::Array3;
    /// use volfilter::{Filter, Input, Options, Runner};
    ///
    /// let scan = Array3::<u16>::from_elem((8, 4, 6), 300);
    /// let flat = Array3::<u16>::from_elem((1, 4, 6), 200);
    /// let mut even = Array3::<f32>::zeros(scan.dim());
    ///
    /// let (filter, options): (Filter, _) = ("calc v/flat".parse()?, Options::default());
    /// let input = Input::from(scan.view()).with("flat", flat.view());
    /// Runner::new(&options)?.run(&filter, input, even.view_mut(), &options, &())?;
    /// assert_eq!(even[[7, 0, 0]], 1.5);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, volume: impl Into<Input<'a>>) -> Self {
        self.further.push((name.into(), volume.into()));
        self
    }

    /// The size of each volume along x, y and z.
    pub fn extent(&self) -> Extent {
        self.opened.header.extent()
    }

    /// The number of volumes: one for each channel, colour sample and time point.
    pub fn volumes(&self) -> usize {
        self.opened.header.volumes()
    }

    /// The type of the voxels as they are stored.
    pub fn sample_type(&self) -> SampleType {
        self.opened.header.sample
    }

    /// What a user should be told, such as a doubt about the axes.
    pub fn notes(&self) -> &[String] {
        &self.worded_notes
    }

    /// The notes, for a front end to word.
    #[doc(hidden)]
    pub fn messages(&self) -> &[Message] {
        &self.opened.notes
    }

    #[doc(hidden)]
    pub fn description(&self) -> format::Description {
        self.opened.header.describe()
    }

    /// The header as `volfilter info --json` prints it, with axes, geometry, scale and notes.
    pub fn to_json(&self) -> String {
        let mut facts = serde_json::json!(self.description());
        facts["extent"] = self.extent().to_vec().into();
        facts["notes"] = serde_json::json!(self.opened.notes);
        pretty_json(&facts)
    }

    /// Returns a function that puts the input's name in front of a usage error, if it is a file.
    pub(super) fn blame(&self) -> impl Fn(Error) -> Error + use<> {
        let name = self.location.as_ref().map(|it| it.name("standard input"));
        move |error| match (error.kind(), &name) {
            (ErrorKind::Usage, Some(name)) => Error::usage(error.cause().about(name)),
            _ => error,
        }
    }

    pub(super) fn name(&self, unnamed: &str) -> String {
        self.location.as_ref().map_or(unnamed.into(), |it| it.name("standard input"))
    }
}

/// What a job writes: a file, an array (with `From`), or any [`Sink`].
pub struct Output<'a>(pub(super) OutputKind<'a>);

pub(super) enum OutputKind<'a> {
    File(Location),
    /// A sink, and the sample type that it requires, if any.
    Sink(Box<dyn Sink + 'a>, Option<SampleType>),
}

impl<'a> Output<'a> {
    /// A file, or a folder if the name ends in `/`. It appears only once it is whole.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self(OutputKind::File(Location::Path(path.as_ref().into())))
    }

    /// A sink that takes real-world values in `sample`, or else in the filter's output type.
    pub fn from_sink(sink: impl Sink + 'a, sample: Option<SampleType>) -> Self {
        Self(OutputKind::Sink(Box::new(sink), sample))
    }
}
