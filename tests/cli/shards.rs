//! One job in shares, and their merging.

#[cfg(unix)]
mod races;

use std::{
    fs,
    time::{Duration, UNIX_EPOCH},
};

use crate::support::{SAMPLE, Scratch, Volume, feed};

on_each_engine!(merged_shards_equal_a_single_run);

fn shards(scratch: &Scratch, words: &str, count: usize) {
    for index in (0..count).rev() {
        scratch.ok(&format!("{words} --shard {index}/{count}"));
    }
}

fn merged_shards_equal_a_single_run(scratch: &Scratch) {
    scratch.save("in.nii", &Volume::noise("f32", [13, 11, 22]).split_in_time(2));
    let words = "run 'median --border wrap | gaussian --sigma 1' --z-range 1:11 in.nii";
    scratch.ok(&format!("{words} single.nii.gz"));
    shards(scratch, &format!("{words} merged.nii.gz"), 3);
    fs::remove_file(scratch.path("in.nii")).unwrap();
    scratch.ok("merge merged.nii.gz");
    scratch.assert_same_bytes("single.nii.gz", "merged.nii.gz");
    assert_eq!(scratch.names(""), ["merged.nii.gz", "single.nii.gz"]);
}

#[test]
fn a_compressed_tiff_merges_to_the_same_bytes() {
    let scratch = Scratch::new();
    scratch.write("in.tif", SAMPLE);
    scratch.ok("median --compress deflate in.tif single.tif");
    shards(&scratch, "median --compress deflate in.tif merged.tif", 5);
    scratch.ok("merge --keep-parts merged.tif");
    scratch.assert_same_bytes("single.tif", "merged.tif");
    scratch.fails("merge merged.tif", 1, &["--force"]);
    assert!(scratch.path("merged.tif.part-4-of-5").exists());
}

#[test]
fn a_merge_writes_the_header_and_the_notes_of_a_single_run() {
    let scratch = Scratch::new();
    scratch.write("in.tif", SAMPLE);
    scratch.write("palette.tif", include_bytes!("../../testdata/files/palette.tif"));
    for words in [
        "threshold --above 500 --value 255 in.tif",
        "convert --values labels in.tif",
        "laplace --sigma 1 in.tif",
        "gaussian --sigma 1 --values intensity palette.tif",
    ] {
        let store = cfg!(feature = "zarr").then_some("zarr");
        for ending in ["tif", "nii", "mrc"].into_iter().chain(store) {
            let output = format!("out.{ending}");
            let notes = |said: String| {
                Vec::from_iter(
                    said.lines()
                        .filter(|it| it.contains(&output) && !it.contains(": marked "))
                        .map(String::from),
                )
            };
            let told = notes(scratch.ok(&format!("{words} --force {output}")).stderr());
            let single = scratch.tree(&output);
            shards(&scratch, &format!("{words} --force {output}"), 2);
            assert_eq!(notes(scratch.ok(&format!("merge --force {output}")).stderr()), told);
            assert!(scratch.tree(&output) == single, "{words} {output}");
        }
    }
}

#[test]
fn there_may_be_more_shards_than_slices() {
    let scratch = Scratch::new();
    scratch.filter("max", &Volume::noise("u8", [7, 6, 2]));
    shards(&scratch, "max input.nii merged.nii", 5);
    scratch.ok("merge merged.nii");
    scratch.assert_same_bytes("output.nii", "merged.nii");
}

#[test]
fn shards_write_straight_into_a_folder() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [7, 6, 5]));
    scratch.ok("max in.nii single/");
    shards(&scratch, "max in.nii shared/", 7);
    let names = scratch.names("single");
    fs::remove_file(scratch.path("shared").join(&names[3])).unwrap();
    shards(&scratch, "max --skip-existing in.nii shared/", 2);
    assert_eq!(scratch.names("shared"), names);
    for name in names {
        scratch.assert_same_bytes(&format!("single/{name}"), &format!("shared/{name}"));
    }
    scratch.fails("merge shared/", 2, &["no merge"]);
}

