//! The instruction set as a value, and memory that suits its vectors.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
};

use bytemuck::Pod;
use fearless_simd::{Level, dispatch, prelude::*};

/// The bytes of a cache line, and of the widest vector.
pub const LINE: usize = 64;

/// The instruction sets of this processor, best first.
#[cfg(test)]
pub fn available_levels() -> Vec<Level> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let levels = [
        best.as_avx512().map(Level::Avx512),
        best.as_avx2().map(Level::Avx2),
        best.as_sse4_2().map(Level::Sse4_2),
        best.as_sse2().map(Level::Sse2),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [Some(best)];
    levels.into_iter().flatten().collect()
}

pub fn level_name(level: Level) -> &'static str {
    match level {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => "AVX-512",
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) => "AVX2",
        #[cfg(target_arch = "x86_64")]
        Level::Sse4_2(_) => "SSE4.2",
        #[cfg(target_arch = "x86_64")]
        Level::Sse2(_) => "SSE2",
        #[cfg(target_arch = "aarch64")]
        Level::Neon(_) => "NEON",
        #[allow(unreachable_patterns)]
        _ => "scalar",
    }
}

pub fn vector_bytes(level: Level) -> usize {
    fn bytes<S: Simd>(_: S) -> usize {
        S::u8s::LEN
    }
    dispatch!(level, simd => bytes(simd))
}

/// A pitch for rows of `length` elements: an odd number of cache lines, so that rows are aligned
/// and spread over the cache's sets.
pub fn row_pitch<T>(length: usize) -> usize {
    ((length * size_of::<T>()).div_ceil(LINE) | 1) * LINE / size_of::<T>()
}

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; LINE]);

/// Zeroed elements that start on a cache line, with at least a vector to spare at the end.
pub struct Aligned<T>(Vec<CacheLine>, PhantomData<T>);

impl<T: Pod> Aligned<T> {
    pub fn new(length: usize) -> Self {
        Self(bytemuck::zeroed_vec((length * size_of::<T>()).div_ceil(LINE) + 1), PhantomData)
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
