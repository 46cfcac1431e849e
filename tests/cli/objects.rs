//! The filters on objects and their table, as users meet them. `tests/peers/against_objects.py`
//! checks their numbers.

use crate::support::{Picture, Scratch, Volume, feed};

on_each_engine!(objects_stand_between_windows);

/// Cubes of 1, 8 and 27 voxels, with the values 10, 20 and 30. The first touches the border.
fn cubes() -> Volume {
    let voxel = |index: usize| {
        let [x, y, z] = [index % 12, index / 12 % 6, index / 72];
        let is_in = |side: usize, left: usize| {
            (left..left + side).contains(&x) && [y, z].iter().all(|it| (1..=side).contains(it))
        };
        [(1, 0), (2, 3), (3, 7)]
            .into_iter()
            .find(|it| is_in(it.0, it.1))
            .map_or(0.0, |it| 10.0 * it.0 as f64)
    };
    Volume {
        spacing: [0.5, 0.5, 2.0],
        origin: [100.0, 0.0, 0.0],
        ..Volume::new("u16", [12, 6, 5], (0..360).map(voxel))
    }
}

fn speckles(extent: [usize; 3]) -> Volume {
    Volume::noise("u8", extent).map("u8", |it| f64::from(it < 70.0))
}

fn column(table: &[u8], name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(table);
    let place = reader.headers().unwrap().iter().position(|it| it == name).expect(name);
    reader.records().map(|row| row.unwrap()[place].to_owned()).collect()
}

fn objects_stand_between_windows(scratch: &Scratch) {
    scratch.save("in.nii", &Volume::noise("u16", [40, 30, 20]));
    let stages = [
        "median",
        "threshold --above 17000",
        "fill-holes",
        "keep --min-size 4",
        "label",
        "max",
        "distance",
        "max --size 2",
    ];
    scratch.ok(&format!("run '{}' in.nii chain.nii", stages.join(" | ")));
    let one_by_one =
        stages.iter().fold(scratch.load("in.nii"), |volume, stage| scratch.filter(stage, &volume));
    scratch.load("chain.nii").assert_values(&one_by_one.values, "the chain");
}

#[test]
fn a_table_has_a_row_for_each_object() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &cubes());
    let ran = scratch
        .ok("run 'calc v*2 --as twice | threshold --above 0' --table t.csv --report r.json in.nii");
    ran.says(&["marked 36 voxels (10%), 18 mm3, in 3 objects"]);
    for (name, cells) in [
        ("label", ["1", "2", "3"]),
        ("volume", ["0.5", "4.0", "13.5"]),
        ("unit", ["mm"; 3]),
        ("x", ["0.0", "3.5", "8.0"]),
        ("world_x", ["100.0", "101.75", "104.0"]),
        ("z1", ["2", "3", "4"]),
        ("touches_border", ["1", "0", "0"]),
        ("input_max", ["10.0", "20.0", "30.0"]),
        ("twice_mean", ["20.0", "40.0", "60.0"]),
    ] {
        assert_eq!(column(&scratch.read("t.csv"), name), cells, "{name}");
    }
    let report = scratch.json("r.json");
    assert_eq!([&report["marked"], &report["objects"]], [36, 3]);

    scratch.ok(
        "convert --values labels --voxel-size 1px --crop 4:,:,: --table t.json in.nii part.nii",
    );
    let rows = scratch.json("t.json");
    assert_eq!(rows.as_array().unwrap().len(), 2);
    assert!(
        rows[0]["label"] == 20 && rows[0]["volume"] == 8.0 && rows[0]["unit"] == "px",
        "{rows}"
    );
    scratch.ok("keep --min-size 99 --values mask --table t.tsv in.nii");
    let empty = String::from_utf8(scratch.read("t.tsv")).unwrap();
    assert!(empty.starts_with("channel\ttime\tlabel\t") && empty.lines().count() == 1);
    let piped = feed(
        &mut scratch.command("run 'threshold --above 15 | label' --table - -"),
        &scratch.read("in.nii"),
    );
    assert_eq!(column(&piped.exits(0).output.stdout, "input_mean"), ["20.0", "30.0"]);
}

#[test]
fn each_time_point_has_its_own_objects() {
    let scratch = Scratch::new();
    let mut series = cubes();
    series.values.extend(cubes().values.iter().map(|it| (it - 10.0).max(0.0)));
    scratch.save("in.nii", &series);
    scratch.save(
        "image.nii",
        &Volume {
            extent: [12, 6, 1],
            values: (0..72).map(|it| f64::from(it % 12 > 2)).collect(),
            ..cubes()
        },
    );
    let table = scratch
        .ok("run 'keep --touching right | label' --with right=image.nii --table - in.nii out.nii")
        .output
        .stdout;
    assert_eq!(column(&table, "time"), ["0", "0", "1", "1"]);
    assert_eq!(column(&table, "label"), ["1", "2", "1", "2"]);
    assert_eq!(column(&table, "input_mean"), ["20.0", "30.0", "10.0", "20.0"]);
    assert_eq!(
        column(&scratch.ok("label --time 1: --table - in.nii").output.stdout, "time"),
        ["1", "1"]
    );
}

