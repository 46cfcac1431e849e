//! Runs the commands that the README, the manual and `--help` show.
//!
//! Each `sh` block runs in a fresh folder that holds the inputs of [`furnished`]. A block that
//! cannot run there, such as one that needs Cargo, Slurm or a GPU, is marked `console`.
//! The blocks of the guide share one folder, and each must print the `text` block that follows it.

use std::{collections::HashMap, f64::consts::PI, fs, os::unix::fs::symlink, path::Path};

use crate::support::{SAMPLE, Scratch, Volume, run, skip};

/// Programs that the documents use, and that a machine may lack.
const TOOLS: [&str; 2] = ["zstd", "parallel"];

const GUIDE: &str = "docs/guide.md";

fn furnished() -> Scratch {
    let scratch = Scratch::new();
    for name in ["in.tif", "testdata/sample.tif"] {
        scratch.write(name, SAMPLE);
    }
    let scan = Volume::noise("i16", [24, 20, 16]);
    for name in ["scan.nii", "scans/a.nii", "scans/b.nii", "study/sub-01/t1.nii"] {
        scratch.save(name, &scan);
    }
    scratch.save("bold.nii", &Volume::noise("i16", [24, 20, 32]).split_in_time(2));
    scratch.save("brain.nii", &scan.map("u8", |value| value % 2.0));
    scratch.save("labels.nii", &scan.map("u8", |value| value % 5.0));
    scratch.write("in.raw", vec![1; 96 * 80 * 32 * 2]);
    scratch.write("recipe.json", r#"{"version": 1, "stages": [{"filter": "median"}]}"#);
    symlink(std::path::absolute("examples").unwrap(), scratch.path("examples")).unwrap();
    let script = "
        if command -v zstd; then zstd -q scan.nii; fi
        gzip -k scan.nii; gzip bold.nii brain.nii labels.nii scans/*.nii study/*/*.nii
        volfilter calc '1 / (1 + (x-2)^2 + (y-2)^2 + (z-2)^2)' --crop 0:5,0:5,0:5 in.tif psf.tif
        volfilter calc 100 --z-range 0:1 in.tif dark-field.tif
        volfilter calc '2100 - (x-48)^2 / 5' --z-range 0:1 in.tif flat-field.tif
        volfilter convert in.tif recon/
        mkdir -p .local/share/{bash-completion/completions,man/man1} .config/fish/completions";
    run(&mut scratch.shell(script)).exits(0);
    scratch
}

fn check(script: &str) {
    let scratch = furnished();
    let is_used =
        |tool: &&str| script.contains(&format!("{tool} ")) || script.contains(&format!("{tool}."));
    let is_missing = |tool: &&str| scratch.program(tool).arg("--version").output().is_err();
    if let Some(tool) = TOOLS.into_iter().filter(is_used).find(is_missing) {
        return skip(&format!("{tool} is not installed"), "VOLFILTER_REQUIRE_TOOLS");
    }
    run(scratch.shell(script).env("HOME", scratch.path(""))).exits(0);
}

#[test]
fn the_commands_in_the_documents_run() {
    let pages = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page != Path::new(GUIDE));
    let pages = pages.chain([Path::new("README.md").to_owned()]);
    let mut blocks = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|it| it == "md")) {
        for block in fs::read_to_string(page).unwrap().split("```sh\n").skip(1) {
            check(block.split("```").next().unwrap());
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}

/// The centre (x, y, z) and the volume of each nucleus that the sample was drawn with, in µm.
fn true_nuclei() -> Vec<([f64; 3], f64)> {
    let script = fs::read_to_string("testdata/make_sample.py").unwrap();
    let nuclei = script.lines().filter(|line| line.starts_with("    (("));
    let nuclei = nuclei.map(|line| {
        let numbers: Vec<f64> =
            line.split(['(', ')', ',', ' ']).filter_map(|word| word.parse().ok()).collect();
        let [z, y, x, a, b, c] = numbers[..] else { panic!("{line} is no nucleus") };
        ([x, y, z], 4.0 / 3.0 * PI * a * b * c)
    });
    nuclei.collect()
}

type Row = HashMap<String, String>;

fn rows(scratch: &Scratch, table: &str) -> Vec<Row> {
    let reader = csv::Reader::from_path(scratch.path(table)).unwrap();
    reader.into_deserialize().map(Result::unwrap).collect()
}

fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap()
}

