//! Each write, close, sync, rename and unlink fails in turn, and the process is killed at each.
//! What remains is the old output, the new one, or something that is refused as unfinished.

use std::{collections::BTreeMap, os::unix::process::ExitStatusExt, process::Command};

use crate::support::{Scratch, Volume, run};

/// How Linux ends the path of an open file that has no name.
const NAMELESS: &str = "(deleted)";

/// The content of each file that is not hidden.
type Files = BTreeMap<String, Vec<u8>>;

fn files(scratch: &Scratch, folder: &str) -> Files {
    let mut all = Files::new();
    for name in scratch.names(folder).into_iter().filter(|name| !name.starts_with('.')) {
        let name = format!("{folder}{name}");
        match scratch.path(&name).is_dir() {
            true => all.extend(files(scratch, &format!("{name}/"))),
            false => all.extend([(name.clone(), scratch.read(name))]),
        }
    }
    all
}

struct Trial {
    /// Holds the library and the log.
    tools: Scratch,
    words: String,
    old: Files,
}

impl Trial {
    /// `words` will run where the commands of `before` have.
    fn new(before: &[&str], words: &str) -> Self {
        let scratch = Scratch::new();
        scratch.save("in.nii", &Volume::noise("u8", [7, 6, 3]));
        scratch.save("deep.nii", &Volume::noise("u8", [7, 6, 5]));
        before.iter().for_each(|words| drop(scratch.ok(words)));
        let tools = Scratch::new();
        tools.write("faulty.rs", include_str!("support/faulty_files.rs"));
        run(tools.program("rustc").args(["--edition=2024", "--crate-type=cdylib", "faulty.rs"]))
            .exits(0);
        Self { tools, words: words.into(), old: files(&scratch, "") }
    }

    fn start(&self) -> (Scratch, Command) {
        let scratch = Scratch::new();
        self.old.iter().for_each(|(name, content)| scratch.write(name, content));
        let mut command = scratch.command(&self.words);
        command.env("LD_PRELOAD", self.tools.path("libfaulty.so")).env_remove("TMPDIR");
        (scratch, command)
    }

    /// The calls and the files of a run without faults.
    fn clean_run(&self) -> (Vec<String>, Files) {
        let (scratch, mut command) = self.start();
        self.tools.write("calls", "");
        run(command.env("CALL_LOG", self.tools.path("calls"))).exits(0);
        let calls = String::from_utf8(self.tools.read("calls")).unwrap();
        (calls.lines().map(String::from).collect(), files(&scratch, ""))
    }

    /// `resume` is the command that must finish whatever is refused.
    fn survives_every_fault(&self, output: &str, resume: &str) {
        let (calls, new) = self.clean_run();
        for kind in ["write", "close", "rename"] {
            assert!(calls.iter().any(|call| call.starts_with(kind)), "no {kind} in {calls:?}");
        }
        let faults = [&["FAIL_CALL"][..], &["FAIL_CALL", "FAIL_ONWARDS"], &["KILL_CALL"]];
        for (number, fault) in (0..calls.len()).flat_map(|number| faults.map(|it| (number, it))) {
            let (scratch, mut command) = self.start();
            let log = scratch.path(".calls");
            command.envs(fault.iter().map(|name| (name, number.to_string()))).env("CALL_LOG", &log);
            let status = run(&mut command).output.status;
            let log = std::fs::read_to_string(log).unwrap();
            let call = log.lines().nth(number).unwrap();
            let case = format!("{fault:?} at {call} of {}", self.words);
            let left = files(&scratch, "");
            // A merge may leave parts beside its whole output.
            let is_new = new.iter().all(|(name, content)| left.get(name) == Some(content))
                && left.keys().all(|name| new.contains_key(name) || name.contains(".part-"));
            match (status.code(), status.signal()) {
                // Nothing is lost with a shard's empty receipt, or a scratch file that has been read.
                (Some(0), _) => {
                    let is_spent = call.starts_with("close") && call.ends_with(NAMELESS);
                    assert!(is_new && (is_spent || call.contains("-done-")), "status 0: {case}");
                }
                (Some(1), _) | (_, Some(libc::SIGKILL)) => {}
                _ => panic!("{status}: {case}"),
            }
            if is_new || left == self.old {
                continue;
            }
            let is_several_files = output.ends_with('/') || output.ends_with(".hdr");
            assert!(is_several_files, "neither old nor new: {case}");
            for reader in ["info {}", "min {} other.nii", "min --mask {} in.nii other.nii"] {
                let ran = run(&mut scratch.command(&reader.replace("{}", output)));
                assert_eq!(ran.output.status.code(), Some(1), "{reader} takes it: {case}");
            }
            let is_from = |files: &Files| {
                let mut own = left.iter().filter(|(name, _)| !name.contains("unfinished"));
                own.all(|(name, content)| files.get(name) == Some(content))
            };
            assert!(is_from(&new) || is_from(&self.old), "old and new side by side: {case}");
            scratch.ok(resume);
            assert!(files(&scratch, "") == new, "not redone: {case}");
        }
    }

