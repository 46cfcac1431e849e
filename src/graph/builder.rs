//! The builder through which a stage lowers itself to steps.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    adaptive::AdaptiveMean,
    border::Border,
    chords::Chords,
    correlation::{Correlation, rounded_rows},
    expression::{Expression, Term},
    footprint::Footprint,
    global::GlobalOp,
    level::Level,
    measurement::{Measurement, Purpose},
    objects::ObjectOp,
    operation::Operation,
    stage::{Edges, Even, NanRule, Rank},
    step::{OutlierTest, Selection, Stencil, Step, Value, Work},
    weights::Weights,
    whole::{Graph, Node, Shape},
};
use crate::{
    error::{Error, Result},
    message::{JobOption, Message, message, parameter, parameter_set_to, usage},
    volume::{Extent, Number, SampleType, Scale},
};

pub const UNSCALED: Scale = Scale { slope: 1.0, intercept: 0.0 };

/// The graph so far. Each method appends steps and returns their result, unrounded.
pub struct Builder {
    /// The border and the NaN rule of the stage that is being lowered.
    pub edges: Edges,
    /// The mask of that stage. Windows leave out the voxels where it is 0.
    pub mask: Option<Value>,
    /// The scale that turns the values which steps see into real-world ones.
    pub scale: Scale,
    /// The type in which the chain ends, unless a later stage makes a mask of the values.
    pub output: Option<SampleType>,
    /// The values that have a name. `v` is the stage's input.
    pub named: BTreeMap<String, Value>,
    pub graph: Graph,
    pub(super) stage: (usize, &'static str),
    /// How far the result of the next window reaches past its input.
    pub growth: [isize; 3],
}

impl Builder {
    pub fn sample(&self, value: Value) -> SampleType {
        self.graph.shapes[value].sample
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.graph.shapes[value]
    }

    pub fn voxel(&self, value: Value) -> Expression {
        self.graph.voxel(value)
    }

    /// One of the sorted voxels of each window.
    pub fn rank(&mut self, input: Value, footprint: &Footprint, rank: Rank) -> Result<Value> {
        let centre = footprint.centre();
        if !matches!(rank, Rank::Min | Rank::Max) || footprint.cells().all(|cell| cell != centre) {
            return self.select(input, footprint, rank, None);
        }
        // Copies of the one slice of an image change no extreme.
        let footprint = &match self.edges.border {
            Border::Constant | Border::Shrink => footprint.clone(),
            _ => footprint.flattened_to(self.shape(input).extent),
        };
        let (size, centre) = (footprint.size(), footprint.centre());
        let greatest = (rank == Rank::Max) != (self.scale.slope < 0.0);
        let work = Work::Extreme { stencil: uniform(footprint, |_| 1.0, true), greatest };
        self.windowed(input, work, size, centre)
    }

    /// Like `rank`, but if a test is given, only the voxels that are outliers are replaced.
    pub fn select(
        &mut self,
        input: Value,
        footprint: &Footprint,
        rank: Rank,
        outliers: Option<OutlierTest>,
    ) -> Result<Value> {
        let from_top = self.scale.slope < 0.0;
        let selection = Selection { footprint: footprint.clone(), rank, from_top, outliers };
        self.windowed(input, Work::Select(selection), footprint.size(), footprint.centre())
    }

    /// If NaN is to be propagated, makes `result` NaN wherever the window holds a NaN in `input`.
    pub fn spread_nan(&mut self, result: Value, input: Value, window: &Footprint) -> Result<Value> {
        if self.edges.nan == NanRule::Omit || !self.sample(input).is_float() {
            return Ok(result);
        }
        // A minimum is NaN wherever its window holds one.
        let least = self.rank(input, window, Rank::Min)?;
        Ok(self.with_nan_of(result, least))
    }

    fn with_nan_of(&mut self, result: Value, other: Value) -> Value {
        let is_nan = self.voxel(other).map(Operation::IsNan);
        self.calculate(is_nan.choose(f64::NAN, self.voxel(result)))
    }

    /// The most frequent valid value of each window.
    pub fn mode(&mut self, input: Value, footprint: &Footprint) -> Result<Value> {
        self.windowed(input, Work::Mode(footprint.clone()), footprint.size(), footprint.centre())
    }

    /// The average of the valid voxels of each window.
    pub fn mean(&mut self, input: Value, footprint: &Footprint) -> Result<Value> {
        // Powers of two keep sums of integers exact, and sums of huge floats finite.
        let stencil = uniform(footprint, |count| 1.0 / count.next_power_of_two() as f64, false);
        let work = Work::Sum { stencil, average: true };
        self.windowed(input, work, footprint.size(), footprint.centre())
    }

