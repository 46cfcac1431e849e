//! Compares a back end's output with the reference, and with its own output under other cuts.

use fastrand::Rng;

use super::cases::Case;
use crate::{
    backend::{
        engine::Counts,
        tests::reference::{self, Answer, TOLERANCE},
    },
    error::{ErrorKind, Result},
    graph::{
        expression::{Bits, Expression, Term},
        program::{Program, ProgramInput},
        step::{Stencil, Step, Work},
    },
    stream::record::Outcome,
    stream::tests::memory::{Trial, cropped},
    volume::{Extent, Number, X, Y, Z},
};

pub type Run<'a> = &'a dyn Fn(&Trial) -> Result<(Vec<u64>, Outcome)>;

/// Makes a conversion subtract too: differences of either sign, in every type and with scales.
pub fn subtracting(mut case: Case) -> Case {
    let last = case.program.steps.pop().unwrap();
    assert!(case.program.steps.is_empty());
    let stencil = Stencil::Separable([vec![1.0; 2], vec![1.0], vec![1.0]]);
    let work = Work::Extreme { stencil, greatest: case.seed.is_multiple_of(2) };
    let window = Step { work, size: [2, 1, 1], output: last.input, ..last.clone() };
    let Work::Pointwise { expression, float } = last.work.clone() else { unreachable!() };
    let [first, second] = [0, 1].map(|it| Expression::from(Term::Voxel(it, last.input, Bits::All)));
    let work = Work::Pointwise { expression: expression.with_inlined(0, &(first - second)), float };
    case.program.steps = vec![window, Step { inputs: vec![0, 1], work, ..last }];
    case
}

/// The whole of a case, cut as the planner likes.
pub fn uncut(case: &Case) -> Trial<'_> {
    Trial::new(&case.program, &case.inputs)
}

/// Whether the first input of a step has a NaN inside the mask.
fn holds_nan(step: &Step, inputs: &[(Extent, &[u64])]) -> bool {
    // A mask of one plane repeats.
    let mask = if step.masked() { inputs[1].1 } else { &[1] };
    let mut voxels = inputs[0].1.iter().zip(mask.iter().cycle());
    voxels.any(|(&raw, &flag)| flag != 0 && step.input.decode(raw).is_nan())
}

fn is_refused<T>(result: Result<T>) -> bool {
    result.is_err_and(|error| error.kind() == ErrorKind::Data)
}

/// Each step alone must match the reference. The whole program must match those steps, however it
/// is cut.
pub fn check(case: &Case, label: &str, run: Run) {
    let (context, all) = (format!("{label}, {case}"), uncut(case));
    let extents = case.program.inputs.iter().map(|input| input.extent);
    let mut values: Vec<_> = extents.zip(case.inputs.clone()).collect();
    let mut counts = Counts::default();
    for step in &case.program.steps {
        let inputs: Vec<_> =
            step.inputs.iter().map(|&it| (values[it].0, &values[it].1[..])).collect();
        let extent = inputs[0].0;
        // No program ends outside its volume. The cuts below hold this step to the reference.
        if step.growth.iter().any(|&growth| growth > 0) {
            let expected = reference::run(step, &inputs);
            values.push((step.output_extent(extent), expected.iter().map(|it| it.raw).collect()));
            continue;
        }
        let input =
            |&it: &usize| ProgramInput { sample: case.program.sample(it), extent: values[it].0 };
        let program =
            Program { inputs: step.inputs.iter().map(input).collect(), steps: vec![step.alone()] };
        let samples: Vec<_> = inputs.iter().map(|it| it.1.to_vec()).collect();
        let result = run(&Trial::new(&program, &samples));
        if step.refuses_nan() && holds_nan(step, &inputs) {
            assert!(is_refused(result), "a NaN was let through: {context}");
            assert!(is_refused(run(&all)), "{context}");
            return;
        }
        let (output, outcome) = result.unwrap_or_else(|error| panic!("{error}: {context}"));
        let expected = reference::run(step, &inputs);
        let used_fft = outcome.schedule.methods == ["FFT"];
        compare(step, &expected, &output, &outcome, used_fft, &context);

        counts =
            counts + Counts { changed: outcome.changed, clipped: outcome.clipped, refused_nans: 0 };
        values.push((step.output_extent(extent), output));
    }

    let (extent, samples) = values.pop().unwrap();
    let rng = &mut Rng::with_seed(case.seed);
    let region = extent.map(|length| {
        let start = rng.usize(..length);
        start..rng.usize(start + 1..=length)
    });
    let band = Some([extent[X].div_ceil(2), extent[Y].div_ceil(3)]);
    for trial in [
        Trial { slab_depth: Some(rng.usize(1..=3.max(extent[Z] / 4))), ..all.clone() },
        Trial { slab_depth: Some(rng.usize(4..12)), tight: true, ..all.clone() },
        Trial { slab_depth: Some(extent[Z].div_ceil(2)), band, ..all.clone() },
        Trial { region, tight: rng.bool(), ..all.clone() },
    ] {
        let Trial { region, band, slab_depth, tight, .. } = &trial;
        let context = format!("{:?}, {context}", (region, band, slab_depth, tight));
        let (output, outcome) = run(&trial).unwrap_or_else(|error| panic!("{error}: {context}"));

        let expected = cropped(&samples, extent, region);
        assert_eq!(output.len(), expected.len(), "{context}");
        let difference = output.iter().zip(&expected).enumerate().find(|(_, (a, b))| a != b);
        assert_eq!(difference, None, "{context}");
        // Voxels that a bin drops count in a step alone, and not in the program.
        let drops = case.extent != [X, Y, Z].map(|it| extent[it] * case.program.bin()[it]);
        if *region == all.region && !drops {
            assert_eq!(
                (outcome.changed, outcome.clipped),
                (counts.changed, counts.clipped),
                "{context}"
            );
        }
    }
}

pub fn compare(
    step: &Step,
    expected: &[Answer],
    output: &[u64],
    outcome: &Outcome,
    used_fft: bool,
    context: &str,
) {
    assert_eq!(output.len(), expected.len(), "{context}");
    let magnitudes =
        expected.iter().filter_map(|answer| answer.exact).map(|(_, magnitude)| magnitude);
    let largest = magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max);
    let (mut surely_clipped, mut perhaps_clipped) = (0, 0);
    for (index, (answer, &raw)) in expected.iter().zip(output).enumerate() {
        let (actual, wanted) = (step.output.decode(raw), step.output.decode(answer.raw));
        match answer.exact {
            // A division or a root that is a little off may tip a comparison, or lead to NaN.
            Some((_, f64::INFINITY)) if step.expression().is_some() => perhaps_clipped += 1,
            Some((sum, magnitude)) if sum.is_finite() => {
                // A direct sum is held to its own window's terms: nothing outside may have an
                // effect.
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
