//! The Gaussian filter.

use super::*;

pub static OP: Op = Op {
    name: "gaussian",
    about: "Gaussian smoothing",
    group: Group::Denoise,
    examples: &[
        "--sigma 2,2,1 in.tif out.tif",
        "--fwhm 4mm --mask brain.nii.gz bold.nii.gz smooth.nii.gz",
        "--sigma 30 --subtract --type u16 in.tif flat.tif",
    ],
    parameters: &[SIGMA, OWN, TRUNCATE, BACKGROUND],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("fwhm", Syntax::Lengths, "Full width at half maximum, in place of --sigma"),
    Parameter::new("order", Syntax::Widths,
        "Derivative along each axis: 0, 1 or 2. Any above 0 gives a float").or("0"),
];

impl Filter {
    /// Gaussian smoothing. A sigma of 0 skips its axis.
    pub fn gaussian(sigma: impl Into<Lengths>) -> Self {
        Self::of(StageSpec::new(&OP).with("sigma", sigma.into()))
    }

    /// Cuts a Gaussian off at this many sigmas, in place of 4, or of 2 in a bilateral filter.
    pub fn truncate(self, sigmas: f64) -> Self {
        self.set("truncate", sigmas, Some("`truncate` must follow a Gaussian"))
    }

    /// Makes a Gaussian give its derivative of order 0, 1 or 2 along each of x, y and z.
    pub fn order(self, xyz: [usize; 3]) -> Self {
        self.set("order", xyz, Some("`order` must follow a Gaussian"))
    }

    /// Finds the first FWHM that is given in voxels of the input. Returns it as given, and as
    /// numbers.
    pub(crate) fn fwhm_in_voxels(&self) -> Option<(Lengths, [f64; 3])> {
        let unbinned = self.specs.iter().take_while(|spec| spec.op.group != Group::Geometry);
        let mut widths = unbinned.filter_map(|spec| spec.optional::<Lengths>("fwhm"));
        let width = widths.find(|width| !width.has_unit())?;
        Some((width, width.in_voxels(None).ok()?))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let name = spec.one_of(&["sigma", "fwhm"])?;
    let factor = if name == "fwhm" { (8.0 * std::f64::consts::LN_2).sqrt().recip() } else { 1.0 };
    let (kernel, orders): (_, [usize; 3]) =
        (GaussianKernel::new(spec, spec.get(name)?, factor, volume)?, spec.get("order")?);
    if orders == [0; 3] {
        return Ok(kernel.stage(|builder, input, kernel| kernel.smooth(builder, input)).averages());
    }
    if let Some(order) = orders.iter().find(|&&order| order > 2) {
        return Err(usage!(parameter("order"), " takes 0, 1 or 2 for each axis, not {order}"));
    }
    if (0..3).any(|axis| orders[axis] > 0 && !kernel.axes().contains(&axis)) {
        return Err(usage!(
            parameter("order"),
            " needs a sigma above 0 along its axes; give the others 0, as in ",
            parameter_set_to("order", "1,0,0")
        ));
    }
    if spec.get("subtract")? || spec.get("divide")? {
        let [subtract, divide, order] = ["subtract", "divide", "order"].map(parameter);
        return Err(usage!(subtract, " and ", divide, " need a filter that smooths; drop ", order));
    }
    let doubt = kernel.doubt_about_derivatives((0..3).filter(|&axis| orders[axis] > 0).collect());
    let stage =
        kernel.stage(move |builder, input, kernel| kernel.derivative(builder, input, orders));
    Ok(Stage { doubt, ..stage }.gives(OutputType::Float))
}
