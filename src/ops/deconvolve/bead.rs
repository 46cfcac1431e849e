//! Finds the background and the peak in the image of a bead.

use super::{
    psf::{Voxels, combined},
    *,
};
use crate::volume::{X, Y, Z};

/// Subtracts the camera's offset, and returns it. No voxel is negative afterwards.
pub fn remove_background(psf: &mut Voxels, given: Option<f64>) -> Result<f64> {
    let (offset, noise) = match given.map(|offset| (offset, 0.0)).or_else(|| background(psf)) {
        Some((offset, _)) if !offset.is_finite() => {
            return Err(usage!(parameter("psf-offset"), " must be finite, not {offset}"));
        }
        Some(found) => found,
        // Computing or resampling a PSF may leave traces below 0.
        None if psf.fold(0.0, |sum, it| sum - it.min(0.0)) <= 1e-4 * psf.sum() => (0.0, 0.0),
        None => return Err(usage!("the PSF is negative in places, but light never is")),
    };
    *psf -= offset;
    // The positive half of the noise would outweigh the bead, and a threshold would erase the faint
    // cones of a widefield PSF. So faint voxels are averaged over 5x5x5.
    let mut faint = psf.mapv(|it| it.min(3.0 * noise));
    for axis in [X, Y, Z].into_iter().filter(|_| noise > 0.0) {
        let last = psf.shape()[Z - axis] - 1;
        let taps =
            |at: usize| (at..at + 5).map(|it| (it.saturating_sub(2).min(last), 0.2)).collect();
        faint = combined(&faint, axis, (0..=last).map(taps));
    }
    psf.zip_mut_with(&faint, |it, faint| {
        *it = if *it > 3.0 * noise { *it } else { faint.max(0.0) }
    });
    match psf.sum() > 0.0 {
        true => Ok(offset),
        false => Err(usage!("the PSF is empty: no voxel lies above {offset}")),
    }
}

/// Returns the level and the noise of the background, if there is one. It is judged by the edges of
/// the box around the non-zero voxels, where the bead gives the least light.
fn background(psf: &Voxels) -> Option<(f64, f64)> {
    let (mut first, mut last) = ([usize::MAX; 3], [0; 3]);
    for ((z, y, x), _) in psf.indexed_iter().filter(|it| *it.1 != 0.0) {
        for (axis, at) in [z, y, x].into_iter().enumerate() {
            (first[axis], last[axis]) = (first[axis].min(at), last[axis].max(at));
        }
    }
    // A small kernel or a single row has no room for a background.
    if (0..3).filter(|&axis| last[axis].saturating_sub(first[axis]) >= 6).count() < 2 {
        return None;
    }
    // Each voxel of an edge comes with the opposite one. In a computed PSF the two are equal.
    let mut edges = Vec::new();
    for ((z, y, x), &value) in psf.indexed_iter() {
        let at = [z, y, x];
        let is_inside = (0..3).all(|it| (first[it]..=last[it]).contains(&at[it]));
        if is_inside && (0..3).filter(|&it| at[it] == first[it] || at[it] == last[it]).count() >= 2
        {
            edges.push([value, psf[[0, 1, 2].map(|it| first[it] + last[it] - at[it])]]);
        }
    }
    edges.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
    let mean = |of: &dyn Fn([f64; 2]) -> f64| {
        edges.iter().copied().map(of).sum::<f64>() / edges.len() as f64
    };
    let (median, quartile) = (edges.get(edges.len() / 2)?[0], edges[edges.len() / 4][0]);
    let spread = mean(&|[value, _]| (value - median).abs());
    let noise = mean(&|[value, opposite]| (value - opposite).powi(2) / 2.0).sqrt();

    // For pure noise the spread is 0.8 times the standard deviation. Light adds to it.
    let is_noise = noise > spread;
    let are_counts = psf.iter().all(|it| it.fract() == 0.0);
    // The slowly falling tail of a computed PSF has a median of about ten spreads.
    let flatness = if is_noise {
        4.0
    } else if are_counts {
        12.0
    } else {
        25.0
    };
    let is_flat = median > flatness * spread;
    let level = if is_noise { mean(&|[value, _]| value) } else { quartile };
    let stands_out = psf.iter().any(|it| it - level > spread * if is_noise { 7.0 } else { 20.0 });
    let has_offset =
        (is_flat || is_noise && are_counts) && level * psf.len() as f64 > 0.01 * psf.sum();
    (stands_out && (has_offset || is_noise && quartile < 0.0)).then_some((level, noise))
}

