//! Tests of `Graph::compile`, and the way from a filter to a program for the tests of others.

use super::{
    border::Border,
    compile::{CHAIN_MASK, GraphInput, INPUT},
    facts::Facts,
    footprint::Footprint,
    program::Program,
    stage::{Edges, NanRule, Rank, Stage},
    whole::{Graph, Shape},
};
use crate::{
    Filter,
    error::{ErrorKind, Result},
    spec::StageInput,
    volume::{
        Effect, Extent, Grid,
        SampleType::{self, F32, I8, I16, U8, U16},
        Scale,
    },
};

pub fn input(sample: SampleType, extent: Extent) -> GraphInput {
    let shape = Shape { sample, extent, has_time: false, is_binary: false };
    GraphInput { name: INPUT.into(), shape, scale: None }
}

pub fn mask(extent: Extent) -> GraphInput {
    GraphInput { name: CHAIN_MASK.into(), ..input(U8, extent) }
}

/// All of a graph as one program, which is not yet fitted.
pub fn one_pass(graph: &Graph) -> Program {
    graph.outline(&graph.cone(graph.result, |_| false))
}

/// The program of a filter. It keeps the input's scale where a job would.
pub fn program(
    filter: &Filter,
    inputs: &[GraphInput],
    output: Option<SampleType>,
) -> Result<Program> {
    let GraphInput { shape, scale, .. } = inputs[0];
    let grid = Some(Grid::of(shape.extent));
    let facts = Facts { grid, is_scaled: scale.is_some(), ..Facts::of(shape.sample) };
    let stages = filter.stages(&StageInput { facts, ..StageInput::default() })?;
    let result = stages.last().map_or(facts, |stage| stage.result);
    let output = output.unwrap_or(result.sample);
    let scale = scale.filter(|_| result.effect < Effect::Scales && output == shape.sample);
    Graph::compile(&stages, inputs, output, scale).map(|graph| one_pass(&graph))
}

fn scaled_minimum(slope: f64, fill: f64, output: SampleType) -> Result<Program> {
    let edges = Edges { border: Border::Constant, fill, nan: NanRule::Omit };
    let stage = Stage { edges, ..Stage::rank(Footprint::cuboid([3; 3])?, Rank::Min) };
    let scale = Some(Scale { slope, intercept: 1000.0 });
    let inputs = [GraphInput { scale, ..input(I16, [9; 3]) }];
    Ok(one_pass(&Graph::compile(&[stage], &inputs, output, scale.filter(|_| output == I16))?))
}

#[test]
fn a_fill_must_be_a_stored_value_unless_the_output_is_real() {
    assert!(scaled_minimum(f64::from(0.1f32), 1000.3, I16).is_ok());
    assert!(scaled_minimum(1000.0, 9.0, I16).is_err_and(|it| it.kind() == ErrorKind::Usage));
    assert!(scaled_minimum(1000.0, 9.0, F32).is_ok());
}

#[test]
fn ranks_are_taken_before_a_scale_rounds_anything() {
    let program = scaled_minimum(0.25, 0.0, F32).unwrap();
    let types: Vec<_> = program.steps.iter().map(|step| (step.input, step.output)).collect();
    assert_eq!(types, [(I16, I16), (I16, F32)]);
}

#[test]
fn a_subtraction_takes_unlike_inputs_and_converts_to_the_output() {
    let stage = Stage::over(Footprint::cuboid([3; 3]).unwrap(), |builder, input, window| {
        let mean = builder.mean(input, window)?;
        Ok(builder.subtract(input, mean))
    });
    let program = one_pass(&Graph::compile(&[stage], &[input(U16, [9; 3])], I8, None).unwrap());
    let steps: Vec<_> =
        program.steps.iter().map(|step| (&step.inputs[..], step.input, step.output)).collect();
    assert_eq!(steps, [(&[0][..], U16, F32), (&[0, 1], U16, I8)]);
}

/// A Gaussian of u16 voxels, `count` times.
pub fn repeated_gaussian(count: usize, extent: Extent) -> Program {
    let filter = format!("gaussian --sigma 1 --repeat {count}").parse().unwrap();
    program(&filter, &[input(U16, extent)], None).unwrap().fitted()
}

#[test]
fn repeated_steps_share_a_kernel() {
    // The first reads integers, and the last writes them.
    assert_eq!(repeated_gaussian(6, [64; 3]).originals(), [0, 1, 1, 1, 1, 5]);
}
