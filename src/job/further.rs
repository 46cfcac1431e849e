//! The inputs of a job beside the main one: the chain's mask, and the volumes that it names.

mod flags;
mod grid;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use self::flags::Flags;
use super::input_output::Input;
use crate::{
    error::{Error, Result},
    format::{self, Header, Location, OpenInput, ReadOptions, Reoriented},
    graph::{
        compile::{CHAIN_MASK, GraphInput},
        facts::Facts,
        whole::Shape,
    },
    message::{JobOption, Message},
    ops::volumes::open_single,
    spec::Filter,
    text::counted,
    volume::{Extent, Grid, ReadPlan, Region, SampleType, Source, Values, Z, whole},
};

/// An input that is open, but not yet aligned to the main one.
pub struct Further<'a> {
    pub name: String,
    input: Input<'a>,
}

/// Returns the caller's `own` inputs, and opens the filter's files for the names that remain. The
/// chain's mask comes first, and the others follow in the order of their names.
pub fn open<'a>(own: Vec<(String, Input<'a>)>, filter: &Filter) -> Result<Vec<Further<'a>>> {
    let mut inputs = BTreeMap::from_iter(own);
    for (name, path) in files(filter) {
        if !inputs.contains_key(name) {
            let open = |path| match name {
                CHAIN_MASK => open_single(path, "mask"),
                _ => open_named(path),
            };
            inputs.insert(name.into(), Input::of(open(path)?, Some(Location::Path(path.clone()))));
        }
    }
    let mut all: Vec<_> = inputs.into_iter().map(|(name, input)| Further { name, input }).collect();
    all.sort_by_key(|further| !further.is_chain_mask());
    Ok(all)
}

/// Returns the further inputs that a filter reads from files, with their names.
pub fn files(filter: &Filter) -> impl Iterator<Item = (&str, &PathBuf)> {
    let named = filter.with.iter().map(|(name, path)| (name.as_str(), path));
    filter.mask.iter().map(|path| (CHAIN_MASK, path)).chain(named)
}

fn open_named(path: &Path) -> Result<OpenInput<'static>> {
    let options = ReadOptions { series: Some(0), ..ReadOptions::default() };
    let input = format::open(&Location::Path(path.into()), &options)?;
    let series = input.header.describe().series;
    if series == 1 {
        return Ok(input);
    }
    // tifffile saves appended slices as series.
    open_as_stack(path).ok_or_else(|| {
        let cause = format!("it holds {series} series; convert the one that is meant to a file");
        Error::file(path, cause)
    })
}

/// Opens the images of a file as the slices of one volume, whatever the file calls them.
fn open_as_stack(path: &Path) -> Option<OpenInput<'static>> {
    let options = ReadOptions { axes: "zyx".parse().ok(), ..ReadOptions::default() };
    path.is_file().then(|| format::open(&Location::Path(path.into()), &options).ok())?
}

impl<'a> Further<'a> {
    fn is_chain_mask(&self) -> bool {
        self.name == CHAIN_MASK
    }

    /// Describes the input as the stages see it: real-world values, on the grid of whichever stage
    /// reads them.
    pub fn facts(&self) -> Facts {
        let header = &self.input.opened.header;
        if self.is_chain_mask() {
            return Facts { values: Values::Mask, ..Facts::of(SampleType::U8) };
        }
        let sample = header.scale.map_or(header.sample, |_| header.sample.working_float());
        Facts { values: header.values, has_time: header.time_points() > 1, ..Facts::of(sample) }
    }

