//! A filter with numbers in place of the levels and the noise that it would measure.

use super::{Filter, StageSpec, setting::Argument};
use crate::graph::{
    level::Level,
    measurement::{Measurement, Purpose},
};

impl Filter {
    /// Puts in the measured numbers. For each channel, `found` has the lower and the upper level,
    /// or the noise in place of the lower. The repetitions of a stage that measures become stages
    /// of their own.
    pub(crate) fn frozen(&self, found: &[(&Measurement, Vec<[f64; 2]>)]) -> Self {
        let mut specs = Vec::new();
        for (spec, number) in self.specs.iter().zip(1..) {
            let own = Vec::from_iter(found.iter().filter(|it| it.0.stage.0 == number));
            specs.extend(own.is_empty().then(|| spec.clone()));
            for (index, (measurement, levels)) in own.iter().enumerate() {
                let mut spec =
                    with_numbers(spec.clone().with("repeat", 1_usize), measurement, levels);
                if index + 1 < own.len() {
                    spec.arguments.remove("as");
                }
                specs.push(spec);
            }
        }
        Self { specs, ..self.clone() }
    }
}

fn with_numbers(mut spec: StageSpec, measurement: &Measurement, found: &[[f64; 2]]) -> StageSpec {
    // A channel that had no voxel to measure keeps the level that was asked for.
    let level = |channel: usize, side: usize| {
        let (asked, number) = (measurement.asked_of(channel)[side]?, found[channel][side]);
        Some(if number.is_finite() && asked.given().is_none() { number.into() } else { asked })
    };
    let mut set = |name, of_channel: &dyn Fn(usize) -> Option<Argument>| {
        match (0..found.len()).map(of_channel).collect::<Option<Vec<_>>>().as_deref() {
            Some([only]) => spec.arguments.insert(name, only.clone()),
            Some(each @ [_, ..]) => spec.arguments.insert(name, each.to_vec().into()),
            _ => None,
        };
    };
    match measurement.purpose {
        Purpose::Threshold => {
            set("above", &|channel| level(channel, 0).map(Argument::Level));
            set("below", &|channel| level(channel, 1).map(Argument::Level));
        }
        Purpose::Range => {
            let both =
                |channel| -> Option<[Level; 2]> { Some([level(channel, 0)?, level(channel, 1)?]) };
            set("from", &|channel| both(channel).map(Argument::Interval));
        }
        Purpose::Contrast => set("contrast", &|channel| Some(found[channel][0].into())),
        Purpose::Background => set("background", &|channel| level(channel, 0).map(Argument::Level)),
        Purpose::Noise { .. } => set("noise", &|channel| Some(found[channel][0].max(0.0).into())),
    }
    spec
}
