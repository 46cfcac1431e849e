//! Run-time dispatch to an instruction set, and memory that is aligned for its vectors.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
};

use bytemuck::Pod;
use fearless_simd::prelude::*;

use crate::huge_pages;

/// The bytes of a cache line, and of the widest vector.
pub const LINE: usize = 64;

/// An instruction set that the kernels are compiled for. Its token proves that the processor has
/// it.
#[derive(Clone, Copy, Debug)]
pub enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    /// The instructions that every processor of the target has.
    Baseline(fearless_simd::Level),
}

/// Evaluates `$body` compiled for the instruction set `$isa`. The functions that it calls get those
/// instructions only if they are inlined.
macro_rules! dispatch {
    ($isa:expr, $simd:pat => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::simd::InstructionSet::Avx512(token) => dispatch!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::simd::InstructionSet::Avx2(token) => dispatch!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::simd::InstructionSet::Baseline(isa) => {
                dispatch!(@with isa.as_sse2().expect("part of x86-64"), $simd => $body)
            }
            #[cfg(not(target_arch = "x86_64"))]
            $crate::backend::cpu::simd::InstructionSet::Baseline(isa) => fearless_simd::dispatch!(isa, $simd => $body),
        }
    };
    (@with $token:expr, $simd:pat => $body:expr) => {{
        let token = $token;
        fearless_simd::Simd::vectorize(
            token,
            #[inline(always)]
            || {
                let $simd = token;
                $body
            },
        )
    }};
}
pub(crate) use dispatch;

impl InstructionSet {
    /// The instruction sets of this processor, best first.
    pub fn available() -> Vec<Self> {
        let detected = fearless_simd::Level::new();
        let isas = [
            #[cfg(target_arch = "x86_64")]
            detected.as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            detected.as_avx2().map(Self::Avx2),
            Some(Self::Baseline(detected)),
        ];
        isas.into_iter().flatten().collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            Self::Baseline(_) if cfg!(target_arch = "x86_64") => "SSE2",
            Self::Baseline(_) if cfg!(target_arch = "aarch64") => "NEON",
            Self::Baseline(_) => "scalar",
        }
    }
}

pub fn vector_bytes(isa: InstructionSet) -> usize {
    fn bytes<S: Simd>(_: S) -> usize {
        S::u8s::LEN
    }
    dispatch!(isa, simd => bytes(simd))
}

/// Loads memory into the cache early, where the hardware prefetcher cannot predict the access.
#[inline(always)]
pub fn prefetch(start: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..bytes).step_by(LINE) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: SSE is part of x86-64, and a prefetch of any address changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset).cast()) };
    }
    let _ = (start, bytes);
}

/// A pitch for rows of `length` elements: an odd number of cache lines, so that rows are aligned
/// and spread over the cache's sets.
pub fn row_pitch<T>(length: usize) -> usize {
    ((length * size_of::<T>()).div_ceil(LINE) | 1) * LINE / size_of::<T>()
}

#[derive(Clone, Copy, Default, Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u64; LINE / 8]);

/// Zeroed elements that start on a cache line, with at least a vector to spare at the end.
#[derive(Default)]
pub struct Aligned<T>(Vec<CacheLine>, PhantomData<T>);

impl<T: Pod> Aligned<T> {
    pub fn new(length: usize) -> Self {
        let mut lines = Vec::new();
        huge_pages::resize(&mut lines, (length * size_of::<T>()).div_ceil(LINE) + 1);
        Self(lines, PhantomData)
    }
}

impl<T: Pod> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Pod> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
