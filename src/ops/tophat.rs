//! The white and black top-hats.

use super::*;

pub static OP: Op = Op {
    name: "tophat",
    about: "Keep what is smaller than the window, and remove the background",
    group: Group::Features,
    examples: &[
        "--size 15,15,5 in.tif spots.tif",
        "--shape ball --radius 1.2um --which dark in.tif holes.tif",
    ],
    parameters: &[WINDOW, OWN],
    edges: EdgeDefaults::BorderByValues,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("which", Syntax::Choice(&["bright", "dark"]),
        "Bright: the voxel minus its opening. Dark: its closing minus the voxel").or("bright"),
];

impl Filter {
    /// The voxel minus its opening for [`Which::Bright`], and its closing minus the voxel for
    /// [`Which::Dark`], as `white_tophat` and `black_tophat` of `scipy.ndimage`.
    pub fn tophat(window: Window, which: Which) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window).with("which", Argument::choice(which)))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let stage = match spec.choice("which")? {
        Which::Bright => Morphology::new(spec, volume)?
            .stage(Morphology::opening)
            .followed_by(|builder, input, opened| builder.subtract(input, opened)),
        _ => close::resolve(spec, volume)?
            .followed_by(|builder, input, closed| builder.subtract(closed, input)),
    };
    Ok(stage.gives(OutputType::Difference))
}
