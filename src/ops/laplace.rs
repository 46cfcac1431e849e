//! The Laplacian, plain or of a Gaussian.

use super::*;
use crate::graph::weights::Weights;

pub static OP: Op = Op {
    name: "laplace",
    about: "Bring out blobs and ridges: the sum of the second derivatives",
    group: Group::Features,
    examples: &["--sigma 2 in.tif blobs.tif"],
    parameters: &[SIGMA, TRUNCATE],
    edges: EdgeDefaults::PropagatesNan,
    resolve,
};

impl Filter {
    /// The sum of the second differences, as `scipy.ndimage.laplace`, as a float.
    pub fn laplace() -> Self {
        Self::of(StageSpec::new(&OP))
    }

    /// As `scipy.ndimage.gaussian_laplace`, as a float. A sigma of 0 leaves its axis out.
    pub fn gaussian_laplace(sigma: impl Into<Lengths>) -> Self {
        Self::of(StageSpec::new(&OP).with("sigma", sigma.into()))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let stage = match spec.optional("sigma") {
        Some(sigma) => GaussianKernel::new(spec, sigma, 1.0, volume)?.over_axes(2, |a, b| a + b)?,
        None => {
            let mut values = vec![0.0; 27];
            [4, 10, 12, 14, 16, 22].into_iter().for_each(|neighbour| values[neighbour] = 1.0);
            values[13] = -6.0;
            let weights = Weights::correlation([3; 3], values)?;
            Stage::new(weights.size, move |builder, input| builder.correlate(input, &weights))
        }
    };
    Ok(stage.gives(OutputType::Float))
}
