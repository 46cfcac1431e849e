//! Binds a chain of stages to the types and scales of its inputs and its output.

use std::collections::BTreeMap;

use super::{
    border::Border,
    builder::{Builder, UNSCALED},
    stage::{Edges, Scaling, Stage},
    step::{Value, Work},
    whole::{Graph, Node, Shape},
};
use crate::{
    error::{ErrorKind, Result},
    message::usage,
    volume::{Grid, SampleType, Scale},
};

/// The names that always stand for the chain's input, and for the result of the stage before.
pub const INPUT: &str = "input";
pub const PREVIOUS: &str = "v";
/// The input that is the chain's mask has a name that no user can give.
pub const CHAIN_MASK: &str = "the mask";

/// A volume that the job reads. The first is the chain's input.
#[derive(Clone, Debug)]
pub struct GraphInput {
    pub name: String,
    pub shape: Shape,
    pub scale: Option<Scale>,
}

impl Graph {
    /// Lowers the stages, and checks fills, thresholds and the like against the types. Without
    /// stages, the graph is a conversion. `output_scale` is the input's scale if the output keeps
    /// it, and `None` if the output holds real-world values.
    pub fn compile(
        stages: &[Stage],
        inputs: &[GraphInput],
        output: SampleType,
        output_scale: Option<Scale>,
    ) -> Result<Self> {
        let (main, scale) = (inputs[0].shape, inputs[0].scale.unwrap_or(UNSCALED));
        let mut builder = Builder {
            edges: Edges::default(),
            mask: None,
            scale,
            output: None,
            named: BTreeMap::new(),
            graph: Self { output_scale, ..Self::default() },
            stage: (0, ""),
            growth: [0; 3],
        };
        for input in inputs {
            builder.named.insert(input.name.clone(), builder.graph.add(Node::Input, input.shape));
        }
        for (value, GraphInput { name, shape, scale }) in inputs.iter().enumerate().skip(1) {
            let real =
                scale.map(|scale| builder.scaled(value, scale, shape.sample.working_float()));
            builder.named.insert(name.clone(), real.unwrap_or(value));
        }

        let last_mask = stages.iter().rposition(|it| it.output.starts_anew());
        // A wide output type must not widen the arithmetic before a threshold, which would then
        // mark other voxels.
        let is_wide = output.working_float() == SampleType::F64 && last_mask.is_none();
        let float = if is_wide { SampleType::F64 } else { main.sample.working_float() };
        let needs_real_values = stages.iter().any(|it| it.scaling == Scaling::NeedsRealValues);
        let applies_scale = scale != UNSCALED && (output_scale.is_none() || needs_real_values);
        let is_exact_on_stored_values = |stage: &Stage| {
            let Edges { border, fill, .. } = stage.edges;
            stage.scaling == Scaling::Exact
                && (border != Border::Constant
                    || builder.stored_fill(fill, main.sample, false).is_ok())
        };
        let (mut result, mut last_scale) = (0, applies_scale.then_some(scale));
        if applies_scale && !stages.iter().all(is_exact_on_stored_values) {
            (result, builder.scale) = (builder.scaled(0, scale, float), UNSCALED);
            let Scale { slope, intercept } = scale;
            last_scale =
                output_scale.and(Some(Scale { slope: 1.0 / slope, intercept: -intercept / slope }));
        }
        builder.named.insert(INPUT.into(), result);

        // The chain's mask on each grid that the chain reaches.
        let mut grid = Some(Grid::of(main.extent));
        let mask = builder.named.get(CHAIN_MASK).copied();
        let mut masks = Vec::from_iter(mask.map(|mask| (grid, builder.graph.as_mask(mask))));
        for (index, stage) in stages.iter().enumerate() {
            grid = stage.input.map_or(grid, |facts| facts.grid);
            let chain_mask = masks.iter().find(|(known, _)| *known == grid).map(|it| it.1);
            builder.output = last_mask.is_none_or(|last| last <= index).then_some(output);
            result = builder.lower(stage, result, chain_mask).map_err(|error| {
                let is_chain = stages[stages.len() - 1].number > 1;
                match is_chain && error.kind() == ErrorKind::Usage {
                    true => usage!(format!("stage {}: ", stage.number), error.cause()),
                    false => error,
                }
            })?;
            grid = stage.result.grid;
            if let Some((lower, mask)) = stage.lower_mask.as_ref().zip(chain_mask) {
                // The steps that move the mask itself run without a scale and without a mask.
                let scale = std::mem::replace(&mut builder.scale, UNSCALED);
                (builder.edges, builder.mask) = (Edges::default(), None);
                masks.push((grid, lower(&mut builder, mask)?));
                builder.scale = scale;
            }
        }
        let result = last_scale.map_or(result, |scale| builder.scaled(result, scale, float));
        Ok(builder.finish(result, output))
    }
}

impl Builder {
    fn lower(&mut self, stage: &Stage, input: Value, chain_mask: Option<Value>) -> Result<Value> {
        (self.stage, self.edges) = ((stage.number, stage.name), stage.edges);
        self.named.insert(PREVIOUS.into(), input);
        self.mask =
            stage.mask.as_ref().map(|name| self.graph.as_mask(self.named[name])).or(chain_mask);
        self.graph.counted = None;
        let result = (stage.lower)(self, input)?;
        self.graph.stage_results.insert(result);
        self.named.extend(stage.gives_name.clone().map(|name| (name, result)));
        Ok(result)
    }

    /// Converts the result to the type `output`. The last step does that itself, if it can and if
    /// nothing else reads its value.
    fn finish(mut self, result: Value, output: SampleType) -> Graph {
        let graph = &mut self.graph;
        let is_shared = graph.nodes.iter().any(|node| node.inputs().contains(&result))
            || graph.measurements.iter().any(|it| it.of == result);
        let written = match &graph.nodes[result] {
            _ if is_shared => None,
            Node::Input => None,
            Node::Global(..) => Some(output),
            Node::Objects(op, _) => op.gives_labels().then_some(output),
            Node::Step(step) => match step.work {
                Work::Sum { .. } | Work::Adaptive(_) | Work::Pointwise { .. } => Some(output),
                // The mean of the middle two is rounded exactly only in their own type.
                Work::Select(_) if !output.is_float() => Some(step.input),
                _ => None,
            },
        };
        if let Some(sample) = written {
            graph.shapes[result].sample = sample;
            graph.shapes[result].is_binary &= sample == SampleType::U8;
            if let Node::Step(step) = &mut graph.nodes[result] {
                step.output = sample;
            }
        }
        self.graph.result = self.convert(result, output);
        Graph { named: self.named, ..self.graph }
    }
}
