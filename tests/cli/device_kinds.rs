//! Devices unlike the one at hand: smaller, older, less exact, or with a compiler that is wrong.

use serde_json::Value;

use crate::{
    device_faults::with_faulty_library,
    support::{Ran, Scratch, Volume, run, skip},
};

/// Makes every rank filter that is not a minimum or a maximum take the next lower voxel.
const WRONG_RANK: (&str, &str) = ("MISCOMPILE", "#define FULL_RANK =>#define FULL_RANK -1 + ");
/// Makes sums a thousandth too large in each pass.
const WRONG_SUM: (&str, &str) = ("MISCOMPILE", "fma(value, weight,=>fma(value, weight * 1.001f,");

struct Trial(Scratch);

impl Trial {
    fn on(input: &Volume) -> Option<Self> {
        with_faulty_library().inspect(|scratch| scratch.save("in.nii", input)).map(Self)
    }

    fn run(&self, words: &str, traits: &[(&str, &str)]) -> Ran {
        run(self
            .0
            .command(words)
            .env("OPENCL_DYLIB_PATH", self.0.path("libfaulty.so"))
            .env("VOLFILTER_GPU_STARTUP", "0")
            .envs(traits.iter().copied()))
    }

    #[track_caller]
    fn matches_cpu(&self, filter: &str, device: &str, traits: &[(&str, &str)]) -> Ran {
        self.0.ok(&format!("{filter} --device cpu -f in.nii cpu.nii"));
        let words =
            format!("{filter} --device {device} --threads 1 --report r.json -f in.nii out.nii");
        let ran = self.run(&words, traits).exits(0);
        assert!(self.0.read("out.nii") == self.0.read("cpu.nii"), "{filter} with {traits:?}");
        ran
    }

    #[track_caller]
    fn is_refused(&self, filter: &str, device: &str, traits: &[(&str, &str)]) -> Ran {
        let words = format!("{filter} --device {device} --threads 1 in.nii no.nii");
        let ran = self.run(&words, traits).exits(3);
        assert!(!self.0.path("no.nii").exists());
        ran
    }

    /// A field of the last report, at any depth.
    fn reported(&self, name: &str) -> Value {
        fn find<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
            value.get(name).or_else(|| value.as_object()?.values().find_map(|it| find(it, name)))
        }
        find(&self.0.json("r.json"), name).unwrap().clone()
    }
}

