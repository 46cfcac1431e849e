//! What a Zarr output keeps of its input: the kind of values, attributes, labels and groups.

use serde_json::{Value, json};

use super::{plain_array, save_image, values, with_input};
use crate::support::{Scratch, Volume};

const GROUP: &str = r#"{"zarr_format": 2}"#;
const XML: &str = "OME/METADATA.ome.xml";
const SLICES: (&str, f64, f64) = ("z", 1.0, 0.0);

fn kind(scratch: &Scratch, store: &str) -> Value {
    scratch.ok(&format!("info --json {store}")).json()["values"].clone()
}

fn add_attribute(scratch: &Scratch, folder: &str, key: &str, value: Value) {
    let file = format!("{folder}/.zattrs");
    let mut attributes = scratch.json(&file);
    attributes[key] = value;
    scratch.write(file, attributes.to_string());
}

fn with_labels() -> Scratch {
    let scratch = Scratch::new();
    save_image(&scratch, "in.zarr", SLICES);
    scratch.write("in.zarr/0/0.0.0", [9; 12]);
    scratch.write("in.zarr/labels/.zgroup", GROUP);
    scratch.write("in.zarr/labels/.zattrs", r#"{"labels": ["cells"]}"#);
    save_image(&scratch, "in.zarr/labels/cells", SLICES);
    scratch.write("in.zarr/labels/cells/0/1.0.0", [3; 12]);
    scratch
}

#[test]
fn odd_names_of_axes_read_back_as_the_same_axes() {
    let names = ["", "x;", "x", "y", "z", "c", "t"];
    let kinds = [None, Some("space"), Some("channel"), Some("other")];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let mut axis = || json!({ "name": rng.choice(names), "type": rng.choice(kinds).flatten() });
        let axes = json!([axis(), axis(), axis(), axis()]);
        let scale = json!([{ "type": "scale", "scale": [1, 1, 1, 1] }]);
        let datasets = json!([{ "path": "0", "coordinateTransformations": scale }]);
        let image =
            json!({ "multiscales": [{ "version": "0.4", "axes": axes, "datasets": datasets }] });
        let scratch = Scratch::new();
        scratch.write("in.zarr/.zgroup", GROUP);
        scratch.write("in.zarr/.zattrs", image.to_string());
        let shape = json!({ "shape": [2, 3, 4, 5], "chunks": [2, 3, 4, 5] });
        scratch.write("in.zarr/0/.zarray", plain_array(shape));
        scratch.ok("convert in.zarr out.zarr");
        let [before, after] = ["in.zarr", "out.zarr"].map(|store| {
            let info = scratch.ok(&format!("info --json {store}")).json();
            let place = |letter| info["axes"].as_str().unwrap().find(letter);
            ['x', 'y', 'z', 't', 'c']
                .map(|it| place(it).map_or(json!(1), |at| info["shape"][at].clone()))
        });
        assert_eq!(after, before, "{axes}");
    }
}

#[test]
fn every_store_records_what_it_holds() {
    let scratch = with_labels();
    assert_eq!(kind(&scratch, "in.zarr"), "intensity");
    assert_eq!(kind(&scratch, "in.zarr/labels/cells"), "labels");
    assert_eq!(kind(&scratch, "in.zarr/labels/cells/0"), "labels");
    scratch.write("bool.zarr/.zarray", plain_array(json!({ "dtype": "|b1", "fill_value": true })));
    assert_eq!(kind(&scratch, "bool.zarr"), "mask");
    for input in ["bool.zarr", "in.zarr/labels/cells"] {
        for (held, version) in [("mask", 2), ("mask", 3), ("labels", 3), ("intensity", 2)] {
            scratch
                .ok(&format!("convert -f --values {held} --zarr-version {version} {input} o.zarr"));
            assert_eq!(kind(&scratch, "o.zarr"), held, "{input}");
        }
    }
}

