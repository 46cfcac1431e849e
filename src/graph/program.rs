//! Binds a chain of stages to the type and scale of its input and output.

use bytemuck::{Pod, bytes_of};

use super::{
    builder::{Builder, UNSCALED},
    formula::Calculation,
    stage::{OutputType, Scaling, Stage},
    step::{Step, Value, Work},
};
use crate::{
    error::{Error, Result},
    volume::{Effect, Extent, Number, SampleType, Scale, Values},
};

/// What a chain must know of the volumes that it will filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProgramInput {
    pub sample: SampleType,
    pub scale: Option<Scale>,
    pub masked: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub input: SampleType,
    pub output: SampleType,
    /// The scale that the output file must carry.
    pub output_scale: Option<Scale>,
    pub masked: bool,
    /// Empty when the samples pass unchanged.
    pub steps: Vec<Step>,
}

impl Program {
    /// Checks fills, thresholds and the like against the type. No stages make a conversion.
    pub fn compile(
        stages: &[Stage],
        input: ProgramInput,
        output: Option<SampleType>,
    ) -> Result<Self> {
        let output = output.unwrap_or(default_output(stages, input, input.sample));
        let keeps_scale = effect(stages) < Effect::Scales && output == input.sample;
        Self::build(stages, input, output, input.scale.filter(|_| keeps_scale))
    }

    /// As `compile`, for an output that holds real-world values whatever its type.
    pub fn compile_unscaled(
        stages: &[Stage],
        input: ProgramInput,
        output: Option<SampleType>,
    ) -> Result<Self> {
        let is_real = input.scale.is_none() || input.sample == SampleType::F64;
        let real = if is_real { input.sample } else { SampleType::F32 };
        Self::build(stages, input, output.unwrap_or(default_output(stages, input, real)), None)
    }

    fn build(
        stages: &[Stage],
        input: ProgramInput,
        output: SampleType,
        output_scale: Option<Scale>,
    ) -> Result<Self> {
        let stored_scale = input.scale.unwrap_or(UNSCALED);
        let mut builder = Builder::new(input.sample, stored_scale, input.masked);
        let last_mask = stages.iter().rposition(|it| matches!(it.output, OutputType::Mask(_)));
        // The type of a mask must not move its threshold.
        let is_wide = output.working_float() == SampleType::F64 && last_mask.is_none();
        let float = if is_wide { SampleType::F64 } else { input.sample.working_float() };
        let needs_real_values = stages.iter().any(|it| it.scaling == Scaling::NeedsRealValues);
        let applies_scale =
            stored_scale != UNSCALED && (output_scale.is_none() || needs_real_values);
        let scales_first =
            applies_scale && !stages.iter().all(|stage| builder.is_exact_on_stored_values(stage));
        if scales_first {
            builder.apply_scale(float);
        }
        let Scale { slope, intercept } = stored_scale;
        let last_scale = match scales_first {
            true => {
                output_scale.map(|_| Scale { slope: 1.0 / slope, intercept: -intercept / slope })
            }
            false => applies_scale.then_some(stored_scale),
        };
        for (index, stage) in stages.iter().enumerate() {
            builder.output = last_mask.is_none_or(|last| last <= index).then_some(output);
            builder.lower(stage).map_err(|error| match error {
                Error::Usage(cause) if stages[stages.len() - 1].number > 1 => {
                    Error::Usage(format!("stage {}: {cause}", stage.number))
                }
                other => other,
            })?;
        }
        let steps = builder.finish(last_scale, float, output);
        Ok(Self { input: input.sample, output, output_scale, masked: input.masked, steps })
    }

    /// Adapts the steps to an input of this extent. It is that of the whole volume, so that no cut
    /// changes a voxel.
    pub fn fit(&mut self, extent: Extent) {
        let mut extents = vec![extent];
        for step in &mut self.steps {
            let input = extents[step.inputs[0]];
            step.fold_onto(input.map(|length| length.max(1)));
            step.lay_tiles(input);
            extents.push(step.output_extent(input));
        }
    }

    /// The program that gives one of this one's values. With `masked`, it is infinite outside the
    /// mask.
    pub fn up_to(&self, value: Value, masked: bool) -> Self {
        let mut builder = Builder::resumed(self.input, self.steps[..value].to_vec());
        let last = if masked { builder.inside_mask(value, f64::INFINITY) } else { value };
        let output = builder.sample(last);
        Self { output, output_scale: None, steps: builder.finish(None, output, output), ..*self }
    }

    /// The program for these of its volumes, counted from 0.
    pub fn for_volumes(&self, volumes: &[usize]) -> Self {
        let mut program = self.clone();
        for step in &mut program.steps {
            match &mut step.work {
                Work::Formula(Calculation { levels: Some(levels), .. }) => {
                    keep_volumes(&mut levels.found, volumes)
                }
                Work::Adaptive(mean) => keep_volumes(&mut mean.noise, volumes),
                _ => {}
            }
        }
        program
    }

