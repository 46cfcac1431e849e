//! Runs the commands that the README, the manual and `--help` show.
//!
//! Each `sh` block runs in a fresh folder that holds the inputs of [`furnished`]. A block that
//! cannot run there, such as one that needs Cargo, Slurm or a GPU, is marked `console`.

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::support::{SAMPLE, Scratch, Volume, run, skip};

/// Programs that the documents use, and that a machine may lack.
const TOOLS: [&str; 2] = ["zstd", "parallel"];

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