#[test]
fn a_shard_reads_only_its_share_and_halo() {
    let scratch = Scratch::new();
    let mut input = Volume::noise("f32", [7, 6, 12]);
    // Slices 4 to 7 are the share, and 3 and 8 its halo.
    input.values[..3 * 42].fill(f64::NAN);
    input.values[9 * 42..].fill(f64::NAN);
    scratch.save("in.nii", &input);
    scratch.ok("median --nan error --shard 1/3 in.nii out.nii");
    scratch.fails("median --nan error --shard 2/3 in.nii out.nii", 1, &["NaN"]);
}

#[test]
fn merge_refuses_parts_that_are_missing_foreign_or_damaged() {
    let scratch = Scratch::new();
    let input = Volume::noise("u16", [7, 6, 9]);
    let mut other = input.clone();
    other.values[200] += 1.0;
    scratch.save("in.nii", &input);
    scratch.save("other.nii", &other);
    let refused = |message: &[&str]| {
        scratch.fails("merge out.nii", 1, message);
        assert!(!scratch.path("out.nii").exists());
    };
    refused(&["no parts"]);
    scratch.ok("median --shard 0/3 in.nii out.nii");
    refused(&["1/3, 2/3"]);
    scratch.ok("median --shard 2/3 in.nii out.nii");
    for (words, message) in [
        ("median other.nii", "another input"),
        ("median --size 5 in.nii", "another spec"),
        ("median --mask other.nii in.nii", "another mask"),
        ("median --z-range 0:8 in.nii", "--z-range"),
    ] {
        scratch.ok(&format!("{words} --force --shard 1/3 out.nii"));
        refused(&["part-1-of-3", message]);
    }
    scratch.fails("median --shard 1/3 in.nii out.nii", 1, &["--force"]);

    // A stale part is not taken for a finished one, and defaults may be spelt out.
    scratch.ok("median --size 3 --border reflect --skip-existing --shard 1/3 in.nii out.nii");
    let part = scratch.read("out.nii.part-1-of-3");
    let flipped = |at: usize| [&part[..at], &[part[at] ^ 1], &part[at + 1..]].concat();
    for damaged in [flipped(3), flipped(60), flipped(part.len() - 9), part[..part.len() - 1].into()]
    {
        scratch.write("out.nii.part-1-of-3", damaged);
        refused(&["part-1-of-3", "again"]);
    }
    scratch.write("out.nii.part-1-of-3", scratch.read("out.nii.part-0-of-3"));
    refused(&["holds shard 0/3"]);
    scratch.write("out.nii.part-1-of-3", &part);
    scratch.ok("median --shard 0/2 in.nii out.nii");
    refused(&["of 2 and of 3"]);
    fs::remove_file(scratch.path("out.nii.part-0-of-2")).unwrap();
    scratch.ok("merge out.nii");
    assert_eq!(scratch.load("out.nii"), scratch.filter("median", &input));
}

#[test]
fn a_large_input_may_be_copied_with_its_time_but_not_changed() {
    let scratch = Scratch::new();
    let mut voxels = vec![0; 1 << 20];
    let write = |name: &str, voxels: &[u8], milliseconds| {
        scratch.write(name, voxels);
        let file = fs::File::options().write(true).open(scratch.path(name)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_millis(milliseconds)).unwrap();
    };
    let convert = "convert --force --raw 128,128,64:u8";
    write("in.raw", &voxels, 5000);
    write("copy.raw", &voxels, 5000);
    scratch.ok(&format!("{convert} --shard 0/2 in.raw out.nii"));
    voxels[10_000] = 1;
    write("in.raw", &voxels, 5001);
    scratch.ok(&format!("{convert} --shard 1/2 in.raw out.nii"));
    scratch.fails("merge out.nii", 1, &["another input"]);
    scratch.ok(&format!("{convert} --shard 1/2 copy.raw out.nii"));
    scratch.ok("merge out.nii");
}

