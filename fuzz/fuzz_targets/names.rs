//! The names of a folder's slices, one a line. A first line with a comma is the value of `--axes`.

#![no_main]

use std::{collections::BTreeSet, fs};

use volfilter::internal::ReadOptions;
use volfilter_fuzz::{load, one_page_tiff, save};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let axes = text.lines().next().filter(|line| line.contains(','));
    let stems: BTreeSet<_> = text.lines().skip(axes.iter().count()).take(64).collect();
    let options = ReadOptions { axes: axes.and_then(|it| it.parse().ok()), ..Default::default() };
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in/", "out/"].map(|name| folder.path().join(name));
    fs::create_dir(&input).unwrap();
    let names: Vec<_> =
        stems.iter().filter(|it| !it.contains('/')).map(|it| format!("{it}.tif")).collect();
    for (value, name) in (0..).zip(&names) {
        // The file system refuses some names.
        let _ = fs::write(input.join(name), one_page_tiff(value));
    }
    let Ok((header, voxels)) = load(&input, &options) else { return };
    let values: Vec<_> = voxels.chunks(8).map(|plane| plane[0]).collect();
    assert_eq!(BTreeSet::from_iter(&values).len(), values.len(), "a file is read twice");

    save(&output, &header, &voxels);
    // `--axes` can make colour samples of the files, which then share a slice.
    if !header.describe().axes.contains('s') {
        for value in values {
            let written = load(&output.join(&names[usize::from(value)]), &ReadOptions::default());
            assert_eq!(written.unwrap().1, [value; 8]);
        }
    }
});
