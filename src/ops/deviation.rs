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

/// The least variance, as a share of the mean square, that is more than rounding in f64.
const LEAST_VARIANCE: f64 = 1e-13;

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let stage = Stage::over(spec.window(volume)?, |builder, input, window| {
        // In f32 the squares of a large offset would swallow the variance.
        let values = builder.convert(input, SampleType::F64);
        let mean = builder.mean(values, window)?;
        let squares = builder.calculate(builder.voxel(values) * builder.voxel(values));
        builder.edges.fill *= builder.edges.fill;
        let mean_square = builder.mean(squares, window)?;
        let [mean, mean_square] = [mean, mean_square].map(|value| builder.voxel(value));
        let variance = &mean_square - &mean * &mean;
        let is_rounding = variance.compare(Operation::LessOrEqual, mean_square * LEAST_VARIANCE);
        Ok(builder.calculate(is_rounding.choose(0.0, variance.map(Operation::Sqrt))))
    });
    Ok(stage.gives(OutputType::Float))
}
