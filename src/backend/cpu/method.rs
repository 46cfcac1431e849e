//! Chooses how the processor computes a step, and knows what that costs.

use std::marker::PhantomData;

use super::{
    fft::{self, FftKernel},
    pointwise::{self, PointwiseKernel},
    rank::{self, RankKernel},
    simd::{Level, vector_bytes},
    stencil::{self, extreme::ExtremeKernel, sum::SumKernel},
    tiles::{StepKernel, tiled},
};
use crate::{
    graph::{
        step::{Selection, Stencil, Step, Work},
        weights::Weights,
    },
    volume::{Extent, SampleType, Scale, Z, voxel_count},
};

/// Evaluates `$body` with `$name` as the type that `$key` picks.
macro_rules! with_type {
    ($key:expr, $name:ident in {$($pattern:pat => $type:ty),*}, $body:expr) => {
        match $key {
            $($pattern => {
                type $name = $type;
                $body
            })*
        }
    };
}

#[derive(Clone, Copy)]
enum Algorithm<'a> {
    Rank(&'a Selection, rank::SelectorKind),
    Extreme { stencil: &'a Stencil, greatest: bool },
    Sum { stencil: &'a Stencil, average: bool },
    Fft(&'a Weights),
    Pointwise { scale: Option<Scale>, float: SampleType },
}

#[derive(Clone, Copy)]
pub struct CpuMethod<'a> {
    step: &'a Step,
    level: Level,
    algorithm: Algorithm<'a>,
}

impl<'a> CpuMethod<'a> {
    pub fn choose(step: &'a Step, level: Level, allow_fft: bool) -> Self {
        let algorithm = match &step.work {
            Work::Select(selection) => {
                Algorithm::Rank(selection, rank::SelectorKind::of(selection, step.input, allow_fft))
            }
            Work::Extreme { stencil, greatest } => {
                Algorithm::Extreme { stencil, greatest: *greatest }
            }
            Work::Sum { stencil: stencil @ Stencil::Dense(weights), average: false }
                if allow_fft && stencil.tap_count() >= fft::LEAST_TAPS =>
            {
                Algorithm::Fft(weights)
            }
            Work::Sum { stencil, average } => Algorithm::Sum { stencil, average: *average },
            Work::Pointwise { scale, float } => {
                Algorithm::Pointwise { scale: *scale, float: *float }
            }
        };
        Self { step, level, algorithm }
    }

    pub fn name(&self) -> &'static str {
        match self.algorithm {
            Algorithm::Rank(selection, method) => method.name(selection),
            Algorithm::Extreme { stencil, .. } | Algorithm::Sum { stencil, .. } => stencil.name(),
            Algorithm::Fft(_) => "FFT",
            Algorithm::Pointwise { .. } => self.step.pointwise_name(),
        }
    }

    fn element_bytes(&self) -> usize {
        match self.algorithm {
            Algorithm::Rank(..) | Algorithm::Extreme { .. } => self.step.input.bytes(),
            _ => self.step.input.working_float().bytes(),
        }
    }

    /// The outputs that one thread takes at once, out of `outputs`.
    pub fn tile_shape(&self, outputs: Extent) -> Extent {
        let shape = match self.algorithm {
            Algorithm::Rank(_, method) => method.tile_shape(self.step, self.level, outputs),
            Algorithm::Extreme { stencil, .. } | Algorithm::Sum { stencil, .. } => {
                stencil::tile_shape(stencil, self.step.size, self.element_bytes())
            }
            Algorithm::Fft(_) => [
                1,
                1,
                (if self.step.size[Z] > 32 { 161usize } else { 97 })
                    .saturating_sub(self.step.size[Z])
                    .max(64),
            ],
            Algorithm::Pointwise { .. } => pointwise::TILE_SHAPE,
        };
        std::array::from_fn(|axis| shape[axis].min(outputs[axis]))
    }

    pub fn scratch_bytes(&self, outputs: Extent, workers: usize) -> usize {
        let (window, shape) = (self.step.size, self.tile_shape(outputs));
        let tiles = voxel_count(std::array::from_fn(|axis| outputs[axis].div_ceil(shape[axis])));
        let per_worker = match self.algorithm {
            Algorithm::Rank(_, method) => method.scratch_bytes(self.step, self.level, shape),
            Algorithm::Extreme { stencil, .. } | Algorithm::Sum { stencil, .. } => {
                let per_worker =
                    stencil::scratch_bytes(stencil, window, shape, self.element_bytes());
                return per_worker * workers.min(tiles) + stencil::table_bytes(stencil);
            }
            Algorithm::Fft(_) => {
                return fft::scratch_bytes(
                    fft::block_extent(outputs, window),
                    self.element_bytes(),
                    workers,
                );
            }
            Algorithm::Pointwise { .. } => 32 * pointwise::TILE_SHAPE[0],
        };
        per_worker * workers.min(tiles)
    }

    /// Roughly what a voxel of noise takes on one core of an AMD EPYC (Zen 4).
    pub fn nanoseconds_per_voxel(&self) -> f64 {
        let narrowness = (64.0 / vector_bytes(self.level) as f64).powf(0.8);
        let bytes = self.element_bytes() as f64;
        narrowness
            * match self.algorithm {
                Algorithm::Rank(selection, method) => {
                    method.nanoseconds_per_voxel(selection, self.step.input)
                }
                Algorithm::Extreme { stencil, .. } | Algorithm::Sum { stencil, .. } => {
                    bytes * (0.5 + 0.006 * stencil.tap_count() as f64)
                }
                Algorithm::Fft(_) => 5.0 * bytes,
                Algorithm::Pointwise { .. } => 0.1 * bytes,
            }
    }

    /// A kernel for outputs of at most this extent.
    pub fn kernel(&self, outputs: Extent, workers: usize) -> Box<dyn StepKernel> {
        let Self { step, level, .. } = *self;
        let (shape, bytes) = (self.tile_shape(outputs), self.element_bytes());
        match self.algorithm {
            Algorithm::Rank(selection, method) => {
                with_type!(bytes, K in {1 => u8, 2 => u16, 4 => u32, _ => u64}, {
                    tiled(RankKernel::<K>::new(level, step, selection, method, shape), shape, workers)
                })
            }
            Algorithm::Extreme { stencil, greatest } => {
                with_type!(bytes, K in {1 => u8, 2 => u16, 4 => u32, _ => u64}, {
                    tiled(ExtremeKernel::<K>::new(level, step, stencil, greatest, shape), shape, workers)
                })
            }
            Algorithm::Sum { stencil, average } => with_type!(bytes, F in {4 => f32, _ => f64}, {
                tiled(SumKernel::<F>::new(level, stencil, step.size, average, shape), shape, workers)
            }),
            Algorithm::Fft(weights) => with_type!(bytes, F in {4 => f32, _ => f64}, {
                Box::new(FftKernel::<F>::new(level, weights, fft::block_extent(outputs, step.size)))
            }),
            Algorithm::Pointwise { scale, float } => {
                with_type!(float.bytes(), F in {4 => f32, _ => f64}, {
                    tiled(PointwiseKernel::<F> { level, scale, float: PhantomData }, shape, workers)
                })
            }
        }
    }
}
