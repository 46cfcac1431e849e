//! Lays sections out as a table: a row for each view, and columns for before, after and difference.

use volfilter::{
    Values,
    internal::{Preview, rounded},
};

use super::canvas::{CHARACTER_WIDTH, Canvas, Colour, LINE_HEIGHT};

const GAP: usize = 12;
const NAN_COLOUR: Colour = [255, 0, 255];
/// The share of values at each end that may saturate, so that hot pixels do not set the contrast.
const SATURATED: f64 = 0.005;
const RED: Colour = [255, 0, 0];
/// A peak is drawn as a square that reaches this many pixels past it.
const PEAK_REACH: usize = 1;
const AXIS_NAMES: [char; 3] = ['x', 'y', 'z'];

/// One column of panels.
#[derive(Clone)]
struct Column {
    heading: String,
    views: [Vec<f64>; 3],
    range: [f64; 2],
    /// Colours for the bottom, middle and top of the range.
    palette: [Colour; 3],
    /// A mask or labels for each view. The pixels that are not 0 are tinted.
    marked: Option<[Vec<f64>; 3]>,
    /// The tint of a marked value.
    tint: fn(f64) -> Colour,
}

impl Column {
    fn grey(name: &str, views: [Vec<f64>; 3], range: [f64; 2]) -> Self {
        let heading = format!("{name}: {} to {}", rounded(range[0], 4), rounded(range[1], 4));
        Self {
            heading,
            views,
            range,
            palette: [[0; 3], [128; 3], [255; 3]],
            marked: None,
            tint: |_| RED,
        }
    }

    fn difference(before: &Self, after: &Self) -> Self {
        let views: [Vec<f64>; 3] = std::array::from_fn(|view| {
            after.views[view].iter().zip(&before.views[view]).map(|(new, old)| new - old).collect()
        });
        let changes = views.iter().flatten().map(|it| it.abs()).filter(|change| *change > 0.0);
        let [_, limit] = usual_range(changes);
        Self {
            heading: format!("difference: blue -{0}, red +{0}", rounded(limit, 3)),
            views,
            range: [-limit, limit],
            palette: [[20, 80, 170], [240; 3], [190, 30, 35]],
            marked: None,
            tint: |_| RED,
        }
    }

    /// If the result is a mask, draws it in red over the input, which says more than a difference.
    fn overlay(before: &Self, after: &Self) -> Option<Self> {
        let mut marks = after.views.iter().flatten().filter(|value| **value != 0.0);
        let first = marks.next().copied();
        marks.all(|value| Some(*value) == first).then(|| Self {
            heading: "before, and after in red".into(),
            marked: Some(after.views.clone()),
            ..before.clone()
        })
    }

    /// Draws labels in their colours over this column.
    fn with_labels(&self, heading: &str, labels: &[Vec<f64>; 3]) -> Self {
        Self {
            heading: heading.into(),
            marked: Some(labels.clone()),
            tint: colour_of_label,
            ..self.clone()
        }
    }

    fn pixel(&self, view: usize, index: usize) -> Colour {
        let own = self.colour(self.views[view][index]);
        let Some(mark) =
            self.marked.as_ref().map(|marks| marks[view][index]).filter(|it| it.abs() > 0.0)
        else {
            return own;
        };
        let tint = (self.tint)(mark);
        std::array::from_fn(|channel| tint[channel] - tint[channel] / 4 + own[channel] / 4)
    }

    fn colour(&self, value: f64) -> Colour {
        let [low, high] = self.range;
        if value.is_nan() {
            return NAN_COLOUR;
        }
        let place = if value == low && low == high { 0.5 } else { (value - low) / (high - low) };
        let place = 2.0 * place.clamp(0.0, 1.0);
        let lower = usize::from(place > 1.0);
        std::array::from_fn(|channel| {
            let [from, to] = [lower, lower + 1].map(|it| f64::from(self.palette[it][channel]));
            (from + (to - from) * (place - lower as f64)).round() as u8
        })
    }
}

/// Steps round the hues by the golden angle, so that labels with close numbers look different.
fn colour_of_label(label: f64) -> Colour {
    let (hue, depth) = (
        (label * 0.618_033_988_75).rem_euclid(1.0),
        [1.0, 0.6, 0.8][label.rem_euclid(3.0) as usize % 3],
    );
    [5.0, 3.0, 1.0].map(|turn| {
        let place = (turn + 6.0 * hue) % 6.0;
        (255.0 * (1.0 - depth * place.min(4.0 - place).clamp(0.0, 1.0))) as u8
    })
}

