//! The inputs and the output of a job: paths, or the `Reader` and `Writer` of `volfilter/_arrays.py`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use pyo3::prelude::*;
use volfilter::{
    Error, Filter, Input, Options, Output, Region, Result, SampleType, Sink, Source, Values,
    internal::{Location, ReadPlan},
};

use crate::{caller::Caller, group::Group, strided::Strided};

#[derive(FromPyObject)]
pub enum InputArgument {
    #[pyo3(transparent)]
    Reader(Reader),
    Path(PathBuf),
}

pub struct Reader {
    object: Arc<Py<PyAny>>,
    /// A NumPy array, which is read without the GIL.
    array: Option<Strided>,
    extent: [usize; 3],
    volumes: usize,
    sample: String,
    is_bool: bool,
    /// The value of `--axes` that tells time points from channels.
    grouping: Option<String>,
}

impl FromPyObject<'_, '_> for Reader {
    type Error = PyErr;

    fn extract(reader: Borrowed<PyAny>) -> PyResult<Self> {
        Ok(Self {
            array: reader.getattr("direct")?.extract()?,
            extent: reader.getattr("extent")?.extract()?,
            volumes: reader.getattr("volumes")?.extract()?,
            sample: reader.getattr("sample")?.extract()?,
            is_bool: reader.getattr("is_bool")?.extract()?,
            grouping: reader.getattr("grouping")?.extract()?,
            object: Arc::new(reader.to_owned().unbind()),
        })
    }
}

#[derive(FromPyObject)]
pub enum OutputArgument {
    /// A writer, and the sample type that it needs, if it needs one.
    Writer(Py<PyAny>, Option<String>),
    Path(PathBuf),
}

/// The volumes that go with an input, by name. The mask's name is `None`.
pub type Further = BTreeMap<Option<String>, InputArgument>;

/// Opens the input with its further volumes. Those that are files are added to the filter instead,
/// so that its spec names them.
pub fn open<'a>(
    filter: Filter,
    input: InputArgument,
    further: Further,
    options: &Options,
    caller: &'a Caller,
) -> Result<(Filter, Input<'a>)> {
    let from = |reader: Reader| -> Result<Input<'a>> {
        let Reader { extent, volumes, .. } = reader;
        let sample = reader.sample.parse().map_err(Error::Usage)?;
        let grouping =
            reader.grouping.as_deref().map(str::parse).transpose().map_err(Error::Usage)?;
        let input = Input::from_source(
            PythonSource { reader, caller, group: Group::default() },
            extent,
            volumes,
            sample,
        );
        match grouping {
            Some(axes) => input.regrouped(&axes),
            None => Ok(input),
        }
    };
    let input = match input {
        // `Input::open` would word its errors for Rust.
        InputArgument::Path(path) => Input::at(&Location::Path(path), options)?,
        InputArgument::Reader(reader) => from(reader)?,
    };
    further.into_iter().try_fold((filter, input), |(filter, input), volume| {
        Ok(match volume {
            (None, InputArgument::Path(path)) => (filter.mask(path), input),
            (None, InputArgument::Reader(reader)) => (filter, input.masked(from(reader)?)),
            (Some(name), InputArgument::Path(path)) => (filter.with(name, path), input),
            (Some(name), InputArgument::Reader(reader)) => {
                let values = if reader.is_bool { Values::Mask } else { Values::Intensity };
                (filter, input.with(name, from(reader)?.holding(values)))
            }
        })
    })
}

impl OutputArgument {
    pub fn open<'a>(self, input: &Input, caller: &'a Caller) -> Result<Output<'a>> {
        let (writer, sample) = match self {
            Self::Path(path) => return Ok(Output::file(path)),
            Self::Writer(writer, sample) => (Arc::new(writer), sample),
        };
        let sample = sample.map(|name| name.parse()).transpose().map_err(Error::Usage)?;
        let found = input.description();
        let axes = found.axes.chars().zip(found.shape).collect();
        Ok(Output::from_sink(
            PythonSink {
                writer,
                axes,
                is_mask: false,
                array: None,
                caller,
                group: Group::default(),
            },
            sample,
        ))
    }
}

