//! A filter that is bound to its inputs: what a job, `stats` and `freeze` all start from.

use std::collections::BTreeSet;

use super::{
    chosen_volumes::{ChosenVolumes, Volumes},
    further,
    input_output::Input,
    options::Options,
    region,
};
use crate::{
    error::{Error, Result},
    format::{Header, OpenInput},
    graph::{
        compile::{CHAIN_MASK, GraphInput, INPUT},
        facts::Facts,
        stage::Stage,
        step::Value,
        whole::{Graph, Node, Shape},
    },
    message::{JobOption, Message, message, usage},
    spec::{Filter, StageInput},
    text::dimensions,
    volume::{Effect, Grid, SampleType, Source, Values},
};

/// What becomes of a chain's result.
#[derive(Clone, Copy)]
pub enum Target {
    /// The result is written as `sample`, or else in its default type.
    Written { sample: Option<SampleType>, holds_scale: bool },
    /// The result's real-world values are measured inside the mask, and are infinite outside.
    Measured,
}

/// A filter whose stages are resolved against its open inputs, and compiled into a graph.
pub struct Chain<'a> {
    /// The main input and then the others, as the graph numbers them.
    pub inputs: Vec<OpenInput<'a>>,
    pub stages: Vec<Stage>,
    pub graph: Graph,
    /// The names of the input, the further inputs and the named results, each with its grid.
    pub named: Vec<(String, Grid)>,
    /// What is known of the result.
    pub facts: Facts,
    /// The result's type, before a mask made a float of it for [`Target::Measured`].
    pub sample: SampleType,
    /// The job's options, adapted to this input.
    pub options: Options,
    pub selection: ChosenVolumes,
    pub volumes: Volumes,
    /// The notes on the further inputs. Each note names its input.
    pub notes: Vec<Message>,
}

impl<'a> Chain<'a> {
    pub fn bind(filter: &Filter, options: &Options, input: Input<'a>, to: Target) -> Result<Self> {
        let of_input = input.blame();
        let name = input.name("the input");
        let Input { opened: mut main, further, .. } = input;
        main.header.values = options.values.unwrap_or(main.header.values);
        let header = &main.header;
        header.check_limits().map_err(|cause| usage!("{name}: {cause}"))?;
        let mut options = region::for_input(options, header);
        let mut selection = ChosenVolumes::of(&options, header).map_err(&of_input)?;
        let volumes = Volumes::of(header, &selection);

        let further = further::open(further, filter)?;
        let named = further.iter().map(|it| (it.name.clone(), it.facts())).collect();
        let holds_scale = matches!(to, Target::Written { holds_scale: true, .. });
        let spacing = filter.given_spacing()?.or(Some(header.spacing));
        let start = Facts { spacing, ..facts_of(header, holds_scale) };
        let time_series = &volumes.time_series;
        let given = StageInput { facts: start, named, header: Some(header), time_series };
        let stages = filter.stages(&given).map_err(&of_input)?;
        let facts = stages.last().map_or(start, |stage| stage.result);
        // A chain that drops the time axis writes one time point, computed from all chosen ones.
        if start.has_time && !facts.has_time {
            let (times, first) = (selection.times.clone(), selection.times.start);
            options.time_range = Some(first..first + 1);
            selection = ChosenVolumes { times, ..ChosenVolumes::of(&options, header)? };
        }

        let stored = header.sample;
        let fills_range = stages.iter().any(|stage| stage.name == "rescale");
        let sample = match to {
            Target::Measured if header.scale.is_some() => stored.working_float(),
            Target::Measured => stored,
            Target::Written { sample: asked, .. } => {
                let subset = &selection.subset;
                main.header
                    .output_type(asked, facts.sample, subset, fills_range)
                    .map_err(&of_input)?
            }
        };
        let header = &main.header;
        let keeps_scale = holds_scale && facts.effect < Effect::Scales && sample == stored;
        let output_scale = header.scale.filter(|_| keeps_scale);

        let (extent, has_time) = (header.extent(), start.has_time);
        let shape = Shape { sample: stored, extent, has_time, is_binary: false };
        let mut described = vec![GraphInput { name: INPUT.into(), shape, scale: header.scale }];
        let (mut inputs, mut notes) = (Vec::new(), Vec::new());
        let mut named = vec![(INPUT.to_owned(), Grid::of(extent))];
        for volume in further {
            let grid = grid_of(&volume.name, Grid::of(extent), &stages)?;
            named.extend((volume.name != CHAIN_MASK).then(|| (volume.name.clone(), grid)));
            let (description, opened) = volume.aligned(header, &grid, &mut notes)?;
            described.push(description);
            inputs.push(opened);
        }
        let mut graph =
            Graph::compile(&stages, &described, sample, output_scale).map_err(&of_input)?;
        if facts.values == Values::Labels {
            check_labels(&graph, graph.result).map_err(&of_input)?;
        }
        named.extend(stages.iter().filter_map(|it| it.gives_name.clone().zip(it.result.grid)));
        if let Target::Measured = to {
            let mask = described.iter().position(|input| input.name == CHAIN_MASK);
            graph.result = graph.measurable(graph.result, mask);
        }
        inputs.insert(0, main);
        Ok(Self { inputs, stages, graph, named, facts, sample, options, selection, volumes, notes })
    }

