//! Grey opening.

use super::*;

pub static OP: Op = Op {
    name: "open",
    about: "Remove bright specks that are smaller than the window",
    group: Group::Morphology,
    examples: &["--shape ball --radius 2 in.tif out.tif"],
    parameters: &[WINDOW, BACKGROUND],
    edges: EdgeDefaults::Usual,
    resolve: |spec, volume| Ok(Morphology::new(spec, volume)?.stage(Morphology::opening)),
};

impl Filter {
    /// An erosion and then a dilation, as `scipy.ndimage.grey_opening`.
    pub fn open(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}
