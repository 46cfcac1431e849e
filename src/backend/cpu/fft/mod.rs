//! Convolution by FFT along x and y, in tiles by overlap-save, and by a direct sum along z.

mod classify;
mod special;
mod transform;

use std::{
    alloc::{Layout, handle_alloc_error},
    ops::Range,
    slice::ChunksExactMut,
    sync::Mutex,
};

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use rustfft::num_complex::Complex;

use self::{
    classify::{ClassifiedPlane, FloatRows, MARKER, SPIKE},
    special::{SpecialValues, Sums, common_marker},
    transform::{BATCH_ROWS, Transform, gather, sum_along_z},
};
use super::{
    floats::{Float, RowReader, write_row},
    padded::{Padded, PaddedRows},
    simd::{Aligned, InstructionSet, LINE, dispatch, row_pitch},
    tiles::{StepKernel, StepOutput, Tile, next_of, on_threads},
};
use crate::{
    backend::{
        engine::Counts,
        fft::{Run, convolution, may_be_huge, unit},
        staging::{Staging, pageable, pageable_bytes},
    },
    graph::{step::Step, tiling::Tiling, weights::Weights},
    plan::{AxisTile, spans},
    volume::{Extent, X, Y, Z},
};

/// The floats of each plane that one task sums along z.
const TASK_FLOATS: usize = 2048;

/// The time for one output on one core with AVX2.
pub fn nanoseconds_per_voxel(step: &Step, tiling: Tiling) -> f64 {
    let planes = step.size[Z] as f64;
    let per_point = 8.0 + 3.3 * planes.log2().min(2.0) + 0.13 * planes;
    step.input.working_float().bytes() as f64 / 4.0 * (3.5 + tiling.points_per_output * per_point)
}

/// How many output planes of a tile are computed together. Each such layer transforms its own halo.
pub fn tile_depth(step: &Step) -> usize {
    if step.size[Z] == 1 { 1 } else { (2 * step.size[Z] + 16).next_multiple_of(16) }
}

/// A team is the threads that work on one tile. Returns the number of teams, the threads of a team,
/// and the input planes of a tile.
fn teams(step: &Step, tiling: Tiling, outputs: Extent, workers: usize) -> [usize; 3] {
    let depth = tile_depth(step).min(outputs[Z]);
    let tiles = [X, Y].map(|axis| outputs[axis].div_ceil(tiling.outputs[axis]));
    let tiles = tiles[X] * tiles[Y] * outputs[Z].div_ceil(depth);
    let teams = (2 * workers).div_ceil(depth + step.size[Z] - 1).min(workers).min(tiles);
    [teams, workers.div_ceil(teams), depth + step.size[Z] - 1]
}

pub fn scratch_bytes(step: &Step, tiling: Tiling, outputs: Extent, workers: usize) -> usize {
    let [teams, threads, planes] = teams(step, tiling, outputs, workers);
    let (float, [width, height]) = (step.input.working_float().bytes(), tiling.lengths);
    let spectrum = 2 * tiling.points() * float + 3 * LINE;
    let mask = width.div_ceil(64) * 2 * height * size_of::<u64>();
    let layers = 1 + usize::from(may_be_huge(step));
    let slices = spectrum.div_ceil(TASK_FLOATS) * size_of::<&[u8]>();
    let team = layers * pageable_bytes(planes * spectrum)
        + planes * (4 * mask + slices + size_of::<ClassifiedPlane>());
    let lines = (2 * BATCH_ROWS + 16) * width * float + 256 * height;
    let totals = 2 * tiling.points() * size_of::<f64>();
    let thread = layers * spectrum + totals + 5 * mask + lines + 2 * LINE * planes;
    // Each weight may start a run, in the list for its sign and in that for both. Growing a list
    // takes room for a third.
    let weights = step.size.iter().product::<usize>() * (float + 3 * size_of::<Run>());
    pageable_bytes(step.size[Z] * spectrum) + weights + teams * (team + threads * thread)
}

pub struct FftKernel<F: Float> {
    convolver: Convolver<F>,
    depth: usize,
    teams: Vec<Team<F>>,
}

/// What all threads share.
struct Convolver<F> {
    isa: InstructionSet,
    tiling: Tiling,
    transform: Transform<F>,
    /// The kernel's spectra, gathered along z.
    kernel: Staging,
    /// The factors that undo the scale of the transforms, and that of the kernel.
    factors: [F; 2],
    /// The weights, with each row reversed.
    flipped: Vec<F>,
    special: SpecialValues,
}

