//! Holds a back end's output against the reference, and against itself under other cuts.

use fastrand::Rng;

use super::{
    cases::Case,
    memory::{Trial, cropped},
};
use crate::{
    backend::{
        engine::Counts,
        reference::{self, Answer, Volume},
    },
    error::{Error, Result},
    graph::{
        program::Program,
        step::{Stencil, Step, Work},
    },
    stream::record::Outcome,
    volume::{Extent, Number, X, Y, Z, whole},
};

pub type Run<'a> = &'a dyn Fn(&Trial) -> Result<(Vec<u64>, Outcome)>;

fn shrunk(extent: Extent, bin: Extent) -> Extent {
    [X, Y, Z].map(|axis| extent[axis] / bin[axis])
}

/// The mask at the middle of each block of `bin`.
fn middles(mask: &[u8], extent: Extent, bin: Extent) -> Vec<u8> {
    let along =
        |axis: usize| (0..extent[axis] / bin[axis]).map(move |it| it * bin[axis] + bin[axis] / 2);
    let rows = along(Z).flat_map(|z| along(Y).map(move |y| (z * extent[Y] + y) * extent[X]));
    rows.flat_map(|row| along(X).map(move |x| mask[row + x])).collect()
}

/// Makes a conversion subtract too: differences of either sign, in every type and with scales.
pub fn subtracting(mut case: Case) -> Case {
    let last = case.program.steps.pop().unwrap();
    assert!(case.program.steps.is_empty());
    let stencil = Stencil::Separable([vec![1.0; 2], vec![1.0], vec![1.0]]);
    let work = Work::Extreme { stencil, greatest: case.seed.is_multiple_of(2) };
    let window = Step { work, size: [2, 1, 1], output: last.input, ..last.clone() };
    case.program.steps = vec![window, Step { inputs: vec![0, 1], ..last }];
    case
}

/// The whole of a case, cut as the planner likes.
pub fn uncut(case: &Case) -> Trial<'_> {
    let Case { program, extent, samples, mask, .. } = case;
    let (region, mask) = (whole(shrunk(*extent, program.bin())), mask.as_deref());
    Trial {
        program,
        extent: *extent,
        samples,
        mask,
        region,
        band: None,
        slab_depth: None,
        tight: false,
    }
}

/// Each step alone must match the reference, and the program, however it is cut, those steps.
pub fn check(case: &Case, label: &str, run: Run) {
    let (context, all) = (format!("{label}, {case}"), uncut(case));
    let mut values = vec![(case.extent, case.samples.clone())];
    let mut counts = Counts::default();
    for (index, step) in case.program.steps.iter().enumerate() {
        let (extent, samples) = (values[step.inputs[0]].0, &values[step.inputs[0]].1[..]);
        let second = step.inputs.get(1).map(|&second| &values[second].1[..]);
        let region = whole(step.output_extent(extent));
        let before =
            Program { steps: case.program.steps[..step.inputs[0]].to_vec(), ..case.program };
        let mask =
            all.mask.filter(|_| step.masked).map(|it| middles(it, case.extent, before.bin()));
        let mask = mask.as_deref();
        // No program ends outside its volume. The cuts below hold this step to the reference.
        if step.growth.iter().any(|&growth| growth > 0) {
            let expected = reference::run(step, &Volume { extent, samples, mask }, None);
            values.push((step.output_extent(extent), expected.iter().map(|it| it.raw).collect()));
            continue;
        }
        // A program has one input, so a step with two runs behind those before it.
        let (result, earlier) = if second.is_some() {
            let steps = case.program.steps[..=index].to_vec();
            let program = &Program { output: step.output, steps, ..case.program };
            (run(&Trial { program, region, ..all.clone() }), counts)
        } else {
            let (input, output, masked) = (step.input, step.output, step.masked);
            let steps = vec![Step { inputs: vec![0], ..step.clone() }];
            let program = &Program { input, output, masked, steps, ..case.program };
            (
                run(&Trial { program, extent, samples, region, mask, ..all.clone() }),
                Counts::default(),
            )
        };
        let is_inside = |index: usize| !step.masked || mask.is_some_and(|it| it[index] != 0);
        let is_refused = |(index, &raw)| is_inside(index) && step.input.decode(raw).is_nan();
        if step.refuses_nan() && samples.iter().enumerate().any(is_refused) {
            assert!(matches!(result, Err(Error::Data(_))), "a NaN was let through: {context}");
            assert!(matches!(run(&all), Err(Error::Data(_))), "{context}");
            return;
        }
        let (output, mut outcome) = result.unwrap_or_else(|error| panic!("{error}: {context}"));
        outcome.changed -= earlier.changed;
        outcome.clipped -= earlier.clipped;
        let expected = reference::run(step, &Volume { extent, samples, mask }, second);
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
