//! Makes a box of one level from the level before, as `bin` does, and finds the range of a box.

use bytemuck::{Pod, pod_read_unaligned};

use crate::volume::{Extent, SampleType, X, Y, Z, voxel_count};

trait Voxel: Pod + PartialOrd {
    /// Integers are rounded, halves away from zero. NaN is left out.
    fn mean(block: [Self; 8]) -> Self;

    fn to_f64(self) -> f64;

    fn is_finite(self) -> bool {
        true
    }
}

macro_rules! integers {
    ($($type:ty: $sum:ty),+) => {$(
        impl Voxel for $type {
            fn mean(block: [Self; 8]) -> Self {
                let sum: $sum = block.into_iter().map(<$sum>::from).sum();
                ((sum + 4 - <$sum>::from(sum < 0)) >> 3) as Self
            }

            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )+};
}

macro_rules! floats {
    ($($type:ty),+) => {$(
        impl Voxel for $type {
            fn mean(block: [Self; 8]) -> Self {
                let valid = block.into_iter().filter(|it| !it.is_nan());
                // Eighths cannot overflow.
                let (sum, count) = valid.fold((0.0, 0.0), |(sum, count), it| (sum + it.to_f64() / 8.0, count + 0.125));
                if count > 0.0 { (sum / count) as Self } else { Self::NAN }
            }

            fn to_f64(self) -> f64 {
                self.into()
            }

            fn is_finite(self) -> bool {
                self.is_finite()
            }
        }
    )+};
}

integers!(u8: i16, i8: i16, u16: i32, i16: i32, u32: i64, i32: i64, u64: i128, i64: i128);
floats!(f32, f64);

macro_rules! for_type {
    ($sample:expr, $function:ident($($argument:expr),+)) => {
        match $sample {
            SampleType::U8 => $function::<u8>($($argument),+),
            SampleType::I8 => $function::<i8>($($argument),+),
            SampleType::U16 => $function::<u16>($($argument),+),
            SampleType::I16 => $function::<i16>($($argument),+),
            SampleType::U32 => $function::<u32>($($argument),+),
            SampleType::I32 => $function::<i32>($($argument),+),
            SampleType::U64 => $function::<u64>($($argument),+),
            SampleType::I64 => $function::<i64>($($argument),+),
            SampleType::F32 => $function::<f32>($($argument),+),
            SampleType::F64 => $function::<f64>($($argument),+),
        }
    };
}

/// A voxel for each whole block of `factor`, which is 1 or 2 along each axis. It is their mean or,
/// for a mask or labels, the most frequent of them.
pub fn halve(voxels: &[u8], sample: SampleType, shapes: [Extent; 2], takes_mode: bool) -> Vec<u8> {
    fn typed<T: Voxel>(voxels: &[u8], shapes: [Extent; 2], takes_mode: bool) -> Vec<u8> {
        if takes_mode {
            reduce(voxels, shapes, most_frequent::<T>)
        } else {
            reduce(voxels, shapes, T::mean)
        }
    }
    for_type!(sample, typed(voxels, shapes, takes_mode))
}

/// The first among equally frequent ones.
fn most_frequent<T: Voxel>(block: [T; 8]) -> T {
    let count = |value: &T| block.iter().filter(|it| *it == value).count();
    block.into_iter().rev().max_by_key(count).unwrap_or(block[0])
}

/// Along an axis that is not halved, each voxel counts twice.
fn reduce<T: Voxel>(
    voxels: &[u8],
    [extent, factor]: [Extent; 2],
    of_block: impl Fn([T; 8]) -> T,
) -> Vec<u8> {
    let (width, size) = (size_of::<T>(), [X, Y, Z].map(|axis| extent[axis] / factor[axis]));
    let mut halved = vec![0; voxel_count(size) * width];
    for (number, to) in halved.chunks_exact_mut(size[X].max(1) * width).enumerate() {
        let (y, z) = (number % size[Y] * factor[Y], number / size[Y] * factor[Z]);
        let [a, b, c, d] = [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(down, deeper)| {
            let row = (z + deeper * (factor[Z] - 1)) * extent[Y] + y + down * (factor[Y] - 1);
            &voxels[row * extent[X] * width..][..extent[X] * width]
        });
        if factor[X] == 1 {
            for (at, to) in to.chunks_exact_mut(width).enumerate() {
                let block = [a, a, b, b, c, c, d, d]
                    .map(|row| pod_read_unaligned(&row[at * width..][..width]));
                to.copy_from_slice(bytemuck::bytes_of(&of_block(block)));
            }
            continue;
        }
        let [a, b, c, d] =
            [a, b, c, d].map(|row| row.chunks_exact(2 * width).map(pod_read_unaligned::<[T; 2]>));
        for ((to, (a, b)), (c, d)) in to.chunks_exact_mut(width).zip(a.zip(b)).zip(c.zip(d)) {
            let block = [a[0], a[1], b[0], b[1], c[0], c[1], d[0], d[1]];
            to.copy_from_slice(bytemuck::bytes_of(&of_block(block)));
        }
    }
    halved
}

/// The least and the greatest finite voxel.
pub fn range_of(voxels: &[u8], sample: SampleType) -> Option<[f64; 2]> {
    fn typed<T: Voxel>(voxels: &[u8]) -> Option<[f64; 2]> {
        let mut finite = voxels
            .chunks_exact(size_of::<T>())
            .map(pod_read_unaligned::<T>)
            .filter(|it| it.is_finite());
        let first = finite.next()?;
        let widen = |[low, high]: [T; 2], it| {
            [if it < low { it } else { low }, if it > high { it } else { high }]
        };
        // Adding 0 turns -0 into 0, so the result does not depend on which came first.
        Some(finite.fold([first; 2], widen).map(|it| it.to_f64() + 0.0))
    }
    for_type!(sample, typed(voxels))
}
