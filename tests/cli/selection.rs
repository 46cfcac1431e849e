//! `--channel` and `--time`: the chosen volumes of the full run, in every kind of file.

use std::{collections::BTreeMap, fs};

use serde_json::json;

use crate::support::{Scratch, Volume, feed};

on_each_engine!(chosen_volumes_equal_those_of_the_full_run);

fn copy_fixture(scratch: &Scratch, name: &str) {
    scratch.write(name, fs::read(format!("testdata/files/{name}")).unwrap());
}

/// The voxels of each time point and channel.
fn volumes(scratch: &Scratch, name: &str) -> BTreeMap<(usize, usize), Vec<u8>> {
    let facts = scratch.ok(&format!("info --json {name}")).json();
    let sizes = facts["shape"].as_array().unwrap().iter().map(|it| it.as_u64().unwrap() as usize);
    let axes = facts["axes"].as_str().unwrap().chars().zip(sizes);
    let mut places = vec![(0, 0)];
    for (letter, size) in axes.filter(|(letter, _)| !"zyx".contains(*letter)) {
        let step = |(time, channel), index| match letter {
            't' => (index, channel),
            _ => (time, channel * size + index),
        };
        places = places.iter().flat_map(|&it| (0..size).map(move |at| step(it, at))).collect();
    }
    let voxels = scratch.ok(&format!("convert --series 0 --format raw {name} -")).output.stdout;
    let each = voxels.chunks(voxels.len() / places.len()).map(Vec::from);
    places.into_iter().zip(each).collect()
}

fn chosen_volumes_equal_those_of_the_full_run(scratch: &Scratch) {
    let input = Volume::noise("u16", [9, 8, 20]).split_in_time(4);
    scratch.save("mask.nii", &Volume::noise("u8", [9, 8, 5]).map("u8", |it| it % 3.0));
    let words = "median --mask mask.nii --crop 1:,:,2:";
    let full = scratch.filter(words, &input).values;
    let each = full.len() / 4;
    for (times, kept) in [("1:3", 1..3), ("3:", 3..4), (":1", 0..1), ("2", 2..3)] {
        let part = scratch.filter(&format!("{words} --time {times}"), &input);
        part.assert_values(&full[kept.start * each..kept.end * each], times);
    }
}

#[test]
fn every_kind_of_file_gives_and_takes_a_choice() {
    let scratch = Scratch::new();

    scratch.write("mixed.raw", Volume::noise("u8", [3, 4, 5]).to_raw());
    scratch.ok("convert --raw 3,4,5:u8 --axes yxs mixed.raw flat.ome.tif");
    for (name, channels, times) in [
        ("imagej_hyperstack.tif", &[1, 0][..], 1..2),
        ("imagej_hyperstack.tif", &[1], 0..2),
        ("imagej_order.tif", &[1], 0..1),
        ("pyramid.ome.tif", &[1, 0], 0..1),
        ("five_axes.nii.gz", &[2, 0], 0..2),
        ("five_axes.nii.gz", &[1], 1..2),
        ("rgb.tif", &[1], 0..1),
        ("rgb.tif", &[2, 1, 0], 0..1),
        ("rgba.tif", &[0, 1, 2], 0..1),
        ("planar_tiles.tif", &[0, 2], 0..1),
        ("rgb.nii", &[2], 0..1),
        ("rgb.nii", &[2, 0], 0..1),
        ("flat.ome.tif", &[2, 0], 0..1),
    ] {
        if !scratch.path(name).exists() {
            copy_fixture(&scratch, name);
        }
        let all = volumes(&scratch, name);
        let places = times.clone().flat_map(|time| (0..channels.len()).map(move |at| (time, at)));
        let expected: BTreeMap<_, _> = places
            .map(|(time, at)| ((time - times.start, at), all[&(time, channels[at])].clone()))
            .collect();
        let numbers: Vec<_> = channels.iter().map(usize::to_string).collect();
        let choice =
            format!("--channel {} --time {}:{}", numbers.join(","), times.start, times.end);
        for output in ["out.tif", "out.ome.tif", "out.nii", "out/"] {
            let _ = fs::remove_dir_all(scratch.path("out"));
            scratch.ok(&format!("convert -f --series 0 {choice} {name} {output}"));
            assert!(volumes(&scratch, output) == expected, "{choice} {name} {output}");
        }
    }
}

