//! The three middle sections of a volume, picked from its planes as they stream past.
//!
//! Sections are sampled at the size at which they are drawn, so memory does not grow with the volume.

use std::ops::Range;

use crate::{
    spec::volumes::Reading,
    volume::{Extent, Spacing, X, Y, Z},
};

/// The least and greatest side of a panel, in pixels.
const PANEL: [usize; 2] = [400, 768];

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

pub struct Sections {
    pub views: [Section; 3],
    extent: Extent,
    reading: Reading,
}

impl Sections {
    /// Sections through the middle of `planes`, in true proportions. With `upwards`, coordinates
    /// grow from the bottom of the picture.
    pub fn new(
        extent: Extent,
        planes: &Range<usize>,
        spacing: &Spacing,
        upwards: bool,
        reading: Reading,
    ) -> Self {
        let known = spacing.steps.map(|step| step.filter(|step| step.is_finite() && *step > 0.0));
        let steps = known.map(|step| step.or(known[X]).unwrap_or(1.0));
        let ranges = [0..extent[X], 0..extent[Y], planes.clone()];
        let side = extent[X].max(extent[Y]).clamp(PANEL[0], PANEL[1]) as f64;
        // Lengths are in widths of a voxel, and a zoom is in pixels to that width.
        let length = |axis: usize| ranges[axis].len() as f64 * steps[axis] / steps[X];
        let common = side / length(X).max(length(Y)).max(length(Z));
        let views = [[X, Y, Z], [X, Z, Y], [Y, Z, X]].map(|axes @ [across, down, through]| {
            // The views share a scale, unless a long third axis would make this one tiny.
            let own = side / length(across).max(length(down));
            let zoom = if own > 2.0 * common { own } else { common };
            // A whole zoom keeps voxels equally wide, which matters when judging noise.
            let zoom = if zoom >= 3.0 { zoom.floor() } else { zoom };
            let coordinates = |axis: usize| -> Vec<usize> {
                let pixels = (length(axis) * zoom).round().clamp(1.0, side) as usize;
                let Range { start, end } = ranges[axis];
                (0..pixels).map(|it| start + (2 * it + 1) * (end - start) / (2 * pixels)).collect()
            };
            let (columns, mut rows) = (coordinates(across), coordinates(down));
            if upwards {
                rows.reverse();
            }
            let at = ranges[through].start + ranges[through].len() / 2;
            Section { axes, values: vec![f64::NAN; columns.len() * rows.len()], columns, rows, at }
        });
        Self { views, extent, reading }
    }

    pub fn plane_bytes(&self) -> usize {
        self.extent[X] * self.extent[Y] * self.reading.sample.bytes()
    }

    pub fn take(&mut self, z: usize, plane: &[u8]) {
        for Section { axes: [across, down, through], columns, rows, at, values } in &mut self.views
        {
            for (&row, values) in rows.iter().zip(values.chunks_mut(columns.len())) {
                let mut voxel = [0; 3];
                (voxel[*down], voxel[*through]) = (row, *at);
                if voxel[Z] != z {
                    continue;
                }
                for (&column, value) in columns.iter().zip(values) {
                    voxel[*across] = column;
                    *value = self.reading.value(plane, voxel[Y] * self.extent[X] + voxel[X]);
                }
            }
        }
    }
}
