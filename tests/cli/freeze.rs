//! `--freeze` puts numbers in place of a chain's levels and noise.

use crate::support::{Scratch, Volume};

#[test]
fn a_frozen_spec_gives_the_same_voxels_in_one_pass() {
    let scratch = Scratch::new();
    let input = Volume::noise("u16", [17, 16, 6]).split_in_time(2);
    scratch.save("in.nii", &input);
    scratch.save("mask.nii", &Volume::noise("u8", input.extent).map("u8", |value| value % 3.0));
    for words in [
        "threshold --below otsu",
        "run 'gaussian --sigma 1 | threshold --above 20% --below otsu' --mask mask.nii",
        "run 'rescale --from 5%:95% --to 0:1 --repeat 2 | threshold --above mean+0.5sd'",
        "nlmeans --search 3",
    ] {
        scratch.ok(&format!("{words} --force in.nii direct.nii"));
        scratch.ok(&format!("{words} --force --freeze spec.json in.nii"));
        scratch.ok("run --spec spec.json --force --report r.json in.nii frozen.nii");
        // Each time point has its own noise, and a spec has one number for all of them.
        let frozen = scratch.load("frozen.nii");
        assert_ne!(frozen.values, input.values, "{words}");
        assert!(words.starts_with("nlmeans") || frozen == scratch.load("direct.nii"), "{words}");
        let report = scratch.json("r.json");
        assert_eq!(report["passes"].as_array().unwrap().len(), 1, "{words}");
        assert_eq!(report["levels"], serde_json::json!([]), "{words}");
    }
    let direct = scratch.filter("nlmeans --search 3", &Volume::noise("u16", [17, 16, 6]));
    scratch.ok("nlmeans --search 3 --force --freeze spec.json input.nii");
    scratch.ok("run --spec spec.json --force input.nii frozen.nii");
    assert_eq!(scratch.load("frozen.nii"), direct);
}

#[test]
fn several_inputs_are_measured_together() {
    let scratch = Scratch::new();
    let dim = Volume::noise("u16", [9, 7, 3]).map("u16", |value| value % 900.0);
    let bright = Volume::noise("u16", [9, 7, 5]).map("u16", |value| value % 2000.0 + 300.0);
    let both = Volume::new("u16", [9, 7, 8], [&dim.values[..], &bright.values].concat());
    scratch.save("dim.nii", &dim);
    scratch.save("bright.nii", &bright);
    for words in ["threshold --above otsu", "rescale --from 10%:90% --type u8"] {
        let expected = scratch.filter(words, &both);
        scratch.ok(&format!("{words} --force --freeze spec.json dim.nii bright.nii"));
        let frozen = [&dim, &bright].map(|it| scratch.filter("run --spec spec.json", it).values);
        expected.assert_values(&frozen.concat(), words);
        assert_ne!(frozen[0], scratch.filter(words, &dim).values);
    }
    assert_eq!(scratch.load("bright.nii"), bright);
}

#[test]
fn each_channel_keeps_its_own_level() {
    let scratch = Scratch::new();
    let mut input = Volume::noise("u16", [9, 7, 6]).split_in_time(2);
    input.values[..9 * 7 * 3].iter_mut().for_each(|value| *value %= 100.0);
    scratch.save("in.nii", &input);
    scratch.ok("convert --axes czyx in.nii in.tif");
    scratch.ok("threshold --above otsu in.tif direct.raw");
    scratch.ok("threshold --above otsu --freeze spec.json in.tif");
    scratch.ok("run --spec spec.json in.tif frozen.raw");
    scratch.assert_same_bytes("direct.raw", "frozen.raw");
    scratch.ok("run --spec spec.json --channel 1 in.tif second.raw");
    assert_eq!(scratch.read("second.raw"), scratch.read("direct.raw")[9 * 7 * 3..]);

    scratch.save("three.nii", &Volume::noise("u16", [9, 7, 6]).split_in_time(3));
    scratch.ok("convert --axes czyx three.nii three.tif");
    scratch.fails("run --spec spec.json three.tif no.raw", 2, &["channel"]);
}

