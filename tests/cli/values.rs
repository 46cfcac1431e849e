//! Masks and labels are treated as what they are, from stage to stage and from job to job.

use crate::support::{Scratch, Volume, padded};

on_each_engine!(a_mask_is_closed_in_empty_space, labels_are_binned_by_their_mode);

const EXTENT: [usize; 3] = [13, 10, 7];

fn voxels([x, y, z]: [usize; 3]) -> impl Iterator<Item = [isize; 3]> + Clone {
    (0..x * y * z).map(move |it| [it % x, it / x % y, it / (x * y)].map(|it| it as isize))
}

fn sparse(extent: [usize; 3]) -> Volume {
    Volume::noise("u8", extent).map("u8", |value| f64::from(value > 215.0))
}

fn values_of(scratch: &Scratch, name: &str) -> String {
    scratch.ok(&format!("info --json {name}")).json()["values"].as_str().unwrap().into()
}

#[test]
fn a_chain_tells_what_it_gives() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u16", EXTENT));
    for (words, values, sample) in [
        ("median", "intensity", "u16"),
        ("peaks", "mask", "u8"),
        (
            "run 'threshold --above 800 | median | open | mode | bin --factor 2 --by max'",
            "mask",
            "u8",
        ),
        ("run 'threshold --above 800 | tophat'", "mask", "u8"),
        ("run 'threshold --above 800 | gaussian --sigma 1 | threshold --above 0.5'", "mask", "u8"),
        ("run 'threshold --above 800 | bin --factor 2'", "intensity", "f32"),
        ("run 'threshold --above 800 | median --size 2 --even mean'", "intensity", "f32"),
        ("run 'threshold --above 800 | mean' --type u8", "intensity", "u8"),
        ("gaussian --sigma 1 --values mask", "intensity", "f32"),
        ("close --values labels", "labels", "u16"),
        ("threshold --above 0 --values labels", "mask", "u8"),
    ] {
        let report = scratch.ok(&format!("{words} --report - -f in.nii out.nii")).json();
        assert_eq!([&report["values"], &report["output_type"]], [values, sample], "{words}");
        assert_eq!(values_of(&scratch, "out.nii"), values, "{words}");
    }
}

#[test]
fn the_next_job_knows_a_mask_and_labels_in_every_format() {
    let scratch = Scratch::new();
    let mask = sparse(EXTENT);
    scratch.save("in.nii", &mask);
    let shares = scratch.filter("mean --type f32", &mask).values;
    let zarr = cfg!(feature = "zarr").then_some("m.ome.zarr");
    for name in ["m.tif", "m.ome.tif", "m.nii.gz", "m.hdr", "m.mrc", "m/"].into_iter().chain(zarr) {
        scratch.ok(&format!("threshold --above 0 in.nii {name}"));
        assert_eq!(values_of(&scratch, name), "mask", "{name}");
        scratch.ok(&format!("mean -f {name} out.nii"));
        scratch.load("out.nii").assert_near(&shares, 1e-6, name);

        scratch.ok(&format!("convert -f --values labels in.nii {name}"));
        assert_eq!(values_of(&scratch, name), "labels", "{name}");
        scratch.fails(&format!("mean {name} no.nii"), 2, &["labels", "mode", "--values intensity"]);
        scratch.ok(&format!("mean -f --values intensity {name} out.nii"));
        assert_eq!(values_of(&scratch, "out.nii"), "intensity", "{name}");
    }
}

#[test]
fn labels_are_never_mixed_or_clipped() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u16", EXTENT));
    for words in [
        "gaussian --sigma 1",
        "nlmeans",
        "rescale",
        "tophat",
        "median --subtract",
        "bin --factor 2 --by mean",
        "convolve --kernel [0.5,0.5]",
        "run 'max | std'",
    ] {
        let words = format!("{words} --values labels in.nii out.nii");
        scratch.fails(&words, 2, &["labels", "mode", "--values intensity"]);
    }
    scratch.fails("convert --type u8 --values labels in.nii out.nii", 1, &["labels", "--type"]);
    scratch.save("in.nii", &Volume::new("i32", [2, 1, 1], [16777216.0, 16777217.0]));
    scratch.fails("convert --type f32 --values labels in.nii out.nii", 2, &["labels", "--type"]);
    assert_eq!(scratch.names(""), ["in.nii"]);
}

