//! The minimum filter.

use super::*;

pub static OP: Op = Op {
    name: "min",
    about: "The least value of each window (grey erosion)",
    group: Group::Morphology,
    examples: &["--size 5 in.tif out.tif", "--shape ball --radius 2 in.tif out.tif"],
    parameters: &[WINDOW],
    edges: EdgeDefaults::Usual,
    resolve: |spec, volume| Ok(Morphology::new(spec, volume)?.stage(Morphology::erosion)),
};

impl Filter {
    /// The least voxel in the window.
    pub fn min(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}
