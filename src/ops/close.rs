//! Grey closing.

use super::*;

pub static OP: Op = Op {
    name: "close",
    about: "Fill dark holes and gaps that are smaller than the window",
    group: Group::Morphology,
    examples: &["--shape ball --radius 2 in.tif out.tif"],
    parameters: &[WINDOW, BACKGROUND],
    edges: EdgeDefaults::BorderByValues,
    resolve,
};

impl Filter {
    /// A dilation and then an erosion, as `scipy.ndimage.grey_closing`. Unless a border is
    /// given, a mask is closed as if all around it were empty.
    pub fn close(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}

pub fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let window = spec.window(volume)?;
    // A reflected mask would be glued to its own mirror image, and so to the faces.
    if volume.facts.values != Values::Mask || spec.optional::<String>("border").is_some() {
        return Ok(Stage::over(window, Builder::closing).selects());
    }
    // An image has no empty space above and below it.
    let window = volume.extent().map_or(window.clone(), |extent| window.flattened_to(extent));
    let stage = Stage::over(window, Builder::closing_in_empty_space);
    Ok(Stage { effect: Effect::Selects, ..stage })
}
