//! Copies boxes from and to NumPy arrays of any strides and alignment.

use std::{
    ops::Range,
    ptr::{copy_nonoverlapping, with_exposed_provenance_mut},
};

use pyo3::prelude::*;
use rayon::prelude::*;
use volfilter::Region;

/// An array in native byte order, whose last three axes are z, y and x.
pub struct Strided {
    /// Keeps the memory alive.
    _array: Py<PyAny>,
    address: usize,
    is_read_only: bool,
    shape: Vec<usize>,
    /// The strides count bytes.
    strides: Vec<isize>,
    pub item_bytes: usize,
}

impl FromPyObject<'_, '_> for Strided {
    type Error = PyErr;

    fn extract(array: Borrowed<PyAny>) -> PyResult<Self> {
        let data = array.getattr("__array_interface__")?.get_item("data")?;
        let (address, is_read_only) = data.extract()?;
        Ok(Self {
            _array: array.to_owned().unbind(),
            address,
            is_read_only,
            shape: array.getattr("shape")?.extract()?,
            strides: array.getattr("strides")?.extract()?,
            item_bytes: array.getattr("itemsize")?.extract()?,
        })
    }
}

/// The address of a box's first voxel, and its strides along x, y and z.
#[derive(Clone, Copy)]
struct Place(usize, [isize; 3]);

impl Place {
    fn at(self, [x, y, z]: [usize; 3]) -> *mut u8 {
        let Self(address, steps) = self;
        let offset = x as isize * steps[0] + y as isize * steps[1] + z as isize * steps[2];
        with_exposed_provenance_mut(address.wrapping_add_signed(offset))
    }
}

impl Strided {
    /// Returns the region of one whole volume, and its size in bytes.
    pub fn whole(&self) -> (Region, usize) {
        let extent = [1, 2, 3].map(|from_end| self.shape[self.shape.len() - from_end]);
        (extent.map(|length| 0..length), extent.iter().product::<usize>() * self.item_bytes)
    }

    pub fn read(&self, volume: usize, region: &Region, into: &mut [u8]) {
        let (array, extent) = self.place(volume, region);
        let dense = self.dense(into.as_mut_ptr(), into.len(), extent);
        // SAFETY: both places were checked to hold the box, and `into` is no part of the array.
        unsafe { copy(array, dense, extent, self.item_bytes) }
    }

    pub fn write(&mut self, volume: usize, region: &Region, voxels: &[u8]) {
        assert!(!self.is_read_only, "the output is writable");
        let (array, extent) = self.place(volume, region);
        let dense = self.dense(voxels.as_ptr(), voxels.len(), extent);
        // SAFETY: as in `read`, and the array is writable.
        unsafe { copy(dense, array, extent, self.item_bytes) }
    }

    /// The volumes to copy together with this one, if each voxel has its volumes side by side, as
    /// a series with time as its last axis has. They take at most `memory` bytes.
    pub fn group_of(&self, volume: usize, memory: usize) -> Option<Range<usize>> {
        const GROUP_BYTES_PER_VOXEL: usize = 128;
        const FEWEST: usize = 4;
        let axis = self.shape.len().checked_sub(4)?;
        let (length, most) = (self.shape[axis], memory / self.whole().1.max(1));
        let count = (GROUP_BYTES_PER_VOXEL / self.item_bytes).min(most).min(length);
        if self.strides[axis].unsigned_abs() != self.item_bytes || count < FEWEST {
            return None;
        }
        let first = volume - volume % length % count;
        Some(first..(first + count).min(volume - volume % length + length))
    }

    /// Reads whole volumes of one group, each to the start of an equal part of the buffer.
    pub fn read_group(&self, volumes: &Range<usize>, into: &mut [u8]) {
        // SAFETY: `into` is writable, and no part of the array.
        unsafe { self.copy_group(volumes, into.as_mut_ptr(), into.len(), false) }
    }

