//! `deconvolve` and `vesselness`, as users meet them. `tests/peers/against_convolutions.py` checks
//! their numbers.

use crate::support::{Scratch, Volume};

on_each_engine!(
    iterations_give_the_same_bytes_whether_they_stay_or_stream,
    vesselness_does_not_depend_on_the_cut
);

/// A spot that is no product of rows, with its peak at `centre`.
fn spot(extent @ [width, height, depth]: [usize; 3], centre: [usize; 3]) -> Volume {
    let voxel = |index: usize| {
        let place = [index % width, index / width % height, index / (width * height)];
        let square: usize = (0..3).map(|axis| place[axis].abs_diff(centre[axis]).pow(2)).sum();
        1000.0 / (1.0 + square as f64).powi(2)
    };
    Volume::new("f32", extent, (0..width * height * depth).map(voxel))
}

fn iterations_give_the_same_bytes_whether_they_stay_or_stream(scratch: &Scratch) {
    scratch.save("in.nii", &Volume::noise("u16", [60, 50, 120]));
    scratch.save("psf.nii", &spot([15; 3], [7; 3]));
    let words = "deconvolve --psf psf.nii --iterations 4 --report - in.nii";
    let passes = |more: &str| {
        let report = scratch.ok(&format!("{words} {more}")).json();
        let passes = report["passes"].as_array().unwrap();
        let methods = passes.iter().flat_map(|pass| pass["methods"].as_array().unwrap());
        assert_eq!(methods.filter(|it| *it == "FFT").count(), 9, "{more}");
        passes.len()
    };
    // The first pass finds the greatest value.
    assert_eq!(passes("whole.nii"), 2);
    assert_eq!(passes("--memory 7M --device-memory 4M --threads 2 tight.nii"), 10);
    scratch.assert_same_bytes("whole.nii", "tight.nii");
    passes("--crop 5:40,11:12,30:37 part.raw");
    scratch.ok("convert --crop 5:40,11:12,30:37 whole.nii expected.raw");
    scratch.assert_same_bytes("part.raw", "expected.raw");
}

fn vesselness_does_not_depend_on_the_cut(scratch: &Scratch) {
    scratch.save("in.nii", &Volume::noise("u16", [40, 30, 25]));
    let words = "vesselness --sigma 1 --sigma2 1.1 --scales 2 in.nii";
    scratch.ok(&format!("{words} whole.nii"));
    (0..2).for_each(|it| {
        drop(scratch.ok(&format!("{words} --slab-depth 5 --shard {it}/2 parts.nii")))
    });
    scratch.ok("merge parts.nii");
    scratch.assert_same_bytes("whole.nii", "parts.nii");
}

#[test]
fn a_frozen_spec_holds_the_levels_and_the_psf_with_its_spacing() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u16", [20; 3]));
    scratch.save("spot.nii", &spot([15; 3], [6, 7, 8]));
    scratch.ok("convert --voxel-size 0.5mm spot.nii psf.tif");
    let chain = "run 'deconvolve --psf psf.tif --background 5% | vesselness --sigma 1'";
    scratch.ok(&format!("{chain} in.nii direct.nii")).says(&[
        "centres it on 6,7,8",
        "resamples",
        "contrast",
    ]);
    scratch.ok(&format!("{chain} --freeze spec.json in.nii"));
    std::fs::remove_file(scratch.path("psf.tif")).unwrap();
    let stages = &scratch.json("spec.json")["stages"];
    assert!(stages[0]["background"].is_number() && stages[1]["contrast"].is_number());
    scratch.ok("run --spec spec.json in.nii frozen.nii");
    scratch.assert_same_bytes("direct.nii", "frozen.nii");
}

#[test]
fn a_mask_confines_the_contrast_and_the_result_of_vesselness() {
    let scratch = Scratch::new();
    let noise = Volume::noise("f32", [40, 12, 12]);
    scratch.save("in.nii", &noise);
    scratch.ok("calc 'where(x > 30, 50 * v, v)' in.nii skull.nii");
    scratch.ok("calc 'x < 20' in.nii mask.nii");
    ["in", "skull"].iter().for_each(|it| {
        drop(scratch.ok(&format!("vesselness --sigma 1 --mask mask.nii {it}.nii {it}.raw")))
    });
    scratch.assert_same_bytes("in.raw", "skull.raw");
    let found = Volume::from_raw("f32", [40, 12, 12], &scratch.read("in.raw"), 5760).real_values();
    assert!(found.chunks(40).all(|row| row[20..] == [0.0; 20]) && found.iter().any(|it| *it > 0.3));
}