#[test]
fn a_mask_stays_one_in_each_level_and_shows_in_grey() {
    let noise = Volume::noise("u8", [16, 12, 8]);
    let scratch = with_input(&noise.map("u8", |it| it % 2.0 * 200.0));
    scratch.ok("convert --values mask --levels 2 in.nii out.zarr");
    let mut level = values(&scratch, "convert out.zarr/1");
    level.sort_by(f64::total_cmp);
    level.dedup();
    assert_eq!(level, [0.0, 200.0]);
    let shown = |store: &str| {
        let root = scratch.json(&format!("{store}/zarr.json"));
        let channel = &root["attributes"]["ome"]["omero"]["channels"][0];
        json!([channel["color"], channel["window"]["start"], channel["window"]["end"]])
    };
    assert_eq!(shown("out.zarr"), json!(["FFFFFF", 0.0, 200.0]));
    scratch.save("empty.nii", &noise.map("u8", |_| 0.0));
    scratch.ok("convert --values mask empty.nii empty.zarr");
    assert_eq!(shown("empty.zarr"), json!(["FFFFFF", 0.0, 1.0]));
    assert_eq!(scratch.ok("info empty.zarr").stderr(), "");
}

#[test]
fn attributes_go_when_they_become_untrue() {
    let scratch = Scratch::new();
    scratch.write("in.zarr/.zarray", plain_array(json!({})));
    let attributes = json!({
        "add_offset": -1024, "offset": [0, 0, 0], "original": "scan.tif",
        "resolution": [40, 8, 8], "scale_factor": 0.5, "units": "HU",
    });
    scratch.write("in.zarr/.zattrs", attributes.to_string());
    for (words, lost) in [
        ("gaussian --sigma 1", &[][..]),
        ("threshold --above 3", &["add_offset", "scale_factor", "units"]),
        ("max --crop :3,:,:", &[]),
        ("max --crop 1:,:,:", &["offset"]),
        ("bin --factor 2,1,1", &["offset", "resolution"]),
    ] {
        let ran = scratch.ok(&format!("{words} --force in.zarr out.zarr"));
        assert_eq!(ran.stderr().contains("\"offset\""), lost.contains(&"offset"), "{words}");
        let kept = scratch.json("out.zarr/.zattrs");
        for (key, value) in attributes.as_object().unwrap() {
            assert_eq!(kept.get(key), (!lost.contains(&&**key)).then_some(value), "{words}: {key}");
        }
    }
}

#[test]
fn an_output_keeps_the_version_and_the_labels() {
    let scratch = with_labels();
    for _ in 0..2 {
        assert_eq!(scratch.ok("max --force in.zarr out.zarr").stderr(), "");
        assert_eq!(scratch.json("out.zarr/0/.zarray")["compressor"]["id"], "blosc");
        assert!(scratch.tree("out.zarr/labels") == scratch.tree("in.zarr/labels"));
    }
    for shard in 0..3 {
        scratch.ok(&format!("max --shard {shard}/3 in.zarr merged.zarr"));
    }
    scratch.ok("max --format zarr in.zarr in.zarr/labels/more");
    assert!(!scratch.path("in.zarr/labels/more/labels").exists());
    std::fs::remove_dir_all(scratch.path("in.zarr")).unwrap();
    scratch.ok("merge merged.zarr");
    assert!(scratch.tree("merged.zarr") == scratch.tree("out.zarr"));
}

#[test]
fn labels_that_do_not_fit_are_left_out() {
    let scratch = with_labels();
    for words in ["max --crop 1:,:,:", "bin --factor 2", "max --zarr-version 3", "max --axes tyx"] {
        scratch.ok(&format!("{words} --force in.zarr out.zarr")).says(&["--dataset labels/cells"]);
        assert!(!scratch.path("out.zarr/labels").exists(), "{words}");
    }
}

