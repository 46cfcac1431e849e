//! The plain reference that the back ends are compared with. It pads, sorts, and sums in f64.

use std::{cmp::Ordering, f64::consts::LN_2};

use crate::{
    backend::{cells, engine::Counts, index_of, position_at},
    graph::{
        adaptive::AdaptiveMean,
        border::Border,
        step::{Exact, OutlierTest, Selection, Stencil, Step, Work},
        weights::{is_tap, outer_product},
    },
    volume::{Extent, Number, SampleType, X, Y, Z},
};

/// The share of the magnitude in [`Answer::exact`] by which a result may be off.
pub const TOLERANCE: f64 = 1e-5;

/// A whole volume of raw samples.
pub struct Volume<'a> {
    pub extent: Extent,
    pub samples: &'a [u64],
    pub mask: Option<&'a [u8]>,
}

/// One output voxel.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub raw: u64,
    pub counts: Counts,
    /// For a sum: its value before rounding, and the sum of the magnitudes of its terms.
    pub exact: Option<(f64, f64)>,
}

impl From<(u64, bool)> for Answer {
    fn from((raw, clipped): (u64, bool)) -> Self {
        Self { raw, counts: Counts { clipped: clipped.into(), ..Counts::default() }, exact: None }
    }
}

/// A valid voxel of a window, with its weight.
struct Member {
    raw: u64,
    value: Number,
    weight: f64,
}

/// The result of a step, from the extent and the raw samples of each of its inputs.
pub fn run(step: &Step, inputs: &[(Extent, &[u64])]) -> Vec<Answer> {
    let (extent, samples) = inputs[0];
    let raw = |input: usize, at: Extent| {
        let (own, samples) = inputs[input];
        let [x, y, z] = [X, Y, Z].map(|axis| (at[axis] * step.stride[axis]).min(own[axis] - 1));
        samples[(z * own[Y] + y) * own[X] + x]
    };
    let Work::Pointwise { expression, float } = &step.work else {
        let mask = step.masked().then(|| Vec::from_iter(cells(extent).map(|at| raw(1, at) as u8)));
        let volume = Volume { extent, samples, mask: mask.as_deref() };
        return match step.growth {
            [0, 0, 0] => windowed(step, &volume, 0..samples.len()),
            _ => grown(step, &volume),
        };
    };
    let answer_at = |at: Extent| match step.exact() {
        Some(Exact::Conversion) => step.input.cast(raw(0, at), step.output).into(),
        Some(Exact::Subtraction) => {
            step.output.encode(step.input.difference(raw(0, at), raw(1, at))).into()
        }
        None => {
            let place = |value| step.inputs.iter().position(|it| *it == value).expect("it is read");
            let voxel = |value, _| raw(place(value), at);
            let (value, slack) = match float {
                SampleType::F32 => expression.evaluate::<f32>(0, at, voxel),
                _ => expression.evaluate::<f64>(0, at, voxel),
            };
            let exact = (slack > 0.0).then_some((value, slack / TOLERANCE));
            Answer { exact, ..step.output.encode(Number::Float(value)).into() }
        }
    };
    cells(step.output_extent(extent)).map(answer_at).collect()
}

/// A step whose result is larger or smaller than its input.
fn grown(step: &Step, volume: &Volume) -> Vec<Answer> {
    let (own, margin) = (volume.extent, [X, Y, Z].map(|axis| step.margin(axis)));

    let extent = [X, Y, Z].map(|axis| own[axis] + 2 * margin[axis]);
    let mut samples = vec![step.raw_fill(); extent.iter().product()];
    for (cell, &raw) in cells(own).zip(volume.samples) {
        samples[index_of([X, Y, Z].map(|axis| cell[axis] + margin[axis]), extent)] = raw;
    }
    let cut = step.growth.map(|growth| growth.min(0).unsigned_abs());
    let kept = cells(step.output_extent(own))
        .map(|cell| index_of([X, Y, Z].map(|axis| cell[axis] + cut[axis]), extent));
    windowed(step, &Volume { extent, samples: &samples, mask: None }, kept)
}

