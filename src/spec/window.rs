//! The neighbourhood of a rank or mean filter.

use ndarray::ArrayView3;

use super::{
    lengths::Lengths,
    number_block::NumberBlock,
    op::{Parameter, StageInput, Syntax},
    setting::Argument,
    stage_spec::StageSpec,
};
use crate::{
    error::Result,
    graph::footprint::Footprint,
    message::{message, parameter, usage},
    volume::Extent,
};

/// The options that give a window. Which defaults apply depends on the others.
#[rustfmt::skip]
pub const WINDOW: &[Parameter] = &[
    Parameter::new("size", Syntax::Widths,
        "Full width of the window in voxels: 7, 7,7,3 or 7x7x3 [default: 3]"),
    Parameter::new("radius", Syntax::Lengths,
        "Reach of the window from its centre, in voxels or in nm, um or mm: 2, 3,3,1 or 1.5um"),
    Parameter::new("footprint", Syntax::NumberBlock,
        "Window from a volume, a text table, or JSON nested as [z][y][x]; non-zero means in"),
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
    /// The values of the options in [`WINDOW`] that describe it.
    pub(super) arguments: Vec<(&'static str, Argument)>,
}

impl Window {
    /// A box of these full widths along x, y and z. An even width `s` covers the offsets
    /// `-s/2 ..= s/2 - 1`, as in SciPy.
    pub fn size(xyz: [usize; 3]) -> Self {
        Self::shaped("box", ("size", xyz.into()))
    }

    /// A box that reaches this far from its centre.
    pub fn radius(radius: impl Into<Lengths>) -> Self {
        Self::shaped("box", ("radius", Argument::Lengths(radius.into())))
    }

    /// The offsets with `(x/rx)² + (y/ry)² + (z/rz)² <= 1`. A radius of 0 flattens its axis.
    pub fn ball(radius: impl Into<Lengths>) -> Self {
        Self::shaped("ball", ("radius", Argument::Lengths(radius.into())))
    }

    /// The true cells of an array indexed `[z, y, x]`.
    pub fn footprint(cells: ArrayView3<bool>) -> Self {
        let grid = NumberBlock::from_array(cells.mapv(f64::from).view());
        Self { arguments: vec![("footprint", grid.into())] }
    }

    fn shaped(shape: &str, reach: (&'static str, Argument)) -> Self {
        Self { arguments: vec![reach, ("shape", Argument::Choice(shape.into()))] }
    }
}

impl StageSpec {
    /// Refuses options of a window that exclude each other, and adds the defaults that apply.
    pub(super) fn complete_window(&mut self) -> Result<()> {
        if self.at_most_one(&["size", "radius", "footprint"])?.is_none() {
            self.arguments.insert("size", Argument::Widths([3; 3]));
        }
        if self.at_most_one(&["shape", "footprint"])?.is_none() {
            self.arguments.insert("shape", Argument::Choice("box".into()));
        }
        Ok(())
    }

    /// The window in voxels, for a filter that has the options of [`WINDOW`].
    pub fn window(&self, volume: &StageInput) -> Result<Footprint> {
        if let Some(grid) = self.optional::<NumberBlock>("footprint") {
            return grid.footprint();
        }
        let is_ball = self.get::<String>("shape")? == "ball";
        if let Some(lengths) = self.optional::<Lengths>("radius") {
            let radii = lengths
                .in_voxels(volume.facts.spacing.as_ref())?
                .map(|radius| radius * lengths.slack());
            let size = radii.map(|radius| (radius as usize).saturating_mul(2).saturating_add(1));
            return if is_ball { Footprint::ball(radii) } else { Footprint::cuboid(size) };
        }
        let size: Extent = self.get("size")?;
        match size.iter().find(|width| *width % 2 == 0) {
            _ if !is_ball => Footprint::cuboid(size),
            Some(even) => {
                let ways = message!(parameter("size"), ", or ", parameter("radius"));
                Err(usage!("a ball cannot have the even width {even}; use an odd ", ways))
            }
            None => Footprint::ball(size.map(|width| (width / 2) as f64)),
        }
    }
}
