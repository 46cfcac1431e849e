//! Arithmetic on one voxel of each of any number of values.

use std::ops;

use num_traits::Float;

use super::{operation::Operation, step::Value};
use crate::volume::{Extent, Number, SampleType};

/// A list of terms, each of which may use those before it. The last is the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Voxel(Value, SampleType, Bits),
    /// The voxel's index along an axis.
    Index(usize),
    Number(Number),
    /// A measured number: the index of its measurement in the graph, and which of that
    /// measurement's numbers it is.
    Measured(usize, usize),
    /// A number for each volume, which takes the place of `Measured` before a run.
    ByVolume(Vec<f64>),
    /// An operation, with the places of its arguments in the list. An operation with fewer than
    /// three arguments repeats its first.
    Apply(Operation, [usize; 3]),
}

/// Which bits of a voxel a term reads. No float holds every 64-bit integer, but f64 holds either
/// half of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bits {
    All,
    High,
    Low,
}

impl Bits {
    pub fn of(self, number: Number) -> f64 {
        match (self, number) {
            (Self::High, Number::Integer(whole)) => (whole >> 32) as f64,
            (Self::Low, Number::Integer(whole)) => f64::from(whole as u32),
            _ => number.to_f64(),
        }
    }
}

impl From<Term> for Expression {
    fn from(term: Term) -> Self {
        Self { terms: vec![term] }
    }
}

impl From<f64> for Expression {
    fn from(number: f64) -> Self {
        Term::Number(Number::Float(number)).into()
    }
}

impl From<&Self> for Expression {
    fn from(other: &Self) -> Self {
        other.clone()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident: $operation:ident),*) => {$(
        impl<T: Into<Expression>> ops::$trait<T> for Expression {
            type Output = Expression;

            fn $method(self, other: T) -> Expression {
                self.apply(Operation::$operation, [other.into()])
            }
        }

        impl<T: Into<Expression>> ops::$trait<T> for &Expression {
            type Output = Expression;

            fn $method(self, other: T) -> Expression {
                self.clone().$method(other)
            }
        }
    )*};
}
operators!(Add add: Add, Sub sub: Subtract, Mul mul: Multiply, Div div: Divide, BitAnd bitand: And);

impl Expression {
    /// Applies an operation with `self` as its first argument. If all arguments are numbers, the
    /// result is computed at once.
    pub fn apply(mut self, operation: Operation, others: impl IntoIterator<Item = Self>) -> Self {
        let mut places = [self.terms.len() - 1; 3];
        for (place, other) in places[1..].iter_mut().zip(others) {
            *place = self.append(&other, |_| None);
        }
        let arguments = places.map(|place| &self.terms[place]);
        if let [Term::Number(Number::Integer(a)), Term::Number(Number::Integer(b)), _] = arguments
            && let Some(whole) = exactly(operation, *a, *b)
        {
            return Term::Number(Number::Integer(whole)).into();
        }
        match (arguments, operation) {
            ([Term::Number(a), Term::Number(b), Term::Number(c)], _)
                if !operation.gives_truth() =>
            {
                operation.apply(a.to_f64(), b.to_f64(), c.to_f64()).into()
            }
            _ => {
                self.terms.push(Term::Apply(operation, places));
                self
            }
        }
    }

    /// Adds the terms of `other` that are new, and gives the place of its result. `place_of` may
    /// name a place that stands for a term.
    fn append(&mut self, other: &Self, place_of: impl Fn(&Term) -> Option<usize>) -> usize {
        let mut places = Vec::new();
        for term in &other.terms {
            let moved = match term {
                Term::Apply(operation, at) => Term::Apply(*operation, at.map(|it| places[it])),
                _ => term.clone(),
            };
            let known = place_of(term).or_else(|| self.terms.iter().position(|it| *it == moved));
            places.push(known.unwrap_or(self.terms.len()));
            self.terms.extend(known.is_none().then_some(moved));
        }
        places[places.len() - 1]
    }

