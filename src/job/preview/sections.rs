//! The three middle sections of a volume, picked from its regions as they stream past.
//!
//! Sections are sampled at the size at which they are drawn, so memory does not grow with the
//! volume.

use std::ops::Range;

use super::projection::Projection;
use crate::{
    ops::volumes::Reading,
    volume::{Extent, Grid, Region, Spacing, X, Y, Z, extent_of, whole},
};

/// The least and greatest side of a panel, in pixels.
const PANEL: [usize; 2] = [400, 768];
/// A side that would have fewer pixels is stretched to this many, or to a quarter of a small panel.
const LEAST_PIXELS: f64 = 64.0;

#[derive(Clone, Debug)]
pub struct Section {
    /// The axes that run across, down and through the section.
    pub axes: [usize; 3],
    /// The voxel coordinate of each column and each row of pixels.
    pub columns: Vec<usize>,
    pub rows: Vec<usize>,
    /// Where the section cuts its third axis.
    pub at: usize,
    /// Real-world values, row by row.
    pub values: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Sections {
    pub views: [Section; 3],
    /// The grid of the voxels that stream past, and the region of it in which they lie.
    grid: Grid,
    region: Region,
    /// The voxel of the grid from which the regions given to `take` count.
    pub corner: Extent,
    pub(super) reading: Reading,
    /// If there is one, the views show it in place of sections.
    projection: Option<Projection>,
}

impl Sections {
    /// Lays out sections through a voxel of a region of the input, in true proportions. With
    /// `upwards`, coordinates grow from the bottom of the picture.
    pub fn new(
        ranges: &Region,
        voxel: Extent,
        spacing: &Spacing,
        upwards: bool,
        reading: Reading,
        side: Option<usize>,
    ) -> Self {
        let known = spacing.steps.map(|step| step.filter(|step| step.is_finite() && *step > 0.0));
        let steps = known.map(|step| step.or(known[X]).unwrap_or(1.0));

        let side =
            side.unwrap_or(ranges[X].len().max(ranges[Y].len()).clamp(PANEL[0], PANEL[1])) as f64;
        // Lengths are measured in a voxel's width along x. A zoom is the pixels for that width.
        let length = |axis: usize| ranges[axis].len() as f64 * steps[axis] / steps[X];
        let common = side / length(X).max(length(Y)).max(length(Z));
        let views = [[X, Y, Z], [X, Z, Y], [Y, Z, X]].map(|axes @ [across, down, through]| {
            // The views share a scale, unless a long third axis would make this one tiny.
            let own = side / length(across).max(length(down));
            let zoom = if own > 2.0 * common { own } else { common };
            // A whole zoom keeps voxels equally wide, which matters when judging noise.
            let zoom = if zoom >= 3.0 { zoom.floor() } else { zoom };
            let coordinates = |axis: usize| -> Vec<usize> {
                let pixels = (length(axis) * zoom).round().clamp(LEAST_PIXELS.min(side / 4.0), side)
                    as usize;
                let Range { start, end } = ranges[axis];
                (0..pixels).map(|it| start + (2 * it + 1) * (end - start) / (2 * pixels)).collect()
            };
            let (columns, mut rows) = (coordinates(across), coordinates(down));
            if upwards {
                rows.reverse();
            }
            let at = voxel[through];
            Section { axes, values: vec![f64::NAN; columns.len() * rows.len()], columns, rows, at }
        });
        let grid = Grid::of(ranges.each_ref().map(|range| range.end));
        Self { views, grid, region: whole(grid.extent), corner: [0; 3], reading, projection: None }
    }

    /// Makes the same sections for the output.
    pub fn of_output(&self, region: &Region, grid: Grid, reading: Reading) -> Self {
        let corner = region.each_ref().map(|range| range.start);
        Self {
            views: self.views.clone(),
            grid,
            region: region.clone(),
            corner,
            reading,
            projection: None,
        }
    }

    /// Shows the maximum along each axis of a region, in place of sections.
    pub(super) fn project(&mut self, region: &Region) {
        self.projection = Some(Projection::new(region, &self.views));
    }

    pub fn projects(&self) -> bool {
        self.projection.is_some()
    }

    pub(super) fn finish(&mut self) {
        self.projection.iter().for_each(|projection| projection.draw(&mut self.views));
    }

    /// Maps a position in the input to the position on this grid that is shown for it.
    pub fn shown(&self, axis: usize, position: usize) -> usize {
        let Range { start, end } = self.region[axis];
        (self.grid.holding(axis, position) as usize).clamp(start, end - 1)
    }

    /// Copies those voxels of a region that lie in a section.
    pub fn take(&mut self, region: &Region, voxels: &[u8]) {
        if let Some(projection) = &mut self.projection {
            let moved = [X, Y, Z]
                .map(|it| region[it].start + self.corner[it]..region[it].end + self.corner[it]);
            return projection.take(&moved, voxels, self.reading);
        }
        let [width, height, _] = extent_of(region);
        let pitches = [1, width, width * height];
        for view in 0..3 {
            let offset = |axis: usize, position: usize| {
                let at = self.shown(axis, position).checked_sub(self.corner[axis])?;
                region[axis].contains(&at).then(|| (at - region[axis].start) * pitches[axis])
            };
            let Section { axes: [across, down, through], columns, rows, at, .. } =
                &self.views[view];
            let Some(at) = offset(*through, *at) else { continue };
            let [columns, rows] = [(across, columns), (down, rows)]
                .map(|(&axis, all)| Vec::from_iter(all.iter().map(|&it| offset(axis, it))));
            for (row, values) in rows.iter().zip(self.views[view].values.chunks_mut(columns.len()))
            {
                let Some(row) = row else { continue };
                for (column, value) in columns.iter().zip(values) {
                    if let Some(column) = column {
                        *value = self.reading.value(voxels, at + row + column);
                    }
                }
            }
        }
    }
}
