//! The weights of a linear filter.

use std::sync::Arc;

use super::footprint::{Footprint, check_size};
use crate::{
    error::Result,
    message::{parameter, usage},
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The farthest that a Gaussian may reach from its centre, in voxels.
pub const MAX_GAUSSIAN_RADIUS: usize = 1024;

/// A block of weights, x fastest, applied without flipping: a correlation.
#[derive(Clone, Debug, PartialEq)]
pub struct Weights {
    pub size: Extent,
    /// The cell that lies on the output voxel.
    pub centre: Extent,
    /// The iterations of a deconvolution share them.
    pub values: Arc<[f64]>,
}

/// Whether a weight's voxel belongs to the window, so that a NaN there reaches the sum. As in
/// SciPy, the zeros of a kernel do not belong to it, but the zeros of a derivative do. A
/// derivative's zeros are therefore stored as -0.
pub fn is_tap(weight: f64) -> bool {
    weight != 0.0 || weight.is_sign_negative()
}

impl Weights {
    /// The weights of `scipy.ndimage.correlate` for a kernel given x fastest.
    pub fn correlation(size: Extent, values: Vec<f64>) -> Result<Self> {
        check_size(size, "kernel")?;
        assert_eq!(values.len(), voxel_count(size), "a kernel fills its box");
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            return Err(usage!("the kernel is not finite: it holds {value}"));
        }
        Ok(Self { size, centre: size.map(|width| width / 2), values: values.into() })
    }

    /// Turns a correlation into the convolution with the same kernel.
    pub fn flipped(mut self) -> Self {
        Arc::make_mut(&mut self.values).reverse();
        self.centre = std::array::from_fn(|axis| self.size[axis] - 1 - self.centre[axis]);
        self
    }

    /// Scales the weights to a sum of one.
    pub fn normalized(mut self) -> Result<Self> {
        let sum = self.sum();
        let magnitude: f64 = self.values.iter().map(|value| value.abs()).sum();
        // A kernel that sums to zero on paper leaves a residue once it is stored as f32.
        if sum.abs() <= magnitude * f64::from(f32::EPSILON) {
            let option = parameter("normalize");
            return Err(usage!("the kernel sums to zero and cannot be normalised; drop ", option));
        }
        Arc::make_mut(&mut self.values).iter_mut().for_each(|value| *value /= sum);
        Ok(self)
    }

    pub fn sum(&self) -> f64 {
        self.values.iter().sum()
    }

    /// The same weight on every cell of a window.
    pub fn uniform(footprint: &Footprint, weight: f64) -> Self {
        let size = footprint.size();
        let mut values = vec![0.0; voxel_count(size)];
        for [x, y, z] in footprint.cells() {
            values[(z * size[Y] + y) * size[X] + x] = weight;
        }
        Self { size, centre: footprint.centre(), values: values.into() }
    }

    pub fn at(&self, [x, y, z]: Extent) -> f64 {
        self.values[(z * self.size[Y] + y) * self.size[X] + x]
    }

    /// The cells `[x, y, z]` with their weights, x fastest. A cell of weight 0 is not in the
    /// window.
    pub fn taps(&self) -> impl Iterator<Item = (Extent, f64)> + '_ {
        let [width, height, _] = self.size;
        let cell = move |index| [index % width, index / width % height, index / (width * height)];
        let weighted = self.values.iter().enumerate().filter(|(_, weight)| **weight != 0.0);
        weighted.map(move |(index, weight)| (cell(index), *weight))
    }

    /// Three rows whose outer product gives every weight within a relative `tolerance`.
    pub fn factors(&self, tolerance: f64) -> Option<[Vec<f64>; 3]> {
        let (pivot, peak) = self.taps().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))?;
        let rows: [Vec<f64>; 3] = std::array::from_fn(|axis| {
            let through_pivot = |position| {
                let mut cell = pivot;
                cell[axis] = position;
                self.at(cell) / if axis == Z { 1.0 } else { peak }
            };
            (0..self.size[axis]).map(through_pivot).collect()
        });
        let mut pairs = outer_product(&rows).zip(&*self.values);
        pairs
            .all(|(product, weight)| (product - weight).abs() <= tolerance * weight.abs())
            .then(|| rows.clone())
    }
}

/// The weights, x fastest, that one pass with each row amounts to.
pub fn outer_product(rows: &[Vec<f64>; 3]) -> impl Iterator<Item = f64> + '_ {
    let planes = rows[Z].iter().flat_map(|z| rows[Y].iter().map(move |y| z * y));
    planes.flat_map(|zy| rows[X].iter().map(move |x| zy * x))
}

pub fn gaussian_radius(sigma: f64, truncate: f64) -> f64 {
    (truncate * sigma + 0.5).floor()
}

/// The sampled, normalised weights of a Gaussian along one axis.
pub fn gaussian(sigma: f64, truncate: f64) -> Result<Vec<f64>> {
    if !(sigma.is_finite() && sigma >= 0.0 && truncate.is_finite() && truncate >= 0.0) {
        return Err(usage!("sigma and truncate must be numbers that are 0 or more"));
    }
    let radius = gaussian_radius(sigma, truncate);
    if radius > MAX_GAUSSIAN_RADIUS as f64 {
        return Err(usage!(
            "sigma {sigma} reaches {radius} voxels, but the limit is {MAX_GAUSSIAN_RADIUS}; lower ",
            parameter("sigma"),
            " or ",
            parameter("truncate")
        ));
    }
    let radius = radius as i32;
    let curve = |offset: i32| {
        if offset == 0 { 1.0 } else { (-0.5 * (f64::from(offset) / sigma).powi(2)).exp() }
    };
    let sum: f64 = (-radius..=radius).map(curve).sum();
    Ok((-radius..=radius).map(|offset| curve(offset) / sum).collect())
}

/// The weights that correlate with a Gaussian's derivative of this order, 0 to 2, as SciPy's do.
pub fn differentiated(gaussian: &[f64], sigma: f64, order: usize) -> Vec<f64> {
    let factor =
        |tap: usize| match (order, (tap as f64 - (gaussian.len() / 2) as f64) / sigma.powi(2)) {
            (0, _) => 1.0,
            (1, slope) => slope,
            (_, slope) => slope * slope - sigma.powi(-2),
        };
    gaussian.iter().enumerate().map(|(tap, weight)| weight * factor(tap)).collect()
}

/// Like `differentiated`, but exact for polynomials up to that order. A Gaussian that is narrower than
/// a voxel needs this, and as it shrinks the weights become central differences.
pub fn differentiated_exactly(sigma: f64, order: usize) -> Result<Vec<f64>> {
    let gaussian = gaussian(sigma.max(0.25), 4.0)?;
    let power = |tap: usize| (tap as f64 - (gaussian.len() / 2) as f64).powi(order as i32);
    let moment = |row: &[f64]| row.iter().enumerate().map(|(tap, it)| it * power(tap)).sum::<f64>();
    let mean = if order == 0 { 0.0 } else { moment(&gaussian) };
    let row = Vec::from_iter(gaussian.iter().enumerate().map(|(tap, it)| it * (power(tap) - mean)));
    let gain = order.max(1) as f64 / moment(&row);
    Ok(row.iter().map(|it| it * gain).collect())
}
