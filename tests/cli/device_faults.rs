//! An OpenCL error at each call in turn: never a hang, a panic or a wrong voxel.

use std::{fs, process::Command};

use crate::support::{Ran, Scratch, Volume, run};

const JOB: &str = "outliers --size 3 --threshold 50 --threads 1 --slab-depth 3 in.nii";

/// A folder with `libfaulty.so` in it.
pub fn with_faulty_library() -> Option<Scratch> {
    let scratch = Scratch::on_opencl()?;
    scratch.write("faulty.rs", include_str!("support/faulty_opencl.rs"));
    run(scratch.program("rustc").args(["--edition=2024", "--crate-type=cdylib", "faulty.rs"]))
        .exits(0);
    Some(scratch)
}

struct Trial {
    scratch: Scratch,
    changed: serde_json::Value,
}

impl Trial {
    fn new() -> Option<Self> {
        let scratch = with_faulty_library()?;
        scratch.save("in.nii", &Volume::noise("u16", [19, 11, 8]));
        scratch.ok(&format!("{JOB} expected.nii --device cpu --report report.json"));
        let changed = scratch.json("report.json")["changed"].clone();
        assert!(changed.as_u64().unwrap() > 0);
        Some(Self { scratch, changed })
    }

    fn command(&self, device: &str) -> Command {
        let mut command = self
            .scratch
            .command(&format!("{JOB} out.nii --device {device} --report report.json --force"));
        command
            .env("OPENCL_DYLIB_PATH", self.scratch.path("libfaulty.so"))
            .env("VOLFILTER_GPU_STARTUP", "0");
        command
    }

    /// The names of the calls of a run without faults.
    fn calls(&self, device: &str) -> Vec<String> {
        self.assert_right(run(self.command(device).env("CALL_LOG", "calls")));
        let calls: Vec<String> = String::from_utf8(self.scratch.read("calls"))
            .unwrap()
            .lines()
            .map(String::from)
            .collect();
        assert_eq!(
            calls.iter().filter(|name| *name == "clEnqueueNDRangeKernel").count(),
            3,
            "one for each slab"
        );
        calls
    }

    #[track_caller]
    fn assert_right(&self, ran: Ran) -> Ran {
        let ran = ran.exits(0);
        self.scratch.assert_same_bytes("out.nii", "expected.nii");
        assert_eq!(self.scratch.json("report.json")["changed"], self.changed);
        fs::remove_file(self.scratch.path("out.nii")).unwrap();
        ran
    }
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_named_device_fails_with_status_3_and_leaves_nothing() {
    let Some(trial) = Trial::new() else { return };
    let calls = trial.calls("gpu");
    let before = trial.scratch.names("");
    for (number, name) in calls.iter().enumerate() {
        let ran = run(trial.command("gpu").env("FAIL_CALL", number.to_string()));
        let is_essential = ["Create", "Build", "Write", "Read", "Kernel", "MapBuffer", "Flush"]
            .iter()
            .any(|part| name.contains(part));
        // A failure to let go of something, or to list a device that is not used, does no harm.
        if ran.output.status.success() && (!is_essential || name.contains("Release")) {
            trial.assert_right(ran);
        } else {
            ran.exits(3);
            assert_eq!(trial.scratch.names(""), before, "call {number}, {name}");
        }
    }
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_auto_finishes_on_the_cpu_when_the_device_is_lost() {
    let Some(trial) = Trial::new() else { return };
    for (number, name) in trial.calls("auto").iter().enumerate() {
        let ran = trial.assert_right(run(trial
            .command("auto")
            .env("FAIL_CALL", number.to_string())
            .env("FAIL_ONWARDS", "1")));
        if name == "clEnqueueNDRangeKernel" {
            ran.says(&["CL_OUT_OF_RESOURCES", "the CPU finished the job"]);
        }
    }
}

#[test]
fn a_batch_starts_its_device_once_and_never_closes_it() {
    let Some(Trial { scratch, .. }) = Trial::new() else { return };
    let others = ["a.nii", "b.nii", "c.nii"];
    others.iter().for_each(|name| scratch.write(name, scratch.read("in.nii")));
    let words = format!("{JOB} {} --out-dir out --device gpu", others.join(" "));
    let library = scratch.path("libfaulty.so");
    run(scratch.command(&words).env("OPENCL_DYLIB_PATH", library).env("CALL_LOG", "calls"))
        .exits(0);
    others
        .iter()
        .for_each(|name| scratch.assert_same_bytes(&format!("out/{name}"), "expected.nii"));
    let calls = String::from_utf8(scratch.read("calls")).unwrap();
    let counts = ["clCreateContext", "clBuildProgram", "clReleaseContext"]
        .map(|name| calls.matches(name).count());
    assert_eq!(counts, [1, 1, 0]);
}