/// A step with a window, at some of the voxels.
pub fn windowed(
    step: &Step,
    volume: &Volume,
    indices: impl IntoIterator<Item = usize>,
) -> Vec<Answer> {
    let taps: Vec<(Extent, f64)> = match &step.work {
        Work::Select(Selection { footprint, .. }) | Work::Mode(footprint) => {
            footprint.cells().map(|cell| (cell, 1.0)).collect()
        }
        Work::Extreme { stencil, .. } | Work::Sum { stencil, .. } => match stencil {
            Stencil::Dense(weights) => weights.taps().collect(),
            Stencil::Chords(chords) => chords.footprint.cells().map(|it| (it, 1.0)).collect(),
            Stencil::Separable(rows) => cells(step.size)
                .zip(outer_product(rows))
                .filter(|(cell, _)| (0..3).all(|axis| is_tap(rows[axis][cell[axis]])))
                .collect(),
        },
        Work::Adaptive(_) | Work::Pointwise { .. } => Vec::new(),
    };

    let answer_at = |index: usize| {
        let centre = volume.samples[index];
        if is_masked_out(step, volume, index) {
            return step.input.cast(centre, step.output).into();
        }
        let position = position_at(index, volume.extent);
        if let Work::Adaptive(mean) = &step.work {
            return adaptive(step, mean, volume, position)
                .unwrap_or(step.input.cast(centre, step.output).into());
        }
        let window =
            taps.iter().filter_map(|&(cell, weight)| member(step, volume, position, cell, weight));
        answer(step, centre, window.collect())
    };
    indices.into_iter().map(answer_at).collect()
}

fn is_masked_out(step: &Step, volume: &Volume, index: usize) -> bool {
    step.masked() && volume.mask.is_some_and(|mask| mask[index] == 0)
}

fn member(
    step: &Step,
    volume: &Volume,
    position: Extent,
    cell: Extent,
    weight: f64,
) -> Option<Member> {
    let folded = [X, Y, Z].map(|axis| {
        step.border.fold(
            (position[axis] + cell[axis]) as isize - step.centre[axis] as isize,
            volume.extent[axis],
        )
    });
    let (raw, value) = if let [Some(x), Some(y), Some(z)] = folded {
        let index = (z * volume.extent[Y] + y) * volume.extent[X] + x;
        if is_masked_out(step, volume, index) {
            return None;
        }
        (volume.samples[index], step.input.decode(volume.samples[index]))
    } else if step.border == Border::Constant {
        (step.raw_fill(), step.fill)
    } else {
        return None;
    };
    (!(value.is_nan() && step.omits_nan())).then_some(Member { raw, value, weight })
}

fn answer(step: &Step, centre: u64, mut window: Vec<Member>) -> Answer {
    let has_no_order = window.is_empty() || window.iter().any(|member| member.value.is_nan());
    match &step.work {
        Work::Adaptive(_) | Work::Pointwise { .. } => {
            unreachable!("it has no taps")
        }
        Work::Sum { average: true, .. } if window.is_empty() => step.without_answer(centre).into(),
        Work::Sum { average, .. } => {
            let divisor =
                if *average { window.iter().map(|member| member.weight).sum() } else { 1.0 };
            let terms = window.iter().map(|member| member.weight / divisor * member.value.to_f64());
            let (sum, magnitude) = (terms.clone().sum(), terms.map(f64::abs).sum());
            Answer {
                exact: Some((sum, magnitude)),
                ..step.output.encode(Number::Float(sum)).into()
            }
        }
        Work::Select(Selection { outliers: Some(_), .. }) if has_no_order => (centre, false).into(),
        _ if has_no_order => step.without_answer(centre).into(),
        Work::Extreme { greatest, .. } => {
            window.sort_by(ascending);
            (window[if *greatest { window.len() - 1 } else { 0 }].raw, false).into()
        }
        Work::Mode(_) => {
            window.sort_by(ascending);
            let own = step.input.decode(centre);
            let equals = window.chunk_by(|a, b| a.value == b.value).rev();
            let winners =
                equals.max_by_key(|it| (it.len(), it[0].value == own)).expect("not empty");
            // The two zeros of a float are one value.
            (if winners[0].value.to_f64() == 0.0 { 0 } else { winners[0].raw }, false).into()
        }
        Work::Select(selection) => {
            window.sort_by(ascending);
            select(step, selection, centre, &window)
        }
    }
}

