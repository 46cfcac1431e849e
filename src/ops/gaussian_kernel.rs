//! The sampled Gaussian, and its derivatives, that several filters are made of.

use super::*;
use crate::graph::weights;

#[rustfmt::skip]
pub const SIGMA: &[Parameter] = &[
    Parameter::new("sigma", Syntax::Lengths,
        "Standard deviation, in voxels or in nm, um or mm; 0 skips an axis"),
];

#[rustfmt::skip]
pub const TRUNCATE: &[Parameter] = &[
    Parameter::new("truncate", Syntax::Number("N"),
        "Cut the weights off at this many sigmas").or("4"),
];

/// Below this sigma in voxels, the samples of a derivative are wrong.
const LEAST_SIGMA: f64 = 0.7;

pub struct GaussianKernel {
    /// The sigmas in voxels, and in the unit in which they were given.
    sigmas: [f64; 3],
    given: [f64; 3],
    rows: [Vec<f64>; 3],
}

impl GaussianKernel {
    /// Samples a Gaussian whose sigma is `factor` times `width`.
    pub fn new(spec: &StageSpec, width: Lengths, factor: f64, volume: &StageInput) -> Result<Self> {
        let truncate = spec.get("truncate")?;
        let reach = |sigma| weights::gaussian_radius(sigma, truncate);
        let sigmas = width.in_voxels(volume.facts.spacing.as_ref())?.map(|voxels| {
            // The rounding of a stored spacing must not cost the last weight.
            let sigma = voxels * factor;
            if reach(sigma * width.slack()) > reach(sigma) { sigma * width.slack() } else { sigma }
        });
        let [x, y, z] = sigmas.map(|sigma| weights::gaussian(sigma, truncate));
        Ok(Self { sigmas, given: width.numbers().map(|it| it * factor), rows: [x?, y?, z?] })
    }

    pub fn size(&self) -> Extent {
        self.rows.each_ref().map(Vec::len)
    }

    pub fn rows(&self) -> &[Vec<f64>; 3] {
        &self.rows
    }

    /// The axes along which the sigma is above 0.
    pub fn axes(&self) -> Vec<usize> {
        (0..3).filter(|&axis| self.given[axis] > 0.0).collect()
    }

    /// A weight is `exp(-falloff * offset²)` times that of the centre.
    pub fn falloff(&self) -> [f64; 3] {
        [0, 1, 2]
            .map(|axis| if self.size()[axis] > 1 { 0.5 / self.sigmas[axis].powi(2) } else { 0.0 })
    }

    pub fn describe(&self) -> String {
        format!("sigma {}", self.sigmas.map(|sigma| rounded(sigma, 4)).join(","))
    }

    pub fn stage(
        self,
        lower: impl Fn(&mut Builder, Value, &Self) -> Result<Value> + Send + Sync + 'static,
    ) -> Stage {
        let (size, detail) = (self.size(), Some(self.describe()));
        Stage { detail, ..Stage::new(size, move |builder, input| lower(builder, input, &self)) }
    }

    pub fn smooth(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        builder.weighted_mean(input, &self.rows)
    }

    /// Warns of a sigma that is too narrow. The sampled derivatives of a narrow Gaussian are wrong,
    /// here as in SciPy.
    pub fn doubt_about_derivatives(&self, axes: Vec<usize>) -> Option<Message> {
        let axis = axes.into_iter().find(|&axis| self.sigmas[axis] < LEAST_SIGMA)?;
        let (sigma, axis) = (rounded(self.sigmas[axis], 3), ["x", "y", "z"][axis]);
        Some(message!(
            "a sigma of {sigma} voxels along {axis} is too narrow for a true derivative; give \
             {LEAST_SIGMA} or more, or 0 to leave that axis out"
        ))
    }

    /// Takes the derivative of these orders. It is per voxel, or per unit of length if the sigma
    /// has a unit.
    pub fn derivative(
        &self,
        builder: &mut Builder,
        input: Value,
        orders: [usize; 3],
    ) -> Result<Value> {
        let rows = [0, 1, 2].map(|axis| {
            let per_unit = (self.sigmas[axis] / self.given[axis]).powi(orders[axis] as i32);
            let row = weights::differentiated(&self.rows[axis], self.sigmas[axis], orders[axis]);
            row.iter().map(|weight| weight * per_unit).collect()
        });
        builder.correlate_rows(input, &rows)
    }

    /// Takes the derivative of these orders per sigma. It stays true where a sigma is narrow, as it
    /// often is along z.
    pub fn derivative_per_sigma(
        &self,
        builder: &mut Builder,
        input: Value,
        orders: [usize; 3],
    ) -> Result<Value> {
        let [x, y, z] = [0, 1, 2].map(|axis| {
            let (sigma, order) = (self.sigmas[axis], orders[axis]);
            let row = match sigma < LEAST_SIGMA && order > 0 {
                true => weights::differentiated_exactly(sigma, order)?,
                false => weights::differentiated(&self.rows[axis], sigma, order),
            };
            Ok::<_, Error>(row.iter().map(|weight| weight * sigma.powi(order as i32)).collect())
        });
        builder.correlate_rows(input, &[x?, y?, z?])
    }

    /// A stage that takes the derivative of this order along each axis, and joins them in turn.
    pub fn over_axes(
        self,
        order: usize,
        join: fn(Expression, Expression) -> Expression,
    ) -> Result<Stage> {
        if self.axes().is_empty() {
            return Err(usage!(parameter("sigma"), " must be above 0 along at least one axis"));
        }
        let doubt = self.doubt_about_derivatives(self.axes());
        let stage = self.stage(move |builder, input, kernel| {
            let mut total = None;
            for axis in kernel.axes() {
                let orders = [0, 1, 2].map(|other| if other == axis { order } else { 0 });
                let part = kernel.derivative(builder, input, orders)?;
                total = Some(match total {
                    Some(total) => {
                        builder.calculate(join(builder.voxel(total), builder.voxel(part)))
                    }
                    // A lone axis is joined with 0, so that a gradient still takes its magnitude.
                    None if kernel.axes().len() == 1 => {
                        builder.calculate(join(builder.voxel(part), 0.0.into()))
                    }
                    None => part,
                });
            }
            Ok(total.expect("there is an axis"))
        });
        Ok(Stage { doubt, ..stage })
    }
}
