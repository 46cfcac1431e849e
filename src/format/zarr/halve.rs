//! Makes a box of one level of a pyramid from the level before.
//!
//! The `bin` filter does the same for any block, but it needs a back end, which a format cannot
//! call.

use bytemuck::{Pod, pod_read_unaligned};

use crate::volume::{Extent, SampleType, Values, X, Y, Z, voxel_count, with_type};

trait Voxel: Pod + PartialOrd {
    /// Integers are rounded, halves away from zero. NaN is left out.
    fn mean(block: [Self; 8]) -> Self;
}

macro_rules! integers {
    ($($type:ty: $sum:ty),+) => {$(
        impl Voxel for $type {
            fn mean(block: [Self; 8]) -> Self {
                let sum: $sum = block.into_iter().map(<$sum>::from).sum();
                ((sum + 4 - <$sum>::from(sum < 0)) >> 3) as Self
            }
        }
    )+};
}

macro_rules! floats {
    ($($type:ty),+) => {$(
        impl Voxel for $type {
            fn mean(block: [Self; 8]) -> Self {
                let valid = block.into_iter().filter(|it| !it.is_nan());
                // A sum of eighths cannot overflow.
                let (sum, share) = valid.fold((0.0, 0.0), |(sum, share), it| {
                    (sum + f64::from(it) / 8.0, share + 0.125)
                });
                if share > 0.0 { (sum / share) as Self } else { Self::NAN }
            }
        }
    )+};
}

integers!(u8: i16, i8: i16, u16: i32, i16: i32, u32: i64, i32: i64, u64: i128, i64: i128);
floats!(f32, f64);

/// Returns a voxel for each whole block of `factor`, which is 1 or 2 along each axis. That voxel is
/// the mean of the block or, for a mask or labels, its most frequent value.
pub fn halve(
    voxels: &[u8],
    sample: SampleType,
    extent: Extent,
    factor: Extent,
    values: Values,
) -> Vec<u8> {
    with_type!(sample, T => match values {
        Values::Intensity => reduce(voxels, extent, factor, T::mean),
        _ => reduce(voxels, extent, factor, most_frequent::<T>),
    })
}

/// A tie goes to the block's first voxel if that is among the winners, and else to the least of
/// them, as in `bin`. NaN equals nothing, so it wins only in a block of nothing else.
fn most_frequent<T: Voxel>(block: [T; 8]) -> T {
    let count = |value: T| block.iter().filter(|it| **it == value).count();
    let (mut winner, mut most) = (block[0], count(block[0]));
    for value in block {
        let votes = count(value);
        if votes > most || votes == most && winner != block[0] && value < winner {
            (winner, most) = (value, votes);
        }
    }
    winner
}

/// Applies `of_block` to each block. A block always has 8 voxels: along an axis that is not halved,
/// each voxel is given twice.
fn reduce<T: Voxel>(
    voxels: &[u8],
    extent: Extent,
    factor: Extent,
    of_block: impl Fn([T; 8]) -> T,
) -> Vec<u8> {
    let (width, size) = (size_of::<T>(), [X, Y, Z].map(|axis| extent[axis] / factor[axis]));
    let mut halved = vec![0; voxel_count(size) * width];
    for (number, to) in halved.chunks_exact_mut(size[X].max(1) * width).enumerate() {
        let (y, z) = (number % size[Y] * factor[Y], number / size[Y] * factor[Z]);
        let rows = [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(down, deeper)| {
            let row = (z + deeper * (factor[Z] - 1)) * extent[Y] + y + down * (factor[Y] - 1);
            &voxels[row * extent[X] * width..][..extent[X] * width]
        });
        if factor[X] == 1 {
            for (at, to) in to.chunks_exact_mut(width).enumerate() {
                let block = std::array::from_fn(|it| {
                    pod_read_unaligned(&rows[it / 2][at * width..][..width])
                });
                to.copy_from_slice(bytemuck::bytes_of(&of_block(block)));
            }
            continue;
        }
        let [top, bottom, next_top, next_bottom] =
            rows.map(|row| row.chunks_exact(2 * width).map(pod_read_unaligned::<[T; 2]>));
        let blocks = top.zip(bottom).zip(next_top.zip(next_bottom));
        for (to, (near, far)) in to.chunks_exact_mut(width).zip(blocks) {
            let pairs = [near.0, near.1, far.0, far.1];
            let block = std::array::from_fn(|it| pairs[it / 2][it % 2]);
            to.copy_from_slice(bytemuck::bytes_of(&of_block(block)));
        }
    }
    halved
}
