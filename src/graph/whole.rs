//! All that a job computes, as one graph. The program of each pass is a part of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    border::Border,
    expression::{Bits, Expression, Term},
    global::GlobalOp,
    measurement::{Measurement, Numbers},
    objects::ObjectOp,
    operation::Operation,
    program::{Program, ProgramInput},
    stage::NanRule,
    step::{Exact, Step, Value, Work},
};
use crate::volume::{Extent, Number, SampleType, Scale, voxel_count};

/// The first values of a graph are the job's inputs. Each later value depends only on values before
/// it.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub shapes: Vec<Shape>,
    pub measurements: Vec<Measurement>,
    /// The results of the stages. A long chain is cut into passes at some of these.
    pub stage_results: BTreeSet<Value>,
    /// The values of iterations. All are stored unless the iterations fit into one pass.
    pub iterates: BTreeSet<Value>,
    pub result: Value,
    /// The values that have a name.
    pub named: BTreeMap<String, Value>,
    /// The operation that knows how many objects the result holds, and the one that measures them.
    pub counted: Option<Value>,
    pub table: Option<Value>,
    /// The scale that the output file must carry.
    pub output_scale: Option<Scale>,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all nodes are steps")]
pub enum Node {
    Input,
    Step(Step),
    Global(Arc<dyn GlobalOp>, [Value; 1]),
    Objects(ObjectOp, Vec<Value>),
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub sample: SampleType,
    pub extent: Extent,
    /// Whether it differs between time points. If not, the volumes of the first time point stand
    /// for all.
    pub has_time: bool,
    /// Each voxel is a u8 of 0 or 1.
    pub is_binary: bool,
}

/// The part of a graph that one value is computed from. Both lists are in ascending order.
#[derive(Clone, Debug, Default)]
pub struct Cone {
    /// The values that steps compute.
    pub steps: Vec<Value>,
    /// The stored values that those steps read.
    pub reads: Vec<Value>,
}

impl Node {
    pub fn inputs(&self) -> &[Value] {
        match self {
            Self::Input => &[],
            Self::Step(step) => &step.inputs,
            Self::Global(_, input) => input,
            Self::Objects(_, inputs) => inputs,
        }
    }
}

impl Graph {
    pub fn add(&mut self, node: Node, shape: Shape) -> Value {
        self.nodes.push(node);
        self.shapes.push(shape);
        self.nodes.len() - 1
    }

    pub fn step(&self, value: Value) -> Option<&Step> {
        if let Node::Step(step) = &self.nodes[value] { Some(step) } else { None }
    }

    pub fn add_step(&mut self, step: Step) -> Value {
        let first = self.shapes[step.inputs[0]];
        let selects = match &step.work {
            Work::Select(_) | Work::Extreme { .. } | Work::Mode(_) => step.raw_fill() <= 1,
            _ => step.exact() == Some(Exact::Conversion),
        };
        let is_truth = step.expression().is_some_and(Expression::gives_truth);
        let shape = Shape {
            sample: step.output,
            extent: step.output_extent(first.extent),
            has_time: step.inputs.iter().any(|&input| self.shapes[input].has_time),
            is_binary: step.output == SampleType::U8 && (is_truth || selects && first.is_binary),
        };
        self.add(Node::Step(step), shape)
    }

    /// Adds an operation on objects, whose result is of the type `sample`. An input that is one
    /// image is first repeated for every slice.
    pub fn add_objects(
        &mut self,
        op: ObjectOp,
        mut inputs: Vec<Value>,
        sample: SampleType,
    ) -> Value {
        let like = inputs.iter().copied().max_by_key(|&it| voxel_count(self.shapes[it].extent));
        let like = like.expect("it has an input");
        let Shape { mut extent, is_binary, .. } = self.shapes[like];
        for input in &mut inputs {
            if self.shapes[*input].extent != extent {
                let step = self.pointwise(self.voxel(*input), like, SampleType::F32);
                *input = self.add_step(Step { output: self.shapes[*input].sample, ..step });
            }
        }
        let is_binary = match op {
            ObjectOp::Ball { growth, .. } => {
                extent = [0, 1, 2].map(|axis| extent[axis].strict_add_signed(2 * growth[axis]));
                is_binary
            }
            ObjectOp::Keep(grouping, _) => !grouping.has_labels,
            _ => sample == SampleType::U8,
        };
        let has_time = inputs.iter().any(|&input| self.shapes[input].has_time);
        self.add(Node::Objects(op, inputs), Shape { sample, extent, has_time, is_binary })
    }

