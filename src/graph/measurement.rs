//! The numbers that a stage takes from its whole input: levels, and the noise.

use super::{level::Level, step::Value};
use crate::volume::SampleType;

#[derive(Clone, Debug)]
pub struct Measurement {
    /// The stage, counted from 1, and its filter.
    pub stage: (usize, &'static str),
    pub purpose: Purpose,
    /// The lower and the upper level: one pair for all channels, or one for each. A noise that is
    /// given takes the place of the lower level.
    pub asked: Vec<[Option<Level>; 2]>,
    /// The value that is measured. Under a mask it is a float, and infinite outside.
    pub of: Value,
    /// The value that `of` is computed from, and that later steps read too.
    pub input: Value,
    pub is_masked: bool,
    /// The type of the measured value, apart from a mask.
    pub sample: SampleType,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// The numbers are those that a voxel must lie above and below.
    Threshold,
    /// The numbers are a gain, the lower level times the gain, and the span between the levels
    /// times the gain.
    Range,
    /// The first number is the standard deviation of the noise. A filter that was given a strength
    /// still works if the noise cannot be estimated.
    Noise { has_strength: bool },
    /// The first number is one over the contrast of `vesselness`.
    Contrast,
    /// The levels are the background of `deconvolve` and the greatest value. The numbers are that
    /// background, and a floor that keeps quotients finite. Every voxel must be finite.
    Background,
}

/// What a measurement gives for one volume.
pub type Numbers = [f64; 3];

impl Measurement {
    pub fn asked_of(&self, channel: usize) -> [Option<Level>; 2] {
        self.asked[channel % self.asked.len()]
    }

    /// The levels of a channel, unless they must be measured. A level that was not asked for is
    /// NaN.
    pub fn given(&self, channel: usize) -> Option<[f64; 2]> {
        let asked = self.asked_of(channel);
        let [low, high] = asked.map(|level| level.map_or(Some(f64::NAN), Level::given));
        Some([low?, high?]).filter(|_| asked != [None; 2])
    }

    /// Adapts levels to a strict comparison. Voxels that equal a level which splits a histogram
    /// count as below it, so the next greater value takes the place of such an upper level.
    pub fn as_strict(&self, channel: usize, [low, high]: [f64; 2]) -> [f64; 2] {
        let includes = self.asked_of(channel)[1].is_some_and(Level::splits_histogram);
        match self.sample {
            _ if !includes || self.purpose != Purpose::Threshold => [low, high],
            SampleType::F32 => [low, (high as f32).next_up().into()],
            SampleType::F64 => [low, high.next_up()],
            _ => [low, high.next_up().ceil()],
        }
    }

    pub fn numbers(&self, [low, high]: [f64; 2]) -> Numbers {
        match (self.purpose, self.sample) {
            (Purpose::Noise { .. }, _) | (Purpose::Threshold, SampleType::F64) => [low, high, 0.0],
            // A level is compared in the voxels' own precision, whatever the result's type.
            (Purpose::Threshold, SampleType::F32) => [low, high, 0.0].map(|it| (it as f32).into()),
            // Rounding a level to f32 must not move it past an integer.
            (Purpose::Threshold, _) => [low.floor(), high.ceil(), 0.0],
            (Purpose::Contrast, _) => [if low > 0.0 { low.recip() } else { 0.0 }, 0.0, 0.0],
            (Purpose::Background, _) => [low, 1e-6 * (high - low).max(0.0), 0.0],
            (Purpose::Range, _) => {
                // A power of two keeps differences finite and normal, and rounds nothing.
                let half = if low.is_nan() || high.is_nan() { 0.0 } else { high / 2.0 - low / 2.0 };
                let gain = (-half.abs().log2().floor()).clamp(-60.0, 60.0).exp2();
                [gain, low * gain, 2.0 * (half * gain)]
            }
        }
    }
}
