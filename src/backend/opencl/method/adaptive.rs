//! Sets up `adaptive.cl`.

use std::f64::consts::LOG2_E;

use super::{FIRST_VALUES, Launch, OpenClMethod, group_size, local_bytes};
use crate::{
    backend::opencl::{control::VOLUME_AT, device::DeviceInfo},
    graph::{
        adaptive::{AdaptiveMean, Tuning},
        step::Step,
    },
    volume::{X, Y, Z, voxel_count},
};

/// The outputs of a work item along y and z. It takes the most for which the columns of the patches
/// fit in registers, and the sums fit in local memory.
fn item_shape(mean: &AdaptiveMean, float_bytes: usize, most_outputs: usize) -> [usize; 2] {
    const COLUMN_BYTES: usize = 200;
    let [_, height, depth] = mean.patch;
    // With a flat window the input may be a single slice, so items stay one plane deep.
    let shapes: &[[usize; 2]] = if mean.size()[Z] == 1 {
        &[[8, 1], [4, 1], [2, 1]]
    } else {
        &[[4, 4], [4, 2], [2, 2], [2, 1]]
    };
    let fits = |&[y, z]: &[usize; 2]| {
        (y + height - 1) * (z + depth - 1) * float_bytes <= COLUMN_BYTES && y * z <= most_outputs
    };
    shapes.iter().copied().find(fits).unwrap_or([1, 1])
}

/// Returns `None` if the device's groups are narrower than a patch.
pub fn set_up(
    method: &mut OpenClMethod,
    step: &Step,
    mean: &AdaptiveMean,
    device: &DeviceInfo,
) -> Option<()> {
    const LONGEST_SUM: usize = 4096;
    let (float, offsets) = (step.input.working_float(), voxel_count(mean.search));
    let operations = offsets * (6 + 3 * mean.patch.iter().sum::<usize>());
    let nanoseconds = 2.5e-5 * (operations * float.bytes() / 4) as f64;
    (method.name, method.source.work) = (mean.name(), float);
    method.nanoseconds = nanoseconds;

    let copies = Tuning { scale: 0.0, limit: 0.0, allowance: 0.0, steepness: 0.0 };
    let tunings = (0..mean.noise.len()).map(|volume| mean.tuning(float, volume).unwrap_or(copies));
    method.push_numbers("TUNING_AT", &Vec::from_iter(tunings.flat_map(Tuning::to_array)));
    method.push_numbers("FALLOFF_AT", &mean.falloff.map(|it| -LOG2_E * it));
    method.push_numbers("FILL_AT", &[step.fill.to_f64()]);

    let items = group_size(device).min(128);
    let group = [items.min(64), items.div_ceil(64), 1];
    let most_outputs =
        (local_bytes(device) / float.bytes() / 2).saturating_sub(mean.patch[X]) / items;
    let [rows, planes] = item_shape(mean, float.bytes(), most_outputs);
    let tile = [group[X].checked_sub(mean.patch[X])? + 1, group[Y] * rows, planes];
    let halo = step.size.map(|width| width - 1);
    let mean_of = |kernel, cost| Launch::tiled(kernel, tile, group, cost);
    method.launches.push(Launch::plain("scale_values", device, [1; 3], halo, 20));
    method.launches.push(mean_of("mean_of_all", operations));
    if step.may_omit() || step.input.is_float() {
        method.launches.push(mean_of("mean_of_valid", 2 * operations));
    }
    if step.omits_nan() && mean.patch != [1; 3] {
        let cost = 4 * offsets * voxel_count(mean.patch);
        method.launches.push(Launch::plain("fill_holes", device, [1; 3], [0; 3], cost));
    }
    method.scratch.used[FIRST_VALUES] = true;
    method.scratch.extra_planes = halo[Z] + planes - 1;

    let source = &mut method.source;
    source.per_axis("PATCH", mean.patch);
    source.per_axis("SEARCH", mean.search);
    source.per_axis("ITEM", [1, rows, planes]);
    source.per_axis("GROUP", group);
    source.flag("HAS_FALLOFF", mean.falloff != [0.0; 3]);
    source.flag("HAS_LONG_SUMS", offsets > LONGEST_SUM);
    source.flag("RICIAN", mean.rician);
    source.define("FAINT", Tuning::<f64>::FAINT);
    source.define("PERIOD", mean.noise.len());
    source.define("VOLUME_AT", VOLUME_AT);
    source.include(include_str!("../../../../kernels/adaptive.cl"));
    Some(())
}
