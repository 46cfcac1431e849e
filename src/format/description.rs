//! What users are told of a header.

use serde::Serialize;

use super::{
    Format,
    header::{Header, Position, axes},
};
use crate::{
    message::{JobOption, Message, message},
    text::rounded,
    volume::{LengthUnit, SampleType, Scale, Values},
};

/// What `info` shows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Description {
    pub format: Format,
    /// Such as `ImageJ`, `OME, BigTIFF` or `NIfTI-2`.
    pub flavour: String,
    pub compression: String,
    /// One letter for each axis, slowest first: t, z, c, y, x, s (colour sample) or q (other).
    pub axes: String,
    /// The size along each of `axes`.
    pub shape: Vec<usize>,
    #[serde(rename = "type")]
    pub sample: SampleType,
    pub values: Values,
    /// Along x, y and z.
    pub spacing: [Option<f64>; 3],
    pub unit: Option<LengthUnit>,
    /// The centre of the first voxel, in `unit`: in RAS coordinates if there is a `direction`, and
    /// else along x, y and z.
    pub origin: Option<[f64; 3]>,
    /// A matrix whose columns are the unit vectors of x, y and z, in RAS coordinates.
    pub direction: Option<[[f64; 3]; 3]>,
    /// The seconds between time points.
    pub time_step: Option<f64>,
    pub scale: Option<Scale>,
    /// How many volumes are filtered, each on its own.
    pub volumes: usize,
    /// How many series the file holds.
    pub series: usize,
}

impl Header {
    pub fn describe(&self) -> Description {
        let axes = axes::significant(&self.axes);
        Description {
            format: self.format(),
            flavour: self.flavour.clone(),
            compression: self.compression.clone(),
            axes: axes::letters(&axes),
            shape: axes.iter().map(|dimension| dimension.size).collect(),
            sample: self.sample,
            values: self.values,
            spacing: self.spacing.steps,
            unit: self.spacing.unit,
            origin: match self.position {
                Position::Unknown => None,
                Position::Origin(origin) => Some(origin),
                Position::Oriented(affine) => Some(affine.origin),
            },
            direction: self.affine().map(|affine| affine.direction()),
            time_step: self.seconds_per_frame.filter(|_| self.size(axes::Axis::Time) > 1),
            scale: self.scale,
            volumes: self.volumes(),
            series: self.series_count,
        }
    }

    /// Regroups the planes of a source that is not a file, such as an array.
    pub(crate) fn regroup(&mut self, order: &axes::AxisOrder) -> Result<(), Message> {
        self.axes = order.regroup(&self.axes)?;
        Ok(())
    }

    /// If the orientation has other steps than the spacing, returns the advice on how to settle
    /// that.
    pub(crate) fn doubt_about_spacing(&self) -> Option<Message> {
        const TOLERANCE: f64 = 0.01;
        let affine = self.affine()?;
        let (placed, unit) = (affine.spacing(), self.spacing.unit?.symbol());
        let stated = [0, 1, 2].map(|axis| self.spacing.steps[axis].unwrap_or(placed[axis]));
        let differs = |axis: usize| {
            let is_off = |step: f64| (stated[axis] / step - 1.0).abs() > TOLERANCE;
            self.extent()[axis] > 1 && is_off(placed[axis]) && is_off(affine.plane_distance(axis))
        };
        (0..3).any(differs).then(|| {
            let [stated, placed] =
                [stated, placed].map(|steps| steps.map(|it| rounded(it, 6)).join(",") + unit);
            message!(
                "its pixdim says {stated}, but its sform says {placed}; give the right one, as ",
                JobOption::VoxelSize.set_to(&placed),
                " or ",
                JobOption::VoxelSize.set_to(&stated)
            )
        })
    }
}
