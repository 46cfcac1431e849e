//! Between the order in which a file stores its array and the order of the stream: volume by
//! volume, then z, y and x.

mod reoriented;
mod sink;
mod source;
mod transpose;

pub use reoriented::Reoriented;
pub use sink::ReorderedSink;
pub use source::ReorderedSource;

use super::limits;
use crate::format::{
    axes::{Axis, Dimension},
    header::Header,
};

/// One axis, with the bytes between its elements in both orders.
#[derive(Clone, Copy, Debug)]
struct Strides {
    size: usize,
    stored: u64,
    streamed: u64,
}

#[derive(Clone, Debug)]
pub struct Layout {
    axes: Vec<Strides>,
    sample_bytes: usize,
    plane_bytes: usize,
    depth: usize,
    total_bytes: u64,
    /// The bytes between stored z-planes.
    z_stride: u64,
    /// How many volumes share each stored image, pixel by pixel. `None` if the file does not
    /// consist of y-x images.
    interleaved: Option<usize>,
}

impl Layout {
    /// Volumes are numbered in the order of `header`'s axes; `stored` is any order of the same axes.
    pub fn new(header: &Header, stored: &[Dimension]) -> Self {
        let streamed = crate::format::axes::as_streamed(&header.axes);
        let sample_bytes = header.sample.bytes();
        let stride = |order: &[Dimension], axis| {
            let faster = order.iter().rev().take_while(|dimension| dimension.axis != axis);
            faster.map(|dimension| dimension.size as u64).product::<u64>() * sample_bytes as u64
        };
        let axes = stored.iter().filter(|dimension| dimension.size > 1).map(|dimension| Strides {
            size: dimension.size,
            stored: stride(stored, dimension.axis),
            streamed: stride(&streamed, dimension.axis),
        });
        let [width, height, depth] = header.extent();
        let [pixel, row, z_stride] = [Axis::X, Axis::Y, Axis::Z].map(|axis| stride(stored, axis));
        let has_images =
            row == pixel * width as u64 && (depth == 1 || z_stride >= row * height as u64);
        Self {
            axes: axes.collect(),
            sample_bytes,
            plane_bytes: width * height * sample_bytes,
            depth,
            total_bytes: header.data_bytes(),
            z_stride,
            interleaved: has_images.then_some(pixel as usize / sample_bytes),
        }
    }

    fn is_in_stream_order(&self) -> bool {
        self.axes.iter().all(|axis| axis.stored == axis.streamed)
    }

    /// How many volumes each image holds, if a format with this granule can address the images.
    fn addressable(&self, granule: usize) -> Option<usize> {
        self.interleaved.filter(|count| (count * self.plane_bytes).is_multiple_of(granule))
    }

    fn stored_offset(&self, streamed: u64) -> u64 {
        self.axes.iter().map(|axis| streamed / axis.streamed % axis.size as u64 * axis.stored).sum()
    }

    fn streamed_offset(&self, stored: u64) -> u64 {
        self.axes.iter().map(|axis| stored / axis.stored % axis.size as u64 * axis.streamed).sum()
    }

    /// The whole array in buffer-sized steps that are multiples of `unit`: offset and length.
    fn batches(&self, unit: usize) -> impl Iterator<Item = (u64, usize)> + use<> {
        let (total, step) = (self.total_bytes, units_per_buffer(unit) * unit);
        (0..total)
            .step_by(step)
            .map(move |start| (start, (total - start).min(step as u64) as usize))
    }
}

fn units_per_buffer(unit: usize) -> usize {
    (limits::BUFFER_BYTES / unit).max(1)
}

/// Copies samples from every `from_step`th place to every `to_step`th, until either side ends.
fn copy_samples(from: &[u8], from_step: usize, to: &mut [u8], to_step: usize, width: usize) {
    fn copy<const N: usize>(from: &[u8], from_step: usize, to: &mut [u8], to_step: usize) {
        let from = from.as_chunks::<N>().0.iter().step_by(from_step);
        to.as_chunks_mut()
            .0
            .iter_mut()
            .step_by(to_step)
            .zip(from)
            .for_each(|(to, from)| *to = *from);
    }
    match width {
        1 => copy::<1>(from, from_step, to, to_step),
        2 => copy::<2>(from, from_step, to, to_step),
        4 => copy::<4>(from, from_step, to, to_step),
        _ => copy::<8>(from, from_step, to, to_step),
    }
}
