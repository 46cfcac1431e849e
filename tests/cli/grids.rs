//! `resample` and `project`: their voxels, and where those lie in the world.

use crate::support::{Scratch, Volume, feed};

on_each_engine!(global_stages_work_in_a_chain);

const EXTENT: [usize; 3] = [8, 6, 10];

fn placed(sample: &str) -> Volume {
    Volume { spacing: [1.0, 0.5, 2.0], origin: [-4.0, 3.0, 10.0], ..Volume::noise(sample, EXTENT) }
}

/// The place in the world of each voxel.
fn places(volume: &Volume) -> impl Iterator<Item = [f64; 3]> {
    let [width, height, _] = volume.extent;
    (0..volume.values.len()).map(move |at| {
        let index = [at % width, at / width % height, at / width / height];
        [0, 1, 2].map(|it| f64::from(volume.origin[it] + index[it] as f32 * volume.spacing[it]))
    })
}

#[test]
fn each_resampled_voxel_keeps_its_place_in_the_world() {
    let scratch = Scratch::new();
    let ramp = |[x, y, z]: [f64; 3]| 3.0 * x + 50.0 * y + 7.0 * z;
    let input = Volume { values: places(&placed("f32")).map(ramp).collect(), ..placed("f32") };
    // Past the outer centres the edge voxel repeats.
    let inside = |[x, y, z]: [f64; 3]| [x.clamp(-4.0, 3.0), y.clamp(3.0, 5.5), z.clamp(10.0, 28.0)];
    for (words, extent, spacing, origin) in [
        ("--factor 2", [16, 12, 20], [0.5, 0.25, 1.0], [-4.25, 2.875, 9.5]),
        ("--spacing finest", [16, 6, 40], [0.5; 3], [-4.25, 3.0, 9.25]),
        ("--spacing 0.75,0.5,1.5mm", [11, 6, 13], [0.75, 0.5, 1.5], [-4.125, 3.0, 9.75]),
    ] {
        let output = scratch.filter(&format!("resample {words}"), &input);
        assert_eq!((output.extent, output.spacing, output.origin), (extent, spacing, origin));
        output.assert_near(&Vec::from_iter(places(&output).map(inside).map(ramp)), 1e-3, words);
    }
    let like =
        Volume { spacing: [0.5; 3], origin: [-2.0, 3.25, 15.0], ..Volume::noise("u8", [5, 4, 3]) };
    scratch.save("like.nii", &like);
    let output = scratch.filter("resample --like like.nii", &input);
    assert_eq!((output.extent, output.spacing, output.origin), ([5, 4, 3], [0.5; 3], like.origin));
    output.assert_near(&Vec::from_iter(places(&like).map(ramp)), 1e-3, "--like");
}

#[test]
fn masks_and_labels_are_resampled_to_the_nearest_voxel() {
    let scratch = Scratch::new();
    let input = Volume::new("u8", [3, 1, 1], [0.0, 200.0, 100.0]);
    for (words, expected) in [
        ("", [0.0, 50.0, 150.0, 175.0, 125.0, 100.0]),
        ("--by nearest", [0.0, 0.0, 200.0, 200.0, 100.0, 100.0]),
        ("--values labels", [0.0, 0.0, 200.0, 200.0, 100.0, 100.0]),
    ] {
        let output = scratch.filter(&format!("resample --factor 2,1,1 {words}"), &input);
        assert_eq!(output.sample, "u8");
        output.assert_values(&expected, words);
    }
    let mask = scratch.filter("run 'threshold --above 150 | resample --factor 2,1,1'", &input);
    assert_eq!(mask.sample, "u8");
    mask.assert_values(&[0.0, 0.0, 1.0, 1.0, 0.0, 0.0], "a mask");
    let words = "resample --factor 2 --by linear --values labels input.nii no.nii";
    scratch.fails(words, 2, &["labels"]);
}