    pub fn write_group(&mut self, volumes: &Range<usize>, voxels: &[u8]) {
        assert!(!self.is_read_only, "the output is writable");
        // SAFETY: the array is writable, and `voxels` is no part of it.
        unsafe { self.copy_group(volumes, voxels.as_ptr(), voxels.len(), true) }
    }

    /// # Safety
    /// `buffer` must have `bytes`, and lie outside the array. The side that is written must be
    /// writable.
    unsafe fn copy_group(
        &self,
        volumes: &Range<usize>,
        buffer: *const u8,
        bytes: usize,
        to_array: bool,
    ) {
        const VOXELS_AT_ONCE: usize = 128;
        let ((region, volume_bytes), axis) = (self.whole(), self.shape.len() - 4);
        assert!(volumes.start % self.shape[axis] + volumes.len() <= self.shape[axis]);
        let pitch = bytes / volumes.len();
        assert!(pitch >= volume_bytes, "the buffer holds the volumes");
        let (array, [width, height, depth]) = self.place(volumes.start, &region);
        let dense = self.dense(buffer, volume_bytes, [width, height, depth]);
        let (step, copy_box) = (self.strides[axis], box_copier(self.item_bytes));
        let (count, per_line) = (volumes.len(), 64 / self.item_bytes);
        let [columns, rows] = [width.min(VOXELS_AT_ONCE), (VOXELS_AT_ONCE / width).max(1)];
        let [across, down] = [width.div_ceil(columns), height.div_ceil(rows)];
        (0..across * down * depth).into_par_iter().with_min_len(8).for_each(|number| {
            let (x, y) = (number % across * columns, number / across % down * rows);
            let (xs, ys) = (x..width.min(x + columns), y..height.min(y + rows));
            // The third axis of this box goes across the volumes.
            let in_plane = |Place(address, [x, y, z]), step| {
                Place(
                    address.wrapping_add_signed(z * (number / across / down) as isize),
                    [x, y, step],
                )
            };
            let (array, dense) = (in_plane(array, step), in_plane(dense, pitch as isize));
            // A tight loop over the cache lines of the box waits for many of them at once.
            // SAFETY: the voxels lie in the box.
            let touch = |place: Place, at| _ = unsafe { place.at(at).read_volatile() };
            for y in ys.clone() {
                for volume in (0..count).step_by(per_line).chain([count - 1]) {
                    xs.clone().for_each(|x| touch(array, [x, y, volume]));
                }
                for x in xs.clone().step_by(per_line) {
                    (0..count).for_each(|volume| touch(dense, [x, y, volume]));
                }
            }
            let (from, to) = if to_array { (dense, array) } else { (array, dense) };
            // SAFETY: both places hold the box, and the caller vouches for the rest.
            unsafe { copy_box(from, to, [xs, ys, 0..count]) }
        });
    }

    /// Returns the bytes of a volume if it is contiguous.
    pub fn volume(&self, volume: usize) -> Option<&[u8]> {
        // SAFETY: the bytes lie in the array, which lives as long as `self`.
        self.span(volume).map(|span| unsafe { &*span })
    }

    pub fn volume_mut(&mut self, volume: usize) -> Option<&mut [u8]> {
        // SAFETY: as in `volume`. The array is writable, and shares no memory with an input.
        self.span(volume).filter(|_| !self.is_read_only).map(|span| unsafe { &mut *span })
    }

    fn span(&self, volume: usize) -> Option<*mut [u8]> {
        let (region, bytes) = self.whole();
        let (place, extent) = self.place(volume, &region);
        let dense = self.dense(place.at([0; 3]), bytes, extent);
        let is_dense = (0..3).all(|axis| extent[axis] == 1 || place.1[axis] == dense.1[axis]);
        is_dense.then(|| std::ptr::slice_from_raw_parts_mut(place.at([0; 3]), bytes))
    }

