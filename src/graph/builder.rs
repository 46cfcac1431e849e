//! The builder through which a stage lowers itself to steps.

use super::{
    adaptive::AdaptiveMean,
    border::Border,
    chords::Chords,
    footprint::Footprint,
    formula::{Calculation, Formula, Levels},
    level::Level,
    stage::{Edges, Even, NanRule, Rank, Scaling, Stage},
    step::{OutlierTest, Selection, Stencil, Step, Value, Work},
    weights::Weights,
};
use crate::{
    error::{Error, Result},
    volume::{Extent, Number, SampleType, Scale},
};

pub const UNSCALED: Scale = Scale { slope: 1.0, intercept: 0.0 };

/// The steps so far. Each method appends steps and returns their result, unrounded.
pub struct Builder {
    /// Those of the stage that is being lowered.
    pub edges: Edges,
    /// Whether the windows from here on leave out the voxels outside the mask.
    pub masked: bool,
    /// From the values that steps see to real-world ones.
    pub scale: Scale,
    /// The type in which the chain ends, unless a later stage makes a mask of the values.
    pub output: Option<SampleType>,
    stage: (usize, &'static str),
    input: SampleType,
    steps: Vec<Step>,
}

impl Builder {
    pub(super) fn new(input: SampleType, scale: Scale, masked: bool) -> Self {
        let (edges, stage) = (Edges::default(), (0, ""));
        Self { edges, masked, scale, output: None, stage, input, steps: Vec::new() }
    }

    pub(super) fn resumed(input: SampleType, steps: Vec<Step>) -> Self {
        Self { steps, ..Self::new(input, UNSCALED, true) }
    }

    pub fn sample(&self, value: Value) -> SampleType {
        value.checked_sub(1).map_or(self.input, |index| self.steps[index].output)
    }

    /// One of the sorted voxels of each window.
    pub fn rank(&mut self, input: Value, footprint: &Footprint, rank: Rank) -> Result<Value> {
        let (size, centre) = (footprint.size(), footprint.centre());
        if !matches!(rank, Rank::Min | Rank::Max) || footprint.cells().all(|cell| cell != centre) {
            return self.select(input, footprint, rank, None);
        }
        let greatest = (rank == Rank::Max) != (self.scale.slope < 0.0);
        let work = Work::Extreme { stencil: uniform(footprint, |_| 1.0, true), greatest };
        self.windowed(input, work, size, centre)
    }

    /// As `rank`, but with a test only the voxels that are outliers take the answer.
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

    /// The minimum, and then the maximum over the mirrored window.
    pub fn opening(&mut self, input: Value, footprint: &Footprint) -> Result<Value> {
        let eroded = self.rank(input, footprint, Rank::Min)?;
        self.rank(eroded, &footprint.mirrored(), Rank::Max)
    }

    /// The steps of an opening, in the other order.
    pub fn closing(&mut self, input: Value, footprint: &Footprint) -> Result<Value> {
        let dilated = self.rank(input, &footprint.mirrored(), Rank::Max)?;
        self.rank(dilated, footprint, Rank::Min)
    }

    /// The closing of a volume around which all is empty, also outside the mask. The dilation
    /// reaches past the faces, so that the erosion can take it back.
    pub fn closing_in_empty_space(&mut self, input: Value, footprint: &Footprint) -> Result<Value> {
        let masked = std::mem::take(&mut self.masked);
        (self.edges.border, self.edges.fill) = (Border::Constant, 0.0);
        let inside = if masked { self.inside_mask(input, 0.0) } else { input };
        let closed = self.closing(inside, footprint)?;
        let reach = footprint.reach().map(|reach| reach as isize);
        self.steps[closed - 2].growth = reach;
        self.steps[closed - 1].growth = reach.map(|reach| -reach);
        self.masked = masked;
        if !masked {
            return Ok(closed);
        }
        let inside = self.inside_mask(closed, f64::NAN);
        Ok(self.calculate(Formula::Otherwise, &[inside, input]))
    }

