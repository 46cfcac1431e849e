//! The estimate of the noise, on noise as real scans have it.

use crate::support::{Scratch, Volume};

const EXTENT: [usize; 3] = [96, 96, 12];

fn normal(seed: u64, deviation: f64) -> Volume {
    let mut rng = fastrand::Rng::with_seed(seed);
    let draw = |_| deviation * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0);
    Volume::new("f32", EXTENT, (0..EXTENT.iter().product()).map(draw))
}

fn joined(a: &Volume, b: &Volume, join: impl Fn(f64, f64) -> f64) -> Volume {
    Volume::new("f32", EXTENT, a.values.iter().zip(&b.values).map(|(&a, &b)| join(a, b)))
}

fn root_mean_square(volume: &Volume) -> f64 {
    (volume.values.iter().map(|it| it * it).sum::<f64>() / volume.values.len() as f64).sqrt()
}

/// A cylinder of 200 in the middle of 0.
fn cylinder(radius: f64) -> Volume {
    let distance = |it: usize| ((it % 96) as f64 - 47.5).hypot((it / 96 % 96) as f64 - 47.5);
    Volume::new("f32", EXTENT, (0..96 * 96 * 12).map(|it| 200.0 * f64::from(distance(it) < radius)))
}

#[track_caller]
fn assert_estimate(scratch: &Scratch, input: &Volume, noise: f64, tolerance: f64) {
    scratch.save("in.nii", input);
    let found = scratch.ok("stats --json in.nii").json()["channels"][0]["noise"].as_f64().unwrap();
    assert!((found / noise - 1.0).abs() < tolerance, "{found} is not {noise}");
}

#[test]
fn blurred_noise_is_measured_and_removed() {
    let scratch = &Scratch::new();
    let blobs = scratch.filter("gaussian --sigma 6", &normal(1, 1.0));
    let grains = scratch.filter("mean", &blobs.map("f32", |it| 100.0 * f64::from(it > 0.0)));
    for (sigma, tolerance) in [("0", 0.1), ("0.5", 0.2), ("0.7", 0.2), ("1,0,0", 0.2), ("1", 0.2)] {
        let blurred = scratch.filter(&format!("gaussian --sigma {sigma}"), &normal(2, 1.0));
        let gain = 10.0 / root_mean_square(&blurred);
        assert_estimate(scratch, &joined(&grains, &blurred, |a, b| a + gain * b), 10.0, tolerance);
    }
    scratch.ok("nlmeans in.nii out.nii");
    assert!(root_mean_square(&joined(&scratch.load("out.nii"), &grains, |a, b| a - b)) < 7.0);
}

#[test]
fn air_does_not_pull_the_estimate_down() {
    let scratch = &Scratch::new();
    let magnitude = |clean: &Volume| {
        joined(&joined(clean, &normal(3, 20.0), |a, b| a + b), &normal(4, 20.0), f64::hypot)
    };
    // The thin one has no square inside, so the air itself has to tell.
    for radius in [20.0, 2.0] {
        assert_estimate(scratch, &magnitude(&cylinder(radius)), 20.0, 0.1);
    }
    let head = cylinder(20.0);
    for share in [0.0, 0.2] {
        let suppress = |value: f64, clean: f64| if clean > 0.0 { value } else { share * value };
        assert_estimate(scratch, &joined(&magnitude(&head), &head, suppress), 20.0, 0.1);
    }
}

#[test]
fn quiet_regions_and_coarse_voxels_do_not_hide_the_noise() {
    let (scratch, noise) = (&Scratch::new(), normal(6, 10.0));
    let made = |value: &dyn Fn(usize, f64) -> f64| {
        Volume::new("f32", EXTENT, noise.values.iter().enumerate().map(|(at, &it)| value(at, it)))
    };
    for share in [0.2, 1e-3, 0.0] {
        let quiet =
            |at: usize, it: f64| if at % 96 < 24 { (at % 96) as f64 + share * it } else { it };
        assert_estimate(scratch, &made(&quiet), 10.0, 0.1);
    }
    // A spline leaves faint ripples in blanked air.
    let head = cylinder(20.0).values;
    let rippled = |at: usize, it: f64| if head[at] > 0.0 { 1e3 + it } else { it.powi(5) * 1e-12 };
    assert_estimate(scratch, &made(&rippled), 10.0, 0.1);
    assert_estimate(
        scratch,
        &made(&|at, _| noise.values[at - at % 2 - at / 96 % 2 * 96]),
        10.0,
        0.1,
    );

    let blurred = scratch.filter("gaussian --sigma 1", &noise);
    let gain = 2.0 / root_mean_square(&blurred);
    assert_estimate(scratch, &blurred.map("u8", |it| (100.0 + gain * it).round()), 2.0, 0.2);
}

#[test]
fn a_narrow_sample_is_found_or_the_job_is_refused() {
    let (scratch, noise) = (Scratch::new(), normal(7, 50.0).values);
    let strip = |columns: std::ops::Range<usize>, rows: usize| {
        let is_in = |at: usize| columns.contains(&(at % 2048)) && at / 2048 < rows;
        let value = |at: usize| if is_in(at) { 1e3 + noise[at % 99991] } else { 0.0 };
        Volume::new("f32", [2048, 8, 32], (0..2048 * 256).map(value))
    };
    assert_estimate(&scratch, &strip(72..184, 256), 50.0, 0.1);
    scratch.save("in.nii", &strip(0..9, 8));
    scratch.fails("nlmeans in.nii out.nii", 1, &["cannot estimate", "--noise"]);
}

#[test]
fn each_volume_of_a_series_has_its_own() {
    let scratch = Scratch::new();
    let (deviations, count) = ([32.0, 8.0, 13.0], 96 * 96 * 12);
    let volumes = deviations.map(|it| normal(5, it).values);
    scratch.save("in.nii", &Volume::new("f32", EXTENT, volumes.concat()));
    let report = scratch.ok("nlmeans --search 5,5,1 --report - in.nii out.nii").json();
    let (level, output) = (&report["levels"][0], scratch.load("out.nii").values);
    for (index, deviation) in deviations.into_iter().enumerate() {
        let found = level["volumes"][0][index].as_f64().unwrap();
        assert!((found / deviation - 1.0).abs() < 0.1, "{level}");
        let left = Volume::new("f32", EXTENT, output[index * count..][..count].to_vec());
        assert!(root_mean_square(&left) < 0.4 * deviation, "volume {index}");
    }
    assert_eq!(level["values"][0], level["volumes"][0][2]);
}
