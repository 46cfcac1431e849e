//! Resampling onto another grid with the same axes.

mod like;

use std::path::PathBuf;

use super::*;
use crate::{
    global::resample::{Interpolation, Resample},
    graph::{stage::Scaling, whole::Shape},
    spec::setting::FINEST,
    volume::{Grid, Spacing},
};

pub static OP: Op = Op {
    name: "resample",
    about: "Put a volume on a finer or coarser grid",
    group: Group::Geometry,
    examples: &[
        "--spacing finest in.tif cubes.tif",
        "--factor 2,2,1 --by cubic in.tif large.tif",
        "--spacing 3mm bold.nii.gz coarse.nii.gz",
    ],
    parameters: &[OWN],
    edges: EdgeDefaults::FixedBorder,
    resolve,
};

#[rustfmt::skip]
const OWN: &[Parameter] = &[
    Parameter::new("spacing", Syntax::Spacing,
        "The new voxel size, as in 0.5um; 0 keeps an axis, and `finest` gives cubes"),
    Parameter::new("factor", Syntax::Lengths,
        "So many times the voxels along each axis: 2, or 0.5,0.5,1"),
    Parameter::new("like", Syntax::Path, "Take the grid of this volume"),
    Parameter::new("by", Syntax::Choice(&["linear", "cubic", "nearest"]),
        "How voxels are interpolated [default: linear; nearest for masks and labels]"),
];

/// The most by which one axis may grow or shrink, and by which the whole volume may grow.
const MOST_FACTOR: f64 = 255.0;
const MOST_GROWTH: f64 = 4096.0;
/// Files have this limit too. It also keeps sizes from overflowing in a chain of resamplings.
const MOST_VOXELS: f64 = (1_u64 << 45) as f64;
/// Steps that differ by less than this share are the same step, stored as f32 or as a ratio.
const ROUNDING: f64 = 1e-6;

impl Filter {
    /// The volume with so many times the voxels along x, y and z. The grids share their first
    /// corner, and an axis of length 1 stays.
    ///
    /// ```
    /// use volfilter::{Filter, Interpolation};
    ///
    /// let large = Filter::resample([2.0, 2.0, 1.0]).interpolation(Interpolation::Cubic);
    /// assert_eq!(large, "resample --factor 2,2,1 --by cubic".parse()?);
    /// # Ok::<(), volfilter::Error>(())
    /// ```
    pub fn resample(factor: [f64; 3]) -> Self {
        Self::of(StageSpec::new(&OP).with("factor", Lengths::from(factor)))
    }

    /// As [`resample`](Self::resample), to this voxel size. It needs a unit, and 0 keeps an axis.
    pub fn resample_to(spacing: Lengths) -> Self {
        Self::of(StageSpec::new(&OP).with("spacing", spacing))
    }

    /// As [`resample`](Self::resample), to cubes as wide as the shortest side of a voxel.
    pub fn resample_to_finest() -> Self {
        Self::of(StageSpec::new(&OP).with("spacing", FINEST.to_owned()))
    }

    /// The volume on the grid of this file, whose axes must be parallel to its own.
    pub fn resample_like(file: impl AsRef<Path>) -> Self {
        Self::of(StageSpec::new(&OP).with("like", file.as_ref().to_owned()))
    }

    /// How voxels are resampled, in place of linearly, or by the nearest for masks and labels.
    pub fn interpolation(self, by: Interpolation) -> Self {
        self.set("by", Argument::choice(by), Some("`interpolation` must follow a resampling"))
    }
}

fn resolve(spec: &StageSpec, volume: &StageInput) -> Result<Stage> {
    let values = volume.facts.values;
    let usual =
        if values == Values::Intensity { Interpolation::Linear } else { Interpolation::Nearest };
    let by = spec.optional("by").map_or(usual, Argument::variant);
    if values == Values::Labels && by != Interpolation::Nearest {
        return Err(usage!(
            "it holds labels, which interpolation would mix into numbers of no region; use ",
            parameter_set_to("by", "nearest"),
            ", or ",
            JobOption::Values.set_to("intensity"),
            " to take them for plain numbers"
        ));
    }
    if spec.optional::<String>("mask").is_some() {
        return Err(usage!(
            "resample moves every voxel, so it takes no ",
            JobOption::Mask,
            " of its own; drop it"
        ));
    }
    let way = spec.one_of(&["spacing", "factor", "like"])?;
    // Before a file is open, one voxel stands for the volume, and stays as it is.
    let extent = volume.extent().unwrap_or([1; 3]);
    let grid = match (way, spec.get::<Argument>(way)?) {
        ("like", path) => like::grid(&PathBuf::from(path), volume)?,
        ("factor", factor) => with_steps(extent, steps_of_factor(factor.into())?),
        (_, spacing) => {
            with_steps(extent, steps_of_spacing(spacing, extent, volume.facts.spacing)?)
        }
    };
    check_limits(&grid, extent, way)?;

    let stage = Stage::new([1; 3], move |builder, input| {
        let checked = builder.refusing_nan(input);
        Ok(match builder.mask.filter(|_| by != Interpolation::Nearest) {
            Some(mask) => resampled_in_mask(builder, checked, mask, grid, by),
            None => resampled(builder, checked, grid, by),
        })
    });
    let method: String = Argument::choice(by).into();
    let stage = Stage {
        grid: Some(grid),
        detail: Some(format!("{method}, to {}", dimensions(grid.extent))),
        lower_mask: Some(Box::new(move |builder, mask| {
            Ok(resampled(builder, mask, grid, Interpolation::Nearest))
        })),
        ..stage
    };
    let (scaling, effect) = match by {
        Interpolation::Nearest => (Scaling::Exact, Effect::Selects),
        _ => (Scaling::UpToRounding, Effect::Blends),
    };
    // Where another file's grid reaches past the volume, it is a real-world 0.
    let scaling = if way == "like" { Scaling::NeedsRealValues } else { scaling };
    Ok(Stage { scaling, effect, ..stage })
}