    /// `result`, but NaN wherever the window holds one in `input`, if NaN is to be propagated.
    pub fn spread_nan(&mut self, result: Value, input: Value, window: &Footprint) -> Result<Value> {
        if self.edges.nan == NanRule::Omit || !self.sample(input).is_float() {
            return Ok(result);
        }
        // A minimum is NaN wherever its window holds one.
        let least = self.rank(input, window, Rank::Min)?;
        Ok(self.calculate(Formula::Propagate, &[result, least]))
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
        let [x, y, z] = rows.each_ref().map(|row| rounded(row, self.sample(input)));
        // The division by the sum of weights undoes the halving, which keeps sums finite.
        let stencil = Stencil::Separable([x?, y?, z?.iter().map(|it| it / 2.0).collect()]);
        let size = rows.each_ref().map(Vec::len);
        self.windowed(input, Work::Sum { stencil, average: true }, size, size.map(|it| it / 2))
    }

    /// The mean whose weights come from the data. With no `noise`, that is estimated before the
    /// run.
    pub fn adaptive_mean(
        &mut self,
        input: Value,
        mean: &AdaptiveMean,
        noise: Option<f64>,
    ) -> Result<Value> {
        let (size, estimated_for) = (mean.size(), noise.is_none().then_some(self.stage));
        let (centre, noise) = (size.map(|width| width / 2), vec![noise.unwrap_or(f64::NAN)]);
        let propagates = self.edges.nan == NanRule::Propagate && self.sample(input).is_float();
        let work = Work::Adaptive(AdaptiveMean { noise, estimated_for, ..mean.clone() });
        let result = self.windowed(input, work, size, centre)?;
        if !propagates {
            return Ok(result);
        }
        // The window may be wider than a footprint, so this cannot use `spread_nan`.
        self.steps[result - 1].nan = NanRule::Omit;
        let stencil = Stencil::Separable(size.map(|width| vec![1.0; width]));
        let least =
            self.windowed(input, Work::Extreme { stencil, greatest: false }, size, centre)?;
        Ok(self.calculate(Formula::Propagate, &[result, least]))
    }

    /// The weighted sum of each window, from which no voxel can be left out.
    pub fn correlate(&mut self, input: Value, weights: &Weights) -> Result<Value> {
        let float = self.sample(input).working_float();
        // A few roundings of the working type: an outer product that was stored in it still counts.
        let tolerance = if float == SampleType::F32 { 5e-7 } else { 1e-14 };
        let dense = Weights { values: rounded(&weights.values, float)?, ..*weights };
        let stencil = match weights.factors(tolerance).map(|it| it.map(|row| rounded(&row, float)))
        {
            Some([x, y, z]) => Stencil::Separable([x?, y?, z?]),
            None => Stencil::Dense(dense),
        };
        self.sum(input, stencil, weights.size, weights.centre)
    }

    /// As `correlate`, for the outer product of three centred rows, whose zeros are taps too.
    pub fn correlate_rows(&mut self, input: Value, rows: &[Vec<f64>; 3]) -> Result<Value> {
        let [x, y, z] = rows.each_ref().map(|row| rounded(row, self.sample(input)));
        let size = rows.each_ref().map(Vec::len);
        let mut rows = [x?, y?, z?];
        rows.iter_mut().flatten().filter(|weight| **weight == 0.0).for_each(|zero| *zero = -0.0);
        self.sum(input, Stencil::Separable(rows), size, size.map(|it| it / 2))
    }

    fn sum(
        &mut self,
        input: Value,
        stencil: Stencil,
        size: Extent,
        centre: Extent,
    ) -> Result<Value> {
        if self.masked || self.edges.border == Border::Shrink {
            let option = if self.masked { "--mask" } else { "--border shrink" };
            return Err(Error::Usage(format!(
                "{} cannot renormalise its kernel, so it refuses {option}; mean and a plain gaussian accept it",
                self.stage.1
            )));
        }
        self.windowed(input, Work::Sum { stencil, average: false }, size, centre)
    }

