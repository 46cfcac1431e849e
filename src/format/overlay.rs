//! Where two files lie in a world that they share.

use super::{Format, Header, tiff};
use crate::volume::{Affine, Spacing, Z};

/// Returns the placement of each file, if the two can be compared.
pub fn common_world(first: &Header, second: &Header) -> Option<(Affine, Affine)> {
    let oriented = first.affine().zip(second.affine());
    let both = oriented.or_else(|| upright(first, second).zip(upright(second, first)));
    both.filter(|(a, b)| oriented.is_some() || a.unit.is_some() == b.unit.is_some())
}

/// Places a file that does not state the direction of its axes, for a comparison with `other`.
fn upright(header: &Header, other: &Header) -> Option<Affine> {
    let Spacing { steps, unit } = header.spacing;
    let length = |axis: usize| steps[axis].or((header.extent()[axis] == 1).then_some(1.0));
    let mut steps = [[length(0)?, 0.0, 0.0], [0.0, length(1)?, 0.0], [0.0, 0.0, length(2)?]];
    let origin = match [header, other].map(tiff::stage_position) {
        // No conversion keeps the positions of the stage, so only OME-TIFFs have them in common.
        [Some(own), Some(others)] => {
            let is_stated = |axis: usize| own.first[axis].and(others.first[axis]).is_some();
            if !(0..3).any(is_stated) {
                return None;
            }
            if is_stated(Z) && own.descends.or(others.descends) == Some(true) {
                steps[Z][Z] *= -1.0;
            }
            let nanometres = unit?.nanometres();
            // Along an axis with no position, the files share their first corner.
            [0, 1, 2].map(|axis| match own.first[axis].filter(|_| is_stated(axis)) {
                Some(position) => position / nanometres,
                None => steps[axis][axis] / 2.0,
            })
        }
        [Some(_), None] => return None,
        // Writers leave out an origin of 0.
        [None, _] => header.origin().or_else(|| {
            let is_at_zero = [Format::Zarr, other.format()].contains(&header.format());
            other.origin().and(is_at_zero.then_some([0.0; 3]))
        })?,
    };
    Some(Affine { steps, origin, unit })
}
