//! Crops, and bands where whole planes do not fit: the same voxels as the full run.

use std::ops::Range;

use crate::support::{SAMPLE, Scratch, Volume};

on_each_engine!(a_crop_equals_that_box_of_the_full_run, bands_give_the_bytes_of_whole_planes);

fn cropped(volume: &Volume, [xs, ys, zs]: [Range<usize>; 3]) -> Vec<f64> {
    let [width, height, depth] = volume.extent;
    let is_inside = |(index, _): &(usize, &f64)| {
        xs.contains(&(index % width))
            && ys.contains(&(index / width % height))
            && zs.contains(&(index / (width * height) % depth))
    };
    volume.values.iter().enumerate().filter(is_inside).map(|(_, value)| *value).collect()
}

fn a_crop_equals_that_box_of_the_full_run(scratch: &Scratch) {
    let mut input = Volume::noise("u16", [23, 17, 22]).split_in_time(2);
    (input.spacing, input.origin) = ([0.5, 2.0, 3.0], [10.0, 20.0, 30.0]);
    scratch.save(
        "mask.nii",
        &Volume { values: input.values[..23 * 17 * 11].to_vec(), ..input.clone() }
            .map("u8", |it| it % 4.0),
    );
    for words in
        ["convert", "median --border wrap", "run 'min | gaussian --sigma 1' --mask mask.nii"]
    {
        let full = scratch.filter(words, &input);
        for (crop, region) in
            [("3:9,1:16,4:5", [3..9, 1..16, 4..5]), ("20:,:,:4", [20..23, 0..17, 0..4])]
        {
            let part = scratch.filter(&format!("{words} --crop {crop}"), &input);
            let corner =
                [0, 1, 2].map(|it| input.origin[it] + region[it].start as f32 * input.spacing[it]);
            assert_eq!((part.extent, part.origin), (region.clone().map(|it| it.len()), corner));
            part.assert_values(&cropped(&full, region), words);
        }
    }
}

#[test]
fn a_crop_works_in_shards_previews_and_reports() {
    let scratch = Scratch::new();
    scratch.write("in.tif", SAMPLE);
    let words = "median --crop 10:50,7:30,: --z-range 3:12 in.tif";
    scratch.ok(&format!("{words} --preview p.png --report r.json single.tif"));
    assert_eq!(scratch.json("r.json")["crop"], serde_json::json!([[10, 50], [7, 30], [3, 12]]));
    assert_eq!(scratch.json("r.json")["voxels"], 40 * 23 * 9);
    (0..2).for_each(|index| drop(scratch.ok(&format!("{words} --shard {index}/2 merged.tif"))));
    scratch.ok("merge merged.tif");
    scratch.assert_same_bytes("single.tif", "merged.tif");
}

#[test]
fn a_wrong_crop_is_refused_before_any_work() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [7, 6, 5]));
    for (crop, message) in [
        ("0:8,:,:", "7 columns"),
        (":,6:,:", "6 rows"),
        ("1:2,3:4", "three ranges"),
        ("2:2,:,:", "three ranges"),
        (":,:,1:3 --z-range 1:3", "drop one"),
    ] {
        scratch.fails(&format!("min --crop {crop} in.nii out.nii"), 2, &["--crop", message]);
    }
    for option in ["--crop :,:,2:9", "--z-range 2:9", "--crop 1:,:,: --z-range 2:9"] {
        let message = "the range 2:9 along z does not fit its 5 slices";
        scratch.fails(&format!("min {option} in.nii out.nii"), 2, &[message]);
    }
    assert_eq!(scratch.names(""), ["in.nii"]);
}

fn bands_give_the_bytes_of_whole_planes(scratch: &Scratch) {
    let input = Volume::noise("u16", [100, 1500, 4]);
    scratch.save("in.nii", &input);
    scratch.save("mask.nii", &input.map("f64", |value| value % 8.0));
    scratch.ok("convert in.nii in.nii.gz");
    for (words, ending) in [
        ("outliers --threshold 9000 in.nii.gz", "nii.gz"),
        ("max --border wrap --compress deflate in.nii", "tif"),
        ("run 'max | min' --mask mask.nii --crop 3:,5:,1: in.nii", "raw"),
    ] {
        for (name, memory) in [("whole", "1G"), ("bands", "1M")] {
            let records = format!("--report {name}.json --preview {name}.png");
            scratch.ok(&format!("{words} {records} --memory {memory} {name}.{ending}"));
        }
        let [whole, bands] = ["whole.json", "bands.json"].map(|name| scratch.json(name));
        assert!(whole["band"].is_null() && bands["band"].is_array(), "{words}");
        assert!(bands["host_bytes"].as_u64().unwrap() <= 1 << 20);
        assert_eq!(whole["changed"], bands["changed"]);
        scratch.assert_same_bytes(&format!("whole.{ending}"), &format!("bands.{ending}"));
        scratch.assert_same_bytes("whole.png", "bands.png");
    }
}

#[test]
fn a_batch_under_a_budget_that_fits_one_goes_one_at_a_time() {
    let scratch = Scratch::new();
    ["a.nii", "b.nii"]
        .iter()
        .for_each(|name| scratch.save(name, &Volume::noise("u16", [200, 200, 9])));
    scratch.ok("max --report one.json a.nii single.nii");
    let needed = &scratch.json("one.json")["host_bytes"];
    scratch.ok(&format!("max --memory {needed} --report both.json --out-dir out a.nii b.nii"));
    for file in scratch.json("both.json")["files"].as_array().unwrap() {
        assert_eq!((&file["host_bytes"], &file["band"]), (needed, &serde_json::Value::Null));
    }
    scratch.assert_same_bytes("single.nii", "out/b.nii");
}

#[test]
fn a_narrow_crop_of_many_rows_has_the_right_voxels() {
    let (scratch, input) = (Scratch::new(), Volume::noise("u16", [300, 331, 5]));
    let kept = input.values.chunks(300).flat_map(|row| row[297..].to_vec());
    scratch.filter("convert --crop 297:,:,:", &input).assert_values(&Vec::from_iter(kept), "crop");
}
