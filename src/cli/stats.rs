//! `stats`: a table or JSON, and the histogram as a picture.

use anyhow::Result;
use serde_json::{Value, json};
use volfilter::{
    Device, Filter, Input, Options, Runner,
    internal::{self, Location, PERCENTILES, Request, SideFile, Statistics, pretty_json, rounded},
};

use super::{
    canvas::{CHARACTER_WIDTH, Canvas, LINE_HEIGHT},
    flags::StatsFlags,
    print, print_lines,
    records::check_png,
    terminal::Verbosity,
};

pub fn run(flags: &StatsFlags, mut options: Options, verbosity: Verbosity) -> Result<()> {
    options.device = Device::Cpu;
    check_png("--histogram", flags.histogram.as_deref())?;
    let input = Input::at(&Location::from_argument(&flags.info.path), &options)?;
    let runner = Runner::for_command(&options)?;
    let filter = flags.mask.iter().fold(Filter::default(), Filter::mask);
    let also_written = flags.histogram.iter().cloned().collect();
    let request = Request { filter, options, also_written, ..Request::default() };
    let policy = request.options.policy();
    let picture =
        flags.histogram.as_ref().map(|path| SideFile::create(path, policy)).transpose()?;

    let (channels, notes) = internal::measure_statistics(&request, input, &runner, &())?;
    verbosity.notes(&notes);
    if let Some(picture) = picture {
        picture.finish(&histograms(&channels).to_png())?;
    }
    if flags.info.json {
        let channels: Value = channels.iter().map(Statistics::to_json).collect();
        return print(pretty_json(&json!({ "channels": channels })).as_bytes());
    }
    print_lines(&channels.iter().map(lines).collect::<Vec<_>>().join(&String::new()))
}

fn spelled(value: f64) -> String {
    if value.is_nan() { "none".into() } else { rounded(value, 7) }
}

fn lines(found: &Statistics) -> Vec<String> {
    let counts = [("channel", found.channel as u64), ("count", found.count), ("nan", found.nan)];
    let counts = counts.map(|(name, count)| (name.to_owned(), count.to_string()));
    let measures = found.measures.map(|(name, value)| (name.to_owned(), spelled(value)));
    let percentiles =
        PERCENTILES.iter().zip(found.percentiles).map(|(at, it)| (format!("{at}%"), spelled(it)));
    let rows = counts.into_iter().chain(measures).chain(percentiles);
    rows.map(|(name, value)| format!("{:10}{value}", name + ":")).collect()
}

/// Draws the counts on a logarithmic scale, because the background would dwarf everything else.
fn histograms(channels: &[Statistics]) -> Canvas {
    const MOST_CHANNELS: usize = 16;
    const PLOT: [usize; 2] = [768, 220];
    const GAP: usize = 12;
    const PARTS: usize = 5;
    let (shown, [width, height]) = (&channels[..channels.len().min(MOST_CHANNELS)], PLOT);
    let pitch = height + 2 * LINE_HEIGHT + 2 * GAP;
    let mut canvas = Canvas::new(width + 2 * GAP, shown.len() * pitch + GAP);
    for (index, Statistics { channel, count, measures, histogram, .. }) in shown.iter().enumerate()
    {
        let ([min, max, _, _, otsu, _], top) =
            (measures.map(|it| it.1), GAP + index * pitch + LINE_HEIGHT);
        let title =
            format!("channel {channel}: {count} voxels, log scale; red: otsu {}", spelled(otsu));
        canvas.write([GAP, top - LINE_HEIGHT], &title);
        let tallest = histogram.iter().map(|bin| bin.1).max().unwrap_or(0);
        let split = histogram.partition_point(|bin| bin.0 <= otsu) * width / histogram.len().max(1);
        for x in 0..width {
            let held = histogram.get(x * histogram.len() / width).map_or(0, |bin| bin.1);
            let bar =
                ((held as f64).ln_1p() / (tallest as f64).ln_1p() * height as f64).ceil() as usize;
            for y in 0..height {
                let colour = match x.abs_diff(split) {
                    0 | 1 if min < max => [190, 30, 35],
                    _ if height - y <= bar => [70, 100, 150],
                    _ => [240; 3],
                };
                canvas.set([GAP + x, top + y], colour);
            }
        }
        for place in 0..=PARTS {
            let value = min + (max - min) * (place as f64 / PARTS as f64);
            let label = if value.is_nan() { String::new() } else { rounded(value, 4) };
            let (x, length) = (place * (width - 1) / PARTS, label.len() * CHARACTER_WIDTH);
            (0..6).for_each(|y| canvas.set([GAP + x, top + height + y], [20; 3]));
            canvas.write(
                [GAP + x.saturating_sub(length / 2).min(width - length), top + height + 6],
                &label,
            );
        }
    }
    canvas
}
