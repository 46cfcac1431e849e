//! Grey closing.

use super::*;

pub static OP: Op = Op {
    name: "close",
    about: "Fill dark holes and gaps that are smaller than the window",
    group: Group::Morphology,
    examples: &["--shape ball --radius 2 in.tif out.tif"],
    parameters: &[WINDOW, BACKGROUND],
    omits_nan: true,
    resolve: |spec, spacing| Ok(Stage::over(spec.window(spacing)?, Builder::closing).selects()),
};

impl Filter {
    /// A dilation and then an erosion, as `scipy.ndimage.grey_closing`.
    pub fn close(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}