    /// The weighted average of the valid voxels. The weights of each axis sum to one.
    pub fn weighted_mean(&mut self, mut input: Value, rows: &[Vec<f64>; 3]) -> Result<Value> {
        // Among NaNs a window's only valid voxel may lie in a corner, whose weight underflows f32.
        const LEAST_F32_WEIGHT: f64 = 1e-25;
        if self.sample(input) == SampleType::F32
            && self.edges.nan == NanRule::Omit
            && rows.iter().map(|row| row[0]).product::<f64>() < LEAST_F32_WEIGHT
        {
            input = self.convert(input, SampleType::F64);
        }
        let [x, y, z] = rounded_rows(rows, self.sample(input))?;
        // Halved weights keep sums finite. The division by the sum of the weights undoes that.
        let stencil = Stencil::Separable([x, y, z.iter().map(|it| it / 2.0).collect()]);
        let size = rows.each_ref().map(Vec::len);
        self.windowed(input, Work::Sum { stencil, average: true }, size, size.map(|it| it / 2))
    }

    /// A mean whose weights come from the data. `noise` has one entry for all channels, or one for
    /// each. Where an entry is `None`, the noise is estimated.
    pub fn adaptive_mean(
        &mut self,
        input: Value,
        mean: &AdaptiveMean,
        noise: &[Option<f64>],
    ) -> Result<Value> {
        let purpose = Purpose::Noise { has_strength: mean.strength.is_some() };
        let asked = noise.iter().map(|noise| [noise.map(Level::Number), None]).collect();
        let (noise, measurement) = match self.measure(input, purpose, asked)[0].terms[0] {
            Term::Measured(measurement, _) => (f64::NAN, Some(measurement)),
            _ => (noise[0].expect("it is given"), None),
        };
        let work = Work::Adaptive(AdaptiveMean { noise: vec![noise], measurement, ..mean.clone() });
        let (size, centre) = (mean.size(), mean.size().map(|width| width / 2));
        if self.edges.nan != NanRule::Propagate || !self.sample(input).is_float() {
            return self.windowed(input, work, size, centre);
        }
        // The window may be wider than a footprint, so this cannot use `spread_nan`.
        let stencil = Stencil::Separable(size.map(|width| vec![1.0; width]));
        let least =
            self.windowed(input, Work::Extreme { stencil, greatest: false }, size, centre)?;
        self.edges.nan = NanRule::Omit;
        let result = self.windowed(input, work, size, centre)?;
        Ok(self.with_nan_of(result, least))
    }

    pub fn correlate(&mut self, input: Value, weights: &Weights) -> Result<Value> {
        self.sum(input, &Correlation::new(weights, self.sample(input))?)
    }

    pub fn correlate_rows(&mut self, input: Value, rows: &[Vec<f64>; 3]) -> Result<Value> {
        self.sum(input, &Correlation::of_rows(rows, self.sample(input))?)
    }

    /// The weighted sum of each window, from which no voxel can be left out.
    pub fn sum(
        &mut self,
        input: Value,
        Correlation { stencil, size, centre, has_small_tiles }: &Correlation,
    ) -> Result<Value> {
        if self.mask.is_some() || self.edges.border == Border::Shrink {
            let option = match self.mask {
                Some(_) => Message::from(JobOption::Mask),
                None => parameter_set_to("border", "shrink").into(),
            };
            let refusal = format!("{} cannot renormalise its kernel, so it refuses ", self.stage.1);
            return Err(usage!(refusal, option, "; mean and a plain gaussian accept it"));
        }
        let work = Work::Sum { stencil: stencil.clone(), average: false };
        let (sum, extent) = (self.windowed(input, work, *size, *centre)?, self.shape(input).extent);
        if let (Node::Step(step), true) = (&mut self.graph.nodes[sum], has_small_tiles) {
            step.lay_tiles(extent, true);
        }
        Ok(sum)
    }

    /// Computes an expression as a float, or as u8 if it gives a truth value. The mask is ignored.
    pub fn calculate(&mut self, expression: Expression) -> Value {
        let by_size = |value: &Value| self.graph.shapes[*value].extent;
        let like = expression.values().into_iter().max_by_key(by_size).expect("it reads a value");
        self.graph.add_step(self.graph.pointwise(expression, like, SampleType::F32))
    }

    /// Like `calculate`, for a value of an iteration that the next convolutions start from.
    pub fn iterate(&mut self, expression: Expression) -> Value {
        let value = self.calculate(expression);
        self.graph.iterates.insert(value);
        value
    }

    /// Like `calculate`, but on the grid of `like`, and precisely enough for the chain's output
    /// type.
    pub fn calculate_output(&mut self, expression: Expression, like: Value) -> Value {
        let output = self.output.filter(|_| !expression.gives_truth());
        let float = output.map_or(SampleType::F32, SampleType::working_float);
        self.graph.add_step(self.graph.pointwise(expression, like, float))
    }

