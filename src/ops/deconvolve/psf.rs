//! Makes a PSF as people have it fit for deconvolution: without the camera's offset, centred on its
//! peak, on the grid of the data, and with a sum of one.

use ndarray::{Array3, Axis};

use super::{
    bead::{peak_of, remove_background},
    *,
};
use crate::{
    global::resample::{AxisKernel, Interpolation, Taps},
    graph::{correlation::Correlation, footprint::MAX_WIDTH, weights::Weights},
    text::listed,
    volume::{Grid, X, Y, Z},
};

pub enum Psf {
    Gaussian(GaussianKernel),
    /// The weights, and a note on what was done to them.
    Given(Weights, Option<Message>),
}

/// The PSF's voxels, indexed `[z, y, x]`.
pub type Voxels = Array3<f64>;

impl Psf {
    pub fn new(spec: &StageSpec, volume: &StageInput) -> Result<Self> {
        if spec.one_of(&["psf", "sigma"])? == "sigma" {
            spec.at_most_one(&["sigma", "psf-offset", "psf-spacing"])?;
            return GaussianKernel::new(spec, spec.get("sigma")?, 1.0, volume).map(Self::Gaussian);
        }
        let NumberBlock { size: [x, y, z], values, .. } = spec.get("psf")?;
        if let Some(value) = values.iter().find(|it| !it.is_finite()) {
            return Err(usage!("the PSF is not finite: it holds {value}"));
        }
        let mut psf = Voxels::from_shape_vec((z, y, x), values.to_vec()).expect("it fills its box");
        let offset = remove_background(&mut psf, spec.optional("psf-offset"))?;
        let (peak, steps) = (peak_of(&psf, offset != 0.0)?, steps_of(spec, volume)?);

        let mut changes = Vec::new();
        changes.extend(
            (offset != 0.0).then(|| format!("subtracts an offset of {}", rounded(offset, 4))),
        );
        if peak != [x, y, z].map(|it| (it - 1) as f64 / 2.0) {
            changes.push(format!("centres it on {}", peak.map(|it| rounded(it, 4)).join(",")));
        }
        let spacing = spec.optional::<Lengths>("psf-spacing").filter(|_| steps != [1.0; 3]);
        changes.extend(spacing.map(|own| {
            let (steps, unit) = (own.numbers().map(|it| rounded(it, 4)), own.unit());
            format!(
                "resamples it from steps of {}{}",
                steps.join(","),
                unit.map_or("", |it| it.symbol())
            )
        }));
        let note = (!changes.is_empty())
            .then(|| message!("deconvolve adapts the PSF: it ", listed(&changes, "and")));

        let mut centre = [0; 3];
        for axis in [X, Y, Z] {
            (psf, centre[axis]) = around(&psf, axis, peak[axis], steps[axis]);
            (psf, centre[axis]) = trimmed(&psf, axis, centre[axis], volume.extent().is_some())?;
        }
        // Slices that the border leads to the same slice of a thin stack become one.
        if let Some(extent) = volume.extent().filter(|it| psf.dim().0 > 2 * it[Z]) {
            let offset = |z: usize| {
                spec.border().shortest_offset(z as isize - centre[Z] as isize, extent[Z])
            };
            let offsets = Vec::from_iter((0..psf.dim().0).map(offset));
            let (first, last) = offsets.iter().fold((0, 0), |(a, b), &it| (it.min(a), it.max(b)));
            let slices =
                |to| (0..offsets.len()).filter(|&z| offsets[z] == to).map(|z| (z, 1.0)).collect();
            (psf, centre[Z]) =
                (combined(&psf, Z, (first..=last).map(slices)), first.unsigned_abs());
        }
        let (z, y, x) = psf.dim();
        let weights = Weights { size: [x, y, z], centre, values: psf.iter().copied().collect() };
        Ok(Self::Given(weights.normalized()?, note))
    }

    pub fn size(&self) -> Extent {
        match self {
            Self::Gaussian(kernel) => kernel.size(),
            Self::Given(weights, _) => weights.size,
        }
    }

    pub fn note(&self) -> Option<Message> {
        if let Self::Given(_, note) = self { note.clone() } else { None }
    }

    /// The convolutions with the PSF and with its mirror image, for voxels of this type.
    pub fn convolutions(&self, sample: SampleType) -> Result<[Correlation; 2]> {
        let [psf, mirrored] = match self {
            Self::Gaussian(kernel) => [(); 2].map(|()| Correlation::of_rows(kernel.rows(), sample)),
            Self::Given(weights, _) => {
                [&weights.clone().flipped(), weights].map(|it| Correlation::new(it, sample))
            }
        };
        Ok([psf?, mirrored?].map(|it| Correlation { has_small_tiles: it.size[Z] > 1, ..it }))
    }
}

