//! Whatever goes wrong, no input and no older output is harmed, and nothing half-written is left.

mod replacing;

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{Read, Write},
    os::unix::{
        fs::{FileExt, MetadataExt, PermissionsExt, symlink},
        process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Stdio},
    time::Duration,
};

use crate::support::{Ran, SAMPLE, Scratch, Volume, binary, run};

on_each_engine!(signals_end_the_run_and_leave_the_older_output);

#[test]
fn a_write_error_at_any_point_leaves_the_older_output() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u16", [64, 50, 9]));
    for (options, name) in [
        ("", "out.nii"),
        ("", "out.nii.gz"),
        ("", "out.img"),
        ("", "out.raw"),
        ("", "out.tif"),
        ("--compress deflate", "out.tif"),
        ("--shard 0/2", "out.nii.part-0-of-2"),
        ("", "out/slice_0000.tif"),
    ] {
        let output = name.split_inclusive('/').next().unwrap().trim_end_matches(".part-0-of-2");
        let words = format!("min --slab-depth 2 --force {options} in.nii {output}");
        scratch.ok(&words);
        let size = scratch.read(name).len() as u64;
        scratch.write(name, "older");
        let before = scratch.names("");
        for bytes in [0, 7, 350, size / 3, size / 2, size - 200, size - 1] {
            let limit = libc::rlimit { rlim_cur: bytes as _, rlim_max: bytes as _ };
            let mut command = scratch.command(&words);
            // SAFETY: `setrlimit` may be called between fork and exec.
            unsafe {
                command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_FSIZE, &limit) {
                    0 => Ok(()),
                    _ => Err(std::io::Error::last_os_error()),
                })
            };
            run(&mut command).exits(1).says(&["out", "File too large"]);
            assert_eq!(scratch.read(name), b"older", "{name} at {bytes} bytes");
            assert_eq!(scratch.names(""), before, "{name} at {bytes} bytes");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let scratch = Scratch::new();
    scratch.write("in.tif", SAMPLE);
    for words in ["min in.tif -", "min --format nifti in.tif -", "info in.tif", "completions bash"]
    {
        let full = File::options().write(true).open("/dev/full").unwrap();
        run(scratch.command(words).stdout(full)).exits(1).says(&["No space left"]);
    }
}

#[test]
fn a_truncated_input_is_named() {
    let scratch = Scratch::new();
    scratch.write("whole.tif", SAMPLE);
    for name in ["in.tif", "in.nii", "in.nii.gz"] {
        scratch.ok(&format!("convert whole.tif {name}"));
        let whole = scratch.read(name);
        for length in [0, 5, whole.len() / 2, whole.len() * 9 / 10] {
            scratch.write(name, &whole[..length]);
            scratch.fails(&format!("min {name} out.nii"), 1, &[name]);
            assert!(!scratch.names("").iter().any(|it| it.starts_with(['.', 'o'])));
        }
    }
}

#[test]
fn an_input_that_shrinks_during_the_run_is_an_error() {
    let scratch = Scratch::new();
    scratch.write("zeros.raw", vec![0; 48 << 20]);
    for name in ["in.nii", "in.tif"] {
        scratch.ok(&format!("convert --raw 256,256,768:u8 zeros.raw {name}"));
        let words = format!("min --slab-depth 2 --format raw {name} -");
        let mut child = scratch.command(&words).spawn().unwrap();
        // The full pipe holds the run near its start.
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        File::options().write(true).open(scratch.path(name)).unwrap().set_len(1 << 20).unwrap();
        Ran::of(child).exits(1).says(&[name]);
    }
}

#[test]
fn an_input_that_is_rewritten_during_the_run_is_an_error() {
    let scratch = Scratch::new();
    // A mask of zeros would be refused before the run begins.
    scratch.write("twos.raw", vec![2; 4 << 20]);
    for name in ["in.nii", "in.tif", "in.hdr", "in/", "mask.nii"] {
        scratch.ok(&format!("convert --raw 256,256,64:u8 twos.raw {name}"));
    }
    for (input, changed) in [
        ("in.nii", "in.nii"),
        ("in.tif", "in.tif"),
        ("in.hdr", "in.img"),
        ("in", "in/slice_0040.tif"),
        ("in.nii --mask mask.nii", "mask.nii"),
    ] {
        let words = format!("min --slab-depth 2 --format raw {input} -");
        let mut child = scratch.command(&words).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let file = File::options().write(true).open(scratch.path(changed)).unwrap();
        file.write_all_at(&[1], 60_000).unwrap();
        Ran::of(child).exits(1).says(&[changed, "changed while it was read"]);
    }
}

