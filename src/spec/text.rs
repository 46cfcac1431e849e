//! Windows as people read them.

use crate::{
    graph::{
        stage::{Operation, Stage},
        weights,
    },
    text::{dimensions, rounded},
    volume::Extent,
};

/// The size in voxels of what a stage looks at.
pub(crate) fn window_size(stage: &Stage) -> Extent {
    match &stage.operation {
        Operation::Rank { footprint, .. }
        | Operation::Outliers { footprint, .. }
        | Operation::Mean { footprint } => footprint.size(),
        Operation::Gaussian { sigma, truncate } => {
            sigma.map(|sigma| weights::gaussian(sigma, *truncate).map_or(0, |row| row.len()))
        }
        Operation::Convolve { weights } => weights.size,
    }
}

/// That size, with the sigma or the number of voxels where it does not tell all.
pub(super) fn window(stage: &Stage) -> String {
    let size = dimensions(window_size(stage));
    match &stage.operation {
        Operation::Rank { footprint, .. }
        | Operation::Outliers { footprint, .. }
        | Operation::Mean { footprint }
            if !footprint.is_cuboid() =>
        {
            format!("{size} ({} voxels)", footprint.count())
        }
        Operation::Gaussian { sigma, .. } => {
            format!("{size} (sigma {})", sigma.map(|sigma| rounded(sigma, 4)).join(","))
        }
        _ => size,
    }
}
