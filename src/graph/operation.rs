//! The arithmetic that expressions are made of.

use num_traits::Float;

/// A function of one to three numbers. A truth is 1 or 0, and any number but 0 counts as true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Negate,
    Abs,
    Sqrt,
    Exp,
    Log,
    Add,
    Subtract,
    Multiply,
    /// A division by 0 gives 0.
    Divide,
    Power,
    /// As in NumPy, the least or greatest of a number and NaN is NaN.
    Min,
    Max,
    /// `a * b + c`, rounded once.
    MultiplyAdd,
    /// `b` where `a` is true, and else `c`.
    Where,
    IsNan,
    Not,
    Less,
    LessOrEqual,
    Equal,
    NotEqual,
    And,
    Or,
}

use Operation::*;

impl Operation {
    pub fn is_comparison(self) -> bool {
        matches!(self, Less | LessOrEqual | Equal | NotEqual)
    }

    pub fn gives_truth(self) -> bool {
        self.is_comparison() || matches!(self, IsNan | Not | And | Or)
    }

    /// Whether a device may be a few units of the last place off.
    pub fn is_approximate(self) -> bool {
        matches!(self, Sqrt | Exp | Log | Divide | Power)
    }

    #[inline(always)]
    pub fn apply<F: Float>(self, a: F, b: F, c: F) -> F {
        let zero = F::zero();
        let either = |is_first: bool, first: F, second: F| if is_first { first } else { second };
        let truth = |is_true: bool| either(is_true, F::one(), zero);
        match self {
            Negate => -a,
            Abs => a.abs(),
            Sqrt => a.sqrt(),
            Exp if size_of::<F>() == 4 => a.to_f32().map(exp).and_then(F::from).unwrap_or(a),
            Exp => a.exp(),
            Log => a.ln(),
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            Divide => either(b == zero, zero, a / b),
            Power => a.powf(b),
            Min => either((a < b) | a.is_nan(), a, b),
            Max => either((a > b) | a.is_nan(), a, b),
            MultiplyAdd => a.mul_add(b, c),
            Where => either(a != zero, b, c),
            IsNan => truth(a.is_nan()),
            Not => truth(a == zero),
            Less => truth(a < b),
            LessOrEqual => truth(a <= b),
            Equal => truth(a == b),
            NotEqual => truth(a != b),
            And => truth((a != zero) & (b != zero)),
            Or => truth((a != zero) | (b != zero)),
        }
    }

    /// The operation as an expression in OpenCL C.
    pub fn source(self, [a, b, c]: [String; 3]) -> String {
        match self {
            Negate => format!("-{a}"),
            Abs => format!("fabs({a})"),
            Sqrt => format!("sqrt({a})"),
            Exp => format!("exp({a})"),
            Log => format!("log({a})"),
            Add => format!("{a} + {b}"),
            Subtract => format!("{a} - {b}"),
            Multiply => format!("{a} * {b}"),
            Divide => format!("{b} == 0 ? 0 : {a} / {b}"),
            Power => format!("pow({a}, {b})"),
            Min => format!("{a} < {b} || isnan({a}) ? {a} : {b}"),
            Max => format!("{a} > {b} || isnan({a}) ? {a} : {b}"),
            MultiplyAdd => format!("fma({a}, {b}, {c})"),
            Where => format!("{a} != 0 ? {b} : {c}"),
            IsNan => format!("isnan({a}) != 0"),
            Not => format!("{a} == 0"),
            Less => format!("{a} < {b}"),
            LessOrEqual => format!("{a} <= {b}"),
            Equal => format!("{a} == {b}"),
            NotEqual => format!("{a} != {b}"),
            And => format!("{a} != 0 && {b} != 0"),
            Or => format!("{a} != 0 || {b} != 0"),
        }
    }

    /// Applies the operation to numbers that each come with a bound on their error. Returns the
    /// result and a bound on its error.
    pub fn apply_loosely<F: Float + Into<f64>>(self, arguments: [(F, f64); 3]) -> (F, f64) {
        let [a, b, c] = arguments.map(|it| it.0);
        let (result, unit): (f64, f64) = (self.apply(a, b, c).into(), F::epsilon().into());
        let candidates =
            arguments.map(|(it, slack)| [it.into(), it.into() - slack, it.into() + slack]);
        let is_loose = arguments.iter().any(|it| it.1 > 0.0);
        let mut slack = 0.0;
        for index in 0..if is_loose { 27 } else { 0 } {
            let other = self.apply(
                candidates[0][index % 3],
                candidates[1][index / 3 % 3],
                candidates[2][index / 9],
            );
            if other != result && !(other.is_nan() && result.is_nan()) {
                slack = f64::max(slack, (other - result).abs().min(f64::INFINITY));
            }
        }
        // These operations jump if the range of an argument holds 0, or holds the other argument.
        let holds =
            |index: usize, point: f64| candidates[index][1] < point && point < candidates[index][2];
        let may_jump = match self {
            Equal | NotEqual => holds(0, b.into()) || holds(1, a.into()),
            Divide | Not | And | Or => holds(0, 0.0) && self != Divide || holds(1, 0.0),
            Where => holds(0, 0.0),
            _ => false,
        };
        let units =
            if self.is_approximate() { 16.0 } else { f64::from(is_loose && !self.gives_truth()) };
        // A device may flush a denormal to 0.
        let flushed = result.abs() < F::min_positive_value().into();
        let own = match self {
            Exp | Power if flushed => F::min_positive_value().into(),
            _ if flushed => result.abs(),
            _ => units * unit * result.abs(),
        };
        let own = if own.is_finite() { own } else { 0.0 };
        (self.apply(a, b, c), if may_jump { f64::INFINITY } else { slack + own })
    }
}

/// The exponential, within two units of the last place. Unlike the system's, a loop over it is
/// vectorised. It uses no fused multiply-add, so every instruction set gives the same bits.
#[inline(always)]
fn exp(x: f32) -> f32 {
    const MAGIC: f32 = (3 << 22) as f32;
    // The first part of ln 2 has so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let is_zero = x < -104.0;
    let x = if is_zero { 0.0 } else { x }.clamp(-104.0, 89.0);
    let shifted = x * std::f32::consts::LOG2_E + MAGIC;
    let (whole, twos) = (shifted - MAGIC, shifted.to_bits().wrapping_sub(MAGIC.to_bits()) as i32);
    let rest = x - whole * LN_2[0] - whole * LN_2[1];
    let series = TAYLOR.iter().fold(1.0 / 5040.0, |sum, it| sum * rest + it);
    // The power of two comes in two factors, as it may be too large or too small for one.
    let power = |twos: i32| f32::from_bits((twos.wrapping_add(127) as u32) << 23);
    if is_zero { 0.0 } else { series * power(twos >> 1) * power(twos - (twos >> 1)) }
}

#[cfg(test)]
mod tests {

    #[test]
    fn the_exponential_of_f32_is_within_two_units_for_every_magnitude() {
        let specials = [0.0, 88.72, 88.73, -103.9, f32::INFINITY, f32::NEG_INFINITY];
        for x in (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(specials) {
            let (found, exact) = (super::exp(x), f64::from(x).exp() as f32);
            let is_near = found.to_bits().abs_diff(exact.to_bits()) <= 2;
            assert!(if x.is_nan() { found.is_nan() } else { is_near }, "{x}: {found} for {exact}");
        }
    }
}
