//! The native back end, on every instruction set that this processor has.

use std::{cell::RefCell, collections::BTreeSet};

use super::{
    adaptive,
    cases::{Case, Family, cases, repeated, under_flat_masks},
    compare::{check, compare, subtracting, uncut},
    expressions, fft,
};
use crate::backend::{
    cpu::{CpuBackend, InstructionSet},
    tests::reference,
};
use crate::{
    Border, Filter, Window,
    graph::{
        step::Work,
        tests::{input, program, repeated_gaussian},
    },
    plan::tests::planner,
    stream::tests::memory::{Trial, thread_pool},
};

/// Compares the cases with the reference, and makes sure that they reached `methods`.
fn matches_reference(cases: impl Iterator<Item = Case>, methods: &[&str]) {
    let (pools, isas, seen) = (
        [thread_pool(1), thread_pool(3)],
        InstructionSet::available(),
        RefCell::new(BTreeSet::new()),
    );
    for case in cases {
        for &isa in &isas {
            check(&case, isa.name(), &|trial| {
                let pool = &pools[usize::from(trial.tight)];
                let result =
                    trial.run(&CpuBackend::variants(trial.program, pool, isa).next().unwrap())?;
                seen.borrow_mut().extend(result.1.schedule.methods.clone());
                Ok(result)
            });
        }
    }
    assert!(methods.iter().all(|method| seen.borrow().contains(method)), "only {seen:?} ran");
}

#[test]
fn small_rank_filters() {
    matches_reference(cases(Family::SmallRank, 96), &["bit planes", "sorting network"]);
}

#[test]
fn rank_filters() {
    matches_reference(cases(Family::Rank, 48), &["bit planes"]);
}

#[test]
fn large_rank_filters() {
    matches_reference(cases(Family::LargeRank, 16), &["counting", "sorted sweep"]);
}

#[test]
fn extremes() {
    matches_reference(cases(Family::Extreme, 48), &["three passes", "direct"]);
}

#[test]
fn linear_filters() {
    matches_reference(cases(Family::Linear, 96), &["three passes", "direct"]);
}

#[test]
fn long_passes() {
    matches_reference(cases(Family::Long, 24), &["three passes"]);
}

#[test]
fn wide_boxes_are_folded_in_blocks() {
    let boxes = [
        ([37, 1, 2], [600, 3, 4]),
        ([2, 29, 1], [19, 140, 3]),
        ([1, 2, 45], [21, 5, 90]),
        ([23, 20, 1], [40, 33, 1]),
        ([20, 21, 22], [21, 22, 23]),
    ];
    let cases = (0..15).map(|seed| {
        let (size, extent) = boxes[seed % 5];
        let mut case = Case::new(Family::Extreme, seed as u64, Some(extent));
        let filter = [Filter::mean, Filter::mean, Filter::max][seed / 5](Window::size(size));
        let filter = filter.border([Border::Reflect, Border::Shrink, Border::Wrap][seed % 3]);
        case.program = program(&filter, &[input(case.program.sample(0), extent)], None).unwrap();
        case.inputs.truncate(1);
        case
    });
    matches_reference(cases, &["three passes"]);
}

#[test]
fn balls() {
    matches_reference(cases(Family::Chords, 32).chain(cases(Family::LargeBall, 3)), &["chords"]);
}

/// The masks are mostly one value, so that some tiles meet the second value late. Some cases have a
/// third.
#[test]
fn balls_on_masks() {
    let masks = (0..12).map(|seed| {
        let mut case = Case::new(Family::Extreme, seed, Some([19, 23, 13]));
        let filter = [Filter::min, Filter::max][seed as usize % 2](Window::ball([3.0, 17.0, 11.0]));
        case.program = program(&filter, &[input(case.program.sample(0), case.extent)], None).unwrap();
        case.inputs.truncate(1);
        let (rare, common) = if seed % 2 == 0 { (1, 9) } else { (9, 1) };
        case.inputs[0].fill(common);
        let rng = &mut fastrand::Rng::with_seed(seed);
        for value in [rare, rare, if seed % 3 == 0 { 5 } else { rare }] {
            case.inputs[0][rng.usize(..19 * 23 * 13)] = value;
        }
        assert!(matches!(&case.program.steps[0].work, Work::Extreme { stencil, .. } if stencil.tap_count() > 150));
        case
    });
    matches_reference(masks, &["chords"]);
}

