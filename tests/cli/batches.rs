//! Many inputs into one folder.

use crate::support::{SAMPLE, Scratch, Volume, run};

on_each_engine!(a_bad_file_is_reported_and_the_others_are_done);

fn a_bad_file_is_reported_and_the_others_are_done(scratch: &Scratch) {
    let inputs = [("a", "u16", 7), ("c", "f32", 3), ("d", "u16", 11)]
        .map(|(name, sample, depth)| (name, Volume::noise(sample, [13, 11, depth])));
    inputs.iter().for_each(|(name, input)| scratch.save(format!("{name}.nii"), input));
    scratch.write("b.nii", &inputs[0].1.to_nifti()[..1000]);
    let words = "median --out-dir out --report r.json a.nii b.nii c.nii absent.nii d.nii";
    scratch.fails(words, 1, &["3 done", "2 failed", "see the errors for b.nii and absent.nii"]);
    assert_eq!(scratch.names("out"), ["a.nii", "c.nii", "d.nii"]);
    for (name, input) in &inputs {
        let alone = scratch.filter("median --device cpu", input);
        assert_eq!(scratch.load(format!("out/{name}.nii")), alone);
    }
    let report = scratch.json("r.json");
    let statuses: Vec<_> =
        report["files"].as_array().unwrap().iter().map(|it| &it["status"]).collect();
    assert_eq!(statuses, ["done", "failed", "done", "failed", "done"]);
}

#[test]
fn recursive_mirrors_the_tree_and_skip_existing_resumes() {
    let scratch = Scratch::new();
    let volume = Volume::noise("u8", [5, 4, 3]);
    for name in ["study/one/t1.nii", "study/two/t1.nii", "study/.hidden/t1.nii"] {
        scratch.save(name, &volume);
    }
    scratch.write("study/two/stack.TIF", SAMPLE);
    scratch.write("study/notes.txt", "not a volume");
    #[cfg(unix)]
    std::os::unix::fs::symlink("..", scratch.path("study/one/loop")).unwrap();

    let words = "min --recursive --compress lzw --out-dir study/done study";
    assert!(scratch.ok(&format!("{words} --dry-run")).stdout().contains("stack.TIF"));
    assert!(!scratch.path("study/done").exists());
    scratch.ok(words);
    assert_eq!(scratch.names("study/done"), ["one", "two"]);
    assert_eq!(scratch.names("study/done/one"), ["t1.nii"]);
    assert_eq!(scratch.names("study/done/two"), ["stack.TIF", "t1.nii"]);

    assert_eq!(scratch.ok("info --json study/done/two/stack.TIF").json()["compression"], "lzw");

    let first = scratch.read("study/done/one/t1.nii");
    std::fs::remove_file(scratch.path("study/done/one/t1.nii")).unwrap();
    scratch.write("study/done/two/t1.nii", "kept");
    scratch.ok(&format!("{words} --skip-existing -v")).says(&["1 done, 2 skipped"]);
    assert_eq!(scratch.read("study/done/one/t1.nii"), first);
    assert_eq!(scratch.read("study/done/two/t1.nii"), b"kept");
    scratch.fails(words, 1, &["--force", "3 failed"]);
}

#[test]
fn a_folder_is_one_volume_and_format_renames() {
    let scratch = Scratch::new();
    let expected = scratch.filter("max", &Volume::noise("u8", [7, 6, 5]));
    scratch.ok("convert input.nii scan.1/");
    scratch.ok("max --out-dir slices scan.1");
    assert_eq!(scratch.names("slices/scan.1"), scratch.names("scan.1"));
    scratch.ok("convert --format nifti --out-dir stacks slices/scan.1/");
    assert_eq!(scratch.load("stacks/scan.1.nii").values, expected.values);
}

#[test]
fn clashes_are_refused_before_any_work() {
    let scratch = Scratch::new();
    let volume = Volume::noise("u8", [5, 4, 3]);
    ["first.nii", "a/t1.nii", "b/t1.nii"].iter().for_each(|name| scratch.save(name, &volume));
    scratch.fails("min --out-dir out first.nii a/t1.nii b/t1.nii", 2, &["a/t1.nii", "b/t1.nii"]);
    assert!(!scratch.path("out").exists());
    scratch.fails("min -f --out-dir a first.nii a/t1.nii", 1, &["never overwritten"]);
    scratch.fails("min -f --out-dir a --report first.nii first.nii", 1, &["never overwritten"]);
    assert_eq!(scratch.names("a"), ["t1.nii"]);
    assert_eq!([scratch.load("first.nii"), scratch.load("a/t1.nii")], [volume.clone(), volume]);
}

#[test]
fn the_slices_of_a_folder_are_inputs_of_the_whole_batch() {
    let scratch = Scratch::new();
    scratch.write("other/slice_0003.tif", SAMPLE);
    scratch.ok("convert other/slice_0003.tif scan/");
    let slice = scratch.read("scan/slice_0003.tif");
    for words in ["--report scan/slice_0003.tif --out-dir out", "--out-dir scan"] {
        scratch.fails(
            &format!("min -f {words} scan other/slice_0003.tif"),
            1,
            &["never overwritten"],
        );
        assert_eq!(scratch.read("scan/slice_0003.tif"), slice);
    }
}