/// Widens each mark of a view, so that a single pixel can be seen.
fn widened(marks: &[f64], width: usize) -> Vec<f64> {
    let near =
        |at: usize, length: usize| at.saturating_sub(PEAK_REACH)..length.min(at + PEAK_REACH + 1);
    let around = |pixel: usize| {
        let rows = near(pixel / width, marks.len() / width);
        rows.flat_map(|y| &marks[y * width..][near(pixel % width, width)])
            .copied()
            .fold(0.0, f64::max)
    };
    (0..marks.len()).map(around).collect()
}

/// Returns the range of the finite values without their extremes. If the others are all equal, the
/// extremes are included.
fn usual_range(values: impl Iterator<Item = f64>) -> [f64; 2] {
    let mut values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
    let Some(last) = values.len().checked_sub(1) else { return [0.0; 2] };
    let mut without = |cut: usize| {
        [cut, last - cut].map(|rank| *values.select_nth_unstable_by(rank, f64::total_cmp).1)
    };
    match without((last as f64 * SATURATED) as usize) {
        [low, high] if low < high => [low, high],
        _ => without(0),
    }
}

/// Returns one range for both pictures, unless the filter moved the values elsewhere.
fn shared_range(before: [f64; 2], after: [f64; 2]) -> Option<[f64; 2]> {
    let overlap = before[1].min(after[1]) - before[0].max(after[0]);
    let union = [before[0].min(after[0]), before[1].max(after[1])];
    // Smoothing narrows the range a little. That of a mask or a difference is tiny, or elsewhere.
    let is_shared =
        overlap >= 0.5 * (after[1] - after[0]) && overlap >= 0.1 * (union[1] - union[0]);
    is_shared.then_some(union)
}

pub fn to_png(title: &str, Preview { before, after, values }: &Preview) -> Vec<u8> {
    let [old, mut new] =
        [before, after].map(|it| it.views.each_ref().map(|view| view.values.clone()));
    if after.projects() {
        new = after.views.each_ref().map(|view| widened(&view.values, view.columns.len()));
    }
    let ranges = [&old, &new].map(|views| usual_range(views.iter().flatten().copied()));
    let ranges = shared_range(ranges[0], ranges[1]).map_or(ranges, |shared| [shared; 2]);
    // An empty mask is black.
    let ranges = ranges.map(|range| if range == [0.0; 2] { [0.0, 1.0] } else { range });
    let (old, new) =
        (Column::grey("before", old, ranges[0]), Column::grey("after", new, ranges[1]));
    let columns = if *values == Values::Labels {
        let black = Column { palette: [[0; 3]; 3], ..new.clone() };
        let (alone, over) = (
            black.with_labels("after: labels", &new.views),
            old.with_labels("before, and the labels", &new.views),
        );
        [old, alone, over]
    } else {
        let overlay = Column::overlay(&old, &new).filter(|_| ranges[0] != ranges[1]);
        let last = overlay.unwrap_or_else(|| Column::difference(&old, &new));
        [old, new, last]
    };
    // A flat image has no side views.
    let is_flat = before.views[1].rows.iter().all(|z| *z == before.views[1].rows[0]);
    let views = &before.views[..if is_flat { 1 } else { 3 }];

    let headings = columns.iter().map(|column| column.heading.len() * CHARACTER_WIDTH);
    let panels = before.views.iter().map(|view| view.columns.len());
    let pitch = GAP + headings.chain(panels).max().unwrap_or(0);
    let rows: usize = views.iter().map(|view| LINE_HEIGHT + view.rows.len() + GAP).sum();
    let mut top = 2 * (GAP + LINE_HEIGHT);
    let mut canvas = Canvas::new(GAP + 3 * pitch, top + rows);

    canvas.write([GAP, GAP], title);
    for (index, column) in columns.iter().enumerate() {
        canvas.write([GAP + index * pitch, top - LINE_HEIGHT], &column.heading);
    }
    for (row, view) in views.iter().enumerate() {
        let [across, down, through] = view.axes.map(|axis| AXIS_NAMES[axis]);
        let place = if after.projects() {
            format!(", the maximum along {through}")
        } else {
            format!(" at {through} = {}", view.at)
        };
        canvas.write([GAP, top], &format!("{across}{down}{place}"));
        top += LINE_HEIGHT;
        for (index, column) in columns.iter().enumerate() {
            for pixel in 0..view.values.len() {
                let (x, y) = (pixel % view.columns.len(), pixel / view.columns.len());
                canvas.set([GAP + index * pitch + x, top + y], column.pixel(row, pixel));
            }
        }
        top += view.rows.len() + GAP;
    }
    canvas.to_png()
}
