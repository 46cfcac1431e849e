//! Choosing devices: none, one, and several at once.

use std::process::Command;

use crate::support::{Scratch, Volume, run, skip};

#[cfg(target_os = "linux")]
#[test]
fn without_opencl_auto_runs_and_a_named_device_fails() {
    let scratch = Scratch::new();
    let expected = scratch.filter("median --size 5", &Volume::noise("u16", [13, 11, 7]));
    // A library without the OpenCL functions, and a loader without a driver.
    for (variable, value) in [("OPENCL_DYLIB_PATH", "libm.so.6"), ("OCL_ICD_VENDORS", "/absent")] {
        let without = |words: &str| {
            run(scratch
                .command(words)
                .env(variable, value)
                .env_remove("OCL_ICD_FILENAMES")
                .env_remove("VOLFILTER_DEVICE"))
        };
        without("median --size 5 -f input.nii auto.nii").exits(0);
        assert_eq!(scratch.load("auto.nii"), expected);
        for device in ["gpu", "opencl", "opencl:0", "all"] {
            without(&format!("median --device {device} input.nii no.nii"))
                .exits(3)
                .says(&["OpenCL"]);
            assert!(!scratch.path("no.nii").exists());
        }
        assert_eq!(without("devices --json").exits(0).json().as_array().unwrap().len(), 1);
    }
}

#[test]
fn the_flag_overrides_the_environment() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [5, 4, 3]));
    let with = |device: &str, flag: &str| {
        run(scratch
            .command(&format!("min {flag} -f in.nii out.nii"))
            .env("VOLFILTER_DEVICE", device))
    };
    with("opencl:99", "").exits(3);
    with("opencl:99", "--device cpu").exits(0);
    with("", "").exits(0);
}

#[test]
fn two_devices_share_the_slabs_and_give_the_same_bytes() {
    let Some(scratch) = Scratch::on_opencl() else { return };
    let doubled = |words: &str| -> Command {
        let mut command = scratch.command(words);
        command.env("POCL_DEVICES", "pthread pthread");
        command
    };
    if !run(&mut doubled("devices")).exits(0).stdout().contains("opencl:1") {
        return skip("there is no second OpenCL device", "VOLFILTER_REQUIRE_TOOLS");
    }
    scratch.filter("median --size 5 --device cpu", &Volume::noise("u16", [31, 29, 67]));
    let words = "median --size 5 --device opencl:0,1 --slab-depth 2 --timeline t.json";
    run(&mut doubled(&format!("{words} input.nii shared.nii"))).exits(0);
    scratch.assert_same_bytes("output.nii", "shared.nii");
    let trace = scratch.json("t.json");
    for device in ["opencl:0", "opencl:1"] {
        let kernels =
            trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["name"] == "kernel");
        let mut queues = kernels.map(|event| event["cat"].as_str().unwrap());
        assert!(queues.any(|queue| queue.starts_with(device)), "{device} ran no kernel");
    }
}
