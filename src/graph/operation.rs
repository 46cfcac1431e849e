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
