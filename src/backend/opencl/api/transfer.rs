//! Where a transfer lies, on the host and on a device.

use std::ops::Range;

use crate::volume::Extent;

/// Where a box starts within a dense array. Along x, everything is in bytes.
#[derive(Clone, Copy)]
pub struct Corner {
    pub origin: Extent,
    pub array: Extent,
}

impl Corner {
    pub(super) fn offset(self) -> usize {
        (self.origin[2] * self.array[1] + self.origin[1]) * self.array[0] + self.origin[0]
    }

    pub(super) fn pitches(self) -> (usize, usize) {
        (self.array[0], self.array[0] * self.array[1])
    }

    pub(super) fn end(self, extent: Extent) -> usize {
        Self { origin: std::array::from_fn(|axis| self.origin[axis] + extent[axis] - 1), ..self }
            .offset()
            + 1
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
    pub fn linear(bytes: usize) -> Self {
        let region = Corner { origin: [0; 3], array: [bytes, 1, 1] };
        Self { host: region, device: region, extent: region.array }
    }

    /// The transfers that pack `ranges` of a device's `array` without gaps on the host. A sample
    /// has `bytes`.
    pub fn gathering(ranges: &[Vec<Range<usize>>; 3], array: Extent, bytes: usize) -> Vec<Self> {
        let in_bytes = |[x, y, z]: Extent| [x * bytes, y, z];
        let length = |ranges: &[Range<usize>]| ranges.iter().map(Range::len).sum();
        let region = |origin, array| Corner { origin: in_bytes(origin), array: in_bytes(array) };
        let [xs, ys, zs] = ranges.each_ref().map(Vec::len);
        let transfer = |number: usize| {
            let picks = [number % xs, number / xs % ys, number / (xs * ys)];
            let picked = [0, 1, 2].map(|axis| &ranges[axis][picks[axis]]);
            let before = [0, 1, 2].map(|axis| length(&ranges[axis][..picks[axis]]));
            Self {
                host: region(before, ranges.each_ref().map(|ranges| length(ranges))),
                device: region(picked.map(|range| range.start), array),
                extent: in_bytes(picked.map(Range::len)),
            }
        };
        (0..xs * ys * zs).map(transfer).collect()
    }

    /// The length of the transfer if it is contiguous on both sides, which drivers copy fastest.
    pub(super) fn contiguous_bytes(self) -> Option<usize> {
        let is_whole = |region: Corner| region.array[..2] == self.extent[..2];
        (is_whole(self.host) && is_whole(self.device)).then(|| self.extent.iter().product())
    }
}
