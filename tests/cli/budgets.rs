//! Default budgets keep the limits on a process, and a refusal advises a budget that works well.

use crate::support::{Ran, Scratch, Volume};

fn advice(refusal: Ran) -> String {
    refusal.stderr().split_once("raise --memory to ").unwrap().1.trim().into()
}

/// The whole numbers in a line of a dry run's plan.
fn numbers(plan: &str, label: &str) -> Vec<usize> {
    let line = plan.lines().find_map(|line| line.strip_prefix(label)).unwrap();
    line.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}

#[cfg(target_os = "linux")]
#[test]
fn limits_on_the_process_and_of_slurm_bound_the_budget() {
    let scratch = Scratch::new();
    std::fs::File::create(scratch.path("in.raw")).unwrap().set_len(512 << 20).unwrap();
    scratch.save("small.nii", &Volume::noise("u16", [40, 30, 20]));
    for limit in [
        "",
        "ulimit -v 600000",
        "ulimit -d 600000",
        "export SLURM_MEM_PER_NODE=600",
        "export SLURM_MEM_PER_CPU=200 SLURM_CPUS_PER_TASK=3",
    ] {
        let budget = if limit.is_empty() { "--memory 8G" } else { "" };
        let script = format!(
            "{limit}
             volfilter gaussian --sigma 8 --raw 2048,2048,64:u16 {budget} --dry-run in.raw out.raw
             volfilter gaussian --sigma 1 -f small.nii out.nii"
        );
        let plan = crate::support::run(&mut scratch.shell(&script)).exits(0).stdout();
        let is_bounded = plan.contains("MiB on the host") && numbers(&plan, "memory:")[0] <= 300;
        assert_eq!(is_bounded, !limit.is_empty(), "{limit}: {plan}");
    }
}

#[test]
fn the_advised_budget_computes_few_halos_again() {
    let scratch = Scratch::new();
    std::fs::File::create(scratch.path("in.raw")).unwrap().set_len(64 << 20).unwrap();
    for (filter, halo) in [("gaussian --sigma 4", 32), ("median --size 15", 14)] {
        let words = format!("{filter} --raw 512,1024,64:u16 --dry-run in.raw out.raw");
        let budget = advice(scratch.fails(&format!("{words} --memory 10K"), 2, &["too small"]));
        let plan = scratch.ok(&format!("{words} --memory {budget}")).stdout();
        let [.., width, height, depth] = numbers(&plan, "slabs:")[..] else { panic!("{plan}") };
        assert!(width.min(height) >= 2 * halo && depth >= halo / 4, "{plan}");
    }
}

#[cfg(feature = "zarr")]
#[test]
fn chunks_that_the_budget_cannot_hold_are_refused() {
    let scratch = Scratch::new();
    scratch.write("in.raw", vec![0; 16 << 20]);
    let words = "convert --raw 512,512,64:u8 --chunks 512,512,64 --levels 1 in.raw out.zarr";
    let budget = advice(scratch.fails(&format!("{words} --memory 20M"), 2, &["lower --chunks"]));
    assert_eq!(scratch.names(""), ["in.raw"]);
    scratch.ok(&format!("{words} --memory {budget}"));
}

#[test]
fn a_large_image_goes_in_bands_only_where_no_plane_is_computed_or_decoded_twice() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", [1024, 2048, 1]));
    scratch.ok("convert --compress deflate in.nii packed.tif");
    for (job, slabs) in [
        ("median in.nii", 2),
        ("median packed.tif", 1),
        ("run 'threshold --above 9 | distance | max' in.nii", 1),
    ] {
        let plan = scratch.ok(&format!("{job} out.nii --device cpu --dry-run")).stdout();
        assert!(plan.contains(&format!("slabs:   {slabs} of")), "{plan}");
    }
}
