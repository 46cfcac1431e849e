//! Non-local means and the bilateral filter, against plain sums in f64.

use serde_json::json;

use crate::support::{Scratch, Volume, feed, padded};

on_each_engine!(
    the_defaults_are_the_plain_sums,
    invalid_voxels_are_left_out,
    each_channel_has_its_own_noise,
    data_with_no_noise_is_unchanged,
    no_cut_changes_a_voxel,
);

type Point = [isize; 3];

const NOISE: f64 = 10.0;
const SMALL: &str = "nlmeans --search 5,3,3";

/// Slanted layers of 100 and 160.
fn layers(extent: [usize; 3]) -> Volume {
    layers_of(6, extent)
}

fn layers_of(width: isize, extent: [usize; 3]) -> Volume {
    let level = |[x, y, z]: Point| 100.0 + 60.0 * ((x + y / 2 + z) / width % 2) as f64;
    Volume::new("f32", extent, voxels(extent).map(level))
}

/// With normal noise, rounded to whole numbers.
fn noisy(clean: &Volume, deviation: f64) -> Volume {
    let (mut rng, mut volume) = (fastrand::Rng::with_seed(3), clean.clone());
    for value in &mut volume.values {
        *value += (deviation * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0)).round();
    }
    volume
}

fn voxels([x, y, z]: [usize; 3]) -> impl Iterator<Item = Point> {
    (0..x * y * z).map(move |it| [it % x, it / x % y, it / (x * y)].map(|it| it as isize))
}

fn offsets(widths: [usize; 3]) -> impl Iterator<Item = Point> {
    voxels(widths).map(move |at| [0, 1, 2].map(|axis| at[axis] - widths[axis] as isize / 2))
}

fn plus(a: Point, b: Point) -> Point {
    [0, 1, 2].map(|axis| a[axis] + b[axis])
}

/// Of pairs of a value and its weight, without those that hold a NaN.
fn weighted_mean(terms: impl Iterator<Item = (f64, f64)>) -> f64 {
    let valid = terms.filter(|(value, weight)| !(value * weight).is_nan());
    let (sum, mass) = valid.fold((0.0, 0.0), |a, b| (a.0 + b.0 * b.1, a.1 + b.1));
    sum / mass
}

#[derive(Clone, Copy)]
struct Nlmeans {
    patch: [usize; 3],
    search: [usize; 3],
    strength: f64,
    rician: bool,
}

const PLAIN: Nlmeans =
    Nlmeans { patch: [3; 3], search: [5, 3, 3], strength: 0.6 * NOISE, rician: false };

impl Nlmeans {
    fn of(self, input: &Volume, border: &str) -> Vec<f64> {
        let (value, allowance) = (|at| padded(input, border, at), 2.0 * NOISE * NOISE);
        let term = |own: Point, other: Point| {
            let square = |cell| (value(plus(own, cell)) - value(plus(other, cell))).powi(2);
            let distance = weighted_mean(offsets(self.patch).map(|cell| (square(cell), 1.0)));
            let excess = if distance < allowance { 0.0 } else { distance - allowance };
            (value(other).powi(1 + i32::from(self.rician)), (-excess / self.strength.powi(2)).exp())
        };
        let mean = |at| weighted_mean(offsets(self.search).map(|by| term(at, plus(at, by))));
        let finish =
            |mean: f64| if self.rician { (mean - allowance).max(0.0).sqrt() } else { mean };
        voxels(input.extent).map(mean).map(finish).collect()
    }
}

