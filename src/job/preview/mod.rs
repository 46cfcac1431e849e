//! Three sections of the first volume, before and after a filter.
//!
//! The sections are copied from the voxels that the job reads and writes, so a pipe needs no second
//! pass. If the job has no output, each section is computed on its own.

mod projection;
mod sections;

pub use sections::Sections;

use super::{
    chain::{Chain, Target, sources},
    input_output::Input,
    options::Options,
    passes::{Context, Discard, Part, Passes},
    request::Request,
};
use crate::{
    error::{Error, Result},
    format::Location,
    graph::{compile::PREVIOUS, stage::Stage},
    message::{JobOption, message},
    ops::volumes::Reading,
    spec::Filter,
    stream::Runner,
    volume::{Effect, ReadPlan, Region, Sink, Source, Spacing, Values, X, Y, Z, extent_of, whole},
};

#[derive(Clone, Debug)]
pub struct Preview {
    pub before: Sections,
    pub after: Sections,
    /// What the result holds.
    pub values: Values,
    /// The last axis along which the result is one voxel long. It has no views from the side.
    pub flat_axis: Option<usize>,
    /// Whether the result is on the input's scale, and is no projection of it.
    pub is_comparable: bool,
    /// The region of the input that is shown.
    under: Region,
}

/// Returns the side of the panels on a contact sheet of so many scans, in pixels.
pub fn thumbnail_side(scans: usize) -> usize {
    match scans {
        ..=12 => 256,
        13..=100 => 160,
        _ => 128,
    }
}

impl Preview {
    /// Prepares the sections of a `region` of the output. They go through the voxel that is
    /// requested, or else through the region's middle.
    pub fn new(
        chain: &Chain,
        spacing: &Spacing,
        region: &Region,
        request: &Request,
    ) -> Result<Self> {
        let (input, grid) = (chain.header(), chain.grid());
        let upwards = input.format().profile().is_drawn_upwards;
        let ranges = grid.under(region, input.extent());
        let mut voxel = request
            .preview_at
            .unwrap_or(ranges.each_ref().map(|range| range.start + range.len() / 2));
        // The scans of a contact sheet differ in size, and a small one must still be filtered.
        if request.preview_side.is_some() {
            voxel = [X, Y, Z].map(|it| voxel[it].min(ranges[it].end - 1).max(ranges[it].start));
        }
        if (0..3).any(|axis| !ranges[axis].contains(&voxel[axis])) {
            let ([x, y, z], ranges) =
                (voxel, ranges.map(|it| format!("{}:{}", it.start, it.end)).join(","));
            return Err(Error::usage(message!(
                JobOption::PreviewAt.set_to(format!("{x},{y},{z}")),
                " lies outside {ranges}; each end is left out"
            )));
        }
        let reading = Reading { sample: chain.graph.shapes[0].sample, scale: input.scale };
        let before = Sections::new(&ranges, voxel, spacing, upwards, reading, request.preview_side);
        let reading = Reading { sample: chain.sample, scale: chain.graph.output_scale };
        let flat_axis = (0..3).rfind(|&axis| region[axis].len() == 1);
        let mut preview = Self {
            after: before.of_output(region, grid, reading),
            before,
            values: chain.facts.values,
            flat_axis,
            is_comparable: chain.facts.effect < Effect::Scales
                && flat_axis.is_none_or(|axis| ranges[axis].len() == 1),
            under: ranges,
        };
        if is_sparse(&chain.stages) {
            preview.before.project(&preview.under);
            preview.after.project(region);
        }
        Ok(preview)
    }

    /// Reads the input for its sections alone.
    pub(super) fn read_input(&mut self, chain: &mut Chain, runner: &Runner) -> Result<()> {
        read_sections(&mut self.before, chain, self.under.clone(), runner)
    }

    /// Takes the result from a file that holds this region of it.
    pub(super) fn read_output(
        &mut self,
        from: &Location,
        region: &Region,
        runner: &Runner,
    ) -> Result<()> {
        let (options, to) =
            (Options::default(), Target::Written { sample: None, holds_scale: true });
        let mut chain = Chain::bind(&Filter::default(), &options, Input::at(from, &options)?, to)?;
        let (header, extent) = (chain.header(), extent_of(region));
        if header.extent() != extent {
            return Err(Error::data("the output has another size than the result"));
        }
        self.after.reading = Reading { sample: chain.graph.shapes[0].sample, scale: header.scale };
        read_sections(&mut self.after, &mut chain, whole(extent), runner)
    }

