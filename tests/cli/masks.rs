//! A mask is placed by its orientation, however it is stored.

use std::io::Write;

use crate::support::{Scratch, Volume};

const EXTENT: [usize; 3] = [7, 5, 6];
const XYZT_UNITS: usize = 123;
const QFORM_CODE: usize = 252;
const SFORM_CODE: usize = 254;

/// The steps along x, y and z, and then the origin.
type Affine = [[f32; 3]; 4];
/// Turned about z, with a different step along each axis.
const OBLIQUE: Affine = [[0.8, 0.6, 0.0], [-1.2, 1.6, 0.0], [0.0, 0.0, 3.0], [-40.0, 17.5, 9.0]];

fn placed(volume: &Volume, affine: Affine) -> Vec<u8> {
    let rows = [0, 1, 2].map(|row| affine.map(|column| column[row].to_le_bytes()));
    let mut file = volume.to_nifti();
    file[280..328].copy_from_slice(rows.as_flattened().as_flattened());
    file
}

fn patched(mut file: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    file[at..][..bytes.len()].copy_from_slice(bytes);
    file
}

/// Without any symmetry, and empty in its first slice.
fn mask(extent: [usize; 3]) -> Volume {
    let mut mask = Volume::noise("u8", extent).map("i16", |value| f64::from(value > 100.0));
    mask.values[..extent[0] * (extent[1] - usize::from(extent[2] == 1))].fill(0.0);
    mask
}

/// The same anatomy, with axis `order[i]` stored as axis i, and backwards where `flips` has bit i.
fn restored(volume: &Volume, order: [usize; 3], flips: usize) -> (Volume, Affine) {
    let extent = order.map(|axis| volume.extent[axis]);
    let mut affine = OBLIQUE;
    for (stored, axis) in order.into_iter().enumerate() {
        affine[stored] = OBLIQUE[axis];
        if flips >> stored & 1 == 1 {
            let far = (extent[stored] - 1) as f32;
            affine[3] = [0, 1, 2].map(|row| affine[3][row] + far * OBLIQUE[axis][row]);
            affine[stored] = OBLIQUE[axis].map(|part| -part);
        }
    }
    let value = |mut index: usize| {
        let mut at = [0; 3];
        for (stored, size) in extent.into_iter().enumerate() {
            let place = index % size;
            at[order[stored]] = if flips >> stored & 1 == 1 { size - 1 - place } else { place };
            index /= size;
        }
        volume.values[(at[2] * volume.extent[1] + at[1]) * volume.extent[0] + at[0]]
    };
    (Volume::new(volume.sample, extent, (0..volume.values.len()).map(value)), affine)
}

/// Holds `in.nii`, and `plain.nii`, which is the mask stored as the input is.
fn study(extent: [usize; 3], times: usize) -> Scratch {
    let scratch = Scratch::new();
    let input = Volume::noise("u16", [extent[0], extent[1], extent[2] * times]);
    scratch.write("in.nii", placed(&input.split_in_time(times), OBLIQUE));
    scratch.write("plain.nii", placed(&mask(extent), OBLIQUE));
    scratch
}

#[track_caller]
fn assert_like_plain(scratch: &Scratch, words: &str, mask: &str) {
    scratch.ok(&format!("{words} -f --mask plain.nii in.nii wanted.nii"));
    let ran = scratch.ok(&format!("{words} -f --mask {mask} in.nii found.nii"));
    assert!(!ran.stderr().contains(mask), "{}", ran.stderr());
    scratch.assert_same_bytes("found.nii", "wanted.nii");
}

