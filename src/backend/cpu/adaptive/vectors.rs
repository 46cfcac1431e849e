//! The loads and the arithmetic that the adaptive mean's loops share.

use std::ops::{Deref, DerefMut};

use fearless_simd::{SimdFloatElement, prelude::*};

use crate::{backend::cpu::floats::Float, graph::adaptive::Tuning};

pub type Vector<F, S> = <F as SimdFloatElement>::Native<S>;

/// A loop takes this many neighbouring vectors at once, to hide their latency. They form a bundle.
pub const UNROLL: usize = 3;

pub type Bundle<F, S> = [Vector<F, S>; UNROLL];

#[inline(always)]
pub fn splat<S: Simd, F: Float>(simd: S, value: f64) -> Vector<F, S> {
    Vector::<F, S>::splat(simd, F::cast(value))
}

#[inline(always)]
pub fn add<S: Simd, F: Float>(mut totals: Bundle<F, S>, more: Bundle<F, S>) -> Bundle<F, S> {
    for index in 0..UNROLL {
        totals[index] += more[index];
    }
    totals
}

/// Bundles at regular steps along `N` axes of a slice.
///
/// The bounds are checked once, in `new`. A loop up to one of the counts then needs no check. With
/// a plain slice, bounds checks would be half of the loop's instructions.
pub struct Strided<S, M, const N: usize> {
    simd: S,
    memory: M,
    first: usize,
    /// The count and the step of each axis.
    axes: [(usize, isize); N],
}

impl<S: Simd, F: Float, M: Deref<Target = [F]>, const N: usize> Strided<S, M, N> {
    const LANES: usize = Vector::<F, S>::LEN;

    #[inline(always)]
    pub fn new(simd: S, memory: M, first: usize, axes: [(usize, isize); N]) -> Self {
        let (mut least, mut end) = (first as isize, (first + UNROLL * Self::LANES) as isize);
        for (count, step) in axes {
            let span = count.saturating_sub(1) as isize * step;
            (least, end) = (least + span.min(0), end + span.max(0));
        }
        assert!(least >= 0 && end as usize <= memory.len());
        Self { simd, memory, first, axes }
    }

    #[inline(always)]
    fn start(&self, at: [usize; N]) -> usize {
        let mut start = self.first;
        for (index, (count, step)) in at.into_iter().zip(self.axes) {
            assert!(index < count);
            start = start.wrapping_add_signed(index as isize * step);
        }
        start
    }

    #[inline(always)]
    pub fn load(&self, at: [usize; N]) -> Bundle<F, S> {
        let (start, mut bundle) = (self.start(at), [splat::<S, F>(self.simd, 0.0); UNROLL]);
        // SAFETY: `new` checked the first and the last bundle, and `start` lies between them.
        let from = unsafe { self.memory.get_unchecked(start..start + UNROLL * Self::LANES) };
        for (index, vector) in bundle.iter_mut().enumerate() {
            let lanes = &from[index * Self::LANES..][..Self::LANES];
            *vector = Vector::<F, S>::from_slice(self.simd, lanes);
        }
        bundle
    }

    #[inline(always)]
    pub fn store(&mut self, at: [usize; N], bundle: Bundle<F, S>)
    where
        M: DerefMut,
    {
        let start = self.start(at);
        // SAFETY: as in `load`.
        let into = unsafe { self.memory.get_unchecked_mut(start..start + UNROLL * Self::LANES) };
        for (index, vector) in bundle.iter().enumerate() {
            vector.store_slice(&mut into[index * Self::LANES..][..Self::LANES]);
        }
    }
}

/// The minimax polynomials for 2^x with x from 0 to 1, highest power first. The cubic is within
/// 9e-5, which moves a mean by at most half that fraction of its terms' range. The quartic is
/// within 3e-6, which the square root in a Rician mean needs.
pub const CUBIC: [f64; 4] = [0.077_067_2, 0.227_644_82, 0.695_116_8, 1.0];
pub const QUARTIC: [f64; 5] = [0.013_426_701, 0.052_242_447, 0.241_280_22, 0.693_044_84, 1.0];

