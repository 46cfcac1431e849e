//! Small inputs on which the linear filters of other tools have failed their users.

use crate::support::{Scratch, Volume, sorted_windows};

const NAN: f64 = f64::NAN;

on_each_engine!(
    one_bad_voxel_stays_in_its_window,
    integers_are_smoothed_without_bias,
    smoothing_does_not_leak_across_a_mask,
    a_mean_is_renormalised_over_what_is_left,
    results_round_away_from_zero_and_saturate,
    averages_hold_at_both_ends_of_the_float_range,
    a_no_data_edge_stays_in_the_windows_of_a_large_kernel,
);

fn averages_hold_at_both_ends_of_the_float_range(scratch: &Scratch) {
    let lowest = f64::from(f32::MIN);
    let no_data = Volume::new("f32", [3; 3], [lowest; 27]);
    let smooth = scratch.filter("gaussian --sigma 1", &no_data);
    smooth.assert_near(&no_data.values, -1e-5 * lowest, "the lowest float");

    let corner = f64::from(1.3e-4f32);
    let lonely = Volume::new("f32", [2; 3], [corner].into_iter().chain([NAN; 7]));
    let smooth = scratch.filter("gaussian --sigma 0.125", &lonely);
    smooth.assert_near(&[corner; 8], 1e-5 * corner, "one valid voxel of tiny weight");
}

fn a_no_data_edge_stays_in_the_windows_of_a_large_kernel(scratch: &Scratch) {
    scratch.save("psf.nii", &Volume::noise("u8", [11; 3]));
    let values = (0..32 * 7 * 5).map(|index| if index % 32 == 0 { 1e30 } else { 1.0 });
    let input = Volume::new("f32", [32, 7, 5], values);
    let output = scratch.filter("convolve --kernel psf.nii --normalize", &input);
    for row in output.values.chunks(32) {
        assert!(row[..6].iter().all(|value| *value > 1e27), "{row:?}");
        assert!(row[6..].iter().all(|value| (value - 1.0).abs() < 1e-5), "{row:?}");
    }
}

fn one_bad_voxel_stays_in_its_window(scratch: &Scratch) {
    for axis in 0..3 {
        for (bad, rule, spoilt) in
            [(NAN, "propagate", NAN), (NAN, "omit", 1.0), (f64::INFINITY, "omit", f64::INFINITY)]
        {
            let (mut row, mut expected) = ([1.0; 12], [1.0; 12]);
            row[2] = bad;
            expected[1..4].fill(spoilt);
            let (input, size) = Volume::row("f32", axis, &row, 3);
            let words = format!("mean {size} --nan {rule}");
            scratch.filter(&words, &input).assert_near(&expected, 1e-5, &words);
        }
    }
}

fn integers_are_smoothed_without_bias(scratch: &Scratch) {
    let input = Volume::noise("u8", [23, 19, 17]);
    let exact = scratch.filter("gaussian --sigma 2 --device cpu", &input.map("f64", |it| it));
    let rounded = scratch.filter("gaussian --sigma 2", &input);
    assert_eq!(rounded.sample, "u8");
    rounded.assert_near(&exact.values, 0.5 + 255e-5, "one rounding");
    let mean = |volume: &Volume| volume.values.iter().sum::<f64>() / volume.values.len() as f64;
    assert!((mean(&rounded) - mean(&input)).abs() < 0.02);

    let white = input.map("u16", |_| 65535.0);
    assert_eq!(scratch.filter("gaussian --sigma 2 --report r.json", &white), white);
    assert_eq!(scratch.json("r.json")["clipped"], 0);
}

fn smoothing_does_not_leak_across_a_mask(scratch: &Scratch) {
    let mask = Volume::noise("u8", [11, 7, 5]).map("u8", |value| value % 2.0);
    scratch.save("mask.nii", &mask);
    let brain = mask.map("u8", |inside| 100.0 * inside);
    assert_eq!(scratch.filter("gaussian --sigma 2 --mask mask.nii", &brain), brain);
    assert_eq!(scratch.filter("mean --mask mask.nii", &brain), brain);
}

