//! The record of which queue did what and when, as an SVG picture or as a Chrome trace.

use std::{fmt::Write, path::Path};

use serde_json::{Value, json};

use super::side_file::MARK;
use crate::{
    error::{Error, Result},
    message::{JobOption, message},
    stream::record::{Activity, Span},
    text::{duration, pretty_json, printable},
};

/// Each activity with its name and its colour, from a palette that colour-blind eyes tell apart.
const ACTIVITIES: [(Activity, &str, &str); 5] = [
    (Activity::Read, "read", "#0072b2"),
    (Activity::Upload, "upload", "#56b4e9"),
    (Activity::Kernel, "kernel", "#d55e00"),
    (Activity::Download, "download", "#cc79a7"),
    (Activity::Write, "write", "#009e73"),
];

/// Sums the seconds that all queues spent in one activity.
fn busy(spans: &[Span], activity: Activity) -> f64 {
    let spans = spans.iter().filter(|span| span.activity == activity);
    spans.fold(0.0, |sum, span| sum + span.end - span.start)
}

/// Lists the name of each activity with its seconds.
pub fn busy_seconds(spans: &[Span]) -> impl Iterator<Item = (&'static str, f64)> {
    ACTIVITIES.iter().map(|&(activity, name, _)| (name, busy(spans, activity)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimelineStyle {
    Svg,
    ChromeTrace,
}

impl TimelineStyle {
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
            Some("svg") => Ok(Self::Svg),
            Some("json") => Ok(Self::ChromeTrace),
            _ => Err(Error::usage(message!(
                JobOption::Timeline.set_to(path.display()),
                ": end the name in .svg for a picture, or .json for a Chrome trace"
            ))),
        }
    }

    pub fn render(self, title: &str, spans: &[Span]) -> String {
        match self {
            Self::Svg => svg(title, spans),
            Self::ChromeTrace => chrome_trace(title, spans),
        }
    }
}

/// Lists the queues in the order in which data passes through them.
fn queues(spans: &[Span]) -> Vec<&str> {
    let mut queues: Vec<_> = spans.iter().map(|it| (it.activity as u8, &*it.queue)).collect();
    queues.sort_unstable();
    let mut names = Vec::new();
    for (_, name) in queues {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn chrome_trace(title: &str, spans: &[Span]) -> String {
    let label = |kind: &str, row: usize, name: &str| json!({ "name": kind, "ph": "M", "pid": 1, "tid": row, "args": { "name": name } });
    let mut events = vec![label("process_name", 0, title)];
    for (row, queue) in queues(spans).into_iter().enumerate() {
        events.push(label("thread_name", row + 1, queue));
        events.extend(spans.iter().filter(|span| span.queue == queue).map(|span| {
            json!({
                "name": span.activity, "cat": queue, "ph": "X", "pid": 1, "tid": row + 1,
                "ts": span.start * 1e6, "dur": (span.end - span.start) * 1e6,
                "args": { "slab": span.slab },
            })
        }));
    }
    pretty_json(
        &json!({ "origin": MARK, "displayTimeUnit": "ms", "traceEvents": Value::from(events) }),
    )
}

const WIDTH: f64 = 1000.0;
const MARGIN: f64 = 16.0;
const TOP: f64 = 44.0;
const ROW: f64 = 32.0;
const BAR: f64 = 22.0;
/// A generous width of one character of the labels.
const CHARACTER: f64 = 7.2;

fn svg(title: &str, spans: &[Span]) -> String {
    let queues = queues(spans);
    let longest = queues.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let left = 2.0 * MARGIN + CHARACTER * longest as f64;
    let right = WIDTH - 90.0;
    let end = spans.iter().map(|span| span.end).fold(1e-6, f64::max);
    let x_of = |seconds: f64| left + (right - left) * seconds / end;
    let bottom = TOP + ROW * queues.len() as f64;
    let height = bottom + 66.0;

    let mut picture = Picture(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <desc>{MARK}</desc>\n"
    ));
    picture.rectangle([0.0, 0.0, WIDTH, height], "#fff", "");
    let title: String = title.chars().take(120).collect();
    picture.text([MARGIN, 26.0], "font-size=\"15\"", &title);

    let step = tick_step(end);
    for seconds in (0..).map(|tick| f64::from(tick) * step).take_while(|seconds| *seconds <= end) {
        picture.rectangle([x_of(seconds) - 0.5, TOP, 1.0, bottom - TOP + 4.0], "#ddd", "");
        let label = if seconds == 0.0 { "0".into() } else { duration(seconds) };
        picture.text([x_of(seconds), bottom + 19.0], "text-anchor=\"middle\"", &label);
    }

    for (row, queue) in queues.into_iter().enumerate() {
        let top = TOP + ROW * row as f64 + (ROW - BAR) / 2.0;
        let own: Vec<_> = spans.iter().filter(|span| span.queue == queue).collect();
        let share = own.iter().map(|span| span.end - span.start).sum::<f64>() / end;
        picture.text([left - MARGIN, top + 16.0], "text-anchor=\"end\"", queue);
        picture.text([right + 10.0, top + 16.0], "", &format!("{:.0}% busy", 100.0 * share));
        for span in own {
            let (_, name, colour) = ACTIVITIES[span.activity as usize];
            let (x, width) = (x_of(span.start), x_of(span.end) - x_of(span.start));
            // A thin gap separates neighbouring slabs, unless the bar is too narrow for one.
            let width = if width > 4.0 { width - 1.0 } else { width.max(0.3) };
            let hint = format!("{name} slab {}: {}", span.slab, duration(span.end - span.start));
            picture.rectangle([x, top, width, BAR], colour, &hint);
            let number = span.slab.to_string();
            if width > CHARACTER * number.len() as f64 + 4.0 {
                let style = "text-anchor=\"middle\" fill=\"#fff\" font-size=\"11\"";
                picture.text([x + width / 2.0, top + 15.0], style, &number);
            }
        }
    }

    let mut x = left;
    for (activity, name, colour) in ACTIVITIES {
        if spans.iter().any(|span| span.activity == activity) {
            let label = format!("{name} {}", duration(busy(spans, activity)));
            picture.rectangle([x, bottom + 38.0, 13.0, 13.0], colour, "");
            picture.text([x + 19.0, bottom + 49.0], "", &label);
            x += 40.0 + CHARACTER * label.len() as f64;
        }
    }
    picture.0 + "</svg>\n"
}

/// Returns the round step that divides `span` into at most ten parts.
fn tick_step(span: f64) -> f64 {
    let decade = 10f64.powf((span / 10.0).log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|factor| factor * decade);
    steps.into_iter().find(|step| span / step <= 10.0).unwrap_or(10.0 * decade)
}

struct Picture(String);

impl Picture {
    fn rectangle(&mut self, [x, y, width, height]: [f64; 4], colour: &str, hint: &str) {
        let hint = if hint.is_empty() { String::new() } else { format!("<title>{hint}</title>") };
        let _ = writeln!(
            self.0,
            "<rect x=\"{x:.2}\" y=\"{y}\" width=\"{width:.2}\" height=\"{height}\" \
             fill=\"{colour}\">{hint}</rect>"
        );
    }

    fn text(&mut self, [x, y]: [f64; 2], style: &str, text: &str) {
        let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let _ = writeln!(self.0, "<text x=\"{x:.1}\" y=\"{y}\" {style}>{text}</text>");
    }
}
