//! Convolution and correlation with any kernel.

use super::*;
use crate::spec::number_block::NumberBlock;
use ndarray::ArrayView3;

pub static OP: Op = Op {
    name: "convolve",
    about: "Convolution with any kernel; integers give a float output",
    group: Group::Features,
    examples: &[
        "--kernel psf.tif --normalize in.tif out.tif",
        "--kernel '[[[-1,0,1]]]' --correlate in.tif x-gradient.tif",
    ],
    parameters: &[OWN],
    edges: EdgeDefaults::PropagatesNan,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("kernel", Syntax::NumberBlock,
        "Weights from a volume, a text table, or JSON nested as [z][y][x]"),
    Parameter::new("correlate", Syntax::Switch, "Do not flip the kernel"),
    Parameter::new("normalize", Syntax::Switch, "Scale the kernel to a sum of one"),
];

impl Filter {
    /// Convolution with a kernel indexed `[z, y, x]`, as `scipy.ndimage.convolve`.
    pub fn convolve(kernel: ArrayView3<f64>) -> Self {
        Self::of(StageSpec::new(&OP).with("kernel", NumberBlock::from_array(kernel)))
    }

    /// Correlation with a kernel indexed `[z, y, x]`, as `scipy.ndimage.correlate`.
    pub fn correlate(kernel: ArrayView3<f64>) -> Self {
        Self::convolve(kernel).set("correlate", true, None)
    }
}

fn resolve(spec: &StageSpec, _: &StageInput) -> Result<Stage> {
    // Kernels are often typed with few digits.
    const SUM_TOLERANCE: f64 = 0.02;
    let weights = spec.get::<NumberBlock>("kernel")?.correlation()?;
    let weights = if spec.get("correlate")? { weights } else { weights.flipped() };
    let weights = if spec.get("normalize")? { weights.normalized()? } else { weights };
    let effect = match weights.sum() {
        sum if (sum - 1.0).abs() > SUM_TOLERANCE => Effect::Scales,
        1.0 if weights.taps().count() == 1 => Effect::Selects,
        _ => Effect::Blends,
    };
    let stage = Stage::new(weights.size, move |builder, input| builder.correlate(input, &weights));
    Ok(Stage { output: OutputType::Float, effect, ..stage })
}
