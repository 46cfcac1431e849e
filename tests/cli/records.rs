//! The plan, the report, the timeline and the preview.

use std::collections::BTreeSet;

use crate::support::{Picture, Scratch, Volume};

on_each_engine!(the_plan_the_report_and_the_timeline_agree);

fn the_plan_the_report_and_the_timeline_agree(scratch: &Scratch) {
    scratch.save("in.nii", &Volume::noise("u16", [13, 11, 7]));
    let words = "median --size 5 --slab-depth 2 --report r.json --timeline t.json in.nii out.nii";
    let plan = scratch.ok(&format!("{words} --dry-run")).stdout();
    assert_eq!(scratch.names(""), ["in.nii"]);
    scratch.ok(words);

    let report = scratch.json("r.json");
    assert_eq!(report["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!((&report["slabs"], &report["voxels"]), (&4.into(), &1001.into()));
    for fact in ["median 5x5x5", report["device"].as_str().unwrap(), "4 of 2 slices", "memory"] {
        assert!(plan.contains(fact), "{fact} is not in\n{plan}");
    }
    let trace = scratch.json("t.json");
    let on_cpu = report["device"].as_str().unwrap().starts_with("cpu");
    let activities = ["read", "kernel", "write", "upload", "download"];
    for activity in &activities[..if on_cpu { 3 } else { 5 }] {
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let events = events.filter(|event| event["name"] == *activity);
        let slabs: BTreeSet<_> = events.clone().map(|it| it["args"]["slab"].as_u64()).collect();
        assert_eq!(slabs.len(), 4, "{activity}");
        let microseconds: f64 = events.map(|event| event["dur"].as_f64().unwrap()).sum();
        assert!((microseconds - 1e6 * report["seconds"][activity].as_f64().unwrap()).abs() < 1.0);
    }
}

#[test]
fn the_svg_timeline_is_well_formed_and_names_its_queues() {
    let scratch = Scratch::new();
    scratch.filter("median --slab-depth 2 --timeline t.svg", &Volume::noise("u8", [13, 11, 7]));
    let svg = String::from_utf8(scratch.read("t.svg")).unwrap();
    let mut reader = quick_xml::Reader::from_str(&svg);
    while reader.read_event().unwrap() != quick_xml::events::Event::Eof {}
    for text in [">reader<", ">writer<", "kernel slab 3", "median 3x3x3"] {
        assert!(svg.contains(text), "{text}");
    }
}

#[test]
fn only_an_earlier_record_is_replaced_without_force() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    let records = "--report r.json --timeline t.svg --preview p.png";
    scratch.ok(&format!("min {records} in.nii first.nii"));
    scratch.ok(&format!("max {records} in.nii second.nii"));
    assert_eq!(scratch.json("r.json")["spec"]["stages"][0]["filter"], "max");
    scratch.write("notes.json", "[\"mine\"]");
    scratch.fails("min --report notes.json in.nii third.nii", 1, &["notes.json", "--force"]);
    assert_eq!(scratch.json("notes.json")[0], "mine");
}

/// The width and height of the first and of the last patch of `colour`, from the top left.
fn patches(png: &[u8], colour: [u8; 3]) -> [[usize; 2]; 2] {
    let Picture { width, pixels } = Picture::of(png);
    let mut matches: Vec<bool> = pixels.iter().map(|pixel| *pixel == colour).collect();
    [(); 2].map(|()| {
        let start = matches.iter().position(|it| *it).unwrap();
        let run = |step| matches[start..].iter().step_by(step).take_while(|it| **it).count();
        let size = [run(1), run(width)];
        matches.reverse();
        size
    })
}

#[test]
fn the_preview_shows_the_middle_of_the_range_in_true_proportions() {
    const NAN_COLOUR: [u8; 3] = [255, 0, 255];
    let scratch = Scratch::new();
    let mut input = Volume { spacing: [1.0, 2.0, 3.0], ..Volume::noise("f32", [40, 9, 20]) };
    input.values[(15 * 9 + 4) * 40 + 20] = f64::NAN;
    scratch.filter("median --z-range 12:19 --slab-depth 2 --preview p.png", &input);
    let [xy, yz] = patches(&scratch.read("p.png"), NAN_COLOUR);
    assert_eq!(xy, [10, 20], "one voxel of 1 x 2 mm, where 40 mm fill the panel");
    assert_eq!(yz, [20, 30], "one voxel of 2 x 3 mm, at the same scale");
}

#[test]
fn a_new_mask_and_a_sparse_result_are_drawn_in_red_over_the_input() {
    let scratch = Scratch::new();
    // A bright tube lies in no middle section, and the other values fill the range of a mask of 255.
    let voxel = |it: usize| match [it % 24, it / 24 % 24, it / 576] {
        [3..6, _, 3..6] => 255.0,
        [x, ..] => 8.0 * x as f64,
    };
    scratch.save("in.nii", &Volume::new("u8", [24; 3], (0..24 * 576).map(voxel)));
    for chain in [
        "threshold --above 100 --value 255 | open",
        "vesselness --sigma 1.5",
        "vesselness --sigma 1.5 | threshold --above 0.3",
        "vesselness --sigma 1.5 --as t | threshold --above 0.3 --as s | calc t>0.2 | keep --touching s",
    ] {
        scratch.ok(&format!("run '{chain}' --preview p.png in.nii"));
        let Picture { width, pixels } = Picture::of(&scratch.read("p.png"));
        assert!(pixels.iter().all(|[red, green, blue]| green == blue && red >= green), "{chain}");
        let in_xy = &pixels[..400 * width];
        assert!(in_xy.iter().any(|[red, green, _]| red - green > 150), "{chain}");
    }
}

#[test]
fn the_title_of_a_preview_gives_the_level() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::new("u8", [4, 1, 1], [3.0, 3.0, 90.0, 90.0]));
    // These levels all give one mask, so only the titles can differ.
    let pictures = ["10", "20", "otsu", "mean"].map(|level| {
        scratch.ok(&format!("threshold --above {level} --preview p.png in.nii"));
        scratch.read("p.png")
    });
    assert_eq!(BTreeSet::from(pictures).len(), 4);
}

