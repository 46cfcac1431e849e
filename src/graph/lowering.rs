//! Turns each stage of a chain into the steps that engines run.

use super::{
    border::Border,
    footprint::Footprint,
    stage::{Even, NanRule, Operation, Rank, Stage, Which},
    step::{OutlierTest, Selection, Stencil, Step, Work},
    weights::{
        Weights, {self},
    },
};
use crate::{
    error::{Error, Result},
    volume::{Extent, Number, SampleType, Scale},
};

pub const UNSCALED: Scale = Scale { slope: 1.0, intercept: 0.0 };

/// Whether a window whose only valid voxel lies in a corner would weigh too little for f32.
fn underflows_beside_nans(stage: &Stage) -> bool {
    const LEAST_WEIGHT: f64 = 1e-25;
    let Operation::Gaussian { sigma, truncate } = stage.operation else { return false };
    let outermost = sigma.map(|sigma| weights::gaussian(sigma, truncate).map_or(1.0, |row| row[0]));
    stage.nan == NanRule::Omit && outermost.iter().product::<f64>() < LEAST_WEIGHT
}

/// The steps so far, and what their output holds.
pub struct Chain {
    pub steps: Vec<Step>,
    pub sample: SampleType,
    pub scale: Scale,
    pub masked: bool,
}

impl Chain {
    pub fn convert(&mut self, scale: Option<Scale>, float: SampleType, output: SampleType) {
        self.steps.push(Step { output, ..self.pointwise(Work::Pointwise { scale, float }) });
        self.sample = output;
    }

    pub fn ranks_stored_values(&self, stage: &Stage) -> bool {
        matches!(stage.operation, Operation::Rank { .. } | Operation::Outliers { .. })
            && (stage.border != Border::Constant || self.stored_fill(stage.fill, false).is_ok())
    }

    fn pointwise(&self, work: Work) -> Step {
        Step {
            work,
            input: self.sample,
            output: self.sample,
            size: [1; 3],
            centre: [0; 3],
            stride: [1; 3],
            inputs: vec![self.steps.len()],
            border: Border::Nearest,
            fill: Number::Integer(0),
            nan: NanRule::Propagate,
            masked: false,
        }
    }

    /// `last_output` is the chain's output type if this stage ends it; others do not round.
    pub fn push(&mut self, stage: &Stage, last_output: Option<SampleType>) -> Result<()> {
        if self.sample == SampleType::F32 && underflows_beside_nans(stage) {
            self.convert(None, SampleType::F32, SampleType::F64);
        }
        let (work, size, centre) = self.work(stage)?;
        let mut step = Step {
            size,
            centre,
            border: stage.border,
            nan: stage.nan,
            masked: self.masked,
            ..self.pointwise(work)
        };
        if stage.border == Border::Constant {
            step.fill = self.stored_fill(stage.fill, matches!(step.work, Work::Sum { .. }))?;
        }
        let may_omit = step.may_omit();
        match &mut step.work {
            Work::Sum { average, .. } => {
                step.output = last_output.unwrap_or(self.sample.working_float());
                if !*average && step.nan == NanRule::Omit {
                    step.nan = NanRule::Propagate;
                }
            }
            Work::Select(selection) if selection.averages_middle() => {
                if !may_omit && selection.footprint.count() % 2 == 1 {
                    selection.rank = Rank::Median(Even::Upper);
                } else if last_output.is_none_or(|output| output.is_float()) {
                    step.output = self.sample.working_float();
                }
            }
            _ => {}
        }
        self.sample = step.output;
        self.steps.push(step);
        Ok(())
    }

    fn work(&self, stage: &Stage) -> Result<(Work, Extent, Extent)> {
        let centred = |work, size: Extent| (work, size, size.map(|width| width / 2));
        Ok(match &stage.operation {
            Operation::Rank { footprint, rank } => {
                centred(self.rank(footprint, *rank), footprint.size())
            }
            Operation::Outliers { footprint, threshold, which } => {
                let outliers = Some(self.outlier_test(*threshold, *which));
                let selection =
                    Selection { outliers, ..self.selection(footprint, Rank::Median(Even::Upper)) };
                centred(Work::Select(selection), footprint.size())
            }
            Operation::Mean { footprint } => {
                // Powers of two keep sums of integers exact, and sums of huge floats finite.
                let stencil = uniform(footprint, |count| 1.0 / count.next_power_of_two() as f64);
                centred(Work::Sum { stencil, average: true }, footprint.size())
            }
            Operation::Gaussian { sigma, truncate } => {
                let [x, y, z] =
                    sigma.map(|sigma| self.rounded(weights::gaussian(sigma, *truncate)?));
                // The division by the sum of weights undoes the halving, which keeps sums finite.
                let rows = [x?, y?, z?.into_iter().map(|weight| weight / 2.0).collect()];
                let size = rows.each_ref().map(Vec::len);
                centred(Work::Sum { stencil: Stencil::Separable(rows), average: true }, size)
            }
            Operation::Convolve { weights } => {
                if self.masked || stage.border == Border::Shrink {
                    let option = if self.masked { "--mask" } else { "--border shrink" };
                    return Err(Error::Usage(format!(
                        "convolve cannot renormalise its kernel, so it refuses {option}; mean and gaussian accept it"
                    )));
                }
                (
                    Work::Sum { stencil: self.kernel(weights)?, average: false },
                    weights.size,
                    weights.centre,
                )
            }
        })
    }

