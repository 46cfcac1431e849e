//! Where the voxels of one volume lie among those of another with the same axes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Extent, Region, X, Y, Z};

/// Edges that lie closer than this fraction of a voxel count as the same edge.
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
    /// Returns the grid of an input of this extent, with no scale and no offset.
    pub fn of(extent: Extent) -> Self {
        Self { extent, scale: [1.0; 3], offset: [0.0; 3] }
    }

    /// Returns the grid whose voxels are the whole blocks of `factor` voxels in an input of this
    /// extent.
    pub fn binned(extent: Extent, factor: Extent) -> Self {
        let blocks = [X, Y, Z].map(|axis| extent[axis] / factor[axis]);
        Self { scale: factor.map(|it| it as f64), ..Self::of(blocks) }
    }

    /// Composes two grids. `next` is measured in voxels of this grid, and the result in voxels of
    /// this grid's input.
    pub fn then(&self, next: &Self) -> Self {
        let scale = [X, Y, Z].map(|axis| self.scale[axis] * next.scale[axis]);
        let offset = [X, Y, Z].map(|axis| self.edge(axis, next.offset[axis]));
        Self { extent: next.extent, scale, offset }
    }

    /// Returns where the voxel with this index starts.
    pub fn edge(&self, axis: usize, index: f64) -> f64 {
        self.offset[axis] + index * self.scale[axis]
    }

    /// Converts the input's voxel size along an axis to this grid's. A scale that came from
    /// dividing two sizes has a rounding error, which this removes from the result.
    pub fn step(&self, axis: usize, step: f64) -> f64 {
        let product = step * self.scale[axis];
        let short: f64 = format!("{product:.11e}").parse().unwrap_or(product);
        let is_error = self.scale[axis] != 1.0 && (short / product - 1.0).abs() < 1e-14;
        if is_error { short } else { product }
    }

    /// Whether each voxel along the axis is the input's voxel of the same index.
    pub fn keeps(&self, axis: usize, input: Extent) -> bool {
        (self.scale[axis], self.offset[axis]) == (1.0, 0.0) && self.extent[axis] <= input[axis]
    }

    /// Returns the index of the voxel that holds the centre of the input's voxel `index`. The
    /// result may lie outside this grid.
    pub fn holding(&self, axis: usize, index: usize) -> f64 {
        ((index as f64 + 0.5 - self.offset[axis]) / self.scale[axis]).floor()
    }

    /// Returns the voxels of this grid that overlap a range of the input's voxels.
    pub fn covering(&self, axis: usize, range: &Range<usize>) -> Range<usize> {
        let index = |edge: usize| (edge as f64 - self.offset[axis]) / self.scale[axis];
        voxels_between([range.start, range.end].map(index), self.extent[axis])
    }

    /// Returns the voxels of the input that a region of this grid overlaps. `input` is the input's
    /// extent.
    pub fn under(&self, region: &Region, input: Extent) -> Region {
        [X, Y, Z].map(|axis| self.range_under(axis, &region[axis], input[axis]))
    }

    /// Like `under`, along one axis on which the input has this length.
    pub fn range_under(&self, axis: usize, range: &Range<usize>, length: usize) -> Range<usize> {
        voxels_between([range.start, range.end].map(|index| self.edge(axis, index as f64)), length)
    }
}

/// Returns the voxels of an axis of this length that lie at least partly between two edges.
fn voxels_between([start, end]: [f64; 2], length: usize) -> Range<usize> {
    let clamped = |bound: f64| (bound as usize).min(length);
    clamped((start + ROUNDING).floor())..clamped((end - ROUNDING).ceil())
}