#[test]
fn the_spec_never_replaces_an_input() {
    let scratch = Scratch::new();
    let input = Volume::noise("u16", [9, 7, 3]);
    let names = ["a.nii", "b.nii", "c.json"];
    names.iter().for_each(|name| scratch.save(name, &input));
    // The first is what `--freeze *.nii` becomes.
    for (words, status, cause) in
        [("a.nii b.nii", 2, ".json"), ("c.json a.nii c.json", 1, "never overwritten")]
    {
        scratch.fails(
            &format!("threshold --above otsu --force --freeze {words}"),
            status,
            &[cause],
        );
    }
    assert!(names.iter().all(|name| scratch.load(name) == input));
}

#[test]
fn levels_that_cross_are_not_frozen() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u16", [9, 7, 3]));
    let words = "threshold --above otsu --below 1% --freeze spec.json in.nii";
    scratch.fails(words, 1, &["--below 1% is", "would be refused"]);
    assert!(!scratch.path("spec.json").exists());
}

#[test]
fn the_progress_covers_every_pass_over_every_input() {
    use std::sync::Mutex;

    use volfilter::{Observer, Runner, internal};

    /// The total that was told first, and the voxels since.
    #[derive(Default)]
    struct Bar(Mutex<(Option<u64>, u64)>);
    impl Observer for Bar {
        fn started(&self, voxels: u64) {
            self.0.lock().unwrap().0.get_or_insert(voxels);
        }
        fn written(&self, voxels: u64) {
            self.0.lock().unwrap().1 += voxels;
        }
    }
    let scratch = Scratch::new();
    let inputs = [("a.nii", 3), ("b.nii", 7)].map(|(name, depth)| {
        scratch.save(name, &Volume::new("f32", [5, 4, depth], (0..20 * depth).map(|it| it as f64)));
        internal::Location::Path(scratch.path(name))
    });
    let filter = "median | threshold --above otsu".parse().unwrap();
    let mut request = internal::Request { filter, ..Default::default() };
    request.options.device = volfilter::Device::Cpu;
    let (runner, bar) = (Runner::new(&request.options).unwrap(), Bar::default());
    drop(internal::freeze(&request, &inputs, &runner, &bar).unwrap());
    // Otsu's level of floats takes two passes.
    assert_eq!(bar.0.into_inner().unwrap(), (Some(2 * 200), 2 * 200));
}

#[test]
fn one_error_names_all_inputs_that_cannot_be_read() {
    let scratch = Scratch::new();
    scratch.save("good.nii", &Volume::noise("u16", [60, 50, 40]));
    scratch.ok("convert good.nii whole.nii.gz");
    let whole = scratch.read("whole.nii.gz");
    scratch.write("cut.nii.gz", &whole[..whole.len() * 3 / 4]);
    scratch.write("bad.nii", "damaged");
    let words = "threshold --above otsu --freeze spec.json bad.nii cut.nii.gz good.nii gone.nii";
    let parts = ["bad.nii: ", "cut.nii.gz: ", "gone.nii: ", "move them away or leave them out"];
    assert!(!scratch.fails(words, 1, &parts).stderr().contains("good.nii"));
    assert!(!scratch.path("spec.json").exists());
}

#[test]
fn vesselness_is_frozen_though_a_channel_is_blank() {
    let scratch = Scratch::new();
    let mut input = Volume::noise("u16", [9, 7, 12]).split_in_time(2);
    input.values[..9 * 7 * 6].fill(0.0);
    scratch.save("in.nii", &input);
    scratch.ok("convert --axes czyx in.nii in.tif");
    scratch.ok("vesselness --sigma 1 in.tif direct.raw");
    scratch.ok("vesselness --sigma 1 --freeze spec.json in.tif");
    scratch.ok("run --spec spec.json in.tif frozen.raw");
    scratch.assert_same_bytes("direct.raw", "frozen.raw");
}