    fn selection(&self, footprint: &Footprint, rank: Rank) -> Selection {
        Selection {
            footprint: footprint.clone(),
            rank,
            from_top: self.scale.slope < 0.0,
            outliers: None,
        }
    }

    fn rank(&self, footprint: &Footprint, rank: Rank) -> Work {
        let centre = footprint.size().map(|width| width / 2);
        let selection = self.selection(footprint, rank);
        if matches!(rank, Rank::Min | Rank::Max) && footprint.cells().any(|cell| cell == centre) {
            Work::Extreme {
                stencil: uniform(footprint, |_| 1.0),
                greatest: (rank == Rank::Max) != selection.from_top,
            }
        } else {
            Work::Select(selection)
        }
    }

    fn outlier_test(&self, threshold: f64, which: Which) -> OutlierTest {
        let stored = threshold / self.scale.slope.abs();
        let (threshold, reachable) = match self.sample {
            SampleType::F32 => ((stored as f32).to_bits().into(), true),
            SampleType::F64 => (stored.to_bits(), true),
            integer => {
                let whole = stored.ceil() as u128;
                (whole as u64 & integer.all_bits(), whole <= integer.all_bits().into())
            }
        };
        let (bright, dark) =
            (reachable && which != Which::Dark, reachable && which != Which::Bright);
        let (above, below) = if self.scale.slope < 0.0 { (dark, bright) } else { (bright, dark) };
        OutlierTest { threshold, above, below }
    }

    fn kernel(&self, weights: &Weights) -> Result<Stencil> {
        // A few roundings of the working type: an outer product that was stored in it still counts.
        let tolerance = if self.sample.working_float() == SampleType::F32 { 5e-7 } else { 1e-14 };
        let dense = Weights { values: self.rounded(weights.values.clone())?, ..*weights };
        Ok(match weights.factors(tolerance) {
            Some([x, y, z]) => {
                Stencil::Separable([self.rounded(x)?, self.rounded(y)?, self.rounded(z)?])
            }
            None => Stencil::Dense(dense),
        })
    }

    fn rounded(&self, mut weights: Vec<f64>) -> Result<Vec<f64>> {
        let float = self.sample.working_float();
        for weight in &mut weights {
            let (raw, clipped) = float.encode(Number::Float(*weight));
            if clipped {
                return Err(Error::Usage(format!(
                    "the kernel is not finite in {float}: it holds {weight:e}"
                )));
            }
            *weight = float.decode(raw).to_f64();
        }
        Ok(weights)
    }

    fn stored_fill(&self, fill: f64, is_summed: bool) -> Result<Number> {
        // Scales are stored as f32, so a real-world value maps back to an integer only nearly.
        const SCALE_ROUNDING: f64 = 1e-6;
        let is_scaled = self.scale != UNSCALED;
        let stored =
            if is_scaled { (fill - self.scale.intercept) / self.scale.slope } else { fill };
        let holder = if is_scaled && is_summed { self.sample.working_float() } else { self.sample };
        let (raw, clipped) = holder.encode(Number::Float(stored));
        let held = holder.decode(raw);
        let magnitude = (fill.abs() + self.scale.intercept.abs()) / self.scale.slope.abs();
        let slack = if is_scaled { SCALE_ROUNDING * magnitude } else { 0.0 };
        if clipped || (!holder.is_float() && (held.to_f64() - stored).abs() > slack) {
            let (scale, way_out) =
                if is_scaled { (" under the file's scale", ", or --type f32") } else { ("", "") };
            let nearest = held.to_f64() * self.scale.slope + self.scale.intercept;
            return Err(Error::Usage(format!(
                "{} cannot hold the fill {fill}{scale}; use another --fill, such as {nearest}{way_out}",
                self.sample
            )));
        }
        Ok(held)
    }
}

/// Equal weights over a window; `weight` gives them from the number of cells in one pass.
fn uniform(footprint: &Footprint, weight: impl Fn(usize) -> f64) -> Stencil {
    if footprint.is_cuboid() {
        Stencil::Separable(footprint.size().map(|width| vec![weight(width); width]))
    } else {
        Stencil::Dense(Weights::uniform(footprint, weight(footprint.count())))
    }
}