fn bilateral(input: &Volume, border: &str, sigmas: [f64; 3], truncate: f64) -> Vec<f64> {
    let (value, range) = (|at| padded(input, border, at), 2.0 * NOISE);
    let widths = sigmas.map(|sigma| 2 * (truncate * sigma + 0.5) as usize + 1);
    let term = |own: Point, by: Point| {
        let other = value(plus(own, by));
        let along = |axis: usize| if by[axis] == 0 { 0.0 } else { by[axis] as f64 / sigmas[axis] };
        let distances = [along(0), along(1), along(2), (other - value(own)) / range];
        (other, (-0.5 * distances.iter().map(|it| it * it).sum::<f64>()).exp())
    };
    voxels(input.extent).map(|at| weighted_mean(offsets(widths).map(|by| term(at, by)))).collect()
}

/// Within 1e-4 of the range of the values, which is over 100.
#[track_caller]
fn check(scratch: &Scratch, words: &str, input: &Volume, expected: &[f64]) {
    scratch.filter(words, input).assert_near(expected, 0.01, words);
}

fn the_defaults_are_the_plain_sums(scratch: &Scratch) {
    let input = noisy(&layers([9, 5, 3]), NOISE);
    let expected = Nlmeans { search: [11; 3], ..PLAIN }.of(&input, "reflect");
    check(scratch, "nlmeans --noise 10", &input, &expected);
    let expected = bilateral(&input, "reflect", [2.0; 3], 2.0);
    check(scratch, "bilateral --sigma 2 --range 20", &input, &expected);
}

#[test]
fn every_border_and_shape_of_window() {
    let scratch = &Scratch::new();
    for input in [[13, 6, 4], [13, 6, 1]].map(|extent| noisy(&layers(extent), NOISE)) {
        for border in ["reflect", "mirror", "nearest", "wrap", "constant", "shrink"] {
            let words = format!("{SMALL} --noise 10 --border {border}");
            check(scratch, &words, &input, &PLAIN.of(&input, border));
            let words = format!("bilateral --sigma 1,0.5,0.8 --range 20 --border {border}");
            check(scratch, &words, &input, &bilateral(&input, border, [1.0, 0.5, 0.8], 2.0));
        }
    }
    let input = Volume { spacing: [0.5, 1.0, 4.0], ..noisy(&layers([13, 6, 4]), NOISE) };
    let flat = Nlmeans { patch: [5, 3, 1], search: [7, 9, 1], strength: 15.0, ..PLAIN };
    let words = "nlmeans --patch 5,3,1 --search 7,9,1 --noise 10 --strength 15";
    check(scratch, words, &input, &flat.of(&input, "reflect"));
    let words = "bilateral --sigma 1,1,0mm --range 20 --truncate 3";
    check(scratch, words, &input, &bilateral(&input, "reflect", [2.0, 1.0, 0.0], 3.0));
    let dark = input.map("f32", |value| (value - 100.0).abs());
    let expected = Nlmeans { rician: true, ..PLAIN }.of(&dark, "reflect");
    assert!(expected.contains(&0.0));
    check(scratch, &format!("{SMALL} --noise 10 --rician"), &dark, &expected);
}

fn invalid_voxels_are_left_out(scratch: &Scratch) {
    let mut input = noisy(&layers([13, 6, 4]), NOISE);
    (input.values[1], input.values[14]) = (f64::NAN, f64::NAN);
    let mask = Volume::noise("u16", input.extent).map("u8", |value| value % 4.0);
    scratch.save("mask.nii", &mask);
    let choose = |inside: &[f64], outside: &[f64]| -> Vec<f64> {
        let pick = |it: usize| if mask.values[it] == 0.0 { outside[it] } else { inside[it] };
        (0..inside.len()).map(pick).collect()
    };
    let valid = choose(&input.values, &vec![f64::NAN; input.values.len()]);
    let valid = Volume::new("f32", input.extent, valid);
    for (words, means) in [
        (&*format!("{SMALL} --noise 10"), PLAIN.of(&valid, "reflect")),
        ("bilateral --sigma 1 --range 20", bilateral(&valid, "reflect", [1.0; 3], 2.0)),
    ] {
        check(scratch, &format!("{words} --mask mask.nii"), &input, &choose(&means, &input.values));
    }

    let filled = PLAIN.of(&input, "reflect");
    assert!(filled[1].is_finite());
    check(scratch, &format!("{SMALL} --noise 10"), &input, &filled);
    let spoil =
        |([x, y, z], mean): (Point, f64)| if x <= 4 && y <= 3 && z <= 2 { f64::NAN } else { mean };
    let spoilt = Vec::from_iter(voxels(input.extent).zip(filled).map(spoil));
    check(scratch, &format!("{SMALL} --noise 10 --nan propagate"), &input, &spoilt);
    scratch.fails(&format!("{SMALL} --nan error input.nii refused.nii"), 1, &["NaN"]);
}

