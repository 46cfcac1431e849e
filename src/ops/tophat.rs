//! The white and black top-hats.

use super::*;
use crate::graph::stage::Which;

pub static OP: Op = Op {
    name: "tophat",
    about: "Keep what is smaller than the window, and remove the background",
    group: Group::Features,
    examples: &[
        "--size 15,15,5 in.tif spots.tif",
        "--shape ball --radius 1.2um --which dark in.tif holes.tif",
    ],
    parameters: &[WINDOW, OWN],
    omits_nan: true,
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

fn resolve(spec: &StageSpec, spacing: Option<&Spacing>) -> Result<Stage> {
    let which: Which = spec.choice("which")?;
    Ok(Stage::over(spec.window(spacing)?, move |builder, input, window| {
        if which == Which::Bright {
            let opened = builder.opening(input, window)?;
            Ok(builder.subtract(input, opened))
        } else {
            let closed = builder.closing(input, window)?;
            Ok(builder.subtract(closed, input))
        }
    }))
}
