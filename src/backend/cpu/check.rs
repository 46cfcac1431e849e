//! Recomputes the check regions of a device's output on the CPU, to catch a miscompiled kernel.
//!
//! Each step is recomputed from the input that it had on the device. Otherwise a later step could
//! magnify a harmless rounding difference, as `outliers` does at its threshold.

use std::cell::LazyCell;

use super::{
    floats::RowReader,
    method::CpuMethod,
    padded::Padded,
    simd::InstructionSet,
    tiles::{StepOutput, rows, with_halo},
};
use crate::{
    backend::{
        cells,
        check_region::{self, CheckRegion},
        engine::SlabJob,
        fft::convolution,
        index_of,
    },
    graph::{
        program::Program,
        step::{Stencil, Step, Work},
        weights::Weights,
    },
    plan::BlockBounds,
    volume::{Extent, Number, SampleType, X, Y, Z, extent_of, voxel_count},
};

/// The host memory that a block's check regions take, including the scratch to recompute them.
pub fn check_bytes(program: &Program, bounds: &BlockBounds) -> usize {
    let extent = check_region::extent_in(bounds.block);
    let widest = program.steps.iter().map(|step| step.output.bytes()).rev().skip(1).max();
    let excerpts = 2 * check_region::voxels_read(program, bounds.block) * widest.unwrap_or(0);
    let scratch = |step: &Step| match step.tiling {
        Some(_) => 0,
        None => CpuMethod::choose(step, InstructionSet::best(), false).scratch_bytes(extent, 1),
    };
    check_region::count_in(program, bounds.block) * excerpts
        + program.steps.iter().map(scratch).max().unwrap_or(0)
}

/// Returns an output voxel at or near the error, if the device got the region wrong.
pub fn wrong_voxel(program: &Program, job: &SlabJob, checked: &CheckRegion) -> Option<Extent> {
    let in_slab = |at: Extent| [X, Y, Z].map(|axis| checked.origin[axis] + at[axis]);
    let wrong = program.steps.iter().zip(&checked.steps).find_map(|(step, kept)| {
        let inputs = kept.inputs.iter().zip(&step.inputs).map(|((maps, excerpt), &value)| Padded {
            step,
            maps: maps.each_ref(),
            samples: match excerpt {
                Some(excerpt) => bytemuck::cast_slice(&excerpt.words),
                None => job.slab.samples(value),
            },
            sample: program.sample(value),
            volume: job.slab.volume,
            others: &[],
        });
        let inputs: Vec<_> = inputs.collect();
        let first = Padded { others: &inputs[1..], ..inputs[0] };
        first_difference(first, checked.fft_peak, |at| {
            let (samples, index) = match &kept.result {
                Some(it) => (bytemuck::cast_slice(&it.words), index_of(at, first.output_extent())),
                None => (&job.output[..], index_of(in_slab(at), extent_of(&job.slab.region))),
            };
            step.output.load(samples, index)
        })
    });
    wrong.map(|at| [X, Y, Z].map(|axis| job.slab.region[axis].start + in_slab(at)[axis]))
}

/// The raw sample at a padded position, or `None` outside the volume.
fn stored(input: &Padded, at: Extent) -> Option<u64> {
    let [x, y, z] = [X, Y, Z].map(|axis| usize::try_from(input.maps[axis].source[at[axis]]).ok());
    let extent = input.maps.map(|map| map.source_length);
    Some(input.sample.load(input.samples, index_of([x?, y?, z?], extent)))
}

fn first_difference(input: Padded, fft_peak: f64, found: impl Fn(Extent) -> u64) -> Option<Extent> {
    let (step, extent) = (input.step, input.output_extent());
    if let (Work::Pointwise { expression, float }, None) = (&step.work, step.exact()) {
        return cells(extent).find(|&at| {
            let index = [X, Y, Z]
                .map(|it| input.maps[it].positions.get(at[it]).map_or(0, |&at| at as usize));
            let voxel = |value, _| {
                let mut inputs = [&input].into_iter().chain(input.others).zip(&step.inputs);
                inputs.find(|it| *it.1 == value).and_then(|it| stored(it.0, at)).unwrap_or(0)
            };
            let (value, slack) = match float {
                SampleType::F32 => expression.evaluate::<f32>(input.volume, index, voxel),
                _ => expression.evaluate::<f64>(input.volume, index, voxel),
            };
            let is_same = found(at) == step.output.encode(Number::Float(value)).0;
            !(is_same || slack == f64::INFINITY || is_within(step.output, found(at), value, slack))
        });
    }
    let Some(bound) = Bound::of(step, input.volume) else {
        return cells(extent)
            .zip(compute(input))
            .find_map(|(at, raw)| (found(at) != raw).then_some(at));
    };
    let (unrounded, fft_sum): (Vec<_>, _) = match convolution(step) {
        Some((weights, _)) => (some_sums(input, weights, bound.float), bound.gain * fft_peak),
        None => {
            let step = &Step { output: bound.float, ..step.clone() };
            (cells(extent).zip(compute(Padded { step, ..input })).collect(), 0.0)
        }
    };
    // The tolerance is relative to the sum of |weight × value|, and `largest_sum` is an upper bound
    // on that sum. It is computed lazily, because most results already meet the tighter tolerance
    // from their own magnitude.
    let largest_sum = LazyCell::new(|| {
        let raws = cells(with_halo(extent, step.size)).filter_map(|at| stored(&input, at));
        let values = raws.map(|raw| step.input.decode(raw)).chain([step.fill]);
        let magnitudes = values.map(|value| value.to_f64().abs());
        bound.gain * magnitudes.filter(|it| it.is_finite()).fold(0.0, f64::max)
    });
    let is_wrong = |&(at, raw): &(Extent, u64)| {
        let (found, value) = (found(at), bound.float.decode(raw).to_f64());
        let is_near = |magnitude: f64| {
            is_within(step.output, found, value, bound.relative * magnitude + bound.absolute)
        };
        // Whether a sum overflows depends on the order of its terms.
        let may_overflow = || *largest_sum > bound.greatest;
        let is_right = found == bound.float.cast(raw, step.output).0
            || is_near(value.abs().max(fft_sum))
            || is_near(*largest_sum + fft_sum)
            || may_overflow();
        !is_right
    };
    unrounded.into_iter().find(is_wrong).map(|(at, _)| at)
}

