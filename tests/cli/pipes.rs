//! `-` on either side, and pipes under other names.

use std::io::Read;

use crate::support::{Ran, SAMPLE, Scratch, Volume, feed, run};

#[test]
fn nifti_raw_and_plain_tiff_stream_without_a_scratch_file() {
    let scratch = Scratch::new();
    let input = Volume::noise("u16", [13, 11, 23]);
    let words = "median --size 5 --slab-depth 2";
    let expected = scratch.filter(words, &input);
    scratch.ok(&format!("{words} input.nii output.tif"));
    for (options, fed, written) in [
        ("", input.to_nifti(), scratch.read("output.nii")),
        ("--raw 13,11,23:u16", input.to_raw(), expected.to_raw()),
        ("--format raw", input.to_nifti(), expected.to_raw()),
        ("--format tiff", input.to_nifti(), scratch.read("output.tif")),
    ] {
        let mut command = scratch.command(&format!("{words} {options} - -"));
        let ran = feed(command.env("TMPDIR", scratch.path("absent")), &fed).exits(0);
        assert!(ran.output.stdout == written, "{options}");
    }
}

#[test]
fn what_needs_seeking_is_spooled() {
    let scratch = Scratch::new();
    let series = Volume::noise("u16", [13, 11, 22]).split_in_time(2);
    for (words, name, fed) in [
        ("median --compress lzw", "in.tif", SAMPLE),
        ("median --size 5 --border wrap --slab-depth 2", "in.nii", &series.to_nifti()),
    ] {
        scratch.write(name, fed);
        scratch.ok(&format!("{words} {name} out-{name}"));
        let ran = feed(&mut scratch.command(&format!("{words} - -")), fed).exits(0);
        assert!(ran.output.stdout == scratch.read(format!("out-{name}")), "{words}");
    }
}

#[test]
fn a_short_stream_is_an_error() {
    let scratch = Scratch::new();
    let file = Volume::noise("u16", [13, 11, 23]).to_nifti();
    for length in [0, 100, file.len() / 2, file.len() - 1] {
        let mut command = scratch.command("median - out.nii");
        feed(&mut command, &file[..length]).exits(1).says(&["standard input"]);
        assert!(scratch.names("").is_empty());
    }
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let scratch = Scratch::new();
    scratch.write("in.raw", vec![0; 4 << 20]);
    let mut child = scratch.command("min --raw 256,256,64:u8 in.raw -").spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 16]).unwrap();
    assert_eq!(Ran::of(child).exits(0).stderr(), "");
}

#[cfg(unix)]
#[test]
fn named_pipes_and_descriptors_are_read_and_written_in_place() {
    let scratch = Scratch::new();
    let input = Volume::noise("u16", [13, 11, 7]);
    scratch.save("mask.nii", &input.map("u8", |value| value % 2.0));
    scratch.filter("median --mask mask.nii --footprint [1,1,1]", &input);
    let script = "
        filter() { volfilter median --mask <(cat mask.nii) --footprint <(echo [1,1,1]) \"$@\"; }
        mkfifo in.fifo out.nii
        cat input.nii > in.fifo &
        cat out.nii > named.nii &
        filter in.fifo out.nii
        wait
        test -p out.nii
        filter <(gzip < input.nii) /dev/stdout | cat > piped.nii
        filter input.nii /dev/stdout > redirected.nii";
    run(&mut scratch.shell(script)).exits(0);
    for name in ["named.nii", "piped.nii", "redirected.nii"] {
        scratch.assert_same_bytes("output.nii", name);
    }
}

#[cfg(unix)]
#[test]
fn standard_output_is_the_same_under_any_name() {
    let scratch = Scratch::new();
    scratch.filter("min", &Volume::noise("u8", [5, 4, 3]));
    run(&mut scratch.shell("volfilter min --skip-existing input.nii /dev/stdout > sent.nii"))
        .exits(0);
    scratch.assert_same_bytes("sent.nii", "output.nii");
    for words in ["--report - input.nii /dev/stdout", "--report /dev/stdout input.nii -"] {
        scratch.fails(&format!("min {words}"), 2, &["standard output"]);
    }
}

#[test]
fn a_depth_that_no_output_can_hold_is_refused_at_once() {
    let scratch = Scratch::new();
    let outputs = ["out/", "-f out/", "out.tif", "--compress zstd out.tif", "out.nii", "out.raw"];
    let deepest = outputs.map(|output| (200_000_000_000_u64, output, "limit of 2^32"));
    let deep = outputs[..4].iter().map(|&output| (4_000_000_000, output, "limit of 2^24"));
    for (depth, output, limit) in deepest.into_iter().chain(deep) {
        let mut command = scratch.command(&format!("convert --raw 1,1,{depth}:u8 - {output}"));
        let message = String::from_utf8(feed(&mut command, &[]).exits(1).output.stderr).unwrap();
        assert!(message.contains(limit), "{output}: {message}");
    }
}

#[test]
fn raw_voxels_may_follow_a_header_and_be_big_endian() {
    let (scratch, volume) = (Scratch::new(), Volume::noise("u16", [5, 4, 3]));
    let swapped = volume.values.iter().flat_map(|&value| (value as u16).to_be_bytes());
    let file: Vec<_> = b"7 bytes".iter().copied().chain(swapped).collect();
    scratch.write("in.vol", &file);
    let words = "convert --raw 5,4,3:uint16 --raw-offset 7 --raw-endian big";
    scratch.ok(&format!("{words} in.vol out.raw"));
    assert_eq!(scratch.read("out.raw"), volume.to_raw());
    let piped = feed(&mut scratch.command(&format!("{words} - -")), &file).exits(0);
    assert_eq!(piped.output.stdout, volume.to_raw());

    scratch.fails("info --raw 5,4,3:u16 in.vol", 1, &["give --raw-offset 7"]);
    scratch.fails("info --raw 5,4,3:u16 --raw-offset 1K in.vol", 1, &["--raw-offset 1024", "127"]);
    scratch.fails("info --raw-offset 7 in.vol", 2, &["--raw <"]);
    scratch.ok(&format!("{words} --shard 0/2 in.vol mixed.raw"));
    scratch.ok("convert --raw 5,4,3:u16 --raw-offset 7 --shard 1/2 in.vol mixed.raw");
    scratch.fails("merge mixed.raw", 1, &["another input"]);
}