#[test]
fn an_unreadable_input_or_slice_is_named() {
    const NOBODY: u32 = 65534;
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    scratch.ok("convert in.nii slices/");
    let slice = format!("slices/{}", scratch.names("slices")[1]);
    // Root reads everything, so it runs a copy as another user. Were this process to write the
    // copy, a test that forks meanwhile would keep it busy.
    run(scratch.program("cp").arg(binary()).arg("copy")).exits(0);
    let permit =
        |name: &str, mode| fs::set_permissions(scratch.path(name), Permissions::from_mode(mode));
    ["", "copy", "slices"].iter().for_each(|name| permit(name, 0o777).unwrap());
    for (input, locked) in [("in.nii", "in.nii"), ("slices", &slice)] {
        permit(locked, 0).unwrap();
        let mut command = scratch.program(scratch.path("copy"));
        if scratch.path("").metadata().unwrap().uid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        run(command.args(["min", input, "out.nii"])).exits(1).says(&[locked, "Permission denied"]);
        assert_eq!(scratch.names(""), ["copy", "in.nii", "slices"]);
    }
}

/// A run that has begun its output, and waits for the rest of its input.
fn stalled_run(scratch: &Scratch) -> Child {
    let input = Volume::noise("u16", [64, 64, 40]).to_nifti();
    let mut command = scratch.command("median --slab-depth 2 --force --report r.json - out.nii");
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(&input[..input.len() / 2]).unwrap();
    // They are the older output, the lock, and the hidden files of the output and the report.
    while scratch.names("").len() < 4 {
        assert!(child.try_wait().unwrap().is_none(), "the run ended early");
        std::thread::sleep(Duration::from_millis(2));
    }
    child
}

fn signals_end_the_run_and_leave_the_older_output(scratch: &Scratch) {
    scratch.write("out.nii", "older");
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGKILL] {
        let mut child = stalled_run(scratch);
        let _open_input = child.stdin.take();
        // SAFETY: `kill` has no preconditions, and the process is this test's own child.
        assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, signal) }, 0);
        let ran = Ran::of(child);
        if signal == libc::SIGKILL {
            assert_eq!(ran.output.status.signal(), Some(signal));
            assert!(scratch.names("").iter().all(|it| it == "out.nii" || it.starts_with('.')));
        } else {
            ran.exits(130);
            assert_eq!(scratch.names(""), ["out.nii"]);
        }
        assert_eq!(scratch.read("out.nii"), b"older");
    }
}

#[test]
fn no_input_is_overwritten_under_any_name() {
    let scratch = Scratch::new();
    let volume = Volume::noise("u8", [5, 4, 3]);
    ["data/in.nii", "grid.nii"].iter().for_each(|name| scratch.save(name, &volume));
    scratch.write("spec.json", "[\"min\"]");
    scratch.ok("convert data/in.nii pair.hdr");
    scratch.ok("convert data/in.nii slices/");
    scratch.ok("convert data/in.nii data/stack.tif");
    symlink("data/in.nii", scratch.path("soft.nii")).unwrap();
    symlink("data", scratch.path("alias")).unwrap();
    fs::hard_link(scratch.path("data/in.nii"), scratch.path("hard.nii")).unwrap();
    let slice = format!("slices/{}", scratch.names("slices")[0]);
    let files = ["data/in.nii", "data/stack.tif", "grid.nii", "spec.json", "pair.img", &slice];
    let before = files.map(|name| scratch.read(name));
    for words in [
        "min data/in.nii data/in.nii",
        "min data/in.nii data/../data/in.nii",
        "min data/in.nii alias/in.nii",
        "min data/in.nii soft.nii",
        "min soft.nii data/in.nii",
        "min data/in.nii hard.nii",
        "min - hard.nii < data/in.nii",
        "min data/in.nii - >> hard.nii",
        "min pair.hdr pair.img",
        "min slices slices/",
        &format!("min slices {slice}"),
        "min data/stack.tif data/",
        "min --mask grid.nii data/in.nii grid.nii",
        "min --footprint grid.nii data/in.nii grid.nii",
        "min --report soft.nii data/in.nii out.nii",
        "run --spec spec.json --timeline spec.json data/in.nii out.nii",
    ] {
        let script = format!("volfilter {words} --force");
        run(&mut scratch.shell(&script)).exits(1).says(&["never overwritten"]);
        assert!(files.map(|name| scratch.read(name)) == before, "{words}");
    }
}

