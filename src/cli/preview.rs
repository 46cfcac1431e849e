//! Lays sections out as a table: a row for each view, and columns for before, after and difference.

use volfilter::{
    Values,
    internal::{Preview, rounded},
};

use super::canvas::{CHARACTER_WIDTH, Canvas, Colour, GAP, LINE_HEIGHT, wrapped};

const NAN_COLOUR: Colour = [255, 0, 255];
/// The share of values at each end that may saturate, so that hot pixels do not set the contrast.
const SATURATED: f64 = 0.005;
const RED: Colour = [255, 0, 0];
/// A peak is drawn as a square that reaches this many pixels past it.
const PEAK_REACH: usize = 1;
const AXIS_NAMES: [char; 3] = ['x', 'y', 'z'];

/// One column of panels.
#[derive(Clone)]
pub struct Column {
    heading: String,
    views: [Vec<f64>; 3],
    /// The pixels in a row of each view.
    widths: [usize; 3],
    pub range: [f64; 2],
    /// Colours for the bottom, middle and top of the range.
    palette: [Colour; 3],
    /// A result to draw over the views. The pixels where it is not 0 are tinted.
    marked: Option<([Vec<f64>; 3], Tint)>,
}

#[derive(Clone, Copy)]
enum Tint {
    /// Red, which is at its strongest from this value on.
    Red(f64),
    ByLabel,
}

impl Column {
    fn grey(name: &str, views: [Vec<f64>; 3], widths: [usize; 3], range: [f64; 2]) -> Self {
        let heading = format!("{name}: {} to {}", rounded(range[0], 4), rounded(range[1], 4));
        Self { heading, views, widths, range, palette: [[0; 3], [128; 3], [255; 3]], marked: None }
    }

    fn difference(before: &Self, after: &Self, preview: &Preview) -> Self {
        let views: [Vec<f64>; 3] = std::array::from_fn(|view| {
            after.views[view].iter().zip(&before.views[view]).map(|(new, old)| new - old).collect()
        });
        let [_, limit] =
            contrast(&views, preview, |it| if it == 0.0 { f64::NAN } else { it.abs() });
        Self {
            heading: format!("difference: blue -{0}, red +{0}", rounded(limit, 3)),
            views,
            range: [-limit, limit],
            palette: [[20, 80, 170], [240; 3], [190, 30, 35]],
            widths: before.widths,
            marked: None,
        }
    }

    /// Draws a result over this column.
    fn under(&self, heading: &str, result: &Self, tint: Tint) -> Self {
        Self { heading: heading.into(), marked: Some((result.views.clone(), tint)), ..self.clone() }
    }

    /// Whether all values that are not 0 are equal, as in a mask.
    fn is_binary(&self) -> bool {
        let mut marks = self.views.iter().flatten().filter(|value| **value != 0.0);
        let first = marks.next();
        marks.all(|value| Some(value) == first)
    }

    /// Whether it shows a result over its own values.
    pub fn is_overlay(&self) -> bool {
        self.marked.is_some()
    }

    /// Draws one view, with its top left corner at the given place.
    pub fn draw(&self, view: usize, canvas: &mut Canvas, [left, top]: [usize; 2]) {
        let width = self.widths[view];
        for pixel in 0..self.views[view].len() {
            canvas.set([left + pixel % width, top + pixel / width], self.pixel(view, pixel));
        }
    }

    fn pixel(&self, view: usize, index: usize) -> Colour {
        let own = self.colour(self.views[view][index]);
        let mark = self.marked.as_ref().map(|(marks, tint)| (marks[view][index].abs(), *tint));
        let (tint, strength) = match mark.filter(|(mark, _)| *mark > 0.0) {
            None => return own,
            Some((mark, Tint::Red(full))) => (RED, (mark / full).min(1.0)),
            Some((label, Tint::ByLabel)) => (colour_of_label(label), 1.0),
        };
        mixed(own, tint, 0.75 * strength)
    }

    fn colour(&self, value: f64) -> Colour {
        let [low, high] = self.range;
        if value.is_nan() {
            return NAN_COLOUR;
        }
        let place = if value == low && low == high { 0.5 } else { (value - low) / (high - low) };
        let place = 2.0 * place.clamp(0.0, 1.0);
        let lower = usize::from(place > 1.0);
        mixed(self.palette[lower], self.palette[lower + 1], place - lower as f64)
    }
}

