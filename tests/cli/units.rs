//! Lengths in the file's units, and values under its scale.

use serde_json::json;

use crate::support::{SAMPLE, Scratch, Volume};

on_each_engine!(a_scaled_file_is_filtered_in_real_world_values);

fn a_scaled_file_is_filtered_in_real_world_values(scratch: &Scratch) {
    for scale in [[0.5, -1024.0], [-2.0, 100.0]] {
        let stored = Volume { scale, ..Volume::noise("i16", [11, 7, 5]) };
        let real = Volume::new("f64", stored.extent, stored.real_values());
        let half_a_step = 0.51 * f64::from(scale[0].abs());
        for (words, tolerance) in [
            ("min --size 4,3,2 --border constant --fill -1000", 0.0),
            ("median --size 4,3,2", 0.0),
            ("outliers --threshold 4000 --which bright", 0.0),
            ("gaussian --sigma 1 --border constant --fill 50", half_a_step),
        ] {
            let expected = scratch.filter(&format!("{words} --device cpu"), &real);
            let output = scratch.filter(words, &stored);
            assert_eq!((output.sample, output.scale), ("i16", scale), "{words}");
            output.assert_near(&expected.values, tolerance, words);
        }
    }
}

#[test]
fn a_scale_is_applied_where_the_output_cannot_keep_it() {
    let scratch = Scratch::new();
    let stored = Volume { scale: [2.0, -1024.0], ..Volume::noise("u8", [11, 7, 5]) };
    let floats = scratch.filter("convert --type f32", &stored);
    assert_eq!((floats.scale, &floats.values), ([1.0, 0.0], &stored.real_values()));
    scratch.ok("convert input.nii real.raw").says(&["scale"]);
    assert_eq!(scratch.read("real.raw"), floats.to_raw());
    scratch.ok("convert --type u8 input.nii clipped.raw").says(&["clipped"]);
    assert_eq!(scratch.read("clipped.raw"), floats.map("u8", |_| 0.0).to_raw());
}

#[test]
fn lengths_are_converted_with_the_spacing_of_each_axis() {
    let scratch = Scratch::new();
    let input = Volume { spacing: [0.8, 1.2, 2.4], ..Volume::noise("f32", [11, 7, 5]) };
    for (lengths, voxels) in [
        ("median --radius 2.4mm", "median --size 7,5,3"),
        ("median --radius 2400µm --shape ball", "median --radius 3,2,1 --shape ball"),
        ("gaussian --sigma 1.2mm", "gaussian --sigma 1.5,1,0.5"),
        ("max --radius 2um --voxel-size 2,1,4um", "max --size 3,5,1"),
    ] {
        assert_eq!(scratch.filter(lengths, &input), scratch.filter(voxels, &input), "{lengths}");
    }
    scratch.ok("median --radius 2um input.nii typo.nii").says(&["single voxel"]);
    scratch.write("sample.tif", SAMPLE);
    assert!(scratch.ok("min --radius 600nm --dry-run sample.tif o.tif").stdout().contains("5x5x3"));
}

#[test]
fn a_file_without_spacing_needs_a_voxel_size_and_then_records_it() {
    let scratch = Scratch::new();
    scratch.write("in.raw", [7; 24]);
    let words = "median --radius 1um --raw 4,3,2:u8 in.raw out.tif";
    scratch.fails(words, 2, &["in.raw", "--voxel-size"]);
    scratch.ok(&format!("{words} --voxel-size 0.5,0.5,2um"));
    let info = scratch.ok("info --json out.tif").json();
    assert_eq!((&info["spacing"], &info["unit"]), (&json!([0.5, 0.5, 2.0]), &json!("um")));
}

#[test]
fn what_is_unknown_of_a_spacing_stays_unknown_in_nifti_and_mrc() {
    let scratch = Scratch::new();
    scratch.write("in.raw", [7; 24]);
    for name in ["out.nii", "out.mrc"] {
        scratch.ok(&format!("convert --raw 4,3,2:u8 in.raw {name}"));
        let info = scratch.ok(&format!("info --json {name}")).json();
        assert_eq!((&info["spacing"], &info["unit"]), (&json!([null, null, null]), &json!(null)));
        scratch.fails(&format!("max --radius 1mm {name} max.tif"), 2, &["--voxel-size"]);
    }
    scratch.ok("convert --voxel-size 2um out.nii known.nii");
    let info = scratch.ok("info --json known.nii").json();
    assert_eq!((&info["spacing"], &info["unit"]), (&json!([2.0, 2.0, 2.0]), &json!("um")));
}

/// A file with one f32 of its header replaced.
fn with_float(volume: &Volume, at: usize, value: f32) -> Vec<u8> {
    let mut file = volume.to_nifti();
    file[at..at + 4].copy_from_slice(&value.to_le_bytes());
    file
}

#[test]
fn a_pixdim_that_the_sform_contradicts_is_neither_used_nor_passed_on() {
    let scratch = Scratch::new();
    let volume = Volume { spacing: [1.0, 1.0, 3.0], ..Volume::noise("u16", [6, 5, 4]) };
    scratch.write("in.nii", with_float(&volume, 88, 1.0));
    let said = ["pixdim says 1,1,1mm", "--voxel-size 1,1,3mm"];
    scratch.ok("info in.nii").says(&said);
    for words in ["gaussian --sigma 2mm in.nii out.nii", "median in.nii out.tif"] {
        scratch.fails(words, 2, &said);
    }
    assert_eq!(scratch.ok("median in.nii same.nii").stderr(), "");
    assert_eq!(scratch.read("same.nii")[..348], scratch.read("in.nii")[..348]);
    for (step, name) in [(3.0, "out.tif"), (3.0, "out.nii"), (1.0, "out.nii")] {
        scratch.ok(&format!("gaussian -f --sigma 2mm --voxel-size 1,1,{step}mm in.nii {name}"));
        let info = scratch.ok(&format!("info --json {name}")).json();
        assert_eq!((&info["spacing"], &info["notes"]), (&json!([1.0, 1.0, step]), &json!([])));
    }
    // A tilted gantry shears the slices, and leaves them 3 mm apart.
    scratch.write("tilted.nii", with_float(&volume, 304, 1.0));
    scratch.ok("gaussian --sigma 2mm -f tilted.nii out.nii");
}
