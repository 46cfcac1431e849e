//! The help, the manual page, completions, and the advice on unknown words.

use crate::support::{Scratch, run};

#[test]
fn the_short_help_of_every_command_fits_a_screen_and_starts_the_long_one() {
    let scratch = Scratch::new();
    let overview = scratch.ok("--help").stdout();
    let listed = overview.lines().take_while(|line| *line != "Options:");
    let names =
        Vec::from_iter(listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()));
    assert!(names.len() > 30 && names.contains(&"median"), "{overview}");
    for (name, columns) in names.iter().chain([&""]).flat_map(|it| [80, 90, 100].map(|n| (it, n))) {
        let [short, long] = ["-h", "--help"].map(|flag| {
            let mut command = scratch.command(&format!("{name} {flag}"));
            run(command.env("COLUMNS", columns.to_string())).exits(0).stdout()
        });
        let rows = short.lines().map(|line| line.chars().count().div_ceil(columns).max(1));
        assert!(rows.sum::<usize>() <= 40, "at {columns} columns:\n{short}");
        let (own, _) = short.split_once("Examples:\n  volfilter ").expect(&short);
        assert!(name.is_empty() || long.starts_with(&format!("{own}Examples:")), "{long}");
        assert!(long.contains("--quiet") && !short.contains("--quiet"), "{short}");
    }
    let short = scratch.ok("median -h").stdout();
    assert!(short.contains("--footprint <FILE>") && !short.contains("--shard"), "{short}");
    let bare = run(scratch.command("median").env_remove("VOLFILTER_DEVICE"));
    assert_eq!(bare.exits(2).stderr(), short);
    assert_eq!(scratch.ok("help median").stdout(), scratch.ok("median --help").stdout());
    assert!(overview.lines().next().unwrap().contains("Zarr"));
}

#[test]
fn advice_on_an_unknown_word_names_only_what_was_likely_meant() {
    let scratch = Scratch::new();
    for (words, advice) in [
        ("invert", "'invert'; try calc '255 - v'"),
        ("run 'median | watershed'", "'watershed'; try split"),
        ("gauss", "did you mean 'gaussian'?"),
        ("stat", "did you mean 'stats'?"),
        ("rotate", "'rotate'; volfilter -h lists"),
        ("run 'merlin'", "'merlin'; use one of"),
        ("median --output", "'--output'; volfilter median --help lists"),
        ("median -size 5", "'-s'; volfilter median --help lists"),
        ("median --outdir", "did you mean '--out-dir'?"),
        ("stats --jsno", "'--jsno'; did you mean '--json'?"),
        ("--force median", "'--force'; it belongs after median"),
    ] {
        scratch.fails(&format!("{words} in.nii out.nii"), 2, &[advice]);
    }
}

#[test]
fn completions_and_the_manual_know_every_option() {
    let scratch = Scratch::new();
    for words in ["bash", "zsh", "fish", "powershell"].map(|shell| format!("completions {shell}")) {
        let script = scratch.ok(&words).stdout();
        assert!(
            ["outliers", "threshold", "out-dir"].iter().all(|it| script.contains(it)),
            "{words}"
        );
    }
    let page = scratch.ok("man").stdout().replace("\\-", "-");
    assert!(page.contains(".TH VOLFILTER 1"));
    for command in ["median", "outliers", "convolve", "run", "merge", "info"] {
        let help = scratch.ok(&format!("{command} --help")).stdout();
        let options = help.split_whitespace().filter(|word| word.starts_with("--"));
        for option in options.map(|word| word.trim_end_matches(|it: char| !it.is_alphabetic())) {
            assert!(page.contains(option), "{option} of {command} is not in the manual");
        }
    }
}

#[test]
fn help_and_the_manual_group_the_commands() {
    let scratch = Scratch::new();
    let help = scratch.ok("--help").stdout();
    assert!(help.contains("\nRemove noise:\n  median ") && help.contains("--quiet"), "{help}");
    assert!(help.lines().all(|line| line.len() <= 100), "{help}");
    assert!(scratch.ok("man").stdout().contains("REMOVE NOISE\"\n.SS median"));
}
