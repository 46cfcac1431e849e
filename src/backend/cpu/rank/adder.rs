//! Carry-save adders on every bit of a vector, in the fewest instructions for each instruction set.

use fearless_simd::prelude::*;

use super::transpose::Bits;

/// Two bits of equal weight. Without ternary logic, the second is stored XORed with the first: a
/// double full adder on such pairs takes eight instructions instead of ten.
#[derive(Clone, Copy)]
pub struct Pair<S: Simd>(Bits<S>, Bits<S>);

impl<S: Simd> Pair<S> {
    #[inline(always)]
    pub fn new(a: Bits<S>, b: Bits<S>) -> Self {
        Self(a, if ternary_add::<S>(a, b, b).is_some() { b } else { a ^ b })
    }

    /// Adds both bits to `digit`, and returns the carry.
    #[inline(always)]
    pub fn add_to(self, digit: &mut Bits<S>) -> Bits<S> {
        let Self(first, second) = self;
        let (sum, carry) = match ternary_add::<S>(*digit, first, second) {
            Some(added) => added,
            None => (*digit ^ second, (*digit & second) | (first & !second)),
        };
        *digit = sum;
        carry
    }

    /// Adds all four bits to `digit`, and returns the two carries.
    #[inline(always)]
    pub fn add_both_to(self, other: Self, digit: &mut Bits<S>) -> Self {
        if ternary_add::<S>(*digit, self.0, self.1).is_some() {
            return Self(self.add_to(digit), other.add_to(digit));
        }
        // `first` and `second` are the two carries, each XORed with the sum between the additions.
        let between = *digit ^ self.1;
        let (first, second) = (self.1 | (self.0 ^ *digit), !other.1 & (other.0 ^ between));
        *digit = between ^ other.1;
        Self(between ^ first, first ^ second)
    }
}

/// The sum and the carry of three bits. Returns `None` unless the processor has one instruction for
/// each.
#[inline(always)]
fn ternary_add<S: Simd>(a: Bits<S>, b: Bits<S>, c: Bits<S>) -> Option<(Bits<S>, Bits<S>)> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = a.token().level().as_avx512() {
        use fearless_simd::u64x8;
        let (sum, carry) = full_add_ternary(
            avx512,
            u64x8::from_slice(avx512, a.as_slice()),
            u64x8::from_slice(avx512, b.as_slice()),
            u64x8::from_slice(avx512, c.as_slice()),
        );
        return Some((
            Bits::<S>::from_slice(a.token(), sum.as_slice()),
            Bits::<S>::from_slice(a.token(), carry.as_slice()),
        ));
    }
    let _ = (a, b, c);
    None
}

#[cfg(target_arch = "x86_64")]
type Wide = fearless_simd::u64x8<fearless_simd::Avx512>;

// This uses two intrinsics, because plain logic compiles to at least four instructions.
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
