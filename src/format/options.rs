//! What an output changes of its input, and how it treats what is there.

use std::ops::Range;

use super::{axes::Axis, header::Header};
use crate::volume::{SampleType, Scale, Spacing};

#[derive(Clone, Debug)]
pub struct WriteOptions {
    pub sample: SampleType,
    /// Must be `None` unless the destination holds a scale.
    pub scale: Option<Scale>,
    /// The planes of the input that the sink will be given, of each volume.
    pub planes: Range<usize>,
    /// Replaces the input's spacing.
    pub spacing: Option<Spacing>,
    /// Replaces an existing output.
    pub force: bool,
    /// Other shards write the other slices of the same folder.
    pub share: Option<Share>,
}

#[derive(Clone, Debug)]
pub struct Share {
    /// The planes that all shards write.
    pub all_planes: Range<usize>,
    /// A run that was killed while it named its slices has left some. They stay if they are right.
    pub resumes: bool,
}

impl WriteOptions {
    /// An output with all of the input's planes, in its type and scale.
    pub fn like(input: &Header) -> Self {
        Self {
            sample: input.sample,
            scale: input.scale,
            planes: 0..input.size(Axis::Z),
            spacing: None,
            force: false,
            share: None,
        }
    }
}
