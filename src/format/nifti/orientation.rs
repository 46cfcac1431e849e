//! The two ways in which a header places its voxels in the world.

use super::{Metadata, fields::*, read::named_unit};
use crate::{
    format::header::{Header, axes::Axis},
    volume::Affine,
};

impl Metadata {
    /// Returns the sform, or else the qform. Its steps are put in the order of the header's x, y
    /// and z, which the user may have assigned to other stored axes.
    pub fn affine(&self, header: &Header) -> Option<Affine> {
        let fields = &self.fields;
        let forms = [(SFORM_CODE, sform(fields)), (QFORM_CODE, qform(fields))];
        let (_, stored) = forms
            .into_iter()
            .find(|(code, form)| fields.has_transform(*code) && form.is_usable())?;
        if header.is_reshaped() {
            return Some(stored);
        }
        let step = |axis| {
            let column = header.axes.iter().rev().position(|found| found.axis == axis);
            // A flat image has no z among its axes.
            stored.steps.get(column.map_or(Some(2), |it| it.checked_sub(self.is_colour().into()))?)
        };
        Some(Affine { steps: [*step(Axis::X)?, *step(Axis::Y)?, *step(Axis::Z)?], ..stored })
    }
}

fn sform(fields: &Fields) -> Affine {
    let column = |column: usize| [0, 4, 8].map(|row| fields.get(SROW.at(row + column)));
    Affine { steps: [0, 1, 2].map(column), origin: column(3), unit: named_unit(fields) }
}

fn qform(fields: &Fields) -> Affine {
    let step = |column: usize| {
        let length = fields.get(PIXDIM.at(column + 1)).abs();
        qform_direction(fields, column).map(|part| part * length)
    };
    let origin = [0, 1, 2].map(|row| fields.get(QOFFSET.at(row)));
    Affine { steps: [0, 1, 2].map(step), origin, unit: named_unit(fields) }
}

/// Returns the unit vector along which the qform has a stored axis run.
pub fn qform_direction(fields: &Fields, column: usize) -> [f64; 3] {
    let [b, c, d] = [0, 1, 2].map(|index| fields.get(QUATERN.at(index)));
    // In a half turn `a` is 0, but rounding leaves a tiny square, which the root would magnify.
    let a =
        Some(1.0 - b * b - c * c - d * d).filter(|&square| square > 1e-7).map_or(0.0, f64::sqrt);
    let direction = [
        [a * a + b * b - c * c - d * d, 2.0 * (b * c + a * d), 2.0 * (b * d - a * c)],
        [2.0 * (b * c - a * d), a * a + c * c - b * b - d * d, 2.0 * (c * d + a * b)],
        [2.0 * (b * d + a * c), 2.0 * (c * d - a * b), a * a + d * d - b * b - c * c],
    ][column];
    let handedness = if column == 2 && fields.get(PIXDIM) < 0.0 { -1.0 } else { 1.0 };
    direction.map(|part| part * handedness)
}