/// Returns `None` if the voxel keeps its own value.
fn adaptive(step: &Step, mean: &AdaptiveMean, volume: &Volume, position: Extent) -> Option<Answer> {
    let tuning = mean.tuning(step.input.working_float(), 0)?;
    let value =
        |cell| member(step, volume, position, cell, 1.0).map_or(f64::NAN, |it| it.value.to_f64());
    let window: Vec<f64> = cells(step.size).map(|cell| tuning.scaled(value(cell))).collect();
    let index = |[x, y, z]: Extent| (z * step.size[Y] + y) * step.size[X] + x;
    let patch: Vec<usize> = cells(mean.patch).map(index).collect();
    let (own, middle) = (index(mean.search.map(|width| width / 2)), patch[patch.len() / 2]);
    let can_be_filled = patch.iter().any(|cell| tuning.is_ordinary(window[own + cell]));
    if !(tuning.is_ordinary(window[own + middle]) || window[own + middle].is_nan() && can_be_filled)
    {
        return None;
    }
    // Each neighbour, with the logarithm of its weight.
    let neighbour = |offset: Extent| {
        let (other, value) = (index(offset), window[index(offset) + middle]);
        let squares = patch.iter().map(|cell| (window[own + cell] - window[other + cell]).powi(2));
        let (sum, pairs) =
            squares.filter(|it| !it.is_nan()).fold((0.0, 0.0), |a, b| (a.0 + b, a.1 + 1.0));
        let spatial = [X, Y, Z].map(|axis| {
            mean.falloff[axis] * offset[axis].abs_diff(mean.search[axis] / 2).pow(2) as f64
        });
        let excess = (sum / pairs - tuning.allowance).max(0.0) * tuning.steepness * LN_2;
        (tuning.is_ordinary(value) && pairs > 0.0)
            .then_some((value, -excess - spatial.iter().sum::<f64>()))
    };
    let neighbours: Vec<(f64, f64)> = cells(mean.search).filter_map(neighbour).collect();
    let top = neighbours.iter().map(|it| it.1).reduce(f64::max)?;
    let weighted = |power: i32| {
        neighbours.iter().map(|(value, it)| value.powi(power) * (it - top).exp()).sum::<f64>()
    };
    let result = match mean.rician {
        true => (weighted(2) / weighted(0) - tuning.allowance).max(0.0).sqrt(),
        false => weighted(1) / weighted(0),
    };
    // The bound is 1e-4 of the range, and the result's own rounding. Where a hole is like none of
    // its neighbours, rounding decides which is the nearest.
    let ordinary = window.iter().copied().filter(|&it| tuning.is_ordinary(it));
    let range = ordinary.clone().fold(f64::MIN, f64::max) - ordinary.fold(f64::MAX, f64::min);
    let magnitude = 10.0 * range * (-top / 100.0).max(1.0) + result.abs() / 16.0;
    let (result, magnitude) = (result / tuning.scale, magnitude / tuning.scale);
    Some(Answer {
        exact: Some((result, magnitude)),
        ..step.output.encode(Number::Float(result)).into()
    })
}

fn ascending(a: &Member, b: &Member) -> Ordering {
    match (a.value, b.value) {
        (Number::Integer(a), Number::Integer(b)) => a.cmp(&b),
        (a, b) => a.to_f64().total_cmp(&b.to_f64()),
    }
}

fn select(step: &Step, selection: &Selection, centre: u64, sorted: &[Member]) -> Answer {
    let index = selection.index(sorted.len());
    let chosen = sorted[index].raw;
    if selection.averages_middle() {
        return (
            step.input.midpoint(sorted[sorted.len() - 1 - index].raw, chosen, step.output),
            false,
        )
            .into();
    }
    match selection.outliers {
        Some(test) if is_outlier(step.input, test, centre, chosen) => {
            let counts = Counts { changed: (chosen != centre).into(), ..Counts::default() };
            Answer { raw: chosen, counts, exact: None }
        }
        Some(_) => (centre, false).into(),
        None => (chosen, false).into(),
    }
}

fn is_outlier(sample: SampleType, test: OutlierTest, centre: u64, median: u64) -> bool {
    let (above, below) = match (sample.decode(centre), sample.decode(median)) {
        (Number::Integer(centre), Number::Integer(median)) => {
            (centre - median >= test.threshold.into(), median - centre >= test.threshold.into())
        }
        (centre, _) if centre.is_nan() => return true,
        (centre, median) => {
            let exact = centre.to_f64() - median.to_f64();
            let difference = if sample == SampleType::F32 { (exact as f32).into() } else { exact };
            let threshold = sample.decode(test.threshold).to_f64();
            (difference >= threshold, -difference >= threshold)
        }
    };
    (test.above && above) || (test.below && below)
}
