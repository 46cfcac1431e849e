//! Levels, `stats`, and the filters that take levels. `tests/peers/against_scipy.py` has more.

use serde_json::json;

use crate::support::{Scratch, Volume, feed, run};

on_each_engine!(each_channel_has_its_own_level, invalid_voxels_are_not_measured);

const EXTENT: [usize; 3] = [13, 7, 6];
const VOXELS: usize = 13 * 7 * 6;

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

/// Two time points of three channels, of which each is brighter than the one before.
fn hyperstack(scratch: &Scratch, axes: &str) -> (Vec<f64>, impl Fn(usize) -> usize + use<>) {
    let is_time_first = axes == "tc";
    let channel =
        move |index: usize| if is_time_first { index / VOXELS % 3 } else { index / VOXELS / 2 };
    let mut input = Volume::noise("u16", [13, 7, 36]);
    input.values.iter_mut().enumerate().for_each(|(index, it)| *it += 9e3 * channel(index) as f64);
    // NIfTI's fourth and fifth axes, which --axes then names.
    let mut file = input.clone().split_in_time(6).to_nifti();
    let sizes: [i16; 2] = if is_time_first { [3, 2] } else { [2, 3] };
    file[40..42].copy_from_slice(&5i16.to_le_bytes());
    file[48..52].copy_from_slice(sizes.map(i16::to_le_bytes).as_flattened());
    scratch.write("in.nii", file);
    (input.values, channel)
}

fn each_channel_has_its_own_level(scratch: &Scratch) {
    for axes in ["tc", "ct"] {
        let (values, channel) = hyperstack(scratch, axes);
        let of = |wanted| {
            sorted((0..values.len()).filter(|&it| channel(it) == wanted).map(|it| values[it]))
        };
        let levels = [0, 1, 2].map(|wanted| of(wanted)[2 * VOXELS * 3 / 10]);
        let words =
            format!("threshold --above 30% --axes {axes}zyx -f --report r.json in.nii out.raw");
        let [a, b, c] = levels;
        scratch.ok(&words).says(&[&format!("--above 30% is {a}, {b} and {c}, by channel")]);
        let passes =
            values.iter().enumerate().map(|(index, it)| u8::from(*it > levels[channel(index)]));
        assert_eq!(scratch.read("out.raw"), Vec::from_iter(passes), "{axes}");
        let told = json!([{ "stage": 1, "filter": "threshold", "option": "above", "level": "30%", "values": levels }]);
        assert_eq!(scratch.json("r.json")["levels"], told);
        // A chosen time point has the levels of all of them.
        let (whole, volume) =
            (
                scratch.read("out.raw"),
                |channel: usize| if axes == "tc" { 3 + channel } else { 2 * channel + 1 },
            );
        scratch.ok(&format!("{words} --channel 2,0 --time 1:"));
        assert_eq!(
            scratch.read("out.raw"),
            [2, 0].map(|it| &whole[volume(it) * VOXELS..][..VOXELS]).concat()
        );
    }
}

fn invalid_voxels_are_not_measured(scratch: &Scratch) {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let input = Volume::new("f32", [7, 1, 1], [nan, -inf, 2.0, 4.0, 6.0, inf, 10.0]);
    scratch.save("mask.nii", &Volume::new("u8", [7, 1, 1], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0]));
    for (words, expected) in [
        ("rescale", [nan, 0.0, 0.0, 0.25, 0.5, 1.0, 1.0]),
        ("rescale --from max:min --mask mask.nii", [nan, 1.0, 1.0, 0.5, 0.0, 0.0, 0.0]),
        ("rescale --from 4:4 --to 7:9", [nan, 7.0, 7.0, 7.0, 7.0, 7.0, 7.0]),
        ("threshold --above min --mask mask.nii", [0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0]),
        ("threshold --below max", [0.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0]),
        ("peaks --size 2,1,1 --above 2 --mask mask.nii", [0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0]),
    ] {
        scratch.filter(words, &input).assert_values(&expected, words);
    }
    scratch.fails("threshold --above 1 --nan error input.nii no.nii", 1, &["NaN"]);
    scratch.save("empty.nii", &input.map("f32", |_| nan));
    scratch.ok("threshold --above otsu empty.nii none.nii").says(&["no finite voxel"]);
    scratch.load("none.nii").assert_values(&[0.0; 7], "no level");
}