/// Returns the starts and ends along z, y and x.
fn bounds([x, y, z]: &Region) -> [(usize, usize); 3] {
    [z, y, x].map(|range| (range.start, range.end))
}

struct PythonSource<'a> {
    reader: Reader,
    group: Group,
    caller: &'a Caller<'a>,
}

impl Source for PythonSource<'_> {
    fn in_memory(&self, volume: usize) -> Option<&[u8]> {
        self.reader.array.as_ref()?.volume(volume)
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let is_all = |array: &&Strided| array.whole().0 == plan.region && plan.volumes.is_none();
        self.group = Group::default();
        if let Some(array) = self.reader.array.as_ref().filter(is_all) {
            self.group.reserve(array, plan.cache_bytes);
        }
    }

    fn read(&mut self, volume: usize, region: &Region, mut into: &mut [u8]) -> Result<()> {
        if let Some(array) = &self.reader.array {
            self.group.read(array, volume, region, into);
            return Ok(());
        }
        let mut rest = region.clone();
        while !into.is_empty() {
            let (reader, facts) = (Arc::clone(&self.reader.object), (volume, bounds(&rest)));
            let planes: Strided =
                self.caller.call(move |py| reader.call_method1(py, "read", facts)?.extract(py))?;
            let (part, bytes) = planes.whole();
            planes.read(
                0,
                &part,
                into.split_off_mut(..bytes).expect("the planes lie in the region"),
            );
            rest[2].start += part[2].end;
        }
        Ok(())
    }
}

struct PythonSink<'a> {
    writer: Arc<Py<PyAny>>,
    /// The letter and the length of each axis of the input.
    axes: Vec<(char, usize)>,
    is_mask: bool,
    /// A NumPy array, which is written without the GIL.
    array: Option<Strided>,
    group: Group,
    caller: &'a Caller<'a>,
}

impl Sink for PythonSink<'_> {
    fn in_memory(&mut self, volume: usize) -> Option<&mut [u8]> {
        self.array.as_mut()?.volume_mut(volume)
    }

    fn prepare(&mut self, bytes: usize) -> usize {
        self.array.as_ref().map_or(0, |array| self.group.reserve(array, bytes))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        assert!(!self.group.is_waiting(), "every voxel was written");
        Ok(())
    }

    fn holds(&mut self, values: Values, _: Option<f64>) {
        self.is_mask = values == Values::Mask;
    }

    fn start(&mut self, extent: [usize; 3], volumes: usize, sample: SampleType) -> Result<()> {
        let writer = Arc::clone(&self.writer);
        let facts =
            (extent, volumes, sample.to_string(), self.is_mask, std::mem::take(&mut self.axes));
        self.array =
            self.caller.call(move |py| writer.call_method1(py, "start", facts)?.extract(py))?;
        Ok(())
    }

    fn write(&mut self, volume: usize, region: &Region, mut voxels: &[u8]) -> Result<()> {
        if let Some(array) = &mut self.array {
            self.group.write(array, volume, region, voxels);
            return Ok(());
        }
        // The voxels are copied out of the staging memory, as the output might keep a reference.
        let mut rest = region.clone();
        while !voxels.is_empty() {
            let (writer, facts) = (Arc::clone(&self.writer), (bounds(&rest),));
            let mut buffer: Strided = self
                .caller
                .call(move |py| writer.call_method1(py, "buffer_for", facts)?.extract(py))?;
            let (part, bytes) = buffer.whole();
            buffer.write(
                0,
                &part,
                voxels.split_off(..bytes).expect("the buffer lies in the region"),
            );
            rest[2].start += part[2].end;
            let (writer, facts) = (Arc::clone(&self.writer), (volume, rest[2].start));
            self.caller.call(move |py| writer.call_method1(py, "filled", facts).map(drop))?;
        }
        Ok(())
    }
}
