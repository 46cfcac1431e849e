//! Convolution by FFT on a device.

use std::f64::consts::TAU;

use super::{Launch, OpenClMethod, group_size, local_bytes};
use crate::{
    backend::{
        fft::{
            HEADROOM, HUGE, LINES_PER_LONE, LONE, OVERFLOW_MARGIN, Run, convolution, may_be_huge,
            runs, unit,
        },
        opencl::{
            control::{COUNT_FFT_PEAK, tile_words},
            device::DeviceInfo,
        },
    },
    graph::{border::Border, step::Step, tiling::Tiling},
    plan::AxisMap,
    volume::{Extent, Number, X, Y, Z},
};

const SPECIAL_ROWS: usize = 16;
const SEGMENTS: usize = 4;

fn nanoseconds(step: &Step, tiling: Tiling) -> f64 {
    let (planes, words) = (step.size[Z] as f64, step.input.working_float().bytes() as f64 / 4.0);
    let per_point = 0.05 + 0.008 * planes.log2().min(2.0) + 0.00005 * planes;
    words * tiling.points_per_output * per_point
}

/// The memory that the FFT takes.
#[derive(Clone, Copy)]
pub struct FftMemory {
    /// The bytes for each plane of each tile: its spectrum, the spectrum of its markers, and its
    /// `ClassifiedPlane`.
    per_plane: [usize; 3],
    depth: usize,
}

impl FftMemory {
    pub fn scratch_bytes(&self, tiles: [usize; 2], depth: usize) -> [usize; 4] {
        let planes = tiles[X] * tiles[Y] * (depth + self.depth - 1);
        let [spectra, marker_spectra, classified] = self.per_plane.map(|bytes| bytes * planes);
        [spectra, marker_spectra, classified, 0]
    }

    /// The kernel's spectra, which last from block to block.
    pub fn kept_bytes(&self) -> usize {
        self.per_plane[0] * self.depth
    }
}

/// The range of a launch: its groups lie along x, and it has tiles along y and planes along z.
pub fn range(launch: &Launch, maps: [&AxisMap; 3], is_first_block: bool) -> Option<Extent> {
    let tiles = maps[X].tiles.len() * maps[Y].tiles.len();
    match launch.kernel {
        "kernel_rows" | "kernel_columns" => is_first_block.then_some([1; 3]),
        "sum_along_z" => Some([1, tiles, 1]),
        _ => Some([1, tiles, maps[Z].output_length]),
    }
}

/// `PASS(span, radix)` for each pass of a forward transform.
fn passes(length: usize) -> Vec<String> {
    let radix = |span: usize| {
        let greatest = [8, 4, 2, 3, 5].into_iter().find(|&it| span.is_multiple_of(it));
        if span == 16 { 4 } else { greatest.expect("no greater factor") }
    };
    let spans =
        std::iter::successors(Some(length), |&it| Some(it / radix(it)).filter(|&it| it > 1));
    spans.map(|span| format!("PASS({span}, {})", radix(span))).collect()
}

