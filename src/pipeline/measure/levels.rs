//! Measures the levels that a chain names, stage by stage, before its run.

use serde::Serialize;

use super::{
    Passes,
    distribution::{Distribution, is_narrow},
    tally::Tally,
};
use crate::{
    error::Result,
    graph::{
        formula::{Calculation, Formula},
        level::Level,
        program::Program,
        step::Work,
    },
    text::listed,
    volume::{SampleType, X, Y, Z, whole},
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

/// Tells the values of an option as it would take them: one level, or both of a range.
fn note(measured: &[Measured], sample: SampleType) -> String {
    const MOST_LISTED: usize = 8;
    let Measured { filter, option, level, values, .. } = &measured[0];
    let spell = |value: f64| {
        // All the digits that matter, so that the number gives the same output again.
        let text = if sample == SampleType::F32 {
            format!("{:?}", value as f32)
        } else {
            format!("{value:?}")
        };
        text.trim_end_matches(".0").to_owned()
    };
    let join =
        |word: &dyn Fn(&Measured) -> String| Vec::from_iter(measured.iter().map(word)).join(":");
    let of_channel = |channel: usize| match measured.iter().any(|it| it.values[channel].is_nan()) {
        true => "none (there is no finite voxel)".into(),
        false => join(&|it| spell(it.values[channel])),
    };
    let mut words: Vec<String> = (0..values.len().min(MOST_LISTED)).map(of_channel).collect();
    words.extend((values.len() > MOST_LISTED).then(|| "more (see --report)".into()));
    let whose = if values.len() > 1 { ", by channel" } else { "" };
    let advice = match (*option, level.as_str()) {
        ("below", "otsu") if is_narrow(sample) => {
            "; voxels that equal it are dark too, but only a level one higher takes them"
        }
        _ => "",
    };
    format!(
        "{filter} --{option} {} is {}{whose}{advice}",
        join(&|it| it.level.clone()),
        listed(&words, "and")
    )
}

/// Puts the numbers into `program`. Each of `channels` lists its volumes. Also gives notes.
pub fn measure(
    program: &mut Program,
    channels: &[Vec<usize>],
    passes: &mut Passes,
) -> Result<(Vec<Measured>, Vec<String>)> {
    let (mut all, mut notes) = (Vec::new(), Vec::new());
    for index in 0..program.steps.len() {
        let Work::Formula(Calculation { formula, levels: Some(mut levels) }) =
            program.steps[index].work.clone()
        else {
            continue;
        };
        if !levels.must_be_measured() {
            continue;
        }
        let (own, before) =
            (program.up_to(levels.of, false).output, program.up_to(levels.of, levels.masked));
        let region = whole([X, Y, Z].map(|axis| passes.extent[axis] / before.bin()[axis]));
        let asked = levels.asked.map(|level| level.unwrap_or(Level::Number(f64::NAN)));
        levels.found =
            vec![[f64::NAN; 2]; channels.iter().flatten().max().map_or(1, |last| last + 1)];
        for volumes in channels {
            let found = Distribution::measure([own, before.output], (&asked, false), |question| {
                let mut tally = Tally::new(question, before.output);
                passes.run(&before, (volumes, region.clone()), &mut tally)?;
                Ok(tally.answer())
            })?;
            volumes
                .iter()
                .for_each(|&volume| levels.found[volume] = [found.levels[0], found.levels[1]]);
        }
        let options =
            if matches!(formula, Formula::Rescale(_)) { ["from"; 2] } else { ["above", "below"] };
        let measured = [0, 1].map(|side| Measured {
            stage: levels.stage.0,
            filter: levels.stage.1,
            option: options[side],
            level: asked[side].to_string(),
            values: channels.iter().map(|volumes| levels.found[volumes[0]][side]).collect(),
        });
        let sides = (0..2).filter(|&side| asked[side].given().is_none());
        match formula {
            Formula::Rescale(_) => notes.push(note(&measured, own)),
            _ => notes.extend(sides.clone().map(|side| note(&measured[side..=side], own))),
        }
        all.extend(sides.map(|side| measured[side].clone()));
        program.steps[index].work = Work::Formula(Calculation { formula, levels: Some(levels) });
    }
    Ok((all, notes))
}
