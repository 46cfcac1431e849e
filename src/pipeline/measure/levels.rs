//! Measures the levels that a chain names, stage by stage, before its run.

use serde::Serialize;

use super::{Passes, distribution::Distribution, tally::Tally};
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
    #[serde(skip)]
    sample: SampleType,
}

impl Measured {
    pub fn note(&self) -> String {
        const MOST_LISTED: usize = 8;
        let Self { filter, option, level, values, sample, .. } = self;
        let spell = |&value: &f64| match sample {
            _ if value.is_nan() => "none (there is no finite voxel)".into(),
            // All the digits that matter, so that the number gives the same output again.
            SampleType::F32 => (value as f32).to_string(),
            _ => value.to_string(),
        };
        let mut words: Vec<String> = values.iter().take(MOST_LISTED).map(spell).collect();
        words.extend((values.len() > MOST_LISTED).then(|| "more (see --report)".into()));
        let whose = if values.len() > 1 { ", by channel" } else { "" };
        format!("{filter} --{option} {level} is {}{whose}", listed(&words, "and"))
    }
}

/// Puts the numbers into `program`. Each of `channels` lists its volumes.
pub fn measure(
    program: &mut Program,
    channels: &[Vec<usize>],
    passes: &mut Passes,
) -> Result<Vec<Measured>> {
    let mut all = Vec::new();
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
        all.extend((0..2).filter(|&side| asked[side].given().is_none()).map(|side| Measured {
            stage: levels.stage.0,
            filter: levels.stage.1,
            option: options[side],
            level: asked[side].to_string(),
            values: channels.iter().map(|volumes| levels.found[volumes[0]][side]).collect(),
            sample: own,
        }));
        program.steps[index].work = Work::Formula(Calculation { formula, levels: Some(levels) });
    }
    Ok(all)
}
