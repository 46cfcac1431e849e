//! The header as the parts of shards store it. Released parts have this layout, so it must not
//! change when `Header` does.

use std::ffi::OsString;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Format,
    header::{Header, Native, axes::Dimension},
};
use crate::volume::{SampleType, Scale, Spacing};

/// Lists each stored field once, with the field of `Header` that it stands for.
macro_rules! layout {
    ($($(#[$rule:meta])* $stored:ident: $type:ty => $field:ident,)+) => {
        #[derive(Serialize, Deserialize)]
        struct Part1 { format: Format, $($(#[$rule])* $stored: $type),+ }

        impl Serialize for Header {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                Part1 { format: self.format(), $($stored: self.$field.clone()),+ }.serialize(to)
            }
        }

        impl<'de> Deserialize<'de> for Header {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let stored = Part1::deserialize(from)?;
                let mut header = Self::new(stored.sample, Vec::new());
                header.format = stored.format.to_string();
                $(header.$field = stored.$stored;)+
                // The rest, such as the position, follows from the format's own metadata.
                stored.format.entry().annotate(&mut header);
                Ok(header)
            }
        }
    };
}

layout! {
    sample: SampleType => sample,
    spacing: Spacing => spacing,
    scale: Option<Scale> => scale,
    axes: Vec<Dimension> => axes,
    is_relabelled: bool => is_relabelled,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_regrouped: bool => is_regrouped,
    has_moved_steps: bool => has_moved_steps,
    seconds_per_frame: Option<f64> => seconds_per_frame,
    flavour: String => flavour,
    compression: String => compression,
    series_count: usize => series_count,
    slice_names: Vec<OsString> => slice_names,
    #[serde(default, skip_serializing_if = "is_of_one_channel")]
    channel_metadata: Vec<Native> => slice_metadata,
    carried: Native => native,
}

/// `carried` then says it all.
fn is_of_one_channel(metadata: &[Native]) -> bool {
    metadata.len() < 2
}
