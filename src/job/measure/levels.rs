//! Measures the levels that a stage names, or the noise that it needs.

use serde::Serialize;

use crate::{
    error::{Error, Result},
    global::{
        levels::Distribution,
        noise::{self, Estimate, Lattice},
    },
    graph::{
        level::Level,
        measurement::{Measurement, Purpose},
    },
    job::passes::{Part, Passes},
    message::{JobOption, Message, message, parameter, parameter_set_to},
    text::{listed, rounded},
    volume::{SampleType, X, Y, Z, extent_of},
};

/// Given a channel, calls a function with that channel's part of the measured value, once for each
/// input that is measured.
pub type ForEachPart<'a> = dyn FnMut(usize, &mut Visit) -> Result<()> + 'a;
pub type Visit<'a> = dyn FnMut(&mut Passes, &Part) -> Result<()> + 'a;

pub struct Found {
    /// For each channel, the levels as steps take them: one pair, or the noise of each volume.
    pub levels: Vec<Vec<[f64; 2]>>,
    pub measured: Vec<Measured>,
    pub notes: Vec<Message>,
}

/// A level as the report gives it.
#[derive(Clone, Debug, Serialize)]
pub struct Measured {
    stage: usize,
    filter: &'static str,
    option: &'static str,
    level: String,
    /// The level of each channel. It is NaN, or null in JSON, if the channel has no finite voxel.
    values: Vec<f64>,
    /// The noise of each volume of each channel, where a channel has several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    volumes: Vec<Vec<f64>>,
}

impl Measured {
    /// Words the level of the first channel, for a picture.
    pub fn caption(&self) -> String {
        let is_of_voxels = ["above", "below", "from"].contains(&self.option);
        let name = if is_of_voxels { &self.level } else { self.option };
        format!("{name} = {}", rounded(self.values[0], 5))
    }
}

/// Prints a number with all the digits that matter, so that typing it gives the same output again.
fn spelt(number: impl std::fmt::Debug) -> String {
    format!("{number:?}").trim_end_matches(".0").to_owned()
}

/// Lists a word for each of the first few channels.
fn by_channel(channels: usize, word: impl Fn(usize) -> String) -> Message {
    const MOST_LISTED: usize = 8;
    let words = Vec::from_iter((0..channels.min(MOST_LISTED)).map(word));
    match channels {
        ..=1 => words.concat().into(),
        2..=MOST_LISTED => message!(listed(&words, "and"), ", by channel"),
        _ => message!(words.join(", "), " and more (see ", JobOption::Report, "), by channel"),
    }
}

fn spelt_as(sample: SampleType, value: f64) -> String {
    if sample == SampleType::F32 { spelt(value as f32) } else { spelt(value) }
}

/// Words the measured values of an option as the option would take them: one level, or both levels
/// of a range.
fn note(measured: &[Measured], &Measurement { sample, purpose, .. }: &Measurement) -> Message {
    let Measured { filter, option, values, .. } = &measured[0];
    let join =
        |word: &dyn Fn(&Measured) -> String| Vec::from_iter(measured.iter().map(word)).join(":");
    let of_channel = |channel: usize| match measured.iter().any(|it| it.values[channel].is_nan()) {
        true => "none (there is no finite voxel)".into(),
        false => join(&|it| spelt_as(sample, it.values[channel])),
    };
    let level = join(&|it| it.level.clone());
    let values = by_channel(values.len(), of_channel);
    match purpose {
        Purpose::Contrast => message!("{filter} measures the contrast as ", values),
        _ => message!("{filter} ", parameter_set_to(option, level), " is ", values),
    }
}

fn asked(measurement: &Measurement, channel: usize) -> [Level; 2] {
    measurement.asked_of(channel).map(|level| level.unwrap_or(Level::Number(f64::NAN)))
}

/// How often [`measure`] goes over the voxels of a channel, at most. They are of type `sample`.
pub fn passes(measurement: &Measurement, sample: SampleType, channel: usize) -> usize {
    match measurement.purpose {
        _ if measurement.given(channel).is_some() => 0,
        Purpose::Noise { .. } => 1,
        _ => Distribution::passes(measurement.sample, sample, &asked(measurement, channel)),
    }
}

pub fn measure(
    measurement: &Measurement,
    sample: SampleType,
    channels: &[usize],
    for_each: &mut ForEachPart,
) -> Result<Found> {
    let given = channels.iter().map(|&channel| Some(vec![measurement.given(channel)?]));
    match (given.collect(), measurement.purpose) {
        (Some(levels), _) => Ok(Found { levels, measured: Vec::new(), notes: Vec::new() }),
        (None, Purpose::Noise { has_strength }) => {
            noise(measurement, has_strength, channels, for_each)
        }
        (None, _) => levels(measurement, sample, channels, for_each),
    }
}

