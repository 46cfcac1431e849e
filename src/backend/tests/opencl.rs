//! The OpenCL back end, with the input in buffers and in images, and under small made-up limits.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    io::Write,
    sync::{Arc, OnceLock},
};

use super::{
    adaptive,
    cases::{Case, Family, cases, repeated, under_flat_masks},
    compare::{check, subtracting, uncut},
    expressions, fft,
};
use crate::{
    Border, Even, Filter, NanRule, Window,
    backend::{
        engine::Backend,
        opencl::{DeviceInfo, InputMemory, OpenClBackend, OpenClMethod, OpenDevice},
    },
    graph::tests::repeated_gaussian,
    plan::{BlockBounds, Demands, tests::planner},
    stream::tests::memory::Trial,
    stream::{record::Activity, tests::named_devices},
    volume::{
        Extent,
        SampleType::{F32, F64, U8, U16},
        X, Y, Z, extent_of,
    },
};

const SMALL_IMAGE: Extent = [96, 48, 48];

/// Three forms of the device: as it is; with small groups, local memory and images; and as small
/// but without images, for the windows that small images cannot hold.
fn devices() -> Option<&'static [Arc<OpenDevice>; 3]> {
    static DEVICES: OnceLock<Option<[Arc<OpenDevice>; 3]>> = OnceLock::new();
    let open = || {
        if std::env::var_os("VOLFILTER_TEST_OPTIMISE").is_none() {
            // PoCL's optimiser would take three quarters of the tests' time.
            // SAFETY: Rust's readers of the environment take a lock, and PoCL is not loaded yet.
            unsafe {
                std::env::set_var("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable");
                std::env::set_var("POCL_WORK_GROUP_SPECIALIZATION", "0");
            }
        }
        let choice =
            std::env::var("VOLFILTER_TEST_DEVICE").unwrap_or("opencl".into()).parse().unwrap();
        let real: DeviceInfo = named_devices(&choice).ok()?.pop()?;
        let mut small = real.clone();
        (small.max_group_size, small.local_memory) = (64, 16 << 10);
        let mut imageless = small.clone();
        (small.max_image, imageless.max_image) = (real.max_image.map(|_| SMALL_IMAGE), None);
        Some([real, small, imageless].map(|info| OpenDevice::open(info).unwrap()))
    };
    let devices = DEVICES.get_or_init(open).as_ref();
    if devices.is_none() {
        assert_ne!(
            std::env::var("VOLFILTER_REQUIRE_OPENCL").as_deref(),
            Ok("1"),
            "there is no OpenCL device"
        );
        // Not `eprintln`, which the test harness would swallow.
        writeln!(
            std::io::stderr(),
            "\n*** SKIPPED: there is no OpenCL device, so its kernels were NOT tested ***"
        )
        .unwrap();
    }
    devices
}

#[test]
fn a_device_keeps_pinned_memory_within_its_limit() {
    let Some([real, ..]) = devices() else { return };
    let (device, program) =
        (OpenDevice::open(real.info.clone()).unwrap(), repeated_gaussian(1, [8; 3]));
    let backend = OpenClBackend::new(device.clone(), &program, 1 << 20, InputMemory::Buffer);
    let backend = backend.unwrap().with_staging(0, 2500);
    let mut first = [1, 2, 3].map(|_| backend.staging(1000).unwrap());
    first.iter_mut().for_each(|memory| memory.fill(7));
    drop(first);
    assert_eq!(device.kept_bytes(), 2000);
    let again = backend.staging(900).unwrap();
    assert_eq!((&again[..], device.kept_bytes()), (&[7; 900][..], 1000));
    let larger = backend.staging(1100).unwrap();
    assert_eq!((larger.len(), device.kept_bytes()), (1100, 0));
}