#[test]
fn modes() {
    matches_reference(cases(Family::Mode, 48), &["counting"]);
}

#[test]
fn adaptive_means() {
    let cases = cases(Family::Adaptive, 64).chain(adaptive::large_cases());
    matches_reference(cases, &["patch distances", "voxel differences", "expression"]);
}

#[test]
fn formulas() {
    matches_reference(cases(Family::Formula, 96), &["expression"]);
}

#[test]
fn random_expressions() {
    matches_reference((0..200).map(expressions::case), &["expression"]);
}

#[test]
fn repeated_filters() {
    matches_reference(repeated(), &[]);
}

#[test]
fn the_memory_of_a_long_chain_does_not_grow() {
    let pool = &thread_pool(3);
    let [short, long] = [12, 100].map(|repeats| {
        let program = &repeated_gaussian(repeats, [256; 3]);
        let backend = CpuBackend::variants(program, pool, InstructionSet::best()).next().unwrap();
        planner(program, [256; 3], usize::MAX).cut(&[&backend]).unwrap().host_bytes
    });
    // The input, the output and two buffers of floats.
    assert!(long < 13 << 24 && long < short + short / 20, "{long} and {short} bytes");
}

#[test]
fn windows_under_a_mask_of_one_plane() {
    matches_reference(under_flat_masks(4), &["bit planes", "three passes", "counting"]);
}

#[test]
fn passes_that_are_folded_onto_short_axes_give_the_same_voxels() {
    let mut folded = 0;
    let families = (0..60).flat_map(|seed| [Family::Long, Family::Linear].map(|it| (it, seed)));
    for case in families.map(|(family, seed)| Case::unfitted(family, seed, None)) {
        let fitted = case.program.clone().fitted();
        let ([step], true) = (&case.program.steps[..], fitted != case.program) else { continue };
        let pool = thread_pool(1);
        let backend = CpuBackend::variants(&fitted, &pool, InstructionSet::best()).next().unwrap();
        let Ok((output, outcome)) = Trial { program: &fitted, ..uncut(&case) }.run(&backend) else {
            assert!(step.refuses_nan(), "{case}");
            continue;
        };
        let inputs = step.inputs.iter().map(|&it| (fitted.inputs[it].extent, &case.inputs[it][..]));
        compare(
            step,
            &reference::run(step, &Vec::from_iter(inputs)),
            &output,
            &outcome,
            false,
            &case.to_string(),
        );
        folded += 1;
    }
    assert!(folded > 40, "only {folded} cases were folded");
}

#[test]
fn large_kernels() {
    matches_reference(cases(Family::LargeKernel, 48), &["FFT"]);
}

#[test]
fn several_fft_tiles() {
    matches_reference((0..8).map(fft::case), &["FFT"]);
}

#[test]
fn flaws_stay_out_of_the_fft() {
    let pool = &thread_pool(3);
    for (seed, isa) in (0..4).zip(InstructionSet::available().into_iter().cycle()) {
        fft::flaws_stay_in_their_windows(fft::case(seed), &|trial| {
            trial.run(&CpuBackend::variants(trial.program, pool, isa).next().unwrap())
        });
    }
}

#[test]
fn chains() {
    matches_reference(cases(Family::Chain, 48), &["bit planes", "three passes", "conversion"]);
}

#[test]
fn tophats_and_bins() {
    matches_reference(cases(Family::Graph, 64), &["subtraction"]);
}

#[test]
fn conversions() {
    matches_reference(cases(Family::Conversion, 200), &["conversion"]);
}

#[test]
fn subtractions() {
    matches_reference(cases(Family::Conversion, 100).map(subtracting), &["subtraction"]);
}
