//! Adds the special values, which were kept out of the FFT, to the outputs whose windows hold them.

use std::sync::OnceLock;

use super::classify::{ClassifiedPlane, FloatRows, MARKER, MINUS_INFINITY, PLUS_INFINITY};
use crate::{
    backend::{
        cpu::{
            floats::Float,
            simd::{InstructionSet, dispatch},
        },
        fft::{OVERFLOW_MARGIN, Run, runs},
    },
    graph::weights::Weights,
    volume::Extent,
};

/// A shift by a window's width reads up to this many words past the end of a mask.
const SPARE_WORDS: usize = 5;

pub struct SpecialValues {
    isa: InstructionSet,
    window: Extent,
    runs: OnceLock<[Vec<Run>; 3]>,
    /// The words of a row of a mask.
    pub pitch: usize,
}

/// One output plane of a tile, with the classified input planes under its windows.
pub struct Sums<'a, F> {
    pub values: &'a mut [F],
    pub width: usize,
    pub z: usize,
    pub classified: &'a [ClassifiedPlane],
}

/// The marker of these planes, if they have just one.
pub fn common_marker(classified: &[ClassifiedPlane]) -> Option<f64> {
    let mut markers = classified.iter().filter_map(|plane| plane.marker);
    markers.next().filter(|&first| markers.all(|other| other == first))
}

impl SpecialValues {
    pub fn new(isa: InstructionSet, window: Extent, padded_width: usize) -> Self {
        Self { isa, window, runs: OnceLock::new(), pitch: padded_width.div_ceil(64) }
    }

    /// The runs of the positive, the negative and all non-zero weights, sorted for `run_groups`.
    fn runs(&self, weights: &Weights) -> &[Vec<Run>; 3] {
        self.runs.get_or_init(|| {
            runs(weights).map(|mut runs| {
                runs.sort_unstable_by_key(|run| (u8::MAX - run.length, run.x, run.z, run.y));
                runs
            })
        })
    }

    /// Adds `marker` times `shares`. Each share is the weighted sum of the signs of the markers in
    /// a window.
    pub fn add_markers<F: Float>(
        &self,
        weights: &Weights,
        sums: &mut Sums<F>,
        marker: F,
        shares: &[F],
    ) {
        let [_, _, all] = self.runs(weights);
        let reached = self.dilated(sums, &[(MARKER, all)]);
        let rows = sums.values.chunks_mut(sums.width).zip(shares.chunks(sums.width));
        let margin = F::cast(1.0 - OVERFLOW_MARGIN) * marker;
        dispatch!(self.isa, _ => for ((sums, shares), words) in rows.zip(reached.chunks(self.pitch)) {
            for ((sums, shares), &word) in sums.chunks_mut(64).zip(shares.chunks(64)).zip(words) {
                for (bit, (sum, &share)) in sums.iter_mut().zip(shares).enumerate() {
                    let term = share * marker;
                    let is_marginal = term.is_infinite() & (share * margin).is_finite();
                    let term = if is_marginal { F::max_value().copysign(term) } else { term };
                    *sum = if word >> bit & 1 == 1 { *sum + term } else { *sum };
                }
            }
        });
    }

    /// Adds the terms of each voxel of a `kind` to the outputs whose windows hold it. `flipped` has
    /// the weights, with each row reversed.
    pub fn spread<F: Float>(
        &self,
        flipped: &[F],
        sums: &mut Sums<F>,
        kind: usize,
        rows: &mut FloatRows<F>,
    ) {
        if !sums.classified.iter().any(|plane| plane.holds(kind)) {
            return;
        }
        // In f32, many terms in a row would break the error bound.
        let mut totals = vec![0.0f64; sums.values.len()];
        let ([width, height, _], outputs) = (self.window, sums.values.len() / sums.width);
        let planes = sums.classified.iter().zip(flipped.chunks(width * height));
        for (z, (plane, weights)) in (sums.z..).zip(planes) {
            let mask = &plane.masks[kind];
            for y in mask.rows.clone() {
                let words = &mask.words[y * self.pitch..][..self.pitch];
                if words.iter().all(|&word| word == 0) {
                    continue;
                }
                let row = rows.read(y, z);
                dispatch!(self.isa, _ => for x in set_bits(words) {
                    let (first, end) = ((x + 1).saturating_sub(width), sums.width.min(x + 1));
                    for output in (y + 1).saturating_sub(height)..outputs.min(y + 1) {
                        let weights = &weights[(y - output) * width + first + width - 1 - x..];
                        let totals = &mut totals[output * sums.width..][first..end];
                        for (total, &weight) in totals.iter_mut().zip(weights) {
                            *total += row[x].into() * weight.into();
                        }
                    }
                });
            }
        }
        dispatch!(self.isa, _ => for (sum, total) in sums.values.iter_mut().zip(totals) {
            *sum += F::cast(total);
        });
    }