#[cfg(unix)]
#[test]
fn crops_shards_and_pipes_find_the_numbers_of_the_whole_run() {
    let scratch = Scratch::new();
    let input = Volume::noise("f32", EXTENT);
    let chain = "run 'gaussian --sigma 1 | rescale --from 5%:otsu --to 0:255 | mean | threshold --above 40%'";
    let whole = scratch.filter(chain, &input);
    assert_eq!(whole.values.iter().sum::<f64>(), (VOXELS - VOXELS * 2 / 5 - 1) as f64);
    let part = scratch.filter(&format!("{chain} --z-range 4:6"), &input);
    part.assert_values(&whole.values[91 * 4..], "a crop");
    let script = format!(
        "for shard in 0 1 2; do volfilter {chain} --shard $shard/3 input.nii merged.nii; done
         volfilter merge merged.nii
         gzip < input.nii | volfilter {chain} --slab-depth 1 - piped.nii"
    );
    run(&mut scratch.shell(&script)).exits(0);
    assert_eq!([scratch.load("merged.nii"), scratch.load("piped.nii")], [whole.clone(), whole]);
}

#[test]
fn few_distinct_values_have_sensible_levels() {
    let scratch = Scratch::new();
    for sample in ["u8", "i32", "f32", "f64"] {
        for level in ["li", "triangle", "otsu-low", "otsu-high", "mean", "mean-0.1sd"] {
            let words = format!("threshold --above {level}");
            let two = Volume::new(sample, [5, 1, 1], [3.0, 3.0, 90.0, 3.0, 90.0]);
            scratch.filter(&words, &two).assert_values(&[0.0, 0.0, 1.0, 0.0, 1.0], &words);
            scratch.filter(&words, &two.map(sample, |_| 7.0)).assert_values(&[0.0; 5], &words);
        }
    }
}

#[test]
fn levels_are_real_world_values_and_the_scale_goes() {
    let scratch = Scratch::new();
    let mut input = Volume::new("u8", [4, 1, 1], [0.0, 10.0, 20.0, 40.0]);
    input.scale = [-2.0, 100.0];
    for (words, expected) in
        [("threshold --above 60", [1.0, 1.0, 0.0, 0.0]), ("rescale --to 0:4", [4.0, 3.0, 2.0, 0.0])]
    {
        let output = scratch.filter(words, &input);
        assert_eq!(
            (output.sample, output.scale, &output.values[..]),
            ("u8", [1.0, 0.0], &expected[..])
        );
    }
    let found = scratch.ok("stats --json input.nii").json();
    assert_eq!([&found["channels"][0]["min"], &found["channels"][0]["mean"]], [20, 65]);
}

#[test]
fn stats_finds_the_noise_of_a_smooth_volume_in_padding() {
    let scratch = Scratch::new();
    let mut rng = fastrand::Rng::with_seed(1);
    for (sample, sigma) in [("u8", 1.5), ("u16", 40.0), ("f32", 0.02)] {
        let voxel = |index: usize| {
            let (x, y) = ((index % 90) as f64, (index / 90 % 80) as f64);
            let normal = (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
            let value = sigma * (60.0 + 40.0 * (x / 9.0).sin() * (y / 7.0).cos() + normal);
            if (x - 45.0).hypot(y - 40.0) > 28.0 {
                0.0
            } else if sample == "f32" {
                value
            } else {
                value.round()
            }
        };
        let input = Volume::new(sample, [90, 80, 10], (0..72000).map(voxel));
        let ran = feed(&mut scratch.command("stats --json --histogram h.png -"), &input.to_nifti())
            .exits(0);
        let noise = ran.json()["channels"][0]["noise"].as_f64().unwrap();
        assert!((noise / sigma - 1.0).abs() < 0.1, "{noise} for {sigma}");
        assert!(scratch.read("h.png").starts_with(b"\x89PNG"));
    }
}

#[test]
fn stats_takes_channels_and_a_crop() {
    let scratch = Scratch::new();
    let (values, channel) = hyperstack(&scratch, "ct");
    let found = scratch.ok("stats --json --crop :,:,2:3 in.nii").json();
    let inside = (0..values.len()).filter(|&it| channel(it) == 2 && it / 91 % 6 == 2);
    let inside = sorted(inside.map(|it| values[it]));
    let last = &found["channels"][2];
    assert_eq!(
        (&last["count"], last["percentiles"]["50"].as_f64()),
        (&json!(182), Some(inside[91]))
    );
    let chosen = scratch.ok("stats --json --channel 2 --time :1 in.nii").json();
    assert_eq!([&chosen["channels"][0]["channel"], &chosen["channels"][0]["count"]], [2, VOXELS]);
    assert!(scratch.ok("stats in.nii").stdout().contains("99.9%:"));
}

#[test]
fn a_preview_with_no_output_equals_that_of_the_run() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u16", [23, 17, 12]));
    scratch.save("mask.nii", &Volume::noise("u8", [23, 17, 12]).map("u8", |it| it % 5.0));
    for words in [
        "median --size 5,2,3 --mask mask.nii",
        "run 'median | mode --size 1,4,2 | open --shape ball --radius 4,2,3 | convolve --kernel [[1,2,0],[3,0,5]] | bin --factor 1,2,2 --by max'",
        "run 'gaussian --sigma 1 | bin --factor 2 | threshold --above otsu' --preview-at 5,9,3 --crop 2:20,:,2:",
    ] {
        scratch.ok(&format!("{words} --preview alone.png in.nii"));
        scratch.ok(&format!("{words} --preview beside.png -f in.nii out.nii"));
        scratch.assert_same_bytes("alone.png", "beside.png");
    }
    scratch.ok("median --preview alone.png in.nii");
    scratch.ok("median --preview beside.png --preview-at 1,2,3 in.nii");
    assert!(scratch.read("alone.png") != scratch.read("beside.png"));
}

