//! The mean filter.

use super::*;

pub static OP: Op = Op {
    name: "mean",
    about: "The average of each window",
    group: Group::Denoise,
    examples: &["--size 5 in.tif out.tif", "--shape ball --radius 2 --type f32 in.tif out.tif"],
    parameters: &[WINDOW, BACKGROUND],
    edges: EdgeDefaults::Usual,
    resolve: |spec, volume| Ok(Stage::over(spec.window(volume)?, Builder::mean).averages()),
};

impl Filter {
    /// The average of the valid voxels in the window.
    pub fn mean(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}
