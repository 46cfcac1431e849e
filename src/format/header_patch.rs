//! What a job changes of its input's header.

use std::ops::Range;

use super::{axes::Axis, header::Header, options::WriteOptions};
use crate::volume::{X, Z};

/// The input's header beside the output's, so that a format can patch just what differs.
pub(super) struct HeaderPatch<'a> {
    pub input: &'a Header,
    /// Holds no carried metadata; that stays with the input.
    pub output: Header,
    pub planes: Range<usize>,
}

impl<'a> HeaderPatch<'a> {
    pub fn new(input: &'a Header, options: &WriteOptions) -> Self {
        let mut output = Header {
            scale: options.scale,
            spacing: options.spacing.unwrap_or(input.spacing),
            seconds_per_frame: input.seconds_per_frame,
            ..Header::new(input.format, options.sample, input.axes.clone())
        };
        for dimension in output.axes.iter_mut().filter(|dimension| dimension.axis == Axis::Z) {
            dimension.size = options.planes.len();
        }
        Self { input, output, planes: options.planes.clone() }
    }

    /// For the flat image of one z-plane of the input.
    pub fn to_slice(input: &'a Header, options: &WriteOptions, z: usize) -> Self {
        let mut patch = Self::new(input, &WriteOptions { planes: z..z + 1, ..options.clone() });
        patch.output.axes.retain(|dimension| dimension.axis != Axis::Z);
        patch
    }

    pub fn alters_spacing(&self) -> bool {
        self.output.spacing != self.input.spacing
    }

    pub fn alters_values(&self) -> bool {
        self.output.sample != self.input.sample || self.output.scale != self.input.scale
    }

    /// For a format in which a unit holds for z too, and a missing step means 1.
    pub fn note_on_implied_step(&self) -> Option<String> {
        let spacing = self.output.spacing;
        let is_implied =
            spacing.steps[X].is_some() && spacing.steps[Z].is_none() && self.planes.len() > 1;
        (is_implied && spacing.unit.is_some())
            .then(|| "the step along z is unknown, but will read as 1; give --voxel-size".into())
    }

    pub fn drops_planes(&self) -> bool {
        self.planes.len() != self.input.size(Axis::Z)
    }
}
