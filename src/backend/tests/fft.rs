//! Convolutions that span several of the FFT's tiles, over data that the FFT alone would spoil.

use fastrand::Rng;
use ndarray::Array3;

use super::{
    cases::{Case, Family},
    compare::{Run, uncut},
};
use crate::{
    BinBy, Border, Filter, Window,
    backend::tests::reference,
    graph::{
        step::{Stencil, Work},
        tests::{input, program},
        tiling::Tiling,
    },
    volume::{Extent, Number, SampleType, X, Y, Z, voxel_count},
};

/// Each flaw gives a value to some voxels, from their position and a random number.
const FLAWS: [fn(Extent, f64) -> Option<f64>; 8] = [
    |_, _| None,
    |_, luck| (luck < 0.1).then_some(f64::NAN),
    |_, luck| [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].get((luck * 4e3) as usize).copied(),
    |_, luck| [1e7, -1e12, 1e25, -1e30].get((luck * 3e3) as usize).copied(),
    |[x, y, _], _| (x + y == 0).then_some(1e9),
    |[x, y, _], luck| (x < 9).then_some(-MARKER).or((y > 40 && luck < 1e-3).then_some(1e22)),
    |[x, y, z], _| (z == 0 && x + y < 9).then_some(MARKER).or((x + y == 70).then_some(f64::NAN)),
    // Two markers, in planes that share windows.
    |[x, y, z], _| [(y < 3).then_some(MARKER), (y > 40 && x < 9).then_some(1e21)][z % 2],
];
const MARKER: f64 = (1u128 << 110) as f64;

/// A deep and a flat kernel in turn, and now and then in a chain that wraps or bins.
pub fn case(seed: u64) -> Case {
    use {Border::*, SampleType::*};
    let rng = &mut Rng::with_seed(seed);
    let (size, lengths, extent) = match seed % 4 {
        1 => ([35, 4, 1], [80, 24], [49, 67, 2]),
        3 => ([3, 2, 10], [16, 16], [17, 43, 3]),
        _ => ([5, 3, 27], [32, 24], [29, 47, 3]),
    };
    let zero_share = [0.2, 0.0, 0.0][seed as usize % 3];
    let weight = |_| if rng.f64() < zero_share { 0.0 } else { (rng.f64() - 0.3) / 256.0 };
    let kernel = Array3::from_shape_fn((size[Z], size[Y], size[X]), weight);
    let border = [Reflect, Nearest, Constant, Wrap, Mirror][seed as usize % 5];
    let filter = Filter::convolve(kernel.view()).border(border);
    let filter = match seed % 8 {
        4 => filter.then(Filter::max(Window::size([3, 5, 1])).border(Wrap)),
        6 => filter.then(Filter::bin([2, 3, 1], BinBy::Mean)),
        _ if border == Constant => filter.fill(1.0),
        _ => filter,
    };
    let sample = [F32, F32, F64, F32, U16, F64, I32][seed as usize % 7];
    let mut program = program(&filter, &[input(sample, extent)], None).unwrap();
    let outputs = [lengths[X] + 1 - size[X], 2 * (lengths[Y] + 1 - size[Y]) - seed as usize % 2];
    program.steps[0].tiling = Some(Tiling { outputs, lengths, points_per_output: 0.0 });
    let mut case =
        Case { family: Family::LargeKernel, seed, extent, inputs: vec![Vec::new()], program };
    case.inputs[0] = samples(&case, FLAWS[(seed as usize + 5) % FLAWS.len()]);
    case
}

fn samples(case: &Case, flaw: fn(Extent, f64) -> Option<f64>) -> Vec<u64> {
    let (rng, [width, height, _]) = (&mut Rng::with_seed(case.seed), case.extent);
    let sample = |index: usize| {
        let at = [index % width, index / width % height, index / width / height];
        let value = flaw(at, rng.f64()).unwrap_or(2.0 * rng.f64());
        case.program.sample(0).encode(Number::Float(value)).0
    };
    (0..voxel_count(case.extent)).map(sample).collect()
}

/// The smallest case that runs every kernel.
pub fn tiny_case() -> Case {
    let mut case = Case { extent: [15, 3, 2], ..case(3) };
    case.program.inputs[0].extent = case.extent;
    let flaws = [f64::NAN, f64::INFINITY, 1e9].into_iter().chain([MARKER; 30]);
    case.inputs[0] = samples(&case, FLAWS[0]);
    for (sample, flaw) in case.inputs[0].iter_mut().zip(flaws) {
        *sample = case.program.sample(0).encode(Number::Float(flaw)).0;
    }
    case
}

/// No flaw may disturb an output whose window does not hold it.
pub fn flaws_stay_in_their_windows(mut case: Case, run: Run) {
    let step = case.program.steps[0].clone();
    let Work::Sum { stencil: Stencil::Dense(weights), .. } = &step.work else { unreachable!() };
    let gain: f64 = weights.values.iter().map(|weight| weight.abs()).sum();
    // A device's check regions lie among small values, yet carry the rounding error of these large
    // ones.
    case.inputs[0] = samples(&case, |[_, y, _], _| (y % 40 == 8).then_some(1e7));
    run(&uncut(&case)).unwrap();

    for (number, flaw) in FLAWS.into_iter().enumerate() {
        case.inputs[0] = samples(&case, flaw);
        let (output, outcome) = run(&uncut(&case)).unwrap();
        assert_eq!(outcome.schedule.methods, ["FFT"]);
        let answers = reference::run(&step, &[(case.extent, &case.inputs[0])]);
        for (index, answer) in answers.into_iter().enumerate() {
            let found = step.output.decode(output[index]).to_f64();
            let is_right = match answer.exact.filter(|exact| exact.0.is_finite()) {
                // A marker's rounding error depends on the whole kernel, and a spike's only on its
                // own weight.
                Some((sum, magnitude)) => {
                    let markers: &[f64] =
                        [&[][..], &[MARKER], &[MARKER], &[MARKER, 1e21]][number.saturating_sub(4)];
                    let peak = markers.iter().find(|&&it| magnitude > 1e-9 * it).unwrap_or(&2.0);
                    (found - sum).abs() <= 1e-5 * magnitude + 1e-6 * gain * peak
                }
                None => output[index] == answer.raw,
            };
            assert!(
                is_right,
                "flaw {number}: voxel {index} is {found}, not {:?}: {case}",
                answer.exact
            );
        }
    }
}
