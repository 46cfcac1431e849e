//! The median filter.

use super::*;

pub static OP: Op = Op {
    name: "median",
    about: "Remove noise and keep edges: the middle value of each window",
    group: Group::Denoise,
    examples: &[
        "--size 7 in.tif out.tif",
        "--shape ball --radius 1.2um in.tif out.tif",
        "--size 5,5,3 --z-range 10:20 --preview look.png in.tif trial.tif",
    ],
    parameters: &[WINDOW, OWN, BACKGROUND],
    edges: EdgeDefaults::Usual,
    resolve: |spec, volume| {
        Ok(Stage::rank(spec.window(volume)?, Rank::Median(spec.choice("even")?)))
    },
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("even", Syntax::Choice(&["upper", "lower", "mean"]),
        "The median of an even number of voxels").or("upper"),
];

impl Filter {
    /// `sorted[N / 2]` of the N valid voxels in the window.
    pub fn median(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }

    /// What a median gives for an even number of voxels.
    pub fn even(self, choice: Even) -> Self {
        self.set("even", Argument::choice(choice), Some("`even` must follow a median"))
    }
}
