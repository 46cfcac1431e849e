//! The weights of a sum in the form and the precision in which a step applies them.

use super::{step::Stencil, weights::Weights};
use crate::{
    error::Result,
    message::usage,
    volume::{Extent, Number, SampleType},
};

pub struct Correlation {
    pub stencil: Stencil,
    pub size: Extent,
    pub centre: Extent,
    /// See [`Tiling::new`](super::tiling::Tiling::new).
    pub has_small_tiles: bool,
}

impl Correlation {
    /// Prepares weights for voxels of this type. An outer product becomes three rows.
    pub fn new(weights: &Weights, sample: SampleType) -> Result<Self> {
        let float = sample.working_float();
        // A few roundings of the working type: an outer product that was stored in it still counts.
        let tolerance = if float == SampleType::F32 { 5e-7 } else { 1e-14 };
        let dense = Weights { values: rounded(&weights.values, float)?.into(), ..*weights };
        let stencil = match weights.factors(tolerance) {
            Some(rows) => Stencil::Separable(rounded_rows(&rows, float)?),
            None => Stencil::Dense(dense),
        };
        Ok(Self { stencil, size: weights.size, centre: weights.centre, has_small_tiles: false })
    }

    /// Prepares the outer product of three centred rows. Their zeros count as taps, so a NaN under
    /// one reaches the sum.
    pub fn of_rows(rows: &[Vec<f64>; 3], sample: SampleType) -> Result<Self> {
        let size = rows.each_ref().map(Vec::len);
        let mut rows = rounded_rows(rows, sample)?;
        rows.iter_mut().flatten().filter(|weight| **weight == 0.0).for_each(|zero| *zero = -0.0);
        Ok(Self {
            stencil: Stencil::Separable(rows),
            size,
            centre: size.map(|it| it / 2),
            has_small_tiles: false,
        })
    }
}

/// Rounds weights to the precision of the arithmetic on `sample`.
fn rounded(weights: &[f64], sample: SampleType) -> Result<Vec<f64>> {
    let float = sample.working_float();
    let round = |&weight: &f64| match float.encode(Number::Float(weight)) {
        // Adding 0 turns -0 into 0, because a weight of -0 would count as a tap.
        (raw, false) => Ok(float.decode(raw).to_f64() + 0.0),
        _ => Err(usage!("the kernel is not finite in {float}: it holds {weight:e}")),
    };
    weights.iter().map(round).collect()
}

pub(super) fn rounded_rows(rows: &[Vec<f64>; 3], sample: SampleType) -> Result<[Vec<f64>; 3]> {
    let [x, y, z] = rows.each_ref().map(|row| rounded(row, sample));
    Ok([x?, y?, z?])
}
