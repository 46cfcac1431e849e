//! Non-local means.

use super::*;
use crate::graph::adaptive::{AdaptiveMean, MAX_PATCH, check_magnitude, check_search};

pub static OP: Op = Op {
    name: "nlmeans",
    about: "Non-local means: less noise, with edges and fine detail kept",
    group: Group::Denoise,
    examples: &[
        "in.tif out.tif",
        "--rician --search 7 scan.nii.gz clean.nii.gz",
        "--patch 5,5,1 --search 11,11,1 --noise 120 --strength 90 in.tif slices.tif",
    ],
    parameters: &[OWN, BACKGROUND],
    edges: EdgeDefaults::Usual,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("patch", Syntax::Widths,
        "Odd width in voxels of the patches that are compared, up to 15").or("3"),
    Parameter::new("search", Syntax::Widths,
        "Odd width in voxels of the box that is averaged; the time follows its volume").or("11"),
    Parameter::new("noise", Syntax::Number("S"),
        "Standard deviation of the noise [default: estimated for each channel]").per_channel(),
    Parameter::new("strength", Syntax::Number("H"),
        "More is smoother; in the voxels' unit [default: 0.6 times the noise]"),
    Parameter::new("rician", Syntax::Switch, "Remove the bias that noise gives a magnitude MRI"),
];

impl Filter {
    /// Non-local means, with patches of 3, a search box of 11, and the noise estimated.
    ///
    /// ```
    /// use volfilter::Filter;
    ///
    /// let flat = Filter::nlmeans().patch([5, 5, 1]).search([21, 21, 1]).noise(12.0);
    /// assert_eq!(flat, "nlmeans --patch 5,5,1 --search 21,21,1 --noise 12".parse()?);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn nlmeans() -> Self {
        Self::of(StageSpec::new(&OP))
    }

    /// The odd widths of the patches that non-local means compares.
    pub fn patch(self, xyz: [usize; 3]) -> Self {
        self.set("patch", xyz, Some("`patch` must follow non-local means"))
    }

    /// The odd widths of the box that non-local means averages.
    pub fn search(self, xyz: [usize; 3]) -> Self {
        self.set("search", xyz, Some("`search` must follow non-local means"))
    }

    /// The standard deviation of the noise, in place of the estimate of non-local means.
    pub fn noise(self, deviation: f64) -> Self {
        self.set("noise", deviation, Some("`noise` must follow non-local means"))
    }

    /// How much non-local means smooths, in place of 0.6 times the noise.
    pub fn strength(self, strength: f64) -> Self {
        self.set("strength", strength, Some("`strength` must follow non-local means"))
    }

    /// Makes non-local means remove the bias that noise gives a magnitude MRI.
    pub fn rician(self) -> Self {
        self.set("rician", true, Some("`rician` must follow non-local means"))
    }
}

fn odd_widths(spec: &StageSpec, name: &'static str) -> Result<Extent> {
    let widths: Extent = spec.get(name)?;
    match widths.iter().find(|width| *width % 2 == 0) {
        Some(even) => Err(usage!(
            parameter(name),
            " takes odd widths, so that it has a centre, not {even}; 1 leaves an axis out"
        )),
        None => Ok(widths),
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    if let Some(wide) = spec.get::<Extent>("patch")?.iter().find(|&&width| width > MAX_PATCH) {
        let patch = parameter("patch");
        return Err(usage!(patch, " is {wide} voxels wide, but the limit is {MAX_PATCH}"));
    }
    check_search(spec.get("search")?, parameter("search").into())?;
    let (patch, search) = (odd_widths(spec, "patch")?, odd_widths(spec, "search")?);
    let (noise, strength) = (spec.per_channel("noise", volume)?, spec.optional("strength"));
    noise.iter().try_for_each(|&noise| check_magnitude("noise", noise))?;
    check_magnitude("strength", strength)?;
    let rician = spec.get("rician")?;
    let mean = AdaptiveMean { patch, search, strength, rician, ..AdaptiveMean::default() };
    let stage =
        Stage::new(search, move |builder, input| builder.adaptive_mean(input, &mean, &noise));
    let detail = format!("patch {}{}", dimensions(patch), if rician { ", Rician" } else { "" });
    Ok(Stage { detail: Some(detail), effect: Effect::Blends, ..stage })
}