#[test]
fn types_scales_chains_and_specs() {
    let scratch = &Scratch::new();
    let input = noisy(&layers([13, 6, 4]), NOISE);
    let (words, once) = (format!("{SMALL} --noise 10"), PLAIN.of(&input, "reflect"));
    let rounded = scratch.filter(&words, &input.map("u8", |it| it));
    assert_eq!(rounded.sample, "u8");
    rounded.assert_near(&once, 0.51, "u8");
    // The noise is in real-world units.
    let scaled = Volume { scale: [-0.25, 300.0], ..input.map("i16", |it| 1200.0 - 4.0 * it) };
    let output = scratch.filter(&words, &scaled);
    assert_eq!((output.sample, output.scale), ("i16", scaled.scale));
    output.assert_near(&once, 0.135, "scaled");

    let with_input = |join: fn(f64, f64) -> f64| {
        Vec::from_iter(input.values.iter().zip(&once).map(|(&value, &mean)| join(value, mean)))
    };
    let whole = input.map("u16", |it| it);
    check(scratch, &format!("{words} --subtract"), &whole, &with_input(|a, b| a - b));
    let quotient = scratch.filter(&format!("{words} --divide"), &whole);
    quotient.assert_near(&with_input(|a, b| a / b), 1e-4, "--divide");
    let first = Volume::new("f32", input.extent, once.clone());
    check(scratch, &format!("{words} --repeat 2"), &input, &PLAIN.of(&first, "reflect"));

    let stages = json!([
        { "filter": "nlmeans", "search": [5, 3, 3], "noise": 10, "rician": false },
        { "filter": "bilateral", "sigma": 1, "range": 20, "subtract": true },
    ]);
    scratch.write("spec.json", json!({ "version": 1, "stages": stages }).to_string());
    let second = bilateral(&first, "reflect", [1.0; 3], 2.0);
    let expected = Vec::from_iter(once.iter().zip(second).map(|(a, b)| a - b));
    check(scratch, "run --spec spec.json", &whole, &expected);
}

/// Runs `words` on in.nii, and gives the noise of each channel from the report.
fn estimates(scratch: &Scratch, words: &str) -> Vec<f64> {
    scratch.ok(&format!("{words} --report r.json -f in.nii out.raw"));
    serde_json::from_value(scratch.json("r.json")["levels"][0]["values"].clone()).unwrap()
}

fn each_channel_has_its_own_noise(scratch: &Scratch) {
    let (extent, deviations) = ([48, 36, 4], [4.0, 0.0, 12.0]);
    let channels = deviations.map(|it| noisy(&layers(extent).map("u16", |_| 100.0), it));
    scratch.save(
        "in.nii",
        &Volume::new("u16", extent, channels.iter().flat_map(|it| it.values.clone())),
    );
    let words = "nlmeans --search 3,3,1 --axes czyx";
    let found = estimates(scratch, words);
    let stats = scratch.ok("stats --json --axes czyx in.nii").json();
    let mut apart = Vec::new();
    for (index, channel) in channels.iter().enumerate() {
        assert!((found[index] - deviations[index]).abs() <= 0.1 * deviations[index], "{found:?}");
        assert_eq!(stats["channels"][index]["noise"].as_f64(), Some(found[index]));
        let given = format!("nlmeans --search 3,3,1 --noise {} --device cpu", found[index]);
        apart.extend(scratch.filter(&given, channel).values);
    }
    let whole = scratch.read("out.raw");
    Volume::from_raw("u16", extent, &whole, usize::MAX).assert_near(&apart, 1.0, "channels");
    let note = format!("noise as {}, 0 and {}, by channel", found[0], found[2]);
    scratch.ok(&format!("{words} -f in.nii out.raw")).says(&[&note, "unchanged"]);
    assert_eq!(estimates(scratch, &format!("{words} --channel 2")), [found[2]]);
    assert!(scratch.read("out.raw") == whole[whole.len() / 3 * 2..]);
}

