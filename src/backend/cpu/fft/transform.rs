//! The 3D FFT of a block, by the row-column method over `rustfft`'s 1D transforms.

use std::sync::Arc;

use rayon::prelude::*;
use rustfft::{Fft, FftPlanner, num_complex::Complex};

use crate::{
    backend::cpu::floats::Float,
    volume::{Extent, X, Y, Z, voxel_count},
};

/// The columns along z that one task takes, and that it transforms at once.
const TASK_COLUMNS: usize = 512;
const BATCH_COLUMNS: usize = 16;

pub struct Transform<F> {
    pub extent: Extent,
    forward: [Arc<dyn Fft<F>>; 3],
    inverse: [Arc<dyn Fft<F>>; 3],
}

pub struct Scratch<F> {
    values: Vec<Complex<F>>,
    library: Vec<Complex<F>>,
}

impl<F: Float> Transform<F> {
    pub fn new(extent: Extent) -> Self {
        let mut planner = FftPlanner::new();
        let forward = extent.map(|length| planner.plan_fft_forward(length));
        Self { extent, forward, inverse: extent.map(|length| planner.plan_fft_inverse(length)) }
    }

    fn area(&self) -> usize {
        self.extent[X] * self.extent[Y]
    }

    fn scratch(&self, values: usize) -> Scratch<F> {
        let library =
            self.forward.iter().chain(&self.inverse).map(|fft| fft.get_inplace_scratch_len()).max();
        Scratch {
            values: vec![Complex::default(); values],
            library: vec![Complex::default(); library.unwrap_or(0)],
        }
    }

    pub fn plane_scratch(&self) -> Scratch<F> {
        self.scratch(self.area())
    }

    /// Transforms the first planes along x and y. They are left transposed.
    pub fn forward_planes(&self, block: &mut [Complex<F>], planes: usize) {
        block.par_chunks_mut(self.area()).take(planes).for_each_init(
            || self.plane_scratch(),
            |scratch, plane| {
                scratch.values.copy_from_slice(plane);
                self.forward[X].process_with_scratch(&mut scratch.values, &mut scratch.library);
                transpose::transpose(&scratch.values, plane, self.extent[X], self.extent[Y]);
                self.forward[Y].process_with_scratch(plane, &mut scratch.library);
            },
        );
    }

    /// Undoes `forward_planes` for the first rows of one plane.
    pub fn inverse_plane(&self, plane: &mut [Complex<F>], rows: usize, scratch: &mut Scratch<F>) {
        scratch.values.copy_from_slice(plane);
        self.inverse[Y].process_with_scratch(&mut scratch.values, &mut scratch.library);
        transpose::transpose(&scratch.values, plane, self.extent[Y], self.extent[X]);
        self.inverse[X]
            .process_with_scratch(&mut plane[..rows * self.extent[X]], &mut scratch.library);
    }

    /// The normalised, conjugate spectrum of the kernel in `block`, stored column by column along
    /// z. Multiplying by it correlates with the kernel.
    pub fn correlation_spectrum(&self, block: &mut [Complex<F>], planes: usize) -> Vec<Complex<F>> {
        self.forward_planes(block, planes);
        let mut spectrum = vec![Complex::default(); block.len()];
        transpose::transpose(block, &mut spectrum, self.area(), self.extent[Z]);
        let normalisation = F::cast(1.0 / voxel_count(self.extent) as f64);
        spectrum.par_chunks_mut(TASK_COLUMNS * self.extent[Z]).for_each(|columns| {
            self.forward[Z].process(columns);
            columns.iter_mut().for_each(|value| *value = value.conj().scale(normalisation));
        });
        spectrum
    }

    /// Transforms along z, multiplies and transforms back, keeping only the first planes.
    pub fn multiply(&self, block: &mut [Complex<F>], spectrum: &[Complex<F>], planes: usize) {
        let depth = self.extent[Z];
        let mut tasks: Vec<Vec<&mut [Complex<F>]>> =
            (0..self.area().div_ceil(TASK_COLUMNS)).map(|_| Vec::new()).collect();
        for plane in block.chunks_mut(self.area()) {
            tasks
                .iter_mut()
                .zip(plane.chunks_mut(TASK_COLUMNS))
                .for_each(|(task, part)| task.push(part));
        }
        tasks.into_par_iter().zip(spectrum.par_chunks(TASK_COLUMNS * depth)).for_each_init(
            || self.scratch(BATCH_COLUMNS * depth),
            |scratch, (mut parts, spectrum)| {
                for (batch, factors) in spectrum.chunks(BATCH_COLUMNS * depth).enumerate() {
                    let columns = &mut scratch.values[..factors.len()];
                    let places =
                        batch * BATCH_COLUMNS..batch * BATCH_COLUMNS + factors.len() / depth;
                    for (z, part) in parts.iter().enumerate() {
                        columns
                            .chunks_exact_mut(depth)
                            .zip(&part[places.clone()])
                            .for_each(|(column, value)| column[z] = *value);
                    }
                    self.forward[Z].process_with_scratch(columns, &mut scratch.library);
                    columns.iter_mut().zip(factors).for_each(|(value, factor)| *value *= *factor);
                    self.inverse[Z].process_with_scratch(columns, &mut scratch.library);
                    for (z, part) in parts.iter_mut().enumerate().take(planes) {
                        part[places.clone()]
                            .iter_mut()
                            .zip(columns.chunks_exact(depth))
                            .for_each(|(value, column)| *value = column[z]);
                    }
                }
            },
        );
    }
}
