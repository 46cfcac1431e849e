//! Zarr stores in and out. `tests/peers/against_zarr.py` holds them against the reference readers.

mod arrays;
mod kept;

use std::fs;

use serde_json::{Value, json};

use crate::support::{SAMPLE, Scratch, Volume};

on_each_engine!(a_store_is_the_same_whatever_the_cut);

fn with_input(volume: &Volume) -> Scratch {
    let scratch = Scratch::new();
    scratch.save("in.nii", volume);
    scratch
}

fn values(scratch: &Scratch, words: &str) -> Vec<f64> {
    scratch.ok(&format!("{words} --force values.nii"));
    scratch.load("values.nii").values
}

/// The metadata of 4 by 3 by 2 bytes in chunks of one slice, with these fields changed.
fn plain_array(changes: Value) -> String {
    let mut array = json!({
        "zarr_format": 2, "shape": [2, 3, 4], "chunks": [1, 3, 4], "dtype": "|u1",
        "compressor": null, "fill_value": 7, "order": "C", "filters": null,
    });
    array.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    array.to_string()
}

#[test]
fn voxels_and_geometry_come_back() {
    let mut volume = Volume::noise("i16", [21, 10, 14]).split_in_time(2);
    volume.spacing = [0.5, 0.25, 2.0];
    let scratch = with_input(&volume);
    for version in [2, 3] {
        for method in ["none", "deflate", "zstd"] {
            let options = format!("--zarr-version {version} --compress {method} --chunks 8,4,3");
            scratch.ok(&format!("convert {options} --force in.nii out.zarr"));
            assert_eq!(values(&scratch, "convert out.zarr"), volume.values, "{options}");
            assert_eq!(scratch.load("values.nii").spacing, volume.spacing);
            assert_eq!(scratch.ok("info --json out.zarr/").json()["axes"], "tzyx");
        }
    }
}

#[test]
fn each_level_is_a_bin_of_the_one_before() {
    for sample in ["u8", "i16", "f32"] {
        let volume = Volume::noise(sample, [37, 22, 13]);
        let offset = if sample == "u8" { 0.0 } else { 15000.0 };
        let scratch = with_input(&volume.map(sample, |it| it - offset));
        scratch.ok("convert --levels 4 --chunks 5,8,3 in.nii out.zarr");
        for level in 1..4 {
            let binned =
                values(&scratch, &format!("bin --factor 2 --dataset {} out.zarr", level - 1));
            assert_eq!(values(&scratch, &format!("convert out.zarr/{level}")), binned);
        }
        scratch.ok("max out.zarr again.zarr");
        assert_eq!(scratch.names("again.zarr"), ["0", "1", "2", "3", "zarr.json"]);
    }
}

#[test]
fn a_level_of_labels_breaks_ties_as_bin_does() {
    for (sample, depth, factor) in [("u8", 13, "2"), ("i16", 1, "2,2,1"), ("f32", 6, "2")] {
        let volume = Volume::noise(sample, [37, 22, depth]);
        let scratch = with_input(&volume.map(sample, |it| it % 5.0));
        scratch.ok("convert --values labels --levels 2 --chunks 5,8,3 in.nii out.zarr");
        let binned = values(&scratch, &format!("bin --factor {factor} --by mode in.nii"));
        assert_eq!(values(&scratch, "convert out.zarr/1"), binned, "{sample}");
    }
}

#[test]
fn by_default_the_last_level_is_under_512_wide() {
    let scratch = with_input(&Volume::noise("u8", [1024, 4, 4]));
    scratch.ok("convert in.nii out.zarr");
    assert_eq!(scratch.json("out.zarr/2/zarr.json")["shape"], json!([1, 1, 256]));
    assert!(!scratch.path("out.zarr/3").exists());
    assert_eq!(scratch.ok("info --json out.zarr").json()["compression"], "zstd");
}

