//! The neighbourhood of a rank or mean filter.

use ndarray::ArrayView3;
use serde::{Deserialize, Serialize};

use super::{
    grid::Grid,
    lengths::Lengths,
    op::{Parameter, Syntax},
    setting::Argument,
    stage_spec::StageSpec,
    usage,
};
use crate::{
    error::Result,
    graph::footprint::Footprint,
    volume::{Extent, Spacing},
};

/// The options that give a window. Which defaults apply depends on the others.
#[rustfmt::skip]
pub const WINDOW: &[Parameter] = &[
    Parameter::new("size", Syntax::Widths,
        "Full width of the window in voxels: 7, 7,7,3 or 7x7x3 [default: 3]"),
    Parameter::new("radius", Syntax::Lengths,
        "Reach of the window from its centre, in voxels or in nm, um or mm: 2, 3,3,1 or 1.5um"),
    Parameter::new("footprint", Syntax::Grid,
        "Window from a volume, or from JSON nested as [z][y][x]; non-zero means in"),
    Parameter::new("shape", Syntax::Choice(&["box", "ball"]), "Shape of the window [default: box]"),
];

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
    reach: Reach,
    shape: Shape,
}

#[derive(Clone, Debug, PartialEq)]
enum Reach {
    Size(Extent),
    Radius(Lengths),
    Footprint(Grid),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Shape {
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

    pub(super) fn of(spec: &StageSpec) -> Result<Self> {
        let reach = match spec.at_most_one(&["size", "radius", "footprint"])? {
            Some("radius") => Reach::Radius(spec.get("radius")?),
            Some("footprint") => Reach::Footprint(spec.get("footprint")?),
            _ => Reach::Size(spec.optional("size").unwrap_or([3; 3])),
        };
        spec.at_most_one(&["shape", "footprint"])?;
        Ok(Self { reach, shape: spec.optional("shape").map_or(Shape::Box, Argument::variant) })
    }

    pub(super) fn arguments(self) -> Vec<(&'static str, Argument)> {
        let shape = ("shape", Argument::choice(self.shape));
        match self.reach {
            Reach::Size(size) => vec![("size", size.into()), shape],
            Reach::Radius(lengths) => vec![("radius", lengths.into()), shape],
            Reach::Footprint(grid) => vec![("footprint", grid.into())],
        }
    }
}
