//! Binning against a plain oracle.

use crate::support::{Scratch, Volume};

on_each_engine!(
    each_whole_block_gives_one_voxel,
    nans_and_scales_hold,
    later_stages_see_unrounded_bins_of_what_is_inside_the_mask,
);

/// No factor divides its extent.
const EXTENT: [usize; 3] = [11, 7, 9];
const FACTOR: [usize; 3] = [3, 2, 4];
const BIN: &str = "bin --factor 3,2,4";

/// Of the real-world values that are not NaN.
fn binned(volume: &Volume, by: &str) -> Volume {
    let [width, height, depth] = [0, 1, 2].map(|axis| EXTENT[axis] / FACTOR[axis]);
    let mut blocks = vec![Vec::new(); width * height * depth];
    for (index, value) in volume.real_values().into_iter().enumerate() {
        let at = [index % EXTENT[0], index / EXTENT[0] % EXTENT[1], index / EXTENT[0] / EXTENT[1]];
        let [x, y, z] = [0, 1, 2].map(|axis| at[axis] / FACTOR[axis]);
        if x < width && y < height && z < depth && !value.is_nan() {
            blocks[(z * height + y) * width + x].push(value);
        }
    }
    let reduce = |block: Vec<f64>| match by {
        "min" => block.into_iter().fold(f64::NAN, f64::min),
        "max" => block.into_iter().fold(f64::NAN, f64::max),
        _ => block.iter().sum::<f64>() / block.len() as f64,
    };
    Volume::new("f32", [width, height, depth], blocks.into_iter().map(reduce))
}

fn each_whole_block_gives_one_voxel(scratch: &Scratch) {
    let mut input = Volume::noise("u16", EXTENT);
    (input.spacing, input.origin) = ([1.0, 0.5, 2.0], [-4.0, 3.0, 10.0]);
    for by in ["mean", "min", "max"] {
        let mut expected = binned(&input, by).map("u16", f64::round);
        (expected.spacing, expected.origin) = ([3.0, 1.0, 8.0], [-3.0, 3.25, 13.0]);
        for cut in ["", "--slab-depth 1 --border constant"] {
            assert_eq!(scratch.filter(&format!("{BIN} --by {by} {cut}"), &input), expected, "{by}");
        }
    }
    let bright = input.map("u16", |_| 300.0);
    scratch.save("bright.nii", &bright);
    scratch.ok(&format!("{BIN} --type u8 bright.nii bytes.nii")).says(&["clipped 18 voxels"]);
}

fn nans_and_scales_hold(scratch: &Scratch) {
    let holed = Volume::noise("f32", EXTENT).map("f32", |it| if it < 28e3 { f64::NAN } else { it });
    let scaled = Volume { scale: [-0.5, 100.0], ..Volume::noise("i16", EXTENT) };
    for by in ["mean", "max"] {
        let words = format!("{BIN} --by {by}");
        scratch.filter(&words, &holed).assert_near(&binned(&holed, by).values, 0.01, &words);
        let expected = binned(&scaled, by).values;
        let kept = scratch.filter(&words, &scaled);
        assert_eq!(kept.scale, scaled.scale);
        kept.assert_near(&expected, 0.25, &words);
        scratch.filter(&format!("{words} --type f32"), &scaled).assert_near(&expected, 0.01, by);
    }
    let mut one_hole = Volume::noise("f32", EXTENT);
    one_hole.values[4] = f64::NAN;
    let mut expected = binned(&one_hole, "min").values;
    expected[1] = f64::NAN;
    let output = scratch.filter(&format!("{BIN} --by min --nan propagate"), &one_hole);
    output.assert_values(&expected, "propagate");
}

fn later_stages_see_unrounded_bins_of_what_is_inside_the_mask(scratch: &Scratch) {
    let input = Volume::noise("u16", EXTENT);
    let mask = input.map("u8", |value| f64::from(value % 5.0 == 0.0));
    scratch.save("mask.nii", &mask);
    let hide = |(&value, &inside): (&f64, &f64)| if inside > 0.0 { value } else { f64::NAN };
    let inside = Volume::new("f32", EXTENT, input.values.iter().zip(&mask.values).map(hide));
    for by in ["mean", "max"] {
        let output = scratch.filter(&format!("{BIN} --by {by} --mask mask.nii --type f32"), &input);
        output.assert_near(&binned(&inside, by).values, 0.01, by);
    }

    // The first block lies outside, and for the later stages any voxel puts its block inside.
    let mut mask = mask;
    let first_block = |it: &usize| it % 11 < 3 && it / 11 % 7 < 2 && it / 77 < 4;
    (0..693).filter(first_block).for_each(|it| mask.values[it] = 0.0);
    scratch.save("mask.nii", &mask);
    let bins = scratch.filter(&format!("{BIN} --mask mask.nii --type f32"), &input);
    assert!((bins.values[0] - binned(&input, "mean").values[0]).abs() < 0.01);
    scratch.save("blocks.nii", &Volume { values: binned(&mask, "max").values, ..bins.clone() });
    // 3 mm is one bin along x and y, and none along z.
    let expected = scratch.filter("min --size 3,3,1 --mask blocks.nii", &bins);
    assert_ne!(expected, bins);
    let chain = format!("run '{BIN} | min --radius 3mm' --mask mask.nii --type f32");
    scratch.filter(&chain, &input).assert_near(&expected.values, 0.01, &chain);
}
