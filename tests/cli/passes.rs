//! How a job is cut into passes, and where it keeps the volumes between them.

use serde_json::Value;

use crate::support::{Scratch, Volume, run};

on_each_engine!(a_chain_of_windows_is_one_pass, many_repeats_equal_several_runs);

/// `resample` reads its input in any order, so the result of `calc` is stored.
const STORES: &str = "run 'calc v*2 | resample --factor 0.25 --by nearest'";
const EXTENT: [usize; 3] = [64, 64, 128];
/// The floats from the first voxel that is read to the last.
const STORED_BYTES: u64 = 61 * 61 * 125 * 4;

fn report(scratch: &Scratch, words: &str, input: &Volume) -> Value {
    scratch.filter(&format!("{words} --report r.json"), input);
    scratch.json("r.json")
}

fn passes(report: &Value) -> &[Value] {
    report["passes"].as_array().unwrap()
}

fn a_chain_of_windows_is_one_pass(scratch: &Scratch) {
    let words =
        "run 'median --as clean | tophat | gradient --sigma 1 | calc v+clean | bin --factor 2'";
    let report = report(scratch, words, &Volume::noise("u16", [13, 11, 7]));
    assert_eq!((passes(&report).len(), &report["scratch_bytes"]), (1, &0.into()), "{report}");
}

#[test]
fn a_level_does_not_compute_a_denoiser_again() {
    let scratch = Scratch::new();
    let (input, denoise) = (Volume::noise("f32", [13, 11, 7]), "nlmeans --noise 5000 --search 7");
    let expected = scratch.filter("threshold --above otsu", &scratch.filter(denoise, &input));
    let words = format!("run '{denoise} | threshold --above otsu'");
    let report = report(&scratch, &words, &input);
    assert_eq!(scratch.load("output.nii"), expected);
    let denoises = |pass: &&Value| pass["methods"].to_string().contains("patch distances");
    assert_eq!(passes(&report).iter().filter(denoises).count(), 1, "{report}");
    assert_eq!(report["scratch_bytes"], 0);

    let plan = scratch.ok(&format!("{words} --dry-run input.nii other.nii")).stdout();
    for (pass, number) in passes(&report).iter().zip(1..) {
        let line = format!("pass {number}:  {}", pass["does"].as_str().unwrap());
        assert!(plan.contains(&line), "{line} is not in\n{plan}");
    }
}

fn many_repeats_equal_several_runs(scratch: &Scratch) {
    // The ramp is longer than the repeats reach, so each of them shows.
    let noise = Volume::noise("u8", [3, 2, 120]);
    let ramp = noise.values.iter().zip(0..).map(|(value, at)| value + f64::from(at / 6 * 256));
    let input = Volume::new("u16", noise.extent, ramp);
    let stepwise = (0..10).fold(input.clone(), |it, _| scratch.filter("dilate --repeat 10", &it));
    assert_eq!(scratch.filter("dilate --repeat 100", &input), stepwise);
    assert_ne!(scratch.filter("dilate --repeat 99", &input), stepwise);
}

#[test]
fn memory_does_not_grow_with_repeats() {
    let scratch = Scratch::new();
    std::fs::File::create(scratch.path("in.raw")).unwrap().set_len(32 << 20).unwrap();
    let [fifty, hundred] = [50, 100].map(|repeats| {
        let words = format!("dilate --repeat {repeats} --raw 256,256,256:u16 --memory 8G");
        let plan = scratch.ok(&format!("{words} --dry-run in.raw out.raw")).stdout();
        let line = plan.lines().find_map(|line| line.strip_prefix("memory:")).unwrap();
        line.split_once(" MiB").expect(line).0.trim().parse::<f64>().unwrap()
    });
    assert!(hundred <= 1.1 * fifty && hundred < 256.0, "{fifty} MiB, and then {hundred}");
}

