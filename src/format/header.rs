//! Everything about a file but its voxels.

use std::{ffi::OsString, fmt, io, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{
    axes::{
        Axis, Dimension, {self},
    },
    io::{fault::refuse, limits},
    nifti, tiff,
};
use crate::volume::{Extent, LengthUnit, SampleType, Scale, Spacing};

/// Gives an enum of plain words its `Display` and `FromStr`.
macro_rules! spelled {
    ($type:ident, $what:literal, $($variant:ident = $word:literal),+) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("unknown {} {word:?}; use {}", $what, [$($word),+].join(", "))),
                }
            }
        }
    };
}

/// A family of files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// TIFF of any flavour, in one file or as a folder of slices.
    Tiff,
    /// NIfTI-1, NIfTI-2 or Analyze 7.5.
    Nifti,
    /// Little-endian voxels and nothing else.
    Raw,
}
spelled!(Format, "format", Tiff = "tiff", Nifti = "nifti", Raw = "raw");

/// How a TIFF output is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// LZW, which every reader knows.
    Lzw,
    /// Deflate, also called zip or zlib.
    Deflate,
    /// Zstandard, which plain ImageJ cannot open.
    Zstd,
}
spelled!(
    Compression,
    "compression",
    None = "none",
    Lzw = "lzw",
    Deflate = "deflate",
    Zstd = "zstd"
);

/// What an output of the same format takes over from its input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Carried {
    Nothing,
    Nifti(nifti::Metadata),
    Tiff(Box<tiff::Metadata>),
}

/// What is known of an input. It survives a trip through JSON exactly, so an output can be created
/// from it where the input is not at hand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub sample: SampleType,
    pub spacing: Spacing,
    pub scale: Option<Scale>,
    pub format: Format,
    /// The stored array, slowest axis first.
    pub(super) axes: Vec<Dimension>,
    pub(super) is_relabelled: bool,
    /// The new labels gave the steps to other axes than the metadata does.
    pub(super) has_moved_steps: bool,
    pub(super) seconds_per_frame: Option<f64>,
    pub(super) flavour: String,
    pub(super) compression: String,
    pub(super) series_count: usize,
    /// The files of a folder, in z order.
    pub(super) slice_names: Vec<OsString>,
    pub(super) carried: Carried,
}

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
    /// Along x, y and z.
    pub spacing: [Option<f64>; 3],
    pub unit: Option<LengthUnit>,
    pub scale: Option<Scale>,
    /// How many volumes are filtered, each on its own.
    pub volumes: usize,
    /// How many series the file holds.
    pub series: usize,
}

impl Header {
    pub(super) fn new(format: Format, sample: SampleType, axes: Vec<Dimension>) -> Self {
        Self {
            sample,
            spacing: Spacing::default(),
            scale: None,
            format,
            axes,
            is_relabelled: false,
            has_moved_steps: false,
            seconds_per_frame: None,
            flavour: format.to_string(),
            compression: Compression::None.to_string(),
            series_count: 1,
            slice_names: Vec::new(),
            carried: Carried::Nothing,
        }
    }

    /// The size of each volume.
    pub fn extent(&self) -> Extent {
        [Axis::X, Axis::Y, Axis::Z].map(|axis| self.size(axis))
    }

    /// One for each channel, colour sample and time point.
    pub fn volumes(&self) -> usize {
        let others = self.axes.iter().filter(|dimension| dimension.axis.spatial().is_none());
        others.map(|dimension| dimension.size).product()
    }

    pub fn describe(&self) -> Description {
        let axes = axes::significant(&self.axes);
        Description {
            format: self.format,
            flavour: self.flavour.clone(),
            compression: self.compression.clone(),
            axes: axes::letters(&axes),
            shape: axes.iter().map(|dimension| dimension.size).collect(),
            sample: self.sample,
            spacing: self.spacing.steps,
            unit: self.spacing.unit,
            scale: self.scale,
            volumes: self.volumes(),
            series: self.series_count,
        }
    }

    pub(super) fn size(&self, axis: Axis) -> usize {
        axes::size_of(&self.axes, axis)
    }

    pub(super) fn data_bytes(&self) -> u64 {
        axes::element_count(&self.axes).saturating_mul(self.sample.bytes() as u64)
    }

    /// After this, no product of sizes overflows.
    pub(super) fn check_limits(&self) -> io::Result<()> {
        let claimed = axes::summary(&self.axes);
        if self.axes.iter().any(|dimension| dimension.size == 0) {
            refuse!("it holds no voxels: one of its sizes is 0");
        }
        if self.axes.len() > limits::AXES {
            refuse!("it has {} axes; the limit is {}", self.axes.len(), limits::AXES);
        }
        if self.data_bytes() > limits::TOTAL_BYTES.min(isize::MAX as u64) {
            refuse!("it claims a size of {claimed}, over the limit of 256 TiB");
        }
        if (self.size(Axis::X) * self.size(Axis::Y)) as u64 > limits::PLANE_VOXELS {
            refuse!("it claims a size of {claimed}, over the limit of 2^32 voxels in a plane");
        }
        if self.volumes() as u64 > limits::VOLUMES {
            refuse!("it claims a size of {claimed}, over the limit of 2^24 volumes");
        }
        Ok(())
    }
}

/// A length or a time from a file, if it can be one.
pub(super) fn positive(value: f64) -> Option<f64> {
    Some(value.abs()).filter(|value| value.is_normal())
}

/// A scale from a file, if it is usable and changes anything.
pub(super) fn effective_scale(slope: f64, intercept: f64) -> Option<Scale> {
    let intercept = if intercept.is_finite() { intercept } else { 0.0 };
    (slope.is_normal() && (slope, intercept) != (1.0, 0.0)).then_some(Scale { slope, intercept })
}
