//! Where voxels lie in the world, and whether two volumes have the same voxels in another order.

use super::{Extent, Grid, LengthUnit, Z};

/// Two grids count as the same if their corners agree within this fraction of the smallest step.
/// The rounding of stored rotations is far smaller, and the usual mistake of half a voxel is
/// larger.
const TOLERANCE: f64 = 0.1;

/// The map from a voxel's indices to its centre in the world.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    /// The vector from a voxel to the next, along each of x, y and z.
    pub steps: [[f64; 3]; 3],
    pub origin: [f64; 3],
    pub unit: Option<LengthUnit>,
}

/// One of the 48 ways to flip and permute the axes of a stored volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reorientation {
    /// The stored axis that becomes each of x, y and z.
    pub from: [usize; 3],
    /// Whether each of x, y and z then runs backwards.
    pub flips: [bool; 3],
}

impl Reorientation {
    pub const NONE: Self = Self { from: [0, 1, 2], flips: [false; 3] };

    /// Lists all 48, starting with `NONE`.
    fn all() -> impl Iterator<Item = Self> {
        let orders = [[0, 1, 2], [1, 0, 2], [0, 2, 1], [2, 1, 0], [1, 2, 0], [2, 0, 1]];
        orders.into_iter().flat_map(|from| corners().map(move |flips| Self { from, flips }))
    }

    pub fn extent(self, stored: Extent) -> Extent {
        self.from.map(|axis| stored[axis])
    }
}

/// Lists the eight corners of a box. Each flag says whether the corner is at the far end of that
/// axis.
fn corners() -> impl Iterator<Item = [bool; 3]> {
    (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0))
}

fn length(vector: [f64; 3]) -> f64 {
    vector.iter().map(|part| part * part).sum::<f64>().sqrt()
}

impl Affine {
    pub fn spacing(&self) -> [f64; 3] {
        self.steps.map(length)
    }

    /// Returns the rows of the matrix whose columns are the unit vectors of x, y and z.
    pub fn direction(&self) -> [[f64; 3]; 3] {
        // Adding 0 turns -0 into 0.
        [0, 1, 2].map(|row| self.steps.map(|step| step[row] / length(step) + 0.0))
    }

    /// Returns the distance between neighbouring planes across `axis`. A shear makes it less than
    /// the step.
    pub fn plane_distance(&self, axis: usize) -> f64 {
        self.across(axis, self.steps[axis]).abs()
    }

    /// Returns the component of a vector along the normal of the planes across `axis`.
    fn across(&self, axis: usize, vector: [f64; 3]) -> f64 {
        let [a, b] = [1, 2].map(|offset| self.steps[(axis + offset) % 3]);
        let normal = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i]);
        (0..3).map(|row| vector[row] * normal[row]).sum::<f64>() / length(normal)
    }

    /// Returns the affine of a grid that is measured in the voxels of this affine.
    pub fn on(&self, grid: &Grid) -> Self {
        let steps = [0, 1, 2].map(|axis| self.steps[axis].map(|part| part * grid.scale[axis]));
        let origin = self.centre([0, 1, 2].map(|axis| grid.edge(axis, 0.5) - 0.5));
        Self { steps, origin, ..*self }
    }

    /// Returns this affine, moved along z until its first slice holds the origin of `other`.
    pub fn level_with(&self, other: &Self) -> Self {
        let factor =
            other.unit.zip(self.unit).map_or(1.0, |(a, b)| a.nanometres() / b.nanometres());
        let way = [0, 1, 2].map(|row| other.origin[row] * factor - self.origin[row]);
        let slices = self.across(Z, way) / self.across(Z, self.steps[Z]);
        Self { origin: self.centre([0.0, 0.0, slices]), ..*self }
    }

    pub fn centre(&self, index: [f64; 3]) -> [f64; 3] {
        let way = |row: usize| (0..3).map(|axis| index[axis] * self.steps[axis][row]).sum::<f64>();
        [0, 1, 2].map(|row| self.origin[row] + way(row))
    }

    /// Whether the steps and the origin are real numbers, with no step of zero. Some files claim an
    /// orientation and leave it blank.
    pub fn is_usable(&self) -> bool {
        self.spacing().iter().all(|step| step.is_normal()) && length(self.origin).is_finite()
    }

    fn corner(&self, extent: Extent, is_far: [bool; 3]) -> [f64; 3] {
        self.centre(
            [0, 1, 2].map(|axis| if is_far[axis] { extent[axis] as f64 - 1.0 } else { 0.0 }),
        )
    }

    /// Finds the flips and the permutation, if any, that put a volume of `extent` on the grid of
    /// `target`.
    pub fn reorientation(
        &self,
        extent: Extent,
        target: &Self,
        target_extent: Extent,
    ) -> Option<Reorientation> {
        let [own, other] = [self.unit, target.unit]
            .map(|unit| unit.unwrap_or(LengthUnit::Millimetre).nanometres());
        // Tools that copy an affine to a new file often leave out its unit.
        let factors = [Some(own / other), self.unit.and(target.unit).is_none().then_some(1.0)];
        let tolerance = TOLERANCE * target.spacing().into_iter().fold(f64::INFINITY, f64::min);
        let fits = |way: Reorientation, factor: f64| {
            corners().all(|is_far| {
                let mut stored = [false; 3];
                (0..3).for_each(|axis| stored[way.from[axis]] = is_far[axis] != way.flips[axis]);
                let (found, wanted) =
                    (self.corner(extent, stored), target.corner(target_extent, is_far));
                length([0, 1, 2].map(|row| found[row] * factor - wanted[row])) <= tolerance
            })
        };
        Reorientation::all()
            .filter(|way| way.extent(extent) == target_extent)
            .find(|&way| factors.into_iter().flatten().any(|factor| fits(way, factor)))
    }
}
