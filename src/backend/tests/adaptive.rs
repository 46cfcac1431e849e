//! Seeded random cases of non-local means and the bilateral filter.

use fastrand::Rng;

use super::cases::{Case, pick};
use crate::{
    Border, Filter,
    volume::{Extent, Number, SampleType, X, Y, Z, voxel_count},
};

/// Noisy steps, in floats also tiny, huge or on an offset, and with flaws. Also gives the noise.
pub fn adaptive_samples(rng: &mut Rng, sample: SampleType, extent: Extent) -> (Vec<u64>, f64) {
    let (offset, noise) = match sample {
        SampleType::F32 => {
            pick(rng, &[(0.0, 0.1), (0.0, 1.0), (3e4, 9.0), (0.0, 1e-25), (1e33, 1e32)])
        }
        SampleType::F64 => pick(rng, &[(0.0, 0.1), (1e12, 1.0), (0.0, 1e-200), (0.0, 1e200)]),
        _ if sample.bytes() == 1 => (8.0, 5.0),
        _ => pick(rng, &[(0.0, 2.0), (2e4, 300.0)]),
    };
    let flaws = [f64::NAN, f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -3.4e38];
    let (kinds, share) = (pick(rng, &[3, 3, 6]), pick(rng, &[0.0, 0.001, 0.05, 0.8]));
    let draw = |index: usize| {
        let step = (index % extent[X] / 9 + index / extent[X] / 7) % 3;
        let value = match rng.f64() < share && sample.is_float() {
            true => pick(rng, &flaws[..kinds]),
            false => offset + noise * (3.0 * step as f64 + 3.5 * (rng.f64() - 0.2)),
        };
        sample.encode(Number::Float(value)).0
    };
    ((0..voxel_count(extent)).map(draw).collect(), noise)
}

pub fn adaptive(rng: &mut Rng, noise: f64) -> Filter {
    if rng.u8(..3) == 0 {
        let sigma = pick(rng, &[[1.0; 3], [2.0, 0.0, 0.6], [0.4, 3.0, 0.0], [0.0, 0.3, 5.0]]);
        return Filter::bilateral(sigma, noise * pick(rng, &[0.3, 2.0, 2.0, 1e6]));
    }
    let patch = pick(rng, &[[3; 3], [3; 3], [5, 3, 1], [1, 5, 3], [1; 3], [3, 1, 7]]);
    let search = pick(rng, &[[5; 3], [7, 3, 3], [19, 3, 1], [1, 5, 7], [3, 9, 1]]);
    let filter = Filter::nlmeans().patch(patch).search(search);
    let filter = filter.noise(noise * pick(rng, &[1.0, 1.0, 1.0, 0.2]));
    match rng.u8(..12) {
        0..3 => filter.rician(),
        3 => filter.strength(0.0),
        4 | 5 => filter.strength(noise * pick(rng, &[0.2, 3.0])),
        _ => filter,
    }
}

/// The default windows across several tiles and groups, and the largest patch and long sums.
pub fn large_cases() -> impl Iterator<Item = Case> {
    let value = |at: Extent, noise: f64| {
        60.0 * ((at[X] / 20 + at[Y] / 9 + at[Z] / 5) % 2) as f64 + 35.0 * noise
    };
    let holed =
        move |at: Extent, noise| if at[X] == 9 && at[Y] < 2 { f64::NAN } else { value(at, noise) };
    let (nlmeans, f32) = (|| Filter::nlmeans().noise(10.0), SampleType::F32);
    let shrunk = nlmeans().patch([15, 9, 5]).search([3, 3, 5]).border(Border::Shrink);
    let cases = [
        Case::of_values(0, nlmeans(), SampleType::U16, [7, 5, 29], value),
        Case::of_values(2, nlmeans().search([11, 3, 3]), f32, [139, 37, 2], holed),
        Case::of_values(3, Filter::bilateral(2.0, 20.0), f32, [283, 3, 2], holed),
        Case::of_values(4, shrunk, f32, [67, 5, 3], holed),
        Case::of_values(5, Filter::bilateral([30.0, 20.0, 0.0], 40.0), f32, [31, 5, 1], value),
    ];
    cases.into_iter()
}