#[test]
fn a_batch_writes_one_table_in_which_names_stay_text() {
    let scratch = Scratch::new();
    let names = ["=1+1.nii", "a,\"b\".nii", "c.nii"];
    names.iter().for_each(|name| scratch.save(name, &cubes()));
    let words =
        "keep --values mask --largest 1 --out-dir out --table out/t.csv '=1+1.nii' 'a,\"b\".nii'";
    scratch.ok(words);
    scratch.fails(&format!("{words} c.nii"), 1, &["t.csv", "--force"]);
    // A batch that resumes lists the skipped files too, also if it left no table.
    for _ in 0..2 {
        scratch.ok(&format!("{words} c.nii --skip-existing"));
        assert_eq!(column(&scratch.read("out/t.csv"), "file"), ["./=1+1.nii", names[1], names[2]]);
        std::fs::remove_file(scratch.path("out/t.csv")).unwrap();
    }
    scratch.write("out/t.csv", "my own notes");
    scratch.fails(&format!("{words} --skip-existing"), 1, &["t.csv"]);
}

#[test]
fn a_batch_that_resumes_keeps_the_rows_of_its_finished_files() {
    for table in ["t.csv", "t.tsv", "t.json"] {
        let scratch = Scratch::new();
        ["a.nii", "b,.nii", "c.nii"].iter().for_each(|name| scratch.save(name, &cubes()));
        let label = format!("label --table {table} --skip-existing --out-dir");
        scratch.ok(&format!("{label} whole a.nii b,.nii c.nii"));
        let whole = scratch.read(table);
        std::fs::remove_file(scratch.path(table)).unwrap();
        scratch.ok(&format!("{label} out a.nii c.nii"));
        scratch.write("a.nii", "no scan any more");
        scratch.backdate("a.nii");
        scratch.ok(&format!("{label} out a.nii b,.nii c.nii"));
        assert_eq!(scratch.read(table), whole);
        scratch.fails(&format!("{label} out c.nii"), 1, &[table, "would be lost"]);
        assert_eq!(scratch.read(table), whole);
        // The rows of an output that is newer than the table are out of date.
        scratch.ok("convert --force --crop 0:2,:,: c.nii a.nii");
        scratch.ok("label --force a.nii out/a.nii");
        scratch.ok(&format!("{label} out a.nii b,.nii c.nii"));
        assert!(scratch.read(table).len() < whole.len());
    }
}

#[test]
fn counts_and_places_hold_for_peaks_masks_and_projections() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("f32", [30, 20, 10]));
    let objects = |words: &str| {
        scratch.ok(&format!("{words} --force --report - in.nii out.nii")).json()["objects"].clone()
    };
    assert_eq!(objects("peaks --size 5,5,1"), objects("peaks --size 5,5,1 --table t.csv"));
    assert!(
        objects("run 'calc x<9 --as left | calc input>0 | keep --largest 1 --mask left'").is_null()
    );
    scratch.ok("convert --voxel-size 1,1,2um in.nii in.tif");
    let table = scratch.ok("run 'project | calc v>0' --table - in.tif").output.stdout;
    assert_eq!(column(&table, "world_z"), ["9.0"]);
    scratch.ok("convert --values labels --type u64 in.nii wide.nii");
    scratch.fails("label --mask in.nii wide.nii labels.nii", 2, &["cannot tell all labels"]);
}

#[test]
fn crops_shards_and_bands_give_the_objects_of_the_whole_volume() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("f32", [70, 90, 40]));
    for stage in [
        "label",
        "keep --largest 2",
        "fill-holes",
        "distance",
        "thickness",
        "split",
        "distance | peaks",
        "close --shape ball --radius 12",
    ] {
        let chain =
            format!("run 'gaussian --sigma 2 | threshold --above 15000 | {stage}' --force in.nii");
        scratch.ok(&format!("{chain} whole.nii"));
        scratch.ok(&format!("{chain} --memory 1500K --threads 2 tight.nii"));
        scratch.assert_same_bytes("whole.nii", "tight.nii");
        (0..2).for_each(|shard| drop(scratch.ok(&format!("{chain} --shard {shard}/2 merged.nii"))));
        scratch.ok("merge --force merged.nii");
        scratch.assert_same_bytes("whole.nii", "merged.nii");
        scratch.ok(&format!("{chain} --crop 5:60,33:34,20:37 part.raw"));
        scratch.ok("convert --force --crop 5:60,33:34,20:37 whole.nii cropped.raw");
        scratch.assert_same_bytes("part.raw", "cropped.raw");
    }
    let banded = "run 'mean --size 1,1,39 | threshold --above 15500 | label' --force in.nii";
    scratch.ok(&format!("{banded} --memory 900K --threads 1 -v tight.nii")).says(&["pass 1"]);
    scratch.ok(&format!("{banded} whole.nii"));
    scratch.assert_same_bytes("whole.nii", "tight.nii");
}

