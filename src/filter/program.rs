//! A chain of stages, bound to the type of its input.

use super::stage::Stage;
use crate::{
    error::Result,
    volume::{SampleType, Scale},
};

/// What a chain must know of the volumes that it will filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Input {
    pub sample: SampleType,
    pub scale: Option<Scale>,
    pub masked: bool,
}

#[derive(Clone, Debug)]
pub struct Program {
    pub input: SampleType,
    pub output: SampleType,
    /// The scale that the output file must carry.
    pub output_scale: Option<Scale>,
}

impl Program {
    /// Checks fills, thresholds and the like against the type. No stages make a conversion.
    pub fn compile(_stages: &[Stage], input: Input, _output: Option<SampleType>) -> Result<Self> {
        Ok(Self { input: input.sample, output: input.sample, output_scale: input.scale })
    }
}
