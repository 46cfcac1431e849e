//! In CIELab, L* is unsigned, and a* and b* are signed.

use crate::support::{Scratch, Volume};

/// One row of three pixels.
const PIXELS: [i32; 9] = [100, -4, 3, 200, 1, -9, 150, 6, -2];

fn stored(samples: &[i32], bytes: usize) -> Vec<u8> {
    samples.iter().flat_map(|sample| sample.to_le_bytes().into_iter().take(bytes)).collect()
}

fn lab_tiff(bytes: usize) -> Vec<u8> {
    let size = bytes as u32;
    let tags =
        [(256, 3), (257, 1), (258, 8 * size), (262, 8), (273, 98), (277, 3), (279, 9 * size)];
    let mut file = b"II*\0\x08\0\0\0\x07\0".to_vec();
    for (code, value) in tags {
        file.extend([code | 4 << 16, 1, value].map(u32::to_le_bytes).as_flattened());
    }
    [file, vec![0; 4], stored(&PIXELS, bytes)].concat()
}

#[test]
fn a_and_b_are_filtered_as_signed() {
    let scratch = Scratch::new();
    for bytes in [1, 2] {
        scratch.write("in.tif", lab_tiff(bytes));
        for (words, wanted) in [
            ("convert", PIXELS),
            ("max --size 3,1,1", [200, 1, 3, 200, 6, 3, 200, 6, -2]),
            ("mean --size 3,1,1 --border shrink", [150, -2, -3, 150, 1, -3, 175, 4, -6]),
            ("min --size 3,1,1 --border constant", [0, -4, -9, 100, -4, -9, 0, 0, -9]),
        ] {
            scratch.ok(&format!("{words} -f --preview look.png in.tif out.tif"));
            let wanted = stored(&wanted, bytes);
            let found = scratch.read("out.tif");
            assert!(found.windows(wanted.len()).any(|it| it == wanted), "{words}: {found:?}");
        }
        scratch.ok("mean --size 3,1,1 -f in.tif whole.tif");
        scratch.ok("mean --size 3,1,1 --shard 0/1 -f in.tif merged.tif");
        scratch.ok("merge -f merged.tif");
        scratch.assert_same_bytes("merged.tif", "whole.tif");
    }
}

#[test]
fn another_type_gets_the_signed_values_or_is_refused() {
    let scratch = Scratch::new();
    scratch.write("in.tif", lab_tiff(1));
    scratch.ok("convert --type f32 in.tif out.raw");
    let found = Volume::from_raw("f32", [3, 1, 3], &scratch.read("out.raw"), usize::MAX);
    found.assert_values(&[100.0, 200.0, 150.0, -4.0, 1.0, 6.0, 3.0, -9.0, -2.0], "as floats");
    scratch.fails("convert --type u16 in.tif out.tif", 2, &["CIELab", "signed or float"]);
}

#[test]
fn only_the_stored_type_is_narrowed_again() {
    let scratch = Scratch::new();
    scratch.write("in.tif", lab_tiff(1));
    for (option, bytes) in [("--type u8", 1), ("--type i16", 2)] {
        scratch.ok(&format!("convert {option} -f in.tif out.tif"));
        let wanted = stored(&PIXELS, bytes);
        assert!(scratch.read("out.tif").windows(wanted.len()).any(|it| it == wanted), "{option}");
    }
    scratch.ok("convert --crop 1:3,:,: in.tif out.raw");
    assert_eq!(scratch.read("out.raw"), stored(&[200, 150, 1, 6, -9, -2], 2));
    scratch.fails("convert --type u8 in.tif out.nii", 2, &["signed or float --type"]);
    scratch.fails("rescale in.tif scaled.tif", 2, &["CIELab", "no common range"]);
}

/// The same image, with a strip for each sample.
fn planar_lab_tiff() -> Vec<u8> {
    let mut file = b"II*\0\x08\0\0\0\x07\0".to_vec();
    for (code, value) in [(256, 3), (257, 1), (258, 8), (262, 8), (273, 98), (277, 3), (284, 2)] {
        let count = if code == 273 { 3 } else { 1 };
        file.extend([code | 4 << 16, count, value].map(u32::to_le_bytes).as_flattened());
    }
    let planes = [0, 3, 6, 1, 4, 7, 2, 5, 8].map(|index| PIXELS[index]);
    [file, stored(&[0, 110, 113, 116], 4), stored(&planes, 1)].concat()
}

#[cfg(unix)]
#[test]
fn a_folder_may_have_more_slices_than_a_process_has_open_files() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("in")).unwrap();
    for z in 0..200 {
        scratch.write(format!("in/z{z}.tif"), planar_lab_tiff());
    }
    let script = "ulimit -n 100; volfilter convert --threads 2 in out/";
    crate::support::run(&mut scratch.shell(script)).exits(0);
    scratch.ok("convert in before.raw");
    scratch.ok("convert out after.raw");
    scratch.assert_same_bytes("after.raw", "before.raw");
}

#[test]
fn samples_that_become_planes_keep_their_signs() {
    let scratch = Scratch::new();
    scratch.write("in.tif", planar_lab_tiff());
    scratch.fails("convert --axes zyx --type u8 in.tif out.tif", 2, &["CIELab", "signed or float"]);
    scratch.ok("convert --axes zyx in.tif out.raw");
    assert_eq!(scratch.read("out.raw"), stored(&[100, 200, 150, -4, 1, 6, 3, -9, -2], 2));
}

#[test]
fn a_chosen_a_or_b_keeps_its_sign() {
    let scratch = Scratch::new();
    scratch.write("in.tif", lab_tiff(1));
    scratch.ok("convert --channel 2,0 in.tif both.raw");
    let found = Volume::from_raw("f32", [3, 1, 2], &scratch.read("both.raw"), usize::MAX);
    found.assert_values(&[3.0, -9.0, -2.0, 100.0, 200.0, 150.0], "b* and L*");
    scratch.ok("convert --channel 0 in.tif lightness.raw");
    assert_eq!(scratch.read("lightness.raw"), [100, 200, 150]);
}
