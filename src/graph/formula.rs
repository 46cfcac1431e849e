//! Arithmetic on one voxel of each of one or two inputs, in their working float.

use num_traits::Float;

use super::{level::Level, step::Value};
use crate::volume::SampleType;

/// What is computed from the voxels `a` and `b`, which is 0 if there is one input.
/// `kernels/formula.cl` has the same.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Formula {
    /// This value where `a` lies strictly between the levels, else 0.
    Threshold(f64),
    /// 1 where `a` equals `b` and lies between the levels, else 0.
    Peak,
    /// The straight line from the levels to these values, clamped.
    Rescale([f64; 2]),
    /// `a` inside the mask, and this value outside it.
    Inside(f64),
    /// `a`, or `b` where `a` is NaN.
    Otherwise,
    /// `a`, or NaN where `b` is NaN.
    Propagate,
    Square,
    Sum,
    /// `a / b`, or 0 where `b` is 0.
    Ratio,
    Hypotenuse,
    /// The standard deviation, from the mean of the squares and the mean.
    Deviation,
    /// `a + amount * (a - b)`.
    Unsharp(f64),
}

/// The constants of a formula for one volume. The last is the result outside a mask.
pub type Constants<F> = [F; 6];

#[derive(Clone, Debug, PartialEq)]
pub struct Calculation {
    pub formula: Formula,
    pub levels: Option<Levels>,
}

/// The lower and upper level of a formula.
#[derive(Clone, Debug, PartialEq)]
pub struct Levels {
    pub asked: [Option<Level>; 2],
    /// What they are measured on, and whether only inside the mask.
    pub of: Value,
    pub masked: bool,
    /// The stage, counted from 1, and its filter.
    pub stage: (usize, &'static str),
    /// For all volumes, or for each. A level that is absent, or not yet measured, is NaN.
    pub found: Vec<[f64; 2]>,
}

impl Levels {
    pub fn must_be_measured(&self) -> bool {
        self.asked.iter().flatten().any(|level| level.given().is_none())
    }
}

impl Calculation {
    /// After how many volumes the constants repeat.
    pub fn period(&self) -> usize {
        self.levels.as_ref().map_or(1, |levels| levels.found.len())
    }

    pub fn constants(&self, input: SampleType, volume: usize) -> Constants<f64> {
        let found = self.levels.as_ref().map(|levels| levels.found[volume % self.period()]);
        let [low, high] = found.unwrap_or_default();
        // Rounding a level to f32 must not move it past an integer.
        let [above, below] =
            if input.is_float() { [low, high] } else { [low.floor(), high.ceil()] };
        match self.formula {
            Formula::Threshold(value) => [above, below, value, 0.0, 0.0, 0.0],
            Formula::Peak => [above, below, 1.0, 0.0, 0.0, 0.0],
            Formula::Rescale([from, to]) => {
                // A power of two keeps differences finite and normal, and rounds nothing.
                let half_span =
                    if low.is_nan() || high.is_nan() { 0.0 } else { high / 2.0 - low / 2.0 };
                let scale = (-half_span.abs().log2().floor()).clamp(-60.0, 60.0).exp2();
                [scale, low * scale, 2.0 * (half_span * scale), from, to, 0.0]
            }
            Formula::Unsharp(amount) => [amount, 0.0, 0.0, 0.0, 0.0, 0.0],
            Formula::Inside(outside) => [0.0, 0.0, 0.0, 0.0, 0.0, outside],
            _ => [0.0; 6],
        }
    }
}

impl Formula {
    /// The least variance, as a share of the mean square, that is more than rounding in f64.
    pub const LEAST_VARIANCE: f64 = 1e-13;

    #[inline(always)]
    pub fn apply<F: Float>(self, a: F, b: F, constants: Constants<F>) -> F {
        let (zero, [first, second, third, from, to, _]) = (F::zero(), constants);
        // An absent level is NaN, and stops nothing.
        let is_between = !((a <= first) | (a >= second) | a.is_nan());
        let either = |is_first: bool, first: F, second: F| if is_first { first } else { second };
        match self {
            Self::Threshold(_) => either(is_between, third, zero),
            Self::Peak => either(is_between & (a == b), third, zero),
            Self::Rescale(_) => {
                // Dividing last keeps the ties of small integers exact.
                let line = (a * first - second) * (to - from) / third + from;
                let line = either((third == zero) | (from == to), from, line);
                let (least, greatest) = (from.min(to), from.max(to));
                let held = either(line < least, least, either(line > greatest, greatest, line));
                either(a.is_nan(), a, held)
            }
            Self::Inside(_) => a,
            Self::Otherwise => either(a.is_nan(), b, a),
            Self::Propagate => either(b.is_nan(), b, a),
            Self::Square => a * a,
            Self::Sum => a + b,
            Self::Ratio => either(b == zero, zero, a / b),
            Self::Hypotenuse => (a * a + b * b).sqrt(),
            Self::Deviation => {
                let (variance, least) = (a - b * b, F::from(Self::LEAST_VARIANCE).unwrap_or(zero));
                either(variance <= a * least, zero, variance.sqrt())
            }
            Self::Unsharp(_) => either(a == b, a, a + first * (a - b)),
        }
    }
}
