//! The metadata and the codecs of arrays of Zarr 3, where the reference writers make no example.

use serde_json::{Value, json};

use super::values;
use crate::support::Scratch;

/// Writes the metadata of 2 by 3 by 4 bytes in one chunk, with these fields changed.
fn write_array(scratch: &Scratch, changes: Value) {
    let mut array = json!({
        "zarr_format": 3, "node_type": "array", "shape": [2, 3, 4], "data_type": "uint8",
        "chunk_grid": { "name": "regular", "configuration": { "chunk_shape": [2, 3, 4] } },
        "chunk_key_encoding": { "name": "default" }, "fill_value": 0, "codecs": [codec("bytes")],
    });
    array.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    scratch.write("in.zarr/zarr.json", array.to_string());
}

fn codec(name: &str) -> Value {
    json!({ "name": name, "configuration": { "endian": "little" } })
}

fn transpose(order: Value) -> Value {
    json!({ "name": "transpose", "configuration": { "order": order } })
}

#[test]
fn a_fill_value_may_be_a_word_or_bits() {
    let scratch = Scratch::new();
    for (data_type, fill, expected) in [
        ("float32", json!("0x3fc00000"), 1.5),
        ("float16", json!("0x3e00"), 1.5),
        ("float16", json!(0.1), 0.0999755859375),
        ("float64", json!("-Infinity"), f64::NEG_INFINITY),
        ("int16", json!(-32768), -32768.0),
        ("bool", json!(true), 1.0),
    ] {
        write_array(&scratch, json!({ "data_type": data_type, "fill_value": fill }));
        assert_eq!(values(&scratch, "convert in.zarr"), [expected; 24], "{data_type} {fill}");
    }
}

#[test]
fn transposes_apply_one_after_the_other() {
    let scratch = Scratch::new();
    let codecs = [transpose(json!([1, 0, 2])), transpose(json!([0, 2, 1])), codec("bytes")];
    write_array(&scratch, json!({ "codecs": codecs }));
    // They turn zyx into yzx, and then into yxz.
    let stored = (0..12).flat_map(|in_plane: u8| [in_plane, 12 + in_plane]);
    scratch.write("in.zarr/c/0/0/0", Vec::from_iter(stored));
    assert_eq!(values(&scratch, "convert in.zarr"), Vec::from_iter((0..24).map(f64::from)));
}

#[test]
fn a_wrong_checksum_is_refused() {
    let scratch = Scratch::new();
    write_array(&scratch, json!({ "codecs": ["bytes", "crc32c"] }));
    for chunk in [vec![1; 28], vec![1; 3]] {
        scratch.write("in.zarr/c/0/0/0", chunk);
        scratch.fails("max in.zarr out.tif", 1, &["damaged", "checksum"]);
    }
}

#[test]
fn metadata_that_leaves_the_voxels_in_doubt_is_refused() {
    let scratch = Scratch::new();
    let snappy = json!({ "name": "blosc", "configuration": { "cname": "snappy" } });
    let climbing = json!({ "name": "default", "configuration": { "separator": "/../" } });
    for (changes, words) in [
        (json!({ "zarr_format": 4 }), "zarr_format"),
        (json!({ "offsets": { "must_understand": true } }), "offsets"),
        (json!({ "fill_value": 256 }), "fill value"),
        (json!({ "fill_value": 0.5 }), "fill value"),
        (json!({ "fill_value": null }), "fill value"),
        (json!({ "data_type": "string" }), "string"),
        (json!({ "data_type": "uint16", "codecs": ["bytes"] }), "byte order"),
        (json!({ "codecs": [] }), "bytes"),
        (json!({ "codecs": ["zstd", "bytes"] }), "in this place"),
        (json!({ "codecs": [transpose(json!([0, 1, 1])), "bytes"] }), "transpose"),
        (json!({ "codecs": ["bytes", snappy] }), "Snappy"),
        (json!({ "chunk_key_encoding": climbing }), "separator"),
        (json!({ "chunk_key_encoding": { "name": "hashed" } }), "hashed"),
    ] {
        write_array(&scratch, changes);
        scratch.fails("info in.zarr", 1, &["in.zarr", words]);
    }
}

#[test]
fn an_unknown_field_is_ignored_unless_it_must_be_understood() {
    let scratch = Scratch::new();
    for changes in [
        json!({ "remark": { "must_understand": false } }),
        json!({ "consolidated_metadata": null, "extensions": [], "writer": { "name": "ours" } }),
        json!({ "chunk_key_encoding": { "name": "default", "must_understand": true } }),
    ] {
        write_array(&scratch, changes);
        assert_eq!(values(&scratch, "convert in.zarr"), [0.0; 24]);
    }
}

#[test]
fn an_axis_of_unknown_meaning_does_not_come_back_as_z() {
    let scratch = Scratch::new();
    let (shape, names) = ([2, 3, 4, 5], ["q1", "c", "y", "x"]);
    let grid = json!({ "name": "regular", "configuration": { "chunk_shape": shape } });
    write_array(&scratch, json!({ "shape": shape, "chunk_grid": grid, "dimension_names": names }));
    scratch.write("in.zarr/c/0/0/0/0", [7; 120]);
    scratch.ok("convert in.zarr in.tif");
    scratch.ok("convert in.tif out.zarr");
    scratch.ok("convert out.zarr again.zarr");
    for store in ["out.zarr", "again.zarr"] {
        assert_eq!(scratch.ok(&format!("info --json {store}")).json()["axes"], "qcyx");
    }
}

#[test]
fn two_axes_with_one_name_keep_their_places() {
    let (scratch, names) = (Scratch::new(), ["z", "y", "z"]);
    write_array(&scratch, json!({}));
    scratch.write("image.zarr/0/zarr.json", scratch.read("in.zarr/zarr.json"));
    scratch.write("image.zarr/0/c/0/0/0", Vec::from_iter(0..24));
    let axes = names.map(|name| json!({ "name": name, "type": "space" }));
    let level = json!({ "path": "0", "coordinateTransformations": [{ "type": "scale", "scale": [1, 1, 1] }] });
    let image = json!({ "multiscales": [{ "axes": axes, "datasets": [level] }] });
    let group = json!({ "zarr_format": 3, "node_type": "group", "attributes": { "ome": image } });
    scratch.write("image.zarr/zarr.json", group.to_string());
    scratch.ok("convert image.zarr out.zarr");
    assert_eq!(values(&scratch, "convert out.zarr"), values(&scratch, "convert image.zarr"));
}
