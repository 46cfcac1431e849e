//! The bilateral filter.

use std::f64::consts::SQRT_2;

use super::*;
use crate::graph::adaptive::{AdaptiveMean, check_magnitude, check_search};

pub static OP: Op = Op {
    name: "bilateral",
    about: "Gaussian smoothing that stops at edges",
    group: Group::Denoise,
    examples: &[
        "--sigma 2 --range 300 in.tif out.tif",
        "--sigma 0.6um --range 300 --repeat 2 in.tif smooth.tif",
    ],
    parameters: &[SIGMA, OWN, BACKGROUND],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("range", Syntax::Number("R"),
        "Standard deviation of the weights over differences in value; try twice the noise that stats gives"),
    TRUNCATE[0].or("2"),
];

impl Filter {
    /// The mean with a Gaussian's weights times `exp(-(v - neighbour)² / (2 range²))`, out to two
    /// sigmas unless [`truncate`](Self::truncate) follows.
    pub fn bilateral(sigma: impl Into<Lengths>, range: f64) -> Self {
        Self::of(StageSpec::new(&OP).with("sigma", sigma.into()).with("range", range))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let kernel = GaussianKernel::new(spec, spec.get("sigma")?, 1.0, volume)?;
    let range: f64 = spec.get("range")?;
    check_magnitude("range", Some(range))?;
    let strength = Some(SQRT_2 * range);
    let (search, falloff) = (kernel.size(), kernel.falloff());
    check_search(search, message!(parameter("sigma"), " or ", parameter("truncate")))?;
    let mean = AdaptiveMean { patch: [1; 3], search, falloff, strength, ..AdaptiveMean::default() };
    let stage =
        kernel.stage(move |builder, input, _| builder.adaptive_mean(input, &mean, &[Some(0.0)]));
    Ok(Stage { effect: Effect::Blends, ..stage })
}
