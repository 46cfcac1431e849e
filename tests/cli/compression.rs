//! `--compress-level`, and gzipped files that are large enough for many threads.

use std::io::{Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use crate::support::{SAMPLE, Scratch, Volume, feed};

fn with_inputs() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in.tif", SAMPLE);
    scratch.ok("convert in.tif in.nii");
    scratch.ok("convert in.tif in.nii.gz");
    scratch
}

#[test]
fn a_higher_level_makes_a_smaller_file_of_the_same_voxels() {
    let scratch = Scratch::new();
    // On noise a higher level may gain nothing.
    scratch.write("noisy.tif", SAMPLE);
    scratch.ok("max --size 5 noisy.tif in.tif");
    scratch.ok("convert in.tif in.raw");
    for (method, name, file, usual, highest) in [
        ("--compress deflate", "a.tif", "", 1, 12),
        ("--compress zstd", "b.tif", "", 1, 22),
        ("--compress deflate", "c/", "slice_0003.tif", 1, 12),
        ("", "d.nii.gz", "", 1, 9),
        ("", "e.mrc.gz", "", 1, 9),
        ("", "f.img.gz", "", 1, 9),
    ] {
        scratch.ok(&format!("convert {method} in.tif {name}"));
        for level in [usual, highest] {
            scratch.ok(&format!("convert {method} --compress-level {level} in.tif {level}{name}"));
        }
        let [default, at_usual, at_highest] = ["".into(), usual.to_string(), highest.to_string()]
            .map(|level| scratch.read(format!("{level}{name}{file}")));
        assert!(default == at_usual && at_highest.len() < default.len(), "{name}");
        scratch.ok(&format!("convert --force {highest}{name} back.raw"));
        scratch.assert_same_bytes("in.raw", "back.raw");
    }
}

#[test]
fn a_level_that_the_output_lacks_is_refused_and_nothing_is_written() {
    let scratch = with_inputs();
    let before = scratch.names("");
    for (words, message) in [
        ("13 --compress deflate in.tif out.tif", "1 to 12"),
        ("0 --compress deflate in.tif out/", "1 to 12"),
        ("23 --compress zstd in.tif out.tif", "1 to 22"),
        ("-1 --compress zstd --shard 0/2 in.tif out.tif", "1 to 22"),
        ("10 in.tif out.nii.gz", "1 to 9"),
        ("1 --compress lzw in.tif out.tif", "LZW has no levels"),
        ("1 in.tif out.tif", "not compressed"),
        ("1 in.tif out.nii", "1 to 9 for gzip"),
        ("12 --compress deflate --out-dir out in.tif in.nii.gz", "1 to 9"),
        ("5 --compress deflate --out-dir out in.nii", "not compressed"),
        ("5 --out-dir out in.tif in.nii", "not compressed"),
        ("high in.tif out.nii.gz", "high"),
    ] {
        scratch.fails(&format!("min --compress-level {words}"), 2, &["--compress-level", message]);
        assert_eq!(scratch.names(""), before, "{words}");
    }
}

#[test]
fn a_batch_gives_the_level_to_the_outputs_that_have_levels() {
    let scratch = with_inputs();
    scratch.ok("min --compress zstd --compress-level 7 --out-dir out in.tif in.nii in.nii.gz");
    scratch.ok("min --compress zstd --compress-level 7 in.tif one.tif");
    scratch.ok("min --compress-level 7 in.nii.gz one.nii.gz");
    scratch.ok("min in.nii one.nii");
    for ending in ["tif", "nii", "nii.gz"] {
        scratch.assert_same_bytes(&format!("one.{ending}"), &format!("out/in.{ending}"));
    }
}

#[test]
fn merge_takes_the_level_from_its_parts() {
    let scratch = with_inputs();
    for (method, ending) in [("--compress deflate", "tif"), ("", "nii.gz")] {
        let words = |level| format!("min {method} --compress-level {level} in.tif");
        scratch.ok(&format!("{} single.{ending}", words(7)));
        scratch.ok(&format!("{} --shard 0/2 merged.{ending}", words(7)));
        scratch.ok(&format!("{} --shard 1/2 merged.{ending}", words(6)));
        scratch.fails(&format!("merge merged.{ending}"), 1, &["other output options"]);
        scratch.ok(&format!("{} --force --shard 1/2 merged.{ending}", words(7)));
        scratch.ok(&format!("merge merged.{ending}"));
        scratch.assert_same_bytes(&format!("single.{ending}"), &format!("merged.{ending}"));
    }
}

#[test]
fn large_gzipped_files_are_read_and_checked_on_many_threads() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u16", [300, 301, 30]));
    let plain = scratch.read("in.nii");
    scratch.ok("convert --threads 8 in.nii ours.nii.gz");
    scratch.ok("convert --threads 1 --slab-depth 1 in.nii thin.nii.gz");
    scratch.assert_same_bytes("ours.nii.gz", "thin.nii.gz");
    let (ours, mut inflated) = (scratch.read("ours.nii.gz"), Vec::new());
    GzDecoder::new(&ours[..]).read_to_end(&mut inflated).unwrap();
    assert!(inflated == plain);

    let mut theirs = GzEncoder::new(Vec::new(), Compression::new(2));
    theirs.write_all(&plain).unwrap();
    for mut file in [ours, theirs.finish().unwrap()] {
        scratch.write("in.nii.gz", &file);
        scratch.ok("convert --threads 8 --force in.nii.gz out.nii");
        scratch.assert_same_bytes("in.nii", "out.nii");
        let piped = feed(&mut scratch.command("convert --threads 8 - -"), &file).exits(0);
        assert!(piped.output.stdout == plain);
        let late = file.len() - 1000;
        file[late] ^= 1;
        scratch.write("in.nii.gz", &file);
        scratch.fails("convert --threads 8 --z-range 0:1 in.nii.gz bad.nii", 1, &["in.nii.gz"]);
        assert!(!scratch.path("bad.nii").exists());
    }
}