    /// Is called once all voxels have streamed past.
    pub(super) fn finished(mut self) -> Self {
        self.before.finish();
        self.after.finish();
        self
    }
}

/// Whether the result is sparse. Stages refine the result before them, except that `calc` starts from
/// the volumes that it names.
fn is_sparse(stages: &[Stage]) -> bool {
    let mut sparse = Vec::new();
    for stage in stages {
        let refines = match stage.name {
            "calc" => stage.reads.iter().any(|name| sparse.contains(&&**name)),
            _ => sparse.contains(&PREVIOUS),
        };
        sparse.retain(|name| *name != PREVIOUS);
        if stage.is_sparse || refines {
            sparse.extend(stage.gives_name.as_deref().into_iter().chain([PREVIOUS]));
        }
    }
    sparse.contains(&PREVIOUS)
}

/// Streams a region of the first chosen volume of a chain's input past the sections.
fn read_sections(
    sections: &mut Sections,
    chain: &mut Chain,
    region: Region,
    runner: &Runner,
) -> Result<()> {
    let context = Context::new(&chain.graph, &chain.volumes, runner);
    let (source, volume) = (sources(&mut chain.inputs).remove(0), chain.selection.volumes[0]);
    let mut tapped = TappedSource { source, sections, volume };
    let mut passes = Passes::new(context, vec![&mut tapped], &());
    passes.last_reads.push(0);
    passes.compute(&Part { value: 0, volumes: vec![volume], region }, &mut Discard)
}

/// Computes only the sections of a part's first volume.
pub fn compute_sections(sections: &mut Sections, part: &Part, passes: &mut Passes) -> Result<()> {
    passes.last_reads.clear();
    for (through, at) in sections.views.each_ref().map(|view| (view.axes[Z], view.at)) {
        let (mut region, at) = (part.region.clone(), sections.shown(through, at));
        region[through] = at..at + 1;
        sections.corner = [X, Y, Z].map(|axis| region[axis].start);
        let section = Part { value: part.value, volumes: part.volumes[..1].to_vec(), region };
        passes.compute(&section, &mut TappedSink { sink: None, sections: Some(sections) })?;
    }
    Ok(())
}

/// Reads from a source, and copies the voxels of one volume to the sections.
pub struct TappedSource<'a> {
    pub source: &'a mut dyn Source,
    pub sections: &'a mut Sections,
    pub volume: usize,
}

impl Source for TappedSource<'_> {
    fn read(&mut self, volume: usize, region: &Region, into: &mut [u8]) -> Result<()> {
        self.source.read(volume, region, into)?;
        if volume == self.volume {
            self.sections.take(region, into);
        }
        Ok(())
    }

    fn prepare(&mut self, plan: &ReadPlan) {
        self.source.prepare(plan);
    }

    fn finish(&mut self) -> Result<()> {
        self.source.finish()
    }
}

/// Gives the voxels to a sink, and those of the first volume to the sections.
pub struct TappedSink<'a> {
    pub sink: Option<&'a mut dyn Sink>,
    pub sections: Option<&'a mut Sections>,
}

impl Sink for TappedSink<'_> {
    fn in_memory(&mut self, volume: usize) -> Option<&mut [u8]> {
        self.sink.as_mut().filter(|_| self.sections.is_none())?.in_memory(volume)
    }

    fn least_memory(&self) -> usize {
        self.sink.as_ref().map_or(0, |sink| sink.least_memory())
    }

    fn prepare(&mut self, bytes: usize) -> usize {
        self.sink.as_mut().map_or(0, |sink| sink.prepare(bytes))
    }

    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        if let Some(sections) = self.sections.as_mut().filter(|_| volume == 0) {
            sections.take(region, voxels);
        }
        self.sink.as_mut().map_or(Ok(()), |sink| sink.write(volume, region, voxels))
    }
}
