//! What the caller says of an input and of an output.

use std::{ops::Range, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    format::{
        header::{Header, axes::AxisOrder, subset::Subset},
        io::{byte_order::ByteOrder, commit::CommitPolicy},
    },
    volume::{Effect, Extent, Grid, Region, SampleType, Scale, Spacing, Values, Z, whole},
};

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// New labels for the file's axes, or new axes with their sizes.
    pub axes: Option<AxisOrder>,
    /// Which of several series to read, from 0.
    pub series: Option<usize>,
    /// Which array or image of a Zarr store to read.
    pub dataset: Option<String>,
    /// Overrides what the file says that it holds.
    pub values: Option<Values>,
    /// Reads the input as raw voxels, whatever it holds.
    pub raw: Option<RawShape>,
    /// The bytes before the first raw voxel.
    pub raw_offset: u64,
    pub raw_endian: ByteOrder,
    /// No voxel will be read, so a refusal that `axes` would lift becomes a note.
    pub is_header_only: bool,
}

impl ReadOptions {
    /// Whether the user regroups the planes. A format must then give all of them in their stored
    /// order, whatever its metadata says.
    pub(crate) fn regroups(&self) -> bool {
        self.axes.as_ref().is_some_and(AxisOrder::regroups)
    }

    /// Returns the series that a format should open. A series that does not exist gives the first,
    /// and `open` reports the mistake afterwards.
    pub(crate) fn series_among(&self, count: usize) -> usize {
        self.series.filter(|&wanted| wanted < count).unwrap_or(0)
    }
}

/// The size and type of a raw input, parsed from `X,Y,Z:TYPE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawShape {
    /// The size along x, y and z.
    pub extent: Extent,
    /// The type of each voxel.
    pub sample: SampleType,
}

impl FromStr for RawShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not X,Y,Z:TYPE, as in 512,512,100:u16");
        let (sizes, sample) = text.split_once(':').ok_or_else(malformed)?;
        let size = |word: &str| word.trim().parse().ok().filter(|&size: &usize| size > 0);
        let sizes: Option<Vec<_>> = sizes.split([',', 'x']).map(size).collect();
        let extent = sizes.and_then(|sizes| sizes.try_into().ok()).ok_or_else(malformed)?;
        Ok(Self { extent, sample: sample.trim().parse()? })
    }
}

/// What an output holds, and how it is written. The parts of shards store the fields that serde
/// does not skip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WriteOptions {
    pub sample: SampleType,
    /// Must be `None` unless the destination holds a scale.
    pub scale: Option<Scale>,
    /// What the filter does to the input's values.
    pub effect: Effect,
    /// What the output holds. Every format but raw records it.
    pub values: Values,
    /// The value inside a mask that the job makes. For a mask that was read, it is unknown.
    pub mask_value: Option<f64>,
    /// The box that is written, in voxels of the grid. The sink counts from its corner.
    pub region: Region,
    /// Where the voxels of the whole result lie among the input's.
    pub grid: Grid,
    /// The channels and time points that are written. The sink counts only their volumes.
    pub subset: Subset,
    /// Replaces the input's spacing, which the grid then scales.
    pub spacing: Option<Spacing>,
    #[serde(skip)]
    pub policy: CommitPolicy,
    /// An unfinished folder is taken up again, and slices that are already right stay.
    #[serde(skip)]
    pub resumes: bool,
    /// Set if this run is a shard, so that other runs write the other planes.
    #[serde(skip)]
    pub share: Option<ShardedJob>,
    /// The slices of an older, deeper volume that the user was told will be deleted.
    #[serde(skip)]
    pub leftovers: Vec<PathBuf>,
    pub zarr: ZarrOptions,
}

/// What the user chose of a Zarr output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ZarrOptions {
    pub chunks: Option<Extent>,
    pub version: Option<u8>,
    pub levels: Option<usize>,
    /// The shards of release 0.1.0 wrote version 2 without Blosc, and so must their merge.
    #[serde(default)]
    pub lacks_blosc: bool,
}

/// What the shards of one output have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct ShardedJob {
    /// The planes of the grid that all shards write.
    pub all_planes: Range<usize>,
    /// A number that the shards of one job share, and that other jobs do not have.
    pub job: u32,
}

impl WriteOptions {
    /// An output with all of the input's planes, in its type and scale.
    pub fn like(input: &Header) -> Self {
        Self {
            sample: input.sample,
            scale: input.scale,
            effect: Effect::Selects,
            values: input.values,
            mask_value: None,
            region: whole(input.extent()),
            grid: Grid::of(input.extent()),
            subset: Subset::default(),
            spacing: None,
            policy: CommitPolicy::default(),
            resumes: false,
            share: None,
            leftovers: Vec::new(),
            zarr: ZarrOptions::default(),
        }
    }

    /// The planes of the whole job, of which a shard writes a share.
    pub(crate) fn all_planes(&self) -> Range<usize> {
        self.share.as_ref().map_or(&self.region[Z], |share| &share.all_planes).clone()
    }
}