/// Compares the cases with the reference. It also makes sure that they reached `methods`, and that
/// planes were cut.
fn matches_reference(cases: impl Iterator<Item = Case>, methods: &[&str]) {
    let Some([real, small, imageless]) = devices() else { return };
    let seen = RefCell::new(BTreeSet::new());
    for case in cases {
        let window = BlockBounds::new(&case.program, [1; 3]).largest_held();
        let fits = [X, Y, Z].into_iter().all(|axis| window[axis] <= SMALL_IMAGE[axis]);
        let small = if fits { small } else { imageless };
        let device = if case.seed % 4 == 3 { small } else { real };
        let input = if case.seed % 3 == 1 { InputMemory::Image } else { InputMemory::Buffer };
        let label = format!(
            "{} with groups of {}, {input:?}",
            device.info.label(),
            device.info.max_group_size
        );
        check(&case, &label, &|trial| {
            let program = trial.program;
            let backend = |memory| OpenClBackend::new(Arc::clone(device), program, memory, input);
            let mut memory = usize::MAX;
            if trial.tight {
                let [width, height] = [(X, 3), (Y, 2)].map(|(axis, parts)| {
                    let tile = program.steps.iter().filter_map(|step| step.tile(axis)).max();
                    let length = trial.region[axis].len();
                    length.div_ceil(parts).max(tile.unwrap_or(0)).min(length)
                });
                let part = BlockBounds::new(program, [width, height, 3]);
                memory = backend(memory)?.device_needs(&part).unwrap().1.iter().sum();
            }
            let result = trial.run(&backend(memory)?)?;
            let schedule = &result.1.schedule;
            assert!(schedule.device_bytes <= memory);
            seen.borrow_mut().extend(schedule.methods.clone());
            seen.borrow_mut().extend(
                (trial.tight && schedule.block[..Z] != extent_of(&trial.region)[..Z])
                    .then_some("cut planes"),
            );
            Ok(result)
        });
    }
    assert!(
        methods.iter().chain(&["cut planes"]).all(|method| seen.borrow().contains(method)),
        "only {seen:?} ran"
    );
}

#[test]
fn small_rank_filters() {
    matches_reference(cases(Family::SmallRank, 12), &["sorting network"]);
}