    /// An expression that gives whole numbers from 0 to 255, as u8 on the grid of `like`.
    pub fn calculate_byte(&mut self, expression: Expression, like: Value) -> Value {
        let step = self.graph.pointwise(expression, like, SampleType::F32);
        self.graph.add_step(Step { output: SampleType::U8, ..step })
    }

    /// The float that holds the voxels of `value`, and all those of the chain's output.
    pub fn output_float(&self, value: Value) -> SampleType {
        let is_wide = self.output.is_some_and(|it| it.working_float() == SampleType::F64);
        if is_wide { SampleType::F64 } else { self.sample(value).working_float() }
    }

    /// `first - second`, as a float, so that it saturates only at the end of the chain.
    pub fn subtract(&mut self, first: Value, second: Value) -> Value {
        self.calculate(self.voxel(first) - self.voxel(second))
    }

    /// `first / second`, as a float. A division by 0 gives 0.
    pub fn divide(&mut self, first: Value, second: Value) -> Value {
        self.calculate(self.voxel(first) / self.voxel(second))
    }

    /// Measures the levels of `input` inside the mask, and returns the three numbers that `purpose`
    /// derives from them. Levels that are plain numbers need no measurement.
    pub fn measure(
        &mut self,
        input: Value,
        purpose: Purpose,
        asked: Vec<[Option<Level>; 2]>,
    ) -> [Expression; 3] {
        self.measure_derived(input, input, purpose, asked)
    }

    /// Like `measure`, for a value `of` that only the measurement needs. It comes from `input`.
    pub fn measure_derived(
        &mut self,
        of: Value,
        input: Value,
        purpose: Purpose,
        asked: Vec<[Option<Level>; 2]>,
    ) -> [Expression; 3] {
        let (stage, is_masked, sample) = (self.stage, self.mask.is_some(), self.sample(of));
        let measurement = Measurement { stage, purpose, asked, of, input, is_masked, sample };
        if let Some(levels) = measurement.given(0).filter(|_| measurement.asked.len() == 1) {
            return measurement.numbers(levels).map(Expression::from);
        }
        let of = self.graph.measurable(of, self.mask);
        self.graph.measurements.push(Measurement { of, ..measurement });
        [0, 1, 2].map(|part| Term::Measured(self.graph.measurements.len() - 1, part).into())
    }

    /// Whether the voxels of `input` lie inside the mask, and strictly between the levels that are
    /// asked.
    pub fn between(&mut self, input: Value, asked: Vec<[Option<Level>; 2]>) -> Expression {
        let has = [0, 1].map(|side| asked[0][side].is_some());
        let checked = self.refusing_nan(input);
        let voxel = self.voxel(checked);
        let mut tests = Vec::from_iter(self.mask.map(|mask| self.voxel(mask)));
        if has != [false; 2] {
            let [low, high, _] = self.measure(input, Purpose::Threshold, asked);
            tests.extend(has[0].then(|| low.apply(Operation::Less, [voxel.clone()])));
            tests.extend(has[1].then(|| voxel.apply(Operation::Less, [high])));
        }
        tests.into_iter().reduce(|all, test| all & test).unwrap_or(1.0.into())
    }

    /// If the stage refuses NaN, adds a step that looks for one inside the mask. The result equals
    /// `input`.
    pub fn refusing_nan(&mut self, input: Value) -> Value {
        if self.edges.nan != NanRule::Error || !self.sample(input).is_float() {
            return input;
        }
        self.edges.nan = NanRule::Propagate;
        let inside = self.inside_mask(input, 0.0);
        let checked = self.graph.add_step(Step { nan: NanRule::Error, ..self.copy(inside) });
        self.inside_mask(checked, self.voxel(input))
    }

    /// `input` inside the mask and `outside` elsewhere, as a float. With no mask it is `input`.
    pub fn inside_mask(&mut self, input: Value, outside: impl Into<Expression>) -> Value {
        let Some(mask) = self.mask else { return input };
        self.calculate(self.voxel(mask).choose(self.voxel(input), outside))
    }

    /// The first voxel of each whole block of `stride`.
    pub fn subsample(&mut self, input: Value, stride: Extent) -> Value {
        self.graph.add_step(Step { stride, ..self.copy(input) })
    }

    pub fn convert(&mut self, input: Value, output: SampleType) -> Value {
        if self.sample(input) == output {
            return input;
        }
        let float = if output.is_float() { output } else { SampleType::F32 };
        let step = self.graph.pointwise(self.voxel(input), input, float);
        self.graph.add_step(Step { output, ..step })
    }