    /// The order that a power cut needs: data is synced before its rename, and renames before
    /// anything older is deleted.
    fn syncs_before_it_destroys(&self) {
        let (calls, _) = self.clean_run();
        let has = |calls: &[String], call: String| calls.contains(&call);
        let is_hidden = |name: &str| name.split('/').any(|part| part.starts_with('.'));
        let destroys = |call: &String| {
            !call.starts_with("sync") && call.split(' ').any(|name| self.old.contains_key(name))
        };
        let first_loss = calls.iter().position(destroys).expect("something older goes");
        for (index, call) in calls.iter().enumerate() {
            let ["rename", from, to] = call.split(' ').collect::<Vec<_>>()[..] else { continue };
            if !is_hidden(to) {
                let before = &calls[..index.min(first_loss)];
                assert!(has(before, format!("close {from}")), "{calls:#?}");
                assert!(has(before, format!("sync {from}")), "{calls:#?}");
                let unlink = calls.iter().position(|call| call.starts_with("unlink"));
                let folder = to.rsplit_once('/').map_or("", |(folder, _)| folder);
                let after = &calls[index..unlink.unwrap_or(calls.len())];
                assert!(has(after, format!("sync {folder}")), "{calls:#?}");
            }
        }
    }
}

#[test]
fn a_file_is_replaced_whole_or_not_at_all() {
    for output in ["out.tif", "out.nii.gz", "--compress lzw out.tif", "out.hdr"] {
        let words = format!("max --force in.nii {output}");
        let trial = Trial::new(&[&format!("min in.nii {output}")], &words);
        trial.survives_every_fault(output, &words);
        trial.syncs_before_it_destroys();
    }
}

#[test]
fn a_job_with_a_scratch_volume_replaces_its_output_whole_or_not_at_all() {
    let chain = "run 'calc v*2 | resample --factor 0.25 --by nearest'";
    let words = format!("{chain} --memory 200K --threads 1 --force wide.nii out/small.nii");
    let before = [
        "resample --factor 8 in.nii wide.nii",
        "min --out-dir out in.nii",
        "min in.nii out/small.nii",
    ];
    let trial = Trial::new(&before, &words);
    let (calls, _) = trial.clean_run();
    let is_scratch = |call: &String| call.starts_with("write out/") && call.ends_with(NAMELESS);
    assert!(calls.iter().any(is_scratch), "no scratch file lies beside the output: {calls:#?}");
    trial.survives_every_fault("out/small.nii", &words);
}

#[test]
fn a_table_is_replaced_whole_or_not_at_all() {
    let words = "run 'threshold --above 99 | label' --force --table out.csv wide.nii --memory 500K --threads 1";
    let trial = Trial::new(
        &["resample --factor 10 in.nii wide.nii", "label --table out.csv in.nii"],
        words,
    );
    trial.survives_every_fault("out.csv", words);
    trial.syncs_before_it_destroys();
}

#[test]
fn a_folder_is_replaced_whole_or_marked_unfinished() {
    let trial = Trial::new(&["min deep.nii out/"], "max --force in.nii out/");
    trial.survives_every_fault("out/", "max --skip-existing in.nii out/");
    trial.syncs_before_it_destroys();
}

#[test]
fn a_new_folder_is_whole_or_marked_unfinished() {
    let other_file = ["min --out-dir out in.nii"];
    for (before, shard) in [(&[][..], ""), (&other_file, ""), (&[], "--shard 0/1")] {
        Trial::new(before, &format!("max {shard} in.nii out/"))
            .survives_every_fault("out/", &format!("max {shard} --skip-existing in.nii out/"));
    }
}

#[test]
fn a_merge_deletes_its_parts_only_once_the_output_is_safe() {
    let shards = ["max --shard 0/2 in.nii out.tif", "max --shard 1/2 in.nii out.tif"];
    let trial = Trial::new(&shards, "merge out.tif");
    trial.survives_every_fault("out.tif", "merge out.tif");
    trial.syncs_before_it_destroys();
}