/// Whether a raw sample is what some number within `slack` of `value` becomes.
fn is_within(sample: SampleType, raw: u64, value: f64, slack: f64) -> bool {
    let [low, high] = [value - slack, value + slack]
        .map(|end| sample.decode(sample.encode(Number::Float(end)).0));
    (low..=high).contains(&sample.decode(raw))
}

/// Sums some outputs of a large convolution directly, as many as are quick to compute. A few are
/// enough, because a fault in an FFT spoils whole rows or planes.
fn some_sums(input: Padded, weights: &Weights, float: SampleType) -> Vec<(Extent, u64)> {
    const TERMS: usize = 1 << 18;
    let (extent, width) = (input.output_extent(), weights.size[X]);
    let (mut reader, mut row) =
        (RowReader::new(InstructionSet::best(), width), vec![0.0f64; width]);
    let sum = |at: Extent| {
        let (source, mut sum) = (input.rows(at, width), 0.0);
        for ((y, z), weights) in rows(weights.size).zip(weights.values.chunks(width)) {
            reader.read(&source, y, z, &mut row);
            let taps = weights.iter().zip(&row).filter(|(weight, _)| **weight != 0.0);
            sum += taps.map(|(weight, value)| weight * value).sum::<f64>();
        }
        (at, float.encode(Number::Float(sum)).0)
    };
    // An odd step visits different columns of each row.
    let step =
        (voxel_count(extent) * weights.values.len() / TERMS).min(voxel_count(extent) / 2) | 1;
    cells(extent).step_by(step).map(sum).collect()
}

/// The raw outputs of a step, x fastest.
fn compute(input: Padded) -> impl Iterator<Item = u64> + use<> {
    let (extent, sample) = (input.output_extent(), input.step.output);
    let mut words = vec![0u64; voxel_count(extent)];
    CpuMethod::choose(input.step, InstructionSet::best(), false)
        .kernel(extent, 1)
        .run(input, &StepOutput::new(bytemuck::cast_slice_mut(&mut words), input, &|| false));
    (0..words.len()).map(move |index| sample.load(bytemuck::cast_slice(&words), index))
}

/// How far two correct floating-point results may differ.
struct Bound {
    float: SampleType,
    /// The sum of the magnitudes of the weights.
    gain: f64,
    /// The tolerance as a fraction of the sum of |weight × value|.
    relative: f64,
    /// What a device that flushes denormals can lose.
    absolute: f64,
    /// The largest sum of magnitudes that cannot overflow.
    greatest: f64,
}

impl Bound {
    /// Returns `None` for a step that gives the same bits on every device.
    fn of(step: &Step, volume: usize) -> Option<Self> {
        // The CPU and the device may each be off by the documented 1e-5.
        const BETWEEN_SUMS: f64 = 2e-5;
        let total = |weights: &[f64]| weights.iter().map(|weight| weight.abs()).sum::<f64>();
        let (float, gain, relative) = match &step.work {
            Work::Sum { stencil, average } => {
                let gain = match stencil {
                    Stencil::Separable(rows) if !average => {
                        rows.iter().map(|row| total(row)).product()
                    }
                    Stencil::Dense(weights) if !average => total(&weights.values),
                    _ => 1.0,
                };
                (step.input.working_float(), gain, BETWEEN_SUMS)
            }
            // The CPU and the device may each be off by 1e-4 of the range, which is up to twice the
            // magnitude. The square root of a Rician mean magnifies errors near 0.
            Work::Adaptive(mean) => {
                let relative = if mean.rician { 2e-3 } else { 4e-4 };
                (step.input.working_float(), 1.0, relative * mean.sensitivity(volume))
            }
            _ => return None,
        };
        let (least, greatest) = match float {
            SampleType::F32 => (f32::MIN_POSITIVE.into(), f32::MAX.into()),
            _ => (f64::MIN_POSITIVE, f64::MAX),
        };
        let points = step.tiling.map_or(1, |tiling| tiling.points());
        let absolute = least * (gain * points as f64 + 4.0 * voxel_count(step.size) as f64);
        Some(Self { float, gain, relative, absolute, greatest: greatest * (1.0 - relative) })
    }
}