#[test]
fn a_preview_shows_the_input_though_the_chain_does_not_read_it() {
    let scratch = Scratch::new();
    let input = Volume::noise("u8", [9, 8, 7]);
    scratch.save("in.nii", &input);
    scratch.save("m.nii", &input.map("u8", |it| f64::from(it > 99.0)));
    let panels = |words: &str| {
        scratch.ok(&format!("{words} --force --crop 1:,:,2: --preview p.png"));
        let Picture { width, pixels } = Picture::of(&scratch.read("p.png"));
        // The titles differ.
        pixels[48 * width..].to_vec()
    };
    let expected = panels("calc v>99 in.nii");
    for words in ["calc m in.nii", "calc m in.nii out.nii", "run 'min | calc m' in.nii"] {
        assert!(panels(&format!("{words} --with m=m.nii")) == expected, "{words}");
    }
}

#[test]
fn a_preview_leaves_out_the_panels_that_mean_nothing() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [10; 3]));
    for (chain, columns_and_rows) in [
        ("median", [3, 3]),
        ("calc v/7 | median", [2, 3]),
        ("threshold --above 20 | distance", [2, 3]),
        ("project", [2, 1]),
        ("project --axis x", [2, 1]),
    ] {
        scratch.ok(&format!("run '{chain}' --voxel-size 1um --preview p.png in.nii"));
        let Picture { width, pixels } = Picture::of(&scratch.read("p.png"));
        assert_eq!([width / 400, pixels.len() / width / 400], columns_and_rows, "{chain}");
    }
}

#[test]
fn hot_pixels_do_not_set_the_contrast_of_a_preview() {
    let scratch = Scratch::new();
    // One voxel in 47 is hot, on a ramp whose upper half should look bright.
    let voxel = |it: usize| if it % 47 == 9 { 4095.0 } else { (it % 40) as f64 };
    scratch.save("in.nii", &Volume::new("u16", [40, 40, 1], (0..1600).map(voxel)));
    scratch.ok("median --size 3,3,1 --preview p.png in.nii");
    let Picture { width, pixels } = Picture::of(&scratch.read("p.png"));
    let before = &pixels[pixels.len() - 20 * width..][12..412];
    let bright = before.iter().filter(|it| it[0] > 127).count();
    assert!((190..=220).contains(&bright), "{bright}");
}
