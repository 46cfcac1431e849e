//! What a job did, in words.

use super::{measure::levels::Measured, preview::Preview, report::Report, timeline::busy_seconds};
use crate::{
    format::Subset,
    graph::level::Level,
    message::{JobOption, Message, message},
    spec::setting::Argument,
    stream::record::{Outcome, Span},
    text::{byte_size, counted, dimensions, duration, rounded},
    volume::{Grid, Z, extent_of},
};

/// A report as the command shows it. These methods are not on [`Report`], which is public API.
pub struct Summary<'a>(pub &'a Report);

impl Summary<'_> {
    /// One line with the window, the device and the time.
    pub fn headline(&self) -> String {
        let report = self.0;
        let rate = rounded(report.voxels() as f64 / report.seconds / 1e6, 3);
        let time = duration(report.seconds);
        format!("{} on {} in {time} ({rate} Mvoxel/s)", report.chain(), report.device())
    }

    /// Notes on how many voxels were replaced or clipped, if that applies to the job.
    pub fn counts(&self) -> Vec<Message> {
        let report = self.0;
        let share = |count: u64| {
            let percent = rounded(100.0 * count as f64 / report.voxels().max(1) as f64, 2);
            format!("{} ({percent}%)", counted(count, "voxel"))
        };
        let (output, sample) = (&report.output, report.output_type);
        let mut lines = Vec::new();
        if report.filter.replaces_outliers() {
            // If the grid changed, the voxels may have been counted on another one than the output's.
            let changed = match report.grid == Grid::of(report.extent) {
                true => share(report.changed()),
                false => counted(report.changed(), "voxel"),
            };
            lines.push(message!("{output}: changed {changed}"));
        }
        if report.clipped() > 0 {
            let mut line = message!("{output}: clipped ", share(report.clipped()), " to {sample}");
            if !sample.is_float() {
                let advice = " would keep them, and rescale would map them into its range";
                line.push(message!("; ", JobOption::Type.set_to("f32"), advice));
            }
            lines.push(line);
        }
        lines
    }

    /// Says how much a mask or labels mark, and how many objects they hold.
    pub fn marked(&self) -> Option<String> {
        let (report, marked) = (self.0, self.0.marked?);
        let percent = rounded(100.0 * marked as f64 / report.voxels().max(1) as f64, 4);
        let mut line =
            format!("{}: marked {} ({percent}%)", report.output, counted(marked, "voxel"));
        if let Some(metric) = report.metric.filter(|it| it.unit.is_some()) {
            let power = if metric.is_flat { 2 } else { 3 };
            line += &format!(", {} {}{power}", rounded(metric.volume(marked), 6), metric.symbol());
        }
        let is_part = extent_of(&report.region) != report.grid.extent && report.table.is_none();
        let of = if is_part { "the whole volume has" } else { "in" };
        Some(
            line + &report
                .objects
                .map_or(String::new(), |it| format!(", {of} {}", counted(it, "object"))),
        )
    }

    /// The plan, a line for each topic.
    pub fn plan(&self) -> Vec<String> {
        let Report {
            found, extent, region, grid, passes, outcome: Outcome { schedule, .. }, ..
        } = self.0;
        let volumes = counted(found.volumes as u64, "volume");
        let mut memory = format!("{} on the host", byte_size(schedule.host_bytes));
        if schedule.device_bytes > 0 {
            memory += &format!(", {} on the device", byte_size(schedule.device_bytes));
        }
        if schedule.scratch_bytes > 0 {
            memory += &format!(", {} in scratch files", byte_size(schedule.scratch_bytes as usize));
        }
        let [x, y, z] =
            grid.under(region, *extent).map(|range| format!("{}:{}", range.start, range.end));
        let output = extent_of(region);
        let mut selected = match output[..Z] == extent[..Z] && grid.scale[Z] == 1.0 {
            true => format!("slices {z}"),
            false => format!("{} from {x},{y},{z}", dimensions(output)),
        };
        let Subset { channels, times } = &self.0.selection.subset;
        if let Some(channels) = channels {
            let numbers: Vec<_> = channels.iter().map(usize::to_string).collect();
            selected += &format!(", channel {}", numbers.join(","));
        }
        if let Some(times) = times {
            selected += &format!(", time {}:{}", times.start, times.end);
        }
        let bands = schedule.band.map_or(String::new(), |[x, y]| format!(" in bands of {x}x{y}"));
        let mut lines = vec![
            format!(
                "input:   {}, {volumes} of {} {}",
                self.0.input,
                dimensions(*extent),
                found.sample
            ),
            format!("output:  {}, {selected}, {}", self.0.output, self.0.output_type),
            format!("window:  {}", self.0.chain()),
            format!("device:  {}", self.0.device()),
            format!(
                "slabs:   {} of {}{bands}, in blocks of {}",
                schedule.slabs,
                counted(schedule.slab_depth as u64, "slice"),
                dimensions(schedule.block)
            ),
            format!("memory:  {memory}"),
        ];
        if schedule.slabs == 0 {
            lines.remove(4);
        }
        if !schedule.methods.is_empty() {
            lines.insert(4, format!("method:  {}", in_runs(&schedule.methods)));
        }
        for (index, pass) in passes.iter().enumerate().filter(|_| passes.len() > 1) {
            let mut line = format!("{:<8} {}", format!("pass {}:", index + 1), pass.does);
            if let Some(place) = pass.stored_in {
                line += &format!(" {} in {place}", byte_size(pass.stored_bytes as usize));
            }
            if !pass.methods.is_empty() {
                line += &format!(", by {} on {}", in_runs(&pass.methods), pass.device);
            }
            lines.push(line);
        }
        lines.extend(self.0.deleted.iter().map(|path| format!("delete:  {}", path.display())));
        lines
    }

    /// The busy time of each activity.
    pub fn times(&self) -> String {
        let times = busy_seconds(self.spans()).filter(|(_, seconds)| *seconds > 0.0);
        let times: Vec<_> = times.map(|(name, it)| format!("{name} {}", duration(it))).collect();
        format!("busy:    {}", times.join(", "))
    }

    pub fn spans(&self) -> &[Span] {
        &self.0.outcome.spans
    }

    /// The stages with their windows.
    pub fn chain(&self) -> String {
        self.0.chain()
    }

    /// The preview, if one was asked for, with its heading.
    pub fn preview(&self) -> Option<(String, &Preview)> {
        let title = || Vec::from_iter([self.0.title()].into_iter().chain(self.levels())).join("; ");
        self.0.preview.as_ref().map(|preview| (title(), preview))
    }

    /// The levels of the first channel: those that were measured, and the numbers of thresholds.
    fn levels(&self) -> impl Iterator<Item = String> {
        let sides = self.0.filter.specs.iter().flat_map(|it| [(it, "above"), (it, "below")]);
        let given = sides.filter_map(|(spec, side)| {
            let level = match spec.optional(side)? {
                Argument::Channels(each) => each.get(self.0.selection.channels[0])?.clone(),
                one => one,
            };
            Some(format!("{side} {}", rounded(Level::from(level).given()?, 5)))
        });
        self.0.levels.iter().map(Measured::caption).chain(given)
    }

    /// The numbers in which the scans of a batch are compared, in a few words.
    pub fn findings(&self) -> Vec<String> {
        let percent = |marked| rounded(100.0 * marked as f64 / self.0.voxels().max(1) as f64, 3);
        let marked = self.0.marked.map(|marked| format!("{}% marked", percent(marked)));
        let objects = self.0.objects.map(|count| counted(count, "object"));
        marked.into_iter().chain(objects).chain(self.levels()).collect()
    }
}

/// Lists the methods. One that comes more than three times in a row is named once, with its count.
/// In a long list, such as that of an iteration, each method counts as one such row.
fn in_runs(methods: &[&str]) -> String {
    let mut methods = methods.to_vec();
    if methods.chunk_by(|a, b| a == b).count() > 12 {
        let order = methods.clone();
        methods.sort_by_cached_key(|method| order.iter().position(|it| it == method));
    }
    let words = methods.chunk_by(|a, b| a == b).map(|run| match run.len() {
        1..=3 => run.join(", "),
        times => format!("{} {times} times", run[0]),
    });
    Vec::from_iter(words).join(", ")
}