#[test]
fn the_xml_of_bioformats2raw_is_kept_where_it_is_true() {
    let scratch = Scratch::new();
    scratch.write("in.zarr/.zgroup", GROUP);
    scratch.write("in.zarr/.zattrs", r#"{"bioformats2raw.layout": 3}"#);
    scratch.write(format!("in.zarr/{XML}"), "<OME/>");
    save_image(&scratch, "in.zarr/0", SLICES);
    scratch.ok("max in.zarr out.zarr");
    scratch.ok("max out.zarr again.zarr");
    assert_eq!(scratch.read(format!("again.zarr/{XML}")), b"<OME/>");
    save_image(&scratch, "in.zarr/1", SLICES);
    scratch.fails("max in.zarr two.zarr", 2, &["2 series", "--series"]);
    for words in ["--type f32 out.zarr", "--z-range 1: out.zarr", "--series 1 in.zarr"] {
        scratch.ok(&format!("max --force {words} other.zarr")).says(&[XML, "left out"]);
        assert!(!scratch.path("other.zarr/OME").exists());
    }
}

fn with_plate() -> Scratch {
    let scratch = Scratch::new();
    for group in ["", "A", "A/1", "A/2"] {
        scratch.write(format!("in.zarr/{group}/.zgroup"), GROUP);
        scratch.write(format!("in.zarr/{group}/.zattrs"), "{}");
    }
    let wells = json!([{ "path": "A/1" }, { "path": "A/2" }]);
    add_attribute(&scratch, "in.zarr", "plate", json!({ "version": "0.4", "wells": wells }));
    for well in ["in.zarr/A/1", "in.zarr/A/2"] {
        add_attribute(&scratch, well, "well", json!({ "images": [{ "path": "0" }] }));
        save_image(&scratch, &format!("{well}/0"), SLICES);
    }
    scratch.write(format!("in.zarr/{XML}"), "<OME/>");
    scratch
}

#[test]
fn a_plate_stays_a_plate() {
    let scratch = with_plate();
    scratch.ok("max -r --dry-run --out-dir out.zarr in.zarr");
    assert!(!scratch.path("out.zarr").exists());
    scratch.ok("max -r --out-dir out.zarr in.zarr");
    for file in [".zattrs", "A/.zgroup", "A/2/.zattrs"] {
        assert_eq!(
            scratch.json(&format!("out.zarr/{file}")),
            scratch.json(&format!("in.zarr/{file}"))
        );
    }
    assert_eq!(scratch.read(format!("out.zarr/{XML}")), b"<OME/>");
    scratch.ok("bin --factor 2 -r --force --out-dir out.zarr in.zarr").says(&[XML]);
    assert!(!scratch.path(format!("out.zarr/{XML}")).exists());

    scratch.ok("max -r --zarr-version 3 --out-dir new.zarr in.zarr");
    let ome = &scratch.json("new.zarr/zarr.json")["attributes"]["ome"];
    assert_eq!(
        (&ome["version"], &ome["plate"]["wells"][1]["path"]),
        (&json!("0.5"), &json!("A/2"))
    );
    scratch.fails("max -r --force --out-dir new.zarr in.zarr", 1, &["never replaced"]);
}

#[test]
fn a_plate_that_lacks_an_image_is_no_plate() {
    let scratch = with_plate();
    scratch.ok("max -r --include A/1/* --out-dir some in.zarr").says(&["only some"]);
    scratch.write("in.zarr/A/2/0/0/0.0.0", "rot");
    scratch.fails("max -r --out-dir failed in.zarr", 1, &["damaged"]);
    for folder in ["some", "failed"] {
        assert_eq!(scratch.names(folder), ["A"]);
        assert!(scratch.path(format!("{folder}/A/1/.zgroup")).exists());
    }
}

#[test]
fn a_plate_in_shards_is_no_plate_until_its_images_are_merged() {
    let scratch = with_plate();
    for words in ["--shard 0/2", "--shard 1/2", "--shard 1/2 --skip-existing"] {
        scratch.ok(&format!("max -r {words} --out-dir out.zarr in.zarr")).says(&["merge each"]);
        assert!(!scratch.path("out.zarr/.zgroup").exists());
        assert!(!scratch.path("out.zarr/A/1/.zgroup").exists());
    }
    scratch.ok("merge out.zarr/A/1/0");
    scratch.ok("merge out.zarr/A/2/0");
    scratch.ok("max -r --skip-existing --out-dir out.zarr in.zarr");
    scratch.ok("max -r --out-dir whole.zarr in.zarr");
    assert!(scratch.tree("out.zarr") == scratch.tree("whole.zarr"));
}

#[test]
fn a_note_names_the_groups_that_are_left_out() {
    let scratch = with_labels();
    scratch.write("in.zarr/tables/.zgroup", GROUP);
    scratch.ok("max in.zarr out.zarr").says(&["other groups (tables) are left out"]);
}

#[test]
fn a_file_that_only_resembles_a_chunk_is_never_replaced() {
    let scratch = with_labels();
    scratch.ok("max in.zarr out.zarr");
    scratch.write("out.zarr/0/1.c", "int main;");
    scratch.fails("max --force in.zarr out.zarr", 1, &["1.c", "never replaced"]);
}