#[test]
fn a_deep_volume_is_measured_as_stats_does_from_a_few_planes() {
    let scratch = &Scratch::new();
    // The noise grows from plane to plane, so other planes would give another estimate.
    let mut input = Volume::noise("f32", [6, 6, 1500]).split_in_time(3);
    input.values.iter_mut().enumerate().for_each(|(index, it)| *it *= (index / 36) as f64);
    scratch.save("in.nii", &input);
    let stats = scratch.ok("stats --json in.nii").json();
    let found = estimates(scratch, "nlmeans --search 3,1,1 --z-range 7:8");
    assert_eq!(stats["channels"][0]["noise"].as_f64(), Some(found[0]));
}

#[test]
fn the_noise_is_that_of_the_stages_input_inside_the_mask() {
    let scratch = &Scratch::new();
    let flat = layers([48, 48, 4]).map("f32", |_| 100.0);
    let mask = Volume::new("u8", flat.extent, voxels(flat.extent).map(|it| f64::from(it[0] < 21)));
    let mut input = noisy(&flat, NOISE);
    input.values.iter_mut().zip(&mask.values).for_each(|(it, inside)| *it *= 9.0 - 8.0 * inside);
    scratch.save("in.nii", &input);
    scratch.save("mask.nii", &mask);
    let words = "run 'rescale --from 0:2000 --to 0:6000 | nlmeans --search 3,1,1' --mask mask.nii";
    let found = estimates(scratch, words);
    assert!((found[0] / (3.0 * NOISE) - 1.0).abs() < 0.1, "{found:?}");
    assert_eq!(scratch.json("r.json")["levels"][0]["stage"], 2);
    let thin = Volume::new("u8", flat.extent, voxels(flat.extent).map(|it| f64::from(it[0] < 2)));
    scratch.save("mask.nii", &thin);
    scratch.fails(&format!("{words} -f in.nii out.raw"), 1, &["3x3 patch", "--noise"]);
}

fn data_with_no_noise_is_unchanged(scratch: &Scratch) {
    let extent = [24, 12, 3];
    let ramp = Volume::new("f32", extent, voxels(extent).map(|[x, y, z]| (x + 3 * y + z) as f64));
    for input in [layers(extent), ramp, layers(extent).map("f32", |_| 7.5)] {
        scratch.save("in.nii", &input);
        scratch.ok(&format!("{SMALL} --rician -f in.nii out.nii")).says(&["as 0;", "unchanged"]);
        assert_eq!(scratch.load("out.nii"), input);
    }
    let input = noisy(&layers(extent), NOISE);
    assert_eq!(scratch.filter("bilateral --sigma 1 --range 0", &input), input);
}

#[test]
fn no_options_beat_a_median() {
    let scratch = Scratch::new();
    // Thin layers leave few like patches, and their edges raise the estimate.
    for (width, length, most) in [(6, 24, NOISE), (18, 48, NOISE / 3.0)] {
        let clean = layers_of(width, [length, 18, 8]);
        let error = |words: &str| {
            let output = scratch.filter(words, &noisy(&clean, NOISE));
            let pairs = output.values.iter().zip(&clean.values);
            weighted_mean(pairs.map(|(a, b)| ((a - b).powi(2), 1.0))).sqrt()
        };
        let errors = ["nlmeans", "median --size 3", "median --size 5"].map(error);
        assert!(errors[0] < errors[1].min(errors[2]).min(most), "{width}: {errors:?}");
    }
}

