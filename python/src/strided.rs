//! Copies boxes from and to NumPy arrays of any strides and alignment.

use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};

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
    item_bytes: usize,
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
    let by_voxel = match item_bytes {
        1 => copy_voxels::<1>,
        2 => copy_voxels::<2>,
        4 => copy_voxels::<4>,
        8 => copy_voxels::<8>,
        _ => unreachable!("no sample has {item_bytes} bytes"),
    };
    // SAFETY: the caller vouches for the places, and the size is that of their voxels.
    unsafe { by_voxel(from, to, extent) }
}

/// Goes through small cubes, so that cache lines are used whole whichever axis is contiguous.
///
/// # Safety
/// As for `copy`, with voxels of `BYTES`.
unsafe fn copy_voxels<const BYTES: usize>(from: Place, to: Place, extent: [usize; 3]) {
    const SIDE: usize = 16;
    let [columns, rows, layers] = extent.map(|length| length.div_ceil(SIDE));
    (0..columns * rows * layers).into_par_iter().with_min_len(SIDE).for_each(|cube| {
        let corner = [cube % columns, cube / columns % rows, cube / columns / rows];
        let span = |axis: usize| corner[axis] * SIDE..extent[axis].min((corner[axis] + 1) * SIDE);
        for z in span(2) {
            for y in span(1) {
                for x in span(0) {
                    // SAFETY: the voxel lies in the box.
                    unsafe { copy_nonoverlapping(from.at([x, y, z]), to.at([x, y, z]), BYTES) }
                }
            }
        }
    });
}
