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
        let [own, wanted] = [places(&part).next(), places(&whole).nth(kept[0])].map(Option::unwrap);
        assert!((0..3).all(|it| (own[it] - wanted[it]).abs() < 1e-5), "{words}: {own:?}");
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
        ("resample --factor 2 --border wrap in.nii", "takes no --border"),
        ("resample --factor 2 --fill 3 in.nii", "takes no --fill"),
        ("run 'resample --factor 2' --border reflect in.nii", "takes no --border"),
    ] {
        scratch.fails(&format!("{words} out.nii"), 2, &[cause]);
    }
    assert_eq!(scratch.names(""), ["in.nii", "in.raw"]);
}

/// Puts a volume on the grid of its own crop, and the crop back on the volume's.
fn assert_a_crop_keeps_its_place(scratch: &Scratch, ending: &str, input: &Volume) {
    let [whole, part, back] = ["whole", "part", "back"].map(|it| format!("{it}.{ending}"));
    scratch.ok(&format!("convert --crop 2:7,3:5,1:5 {whole} {part}"));
    scratch.ok(&format!("resample --like {whole} {part} {back}"));
    scratch.ok(&format!("convert --force --type u8 {back} back.raw"));
    let expected = input.values.iter().enumerate().map(|(at, &value)| {
        let (x, y, z) = (at % 8, at / 8 % 6, at / 48);
        let is_inside = (2..7).contains(&x) && (3..5).contains(&y) && (1..5).contains(&z);
        if is_inside { value } else { 0.0 }
    });
    Volume::from_raw("u8", EXTENT, &scratch.read("back.raw"), usize::MAX)
        .assert_values(&Vec::from_iter(expected), ending);
    scratch.ok(&format!("resample --force --like {part} {whole} cut.raw"));
    scratch.ok(&format!("convert --force {part} part.raw"));
    scratch.assert_same_bytes("cut.raw", "part.raw");
}

#[test]
fn a_file_that_leaves_out_its_origin_lies_at_zero() {
    let (scratch, input) = (Scratch::new(), Volume::noise("u8", EXTENT));
    scratch.write("in.raw", input.to_raw());
    for ending in ["ome.zarr", "mrc"] {
        scratch
            .ok(&format!("convert --raw 8,6,10:u8 --voxel-size 1,0.5,2um in.raw whole.{ending}"));
        assert_a_crop_keeps_its_place(&scratch, ending, &input);
    }
    // ImageJ has no keys for the origin of this MRC file, which is 0, but has them for its crop.
    scratch.ok("convert whole.mrc whole.tif");
    scratch.ok("convert part.mrc part.tif");
    scratch.ok("resample --force --like part.tif whole.tif cut.raw");
    scratch.assert_same_bytes("cut.raw", "part.raw");
}

/// An OME-TIFF with a page for each slice, and these records of its planes.
fn ome_tiff(volume: &Volume, planes: &str) -> Vec<u8> {
    let [width, height, depth] = volume.extent;
    let xml = format!(
        r#"<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="{width}" SizeY="{height}" SizeZ="{depth}" SizeC="1" SizeT="1" PhysicalSizeX="1" PhysicalSizeY="0.5" PhysicalSizeZ="2"><Channel ID="Channel:0"/><TiffData/>{planes}</Pixels></Image></OME>"#
    ) + "\0";
    let (area, text) = (width * height, 8 + volume.values.len());
    let mut file = [b"II*\0\0\0\0\0", &volume.to_raw()[..], xml.as_bytes()].concat();
    let mut link = 4;
    for z in 0..depth {
        let start = file.len() as u32;
        file[link..link + 4].copy_from_slice(&start.to_le_bytes());
        #[rustfmt::skip]
        let tags = [
            (256_u16, 4_u16, 1, width), (257, 4, 1, height), (258, 3, 1, 8), (262, 3, 1, 1),
            (270, 2, xml.len(), text), (273, 4, 1, 8 + z * area), (279, 4, 1, area),
        ];
        file.extend((tags.len() as u16).to_le_bytes());
        for (tag, kind, count, value) in tags {
            file.extend([tag, kind].map(u16::to_le_bytes).as_flattened());
            file.extend([count, value].map(|it| (it as u32).to_le_bytes()).as_flattened());
        }
        link = file.len();
        file.extend([0; 4]);
    }
    file
}

#[test]
fn ome_tiffs_lie_at_their_first_planes_whichever_way_the_stage_moves() {
    for step in [2, -2] {
        let (scratch, input) = (Scratch::new(), Volume::noise("u8", EXTENT));
        let plane = |z: i32| {
            let place = format!(r#"PositionX="10" PositionY="-20" PositionZ="{}""#, 30 + step * z);
            format!(r#"<Plane TheZ="{z}" TheC="0" TheT="0" {place}/>"#)
        };
        scratch.write("whole.ome.tif", ome_tiff(&input, &String::from_iter((0..10).map(plane))));
        assert_a_crop_keeps_its_place(&scratch, "ome.tif", &input);
    }
}

#[test]
fn a_placed_slice_is_the_grid_of_that_slice_alone() {
    let (scratch, input) = (Scratch::new(), placed("u16"));
    let slice = scratch.filter("convert --z-range 3:4", &input);
    scratch.save("slice.nii", &slice);
    assert_eq!(scratch.filter("resample --like slice.nii", &input), slice);
}

#[test]
fn resampling_weighs_no_voxel_from_outside_the_mask() {
    let scratch = Scratch::new();
    let mask = placed("u8").map("u8", |value| f64::from(value % 3.0 != 0.0));
    scratch.save("mask.nii", &mask);
    let input = mask.map("f32", |inside| if inside == 1.0 { 10.0 } else { 5000.0 });
    for words in ["resample --factor 0.5", "resample --factor 1.5,2,1"] {
        let inside = scratch.filter(&format!("{words} --by nearest"), &mask).values;
        let plain = scratch.filter(words, &input).values;
        let expected =
            inside.iter().zip(plain).map(|(&it, plain)| if it == 1.0 { 10.0 } else { plain });
        let output = scratch.filter(&format!("{words} --mask mask.nii"), &input);
        output.assert_near(&Vec::from_iter(expected), 1e-3, words);
    }
}

#[test]
fn a_border_after_a_chain_goes_to_the_stages_that_take_one() {
    let (scratch, input) = (Scratch::new(), placed("f32"));
    let border = "--border constant --fill 7";
    let expected = scratch.filter(&format!("run 'resample --factor 2 | min {border}'"), &input);
    let words = format!("run 'resample --factor 2 | min' {border} --report r.json");
    assert_eq!(scratch.filter(&words, &input), expected);
    assert_eq!(scratch.filter("run --spec r.json", &input), expected);

    scratch.save("nan.nii", &input.map("f32", |_| f64::NAN));
    let said = scratch.fails("resample --factor 2 --nan error nan.nii no.nii", 1, &["NaN"]);
    assert!(!said.stderr().contains("omit"));
}

#[test]
fn frames_in_time_are_not_projected_along_z() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]).split_in_time(3));
    scratch.fails("project --by mean in.nii out.nii", 2, &["one slice", "--axis t"]);
    scratch.ok("project --by mean --axis t in.nii out.nii");
}
