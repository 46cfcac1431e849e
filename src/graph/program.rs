//! Binds a chain of stages to the type and scale of its input and output.

use super::{
    lowering::{Chain, UNSCALED},
    stage::{Operation, Stage},
    step::Step,
};
use crate::{
    error::{Error, Result},
    volume::{Extent, SampleType, Scale},
};

/// What a chain must know of the volumes that it will filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Input {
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
    /// None when the samples pass unchanged.
    pub steps: Vec<Step>,
}

impl Program {
    /// Checks fills, thresholds and the like against the type. No stages make a conversion.
    pub fn compile(stages: &[Stage], input: Input, output: Option<SampleType>) -> Result<Self> {
        let default = if convolves(stages) { input.sample.working_float() } else { input.sample };
        let output = output.unwrap_or(default);
        Self::build(stages, input, output, input.scale.filter(|_| output == input.sample))
    }

    /// As `compile`, for an output that holds real-world values whatever its type.
    pub fn compile_unscaled(stages: &[Stage], input: Input, output: SampleType) -> Result<Self> {
        Self::build(stages, input, output, None)
    }

    fn build(
        stages: &[Stage],
        input: Input,
        output: SampleType,
        output_scale: Option<Scale>,
    ) -> Result<Self> {
        let stored_scale = input.scale.unwrap_or(UNSCALED);
        let mut chain = Chain {
            steps: Vec::new(),
            sample: input.sample,
            scale: stored_scale,
            masked: input.masked,
        };
        let is_wide = |sample: SampleType| sample.working_float() == SampleType::F64;
        let float = if is_wide(output) { SampleType::F64 } else { input.sample.working_float() };
        // Ranks and averages commute with a scale, so they can work on stored values, exactly.
        let applies_scale =
            stored_scale != UNSCALED && (output_scale.is_none() || convolves(stages));
        let scales_first =
            applies_scale && !stages.iter().all(|stage| chain.ranks_stored_values(stage));
        if scales_first {
            chain.convert(Some(stored_scale), float, float);
            chain.scale = UNSCALED;
        }
        let Scale { slope, intercept } = stored_scale;
        let last_scale = match scales_first {
            true => {
                output_scale.map(|_| Scale { slope: 1.0 / slope, intercept: -intercept / slope })
            }
            false => applies_scale.then_some(stored_scale),
        };
        for (index, stage) in stages.iter().enumerate() {
            let is_last = index + 1 == stages.len() && last_scale.is_none();
            chain.push(stage, is_last.then_some(output)).map_err(|error| match error {
                Error::Usage(cause) if stages.len() > 1 => {
                    Error::Usage(format!("stage {}: {cause}", index + 1))
                }
                other => other,
            })?;
        }
        if last_scale.is_some() {
            chain.convert(last_scale, float, output);
        } else if chain.sample != output {
            chain.convert(None, chain.sample.working_float(), output);
        }
        Ok(Self {
            input: input.sample,
            output,
            output_scale,
            masked: input.masked,
            steps: chain.steps,
        })
    }

    /// The input voxels for each output voxel, along each axis.
    pub fn bin(&self) -> Extent {
        let mut bins = vec![[1; 3]];
        for step in &self.steps {
            bins.push(std::array::from_fn(|axis| bins[step.inputs[0]][axis] * step.stride[axis]));
        }
        bins[self.steps.len()]
    }

    /// How many more voxels than it writes the chain reads along an axis.
    pub fn halo(&self, axis: usize) -> usize {
        self.steps.iter().map(|step| step.size[axis] - 1).sum()
    }
}

pub fn convolves(stages: &[Stage]) -> bool {
    stages.iter().any(|stage| matches!(stage.operation, Operation::Convolve { .. }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{
        border::Border,
        footprint::Footprint,
        stage::{NanRule, Rank},
    };

    fn scaled_minimum(slope: f64, fill: f64, output: Option<SampleType>) -> Result<Program> {
        let operation = Operation::Rank { footprint: Footprint::cuboid([3; 3])?, rank: Rank::Min };
        let stage = Stage { operation, border: Border::Constant, fill, nan: NanRule::Omit };
        let input = Input {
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
}
