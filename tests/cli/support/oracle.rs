//! Padding and sorting, written apart from the product.

use super::Volume;

/// Walks back and forth until the position is inside.
fn source(border: &str, mut position: isize, length: isize) -> Option<usize> {
    while !(0..length).contains(&position) {
        let below = position < 0;
        position = match border {
            "constant" | "shrink" => return None,
            "reflect" if below => -1 - position,
            "reflect" => 2 * length - 1 - position,
            "mirror" if length == 1 => 0,
            "mirror" if below => -position,
            "mirror" => 2 * length - 2 - position,
            "nearest" => position.clamp(0, length - 1),
            "wrap" => position.rem_euclid(length),
            other => panic!("{other} is no border"),
        };
    }
    Some(position as usize)
}

/// The value at any position. The constant is 0, and past a shrinking border it is NaN.
pub fn padded(volume: &Volume, border: &str, at: [isize; 3]) -> f64 {
    let [nx, ny, _] = volume.extent;
    match [0, 1, 2].map(|axis| source(border, at[axis], volume.extent[axis] as isize)) {
        [Some(x), Some(y), Some(z)] => volume.values[(z * ny + y) * nx + x],
        _ if border == "constant" => 0.0,
        _ => f64::NAN,
    }
}

/// The valid values of a cube of `width` around each of `voxels`, sorted. The constant is 0.
pub fn sorted_windows<'a>(
    volume: &'a Volume,
    width: usize,
    border: &'a str,
    voxels: impl Iterator<Item = usize> + 'a,
) -> impl Iterator<Item = Vec<f64>> + 'a {
    let [nx, ny, nz] = volume.extent;
    voxels.map(move |voxel| {
        let along = |centre: usize, length: usize| -> Vec<_> {
            let first = centre as isize - (width / 2) as isize;
            (first..first + width as isize).map(|it| source(border, it, length as isize)).collect()
        };
        let (xs, ys) = (along(voxel % nx, nx), along(voxel / nx % ny, ny));
        let mut window = Vec::new();
        for z in along(voxel / (nx * ny), nz) {
            for (y, x) in ys.iter().flat_map(|y| xs.iter().map(move |x| (*y, *x))) {
                match (x, y, z) {
                    (Some(x), Some(y), Some(z)) => {
                        window.push(volume.values[(z * ny + y) * nx + x])
                    }
                    _ => window.extend((border == "constant").then_some(0.0)),
                }
            }
        }
        window.retain(|value| !value.is_nan());
        window.sort_unstable_by(f64::total_cmp);
        window
    })
}
