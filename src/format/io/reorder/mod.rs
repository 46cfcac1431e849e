//! Converts between the order in which a file stores its array and the order of the stream. The
//! stream goes volume by volume, and within a volume x is the fastest axis and z the slowest.

mod reoriented;
mod sink;
mod source;
mod transpose;

use std::ops::Range;

pub use reoriented::Reoriented;
pub use sink::ReorderedSink;
pub use source::ReorderedSource;

use super::runs::Runs;
use crate::volume::{Extent, Region, X, Y, Z};

/// A box of an array: its range along each axis of a [`Layout`].
type Ranges = [Range<usize>];

/// How an array is stored. Its axes are numbered as in the stream, fastest first: x, y, z, and then
/// those that count the volumes.
#[derive(Clone, Debug)]
pub struct Layout {
    sizes: Vec<usize>,
    /// The numbers of the axes as they are stored, fastest first.
    order: Vec<usize>,
    /// The bytes between neighbours along each axis.
    strides: Vec<u64>,
    sample_bytes: usize,
}

impl Layout {
    pub fn new(sizes: Vec<usize>, order: Vec<usize>, sample_bytes: usize) -> Self {
        let (mut strides, mut stride) = (vec![0; sizes.len()], sample_bytes as u64);
        for &axis in &order {
            strides[axis] = stride;
            stride *= sizes[axis] as u64;
        }
        Self { sizes, order, strides, sample_bytes }
    }

    /// Describes an array that is stored in the order of the stream.
    pub fn streamed(sizes: Vec<usize>, sample_bytes: usize) -> Self {
        let order = (0..sizes.len()).collect();
        Self::new(sizes, order, sample_bytes)
    }

    /// Returns where a region of a volume lies in the array.
    pub fn runs_of(&self, volume: usize, region: &Region) -> Runs {
        self.runs(&self.ranges(volume, region))
    }

    fn ranges(&self, mut volume: usize, region: &Region) -> Vec<Range<usize>> {
        let others = self.sizes[region.len()..].iter().map(|size| {
            let index = volume % size;
            volume /= size;
            index..index + 1
        });
        region.iter().cloned().chain(others).collect()
    }

    /// Returns where a box lies in the array, for a buffer that holds the box in the stored order.
    fn runs(&self, ranges: &Ranges) -> Runs {
        let start = ranges.iter().zip(&self.strides).map(|(range, step)| range.start as u64 * step);
        let axes = self.order.iter().map(|&axis| (ranges[axis].len(), self.strides[axis]));
        Runs::new(start.sum(), self.sample_bytes, axes)
    }

    fn last_byte(&self, ranges: &Ranges) -> u64 {
        let last = ranges.iter().map(|range| range.end.saturating_sub(1) as u64);
        let offset: u64 = last.zip(&self.strides).map(|(index, step)| index * step).sum();
        offset + self.sample_bytes as u64 - 1
    }

    /// Returns the layout of an array with these sizes and the same order of axes.
    fn resized(&self, sizes: Vec<usize>) -> Self {
        Self::new(sizes, self.order.clone(), self.sample_bytes)
    }

    fn as_streamed(&self) -> Self {
        Self::streamed(self.sizes.clone(), self.sample_bytes)
    }

    fn whole(&self) -> Vec<Range<usize>> {
        self.sizes.iter().map(|&size| 0..size).collect()
    }

    fn extent(&self) -> Extent {
        [X, Y, Z].map(|axis| self.sizes[axis])
    }

    fn bytes(&self) -> u64 {
        self.sizes.iter().fold(self.sample_bytes as u64, |bytes, &size| bytes * size as u64)
    }

    fn is_in_stream_order(&self) -> bool {
        self.order.iter().filter(|&&axis| self.sizes[axis] > 1).is_sorted()
    }

    /// Returns how many volumes are interleaved, pixel by pixel, in each stored y-x image. Returns
    /// `None` if the array does not consist of such images, or if an image is not a whole number of
    /// granules (see `Decoder::granule`).
    fn interleaved(&self, granule: usize) -> Option<usize> {
        let ([width, height, depth], strides) = (self.extent().map(|it| it as u64), &self.strides);
        let image_bytes = strides[Y] * height;
        let has_images = strides[Y] == strides[X] * width
            && (depth == 1 || strides[Z] >= image_bytes)
            && image_bytes.is_multiple_of(granule as u64);
        has_images.then_some(strides[X] as usize / self.sample_bytes)
    }
}

fn lengths(ranges: &Ranges) -> Vec<usize> {
    ranges.iter().map(Range::len).collect()
}

/// Cuts a region into boxes of at most `most` voxels that follow each other in the stream: whole
/// planes if one fits, else whole rows, else parts of a row.
pub fn pieces_of(region: &Region, most: usize) -> impl Iterator<Item = Region> + use<> {
    let layout = Layout::streamed(lengths(region), 1);
    let boxes = transpose::boxes(region.to_vec(), layout.leading_shape(most), layout.order);
    boxes.map(|ranges| [X, Y, Z].map(|axis| ranges[axis].clone()))
}

/// Copies samples from every `from_step`th place to every `to_step`th, until either side ends.
fn copy_samples(from: &[u8], from_step: usize, to: &mut [u8], to_step: usize, width: usize) {
    fn copy<const N: usize>(from: &[u8], from_step: usize, to: &mut [u8], to_step: usize) {
        let from = from.as_chunks::<N>().0.iter().step_by(from_step);
        let to = to.as_chunks_mut().0.iter_mut().step_by(to_step);
        to.zip(from).for_each(|(to, from)| *to = *from);
    }
    match width {
        _ if from_step == 1 && to_step == 1 => {
            let length = from.len().min(to.len());
            to[..length].copy_from_slice(&from[..length]);
        }
        1 => copy::<1>(from, from_step, to, to_step),
        2 => copy::<2>(from, from_step, to, to_step),
        4 => copy::<4>(from, from_step, to, to_step),
        _ => copy::<8>(from, from_step, to, to_step),
    }
}