/// Returns the colour that lies this share of the way between two.
fn mixed(from: Colour, to: Colour, share: f64) -> Colour {
    std::array::from_fn(|channel| {
        let [from, to] = [from, to].map(|colour| f64::from(colour[channel]));
        (from + (to - from) * share).round() as u8
    })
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

/// Returns the usual range of `measure` over the views. If lone voxels, such as hot pixels, would more
/// than double that range, they are left out.
fn contrast(views: &[Vec<f64>; 3], preview: &Preview, measure: fn(f64) -> f64) -> [f64; 2] {
    let pixels = views.iter().zip(&preview.before.views);
    let mut voxels = Vec::from_iter(
        pixels.flat_map(|(values, it)| values.iter().zip(it.columns.iter().cycle())),
    );
    voxels.dedup_by_key(|(_, column)| *column);
    let medians = voxels.windows(3).map(|three| {
        let [a, b, c] = [0, 1, 2].map(|it| *three[it].0);
        a.min(b).max(a.max(b).min(c))
    });
    let all = usual_range(views.iter().flatten().copied().map(measure));
    let [low, high] = usual_range(medians.map(measure));
    if low < high && 2.0 * (high - low) < all[1] - all[0] { [low, high] } else { all }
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

/// Returns the input, the result, and the two compared if they can be.
pub fn columns(preview @ Preview { before, after, values, .. }: &Preview) -> Vec<Column> {
    let widths = before.views.each_ref().map(|view| view.columns.len());
    let [old, mut new] =
        [before, after].map(|it| it.views.each_ref().map(|view| view.values.clone()));
    if after.projects() && *values != Values::Intensity {
        new = after.views.each_ref().map(|view| widened(&view.values, view.columns.len()));
    }
    let ranges = [&old, &new].map(|views| contrast(views, preview, |it| it));
    let shared = shared_range(ranges[0], ranges[1]).filter(|_| *values == Values::Intensity);
    // An empty mask is black.
    let ranges = shared
        .map_or(ranges, |shared| [shared; 2])
        .map(|it| if it == [0.0; 2] { [0.0, 1.0] } else { it });
    let (old, new) = (
        Column::grey("before", old, widths, ranges[0]),
        Column::grey("after", new, widths, ranges[1]),
    );
    if *values == Values::Labels {
        let black = Column { palette: [[0; 3]; 3], ..new.clone() };
        let over = old.under("before, and the labels", &new, Tint::ByLabel);
        return vec![old, black.under("after: labels", &new, Tint::ByLabel), over];
    }
    // A new mask says more over the input than as a difference, and so does a sparse result.
    let is_new_mask = new.is_binary() && (ranges[0] != ranges[1] || !old.is_binary());
    let last = if is_new_mask || after.projects() {
        let full = if new.is_binary() { 0.0 } else { new.range[1] };
        Some(old.under("before, and after in red", &new, Tint::Red(full)))
    } else {
        preview.is_comparable.then(|| Column::difference(&old, &new, preview))
    };
    [old, new].into_iter().chain(last).collect()
}

pub fn to_png(title: &str, preview @ Preview { before, after, .. }: &Preview) -> Vec<u8> {
    let columns = columns(preview);
    let mut views = Vec::from_iter(before.views.iter().enumerate());
    views.retain(|(_, view)| preview.flat_axis.is_none_or(|axis| view.axes[2] == axis));

    let headings = columns.iter().map(|column| column.heading.len() * CHARACTER_WIDTH);
    let panels = before.views.iter().map(|view| view.columns.len());
    let pitch = GAP + headings.chain(panels).max().unwrap_or(0);
    let rows: usize = views.iter().map(|(_, view)| LINE_HEIGHT + view.rows.len() + GAP).sum();
    let title = wrapped(title, columns.len() * pitch - GAP);
    let mut top = 2 * GAP + (title.len() + 1) * LINE_HEIGHT;
    let mut canvas = Canvas::new(GAP + columns.len() * pitch, top + rows);

    canvas.write_lines([GAP, GAP], &title);
    for (index, column) in columns.iter().enumerate() {
        canvas.write([GAP + index * pitch, top - LINE_HEIGHT], &column.heading);
    }
    for (row, view) in views {
        let [across, down, through] = view.axes.map(|axis| AXIS_NAMES[axis]);
        let place = if after.projects() {
            format!(", the maximum along {through}")
        } else {
            format!(" at {through} = {}", view.at)
        };
        canvas.write([GAP, top], &format!("{across}{down}{place}"));
        top += LINE_HEIGHT;
        for (index, column) in columns.iter().enumerate() {
            column.draw(row, &mut canvas, [GAP + index * pitch, top]);
        }
        top += view.rows.len() + GAP;
    }
    canvas.to_png()
}