fn levels(
    measurement: &Measurement,
    sample: SampleType,
    channels: &[usize],
    for_each: &mut ForEachPart,
) -> Result<Found> {
    let Measurement { stage: (stage, filter), sample: own, .. } = *measurement;
    let (is_range, mut found) = (measurement.purpose == Purpose::Range, Vec::new());
    for &channel in channels {
        let asked = asked(measurement, channel);
        let wanted = [asked[0], asked[1], Level::Min, Level::Max];
        let mut voxels = 0;
        let Distribution { levels, count, nans, .. } =
            Distribution::measure(own, sample, &wanted, |tally| {
                voxels = 0;
                for_each(channel, &mut |passes, part| {
                    voxels += part.voxels();
                    passes.compute(part, tally)
                })
            })?;
        if measurement.purpose == Purpose::Background && count < voxels {
            let kind = if nans > 0 { "NaN" } else { "infinite" };
            return Err(Error::data(message!(
                "some voxels are {kind}, and {filter} would spread them over the volume; replace them \
                 first, with outliers ",
                parameter_set_to("threshold", "1e30"),
                ", or for whole regions with calc 'where(abs(v) < 1e30, v, 0)'"
            )));
        }
        let varies = levels[2] < levels[3];
        if is_range && levels[0] == levels[1] && varies {
            let (from, level) = (format!("{}:{}", asked[0], asked[1]), spelt(levels[0]));
            return Err(Error::data(message!(
                "rescale ",
                parameter_set_to("from", from),
                " is {level} at both ends, which would erase the voxels that differ; give wider \
                 levels, such as min:max, or a ",
                JobOption::Mask
            )));
        }
        found.push([levels[0], levels[1]]);
    }
    let to_measure = channels.iter().find(|&&channel| measurement.given(channel).is_none());
    let asked = asked(measurement, *to_measure.unwrap_or(&0));
    let options: &[_] = match measurement.purpose {
        Purpose::Range => &["from"; 2],
        Purpose::Contrast => &["contrast"],
        Purpose::Background => &["background"],
        _ => &["above", "below"],
    };
    let measured = Vec::from_iter(options.iter().enumerate().map(|(side, option)| Measured {
        stage,
        filter,
        option,
        level: asked[side].to_string(),
        values: found.iter().map(|both| both[side]).collect(),
        volumes: Vec::new(),
    }));
    let strict =
        channels.iter().zip(found).map(|(&it, both)| vec![measurement.as_strict(it, both)]);
    let levels = Vec::from_iter(strict);
    let sides = (0..options.len()).filter(|&side| asked[side].given().is_none());
    let mut notes = match is_range {
        true => vec![note(&measured, measurement)],
        false => sides.clone().map(|side| note(&measured[side..=side], measurement)).collect(),
    };
    let below = levels[0][0][1];
    if let Some(note) =
        notes.last_mut().filter(|_| measured.get(1).is_some_and(|it| below > it.values[0]))
    {
        let strict = parameter_set_to("below", spelt_as(own, below));
        note.push(message!("; it takes that value too, as ", strict, " would"));
    }
    Ok(Found { levels, measured: sides.map(|side| measured[side].clone()).collect(), notes })
}

/// Measures the noise. Where a volume has no finite voxel, its noise is NaN, and the filter leaves
/// it unchanged.
fn noise(
    measurement: &Measurement,
    has_strength: bool,
    channels: &[usize],
    for_each: &mut ForEachPart,
) -> Result<Found> {
    let (stage, filter) = measurement.stage;
    let settled = |estimate| match estimate {
        Estimate::Noise(noise) => Ok(noise),
        // A filter that was given a strength still smooths if the noise is taken as 0.
        _ if has_strength => Ok(0.0),
        Estimate::NoVoxel if !measurement.is_masked => Ok(f64::NAN),
        _ => Err(Error::data(message!(
            "{filter} cannot estimate the noise, as the places that it samples hold no 3x3 patch \
             of valid voxels that vary; give ",
            parameter("noise"),
            ", which stats ",
            JobOption::Crop,
            " finds in a smaller box"
        ))),
    };
    let mut by_volume: Vec<Vec<f64>> = Vec::new();
    for &channel in channels {
        let mut estimates =
            Vec::from_iter(measurement.given(channel).map(|it| Estimate::Noise(it[0])));
        if estimates.is_empty() {
            for_each(channel, &mut |passes, part| {
                estimate(passes, part).map(|it| estimates.extend(it))
            })?;
        }
        by_volume.push(estimates.into_iter().map(settled).collect::<Result<_>>()?);
    }
    let spell = |channel: usize| {
        let range = [f64::min, f64::max].map(|end| by_volume[channel].iter().copied().reduce(end));
        match range.map(|end| end.filter(|it| !it.is_nan())) {
            [Some(least), Some(most)] if least < most => {
                format!("{} to {}", spelt(least), spelt(most))
            }
            [least, _] => least.map_or("unknown".into(), spelt),
        }
    };
    let mut note = message!("{filter} estimates the noise as ", by_channel(by_volume.len(), spell));
    if !has_strength && by_volume.iter().flatten().any(|&noise| noise == 0.0) {
        note.push("; data with no noise comes back unchanged, unless you give ");
        note.push(parameter("noise"));
    }
    let levels =
        by_volume.iter().map(|all| all.iter().map(|&it| [it, f64::NAN]).collect()).collect();
    let measured = Measured {
        stage,
        filter,
        option: "noise",
        level: "noise".into(),
        values: by_volume.iter().map(|volumes| noise::typical(volumes.iter().copied())).collect(),
        volumes: if by_volume[0].len() > 1 { by_volume } else { Vec::new() },
    };
    Ok(Found { levels, measured: vec![measured], notes: vec![note] })
}

/// Estimates the noise of each volume of a part, which has the whole extent of its value.
fn estimate(passes: &mut Passes, part: &Part) -> Result<Vec<Estimate>> {
    // Planes that are closer than this are read faster in one pass, as they may share chunks.
    const LEAST_GAP: usize = 32;
    let Part { value, ref volumes, ref region } = *part;
    let mut lattice = Lattice::new(extent_of(region), passes.context.graph.shapes[value].sample);
    if region[Z].len() / lattice.planes.len() < LEAST_GAP + passes.halo(value, Z) {
        passes.compute(part, &mut lattice)?;
        return Ok(lattice.estimates());
    }
    for (index, &volume) in volumes.iter().enumerate() {
        for z in lattice.planes.clone() {
            let region = [region[X].clone(), region[Y].clone(), z..z + 1];
            lattice.skipped = (index, z);
            passes.compute(&Part { value, volumes: vec![volume], region }, &mut lattice)?;
        }
    }
    Ok(lattice.estimates())
}