    pub fn header(&self) -> &Header {
        &self.inputs[0].header
    }

    /// Returns where the result's voxels lie among the input's.
    pub fn grid(&self) -> Grid {
        self.facts.grid.expect("the input's grid is known")
    }
}

pub fn sources<'b>(inputs: &'b mut [OpenInput]) -> Vec<&'b mut dyn Source> {
    inputs.iter_mut().map(|input| &mut *input.source as _).collect()
}

/// Describes the main input as the first stage sees it.
fn facts_of(header: &Header, holds_scale: bool) -> Facts {
    let is_real = holds_scale || header.scale.is_none() || header.sample == SampleType::F64;
    Facts {
        grid: Some(Grid::of(header.extent())),
        has_time: header.time_points() > 1,
        values: header.values,
        sample: if is_real { header.sample } else { SampleType::F32 },
        is_scaled: header.scale.is_some(),
        ..Facts::of(header.sample)
    }
}

/// Returns the grid of the stages that read a further input. The chain's mask lies on the
/// main input's grid.
fn grid_of(name: &str, input: Grid, stages: &[Stage]) -> Result<Grid> {
    let (mut before, mut found) = (Some(input), None);
    for stage in stages {
        let grid = stage.input.map_or(before, |facts| facts.grid);
        if stage.reads.iter().any(|read| read == name) {
            if let Some((first, own)) = found.zip(grid).filter(|(first, own)| first != own) {
                let [first, own] = [first, own].map(|it: Grid| dimensions(it.extent));
                return Err(Error::usage(format!(
                    "stage {} reads {name} on a grid of {own} voxels, and an earlier stage reads it \
                     on another grid, of {first}; give each a volume of its own",
                    stage.number
                )));
            }
            found = grid;
        }
        before = stage.result.grid;
    }
    Ok(found.unwrap_or(input))
}

/// Refuses to pass labels through a float that could join some of them.
fn check_labels(graph: &Graph, result: Value) -> Result<()> {
    let (mut open, mut labels, mut floats) = (BTreeSet::from([result]), Vec::new(), Vec::new());
    while let Some(value) = open.pop_last() {
        let sample = graph.shapes[value].sample;
        match &graph.nodes[value] {
            Node::Input => labels.push(sample),
            Node::Objects(op, inputs) if op.gives_labels() => {
                labels.push(sample);
                if op.takes_labels() {
                    check_labels(graph, inputs[0])?;
                }
            }
            // Bytes are masks, or labels that every float holds.
            node => {
                floats.extend(sample.is_float().then_some(sample));
                open.extend(
                    node.inputs().iter().filter(|&&it| graph.shapes[it].sample.bytes() > 1),
                );
            }
        }
    }
    let widest = labels.into_iter().filter(|it| !it.is_float()).max_by_key(|it| it.bytes());
    match widest.zip(floats.into_iter().min_by_key(|it| it.bytes())) {
        Some((labels, float)) if float.bytes() <= labels.bytes() => Err(usage!(
            "{float} cannot tell all labels of {labels} apart; ",
            message!("convert them to a narrower integer ", JobOption::Type, " first")
        )),
        _ => Ok(()),
    }
}
