//! The 2D FFT of a plane, by the row-column method over `rustfft`'s 1D transforms, and the direct
//! sum of spectra along z.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{prelude::*, u64x4};
use rustfft::{Fft, FftPlanner, num_complex::Complex};

use crate::{
    backend::cpu::{
        floats::Float,
        simd::{Aligned, InstructionSet, LINE, dispatch, prefetch},
    },
    volume::{X, Y},
};

/// This many rows are transformed and transposed together. Every length of a transform is a
/// multiple of it.
pub const BATCH_ROWS: usize = 8;

pub struct Transform<F> {
    isa: InstructionSet,
    lengths: [usize; 2],
    forward: [Arc<dyn Fft<F>>; 2],
    inverse: [Arc<dyn Fft<F>>; 2],
}

pub struct Scratch<F> {
    batch: Aligned<F>,
    library: Aligned<F>,
}

/// Views alternating real and imaginary parts as complex numbers.
fn complex<F: Float>(parts: &mut [F]) -> &mut [Complex<F>] {
    // SAFETY: `Complex<F>` is `repr(C)` and holds two `F`s.
    unsafe { std::slice::from_raw_parts_mut(parts.as_mut_ptr().cast(), parts.len() / 2) }
}

impl<F: Float> Transform<F> {
    pub fn new(isa: InstructionSet, lengths: [usize; 2]) -> Self {
        let mut planner = FftPlanner::new();
        let forward = lengths.map(|length| planner.plan_fft_forward(length));
        let inverse = lengths.map(|length| planner.plan_fft_inverse(length));
        Self { isa, lengths, forward, inverse }
    }

    pub fn scratch(&self) -> Scratch<F> {
        let library =
            self.forward.iter().chain(&self.inverse).map(|fft| fft.get_inplace_scratch_len()).max();
        Scratch {
            batch: Aligned::new(2 * BATCH_ROWS * self.lengths[X]),
            library: Aligned::new(2 * library.unwrap_or(0)),
        }
    }

    /// Computes the transposed spectrum of a plane. `fill` gives the first `rows` rows, and the
    /// others are 0.
    pub fn forward(
        &self,
        rows: usize,
        mut fill: impl FnMut(usize, &mut [Complex<F>]),
        spectrum: &mut [F],
        scratch: &mut Scratch<F>,
    ) {
        let [width, height] = self.lengths;
        let batch = &mut scratch.batch[..2 * BATCH_ROWS * width];
        let library = complex(&mut scratch.library);
        for first in (0..height).step_by(BATCH_ROWS) {
            let (filled, empty) =
                complex(batch).split_at_mut(rows.saturating_sub(first).min(BATCH_ROWS) * width);
            filled.chunks_mut(width).zip(first..).for_each(|(row, y)| fill(y, row));
            empty.fill(Complex::default());
            if !filled.is_empty() {
                self.forward[X].process_with_scratch(filled, library);
            }
            let columns = &mut spectrum[2 * first..];
            transpose(self.isa, batch, width, columns, height, [width, BATCH_ROWS]);
        }
        self.forward[Y].process_with_scratch(&mut complex(spectrum)[..width * height], library);
    }

    /// Inverts `forward`, and passes the first `rows` rows to `take`. The values come out
    /// multiplied by the number of points.
    pub fn inverse(
        &self,
        rows: usize,
        mut take: impl FnMut(usize, &[Complex<F>]),
        spectrum: &mut [F],
        scratch: &mut Scratch<F>,
    ) {
        let [width, height] = self.lengths;
        let batch = &mut scratch.batch[..2 * BATCH_ROWS * width];
        let library = complex(&mut scratch.library);
        self.inverse[Y].process_with_scratch(&mut complex(spectrum)[..width * height], library);
        for first in (0..rows).step_by(BATCH_ROWS) {
            transpose(self.isa, &spectrum[2 * first..], height, batch, width, [BATCH_ROWS, width]);
            let batch = complex(batch);
            self.inverse[X].process_with_scratch(batch, library);
            batch.chunks(width).zip(first..rows).for_each(|(row, y)| take(y, row));
        }
    }
}

