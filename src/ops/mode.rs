//! The mode, or majority, filter.

use super::*;

pub static OP: Op = Op {
    name: "mode",
    about: "Tidy labels: the most frequent value of each window",
    group: Group::Morphology,
    examples: &["--size 5 in.tif out.tif"],
    parameters: &[WINDOW],
    edges: EdgeDefaults::Usual,
    resolve,
};

impl Filter {
    /// The most frequent valid value. In a tie, the voxel's own if it is among the winners, else
    /// the least of them.
    pub fn mode(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    // It needs real-world values, as a negative scale would reverse the rule for ties.
    Ok(Stage { effect: Effect::Selects, ..Stage::over(spec.window(volume)?, Builder::mode) })
}
