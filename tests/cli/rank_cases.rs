//! Small inputs on which the rank filters of other tools have failed their users.

use crate::support::{Scratch, Volume, sorted_windows};

const NAN: f64 = f64::NAN;
const BORDERS: [&str; 6] = ["reflect", "mirror", "nearest", "wrap", "constant", "shrink"];

on_each_engine!(
    edges_follow_the_border,
    wrap_uses_the_ends_of_the_volume_and_not_of_a_slab,
    a_volume_may_be_thinner_than_its_halo,
    nan_is_omitted_propagated_or_refused,
    large_windows_are_exact_within_the_budget,
    a_device_budget_under_one_plane_changes_nothing,
    outliers_are_replaced_and_counted,
    a_mask_hides_voxels_and_keeps_them,
    time_points_are_filtered_apart,
);

fn along_each_axis(scratch: &Scratch, words: &str, sample: &str, row: &[f64], expected: &[f64]) {
    for axis in 0..3 {
        let (input, size) = Volume::row(sample, axis, row, 5);
        let words = format!("{words} {size}");
        scratch.filter(&words, &input).assert_values(expected, &words);
    }
}

fn medians(volume: &Volume, width: usize, border: &str) -> Vec<f64> {
    let windows = sorted_windows(volume, width, border, 0..volume.values.len());
    windows.map(|window| window[window.len() / 2]).collect()
}

fn edges_follow_the_border(scratch: &Scratch) {
    for (border, expected) in [
        ("reflect", [21.0, 21.0, 40.0, 51.0, 51.0]),
        ("mirror", [21.0, 21.0, 40.0, 40.0, 51.0]),
        ("nearest", [10.0, 21.0, 40.0, 51.0, 51.0]),
        ("wrap", [40.0; 5]),
        ("constant", [10.0, 21.0, 40.0, 40.0, 40.0]),
        ("shrink", [21.0, 40.0, 40.0, 51.0, 51.0]),
        ("shrink --even lower", [21.0, 21.0, 40.0, 40.0, 51.0]),
        ("shrink --even mean", [21.0, 30.5, 40.0, 45.5, 51.0]),
    ] {
        let row = [10.0, 21.0, 90.0, 40.0, 51.0];
        along_each_axis(scratch, &format!("median --border {border}"), "f32", &row, &expected);
    }
}

fn wrap_uses_the_ends_of_the_volume_and_not_of_a_slab(scratch: &Scratch) {
    let row = [1, 2, 3, 4, 5, 6, 7, 8, 9].map(f64::from);
    let expected = [3, 3, 3, 4, 5, 6, 7, 7, 7].map(f64::from);
    for depth in [1, 2, 5] {
        let words = format!("median --border wrap --slab-depth {depth}");
        along_each_axis(scratch, &words, "f32", &row, &expected);
    }
}

fn a_volume_may_be_thinner_than_its_halo(scratch: &Scratch) {
    // In a batch, one start of the device serves every shape.
    let shapes = [[1, 5, 3], [2, 5, 3], [5, 1, 3], [5, 2, 3], [5, 3, 1], [5, 3, 2]];
    let inputs = shapes.map(|extent| Volume::noise("u8", extent));
    inputs.iter().enumerate().for_each(|(n, input)| scratch.save(format!("in/{n}.nii"), input));
    for (width, border) in [7, 17].into_iter().flat_map(|it| BORDERS.map(|border| (it, border))) {
        let words = format!("median --size {width} --border {border}");
        scratch.ok(&format!("{words} --force --recursive --out-dir out in"));
        for (n, input) in inputs.iter().enumerate() {
            let case = format!("{words} on {:?}", input.extent);
            let output = scratch.load(format!("out/{n}.nii"));
            output.assert_values(&medians(input, width, border), &case);
        }
    }
}

fn nan_is_omitted_propagated_or_refused(scratch: &Scratch) {
    let row = [NAN, 2.0, 3.0, 4.0, 10.0, 6.0, 7.0, NAN, 9.0, 10.0, 11.0];
    let omitted = [2, 3, 4, 4, 6, 7, 9, 9, 10, 11, 10].map(f64::from);
    along_each_axis(scratch, "median", "f32", &row, &omitted);
    let propagated = [NAN, NAN, NAN, 4.0, 6.0, NAN, NAN, NAN, NAN, NAN, 10.0];
    along_each_axis(scratch, "median --nan propagate", "f32", &row, &propagated);
    scratch.fails("median --size 1,1,5 --nan error input.nii refused.nii", 1, &["NaN"]);
    assert!(!scratch.path("refused.nii").exists());
}

