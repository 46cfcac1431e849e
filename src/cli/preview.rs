//! Lays sections out as a table: a row for each view, and columns for before, after and difference.

use volfilter::internal::{Preview, rounded};

use super::canvas::{CHARACTER_WIDTH, Canvas, Colour, LINE_HEIGHT};

const GAP: usize = 12;
const NAN_COLOUR: Colour = [255, 0, 255];
/// The share of values at each end that may saturate, so that hot pixels do not set the contrast.
const SATURATED: f64 = 0.005;
const AXIS_NAMES: [char; 3] = ['x', 'y', 'z'];

/// One column of panels.
#[derive(Clone)]
struct Column {
    heading: String,
    views: [Vec<f64>; 3],
    range: [f64; 2],
    /// Colours for the bottom, middle and top of the range.
    palette: [Colour; 3],
    /// A mask for each view. The pixels inside it are tinted red.
    marked: Option<[Vec<f64>; 3]>,
}

impl Column {
    fn grey(name: &str, views: [Vec<f64>; 3], range: [f64; 2]) -> Self {
        let heading = format!("{name}: {} to {}", rounded(range[0], 4), rounded(range[1], 4));
        Self { heading, views, range, palette: [[0; 3], [128; 3], [255; 3]], marked: None }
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

    fn pixel(&self, view: usize, index: usize) -> Colour {
        let [red, green, blue] = self.colour(self.views[view][index]);
        match self.marked.as_ref().is_some_and(|marks| marks[view][index] != 0.0) {
            true => [u8::MAX - (u8::MAX - red) / 4, green / 3, blue / 3],
            false => [red, green, blue],
        }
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

pub fn to_png(title: &str, Preview { before, after }: &Preview) -> Vec<u8> {
    let [old, new] = [before, after].map(|it| it.views.each_ref().map(|view| view.values.clone()));
    let ranges = [&old, &new].map(|views| usual_range(views.iter().flatten().copied()));
    let ranges = shared_range(ranges[0], ranges[1]).map_or(ranges, |shared| [shared; 2]);
    // An empty mask is black.
    let ranges = ranges.map(|range| if range == [0.0; 2] { [0.0, 1.0] } else { range });
    let (old, new) =
        (Column::grey("before", old, ranges[0]), Column::grey("after", new, ranges[1]));
    let overlay = Column::overlay(&old, &new).filter(|_| ranges[0] != ranges[1]);
    let last = overlay.unwrap_or_else(|| Column::difference(&old, &new));
    let columns = [old, new, last];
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
        canvas.write([GAP, top], &format!("{across}{down} at {through} = {}", view.at));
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