fn a_mean_is_renormalised_over_what_is_left(scratch: &Scratch) {
    let input = Volume::noise("f32", [11, 7, 5]).map("f32", |it| if it < 27e3 { NAN } else { it });
    let windows = sorted_windows(&input, 3, "shrink", 0..input.values.len());
    let expected: Vec<_> = windows.map(|it| it.iter().sum::<f64>() / it.len() as f64).collect();
    assert!(expected.iter().any(|mean| mean.is_nan()), "some window is left empty");
    scratch.filter("mean --border shrink", &input).assert_near(&expected, 0.3, "mean");
}

fn results_round_away_from_zero_and_saturate(scratch: &Scratch) {
    let (input, _) = Volume::row("i16", 0, &[1.0, -1.0, 5.0, -5.0, 600.0], 1);
    let halve = "convolve --kernel [[[0.5]]]";
    let floats = scratch.filter(halve, &input);
    assert_eq!((floats.sample, &floats.values[..]), ("f32", &[0.5, -0.5, 2.5, -2.5, 300.0][..]));
    let words = format!("{halve} --type i16");
    scratch.filter(&words, &input).assert_values(&[1.0, -1.0, 3.0, -3.0, 300.0], &words);
    scratch.ok(&format!("{halve} --type u8 --report r.json input.nii u8.nii")).says(&["clipped 3"]);
    scratch.load("u8.nii").assert_values(&[1.0, 0.0, 3.0, 0.0, 255.0], "u8");
    assert_eq!(scratch.json("r.json")["clipped"], 3);
}

#[test]
fn only_a_budget_under_one_tile_changes_a_large_convolution() {
    let scratch = Scratch::new();
    scratch.save("psf.nii", &Volume::noise("u8", [15, 13, 5]));
    let input = Volume::noise("f32", [90, 1500, 3]);
    let run = |options: &str| {
        let words =
            format!("convolve --kernel psf.nii --normalize --device cpu --report r.json {options}");
        let (output, report) = (scratch.filter(&words, &input), scratch.json("r.json"));
        (output, report["methods"][0].clone(), report["band"].is_null())
    };
    let (whole, method, _) = run("");
    assert_eq!(method, "FFT");
    assert!(run("--memory 4M") == (whole.clone(), method, false));
    let (direct, method, _) = run("--memory 1M");
    assert_eq!(method, "direct");
    direct.assert_near(&whole.values, 1.0, "the direct sum");
}

#[test]
fn a_kernel_or_footprint_may_be_any_volume() {
    let scratch = Scratch::new();
    let input = Volume::noise("f32", [11, 7, 5]);
    let mut grid = Volume::new("i16", [3, 1, 2], [1.0, 0.0, 2.0, -1.0, 4.0, 0.0]);
    grid.scale = [0.5, 0.0];
    scratch.save("grid.nii", &grid);
    scratch.ok("convert grid.nii grid.tif");
    scratch.write("grid.json", "\u{feff}[\r\n [[0.5, 0, 1]],\r\n [[-0.5, 2, 0]]\r\n]\r\n");
    for filter in ["convolve --kernel", "median --footprint"] {
        let expected = scratch.filter(&format!("{filter} [[[0.5,0,1]],[[-0.5,2,0]]]"), &input);
        for file in ["grid.nii", "grid.tif", "grid.json"] {
            assert_eq!(scratch.filter(&format!("{filter} {file}"), &input), expected, "{file}");
        }
    }
}

#[test]
fn a_kernel_saved_slice_by_slice_is_one_volume() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    scratch.write("psf.tif", include_bytes!("../../testdata/files/appended.tif"));
    let plan = scratch.ok("convolve --kernel psf.tif --dry-run in.nii out.nii").stdout();
    assert!(plan.contains("convolve 7x3x5"), "{plan}");
    scratch.write("two.tif", include_bytes!("../../testdata/files/two_series.tif"));
    scratch.fails("convolve --kernel two.tif in.nii out.nii", 1, &["2 series"]);
}
