//! A table that tells, for any voxel near a group of outputs, which of their windows hold it.

use std::collections::HashMap;

use fearless_simd::prelude::*;

use super::{
    GROUP_DEPTH,
    transpose::{Bits, load_unchecked},
};
use crate::{
    backend::cpu::tiles::with_halo,
    graph::footprint::Footprint,
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The low bits of a position hold its column, times the rows of a group.
const COLUMN_BITS: u32 = 12;

/// The outputs of one vector. Its bytes count along y and then along x, and their bits along z. A
/// compact group has fewer voxels under its windows, but needs a larger table.
pub fn group_extent(window: Extent, tile_rows: usize, lanes: usize) -> Extent {
    const TABLE_BYTES: usize = 2 << 20;
    let groups = [4, 2].map(|rows| [lanes / rows, rows, GROUP_DEPTH]);
    let fits = |group: &Extent| {
        group[Y] <= tile_rows && voxel_count(with_halo(*group, window)) * group[Y] <= TABLE_BYTES
    };
    groups.into_iter().find(fits).unwrap_or([lanes, 1, GROUP_DEPTH])
}

pub struct Patterns {
    pub group: Extent,
    /// The voxels under the windows of a group.
    pub reach: Extent,
    /// Where each coordinate starts among the bits of a position.
    pub shifts: [u32; 3],
    /// For each row of voxels, the mirrored rows of the window that the group's rows see there.
    bytes: Vec<u8>,
    /// For each row of voxels, where the vector of its first column lies in `bytes`. Those of later
    /// columns lie before it.
    starts: Vec<u32>,
}

impl Patterns {
    pub fn new(footprint: &Footprint, tile_rows: usize, lanes: usize) -> Self {
        let group = group_extent(footprint.size(), tile_rows, lanes);
        let (reach, rows) = (with_halo(group, footprint.size()), group[Y]);
        let row_bits = (footprint.size()[Y] + tile_rows).next_power_of_two().ilog2();
        let (last, length) = (reach[X] - 1, (reach[X] - 1 + group[X]) * rows);
        let mut bytes = vec![0; length];
        let mut known = HashMap::from([(bytes.clone(), 0)]);
        // An extra slice of empty patterns gives the position that is nowhere.
        let mut starts = vec![(last * rows) as u32; (reach[Z] + 1) << row_bits];
        for slice in 0..reach[Z] {
            let mut patterns = vec![vec![0u8; length]; reach[Y]];
            let runs = footprint.runs().iter();
            for run in runs.filter(|run| (run.z..run.z + GROUP_DEPTH).contains(&slice)) {
                for row in 0..rows {
                    let pattern = &mut patterns[run.y + row][(last + 1 - run.x.end) * rows + row..];
                    let columns = pattern.iter_mut().step_by(rows).take(run.x.len());
                    columns.for_each(|byte| *byte |= 1 << (slice - run.z));
                }
            }
            for (start, pattern) in starts[slice << row_bits..].iter_mut().zip(patterns) {
                *start += *known.entry(pattern).or_insert_with_key(|pattern| {
                    // The patterns' empty margins overlap, so that the table stays in the cache.
                    let is_empty = |byte: &&u8| **byte == 0;
                    let leading = pattern.iter().take_while(is_empty).count();
                    let shared = leading.min(bytes.iter().rev().take_while(is_empty).count());
                    bytes.extend(&pattern[shared..]);
                    (bytes.len() - length) as u32
                });
            }
        }
        let shifts = [rows.ilog2(), COLUMN_BITS, COLUMN_BITS + row_bits];
        Self { group, reach, shifts, bytes, starts }
    }

    #[inline(always)]
    pub fn position(&self, at: Extent) -> u32 {
        (0..3).map(|axis| (at[axis] as u32) << self.shifts[axis]).sum()
    }

    /// Whether each voxel of a padded tile of this extent has a position of its own.
    pub fn has_positions_for(&self, extent: Extent) -> bool {
        (0..3).all(|axis| extent[axis] - 1 <= (self.bits_of(axis) >> self.shifts[axis]) as usize)
    }

    /// The bits of a position that hold its coordinate along an axis.
    #[inline(always)]
    pub fn bits_of(&self, axis: usize) -> u32 {
        let next = if axis == Z { 0 } else { 1u32 << self.shifts[axis + 1] };
        next.wrapping_sub(1 << self.shifts[axis])
    }

    /// A position that no window holds.
    pub fn nowhere(&self) -> u32 {
        self.position([0, 0, self.reach[Z]])
    }

    /// The outputs whose windows hold a voxel.
    ///
    /// # Safety
    /// The position must lie within `reach`, or be `nowhere`. A vector must be as long as a group.
    #[inline(always)]
    pub unsafe fn holders<S: Simd>(&self, simd: S, position: u32) -> Bits<S> {
        // SAFETY: each such row has a start, and its pattern has a vector for each column.
        unsafe {
            let start = *self.starts.get_unchecked((position >> COLUMN_BITS) as usize);
            load_unchecked(simd, &self.bytes, (start - position % (1 << COLUMN_BITS)) as usize)
        }
    }
}