    /// Returns the expression with `source` in place of the voxels of `value`.
    pub fn with_inlined(&self, value: Value, source: &Self) -> Self {
        let (mut joined, result) = (source.clone(), source.terms.len() - 1);
        let last = joined
            .append(self, |it| matches!(it, Term::Voxel(of, ..) if *of == value).then_some(result));
        joined.terms.truncate(last + 1);
        joined
    }

    pub fn map(&self, operation: Operation) -> Self {
        self.clone().apply(operation, [])
    }

    /// `then` where this is true, and else `otherwise`.
    pub fn choose(&self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        self.clone().apply(Operation::Where, [then.into(), otherwise.into()])
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        self.apply(Operation::Max, [other.into()])
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        self.apply(Operation::Min, [other.into()])
    }

    pub fn clamp(self, least: impl Into<Self>, greatest: impl Into<Self>) -> Self {
        self.max(least).min(greatest)
    }

    /// `self * factor + term`, rounded once.
    pub fn multiply_add(self, factor: impl Into<Self>, term: impl Into<Self>) -> Self {
        self.apply(Operation::MultiplyAdd, [factor.into(), term.into()])
    }

    /// Integers compare exactly, and a number beside an f32 voxel is rounded to f32, as in NumPy.
    pub fn compare(&self, operation: Operation, other: impl Into<Self>) -> Self {
        let other: Self = other.into();
        let is_long = |it: &Self| it.sample().is_some_and(|it| it.bytes() == 8);
        match (self.halves(), other.halves()) {
            // Both differences are exact, so their sum has the right sign.
            (Some([high, low]), Some([top, bottom])) if is_long(self) || is_long(&other) => {
                ((high - top) * 2f64.powi(32) + (low - bottom)).apply(operation, [0.0.into()])
            }
            _ => self.beside(&other).apply(operation, [other.beside(self)]),
        }
    }

    /// The type of the value, if this is nothing but its voxel.
    pub fn sample(&self) -> Option<SampleType> {
        if let [Term::Voxel(_, sample, Bits::All)] = self.terms[..] { Some(sample) } else { None }
    }

    pub fn number(&self) -> Option<f64> {
        if let [Term::Number(number)] = self.terms[..] { Some(number.to_f64()) } else { None }
    }

    fn beside(&self, other: &Self) -> Self {
        let number = self.number().filter(|_| other.sample() == Some(SampleType::F32));
        number.map_or(self.clone(), |it| f64::from(it as f32).into())
    }

    fn halves(&self) -> Option<[Self; 2]> {
        let halves = [Bits::High, Bits::Low];
        match self.terms[..] {
            [Term::Voxel(_, sample, _)] if sample.is_float() => None,
            [Term::Voxel(_, sample, _)] if sample.bytes() < 8 => Some([0.0.into(), self.clone()]),
            [Term::Voxel(value, sample, _)] => {
                Some(halves.map(|bits| Term::Voxel(value, sample, bits).into()))
            }
            [Term::Number(whole @ Number::Integer(_))] => {
                Some(halves.map(|it| it.of(whole).into()))
            }
            _ => None,
        }
    }

    /// The values that it reads, each once.
    pub fn values(&self) -> Vec<Value> {
        let mut values = Vec::new();
        for term in &self.terms {
            match term {
                Term::Voxel(value, ..) if !values.contains(value) => values.push(*value),
                _ => {}
            }
        }
        values
    }

    pub fn gives_truth(&self) -> bool {
        matches!(self.terms.last(), Some(Term::Apply(operation, _)) if operation.gives_truth())
    }