/// The input's steps, in voxels of the PSF. Where either spacing is not known, they count as equal.
fn steps_of(spec: &StageSpec, volume: &StageInput) -> Result<[f64; 3]> {
    let Some(own) = spec.optional::<Lengths>("psf-spacing") else { return Ok([1.0; 3]) };
    let (option, numbers) = (parameter_set_to("psf-spacing", own), own.numbers());
    let Some(unit) = own.unit().filter(|_| numbers.iter().all(|it| *it >= 0.0)) else {
        return Err(usage!(option, " needs lengths with a unit, as in 0.1,0.1,0.3um"));
    };
    let step = |axis: usize| {
        let step = volume.facts.spacing?.step_in(axis, unit)? / numbers[axis];
        Some(if (step - 1.0).abs() < 1e-3 { 1.0 } else { step }).filter(|it| it.is_finite())
    };
    let steps = [X, Y, Z].map(|axis| step(axis).unwrap_or(1.0));
    match steps.iter().all(|it| (1.0 / 16.0..=64.0).contains(it)) {
        true => Ok(steps),
        false => Err(usage!(
            "the PSF's spacing of {own} is far from the input's; give the true one with ",
            parameter("psf-spacing"),
            ", or the input's with ",
            JobOption::VoxelSize
        )),
    }
}

/// Samples an axis at `peak`, and in steps from there. Returns the new index of the peak too.
fn around(psf: &Voxels, axis: usize, peak: f64, step: f64) -> (Voxels, usize) {
    let length = psf.len_of(Axis(Z - axis));
    // `trimmed` keeps only a window's width, so twice that is enough to tell how much light is lost.
    let [before, after] = [peak, (length - 1) as f64 - peak]
        .map(|room| (((room + 0.5) / step - 1e-6) as usize).min(MAX_WIDTH));
    let (count, start) = (before + 1 + after, peak + 0.5 - (before as f64 + 0.5) * step);
    let grid = Grid { extent: [count; 3], scale: [step; 3], offset: [start; 3] };
    let kernel = AxisKernel::new([length; 3], &grid, axis, Interpolation::Cubic);
    let mut sampled = combined(psf, axis, (0..count).map(|index| kernel.taps(index)));
    sampled.mapv_inplace(|it| it.max(0.0));
    (sampled, before)
}

/// Cuts off the ends of an axis that hold next to no light, and those that no window reaches.
/// Returns the new index of the centre too.
fn trimmed(psf: &Voxels, axis: usize, centre: usize, is_final: bool) -> Result<(Voxels, usize)> {
    const NEGLIGIBLE: f64 = 1e-8;
    const MOST_LOST: f64 = 0.01;
    let (total, reach) = (psf.sum(), MAX_WIDTH / 2);
    let shares = Vec::from_iter(psf.axis_iter(Axis(Z - axis)).map(|it| it.sum() / total));
    let mut kept = centre.saturating_sub(reach)..shares.len().min(centre + reach + 1);
    if is_final && shares[kept.clone()].iter().sum::<f64>() < 1.0 - MOST_LOST {
        return Err(usage!(
            "at the input's spacing, over 1% of the PSF's light lies past the limit of {reach} \
             voxels from its peak; crop it"
        ));
    }
    while kept.start < centre && shares[kept.start] < NEGLIGIBLE {
        kept.start += 1;
    }
    while kept.end > centre + 1 && shares[kept.end - 1] < NEGLIGIBLE {
        kept.end -= 1;
    }
    Ok((psf.slice_axis(Axis(Z - axis), kept.clone().into()).to_owned(), centre - kept.start))
}

/// Makes each new slice along an axis as a weighted sum of the old ones.
pub fn combined(psf: &Voxels, axis: usize, slices: impl Iterator<Item = Taps>) -> Voxels {
    let (axis, slices, mut shape) = (Axis(Z - axis), Vec::from_iter(slices), psf.raw_dim());
    shape[axis.index()] = slices.len();
    let mut result = Voxels::zeros(shape);
    for (mut slice, taps) in result.axis_iter_mut(axis).zip(slices) {
        taps.into_iter()
            .for_each(|(at, weight)| slice.scaled_add(weight, &psf.index_axis(axis, at)));
    }
    result
}
