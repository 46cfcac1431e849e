//! Frangi's vesselness: how much the surroundings of a voxel look like a tube.

mod hessian;

use super::*;
use crate::graph::measurement::Purpose;
use hessian::Hessian;

pub static OP: Op = Op {
    name: "vesselness",
    about: "Bring out vessels and fibres: Frangi's measure, from 0 to 1",
    group: Group::Features,
    examples: &[
        "--sigma 1.5 in.tif vessels.tif",
        "--sigma 1mm --sigma2 2mm --scales 2 --which dark brain.nii.gz veins.nii.gz",
    ],
    parameters: &[SIGMA, OWN, TRUNCATE],
    edges: EdgeDefaults::PropagatesNan,
    resolve,
};

const MOST_SCALES: usize = 32;

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("sigma2", Syntax::Lengths, "The last of several scales, which start at --sigma"),
    Parameter::new("scales", Syntax::Count("N"),
        "So many scales in equal ratios, of which the greatest result counts [default: 4]"),
    Parameter::new("which", Syntax::Choice(&["bright", "dark"]),
        "Whether the tubes are brighter or darker than their surroundings").or("bright"),
    Parameter::new("contrast", Syntax::Number("C"),
        "Less brings out fainter tubes [default: half the greatest norm of the Hessian]")
        .per_channel(),
];

impl Filter {
    /// Frangi's measure of tubes, from 0 to 1, as f32. It is greatest where sigma is about 0.7 times
    /// the tube's radius.
    ///
    /// ```
    /// use volfilter::{Filter, Which};
    ///
    /// let vessels = Filter::vesselness(1.0, Which::Bright).sigma2(4.0).scales(3);
    /// assert_eq!(vessels, "vesselness --sigma 1 --sigma2 4 --scales 3".parse()?);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn vesselness(sigma: impl Into<Lengths>, which: Which) -> Self {
        let spec = StageSpec::new(&OP).with("sigma", sigma.into());
        Self::of(spec.with("which", Argument::choice(which)))
    }

    /// The number of scales from sigma to [`sigma2`](Self::sigma2), in place of 4.
    pub fn scales(self, count: usize) -> Self {
        self.set("scales", count, Some("`scales` must follow `vesselness`"))
    }

    /// The contrast of [`vesselness`](Self::vesselness), in place of the measured one.
    pub fn contrast(self, contrast: f64) -> Self {
        self.set("contrast", contrast, Some("`contrast` must follow `vesselness`"))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let scales = scales(spec, volume)?;
    let sign = if spec.choice::<Which>("which")? == Which::Dark { -1.0 } else { 1.0 };
    let contrasts: Vec<Option<f64>> = spec.per_channel("contrast", volume)?;
    if let Some(wrong) = contrasts.iter().flatten().find(|it| !(1e-30..=1e30).contains(*it)) {
        return Err(usage!(parameter("contrast"), " takes 1e-30 to 1e30, not {wrong}"));
    }
    let levels =
        Vec::from_iter(contrasts.iter().map(|it| [Some(it.map_or(Level::Max, Level::from)), None]));
    let size = [0, 1, 2].map(|axis| scales.iter().fold(1, |most, it| it.size()[axis].max(most)));
    let detail = Some(match &scales[..] {
        [first, .., last] => {
            format!("{} scales, {} to {}", scales.len(), first.describe(), last.describe())
        }
        _ => scales[0].describe(),
    });

    let stage = Stage::new(size, move |builder, input| {
        // Only the contrast and the result keep to a mask. Its edge would look like a structure.
        let mask = builder.mask.take();
        let norm = greatest(builder, input, &scales, |hessian| {
            hessian.squared_norm().map(Operation::Sqrt) * 0.5
        })?;
        builder.mask = mask;
        let [gain, ..] = builder.measure_derived(norm, input, Purpose::Contrast, levels.clone());
        builder.mask = None;
        let result =
            greatest(builder, input, &scales, |hessian| frangi(&hessian.times(&(&gain * sign))))?;
        builder.mask = mask;
        Ok(builder.inside_mask(result, 0.0))
    });
    Ok(Stage { detail, is_sparse: true, ..stage }.gives(OutputType::Single))
}

/// The measure for bright tubes, of a Hessian in units of the contrast.
fn frangi(hessian: &Hessian) -> Expression {
    let exp = |factor: f64, power: Expression| (power * factor).map(Operation::Exp);
    let one = Expression::from(1.0);
    // A tube curves down across it, and more than it curves in any way along it.
    let (l3, l2, l1) = hessian.eigenvalues();
    let is_no_tube = Expression::from(0.0).apply(Operation::LessOrEqual, [&l2 + &l1]);
    let (ratio, no_blob) = (&l2 / &l3, exp(-2.0, &l1 * &l1 / (&l2 * &l3)));
    let shape = match hessian.is_flat() {
        true => no_blob,
        false => (&one - exp(-2.0, &ratio * &ratio)) * no_blob,
    };
    is_no_tube.choose(0.0, shape * (&one - exp(-0.5, hessian.squared_norm())))
}

/// The greatest result of a function of the Hessian, over all scales.
fn greatest(
    builder: &mut Builder,
    input: Value,
    scales: &[GaussianKernel],
    function: impl Fn(&Hessian) -> Expression,
) -> Result<Value> {
    let mut most = None;
    for scale in scales {
        let own = function(&Hessian::new(builder, input, scale)?);
        let so_far = most.map(|it| builder.voxel(it));
        most = Some(builder.calculate(so_far.into_iter().fold(own, Expression::max)));
    }
    Ok(most.expect("there is a scale"))
}

/// The Gaussians of the scales. They leave out an axis that is one voxel long.
fn scales(spec: &StageSpec, volume: &StageInput) -> Result<Vec<GaussianKernel>> {
    let (first, last): (Lengths, Option<Lengths>) = (spec.get("sigma")?, spec.optional("sigma2"));
    let count = match (last, spec.optional("scales")) {
        (None, None | Some(1)) => 1,
        (None, _) => {
            return Err(usage!(
                parameter("scales"),
                " needs ",
                parameter("sigma2"),
                " as the last scale"
            ));
        }
        (_, None) => 4,
        (_, Some(count @ 2..=MOST_SCALES)) => count,
        (_, Some(count)) => {
            return Err(usage!(parameter("scales"), " takes 2 to {MOST_SCALES}, not {count}"));
        }
    };
    let extent = volume.extent().unwrap_or([2; 3]);
    let ends = [first, last.unwrap_or(first)].map(|it| it.along(extent.map(|length| length > 1)));
    let axes = ends.map(|it| it.numbers().map(|sigma| sigma != 0.0));
    if axes[0] != axes[1] || axes[0].iter().filter(|it| **it).count() < 2 {
        return Err(usage!(
            "every sigma must be above 0 along the same two or three axes that are longer than one voxel"
        ));
    }
    let [first, last] = ends.map(|it| it.in_voxels(volume.facts.spacing.as_ref()));
    let (first, last) = (first?, last?);
    let scale = |index: usize| {
        let share = index as f64 / (count - 1).max(1) as f64;
        let sigmas = [0, 1, 2].map(|axis| first[axis].powf(1.0 - share) * last[axis].powf(share));
        GaussianKernel::new(spec, sigmas.into(), 1.0, volume)
    };
    (0..count).map(scale).collect()
}
