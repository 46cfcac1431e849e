//! Seeded random expressions over several inputs of all types, some of them one voxel long.

use fastrand::Rng;

use super::cases::{Case, Family, pick, samples};
use crate::{
    backend::{
        cpu::{CpuBackend, InstructionSet},
        tests::reference,
    },
    graph::{
        expression::{Expression, Term},
        operation::Operation::{self, *},
        step::{Step, Value},
        tests::{input, one_pass},
        whole::{Graph, Node},
    },
    stream::tests::memory::{Trial, thread_pool},
    volume::{
        Extent, Number,
        SampleType::{self, F32, F64, I8, U8, U16},
        voxel_count,
    },
};

/// The operations, grouped by the number of their further arguments.
const OPERATIONS: [&[Operation]; 3] = [
    &[Negate, Abs, Sqrt, Exp, Log, IsNan, Not],
    &[
        Add,
        Subtract,
        Multiply,
        Divide,
        Power,
        Min,
        Max,
        Less,
        LessOrEqual,
        Equal,
        NotEqual,
        And,
        Or,
    ],
    &[MultiplyAdd, Where],
];

/// An expression that reads `first`, and perhaps any other value so far.
fn expression(rng: &mut Rng, graph: &Graph, first: Expression, depth: usize) -> Expression {
    if depth == 0 {
        return first;
    }
    let (count, first) = (pick(rng, &[0, 1, 1, 1, 2]), expression(rng, graph, first, depth - 1));
    let operation = pick(rng, OPERATIONS[count]);
    let draw = |_| {
        let leaf = match rng.u8(..8) {
            0 => Term::Index(rng.usize(..3)).into(),
            1 => pick(rng, &[0.0, 0.5, -2.0, 1e30, f64::NAN]).into(),
            2 => Term::Number(Number::Integer(pick(rng, &[1, 100, i64::MAX.into()]))).into(),
            _ => graph.voxel(rng.usize(..graph.nodes.len())),
        };
        let depth = rng.usize(..depth);
        expression(rng, graph, leaf, depth)
    };
    let others: Vec<_> = (0..count).map(draw).collect();
    match operation.is_comparison() {
        true => first.compare(operation, &others[0]),
        false => first.apply(operation, others),
    }
}

/// One to four pointwise steps, and the samples of each input.
fn graph(seed: u64) -> (Graph, Vec<Vec<u64>>) {
    let (rng, mut graph, mut inputs) = (&mut Rng::with_seed(seed), Graph::default(), Vec::new());
    let extent: Extent = pick(rng, &[[13, 5, 7], [1031, 2, 2], [3, 131, 2], [19, 11, 1]]);
    // Any wide input makes the arithmetic wide, so half of the cases have none.
    let types: &[_] =
        if seed.is_multiple_of(2) { &SampleType::ALL } else { &[F32, F32, U8, I8, U16] };
    for number in 0..rng.usize(1..=4) {
        let own = extent.map(|length| if number > 0 && rng.u8(..4) == 0 { 1 } else { length });
        let sample = pick(rng, types);
        graph.add(Node::Input, input(sample, own).shape);
        inputs.push(samples(rng, sample, voxel_count(own), false));
    }
    let mut last: Value = 0;
    for to_come in (0..rng.usize(1..=4)).rev() {
        let depth = rng.usize(1..=3);
        let terms = expression(rng, &graph, graph.voxel(last), depth);
        let step = graph.pointwise(terms, last, pick(rng, &[F32, F32, F32, F64]));
        let converts = to_come == 0 && rng.bool();
        let output = if converts { pick(rng, &SampleType::ALL) } else { step.output };
        last = graph.add_step(Step { output, ..step });
    }
    graph.result = last;
    (graph, inputs)
}

pub fn case(seed: u64) -> Case {
    let (graph, inputs) = graph(seed);
    let read = graph.cone(graph.result, |_| false).reads;
    let inputs = read.into_iter().map(|value| inputs[value].clone()).collect();
    let (extent, program) = (graph.shapes[0].extent, one_pass(&graph));
    Case { family: Family::Expression, seed, extent, inputs, program }
}

/// The raw samples of a graph's result, from one step after another.
fn step_by_step(graph: &Graph, mut values: Vec<Vec<u64>>) -> Vec<u64> {
    for step in (0..graph.nodes.len()).filter_map(|value| graph.step(value)) {
        let inputs = step.inputs.iter().map(|&it| (graph.shapes[it].extent, &values[it][..]));
        let answers = reference::run(step, &Vec::from_iter(inputs));
        values.push(answers.iter().map(|answer| answer.raw).collect());
    }
    values.swap_remove(graph.result)
}

fn on_cpu(trial: &Trial) -> Vec<u64> {
    let pool = thread_pool(1);
    let backend = CpuBackend::variants(trial.program, &pool, InstructionSet::best()).next();
    trial.run(&backend.unwrap()).unwrap().0
}

#[test]
fn fused_steps_give_the_very_voxels_of_separate_ones() {
    let mut fused = 0;
    for seed in 0..300 {
        let ((graph, inputs), case) = (graph(seed), case(seed));
        fused += graph.nodes.len() - inputs.len() - case.program.steps.len();
        let output = on_cpu(&Trial::new(&case.program, &case.inputs));
        assert!(output == step_by_step(&graph, inputs), "{case}");
    }
    assert!(fused > 100, "only {fused} steps were fused");
}

#[test]
fn a_plane_keeps_its_own_indices_when_it_serves_a_volume() {
    let mut graph = Graph::default();
    let [volume, plane] =
        [3, 1].map(|depth| graph.add(Node::Input, input(U8, [1, 1, depth]).shape));
    let shifted = graph.pointwise(graph.voxel(plane) + Term::Index(2), plane, F32);
    let shifted = graph.add_step(shifted);
    let sum = graph.pointwise(graph.voxel(volume) + graph.voxel(shifted), volume, F32);
    graph.result = graph.add_step(Step { output: U8, ..sum });
    let (program, inputs) = (one_pass(&graph), [vec![10, 20, 30], vec![5]]);
    let trial = Trial { slab_depth: Some(2), ..Trial::new(&program, &inputs) };
    assert_eq!(on_cpu(&trial), [15, 25, 35]);
}
