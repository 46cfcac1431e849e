//! Holds a back end's output against the reference, and against itself under other cuts.

use std::ops::Range;

use fastrand::Rng;

use super::cases::Case;
use crate::{
    backend::{
        engine::Counts,
        reference::{
            Answer, Volume, {self},
        },
    },
    error::{Error, Result},
    graph::{program::Program, step::Step},
    stream::record::Outcome,
    volume::{Number, X, Y, Z},
};

/// How to cut a run. `tight` asks for a device memory that cuts planes too.
#[derive(Clone, Debug)]
pub struct Cutting {
    pub planes: Range<usize>,
    pub slab_depth: Option<usize>,
    pub tight: bool,
}

pub type Run<'a> = &'a dyn Fn(&Program, &[u64], &Cutting) -> Result<(Vec<u64>, Outcome)>;

/// Each step alone must match the reference, and the chain, however it is cut, those steps.
pub fn check(case: &Case, label: &str, run: Run) {
    let context = format!("{label}, {case}");
    let whole = Cutting { planes: 0..case.extent[Z], slab_depth: None, tight: false };
    let (mut samples, mut counts, mut bound) = (case.samples.clone(), Counts::default(), None);
    for step in &case.program.steps {
        let program = Program {
            input: step.input,
            output: step.output,
            steps: vec![Step { inputs: vec![0], ..step.clone() }],
            ..case.program
        };
        let result = run(&program, &samples, &whole);
        let is_inside =
            |index: usize| !step.masked || case.mask.as_ref().is_some_and(|mask| mask[index] != 0);
        if step.refuses_nan()
            && samples
                .iter()
                .enumerate()
                .any(|(index, &raw)| is_inside(index) && step.input.decode(raw).is_nan())
        {
            assert!(matches!(result, Err(Error::Data(_))), "a NaN was let through: {context}");
            assert!(
                matches!(run(&case.program, &case.samples, &whole), Err(Error::Data(_))),
                "{context}"
            );
            return;
        }
        let (output, outcome) = result.unwrap_or_else(|error| panic!("{error}: {context}"));
        let expected = reference::run(
            step,
            &Volume { extent: case.extent, samples: &samples, mask: case.mask.as_deref() },
        );
        let used_fft = outcome.schedule.methods == ["FFT"];
        compare(step, &expected, &output, &outcome, used_fft, &context);
        bound = bound.or(used_fft.then_some(expected));
        counts =
            counts + Counts { changed: outcome.changed, clipped: outcome.clipped, refused_nans: 0 };
        samples = output;
    }

    let rng = &mut Rng::with_seed(case.seed);
    let start = rng.usize(..case.extent[Z]);
    let part = start..rng.usize(start + 1..=case.extent[Z]);
    let area = case.extent[X] * case.extent[Y];
    for cutting in [
        Cutting { slab_depth: Some(rng.usize(1..=3.max(case.extent[Z] / 4))), ..whole.clone() },
        Cutting { slab_depth: Some(rng.usize(4..12)), tight: true, ..whole.clone() },
        Cutting { planes: part, ..whole.clone() },
    ] {
        let context = format!("{cutting:?}, {context}");
        let (output, outcome) = run(&case.program, &case.samples, &cutting)
            .unwrap_or_else(|error| panic!("{error}: {context}"));
        let voxels = cutting.planes.start * area..cutting.planes.end * area;
        match (&bound, &case.program.steps[..]) {
            (None, _) => {
                assert_eq!(output.len(), voxels.len(), "{context}");
                let difference =
                    output.iter().zip(&samples[voxels]).enumerate().find(|(_, (a, b))| a != b);
                assert_eq!(difference, None, "{context}");
                if cutting.planes == whole.planes {
                    assert_eq!(
                        (outcome.changed, outcome.clipped),
                        (counts.changed, counts.clipped),
                        "{context}"
                    );
                }
            }
            (Some(expected), [step]) if cutting.planes == whole.planes => {
                compare(step, expected, &output, &outcome, true, &context)
            }
            // Under the FFT only the bound is promised, and that of a chain is not known here.
            _ => {}
        }
    }
}

fn compare(
    step: &Step,
    expected: &[Answer],
    output: &[u64],
    outcome: &Outcome,
    used_fft: bool,
    context: &str,
) {
    const TOLERANCE: f64 = 1e-5;
    assert_eq!(output.len(), expected.len(), "{context}");
    let magnitudes =
        expected.iter().filter_map(|answer| answer.exact).map(|(_, magnitude)| magnitude);
    let largest = magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max);
    let (mut surely_clipped, mut perhaps_clipped) = (0, 0);
    for (index, (answer, &raw)) in expected.iter().zip(output).enumerate() {
        let (actual, wanted) = (step.output.decode(raw), step.output.decode(answer.raw));
        match answer.exact {
            Some((sum, magnitude)) if sum.is_finite() => {
                // A direct sum is held to its own window's terms: nothing outside may have an effect.
                let slack = TOLERANCE * if used_fft { largest } else { magnitude } + 1e-37;
                let [low, high] =
                    [sum - slack, sum + slack].map(|end| step.output.encode(Number::Float(end)));
                let range = step.output.decode(low.0)..=step.output.decode(high.0);
                assert!(
                    range.contains(&actual),
                    "voxel {index} is {actual:?}, not {sum}: {context}"
                );
                surely_clipped += u64::from(low.1 && high.1 && low.0 == high.0);
                perhaps_clipped += u64::from(low.1 || high.1);
            }
            _ => {
                assert_eq!(
                    raw, answer.raw,
                    "voxel {index} is {actual:?}, not {wanted:?}: {context}"
                );
                surely_clipped += answer.counts.clipped;
                perhaps_clipped += answer.counts.clipped;
            }
        }
    }
    assert!(
        (surely_clipped..=perhaps_clipped).contains(&outcome.clipped),
        "{} clipped: {context}",
        outcome.clipped
    );
    assert_eq!(
        outcome.changed,
        expected.iter().map(|answer| answer.counts.changed).sum::<u64>(),
        "{context}"
    );
}
