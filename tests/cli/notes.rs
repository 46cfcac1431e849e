//! What is done as asked but may mislead gets one note, and ordinary use gets none.

use crate::support::{Scratch, Volume};

const INTENT_CODE: usize = 68;
const CAL_MAX: usize = 124;
const INTENT_NAME: usize = 328;

/// Runs a command that must give exactly one note with the first of `parts`, and all of them in it.
#[track_caller]
fn assert_note(scratch: &Scratch, words: &str, parts: &[&str]) {
    let said = scratch.ok(words).stderr();
    let notes: Vec<_> = said.lines().filter(|line| line.contains(parts[0])).collect();
    assert!(notes.len() == 1 && notes[0].contains("note: "), "{words}: {said}");
    assert!(parts.iter().all(|part| notes[0].contains(part)), "{words}: {said}");
}

#[track_caller]
fn assert_silent(scratch: &Scratch, words: &str) {
    // A mask or labels always tell how much they mark, which is no note.
    let said = scratch.ok(words).stderr();
    assert_eq!(said.lines().find(|line| !line.contains(": marked ")), None, "{words}");
}

fn patched(volume: &Volume, patches: &[(usize, &[u8])]) -> Vec<u8> {
    let mut file = volume.to_nifti();
    patches.iter().for_each(|(at, bytes)| file[*at..][..bytes.len()].copy_from_slice(bytes));
    file
}

fn with_noise() -> Scratch {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u16", [6, 5, 7]));
    scratch
}

#[test]
fn a_batch_of_flat_images_gets_one_note() {
    let scratch = with_noise();
    std::fs::create_dir(scratch.path("study")).unwrap();
    scratch.ok("convert in.nii study/a/");
    scratch.ok("convert in.nii study/b/");
    let batch = "median --size 5 -f --report report.json --recursive --out-dir o study";
    assert_note(&scratch, batch, &["flat image", "2D", "folder of slices", "--size 5,5,1"]);
    scratch.ok(batch).says(&["13 more files"]);
    let last = &scratch.json("report.json")["files"][13];
    assert!(last["notes"][0].as_str().unwrap().contains("flat image"));
    assert_silent(&scratch, "median --size 5,5,1 -f --recursive --out-dir o study");
    assert_silent(&scratch, "median --size 5 --z-range 2:3 study/a one.tif");
}

#[test]
fn slices_that_were_saved_as_another_axis_get_one_note() {
    let scratch = with_noise();
    scratch.ok("convert in.nii stack.tif");
    for axes in ["cyx", "tyx"] {
        scratch.ok(&format!("convert -f --axes {axes} stack.tif in.tif"));
        assert_note(
            &scratch,
            "gaussian --sigma 1 -f in.tif out.tif",
            &["flat image", "--axes zyx"],
        );
        assert_silent(&scratch, "gaussian --sigma 1 -f --axes zyx in.tif out.tif");
    }
}

#[test]
fn values_that_round_away_get_a_note() {
    let (scratch, noise) = (Scratch::new(), Volume::noise("u8", [40, 40, 4]));
    scratch.save("small.nii", &noise.map("f32", |value| 0.003 + value * 1e-6));
    scratch.save("unit.nii", &noise.map("f64", |value| value / 255.0));
    scratch.save("scaled.nii", &Volume { scale: [1e-4, 0.0], ..noise.map("i16", |it| it) });
    for words in ["convert small.nii", "median unit.nii", "convert scaled.nii"] {
        let words = format!("{words} -f --type u8 out.nii");
        assert_note(&scratch, &words, &["round to", "u8", "rescale --type u8"]);
    }
    scratch.ok("rescale -f --type u8 small.nii out.nii");
    scratch.load("out.nii").assert_values(&noise.values, "the advice");
    assert_silent(&scratch, "convolve --kernel '[1000]' -f --type u8 small.nii out.nii");

    let mut late = noise.map("f32", |_| 0.25);
    late.values[6399] = 200.0;
    scratch.save("late.nii", &late);
    scratch.save("binary.nii", &noise.map("f32", |value| value % 2.0));
    for words in ["--type u8 late.nii", "--type u8 binary.nii", "small.nii", "scaled.nii"] {
        assert_silent(&scratch, &format!("convert -f {words} out.nii"));
    }
}