#[test]
fn an_empty_volume_stays_empty() {
    let (scratch, empty) = (Scratch::new(), Volume::new("u8", [9; 3], [0.0; 729]));
    for words in ["deconvolve --sigma 1", "vesselness --sigma 1"] {
        scratch.filter(words, &empty).assert_values(&[0.0; 729], words);
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let (scratch, psf) = (Scratch::new(), spot([9; 3], [4; 3]));
    scratch.save("in.nii", &Volume::noise("f32", [12; 3]));
    scratch.save("psf.nii", &psf);
    scratch.save("empty.nii", &psf.map("f32", |_| 0.0));
    scratch.save("negative.nii", &psf.map("f32", |it| -it));
    scratch.save("lobes.nii", &psf.map("f32", |it| if it == 250.0 { -it } else { it }));
    scratch.save("corner.nii", &spot([9; 3], [0; 3]));
    scratch.save("nan.nii", &psf.map("f32", |it| if it == 1000.0 { f64::NAN } else { it }));
    scratch.save("inf.nii", &psf.map("f32", |it| if it == 1000.0 { f64::INFINITY } else { it }));
    scratch.ok("calc 'where(x + y + z == 3 and x == y and y == z, 1400, v + 8)' psf.nii hot.nii");
    let before = scratch.names("");
    for (words, status, says) in [
        ("deconvolve in.nii", 2, "--psf FILE or --sigma"),
        ("deconvolve --psf empty.nii in.nii", 2, "the PSF is empty"),
        ("deconvolve --psf negative.nii in.nii", 2, "the PSF is negative"),
        ("deconvolve --psf lobes.nii in.nii", 2, "the PSF is negative"),
        ("deconvolve --psf corner.nii in.nii", 2, "no single peak"),
        ("deconvolve --psf [0,5,0,0,0,5,0] in.nii", 2, "no single peak"),
        ("deconvolve --psf [0,4,0,0,5,0,0,0,0] in.nii", 2, "no single peak"),
        ("deconvolve --psf hot.nii in.nii", 2, "hot pixel"),
        ("deconvolve --psf nan.nii in.nii", 2, "not finite"),
        ("deconvolve --psf psf.nii --psf-spacing 1um in.nii", 2, "far from the input's"),
        ("deconvolve --psf psf.nii --psf-spacing 1 in.nii", 2, "with a unit"),
        ("deconvolve --psf psf.nii --psf-spacing 15mm --iterations 501 in.nii", 2, "1 to 500"),
        ("deconvolve --psf psf.nii --mask psf.nii psf.nii", 2, "refuses --mask"),
        ("deconvolve --sigma 1 nan.nii", 1, "outliers"),
        ("deconvolve --sigma 1 inf.nii", 1, "infinite"),
        ("deconvolve --sigma 1 --values labels in.nii", 2, "holds labels"),
        ("vesselness --sigma 1,0,0 in.nii", 2, "two or three axes"),
        ("vesselness --sigma 1 --sigma2 2,2,0 in.nii", 2, "the same two or three"),
        ("vesselness --sigma 1 --scales 3 in.nii", 2, "needs --sigma2"),
        ("vesselness --sigma 1 --sigma2 2 --scales 33 in.nii", 2, "2 to 32"),
        ("vesselness --sigma 1 --contrast 0 in.nii", 2, "--contrast"),
    ] {
        scratch.fails(&format!("{words} out.nii"), status, &[says]);
    }
    assert_eq!(scratch.names(""), before);
    // The advice on NaN and infinity works.
    for name in ["nan", "inf"] {
        scratch.ok(&format!(
            "run 'outliers --threshold 1e30 | deconvolve --sigma 1' {name}.nii {name}.tif"
        ));
    }
}