fn a_store_is_the_same_whatever_the_cut(scratch: &Scratch) {
    scratch.save("in.nii", &Volume::noise("u16", [330, 300, 12]));
    scratch.ok("convert --chunks 50,64,7 --levels 3 in.nii in.zarr");
    scratch.ok("max --border wrap in.zarr whole.zarr");
    assert_eq!(values(scratch, "convert whole.zarr"), values(scratch, "max --border wrap in.nii"));
    for cut in ["--slab-depth 1 --threads 1", "--slab-depth 5 --threads 3", "--memory 1M"] {
        scratch.ok(&format!("max --border wrap {cut} --force in.zarr cut.zarr"));
        assert!(scratch.tree("cut.zarr") == scratch.tree("whole.zarr"), "{cut}");
    }
}

#[test]
fn a_crop_lies_over_its_input() {
    let scratch = Scratch::new();
    scratch.write("in.tif", SAMPLE);
    scratch.ok("convert --voxel-size 2um --chunks 16 in.tif in.zarr");
    let words = "run 'median | bin --factor 2' --crop 20:50,18:,4:9";
    scratch.ok(&format!("{words} in.zarr out.zarr"));
    assert_eq!(values(&scratch, "convert out.zarr"), values(&scratch, &format!("{words} in.tif")));
    let info = scratch.ok("info --json out.zarr").json();
    assert_eq!(info["origin"], json!([41.0, 37.0, 9.0]));
    assert_eq!(info["spacing"], json!([4.0, 4.0, 4.0]));
}

#[test]
fn only_a_store_or_a_file_is_replaced_and_only_with_force() {
    let scratch = with_input(&Volume::noise("u8", [9, 8, 7]));
    scratch.ok("min --chunks 2 --zarr-version 2 in.nii out.zarr");
    let old = scratch.tree("out.zarr");
    scratch.fails("max in.nii out.zarr", 1, &["--force"]);
    scratch.ok("max --skip-existing in.nii out.zarr/");
    assert!(scratch.tree("out.zarr") == old);
    scratch.write("file.zarr", "a file");
    for name in ["out.zarr", "file.zarr", "new.zarr"] {
        scratch.ok(&format!("max --force in.nii {name}"));
    }
    assert!(scratch.tree("out.zarr") == scratch.tree("new.zarr"));
    assert!(scratch.tree("file.zarr") == scratch.tree("new.zarr"));
    scratch.write("notes.zarr/thesis.txt", "years of work");
    scratch.fails("max --force in.nii notes.zarr", 1, &["never replaced"]);
    assert_eq!(scratch.names(""), ["file.zarr", "in.nii", "new.zarr", "notes.zarr", "out.zarr"]);
}

#[test]
fn an_input_is_never_overwritten() {
    let scratch = with_input(&Volume::noise("u8", [9, 8, 7]));
    scratch.ok("convert --levels 2 in.nii in.zarr");
    scratch.ok("convert in.nii in.zarr/scan.nii");
    let before = scratch.tree("in.zarr");
    for words in [
        "in.zarr in.zarr/",
        "in.zarr/1 in.zarr",
        "--dataset 1 in.zarr in.zarr",
        "in.zarr/scan.nii in.zarr",
        "--format zarr in.zarr in.zarr/0",
        "--format zarr in.zarr in.zarr/1",
        "--format raw in.zarr in.zarr/0/c/0/0/0",
        "--mask in.zarr in.nii in.zarr",
        "--out-dir . in.zarr",
    ] {
        let ran = crate::support::run(&mut scratch.command(&format!("max --force {words}")));
        assert!(
            !ran.output.status.success() && ran.stderr().contains("input"),
            "{words}: {}",
            ran.stderr()
        );
        assert!(scratch.tree("in.zarr") == before, "{words}");
    }
}

#[test]
fn merged_shards_equal_a_single_run() {
    let scratch = with_input(&Volume::noise("u16", [30, 20, 46]).split_in_time(2));
    for (options, count) in
        [("--chunks 8,8,4 --levels 4", 4), ("--chunks 9,9,3 --levels 2", 7), ("", 3)]
    {
        let words = format!("median --z-range 1:22 {options} --force in.nii");
        scratch.ok(&format!("{words} single.zarr"));
        for index in (0..count).rev() {
            scratch.ok(&format!("{words} merged.zarr --shard {index}/{count}"));
        }
        scratch.ok("merge --force merged.zarr/");
        assert!(scratch.tree("merged.zarr") == scratch.tree("single.zarr"), "{options}");
        assert_eq!(scratch.names(""), ["in.nii", "merged.zarr", "single.zarr"]);
    }
    scratch.ok("merge --skip-existing merged.zarr");
}

