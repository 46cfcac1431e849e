//! With no further option, a job gives the number that its user means, or is refused.

use crate::support::{Scratch, Volume};

on_each_engine!(
    below_otsu_is_all_that_is_not_above,
    the_output_type_moves_no_threshold,
    a_nan_reaches_every_window_that_holds_it,
);

const EXTENT: [usize; 3] = [12, 11, 11];

fn below_otsu_is_all_that_is_not_above(scratch: &Scratch) {
    let phases = Volume::noise("u8", EXTENT).map("u8", |value| value % 3.0 * 85.0);
    // The level of these floats is the centre of a bin, on which some of them lie.
    let centres = Volume::noise("u16", EXTENT).map("f32", |value| value % 513.0 / 2.0);
    for input in [phases.map("i32", |it| it), centres.map("f64", |it| it), centres, phases] {
        let bright = scratch.filter("threshold --above otsu", &input);
        let dark = scratch.filter("threshold --below otsu", &input);
        assert_eq!(dark, bright.map("u8", |value| 1.0 - value), "{}", input.sample);

        let said = scratch.ok("threshold --below otsu -f input.nii out.nii").stderr();
        let number = said.split("as --below ").nth(1).unwrap().split(' ').next().unwrap();
        assert_eq!(scratch.filter(&format!("threshold --below {number}"), &input), dark, "{said}");
    }
}

fn the_output_type_moves_no_threshold(scratch: &Scratch) {
    let tenth = Volume::new("f32", [3, 1, 1], [0.0, 0.1, 0.2]);
    let scaled = Volume { scale: [0.1, 0.0], ..Volume::new("i16", [3, 1, 1], [0.0, 1.0, 2.0]) };
    for input in [tenth, scaled] {
        for sample in ["u16", "i32", "f64"] {
            let words = format!("threshold --above 0.1 --value 1000 --type {sample}");
            scratch.filter(&words, &input).assert_values(&[0.0, 0.0, 1000.0], &words);
        }
    }
}

fn a_nan_reaches_every_window_that_holds_it(scratch: &Scratch) {
    let mut input = Volume::noise("f32", EXTENT);
    input.values[(5 * 11 + 5) * 12 + 5] = f64::NAN;
    for (words, count) in [
        ("gradient --sigma 1", 729),
        ("gaussian --sigma 1 --order 2,1,0", 729),
        ("outliers --threshold 9 --nan propagate", 27),
        // The zeros of a kernel lie outside its window, as in SciPy.
        ("convolve --kernel [-1,-0.0,1]", 2),
    ] {
        let output = scratch.filter(words, &input);
        assert_eq!(output.values.iter().filter(|it| it.is_nan()).count(), count, "{words}");
    }
}

#[test]
fn rescale_has_a_range_that_its_result_can_use() {
    let scratch = Scratch::new();
    let input = Volume::new("u8", [3, 1, 1], [10.0, 20.0, 50.0]);
    for (to, sample, expected) in [
        ("0:1", "f32", [0.0, 0.25, 1.0]),
        ("0:4000", "f32", [0.0, 1000.0, 4000.0]),
        ("-4:4", "f32", [-4.0, -2.0, 4.0]),
        ("0:100", "u8", [0.0, 25.0, 100.0]),
    ] {
        let output = scratch.filter(&format!("rescale --to={to}"), &input);
        assert_eq!((output.sample, &output.values[..]), (sample, &expected[..]), "{to}");
    }
    scratch.fails("run 'rescale | threshold --above 0.5' input.nii no.nii", 2, &["--to"]);
    let mask = scratch.filter("run 'rescale --to 0:1 | threshold --above 0.5'", &input);
    mask.assert_values(&[0.0, 0.0, 1.0], "with --to");
}

#[test]
fn levels_that_coincide_erase_nothing() {
    let scratch = Scratch::new();
    let mut sparse = Volume::new("u16", EXTENT, vec![0.0; 1452]);
    scratch.filter("rescale --from 1%:99%", &sparse).assert_values(&sparse.values, "constant");
    sparse.values[7] = 900.0;
    scratch.save("in.nii", &sparse);
    scratch.fails("rescale --from 1%:99% in.nii out.nii", 1, &["0 at both ends", "min:max"]);
    assert!(!scratch.path("out.nii").exists());
}

#[test]
fn results_off_the_scale_of_a_file_are_real_values() {
    let scratch = Scratch::new();
    let stored = Volume::noise("u8", EXTENT);
    let hats = scratch.filter("tophat", &stored).values;
    for slope in [1.0, 0.125] {
        let scaled = Volume { scale: [slope, 1000.0], ..stored.clone() };
        let expected = Vec::from_iter(hats.iter().map(|it| it * f64::from(slope)));
        scratch.filter("tophat", &scaled).assert_values(&expected, "a top-hat");
    }
    let report = scratch.ok("threshold --above 1010 --report - input.nii mask.tif").json();
    assert_eq!(report["output_type"], "u8");
}

#[test]
fn a_narrow_difference_of_gaussians_gets_the_note_of_a_derivative() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", EXTENT));
    scratch.ok("dog --sigma 1,1,0.2 in.nii out.nii").says(&["0.2 voxels along z", "too narrow"]);
    assert_eq!(scratch.ok("dog --sigma 1,1,0 -f in.nii out.nii").stderr(), "");
}
