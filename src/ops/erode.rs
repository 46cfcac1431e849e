//! Grey erosion.

use super::*;

pub static OP: Op = Op {
    name: "erode",
    about: "Shrink bright features: the least value of each window",
    group: Group::Morphology,
    examples: &["--shape ball --radius 2 in.tif out.tif"],
    parameters: &[WINDOW],
    edges: EdgeDefaults::Usual,
    resolve: |spec, volume| Ok(Morphology::new(spec, volume)?.stage(Morphology::erosion)),
};

impl Filter {
    /// As `scipy.ndimage.grey_erosion` with a flat window.
    pub fn erode(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}
