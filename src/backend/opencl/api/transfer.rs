//! Where a transfer lies, on the host and on a device.

use std::ops::Range;

use crate::{
    backend::{cells, index_of},
    volume::{Extent, X, Y, Z},
};

/// Where a box starts within a dense array. In a `Transfer`, everything along x is in bytes.
#[derive(Clone, Copy)]
pub struct Corner {
    pub origin: Extent,
    pub array: Extent,
}

impl Corner {
    pub(super) fn offset(self) -> usize {
        index_of(self.origin, self.array)
    }

    pub(super) fn pitches(self) -> (usize, usize) {
        (self.array[X], self.array[X] * self.array[Y])
    }
}

/// A box that moves between the host and a device.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub host: Corner,
    pub device: Corner,
    pub extent: Extent,
}

impl Transfer {
    /// Converts corners and an extent that are given in samples.
    pub fn new(host: Corner, device: Corner, extent: Extent, sample_bytes: usize) -> Self {
        let in_bytes = |[x, y, z]: Extent| [x * sample_bytes, y, z];
        let corner = |it: Corner| Corner { origin: in_bytes(it.origin), array: in_bytes(it.array) };
        Self { host: corner(host), device: corner(device), extent: in_bytes(extent) }
    }

    pub fn linear(bytes: usize) -> Self {
        let corner = Corner { origin: [0; 3], array: [bytes, 1, 1] };
        Self { host: corner, device: corner, extent: corner.array }
    }

    /// The transfers that pack `ranges` of a device's `array` without gaps on the host. `bytes` is
    /// the size of a sample.
    pub fn gathering(ranges: &[Vec<Range<usize>>; 3], array: Extent, bytes: usize) -> Vec<Self> {
        let length = |ranges: &[Range<usize>]| ranges.iter().map(Range::len).sum();
        let transfer = |picks: Extent| {
            let picked = [X, Y, Z].map(|axis| &ranges[axis][picks[axis]]);
            let origin = [X, Y, Z].map(|axis| length(&ranges[axis][..picks[axis]]));
            let host = Corner { origin, array: ranges.each_ref().map(|ranges| length(ranges)) };
            let device = Corner { origin: picked.map(|range| range.start), array };
            Self::new(host, device, picked.map(Range::len), bytes)
        };
        cells(ranges.each_ref().map(Vec::len)).map(transfer).collect()
    }

    /// The bytes of the host's array from the first of the box to its last.
    pub(super) fn on_host(self) -> Range<usize> {
        let last = [X, Y, Z].map(|axis| self.host.origin[axis] + self.extent[axis] - 1);
        self.host.offset()..index_of(last, self.host.array) + 1
    }

    /// The length of the transfer if it is contiguous on both sides, which drivers copy fastest.
    pub(super) fn contiguous_bytes(self) -> Option<usize> {
        let is_whole = |region: Corner| region.array[..2] == self.extent[..2];
        (is_whole(self.host) && is_whole(self.device)).then(|| self.extent.iter().product())
    }
}
