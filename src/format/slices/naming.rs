//! The files of an output folder: the input's own names, or else one numbered file for each z.

use std::{collections::HashSet, ffi::OsString, ops::Range};

use crate::{
    format::{
        entry::options::WriteOptions,
        header::{
            Header,
            axes::{self, Axis, Dimension},
            subset::Subset,
        },
    },
    volume::Z,
};

pub struct Naming<'a> {
    input: &'a Header,
    depth: usize,
    /// The axes beside z that run through the files, with the output's sizes.
    pub axes: Vec<Dimension>,
    /// There is one stack for each element of `axes`.
    pub stacks: Vec<Stack>,
    /// How far apart the input's files of neighbouring planes are, if their names are kept.
    z_stride: Option<usize>,
}

/// The files that differ only in z.
#[derive(Clone)]
pub struct Stack {
    /// The number of the input's file for the first plane.
    first: usize,
    /// The input's channels and time points that these files hold.
    pub subset: Subset,
}

impl<'a> Naming<'a> {
    pub fn new(input: &'a Header, options: &WriteOptions) -> Self {
        let stacks = vec![Stack { first: 0, subset: options.subset.clone() }];
        let depth = options.grid.extent[Z];
        let numbered = Self { input, depth, axes: Vec::new(), stacks, z_stride: None };
        numbered
            .kept(&options.subset)
            .filter(|_| options.grid.keeps(Z, input.extent()))
            .unwrap_or(numbered)
    }

    /// Keeps the input's names. Returns `None` unless each output file has an input file of its
    /// own.
    fn kept(&self, subset: &Subset) -> Option<Self> {
        let (input, output) = (self.input, subset.axes(self.input));
        let mut kept = Self { axes: Vec::new(), stacks: self.stacks.clone(), ..*self };
        let (mut stride, mut depth) = (input.slice_names.len(), 1);
        for &Dimension { axis, size } in input.axes.iter().filter(|it| it.size > 1) {
            if stride <= 1 {
                break;
            }
            stride = Some(stride / size).filter(|_| stride.is_multiple_of(size))?;
            match axis {
                Axis::Z => (kept.z_stride, depth) = (Some(stride), size),
                Axis::Channel | Axis::Time => kept.divide(subset, &output, axis, stride),
                _ => return None,
            }
        }
        kept.z_stride.get_or_insert(0);
        let firsts: HashSet<_> = kept.stacks.iter().map(|stack| stack.first).collect();
        let has_all_planes = depth == self.depth && depth == input.size(Axis::Z);
        (stride == 1 && has_all_planes && firsts.len() == kept.stacks.len()).then_some(kept)
    }

    /// Makes a stack for each channel, or each time point, of the output.
    fn divide(&mut self, all: &Subset, output: &[Dimension], axis: Axis, stride: usize) {
        let (size, samples) = (axes::size_of(output, axis), axes::size_of(output, Axis::Sample));
        let input = self.input;
        let part = |stack: &Stack, index: usize| {
            let old = all.input_index(input, axis, index);
            let subset = match axis {
                Axis::Time => Subset { times: Some(old..old + 1), ..stack.subset.clone() },
                _ => {
                    let chosen = |it| all.channels.as_ref().map_or(it, |channels| channels[it]);
                    let channels = (index * samples..(index + 1) * samples).map(chosen).collect();
                    Subset { channels: Some(channels), times: stack.subset.times.clone() }
                }
            };
            Stack { first: stack.first + old * stride, subset }
        };
        let parts = self.stacks.iter().flat_map(|it| (0..size).map(move |index| part(it, index)));
        self.stacks = parts.collect();
        self.axes.push(Dimension::new(axis, size));
    }

    pub fn keeps_names(&self) -> bool {
        self.z_stride.is_some()
    }

    /// Returns, for each name, the number of the input's file that has that name.
    pub fn sources(&self, planes: Range<usize>) -> impl Iterator<Item = usize> {
        let stride = self.z_stride.unwrap_or(1);
        self.stacks.iter().flat_map(move |it| planes.clone().map(move |z| it.first + z * stride))
    }

    /// Returns the names of these planes, stack by stack.
    pub fn names(&self, planes: Range<usize>) -> impl Iterator<Item = OsString> {
        let digits = (self.depth - 1).to_string().len().max(4);
        self.sources(planes).map(move |number| match self.keeps_names() {
            true => self.input.slice_names[number].clone(),
            false => format!("slice_{number:0digits$}.tif").into(),
        })
    }
}