#[test]
fn odd_names_work_alone_in_a_batch_and_in_shards() {
    let scratch = Scratch::new();
    let input = Volume::noise("u8", [5, 4, 3]);
    let expected = scratch.filter("min", &input);
    let mut names = ["two words.nii", "-dash.nii", "größe 5µm.v1.2.nii"].map(OsStr::new).to_vec();
    // macOS refuses such a name itself.
    #[cfg(target_os = "linux")]
    names.push(std::os::unix::ffi::OsStrExt::from_bytes(b"latin\xe9\xff.nii"));
    for name in names {
        let mut output = name.to_owned();
        output.push(".out.nii");
        scratch.save(name, &input);
        run(scratch.command("min --report r.json --preview p.png --").args([name, &output]))
            .exits(0);
        assert_eq!(scratch.load(&output), expected);
        run(scratch.command("min --out-dir batch --").arg(name)).exits(0);
        assert_eq!(scratch.load(std::path::Path::new("batch").join(name)), expected);
        fs::remove_file(scratch.path(&output)).unwrap();
        run(scratch.command("min --shard 0/1 --").args([name, &output])).exits(0);
        run(scratch.command("merge --").arg(&output)).exits(0);
        assert_eq!(scratch.load(&output), expected);
    }
}

#[test]
fn outputs_get_the_permissions_of_the_umask() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    let script =
        "umask 027; volfilter min --report r.json in.nii out.nii; volfilter min in.nii out/";
    run(&mut scratch.shell(script)).exits(0);
    let slice = format!("out/{}", scratch.names("out")[0]);
    for (name, mode) in [("out.nii", 0o640), ("r.json", 0o640), ("out", 0o750), (&slice, 0o640)] {
        assert_eq!(scratch.path(name).metadata().unwrap().mode() & 0o777, mode, "{name}");
    }
}

#[test]
fn a_replaced_file_keeps_its_permissions() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    for (output, name, mode) in [
        ("out.nii", "out.nii", 0o600),
        ("out.hdr", "out.img", 0o664),
        ("out/", "out/slice_0001.tif", 0o400),
    ] {
        scratch.ok(&format!("min in.nii {output}"));
        let older = scratch.read(name);
        fs::set_permissions(scratch.path(name), Permissions::from_mode(mode)).unwrap();
        scratch.ok(&format!("max --force in.nii {output}"));
        assert_ne!(scratch.read(name), older);
        assert_eq!(scratch.path(name).metadata().unwrap().mode() & 0o777, mode, "{name}");
    }
}

#[test]
fn a_file_that_a_power_cut_left_empty_is_not_skipped() {
    let scratch = Scratch::new();
    let expected = scratch.filter("min", &Volume::noise("u8", [5, 4, 3]));
    scratch.write("out.nii", "");
    scratch.ok("min --skip-existing input.nii out.nii");
    assert_eq!(scratch.load("out.nii"), expected);
}

#[test]
fn half_of_a_pair_is_replaced_only_by_force() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [7, 6, 5]));
    scratch.write("out.img", "a raw scan");
    scratch.fails("min --skip-existing in.nii out.hdr", 1, &["out.hdr does not", "--force"]);
    assert_eq!(scratch.read("out.img"), b"a raw scan");
    scratch.ok("min --force in.nii out.hdr");
    scratch.ok("min in.nii fresh.hdr");
    scratch.assert_same_bytes("out.img", "fresh.img");
}

#[test]
fn a_refused_budget_is_named_as_it_was_given() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("f64", [150, 40, 30]));
    let words = "gaussian --sigma 9 --memory 1100K in.nii out.nii";
    scratch.fails(words, 2, &["the budget is 1.07 MiB", "raise --memory"]);
}
