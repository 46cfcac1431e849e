//! The set of voxels that a window covers.

use std::{collections::HashSet, ops::Range};

use crate::{
    error::Result,
    message::{Message, usage},
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The widest window or kernel, per axis.
pub const MAX_WIDTH: usize = 255;

/// A ball is larger by this share of its squared radius. That is far below the step between offsets,
/// but enough to keep points that lie exactly on the surface, such as (5, 12) at a radius of 13.
pub const BALL_ROUNDING: f64 = 1e-12;

/// A window in voxels. Unless it is moved, cell `size / 2` lies on the output voxel, as in SciPy.
#[derive(Clone, Debug, PartialEq)]
pub struct Footprint {
    size: Extent,
    centre: Extent,
    runs: Vec<Run>,
    /// The radii, if it was made as a ball.
    radii: Option<[f64; 3]>,
}

/// Neighbouring cells of one row of a window.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub x: Range<usize>,
    pub y: usize,
    pub z: usize,
}

/// Refuses a window or kernel that is empty or wider than [`MAX_WIDTH`].
pub fn check_size(size: Extent, what: impl Into<Message>) -> Result<()> {
    let [x, y, z] = size;
    let problem = if size.contains(&0) {
        format!("empty ({x}x{y}x{z}); each width must be at least 1")
    } else if size.iter().any(|&width| width > MAX_WIDTH) {
        format!("{x}x{y}x{z} voxels, but the limit is {MAX_WIDTH} per axis; use a smaller one")
    } else {
        return Ok(());
    };
    Err(usage!("the ", what, " is {problem}"))
}

impl Footprint {
    pub fn cuboid(size: Extent) -> Result<Self> {
        Self::from_fn(size, |_| true)
    }

    /// The offsets with `(x/rx)² + (y/ry)² + (z/rz)² <= 1`. A radius of 0 flattens its axis.
    pub fn ball(radii: [f64; 3]) -> Result<Self> {
        if radii.iter().any(|radius| !radius.is_finite() || *radius < 0.0) {
            return Err(usage!("a radius must be a number that is 0 or more"));
        }
        let reach = radii.map(|radius| radius as u32 as usize);
        let ball = Self::from_fn(reach.map(|reach| 2 * reach + 1), |cell| {
            let term = |axis: usize| match cell[axis].abs_diff(reach[axis]) {
                0 => 0.0,
                offset => (offset as f64 / radii[axis]).powi(2),
            };
            term(X) + term(Y) + term(Z) <= 1.0 + BALL_ROUNDING
        })?;
        Ok(Self { radii: Some(radii), ..ball })
    }

    /// The cells `[x, y, z]` of a box of `size` for which `holds` is true.
    pub fn from_fn(size: Extent, holds: impl Fn(Extent) -> bool) -> Result<Self> {
        check_size(size, "window")?;
        let mut runs: Vec<Run> = Vec::new();
        for z in 0..size[Z] {
            for y in 0..size[Y] {
                for x in (0..size[X]).filter(|&x| holds([x, y, z])) {
                    match runs.last_mut() {
                        Some(run) if (run.x.end, run.y, run.z) == (x, y, z) => run.x.end += 1,
                        _ => runs.push(Run { x: x..x + 1, y, z }),
                    }
                }
            }
        }
        if runs.is_empty() {
            return Err(usage!("the footprint is empty; at least one value must be non-zero"));
        }
        Ok(Self { size, centre: size.map(|width| width / 2), runs, radii: None })
    }

    /// Moves the window so that the cell `centre` lies on the output voxel.
    pub fn centred_on(self, centre: Extent) -> Self {
        Self { centre, radii: None, ..self }
    }

    /// The window with every offset negated, as a dilation takes it.
    pub fn mirrored(&self) -> Self {
        let [width, height, depth] = self.size;
        let runs = self.runs.iter().rev().map(|Run { x, y, z }| Run {
            x: width - x.end..width - x.start,
            y: height - 1 - y,
            z: depth - 1 - z,
        });
        let centre = [X, Y, Z].map(|axis| self.size[axis] - 1 - self.centre[axis]);
        Self { size: self.size, centre, runs: runs.collect(), radii: self.radii }
    }

    /// Projects the window along each axis on which a volume of this extent is one voxel long.
    pub fn flattened_to(&self, extent: Extent) -> Self {
        let flat =
            |at: Extent, to: usize| [X, Y, Z].map(|it| if extent[it] > 1 { at[it] } else { to });
        if flat(self.size, 1) == self.size {
            return self.clone();
        }
        let cells: HashSet<Extent> = self.cells().map(|cell| flat(cell, 0)).collect();
        let shadow = Self::from_fn(flat(self.size, 1), |cell| cells.contains(&cell));
        let radii = self
            .radii
            .map(|radii| [X, Y, Z].map(|it| if extent[it] > 1 { radii[it] } else { 0.0 }));
        Self {
            centre: flat(self.centre, 0),
            radii,
            ..shadow.expect("it is no larger, and not empty")
        }
    }

    /// The farthest that a cell lies from the centre, along each axis.
    pub fn reach(&self) -> Extent {
        [X, Y, Z].map(|axis| self.centre[axis].max(self.size[axis] - 1 - self.centre[axis]))
    }

    pub fn with_y_and_z_swapped(&self) -> Self {
        let mut runs = self.runs.clone();
        runs.iter_mut().for_each(|run| (run.y, run.z) = (run.z, run.y));
        runs.sort_by_key(|run| (run.z, run.y));
        let [size, centre] = [self.size, self.centre].map(|[x, y, z]| [x, z, y]);
        Self { size, centre, runs, radii: None }
    }

    pub fn radii(&self) -> Option<[f64; 3]> {
        self.radii
    }

    pub fn centre(&self) -> Extent {
        self.centre
    }

    /// The bounding box.
    pub fn size(&self) -> Extent {
        self.size
    }

    /// How many voxels the window holds.
    pub fn count(&self) -> usize {
        self.runs.iter().map(|run| run.x.len()).sum()
    }

    pub fn is_cuboid(&self) -> bool {
        self.count() == voxel_count(self.size)
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The cells `[x, y, z]` that are in, x fastest.
    pub fn cells(&self) -> impl Iterator<Item = Extent> + '_ {
        self.runs.iter().flat_map(|run| run.x.clone().map(|x| [x, run.y, run.z]))
    }
}