    /// Sets the sums whose windows hold a NaN or an infinity.
    pub fn set_non_finite<F: Float>(&self, weights: &Weights, sums: &mut Sums<F>) {
        if !sums.classified.iter().any(|it| it.holds(PLUS_INFINITY) || it.holds(MINUS_INFINITY)) {
            return;
        }
        let [positive, negative, all] = self.runs(weights);
        let (plus, minus) = if sums.classified.iter().any(|plane| plane.has_infinity) {
            (
                self.dilated(sums, &[(PLUS_INFINITY, positive), (MINUS_INFINITY, negative)]),
                Some(self.dilated(sums, &[(PLUS_INFINITY, negative), (MINUS_INFINITY, positive)])),
            )
        } else {
            (self.dilated(sums, &[(PLUS_INFINITY, all)]), None)
        };
        let masks = plus.chunks(self.pitch).zip(minus.as_ref().unwrap_or(&plus).chunks(self.pitch));
        dispatch!(self.isa, _ => for (sums, masks) in sums.values.chunks_mut(sums.width).zip(masks) {
            for (sums, (plus, minus)) in sums.chunks_mut(64).zip(masks.0.iter().zip(masks.1)) {
                for (bit, sum) in sums.iter_mut().enumerate() {
                    let (is_plus, is_minus) = (plus >> bit & 1 == 1, minus >> bit & 1 == 1);
                    let [up, down] = [is_plus, is_minus].map(|is| if is { F::infinity() } else { F::zero() });
                    *sum = if is_plus | is_minus { up - down } else { *sum };
                }
            }
        });
    }

    /// Returns a mask of the outputs that have a special voxel under their kernel. `kinds` pairs
    /// each kind of voxel with the runs of the kernel to look under.
    fn dilated<F>(&self, sums: &Sums<F>, kinds: &[(usize, &Vec<Run>)]) -> Vec<u64> {
        self.dilate(sums.classified, [sums.width, sums.values.len() / sums.width], kinds)
    }

    /// The work of `dilated`, compiled once for both float types.
    fn dilate(
        &self,
        classified: &[ClassifiedPlane],
        [width, height]: [usize; 2],
        kinds: &[(usize, &Vec<Run>)],
    ) -> Vec<u64> {
        let pitch = self.pitch;
        // The bits past a row's outputs are set, so that a full mask is all ones.
        let past = |word: usize| u64::MAX.unbounded_shl(width.saturating_sub(64 * word) as u32);
        let mut reached = (0..pitch).map(past).collect::<Vec<_>>().repeat(height);
        let [mut joined, mut copy] = [0, 1].map(|_| vec![0; pitch * height + SPARE_WORDS]);
        let groups =
            kinds.iter().flat_map(|&(kind, runs)| run_groups(runs).map(move |it| (kind, it)));
        dispatch!(self.isa, _ => for (kind, group) in groups {
            let (mut first, mut end) = (usize::MAX, 0);
            for run in group {
                let (mask, y) = (&classified[usize::from(run.z)].masks[kind], usize::from(run.y));
                let rows = mask.rows.start.max(y)..mask.rows.end.min(y + height);
                if !rows.is_empty() {
                    let words = &mask.words[rows.start * pitch..rows.end * pitch];
                    for (joined, word) in joined[(rows.start - y) * pitch..].iter_mut().zip(words) {
                        *joined |= word;
                    }
                    (first, end) = (first.min((rows.start - y) * pitch), end.max((rows.end - y) * pitch));
                }
            }
            if first >= end {
                continue;
            }
            // A shift carries bits from one row into the next, but they land past that row's
            // outputs.
            let (mut covered, length) = (1, usize::from(group[0].length));
            while covered < length {
                let shift = covered.min(length - covered);
                copy[first..end + SPARE_WORDS].copy_from_slice(&joined[first..end + SPARE_WORDS]);
                join_shifted(&mut joined[first..end], &copy[first..], shift);
                covered += shift;
            }
            join_shifted(&mut reached[first..end], &joined[first..], group[0].x.into());
            joined[first..end].fill(0);
            if reached.iter().all(|&word| word == u64::MAX) {
                break;
            }
        });
        reached
    }
}

/// Groups the runs that cover the same columns. A dilation joins the rows of a group first, and
/// widens the result once.
fn run_groups(runs: &[Run]) -> impl Iterator<Item = &[Run]> {
    // Groups are kept small, because the work ends as soon as a group fills the mask.
    const AT_ONCE: usize = 64;
    runs.chunk_by(|a, b| (a.x, a.length) == (b.x, b.length)).flat_map(|runs| runs.chunks(AT_ONCE))
}

/// Sets each bit of `into` whose counterpart `shift` bits further on is set in `from`.
#[inline(always)]
fn join_shifted(into: &mut [u64], from: &[u64], shift: usize) {
    let (from, bits) = (&from[shift / 64..], shift % 64);
    for (word, (low, high)) in into.iter_mut().zip(from.iter().zip(&from[1..])) {
        *word |= low >> bits | high << 1 << (63 - bits);
    }
}

fn set_bits(words: &[u64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(index, &word)| {
        let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(move |it| 64 * index + it.trailing_zeros() as usize)
    })
}