    fn place(&self, mut volume: usize, region: &Region) -> (Place, [usize; 3]) {
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let mut offset = 0;
        let steps = region.each_ref().map(|range| {
            let (&length, &stride) = axes.next().expect("there are three axes");
            assert!(range.end <= length, "the region lies in the array");
            offset += range.start as isize * stride;
            stride
        });
        for (length, stride) in axes {
            offset += (volume % length) as isize * stride;
            volume /= length;
        }
        assert_eq!(volume, 0, "the volume is in the array");
        let extent = region.each_ref().map(ExactSizeIterator::len);
        (Place(self.address.wrapping_add_signed(offset), steps), extent)
    }

    fn dense(&self, start: *const u8, bytes: usize, [x, y, z]: [usize; 3]) -> Place {
        let item = self.item_bytes;
        assert_eq!(bytes, item * x * y * z, "the buffer holds the region");
        Place(start.expose_provenance(), [item, item * x, item * x * y].map(|it| it as isize))
    }
}

/// # Safety
/// Both places must hold a box of `extent`, the second must be writable, and they must not overlap.
unsafe fn copy(from: Place, to: Place, extent: [usize; 3], item_bytes: usize) {
    const BYTES_PER_TASK: usize = 256 << 10;
    let [width, height, depth] = extent;
    if [from, to].iter().all(|place| place.1[0] == item_bytes as isize) {
        let bytes = width * item_bytes;
        // Rows that follow one another are copied together, as long copies are faster.
        let are_joined = [from, to].iter().all(|place| place.1[1] == bytes as isize);
        let rows = if are_joined { BYTES_PER_TASK.div_ceil(bytes).min(height) } else { 1 };
        let runs = height.div_ceil(rows);
        let tasks = (0..runs * depth).into_par_iter();
        return tasks.with_min_len(BYTES_PER_TASK.div_ceil(rows * bytes)).for_each(|run| {
            let start = [0, run % runs * rows, run / runs];
            let length = rows.min(height - start[1]) * bytes;
            // SAFETY: the rows are contiguous, and lie in the box.
            unsafe { copy_nonoverlapping(from.at(start), to.at(start), length) }
        });
    }
    // Small cubes use each cache line whole, whichever axis is contiguous.
    const SIDE: usize = 16;
    let ([columns, rows, layers], copy_box) =
        (extent.map(|it| it.div_ceil(SIDE)), box_copier(item_bytes));
    (0..columns * rows * layers).into_par_iter().with_min_len(SIDE).for_each(|cube| {
        let corner = [cube % columns, cube / columns % rows, cube / columns / rows];
        let span = |axis: usize| corner[axis] * SIDE..extent[axis].min((corner[axis] + 1) * SIDE);
        // SAFETY: the cube lies in the box, and the caller vouches for the places.
        unsafe { copy_box(from, to, [0, 1, 2].map(span)) }
    });
}

fn box_copier(item_bytes: usize) -> unsafe fn(Place, Place, Region) {
    match item_bytes {
        1 => copy_box::<1>,
        2 => copy_box::<2>,
        4 => copy_box::<4>,
        8 => copy_box::<8>,
        _ => unreachable!("no sample has {item_bytes} bytes"),
    }
}

/// Copies a box voxel by voxel.
///
/// # Safety
/// As for `copy`, with voxels of `BYTES`.
unsafe fn copy_box<const BYTES: usize>(from: Place, to: Place, [xs, ys, zs]: Region) {
    for z in zs {
        for y in ys.clone() {
            let (mut source, mut target) = (from.at([xs.start, y, z]), to.at([xs.start, y, z]));
            for _ in xs.clone() {
                // SAFETY: the voxel lies in the box.
                unsafe { copy_nonoverlapping(source, target, BYTES) };
                (source, target) =
                    (source.wrapping_offset(from.1[0]), target.wrapping_offset(to.1[0]));
            }
        }
    }
}
