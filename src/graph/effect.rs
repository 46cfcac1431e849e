//! What a chain does to the meaning of values.

use super::{
    program::Program,
    stage::{Operation, Stage},
    step::{Step, Work},
};
use crate::volume::Effect;

/// `program` is compiled from `stages`.
pub fn effect(stages: &[Stage], program: &Program) -> Effect {
    // Kernels are often typed with few digits.
    const TOLERANCE: f64 = 0.02;
    let of_kernel = |stage: &Stage| match &stage.operation {
        Operation::Convolve { weights } => match weights.values.iter().sum::<f64>() {
            sum if (sum - 1.0).abs() > TOLERANCE => Effect::Scales,
            sum if sum == 1.0 && weights.taps().count() == 1 => Effect::Selects,
            _ => Effect::Blends,
        },
        _ => Effect::Selects,
    };
    let of_step = |step: &Step| match &step.work {
        Work::Sum { average: true, .. } if step.size != [1; 3] => Effect::Blends,
        Work::Select(selection) if selection.averages_middle() => Effect::Blends,
        _ => Effect::Selects,
    };
    let effects = stages.iter().map(of_kernel).chain(program.steps.iter().map(of_step));
    effects.max().unwrap_or(Effect::Selects)
}
