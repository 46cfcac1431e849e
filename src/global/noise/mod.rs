//! Samples each volume in small squares on a fixed lattice, and estimates its noise from them.
//!
//! The squares lie within planes, as the noise of neighbouring planes may differ.

mod squares;

use rayon::prelude::*;
use squares::Square;

use crate::{
    error::Result,
    volume::{Extent, Region, SampleType, Sink, X, Y, Z, extent_of},
};

/// The width of a square, unless the volume is narrower.
const SIDE: usize = 8;
/// The most squares along x and y, and the most planes.
const MOST_SQUARES: Extent = [16, 16, 32];
/// The samples of finished volumes wait until there are this many, and are then judged in parallel.
const WAITING_VALUES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Estimate {
    /// The standard deviation, to four digits.
    Noise(f64),
    /// Some voxels are finite, but no patch of them lies on the lattice.
    NoPatch,
    NoVoxel,
}

impl Estimate {
    /// The noise, or NaN if it could not be estimated.
    pub fn number(self) -> f64 {
        if let Self::Noise(noise) = self { noise } else { f64::NAN }
    }
}

/// The median of the estimates that are known.
pub fn typical(estimates: impl Iterator<Item = f64>) -> f64 {
    squares::quantile(estimates.filter(|it| !it.is_nan()), 0.5)
}

/// Collects the squares of the volumes that are written to it, one volume after another.
pub struct Lattice {
    extent: Extent,
    /// The width and height of a square, and how many a plane has along each.
    shape: [usize; 2],
    counts: [usize; 2],
    /// The planes that are sampled.
    pub planes: Vec<usize>,
    /// The volumes and the planes before the first that the present pass gives.
    pub skipped: (usize, usize),
    sample: SampleType,
    waiting: Vec<Sampled>,
    estimates: Vec<Estimate>,
}

/// What is kept of a volume that has no estimate yet.
struct Sampled {
    values: Vec<f64>,
    /// Whether its sampled planes vary, on the lattice or off it.
    varies: bool,
}

impl Lattice {
    pub fn new(extent: Extent, sample: SampleType) -> Self {
        let shape = [X, Y].map(|axis| extent[axis].min(SIDE));
        // Few planes get more squares each.
        let denser = (MOST_SQUARES[Z] / extent[Z]).isqrt().max(1);
        let counts = [X, Y].map(|it| (extent[it] / shape[it]).min(MOST_SQUARES[it] * denser));
        let count = extent[Z].min(MOST_SQUARES[Z]);
        let planes = (0..count).map(|it| (2 * it + 1) * extent[Z] / (2 * count)).collect();
        let (waiting, estimates) = (Vec::new(), Vec::new());
        Self { extent, shape, counts, planes, skipped: (0, 0), sample, waiting, estimates }
    }

    /// The columns or rows that are kept of a plane. They shift from plane to plane, by the R2
    /// low-discrepancy sequence, so that a narrow sample cannot lie between them all.
    fn kept(&self, axis: usize, plane: usize) -> impl Iterator<Item = usize> + use<> {
        const STEPS: [f64; 2] = [0.754_877_666, 0.569_840_291];
        let (length, width, count) = (self.extent[axis], self.shape[axis], self.counts[axis]);
        let slack = (length / count - width + 1) as f64;
        let shift = ((0.5 + plane as f64 * STEPS[axis]).fract() * slack) as usize;
        (0..count * width).map(move |it| it / width * length / count + shift + it % width)
    }

    /// Keeps the voxels of a region that lie on the lattice. The volumes must come one after
    /// another.
    pub fn take(&mut self, volume: usize, region: &Region, voxels: &[u8]) {
        let [columns, rows] = [X, Y].map(|axis| self.counts[axis] * self.shape[axis]);
        let count = columns * rows * self.planes.len();
        if self.skipped.0 + volume == self.estimates.len() + self.waiting.len() {
            if self.waiting.len() * count >= WAITING_VALUES {
                self.judge_waiting();
            }
            self.waiting.push(Sampled { values: vec![f64::NAN; count], varies: false });
        }
        let mut sampled = self.waiting.pop().expect("this volume waits");
        let (sample, [width, height, _]) = (self.sample, extent_of(region));
        let planes = voxels.chunks(width * height * sample.bytes());
        for (z, voxels) in (self.skipped.1 + region[Z].start..).zip(planes) {
            let Ok(plane) = self.planes.binary_search(&z) else { continue };
            sampled.varies |= voxels[sample.bytes()..] != voxels[..voxels.len() - sample.bytes()];
            let [xs, ys] = [X, Y].map(|axis| {
                let kept = self.kept(axis, plane).enumerate();
                let within = kept.filter(|(_, at)| region[axis].contains(at));
                Vec::from_iter(within.map(|(place, at)| (place, at - region[axis].start)))
            });
            for (row, y) in ys {
                for &(column, x) in &xs {
                    sampled.values[(plane * rows + row) * columns + column] =
                        sample.decode(sample.load(voxels, y * width + x)).to_f64();
                }
            }
        }
        self.waiting.push(sampled);
    }

    fn judge_waiting(&mut self) {
        let (shape @ [width, height], columns) = (self.shape, self.counts[X] * self.shape[X]);
        let is_sparse = [X, Y].iter().any(|&it| 2 * self.counts[it] * shape[it] <= self.extent[it]);
        let judge = |Sampled { values, varies }| {
            let squares = values.chunks(columns * height).flat_map(|rows| {
                (0..columns)
                    .step_by(width)
                    .map(move |x| Square::new(&rows[x..], [1, columns], shape))
            });
            let squares: Vec<_> = squares.flatten().collect();
            match squares.iter().all(|square| square.is_constant) {
                true if varies && (is_sparse || squares.is_empty()) => Estimate::NoPatch,
                _ => squares::estimate(squares),
            }
        };
        self.estimates.par_extend(self.waiting.par_drain(..).map(judge));
    }

    /// Returns one estimate for each volume.
    pub fn estimates(mut self) -> Vec<Estimate> {
        self.judge_waiting();
        self.estimates
    }
}

impl Sink for Lattice {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        self.take(volume, region, voxels);
        Ok(())
    }
}