#[test]
fn a_projection_has_one_value_along_its_axis() {
    let scratch = Scratch::new();
    let input = placed("u16").split_in_time(2);
    let lengths = [8, 6, 5, 2];
    for (axis, name) in ["x", "y", "z", "t"].into_iter().enumerate() {
        let (stride, length) = (lengths[..axis].iter().product::<usize>(), lengths[axis]);
        let starts = (0..input.values.len()).filter(|at| at / stride % length == 0);
        let line =
            |start: usize| input.values[start..].iter().copied().step_by(stride).take(length);
        for (by, sample) in [("max", "u16"), ("min", "u16"), ("mean", "f32"), ("sum", "f32")] {
            let reduce = |start| match by {
                "max" => line(start).fold(f64::NAN, f64::max),
                "min" => line(start).fold(f64::NAN, f64::min),
                "sum" => line(start).sum(),
                _ => line(start).sum::<f64>() / length as f64,
            };
            let words = format!("project --axis {name} --by {by}");
            let output = scratch.filter(&words, &input);
            let extent = [0, 1, 2].map(|it| if it == axis { 1 } else { lengths[it] });
            assert_eq!((output.sample, output.extent), (sample, extent), "{words}");
            output.assert_near(&Vec::from_iter(starts.clone().map(reduce)), 0.01, &words);
        }
    }
    let flat = scratch.filter("project", &input);
    assert_eq!((&flat.spacing[..2], &flat.origin[..2]), (&input.spacing[..2], &input.origin[..2]));
    assert_eq!(flat, scratch.filter("project --axis z --by max", &input));
}

#[test]
fn crops_shards_and_pipes_equal_the_whole_run() {
    let scratch = Scratch::new();
    let input = placed("u16");
    // Each case has a crop in the input's voxels, and the output's voxels that it covers.
    for (words, [xs, ys, zs]) in [
        ("resample --factor 2,1,1.5 --by cubic", [4..12, 1..5, 6..12]),
        ("run 'median | resample --factor 0.5,1,0.5 | max'", [1..3, 1..5, 2..4]),
        ("run 'min | project --axis y --by mean | max'", [2..6, 0..1, 4..8]),
    ] {
        let whole = scratch.filter(words, &input);
        for shard in 0..3 {
            scratch.ok(&format!("{words} --force --shard {shard}/3 input.nii merged.nii"));
        }
        scratch.ok("merge --force merged.nii");
        scratch.assert_same_bytes("output.nii", "merged.nii");
        let piped = feed(&mut scratch.command(&format!("{words} - -")), &input.to_nifti());
        assert!(piped.exits(0).output.stdout == scratch.read("output.nii"), "{words}");
        assert_eq!(scratch.filter(&format!("{words} --slab-depth 1 --threads 3"), &input), whole);

        let rows = if ys.len() == 1 { ":" } else { "1:5" };
        let part = scratch.filter(&format!("{words} --crop 2:6,{rows},4:8"), &input);
        let [width, height, _] = whole.extent;
        let is_inside = |at: &usize| {
            xs.contains(&(at % width))
                && ys.contains(&(at / width % height))
                && zs.contains(&(at / width / height))
        };
        let kept: Vec<_> = (0..whole.values.len()).filter(is_inside).collect();
        part.assert_values(&Vec::from_iter(kept.iter().map(|&at| whole.values[at])), words);
        assert_eq!(places(&part).next(), places(&whole).nth(kept[0]), "{words}");
    }
}

fn global_stages_work_in_a_chain(scratch: &Scratch) {
    let input = placed("f32");
    // 1 mm is another number of voxels on the new grid.
    let stages =
        ["median", "resample --spacing finest", "max --radius 1mm", "project --axis x", "calc v/2"];
    let stepwise = stages.iter().fold(input.clone(), |volume, it| scratch.filter(it, &volume));
    assert_eq!(scratch.filter(&format!("run '{}'", stages.join(" | ")), &input), stepwise);
}

#[test]
fn an_absurd_grid_is_refused_before_any_work() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &placed("u8"));
    scratch.write("in.raw", placed("u8").to_raw());
    for (words, cause) in [
        ("resample --factor 0 in.nii", "--factor"),
        ("resample --factor=-2 in.nii", "--factor"),
        ("resample --factor nan in.nii", "--factor"),
        ("resample --factor 1e9 in.nii", "--factor"),
        ("resample --spacing 1e-9mm in.nii", "--spacing"),
        ("resample in.nii", "--factor"),
        ("resample --factor 2 --spacing 1mm in.nii", "--spacing"),
        ("resample --spacing 1mm --raw 8,6,10:u8 in.raw", "--voxel-size"),
        ("project --axis w in.nii", "--axis"),
    ] {
        scratch.fails(&format!("{words} out.nii"), 2, &[cause]);
    }
    assert_eq!(scratch.names(""), ["in.nii", "in.raw"]);
}
