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
    let mut morphology = Morphology::new(spec, volume)?;
    // A reflected mask would be glued to its own mirror image, and so to the faces.
    if volume.facts.values != Values::Mask || spec.optional::<String>("border").is_some() {
        return Ok(morphology.stage(Morphology::closing));
    }
    // An image has no empty space above and below it.
    if let Some(extent) = volume.extent() {
        morphology.window = morphology.window.flattened_to(extent);
    }
    Ok(Stage {
        scaling: Scaling::NeedsRealValues,
        ..morphology.stage(Morphology::closing_in_empty_space)
    })
}