    pub fn has_indices(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, Term::Index(_)))
    }

    /// The narrowest float that holds the voxels which the expression reads, and that compares its
    /// integers exactly in a volume of this extent.
    pub fn float(&self, extent: Extent) -> SampleType {
        use Operation::*;
        const EXACT: f64 = (1 << f32::MANTISSA_DIGITS) as f64;
        // The greatest magnitude on the way to each term that is an integer.
        let mut bounds: Vec<Option<f64>> = Vec::new();
        for term in &self.terms {
            bounds.push(match *term {
                Term::Voxel(_, sample, _) if sample.working_float() == SampleType::F64 => {
                    return SampleType::F64;
                }
                Term::Voxel(_, sample, _) => sample.integer_range().map(|it| it.1 as f64 + 1.0),
                Term::Index(axis) => Some(extent[axis] as f64),
                Term::Number(number) => Some(number.to_f64().abs()).filter(|it| it.fract() == 0.0),
                Term::Apply(operation, places) if operation.is_comparison() => {
                    let [a, b, _] = places.map(|place| bounds[place]);
                    // f32 would round such a number onto the integer beside it.
                    let is_close = |place: &usize| {
                        matches!(self.terms[*place], Term::Number(Number::Float(it))
                            if it.fract() != 0.0 && (it as f32).fract() == 0.0)
                    };
                    let is_large = a.zip(b).is_some_and(|(a, b)| a.max(b) > EXACT);
                    if is_large || a.or(b).is_some() && places.iter().any(is_close) {
                        return SampleType::F64;
                    }
                    Some(1.0)
                }
                Term::Apply(operation, _) if operation.gives_truth() => Some(1.0),
                Term::Apply(operation, places) => match (operation, places.map(|it| bounds[it])) {
                    (Negate | Abs, [a, ..]) => a,
                    (Add | Subtract, [Some(a), Some(b), _]) => Some(a + b),
                    (Multiply, [Some(a), Some(b), _]) => Some(a.max(1.0) * b.max(1.0)),
                    (Min | Max, [Some(a), Some(b), _]) | (Where, [_, Some(a), Some(b)]) => {
                        Some(a.max(b))
                    }
                    _ => None,
                },
                Term::Measured(..) | Term::ByVolume(_) => None,
            });
        }
        SampleType::F32
    }

    /// The result for one voxel, and how far that of a correct device may lie from it.
    pub fn evaluate<F: Float + Into<f64>>(
        &self,
        volume: usize,
        index: Extent,
        voxel: impl Fn(Value, SampleType) -> u64,
    ) -> (f64, f64) {
        let mut results: Vec<(F, f64)> = Vec::new();
        for term in &self.terms {
            let number = match *term {
                Term::Apply(operation, places) => {
                    results.push(operation.apply_loosely(places.map(|place| results[place])));
                    continue;
                }
                Term::Voxel(value, sample, bits) => bits.of(sample.decode(voxel(value, sample))),
                Term::Index(axis) => index[axis] as f64,
                _ => term.constant(volume).expect("the other terms are constant"),
            };
            let held = F::from(number).unwrap_or(F::nan());
            let may_be_flushed = number.abs() < f32::MIN_POSITIVE.into();
            results.push((held, if may_be_flushed { number.abs() } else { 0.0 }));
        }
        let (result, slack) = results[results.len() - 1];
        (result.into(), slack)
    }
}

/// The result of an operation on integers, if it is an integer that i128 holds.
fn exactly(operation: Operation, a: i128, b: i128) -> Option<i128> {
    match operation {
        Operation::Negate => a.checked_neg(),
        Operation::Add => a.checked_add(b),
        Operation::Subtract => a.checked_sub(b),
        Operation::Multiply => a.checked_mul(b),
        Operation::Power => a.checked_pow(b.try_into().ok()?),
        _ => None,
    }
}

impl Term {
    /// The term's number in a volume, if it is the same for all voxels. A measured number is NaN
    /// until the measurement is made.
    pub fn constant(&self, volume: usize) -> Option<f64> {
        match self {
            Self::Number(number) => Some(number.to_f64()),
            Self::ByVolume(numbers) => Some(numbers[volume % numbers.len()]),
            Self::Measured(..) => Some(f64::NAN),
            _ => None,
        }
    }
}
