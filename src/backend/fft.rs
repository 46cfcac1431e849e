//! The parts of convolution by FFT that both back ends use.
//!
//! Each plane of a tile is transformed along x and y, and the spectra are summed directly along z.
//! The FFT would spread a NaN, or the rounding error of a large value, over the tile. So the voxels
//! of each plane are classified first, and only the *ordinary* values are transformed. The
//! *special* values are added afterwards, and only to the outputs whose windows hold them:
//!
//! - NaNs and infinities, through masks that are dilated by the window.
//! - The *marker*, one huge magnitude that fills regions of missing data, through a transform of its
//!   own and a dilated mask.
//! - *Spikes*, which are all the rest, through the direct sum. Markers take this way too where
//!   the planes of a window have different markers.

use crate::{
    graph::{
        step::{Stencil, Step, Work},
        tiling::Tiling,
        weights::Weights,
    },
    volume::{SampleType, X, Y},
};

/// Magnitudes past this are never ordinary, however common they are.
pub const HUGE: f64 = 1e19;

/// An ordinary value may be this many times the greatest common magnitude. The factor is high
/// enough that noise is no spike, and low enough that the FFT's rounding error stays within a few
/// times that of the direct sum.
pub const HEADROOM: f64 = 64.0;

/// Classifying finds the peak of each line, and counts the values near that peak. A magnitude is
/// common if more than `LONE + lines / LINES_PER_LONE` values reach it. This bounds the number of
/// spikes, and so their cost.
pub const LONE: usize = 8;
pub const LINES_PER_LONE: usize = 8;

/// If a marker times a sum of weights exceeds the greatest float by less than this fraction, the
/// result is the greatest float. Rounding alone may have caused such an overflow.
pub const OVERFLOW_MARGIN: f64 = 4e-6;

/// The weights and tiles of a step that may go through the FFT.
pub fn convolution(step: &Step) -> Option<(&Weights, Tiling)> {
    match &step.work {
        Work::Sum { stencil: Stencil::Dense(weights), .. } => Some((weights, step.tiling?)),
        _ => None,
    }
}

/// Whether a step can meet a value that is huge or not finite.
pub fn may_be_huge(step: &Step) -> bool {
    let is_fill_ordinary = step.fill.to_f64().abs() <= HUGE;
    step.input.is_float() || step.input == SampleType::U64 || !is_fill_ordinary
}

/// The greatest magnitude of a weight. Weights are divided by it, so that no transform overflows.
pub fn unit(weights: &Weights) -> f64 {
    let greatest = weights.values.iter().fold(0.0, |greatest, weight| weight.abs().max(greatest));
    if greatest == 0.0 { 1.0 } else { greatest }
}

/// Neighbouring cells of one row of a kernel.
#[derive(Clone, Copy)]
pub struct Run {
    pub x: u8,
    pub length: u8,
    pub y: u8,
    pub z: u8,
}

/// The runs of the positive, of the negative, and of all non-zero weights.
pub fn runs(weights: &Weights) -> [Vec<Run>; 3] {
    let tests: [fn(f64) -> bool; 3] = [|it| it > 0.0, |it| it < 0.0, |it| it != 0.0];
    tests.map(|holds| {
        let mut runs = Vec::new();
        for (index, row) in weights.values.chunks(weights.size[X]).enumerate() {
            let (y, z) = ((index % weights.size[Y]) as u8, (index / weights.size[Y]) as u8);
            let mut x = 0;
            for cells in row.chunk_by(|&a, &b| holds(a) == holds(b)) {
                runs.extend(holds(cells[0]).then_some(Run { x, length: cells.len() as u8, y, z }));
                x += cells.len() as u8;
            }
        }
        runs.shrink_to_fit();
        runs
    })
}