#[test]
fn the_report_may_lie_in_the_new_folder() {
    let scratch = Scratch::new();
    scratch.write("in.tif", SAMPLE);
    scratch.ok("min --dry-run --report out/r.json --out-dir out in.tif");
    assert_eq!(scratch.names(""), ["in.tif"]);
    scratch.ok("min --report out/r.json --out-dir out in.tif");
    assert_eq!(scratch.names("out"), ["in.tif", "r.json"]);
}

#[test]
fn a_reader_that_has_gone_does_not_hide_a_failure() {
    let scratch = Scratch::new();
    for words in ["--report -", "--dry-run"] {
        scratch.write("in.tif", SAMPLE);
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        run(scratch
            .command(&format!("min -f {words} --out-dir out in.tif absent.tif"))
            .stdout(writer))
        .exits(1);
    }
}

#[test]
fn include_takes_only_the_names_that_match() {
    let scratch = Scratch::new();
    let volume = Volume::noise("u8", [5, 4, 3]);
    for name in ["a/func/a_bold.nii", "a/anat/a_T1w.nii", "a/anat/a_T2w.nii", "b_bold.nii"] {
        scratch.save(format!("study/{name}"), &volume);
    }
    scratch.write("study/b_bold.json", "{}");
    scratch.write("study/scan.vol", volume.to_raw());
    for (words, expected) in [
        ("--include '*_bold.*'", &["a_bold.nii", "b_bold.nii"][..]),
        ("--include '*T[1]w.nii' --include 'b_*'", &["a_T1w.nii", "b_bold.nii"]),
        ("--include 'anat/*'", &["a_T1w.nii", "a_T2w.nii"]),
        ("--include 'a/**/*bold.nii'", &["a_bold.nii"]),
        ("--include '*.vol' --raw 5,4,3:u8", &["scan.vol"]),
    ] {
        let report = scratch.ok(&format!("min -rf {words} --report - --out-dir out study")).json();
        let inputs = report["files"].as_array().unwrap().iter().map(|file| &file["input"]);
        let names = inputs.map(|it| it.as_str().unwrap().rsplit(['/', '\\']).next().unwrap());
        assert_eq!(names.collect::<Vec<_>>(), expected, "{words}");
    }
    scratch.fails("min -r --include '*.mrc' --out-dir o study", 1, &["--include '*.mrc'"]);
    scratch.fails("min -r --include '[a' --out-dir o study", 2, &["--include", "pattern"]);
    scratch.fails(
        "min -r --include '*.{a,b}' --out-dir o study",
        2,
        &["--include", "once for each"],
    );
    scratch.fails("min --include '*' --out-dir o study", 2, &["--recursive"]);
}

#[test]
fn several_series_are_refused_unless_one_or_all_are_chosen() {
    let scratch = Scratch::new();
    scratch.write("two.ome.tif", include_bytes!("../../testdata/files/two_series.tif"));
    scratch.write("one.tif", SAMPLE);
    assert_eq!(scratch.ok("info --json two.ome.tif").json()["series"], 2);
    scratch.fails("max two.ome.tif out.tif", 2, &["2 series", "--series N", "--series all"]);
    scratch.fails("stats two.ome.tif", 2, &["--series"]);
    scratch.fails("max --series all two.ome.tif out.tif", 2, &["--out-dir"]);
    scratch.ok("max --series all --out-dir out --report r.json two.ome.tif one.tif");
    assert_eq!(scratch.names("out"), ["one.tif", "two_s0.ome.tif", "two_s1.ome.tif"]);
    for series in 0..2 {
        scratch.ok(&format!("max --series {series} two.ome.tif {series}.ome.tif"));
        scratch
            .assert_same_bytes(&format!("{series}.ome.tif"), &format!("out/two_s{series}.ome.tif"));
        assert_eq!(scratch.json("r.json")["files"][series]["series"], series);
    }
    scratch.write("two_s1.ome.tif", SAMPLE);
    let words = "max --series all --out-dir clash two.ome.tif two_s1.ome.tif";
    scratch.fails(words, 2, &["would both be written"]);
}

#[test]
fn an_input_that_is_newer_than_its_output_is_not_skipped() {
    let scratch = Scratch::new();
    ["a.nii", "b.nii"].iter().for_each(|name| scratch.save(name, &Volume::noise("u8", [5, 4, 3])));
    let words = "min --skip-existing --out-dir out a.nii b.nii";
    scratch.ok(words);
    scratch.write("out/b.nii", "stale");
    scratch.backdate("out/b.nii");
    let error = "b.nii: it is newer than its output";
    scratch.fails(words, 1, &[error, "1 skipped, 1 failed"]);
    scratch.fails("min --skip-existing b.nii out/b.nii", 1, &[error]);
    assert_eq!(scratch.read("out/b.nii"), b"stale");
    std::fs::remove_file(scratch.path("out/b.nii")).unwrap();
    scratch.ok(words);
    scratch.assert_same_bytes("out/a.nii", "out/b.nii");

    // Other files in a folder of slices are no change to it.
    scratch.ok("convert a.nii slices/");
    scratch.ok("min slices slices/least.tif");
    scratch.backdate("slices/least.tif");
    scratch.ok("min --skip-existing slices slices/least.tif");
}
