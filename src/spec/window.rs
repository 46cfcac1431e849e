//! The neighbourhood of a rank or mean filter.

use ndarray::ArrayView3;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{grid::Grid, lengths::Lengths, usage};
use crate::{
    error::Result,
    graph::footprint::Footprint,
    volume::{Extent, Spacing},
};

/// The voxels around each output voxel that a filter looks at, up to 255 per axis.
///
/// ```
/// use volfilter::Window;
///
/// let flat = Window::size([5, 5, 1]);
/// let cube = Window::radius(3.0); // 7 x 7 x 7
/// let round = Window::ball(1.5); // 19 voxels
/// let row = Window::footprint(ndarray::array![[[true, false, true]]].view());
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub(super) reach: Reach,
    pub(super) shape: Shape,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reach {
    Size(Extent),
    Radius(Lengths),
    Footprint(Grid),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Shape {
    #[default]
    Box,
    Ball,
}

impl Window {
    /// A box of these full widths along x, y and z. An even width `s` covers the offsets
    /// `-s/2 ..= s/2 - 1`, as in SciPy.
    pub fn size(xyz: [usize; 3]) -> Self {
        Self { reach: Reach::Size(xyz), shape: Shape::Box }
    }

    /// A box that reaches this far from its centre.
    pub fn radius(radius: impl Into<Lengths>) -> Self {
        Self { reach: Reach::Radius(radius.into()), shape: Shape::Box }
    }

    /// The offsets with `(x/rx)² + (y/ry)² + (z/rz)² <= 1`. A radius of 0 flattens its axis.
    pub fn ball(radius: impl Into<Lengths>) -> Self {
        Self { reach: Reach::Radius(radius.into()), shape: Shape::Ball }
    }

    /// The true cells of an array indexed `[z, y, x]`.
    pub fn footprint(cells: ArrayView3<bool>) -> Self {
        let grid = Grid::from_array(cells.mapv(f64::from).view());
        Self { reach: Reach::Footprint(grid), shape: Shape::Box }
    }

    pub(super) fn resolve(&self, spacing: Option<&Spacing>) -> Result<Footprint> {
        match (&self.reach, self.shape) {
            (Reach::Size(size), Shape::Box) => Footprint::cuboid(*size),
            (Reach::Size(size), Shape::Ball) => match size.iter().find(|width| *width % 2 == 0) {
                Some(even) => Err(usage(format!(
                    "a ball cannot have the even width {even}; use an odd --size, or --radius"
                ))),
                None => Footprint::ball(size.map(|width| (width / 2) as f64)),
            },
            (Reach::Radius(lengths), shape) => {
                let radii = lengths.in_voxels(spacing)?.map(|radius| radius * lengths.slack());
                match shape {
                    Shape::Box => Footprint::cuboid(
                        radii.map(|radius| (radius as usize).saturating_mul(2).saturating_add(1)),
                    ),
                    Shape::Ball => Footprint::ball(radii),
                }
            }
            (Reach::Footprint(grid), _) => grid.footprint(),
        }
    }

    pub(super) fn write_json(&self, fields: &mut Map<String, Value>) {
        let (name, value) = match &self.reach {
            Reach::Size(size) => ("size", json!(size)),
            Reach::Radius(lengths) => ("radius", lengths.to_json()),
            Reach::Footprint(grid) => ("footprint", grid.to_json()),
        };
        fields.insert(name.into(), value);
        if !matches!(self.reach, Reach::Footprint(_)) {
            fields.insert("shape".into(), json!(self.shape));
        }
    }
}
