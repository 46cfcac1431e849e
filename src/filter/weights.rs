//! The weights of a linear filter.

use super::footprint::check_size;
use crate::{
    error::{Error, Result},
    volume::{Extent, voxel_count},
};

/// The farthest that a Gaussian may reach from its centre, in voxels.
pub const MAX_GAUSSIAN_RADIUS: usize = 1024;

/// A block of weights, x fastest, laid over the input as it stands: a correlation.
#[derive(Clone, Debug, PartialEq)]
pub struct Weights {
    pub size: Extent,
    /// The cell that lies on the output voxel.
    pub centre: Extent,
    pub values: Vec<f64>,
}

impl Weights {
    /// The weights of `scipy.ndimage.correlate` for a kernel given x fastest.
    pub fn correlation(size: Extent, values: Vec<f64>) -> Result<Self> {
        check_size(size, "kernel")?;
        assert_eq!(values.len(), voxel_count(size), "a kernel fills its box");
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            return Err(Error::Usage(format!("the kernel is not finite: it holds {value}")));
        }
        Ok(Self { size, centre: size.map(|width| width / 2), values })
    }

    /// Turns a correlation into the convolution with the same kernel.
    pub fn flipped(mut self) -> Self {
        self.values.reverse();
        self.centre = std::array::from_fn(|axis| self.size[axis] - 1 - self.centre[axis]);
        self
    }

    /// Scales the weights to a sum of one.
    pub fn normalized(mut self) -> Result<Self> {
        let sum = self.sum();
        let magnitude: f64 = self.values.iter().map(|value| value.abs()).sum();
        // A kernel that sums to zero on paper leaves a residue once it is stored as f32.
        if sum.abs() <= magnitude * f64::from(f32::EPSILON) {
            return Err(Error::Usage(
                "the kernel sums to zero and cannot be normalised; drop --normalize".into(),
            ));
        }
        self.values.iter_mut().for_each(|value| *value /= sum);
        Ok(self)
    }

    pub fn sum(&self) -> f64 {
        self.values.iter().sum()
    }
}

/// The sampled, normalised weights of a Gaussian along one axis.
pub fn gaussian(sigma: f64, truncate: f64) -> Result<Vec<f64>> {
    if !(sigma.is_finite() && sigma >= 0.0 && truncate.is_finite() && truncate >= 0.0) {
        return Err(Error::Usage("sigma and truncate must be numbers that are 0 or more".into()));
    }
    let radius = (truncate * sigma + 0.5).floor();
    if radius > MAX_GAUSSIAN_RADIUS as f64 {
        return Err(Error::Usage(format!(
            "sigma {sigma} reaches {radius} voxels, but the limit is {MAX_GAUSSIAN_RADIUS}; lower --sigma or --truncate"
        )));
    }
    let radius = radius as i32;
    let bell = |offset: i32| {
        if offset == 0 { 1.0 } else { (-0.5 * (f64::from(offset) / sigma).powi(2)).exp() }
    };
    let sum: f64 = (-radius..=radius).map(bell).sum();
    Ok((-radius..=radius).map(|offset| bell(offset) / sum).collect())
}
