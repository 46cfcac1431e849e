//! The axes of a stored array, slowest first, and how the user relabels or regroups them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    format::io::reorder::Layout,
    message::{JobOption, Message, message},
};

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

/// Describes the axes for a message, as in `zyx 5x24x18`.
pub fn summary(axes: &[Dimension]) -> String {
    let axes = significant(axes);
    let sizes: Vec<_> = axes.iter().map(|dimension| dimension.size.to_string()).collect();
    format!("{} {}", letters(&axes), sizes.join("x"))
}

/// Spells the `AxisOrder` of planes that run through `stack`, as in `z=5,c=2,y,x`.
pub fn with_sizes(stack: &[Dimension]) -> String {
    let sized = |it: &Dimension| format!("{}={},", it.axis.letter(), it.size);
    let stack: String = significant(stack).iter().map(sized).collect();
    if stack.is_empty() { "z=1,y,x".into() } else { stack + "y,x" }
}

/// The axes of a file, slowest first. Letters such as `tzyx` relabel the axes that it has. A list
/// with sizes, such as `z,c=2,y,x`, regroups all its planes; one size may be left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AxisOrder {
    labels: Vec<Axis>,
    /// The size that is given for each label. The list is empty if the labels only relabel.
    sizes: Vec<Option<usize>>,
}

impl AxisOrder {
    pub(crate) fn regroups(&self) -> bool {
        !self.sizes.is_empty()
    }

    /// The axes before y, with the sizes that are given.
    fn stack(&self) -> impl Iterator<Item = (Axis, Option<usize>)> {
        let all = self.labels.iter().copied().zip(self.sizes.iter().copied());
        all.take_while(|&(axis, _)| axis != Axis::Y)
    }