fn resampled(builder: &mut Builder, input: Value, mut grid: Grid, by: Interpolation) -> Value {
    let own = builder.shape(input);
    // A mask that is one image stays one image, and is still used for every slice.
    for axis in (0..3).filter(|&axis| own.extent[axis] == 1) {
        (grid.extent[axis], grid.scale[axis], grid.offset[axis]) = (1, 1.0, 0.0);
    }
    let shape = match by {
        Interpolation::Nearest => own,
        _ => Shape { sample: builder.output_float(input), is_binary: false, ..own },
    };
    builder.global(
        Resample::new(own.extent, grid, by),
        input,
        Shape { extent: grid.extent, ..shape },
    )
}

/// Resamples so that a voxel inside the new mask is made only of voxels inside the old mask.
fn resampled_in_mask(
    builder: &mut Builder,
    input: Value,
    mask: Value,
    grid: Grid,
    by: Interpolation,
) -> Value {
    let inside = builder.inside_mask(input, 0.0);
    let [plain, sum, weight] = [input, inside, mask].map(|it| resampled(builder, it, grid, by));
    let new_mask = resampled(builder, mask, grid, Interpolation::Nearest);
    let weight = builder.voxel(weight);
    let has_weight = Expression::from(0.0).apply(Operation::Less, [weight.clone()]);
    let is_inside = builder.voxel(new_mask) & has_weight;
    let result = is_inside.choose(builder.voxel(sum) / weight, builder.voxel(plain));
    builder.calculate_output(result, plain)
}

/// The grid whose steps are so many of the input's, from the same corner.
fn with_steps(extent: Extent, steps: [f64; 3]) -> Grid {
    let mut grid = Grid::of(extent);
    for axis in (0..3).filter(|&axis| extent[axis] > 1 && (steps[axis] - 1.0).abs() > ROUNDING) {
        grid.scale[axis] = steps[axis];
        grid.extent[axis] = ((extent[axis] as f64 / steps[axis] + 0.5) as usize).max(1);
    }
    grid
}

fn is_in_limits(factor: f64) -> bool {
    factor > 0.0 && factor.max(factor.recip()) <= MOST_FACTOR * (1.0 + ROUNDING)
}

fn steps_of_factor(factor: Lengths) -> Result<[f64; 3]> {
    if factor.has_unit() {
        let given = parameter_set_to("factor", factor);
        return Err(usage!(given, " has a unit; for a voxel size, use ", parameter("spacing")));
    }
    if let Some(absurd) = factor.numbers().into_iter().find(|it| !is_in_limits(*it)) {
        let (absurd, most) = (rounded(absurd, 6), MOST_FACTOR);
        let factor = parameter("factor");
        return Err(usage!(factor, " takes 1/{most} to {most}, not {absurd}; 1 keeps an axis"));
    }
    Ok(factor.numbers().map(f64::recip))
}

fn steps_of_spacing(wanted: Argument, extent: Extent, own: Option<Spacing>) -> Result<[f64; 3]> {
    let (own, mut steps) = (own.unwrap_or_default(), [1.0; 3]);
    let axes = (0..3).filter(|&axis| extent[axis] > 1);
    if let Argument::Lengths(wanted) = wanted {
        let unit = wanted.unit().ok_or_else(|| {
            let given = parameter_set_to("spacing", wanted);
            usage!(given, " needs a unit, as in {wanted}um; or use ", parameter("factor"))
        })?;
        wanted.in_voxels(None)?;
        for axis in axes.filter(|&axis| wanted.numbers()[axis] > 0.0) {
            steps[axis] = wanted.in_steps(axis, unit, &own)?;
        }
        return Ok(steps);
    }
    let finest = axes.clone().filter_map(|axis| own.steps[axis]).fold(f64::INFINITY, f64::min);
    for axis in axes {
        let step = own.steps[axis].ok_or_else(|| {
            let (option, axis) = (parameter_set_to("spacing", FINEST), ["x", "y", "z"][axis]);
            usage!(option, " needs the spacing along {axis}, which is not known", Lengths::advice())
        })?;
        steps[axis] = finest / step;
    }
    Ok(steps)
}

fn check_limits(grid: &Grid, input: Extent, option: &'static str) -> Result<()> {
    if let Some(axis) = (0..3).find(|&axis| !is_in_limits(grid.scale[axis])) {
        let (times, axis) = (rounded(grid.scale[axis], 3), ["x", "y", "z"][axis]);
        return Err(usage!(
            parameter(option),
            " would make voxels {times} times as wide along {axis}, but the limits are \
             1/{MOST_FACTOR} and {MOST_FACTOR}; check the spacings and their units"
        ));
    }
    let [old, new] = [input, grid.extent].map(|it| it.iter().map(|it| *it as f64).product::<f64>());
    if new > (MOST_GROWTH * old).min(MOST_VOXELS).max(old) {
        let [old, new] = [input, grid.extent].map(dimensions);
        return Err(usage!(
            parameter(option),
            " would turn {old} voxels into {new}, but the limit is {MOST_GROWTH} times as many, \
             and 2^45; ask for a coarser grid"
        ));
    }
    Ok(())
}
