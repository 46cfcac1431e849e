//! Where a transfer lies, on the host and on a device.

use crate::volume::Extent;

/// A box within a dense array. Along x, everything is in bytes.
#[derive(Clone, Copy)]
pub struct Region {
    pub origin: Extent,
    pub array: Extent,
}

impl Region {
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
    pub host: Region,
    pub device: Region,
    pub extent: Extent,
}

impl Transfer {
    pub fn linear(bytes: usize) -> Self {
        let region = Region { origin: [0; 3], array: [bytes, 1, 1] };
        Self { host: region, device: region, extent: region.array }
    }

    /// The length of a transfer that is one piece on both sides, which drivers move fastest.
    pub(super) fn contiguous_bytes(self) -> Option<usize> {
        let is_whole = |region: Region| region.array[..2] == self.extent[..2];
        (is_whole(self.host) && is_whole(self.device)).then(|| self.extent.iter().product())
    }
}
