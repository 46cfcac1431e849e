//! Estimates the standard deviation of white noise, from patches of 3×3 voxels on a fixed lattice.
//!
//! The second difference along x and then y (Immerkær's mask) leaves the noise and little of a
//! smooth image. Patches lie within a plane, as the noise of neighbouring planes may differ.

use super::Passes;
use crate::{
    error::Result,
    graph::program::Program,
    volume::{Extent, Region, SampleType, Sink, X, Y, Z, extent_of},
};

/// The most patches along x and y, and the most planes, over all time points.
const MOST_PATCHES: Extent = [48, 48, 32];

/// The noise of the output of `program` in `volumes`. `region` is all of that output.
pub fn estimate(
    passes: &mut Passes,
    program: &Program,
    (volumes, region): (&[usize], Region),
) -> Result<f64> {
    // Nearer planes are read faster in one pass, as they may share a file's chunks.
    const LEAST_GAP: usize = 32;
    let mut patches = Patches::new(extent_of(&region), volumes.len(), program.output);
    let (planes, depth) = (patches.kept[Z].clone(), patches.depth);
    if depth * volumes.len() / planes.len() < LEAST_GAP + program.halo(Z) {
        passes.run(program, (volumes, region), &mut patches)?;
        return Ok(patches.noise());
    }
    for plane in planes {
        let (volume, z) = (plane / depth, plane % depth);
        let section = [region[X].clone(), region[Y].clone(), z..z + 1];
        patches.skipped = plane;
        passes.run(program, (&volumes[volume..=volume], section), &mut patches)?;
    }
    Ok(patches.noise())
}

pub struct Patches {
    /// The coordinates of the columns, the rows and the planes that are kept. Planes count on from
    /// volume to volume.
    kept: [Vec<usize>; 3],
    widths: [usize; 2],
    depth: usize,
    /// The planes before the first that the present pass gives.
    skipped: usize,
    sample: SampleType,
    values: Vec<f64>,
}

impl Patches {
    pub fn new(extent: Extent, volumes: usize, sample: SampleType) -> Self {
        let widths = [X, Y].map(|axis| if extent[axis] < 3 { 1 } else { 3 });
        let along = |length: usize, width: usize, most: usize| {
            let count = (length / width).min(most);
            let starts = (0..count).map(|it| it * length / count + (length / count - width) / 2);
            starts.flat_map(|start| start..start + width).collect()
        };
        // Few planes get more patches each.
        let planes = extent[Z] * volumes;
        let denser = (MOST_PATCHES[Z] / planes).isqrt().max(1);
        let [xs, ys] =
            [X, Y].map(|axis| along(extent[axis], widths[axis], MOST_PATCHES[axis] * denser));
        let kept: [Vec<usize>; 3] = [xs, ys, along(planes, 1, MOST_PATCHES[Z])];
        let values = vec![f64::NAN; kept.iter().map(Vec::len).product()];
        Self { kept, widths, depth: extent[Z], skipped: 0, sample, values }
    }

    pub fn take(&mut self, volume: usize, region: &Region, voxels: &[u8]) {
        let (kept, sample, [width, height, _]) = (&self.kept, self.sample, extent_of(region));
        let planes_before = self.skipped + volume * self.depth;
        let within = |axis: usize| {
            let start = region[axis].start + if axis == Z { planes_before } else { 0 };
            let offsets = kept[axis].iter().map(move |at| at.wrapping_sub(start)).enumerate();
            offsets.filter(move |(_, offset)| *offset < region[axis].len())
        };
        for (plane, z) in within(Z) {
            for (row, y) in within(Y) {
                let values = &mut self.values[(plane * kept[Y].len() + row) * kept[X].len()..];
                for (column, x) in within(X) {
                    values[column] =
                        sample.decode(sample.load(voxels, (z * height + y) * width + x)).to_f64();
                }
            }
        }
    }

    /// To four digits. NaN if no patch is finite, and 0 if they hold only constant regions and
    /// their edges.
    pub fn noise(&self) -> f64 {
        // Of a normal distribution: the median magnitude, and the deviation of the part within 3.
        const MEDIAN: f64 = 0.674_489_75;
        const WITHIN_THREE: f64 = 0.986_578_39;
        // Noise leaves the centres of at least one in sixteen of the patches that vary unlike the
        // voxels next to them, however sparse or coarse it is. Edges between constant regions
        // hardly ever do.
        const LEAST_SPECKLED: f64 = 0.02;
        let [along_x, along_y] =
            self.widths.map(|width| if width == 3 { &[1.0, -2.0, 1.0][..] } else { &[1.0] });
        let mask: Vec<f64> =
            along_y.iter().flat_map(|y| along_x.iter().map(move |x| x * y)).collect();
        let (norm, columns) =
            (mask.iter().map(|it| it * it).sum::<f64>().sqrt(), self.kept[X].len());
        let (mut residuals, mut has_finite, mut speckled) = (Vec::new(), false, 0);
        for rows in self.values.chunks(columns * along_y.len()) {
            for x in (0..columns).step_by(along_x.len()) {
                let patch = rows.chunks(columns).flat_map(|row| &row[x..x + along_x.len()]);
                let residual: f64 =
                    patch.clone().zip(&mask).map(|(value, weight)| value * weight).sum();
                has_finite |= residual.is_finite();
                // Padding and saturation are constant, and would pull the estimate down.
                if residual.is_finite() && patch.clone().any(|&value| value != rows[x]) {
                    residuals.push(residual.abs() / norm);
                    let centre = rows[along_y.len() / 2 * columns + x + along_x.len() / 2];
                    // The voxels next to the centre are those whose weights have the other sign.
                    let mut next = patch.zip(&mask).filter(|it| *it.1 * mask[mask.len() / 2] < 0.0);
                    speckled += usize::from(next.all(|(&value, _)| value != centre));
                }
            }
        }
        if speckled as f64 <= LEAST_SPECKLED * residuals.len() as f64 {
            return if has_finite && mask.len() > 1 { 0.0 } else { f64::NAN };
        }
        // The median of integers is coarse, so it only tells which residuals are edges.
        let middle = residuals.len() / 2;
        let limit = 3.0 * *residuals.select_nth_unstable_by(middle, f64::total_cmp).1 / MEDIAN;
        residuals.retain(|residual| *residual <= limit);
        // In units of the limit, no square overflows.
        let unit = limit.max(f64::MIN_POSITIVE);
        let variance =
            residuals.iter().map(|it| (it / unit).powi(2)).sum::<f64>() / residuals.len() as f64;
        // Few digits, so that the number that a note gives is the one that was used.
        format!("{:.3e}", unit * variance.sqrt() / WITHIN_THREE).parse().expect("it is a number")
    }
}

impl Sink for &mut Patches {
    fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) -> Result<()> {
        self.take(volume, region, voxels);
        Ok(())
    }
}
