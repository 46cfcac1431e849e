//! What the releases stored must keep its meaning: the same voxels and metadata, in whatever bytes.

use std::{fs, path::Path};

use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::support::Scratch;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/released");
const NAMES: [&str; 5] = ["imagej.tif", "ome.ome.tif", "plain.tif", "scaled.nii.gz", "shaped.tif"];

/// A copy of a release's folder, with the parts at the top, and the inputs that all releases share.
fn released(commit: &str) -> Scratch {
    let scratch = Scratch::new();
    for (from, to) in [(commit, ""), ("e59a859/inputs", "inputs")] {
        let from = Path::new(RELEASES).join(from);
        for file in WalkDir::new(&from).into_iter().flatten().filter(|it| it.path().is_file()) {
            let name = file.path().strip_prefix(&from).unwrap();
            let name = Path::new(to).join(name.strip_prefix("parts").unwrap_or(name));
            scratch.write(name, fs::read(file.path()).unwrap());
        }
    }
    scratch
}

/// Compares the voxels and these fields of `info`.
#[track_caller]
fn assert_same(scratch: &Scratch, names: [&str; 2], fields: &[&str]) {
    let [found, expected] = names.map(|name| {
        let info = scratch.ok(&format!("info --json {name}")).json();
        let field = |field: &&str| info.get(field).unwrap().clone();
        let voxels = scratch.ok(&format!("convert --format raw {name} -")).output.stdout;
        (Vec::<Value>::from_iter(fields.iter().map(field)), voxels)
    });
    assert_eq!(found.0, expected.0, "{fields:?} of {names:?}");
    assert!(found.1 == expected.1, "the voxels of {names:?} differ");
}

/// Compares all that `info` tells of two images of one format.
#[track_caller]
fn assert_same_image(scratch: &Scratch, found: &str, expected: &str) {
    let fields = "flavour axes shape type spacing unit origin direction time_step scale";
    assert_same(scratch, [found, expected], &Vec::from_iter(fields.split(' ')));
}

/// What must be the same in any format.
const GRID: [&str; 5] = ["extent", "volumes", "type", "spacing", "unit"];

#[test]
fn filters_give_the_released_images() {
    let scratch = released("e59a859");
    for name in NAMES {
        scratch.ok(&format!("median --size 3 inputs/{name} {name}"));
        assert_same_image(&scratch, name, &format!("expected/{name}"));
    }
}

#[test]
fn the_parts_of_the_first_release_merge() {
    let scratch = released("e59a859");
    for name in NAMES {
        scratch.ok(&format!("merge {name}"));
        assert_same_image(&scratch, name, &format!("expected/{name}"));
    }
}

#[test]
fn the_parts_of_the_second_release_merge() {
    let scratch = released("0aa3930");
    scratch.ok("merge cropped.tif");
    assert_same_image(&scratch, "cropped.tif", "expected/cropped.tif");
    scratch.ok("merge map.mrc");
    assert_same(&scratch, ["map.mrc", "expected/map.tif"], &GRID);
    if cfg!(feature = "zarr") {
        scratch.ok("merge store.ome.zarr");
        assert_same(&scratch, ["store.ome.zarr", "expected/store.tif"], &GRID);
    }
}

#[test]
fn the_files_that_a_release_wrote_are_read() {
    let scratch = released("0aa3930");
    let mut names = scratch.names("written");
    assert_eq!(names.len(), 5);
    names.retain(|name| cfg!(feature = "zarr") || !name.ends_with(".zarr"));
    for name in names {
        scratch.ok(&format!("convert --force written/{name} written.tif"));
        // The source had no spacing, for which NIfTI stores 1.
        let fields = if name.contains(".nii") { &GRID[..3] } else { &GRID };
        assert_same(&scratch, ["written.tif", "expected/written.tif"], fields);
    }
}

#[test]
fn a_job_that_a_release_began_is_finished_without_its_parts() {
    let scratch = released("e59a859");
    for name in NAMES {
        let shard = |index| {
            scratch.ok(&format!("median --skip-existing --shard {index}/2 inputs/{name} {name}"))
        };
        shard(1);
        scratch.fails(&format!("merge {name}"), 1, &["another version", "--skip-existing"]);
        shard(0);
        scratch.ok(&format!("merge {name}"));
        assert_same_image(&scratch, name, &format!("expected/{name}"));
    }
}