    /// `first - second`, as a float, so that it saturates only at the end of the chain.
    pub fn subtract(&mut self, first: Value, second: Value) -> Value {
        let inputs = self.alike(&[first, second]);
        let output = self.sample(inputs[0]).working_float();
        self.push(Step { inputs: inputs.clone(), output, ..self.pointwise(inputs[0]) })
    }

    /// A formula of one or two values, as a float. The mask plays no part.
    pub fn calculate(&mut self, formula: Formula, inputs: &[Value]) -> Value {
        let inputs = self.alike(inputs);
        let (work, output) = (
            Work::Formula(Calculation { formula, levels: None }),
            self.sample(inputs[0]).working_float(),
        );
        self.push(Step { work, inputs: inputs.clone(), output, ..self.pointwise(inputs[0]) })
    }

    /// As `calculate`, with levels of the first value. All but `Rescale` give 0 outside the mask.
    pub fn compare(
        &mut self,
        formula: Formula,
        inputs: &[Value],
        asked: [Option<Level>; 2],
    ) -> Value {
        let is_label = !matches!(formula, Formula::Rescale(_));
        // A level is compared in the voxels' own precision, whatever the result is computed in.
        let is_f32 = is_label && self.sample(inputs[0]) == SampleType::F32;
        let held = |level: f64| if is_f32 { f64::from(level as f32) } else { level };
        let found = vec![asked.map(|level| level.and_then(Level::given).map_or(f64::NAN, held))];
        let levels = Levels { asked, of: inputs[0], masked: self.masked, stage: self.stage, found };
        let fits_u8 = match formula {
            Formula::Threshold(value) => f64::from(value as u8) == value,
            _ => is_label,
        };
        // f32 does not hold every value of a wide output.
        let is_wide =
            !fits_u8 && self.output.is_some_and(|it| it.working_float() == SampleType::F64);
        let is_narrow = self.sample(inputs[0]).working_float() == SampleType::F32;
        let first =
            if is_wide && is_narrow { self.convert(inputs[0], SampleType::F64) } else { inputs[0] };
        let result = self.calculate(formula, &[&[first], &inputs[1..]].concat());
        let step = &mut self.steps[result - 1];
        step.work = Work::Formula(Calculation { formula, levels: Some(levels) });
        (step.masked, step.nan) = (self.masked && is_label, self.edges.nan);
        if fits_u8 {
            step.output = SampleType::U8;
        }
        result
    }

    /// `input` as a float, with `outside` outside the mask.
    pub fn inside_mask(&mut self, input: Value, outside: f64) -> Value {
        let result = self.calculate(Formula::Inside(outside), &[input]);
        self.steps[result - 1].masked = true;
        result
    }

    /// The values in one type: their own, or else a float that holds them all.
    fn alike(&mut self, values: &[Value]) -> Vec<Value> {
        let samples: Vec<_> = values.iter().map(|&value| self.sample(value)).collect();
        let common = match samples.iter().all(|sample| *sample == samples[0]) {
            true => samples[0],
            false if samples.iter().any(|it| it.working_float() == SampleType::F64) => {
                SampleType::F64
            }
            false => SampleType::F32,
        };
        values.iter().map(|&value| self.convert(value, common)).collect()
    }

    /// The first voxel of each whole block of `stride`.
    pub fn subsample(&mut self, input: Value, stride: Extent) -> Value {
        self.push(Step { stride, ..self.pointwise(input) })
    }

    pub fn convert(&mut self, input: Value, output: SampleType) -> Value {
        if self.sample(input) == output {
            return input;
        }
        self.push(Step { output, ..self.pointwise(input) })
    }

    /// Whether `stage` gives the same voxels before the scale is applied as after.
    pub(super) fn is_exact_on_stored_values(&self, stage: &Stage) -> bool {
        let Edges { border, fill, .. } = stage.edges;
        stage.scaling == Scaling::Exact
            && (border != Border::Constant || self.stored_fill(fill, self.input, false).is_ok())
    }