    /// Converts a value to a u8 mask. Zero and NaN are outside.
    pub fn as_mask(&mut self, value: Value) -> Value {
        if self.shapes[value].sample == SampleType::U8 {
            return value;
        }
        let is_inside =
            Expression::from(0.0).apply(Operation::Less, [self.voxel(value).map(Operation::Abs)]);
        self.add_step(self.pointwise(is_inside, value, SampleType::F32))
    }

    pub fn voxel(&self, value: Value) -> Expression {
        Term::Voxel(value, self.shapes[value].sample, Bits::All).into()
    }

    /// Makes a step that computes an expression on the grid of `like`, in `float` or a wider float.
    /// The step gives a truth value as u8, and anything else in that float.
    pub fn pointwise(&self, expression: Expression, like: Value, float: SampleType) -> Step {
        let (extent, mut inputs) = (self.shapes[like].extent, expression.values());
        let first = inputs.iter().position(|&input| self.shapes[input].extent == extent);
        let first = first.map_or(like, |place| inputs.remove(place));
        inputs.insert(0, first);
        let float = if float == SampleType::F64 { float } else { expression.float(extent) };
        Step {
            input: self.shapes[first].sample,
            output: if expression.gives_truth() { SampleType::U8 } else { float },
            work: Work::Pointwise { expression, float },
            inputs,
            size: [1; 3],
            centre: [0; 3],
            stride: [1; 3],
            growth: [0; 3],
            border: Border::Nearest,
            fill: Number::Integer(0),
            nan: NanRule::Propagate,
            tiling: None,
        }
    }

    /// Prepares `value` for a measurement, by making it infinite outside the mask.
    pub fn measurable(&mut self, value: Value, mask: Option<Value>) -> Value {
        let Some(mask) = mask else { return value };
        let inside = self.voxel(mask).choose(self.voxel(value), f64::INFINITY);
        self.add_step(self.pointwise(inside, value, SampleType::F32))
    }

    /// Finds what gives `result` from the stored values. Inputs and the results of global
    /// operations always count as stored.
    pub fn cone(&self, result: Value, is_stored: impl Fn(Value) -> bool) -> Cone {
        let (mut open, mut cone) = (BTreeSet::from([result]), Cone::default());
        while let Some(value) = open.pop_last() {
            let step = self.step(value).filter(|_| !is_stored(value));
            open.extend(step.iter().flat_map(|step| &step.inputs));
            if step.is_some() { &mut cone.steps } else { &mut cone.reads }.push(value);
        }
        cone.steps.reverse();
        cone.reads.reverse();
        cone
    }

    /// The steps of a cone, each with the value that it gives.
    pub fn steps_of(&self, cone: &Cone) -> impl Iterator<Item = (Value, &Step)> {
        cone.steps.iter().filter_map(|&value| Some((value, self.step(value)?)))
    }

    /// The program of a cone, to plan with. Its measured numbers are NaN.
    pub fn outline(&self, cone: &Cone) -> Program {
        self.program(cone, &[], &[0])
    }

