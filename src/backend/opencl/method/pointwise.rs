//! Sets up the steps with no window: `pointwise.cl` and `formula.cl`.

use super::{Draft, Launch, source::KernelSource};
use crate::{
    backend::opencl::{control::VOLUME_AT, device::DeviceInfo},
    graph::{
        formula::{Calculation, Formula},
        step::Step,
    },
    volume::{SampleType, Scale},
};

pub fn conversion(
    step: &Step,
    (scale, float): (Option<Scale>, SampleType),
    device: &DeviceInfo,
    source: impl Fn(Option<SampleType>) -> KernelSource,
) -> Draft {
    let own = (step.inputs.len() > 1 && step.input.is_float()).then_some(step.input);
    let mut draft = Draft::new(step.pointwise_name(), source(scale.map(|_| float).or(own)));
    draft.source.flag("SCALES", scale.is_some());
    if let Some(scale) = scale {
        draft.work = float;
        draft.push_numbers("SCALE_AT", &[scale.slope, scale.intercept]);
    }
    draft.source.include(include_str!("../../../../kernels/pointwise.cl"));
    draft.launches.push(Launch::plain("pointwise", device, [1; 3], [0; 3], 20));
    draft
}

pub fn formula(
    step: &Step,
    calculation: &Calculation,
    device: &DeviceInfo,
    source: KernelSource,
) -> Draft {
    let mut draft = Draft::new(calculation.formula.into(), source);
    draft.work = step.input.working_float();
    let constants = (0..calculation.period()).flat_map(|it| calculation.constants(step.input, it));
    draft.push_numbers("CONSTANTS_AT", &Vec::from_iter(constants));
    let source = &mut draft.source;
    source.flag(format!("FORMULA_{}", draft.name.to_uppercase()), true);
    source.define("PERIOD", calculation.period());
    source.define("VOLUME_AT", VOLUME_AT);
    source.define("LEAST_VARIANCE", format!("{:e}", Formula::LEAST_VARIANCE));
    source.include(include_str!("../../../../kernels/formula.cl"));
    draft.launches.push(Launch::plain("calculate", device, [1; 3], [0; 3], 40));
    draft
}
