//! What a chain does to the meaning of values.

use super::{
    program::Program,
    stage::Stage,
    step::{Step, Work},
};
use crate::volume::Effect;

/// `program` is compiled from `stages`.
pub fn effect(stages: &[Stage], program: &Program) -> Effect {
    // Whether a median ever averages its middle two depends on the sample type and the mask.
    let averages = |step: &Step| matches!(&step.work, Work::Select(it) if it.averages_middle());
    let least = if program.steps.iter().any(averages) { Effect::Blends } else { Effect::Selects };
    stages.iter().map(|stage| stage.effect).fold(least, Effect::max)
}