/// The memory of one tile and of the threads that work on it. The spectra are allocated at first
/// use.
struct Team<F> {
    /// The spectra of the planes' ordinary values, and those of their markers.
    spectra: [Option<Staging>; 2],
    classified: Vec<ClassifiedPlane>,
    threads: Vec<Scratch<F>>,
}

struct Scratch<F> {
    transform: transform::Scratch<F>,
    reader: RowReader,
    rows: [Vec<F>; 2],
    column: Aligned<F>,
    /// A plane of results from the ordinary values, and one from the markers.
    sums: [Vec<F>; 2],
    /// How many outputs this thread has clipped since the count was last taken.
    clipped: u64,
}

/// Allocates memory for spectra. They are large enough to gain from huge pages.
fn floats<F>(count: usize) -> Staging {
    let layout = Layout::array::<F>(count).expect("the planner has counted it");
    pageable(layout.size()).unwrap_or_else(|_| handle_alloc_error(layout))
}

/// Hands the items out to as many threads as there are states.
fn hand_out<S: Send, I: Iterator + Send>(
    states: &mut [S],
    items: I,
    work: impl Fn(&mut S, I::Item) + Sync,
) {
    let items = Mutex::new(items);
    on_threads(states, |state| {
        std::iter::from_fn(|| next_of(&items)).for_each(|item| work(state, item));
        Counts::default()
    });
}

/// Divides the sum along z into tasks. Each task gets the same part of every plane.
fn tasks<F: Float>(
    planes: ChunksExactMut<'_, F>,
    points: usize,
) -> impl Iterator<Item = Vec<&mut [F]>> + Send {
    let mut planes: Vec<_> = planes.map(|it| it[..2 * points].chunks_mut(TASK_FLOATS)).collect();
    std::iter::from_fn(move || planes.iter_mut().map(Iterator::next).collect())
}

impl<F: Float> FftKernel<F> {
    pub fn new(isa: InstructionSet, step: &Step, outputs: Extent, workers: usize) -> Self {
        let (weights, tiling) = convolution(step).expect("the step has tiles");
        let [teams, threads, planes] = teams(step, tiling, outputs, workers);
        let (transform, width) = (Transform::new(isa, tiling.lengths), tiling.lengths[X]);
        let scratch = |_| Scratch {
            transform: transform.scratch(),
            reader: RowReader::new(isa, width),
            rows: [0, 1].map(|_| vec![F::zero(); width]),
            column: Aligned::new(planes * 2 * LINE / size_of::<F>()),
            sums: Default::default(),
            clipped: 0,
        };
        let team = |_| Team {
            spectra: [None, None],
            classified: (0..planes).map(|_| ClassifiedPlane::default()).collect(),
            threads: (0..threads).map(scratch).collect(),
        };
        let mut teams: Vec<_> = (0..teams).map(team).collect();
        let mut flipped = Vec::from_iter(weights.values.iter().map(|&weight| F::cast(weight)));
        flipped.chunks_mut(weights.size[X]).for_each(<[F]>::reverse);
        let mut convolver = Convolver {
            isa,
            tiling,
            transform,
            kernel: floats::<F>(0),
            factors: [1.0 / tiling.points() as f64, unit(weights)].map(F::cast),
            flipped,
            special: SpecialValues::new(isa, weights.size, width),
        };
        convolver.kernel = convolver.kernel_spectra(weights, &mut teams[0]);
        Self { convolver, depth: planes + 1 - step.size[Z], teams }
    }
}