    /// The input voxels for each output voxel, along each axis.
    pub fn bin(&self) -> Extent {
        let mut bins: Vec<Extent> = vec![[1; 3]];
        for step in &self.steps {
            bins.push(std::array::from_fn(|axis| {
                bins[step.inputs[0]][axis].saturating_mul(step.stride[axis])
            }));
        }
        bins[self.steps.len()]
    }

    pub fn has_tiles(&self) -> bool {
        self.steps.iter().any(|step| step.tiling.is_some())
    }

    /// The same program with direct sums in place of the FFT.
    pub fn without_tiles(&self) -> Self {
        let steps = self.steps.iter().map(|step| Step { tiling: None, ..step.clone() });
        Self { steps: steps.collect(), ..*self }
    }

    /// How many more voxels than it writes the chain reads along an axis.
    pub fn halo(&self, axis: usize) -> usize {
        self.steps.iter().map(|step| step.size[axis] - 1).sum()
    }
}

/// Leaves the numbers of `volumes`, in their order.
fn keep_volumes<T: Pod>(numbers: &mut Vec<T>, volumes: &[usize]) {
    *numbers = volumes.iter().map(|volume| numbers[volume % numbers.len()]).collect();
    // Then a device builds one kernel for any number of volumes.
    if numbers.iter().all(|it| bytes_of(it) == bytes_of(&numbers[0])) {
        numbers.truncate(1);
    }
}

/// The type that the stages give by default. `real` is the one that they start from.
pub fn default_output(stages: &[Stage], input: ProgramInput, real: SampleType) -> SampleType {
    let (float, mut sample, mut has_scale) =
        (input.sample.working_float(), real, input.scale.is_some());
    for stage in stages {
        let holds = |end: &f64| !sample.encode(Number::Float(*end)).1;
        sample = match stage.output {
            OutputType::Mask(_) => SampleType::U8,
            OutputType::Float => float,
            OutputType::Difference if has_scale => float,
            OutputType::Holding(ends) if !ends.iter().all(holds) => float,
            _ => sample,
        };
        has_scale &= stage.effect < Effect::Scales;
    }
    sample
}

/// What the stages together do to the meaning of values.
pub fn effect(stages: &[Stage]) -> Effect {
    stages.iter().map(|stage| stage.effect).max().unwrap_or_default()
}

/// The value inside the mask that the stages make, if they end in one.
pub fn mask_value(stages: &[Stage]) -> Option<f64> {
    let mut masks = stages.iter().rev().take_while(|stage| stage.values == Values::Mask);
    masks.find_map(|stage| match stage.output {
        OutputType::Mask(value) => Some(value),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{
        border::Border,
        footprint::Footprint,
        stage::{Edges, NanRule, Rank},
    };

    fn scaled_minimum(slope: f64, fill: f64, output: Option<SampleType>) -> Result<Program> {
        let edges = Edges { border: Border::Constant, fill, nan: NanRule::Omit };
        let stage = Stage { edges, ..Stage::rank(Footprint::cuboid([3; 3])?, Rank::Min) };
        let input = ProgramInput {
            sample: SampleType::I16,
            scale: Some(Scale { slope, intercept: 1000.0 }),
            masked: false,
        };
        Program::compile(&[stage], input, output)
    }

    #[test]
    fn a_fill_must_be_a_stored_value_unless_the_output_is_real() {
        assert!(scaled_minimum(f64::from(0.1f32), 1000.3, None).is_ok());
        assert!(matches!(scaled_minimum(1000.0, 9.0, None), Err(Error::Usage(_))));
        assert!(scaled_minimum(1000.0, 9.0, Some(SampleType::F32)).is_ok());
    }

    #[test]
    fn ranks_are_taken_before_a_scale_rounds_anything() {
        let program = scaled_minimum(0.25, 0.0, Some(SampleType::F32)).unwrap();
        let types: Vec<_> = program.steps.iter().map(|step| (step.input, step.output)).collect();
        assert_eq!(types, [(SampleType::I16, SampleType::I16), (SampleType::I16, SampleType::F32)]);
    }

    #[test]
    fn a_subtraction_widens_unlike_inputs_and_converts_to_the_output() {
        use SampleType::*;
        let stage = Stage::over(Footprint::cuboid([3; 3]).unwrap(), |builder, input, window| {
            let mean = builder.mean(input, window)?;
            Ok(builder.subtract(input, mean))
        });
        let input = ProgramInput { sample: U16, scale: None, masked: false };
        let program = Program::compile(&[stage], input, Some(I8)).unwrap();
        let steps: Vec<_> =
            program.steps.iter().map(|step| (&step.inputs[..], step.input, step.output)).collect();
        assert_eq!(steps, [(&[0][..], U16, F32), (&[0], U16, F32), (&[2, 1], F32, I8)]);
    }
}
