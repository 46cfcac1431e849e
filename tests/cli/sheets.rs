//! The contact sheet of a batch.

use crate::support::{Picture, Scratch, Volume};

const FAILED: [u8; 3] = [255, 170, 160];
const SKIPPED: [u8; 3] = [215, 225, 240];
const FLAGGED: [u8; 3] = [255, 255, 0];
/// A mask over a white voxel.
const MARKED: [u8; 3] = [255, 64, 64];

fn spot() -> Volume {
    Volume::new("u8", [3, 3, 3], (0..27).map(|it| if it == 13 { 200.0 } else { f64::from(it % 2) }))
}

#[test]
fn each_scan_has_its_row_in_order_and_failed_and_skipped_ones_show() {
    let scratch = Scratch::new();
    ["a.nii", "c.nii"].iter().for_each(|name| scratch.save(name, &spot()));
    // An output of another size cannot be drawn over its input.
    scratch.save("out/a.nii", &Volume::noise("u8", [2, 3, 3]));
    scratch.write("b.nii", "damaged");
    let words = "threshold --above 100 --skip-existing --preview out/sheet.png --out-dir out";
    scratch.fails(&format!("{words} --dry-run a.nii b.nii c.nii"), 1, &["1 planned"]);
    assert_eq!(scratch.names("out"), ["a.nii"]);
    scratch.fails(&format!("{words} a.nii b.nii c.nii"), 1, &["1 done, 1 skipped, 1 failed"]);
    assert_eq!(scratch.names("out"), ["a.nii", "c.nii", "sheet.png"]);
    let first = scratch.read("out/sheet.png");
    let sheet = Picture::of(&first);
    let starts = [SKIPPED, FAILED, MARKED].map(|it| sheet.pixels.iter().position(|own| *own == it));
    assert!(starts[0].is_some() && starts.is_sorted(), "{starts:?}");

    scratch.ok(&format!("{words} a.nii c.nii"));
    scratch.fails("min --preview out/sheet.png --out-dir out c.nii", 1, &["1 failed"]);
    assert!(scratch.read("out/sheet.png") == first, "a run that writes nothing keeps the sheet");
    scratch.fails("min --preview alone.png --out-dir out b.nii", 1, &["1 failed"]);
    assert!(Picture::of(&scratch.read("alone.png")).pixels.contains(&FAILED));
    scratch.write("mine.png", "mine");
    scratch.fails("min --preview mine.png --out-dir other a.nii", 1, &["mine.png", "--force"]);
    assert!(!scratch.path("other").exists());
}

#[test]
fn many_scans_make_a_square_sheet_and_the_last_line_names_all_that_failed() {
    let scratch = Scratch::new();
    for scan in 0..53 {
        let content = if scan % 10 == 2 { b"damaged".to_vec() } else { spot().to_nifti() };
        scratch.write(format!("scans/{scan:02}.nii"), content);
    }
    let words = "threshold --above 100 -r --preview sheet.png --out-dir out scans";
    let said = scratch.fails(words, 1, &["47 done"]).stderr();
    let last = said.lines().last().unwrap();
    assert!((0..6).all(|tens| last.contains(&format!("{tens}2.nii"))), "{last}");
    let Picture { width, pixels } = Picture::of(&scratch.read("sheet.png"));
    assert!((width / 2..2 * width).contains(&(pixels.len() / width)), "{width}");
    let corners = |colour| {
        let is_first = |at: usize| [1, width].iter().all(|back| pixels[at - back] != colour);
        (width..pixels.len()).filter(|&at| pixels[at] == colour && is_first(at)).count()
    };
    assert_eq!(corners(MARKED), 2 * 47, "each scan is shown in xy and xz");
}

#[test]
fn a_scan_that_is_too_small_for_the_chosen_voxel_is_still_filtered() {
    let scratch = Scratch::new();
    scratch.save("a.nii", &Volume::noise("u8", [9, 8, 7]));
    scratch.save("b.nii", &Volume::noise("u8", [4, 3, 2]));
    scratch.ok("median --preview sheet.png --preview-at 8,7,6 --out-dir out a.nii b.nii");
    assert_eq!(scratch.names("out"), ["a.nii", "b.nii"]);
}

#[test]
fn a_scan_that_is_much_darker_or_brighter_than_the_others_is_flagged() {
    let scratch = Scratch::new();
    let scan = Volume::noise("u8", [9, 8, 7]);
    for (gain, is_flagged) in [(0.55, true), (0.8, false), (1.2, false), (1.8, true)] {
        for (name, gain) in [("a.nii", 1.0), ("b.nii", 1.0), ("c.nii", gain)] {
            scratch.save(name, &scan.map("f32", |it| it * gain));
        }
        scratch.ok("median --force --preview sheet.png --out-dir out a.nii b.nii c.nii");
        let Picture { width, pixels } = Picture::of(&scratch.read("sheet.png"));
        let first = pixels.iter().position(|it| *it == FLAGGED);
        // The last row is a panel of 256 pixels, two captions and a gap.
        assert_eq!(first, is_flagged.then(|| pixels.len() - 316 * width), "{gain}");
    }
}

#[test]
fn a_batch_that_resumes_draws_the_skipped_scans_as_before() {
    for chain in [
        "'median | threshold --above otsu | label'",
        "'bin --factor 2 | gaussian --sigma 1' --crop 2:10,:,2: --format tiff",
        "'peaks' --format zarr",
    ] {
        let scratch = Scratch::new();
        ["a.nii", "b.nii"]
            .iter()
            .for_each(|it| scratch.save(it, &Volume::noise("u16", [12, 10, 8])));
        let words = format!("run {chain} --skip-existing --preview sheet.png --out-dir out");
        let panels_of_first = || {
            let Picture { width, pixels } = Picture::of(&scratch.read("sheet.png"));
            pixels[pixels.len() - (316 + 268) * width..][..256 * width].to_vec()
        };
        scratch.fails(&format!("{words} a.nii missing.nii"), 1, &["1 done"]);
        let first = panels_of_first();
        scratch.ok(&format!("{words} -v a.nii b.nii")).says(&["1 done, 1 skipped"]);
        assert!(panels_of_first() == first, "{chain}");
    }
}