#[test]
fn blocks_fit_the_largest_image_in_a_buffer_too() {
    let Some(trial) = Trial::on(&Volume::noise("u16", [41, 37, 29])) else { return };
    for input in ["buffer", "image"] {
        let traits = [("IMAGE_SIZE", "16"), ("VOLFILTER_OPENCL_INPUT", input)];
        trial.matches_cpu("median --size 3", "gpu", &traits);
        let block: [usize; 3] = serde_json::from_value(trial.reported("block")).unwrap();
        assert!(block.iter().all(|side| side + 2 <= 16), "{block:?}");
        trial.is_refused("max --size 17,1,1", "gpu", &traits).says(&["at most 16x16x16"]);
    }
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_smaller_groups_give_the_same_bytes() {
    let Some(trial) = Trial::on(&Volume::noise("u16", [37, 5, 3])) else { return };
    let small = "run 'median --size 3 | median --size 5 | min --size 3'";
    for limit in [("KERNEL_GROUP", "128"), ("KERNEL_GROUP", "32"), ("ITEM_SIZES", "1024 1 1")] {
        trial.matches_cpu(small, "gpu", &[limit]);
        trial.matches_cpu(
            "run 'median --size 17 | median --size 41,11,11 --shape ball'",
            "gpu",
            &[limit],
        );
        assert_eq!(trial.reported("methods"), serde_json::json!(["box sweep", "sorted sweep"]));
    }
    trial.0.save("in.nii", &Volume::noise("f64", [37, 5, 3]));
    trial.matches_cpu(small, "gpu", &[("KERNEL_GROUP", "1")]);
    trial.is_refused("median --size 17", "gpu", &[("KERNEL_GROUP", "16")]).says(&["too small"]);
}

#[test]
fn a_kernel_that_outgrows_the_local_memory_is_replaced() {
    let Some(trial) = Trial::on(&Volume::noise("u16", [37, 5, 3])) else { return };
    for (overhead, method) in [("0", "sorting network"), ("24000", "bit planes")] {
        trial.matches_cpu("median --size 3", "gpu", &[("LOCAL_OVERHEAD", overhead)]);
        assert_eq!(trial.reported("methods")[0], method);
    }
    trial.is_refused("min --size 3", "gpu", &[("LOCAL_OVERHEAD", "40000")]).says(&["too small"]);
}

#[test]
fn the_faster_gpu_is_chosen_whatever_its_maker_calls_a_compute_unit() {
    let Some(trial) = Trial::on(&Volume::noise("u16", [19, 11, 8])) else { return };
    let two = ("POCL_DEVICES", "pthread pthread");
    if !trial.run("devices", &[two]).stdout().contains("opencl:1") {
        return skip("there is no second OpenCL device", "VOLFILTER_REQUIRE_TOOLS");
    }
    let (arc_a380, rtx_4070) = ("32902 128 2450", "4318 46 2475");
    for (gpus, faster) in [([arc_a380, rtx_4070], "opencl:1"), ([rtx_4070, arc_a380], "opencl:0")] {
        // The numbers repeat for any devices of other drivers.
        let gpus = format!("{} {}", gpus.join(" "), [arc_a380; 8].join(" "));
        for device in ["gpu", "auto"] {
            trial.matches_cpu("median --size 3", device, &[two, ("GPUS", &gpus)]);
            assert!(trial.reported("devices")[0].as_str().unwrap().starts_with(faster));
        }
    }
}

#[test]
fn auto_builds_a_kernel_for_an_exact_job_that_comes_again() {
    let Some(trial) = Trial::on(&Volume::noise("u16", [200, 200, 100])) else { return };
    let takes_gpu = |words: &str, cache: &str| {
        let words = format!("{words} --device auto --threads 1 -v -f in.nii out.nii");
        let mut command = trial.0.command(&words);
        command.env("OPENCL_DYLIB_PATH", trial.0.path("libfaulty.so"));
        command
            .env("GPUS", ["4318 132 1980"; 9].join(" "))
            .env("XDG_CACHE_HOME", trial.0.path(cache));
        let ran = run(command.env("POCL_CACHE_DIR", trial.0.path("pocl"))).exits(0);
        (ran.stdout() + &ran.stderr()).contains("opencl:")
    };
    let (job, plan) =
        ("median --shape ball --radius 12", "median --shape ball --radius 12 --dry-run");
    assert!(!takes_gpu(plan, "cache") && !trial.0.path("cache/volfilter").exists());
    assert!(!takes_gpu(job, "cache"));
    assert!(takes_gpu(plan, "cache"));
    assert!(!takes_gpu(plan, "other"));
    // A cache that cannot be written is no error.
    assert!(!takes_gpu(job, "in.nii"));
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_flushed_denormals_change_no_exact_filter() {
    // Of both signs, from the least denormal to well past the least normal value.
    let tiny = |noise: f64| (noise - 15000.0) * 2f64.powi(noise as i32 % 8 * 6 - 157);
    let noise = Volume::noise("f32", [19, 11, 8]);
    let Some(trial) = Trial::on(&noise.map("f32", tiny)) else { return };
    let flushes = [("BUILD_OPTION", "-cl-denorms-are-zero")];
    for filter in [
        "outliers --size 3 --threshold 1e-41",
        "outliers --size 3 --threshold 2e-38",
        "median --size 2 --even mean",
        "median --size 2 --even mean --type f64",
    ] {
        trial.matches_cpu(filter, "gpu", &flushes);
    }
    trial.0.save("in.nii", &noise.map("f64", tiny));
    trial.matches_cpu("convert --type f32", "gpu", &flushes);

    // Sums do lose their denormals, which is no fault.
    trial.0.save("in.nii", &noise.map("f32", |noise| noise * 1e-44));
    trial.run("mean --size 3 --device gpu in.nii mean.nii", &flushes).exits(0);
    if trial.0.load("mean.nii").values.iter().any(|&value| value != 0.0) {
        skip("this runtime cannot be made to flush denormals", "VOLFILTER_REQUIRE_TOOLS");
    }
}

#[test]
fn a_driver_that_miscompiles_is_noticed() {
    let Some(trial) = Trial::on(&Volume::noise("u16", [19, 11, 8])) else { return };
    for (filter, fault) in [
        ("outliers --size 3 --threshold 50 --slab-depth 2", WRONG_RANK),
        ("run 'median --size 3 --border wrap | gaussian --sigma 0.5'", WRONG_RANK),
        ("run 'max --size 3 | convolve --kernel k.nii | median --size 3'", WRONG_SUM),
    ] {
        trial.0.save("k.nii", &Volume::noise("f32", [3, 3, 3]));
        trial.is_refused(filter, "gpu", &[fault]).says(&["wrong voxel"]);
        trial.matches_cpu(filter, "auto", &[fault]).says(&["wrong voxel", "the CPU finished"]);
    }
    // A pipe cannot take anything back.
    let piped = trial.run("median --size 3 --slab-depth 2 --device gpu in.nii -", &[WRONG_RANK]);
    assert!(piped.exits(3).output.stdout.len() <= 352);
}

#[test]
fn blank_slabs_do_not_vouch_for_a_driver() {
    let mut volume = Volume::noise("u16", [19, 11, 12]);
    volume.values[..19 * 11 * 7].fill(0.0);
    let Some(trial) = Trial::on(&volume) else { return };
    // The first slabs are written by then, so the CPU cannot make the output sound.
    for device in ["gpu", "auto"] {
        trial
            .is_refused("median --size 3 --slab-depth 2", device, &[WRONG_RANK])
            .says(&["wrong voxel"]);
    }
}

#[test]
fn a_build_error_is_readable() {
    let Some(trial) = Trial::on(&Volume::noise("u16", [19, 11, 8])) else { return };
    let broken = [("MISCOMPILE", "return IN_IS_SIGNED ?=>return unheard_of ?")];
    let said = trial.is_refused("median", "gpu", &broken).says(&["unheard_of"]).stderr();
    assert!(!said.contains("\\n"), "{said}");
    trial.matches_cpu("median", "auto", &broken).says(&["unheard_of"]);
}

#[test]
fn opencl_1_1_is_passed_over() {
    let Some(trial) = Trial::on(&Volume::noise("u16", [19, 11, 8])) else { return };
    trial.is_refused("median", "gpu", &[("VERSION", "1.1")]).says(&["no GPU"]);
    trial.matches_cpu("median", "gpu", &[("VERSION", "1.2")]);
}

#[test]
fn the_budget_has_room_for_the_cpu_to_take_over() {
    let Some(trial) = Trial::on(&Volume::noise("u16", [128, 128, 48])) else { return };
    let chain = "run 'median --size 3 | max --size 3 | min --size 3'";
    let plan = |device: &str, options: &str, traits: &[(&str, &str)]| {
        trial.matches_cpu(&format!("{chain} {options}"), device, traits);
        ["host_bytes", "slab_depth"].map(|name| trial.reported(name).as_u64().unwrap())
    };
    // What the device alone fills leaves nothing for the CPU's results between the steps.
    let [budget, alone] = plan("gpu", "", &[]);
    let [bytes, depth] = plan("auto", &format!("--memory {budget}"), &[WRONG_RANK]);
    assert_eq!(trial.reported("devices").as_array().unwrap().len(), 2);
    assert!(bytes <= budget && depth < alone, "{bytes} bytes in slabs of {depth}");
}
