//! Which voxels of the input an output weighs along one axis, and how much.

use std::ops::Range;

use super::Interpolation;
use crate::volume::{Extent, Grid};

/// A smaller weight or distance is an error of rounding.
const ROUNDING: f64 = 1e-9;

/// Indices of the input in ascending order, each with its weight.
pub type Taps = Vec<(usize, f64)>;

#[derive(Clone, Copy, Debug)]
pub struct AxisKernel {
    /// The length of the input along the axis.
    length: usize,
    pub scale: f64,
    offset: f64,
    by: Interpolation,
    /// Whether each output is the input's voxel of the same index.
    pub is_untouched: bool,
    /// The one voxel that stands for a whole axis is never outside, however wide it is.
    is_whole_axis: bool,
}

impl AxisKernel {
    pub fn new(input: Extent, grid: &Grid, axis: usize, by: Interpolation) -> Self {
        let (scale, offset) = (grid.scale[axis], grid.offset[axis]);
        Self {
            length: input[axis],
            scale,
            offset,
            by: if (scale, offset) == (1.0, 0.0) { Interpolation::Nearest } else { by },
            is_untouched: grid.keeps(axis, input),
            is_whole_axis: grid.extent[axis] == 1 && offset == 0.0,
        }
    }

    fn centre(&self, index: usize) -> f64 {
        self.offset + (index as f64 + 0.5) * self.scale - 0.5
    }

    /// The kernel widens when it shrinks the volume, against aliasing.
    fn radius(&self) -> f64 {
        match self.by {
            Interpolation::Nearest => 0.5,
            Interpolation::Linear => self.scale.max(1.0),
            Interpolation::Cubic => 2.0 * self.scale.max(1.0),
        }
    }

    /// The first and the last position under an output's kernel. They may lie outside.
    fn support(&self, index: usize) -> [f64; 2] {
        let (centre, radius) = (self.centre(index), self.radius());
        match self.by {
            Interpolation::Nearest => [(centre + 0.5).floor(); 2],
            _ => [(centre - radius).floor() + 1.0, (centre + radius).ceil() - 1.0],
        }
    }

    /// Clamps a position to the volume, so that the edge voxel repeats.
    fn inside(&self, position: f64) -> usize {
        (position as usize).min(self.length - 1)
    }

    /// The range of inputs that some outputs read. Later outputs never give an earlier start or
    /// end.
    pub fn span(&self, outputs: &Range<usize>) -> Range<usize> {
        let [first, last] = [outputs.start, outputs.end.saturating_sub(1)];
        self.inside(self.support(first)[0])..self.inside(self.support(last)[1]) + 1
    }

    /// No span of this many outputs is longer.
    pub fn longest_span(&self, outputs: usize) -> usize {
        let distance = (outputs - 1) as f64 * self.scale + 2.0 * self.radius();
        if self.is_untouched { outputs } else { self.inside(distance + 1.0) + 1 }
    }

    /// The taps of one output. No tap has the weight 0, and an output that lies outside the input
    /// has no taps.
    pub fn taps(&self, index: usize) -> Taps {
        let (centre, [first, last]) = (self.centre(index), self.support(index));
        let inside = -ROUNDING..=self.length as f64 + ROUNDING;
        if !inside.contains(&(centre + 0.5)) && !self.is_whole_axis {
            return Vec::new();
        }
        let mut taps = Taps::with_capacity(self.span(&(index..index + 1)).len());
        for position in (first as i64..=last as i64).map(|it| it as f64) {
            let t = (position - centre).abs() / self.scale.max(1.0);
            let weight = match self.by {
                Interpolation::Nearest => 1.0,
                Interpolation::Linear => 1.0 - t,
                Interpolation::Cubic if t < 1.0 => (1.5 * t - 2.5) * t * t + 1.0,
                Interpolation::Cubic => ((2.5 - 0.5 * t) * t - 4.0) * t + 2.0,
            };
            match taps.last_mut() {
                Some((at, sum)) if *at == self.inside(position) => *sum += weight,
                _ => taps.push((self.inside(position), weight)),
            }
        }
        taps.retain(|(_, weight)| weight.abs() > ROUNDING);
        let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
        taps.iter_mut().for_each(|(_, weight)| *weight /= total);
        taps
    }
}
