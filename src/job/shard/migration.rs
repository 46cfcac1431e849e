//! Turns the label of a part of version 1, 2 or 3 into one of today's version.

use serde_json::{Value, json};

use crate::{
    format::{Compression, Header},
    spec::Filter,
    volume::{Extent, Grid, X, Y},
};

/// Returns `None` if the label lacks what every one of those versions has.
pub fn migrate(mut label: Value) -> Option<Value> {
    let header = label.get_mut("header")?.as_object_mut()?;
    header.entry("is_regrouped").or_insert(false.into());
    header.entry("channel_metadata").or_insert(json!([]));
    let axes = header.get("axes")?.as_array()?;
    let size = |axis| axes.iter().find(|it| it["axis"] == axis).and_then(|it| it["size"].as_u64());
    let extent = ["X", "Y", "Z"].map(|axis| size(axis).unwrap_or(1) as usize);
    let uncropped = json!({ "x": 0..extent[X], "y": 0..extent[Y], "bin": [1, 1, 1] });

    let fields = label.as_object_mut()?;
    let crop = fields.remove("crop").unwrap_or(uncropped);
    let region = json!([crop["x"], crop["y"], fields.remove("planes")?]);
    fields.insert("region".into(), region);
    let bin: Extent = serde_json::from_value(crop["bin"].clone()).ok()?;
    let grid = (!bin.contains(&0)).then(|| Grid::binned(extent, bin))?;
    fields.insert("grid".into(), json!(grid));
    fields.entry("subset").or_insert(json!({}));
    let zarr = fields.entry("zarr").or_insert(json!({})).as_object_mut()?;
    zarr.insert("lacks_blosc".into(), (zarr.get("version") == Some(&json!(2))).into());
    // The default level of zstd was 3, and a store's chunks and metadata must agree.
    if fields.get("compression")? == &json!(Compression::Zstd) {
        let level = fields.entry("compression_level").or_insert(Value::Null);
        *level = level.as_i64().unwrap_or(3).into();
    }
    // Those versions left some defaults out of the spec, which is compared with a new shard's.
    if let Ok(filter) = Filter::from_json(&fields.get("spec")?.to_string()) {
        fields.insert("spec".into(), filter.to_value());
    }
    // Those versions had already dropped the metadata that the filter made untrue, so the output
    // takes over the stored header as it is.
    let header: Header = serde_json::from_value(fields.get("header")?.clone()).ok()?;
    fields.insert("values".into(), json!(header.values));
    fields.insert("effect".into(), "selects".into());
    Some(label)
}
