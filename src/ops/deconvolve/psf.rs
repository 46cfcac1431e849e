//! Makes a PSF as people have it fit for deconvolution: without the camera's offset, centred on its
//! peak, on the grid of the data, and with a sum of one.

use ndarray::{Array3, Axis};

use super::*;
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
type Voxels = Array3<f64>;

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
        let (peak, steps) = (peak_of(&psf)?, steps_of(spec, volume)?);

        let mut changes = Vec::new();
        changes.extend((offset != 0.0).then(|| format!("subtracts an offset of {}", rounded(offset, 4))));
        if peak != [x, y, z].map(|it| (it - 1) as f64 / 2.0) {
            changes.push(format!("centres it on {}", peak.map(|it| rounded(it, 4)).join(",")));
        }
        changes.extend((steps != [1.0; 3]).then(|| "resamples it to the input's spacing".into()));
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
        Ok([psf?, mirrored?])
    }
}

/// Subtracts the camera's offset, and returns it. Unless it is given, the background's noise is
/// erased too, because its positive half would outweigh the bead.
fn remove_background(psf: &mut Voxels, given: Option<f64>) -> Result<f64> {
    let mut sorted = Vec::from_iter(psf.iter().copied());
    sorted.sort_unstable_by(f64::total_cmp);
    let (least, peak) = (sorted[0], sorted[sorted.len() - 1]);

    // The background is the commonest value. Only its noise reaches below it.
    let quarter = densest_quarter(&sorted);
    let (width, common) = (quarter[quarter.len() - 1] - quarter[0], densest_quarter(quarter));
    let common = common[common.len() / 2];
    let [below, up_to] =
        [f64::lt, f64::le].map(|test| sorted.partition_point(|it| test(it, &common)));
    let squares: f64 = sorted[..below].iter().map(|it| (it - common).powi(2)).sum();
    let noise = (2.0 * squares / (below + up_to) as f64).sqrt();
    // A tiny kernel has no background, and only seems to have one because of its symmetry.
    let is_image = sorted.len() >= 49 && psf.shape().iter().any(|&length| length >= 7);
    let has_background = is_image && peak - common > 10.0 * width;
    let has_offset = has_background && common > 4.0 * width && common > 3.0 * noise;
    let negatives = &sorted[..sorted.partition_point(|&it| it < 0.0)];
    let is_noise_around_zero =
        has_background && 10 * negatives.len() >= sorted.len() && -least < 10.0 * width;

    let (offset, faintest) = match given {
        Some(offset) if !offset.is_finite() => {
            return Err(usage!(parameter("psf-offset"), " must be finite, not {offset}"));
        }
        Some(offset) => (offset, 0.0),
        None if has_offset || is_noise_around_zero => (common, 3.0 * noise),
        // Computing or resampling a PSF may leave traces below 0.
        None if -negatives.iter().sum::<f64>() <= 1e-4 * psf.sum() => (0.0, 0.0),
        None => return Err(usage!("the PSF is negative, down to {least}, but light never is")),
    };
    psf.mapv_inplace(|it| if it - offset > faintest { it - offset } else { 0.0 });
    match psf.sum() > 0.0 {
        true => Ok(offset),
        false => Err(usage!("the PSF is empty: no voxel lies above {offset}")),
    }
}

/// The shortest range that holds a quarter of some sorted values. Of several, it is the fullest.
fn densest_quarter(sorted: &[f64]) -> &[f64] {
    let ranges = sorted.iter().zip(&sorted[sorted.len() / 4..]);
    let least = ranges.clone().map(|(low, high)| high - low).fold(f64::INFINITY, f64::min);
    let shortest = ranges.filter(|(low, high)| *high - *low == least).map(|(low, high)| {
        &sorted[sorted.partition_point(|it| it < low)..sorted.partition_point(|it| it <= high)]
    });
    shortest.rev().max_by_key(|it| it.len()).expect("there is a value")
}

/// Finds the peak, in voxels. It is the middle voxel if none is brighter, and else the centroid of
/// the brightest voxels.
fn peak_of(psf: &Voxels) -> Result<[f64; 3]> {
    let ((depth, height, width), peak) = (psf.dim(), psf.fold(0.0, |most, it| it.max(most)));
    let size = [width, height, depth];
    let at = |place: [f64; 3]| psf[[Z, Y, X].map(|axis| place[axis].round() as usize)];
    let middle = size.map(|it| (it - 1) as f64 / 2.0);
    if size.iter().all(|it| it % 2 == 1) && at(middle) == peak {
        return Ok(middle);
    }
    let (mut moments, mut total) = ([0.0; 3], 0.0);
    for ((z, y, x), value) in psf.indexed_iter() {
        let weight = (value / peak - 0.75).max(0.0);
        moments.iter_mut().zip([x, y, z]).for_each(|(sum, at)| *sum += weight * at as f64);
        total += weight;
    }
    // Interpolation blurs, which a quarter of a voxel is not worth.
    let snapped = |at: f64| if (at - at.round()).abs() <= 0.25 { at.round() } else { at };
    let centroid = moments.map(|it| snapped((it / total * 1e3).round() / 1e3));
    let is_on_face =
        |axis: usize| size[axis] > 2 && (centroid[axis] - middle[axis]).abs() >= middle[axis];
    if [X, Y, Z].into_iter().any(is_on_face) || at(centroid) < peak / 2.0 {
        return Err(usage!(
            "the PSF's brightest voxels form no single peak inside it; crop it around one bead, or \
             move the peak from the corner to the middle"
        ));
    }
    Ok(centroid)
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
    // A PSF that is larger than a window fails later, and need not be made whole.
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
fn combined(psf: &Voxels, axis: usize, slices: impl Iterator<Item = Taps>) -> Voxels {
    let (axis, slices, mut shape) = (Axis(Z - axis), Vec::from_iter(slices), psf.raw_dim());
    shape[axis.index()] = slices.len();
    let mut result = Voxels::zeros(shape);
    for (mut slice, taps) in result.axis_iter_mut(axis).zip(slices) {
        taps.into_iter()
            .for_each(|(at, weight)| slice.scaled_add(weight, &psf.index_axis(axis, at)));
    }
    result
}
