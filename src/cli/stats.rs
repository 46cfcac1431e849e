//! `stats`: a table or JSON, and the histogram as a picture.

use std::{ops::Range, path::PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use volfilter::{
    Device, Filter, Input, Options, Runner,
    internal::{
        self, CommitPolicy, Location, PERCENTILES, Request, SideFile, Statistics, pretty, rounded,
    },
};

use super::{
    flags::{InputFlags, SelectionFlags},
    preview::canvas::{CHARACTER_WIDTH, Canvas, LINE_HEIGHT},
    print, print_lines,
    records::check_png,
    terminal::Verbosity,
    values,
};

#[derive(Args)]
pub struct StatsFlags {
    /// A file, a folder of slices, or - for standard input
    #[arg(value_name = "INPUT")]
    path: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Draw the histogram of each channel, with Otsu's threshold
    #[arg(long, value_name = "FILE.png")]
    histogram: Option<PathBuf>,
    /// Replace a picture that volfilter did not make
    #[arg(short, long)]
    force: bool,
    /// Measure only where this volume is non-zero
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// Measure only this box; ends may be left out, as in 100:,:,:50
    #[arg(long, value_name = "X0:X1,Y0:Y1,Z0:Z1", value_parser = values::crop)]
    crop: Option<[Range<usize>; 3]>,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    selection: SelectionFlags,
    /// Working threads [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = values::positive, help_heading = "Resources")]
    threads: Option<usize>,
    /// Budget for host memory, as in 2G
    #[arg(long, value_name = "SIZE", value_parser = values::bytes, help_heading = "Resources")]
    memory: Option<usize>,
}

pub fn run(flags: &StatsFlags, verbosity: Verbosity) -> Result<()> {
    let mut options = Options::default();
    flags.input.apply(&mut options);
    flags.selection.apply(&mut options);
    (options.device, options.threads, options.memory) = (Device::Cpu, flags.threads, flags.memory);
    options.crop = flags.crop.clone();
    check_png("--histogram", flags.histogram.as_deref())?;
    let (input, runner) = (
        Input::at(&Location::from_argument(&flags.path), &options)?,
        Runner::for_command(&options)?,
    );
    let filter = flags.mask.iter().fold(Filter::default(), Filter::mask);
    let also_written = flags.histogram.iter().cloned().collect();
    let request = Request { filter, options, also_written, ..Request::default() };
    let policy = CommitPolicy { replace: flags.force, sync: false };
    let picture =
        flags.histogram.as_ref().map(|path| SideFile::create(path, policy)).transpose()?;

    let (channels, notes) = internal::measure_statistics(&request, input, &runner, &())?;
    verbosity.notes(&notes);
    if let Some(picture) = picture {
        picture.finish(&histograms(&channels).to_png()?)?;
    }
    if flags.json {
        let channels: Value = channels.iter().map(Statistics::to_json).collect();
        return print(pretty(&json!({ "channels": channels })).as_bytes());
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

/// Counts are on a logarithmic scale, as a background would dwarf all else.
fn histograms(channels: &[Statistics]) -> Canvas {
    const MOST_CHANNELS: usize = 16;
    const PLOT: [usize; 2] = [768, 220];
    const GAP: usize = 12;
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
        for (place, value) in [min, min.midpoint(max), max].into_iter().enumerate() {
            let label = if value.is_nan() { String::new() } else { rounded(value, 5) };
            canvas.write(
                [GAP + place * (width - label.len() * CHARACTER_WIDTH) / 2, top + height],
                &label,
            );
        }
    }
    canvas
}