/// The true volume of the nucleus that this row describes, which it must give within 3%.
/// The row's scan starts at `left` µm along the sample's x.
fn true_volume(row: &Row, left: f64) -> f64 {
    let centroid = [left + number(row, "world_x"), number(row, "world_y"), number(row, "world_z")];
    let is_here =
        |centre: &[f64; 3]| (0..3).all(|axis| (centre[axis] - centroid[axis]).abs() < 0.1);
    let nucleus = true_nuclei().into_iter().find(|(centre, _)| is_here(centre));
    let (_, volume) = nucleus.unwrap_or_else(|| panic!("no nucleus lies at {centroid:?}"));
    assert!((number(row, "volume") / volume - 1.0).abs() < 0.03, "{row:?} is not {volume}");
    volume
}

/// Runs the guide's commands in order, and checks what it says that they print and draw.
fn follow(guide: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("sample.tif", SAMPLE);
    let mut printed = String::new();
    for block in guide.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => {
                let ran = run(&mut scratch.shell(script)).exits(0);
                printed = ran.stdout() + &ran.stderr();
            }
            ("text", quoted) => {
                for line in quoted.lines() {
                    assert!(printed.lines().any(|it| it == line), "no {line:?} in:\n{printed}");
                }
            }
            (kind, _) => panic!("a block of {kind:?} would go unchecked"),
        }
    }
    for link in guide.split("](images/guide/").skip(1) {
        let name = link.split(')').next().unwrap();
        assert!(scratch.path(name).is_file(), "no command draws {name}");
        assert!(Path::new("docs/images/guide").join(name).is_file(), "{name} is missing");
    }
    scratch
}

#[test]
fn the_guide_finds_the_nuclei_of_the_sample() {
    let guide = fs::read_to_string(GUIDE).unwrap();
    let scratch = follow(&guide);
    let says = |words: String| assert!(guide.contains(&words), "the guide lacks {words:?}");

    let truth = true_nuclei();
    let total: f64 = truth.iter().map(|(_, volume)| volume).sum();
    says(format!("it has {} nuclei, which together fill {total:.0} µm³", truth.len()));

    let found = rows(&scratch, "nuclei.csv");
    assert_eq!(found.len(), truth.len());
    let measured: f64 = found.iter().map(|row| number(row, "volume")).sum();
    says(format!("within {}% of the truth", (100.0 * (measured / total - 1.0).abs()).ceil()));
    for row in &found {
        let [label, volume, diameter, mean] =
            ["label", "volume", "diameter", "input_mean"].map(|column| number(row, column));
        let truth = true_volume(row, 0.0);
        says(format!("| {label} | {volume:.0} | {diameter:.1} | {mean:.0} | {truth:.0} |"));
    }

    let batch = rows(&scratch, "all.csv");
    for (scan, across) in [("scans/left.tif", 0.0..9.0), ("scans/right.tif", 19.8..28.8)] {
        let found = batch
            .iter()
            .filter(|row| row["file"] == scan)
            .map(|row| true_volume(row, across.start));
        let within = truth.iter().filter(|(centre, _)| across.contains(&centre[0]));
        assert_eq!(
            found.sum::<f64>().round(),
            within.map(|it| it.1).sum::<f64>().round(),
            "{scan}"
        );
    }
    assert!(batch.iter().all(|row| row["file"] != "scans/empty.tif"));
}

#[test]
fn every_command_has_examples_that_run() {
    let scratch = Scratch::new();
    let overview = scratch.ok("--help").stdout();
    let listed = overview.lines().take_while(|line| *line != "Options:");
    let names: Vec<_> =
        listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(["info", "median", "man"].iter().all(|name| names.contains(name)), "{overview}");
    for command in names.into_iter().chain([""]) {
        let help = scratch.ok(&format!("{command} --help")).stdout();
        let examples = help.lines().filter(|line| line.starts_with("  volfilter "));
        let script: String = examples.map(|line| format!("rm -f out.tif\n{line}\n")).collect();
        assert!(!script.is_empty(), "{command} has no example");
        check(&script);
    }
}

#[test]
fn the_parallel_example_equals_a_single_run() {
    check(
        "examples/gnu-parallel.sh 3 in.tif shared.tif median --size 5
         volfilter median --size 5 in.tif single.tif
         cmp shared.tif single.tif",
    );
}
