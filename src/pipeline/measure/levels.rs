//! Measures the levels that a chain names, and the noise that it needs, stage by stage, before its
//! run.

use serde::Serialize;

use super::{
    Passes,
    distribution::{Distribution, is_narrow},
    noise,
    tally::Tally,
};
use crate::{
    error::Result,
    graph::{
        adaptive::AdaptiveMean,
        formula::{Calculation, Formula, Levels},
        level::Level,
        program::Program,
        step::Work,
    },
    text::listed,
    volume::{Region, SampleType, X, Y, Z, whole},
};

/// A level as the report gives it.
#[derive(Clone, Debug, Serialize)]
pub struct Measured {
    stage: usize,
    filter: &'static str,
    option: &'static str,
    level: String,
    /// For each channel. NaN, which JSON gives as null, if it has no finite voxel.
    values: Vec<f64>,
}

/// With all the digits that matter, so that the number gives the same output again.
fn spelt(number: impl std::fmt::Debug) -> String {
    format!("{number:?}").trim_end_matches(".0").to_owned()
}

/// Lists the first few channels' words.
fn by_channel(channels: usize, word: impl Fn(usize) -> String) -> String {
    const MOST_LISTED: usize = 8;
    let mut words: Vec<String> = (0..channels.min(MOST_LISTED)).map(word).collect();
    words.extend((channels > MOST_LISTED).then(|| "more (see --report)".into()));
    listed(&words, "and") + if channels > 1 { ", by channel" } else { "" }
}

/// Tells the values of an option as it would take them: one level, or both of a range.
fn note(measured: &[Measured], sample: SampleType) -> String {
    let Measured { filter, option, level, values, .. } = &measured[0];
    let spell =
        |value: f64| if sample == SampleType::F32 { spelt(value as f32) } else { spelt(value) };
    let join =
        |word: &dyn Fn(&Measured) -> String| Vec::from_iter(measured.iter().map(word)).join(":");
    let of_channel = |channel: usize| match measured.iter().any(|it| it.values[channel].is_nan()) {
        true => "none (there is no finite voxel)".into(),
        false => join(&|it| spell(it.values[channel])),
    };
    let advice = match (*option, level.as_str()) {
        ("below", "otsu") if is_narrow(sample) => {
            "; voxels that equal it are dark too, but only a level one higher takes them"
        }
        _ => "",
    };
    format!(
        "{filter} --{option} {} is {}{advice}",
        join(&|it| it.level.clone()),
        by_channel(values.len(), of_channel)
    )
}

/// Puts the numbers into `program`. Each of `channels` lists its volumes. Also gives notes.
pub fn measure(
    program: &mut Program,
    channels: &[Vec<usize>],
    passes: &mut Passes,
) -> Result<(Vec<Measured>, Vec<String>)> {
    let mut measuring = Measuring { channels, passes, measured: Vec::new(), notes: Vec::new() };
    for index in 0..program.steps.len() {
        let mut step = program.steps[index].clone();
        match &mut step.work {
            Work::Formula(Calculation { formula, levels: Some(levels) })
                if levels.must_be_measured() =>
            {
                levels.found = measuring.levels(program, *formula, levels)?;
            }
            Work::Adaptive(mean @ AdaptiveMean { estimated_for: Some(_), .. }) => {
                mean.noise = measuring.noise(&program.up_to(step.inputs[0], step.masked), mean)?;
            }
            _ => continue,
        }
        program.steps[index] = step;
    }
    Ok((measuring.measured, measuring.notes))
}

struct Measuring<'a, 'b> {
    channels: &'a [Vec<usize>],
    passes: &'a mut Passes<'b>,
    measured: Vec<Measured>,
    notes: Vec<String>,
}

impl Measuring<'_, '_> {
    fn whole_output(&self, program: &Program) -> Region {
        whole([X, Y, Z].map(|axis| self.passes.extent[axis] / program.bin()[axis]))
    }

    /// The value of each channel for each of its volumes.
    fn by_volume<T: Copy>(&self, values: &[T], absent: T) -> Vec<T> {
        let mut all = vec![absent; self.channels.iter().flatten().max().map_or(1, |last| last + 1)];
        for (volumes, &value) in self.channels.iter().zip(values) {
            volumes.iter().for_each(|&volume| all[volume] = value);
        }
        all
    }

    /// The lower and upper level of each volume.
    fn levels(
        &mut self,
        program: &Program,
        formula: Formula,
        levels: &Levels,
    ) -> Result<Vec<[f64; 2]>> {
        let (own, before) =
            (program.up_to(levels.of, false).output, program.up_to(levels.of, levels.masked));
        let (region, mut found) = (self.whole_output(&before), Vec::new());
        let asked = levels.asked.map(|level| level.unwrap_or(Level::Number(f64::NAN)));
        for volumes in self.channels {
            let Distribution { levels, .. } =
                Distribution::measure([own, before.output], (&asked, false), |question| {
                    let mut tally = Tally::new(question, before.output);
                    self.passes.run(&before, (volumes, region.clone()), &mut tally)?;
                    Ok(tally.answer())
                })?;
            found.push([levels[0], levels[1]]);
        }
        let options =
            if matches!(formula, Formula::Rescale(_)) { ["from"; 2] } else { ["above", "below"] };
        let measured = [0, 1].map(|side| Measured {
            stage: levels.stage.0,
            filter: levels.stage.1,
            option: options[side],
            level: asked[side].to_string(),
            values: found.iter().map(|both| both[side]).collect(),
        });
        let sides = (0..2).filter(|&side| asked[side].given().is_none());
        match formula {
            Formula::Rescale(_) => self.notes.push(note(&measured, own)),
            _ => self.notes.extend(sides.clone().map(|side| note(&measured[side..=side], own))),
        }
        self.measured.extend(sides.map(|side| measured[side].clone()));
        Ok(self.by_volume(&found, [f64::NAN; 2]))
    }

    /// The noise of each volume of the output of `before`. It is NaN, which leaves a volume
    /// unchanged, where none is found.
    fn noise(&mut self, before: &Program, mean: &AdaptiveMean) -> Result<Vec<f64>> {
        let (stage, filter) = mean.estimated_for.expect("it is to be estimated");
        let (region, mut values) = (self.whole_output(before), Vec::new());
        for volumes in self.channels {
            values.push(noise::estimate(self.passes, before, (volumes, region.clone()))?);
        }
        // A strength that is given smooths without any noise.
        let used = |noise: f64| if mean.strength.is_some() { noise.max(0.0) } else { noise };
        let found = self.by_volume(&Vec::from_iter(values.iter().copied().map(used)), f64::NAN);
        let spell = |channel: usize| match values[channel] {
            unknown if unknown.is_nan() => "unknown".into(),
            noise => spelt(noise),
        };
        let listed = by_channel(values.len(), spell);
        let mut note = format!("{filter} estimates the noise as {listed}");
        if mean.strength.is_none() && values.iter().any(|it| it.is_nan()) {
            note += "; with no 3x3 patch of valid voxels to measure, the data comes back \
                     unchanged, unless you give --noise";
        } else if mean.strength.is_none() && values.contains(&0.0) {
            note += "; data with no noise comes back unchanged, unless you give --noise";
        }
        self.notes.push(note);
        self.measured.push(Measured {
            stage,
            filter,
            option: "noise",
            level: "noise".into(),
            values,
        });
        Ok(found)
    }
}