#[test]
fn a_mask_confines_the_objects() {
    let (scratch, row) =
        (Scratch::new(), |values: [u8; 7]| Volume::new("u8", [7, 1, 1], values.map(f64::from)));
    scratch.save("mask.nii", &row([1, 1, 0, 1, 1, 1, 1]));
    for (words, expected) in [
        ("label", [1, 1, 0, 2, 2, 2, 0]),
        ("keep --largest 1", [0, 0, 5, 5, 6, 5, 0]),
        ("distance", [2, 1, 0, 1, 2, 1, 0]),
    ] {
        let found = scratch
            .filter(&format!("{words} --mask mask.nii --type u8"), &row([5, 5, 5, 5, 6, 5, 0]));
        found.assert_values(&row(expected).values, words);
    }
}

#[test]
fn each_seed_gets_a_part_and_objects_without_one_are_dropped() {
    let (scratch, row) =
        (Scratch::new(), |values: [u8; 9]| Volume::new("u8", [9, 1, 1], values.map(f64::from)));
    scratch.save("seeds.nii", &row([0, 1, 0, 0, 0, 1, 0, 0, 0]));
    let found = scratch.filter(
        "split --seeds s --height input --with s=seeds.nii --type u8",
        &row([3, 4, 2, 1, 5, 3, 0, 9, 9]),
    );
    found.assert_values(&row([1, 1, 1, 2, 2, 2, 0, 0, 0]).values, "split");
}

#[test]
fn sizes_with_a_unit_are_inclusive() {
    let scratch = Scratch::new();
    let cubes = Volume { spacing: [0.1, 0.1, 0.3], ..cubes() };
    for size in ["8", "0.024mm3", "2.4e7um^3", "0.024mm³"] {
        let found = scratch.filter(&format!("keep --min-size {size} --max-size {size}"), &cubes);
        found.assert_values(&cubes.map("u16", |it| if it == 20.0 { it } else { 0.0 }).values, size);
    }
}

#[test]
fn bad_input_is_refused_and_nothing_is_written() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &cubes());
    scratch.save("many.nii", &speckles([40, 30, 20]));
    scratch.write("in.raw", [1; 8]);
    scratch.write("t.csv", "older");
    for (words, status, says) in [
        ("keep --min-size 20um3 --raw 2,2,2:u8 in.raw", 2, "--voxel-size"),
        ("keep --min-size 20um in.nii", 2, "20um3"),
        ("keep --min-size 20mm2 in.nii", 2, "is an area"),
        ("keep --min-size 9 --max-size 3 in.nii", 2, "no object can pass"),
        ("keep in.nii", 2, "needs a test"),
        ("keep --touching other in.nii", 2, "unknown name"),
        ("median --table new.csv in.nii", 2, "holds intensities"),
        ("label --table new.xlsx in.nii", 2, ".csv, .tsv or .json"),
        ("label --table t.csv in.nii", 1, "--force"),
        ("label --type u8 --table new.csv many.nii", 1, "u8 cannot hold the label"),
        ("run 'label | max' --type u8 many.nii", 1, "u8 cannot hold"),
        ("run 'label | mean' in.nii", 2, "holds labels"),
        ("distance --raw 2,2,2:u8 in.raw", 1, "no voxel is background"),
        ("split --depth 1,2,3 in.nii", 2, "one number"),
        (
            "erode --values mask --type u8 --shape ball --radius 12 seven.nii",
            1,
            "--values intensity",
        ),
    ] {
        scratch.save("seven.nii", &Volume::noise("u8", [20; 3]));
        scratch.fails(&format!("{words} out.nii"), status, &[says]);
    }
    assert_eq!(scratch.names(""), ["in.nii", "in.raw", "many.nii", "seven.nii", "t.csv"]);
    assert_eq!(scratch.read("t.csv"), b"older");
}

#[test]
fn a_budget_that_the_objects_outgrow_is_refused_with_one_that_serves() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &speckles([64, 64, 128]));
    let said =
        scratch.fails("label --table t.csv --memory 4M in.nii", 2, &["objects need"]).stderr();
    scratch.ok(&format!(
        "label --table t.csv --memory {} in.nii",
        said.split_whitespace().last().unwrap()
    ));
}

#[test]
fn previews_colour_labels_and_miss_no_peak() {
    let scratch = Scratch::new();
    let colours = |words: &str| {
        scratch.ok(&format!("{words} --preview look.png in.nii"));
        let pixels = Picture::of(&scratch.read("look.png")).pixels.into_iter();
        let coloured = pixels.filter(|it| it[0] != it[1] || it[1] != it[2]);
        std::collections::BTreeSet::from_iter(coloured).len()
    };
    scratch.save("in.nii", &cubes());
    // Each of the three has a colour alone, and one over the input.
    assert_eq!(colours("label --preview-at 0,1,1"), 6);
    // The peak lies in no middle section, and a pixel spans several voxels.
    scratch.save(
        "in.nii",
        &Volume::new("u8", [3000, 5, 5], (0..75000).map(|it| f64::from(it == 1234))),
    );
    assert!(colours("peaks") > 0);
}