impl<F: Float> Convolver<F> {
    /// The first `count` planes of a team's spectra, which have room for `most`.
    fn planes<'a>(
        &self,
        spectra: &'a mut Option<Staging>,
        count: usize,
        most: usize,
    ) -> ChunksExactMut<'a, F> {
        let pitch = row_pitch::<F>(2 * self.tiling.points());
        cast_slice_mut(spectra.get_or_insert_with(|| floats::<F>(most * pitch)))[..count * pitch]
            .chunks_exact_mut(pitch)
    }

    fn kernel_spectra(&self, weights: &Weights, team: &mut Team<F>) -> Staging {
        let ([width, height, depth], points) = (weights.size, self.tiling.points());
        let (most, unit) = (team.classified.len(), self.factors[1]);
        let planes = self.planes(&mut team.spectra[0], depth, most);
        let items = planes.zip(weights.values.chunks(width * height));
        hand_out(&mut team.threads, items, |scratch, (spectrum, plane)| {
            let fill = |y: usize, row: &mut [Complex<F>]| {
                row.fill(Complex::default());
                for (value, &weight) in row.iter_mut().zip(&plane[y * width..][..width]) {
                    value.re = F::cast(weight) / unit;
                }
            };
            self.transform.forward(height, fill, spectrum, &mut scratch.transform);
        });
        let mut kernel = floats::<F>(2 * points * depth);
        let tasks = tasks(self.planes(&mut team.spectra[0], depth, most), points);
        let items = tasks.zip(cast_slice_mut(&mut kernel).chunks_mut(TASK_FLOATS * depth));
        hand_out(&mut team.threads, items, |_, (planes, columns)| {
            dispatch!(self.isa, simd => gather_all(simd, &planes, columns));
        });
        kernel
    }

    /// Computes and writes some planes of one tile, which is given along x and along y.
    fn compute(
        &self,
        input: Padded,
        tiles: [&AxisTile; 2],
        planes: Range<usize>,
        team: &mut Team<F>,
        output: &StepOutput,
    ) {
        let (weights, _) = convolution(input.step).expect("the step has tiles");
        let input = Padded { maps: [&tiles[X].map, &tiles[Y].map, input.maps[Z]], ..input };
        let (isa, depth, most) = (self.isa, weights.size[Z], team.classified.len());
        let (count, source) =
            (planes.len() + depth - 1, &input.rows([0; 3], input.maps[X].source.len()));
        let Team { spectra: [ordinary, markers], classified, threads } = team;
        let classified = &mut classified[..count];

        let items = self.planes(ordinary, count, most).zip(&mut *classified).zip(planes.start..);
        hand_out(threads, items, |scratch, ((spectrum, plane), z)| {
            let Scratch { reader, rows: [row, _], .. } = scratch;
            plane.classify(&mut FloatRows { isa, source, reader, row }, z, self.special.pitch);
            self.forward(source, z, plane, false, spectrum, scratch);
        });
        self.sum_along_z(self.planes(ordinary, count, most), depth, threads);

        let classified = &*classified;
        let marked = if classified.iter().any(|plane| plane.marker.is_some()) { count } else { 0 };
        if marked > 0 {
            let items = self.planes(markers, count, most).zip(classified).zip(planes.start..);
            hand_out(threads, items, |scratch, ((spectrum, plane), z)| match plane.marker {
                Some(_) => self.forward(source, z, plane, true, spectrum, scratch),
                None => spectrum.fill(F::zero()),
            });
            self.sum_along_z(self.planes(markers, count, most), depth, threads);
        }

        let mut markers = (marked > 0).then(|| self.planes(markers, count, most));
        let spectra = self
            .planes(ordinary, count, most)
            .map(|it| (it, markers.as_mut().and_then(Iterator::next)));
        let [width, height, _] = input.output_extent();
        let [wanted_x, wanted_y] = tiles.map(|tile| &tile.map.owned);
        let items = spectra.zip(classified.windows(depth)).zip(planes);
        hand_out(threads, items, |scratch, (((ordinary, markers), classified), z)| {
            let Scratch { transform, reader, rows: [row, _], sums, clipped, .. } = scratch;
            let [values, shares] = sums;
            self.inverse(ordinary, [width, height], values, transform);
            let sums = &mut Sums { values, width, z, classified };
            let rows = &mut FloatRows { isa, source, reader, row };
            match common_marker(classified).zip(markers) {
                Some((marker, spectrum)) => {
                    self.inverse(spectrum, [width, height], shares, transform);
                    self.special.add_markers(weights, sums, F::cast(marker), shares);
                }
                None => self.special.spread(&self.flipped, sums, MARKER, rows),
            }
            self.special.spread(&self.flipped, sums, SPIKE, rows);
            self.special.set_non_finite(weights, sums);

            let origin = [tiles[X].first_output, tiles[Y].first_output, z];
            let tile = Tile { input, output, origin, extent: [wanted_x.len(), wanted_y.len(), 1] };
            for (y, row) in values.chunks(width).take(wanted_y.end).skip(wanted_y.start).enumerate()
            {
                let wanted = &row[wanted_x.start..];
                *clipped +=
                    tile.write(y, 0, |into| write_row(isa, wanted, input.step.output, into));
            }
        });
    }

    /// Transforms the ordinary values or the markers of a plane.
    fn forward(
        &self,
        source: &PaddedRows,
        z: usize,
        plane: &ClassifiedPlane,
        markers: bool,
        spectrum: &mut [F],
        Scratch { transform, reader, rows: halves, .. }: &mut Scratch<F>,
    ) {
        let [width, height, _] = source.input.maps.map(|map| map.source.len());
        let half = self.tiling.half();
        halves.iter_mut().for_each(|row| row[width..].fill(F::zero()));
        let fill = |y: usize, into: &mut [Complex<F>]| {
            for (row, y) in halves.iter_mut().zip([y, y + half]) {
                if y < height {
                    reader.read(source, y, z, row);
                } else {
                    row.fill(F::zero());
                }
            }
            dispatch!(self.isa, _ => {
                let [upper, lower] = &mut *halves;
                plane.select(upper, markers);
                plane.select(lower, markers);
                for ((value, &re), &im) in into.iter_mut().zip(&*upper).zip(&*lower) {
                    *value = Complex { re, im };
                }
            });
        };
        let rows = height.min(half + source.input.step.size[Y] - 1);
        self.transform.forward(rows, fill, spectrum, transform);
    }

    fn sum_along_z(&self, planes: ChunksExactMut<F>, depth: usize, threads: &mut [Scratch<F>]) {
        let points = self.tiling.points();
        let kernels = cast_slice(&self.kernel)[..2 * points * depth].chunks(TASK_FLOATS * depth);
        hand_out(threads, tasks(planes, points).zip(kernels), |scratch, (mut planes, kernel)| {
            dispatch!(self.isa, simd => sum_along_z(simd, &mut planes, kernel, depth, &mut scratch.column));
        });
    }

    /// Turns a spectrum into the outputs of a tile.
    fn inverse(
        &self,
        spectrum: &mut [F],
        [width, height]: [usize; 2],
        sums: &mut Vec<F>,
        scratch: &mut transform::Scratch<F>,
    ) {
        sums.reserve_exact((width * height).saturating_sub(sums.len()));
        sums.resize(width * height, F::zero());
        let (rows, [first, second]) = (self.tiling.half().min(height), self.factors);
        let (upper, lower) = sums.split_at_mut(rows * width);
        let take = |y: usize, row: &[Complex<F>]| {
            dispatch!(self.isa, _ => {
                for (sum, value) in upper[y * width..][..width].iter_mut().zip(row) {
                    *sum = value.re * first * second;
                }
                for (sum, value) in lower.chunks_mut(width).nth(y).unwrap_or_default().iter_mut().zip(row) {
                    *sum = value.im * first * second;
                }
            })
        };
        self.transform.inverse(rows, take, spectrum, scratch);
    }
}

