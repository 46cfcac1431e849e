//! The top-hats against a plain oracle. SciPy's answers are among those of `answers`.

use crate::support::{Scratch, Volume};

on_each_engine!(
    invalid_voxels_are_left_out,
    scaled_files_give_real_world_differences,
    only_the_end_of_a_chain_saturates,
);

const EXTENT: [usize; 3] = [11, 7, 5];
/// Lopsided and of even width, and its cells as offsets along x and y.
const WINDOW: &str = "--footprint [[1,0,0,1],[0,1,1,0]] --border shrink";
const OFFSETS: [[isize; 2]; 4] = [[-2, -1], [1, -1], [-1, 0], [0, 0]];

/// The erosion for a `sign` of 1, and the dilation for -1.
fn morph(values: &[f64], inside: &[f64], sign: isize, omits_nan: bool) -> Vec<f64> {
    let [width, height, _] = EXTENT;
    let at = |index: usize| {
        let neighbour = |[dx, dy]: [isize; 2]| {
            let x = (index % width).checked_add_signed(sign * dx).filter(|x| *x < width)?;
            let y =
                (index / width % height).checked_add_signed(sign * dy).filter(|y| *y < height)?;
            let other = index - index % (width * height) + y * width + x;
            (inside[other] != 0.0).then(|| sign as f64 * values[other])
        };
        let window: Vec<f64> = OFFSETS.into_iter().filter_map(neighbour).collect();
        match inside[index] {
            0.0 => values[index],
            _ if !omits_nan && window.iter().any(|value| value.is_nan()) => f64::NAN,
            _ => sign as f64 * window.into_iter().fold(f64::NAN, f64::min),
        }
    };
    (0..values.len()).map(at).collect()
}

fn tophat(values: &[f64], inside: &[f64], which: &str, omits_nan: bool) -> Vec<f64> {
    let sign = if which == "bright" { 1 } else { -1 };
    let background = morph(&morph(values, inside, sign, omits_nan), inside, -sign, omits_nan);
    values.iter().zip(background).map(|(value, it)| sign as f64 * (value - it)).collect()
}

fn invalid_voxels_are_left_out(scratch: &Scratch) {
    let input = Volume::noise("f32", EXTENT).map("f32", |it| if it < 2e3 { f64::NAN } else { it });
    let mask = Volume::noise("u16", EXTENT).map("u8", |value| value % 4.0);
    scratch.save("mask.nii", &mask);
    for (which, nan) in [("bright", "omit"), ("dark", "omit"), ("bright", "propagate")] {
        let words = format!("tophat {WINDOW} --which {which} --nan {nan} --mask mask.nii");
        let expected = tophat(&input.values, &mask.values, which, nan == "omit");
        scratch.filter(&words, &input).assert_values(&expected, &words);
    }
    scratch.fails("tophat --nan error input.nii refused.nii", 1, &["NaN"]);
}

fn scaled_files_give_real_world_differences(scratch: &Scratch) {
    let mut input = Volume::noise("u8", EXTENT).map("i16", |value| value);
    for (scale, which) in [([0.25, -1024.0], "bright"), ([-2.0, 500.0], "dark")] {
        input.scale = scale;
        let expected = tophat(&input.real_values(), &vec![1.0; input.values.len()], which, true);
        let words = format!("tophat {WINDOW} --which {which}");
        let real = scratch.filter(&words, &input);
        assert_eq!((real.sample, real.scale, real.values), ("f32", [1.0, 0.0], expected));
    }
}

fn only_the_end_of_a_chain_saturates(scratch: &Scratch) {
    let (input, size) = Volume::row("i16", 2, &[-30000.0, 30001.0, -30000.0, -30000.0], 3);
    let second = |words: &str| {
        let output = scratch.filter(words, &input);
        (output.sample, output.values[1])
    };
    assert_eq!(second(&format!("tophat {size}")), ("i16", 32767.0));
    scratch.ok(&format!("tophat {size} input.nii told.nii")).says(&["clipped 1 voxel"]);
    assert_eq!(second(&format!("tophat {size} --type u16")), ("u16", 60001.0));
    assert_eq!(second(&format!("run 'tophat {size} | mean {size}'")), ("i16", 20000.0));
    // The means are -29999, -29999.5, 0.5, 0 and -15000.5.
    let (input, size) = Volume::row("i16", 0, &[-29999.0, -30000.0, 30001.0, -30001.0, 0.0], 2);
    let output = scratch.filter(&format!("run 'mean {size} | tophat {size}' --type f32"), &input);
    output.assert_values(&[0.0, 0.0, 0.5, 0.0, 0.0], "unrounded");
}

#[test]
fn no_cut_changes_a_voxel() {
    let scratch = Scratch::new();
    let input = Volume::noise("u16", [13, 11, 17]);
    let chain = "run 'median | tophat --size 3,2,6 --border wrap | tophat --which dark'";
    let whole = scratch.filter(chain, &input);
    assert!(whole.values.iter().any(|value| *value > 0.0));
    assert_eq!(scratch.filter(&format!("{chain} --slab-depth 1"), &input), whole);
    let part = scratch.filter(&format!("{chain} --z-range 2:5"), &input);
    part.assert_values(&whole.values[143 * 2..143 * 5], "a range");
}
