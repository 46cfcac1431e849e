//! Everything about a file but its voxels, in terms that belong to no format.

pub mod axes;
pub mod subset;
pub mod units;

use std::{ffi::OsString, io};

use serde::{Deserialize, Serialize};

use self::axes::{Axis, Dimension};
pub(super) use super::Native;
use super::{
    Format,
    io::{fault::refuse, limits},
};
use crate::volume::{Affine, Extent, SampleType, Scale, Spacing, Values};

pub(super) const WHITE: [u8; 3] = [255; 3];

/// How a TIFF or Zarr output is compressed.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[strum(parse_err_ty = String, parse_err_fn = unknown_compression)]
#[non_exhaustive]
pub enum Compression {
    /// As is usual for the format: zstd for Zarr, and none for the others.
    #[default]
    Auto,
    /// Not at all.
    None,
    /// LZW, which every TIFF reader knows.
    Lzw,
    /// Deflate, also called zip or zlib; in Zarr, gzip.
    Deflate,
    /// Zstandard, which plain ImageJ cannot open.
    Zstd,
}

fn unknown_compression(word: &str) -> String {
    format!("unknown compression {word:?}; use none, lzw, deflate, zstd")
}

/// What is known of an input. It survives a trip through JSON exactly, so a merge can create an
/// output without the input.
///
/// The parts of shards store these fields. A change needs a new version of parts, and a migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Header {
    pub(super) format: Format,
    pub sample: SampleType,
    pub spacing: Spacing,
    pub scale: Option<Scale>,
    #[serde(default)]
    pub values: Values,
    /// The stored array, slowest axis first.
    pub(super) axes: Vec<Dimension>,
    /// The user gave the axes other labels or sizes than the file does.
    pub(super) is_relabelled: bool,
    /// The user gave sizes with the axes, so the output must name these axes in its format's usual
    /// order.
    pub(super) is_regrouped: bool,
    /// The new labels gave the steps to other axes than the metadata does.
    pub(super) has_moved_steps: bool,
    pub(super) seconds_per_frame: Option<f64>,
    pub(super) flavour: String,
    pub(super) compression: String,
    pub(super) series_count: usize,
    /// The files of a folder, in the order in which the slowest axes run through them.
    pub(super) slice_names: Vec<OsString>,
    /// The native metadata of each channel's first file. The channels take turns among the files.
    #[serde(rename = "channel_metadata")]
    pub(super) slice_metadata: Vec<Native>,
    #[serde(rename = "carried")]
    pub(super) native: Native,

    // `FileFormat::annotate` derives the other fields from the native metadata.
    #[serde(skip)]
    pub(super) position: Position,
    /// Empty unless every channel has a name. Colour samples count as channels.
    #[serde(skip)]
    pub(super) channel_names: Vec<String>,
    /// Red, green and blue. Empty unless every channel has a colour.
    #[serde(skip)]
    pub(super) channel_colours: Vec<[u8; 3]>,
}

/// Where the voxels lie.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Position {
    #[default]
    Unknown,
    /// The centre of the first voxel along x, y and z, in the unit of the spacing. The direction
    /// of those axes is unknown.
    Origin([f64; 3]),
    /// Origin and direction, in RAS coordinates.
    Oriented(Affine),
}

impl Header {
    pub fn is_compressed(&self) -> bool {
        self.compression != Compression::None.to_string()
    }

    pub(super) fn new(sample: SampleType, axes: Vec<Dimension>) -> Self {
        Self {
            sample,
            spacing: Spacing::default(),
            scale: None,
            format: Format::Raw,
            axes,
            is_relabelled: false,
            is_regrouped: false,
            has_moved_steps: false,
            seconds_per_frame: None,
            flavour: String::new(),
            compression: Compression::None.to_string(),
            series_count: 1,
            slice_names: Vec::new(),
            slice_metadata: Vec::new(),
            native: Native::default(),
            position: Position::Unknown,
            values: Values::Intensity,
            channel_names: Vec::new(),
            channel_colours: Vec::new(),
        }
    }

    /// The size of each volume.
    pub fn extent(&self) -> Extent {
        [Axis::X, Axis::Y, Axis::Z].map(|axis| self.size(axis))
    }

    /// Counts the volumes. There is one for each channel, colour sample and time point.
    pub fn volumes(&self) -> usize {
        self.volume_axes().map(|dimension| dimension.size).product()
    }

    /// Returns the axes that are not spatial, and so run through the volumes.
    fn volume_axes(&self) -> impl Iterator<Item = &Dimension> {
        self.axes.iter().filter(|dimension| dimension.axis.spatial().is_none())
    }

    pub(super) fn size(&self, axis: Axis) -> usize {
        axes::size_of(&self.axes, axis)
    }

    /// Whether the user's sizes gave the array other axes than its file states.
    pub(super) fn is_reshaped(&self) -> bool {
        self.is_regrouped && self.is_relabelled
    }

    pub(super) fn data_bytes(&self) -> u64 {
        axes::element_count(&self.axes).saturating_mul(self.sample.bytes() as u64)
    }

    pub(crate) fn affine(&self) -> Option<Affine> {
        match self.position {
            Position::Oriented(affine) => Some(affine),
            _ => None,
        }
    }

    /// The centre of the first voxel, if the file states that and no direction.
    pub(crate) fn origin(&self) -> Option<[f64; 3]> {
        if let Position::Origin(origin) = self.position { Some(origin) } else { None }
    }

    /// Refuses absurd sizes. After this check, no product of sizes overflows.
    pub(crate) fn check_limits(&self) -> io::Result<()> {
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
        if self.size(Axis::Z) as u64 > limits::PLANES {
            refuse!("it claims a size of {claimed}, over the limit of 2^32 planes in a volume");
        }
        if self.volumes() as u64 > limits::VOLUMES {
            refuse!("it claims a size of {claimed}, over the limit of 2^24 volumes");
        }
        Ok(())
    }
}

/// Returns the magnitude of a length or a time from a file, unless it is zero or not finite.
pub(super) fn positive(value: f64) -> Option<f64> {
    Some(value.abs()).filter(|value| value.is_normal())
}

/// Returns a scale from a file, if it is usable and changes any value.
pub(super) fn effective_scale(slope: f64, intercept: f64) -> Option<Scale> {
    let intercept = if intercept.is_finite() { intercept } else { 0.0 };
    (slope.is_normal() && (slope, intercept) != (1.0, 0.0)).then_some(Scale { slope, intercept })
}

/// Widens a stored 0.8 to 0.8, and not to 0.800000011920929.
pub(super) fn shortest_decimal(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(value.into())
}
