//! The maximum of a volume along each axis, so that a preview misses no single voxel.

use bytemuck::pod_read_unaligned;
use num_traits::AsPrimitive;

use super::sections::Section;
use crate::{
    ops::volumes::Reading,
    volume::{Extent, Region, X, Y, Z, overlap, with_type},
};

/// The volume is divided into cells that are at least a pixel wide. Each view has the greatest value
/// of each line of cells.
#[derive(Clone, Debug)]
pub struct Projection {
    region: Region,
    cells: Extent,
    views: [Vec<f64>; 3],
}

impl Projection {
    pub fn new(region: &Region, views: &[Section; 3]) -> Self {
        let mut cells = region.each_ref().map(ExactSizeIterator::len);
        for Section { axes: [across, down, _], columns, rows, .. } in views {
            cells[*across] = cells[*across].min(columns.len());
            cells[*down] = cells[*down].min(rows.len());
        }
        let views =
            views.each_ref().map(|it| vec![f64::NAN; cells[it.axes[0]] * cells[it.axes[1]]]);
        Self { region: region.clone(), cells, views }
    }

    pub fn take(&mut self, region: &Region, voxels: &[u8], Reading { sample, scale }: Reading) {
        let [columns, rows, planes] = overlap(region, &self.region);
        let cell = |axis: usize, at: usize| {
            (at - self.region[axis].start) * self.cells[axis] / self.region[axis].len()
        };
        let (cells, width) = (Vec::from_iter(columns.clone().map(|x| cell(X, x))), self.cells[X]);
        let [slope, intercept] = scale.map_or([1.0, 0.0], |it| [it.slope, it.intercept]);
        let [along_z, along_y, along_x] = &mut self.views;
        for (z, y) in
            planes.flat_map(|z| rows.clone().map(move |y| (z, y))).filter(|_| !cells.is_empty())
        {
            let row =
                ((z - region[Z].start) * region[Y].len() + y - region[Y].start) * region[X].len();
            let samples = voxels[(row + columns.start - region[X].start) * sample.bytes()..]
                .chunks_exact(sample.bytes());
            let (y, z, mut greatest) = (cell(Y, y), cell(Z, z), f64::NAN);
            with_type!(sample, T => for (&x, bytes) in cells.iter().zip(samples) {
                let value = AsPrimitive::<f64>::as_(pod_read_unaligned::<T>(bytes)) * slope + intercept;
                for most in [&mut along_z[y * width + x], &mut along_y[z * width + x], &mut greatest] {
                    *most = most.max(value);
                }
            });
            along_x[z * self.cells[Y] + y] = along_x[z * self.cells[Y] + y].max(greatest);
        }
    }

    pub fn draw(&self, sections: &mut [Section; 3]) {
        for (section, values) in sections.iter_mut().zip(&self.views) {
            let [across, down] = [0, 1].map(|it| self.cells[section.axes[it]]);
            let (width, height) = (section.columns.len(), section.rows.len());
            let is_upwards = section.rows[0] > section.rows[height - 1];
            for (pixel, value) in section.values.iter_mut().enumerate() {
                let row = if is_upwards { height - 1 - pixel / width } else { pixel / width };
                *value = values[row * down / height * across + pixel % width * across / width];
            }
        }
    }
}
