//! The channels and time points that a job writes.

use std::ops::Range;

use super::options::Options;
use crate::{
    error::{Error, Result},
    format::{Header, Subset},
    message::{JobOption, Message, message, usage},
    text::counted,
};

#[derive(Clone, Debug)]
pub struct ChosenVolumes {
    /// For each volume of the output, the number of its volume in the input.
    pub volumes: Vec<usize>,
    /// The input's channels in the order of the output, and its time points.
    pub channels: Vec<usize>,
    pub times: Range<usize>,
    /// The same choice, in the form that the output's header needs.
    pub subset: Subset,
}

impl ChosenVolumes {
    /// The caller adds the input's name to an error.
    pub fn of(options: &Options, input: &Header) -> Result<Self> {
        let (channels, times) = (channels(options, input)?, times(options, input)?);
        let subset = Subset {
            channels: (!channels.iter().copied().eq(0..input.channels())).then(|| channels.clone()),
            times: (times.len() < input.time_points()).then(|| times.clone()),
        };
        Ok(Self { volumes: subset.volumes(input), channels, times, subset })
    }

    /// Returns the chosen volumes of each chosen channel.
    pub fn by_channel(&self, input: &Header) -> Vec<Vec<usize>> {
        let mut all = vec![Vec::new(); input.channels()];
        self.volumes.iter().for_each(|&volume| all[input.channel_of(volume)].push(volume));
        self.channels.iter().map(|&channel| std::mem::take(&mut all[channel])).collect()
    }
}

fn channels(options: &Options, input: &Header) -> Result<Vec<usize>> {
    let count = input.channels();
    let Some(channels) = &options.channels else { return Ok((0..count).collect()) };
    let mut sorted = channels.clone();
    sorted.sort_unstable();
    let mistake = match (sorted.last(), sorted.windows(2).find(|pair| pair[0] == pair[1])) {
        (None, _) => {
            message!(JobOption::Channel, " names no channel; give at least one, counted from 0")
        }
        (_, Some(&[twice, ..])) => {
            message!(JobOption::Channel, " names {twice} twice; give each channel once")
        }
        (Some(last), _) if *last < count => return Ok(channels.clone()),
        (Some(last), _) => {
            let known = if count > 1 { format!("0 to {}", count - 1) } else { "0".into() };
            let (asked, held) = (JobOption::Channel.set_to(last), counted(count as u64, "channel"));
            let advice = advice_on_axes(input, count);
            message!("there is no ", asked, ": it has {held}; give {known}", advice)
        }
    };
    Err(Error::usage(mistake))
}

fn times(options: &Options, input: &Header) -> Result<Range<usize>> {
    let count = input.time_points();
    let Range { start, end } = options.time_range.clone().unwrap_or(0..count);
    let (end, typed) =
        if end == usize::MAX { (count, String::new()) } else { (end, end.to_string()) };
    if start < end && end <= count {
        return Ok(start..end);
    }
    let asked = JobOption::Time.set_to(format!("{start}:{typed}"));
    let (held, advice) = (counted(count as u64, "time point"), advice_on_axes(input, count));
    Err(usage!(asked, " does not fit its {held}; stay within 0:{count}", advice))
}

/// Suggests other labels if the axis that the user asked for has a `count` of only one.
fn advice_on_axes(input: &Header, count: usize) -> Message {
    let axes = input.describe().axes;
    match count == 1 && axes.len() > 2 {
        true => message!(", or, if its axes are not {axes}, relabel them with ", JobOption::Axes),
        false => Message::default(),
    }
}

/// How the volumes of an input belong together.
pub struct Volumes {
    /// The chosen channels, and the volumes of every channel at all time points.
    pub channels: Vec<usize>,
    pub by_channel: Vec<Vec<usize>>,
    /// For each volume, the one that differs from it only in being at the first chosen time point.
    pub first_in_time: Vec<usize>,
    /// For each volume at the first chosen time point, its volumes at all chosen time points.
    pub time_series: Vec<Vec<usize>>,
}

impl Volumes {
    pub fn of(input: &Header, ChosenVolumes { channels, times, .. }: &ChosenVolumes) -> Self {
        let (count, mut by_channel) = (input.volumes(), vec![Vec::new(); input.channels()]);
        (0..count).for_each(|volume| by_channel[input.channel_of(volume)].push(volume));
        let at =
            |time: usize| Subset { channels: None, times: Some(time..time + 1) }.volumes(input);
        let (mut first_in_time, mut time_series) = (vec![0; count], vec![Vec::new(); count]);
        let firsts = at(times.start);
        for time in 0..input.time_points() {
            for (volume, &first) in at(time).into_iter().zip(&firsts) {
                first_in_time[volume] = first;
                time_series[first].extend(times.contains(&time).then_some(volume));
            }
        }
        Self { channels: channels.clone(), by_channel, first_in_time, time_series }
    }
}
