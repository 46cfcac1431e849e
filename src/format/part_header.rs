//! The header as the parts of shards store it.

use std::ffi::OsString;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Format,
    header::{Header, Native, axes::Dimension},
};
use crate::volume::{SampleType, Scale, Spacing, Values};

/// A change of these fields needs a new version of parts, and a migration from the older ones.
#[derive(Serialize, Deserialize)]
struct Stored {
    format: Format,
    sample: SampleType,
    spacing: Spacing,
    scale: Option<Scale>,
    /// Without it, the format's own metadata tells.
    values: Option<Values>,
    axes: Vec<Dimension>,
    is_relabelled: bool,
    is_regrouped: bool,
    has_moved_steps: bool,
    seconds_per_frame: Option<f64>,
    flavour: String,
    compression: String,
    series_count: usize,
    slice_names: Vec<OsString>,
    channel_metadata: Vec<Native>,
    carried: Native,
}

impl Serialize for Header {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let header = self.clone();
        let stored = Stored {
            format: header.format(),
            sample: header.sample,
            spacing: header.spacing,
            scale: header.scale,
            values: Some(header.values),
            axes: header.axes,
            is_relabelled: header.is_relabelled,
            is_regrouped: header.is_regrouped,
            has_moved_steps: header.has_moved_steps,
            seconds_per_frame: header.seconds_per_frame,
            flavour: header.flavour,
            compression: header.compression,
            series_count: header.series_count,
            slice_names: header.slice_names,
            channel_metadata: header.slice_metadata,
            carried: header.native,
        };
        stored.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let stored = Stored::deserialize(from)?;
        let mut header = Self {
            format: stored.format.to_string(),
            spacing: stored.spacing,
            scale: stored.scale,
            is_relabelled: stored.is_relabelled,
            is_regrouped: stored.is_regrouped,
            has_moved_steps: stored.has_moved_steps,
            seconds_per_frame: stored.seconds_per_frame,
            flavour: stored.flavour,
            compression: stored.compression,
            series_count: stored.series_count,
            slice_names: stored.slice_names,
            slice_metadata: stored.channel_metadata,
            native: stored.carried,
            ..Self::new(stored.sample, stored.axes)
        };
        // The rest, such as the position, follows from the format's own metadata.
        stored.format.entry().annotate(&mut header);
        header.values = stored.values.unwrap_or(header.values);
        Ok(header)
    }
}
