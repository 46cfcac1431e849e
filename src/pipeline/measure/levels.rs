//! Measures the levels that a chain names, and the noise that it needs, stage by stage, before its
//! run.

use serde::Serialize;

use super::{
    Passes,
    distribution::Distribution,
    noise::{self, Estimate},
    tally::Tally,
};
use crate::{
    error::{Error, Result},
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
    /// The noise of each volume of each channel, where a channel has several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    volumes: Vec<Vec<f64>>,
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
    let Measured { filter, option, values, .. } = &measured[0];
    let spell =
        |value: f64| if sample == SampleType::F32 { spelt(value as f32) } else { spelt(value) };
    let join =
        |word: &dyn Fn(&Measured) -> String| Vec::from_iter(measured.iter().map(word)).join(":");
    let of_channel = |channel: usize| match measured.iter().any(|it| it.values[channel].is_nan()) {
        true => "none (there is no finite voxel)".into(),
        false => join(&|it| spell(it.values[channel])),
    };
    let level = join(&|it| it.level.clone());
    let mut note =
        format!("{filter} --{option} {level} is {}", by_channel(values.len(), of_channel));
    if (*option, level.as_str()) == ("below", "otsu") && !values[0].is_nan() {
        note += &format!(
            "; it takes that value too, as --below {} would",
            spell(past(sample, values[0]))
        );
    }
    note
}

/// The least value of a type that lies above `level`.
fn past(sample: SampleType, level: f64) -> f64 {
    match sample {
        SampleType::F32 => (level as f32).next_up().into(),
        SampleType::F64 => level.next_up(),
        _ => level.next_up().ceil(),
    }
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

    /// Puts the values of each channel's volumes in the order of the input's volumes.
    fn by_volume<T: Copy>(&self, values: &[Vec<T>], absent: T) -> Vec<T> {
        let mut all = vec![absent; self.channels.iter().flatten().max().map_or(1, |last| last + 1)];
        for (&volume, &value) in self.channels.iter().flatten().zip(values.iter().flatten()) {
            all[volume] = value;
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
            let Distribution { levels, moments, .. } =
                Distribution::measure([own, before.output], (&asked, false), |question| {
                    let mut tally = Tally::new(question, before.output);
                    self.passes.run(&before, (volumes, region.clone()), &mut tally)?;
                    Ok(tally.answer())
                })?;
            let varies = moments.range.is_some_and(|[least, greatest]| least < greatest);
            if matches!(formula, Formula::Rescale(_)) && levels[0] == levels[1] && varies {
                return Err(Error::Data(format!(
                    "rescale --from {}:{} is {} at both ends, which would erase the voxels that differ; \
                     give wider levels, such as min:max, or a --mask",
                    asked[0],
                    asked[1],
                    spelt(levels[0])
                )));
            }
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
            volumes: Vec::new(),
        });
        let sides = (0..2).filter(|&side| asked[side].given().is_none());
        match formula {
            Formula::Rescale(_) => self.notes.push(note(&measured, own)),
            _ => self.notes.extend(sides.clone().map(|side| note(&measured[side..=side], own))),
        }
        self.measured.extend(sides.map(|side| measured[side].clone()));
        // A level that splits a histogram belongs to its dark side.
        if options[1] == "below" && asked[1] == Level::Otsu {
            found.iter_mut().for_each(|both| both[1] = past(own, both[1]));
        }
        let repeated = self.channels.iter().zip(found).map(|(volumes, it)| vec![it; volumes.len()]);
        Ok(self.by_volume(&Vec::from_iter(repeated), [f64::NAN; 2]))
    }

    /// The noise of each volume of the output of `before`. It is NaN, which leaves a volume
    /// unchanged, where there is no finite voxel.
    fn noise(&mut self, before: &Program, mean: &AdaptiveMean) -> Result<Vec<f64>> {
        let (stage, filter) = mean.estimated_for.expect("it is to be estimated");
        let (region, mut by_volume) = (self.whole_output(before), Vec::new());
        for volumes in self.channels {
            let estimates = noise::estimate(self.passes, before, (volumes, region.clone()))?;
            let settled = |estimate| match estimate {
                Estimate::Noise(noise) => Ok(noise),
                // A strength that is given smooths without any noise.
                _ if mean.strength.is_some() => Ok(0.0),
                Estimate::NoVoxel if !before.masked => Ok(f64::NAN),
                _ => Err(Error::Data(format!(
                    "{filter} cannot estimate the noise, as the places that it samples hold no 3x3 patch \
                     of valid voxels that vary; give --noise, which stats --crop finds in a smaller box"
                ))),
            };
            by_volume.push(estimates.into_iter().map(settled).collect::<Result<Vec<_>>>()?);
        }
        let spell = |channel: usize| {
            let ends =
                [f64::min, f64::max].map(|end| by_volume[channel].iter().copied().reduce(end));
            match ends.map(|end| end.filter(|it| !it.is_nan())) {
                [Some(least), Some(most)] if least < most => {
                    format!("{} to {}", spelt(least), spelt(most))
                }
                [least, _] => least.map_or("unknown".into(), spelt),
            }
        };
        let mut note =
            format!("{filter} estimates the noise as {}", by_channel(by_volume.len(), spell));
        if mean.strength.is_none() && by_volume.iter().flatten().any(|&noise| noise == 0.0) {
            note += "; data with no noise comes back unchanged, unless you give --noise";
        }
        self.notes.push(note);
        let found = self.by_volume(&by_volume, f64::NAN);
        self.measured.push(Measured {
            stage,
            filter,
            option: "noise",
            level: "noise".into(),
            values: by_volume
                .iter()
                .map(|volumes| noise::typical(volumes.iter().copied()))
                .collect(),
            volumes: if by_volume[0].len() > 1 { by_volume } else { Vec::new() },
        });
        Ok(found)
    }
}
