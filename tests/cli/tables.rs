//! Kernels and footprints as text tables, as people save them.

use serde_json::{Value, json};

use crate::support::{Scratch, Volume, feed};

fn furnished() -> Scratch {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    scratch
}

#[track_caller]
fn kernel_in(scratch: &Scratch, content: impl AsRef<[u8]>) -> Value {
    scratch.write("k.txt", content);
    let report = scratch.ok("convolve -f --kernel k.txt --report - in.nii out.nii").json();
    report["spec"]["stages"][0]["kernel"].clone()
}

#[test]
fn a_table_gives_the_same_kernel_however_it_was_saved() {
    let scratch = furnished();
    let expected = json!([[[1, -0.5, 2], [0, 0.25, 3]], [[4, 5, 6], [7, 8, 1.5]]]);
    let clean = "1 -0.5 2\n0 0.25 3\n\n4 5 6\n7 8 1.5\n";
    let commas = clean.replace(' ', ",").replace("\n\n", "\n,,\n");
    let german = commas.replace(',', ";").replace('.', ",");
    let quoted = |text: &str, separator: &str| -> String {
        let quote =
            |line: &str| format!("\"{}\"\n", line.replace(' ', &format!("\"{separator}\"")));
        text.lines().map(quote).collect()
    };
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let tabs = clean.replace(' ', "\t").replace('\n', "\r\n");
    let texts = [
        clean.into(),
        clean.trim_end().replace('\n', "\r"),
        clean.replace(' ', "  \t ").replace('\n', " \n  "),
        clean.replace(' ', ", "),
        clean.replace('.', ","),
        clean.replace('-', "\u{2212}"),
        clean.replace("0.25", "2.500000000000000000e-01"),
        format!("# a, b; \"c\n\n{}# end\n\n\n", clean.replace("\n\n", " # first\n\n# next\n\n")),
        tabs.clone(),
        tabs.replace('.', ",").replace('\r', "\t\r"),
        commas.replace('\n', "\r\r\n"),
        format!(",,,,\n,{}", commas.replace('\n', ",,\n,")),
        format!("\u{feff}{german}"),
        format!("\u{feff}sep=;\r\n{}", german.replace('\n', ";\r\n")),
        format!("\"sep=|\"\n{}", commas.replace(',', "|")),
        quoted(clean, ","),
        quoted(clean, " "),
        quoted(&clean.replace('.', ","), ","),
    ];
    let others = [
        utf16(&format!("\u{feff}{tabs}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{tabs}"), u16::to_be_bytes),
        utf16(&tabs, u16::to_le_bytes),
        [b"# 2 \xb5m\n", clean.as_bytes()].concat(),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain(others) {
        assert_eq!(kernel_in(&scratch, &content), expected, "{}", content.escape_ascii());
    }
}

#[test]
fn plain_tables_are_not_taken_for_doubtful_ones() {
    let scratch = furnished();
    for (text, expected) in [
        ("2", json!([[[2]]])),
        ("1,2\n3,4", json!([[[1, 2], [3, 4]]])),
        ("0,1,0,1", json!([[[0, 1, 0, 1]]])),
        ("sep=,\n0,25\n0,5", json!([[[0, 25], [0, 5]]])),
        ("0,25;\n0,5;", json!([[[0.25], [0.5]]])),
        ("1,125;2,375", json!([[[1.125, 2.375]]])),
        ("TRUE,FALSE,True", json!([[[1, 0, 1]]])),
        ("1 2\n# the centre\n3 4\n5 6", json!([[[1, 2], [3, 4], [5, 6]]])),
        ("0 1 2\n3 4 5\n6 7 8\n9 10 11", json!([[[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]])),
    ] {
        assert_eq!(kernel_in(&scratch, text), expected, "{text}");
    }
}

#[test]
fn a_doubtful_table_is_refused_with_a_way_out() {
    let scratch = furnished();
    for (text, message) in [
        ("", &["no numbers"][..]),
        ("a,b,c\n1,2,1", &["line 1, column 1", "'a'", "header"]),
        (" \tX0\tX1\n1\t5\t6", &["line 1", "header"]),
        (",0,1\n0,5,6\n1,7,8", &["line 1, column 1", "index"]),
        ("0,1,2\n1,2,1\n2,4,2\n1,2,1", &["first row", "header"]),
        ("0,1,2\n0.5,1.0,0.5", &["first row", "header"]),
        ("1\t1\t2\t1\n2\t2\t4\t2\n3\t1\t2\t1", &["first column", "index"]),
        ("0,25\n0,5\n0,25", &["'0,25'", "decimal comma", "sep=,"]),
        ("0,25,0,5,0,25", &["decimal comma"]),
        ("0,25\n1,5\n0,25", &["decimal comma"]),
        ("-0,5,0,5", &["decimal comma"]),
        ("1,2,#DIV/0!", &["column 3", "#DIV/0!"]),
        ("1,05,2,5", &["decimal comma"]),
        ("0,5,1,0,5\n1,2,1", &["ragged", "line 2", "decimal points"]),
        ("1,000\t2,000", &["'1,000'", "thousands"]),
        ("1.000;0,5", &["both a decimal comma"]),
        ("1,,1", &["line 1, column 2", "write 0"]),
        ("1 2\n3 4\n\n5 6", &["ragged", "line 4", "empty line"]),
        ("1 2\n3 4\n# next\n5 6\n7 8", &["comment", "line 4", "empty line"]),
        ("\"1,2\n3,4", &["line 1", "quote"]),
        ("1 nan 1", &["column 2", "finite"]),
        (&"1 ".repeat(256), &["256x1x1", "255"]),
        ("PK\x03\x04", &["spreadsheet", "CSV"]),
    ] {
        scratch.write("k.csv", text);
        scratch.fails("convolve --kernel k.csv in.nii out.nii", 2, message).says(&["k.csv"]);
    }
    assert_eq!(scratch.names(""), ["in.nii", "k.csv"]);
}

#[cfg(unix)]
#[test]
fn a_footprint_may_be_a_table_in_a_pipe() {
    let scratch = furnished();
    scratch.ok("max --footprint [[0,1,0],[1,1,0]] in.nii json.nii");
    let mut command = scratch.command("max --footprint /dev/stdin in.nii table.nii");
    feed(&mut command, b"0\t255\t0\n255\t255\t0\n").exits(0);
    scratch.assert_same_bytes("json.nii", "table.nii");
}
