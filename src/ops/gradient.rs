//! The magnitude of the gradient of a Gaussian.

use super::*;

pub static OP: Op = Op {
    name: "gradient",
    about: "Find edges: the magnitude of the gradient",
    group: Group::Features,
    examples: &["--sigma 1 in.tif edges.tif"],
    parameters: &[SIGMA, TRUNCATE],
    edges: EdgeDefaults::PropagatesNan,
    resolve,
};

impl Filter {
    /// As `scipy.ndimage.gaussian_gradient_magnitude`, as a float. A sigma of 0 leaves its axis
    /// out.
    pub fn gradient(sigma: impl Into<Lengths>) -> Self {
        Self::of(StageSpec::new(&OP).with("sigma", sigma.into()))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let kernel = GaussianKernel::new(spec, spec.get("sigma")?, 1.0, volume)?;
    let hypotenuse = |a: Expression, b: Expression| (&a * &a + &b * &b).map(Operation::Sqrt);
    Ok(kernel.over_axes(1, hypotenuse)?.gives(OutputType::Float))
}