/// Transposes complex numbers, between arrays with these pitches. The extent is in multiples of 4.
fn transpose<F: Float>(
    isa: InstructionSet,
    from: &[F],
    from_pitch: usize,
    to: &mut [F],
    to_pitch: usize,
    [width, height]: [usize; 2],
) {
    let (from, to): (&[u64], &mut [u64]) = (cast_slice(from), cast_slice_mut(to));
    dispatch!(isa, simd => for x in (0..width).step_by(4) {
        for y in (0..height).step_by(4) {
            if size_of::<F>() == 8 {
                for (x, y) in (0..16).map(|cell| (x + cell / 4, y + cell % 4)) {
                    to[2 * (x * to_pitch + y)..][..2].copy_from_slice(&from[2 * (y * from_pitch + x)..][..2]);
                }
                continue;
            }
            let row = |row: usize| &from[(y + row) * from_pitch + x..][..4];
            let even = u64x4::from_slice(simd, row(0)).interleave(u64x4::from_slice(simd, row(2)));
            let odd = u64x4::from_slice(simd, row(1)).interleave(u64x4::from_slice(simd, row(3)));
            let ((a, b), (c, d)) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
            for (index, column) in [a, b, c, d].into_iter().enumerate() {
                column.store_slice(&mut to[(x + index) * to_pitch + y..][..4]);
            }
        }
    })
}

/// Gathers the same vector of frequencies from each plane: its real parts, then its imaginary ones.
#[inline(always)]
pub fn gather<S: Simd, F: Float>(simd: S, planes: &[&mut [F]], at: usize, column: &mut [F]) {
    let lanes = F::Native::<S>::LEN;
    for (plane, into) in planes.iter().zip(column.chunks_exact_mut(2 * lanes)) {
        // There are too many planes for the hardware prefetcher to follow.
        let ahead = cast_slice::<F, u8>(&plane[at..]).as_ptr().wrapping_add(4 * LINE);
        prefetch(ahead, 2 * lanes * size_of::<F>());
        let [first, second] = load::<S, F>(simd, &plane[at..]);
        let (re, im) = first.deinterleave(second);
        re.store_slice(&mut into[..lanes]);
        im.store_slice(&mut into[lanes..]);
    }
}

#[inline(always)]
fn load<S: Simd, F: Float>(simd: S, pair: &[F]) -> [F::Native<S>; 2] {
    let lanes = F::Native::<S>::LEN;
    let (first, second) = pair[..2 * lanes].split_at(lanes);
    [F::Native::<S>::from_slice(simd, first), F::Native::<S>::from_slice(simd, second)]
}

/// Correlates some frequencies of `planes` along z, in place. For each vector of frequencies,
/// `kernel` has a column of `depth` planes as `gather` lays it out.
#[inline(always)]
pub fn sum_along_z<S: Simd, F: Float>(
    simd: S,
    planes: &mut [&mut [F]],
    kernel: &[F],
    depth: usize,
    column: &mut [F],
) {
    const AT_ONCE: usize = 4;
    let (pair, outputs) = (2 * F::Native::<S>::LEN, planes.len() + 1 - depth);
    for (at, kernel) in (0..).step_by(pair).zip(kernel.chunks_exact(pair * depth)) {
        gather(simd, planes, at, column);
        let grouped = outputs - outputs % AT_ONCE;
        for z in (0..grouped).step_by(AT_ONCE) {
            sums::<S, F, AT_ONCE>(simd, &column[z * pair..], kernel, &mut planes[z..], at);
        }
        for z in grouped..outputs {
            sums::<S, F, 1>(simd, &column[z * pair..], kernel, &mut planes[z..], at);
        }
    }
}

/// Each sum takes the same terms in the same order, whatever `N` is.
#[inline(always)]
fn sums<S: Simd, F: Float, const N: usize>(
    simd: S,
    column: &[F],
    kernel: &[F],
    planes: &mut [&mut [F]],
    at: usize,
) {
    let lanes = F::Native::<S>::LEN;
    let mut totals = [[F::Native::<S>::splat(simd, F::zero()); 2]; N];
    let windows = column.windows(2 * lanes * N).step_by(2 * lanes);
    for (weight, values) in kernel.chunks_exact(2 * lanes).zip(windows) {
        let [weight_re, weight_im] = load::<S, F>(simd, weight);
        for (index, [total_re, total_im]) in totals.iter_mut().enumerate() {
            let [re, im] = load::<S, F>(simd, &values[2 * lanes * index..]);
            *total_re = im.mul_add(weight_im, re.mul_add(weight_re, *total_re));
            *total_im = (-re).mul_add(weight_im, im.mul_add(weight_re, *total_im));
        }
    }
    for ([re, im], plane) in totals.into_iter().zip(planes) {
        let (first, second) = re.interleave(im);
        first.store_slice(&mut plane[at..][..lanes]);
        second.store_slice(&mut plane[at + lanes..][..lanes]);
    }
}