/// Returns `None`, and leaves `method` as it was, if the step is no convolution, if the `direct`
/// sum is cheaper, or if the device's local memory cannot hold a line.
pub fn set_up(
    method: &mut OpenClMethod,
    step: &Step,
    direct: f64,
    device: &DeviceInfo,
) -> Option<()> {
    let (weights, tiling) = convolution(step).filter(|&(_, it)| nanoseconds(step, it) < direct)?;
    let (Tiling { outputs, lengths, .. }, work) = (tiling, step.input.working_float());
    let line_bytes = 2 * work.bytes() * lengths[X].max(lengths[Y]);
    let lines = [16, 8, 4, 2, 1].into_iter().find(|&lines| {
        lengths.iter().all(|it| it % lines == 0) && (lines | 1) * line_bytes <= local_bytes(device)
    })?;
    let group = group_size(device);
    let stretch = if step.size[Z] > 24 && work.bytes() == 4 { 16 } else { 8 };
    // A slab is about as deep as its halo, and at least 32 planes. More than 4 stretches would
    // exhaust the registers.
    let stretches = (step.size[Z] - 1).max(32).div_ceil(stretch).min(group.div_ceil(32)).min(4);
    let frequencies = group.min(32);

    (method.name, method.source.work, method.nanoseconds) =
        ("FFT", work, nanoseconds(step, tiling));
    // The twiddle factors come first in the table, because they are read in pairs that must be
    // aligned.
    for (name, length) in [("X", lengths[X]), ("Y", lengths[Y])] {
        let angles = (0..length).map(|turn| -TAU * turn as f64 / length as f64);
        let roots: Vec<_> = angles.flat_map(|angle| [angle.cos(), angle.sin()]).collect();
        method.push_numbers(&format!("TWIDDLES_{name}_AT"), &roots);
        let mut passes = passes(length);
        method.source.define(format!("LENGTH_{name}"), length);
        method.source.define(format!("PASSES_{name}"), passes.join(" "));
        passes.reverse();
        method.source.define(format!("REVERSED_{name}"), passes.join(" "));
    }
    method.push_numbers("FACTORS_AT", &[1.0 / tiling.points() as f64, unit(weights)]);
    method.push_numbers("FILL_AT", &[step.fill.to_f64()]);
    method.push_numbers("MARGIN_AT", &[1.0 - OVERFLOW_MARGIN]);
    method.push_numbers("WEIGHTS_AT", &weights.values);

    // The size of a `ClassifiedPlane` in classify.cl: some numbers, the lines, the bits of rows,
    // and seven masks.
    let [width, height] = [X, Y].map(|axis| outputs[axis] + step.size[axis] - 1);
    let row_words = width.div_ceil(32) + 1;
    let line_words = work.bytes();
    let classified_words = (16
        + SEGMENTS * width * line_words
        + (row_words + 1) * (height / 32 + 1)
        + 7 * height * row_words)
        .next_multiple_of(2);
    let runs = if may_be_huge(step) { runs(weights) } else { Default::default() };
    for (name, runs) in ["POSITIVE_AT", "NEGATIVE_AT", "NONZERO_AT"].into_iter().zip(&runs) {
        method.source.define(name, method.table.len());
        let rows = step.size[Y] * step.size[Z];
        let row_of = |run: &Run| usize::from(run.z) * step.size[Y] + usize::from(run.y);
        let first = |row| rows + 1 + runs.partition_point(|run| row_of(run) < row);
        method.table.extend((0..=rows).map(|row| first(row) as u32));
        method.table.extend(runs.iter().map(|run| u32::from(run.x) | u32::from(run.length) << 8));
    }

    let bits = |number: f64| work.encode(Number::Float(number)).0;
    let source = &mut method.source;
    source.flag("MAY_BE_HUGE", may_be_huge(step));
    source.flag("REPEATS_EDGES", step.border == Border::Nearest);
    source.raw("HUGE_BITS", work, bits(HUGE));
    source.raw("HEADROOM_BITS", work, bits(HEADROOM) - bits(1.0));
    for (name, value) in [
        ("GROUP", group),
        ("TILE_X", outputs[X]),
        ("TILE_Y", outputs[Y]),
        ("HALF", tiling.half()),
        ("TILE_WORDS_X", tile_words(tiling, X)),
        ("TILE_WORDS_Y", tile_words(tiling, Y)),
        ("CLASSIFIED_WORDS", classified_words),
        ("SEGMENTS", SEGMENTS),
        ("LONE", LONE),
        ("LINES_PER_LONE", LINES_PER_LONE),
        ("COUNT_FFT_PEAK", COUNT_FFT_PEAK),
        ("SPECIAL_ROWS", SPECIAL_ROWS),
        ("LINES", lines),
        ("FREQUENCIES", frequencies),
        ("STRETCHES", stretches),
        ("STRETCH", stretch),
    ] {
        source.define(name, value);
    }
    source.include(include_str!("../../../../kernels/classify.cl"));
    source.include(include_str!("../../../../kernels/fft.cl"));

    // Each launch has `groups` groups for every plane of every tile. Each cost is that of one
    // group.
    let (halo, taps) = (step.size[Z] - 1, weights.values.len());
    let launch = |kernel, groups: usize, halo, cost| Launch {
        kernel,
        program: 0,
        beyond_output: [groups - 1, 0, halo],
        tile: [1; 3],
        group: [group, 1, 1],
        cost,
    };
    let transform = |kernel, count: usize, halo| {
        launch(kernel, count.div_ceil(lines), halo, 50 * lines * line_bytes)
    };
    let plain = |kernel, items: usize, halo, cost| {
        launch(kernel, items.div_ceil(group), halo, group * cost)
    };
    method.launches.extend([
        transform("kernel_rows", lengths[Y], halo),
        transform("kernel_columns", lengths[X], halo),
        plain("find_peaks", SEGMENTS * width, halo, 10 * height),
        plain("find_limits", 1, halo, 100 * width),
        plain("mark", height * row_words, halo, 1000),
        transform("forward_rows", tiling.half() + step.size[Y] - 1, halo),
        transform("forward_columns", lengths[X], halo),
    ]);
    if halo > 0 {
        let groups = tiling.points() / frequencies;
        let sum = launch("sum_along_z", groups, 0, 4096 * frequencies * halo);
        method.launches.push(Launch { group: [frequencies * stretches, 1, 1], ..sum });
        method.launches.push(transform("inverse_columns", lengths[X], 0));
    }
    let special_items = outputs[X] * outputs[Y].div_ceil(SPECIAL_ROWS);
    let special_cost = SPECIAL_ROWS * (50 + 20 * step.size[Z] + taps / 256);
    method.launches.extend([
        transform("inverse_rows", tiling.half(), 0),
        plain("dilate", outputs[Y] * outputs[X].div_ceil(32), 0, 500 + 8 * runs[2].len()),
        plain("add_special_values", special_items, 0, special_cost),
    ]);

    let spectrum = 2 * work.bytes() * tiling.points();
    let markers = if may_be_huge(step) { spectrum } else { 0 };
    let per_plane = [spectrum, markers, classified_words * size_of::<u32>()];
    method.fft = Some(FftMemory { per_plane, depth: step.size[Z] });
    Some(())
}
