//! What a job changes of its input's header.

use super::options::WriteOptions;
use crate::{
    format::header::{Header, Position, axes::Axis, subset::Subset},
    volume::{Effect, Grid, Region, Spacing, Values, X, Y, Z},
};

/// The input's header beside the output's, so that a format can patch just what differs.
pub struct HeaderPatch<'a> {
    pub input: &'a Header,
    /// The output's header has no native metadata and no position.
    pub output: Header,
    /// The box that is written, in voxels of the grid.
    pub region: Region,
    pub grid: Grid,
    pub subset: Subset,
    /// The spacing of the input's voxels, which the user may have corrected.
    pub input_spacing: Spacing,
    is_spacing_given: bool,
    /// Whether the job writes every plane of the input, be it slice by slice or in shards.
    pub keeps_all_planes: bool,
    pub effect: Effect,
    /// See [`WriteOptions::mask_value`].
    pub mask_value: Option<f64>,
}

impl<'a> HeaderPatch<'a> {
    pub fn new(input: &'a Header, options: &WriteOptions) -> Self {
        Self::of_region(input, options, options.region.clone())
    }

    /// Returns the patch for the flat image of one z-plane of the grid.
    pub fn to_slice(input: &'a Header, options: &WriteOptions, z: usize) -> Self {
        let [x, y, _] = options.region.clone();
        let mut patch = Self::of_region(input, options, [x, y, z..z + 1]);
        patch.output.axes.retain(|dimension| dimension.axis != Axis::Z);
        patch
    }

    fn of_region(input: &'a Header, options: &WriteOptions, region: Region) -> Self {
        let (grid, input_spacing) = (options.grid, options.spacing.unwrap_or(input.spacing));
        let steps = [X, Y, Z].map(|axis| Some(grid.step(axis, input_spacing.steps[axis]?)));
        let mut output = Header {
            scale: options.scale,
            values: options.values,
            spacing: Spacing { steps, ..input_spacing },
            seconds_per_frame: input.seconds_per_frame,
            ..Header::new(options.sample, options.subset.axes(input))
        };
        for dimension in &mut output.axes {
            dimension.size = dimension.axis.spatial().map_or(dimension.size, |it| region[it].len());
        }
        let keeps_all_planes =
            options.all_planes().len() == input.size(Axis::Z) && grid.keeps(Z, input.extent());
        Self {
            input,
            output,
            region,
            grid,
            subset: options.subset.clone(),
            input_spacing,
            is_spacing_given: options.spacing.is_some(),
            keeps_all_planes,
            effect: options.effect,
            mask_value: options.mask_value,
        }
    }

    /// Whether the user corrects the spacing, or settles a doubt about it. A new grid does not
    /// count.
    pub fn alters_spacing(&self) -> bool {
        self.input_spacing != self.input.spacing
            || self.is_spacing_given && self.input.doubt_about_spacing().is_some()
    }

    /// Whether the output has another grid along the axis than the input has.
    pub fn regrids(&self, axis: usize) -> bool {
        !self.grid.keeps(axis, self.input.extent())
    }

    pub fn regrids_any(&self) -> bool {
        [X, Y, Z].into_iter().any(|axis| self.regrids(axis))
    }

    /// Whether the axis is cropped or has another grid.
    pub fn resizes(&self, axis: usize) -> bool {
        self.region[axis].len() != self.input.extent()[axis] || self.regrids(axis)
    }

    pub fn resizes_planes(&self) -> bool {
        self.resizes(X) || self.resizes(Y)
    }

    /// The centre of the output's first voxel, in voxels of the input.
    pub fn shift(&self, axis: usize) -> f64 {
        self.grid.edge(axis, self.region[axis].start as f64 + 0.5) - 0.5
    }

    /// Where an index of the input lies in the output.
    pub fn output_index(&self, axis: usize, index: f64) -> f64 {
        (index - self.shift(axis)) / self.grid.scale[axis]
    }

    /// Returns the input's index for a channel or time point of the output.
    pub fn input_index(&self, axis: Axis, index: usize) -> usize {
        self.subset.input_index(self.input, axis, index)
    }

    /// Returns the output's indices for a channel or time point of the input: none, one, or one for
    /// each split sample.
    pub fn output_indices(&self, axis: Axis, index: usize) -> Vec<usize> {
        match (axis, &self.subset.channels, &self.subset.times) {
            (Axis::Time, _, Some(times)) => {
                Vec::from_iter(times.contains(&index).then(|| index - times.start))
            }
            (Axis::Channel, Some(channels), _) => {
                let samples = self.input.size(Axis::Sample);
                let firsts = channels.iter().step_by(self.output.size(Axis::Sample)).enumerate();
                firsts.filter(|(_, it)| *it / samples == index).map(|(place, _)| place).collect()
            }
            _ => vec![index],
        }
    }

    /// Picks the records of the output's channels. Returns none unless each input channel has one.
    pub fn of_channels<T: Clone>(&self, records: &[T]) -> Vec<T> {
        match &self.subset.channels {
            _ if records.len() != self.input.channels() => Vec::new(),
            Some(channels) => channels.iter().map(|&it| records[it].clone()).collect(),
            None => records.to_vec(),
        }
    }

    /// Returns the input's colour for each channel of the output, or no colours. RGB samples are
    /// red, green and blue, and alpha is white.
    pub fn channel_colours(&self) -> Vec<[u8; 3]> {
        self.of_channels(&self.input.channel_colours)
    }

    /// Returns the input's name for each channel of the output, or no names. The samples of a
    /// colour pixel share one name.
    pub fn pixel_names(&self) -> Vec<String> {
        let names = self.of_channels(&self.input.channel_names);
        names.into_iter().step_by(self.output.size(Axis::Sample)).collect()
    }

    /// Whether colour samples become channels.
    pub fn splits_pixels(&self) -> bool {
        self.subset.splits_pixels(self.input)
    }

    /// The output's origin in the unit of its spacing, if the input has one but no direction.
    pub fn origin(&self) -> Option<[f64; 3]> {
        let Position::Origin(origin) = self.input.position else { return None };
        let Spacing { steps, unit } = self.input_spacing;
        let units = self.input.spacing.unit.zip(unit);
        let factor = units.map_or(1.0, |(old, new)| old.nanometres() / new.nanometres());
        Some([X, Y, Z].map(|it| origin[it] * factor + self.shift(it) * steps[it].unwrap_or(1.0)))
    }

    /// Whether each value keeps its meaning, so that a palette, the colours of labels and a label
    /// intent stay true.
    pub fn keeps_codes(&self) -> bool {
        self.effect == Effect::Selects && self.output.values == self.input.values
    }

    /// Whether the values are still on the input's scale, so that a display range, a unit of
    /// values or min-is-white stays true.
    pub fn keeps_range(&self) -> bool {
        self.keeps_codes()
            || self.effect == Effect::Blends && self.input.values == Values::Intensity
    }

    pub fn alters_values(&self) -> bool {
        self.output.sample != self.input.sample || self.output.scale != self.input.scale
    }
}
