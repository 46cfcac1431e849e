//! Where the voxels of one volume lie among those of another with the same axes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Extent, Region, X, Y, Z};

/// Edges that lie closer than this share of a voxel are the same edge.
const ROUNDING: f64 = 1e-9;

/// The voxels of a result, measured in voxels of an input. Input voxel `i` spans `i..i + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub extent: Extent,
    /// The width of a voxel along each axis.
    pub scale: [f64; 3],
    /// Where the first voxel starts.
    pub offset: [f64; 3],
}

impl Grid {
    /// That of the input itself.
    pub fn of(extent: Extent) -> Self {
        Self { extent, scale: [1.0; 3], offset: [0.0; 3] }
    }

    /// The whole blocks of `factor` voxels in an input of this extent.
    pub fn binned(extent: Extent, factor: Extent) -> Self {
        let blocks = [X, Y, Z].map(|axis| extent[axis] / factor[axis]);
        Self { scale: factor.map(|it| it as f64), ..Self::of(blocks) }
    }

    /// `next`, which is measured in voxels of this grid, in voxels of this grid's input.
    pub fn then(&self, next: &Self) -> Self {
        let scale = [X, Y, Z].map(|axis| self.scale[axis] * next.scale[axis]);
        let offset = [X, Y, Z].map(|axis| self.edge(axis, next.offset[axis]));
        Self { extent: next.extent, scale, offset }
    }

    /// Where the voxel with this index starts.
    pub fn edge(&self, axis: usize, index: f64) -> f64 {
        self.offset[axis] + index * self.scale[axis]
    }

    /// The voxels that overlap a range of the input's.
    pub fn covering(&self, axis: usize, range: &Range<usize>) -> Range<usize> {
        let index = |edge: usize| (edge as f64 - self.offset[axis]) / self.scale[axis];
        let ends = [(index(range.start) + ROUNDING).floor(), (index(range.end) - ROUNDING).ceil()];
        let [start, end] = ends.map(|end| (end as usize).min(self.extent[axis]));
        start..end
    }

    /// The voxels of an input of this extent that a region overlaps.
    pub fn under(&self, region: &Region, input: Extent) -> Region {
        [X, Y, Z].map(|axis| {
            let [start, end] = [region[axis].start, region[axis].end];
            let [start, end] = [start, end].map(|index| self.edge(axis, index as f64));
            let ends = [(start + ROUNDING).floor(), (end - ROUNDING).ceil()];
            let [start, end] = ends.map(|end| (end as usize).min(input[axis]));
            start..end
        })
    }
}
