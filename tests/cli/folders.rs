//! Writing into a folder that holds other files, or that other runs write too.

use crate::support::{Ran, Scratch, Volume};

/// Has `in.nii` with 5 slices, and `deep.nii` with 8.
fn furnished() -> Scratch {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [7, 6, 5]));
    scratch.save("deep.nii", &Volume::noise("u8", [7, 6, 8]));
    scratch
}

/// Makes a folder of the slices of `in.nii`, with `#` in `pattern` for their numbers.
fn slices(scratch: &Scratch, folder: &str, pattern: &str) {
    scratch.ok("convert --force in.nii plain/");
    for (z, name) in scratch.names("plain").iter().enumerate() {
        let slice = scratch.read(format!("plain/{name}"));
        scratch.write(format!("{folder}/{}", pattern.replace('#', &z.to_string())), slice);
    }
}

fn assert_same_folders(scratch: &Scratch, first: &str, second: &str) {
    assert_eq!(scratch.names(first), scratch.names(second));
    for name in scratch.names(first) {
        scratch.assert_same_bytes(&format!("{first}/{name}"), &format!("{second}/{name}"));
    }
}

#[test]
fn force_leaves_another_channel_alone() {
    for pattern in ["img_c?_z00#.tif", "img_z00#_c?.tif"] {
        let scratch = furnished();
        for channel in ["0", "1"] {
            slices(&scratch, channel, &pattern.replace('?', channel));
        }
        for channel in ["0", "1", "0"] {
            scratch.ok(&format!("median --force {channel} out/"));
        }
        assert_eq!(scratch.names("out").len(), 10);
    }
}

#[test]
fn force_leaves_stacks_and_stray_slices_alone() {
    let scratch = furnished();
    slices(&scratch, "in", "000#.tif");
    scratch.ok("min in out/");
    scratch.ok("convert in.nii out/0005.tif");
    scratch.ok("convert in.nii out/2023.tif");
    scratch.write("out/0007.tif", scratch.read("in/0000.tif"));
    let before = scratch.names("out");
    scratch.fails("max in out/", 1, &["--force"]);
    scratch.ok("max --force in out/").says(&["keeping 3 older files"]);
    assert_eq!(scratch.names("out"), before);
}

#[test]
fn force_deletes_the_rest_of_a_deeper_volume_and_says_so() {
    let scratch = furnished();
    scratch.ok("min deep.nii out/");
    let told = ["deleting 3 slices", "slice_0005.tif", "slice_0007.tif"];
    let plan = scratch.ok("max --force --dry-run in.nii out/").says(&told).stdout();
    assert!(plan.contains("delete:  out/slice_0006.tif"), "{plan}");
    assert_eq!(scratch.names("out").len(), 8);
    scratch.ok("max --force in.nii out/").says(&told);
    scratch.ok("max in.nii single/");
    assert_same_folders(&scratch, "out", "single");
}

#[test]
fn a_range_of_slices_replaces_only_those() {
    let scratch = furnished();
    scratch.ok("min deep.nii out/");
    scratch.ok("min deep.nii expected/");
    scratch.ok("max --z-range 3:5 in.nii range/");
    for name in scratch.names("range") {
        scratch.write(format!("expected/{name}"), scratch.read(format!("range/{name}")));
    }
    scratch.ok("max --force --z-range 3:5 in.nii out/").says(&["keeping 6 older files"]);
    assert_same_folders(&scratch, "out", "expected");
}

#[test]
fn force_says_when_another_sequence_stays() {
    let scratch = furnished();
    slices(&scratch, "named", "img_z#.tif");
    scratch.ok("max --force in.nii named/").says(&["older sequence", "img_z0.tif"]);
}

#[test]
fn shards_of_different_jobs_never_mix() {
    let scratch = furnished();
    scratch.ok("min --shard 0/2 in.nii out/");
    scratch.fails("info out", 1, &["unfinished", "shards"]);
    for other in ["max in.nii", "max --skip-existing in.nii", "min --type u16 in.nii"] {
        scratch.fails(&format!("{other} --shard 1/2 out/"), 1, &["another filter"]);
    }
    // With --force the folder passes to the new job, which then needs all of its own shards.
    scratch.ok("max --force --shard 1/2 in.nii out/");
    scratch.fails("info out", 1, &["unfinished"]);
    scratch.ok("max --skip-existing --shard 0/2 in.nii out/");
    scratch.ok("max in.nii single/");
    assert_same_folders(&scratch, "out", "single");
}

#[test]
fn a_folder_is_unfinished_until_every_shard_has_replaced_its_slices() {
    let scratch = furnished();
    scratch.ok("min deep.nii out/");
    scratch.ok("max --force --shard 0/2 in.nii out/");
    scratch.fails("min out again.nii", 1, &["unfinished"]);
    scratch.fails("min --recursive --out-dir again out", 1, &["unfinished"]);
    scratch.fails("max --force --z-range 0:1 in.nii out/", 1, &["unfinished run"]);
    scratch.ok("max --force --shard 1/2 in.nii out/");
    scratch.ok("max in.nii single/");
    assert_same_folders(&scratch, "out", "single");

    scratch.ok("max --force --shard 1/2 in.nii out/");
    scratch.ok("info out");
}

#[test]
fn shards_may_run_at_once() {
    let scratch = furnished();
    scratch.ok("max deep.nii single/");
    for words in ["min", "max --force"] {
        let start =
            |index| scratch.command(&format!("{words} --shard {index}/8 deep.nii out/")).spawn();
        let shards: Vec<_> = (0..8).map(start).collect();
        shards.into_iter().for_each(|shard| drop(Ran::of(shard.unwrap()).exits(0)));
    }
    assert_same_folders(&scratch, "out", "single");
}