    /// Turns the input into real-world values.
    pub(super) fn apply_scale(&mut self, float: SampleType) {
        let work = Work::Pointwise { scale: Some(self.scale), float };
        self.push(Step { work, output: float, ..self.pointwise(0) });
        self.scale = UNSCALED;
    }

    /// Appends the steps of `stage`, which reads the result of the last step so far.
    pub(super) fn lower(&mut self, stage: &Stage) -> Result<()> {
        (self.stage, self.edges) = ((stage.number, stage.name), stage.edges);
        let result = (stage.lower)(self, self.steps.len())?;
        assert_eq!(result, self.steps.len(), "the result of a stage is that of its last step");
        Ok(())
    }

    /// Ends the program in `output`, after `scale` in `float`. The last step converts if it can.
    pub(super) fn finish(
        mut self,
        scale: Option<Scale>,
        float: SampleType,
        output: SampleType,
    ) -> Vec<Step> {
        if let Some(last) = self.steps.last_mut() {
            match (&last.work, scale) {
                (
                    Work::Sum { .. }
                    | Work::Adaptive(_)
                    | Work::Formula(_)
                    | Work::Pointwise { .. },
                    None,
                ) => last.output = output,
                // The mean of the middle two is rounded exactly only in their own type.
                (Work::Select(_), None) if !output.is_float() => last.output = last.input,
                (Work::Pointwise { scale: None, .. }, Some(_)) => {
                    (last.work, last.output) = (Work::Pointwise { scale, float }, output);
                    return self.steps;
                }
                _ => {}
            }
        }
        let result = self.steps.len();
        if scale.is_some() {
            let work = Work::Pointwise { scale, float };
            self.push(Step { work, output, ..self.pointwise(result) });
        } else {
            self.convert(result, output);
        }
        self.steps
    }

    fn push(&mut self, step: Step) -> Value {
        self.steps.push(step);
        self.steps.len()
    }

    /// A step that copies `input`.
    fn pointwise(&self, input: Value) -> Step {
        let sample = self.sample(input);
        Step {
            work: Work::Pointwise { scale: None, float: sample.working_float() },
            inputs: vec![input],
            input: sample,
            output: sample,
            size: [1; 3],
            centre: [0; 3],
            stride: [1; 3],
            growth: [0; 3],
            border: Border::Nearest,
            fill: Number::Integer(0),
            nan: NanRule::Propagate,
            masked: false,
            tiling: None,
        }
    }

    fn windowed(
        &mut self,
        input: Value,
        work: Work,
        size: Extent,
        centre: Extent,
    ) -> Result<Value> {
        let (Edges { border, fill, nan }, masked) = (self.edges, self.masked);
        let mut step = Step { work, size, centre, border, nan, masked, ..self.pointwise(input) };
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
        Ok(self.push(step))
    }

    fn stored_fill(&self, fill: f64, sample: SampleType, is_summed: bool) -> Result<Number> {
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
            let (scale, way_out) =
                if is_scaled { (" under the file's scale", ", or --type f32") } else { ("", "") };
            let nearest = held.to_f64() * self.scale.slope + self.scale.intercept;
            return Err(Error::Usage(format!(
                "{sample} cannot hold the fill {fill}{scale}; use another --fill, such as {nearest}{way_out}"
            )));
        }
        Ok(held)
    }
}

/// `weights` in the precision of the arithmetic on `sample`.
fn rounded(weights: &[f64], sample: SampleType) -> Result<Vec<f64>> {
    let float = sample.working_float();
    let round = |&weight: &f64| match float.encode(Number::Float(weight)) {
        // Adding 0 turns a -0 into 0, which is no tap.
        (raw, false) => Ok(float.decode(raw).to_f64() + 0.0),
        _ => Err(Error::Usage(format!("the kernel is not finite in {float}: it holds {weight:e}"))),
    };
    weights.iter().map(round).collect()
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
