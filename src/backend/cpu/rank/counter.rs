//! Bit-sliced (vertical) counters: one for every bit of a vector, held as a vector per binary
//! digit. Terms are summed by a tree of carry-save adders, as in the Harley-Seal popcount.

use fearless_simd::prelude::*;

use super::{
    adder::Pair,
    transpose::{Bits, filled},
};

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

/// A counter that starts at `!rank` overflows exactly when more than `rank` set bits are added.
pub struct Counter<S: Simd, const DIGITS: usize> {
    pub digits: [Bits<S>; DIGITS],
    pub overflowed: Bits<S>,
}

/// Adds twice as many terms as `$half` does, and returns the two carries out of `$digit`.
macro_rules! add_twice {
    ($name:ident, $half:ident, $digit:expr) => {
        #[inline(always)]
        unsafe fn $name(&mut self, terms: &mut impl Terms<S>, first: usize) -> Pair<S> {
            let (a, b) =
                // SAFETY: the caller guarantees that `terms` has both halves.
                unsafe { (self.$half(terms, first), self.$half(terms, first + (2 << $digit))) };
            a.add_both_to(b, &mut self.digits[$digit])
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
                while $digit < DIGITS && next + (2 << $digit) <= count {
                    // SAFETY: the group ends within `count`.
                    let pair = unsafe { self.$add(terms, next) };
                    let carry = pair.add_to(&mut self.digits[$digit]);
                    self.ripple::<{ $digit + 1 }>(carry);
                    next += 2 << $digit;
                }
            };
        }
        add_in_groups!(thirty_two, 4);
        add_in_groups!(sixteen, 3);
        add_in_groups!(eight, 2);
        add_in_groups!(two, 0);
        if next < count {
            // SAFETY: `next` is less than `count`.
            self.ripple::<0>(unsafe { terms.term(next) });
        }
    }

    /// Subtracts the count from the inverted `rank` where it is no greater than the rank. Returns
    /// the other outputs, whose counters overflowed.
    #[inline(always)]
    pub fn lower(self, rank: &mut [Bits<S>; DIGITS]) -> Bits<S> {
        for (digit, lowered) in rank.iter_mut().zip(&self.digits) {
            *digit = (*digit & self.overflowed) | (*lowered & !self.overflowed);
        }
        self.overflowed
    }

    #[inline(always)]
    unsafe fn two(&mut self, terms: &mut impl Terms<S>, first: usize) -> Pair<S> {
        // SAFETY: the caller guarantees that `terms` has `first` and `first + 1`.
        unsafe { Pair::new(terms.term(first), terms.term(first + 1)) }
    }

    add_twice!(four, two, 0);
    add_twice!(eight, four, 1);
    add_twice!(sixteen, eight, 2);
    add_twice!(thirty_two, sixteen, 3);

    #[inline(always)]
    fn ripple<const FROM: usize>(&mut self, mut carry: Bits<S>) {
        for digit in FROM..DIGITS {
            (self.digits[digit], carry) = (self.digits[digit] ^ carry, self.digits[digit] & carry);
        }
        self.overflowed |= carry;
    }
}
