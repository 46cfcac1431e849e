//! Local maxima.

use super::*;

pub static OP: Op = Op {
    name: "peaks",
    about: "Mark the voxels that are the greatest of their window",
    group: Group::Features,
    examples: &["--size 5 --above 99% in.tif peaks.tif"],
    parameters: &[WINDOW, OWN],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("above", Syntax::Level,
        "Only peaks above this: a number, 99.5%, min, max, mean, mean+2sd, otsu, \
         otsu-low, otsu-high, li or triangle").per_channel(),
];

impl Filter {
    /// 1 where the voxel equals the maximum of its window and exceeds the level, else 0, as u8.
    pub fn peaks(window: Window, above: Option<Level>) -> Self {
        let spec = StageSpec::new(&OP).with_window(window);
        Self::of(above.into_iter().fold(spec, |spec, level| spec.with("above", level)))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let levels =
        Vec::from_iter(spec.per_channel("above", volume)?.into_iter().map(|it| [it, None]));
    let stage = Stage::over(spec.window(volume)?, move |builder, input, window| {
        let greatest = builder.rank(input, window, Rank::Max)?;
        let is_greatest = builder.voxel(input).compare(Operation::Equal, builder.voxel(greatest));
        let passes = builder.between(input, levels.clone());
        Ok(builder.calculate(is_greatest & passes))
    });
    Ok(stage.gives(OutputType::Mask(1.0)))
}