    /// The program of a cone for some volumes. `found` has the numbers of each measurement for each
    /// of the job's volumes. Those of a measurement that is not yet made are missing.
    pub fn program(&self, cone: &Cone, found: &[Vec<Numbers>], volumes: &[usize]) -> Program {
        let read = &cone.reads;
        let mut readers = BTreeMap::new();
        for input in self.steps_of(cone).flat_map(|it| &it.1.inputs) {
            *readers.entry(*input).or_insert(0) += 1;
        }
        let mut steps = BTreeMap::<Value, Step>::new();
        for (value, step) in self.steps_of(cone) {
            let mut step = with_numbers(step, found, volumes);
            for input in step.inputs.clone().into_iter().filter(|input| readers[input] == 1) {
                // Along an axis that is one voxel long, an index must stay 0.
                let keeps_indices = |first: &&Step| {
                    self.shapes[input].extent == self.shapes[value].extent
                        || !first.expression().is_some_and(Expression::has_indices)
                };
                let first = steps.get(&input).filter(keeps_indices);
                if let Some(joined) = first.and_then(|it| fused(input, it, &step)) {
                    steps.remove(&input);
                    step = joined;
                }
            }
            steps.insert(value, step);
        }
        let places: BTreeMap<Value, Value> =
            read.iter().chain(steps.keys()).copied().zip(0..).collect();
        steps.values_mut().for_each(|step| step.renumber(|value| places[&value]));
        let input = |&value: &Value| {
            let Shape { sample, extent, .. } = self.shapes[value];
            ProgramInput { sample, extent }
        };
        Program { inputs: read.iter().map(input).collect(), steps: steps.into_values().collect() }
    }

    /// The values that are repeated along an axis, such as one image that is used for every slice.
    pub fn repeated_values(&self) -> impl Iterator<Item = Value> {
        let voxels = |value: &Value| voxel_count(self.shapes[*value].extent);
        self.nodes.iter().map(Node::inputs).flat_map(move |inputs| {
            inputs.iter().filter(move |it| voxels(it) < voxels(&inputs[0])).copied()
        })
    }
}

fn with_numbers(step: &Step, found: &[Vec<Numbers>], volumes: &[usize]) -> Step {
    let numbers = |measurement: usize, part: usize| {
        let number = |volume: usize| Some(found.get(measurement)?.get(volume)?[part]);
        let mut numbers = Vec::from_iter(volumes.iter().map(|&it| number(it).unwrap_or(f64::NAN)));
        // If all volumes have the same number, one is enough. A device then builds one kernel for
        // any number of volumes.
        if numbers.iter().all(|it| it.to_bits() == numbers[0].to_bits()) {
            numbers.truncate(1);
        }
        numbers
    };
    let mut step = step.clone();
    match &mut step.work {
        Work::Adaptive(mean) => {
            mean.noise = mean.measurement.map_or(mean.noise.clone(), |it| numbers(it, 0));
        }
        Work::Pointwise { expression, .. } => {
            for term in &mut expression.terms {
                if let Term::Measured(measurement, part) = *term {
                    *term = Term::ByVolume(numbers(measurement, part));
                }
            }
        }
        _ => {}
    }
    step
}

/// Joins two pointwise steps into one, if that gives exactly the same voxels. `first` gives
/// `value`.
fn fused(value: Value, first: &Step, second: &Step) -> Option<Step> {
    const MOST_TERMS: usize = 256;
    const MOST_INPUTS: usize = 8;
    let (Work::Pointwise { expression: source, float }, Work::Pointwise { expression, float: own }) =
        (&first.work, &second.work)
    else {
        return None;
    };
    let is_plain = |step: &Step| {
        let is_long = step.input.bytes() == 8 && !step.input.is_float();
        step.stride == [1; 3] && !step.refuses_nan() && !(is_long && step.exact().is_some())
    };
    let is_unrounded = first.output == if source.gives_truth() { SampleType::U8 } else { *float };
    let are_few = source.terms.len() + expression.terms.len() <= MOST_TERMS
        && first.inputs.len() + second.inputs.len() <= MOST_INPUTS;
    if !(is_plain(first) && is_plain(second) && is_unrounded && float == own && are_few) {
        return None;
    }
    let expression = expression.with_inlined(value, source);
    let leader = if second.inputs[0] == value { first } else { second };
    let mut inputs = expression.values();
    inputs.retain(|input| *input != leader.inputs[0]);
    inputs.insert(0, leader.inputs[0]);
    let work = Work::Pointwise { expression, float: *float };
    Some(Step { work, inputs, input: leader.input, nan: NanRule::Propagate, ..second.clone() })
}
