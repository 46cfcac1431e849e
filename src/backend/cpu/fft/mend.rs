//! Gives a plane of sums what was kept out of the FFT, and only where a window holds it.

use std::sync::OnceLock;

use super::survey::{MARKER, MINUS_INFINITY, PLUS_INFINITY, Rows, Survey};
use crate::{
    backend::{
        cpu::{
            floats::Float,
            simd::{InstructionSet, dispatch},
        },
        fft::{OVERFLOW_MARGIN, Run, runs},
    },
    graph::weights::Weights,
    volume::{Extent, X},
};

/// Words past the end of a mask, which a shift by a window's width reads.
const SPARE_WORDS: usize = 5;

pub struct Mender<F> {
    isa: InstructionSet,
    window: Extent,
    /// The weights, with each row reversed.
    flipped: Vec<F>,
    runs: OnceLock<[Vec<Run>; 3]>,
    /// The words of a row of a mask.
    pub pitch: usize,
}

/// One output plane of a tile, with the surveys of the planes under its windows.
pub struct Sums<'a, F> {
    pub values: &'a mut [F],
    pub width: usize,
    pub z: usize,
    pub surveys: &'a [Survey<F>],
}

/// The marker of these planes, if they have just one.
pub fn common_marker<F: Float>(surveys: &[Survey<F>]) -> Option<F> {
    let mut markers = surveys.iter().filter_map(|survey| survey.marker);
    markers.next().filter(|&first| markers.all(|other| other == first))
}

impl<F: Float> Mender<F> {
    pub fn new(isa: InstructionSet, weights: &Weights, padded_width: usize) -> Self {
        let rows = weights.values.chunks(weights.size[X]);
        let mut flipped = Vec::with_capacity(weights.values.len());
        rows.for_each(|row| flipped.extend(row.iter().rev().map(|&weight| F::cast(weight))));
        let window = weights.size;
        Self { isa, window, flipped, runs: OnceLock::new(), pitch: padded_width.div_ceil(64) }
    }

    /// The runs of each sign and of both, sorted for `run_groups`.
    fn runs(&self, weights: &Weights) -> &[Vec<Run>; 3] {
        self.runs.get_or_init(|| {
            runs(weights).map(|mut runs| {
                runs.sort_unstable_by_key(|run| (u8::MAX - run.length, run.x, run.z, run.y));
                runs
            })
        })
    }

    /// Adds `marker` times `shares`, which are the sums over the signs of the markers.
    pub fn add_markers(&self, weights: &Weights, sums: &mut Sums<F>, marker: F, shares: &[F]) {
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

    /// Adds the terms of each voxel of a `kind` to the outputs whose windows hold it.
    pub fn spread(&self, sums: &mut Sums<F>, kind: usize, rows: &mut Rows, row: &mut [F]) {
        if !sums.surveys.iter().any(|survey| survey.holds(kind)) {
            return;
        }
        // In f32, many terms in a row would break the error bound.
        let mut totals = vec![0.0f64; sums.values.len()];
        let ([width, height, _], outputs) = (self.window, sums.values.len() / sums.width);
        let planes = sums.surveys.iter().zip(self.flipped.chunks(width * height));
        for (z, (survey, weights)) in (sums.z..).zip(planes) {
            let mask = &survey.masks[kind];
            for y in mask.rows.clone() {
                let words = &mask.words[y * self.pitch..][..self.pitch];
                if words.iter().all(|&word| word == 0) {
                    continue;
                }
                let row = rows.read(y, z, row);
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
    pub fn set_non_finite(&self, weights: &Weights, sums: &mut Sums<F>) {
        if !sums.surveys.iter().any(|it| it.holds(PLUS_INFINITY) || it.holds(MINUS_INFINITY)) {
            return;
        }
        let [positive, negative, all] = self.runs(weights);
        let (plus, minus) = if sums.surveys.iter().any(|survey| survey.has_infinity) {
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

    /// The outputs that have a voxel of some kind under one of the runs that go with it.
    fn dilated(&self, sums: &Sums<F>, kinds: &[(usize, &Vec<Run>)]) -> Vec<u64> {
        let (pitch, height) = (self.pitch, sums.values.len() / sums.width);
        // The bits past a row's outputs are set, so that a full mask is all ones.
        let past =
            |word: usize| u64::MAX.unbounded_shl(sums.width.saturating_sub(64 * word) as u32);
        let mut reached = (0..pitch).map(past).collect::<Vec<_>>().repeat(height);
        let [mut joined, mut copy] = [0, 1].map(|_| vec![0; pitch * height + SPARE_WORDS]);
        let groups =
            kinds.iter().flat_map(|&(kind, runs)| run_groups(runs).map(move |it| (kind, it)));
        dispatch!(self.isa, _ => for (kind, group) in groups {
            let (mut first, mut end) = (usize::MAX, 0);
            for run in group {
                let (mask, y) = (&sums.surveys[usize::from(run.z)].masks[kind], usize::from(run.y));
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
            // What a shift carries from one row into the next lands past that row's outputs.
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

/// Runs that cover the same columns. A dilation joins their rows first, and widens the result once.
fn run_groups(runs: &[Run]) -> impl Iterator<Item = &[Run]> {
    // After each group the mask may be full, which ends the work.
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