fn no_cut_changes_a_voxel(scratch: &Scratch) {
    let mut input = noisy(&layers([17, 11, 9]), NOISE);
    input.values[20] = f64::NAN;
    let chain = "run 'nlmeans --search 3 | bilateral --sigma 0.6 --range 5' --border wrap";
    let whole = scratch.filter(chain, &input);
    assert_eq!(scratch.filter(&format!("{chain} --slab-depth 1 --threads 3"), &input), whole);
    let part = scratch.filter(&format!("{chain} --crop 5:9,7:,4:6"), &input);
    let kept = voxels([4, 4, 2]).map(|at| padded(&whole, "shrink", plus(at, [5, 7, 4])));
    part.assert_values(&Vec::from_iter(kept), "a crop");
    for shard in 0..2 {
        scratch.ok(&format!("{chain} --shard {shard}/2 input.nii merged.nii"));
    }
    scratch.ok("merge merged.nii");
    feed(&mut scratch.command(&format!("{chain} - piped.nii")), &input.to_nifti()).exits(0);
    assert_eq!([scratch.load("merged.nii"), scratch.load("piped.nii")], [whole.clone(), whole]);
}

#[test]
fn bands_and_previews_equal_the_whole_run() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &noisy(&layers([23, 17, 12]), NOISE));
    for words in ["nlmeans --patch 3,1,3 --search 5,3,3", "bilateral --sigma 1,0.5,1 --range 20"] {
        scratch.ok(&format!("{words} --preview alone.png in.nii"));
        scratch.ok(&format!("{words} --preview beside.png -f in.nii out.nii"));
        scratch.assert_same_bytes("alone.png", "beside.png");
    }
    let (words, wide) =
        ("nlmeans --patch 3,3,1 --search 1,3,1", noisy(&layers([300, 400, 1]), NOISE));
    let whole = scratch.filter(words, &wide);
    assert_eq!(scratch.filter(&format!("{words} --memory 1M --report r.json"), &wide), whole);
    let band = &scratch.json("r.json")["band"];
    assert!(band[1].as_u64().unwrap() < 400, "{band}");
}

#[test]
fn wrong_values_are_refused_before_anything_is_written() {
    let scratch = Scratch::new();
    scratch.save("in.nii", &layers([5; 3]));
    for (words, message) in [
        ("nlmeans --strength -1", &["--strength", "0 or more, not -1"][..]),
        ("nlmeans --noise -2", &["--noise", "0 or more"]),
        ("nlmeans --noise inf", &["--noise"]),
        ("nlmeans --patch 4", &["--patch", "odd"]),
        ("nlmeans --search 11,10,1", &["--search", "odd"]),
        ("nlmeans --search 0", &["--search"]),
        ("nlmeans --patch 3,3,17", &["--patch", "limit is 15"]),
        ("nlmeans --search 65", &["--search", "63x63x63"]),
        ("nlmeans --search 257,1,1", &["--search", "255"]),
        ("nlmeans --search 99999999999", &["--search"]),
        ("bilateral --sigma 2", &["--range"]),
        ("bilateral --range 2", &["--sigma"]),
        ("bilateral --sigma 2 --range -3", &["--range", "0 or more"]),
        ("bilateral --sigma 2 --range nan", &["--range"]),
        ("bilateral --sigma 16 --range 3", &["--sigma or --truncate", "63x63x63"]),
    ] {
        scratch.fails(&format!("{words} in.nii out.nii"), 2, message);
    }
    assert_eq!(scratch.names(""), ["in.nii"]);
}
