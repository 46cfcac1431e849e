//! Grey dilation.

use super::*;

pub static OP: Op = Op {
    name: "dilate",
    about: "Grow bright features: the greatest value of each mirrored window",
    group: Group::Morphology,
    examples: &["--shape ball --radius 2 in.tif out.tif"],
    parameters: &[WINDOW],
    edges: EdgeDefaults::Usual,
    resolve: |spec, volume| Ok(Morphology::new(spec, volume)?.stage(Morphology::dilation)),
};

impl Filter {
    /// As `scipy.ndimage.grey_dilation` with a flat window, which it mirrors.
    pub fn dilate(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}
