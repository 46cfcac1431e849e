//! Sums and extremes on a device, and the first pass that they share with selection in large
//! windows.

use super::{
    FIRST_VALIDITY, FIRST_VALUES, Launch, OpenClMethod, SECOND_VALIDITY, SECOND_VALUES, chords,
    local_bytes, source::bits_type,
};
use crate::{
    backend::opencl::device::DeviceInfo,
    graph::{
        step::{Stencil, Step, Work},
        weights::is_tap,
    },
    volume::{SampleType, X, Y, Z},
};

/// The most outputs that a work item of the last pass computes from the same loads.
pub const MOST_LAST_OUTPUTS: usize = 32;
const VALIDITY_ROWS: usize = 16;

/// Adds a first pass with one tap, which only writes the padded keys.
pub fn add_key_pass(method: &mut OpenClMethod, step: &Step, device: &DeviceInfo) {
    add_first_pass(method, step, device, &[1.0], step.may_omit() || step.propagates_nan());
    method.source.flag("HAS_ZERO_WEIGHTS", false);
}

/// Adds the pass that pads the block and folds it with `weights` along z.
fn add_first_pass(
    method: &mut OpenClMethod,
    step: &Step,
    device: &DeviceInfo,
    weights: &[f64],
    needs_validity: bool,
) {
    let (sums, taps) = (matches!(step.work, Work::Sum { .. }), weights.len());
    method.source.work = if sums { step.input.working_float() } else { bits_type(step.input) };
    method.push_numbers("FIRST_AT", weights);
    method.push_numbers("FILL_AT", &[step.fill.to_f64()]);
    // A work item's outputs share their loads.
    let outputs = if taps == 1 { 4 } else { 16 };
    let source = &mut method.source;
    source.flag("SUMS", sums);
    source.flag("AVERAGES", matches!(step.work, Work::Sum { average: true, .. }));
    source.flag("INVERTS", matches!(step.work, Work::Extreme { greatest: true, .. }));
    source.flag("NEEDS_VALIDITY", needs_validity);
    source.define("FIRST_TAPS", taps);
    source.define("FIRST_OUTPUTS", outputs);

    source.define("VALIDITY_ROWS", VALIDITY_ROWS);
    source.include(include_str!("../../../../kernels/first_pass.cl"));

    let beyond = [step.size[X] - 1, step.size[Y] - 1, step.size[Z] - taps];
    let launch =
        |rows| Launch::plain("first_pass", device, [1, rows, outputs], beyond, 20 + 3 * taps);
    method.launches.push(launch(1));
    method.launches.extend(needs_validity.then(|| launch(VALIDITY_ROWS)));
    method.scratch.used[FIRST_VALUES] = true;
    method.scratch.used[FIRST_VALIDITY] = needs_validity;
    method.scratch.extra_planes = beyond[Z];
}

pub fn nanoseconds(step: &Step, stencil: &Stencil) -> f64 {
    let words = step.input.working_float().bytes() as f64 / 4.0;
    let (taps, per_tap) = match stencil {
        Stencil::Separable(_) => (stencil.tap_count(), 9e-5),
        Stencil::Chords(_) => (stencil.tap_count(), 2.5e-4),
        Stencil::Dense(weights) => (weights.values.len(), 5.5e-5),
    };
    0.004 + per_tap * words * taps as f64
}

pub fn set_up(method: &mut OpenClMethod, step: &Step, stencil: &Stencil, device: &DeviceInfo) {
    const LONGEST_SUM: usize = 128;
    (method.name, method.nanoseconds) = (stencil.name(), nanoseconds(step, stencil));
    let averages = matches!(step.work, Work::Sum { average: true, .. });
    let needs_validity = averages && step.may_omit();
    let [width, height, depth] = step.size;
    let (last_weights, has_zeros) = match stencil {
        Stencil::Separable(rows) => {
            add_first_pass(method, step, device, &rows[Z], needs_validity);
            method.push_numbers("MIDDLE_AT", &rows[X]);
            (rows[Y].clone(), rows.iter().flatten().any(|&weight| !is_tap(weight)))
        }
        Stencil::Chords(chords) => {
            add_first_pass(method, step, device, &[chords.weight], needs_validity);
            method.push_numbers("FULL_WEIGHT_AT", &[full_weight(stencil, method.source.work)]);
            method.source.flag("HAS_ZERO_WEIGHTS", false);
            return chords::add_to(method, chords, device);
        }
        Stencil::Dense(weights) => {
            add_first_pass(method, step, device, &[1.0], needs_validity);
            let columns = (0..depth).flat_map(|z| (0..width).map(move |x| (x, z)));
            let by_column =
                columns.flat_map(|(x, z)| (0..height).map(move |y| weights.at([x, y, z])));
            (by_column.collect(), weights.values.contains(&0.0))
        }
    };
    method.push_numbers("LAST_AT", &last_weights);
    method.push_numbers("FULL_WEIGHT_AT", &[full_weight(stencil, method.source.work)]);
    let is_separable = matches!(stencil, Stencil::Separable(_));
    let cost = 20 + 4 * (width + last_weights.len());
    // On an H100, more outputs per work item speed up a dense 7³, but not a 3³.
    let is_heavy = !is_separable && height >= 7 && method.source.work.bytes() <= 4;
    let outputs = if is_heavy { MOST_LAST_OUTPUTS } else { 16 };
    let last_pass = Launch::plain("last_pass", device, [1, outputs, 1], [0; 3], cost);
    let columns = last_pass.tile[X] + if is_separable { 0 } else { width + 2 };
    let tile_bytes = columns * (last_pass.tile[Y] + height - 1) * method.source.work.bytes();
    // A tile that is mostly halo would repeat too much of the pass along x.
    let has_local_tile = last_pass.group[X].is_multiple_of(4)
        && height <= last_pass.tile[Y] * if is_separable { 1 } else { 2 }
        && tile_bytes <= local_bytes(device);
    if is_separable && !has_local_tile {
        let beyond = [0, height - 1, 0];
        method.launches.push(Launch::plain("middle_pass", device, [4, 1, 1], beyond, 6 * width));
        method.scratch.used[SECOND_VALUES] = true;
        method.scratch.used[SECOND_VALIDITY] = needs_validity;
    }
    method.launches.push(last_pass);
    let source = &mut method.source;
    source.flag("HAS_LOCAL_TILE", has_local_tile);
    source.per_axis("GROUP", last_pass.group);
    source.flag("IS_SEPARABLE", is_separable);

    source.flag("HAS_ZERO_WEIGHTS", has_zeros);
    source.flag("HAS_LONG_PLANES", !is_separable && width * height > LONGEST_SUM);
    source.define("LAST_OUTPUTS", outputs);

    source.include(include_str!("../../../../kernels/stencil.cl"));
}

/// The sum over a window of ones, rounded as the kernels round it. An average that is not separable
/// has equal weights that are a power of two, so its sum is exact in any order.
fn full_weight(stencil: &Stencil, work: SampleType) -> f64 {
    let fused = |value: f64, weight: f64, total: f64| match work {
        SampleType::F32 => (value as f32).mul_add(weight as f32, total as f32).into(),
        _ => value.mul_add(weight, total),
    };
    match stencil {
        Stencil::Dense(weights) => weights.sum(),
        Stencil::Chords(chords) => chords.weight * chords.footprint.count() as f64,
        Stencil::Separable(rows) => [Z, X, Y].into_iter().fold(1.0, |value, axis| {
            rows[axis].iter().fold(0.0, |total, &weight| fused(value, weight, total))
        }),
    }
}