#[test]
fn notes_give_numbers_to_paste_and_name_likely_mistakes() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::new("u16", [4, 1, 1], [3.0, 3.0, 90.0, 494.0]));
    for (words, note) in [
        ("rescale --from 1%:max", "--from 1%:max is 3:494"),
        ("rescale --from 0:otsu", "--from 0:otsu is 0:90"),
        ("threshold --below otsu", "is 90; it takes that value too, as --below 91 would"),
        ("laplace --sigma 1,0.5,1", "0.5 voxels along y is too narrow"),
        ("gaussian --sigma 0.5 --order 0,0,1", "along z is too narrow"),
    ] {
        scratch.ok(&format!("{words} -f in.nii out.nii")).says(&[note]);
    }
}

#[test]
fn wrong_values_are_refused_before_anything_is_written() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &Volume::noise("u8", EXTENT));
    for (words, message) in [
        ("min --subtract", &["--subtract", "belongs to median"][..]),
        ("run 'tophat --divide'", &["--divide", "belongs to median"]),
        ("mean --subtract --divide", &["--subtract and --divide"]),
        ("gaussian --sigma 1 --order 1 --subtract", &["--subtract", "--order"]),
        ("gaussian --sigma 1 --order 3", &["--order takes 0, 1 or 2"]),
        ("gaussian --sigma 1,1,0 --order 1", &["--order needs a sigma"]),
        ("gradient --sigma 0", &["--sigma must be above 0"]),
        ("gradient --sigma 1 --mask in.nii", &["cannot renormalise", "--mask"]),
        ("median --repeat 0", &["--repeat takes 1 to 100"]),
        ("threshold", &["--above LEVEL"]),
        ("threshold --above 101%", &["--above", "0% to 100%"]),
        ("threshold --above mean2sd", &["--above", "mean+2sd", "otsu-low"]),
        ("threshold --above 5 --below 5", &["--above must be less than --below"]),
        ("threshold --above 5 --value 256", &["--value 256", "--type"]),
        ("rescale --from 5", &["--from", "A:B"]),
        ("rescale --to min:max", &["--to takes two numbers"]),
        ("unsharp --sigma 1 --amount nan", &["--amount"]),
        ("median --preview p.png --preview-at 13,0,0", &["--preview-at", "0:13,0:7,0:6"]),
        ("median --crop :14,:,:", &["--crop", "0:13"]),
        ("bin --factor 1,8,1", &["--factor"]),
        ("bin --factor 2 --repeat 64", &["--factor"]),
    ] {
        scratch.fails(&format!("{words} in.nii out.nii"), 2, message);
    }
    scratch.fails("stats --histogram h.jpg in.nii", 2, &["--histogram", ".png"]);
    assert_eq!(scratch.names(""), ["in.nii"]);
    scratch.write("scan.png", scratch.read("in.nii"));
    for words in ["stats --histogram", "median --preview"] {
        scratch.fails(&format!("{words} scan.png -f scan.png"), 1, &["never overwritten"]);
    }
    scratch.assert_same_bytes("scan.png", "in.nii");
}
