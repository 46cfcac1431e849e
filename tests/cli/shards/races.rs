//! Runs, shards and merges that want one output at the same time.

use std::{fs::File, io::Write, process::Stdio, thread, time::Duration};

use super::shards;
use crate::support::{Ran, Scratch, Volume};

fn outputs() -> Vec<&'static str> {
    let store = cfg!(feature = "zarr").then_some("out.zarr");
    ["out.tif", "out.hdr"].into_iter().chain(store).collect()
}

fn with_input() -> Scratch {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [9, 8, 8]));
    scratch
}

fn voxels(scratch: &Scratch, words: &str) -> Vec<u8> {
    scratch.ok(&format!("{words} --format raw -")).output.stdout
}

/// Starts all commands at once, as each waits a moment for the lock.
fn assert_locked_out(scratch: &Scratch, commands: &[String]) {
    let started = Vec::from_iter(commands.iter().map(|it| scratch.command(it).spawn().unwrap()));
    started.into_iter().for_each(|it| drop(Ran::of(it).exits(1).says(&["another run"])));
}

#[test]
fn of_two_merges_one_succeeds_and_the_output_is_the_new_one() {
    let scratch = with_input();
    for output in outputs() {
        for delay in 0..4 {
            scratch.ok(&format!("min --force in.nii {output}"));
            shards(&scratch, &format!("max --force in.nii {output}"), 2);
            let merge = || scratch.command(&format!("merge --force {output}")).spawn().unwrap();
            let first = merge();
            thread::sleep(Duration::from_millis(delay));
            let mut statuses = [merge(), first].map(|it| Ran::of(it).output.status.code());
            statuses.sort();
            assert_eq!(statuses, [Some(0), Some(1)], "{output}");
            assert!(
                voxels(&scratch, &format!("convert {output}")) == voxels(&scratch, "max in.nii")
            );
        }
    }
    assert!(!scratch.names("").iter().any(|it| it.starts_with('.') || it.contains("unfinished")));
}

#[test]
fn a_single_run_keeps_out_runs_shards_and_merges() {
    for output in outputs().into_iter().chain(["out/"]) {
        let scratch = with_input();
        let input = scratch.read("in.nii");
        let (start, rest) = input.split_at(input.len() - 1);
        let mut command = scratch.command(&format!("max - {output}"));
        let mut first = command.stdin(Stdio::piped()).spawn().unwrap();
        first.stdin.as_mut().unwrap().write_all(start).unwrap();
        while !scratch.names("").iter().any(|name| name.ends_with(".tmp")) {
            assert!(first.try_wait().unwrap().is_none(), "the run ended early");
            thread::sleep(Duration::from_millis(2));
        }
        let other_name = output.replace(".hdr", ".img");
        let rivals = ["min --force in.nii", "min --force --shard 0/2 in.nii", "merge --force"];
        assert_locked_out(&scratch, &rivals.map(|it| format!("{it} ./{other_name}")));
        first.stdin.take().unwrap().write_all(rest).unwrap();
        Ran::of(first).exits(0);
        assert!(voxels(&scratch, &format!("convert {output}")) == voxels(&scratch, "max in.nii"));
    }
}

#[test]
fn a_running_shard_admits_only_other_shards() {
    for output in outputs() {
        let scratch = with_input();
        // This is the lock that a shard holds, whose input cannot be a pipe that stalls it.
        let lock = File::create(scratch.path(format!(".volfilter-{output}.lock"))).unwrap();
        lock.lock_shared().unwrap();
        shards(&scratch, &format!("max in.nii {output}"), 2);
        let rivals = ["min --force in.nii", "merge"];
        assert_locked_out(&scratch, &rivals.map(|it| format!("{it} {output}")));
        lock.unlock().unwrap();
        scratch.ok(&format!("merge {output}"));
        assert!(!scratch.names("").iter().any(|name| name.starts_with('.')));
    }
}