#[cfg(feature = "zarr")]
#[test]
fn a_store_that_a_release_began_is_finished_in_any_layout() {
    for layout in ["--chunks 16,16,4 --levels 2", "--chunks 5,5,2"] {
        let scratch = released("0aa3930");
        let words = format!("median {layout} inputs/imagej.tif");
        scratch.ok(&format!("{words} --skip-existing --shard 1/2 store.ome.zarr"));
        scratch.fails("merge store.ome.zarr", 1, &[]);
        scratch.ok(&format!("{words} --skip-existing --shard 0/2 store.ome.zarr"));
        scratch.ok("merge store.ome.zarr");
        scratch.ok(&format!("{words} single.ome.zarr"));
        assert!(scratch.tree("store.ome.zarr") == scratch.tree("single.ome.zarr"), "{layout}");
    }
}

#[test]
fn a_folder_that_a_release_began_is_finished() {
    // The first release left no marker, so its slices count only if they hold the same image.
    for (commit, words) in
        [("e59a859", "median"), ("e59a859", "median --compress deflate"), ("0aa3930", "median")]
    {
        let scratch = released(commit);
        for index in [1, 0] {
            scratch.ok(&format!(
                "{words} --skip-existing --shard {index}/2 inputs/imagej.tif unfinished/"
            ));
        }
        scratch.ok(&format!("{words} inputs/imagej.tif whole/"));
        assert!(scratch.tree("unfinished") == scratch.tree("whole"), "{commit}: {words}");
    }
}

#[test]
fn parts_merge_under_names_that_a_job_refuses() {
    let scratch = released("0aa3930");
    for (name, sample, cause) in
        [("wide.ome.tif", "u64", "without .ome"), ("volume.mrcs", "f32", "in .mrc")]
    {
        let words = format!("convert --type {sample} --crop 0:2,0:2,0:2 inputs/plain.tif");
        scratch.fails(&format!("{words} {name}"), 2, &[cause]);
        scratch.fails(&format!("{words} --shard 0/3 {name}"), 2, &[cause]);
        scratch.ok(&format!("merge {name}"));
        scratch.ok(&format!("{words} --force expected.tif"));
        assert_same(&scratch, [name, "expected.tif"], &["type"]);
    }
}

#[test]
fn another_job_deletes_nothing_that_a_release_began() {
    let scratch = released("0aa3930");
    let shard = |index| format!("max --skip-existing --shard {index}/2 inputs/imagej.tif");
    let slices = || [0, 1, 2].map(|it| scratch.read(format!("unfinished/slice_000{it}.tif")));
    let before = slices();
    scratch.ok(&format!("{} unfinished/", shard(1)));
    scratch.fails(&format!("{} unfinished/", shard(0)), 1, &["another result", "--force"]);
    assert!(slices() == before);
    if cfg!(feature = "zarr") {
        let before = scratch.tree("store.ome.zarr");
        scratch.fails(&format!("{} --chunks 5,5,2 store.ome.zarr", shard(1)), 1, &["unfinished"]);
        assert!(scratch.tree("store.ome.zarr") == before);
    }
}

#[test]
fn the_released_specs_and_reports_run() {
    for (commit, spec, input, expected) in [
        ("e59a859", "spec.json", "imagej.tif", "spec.tif"),
        ("e59a859", "report.json", "imagej.tif", "spec.tif"),
        ("0aa3930", "report.json", "imagej.tif", "report.tif"),
        ("0aa3930", "spec.txt", "plain.tif", "spec.tif"),
    ] {
        let scratch = released(commit);
        scratch.ok(&format!("run --spec {spec} --report new.json inputs/{input} out.tif"));
        assert_same_image(&scratch, "out.tif", &format!("expected/{expected}"));
        if spec == "report.json" {
            let (new, old) = (scratch.json("new.json"), scratch.json("report.json"));
            // The releases left these options out while they had their defaults.
            let left_out = json!({ "repeat": 1, "subtract": false, "divide": false });
            let mut spec = new["spec"].clone();
            for stage in spec["stages"].as_array_mut().unwrap() {
                stage.as_object_mut().unwrap().retain(|name, it| left_out.get(name) != Some(it));
            }
            assert_eq!(spec, old["spec"]);
            for (field, value) in old.as_object().unwrap() {
                let kind = std::mem::discriminant;
                assert_eq!(new.get(field).map(kind), Some(kind(value)), "{field}");
            }
        }
    }
}

#[test]
fn raw_voxels_stay_raw_under_an_ending_that_mrc_shares() {
    let scratch = Scratch::new();
    scratch.write("in.rec", [1, 2, 3, 4, 5, 6]);
    scratch.ok("convert --raw 3,2,1:u8 in.rec out.rec");
    scratch.assert_same_bytes("in.rec", "out.rec");
}
