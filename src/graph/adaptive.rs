//! The adaptive mean: a weighted mean whose weights come from the data.
//!
//! A neighbour in the search box weighs `spatial * exp(-max(d - 2 noise², 0) / strength²)`, where
//! `d` is the mean squared difference of the patches around it and around the voxel. Non-local
//! means has no spatial weights. The bilateral filter has no noise, and patches of one voxel.

use std::f64::consts::LOG2_E;

use num_traits::Float;

use super::footprint::MAX_WIDTH;
use crate::{
    error::Result,
    message::{Message, parameter, usage},
    text::dimensions,
    volume::{Extent, SampleType, voxel_count},
};

/// The widest patch, per axis.
pub const MAX_PATCH: usize = 15;

/// Refuses a search box that would take hours. `options` mentions the options that set its size.
pub fn check_search(search: Extent, options: Message) -> Result<()> {
    const LARGEST_CUBE: Extent = [63; 3];
    if search.iter().any(|&it| it > MAX_WIDTH) || voxel_count(search) > voxel_count(LARGEST_CUBE) {
        let [size, largest] = [search, LARGEST_CUBE].map(dimensions);
        return Err(usage!(
            "the window is {size} voxels, but the limit is {MAX_WIDTH} per axis, and as many in \
             all as {largest}; lower ",
            options
        ));
    }
    Ok(())
}

/// Refuses a noise, a strength or a range that is negative or not finite.
pub fn check_magnitude(name: &'static str, number: Option<f64>) -> Result<()> {
    let wrong = number.filter(|it| !(it.is_finite() && *it >= 0.0));
    wrong.map_or(Ok(()), |it| {
        Err(usage!(parameter(name), " must be a finite number, 0 or more, not {it}"))
    })
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AdaptiveMean {
    /// The widths of the patches and of the search box, which are odd.
    pub patch: Extent,
    pub search: Extent,
    /// A spatial weight is `exp(-falloff * offset²)` along each axis. Only the bilateral filter has
    /// any.
    pub falloff: [f64; 3],
    /// The noise: one number for all volumes, or one for each. It is NaN where it is not known.
    pub noise: Vec<f64>,
    /// The measurement that gives the noise, unless one number is given.
    pub measurement: Option<usize>,
    /// Without a strength, a fixed share of the noise is used.
    pub strength: Option<f64>,
    /// The mean is that of the squares, and the noise's share of it is removed.
    pub rician: bool,
}

/// The constants of the filter for one volume. All but `scale` apply to values that have been
/// multiplied by `scale`. `kernels/adaptive.cl` has the same struct and methods.
#[derive(Clone, Copy, Debug)]
pub struct Tuning<F> {
    /// A power of two that keeps squared differences from overflow and underflow. Nearly always 1.
    pub scale: F,
    /// Greater magnitudes, and infinity, are clamped to this, so that no sum of squares overflows.
    pub limit: F,
    /// `2 noise²`.
    pub allowance: F,
    /// `log2(e) / strength²`.
    pub steepness: F,
}

impl AdaptiveMean {
    /// The share of the noise that is the default strength.
    const STRENGTH: f64 = 0.6;

    /// The size of the box that one output reads.
    pub fn size(&self) -> Extent {
        std::array::from_fn(|axis| self.search[axis] + self.patch[axis] - 1)
    }

    /// Whether a weight follows from the two voxels' difference and offset alone.
    pub fn is_bilateral(&self) -> bool {
        self.patch == [1; 3] && !self.rician && self.measurement.is_none() && self.noise == [0.0]
    }

    pub fn name(&self) -> &'static str {
        if self.is_bilateral() { "voxel differences" } else { "patch distances" }
    }

    /// By what factor rounding errors may exceed their usual size, because the weights fall steeply
    /// past the allowance.
    pub fn sensitivity(&self, volume: usize) -> f64 {
        let tuning = self.tuning(SampleType::F64, volume);
        tuning.map_or(1.0, |it| (it.allowance * it.steepness / 100.0).max(1.0))
    }

    /// The constants for arithmetic in `float`. Returns `None` if the volume is copied unchanged,
    /// because the strength is 0 or not known.
    pub fn tuning(&self, float: SampleType, volume: usize) -> Option<Tuning<f64>> {
        let (least, greatest, limit) = match float {
            SampleType::F32 => (f32::MIN_POSITIVE.into(), f32::MAX.into(), 2f64.powi(56)),
            _ => (f64::MIN_POSITIVE, f64::MAX, 2f64.powi(500)),
        };
        let noise = self.noise[volume % self.noise.len()];
        let strength = self.strength.unwrap_or(Self::STRENGTH * noise);
        if noise.is_nan() || strength == 0.0 {
            return None;
        }
        let (noise, strength) = (noise.min(greatest), strength.clamp(least, greatest));
        let exponent = noise.max(strength).log2().round();
        let scale = (exponent.clamp(-24.0, 24.0) - exponent).exp2();
        // Below this share of the noise the weights are a step, however it is rounded.
        let (noise, strength) = (noise * scale, (strength * scale).max(1e-9 * noise * scale));
        let (allowance, steepness) = (2.0 * noise * noise, LOG2_E / (strength * strength));
        Some(Tuning { scale, limit, allowance, steepness })
    }
}

impl<F: Float> Tuning<F> {
    /// A voxel is faint if its square is at most this many allowances. The mean around it may then
    /// be near the allowance.
    pub const FAINT: u8 = 16;

    pub fn map<G>(self, change: impl Fn(F) -> G) -> Tuning<G> {
        let [scale, limit, allowance, steepness] = self.to_array().map(change);
        Tuning { scale, limit, allowance, steepness }
    }

    pub fn to_array(self) -> [F; 4] {
        [self.scale, self.limit, self.allowance, self.steepness]
    }

    /// Scales and clamps a voxel for comparison. NaN stays NaN.
    #[inline(always)]
    pub fn scaled(self, value: F) -> F {
        let scaled = value * self.scale;
        if scaled.abs() > self.limit { self.limit.copysign(scaled) } else { scaled }
    }

    /// Whether a scaled voxel has a mean of its own: it is neither NaN nor clamped.
    #[inline(always)]
    pub fn is_ordinary(self, scaled: F) -> bool {
        scaled.abs() < self.limit
    }

    /// The number that is subtracted from each term of the mean around a scaled voxel, so that the
    /// sum stays small and rounds little. The root in a Rician mean magnifies errors most near the
    /// allowance.
    #[inline(always)]
    pub fn base(self, scaled: F, rician: bool) -> F {
        let (square, faint) = (scaled * scaled, F::from(Self::FAINT).unwrap_or(F::one()));
        match rician {
            true if square > faint * self.allowance => square,
            true => self.allowance,
            false => scaled,
        }
    }

    /// The output, from the mean of the terms less their base.
    #[inline(always)]
    pub fn result(self, base: F, mean: F, rician: bool) -> F {
        let scaled = match rician {
            true => (base - self.allowance + mean).max(F::zero()).sqrt(),
            false => base + mean,
        };
        scaled / self.scale
    }
}
