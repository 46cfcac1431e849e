//! Some of the channels and time points of an array, and the axes that are left with them.
//!
//! Colour samples count as channels, as in OME: sample `s` of channel `c` is `c * samples + s`.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{
    Header, WHITE,
    axes::{self, Axis, Dimension},
};

/// A choice of channels and time points. `None` stands for all of them, in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subset {
    pub channels: Option<Vec<usize>>,
    pub times: Option<Range<usize>>,
}

/// Returns the index of a volume along an axis that is not spatial.
fn index_along(axes: &[Dimension], axis: Axis, volume: usize) -> usize {
    let faster = axes.iter().rev().take_while(|found| found.axis != axis);
    let stride: usize = faster.filter(|it| it.axis.spatial().is_none()).map(|it| it.size).product();
    volume / stride % axes::size_of(axes, axis)
}

fn channel_of(axes: &[Dimension], volume: usize) -> usize {
    index_along(axes, Axis::Channel, volume) * axes::size_of(axes, Axis::Sample)
        + index_along(axes, Axis::Sample, volume)
}

impl Header {
    /// Counts the channels. Each colour sample counts as one.
    pub(crate) fn channels(&self) -> usize {
        self.size(Axis::Channel) * self.size(Axis::Sample)
    }

    pub fn channel_of(&self, volume: usize) -> usize {
        channel_of(&self.axes, volume)
    }

    /// The colour of each channel, if pixels are RGB. Alpha is white.
    pub(in crate::format) fn colours_of_samples(&self) -> Vec<[u8; 3]> {
        let (colours, samples) =
            ([[255, 0, 0], [0, 255, 0], [0, 0, 255], WHITE], self.size(Axis::Sample));
        (0..self.channels()).map(|channel| colours[(channel % samples).min(3)]).collect()
    }

    pub(in crate::format) fn index_along(&self, axis: Axis, volume: usize) -> usize {
        index_along(&self.axes, axis, volume)
    }

    /// Returns the volume that has this channel, and `other` as its index along each other axis.
    /// An axis with one element serves every index.
    fn volume_at(&self, channel: usize, other: impl Fn(Axis) -> usize) -> usize {
        let index = |axis| match axis {
            Axis::Channel => channel / self.size(Axis::Sample),
            Axis::Sample => channel,
            _ => other(axis),
        };
        self.volume_axes().fold(0, |volume, it| volume * it.size + index(it.axis) % it.size)
    }

    pub(crate) fn time_points(&self) -> usize {
        self.size(Axis::Time)
    }

    /// Returns the volume of this file that goes with each volume of `input`. This file must have
    /// one volume in all, one for each channel of `input`, or one for each volume of `input`.
    pub(crate) fn volumes_for(&self, input: &Self) -> Option<Vec<usize>> {
        let is_channel = |axis| matches!(axis, Axis::Channel | Axis::Sample);
        let is_alike = self.volumes() == input.volumes()
            && self.volume_axes().all(|it| is_channel(it.axis) || it.size == input.size(it.axis));
        let has_channels =
            self.channels() == input.channels() && (self.volumes() == self.channels() || is_alike);
        let volume_for =
            |volume| self.volume_at(input.channel_of(volume), |it| input.index_along(it, volume));
        (self.volumes() == 1 || has_channels)
            .then(|| (0..input.volumes()).map(volume_for).collect())
    }
}

impl Subset {
    pub fn is_all(&self) -> bool {
        *self == Self::default()
    }

    /// Counts the colour samples in a pixel of the output. A pixel may stay whole, or keep its
    /// first three samples. Any other choice makes a channel of each sample.
    fn samples(&self, input: &Header) -> usize {
        let samples = input.size(Axis::Sample);
        let Some(channels) = &self.channels else { return samples };
        let makes_pixels = |&count: &usize| {
            let is_pixel = |pixel: &[usize]| {
                let first = pixel[0] / samples * samples;
                pixel.iter().copied().eq(first..first + count)
            };
            count <= samples && channels.chunks(count).all(is_pixel)
        };
        [samples, 3].into_iter().find(makes_pixels).unwrap_or(1)
    }

    /// Whether colour samples become channels.
    pub fn splits_pixels(&self, input: &Header) -> bool {
        input.size(Axis::Sample) > 1 && self.samples(input) == 1
    }

    /// Returns the output's axes, in the input's order. Samples that are split become the axis of
    /// channels, unless the input has such an axis already.
    pub(in crate::format) fn axes(&self, input: &Header) -> Vec<Dimension> {
        let samples = self.samples(input);
        let channels = self.channels.as_ref().map_or(input.channels(), Vec::len) / samples;
        let renames =
            self.splits_pixels(input) && input.axes.iter().all(|it| it.axis != Axis::Channel);
        let resize = |old: &Dimension| match (old.axis, &self.times) {
            (Axis::Time, Some(times)) => Dimension::new(Axis::Time, times.len()),
            (Axis::Sample, _) if !renames => Dimension::new(Axis::Sample, samples),
            (Axis::Channel | Axis::Sample, _) => Dimension::new(Axis::Channel, channels),
            _ => *old,
        };
        input.axes.iter().map(resize).collect()
    }

    /// How many volumes are left.
    pub fn count(&self, input: &Header) -> usize {
        Header::new(input.sample, self.axes(input)).volumes()
    }

    /// Returns, for each volume of the output, the volume of the input that it comes from.
    pub fn volumes(&self, input: &Header) -> Vec<usize> {
        if self.is_all() {
            return (0..input.volumes()).collect();
        }
        let output = self.axes(input);
        let of_input = |volume| {
            let place = channel_of(&output, volume);
            let channel = self.channels.as_ref().map_or(place, |channels| channels[place]);
            input.volume_at(channel, |it| {
                self.input_index(input, it, index_along(&output, it, volume))
            })
        };
        (0..self.count(input)).map(of_input).collect()
    }

    /// Whether the axis loses elements, or has them in another order.
    pub(in crate::format) fn alters(&self, axis: Axis) -> bool {
        match axis {
            Axis::Time => self.times.is_some(),
            Axis::Channel | Axis::Sample => self.channels.is_some(),
            _ => false,
        }
    }

    /// Converts an index of the output to an index of the input. Only time and channels differ.
    pub(in crate::format) fn input_index(&self, input: &Header, axis: Axis, index: usize) -> usize {
        match (axis, &self.channels, &self.times) {
            (Axis::Time, _, Some(times)) => times.start + index,
            (Axis::Channel, Some(channels), _) => {
                channels[index * self.samples(input)] / input.size(Axis::Sample)
            }
            _ => index,
        }
    }
}
