//! The Gaussian filter.

use super::*;
use crate::{graph::weights, spec::Lengths, text::rounded};

pub static OP: Op = Op {
    name: "gaussian",
    about: "Gaussian smoothing",
    group: Group::Denoise,
    examples: &[
        "--sigma 2,2,1 in.tif out.tif",
        "--fwhm 4mm --mask brain.nii.gz bold.nii.gz smooth.nii.gz",
    ],
    parameters: &[OWN],
    omits_nan: true,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("sigma", Syntax::Lengths,
        "Standard deviation, in voxels or in nm, um or mm; 0 skips an axis"),
    Parameter::new("fwhm", Syntax::Lengths, "Full width at half maximum, in place of --sigma"),
    Parameter::new("truncate", Syntax::Number("N"),
        "Cut the weights off at this many sigmas").or("4"),
];

impl Filter {
    /// Gaussian smoothing. A sigma of 0 skips its axis.
    pub fn gaussian(sigma: impl Into<Lengths>) -> Self {
        Self::of(StageSpec::new(&OP).with("sigma", sigma.into()))
    }

    /// Cuts a Gaussian off at this many sigmas, in place of 4.
    pub fn truncate(self, sigmas: f64) -> Self {
        self.set("truncate", sigmas, Some("`truncate` must follow a Gaussian"))
    }

    /// The first FWHM that is in voxels of the input, and its numbers.
    pub(crate) fn fwhm_in_voxels(&self) -> Option<(Lengths, [f64; 3])> {
        let unbinned = self.specs.iter().take_while(|spec| *spec.op != bin::OP);
        let mut widths = unbinned.filter_map(|spec| spec.optional::<Lengths>("fwhm"));
        let width = widths.find(|width| !width.has_unit())?;
        Some((width, width.in_voxels(None).ok()?))
    }
}

fn resolve(spec: &StageSpec, spacing: Option<&Spacing>) -> Result<Stage> {
    let name = spec.one_of(&["sigma", "fwhm"])?;
    let (width, truncate): (Lengths, f64) = (spec.get(name)?, spec.get("truncate")?);
    let per_sigma = if name == "fwhm" { (8.0 * std::f64::consts::LN_2).sqrt() } else { 1.0 };
    let reach = |sigma| weights::gaussian_radius(sigma, truncate);
    let sigmas = width.in_voxels(spacing)?.map(|voxels| {
        // The rounding of a stored spacing must not cost the last weight.
        let sigma = voxels / per_sigma;
        if reach(sigma * width.slack()) > reach(sigma) { sigma * width.slack() } else { sigma }
    });
    let [x, y, z] = sigmas.map(|sigma| weights::gaussian(sigma, truncate));
    let rows = [x?, y?, z?];
    let size = rows.each_ref().map(Vec::len);
    let stage = Stage::new(size, move |builder, input| builder.weighted_mean(input, &rows));
    let detail = format!("sigma {}", sigmas.map(|sigma| rounded(sigma, 4)).join(","));
    Ok(Stage { detail: Some(detail), ..stage.averages() })
}
