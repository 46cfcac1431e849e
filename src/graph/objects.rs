//! The operations on objects and distances, as plain data. `global/objects` runs them.

use std::ops::RangeInclusive;

use super::footprint::Footprint;
use crate::volume::{Extent, Region};

/// An operation that takes each of its inputs whole, in a pass of its own. Its result is held in a
/// compact form, from which later passes read any region.
///
/// An input that is called a mask is of u8, and any value but 0 is inside.
#[derive(Clone, Debug)]
pub enum ObjectOp {
    /// Numbers the connected pieces of its input.
    Label(Grouping),
    /// Drops objects. A second input is a mask that the objects must touch.
    Keep(Grouping, Tests),
    /// Fills the pieces of a mask's background that pass the tests.
    FillHoles(Neighbours, Tests),
    /// Marks one voxel of each plateau whose greatest value is [`SLOPED`].
    Peaks(Neighbours),
    /// The distance to a mask's background, with these steps along x, y and z.
    Distance([f64; 3]),
    /// The local thickness of a mask, with these steps.
    Thickness([f64; 3]),
    /// Erodes or dilates a mask by a ball. The result reaches past each face by `growth`.
    Ball { radii: [f64; 3], dilates: bool, growth: [isize; 3] },
    /// A watershed. The last input is an f32 height, which is NaN outside the objects. The input
    /// before it, if there is one, holds seeds.
    Split { depth: f64, seeds: Option<Grouping> },
    /// Measures the objects of its first input that reach into a region, and the values of the
    /// other inputs within them. It gives the rows of a table, and no volume.
    Measure(Grouping, Region),
}

/// Among the voxels that [`ObjectOp::Peaks`] takes, the value of one that has a lower neighbour.
/// The value below is for a voxel without one, and the value above rules a plateau out.
pub const SLOPED: u8 = 2;

impl ObjectOp {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Label(_) | Self::Keep(..) | Self::FillHoles(..) | Self::Peaks(_) => "runs",
            Self::Distance(_) | Self::Ball { .. } => "distance",
            Self::Thickness(_) => "largest balls",
            Self::Split { .. } => "watershed",
            Self::Measure(..) => "table",
        }
    }

    /// Whether it makes new labels from the labels of its first input.
    pub fn takes_labels(&self) -> bool {
        matches!(self, Self::Label(it) | Self::Split { seeds: Some(it), .. } if it.has_labels)
    }

    /// Whether it gives new labels. It can then write them in any type.
    pub fn gives_labels(&self) -> bool {
        matches!(self, Self::Label(_) | Self::Split { .. })
    }
}

/// Which voxels of an input belong together.
#[derive(Clone, Copy, Debug)]
pub struct Grouping {
    /// The input holds labels of any type. Otherwise it is a mask.
    pub has_labels: bool,
    pub neighbours: Neighbours,
}

/// What an object must be like to pass.
#[derive(Clone, Debug)]
pub struct Tests {
    pub voxels: RangeInclusive<u64>,
    /// The axes whose faces it must not touch.
    pub clears: [bool; 3],
    /// Of the objects that pass the other tests, only so many of the largest pass.
    pub largest: Option<usize>,
}

/// Which of the 26 voxels around a voxel touch it. Opposite offsets count alike.
#[derive(Clone, Copy, Debug)]
pub struct Neighbours([[[bool; 2]; 2]; 2]);

impl Neighbours {
    /// Takes the offsets `[x, y, z]`, each 0 or 1, for which `touches` is true.
    pub fn from_fn(touches: impl Fn(Extent) -> bool) -> Self {
        Self([0, 1].map(|z| [0, 1].map(|y| [0, 1].map(|x| touches([x, y, z])))))
    }

    /// The voxels that differ along at most so many axes: 1 gives 6 neighbours, and 3 gives 26.
    pub fn across(axes: usize) -> Self {
        Self::from_fn(|offset| offset.iter().sum::<usize>() <= axes)
    }

    /// The neighbours that lie in a window on both sides of its centre, with all voxels between.
    pub fn within(window: &Footprint) -> Self {
        let offsets =
            window.cells().map(|cell| [0, 1, 2].map(|it| cell[it].abs_diff(window.centre()[it])));
        let near = Vec::from_iter(offsets.filter(|offset| offset.iter().all(|it| *it <= 1)));
        Self::from_fn(|reach| {
            let inside = near.iter().filter(|offset| (0..3).all(|it| offset[it] <= reach[it]));
            inside.count() == reach.iter().map(|it| 2 * it + 1).product::<usize>()
        })
    }

    pub fn touches(self, [x, y, z]: Extent) -> bool {
        self.0[z][y][x]
    }

    /// How far along x a voxel reaches into the row at these offsets, if it reaches that row.
    pub fn reach(self, y: usize, z: usize) -> Option<u32> {
        self.touches([0, y, z]).then(|| self.touches([1, y, z]).into())
    }
}
