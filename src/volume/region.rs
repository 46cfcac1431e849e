//! Boxes of voxels, and copies between them.

use std::ops::Range;

use super::{Extent, X, Y, Z};

/// A box of voxels: its range along x, y and z, in that order.
pub type Region = [Range<usize>; 3];

pub fn whole(extent: Extent) -> Region {
    extent.map(|length| 0..length)
}

pub fn extent_of(region: &Region) -> Extent {
    region.each_ref().map(ExactSizeIterator::len)
}

/// Returns the region that consists of these whole planes of a volume.
pub fn planes_of(extent: Extent, planes: Range<usize>) -> Region {
    [0..extent[X], 0..extent[Y], planes]
}

/// Returns the voxels that two regions share. If they share none, one of the ranges is empty.
pub fn overlap(a: &Region, b: &Region) -> Region {
    [X, Y, Z].map(|axis| a[axis].start.max(b[axis].start)..a[axis].end.min(b[axis].end))
}

/// Copies the voxels that two regions share, and leaves the rest of `to` as it is.
///
/// Each slice holds the voxels of its region without gaps, with x as the fastest axis. A voxel
/// takes `width` items of a slice.
pub fn copy_overlap<T: Copy>(
    from: &[T],
    from_region: &Region,
    to: &mut [T],
    to_region: &Region,
    width: usize,
) {
    let [columns, rows, planes] = overlap(from_region, to_region);
    if columns.is_empty() {
        return;
    }
    let start = |[x, y, z]: &Region, row: usize, plane: usize| {
        (((plane - z.start) * y.len() + row - y.start) * x.len() + columns.start - x.start) * width
    };
    // Whole rows follow one another, and are copied together.
    let are_whole = columns == from_region[0] && columns == to_region[0];
    let at_once = if are_whole { rows.len().max(1) } else { 1 };
    let length = at_once * columns.len() * width;
    for plane in planes {
        for row in rows.clone().step_by(at_once) {
            to[start(to_region, row, plane)..][..length]
                .copy_from_slice(&from[start(from_region, row, plane)..][..length]);
        }
    }
}
