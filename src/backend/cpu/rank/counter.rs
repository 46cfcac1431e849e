//! A counter for every bit of a vector, held as one vector per binary digit.

use fearless_simd::prelude::*;

use super::transpose::{Bits, filled};

/// A list of vectors to count the set bits of.
pub trait Terms<S: Simd> {
    /// # Safety
    /// `index` must be within the list.
    unsafe fn term(&mut self, index: usize) -> Bits<S>;
}

impl<S: Simd> Terms<S> for &[Bits<S>] {
    #[inline(always)]
    unsafe fn term(&mut self, index: usize) -> Bits<S> {
        self[index]
    }
}

/// Started at an inverted rank, it overflows exactly when more than that many bits were added.
pub struct Counter<S: Simd, const DIGITS: usize> {
    pub digits: [Bits<S>; DIGITS],
    pub overflowed: Bits<S>,
}

/// Adds twice as many terms as `$half` does, and returns the carry out of `$digit`.
macro_rules! add_twice {
    ($name:ident, $half:ident, $digit:expr) => {
        #[inline(always)]
        unsafe fn $name(&mut self, terms: &mut impl Terms<S>, first: usize) -> Bits<S> {
            // SAFETY: the caller vouches for both halves.
            let (a, b) =
                unsafe { (self.$half(terms, first), self.$half(terms, first + (1 << $digit))) };
            let carry;
            (self.digits[$digit], carry) = full_add::<S>(self.digits[$digit], a, b);
            carry
        }
    };
}

impl<S: Simd, const DIGITS: usize> Counter<S, DIGITS> {
    #[inline(always)]
    pub fn new(simd: S, digits: [Bits<S>; DIGITS]) -> Self {
        Self { digits, overflowed: filled(simd, false) }
    }

    /// # Safety
    /// `terms` must have `count` terms.
    #[inline(always)]
    pub unsafe fn add(&mut self, terms: &mut impl Terms<S>, count: usize) {
        let mut next = 0;
        macro_rules! add_in_groups {
            ($add:ident, $digit:expr) => {
                while next + (1 << $digit) <= count {
                    // SAFETY: the group ends within `count`.
                    let carry = unsafe { self.$add(terms, next) };
                    self.ripple::<$digit>(carry);
                    next += 1 << $digit;
                }
            };
        }
        add_in_groups!(sixteen, 4);
        add_in_groups!(eight, 3);
        add_in_groups!(two, 1);
        add_in_groups!(one, 0);
    }

    /// Takes what was counted off `rank`, where the rank allows. Returns where it does not.
    #[inline(always)]
    pub fn lower(self, rank: &mut [Bits<S>; DIGITS]) -> Bits<S> {
        for (digit, lowered) in rank.iter_mut().zip(&self.digits) {
            *digit = (*digit & self.overflowed) | (*lowered & !self.overflowed);
        }
        self.overflowed
    }

    #[inline(always)]
    unsafe fn one(&mut self, terms: &mut impl Terms<S>, first: usize) -> Bits<S> {
        // SAFETY: the caller's promise.
        unsafe { terms.term(first) }
    }

    add_twice!(two, one, 0);
    add_twice!(four, two, 1);
    add_twice!(eight, four, 2);
    add_twice!(sixteen, eight, 3);

    #[inline(always)]
    fn ripple<const FROM: usize>(&mut self, mut carry: Bits<S>) {
        for digit in FROM..DIGITS {
            (self.digits[digit], carry) = (self.digits[digit] ^ carry, self.digits[digit] & carry);
        }
        self.overflowed |= carry;
    }
}

/// The sum and the carry of three bits.
#[inline(always)]
fn full_add<S: Simd>(a: Bits<S>, b: Bits<S>, c: Bits<S>) -> (Bits<S>, Bits<S>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = a.token().level().as_avx512() {
        use fearless_simd::u64x8;
        let (sum, carry) = full_add_ternary(
            avx512,
            u64x8::from_slice(avx512, a.as_slice()),
            u64x8::from_slice(avx512, b.as_slice()),
            u64x8::from_slice(avx512, c.as_slice()),
        );
        return (
            Bits::<S>::from_slice(a.token(), sum.as_slice()),
            Bits::<S>::from_slice(a.token(), carry.as_slice()),
        );
    }
    let partial = a ^ b;
    (partial ^ c, (a & b) | (partial & c))
}

#[cfg(target_arch = "x86_64")]
type Wide = fearless_simd::u64x8<fearless_simd::Avx512>;

// The compiler finds no form of this that is shorter than four instructions.
#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn full_add_ternary(avx512: Avx512, a: Wide, b: Wide, c: Wide) -> (Wide, Wide) {
        use std::arch::x86_64::_mm512_ternarylogic_epi64 as ternary;
        const PARITY: i32 = 0x96;
        const MAJORITY: i32 = 0xe8;
        let (a, b, c) = (a.into(), b.into(), c.into());
        (
            ternary::<PARITY>(a, b, c).simd_into(avx512),
            ternary::<MAJORITY>(a, b, c).simd_into(avx512),
        )
    }
);
