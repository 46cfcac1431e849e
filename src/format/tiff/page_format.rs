//! The size and sample type of a page: what all pages of a stack have in common.

use std::{fmt, hash::Hash, io};

use serde::{Deserialize, Serialize};
use tiff::tags::{SampleFormat, Type};

use super::{
    directory::Directory,
    tag::{self, Tag},
};
use crate::{
    format::{
        header::axes::{self, Axis, Dimension},
        io::fault::refuse,
    },
    volume::SampleType::{self, *},
};

const UNSIGNED: u16 = SampleFormat::Uint.to_u16();
const SIGNED: u16 = SampleFormat::Int.to_u16();
const FLOAT: u16 = SampleFormat::IEEEFP.to_u16();
const UNDEFINED: u16 = SampleFormat::Void.to_u16();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PageFormat {
    pub width: usize,
    pub height: usize,
    /// The depth is more than 1 only in a volumetric page.
    pub depth: usize,
    pub samples: usize,
    /// Each sample has planes of its own.
    pub is_planar: bool,
    /// The bits of each sample, or 0 if the samples of a pixel differ in them.
    pub bits: u16,
    /// The `SampleFormat` tag, or 0 if the samples of a pixel differ in it.
    format: u16,
}

impl PageFormat {
    /// This succeeds even for a page that cannot be decoded, since it may belong to another series.
    pub fn read(directory: &Directory) -> io::Result<Self> {
        let size = |code: tag::Code, default, most: u32| match directory.number(code, default)? {
            size if size <= u64::from(most) => Ok(size as usize),
            size => refuse!(
                "a page claims a size of {size} in tag {}; the limit is {most}",
                code.to_u16()
            ),
        };
        let samples = size(tag::SamplesPerPixel, 1, u16::MAX.into())?;
        let common = |code, default| -> io::Result<u16> {
            let values = directory.numbers(code, samples as u64)?;
            let first = values.first().copied().unwrap_or(default);
            let is_common = values.iter().all(|&value| value == first);
            Ok(u16::try_from(first).ok().filter(|_| is_common).unwrap_or(0))
        };
        let format = common(tag::SampleFormat, UNSIGNED.into())?;
        Ok(Self {
            width: size(tag::ImageWidth, 0, u32::MAX)?,
            height: size(tag::ImageLength, 0, u32::MAX)?,
            depth: size(tag::DEPTH, 1, u32::MAX)?,
            samples,
            is_planar: samples > 1 && directory.number(tag::PlanarConfiguration, 1)? == 2,
            bits: common(tag::BitsPerSample, 1)?,
            format: if format == UNDEFINED { UNSIGNED } else { format },
        })
    }

    /// Returns the format of the pages in which an array with these axes is written.
    pub fn for_array(axes: &[Dimension], sample: SampleType) -> io::Result<Self> {
        let axes = axes::significant(axes);
        let is_samples = |found: &Dimension| found.axis == Axis::Sample && found.size <= 0xffff;
        let (height, width, samples, is_planar) = match axes[..] {
            [.., y, x, samples] if is_samples(&samples) => (y, x, samples.size, false),
            [.., samples, y, x] if is_samples(&samples) => (y, x, samples.size, true),
            [.., y, x] => (y, x, 1, false),
            _ => refuse!("an image needs two axes"),
        };
        let (width, height) = (width.size, height.size);
        if u32::try_from(width.max(height)).is_err() {
            refuse!("TIFF cannot hold a page of {width}x{height}");
        }
        let format = match sample {
            _ if sample.is_float() => FLOAT,
            _ if sample.is_signed_integer() => SIGNED,
            _ => UNSIGNED,
        };
        Ok(Self { width, height, depth: 1, samples, is_planar, bits: sample.bits() as u16, format })
    }

    pub fn tags(&self) -> Vec<Tag> {
        let each = |code, value: u16| Tag::new(code, Type::SHORT, vec![value.into(); self.samples]);
        let mut tags = vec![
            Tag::long(tag::ImageWidth, self.width),
            Tag::long(tag::ImageLength, self.height),
            each(tag::BitsPerSample, self.bits),
            Tag::short(tag::SamplesPerPixel, self.samples as u64),
        ];
        if self.samples > 1 {
            tags.push(Tag::short(tag::PlanarConfiguration, 1 + u64::from(self.is_planar)));
        }
        if self.format != UNSIGNED {
            tags.push(each(tag::SampleFormat, self.format));
        }
        tags
    }

    /// The type that the samples are decoded to.
    pub fn sample_type(&self) -> io::Result<SampleType> {
        Ok(match (self.format, self.bits) {
            _ if self.samples == 0 => refuse!("it holds no voxels: its pixels have no samples"),
            (UNSIGNED, 1..=8) => U8,
            (UNSIGNED, 9..=16) => U16,
            (UNSIGNED, 32) => U32,
            (UNSIGNED, 64) => U64,
            (SIGNED, 8) => I8,
            (SIGNED, 16) => I16,
            (SIGNED, 32) => I32,
            (SIGNED, 64) => I64,
            (FLOAT, 16 | 32) => F32,
            (FLOAT, 64) => F64,
            (0, _) | (_, 0) => refuse!("samples of different types in one pixel are not supported"),
            (UNSIGNED, bits) => refuse!("{bits}-bit integers are not supported"),
            (SIGNED, bits) => refuse!("signed {bits}-bit integers are not supported"),
            (FLOAT, bits) => refuse!("{bits}-bit floats are not supported"),
            (5 | 6, _) => refuse!("complex samples are not supported"),
            (format, _) => refuse!("its sample format {format} is unknown"),
        })
    }

    pub fn axes(&self) -> Vec<Dimension> {
        let samples = (self.samples > 1).then_some(Dimension::new(Axis::Sample, self.samples));
        let depth = (self.depth != 1).then_some(Dimension::new(Axis::Z, self.depth));
        let image = [Dimension::new(Axis::Y, self.height), Dimension::new(Axis::X, self.width)];
        let (before, after) = if self.is_planar { (samples, None) } else { (None, samples) };
        before.into_iter().chain(depth).chain(image).chain(after).collect()
    }

    /// Returns the axes of a stack of `count` such pages.
    pub fn stack_axes(&self, count: usize) -> Vec<Dimension> {
        let along = if self.depth == 1 { Axis::Z } else { Axis::Other(0) };
        [vec![Dimension::new(along, count)], self.axes()].concat()
    }

    /// Returns how many such pages an array with these axes fills.
    pub fn pages_for(&self, axes: &[Dimension]) -> u64 {
        axes::element_count(axes) / axes::element_count(&self.axes()).max(1)
    }

    /// Returns how many samples lie side by side in a row.
    pub fn samples_per_pixel(&self) -> usize {
        if self.is_planar { 1 } else { self.samples }
    }

    /// Returns the frames in a page. A frame is one y-x image as it is stored. It holds one sample
    /// of each pixel if the page is planar, and else all samples.
    pub fn frames(&self) -> usize {
        self.depth * if self.is_planar { self.samples } else { 1 }
    }

    pub fn row_samples(&self) -> usize {
        self.width * self.samples_per_pixel()
    }

    pub fn is_float(&self) -> bool {
        self.format == FLOAT
    }
}

impl fmt::Display for PageFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} with {} {}-bit samples", self.width, self.height, self.samples, self.bits)
    }
}
