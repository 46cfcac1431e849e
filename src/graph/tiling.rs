//! The tiles in which a convolution by FFT transforms each plane.
//!
//! The FFT's rounding depends on everything in a tile. So tiles are laid over the whole volume, and
//! an engine always transforms them whole, however the volume is cut.

use crate::volume::{Extent, X, Y, voxel_count};

/// Multiples of 8 with no prime factor past 5.
const LENGTHS: [usize; 17] =
    [8, 16, 24, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256, 288, 320, 384, 512];

/// The most padded voxels of a tile along an axis.
pub const LONGEST_TILE: usize = 2 * LENGTHS[LENGTHS.len() - 1];

/// Each array is for x and y. The kernel is real, so one complex transform carries the upper and
/// the lower half of a tile, as its real and imaginary parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    /// The outputs of a tile. The volume's last tile may have fewer.
    pub outputs: [usize; 2],
    /// The lengths of the transform.
    pub lengths: [usize; 2],
    /// The points that are transformed for each output. The FFT's cost is proportional to this.
    pub points_per_output: f64,
}

impl Tiling {
    /// Chooses the cheapest tiling for a volume of this extent. Small tiles take a GPU a tenth longer
    /// for a window of 31³, and fit in a third of the memory.
    pub fn new(window: Extent, extent: Extent, are_small: bool) -> Self {
        // A transform of this length costs twice as much for each point, as it leaves the caches.
        let costly_length = if are_small { 300 } else { 1024 };
        let [(width, length_x), (height, length_y)] = [(X, 1), (Y, 2)].map(|(axis, halves)| {
            let (window, voxels) = (window[axis], extent[axis].max(1));
            let count = |length: usize| voxels.div_ceil(halves * (length + 1 - window));
            let cost = |&length: &usize| count(length) * (length + 4) * (length + costly_length);
            let lengths = LENGTHS.into_iter().filter(|&length| length >= window);
            let length = lengths.min_by_key(cost).expect("no window is longer than all");
            (voxels.div_ceil(count(length)), length)
        });
        let points_per_output = (length_x * length_y) as f64 / (width * height) as f64;
        Self { outputs: [width, height], lengths: [length_x, length_y], points_per_output }
    }

    /// Whether the FFT may beat the direct sum on some device. Each back end has the last word.
    pub fn may_pay(&self, window: Extent) -> bool {
        const LEAST_CELLS_PER_POINT: f64 = 256.0;
        voxel_count(window) as f64 > LEAST_CELLS_PER_POINT * self.points_per_output
    }

    /// The output rows of the upper half.
    pub fn half(&self) -> usize {
        self.outputs[Y].div_ceil(2)
    }

    /// The complex values of a transform.
    pub fn points(&self) -> usize {
        self.lengths[X] * self.lengths[Y]
    }
}
