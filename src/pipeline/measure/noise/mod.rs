//! Samples each volume in small squares on a fixed lattice, and estimates its noise from them.
//!
//! The squares lie within planes, as the noise of neighbouring planes may differ.

mod squares;

use rayon::prelude::*;
use squares::Square;

use super::Passes;
use crate::{
    error::Result,
    graph::program::Program,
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
    /// Some voxels are finite, but too few of them lie together.
    NoPatch,
    NoVoxel,
}

impl Estimate {
    /// NaN if there is none.
    pub fn number(self) -> f64 {
        if let Self::Noise(noise) = self { noise } else { f64::NAN }
    }
}

/// The median of the estimates that are known.
pub fn typical(estimates: impl Iterator<Item = f64>) -> f64 {
    squares::quantile(estimates.filter(|it| !it.is_nan()), 0.5)
}

/// The noise of each of `volumes` in the output of `program`. `region` is all of that output.
pub fn estimate(
    passes: &mut Passes,
    program: &Program,
    (volumes, region): (&[usize], Region),
) -> Result<Vec<Estimate>> {
    // Nearer planes are read faster in one pass, as they may share a file's chunks.
    const LEAST_GAP: usize = 32;
    let mut lattice = Lattice::new(extent_of(&region), program.output);
    let planes = lattice.kept[Z].clone();
    if region[Z].len() / planes.len() < LEAST_GAP + program.halo(Z) {
        passes.run(program, (volumes, region), &mut lattice)?;
        return Ok(lattice.estimates());
    }
    for (index, volume) in volumes.iter().enumerate() {
        for &z in &planes {
            let section = [region[X].clone(), region[Y].clone(), z..z + 1];
            lattice.skipped = (index, z);
            passes.run(program, (&[*volume], section), &mut lattice)?;
        }
    }
    Ok(lattice.estimates())
}

pub struct Lattice {
    /// The coordinates of the columns, the rows and the planes that are kept.
    kept: [Vec<usize>; 3],
    /// The width and height of a square.
    shape: [usize; 2],
    /// The volumes and the planes before the first that the present pass gives.
    skipped: (usize, usize),
    sample: SampleType,
    /// The kept voxels of each volume that has no estimate yet.
    waiting: Vec<Vec<f64>>,
    estimates: Vec<Estimate>,
}

impl Lattice {
    pub fn new(extent: Extent, sample: SampleType) -> Self {
        let shape = [X, Y].map(|axis| extent[axis].min(SIDE));
        let along = |length: usize, width: usize, most: usize| {
            let count = (length / width).min(most);
            let starts = (0..count).map(|it| it * length / count + (length / count - width) / 2);
            starts.flat_map(|start| start..start + width).collect()
        };
        // Few planes get more squares each.
        let denser = (MOST_SQUARES[Z] / extent[Z]).isqrt().max(1);
        let [xs, ys] = [X, Y].map(|it| along(extent[it], shape[it], MOST_SQUARES[it] * denser));
        let kept = [xs, ys, along(extent[Z], 1, MOST_SQUARES[Z])];
        Self { kept, shape, skipped: (0, 0), sample, waiting: Vec::new(), estimates: Vec::new() }
    }

    /// The volumes must come one after another.
    pub fn take(&mut self, volume: usize, region: &Region, voxels: &[u8]) {
        let count = self.kept.iter().map(Vec::len).product();
        if self.skipped.0 + volume == self.estimates.len() + self.waiting.len() {
            if self.waiting.len() * count >= WAITING_VALUES {
                self.judge_waiting();
            }
            self.waiting.push(vec![f64::NAN; count]);
        }
        let (kept, sample, [width, height, _]) = (&self.kept, self.sample, extent_of(region));
        let (values, planes_before) =
            (self.waiting.last_mut().expect("just added"), self.skipped.1);
        let within = |axis: usize| {
            let start = region[axis].start + if axis == Z { planes_before } else { 0 };
            let offsets = kept[axis].iter().map(move |at| at.wrapping_sub(start)).enumerate();
            offsets.filter(move |(_, offset)| *offset < region[axis].len())
        };
        for (plane, z) in within(Z) {
            for (row, y) in within(Y) {
                let values = &mut values[(plane * kept[Y].len() + row) * kept[X].len()..];
                for (column, x) in within(X) {
                    values[column] =
                        sample.decode(sample.load(voxels, (z * height + y) * width + x)).to_f64();
                }
            }
        }
    }

    fn judge_waiting(&mut self) {
        let (columns, [width, height]) = (self.kept[X].len(), self.shape);
        let judge = |values: Vec<f64>| {
            let squares = values.chunks(columns * height).flat_map(|rows| {
                (0..columns)
                    .step_by(width)
                    .map(move |x| Square::new(&rows[x..], columns, [width, height]))
            });
            squares::estimate(squares.flatten().collect())
        };
        self.estimates.par_extend(self.waiting.par_drain(..).map(judge));
    }

    /// One for each volume.
    pub fn estimates(mut self) -> Vec<Estimate> {
        self.judge_waiting();
        self.estimates
    }
}

impl Sink for &mut Lattice {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        self.take(volume, region, voxels);
        Ok(())
    }
}
