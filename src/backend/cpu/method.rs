//! Chooses how the processor computes a step, and knows what that costs.

use super::{
    adaptive::{self, AdaptiveKernel},
    fft::{self, FftKernel},
    mode::{self, ModeKernel},
    pointwise::{self, PointwiseKernel},
    rank::{RankKernel, SelectorKind},
    simd::{InstructionSet, vector_bytes},
    stencil::{self, extreme::ExtremeKernel, sum::SumKernel},
    tiles::{StepKernel, tiled},
};
use crate::{
    graph::{
        adaptive::AdaptiveMean,
        expression::Expression,
        footprint::Footprint,
        step::{Selection, Stencil, Step, Work},
        tiling::Tiling,
    },
    volume::{Extent, KeyOrder, SampleType, Z, voxel_count},
};

/// Evaluates `$body` with `$name` as the one of `$type`s that is `$bytes` wide.
macro_rules! with_type {
    ($bytes:expr, $name:ident in [$($type:ty),*], $body:expr) => {
        match $bytes {
            $(bytes if bytes == size_of::<$type>() => {
                type $name = $type;
                $body
            })*
            _ => unreachable!("no sample has that width"),
        }
    };
}

#[derive(Clone, Copy)]
enum Algorithm<'a> {
    Rank(&'a Selection, SelectorKind),
    Stencil(&'a Stencil),
    Fft(Tiling),
    Mode(&'a Footprint),
    Adaptive(&'a AdaptiveMean),
    /// An expression, and the float type that it is computed in.
    Pointwise(&'a Expression, SampleType),
}

#[derive(Clone, Copy)]
pub struct CpuMethod<'a> {
    step: &'a Step,
    isa: InstructionSet,
    algorithm: Algorithm<'a>,
}

impl<'a> CpuMethod<'a> {
    /// Chooses the cheapest method. Without ample memory it may choose a slower one, which gives
    /// the same voxels.
    pub fn choose(step: &'a Step, isa: InstructionSet, has_ample_memory: bool) -> Self {
        let algorithm = match &step.work {
            Work::Select(it) => {
                Algorithm::Rank(it, SelectorKind::of(it, step.input, has_ample_memory))
            }
            Work::Extreme { stencil, .. } | Work::Sum { stencil, .. } => {
                Algorithm::Stencil(stencil)
            }
            Work::Mode(footprint) => Algorithm::Mode(footprint),
            Work::Adaptive(mean) => Algorithm::Adaptive(mean),
            Work::Pointwise { expression, float } => Algorithm::Pointwise(expression, *float),
        };
        let direct = Self { step, isa, algorithm };
        let fft = step.tiling.map(|tiling| Self { algorithm: Algorithm::Fft(tiling), ..direct });
        fft.filter(|it| it.nanoseconds_per_voxel() < direct.nanoseconds_per_voxel())
            .unwrap_or(direct)
    }

    pub fn name(&self) -> &'static str {
        match self.algorithm {
            Algorithm::Rank(selection, method) => method.name(selection),
            Algorithm::Stencil(stencil) => stencil.name(),
            Algorithm::Fft(_) => "FFT",
            Algorithm::Mode(_) => "counting",
            Algorithm::Adaptive(mean) => mean.name(),
            Algorithm::Pointwise(..) => self.step.pointwise_name(),
        }
    }

    fn element_bytes(&self) -> usize {
        match self.step.work {
            Work::Select(_) | Work::Extreme { .. } | Work::Mode(_) => self.step.input.bytes(),
            _ => self.step.input.working_float().bytes(),
        }
    }

    /// The extent of the tiles for a step whose output has the extent `outputs`.
    pub fn tile_shape(&self, outputs: Extent) -> Extent {
        let shape = match self.algorithm {
            Algorithm::Rank(_, method) => method.tile_shape(self.step, self.isa, outputs),
            Algorithm::Stencil(stencil) => {
                stencil::tile_shape(stencil, self.step.size, self.element_bytes())
            }
            // The threads share the planes of a deep tile.
            Algorithm::Fft(_) if self.step.size[Z] > 1 => [1, 1, fft::tile_depth(self.step)],
            Algorithm::Fft(Tiling { outputs: [width, height], .. }) => [width, height, 1],
            Algorithm::Mode(_) => mode::tile_shape(self.step.size),
            Algorithm::Adaptive(mean) => adaptive::tile_shape(mean, self.element_bytes()),
            Algorithm::Pointwise(expression, _) => pointwise::tile_shape(expression),
        };
        std::array::from_fn(|axis| shape[axis].min(outputs[axis]))
    }

    pub fn scratch_bytes(&self, outputs: Extent, workers: usize) -> usize {
        let (window, shape) = (self.step.size, self.tile_shape(outputs));
        let tiles = voxel_count(std::array::from_fn(|axis| outputs[axis].div_ceil(shape[axis])));
        let per_worker = match self.algorithm {
            Algorithm::Rank(_, method) => method.scratch_bytes(self.step, self.isa, shape),
            Algorithm::Stencil(stencil) => {
                let per_worker =
                    stencil::scratch_bytes(stencil, window, shape, self.element_bytes());
                return per_worker * workers.min(tiles) + stencil::table_bytes(stencil);
            }
            Algorithm::Fft(tiling) => {
                return fft::scratch_bytes(self.step, tiling, outputs, workers);
            }
            Algorithm::Mode(_) => mode::scratch_bytes(window, shape, self.element_bytes()),
            Algorithm::Adaptive(mean) => adaptive::scratch_bytes(mean, shape, self.element_bytes()),
            Algorithm::Pointwise(expression, _) => pointwise::scratch_bytes(expression),
        };
        per_worker * workers.min(tiles)
    }

    /// Roughly what a voxel of a noisy scan takes on one core. The costs are those of an AMD EPYC
    /// (Zen 3) with AVX2.
    pub fn nanoseconds_per_voxel(&self) -> f64 {
        let narrowness = (32.0 / vector_bytes(self.isa) as f64).powf(0.8);
        let bytes = self.element_bytes() as f64;
        let with_avx2 = match self.algorithm {
            Algorithm::Rank(selection, method) => {
                method.nanoseconds_per_voxel(selection, self.step.input)
            }
            Algorithm::Stencil(stencil) => {
                // Chords need an unaligned load for each term. Other stencils use each load for two
                // rows.
                let per_tap = if matches!(stencil, Stencil::Chords(_)) { 0.018 } else { 0.0105 };
                bytes * (0.87 + per_tap * stencil::tap_count(stencil) as f64)
            }
            Algorithm::Fft(tiling) => fft::nanoseconds_per_voxel(self.step, tiling),
            // This assumes a tile with ten labels.
            Algorithm::Mode(footprint) => {
                let [each, sliding] = mode::nanoseconds(footprint);
                sliding.min(10.0 * each)
            }
            Algorithm::Adaptive(mean) => bytes * adaptive::nanoseconds_per_byte(mean),
            Algorithm::Pointwise(expression, _) => {
                bytes * (0.15 + 0.02 * expression.terms.len() as f64)
            }
        };
        // Counting and the sweep spend much of their time outside vectors.
        let is_scalar =
            matches!(self.algorithm, Algorithm::Rank(_, kind) if kind != SelectorKind::BitPlanes);
        with_avx2 * if is_scalar { narrowness.max(0.9) } else { narrowness }
    }

    /// A kernel for outputs of at most this extent.
    pub fn kernel(&self, outputs: Extent, workers: usize) -> Box<dyn StepKernel> {
        let Self { step, isa, .. } = *self;
        let (shape, bytes) = (self.tile_shape(outputs), self.element_bytes());
        match self.algorithm {
            Algorithm::Rank(selection, kind) => with_type!(bytes, K in [u8, u16, u32, u64], {
                tiled(RankKernel::<K>::new(isa, step, selection, kind, shape), shape, workers)
            }),
            Algorithm::Stencil(stencil) if matches!(step.work, Work::Extreme { .. }) => {
                with_type!(bytes, K in [u8, u16, u32, u64], {
                    tiled(ExtremeKernel::<K>::new(isa, step, stencil, shape), shape, workers)
                })
            }
            Algorithm::Stencil(stencil) => with_type!(bytes, F in [f32, f64], {
                tiled(SumKernel::<F>::new(isa, step, stencil, shape), shape, workers)
            }),
            Algorithm::Fft(_) => with_type!(bytes, F in [f32, f64], {
                Box::new(FftKernel::<F>::new(isa, step, outputs, workers))
            }),
            Algorithm::Mode(footprint) => with_type!(bytes, K in [u8, u16, u32, u64], {
                let (footprint, order) = (footprint.clone(), KeyOrder::<K>::of(step.input));
                tiled(ModeKernel { isa, footprint, order }, shape, workers)
            }),
            Algorithm::Adaptive(mean) => with_type!(bytes, F in [f32, f64], {
                tiled(AdaptiveKernel::<F>::new(isa, mean, shape), shape, workers)
            }),
            Algorithm::Pointwise(expression, float) => with_type!(float.bytes(), F in [f32, f64], {
                tiled(PointwiseKernel::<F>::new(isa, expression), shape, workers)
            }),
        }
    }
}
