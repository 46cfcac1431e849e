//! `stats`: a table or JSON, and the histogram as a picture.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};
use volfilter::{
    Device, Filter, Input, Runner,
    internal::{
        JobName, Location, Request, SideFile, Statistics, counted, csv_line, failed_inputs,
        first_cells, inputs_to_read, measure_statistics, pretty_json, rounded,
    },
};

use super::{
    canvas::{CHARACTER_WIDTH, Canvas, GAP, LINE_HEIGHT, caption},
    flags::StatsFlags,
    print, print_lines,
    records::check_png,
    status,
    terminal::{self, Progress, Verbosity},
};

const MOST_HISTOGRAMS: usize = 16;

/// One channel of one input.
type Row = (JobName, Statistics);

pub fn run(flags: &StatsFlags, mut request: Request, verbosity: Verbosity) -> Result<u8> {
    check_png("--histogram", flags.histogram.as_deref())?;
    request.options.device = Device::Cpu;
    request.filter = flags.mask.iter().fold(Filter::default(), Filter::mask);
    request.also_written = flags.histogram.iter().cloned().collect();
    let (runner, policy) = (Runner::for_command(&request.options)?, request.options.policy());
    let is_batch = flags.inputs.len() > 1 || flags.recursive || request.takes_all_series;
    let listing = is_batch.then(|| inputs_to_read(&flags.inputs, flags.recursive, &request));
    let listing = listing.transpose()?;
    let picture =
        flags.histogram.as_ref().map(|path| SideFile::create(path, policy)).transpose()?;

    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    let mut measure = |request: &Request, path: &Path, name: JobName| {
        let input = Input::at(&Location::from_argument(path), &request.options)?;
        let (channels, notes) = measure_statistics(request, input, &runner, &())?;
        verbosity.notes(&notes);
        rows.extend(channels.into_iter().map(|channel| (name.clone(), channel)));
        Ok(())
    };
    if let Some((entries, notes)) = &listing {
        verbosity.notes(notes);
        let progress = Progress::of_files(entries.len(), verbosity);
        for entry in entries {
            if let Err(error) =
                measure(&entry.request(&request), &entry.input, entry.name(&request))
            {
                terminal::error(&entry.blame(error).to_string());
                failed.push(&*entry.input);
            }
            progress.advance(1);
        }
    } else {
        measure(&request, &flags.inputs[0], (flags.inputs[0].display().to_string(), None))?;
    }

    if flags.json {
        print_json(&rows, is_batch)?;
    } else if flags.csv || is_batch {
        print_table(&rows, flags.csv)?;
    } else {
        print_lines(&Vec::from_iter(rows.iter().map(|row| lines(&row.1))).join(&String::new()))?;
    }
    if let Some(picture) = picture.filter(|_| !rows.is_empty()) {
        if rows.len() > MOST_HISTOGRAMS {
            let all = rows.len();
            verbosity.notes(&[format!("the picture shows {MOST_HISTOGRAMS} of {all} histograms")]);
        }
        picture.finish(&histograms(&rows[..rows.len().min(MOST_HISTOGRAMS)], is_batch).to_png())?;
    }
    if failed.is_empty() {
        return Ok(status::DONE);
    }
    let count = counted(failed.len() as u64, "file");
    terminal::line(&format!("{count} failed; {}", failed_inputs(failed.into_iter())));
    Ok(status::FILE_OR_DATA)
}

fn print_json(rows: &[Row], is_batch: bool) -> Result<()> {
    let channels = rows.iter().map(|(name, found)| {
        let mut fields = first_cells(Some(name).filter(|_| is_batch));
        fields.extend(found.to_json().as_object().cloned().unwrap_or_default());
        fields
    });
    print(pretty_json(&json!({ "channels": Value::from_iter(channels) })).as_bytes())
}

/// Prints CSV, or else aligned columns with rounded numbers.
fn print_table(rows: &[Row], as_csv: bool) -> Result<()> {
    let cells =
        |(name, found): &Row| first_cells(Some(name)).into_iter().chain(found.cells()).collect();
    let rows: Vec<Map<_, _>> = rows.iter().map(cells).collect();
    let header = rows.first().map(|row| Vec::from_iter(row.keys().map(|name| json!(name))));
    let lines = header.into_iter().chain(rows.iter().map(|row| row.values().cloned().collect()));
    if as_csv {
        return print(&Vec::from_iter(lines.flat_map(csv_line)));
    }
    let spell = |cell: Value| match cell {
        Value::String(text) => text,
        other => spelled(other.as_f64().unwrap_or(f64::NAN), 5),
    };
    let lines: Vec<Vec<_>> = lines.map(|line| line.into_iter().map(spell).collect()).collect();
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths = Vec::from_iter((0..lines.first().map_or(0, Vec::len)).filter_map(width));
    let aligned = |line: &Vec<String>| {
        let numbers =
            line.iter().zip(&widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
        format!("{:1$}", line[0], widths[0]) + &String::from_iter(numbers)
    };
    print_lines(&Vec::from_iter(lines.iter().map(aligned)))
}

/// Rounds a number, but never its whole part, so that counts and sums stay exact.
fn spelled(value: f64, digits: usize) -> String {
    match value.abs() {
        size if size.is_nan() => "none".into(),
        size if (10_f64.powi(digits as i32)..1e16).contains(&size) => format!("{value:.0}"),
        _ => rounded(value, digits),
    }
}

fn lines(found: &Statistics) -> Vec<String> {
    let counts = found.counts.map(|(name, count)| (name.to_owned(), count.to_string()));
    let measures = found.measures.map(|(name, value)| (name.to_owned(), spelled(value, 7)));
    let percentiles = found.percentiles.map(|(at, it)| (format!("{at}%"), spelled(it, 7)));
    let rows = counts.into_iter().chain(measures).chain(percentiles);
    rows.map(|(name, value)| format!("{:10}{value}", name + ":")).collect()
}

/// Draws the counts on a logarithmic scale, because the background would dwarf everything else.
fn histograms(rows: &[Row], is_batch: bool) -> Canvas {
    const PLOT: [usize; 2] = [768, 220];
    const PARTS: usize = 5;
    let ([width, height], heading) = (PLOT, LINE_HEIGHT * (1 + usize::from(is_batch)));
    let pitch = heading + height + LINE_HEIGHT + 2 * GAP;
    let mut canvas = Canvas::new(width + 2 * GAP, rows.len() * pitch + GAP);
    for (index, (name, Statistics { counts, measures, histogram, .. })) in rows.iter().enumerate() {
        let ([min, max, .., otsu, _], top) =
            (measures.map(|it| it.1), GAP + index * pitch + heading);
        let [channel, count, ..] = counts.map(|it| it.1);
        let title =
            format!("channel {channel}: {count} voxels, log scale; red: otsu {}", spelled(otsu, 7));
        if is_batch {
            canvas.write([GAP, top - heading], &caption(name, width));
        }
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
