//! The difference of Gaussians.

use super::*;

pub static OP: Op = Op {
    name: "dog",
    about: "Bring out spots of one size: a Gaussian minus a wider one",
    group: Group::Features,
    examples: &["--sigma 1.5 in.tif spots.tif", "--sigma 0.5um --sigma2 2um in.tif blobs.tif"],
    parameters: &[SIGMA, OWN, TRUNCATE],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("sigma2", Syntax::Lengths,
        "Standard deviation of the Gaussian that is subtracted [default: 1.6 times --sigma]"),
];

impl Filter {
    /// A Gaussian minus one that is 1.6 times as wide, as a float.
    pub fn dog(sigma: impl Into<Lengths>) -> Self {
        Self::of(StageSpec::new(&OP).with("sigma", sigma.into()))
    }

    /// The width of the second Gaussian of [`dog`](Self::dog), or the last scale of
    /// [`vesselness`](Self::vesselness).
    pub fn sigma2(self, sigma: impl Into<Lengths>) -> Self {
        self.set("sigma2", sigma.into(), Some("`sigma2` must follow `dog` or `vesselness`"))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let sigma = spec.get("sigma")?;
    let (sigma2, factor) = spec.optional("sigma2").map_or((sigma, 1.6), |given| (given, 1.0));
    let first = GaussianKernel::new(spec, sigma, 1.0, volume)?;
    let second = GaussianKernel::new(spec, sigma2, factor, volume)?;
    let size = [0, 1, 2].map(|axis| first.size()[axis].max(second.size()[axis]));
    let detail = Some(format!("{}, minus {}", first.describe(), second.describe()));
    let doubt = first.doubt_about_derivatives(first.axes());
    let stage = Stage::new(size, move |builder, input| {
        let (narrow, wide) = (first.smooth(builder, input)?, second.smooth(builder, input)?);
        Ok(builder.subtract(narrow, wide))
    });
    Ok(Stage { detail, doubt, ..stage }.gives(OutputType::Float))
}