#[test]
fn parts_need_files_at_both_ends() {
    let scratch = Scratch::new();
    let input = Volume::noise("u8", [5, 4, 3]);
    scratch.save("in.nii", &input);
    scratch.fails("min --shard 0/2 in.nii -", 2, &["--shard"]);
    feed(&mut scratch.command("min --shard 0/2 - out.nii"), &input.to_nifti()).exits(2);
    assert_eq!(scratch.names(""), ["in.nii"]);
}

#[test]
fn a_resumed_shard_replaces_no_slice_of_another_result() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [7, 6, 5]));
    scratch.ok("min --z-range 1:2 in.nii out/");
    let older = scratch.read("out/slice_0001.tif");
    scratch.fails("max --skip-existing --shard 0/1 in.nii out/", 1, &["another result", "--force"]);
    assert_eq!(scratch.names("out"), ["slice_0001.tif"]);
    assert_eq!(scratch.read("out/slice_0001.tif"), older);

    shards(&scratch, "max --force --z-range 2:4 in.nii out/", 2);
    assert_eq!(scratch.names("out"), ["slice_0001.tif", "slice_0002.tif", "slice_0003.tif"]);
    assert_eq!(scratch.read("out/slice_0001.tif"), older);
}

#[test]
fn merge_says_what_it_will_not_do() {
    let scratch = Scratch::new();
    let input = Volume::noise("u8", [7, 6, 5]);
    scratch.save("in.nii", &input);
    scratch.ok("max --shard 0/1 in.nii out.nii");
    scratch.fails("max --dry-run --shard 0/1 in.nii out.nii", 1, &["--force"]);
    scratch.fails("merge out.nii.part-0-of-1", 2, &["merge out.nii"]);
    fs::hard_link(scratch.path("in.nii"), scratch.path("out.nii")).unwrap();
    scratch.ok("merge --skip-existing out.nii").says(&["not merged"]);
    scratch.fails("merge --force out.nii", 1, &["never overwritten"]);
    assert_eq!(scratch.load("out.nii"), input);
}

#[test]
fn huge_planes_give_the_same_parts_and_pipes_in_bands_and_merge() {
    let scratch = Scratch::new();
    // A plane is larger than what `merge` holds at once.
    let voxels = Volume::noise("u8", [997, 17, 1]).to_raw().repeat(2000);
    scratch.write("in.raw", &voxels);
    let words = "convert --raw 4985,3400,2:u8 --format tiff --compress zstd";
    scratch.ok(&format!("{words} in.raw single.tif"));
    shards(&scratch, &format!("{words} in.raw whole.tif"), 2);
    shards(&scratch, &format!("{words} --memory 8M in.raw bands.tif"), 2);
    scratch.assert_same_bytes("whole.tif.part-1-of-2", "bands.tif.part-1-of-2");
    scratch.ok("merge bands.tif");
    scratch.assert_same_bytes("single.tif", "bands.tif");
    let piped = feed(&mut scratch.command(&format!("{words} --memory 8M - -")), &voxels).exits(0);
    assert!(piped.output.stdout == scratch.read("single.tif"));
}

/// The shards of releases wrote parts of any format under the endings that are now MRC's.
#[test]
fn parts_keep_their_format_under_an_ending_that_other_programs_use_too() {
    let scratch = Scratch::new();
    scratch.write("in.tif", SAMPLE);
    scratch.ok("convert in.tif single.tif");
    shards(&scratch, "convert in.tif out.tif", 1);
    fs::rename(scratch.path("out.tif.part-0-of-1"), scratch.path("out.mrc.part-0-of-1")).unwrap();
    scratch.fails("merge out.mrc", 2, &["the name means mrc"]);
    fs::rename(scratch.path("out.mrc.part-0-of-1"), scratch.path("out.map.part-0-of-1")).unwrap();
    scratch.ok("merge out.map");
    scratch.assert_same_bytes("single.tif", "out.map");
}