#[test]
fn the_note_on_clipping_says_how_to_scale() {
    assert_note(&with_noise(), "convert --type u8 in.nii out.nii", &["clipped", "rescale"]);
}

fn with_intent(code: i16) -> Scratch {
    let scratch = Scratch::new();
    let volume = Volume::noise("u8", [6, 5, 4]).map("i16", |value| value % 3.0 * 20.0);
    let patches: [(_, &[u8]); 3] =
        [(INTENT_CODE, &code.to_le_bytes()), (CAL_MAX, &400f32.to_le_bytes()), (INTENT_NAME, b"A")];
    scratch.write("in.nii", patched(&volume, &patches));
    scratch
}

/// The intent's code, the first letter of its name, and `cal_max`.
fn meaning(scratch: &Scratch) -> (i16, u8, f32) {
    let file = scratch.read("out.nii");
    let code = i16::from_le_bytes([file[INTENT_CODE], file[INTENT_CODE + 1]]);
    (code, file[INTENT_NAME], f32::from_le_bytes(file[CAL_MAX..][..4].try_into().unwrap()))
}

#[test]
fn labels_are_blended_only_on_request_and_are_labels_no_more() {
    let scratch = with_intent(1002);
    for words in [
        "gaussian --sigma 1",
        "run 'mean | max'",
        "median --size 2 --even mean",
        "convolve --kernel [0.5,0.5]",
    ] {
        scratch.fails(&format!("{words} -f in.nii out.nii"), 2, &["labels", "mode"]);
        assert_silent(&scratch, &format!("{words} --values intensity -f in.nii out.nii"));
        assert_eq!(meaning(&scratch), (0, 0, 0.0), "{words}");
    }
    for words in ["median", "median --size 2", "max", "mode", "close", "convert --type f32"] {
        assert_silent(&scratch, &format!("{words} -f in.nii out.nii"));
        assert_eq!(meaning(&scratch), (1002, b'A', 400.0), "{words}");
    }
    for words in
        ["in.nii whole.nii", "--shard 0/2 in.nii merged.nii", "--shard 1/2 in.nii merged.nii"]
    {
        scratch.ok(&format!("mean --values intensity {words}"));
    }
    scratch.ok("merge merged.nii");
    scratch.assert_same_bytes("merged.nii", "whole.nii");
}

#[test]
fn a_statistic_and_a_display_range_stay_only_on_their_own_scale() {
    let scratch = with_intent(3);
    for (words, wanted) in [
        ("gaussian --sigma 1", (3, b'A', 400.0)),
        ("convolve --kernel [1,2,1] --normalize", (3, b'A', 400.0)),
        ("convolve --kernel [-1,0,1]", (0, 0, 0.0)),
        ("convert --type u8", (3, b'A', 0.0)),
    ] {
        assert_silent(&scratch, &format!("{words} -f in.nii out.nii"));
        assert_eq!(meaning(&scratch), wanted, "{words}");
    }
}

#[test]
fn imagej_loses_its_display_range_to_a_kernel_with_a_gain() {
    let scratch = Scratch::new();
    let mut file = include_bytes!("../../testdata/files/imagej_hyperstack.tif").to_vec();
    let line = file.windows(10).position(|it| it == b"loop=false").unwrap();
    file[line..][..10].copy_from_slice(b"max=5064.0");
    scratch.write("in.tif", file);
    let ranges = |words: &str| {
        scratch.ok(&format!("{words} -f in.tif out.tif"));
        // That of the image, and the little-endian mark of those of its channels.
        ["max=", "gnar"].map(|it| String::from_utf8_lossy(&scratch.read("out.tif")).contains(it))
    };
    assert_eq!(ranges("convolve --kernel [1,2,1] --normalize --type u16"), [true; 2]);
    assert_eq!(ranges("convolve --kernel [1,2,1] --type u16"), [false; 2]);
}