#[test]
fn rank_filters() {
    matches_reference(cases(Family::Rank, 10), &["bit planes"]);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_large_rank_filters() {
    matches_reference(cases(Family::LargeRank, 6), &["sorted sweep", "box sweep"]);
}

fn ramp([x, y, z]: Extent, noise: f64) -> f64 {
    (x + 2 * y + 3 * z) as f64 * 90.0 + 2000.0 * noise
}

#[test]
fn sweeps_cross_tiles_and_bricks() {
    let cases = [
        Case::of_values(0, Filter::median(Window::size([35, 12, 11])), U16, [131, 19, 2], ramp),
        Case::of_values(3, Filter::median(Window::ball([17.0, 7.0, 6.0])), U16, [37, 3, 37], ramp),
    ];
    matches_reference(cases.into_iter(), &["box sweep", "sorted sweep"]);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_sweeps_of_awkward_data() {
    let (ball, deep) = (|| Window::ball([10.0; 3]), || Window::size([33, 30, 29]));
    let holes = |at: Extent, noise| if at[X] > 25 || noise < 0.1 { f64::NAN } else { noise - 0.5 };
    let lone = |at, noise: f64| if at == [40, 1, 1] { f64::NAN } else { noise.powi(90) };
    // More distinct rows than a byte can number, in a table too large for local memory.
    let mut rng = fastrand::Rng::with_seed(1);
    let scattered = ndarray::Array3::from_shape_simple_fn((2, 150, 255), || rng.u8(..8) == 0);
    let cases = [
        // Long lists, of constant data and of ties.
        Case::of_values(0, Filter::median(deep()), U8, [35, 5, 3], |_, _| 7.0),
        Case::of_values(2, Filter::median(ball()), U8, [35, 19, 2], |_, noise| 3.0 * noise),
        // Windows with few valid voxels or none, and windows with one NaN.
        Case::of_values(3, Filter::median(deep()).even(Even::Mean), F32, [47, 3, 2], holes),
        Case::of_values(
            4,
            Filter::median(ball()).nan(NanRule::Propagate).border(Border::Shrink),
            F64,
            [67, 5, 3],
            lone,
        ),
        // For so low a rank, the trial often ends past an answer.
        Case::of_values(6, Filter::rank(ball(), 1), U16, [67, 19, 2], |_, noise| 6e4 * noise),
        Case::of_values(
            7,
            Filter::median(Window::footprint(scattered.view())),
            U8,
            [35, 3, 2],
            |_, noise| 255.0 * noise,
        ),
        Case::of_values(
            8,
            Filter::percentile(Window::size([41, 70, 1]), 99.0),
            U16,
            [3, 277, 2],
            ramp,
        ),
    ];
    matches_reference(cases.into_iter(), &["box sweep", "sorted sweep"]);
}

#[test]
fn extremes() {
    matches_reference(cases(Family::Extreme, 6), &["three passes", "direct"]);
}

#[test]
fn linear_filters() {
    matches_reference(cases(Family::Linear, 10), &["three passes", "direct"]);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_long_passes() {
    matches_reference(cases(Family::Long, 5), &["three passes"]);
}

#[test]
fn balls() {
    matches_reference(cases(Family::Chords, 5), &["chords"]);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_large_balls() {
    matches_reference(cases(Family::LargeBall, 2), &["chords"]);
}

#[test]
fn modes() {
    matches_reference(cases(Family::Mode, 6), &["counting"]);
}

#[test]
fn adaptive_means() {
    matches_reference(cases(Family::Adaptive, 8), &["patch distances", "voxel differences"]);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_large_adaptive_means() {
    matches_reference(adaptive::large_cases(), &["patch distances", "voxel differences"]);
}

#[test]
fn formulas() {
    matches_reference(cases(Family::Formula, 8), &["expression"]);
}

#[test]
fn random_expressions() {
    matches_reference((0..8).map(expressions::case), &["expression"]);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_random_expressions() {
    matches_reference((8..48).map(expressions::case), &["expression"]);
}

#[test]
fn repeated_filters() {
    matches_reference(repeated(), &[]);
}

#[test]
fn windows_under_a_mask_of_one_plane() {
    matches_reference(under_flat_masks(1), &[]);
}

#[test]
fn a_long_chain_is_one_block_whose_buffers_do_not_grow() {
    let Some([device, ..]) = devices() else { return };
    let [short, long] = [12, 60].map(|repeats| {
        let program = &repeated_gaussian(repeats, [256; 3]);
        let backend =
            OpenClBackend::new(Arc::clone(device), program, usize::MAX, InputMemory::Buffer);
        let cut = planner(program, [256; 3], usize::MAX).cut(&[&backend.unwrap()]).unwrap();
        assert_eq!([cut.slab.block, cut.blocks[0].block], [[256; 3]; 2]);
        cut.device_bytes
    });
    assert!(long < short + short / 100, "{long} and {short} bytes");
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_large_kernels() {
    let cases = cases(Family::LargeKernel, 2).chain([1, 4].map(fft::case));
    matches_reference(cases, &["FFT"]);
}

#[test]
fn several_fft_tiles() {
    matches_reference([fft::case(0)].into_iter(), &["FFT"]);
}

fn flaws_stay_out_of_the_fft_in(seeds: std::ops::Range<u64>) {
    let Some([device, ..]) = devices() else { return };
    for seed in seeds {
        fft::flaws_stay_in_their_windows(fft::case(seed), &|trial| {
            let (device, input) = (Arc::clone(device), InputMemory::Buffer);
            trial.run(&OpenClBackend::new(device, trial.program, usize::MAX, input)?)
        });
    }
}

#[test]
fn flaws_stay_out_of_the_fft() {
    flaws_stay_out_of_the_fft_in(0..1);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_flaws_stay_out_of_the_fft() {
    flaws_stay_out_of_the_fft_in(2..3);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_chains() {
    matches_reference(cases(Family::Chain, 4), &[]);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_tophats_and_bins() {
    matches_reference(cases(Family::Graph, 6), &["subtraction"]);
}

#[test]
fn conversions() {
    matches_reference(cases(Family::Conversion, 16), &["conversion"]);
}

#[test]
#[ignore = "exhaustive; .ci/run does it"]
fn exhaustive_subtractions() {
    matches_reference(cases(Family::Conversion, 16).map(subtracting), &["subtraction"]);
}

/// The volumes are small enough for an interpreter that looks for races and stray accesses.
#[test]
#[ignore = "for Oclgrind; the other tests cover the same on a real runtime"]
fn every_kernel_on_small_volumes() {
    use Family::*;
    devices().inspect(|[device, ..]| println!("on {}", device.info.name));
    let families = [
        (SmallRank, 6),
        (Rank, 6),
        (Extreme, 3),
        (Linear, 8),
        (Long, 3),
        (Chords, 3),
        (Mode, 2),
        (Formula, 3),
        (Conversion, 3),
    ];
    let cases = families.into_iter().flat_map(|(family, count)| {
        (0..count).map(move |seed| Case::new(family, seed, Some([5, 3, 2])))
    });
    let cases =
        cases.chain((0..2).map(|seed| subtracting(Case::new(Conversion, seed, Some([5, 3, 2])))));
    let with_nans = |_, noise| if noise < 0.2 { f64::NAN } else { noise };
    let small_nlmeans = || Filter::nlmeans().search([1, 3, 3]).noise(0.3);
    let cases = cases.chain([
        fft::tiny_case(),
        Case::of_values(3, small_nlmeans(), F32, [3, 2, 2], with_nans),
        Case::of_values(7, small_nlmeans().rician(), U8, [3, 2, 2], |_, noise| 3.0 * noise),
        Case::of_values(3, Filter::bilateral([0.5, 0.5, 0.0], 0.3), F32, [3, 2, 2], with_nans),
        Case::of_values(3, Filter::median(Window::size([15, 14, 13])), F32, [3, 1, 1], with_nans),
        Case::of_values(7, Filter::median(Window::ball([9.0; 3])), U8, [3, 1, 1], |_, noise| {
            255.0 * noise
        }),
    ]);
    matches_reference(
        cases,
        &[
            "sorting network",
            "bit planes",
            "sorted sweep",
            "box sweep",
            "three passes",
            "chords",
            "direct",
            "FFT",
            "patch distances",
            "voxel differences",
            "conversion",
        ],
    );
}

/// Writes the kernels of the cases above, as a common GPU would get them, for other compilers.
#[test]
#[ignore = "for .ci/runtimes, which names a folder in VOLFILTER_TEST_SOURCES"]
fn write_sources() {
    use Family::*;
    let folder = std::path::PathBuf::from(std::env::var_os("VOLFILTER_TEST_SOURCES").unwrap());
    let mut gpu = devices().unwrap()[0].info.clone();
    (gpu.max_group_size, gpu.local_memory, gpu.platform) = (256, 64 << 10, String::new());
    let mut kernels = BTreeSet::new();
    for family in [
        SmallRank,
        Rank,
        LargeRank,
        Extreme,
        Linear,
        Long,
        Chords,
        Mode,
        Formula,
        Adaptive,
        LargeKernel,
        Conversion,
    ] {
        for case in cases(family, if family == Long { 30 } else { 6 }) {
            for (index, step) in case.program.steps.iter().enumerate() {
                let reads_image = case.seed % 3 == 1 && step.input.bytes() < 8;
                let method = OpenClMethod::choose(step, &gpu, reads_image).unwrap();
                kernels.extend(method.launches.iter().map(|launch| launch.kernel));
                for (number, source) in method.sources().enumerate() {
                    let name = format!("{family:?}-{}-{index}-{number}.cl", case.seed);
                    std::fs::write(folder.join(name), source).unwrap();
                }
            }
        }
    }
    for file in std::fs::read_dir("kernels").unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for before in text.split_inclusive("(STEP_PARAMETERS)") {
            let name = before
                .strip_suffix("(STEP_PARAMETERS)")
                .and_then(|it| it.split_whitespace().last());
            assert!(name.is_none_or(|name| kernels.contains(name)), "no case has {name:?}");
        }
    }
}

#[test]
fn the_next_upload_goes_ahead_of_each_download() {
    let Some([device, ..]) = devices() else { return };
    let case = Case::new(Family::SmallRank, 1, Some([31, 17, 13]));
    let backend =
        OpenClBackend::new(Arc::clone(device), &case.program, usize::MAX, InputMemory::Buffer)
            .unwrap();
    let (_, outcome) = Trial { slab_depth: Some(2), ..uncut(&case) }.run(&backend).unwrap();
    let span = |activity, slab| {
        outcome.spans.iter().find(|span| (span.activity, span.slab) == (activity, slab)).unwrap()
    };
    for slab in 0..6 {
        let (kernel, download) = (span(Activity::Kernel, slab), span(Activity::Download, slab));
        assert!(span(Activity::Upload, slab).end <= kernel.start && kernel.end <= download.start);
        assert!(span(Activity::Upload, slab + 1).start < download.start);
        assert_ne!(kernel.queue, download.queue);
    }
}