    /// The real-world values of stored ones, computed in `float`.
    pub(super) fn scaled(&mut self, input: Value, scale: Scale, float: SampleType) -> Value {
        let real = self.voxel(input).multiply_add(scale.slope, scale.intercept);
        self.graph.add_step(self.graph.pointwise(real, input, float))
    }

    /// The result of an operation that is a pass of its own.
    pub fn global(&mut self, op: impl GlobalOp + 'static, input: Value, shape: Shape) -> Value {
        self.graph.add(Node::Global(Arc::new(op), [input]), shape)
    }

    /// The result of an operation on objects, in the type `sample`.
    pub fn objects(&mut self, op: ObjectOp, inputs: Vec<Value>, sample: SampleType) -> Value {
        self.graph.add_objects(op, inputs, sample)
    }

    /// Like `objects`, for an operation that knows how many objects the stage's result holds.
    pub fn counted(&mut self, op: ObjectOp, inputs: Vec<Value>, sample: SampleType) -> Value {
        let result = self.objects(op, inputs, sample);
        *self.graph.counted.insert(result)
    }

    /// A step that copies `input`.
    fn copy(&self, input: Value) -> Step {
        let step = self.graph.pointwise(self.voxel(input), input, SampleType::F32);
        Step { output: step.input, ..step }
    }

    fn windowed(
        &mut self,
        input: Value,
        work: Work,
        size: Extent,
        centre: Extent,
    ) -> Result<Value> {
        let (Edges { border, fill, nan }, growth) = (self.edges, std::mem::take(&mut self.growth));
        let mut step = Step { work, size, centre, growth, border, nan, ..self.copy(input) };
        step.inputs.extend(self.mask);
        if border == Border::Constant {
            step.fill =
                self.stored_fill(fill, step.input, matches!(step.work, Work::Sum { .. }))?;
        }
        let (may_omit, float) = (step.may_omit(), step.input.working_float());
        match &mut step.work {
            Work::Sum { average, .. } => {
                step.output = float;
                if !*average && nan == NanRule::Omit {
                    step.nan = NanRule::Propagate;
                }
            }
            Work::Adaptive(_) => step.output = float,
            Work::Select(selection) if selection.averages_middle() => {
                if !may_omit && selection.footprint.count() % 2 == 1 {
                    selection.rank = Rank::Median(Even::Upper);
                } else {
                    step.output = float;
                }
            }
            _ => {}
        }
        // Only a NaN in the stage's input is an error, and this step has looked for those.
        if nan == NanRule::Error {
            self.edges.nan = NanRule::Propagate;
        }
        Ok(self.graph.add_step(step))
    }

    pub(super) fn stored_fill(
        &self,
        fill: f64,
        sample: SampleType,
        is_summed: bool,
    ) -> Result<Number> {
        // Scales are stored as f32, so a real-world value maps back to an integer only nearly.
        const SCALE_ROUNDING: f64 = 1e-6;
        let is_scaled = self.scale != UNSCALED;
        let stored =
            if is_scaled { (fill - self.scale.intercept) / self.scale.slope } else { fill };
        let holder = if is_scaled && is_summed { sample.working_float() } else { sample };
        let (raw, clipped) = holder.encode(Number::Float(stored));
        let held = holder.decode(raw);
        let magnitude = (fill.abs() + self.scale.intercept.abs()) / self.scale.slope.abs();
        let slack = if is_scaled { SCALE_ROUNDING * magnitude } else { 0.0 };
        if clipped || (!holder.is_float() && (held.to_f64() - stored).abs() > slack) {
            let nearest = held.to_f64() * self.scale.slope + self.scale.intercept;
            let scale = if is_scaled { " under the file's scale" } else { "" };
            let mut refusal = message!("{sample} cannot hold the fill {fill}{scale}; use another ");
            refusal.push(message!(parameter("fill"), ", such as {nearest}"));
            if is_scaled {
                refusal.push(message!(", or ", JobOption::Type.set_to("f32")));
            }
            return Err(Error::usage(refusal));
        }
        Ok(held)
    }
}

/// Equal weights over a window; `weight` gives them from the number of cells in one pass.
fn uniform(footprint: &Footprint, weight: impl Fn(usize) -> f64, may_overlap: bool) -> Stencil {
    if footprint.is_cuboid() {
        return Stencil::Separable(footprint.size().map(|width| vec![weight(width); width]));
    }
    let weight = weight(footprint.count());
    let chords = Chords::new(footprint, weight, may_overlap);
    match chords.filter(|chords| chords.operations() < footprint.count()) {
        Some(chords) => Stencil::Chords(chords),
        None => Stencil::Dense(Weights::uniform(footprint, weight)),
    }
}