    fn check_sizes(&self) -> Result<(), &'static str> {
        let image = &self.labels[self.stack().count()..];
        if !matches!(image, [Axis::Y, Axis::X] | [Axis::Y, Axis::X, Axis::Sample]) {
            return Err("with sizes the axes must end in y,x, as in z,c=2,y,x");
        }
        if self.stack().filter(|(_, size)| size.is_none()).count() > 1 {
            return Err("only one size before y may be left out, as in t,z=5,c=2,y,x");
        }
        Ok(())
    }

    /// How many planes the sizes ask for, unless one is left out.
    pub(crate) fn planes(&self) -> Option<usize> {
        let product = |count: usize, (_, size): (_, Option<_>)| Some(count.saturating_mul(size?));
        self.stack().try_fold(1, product)
    }

    /// Returns new axes for the same planes in the same order.
    pub(crate) fn regroup(&self, axes: &[Dimension]) -> Result<Vec<Dimension>, Message> {
        let is_plane = |pair: &[Dimension]| letters(pair) == "yx";
        let Some(y) = axes.windows(2).position(is_plane) else {
            return Err(format!("it has no y-x planes to regroup ({})", summary(axes)).into());
        };
        let option = JobOption::Axes.set_to(self);
        // Planar colours stay with their page, unless the labels or the sizes count them.
        let planes = element_count(&axes[..y]) as usize;
        let keeps_colours = axes[..y].last().is_some_and(|last| {
            last.axis == Axis::Sample
                && self.stack().all(|(axis, _)| axis != Axis::Sample)
                && self.planes().unwrap_or(last.size) != planes
        });
        let (stack, image) = axes.split_at(y - usize::from(keeps_colours));
        let mut named = self.labels.iter().zip(&self.sizes).skip(self.stack().count());
        let differs = named.any(|(&axis, n)| n.is_some_and(|n| n != size_of(image, axis)));
        if differs || self.stack().any(|(axis, _)| image.iter().any(|it| it.axis == axis)) {
            return Err(message!(option, " does not fit its planes of ", summary(image)));
        }
        let count = element_count(stack) as usize;
        let given = self.stack().filter_map(|(_, size)| size).fold(1, usize::saturating_mul);
        match self.planes() {
            Some(_) if given != count => {
                return Err(message!(option, " makes {given} planes, but it has {count}"));
            }
            None if !count.is_multiple_of(given) => {
                return Err(message!(
                    option,
                    " needs a multiple of {given} planes, but it has {count}"
                ));
            }
            _ => {}
        }
        let sized =
            |(axis, size): (_, Option<_>)| Dimension::new(axis, size.unwrap_or(count / given));
        Ok(self.stack().map(sized).chain(image.iter().copied()).collect())
    }

    /// Returns the same axes under these labels. The labels may leave out axes of one element, and
    /// the colour samples.
    pub(crate) fn relabel(&self, axes: &[Dimension]) -> Result<Vec<Dimension>, Message> {
        let names_samples = self.labels.contains(&Axis::Sample);
        let selections: [&dyn Fn(&Dimension) -> bool; 4] = [
            &|old| old.is_significant(),
            &|old| old.is_significant() || old.axis == Axis::Z,
            &|_| true,
            &|old| old.is_significant() && (names_samples || old.axis != Axis::Sample),
        ];
        let fits = |selects: &&dyn Fn(&Dimension) -> bool| {
            axes.iter().filter(|old| selects(old)).count() == self.labels.len()
        };
        let Some(selects) = selections.into_iter().find(fits) else {
            if significant(axes).len() == 2 && self.labels.ends_with(&[Axis::Y, Axis::X]) {
                return Ok(axes.to_vec());
            }
            let (named, found) = (self.labels.len(), significant(axes).len());
            let cause =
                format!(" names {named} axes, but the file has {found} ({})", summary(axes));
            return Err(message!(JobOption::Axes.set_to(self), cause));
        };
        let mut labels = self.labels.iter().copied();
        let relabelled = axes.iter().enumerate().map(|(index, old)| {
            let label = if selects(old) { labels.next() } else { None };
            let axis = match label {
                Some(Axis::Channel) | None if old.axis == Axis::Sample && !names_samples => {
                    old.axis
                }
                Some(label) => label,
                None if self.labels.contains(&old.axis) => Axis::Other(u8::MAX - index as u8),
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
        let (mut labels, mut sizes) = (Vec::new(), Vec::new());
        for item in text.split(',') {
            let (letters, size) = item.split_once('=').map_or((item, None), |(a, n)| (a, Some(n)));
            for letter in letters.trim().chars() {
                match Axis::from_letter(letter) {
                    Some(axis) if labels.contains(&axis) => {
                        return Err(format!("{letter} is there twice"));
                    }
                    Some(axis) => labels.push(axis),
                    None => return Err(format!("{letter:?} is no axis; use t, z, c, y and x")),
                }
            }
            sizes.resize(labels.len(), None);
            match (size.map(|size| size.trim().parse()), sizes.last_mut()) {
                (None, _) => {}
                (Some(Ok(size @ 1..)), Some(last)) if letters.trim().len() == 1 => {
                    *last = Some(size)
                }
                _ => return Err(format!("{item:?} is not one axis and its size, as in c=2")),
            }
        }
        if !labels.contains(&Axis::X) || !labels.contains(&Axis::Y) {
            return Err("the axes must include y and x, as in zyx".into());
        }
        let mut order = Self { labels, sizes };
        let has_sizes = order.sizes.iter().any(Option::is_some);
        match order.check_sizes() {
            Err(cause) if has_sizes => return Err(cause.into()),
            Ok(()) if text.contains(',') => {}
            _ => order.sizes.clear(),
        }
        Ok(order)
    }
}

impl fmt::Display for AxisOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, axis) in self.labels.iter().enumerate() {
            let comma = if self.regroups() && index > 0 { "," } else { "" };
            write!(f, "{comma}{}", axis.letter())?;
            if let Some(Some(size)) = self.sizes.get(index) {
                write!(f, "={size}")?;
            }
        }
        Ok(())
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
