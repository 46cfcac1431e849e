//! `stats` over many files. `levels.rs` tests the measures that it shares with levels.

use crate::support::{SAMPLE, Scratch, Volume};

/// Returns the named columns of each row.
fn columns(csv: &str, names: &[&str]) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let header = reader.headers().unwrap().clone();
    let places = names.iter().map(|name| header.iter().position(|it| it == *name).expect(name));
    let cells =
        |row: csv::StringRecord| Vec::from_iter(places.clone().map(|it| &row[it])).join(" ");
    reader.records().map(|row| cells(row.unwrap())).collect()
}

#[test]
fn the_sum_and_the_nonzero_voxels_are_exact_for_every_type() {
    let scratch = Scratch::new();
    scratch.save("mask.nii", &Volume::new("u8", [5, 1, 1], [1.0, 1.0, 1.0, 0.0, 0.0]));
    for (sample, values, whole, masked) in [
        ("u8", [0.0, 255.0, 3.0, 0.0, 9.0], "5 3 267", "3 2 258"),
        ("i16", [-32768.0, 0.0, 5.0, -1.0, 0.0], "5 3 -32764", "3 2 -32763"),
        ("i32", [-2e9, 0.0, 7.0, 2e9, 1.0], "5 4 8", "3 2 -1999999993"),
        ("f32", [0.25, -0.0, f64::NAN, f64::INFINITY, -2.0], "3 2 -1.75", "2 1 0.25"),
        ("f64", [1.5; 5], "5 5 7.5", "3 3 4.5"),
        ("u16", [0.0; 5], "5 0 0", "3 0 0"),
        ("f32", [f64::NAN; 5], "0 0 0", "0 0 0"),
    ] {
        scratch.save("in.nii", &Volume::new(sample, [5, 1, 1], values));
        for (option, expected) in [("", whole), ("--mask mask.nii", masked)] {
            let text = scratch.ok(&format!("stats {option} in.nii")).stdout();
            let sum = expected.rsplit(' ').next().unwrap();
            assert!(text.contains(&format!("sum:      {sum}\n")), "{text}");
            let csv = scratch.ok(&format!("stats --csv {option} in.nii")).stdout();
            assert_eq!(
                columns(&csv, &["count", "nonzero", "sum"]),
                [expected],
                "{sample} {option}"
            );
        }
    }
    assert_eq!(columns(&scratch.ok("stats --csv in.nii").stdout(), &["file", "p50"]), ["in.nii "]);
}

#[test]
fn many_files_give_a_row_for_each_channel_and_a_bad_one_is_named_last() {
    let scratch = Scratch::new();
    scratch.save("=a,b.nii", &Volume::new("u8", [2, 1, 1], [1.0, 2.0]));
    scratch.save("two.nii", &Volume::new("u8", [1, 1, 2], [4.0, 5.0]));
    scratch.ok("convert --axes cyx two.nii two.tif");
    scratch.write("bad.tif", &SAMPLE[..300]);
    let stats = |style: &str| {
        let ran =
            scratch.fails(&format!("stats {style} =a,b.nii bad.tif two.tif"), 1, &["bad.tif: "]);
        assert!(ran.stderr().ends_with("1 file failed; see the errors for bad.tif\n"));
        ran
    };
    let expected = ["./=a,b.nii 0 3", "two.tif 0 4", "two.tif 1 5"];
    assert_eq!(columns(&stats("--csv").stdout(), &["file", "channel", "sum"]), expected);
    let last = &stats("--json").json()["channels"][2];
    assert_eq!((last["file"].as_str(), last["sum"].as_u64()), (Some("two.tif"), Some(5)));
    let table = stats("--histogram h.png").stdout();
    let lengths = Vec::from_iter(table.lines().map(str::len));
    assert!(table.starts_with("file ") && lengths == [lengths[0]; 4], "{table}");
    assert!(scratch.read("h.png").starts_with(b"\x89PNG"));
}

#[test]
fn folders_and_series_are_listed_as_in_a_batch() {
    let scratch = Scratch::new();
    scratch.write("study/a/two.ome.tif", include_bytes!("../../testdata/files/two_series.tif"));
    scratch.write("study/b.tif", SAMPLE);
    scratch.save("study/c.nii", &Volume::noise("u8", [5, 4, 3]));
    let csv =
        scratch.ok("stats --csv -r --include '*.tif' --series all --channel 0 study").stdout();
    let expected = ["study/a/two.ome.tif 0", "study/a/two.ome.tif 1", "study/b.tif 0"];
    assert_eq!(columns(&csv.replace('\\', "/"), &["file", "series"]), expected);
    let second = scratch.ok("stats --csv --series 1 --channel 0 study/a/two.ome.tif").stdout();
    assert_eq!(columns(&csv, &["count", "sum"])[1], columns(&second, &["count", "sum"])[0]);

    scratch.fails("stats study/b.tif -", 2, &["standard input"]);
    scratch.write("scan.png", SAMPLE);
    scratch.fails("stats -f --histogram scan.png study/b.tif scan.png", 1, &["never overwritten"]);
    assert_eq!(scratch.read("scan.png"), SAMPLE);
}

#[test]
fn a_note_counts_the_histograms_that_the_picture_leaves_out() {
    let scratch = Scratch::new();
    (0..17).for_each(|it| scratch.save(format!("scans/{it}.nii"), &Volume::noise("u8", [3; 3])));
    scratch.ok("stats -r --histogram h.png scans").says(&["16 of 17 histograms"]);
}