#[test]
fn what_the_budget_cannot_hold_goes_to_a_scratch_file() {
    let scratch = Scratch::new();
    let ample = report(&scratch, STORES, &Volume::noise("u16", EXTENT));
    assert_eq!(ample["scratch_bytes"], 0);
    assert!(ample["host_bytes"].as_u64().unwrap() >= STORED_BYTES, "{ample}");
    for folder in ["out", "temporary"] {
        std::fs::create_dir(scratch.path(folder)).unwrap();
    }
    let words = format!("{STORES} --memory 1M --force --report r.json input.nii out/small.nii");
    for is_set in [false, true] {
        let mut command = scratch.command(&words);
        command.env_remove("TMPDIR").envs(is_set.then_some(("TMPDIR", scratch.path("temporary"))));
        run(&mut command).exits(0);
        scratch.assert_same_bytes("output.nii", "out/small.nii");
        let small = scratch.json("r.json");
        assert_eq!(small["scratch_bytes"], STORED_BYTES);
        assert!(small["host_bytes"].as_u64().unwrap() <= 1 << 20, "{small}");
        assert_eq!([scratch.names("out"), scratch.names("temporary")].concat(), ["small.nii"]);
    }
}

#[cfg(unix)]
#[test]
fn a_missing_or_full_scratch_folder_leaves_the_older_output() {
    let scratch = Scratch::new();
    let older = scratch.filter("convert", &Volume::noise("u16", EXTENT));
    std::fs::create_dir(scratch.path("cramped")).unwrap();
    // A limit on the size of files stands for a full disk.
    for (limit, folder) in [("", "absent"), ("trap '' XFSZ; ulimit -f 500", "cramped")] {
        let script = format!(
            "{limit}
             TMPDIR={folder} volfilter {STORES} --memory 1M --force input.nii output.nii"
        );
        run(&mut scratch.shell(&script)).exits(1).says(&["scratch", folder, "TMPDIR"]);
        assert_eq!(scratch.load("output.nii"), older);
        assert_eq!(scratch.names(""), ["cramped", "input.nii", "output.nii"]);
        assert!(scratch.names("cramped").is_empty());
    }
}

#[test]
fn a_value_that_two_passes_read_is_computed_and_counted_once() {
    let (scratch, input) = (Scratch::new(), Volume::noise("u16", [13, 11, 7]));
    let alone = report(&scratch, "outliers --threshold 100", &input);
    let words = "run 'outliers --threshold 100 --as a | project --by mean --as p | calc a-p'";
    let shared = report(&scratch, words, &input);
    assert!(alone["changed"].as_u64() > Some(0));
    assert_eq!(shared["changed"], alone["changed"], "{shared}");
}

#[test]
fn a_crop_counts_no_outliers_in_the_halo_that_it_stores() {
    let (scratch, input) = (Scratch::new(), Volume::noise("u16", [24, 20, 16]));
    let changed = |rest: &str| {
        let words = format!("run 'outliers --threshold 100 {rest}' --crop 4:12,6:14,2:10");
        report(&scratch, &words, &input)["changed"].as_u64().unwrap()
    };
    let alone = changed("");
    assert!(alone > 0);
    for rest in [
        "| resample --factor 2 --by cubic",
        "| resample --factor 0.5",
        "| bin --factor 2 | resample --factor 2 | mean",
        "--as a | project | mean --as p | calc a-p",
    ] {
        assert_eq!(changed(rest), alone, "{rest}");
    }
}

#[test]
fn a_temporary_volume_leaves_the_memory_that_a_pass_needs() {
    let scratch = Scratch::new();
    std::fs::File::create(scratch.path("in.raw")).unwrap().set_len(128 * 128 * 400).unwrap();
    let run = |words: &str| scratch.ok(&format!("run {words} --raw 128,128,200:u16 --device cpu"));
    let plan = run(
        "'median --size 5 | rescale | gaussian --sigma 12' --memory 16M --dry-run in.raw o.tif",
    );
    assert!(plan.stdout().contains("6.25 MiB in scratch"), "{}", plan.stdout());
    run(
        "'resample --factor 1 --by nearest | calc v+1' --memory 18M --type f32 --chunks 128,128,200 in.raw o.zarr",
    );
}

#[test]
fn a_batch_projects_in_the_budget_of_one_file() {
    let scratch = Scratch::new();
    ["a.nii", "b.nii"].iter().for_each(|name| scratch.save(name, &Volume::noise("u8", [5, 4, 3])));
    scratch.ok("project --memory 24M --out-dir out a.nii b.nii");
    assert_eq!(scratch.load("out/b.nii").extent, [5, 4, 1]);
}
