//! The maximum filter.

use super::*;

pub static OP: Op = Op {
    name: "max",
    about: "The greatest value of each window (grey dilation)",
    group: Group::Morphology,
    examples: &["--size 5 in.tif out.tif", "--size 1,1,9 in.tif sliding-projection.tif"],
    parameters: &[WINDOW],
    edges: EdgeDefaults::Usual,
    resolve: |spec, volume| Ok(Morphology::new(spec, volume)?.stage(Morphology::maximum)),
};

impl Filter {
    /// The greatest voxel in the window.
    pub fn max(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}