#[test]
fn a_choice_of_everything_changes_no_byte() {
    let scratch = Scratch::new();
    copy_fixture(&scratch, "imagej_hyperstack.tif");
    scratch.ok("convert imagej_hyperstack.tif all.tif");
    scratch.ok("convert --channel 0,1 --time 0:2 imagej_hyperstack.tif same.tif");
    scratch.assert_same_bytes("all.tif", "same.tif");
}

#[test]
fn pipes_folders_batches_and_shards_give_the_bytes_of_a_single_run() {
    let scratch = Scratch::new();
    copy_fixture(&scratch, "five_axes.nii.gz");
    let (words, input) = ("max --channel 2,0 --time 1:", "five_axes.nii.gz");
    scratch.ok(&format!("{words} --report r.json --preview p.png {input} single.nii"));
    let report = scratch.json("r.json");
    let told = ["channels", "time_range", "volumes", "voxels"].map(|key| &report[key]);
    assert_eq!(json!(told), json!([[2, 0], [1, 2], 2, 2 * 105]));
    let plan = scratch.ok(&format!("{words} --dry-run {input} other.nii")).stdout();
    assert!(plan.contains("channel 2,0, time 1:2"), "{plan}");

    let piped = feed(&mut scratch.command(&format!("{words} - -")), &scratch.read(input)).exits(0);
    assert!(piped.output.stdout == scratch.read("single.nii"));
    scratch.ok(&format!("{words} --out-dir batch {input}"));
    scratch.ok(&format!("convert batch/{input} batch.nii"));
    scratch.assert_same_bytes("single.nii", "batch.nii");
    scratch.ok(&format!("convert {input} slices/"));
    scratch.ok(&format!("{words} slices/ from_slices.tif"));

    for index in 0..2 {
        scratch.ok(&format!("{words} --shard {index}/2 {input} merged.nii"));
        scratch.ok(&format!("{words} --shard {index}/2 {input} shared/"));
        scratch.ok(&format!("max --channel {index} --shard {index}/2 {input} mixed.nii"));
    }
    assert!(scratch.read("merged.nii.part-0-of-2").starts_with(b"volfilter part 4 "));
    scratch.ok("merge merged.nii");
    scratch.assert_same_bytes("single.nii", "merged.nii");
    scratch.fails("merge mixed.nii", 1, &["another --channel"]);
    for name in ["shared/", "from_slices.tif"] {
        assert!(volumes(&scratch, name) == volumes(&scratch, "single.nii"), "{name}");
    }
}

#[test]
fn a_wrong_choice_is_refused_before_any_work() {
    let scratch = Scratch::new();
    copy_fixture(&scratch, "five_axes.nii.gz");
    for (words, message) in [
        ("--channel 3", &["--channel 3", "3 channels", "0 to 2"][..]),
        ("--channel 1,0,1", &["--channel", "twice"]),
        ("--channel GFP", &["--channel", "by number"]),
        ("--channel -1", &["--channel", "from 0"]),
        ("--time 0:3", &["--time 0:3", "2 time points", "within 0:2"]),
        ("--time 2:", &["--time 2:", "within 0:2"]),
        ("--time 1:1", &["--time", "1:2"]),
    ] {
        scratch.fails(&format!("min {words} five_axes.nii.gz out.nii"), 2, message);
    }
    assert_eq!(scratch.names(""), ["five_axes.nii.gz"]);
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 6]).split_in_time(3));
    scratch.fails("min --channel 1 in.nii out.nii", 2, &["1 channel;", "tzyx", "--axes"]);
    scratch.ok("min --channel 1 --axes czyx in.nii out.nii");
}