#[test]
fn surface_data_is_refused() {
    let (scratch, volume) = (Scratch::new(), Volume::noise("f32", [10, 1, 1]));
    for (file, kind) in [
        (patched(&volume, &[(INTENT_CODE, &3001i16.to_le_bytes())]), "CIFTI"),
        (patched(&volume, &[(INTENT_CODE, &1008i16.to_le_bytes())]), "mesh"),
        (patched(&volume, &[(42, &(-1i16).to_le_bytes())]), "FreeSurfer"),
        (Volume::noise("u8", [27307, 1, 6]).to_nifti(), "FreeSurfer"),
    ] {
        scratch.write("in.nii", file);
        scratch.fails("gaussian --sigma 1 in.nii out.nii", 1, &["in.nii", "surface data", kind]);
    }
}

#[test]
fn u32_for_imagej_gets_a_note_if_the_values_can_be_that_large() {
    let scratch = with_noise();
    scratch.save("large.nii", &Volume::new("f64", [2, 1, 1], [0.0, 3e9]));
    assert_note(&scratch, "convert --type u32 large.nii out.tif", &["negative", "ImageJ", "u32"]);
    assert_note(&scratch, "convert out.tif again.tif", &["negative"]);
    assert!(!scratch.ok("convert --type u32 in.nii small.tif").stderr().contains("negative"));
    assert_note(&scratch, "convolve --kernel [1e8] --type u32 in.nii scaled.tif", &["negative"]);
}

#[test]
fn a_fwhm_in_voxels_gets_its_width_in_millimetres() {
    let (scratch, noise) = (with_noise(), Volume::noise("u16", [6, 5, 4]));
    for (spacing, width) in [([2.0; 3], "is 12 mm"), ([1.0, 1.0, 2.5], "is 6,6,15 mm")] {
        scratch.save("coarse.nii", &Volume { spacing, ..noise.clone() });
        let words = "gaussian --fwhm 6 -f coarse.nii out.nii";
        assert_note(&scratch, words, &["in voxels", width, "--fwhm 6mm"]);
    }
    scratch.ok("convert coarse.nii coarse.tif");
    for words in ["--fwhm 6mm coarse.nii", "--sigma 2 coarse.nii", "--fwhm 6 in.nii"] {
        assert_silent(&scratch, &format!("gaussian -f {words} out.nii"));
    }
    assert_silent(&scratch, "gaussian --fwhm 6 coarse.tif out.tif");
}

#[test]
fn a_conversion_names_the_metadata_that_it_loses_and_is_silent_if_there_is_none() {
    let scratch = Scratch::new();
    scratch.write("in.raw", [7; 120]);
    let mut formats = vec!["nii", "mrc", "tif"];
    formats.extend(cfg!(feature = "zarr").then_some("ome.zarr"));
    for from in &formats {
        scratch.ok(&format!("convert --raw 5,4,3:u16 --voxel-size 1,1,2um in.raw bare.{from}"));
        for to in &formats {
            let said = scratch.ok(&format!("convert -f bare.{from} out.{to}")).stderr();
            // A NIfTI with a spacing always has an orientation.
            assert!(said.is_empty() || said.ends_with("not the orientation\n"), "{from}: {said}");
        }
    }
    for (from, at, lost) in [("nii", 148, "description"), ("mrc", 224, "text labels")] {
        let mut bytes = scratch.read(format!("bare.{from}"));
        bytes[at..][..7].copy_from_slice(b"mouse 3");
        scratch.write(format!("told.{from}"), bytes);
        scratch.ok(&format!("convert -f told.{from} out.tif")).says(&["but not the", lost]);
    }
}