#[test]
fn a_store_of_shards_opens_only_after_a_merge_that_checks_its_chunks() {
    let scratch = with_input(&Volume::noise("u8", [9, 8, 8]));
    let words = "max --chunks 9,8,4 --levels 2 in.nii out.zarr";
    scratch.ok(&format!("{words} --shard 1/2"));
    scratch.fails("merge out.zarr", 1, &["--shard 0/2"]);
    scratch.fails("max --chunks 3 in.nii out.zarr --shard 0/2", 1, &["another shape"]);
    scratch.ok(&format!("{words} --shard 0/2"));
    scratch.fails("info out.zarr", 1, &["unfinished", "merge"]);
    assert!(scratch.tree("out.zarr").keys().all(|name| !name.ends_with("zarr.json")));

    let chunk = scratch.path("out.zarr/0/c/1/0/0");
    fs::write(&chunk, "rot").unwrap();
    scratch.fails("merge out.zarr", 1, &["not what its shard wrote", "--shard 1/2"]);
    fs::remove_file(&chunk).unwrap();
    scratch.fails("merge out.zarr", 1, &["missing", "--shard 1/2"]);
    scratch.ok(&format!("{words} --shard 1/2 --force"));

    let written = || chunk.metadata().unwrap().modified().unwrap();
    let before = written();
    scratch.ok("merge out.zarr");
    assert_eq!(written(), before);
    assert_eq!(values(&scratch, "convert out.zarr"), values(&scratch, "max in.nii"));
}

#[test]
fn an_older_store_stays_until_the_merge() {
    let scratch = with_input(&Volume::noise("u8", [9, 8, 8]));
    scratch.ok("min in.nii out.zarr");
    let old = scratch.tree("out.zarr");
    scratch.fails("max --shard 0/1 in.nii out.zarr", 1, &["--force"]);
    scratch.ok("max --shard 0/1 --force in.nii out.zarr");
    scratch.fails("merge out.zarr", 1, &["--force"]);
    assert!(scratch.tree("out.zarr") == old);
}

#[test]
fn a_batch_takes_each_store_as_one_volume() {
    let scratch = with_input(&Volume::noise("u8", [9, 8, 7]));
    scratch.ok("convert --format zarr --levels 2 --out-dir study/day1 in.nii");
    scratch.ok("convert in.nii study/other.tif");
    scratch.ok("max --recursive --out-dir clean study");
    scratch.ok("max study/day1/in.zarr single.zarr");
    assert_eq!(scratch.names("clean"), ["day1", "other.tif"]);
    assert!(scratch.tree("clean/day1/in.zarr") == scratch.tree("single.zarr"));
    scratch.ok("max --format tiff --out-dir tiffs study/day1/in.zarr/");
    assert_eq!(scratch.names("tiffs"), ["in.tif"]);
}

