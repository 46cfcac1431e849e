//! Mistakes on the command line, and the commands that only look.

use serde_json::json;

use crate::support::{SAMPLE, Scratch, Volume};

#[test]
fn a_mistake_gets_its_status_and_advice_and_writes_nothing() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    scratch.save("other.nii", &Volume::noise("u8", [4, 5, 3]));
    scratch.write("ragged.json", "[[[1, 2], [3]]]");
    scratch.write("typo.json", r#"{"stages": [{"filter": "min"}, {"filter": "max", "szie": 3}]}"#);
    let before = scratch.names("");
    for (words, status, message) in [
        ("medain", 2, &["median"][..]),
        ("median --szie 3", 2, &["--size"]),
        ("median --size 7 7 3", 2, &["7,7,3", "--out-dir"]),
        ("median --size -3", 2, &["--size", "whole number"]),
        ("median --size 9999", 2, &["255"]),
        ("median --radius 1e9mm", 2, &["in.nii", "255"]),
        ("median --size 3 --radius 1", 2, &["--size and --radius"]),
        ("median --border constant --fill 256", 2, &["u8", "256"]),
        ("median --border constant --fill -inf", 2, &["u8"]),
        ("median --mask other.nii", 1, &["other.nii", "4x5x3", "5x4x3"]),
        ("median --mask absent.nii", 1, &["absent.nii"]),
        ("median --z-range 2:4", 2, &["0:3"]),
        ("median --z-range 2:2", 2, &["2:3"]),
        ("median --shard 4/4", 2, &["N-1"]),
        ("median --threads 0", 2, &["--threads"]),
        ("median --memory lots", 2, &["2G"]),
        ("median --device cuda", 2, &["opencl"]),
        ("median --recursive", 2, &["--out-dir"]),
        ("median --force --skip-existing", 2, &["--force"]),
        ("median --compress lzw", 2, &["TIFF"]),
        ("median --timeline t.png", 2, &[".svg"]),
        ("median --preview p.jpg", 2, &[".png"]),
        ("median --report out.nii", 2, &["two outputs"]),
        ("median --report absent/r.json", 1, &["absent/r.json"]),
        ("percentile", 2, &["--percentile"]),
        ("gaussian", 2, &["--sigma"]),
        ("gaussian --sigma 2px,2px,1mm", 2, &["--sigma", "mixes"]),
        ("gaussian --sigma 2pt", 2, &["--sigma", "unit 'pt'"]),
        ("convolve --kernel ragged.json", 2, &["ragged.json", "ragged:"]),
        ("convolve --kernel [1,2] --border shrink", 2, &["shrink"]),
        ("convolve --kernel [1,2] --mask in.nii", 2, &["--mask"]),
        ("run", 2, &["chain"]),
        ("run median --size 3", 2, &["--size", "quotes"]),
        ("run 'min | gausian --sigma 1'", 2, &["stage 2", "'gaussian'"]),
        ("run --spec typo.json", 2, &["typo.json", "stage 2 (max)", "'szie'", "'size'"]),
        ("run --spec absent.json", 1, &["absent.json"]),
    ] {
        let ran = scratch.fails(&format!("{words} in.nii out.nii"), status, message);
        assert_eq!(ran.stdout(), "", "{words}");
        assert_eq!(scratch.names(""), before, "{words}");
    }
    scratch.fails("median in.nii", 2, &["OUTPUT"]);
    scratch.fails("median in.nii .", 1, &["folder", "--out-dir"]);
    scratch.fails("median absent.nii out.nii", 1, &["absent.nii"]);
}

#[cfg(unix)]
#[test]
fn endless_text_is_refused_at_a_stated_limit() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    for option in ["run --spec", "convolve --kernel", "median --footprint"] {
        scratch.fails(&format!("{option} /dev/zero in.nii out.nii"), 2, &["/dev/zero", "8 MiB"]);
    }
    scratch.write("long.json", format!("[1,{:64}{}2]", "", " ".repeat(9 << 20)));
    scratch.ok("convolve --kernel long.json in.nii out.nii");
}

#[test]
fn an_existing_output_is_refused_skipped_or_replaced() {
    let scratch = Scratch::new();
    let input = Volume::noise("u8", [5, 4, 3]);
    scratch.save("in.nii", &input);
    scratch.write("out.nii", "older");
    scratch.fails("convert in.nii out.nii", 1, &["out.nii", "--force"]);
    scratch.ok("convert --skip-existing in.nii out.nii");
    assert_eq!(scratch.read("out.nii"), b"older");
    let ran = scratch.ok("convert -f in.nii out.nii");
    assert_eq!(ran.stdout() + &ran.stderr(), "", "success is silent off a terminal");
    assert_eq!(scratch.load("out.nii"), input);
}

#[test]
fn info_describes_a_file_for_people_and_for_programs() {
    let scratch = Scratch::new();
    scratch.write("in.tif", SAMPLE);
    let text = scratch.ok("info in.tif").stdout();
    for fact in ["ImageJ", "deflate", "zyx", "32 x 80 x 96", "u16", "0.3, 0.3, 0.6 um"] {
        assert!(text.contains(fact), "{fact} is not in\n{text}");
    }
    let facts = scratch.ok("info --json --axes tyx in.tif").json();
    assert_eq!((&facts["extent"], &facts["volumes"]), (&json!([96, 80, 1]), &json!(32)));
}

#[test]
fn a_dry_run_refuses_what_the_run_would() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    scratch.write("notes.json", "my own");
    scratch.fails("min --dry-run in.nii absent/out.nii", 1, &["absent/out.nii"]);
    scratch.fails(
        "min --dry-run --report notes.json in.nii out.nii",
        1,
        &["notes.json", "--force"],
    );
}

#[test]
fn other_spellings_of_types_and_lengths_mean_the_same() {
    let (scratch, input) = (Scratch::new(), Volume::noise("u8", [5, 4, 3]));
    let expected = scratch.filter("gaussian --sigma 2,2,1 --type f32", &input);
    scratch.write(
        "spec.json",
        r#"{"stages": [{"filter": "gaussian", "sigma": "2,2,1px"}], "type": "float32"}"#,
    );
    for words in [
        "gaussian --sigma 2x2x1px --type Float32",
        "run 'gaussian --sigma 2px,2px,1voxel --type float32'",
        "run --spec spec.json",
        "gaussian --sigma 2A,2\u{c5},1\u{212b} --voxel-size 0.1nm --type f32",
    ] {
        assert_eq!(scratch.filter(words, &input), expected, "{words}");
    }
}

#[test]
fn a_folder_of_dicom_is_named_as_such() {
    let scratch = Scratch::new();
    scratch.write("scan/IM0001", [&[0; 128][..], b"DICM"].concat());
    for words in ["info scan", "median scan out.nii"] {
        let ran = scratch.fails(words, 1, &["DICOM", "NIfTI"]);
        assert!(!ran.stderr().contains("--recursive"));
    }
}
