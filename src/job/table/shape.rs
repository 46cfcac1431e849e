//! The measures of an object's shape, from its sums.

use std::f64::consts::{FRAC_PI_2, PI};

use crate::{
    global::objects::Sums,
    spec::Metric,
    volume::{X, Y, Z},
};

/// Measures objects in 3D, or those of a flat image in 2D.
pub struct Ruler {
    pub metric: Metric,
    /// For each kind of pair in [`Sums::pairs`], the surface that one chord of that kind stands for.
    surfaces: [f64; 8],
}

/// The offset of a kind of pair, and how many directions its mirror images make.
fn offset_of(kind: usize, steps: [f64; 3]) -> ([f64; 3], u64) {
    ([X, Y, Z].map(|axis| steps[axis] * (kind >> axis & 1) as f64), 1 << (kind.count_ones() - 1))
}

fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Ruler {
    /// By Crofton's formula, a surface is four times the mean area of its shadows, and an outline
    /// is π times the mean width. Each of the 13 directions to a neighbour, or 4 in an image,
    /// stands for the directions that are nearest to it.
    pub fn new(metric: Metric) -> Self {
        const SAMPLES: usize = 64;
        let (kinds, factor) = if metric.is_flat { (1..4, PI) } else { (1..8, 4.0) };
        let offset = |kind| offset_of(kind, metric.steps).0;
        let length = |kind| dot(offset(kind), offset(kind)).sqrt();
        let mut surfaces = [0.0; 8];
        for sample in 0..SAMPLES * SAMPLES {
            // The samples spiral evenly over an eighth of the sphere, or a quarter of the circle.
            let along = (sample as f64 + 0.5) / (SAMPLES * SAMPLES) as f64;
            let z = if metric.is_flat {
                0.0
            } else {
                ((sample % SAMPLES) as f64 + 0.5) / SAMPLES as f64
            };
            let ((y, x), radius) = ((along * FRAC_PI_2).sin_cos(), (1.0 - z * z).sqrt());
            let nearness =
                |kind: usize| dot(offset(kind), [radius * x, radius * y, z]) / length(kind);
            let nearest = kinds
                .clone()
                .max_by(|&a, &b| nearness(a).total_cmp(&nearness(b)))
                .expect("there are kinds");
            let directions = offset_of(nearest, metric.steps).1 * (SAMPLES * SAMPLES) as u64;
            surfaces[nearest] += factor * metric.volume(1) / length(nearest) / directions as f64;
        }
        Self { metric, surfaces }
    }

    /// The diameter, the three axes, the surface and the sphericity.
    pub fn measures(&self, sums: &Sums) -> [f64; 6] {
        let (voxels, is_flat) = (sums.pairs[0], self.metric.is_flat);
        let chords = |kind: usize| offset_of(kind, [1.0; 3]).1 * voxels - sums.pairs[kind];
        let surface: f64 = (1..8).map(|kind| chords(kind) as f64 * self.surfaces[kind]).sum();
        let volume = self.metric.volume(voxels);
        let diameter =
            if is_flat { (4.0 * volume / PI).sqrt() } else { (6.0 * volume / PI).cbrt() };
        let round = if is_flat { PI * diameter } else { PI * diameter * diameter };
        let axis = |variance: f64| (variance.max(0.0) * if is_flat { 16.0 } else { 20.0 }).sqrt();
        let [major, middle, minor] = eigenvalues(self.covariance(sums)).map(axis);
        [diameter, major, middle, minor, surface, round / surface]
    }

    fn covariance(&self, sums: &Sums) -> [[f64; 3]; 3] {
        let (voxels, steps) = (sums.pairs[0], self.metric.steps);
        [X, Y, Z].map(|a| {
            [X, Y, Z].map(|b| {
                // The difference is exact, even where the two products wrap around.
                let second =
                    sums.second[if a == b { a } else { 2 + a + b }].wrapping_mul(voxels.into());
                let central =
                    second.wrapping_sub(sums.first[a].wrapping_mul(sums.first[b])) as i128;
                central as f64 / (voxels as f64).powi(2) * steps[a] * steps[b]
            })
        })
    }
}

/// Finds the eigenvalues of a symmetric matrix by Jacobi's rotations, greatest first.
fn eigenvalues(mut matrix: [[f64; 3]; 3]) -> [f64; 3] {
    for [a, b, c] in [[X, Y, Z], [X, Z, Y], [Y, Z, X]].into_iter().cycle().take(18) {
        let off = matrix[a][b];
        if off.abs() <= 1e-16 * (matrix[a][a] + matrix[b][b]).abs() {
            continue;
        }
        let ratio = (matrix[b][b] - matrix[a][a]) / (2.0 * off);
        let tangent = ratio.signum() / (ratio.abs() + (ratio * ratio + 1.0).sqrt());
        let cosine = (tangent * tangent + 1.0).sqrt().recip();
        let (with_a, with_b) = (matrix[a][c], matrix[b][c]);
        matrix[a][a] -= tangent * off;
        matrix[b][b] += tangent * off;
        let rotated = [
            (a, b, 0.0),
            (a, c, cosine * (with_a - tangent * with_b)),
            (b, c, cosine * (with_b + tangent * with_a)),
        ];
        for (row, column, value) in rotated {
            (matrix[row][column], matrix[column][row]) = (value, value);
        }
    }
    let mut values = [X, Y, Z].map(|axis| matrix[axis][axis]);
    values.sort_by(|a, b| b.total_cmp(a));
    values
}