#[test]
fn a_group_names_its_arrays_and_a_missing_chunk_is_the_fill_value() {
    let scratch = Scratch::new();
    scratch.write("in.zarr/.zgroup", r#"{"zarr_format": 2}"#);
    scratch.write("in.zarr/em/raw/.zarray", plain_array(json!({})));
    scratch.ok("info in.zarr").says(&["no chunks"]);
    scratch.write("in.zarr/em/raw/1.0.0", [1; 12]);
    assert_eq!(values(&scratch, "convert in.zarr"), [[7.0; 12], [1.0; 12]].concat());
    scratch.write("in.zarr/mask/.zarray", plain_array(json!({ "fill_value": 1 })));
    scratch.fails("info in.zarr", 1, &["--dataset", "em/raw", "mask"]);
    scratch.fails("info --dataset rwa in.zarr", 2, &["rwa", "mask"]);
    scratch.fails("info --dataset ../in.zarr/mask in.zarr", 1, &["leads out"]);
    assert_eq!(values(&scratch, "convert --dataset mask in.zarr"), [1.0; 24]);
}

/// An OME-Zarr 0.4 image of `plain_array`, whose first axis has this name, scale and translation.
fn save_image(scratch: &Scratch, folder: &str, (name, scale, shift): (&str, f64, f64)) {
    let steps = json!([
        { "type": "scale", "scale": [scale, 1, 1] },
        { "type": "translation", "translation": [shift, 5, 6] },
    ]);
    let datasets = json!([{ "path": "0", "coordinateTransformations": steps }]);
    let image = json!({ "multiscales": [{ "axes": [name, "y", "x"], "datasets": datasets }] });
    scratch.write(format!("{folder}/.zgroup"), r#"{"zarr_format": 2}"#);
    scratch.write(format!("{folder}/.zattrs"), image.to_string());
    scratch.write(format!("{folder}/0/.zarray"), plain_array(json!({})));
}

#[test]
fn lost_ome_metadata_never_passes_silently() {
    let scratch = Scratch::new();
    save_image(&scratch, "in.zarr", ("c", 1.0, 0.0));
    assert_eq!(scratch.ok("info --json in.zarr/0").json()["axes"], "cyx");
    scratch.write("in.zarr/.zattrs", r#"{"multiscales": [{"ax"#);
    scratch.fails("info in.zarr/0", 1, &[".zattrs", "damaged"]);
    scratch.ok("info --axes cyx in.zarr/0");
    fs::remove_file(scratch.path("in.zarr/.zattrs")).unwrap();
    scratch.ok("info in.zarr").says(&["no OME metadata", "--axes"]);
    scratch.fails("max in.zarr out.tif", 1, &["no OME metadata", "--axes zyx"]);
    scratch.ok("max --axes zyx in.zarr out.tif");
}

#[test]
fn metadata_that_does_not_fit_refuses_the_image_but_not_its_array() {
    let scratch = Scratch::new();
    save_image(&scratch, "in.zarr", ("c", 1.0, 0.0));
    let mut attributes = scratch.json("in.zarr/.zattrs");
    attributes["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"] =
        json!([1, 1]);
    scratch.write("in.zarr/.zattrs", attributes.to_string());
    scratch.fails("max in.zarr out.tif", 1, &["of its 3 axes", "voxels alone"]);
    for input in ["in.zarr/0", "--dataset 0 in.zarr"] {
        let info = scratch.ok(&format!("info --json {input}")).says(&["plain array"]).json();
        assert_eq!((&info["axes"], &info["spacing"][0]), (&json!("cyx"), &Value::Null));
    }
}

#[test]
fn version_0_6_is_read_if_it_only_scales_and_translates() {
    let scratch = Scratch::new();
    save_image(&scratch, "in.zarr", ("z", 1.0, 0.0));
    let save = |last: Value| {
        let axes =
            |unit| ["z", "y", "x"].map(|it| json!({ "name": it, "type": "space", "unit": unit }));
        let systems = json!([
            { "name": "stage", "axes": axes("millimeter") },
            { "name": "own", "axes": axes("nanometer") },
        ]);
        let steps = json!([{
            "type": "sequence", "input": { "path": "0" }, "output": { "name": "own" },
            "transformations": [{ "type": "scale", "scale": [4, 3, 2] }, last],
        }]);
        let datasets = json!([{ "path": "0", "coordinateTransformations": steps }]);
        let pyramids = json!([{ "coordinateSystems": systems, "datasets": datasets }]);
        let ome = json!({ "ome": { "version": "0.6", "multiscales": pyramids } });
        scratch.write("in.zarr/.zattrs", ome.to_string());
    };
    save(json!({ "type": "translation", "translation": [7, 8, 9] }));
    scratch.ok("max in.zarr out.zarr");
    let info = scratch.ok("info --json out.zarr").json();
    assert_eq!((&info["spacing"], &info["unit"]), (&json!([2.0, 3.0, 4.0]), &json!("nm")));
    assert_eq!(info["origin"], json!([9.0, 8.0, 7.0]));
    save(json!({ "type": "rotation", "rotation": [[0, 1, 0], [1, 0, 0], [0, 0, 1]] }));
    scratch.fails("info in.zarr", 1, &["rotation"]);
}

#[test]
fn chunks_are_found_whatever_separator_the_metadata_states() {
    let expected = [[7.0; 12], [1.0; 12]].concat();
    for (stated, key) in [
        (json!({}), "1/0/0"),
        (json!({ "dimension_separator": "." }), "1/0/0"),
        (json!({ "dimension_separator": "/" }), "1.0.0"),
    ] {
        let scratch = Scratch::new();
        scratch.write("in.zarr/.zarray", plain_array(stated));
        scratch.write(format!("in.zarr/{key}"), [1; 12]);
        assert_eq!(values(&scratch, "convert in.zarr"), expected, "{key}");
    }
    for key in ["c/1/0/0", "0.1.0.0"] {
        let scratch = Scratch::new();
        scratch.write("in.zarr/.zarray", plain_array(json!({})));
        scratch.write(format!("in.zarr/{key}"), [1; 12]);
        scratch.fails("max in.zarr out.tif", 1, &["names chunks as in"]);
    }
}

#[test]
fn metadata_is_read_as_java_spells_it() {
    let scratch = Scratch::new();
    scratch.write("in.zarr/1.0.0", [1; 12]);
    for (changes, fill) in [
        (json!({ "fill_value": "7" }), 7.0),
        (json!({ "fill_value": 7.0, "dtype": ">u1" }), 7.0),
        (json!({ "fill_value": "7.0", "dtype": "<u1", "filters": [] }), 7.0),
        (json!({ "fill_value": 0, "dtype": "<b1", "compressor": { "id": "null" } }), 0.0),
    ] {
        scratch.write("in.zarr/.zarray", plain_array(changes));
        assert_eq!(values(&scratch, "convert in.zarr"), [[fill; 12], [1.0; 12]].concat());
    }
}

#[test]
fn a_missing_series_keeps_its_number() {
    let scratch = Scratch::new();
    scratch.write("in.zarr/.zgroup", r#"{"zarr_format": 2}"#);
    scratch.write("in.zarr/.zattrs", r#"{"bioformats2raw.layout": 3}"#);
    save_image(&scratch, "in.zarr/1", ("z", 1.0, 0.0));
    scratch.fails("info in.zarr", 1, &["missing"]);
    scratch.ok("info --series 1 in.zarr");
    scratch.fails("max --series all --out-dir out in.zarr", 1, &["missing", "1 done"]);
    assert_eq!(scratch.names("out"), ["in_s1.zarr"]);
}

#[test]
fn only_a_forward_axis_in_space_gives_an_origin() {
    let scratch = Scratch::new();
    for (axis, origin) in [
        (("z", 2.0, 70.0), json!([6.0, 5.0, 70.0])),
        (("t", 2.0, 70.0), json!([6.0, 5.0, 0.0])),
        (("z", -2.0, 70.0), Value::Null),
    ] {
        save_image(&scratch, "in.zarr", axis);
        assert_eq!(scratch.ok("info --json --axes zyx in.zarr").json()["origin"], origin);
    }
}

#[test]
fn a_plain_array_has_the_axes_that_it_names_and_keeps_its_attributes() {
    let scratch = Scratch::new();
    scratch.write("in.zarr/.zarray", plain_array(json!({})));
    for (names, axes) in [(json!(["c", null, null]), "cyx"), (json!(["y", "x", "rgb"]), "yxq")] {
        let attributes = json!({ "_ARRAY_DIMENSIONS": names, "sample": 3 });
        scratch.write("in.zarr/.zattrs", attributes.to_string());
        scratch.ok("max --crop 1:,:,: --force in.zarr out.zarr");
        assert_eq!(scratch.json("out.zarr/.zattrs")["sample"], 3);
        assert_eq!(scratch.ok("info --json out.zarr").json()["axes"], axes);
    }
}

#[test]
fn a_group_of_images_is_never_replaced_and_a_batch_enters_it() {
    let scratch = with_input(&Volume::noise("u8", [9, 8, 7]));
    scratch.write("plate.zarr/.zgroup", r#"{"zarr_format": 2}"#);
    scratch.ok("convert in.nii plate.zarr/a.zarr");
    let before = scratch.tree("plate.zarr");
    scratch.fails("max --force in.nii plate.zarr", 1, &["never replaced"]);
    let report = "--report plate.zarr/a.zarr/report.json";
    scratch.fails(&format!("max --force {report} in.nii plate.zarr/a.zarr"), 2, &["lies in"]);
    assert!(scratch.tree("plate.zarr") == before);
    scratch.ok("max --recursive --out-dir clean plate.zarr");
    assert_eq!(scratch.names("clean"), [".zattrs", ".zgroup", "a.zarr"]);
}

#[cfg(unix)]
#[test]
fn a_link_to_nothing_is_no_missing_chunk() {
    for link in ["in.zarr/c/0/0/0", "in.zarr/c/0", "in.zarr/c"] {
        let scratch = with_input(&Volume::noise("u8", [9, 8, 7]));
        scratch.ok("convert in.nii whole.zarr");
        scratch.write("in.zarr/zarr.json", scratch.json("whole.zarr/0/zarr.json").to_string());
        fs::create_dir_all(scratch.path(link).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink("gone", scratch.path(link)).unwrap();
        scratch.fails("max in.zarr out.tif", 1, &["link to nothing"]);
    }
}

#[test]
fn damaged_and_absurd_stores_are_refused() {
    let scratch = Scratch::new();
    let huge = 1u64 << 40;
    for (metadata, words) in [
        ("".into(), "JSON is damaged"),
        ("[".repeat(100_000), "JSON is damaged"),
        (" ".repeat(17 << 20), "16 MiB"),
        (plain_array(json!({ "shape": [huge, huge, huge] })), "2^32 chunks"),
        (plain_array(json!({ "chunks": [huge, huge, huge] })), "4 GiB"),
        (plain_array(json!({ "chunks": [0, 3, 4] })), "do not suit"),
        (plain_array(json!({ "shape": [-2, 3, 4] })), "whole numbers"),
        (plain_array(json!({ "shape": [24], "chunks": [24] })), "1 axes"),
        (plain_array(json!({ "dtype": "<c8", "fill_value": [0.0, 0.0] })), "complex64"),
        (plain_array(json!({ "dtype": "<c8", "fill_value": null })), "<c8"),
        (plain_array(json!({ "compressor": { "id": "lzma" } })), "lzma"),
    ] {
        scratch.write("in.zarr/.zarray", metadata);
        scratch.fails("info in.zarr", 1, &["in.zarr", words]);
    }
    let bomb = zstd::bulk::compress(&vec![0; 1 << 24], 3).unwrap();
    let blosc_bomb =
        [&[2, 1, 0, 1][..], &[255, 255, 255, 126], &[0, 0, 1, 0], &[16, 0, 0, 0]].concat();
    for (codec, chunk) in [
        (None, vec![]),
        (None, vec![1; 11]),
        (None, vec![1; 13]),
        (None, vec![1; 1 << 16]),
        (Some("zstd"), bomb),
        (Some("blosc"), blosc_bomb),
        (Some("gzip"), vec![1; 12]),
        (Some("lz4"), vec![255; 12]),
    ] {
        let compressor = codec.map(|id| json!({ "id": id }));
        scratch.write("in.zarr/.zarray", plain_array(json!({ "compressor": compressor })));
        scratch.write("in.zarr/1.0.0", chunk);
        scratch.fails("max in.zarr out.zarr", 1, &["1.0.0", "damaged"]);
        assert_eq!(scratch.names(""), ["in.zarr"]);
    }
    scratch.fails("info in.zarr/.zarray", 1, &["name the folder"]);
    scratch.write("in.zarr.zip", b"PK\x03\x04");
    scratch.fails("info in.zarr.zip", 1, &["ZIP", "unzip"]);
    fs::remove_file(scratch.path("in.zarr/.zarray")).unwrap();
    scratch.fails("info in.zarr", 1, &["unfinished or was not copied whole"]);
}

#[test]
fn options_that_cannot_hold_are_refused_before_any_work() {
    let scratch = with_input(&Volume::noise("u8", [9, 8, 7]));
    for (words, message) in [
        ("--levels 9 in.nii out.zarr", "at most 4 levels"),
        ("--chunks 0,1,1 in.nii out.zarr", "128,128,64"),
        ("--compress lzw in.nii out.zarr", "no LZW"),
        ("--levels 2 in.nii out.tif", "for Zarr"),
        ("--format zarr in.nii -", "pipe"),
        ("--dataset 0 in.nii out.zarr", "no Zarr store"),
    ] {
        scratch.fails(&format!("max {words}"), 2, &[message]);
    }
    assert_eq!(scratch.names(""), ["in.nii"]);
}
