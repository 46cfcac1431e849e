//! What the release e59a859 wrote, and a program against its API. All of it must keep working.

use std::{fs, path::Path, process::Command};

use crate::support::{Scratch, run};

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/released/e59a859");
const NAMES: [&str; 5] = ["imagej.tif", "ome.ome.tif", "plain.tif", "scaled.nii.gz", "shaped.tif"];

/// A copy of the release's folder, with the parts at the top.
fn released() -> Scratch {
    let scratch = Scratch::new();
    let kept = ["", "inputs", "expected", "unfinished"].map(|folder| (folder, folder));
    for (folder, to) in kept.into_iter().chain([("parts", "")]) {
        for entry in fs::read_dir(Path::new(RELEASE).join(folder)).unwrap().flatten() {
            if let Ok(content) = fs::read(entry.path()) {
                scratch.write(Path::new(to).join(entry.file_name()), content);
            }
        }
    }
    scratch
}

#[test]
fn filters_give_the_released_bytes() {
    let scratch = released();
    for name in NAMES {
        scratch.ok(&format!("median --size 3 inputs/{name} {name}"));
        scratch.assert_same_bytes(name, &format!("expected/{name}"));
    }
}

#[test]
fn released_parts_merge() {
    let scratch = released();
    for name in NAMES {
        scratch.ok(&format!("merge {name}"));
        scratch.assert_same_bytes(name, &format!("expected/{name}"));
    }
}

#[test]
fn a_job_that_the_release_began_is_finished() {
    let scratch = released();
    for name in NAMES {
        let first = format!("{name}.part-0-of-2");
        let before = scratch.read(&first);
        fs::remove_file(scratch.path(format!("{name}.part-1-of-2"))).unwrap();
        for index in 0..2 {
            scratch.ok(&format!("median --skip-existing --shard {index}/2 inputs/{name} {name}"));
        }
        assert!(scratch.read(&first) == before, "{first} was written again");
        scratch.ok(&format!("merge {name}"));
        scratch.assert_same_bytes(name, &format!("expected/{name}"));
    }
}

#[test]
fn a_folder_that_the_release_began_is_finished() {
    let scratch = released();
    for index in [1, 0] {
        scratch
            .ok(&format!("median --skip-existing --shard {index}/2 inputs/imagej.tif unfinished/"));
    }
    scratch.ok("convert --format raw unfinished resumed");
    scratch.ok("median inputs/imagej.tif whole/");
    scratch.ok("convert --format raw whole expected.raw");
    scratch.assert_same_bytes("resumed", "expected.raw");
}

#[test]
fn the_released_spec_and_report_run() {
    let scratch = released();
    for spec in ["spec.json", "report.json"] {
        scratch
            .ok(&format!("run --spec {spec} --force --report new.json inputs/imagej.tif out.tif"));
        scratch.assert_same_bytes("out.tif", "expected/spec.tif");
        let (new, old) = (scratch.json("new.json"), scratch.json("report.json"));
        assert_eq!(new["spec"], old["spec"]);
        for (field, value) in old.as_object().unwrap() {
            let kind = std::mem::discriminant;
            assert_eq!(new.get(field).map(kind), Some(kind(value)), "{field}");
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

#[test]
fn the_released_program_passes() {
    let scratch = Scratch::new();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--example", "released-program"]);
    run(cargo.current_dir(RELEASE).env("TMPDIR", scratch.path(""))).exits(0);
    assert!(scratch.path("released-program.tif").exists());
}