/// Finds the peak, in voxels. It is the brightest voxel, except along an axis where the spot is
/// symmetric about a point between two voxels. A computed PSF whose middle voxel is the brightest
/// was centred by its maker.
pub fn peak_of(psf: &Voxels, is_measured: bool) -> Result<[f64; 3]> {
    let ((depth, height, width), peak) = (psf.dim(), psf.fold(0.0, |most, it| it.max(most)));
    let size = [width, height, depth];
    let above = |share: f64| {
        let bright = psf.indexed_iter().filter(move |it| *it.1 > share * peak);
        bright.map(move |((z, y, x), it)| ([x, y, z].map(|it| it as f64), it / peak - share))
    };
    let centroid = |share: f64| {
        let mean = |axis: usize| {
            above(share).map(|it| it.0[axis] * it.1).sum::<f64>()
                / above(share).map(|it| it.1).sum::<f64>()
        };
        [X, Y, Z].map(|axis| (mean(axis) * 1e3).round() / 1e3)
    };
    let [top, upper, lower] = [1.0 - 1e-6, 0.75, 0.2].map(centroid);
    let middle = size.map(|it| (it - 1) as f64 / 2.0);
    // In a skewed spot the centroid moves with the level. Interpolation blurs, which a quarter of a
    // voxel is not worth.
    let centre = [X, Y, Z].map(|axis| {
        let is_symmetric = (upper[axis] - lower[axis]).abs() < 0.1;
        let at =
            if is_symmetric && (is_measured || top != middle) { upper[axis] } else { top[axis] };
        if (at - at.round()).abs() <= 0.25 { at.round() } else { at }
    });

    let at =
        |place: [f64; 3]| psf[[Z, Y, X].map(|it| (place[it].round() as usize).min(size[it] - 1))];
    let is_on_face = |it: usize| size[it] > 2 && (centre[it] - middle[it]).abs() >= middle[it];
    let lies_apart =
        |place: [f64; 3]| at([X, Y, Z].map(|it| place[it].midpoint(centre[it]))) < peak / 2.0;
    if [X, Y, Z].into_iter().any(is_on_face)
        || at(centre) < peak / 2.0
        || above(0.75).any(|it| lies_apart(it.0))
    {
        return Err(usage!(
            "the PSF's brightest voxels form no single peak inside it; crop it around one bead, or \
             move the peak from the corner to the middle"
        ));
    }
    // Beside the brightest voxel of a bead, the light stands well above the mean of the image.
    let beside = |axis: usize| {
        [-1.0, 1.0]
            .map(|step| at([X, Y, Z].map(|it| top[it] + if it == axis { step } else { 0.0 })))
    };
    let neighbours =
        Vec::from_iter([X, Y, Z].into_iter().filter(|&it| size[it] > 1).flat_map(beside));
    let (near, mean) =
        (neighbours.iter().sum::<f64>() / neighbours.len() as f64, psf.sum() / psf.len() as f64);
    if top != middle && near - mean < 0.15 * (peak - mean) && peak < 0.2 * psf.sum() {
        let place = top.map(|it| rounded(it, 4)).join(",");
        return Err(usage!(
            "the PSF's brightest voxel, at {place}, stands alone and is no bead; if it is a hot \
             pixel, remove it with outliers"
        ));
    }
    Ok(centre)
}
