//! Chains, the specs that hold them, and the settings that must never change a voxel.

use crate::support::{Scratch, Volume};

on_each_engine!(
    a_chain_equals_its_stages_without_rounding_between,
    budgets_and_ranges_change_no_voxel,
);

fn a_chain_equals_its_stages_without_rounding_between(scratch: &Scratch) {
    let input = Volume::noise("u16", [13, 11, 7]);
    let stages = [
        "outliers --size 3 --threshold 5000 --border wrap",
        "gaussian --sigma 1 --border constant --fill 900",
        "median --size 4,3,2 --border shrink",
    ];
    let floats = input.map("f32", |value| value);
    let stepwise = stages.iter().fold(floats, |volume, stage| scratch.filter(stage, &volume));
    let chain = format!("run '{}' --slab-depth 2", stages.join(" | "));
    scratch.filter(&format!("{chain} --type f32"), &input).assert_values(&stepwise.values, "f32");
    assert_eq!(scratch.filter(&chain, &input), stepwise.map("u16", f64::round));
}

fn budgets_and_ranges_change_no_voxel(scratch: &Scratch) {
    let mut input = Volume::noise("f32", [13, 11, 22]).split_in_time(2);
    (input.spacing, input.origin) = ([1.0, 1.0, 2.5], [-4.0, 3.0, 10.0]);
    let chain = "run 'median --border wrap | gaussian --sigma 1'";
    let whole = scratch.filter(chain, &input);
    for budget in ["--slab-depth 1", "--slab-depth 4 --threads 3", "--memory 8M --threads 1"] {
        assert_eq!(scratch.filter(&format!("{chain} {budget}"), &input), whole, "{budget}");
    }
    for (range, start, end) in [("3:5", 3, 5), (":1", 0, 1), ("9:", 9, 11)] {
        let part = scratch.filter(&format!("{chain} --z-range {range}"), &input);
        let slices = whole.values.chunks(143 * 11).flat_map(|it| &it[143 * start..143 * end]);
        part.assert_values(&slices.copied().collect::<Vec<_>>(), range);
        assert_eq!(part.origin, [-4.0, 3.0, 10.0 + 2.5 * start as f32]);
    }
}

#[test]
fn a_report_replays_without_its_kernel_file_and_from_another_folder() {
    let scratch = Scratch::new();
    let input = Volume::noise("f32", [11, 7, 5]);
    scratch.save("in.nii", &input);
    scratch.save("mask.nii", &input.map("u8", |value| value % 2.0));
    scratch.save("grid.nii", &Volume::noise("f32", [3, 2, 2]).map("f32", |value| value / 7e4));
    std::fs::create_dir(scratch.path("reports")).unwrap();
    for words in [
        "convolve --kernel grid.nii --correlate --border constant --fill -1e-3 --type f64",
        "percentile --footprint grid.nii --percentile 33.3 --mask mask.nii",
        "run 'max --radius 1um --shape ball | gaussian --fwhm 2um' --voxel-size 0.5,0.5,1um",
        "convert --type u8",
    ] {
        scratch.ok(&format!("{words} --force --report reports/r.json in.nii first.nii"));
        std::fs::rename(scratch.path("grid.nii"), scratch.path("away")).unwrap();
        scratch.ok("run --spec reports/r.json --force in.nii again.nii");
        scratch.assert_same_bytes("first.nii", "again.nii");
        std::fs::rename(scratch.path("away"), scratch.path("grid.nii")).unwrap();
    }
}

#[test]
fn every_form_of_a_spec_gives_the_same_voxels() {
    let scratch = Scratch::new();
    let input = Volume::noise("f32", [11, 7, 5]);
    let words = "median --size 5,3,1 --border wrap | convolve --kernel [1,2,4] --border mirror";
    let expected = scratch.filter(&format!("run '{words}'"), &input);
    let json = r#"{"version": 1, "stages": [
        {"filter": "median", "size": [5, 3, 1], "border": "wrap"},
        {"filter": "convolve", "kernel": "kernel.json", "border": "mirror"}]}"#;
    scratch.write("specs/kernel.json", "[[[1, 2, 4]]]");
    scratch.write("specs/windows.json", format!("\u{feff}{}\r\n", json.replace('\n', "\r\n")));
    scratch.write("specs/words.txt", words.replace('|', "\n|"));
    for form in [
        "--spec specs/windows.json",
        "--spec specs/words.txt",
        &format!("'{}'", json.replace("kernel.json", "specs/kernel.json")),
        "'median --size=5x3x1 --border wrap|convolve --kernel specs/kernel.json' --border mirror",
    ] {
        assert_eq!(scratch.filter(&format!("run {form}"), &input), expected, "{form}");
    }
}
