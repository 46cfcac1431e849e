//! The local standard deviation.

use super::*;

pub static OP: Op = Op {
    name: "std",
    about: "Texture: the standard deviation of each window",
    group: Group::Features,
    examples: &["--size 5 in.tif texture.tif"],
    parameters: &[WINDOW],
    edges: EdgeDefaults::Usual,
    resolve,
};

impl Filter {
    /// The population standard deviation of the valid voxels in the window, as a float.
    pub fn std(window: Window) -> Self {
        Self::of(StageSpec::new(&OP).with_window(window))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let stage = Stage::over(spec.window(volume)?, |builder, input, window| {
        // In f32 the squares of a large offset would swallow the variance.
        let values = builder.convert(input, SampleType::F64);
        let mean = builder.mean(values, window)?;
        let squares = builder.calculate(Formula::Square, &[values]);
        builder.edges.fill *= builder.edges.fill;
        let mean_square = builder.mean(squares, window)?;
        Ok(builder.calculate(Formula::Deviation, &[mean_square, mean]))
    });
    Ok(stage.gives(OutputType::Float))
}
