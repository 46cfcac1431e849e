//! Unsharp masking.

use super::*;

pub static OP: Op = Op {
    name: "unsharp",
    about: "Sharpen: add what a Gaussian would remove",
    group: Group::Features,
    examples: &["--sigma 2 --amount 0.5 in.tif sharp.tif"],
    parameters: &[SIGMA, OWN, TRUNCATE],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("amount", Syntax::Number("A"), "How much of the difference is added").or("1"),
];

impl Filter {
    /// `v + amount * (v - Gaussian)`.
    pub fn unsharp(sigma: impl Into<Lengths>, amount: f64) -> Self {
        Self::of(StageSpec::new(&OP).with("sigma", sigma.into()).with("amount", amount))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let amount: f64 = spec.get("amount")?;
    if !(amount as f32).is_finite() {
        return Err(usage!(parameter("amount"), " takes a finite number, not {amount}"));
    }
    let kernel = GaussianKernel::new(spec, spec.get("sigma")?, 1.0, volume)?;
    let stage = kernel.stage(move |builder, input, kernel| {
        let smooth = kernel.smooth(builder, input)?;
        let [voxel, smooth] = [input, smooth].map(|value| builder.voxel(value));
        let sharp = &voxel + (&voxel - &smooth) * amount;
        // An infinite voxel would otherwise become NaN.
        Ok(builder.calculate(voxel.compare(Operation::Equal, smooth).choose(&voxel, sharp)))
    });
    Ok(Stage { effect: Effect::Blends, ..stage })
}