#[test]
fn a_mirrored_mask_filters_its_own_side() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::new("u8", [6, 1, 1], [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    let mask = Volume::new("u8", [6, 1, 1], [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
    let mirrored = [[-1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0], [5.0, 0.0, 0.0]];
    scratch.write("mask.nii", placed(&mask, mirrored));
    scratch.ok("max --size 3,1,1 --mask mask.nii in.nii out.nii");
    scratch.load("out.nii").assert_values(&[2.0, 3.0, 3.0, 4.0, 5.0, 6.0], "the left side");
}

#[test]
fn all_flips_and_permutations_are_followed() {
    for extent in [EXTENT, [4, 4, 4], [5, 3, 1]] {
        let scratch = study(extent, 1);
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            for flips in 0..8 {
                let (volume, affine) = restored(&mask(extent), order, flips);
                let name = format!("{}{}{}-{flips}.nii", order[0], order[1], order[2]);
                scratch.write(&name, placed(&volume, affine));
                assert_like_plain(&scratch, "max", &name);
            }
        }
    }
}

#[test]
fn a_gzipped_mask_is_followed_whatever_the_cut() {
    for (times, order, flips) in
        [(1, [0, 1, 2], 4), (1, [0, 1, 2], 1), (2, [0, 1, 2], 3), (2, [2, 0, 1], 5)]
    {
        let scratch = study(EXTENT, times);
        let (volume, affine) = restored(&mask(EXTENT), order, flips);
        let mut zipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        zipped.write_all(&placed(&volume, affine)).unwrap();
        scratch.write("mask.nii.gz", zipped.finish().unwrap());
        for words in ["max --z-range 3:5", "max --border wrap --slab-depth 2", "max"] {
            assert_like_plain(&scratch, words, "mask.nii.gz");
        }
        for shard in 0..3 {
            scratch.ok(&format!("max --shard {shard}/3 --mask mask.nii.gz in.nii merged.nii"));
        }
        scratch.ok("merge merged.nii");
        scratch.assert_same_bytes("merged.nii", "wanted.nii");
    }
}

#[test]
fn a_qform_places_a_mask_that_has_no_sform() {
    let scratch = study(EXTENT, 1);
    let (volume, affine) = restored(&mask(EXTENT), [0, 1, 2], 4);
    let file = Volume { spacing: [1.0, 2.0, 3.0], ..volume }.to_nifti();
    let form = [[0.0, 0.0, 0.1f32.sqrt()], affine[3]].map(|it| it.map(f32::to_le_bytes));
    let file = patched(file, 256, form.as_flattened().as_flattened());
    let left_handed = patched(file, 76, &(-1f32).to_le_bytes());
    scratch.write("mask.nii", patched(left_handed, QFORM_CODE, &[1, 0, 0, 0]));
    assert_like_plain(&scratch, "max", "mask.nii");
}

#[test]
fn units_are_converted_and_a_missing_one_may_be_the_inputs() {
    let (scratch, micrometres) = (study(EXTENT, 1), [3]);
    let (volume, affine) = restored(&mask(EXTENT), [1, 0, 2], 2);
    let small = placed(&volume, affine.map(|column| column.map(|part| part * 1e3)));
    scratch.write("mask.nii", patched(small, XYZT_UNITS, &micrometres));
    assert_like_plain(&scratch, "max", "mask.nii");

    scratch.write("in.nii", patched(scratch.read("in.nii"), XYZT_UNITS, &micrometres));
    scratch.write("mask.nii", placed(&volume, affine));
    assert_like_plain(&scratch, "max", "mask.nii");
    scratch.write("mask.nii", patched(placed(&volume, affine), XYZT_UNITS, &[2]));
    scratch.fails("max --mask mask.nii in.nii out.nii", 1, &["another grid"]);
}

#[test]
fn new_labels_for_the_axes_take_the_mask_along() {
    let scratch = study(EXTENT, 1);
    scratch.ok("max --size 3,1,1 --mask plain.nii in.nii wanted.nii");
    scratch.ok("max --size 1,1,3 --axes xyz --mask plain.nii in.nii found.nii");
    scratch.assert_same_bytes("found.nii", "wanted.nii");
}

#[test]
fn a_mask_on_another_grid_is_refused() {
    let scratch = study(EXTENT, 1);
    let changed = |column: usize, vector| {
        let mut affine = OBLIQUE;
        affine[column] = vector;
        placed(&mask(EXTENT), affine)
    };
    let shifted = changed(3, [-40.5, 17.5, 9.0]);
    let stretched = changed(2, [0.0, 0.0, 3.1]);
    let rotated = changed(0, [0.6, 0.8, 0.0]);
    let mirrored_about_its_edge = changed(2, [0.0, 0.0, -3.0]);
    let larger = placed(&mask([7, 5, 7]), OBLIQUE);
    for file in [shifted, stretched, rotated, mirrored_about_its_edge, larger] {
        scratch.write("mask.nii", file);
        let said = ["mask.nii", "another grid", "7x5x6 from (-40, 17.5, 9)", "resample"];
        scratch.fails("max --mask mask.nii in.nii out.nii", 1, &said);
    }
    scratch.write("mask.nii", changed(3, [-40.01, 17.5, 9.0]));
    assert_like_plain(&scratch, "max", "mask.nii");
}

#[test]
fn without_an_orientation_on_either_side_a_mask_is_taken_as_stored() {
    let scratch = study(EXTENT, 1);
    scratch.save("elsewhere.nii", &mask(EXTENT));
    scratch.write("mask.nii", patched(scratch.read("elsewhere.nii"), SFORM_CODE, &[0]));
    assert_like_plain(&scratch, "max", "mask.nii");
    scratch.ok("convert elsewhere.nii mask.tif");
    assert_like_plain(&scratch, "max", "mask.tif");
    scratch.write("in.nii", patched(scratch.read("in.nii"), SFORM_CODE, &[0]));
    assert_like_plain(&scratch, "max", "elsewhere.nii");
}

#[test]
fn only_a_mask_that_is_empty_throughout_is_refused() {
    let scratch = study(EXTENT, 1);
    let mut mask = mask(EXTENT).map("f32", |value| if value > 0.0 { f64::NAN } else { 0.0 });
    scratch.write("mask.nii", placed(&mask, OBLIQUE));
    scratch.fails("max --mask mask.nii in.nii out.nii", 1, &["mask.nii: the mask is empty"]);
    *mask.values.last_mut().unwrap() = 1.0;
    scratch.write("mask.nii", placed(&mask, OBLIQUE));
    let ran = scratch.ok("max --z-range 0:2 --mask mask.nii in.nii part.nii");
    assert!(!ran.stderr().contains("empty"), "{}", ran.stderr());
}