#[inline(always)]
fn gather_all<S: Simd, F: Float>(simd: S, planes: &[&mut [F]], columns: &mut [F]) {
    let pair = 2 * F::Native::<S>::LEN;
    let columns = columns.chunks_exact_mut(pair * planes.len());
    for (at, column) in (0..planes[0].len()).step_by(pair).zip(columns) {
        gather(simd, planes, at, column);
    }
}

impl<F: Float> StepKernel for FftKernel<F> {
    fn run(&mut self, input: Padded, output: &StepOutput) -> Counts {
        let [across, down] = [X, Y].map(|axis| &input.maps[axis].tiles);
        let tiles = down.iter().flat_map(|y| across.iter().map(move |x| [x, y]));
        let layers = spans(0..input.output_extent()[Z], self.depth);
        let items = layers.flat_map(|planes| tiles.clone().map(move |tile| (tile, planes.clone())));
        let items = items.take_while(|_| !(output.should_stop)());
        hand_out(&mut self.teams, items, |team, (tile, planes)| {
            self.convolver.compute(input, tile, planes, team, output)
        });
        let threads = self.teams.iter_mut().flat_map(|team| &mut team.threads);
        let clipped = threads.map(|scratch| std::mem::take(&mut scratch.clipped)).sum();
        Counts { clipped, ..Counts::default() }
    }
}