fn labels_are_binned_by_their_mode(scratch: &Scratch) {
    let rows = [[7, 7, 4000, 300], [300, 9, 7, 7], [0, 4000, 9, 8], [4000, 0, 8, 9]];
    let labels = Volume::new("u16", [4, 4, 1], rows.as_flattened().iter().map(|&it| it.into()));
    let binned = scratch.filter("bin --factor 2,2,1 --values labels", &labels);
    assert_eq!((binned.sample, &binned.values[..]), ("u16", &[7.0, 7.0, 0.0, 9.0][..]));
    assert_eq!(scratch.filter("bin --factor 2,2,1 --by mode", &labels).values, binned.values);
}

/// A voxel stays empty if the window fits over it, anywhere in space, without touching the mask.
fn closed(mask: &Volume, offsets: &[[isize; 3]]) -> Vec<f64> {
    let touches = |at: [isize; 3], by: &[isize; 3]| {
        let cell = |it: &[isize; 3]| [0, 1, 2].map(|axis| at[axis] + by[axis] - it[axis]);
        offsets.iter().any(|it| padded(mask, "constant", cell(it)) != 0.0)
    };
    voxels(mask.extent).map(|at| f64::from(offsets.iter().all(|by| touches(at, by)))).collect()
}

fn a_mask_is_closed_in_empty_space(scratch: &Scratch) {
    let centred = |size: [usize; 3]| {
        voxels(size).map(move |at| [0, 1, 2].map(|axis| at[axis] - size[axis] as isize / 2))
    };
    let ball = |size| {
        Vec::from_iter(centred(size).filter(|it| it.iter().map(|it| it * it).sum::<isize>() <= 4))
    };
    let mask = sparse(EXTENT);
    for (window, input, offsets) in [
        ("--shape ball --radius 2", &mask, ball([5; 3])),
        ("--size 4,3,9", &mask, centred([4, 3, 9]).collect()),
        ("--shape ball --radius 2", &sparse([17, 15, 1]), ball([5, 5, 1])),
    ] {
        let expected = closed(input, &offsets);
        assert!(expected != input.values && expected.contains(&0.0), "{window}");
        for cut in ["", "--slab-depth 1"] {
            let words = format!("close {window} --values mask {cut}");
            scratch.filter(&words, input).assert_values(&expected, &words);
        }
    }
    let (words, whole) = ("--shape ball --radius 2 --values mask", closed(&mask, &ball([5; 3])));
    let gaps = Vec::from_iter(whole.iter().zip(&mask.values).map(|(closed, own)| closed - own));
    scratch.filter(&format!("tophat --which dark {words}"), &mask).assert_values(&gaps, "gaps");
    let grey = scratch.filter("close --shape ball --radius 2", &mask);
    assert_ne!(grey.values, whole);
    assert_eq!(scratch.filter(&format!("close {words} --border reflect"), &mask), grey);

    let left = Volume::new("u8", EXTENT, voxels(EXTENT).map(|[x, ..]| f64::from(x < 8)));
    scratch.save("left.nii", &left);
    let pairs = || mask.values.iter().zip(&left.values);
    let part = closed(&Volume::new("u8", EXTENT, pairs().map(|(a, b)| a * b)), &ball([5; 3]));
    let expected =
        pairs().zip(part).map(|((own, &inside), it)| if inside > 0.0 { it } else { *own });
    let output = scratch.filter(&format!("close {words} --mask left.nii"), &mask);
    output.assert_values(&Vec::from_iter(expected), "inside another mask");
}

#[test]
fn a_report_replays_the_border_of_a_closing() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &sparse(EXTENT));
    scratch.ok("run 'threshold --above 0 | close --size 5' --report r.json in.nii first.nii");
    scratch.ok("run --spec r.json in.nii again.nii");
    scratch.assert_same_bytes("first.nii", "again.nii");
}
