//! Turns the label of a part of version 1, 2 or 3 into one of today's version.

use serde_json::{Value, json};

/// `None` if the label lacks what every one of those versions has.
pub fn migrate(mut label: Value) -> Option<Value> {
    let header = label.get_mut("header")?.as_object_mut()?;
    header.entry("is_regrouped").or_insert(false.into());
    header.entry("channel_metadata").or_insert(json!([]));
    let axes = header.get("axes")?.as_array()?;
    let all_of = |axis: &str| {
        let size = axes.iter().find(|it| it["axis"] == axis).map(|it| it["size"].clone());
        json!({ "start": 0, "end": size.unwrap_or(1.into()) })
    };
    let uncropped = json!({ "x": all_of("X"), "y": all_of("Y"), "bin": [1, 1, 1] });

    let fields = label.as_object_mut()?;
    let crop = fields.remove("crop").unwrap_or(uncropped);
    let region = json!([crop["x"], crop["y"], fields.remove("planes")?]);
    fields.insert("region".into(), region);
    fields.insert("bin".into(), crop["bin"].clone());
    fields.entry("subset").or_insert(json!({}));
    let zarr = fields.entry("zarr").or_insert(json!({})).as_object_mut()?;
    zarr.insert("lacks_blosc".into(), (zarr.get("version") == Some(&json!(2))).into());
    // Those versions stored the header without what the filter had made untrue, so all of it holds.
    fields.insert("effect".into(), "selects".into());
    Some(label)
}
