//! The header of each file of an output folder.

use std::{borrow::Cow, ffi::OsString, io};

use super::naming::{Naming, Stack};
use crate::{
    format::{
        entry::{header_patch::HeaderPatch, options::WriteOptions},
        header::{
            Header, Native,
            axes::{self, Axis, Dimension},
            subset::Subset,
        },
        tiff::{self, SliceHeaders},
    },
    volume::Z,
};

/// The files that one run writes, numbered stack by stack.
pub struct Slices {
    /// The axes that run through the files, slowest first.
    pub axes: Vec<Dimension>,
    pub names: Vec<OsString>,
    stacks: Vec<Stack>,
    /// For each file, the input's metadata of its channel. Empty if one header describes all
    /// channels.
    metadata: Vec<Native>,
    headers: SliceHeaders,
    options: WriteOptions,
}

impl Slices {
    pub fn new(input: &Header, options: &WriteOptions) -> io::Result<Self> {
        let (naming, planes) = (Naming::new(input, options), &options.region[Z]);
        let axes = [&naming.axes[..], &[Dimension::new(Axis::Z, planes.len())]].concat();
        // The header is copied for each file, so it must not grow with the number of files.
        let slice_names = input.slice_names.iter().take(1).cloned().collect();
        let mut header = Header { slice_names, slice_metadata: Vec::new(), ..input.clone() };
        let (mut stacks, mut metadata) = (naming.stacks.clone(), Vec::new());
        if naming.keeps_names() && !input.slice_metadata.is_empty() {
            let is_outer = |axis| naming.axes.iter().any(|it| it.axis == axis);
            header.axes.retain(|it| !is_outer(it.axis));
            (header.channel_names, header.channel_colours) = Default::default();
            // A file with a single image need not state an order of planes.
            header.is_regrouped &= header.volumes() > header.size(Axis::Sample);
            for stack in &mut stacks {
                stack.subset = within_file(&stack.subset, &header, is_outer);
            }
            let of_channels = &input.slice_metadata;
            metadata = naming
                .sources(planes.clone())
                .map(|it| of_channels[it % of_channels.len()].clone())
                .collect();
        }
        Ok(Self {
            axes,
            names: naming.names(planes.clone()).collect(),
            stacks,
            metadata,
            headers: SliceHeaders::new(&header, options.grid)?,
            options: WriteOptions {
                leftovers: Vec::new(),
                subset: Subset::default(),
                ..options.clone()
            },
        })
    }

    pub fn with_patch<T>(&self, file: usize, use_it: impl FnOnce(&HeaderPatch) -> T) -> T {
        let planes = &self.options.region[Z];
        let (stack, z) = (&self.stacks[file / planes.len()], planes.start + file % planes.len());
        let mut input = self.headers.of(z);
        if let Some(native) = self.metadata.get(file) {
            input = Cow::Owned(Header { native: native.clone(), ..input.into_owned() });
            tiff::name_channels(input.to_mut());
        }
        let options = WriteOptions { subset: stack.subset.clone(), ..self.options.clone() };
        let mut patch = HeaderPatch::to_slice(&input, &options, z);
        patch.output.axes.retain(|it| self.axes.iter().all(|outer| outer.axis != it.axis));
        use_it(&patch)
    }
}

/// Restates a subset of the whole folder as a subset of one file.
fn within_file(subset: &Subset, file: &Header, is_outer: impl Fn(Axis) -> bool) -> Subset {
    let mut within = subset.clone();
    within.times.take_if(|_| is_outer(Axis::Time));
    if is_outer(Axis::Channel) {
        let samples = axes::size_of(&file.axes, Axis::Sample);
        within.channels.iter_mut().flatten().for_each(|channel| *channel %= samples);
        within.channels.take_if(|channels| channels.iter().copied().eq(0..samples));
    }
    within
}