/// A store has its name only when it is whole, but the store of shards has it before the merge.
#[cfg(feature = "zarr")]
#[test]
fn a_store_is_old_or_new_or_refused() {
    let (old, new) =
        ("min --levels 2 in.nii out.zarr", "max --levels 2 --chunks 7,6,2 in.nii out.zarr");
    let shards = ["0/2", "1/2"].map(|it| format!("{new} --force --shard {it}"));
    for (before, words) in [
        (&[][..], new.to_owned()),
        (&[old], format!("{new} --force")),
        (&[&*shards[0], &shards[1]], "merge out.zarr".into()),
        (&[old, &shards[0], &shards[1]], "merge --force out.zarr".into()),
    ] {
        let trial = Trial::new(before, &words);
        let store = |files: &Files| -> Files {
            let is_own = |name: &str| name.starts_with("out.zarr/") && !name.contains("unfinished");
            files.clone().into_iter().filter(|(name, _)| is_own(name)).collect()
        };
        let (calls, whole) = trial.clean_run();
        for (number, fault) in
            (0..calls.len()).flat_map(|it| [(it, "FAIL_CALL"), (it, "KILL_CALL")])
        {
            let (scratch, mut command) = trial.start();
            let status = run(command.env(fault, number.to_string())).output.status;
            let (left, case) =
                (store(&files(&scratch, "")), format!("{fault} {number} of {words}"));
            if left == store(&whole) {
                // A merge that was stopped while it tidied up is ended by the next, or by a shard.
                if scratch.path("out.zarr/volfilter-unfinished").exists() {
                    shards.iter().filter(|_| number % 2 == 0).for_each(|it| drop(scratch.ok(it)));
                    scratch.ok("merge --force out.zarr");
                }
                assert!(files(&scratch, "") == whole, "not tidied: {case}");
                continue;
            }
            assert!(!status.success(), "{case}");
            match before.contains(&old) {
                true => assert!(left == store(&trial.old), "{case}"),
                false => assert!(!left.contains_key("out.zarr/zarr.json"), "{case}"),
            }
            scratch.ok(&words);
            assert!(files(&scratch, "") == whole, "not redone: {case}");
        }
    }
}

#[test]
fn an_output_that_replaces_nothing_waits_for_the_disk_only_if_asked() {
    // The files, and the folders that hold their names.
    for (output, syncs) in [("--force out.nii", 2), ("out.hdr", 3), ("out/", 5)] {
        for (flag, expected) in [("", 0), ("--sync", syncs)] {
            let (calls, _) = Trial::new(&[], &format!("max {flag} in.nii {output}")).clean_run();
            let found = calls.iter().filter(|call| call.starts_with("sync")).count();
            assert_eq!(found, expected, "{calls:#?}");
        }
    }
}

#[test]
fn a_file_system_without_syncs_and_exclusive_renames_takes_every_output() {
    let store = cfg!(feature = "zarr").then_some("out.zarr");
    for output in ["out.nii", "out/"].into_iter().chain(store) {
        let older = format!("min in.nii {output}");
        for before in [&[][..], &[&*older]] {
            let trial = Trial::new(before, &format!("max --force --sync in.nii {output}"));
            let (scratch, mut command) = trial.start();
            run(command.env("UNSUPPORTED", "1")).exits(0);
            assert!(files(&scratch, "") == trial.clean_run().1, "{output}");
        }
    }
}

#[test]
fn of_two_runs_to_one_name_only_one_succeeds_without_force() {
    for (flag, status) in [("", 1), ("--force", 0)] {
        let trial = Trial::new(&[], &format!("max {flag} in.nii out.nii"));
        let (scratch, mut command) = trial.start();
        run(command.env("RIVAL", "out.nii")).exits(status);
        assert_eq!(scratch.read("out.nii") == b"rival", status == 1);
    }
}

#[test]
fn a_signal_after_the_last_rename_lets_the_run_end_well() {
    for (before, words) in [
        (&[][..], "max --report r.json in.nii out.nii"),
        (&[], "max in.nii out/"),
        (&["max --shard 0/1 in.nii out.nii"], "merge out.nii"),
        (&[], "max --out-dir out in.nii"),
    ] {
        let trial = Trial::new(before, words);
        let (calls, new) = trial.clean_run();
        let rename = calls.iter().position(|call| call.starts_with("rename")).unwrap();
        let (scratch, mut command) = trial.start();
        run(command.env("TERM_CALL", rename.to_string())).exits(0);
        assert!(files(&scratch, "").keys().eq(new.keys()), "{words}");
    }
}