    /// Puts this input on `grid`, which is measured in voxels of the main `input`. The new source
    /// takes the numbers of the main input's volumes. The chain's mask becomes 1 inside and 0
    /// outside.
    pub fn aligned(
        mut self,
        input: &Header,
        grid: &Grid,
        notes: &mut Vec<Message>,
    ) -> Result<(GraphInput, OpenInput<'a>)> {
        let is_mask = self.is_chain_mask();
        let title = if is_mask { "the mask".into() } else { format!("the volume {}", self.name) };
        let (origin, is_file) = (self.input.name(&title), self.input.location.is_some());
        let path = self.input.location.as_ref().and_then(Location::path).map(Path::to_owned);

        let fit = |own: &Header| {
            let volumes = match is_mask && own.volumes() > 1 {
                true => Err("a mask must be one volume".into()),
                false => own.volumes_for(input).ok_or_else(|| unfit_volumes(&title, own, input)),
            };
            Ok((volumes?, grid::reorientation(own, &title, input, grid, !is_mask)?))
        };
        let header = &self.input.opened.header;
        let mut found: Result<_, String> = fit(header);
        // tifffile saves three slices as colours, and ImageJ may call slices frames.
        if found.is_err()
            && !is_mask
            && (header.volumes() > 1 && header.extent()[Z] == 1)
            && let Some(stack) = path.as_deref().and_then(open_as_stack)
            && let Ok(as_stack) = fit(&stack.header)
        {
            (self.input.opened, found) = (stack, Ok(as_stack));
        }
        let (volumes, way) = found.map_err(|cause| match is_file || is_mask {
            true => Error::file(Path::new(&origin), cause),
            false => Error::usage(cause),
        })?;

        let OpenInput { header, mut source, notes: remarks, files } = self.input.opened;
        let (stored, mut sample) = (header.extent(), header.sample);
        if is_file && !path.is_some_and(|path| path.is_file() || path.is_dir()) {
            source = Box::new(Pipe { source, extent: stored });
        }
        if is_mask {
            let mut flags = Flags::new(source, &header);
            if flags.is_empty(stored)? {
                let cause = "the mask is empty, as each voxel is 0 or NaN; check how it was made";
                return Err(Error::data(format!("{origin}: {cause}")));
            }
            (source, sample) = (Box::new(flags), SampleType::U8);
        } else {
            // Advice on axes is dropped: these axes fit, and the option relabels only the main
            // input.
            let remarks = remarks.into_iter().filter(|note| !note.mentions(JobOption::Axes));
            notes.extend(remarks.map(|note| note.about(&origin)));
        }

        let extent = way.extent(stored);
        let source = Box::new(Shared {
            source: Reoriented::new(source, stored, sample.bytes(), way),
            volumes,
            serves_every_slice: extent != grid.extent,
        });
        let shape =
            Shape { sample, extent, has_time: header.time_points() > 1, is_binary: is_mask };
        let scale = header.scale.filter(|_| !is_mask);
        let opened = OpenInput { header, source, notes: Vec::new(), files };
        Ok((GraphInput { name: self.name, shape, scale }, opened))
    }
}

fn unfit_volumes(title: &str, own: &Header, input: &Header) -> String {
    let held = |header: &Header| {
        let (channels, times) = (header.channels(), header.time_points());
        let text = format!(
            "{} and {}",
            counted(channels as u64, "channel"),
            counted(times as u64, "time point")
        );
        match header.volumes() {
            volumes if volumes == channels * times => text,
            volumes => format!("{text} in {volumes} volumes"),
        }
    };
    format!(
        "{title} has {}, and the input has {}; it must be one volume, or have the input's \
         channels, or its channels and time points",
        held(own),
        held(input)
    )
}

/// A source that is read by the numbers of the main input's volumes. Several of those may share one
/// volume of the further input.
struct Shared<'a> {
    source: Reoriented<'a>,
    /// For each volume of the main input, the volume of the further input that goes with it.
    volumes: Vec<usize>,
    serves_every_slice: bool,
}

impl Source for Shared<'_> {
    fn in_memory(&self, volume: usize) -> Option<&[u8]> {
        self.source.in_memory(self.volumes[volume])
    }

    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(self.volumes[volume], region, into)
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let mut volumes = match &plan.volumes {
            Some(chosen) => chosen.iter().map(|&volume| self.volumes[volume]).collect(),
            None => self.volumes.clone(),
        };
        let is_read_once = !self.serves_every_slice && volumes.is_sorted_by(|a, b| a < b);
        volumes.sort_unstable();
        volumes.dedup();
        let is_in_order = plan.is_in_order && is_read_once;
        self.source.prepare(&ReadPlan { volumes: Some(volumes), is_in_order, ..plan.clone() });
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}

/// A pipe cannot go back to its start for the next pass, so its source is told to keep all of it.
struct Pipe<'a> {
    source: Box<dyn Source + 'a>,
    extent: Extent,
}

impl Source for Pipe<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(volume, region, into)
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        let region = whole(self.extent);
        self.source.prepare(&ReadPlan { region, volumes: None, is_in_order: false, ..*plan });
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}

#[cfg(test)]
mod tests;