/// The binary logarithm of the greatest weight. Its value does not change a mean. For exponents up
/// to -1 the fractional part is exact, so AVX2 and AVX-512 give the same bits.
pub const TOP: f64 = -1.0;

/// A power with a lower exponent becomes 0, so that no product is a slow denormal.
const LEAST_EXPONENT: f64 = -62.0;

/// Two to the power of an exponent up to 0.
#[inline(always)]
pub fn exp2<S: Simd, F: Float, const N: usize>(
    simd: S,
    exponent: Vector<F, S>,
    polynomial: [f64; N],
) -> Vector<F, S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512().filter(|_| size_of::<F>() == 4) {
        let exponent = Wide::from_slice(avx512, bytemuck::cast_slice(exponent.as_slice()));
        let mantissa = horner::<_, f32, N>(avx512, fraction(avx512, exponent), polynomial, 1.0);
        let power = times_power(avx512, mantissa, exponent);
        return Vector::<F, S>::from_slice(simd, bytemuck::cast_slice(power.as_slice()));
    }
    const ZERO_AT: f64 = LEAST_EXPONENT - 1.0;
    let (fraction_bits, bias) = if size_of::<F>() == 4 { (23, 127.0) } else { (52, 1023.0) };
    let exponent = exponent.max(splat::<S, F>(simd, ZERO_AT));
    let whole = exponent.floor();
    // The sum has `whole - ZERO_AT` in its low bits. As a float's exponent, those give the whole
    // power divided by `gain`.
    let shifted = whole + splat::<S, F>(simd, (1u64 << fraction_bits) as f64 - ZERO_AT);
    let power = Vector::<F, S>::from_bits(shifted.to_bits() << fraction_bits);
    let gain = f64::from_bits(((1023.0 + bias + ZERO_AT) as u64) << 52);
    horner::<S, F, N>(simd, exponent - whole, polynomial, gain) * power
}

#[inline(always)]
fn horner<S: Simd, F: Float, const N: usize>(
    simd: S,
    at: Vector<F, S>,
    polynomial: [f64; N],
    gain: f64,
) -> Vector<F, S> {
    let mut total = splat::<S, F>(simd, polynomial[0] * gain);
    for coefficient in &polynomial[1..] {
        total = total.mul_add(at, splat::<S, F>(simd, coefficient * gain));
    }
    total
}

#[cfg(target_arch = "x86_64")]
type Wide = fearless_simd::f32x16<fearless_simd::Avx512>;

// The fractional part of the exponent.
#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn fraction(avx512: Avx512, exponent: Wide) -> Wide {
        use std::arch::x86_64::{_MM_FROUND_FLOOR, _mm512_reduce_ps};
        _mm512_reduce_ps::<_MM_FROUND_FLOOR>(exponent.into()).simd_into(avx512)
    }
);

// The mantissa times two to the power of the exponent's floor.
#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn times_power(avx512: Avx512, mantissa: Wide, exponent: Wide) -> Wide {
        use std::arch::x86_64::*;
        let least = _mm512_set1_ps(LEAST_EXPONENT as f32);
        let is_kept = _mm512_cmp_ps_mask::<_CMP_GE_OQ>(exponent.into(), least);
        _mm512_maskz_scalef_ps(is_kept, mantissa.into(), exponent.into()).simd_into(avx512)
    }
);

/// [`Tuning::base`] of each lane.
#[inline(always)]
pub fn base<S: Simd, F: Float>(
    simd: S,
    tuning: Tuning<F>,
    value: Vector<F, S>,
    rician: bool,
) -> Vector<F, S> {
    let (square, allowance) = (value * value, Vector::<F, S>::splat(simd, tuning.allowance));
    let is_bright = square.simd_gt(allowance * splat::<S, F>(simd, Tuning::<F>::FAINT.into()));
    if rician { is_bright.select(square, allowance) } else { value }
}

/// A neighbour's term of the mean, with the base subtracted.
#[inline(always)]
pub fn term<S: Simd, F: Float>(
    value: Vector<F, S>,
    base: Vector<F, S>,
    rician: bool,
) -> Vector<F, S> {
    if rician { value.mul_sub(value, base) } else { value - base }
}
