//! The axes of a stored array, slowest first, and their relabelling with `--axes`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::format::io::reorder::Layout;

/// What an axis means. No two axes of one array have the same label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Axis {
    X,
    Y,
    Z,
    Time,
    Channel,
    /// The colour samples of one pixel.
    Sample,
    /// Any other axis; the number only tells several apart.
    Other(u8),
}

impl Axis {
    pub fn letter(self) -> char {
        match self {
            Self::X => 'x',
            Self::Y => 'y',
            Self::Z => 'z',
            Self::Time => 't',
            Self::Channel => 'c',
            Self::Sample => 's',
            Self::Other(_) => 'q',
        }
    }

    pub fn from_letter(letter: char) -> Option<Self> {
        [Self::X, Self::Y, Self::Z, Self::Time, Self::Channel, Self::Sample]
            .into_iter()
            .find(|axis| axis.letter() == letter.to_ascii_lowercase())
    }

    /// The index of a spatial axis in an extent.
    pub fn spatial(self) -> Option<usize> {
        [Self::X, Self::Y, Self::Z].iter().position(|&axis| axis == self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimension {
    pub axis: Axis,
    pub size: usize,
}

impl Dimension {
    pub fn new(axis: Axis, size: usize) -> Self {
        Self { axis, size }
    }

    /// Axes of one element say nothing, except that every image has a width and a height.
    pub fn is_significant(&self) -> bool {
        self.size > 1 || matches!(self.axis, Axis::X | Axis::Y)
    }
}

/// The size along `axis`, which is 1 where there is no such axis.
pub fn size_of(axes: &[Dimension], axis: Axis) -> usize {
    axes.iter().find(|dimension| dimension.axis == axis).map_or(1, |dimension| dimension.size)
}

pub fn significant(axes: &[Dimension]) -> Vec<Dimension> {
    axes.iter().copied().filter(Dimension::is_significant).collect()
}

/// The number of elements; it saturates, so that absurd claims fail the limits.
pub fn element_count(axes: &[Dimension]) -> u64 {
    axes.iter().fold(1, |count: u64, dimension| count.saturating_mul(dimension.size as u64))
}

pub fn letters(axes: &[Dimension]) -> String {
    axes.iter().map(|dimension| dimension.axis.letter()).collect()
}

/// For messages: `zyx 5x24x18`.
pub fn summary(axes: &[Dimension]) -> String {
    let axes = significant(axes);
    let sizes: Vec<_> = axes.iter().map(|dimension| dimension.size.to_string()).collect();
    format!("{} {}", letters(&axes), sizes.join("x"))
}

/// New labels for the axes of a file, slowest first, parsed from letters such as `tzyx`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AxisOrder(Vec<Axis>);

impl AxisOrder {
    /// Whether the labels ask for more than one image.
    pub(crate) fn names_a_stack(&self) -> bool {
        self.0.first().is_some_and(|&axis| axis != Axis::Y) && self.0.len() > 2
    }

    /// The same array under these labels. They may leave out axes of one element, and the colour
    /// samples.
    pub(crate) fn relabel(&self, axes: &[Dimension]) -> Result<Vec<Dimension>, String> {
        let names_samples = self.0.contains(&Axis::Sample);
        let selections: [&dyn Fn(&Dimension) -> bool; 4] = [
            &|old| old.is_significant(),
            &|old| old.is_significant() || old.axis == Axis::Z,
            &|_| true,
            &|old| old.is_significant() && (names_samples || old.axis != Axis::Sample),
        ];
        let fits = |selects: &&dyn Fn(&Dimension) -> bool| {
            axes.iter().filter(|old| selects(old)).count() == self.0.len()
        };
        let Some(selects) = selections.into_iter().find(fits) else {
            if significant(axes).len() == 2 && self.0.ends_with(&[Axis::Y, Axis::X]) {
                return Ok(axes.to_vec());
            }
            return Err(format!(
                "--axes {self} names {} axes, but the file has {} ({})",
                self.0.len(),
                significant(axes).len(),
                summary(axes)
            ));
        };
        let mut labels = self.0.iter().copied();
        let relabelled = axes.iter().enumerate().map(|(index, old)| {
            let label = if selects(old) { labels.next() } else { None };
            let axis = match label {
                Some(Axis::Channel) | None if old.axis == Axis::Sample && !names_samples => {
                    old.axis
                }
                Some(label) => label,
                None if self.0.contains(&old.axis) => Axis::Other(u8::MAX - index as u8),
                None => old.axis,
            };
            Dimension::new(axis, old.size)
        });
        Ok(relabelled.collect())
    }
}

impl FromStr for AxisOrder {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut axes = Vec::new();
        for letter in text.chars() {
            match Axis::from_letter(letter) {
                Some(axis) if axes.contains(&axis) => {
                    return Err(format!("{letter} is there twice"));
                }
                Some(axis) => axes.push(axis),
                None => return Err(format!("{letter:?} is no axis; use t, z, c, y and x")),
            }
        }
        if !axes.contains(&Axis::X) || !axes.contains(&Axis::Y) {
            return Err("the axes must include y and x, as in zyx".into());
        }
        Ok(Self(axes))
    }
}

impl fmt::Display for AxisOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|axis| write!(f, "{}", axis.letter()))
    }
}

/// The order in which sources and sinks pass the array: z, y and x last.
pub fn as_streamed(axes: &[Dimension]) -> Vec<Dimension> {
    let mut sorted = axes.to_vec();
    sorted.sort_by_key(|dimension| dimension.axis.spatial().map(std::cmp::Reverse));
    sorted
}

/// The layout of an array whose volumes are numbered in the order of `axes`. `stored` is any order
/// of the same axes.
pub fn layout(axes: &[Dimension], stored: &[Dimension], sample_bytes: usize) -> Layout {
    let others = axes.iter().rev().map(|found| found.axis).filter(|axis| axis.spatial().is_none());
    let streamed: Vec<_> = [Axis::X, Axis::Y, Axis::Z].into_iter().chain(others).collect();
    let place = |&number: &usize| stored.iter().position(|found| found.axis == streamed[number]);
    let mut order: Vec<_> = (0..streamed.len()).collect();
    order.sort_by_key(|number| std::cmp::Reverse(place(number)));
    Layout::new(streamed.iter().map(|&axis| size_of(axes, axis)).collect(), order, sample_bytes)
}