fn large_windows_are_exact_within_the_budget(scratch: &Scratch) {
    // On OpenCL the u16 case has full tiles.
    for (sample, side, width) in [("u8", 40, 25), ("u8", 32, 21), ("u8", 8, 51), ("u16", 33, 31)] {
        let input = Volume::noise(sample, [side; 3]);
        let words = format!("median --size {width} --memory 64M --report report.json");
        let output = scratch.filter(&words, &input);
        assert!(scratch.json("report.json")["host_bytes"].as_u64().unwrap() <= 64 << 20);
        // Sorting every window would take minutes; a prime stride visits every row and column.
        let voxels = (0..input.values.len()).step_by(if side > 8 { 199 } else { 37 });
        for (voxel, window) in voxels.clone().zip(sorted_windows(&input, width, "reflect", voxels))
        {
            assert_eq!(output.values[voxel], window[window.len() / 2], "{words}: voxel {voxel}");
        }
    }
}

fn a_device_budget_under_one_plane_changes_nothing(scratch: &Scratch) {
    scratch.save("large.nii", &Volume::noise("u16", [401, 353, 2]));
    scratch.save("next.nii", &Volume::noise("u16", [13, 11, 7]));
    let ball = "median --shape ball --radius 6,6,2 large.nii next.nii";
    scratch.ok(&format!("{ball} --device cpu --out-dir whole"));
    scratch.ok(&format!("{ball} --device-memory 270K --out-dir split"));
    scratch.assert_same_bytes("whole/large.nii", "split/large.nii");
    scratch.assert_same_bytes("whole/next.nii", "split/next.nii");
}

fn outliers_are_replaced_and_counted(scratch: &Scratch) {
    let row = [10.0, 11.0, 62.0, 12.0, 13.0, NAN, 14.0, 15.0, -36.0, 16.0, 14.0, 60.0, 15.0];
    let (input, size) = Volume::row("f32", 2, &row, 5);
    // The two that differ from their medians by exactly 50 go; the one at 45 stays.
    let expected = [10, 11, 12, 12, 13, 14, 14, 15, 14, 16, 14, 60, 15].map(f64::from);
    let words = format!("outliers {size} --threshold 50 --slab-depth 2");
    scratch.filter(&words, &input).assert_values(&expected, &words);
    scratch
        .ok(&format!("{words} --report r.json input.nii counted.nii"))
        .says(&["changed 3 voxels"]);
    assert_eq!(scratch.json("r.json")["changed"], 3);
    // Six voxels are written, and the three are no share of those.
    let binned = format!("outliers {size} --threshold 50 | bin --factor 1,1,2");
    scratch.ok(&format!("run '{binned}' input.nii binned.nii")).says(&["changed 3 voxels\n"]);
}

fn a_mask_hides_voxels_and_keeps_them(scratch: &Scratch) {
    let input = Volume::noise("u16", [11, 7, 5]);
    let is_in = |value: f64| value % 3.0 != 0.0;
    let hidden = input.map("f32", |value| if is_in(value) { value } else { NAN });
    let windows = sorted_windows(&hidden, 3, "reflect", 0..input.values.len());
    let expected: Vec<_> = (input.values.iter().zip(windows))
        .map(|(&own, window)| if is_in(own) { window[window.len() / 2] } else { own })
        .collect();
    // 256 has a zero low byte, and 0.25 rounds to zero.
    for (sample, inside) in [("u8", 255.0), ("i16", -256.0), ("f32", 0.25)] {
        scratch.save("mask.nii", &input.map(sample, |it| if is_in(it) { inside } else { 0.0 }));
        let output = scratch.filter("median --mask mask.nii --slab-depth 2", &input);
        output.assert_values(&expected, sample);
    }
}

fn time_points_are_filtered_apart(scratch: &Scratch) {
    let series = Volume::noise("u16", [11, 7, 15]).split_in_time(3);
    let one = |values: &[f64]| Volume::new("u16", series.extent, values.iter().copied());
    let expected = series.values.chunks(11 * 7 * 5).flat_map(|it| medians(&one(it), 5, "wrap"));
    let output = scratch.filter("median --size 5 --border wrap", &series);
    output.assert_values(&expected.collect::<Vec<_>>(), "three time points");
}
