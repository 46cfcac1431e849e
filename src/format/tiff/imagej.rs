//! ImageJ's flavour: lines of `key=value` that give the hyperstack's axes and its calibration.

use std::io;

use serde::{Deserialize, Serialize};

use super::{
    calibration,
    channels::Channels,
    colour::{keeps_colours, mask_value},
    compose::split_colours,
    imagej_extras::Extras,
    series::{self, Flavour, OpenedTiff, Series},
    tag::{self, Tag, from_latin1},
};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{
            WHITE,
            axes::{self, Axis, Dimension},
            effective_scale, positive,
            units::seconds_in,
        },
        io::fault::refuse,
    },
    volume::{LengthUnit, SampleType, Scale, Spacing, Values, X, Y, Z},
};

/// The axes of a hyperstack with their keys, in ImageJ's own order, fastest first.
const COUNTS: [(Axis, &str); 3] =
    [(Axis::Channel, "channels"), (Axis::Z, "slices"), (Axis::Time, "frames")];
/// The pixel that lies at 0, along x, y and z.
const ORIGIN_KEYS: [&str; 3] = ["xorigin", "yorigin", "zorigin"];
/// The calibration function and its coefficients.
const FUNCTION_KEYS: [&str; 7] = ["cf", "c0", "c1", "c2", "c3", "c4", "vunit"];
/// ImageJ ignores the function on wider values, and without a `vunit`.
const MOST_SCALED_BITS: u16 = 16;
const CENTIMETRE: u64 = 3;

/// The colours of a composite's channels where it has no LUTs. Later ones are white.
const COLOURS: [[u8; 3]; 7] =
    [[255, 0, 0], [0, 255, 0], [0, 0, 255], WHITE, [0, 255, 255], [255, 0, 255], [255, 255, 0]];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    /// Each byte as one character, so that text in any encoding is written back as it was.
    lines: Vec<String>,
    extras: Extras,
}

impl Default for Metadata {
    fn default() -> Self {
        // ImageJ's own mark for files from other programs.
        Self { lines: vec!["ImageJ=1.11a".into()], extras: Extras::default() }
    }
}

pub fn wrote(description: &[u8]) -> bool {
    description.starts_with(b"ImageJ=") || description.starts_with(b"SCIFIO=")
}

fn value_in<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    Some(line.trim_start().strip_prefix(key)?.trim_start().strip_prefix('=')?.trim())
}

impl Metadata {
    /// Keeps the text of a description that has to make way for this flavour.
    pub fn quoting(text: &str) -> Self {
        let mut metadata = Self::default();
        metadata.quote(text);
        metadata
    }

    pub fn quote(&mut self, text: &str) {
        self.extras.add_info(text);
    }

    /// The names are the labels, if those differ only from channel to channel. A single channel
    /// may have its LUT among the `colour` tags.
    pub fn channels(&self, colour: &[Tag]) -> Channels {
        let count = self.count("channels").ok().flatten().unwrap_or(1);
        let names = self.extras.repeated_labels(count);
        let is_named = (count > 1 || self.count("images").is_ok_and(|it| it > Some(1)))
            && self.get("order").is_none();
        let mut colours =
            self.extras.colours(tag::find(colour, tag::COLOUR_MAP).filter(|_| count == 1));
        if colours.is_empty()
            && (2..=COLOURS.len()).contains(&count)
            && self.get("mode").is_some_and(|it| it != "grayscale")
        {
            colours = COLOURS[..count].into();
        }
        Channels { names: names.filter(|_| is_named).unwrap_or_default(), colours }
    }

    /// Makes LUTs of the header's colours, unless there are some. White needs none.
    fn colour_channels(&mut self, patch: &HeaderPatch) {
        let colours = patch.channel_colours();
        let is_coloured =
            patch.output.size(Axis::Sample) == 1 && colours.iter().any(|&it| it != WHITE);
        if is_coloured && self.extras.add_luts(&colours) && colours.len() > 1 {
            self.set("mode", Some("composite"));
        }
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.lines.iter().rev().find_map(|line| value_in(line, key))
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.parse().ok()
    }

    fn count(&self, key: &str) -> io::Result<Option<usize>> {
        match self.get(key).map(|text| text.parse::<f64>()) {
            Some(Ok(count)) if count >= 0.0 && count.fract() == 0.0 => {
                Ok(Some((count as usize).max(1)))
            }
            Some(_) => refuse!("its ImageJ description is damaged: \"{key}\" is no count"),
            None => Ok(None),
        }
    }

    /// In place if the key is there; `None` removes it.
    fn set(&mut self, key: &str, value: Option<impl ToString>) {
        let place = self.lines.iter().position(|line| value_in(line, key).is_some());
        self.remove(&[key]);
        if let Some(value) = value {
            let line = format!("{key}={}", value.to_string());
            self.lines.insert(place.unwrap_or(self.lines.len()), line);
        }
    }

    fn remove(&mut self, keys: &[&str]) {
        self.lines.retain(|line| keys.iter().all(|key| value_in(line, key).is_none()));
    }

    /// From 0 to `greatest` in each of the channels. `None` leaves the range to the viewer.
    fn set_display_range(&mut self, greatest: Option<f64>, channels: usize) {
        self.set("min", greatest.map(|_| 0));
        self.set("max", greatest);
        self.extras.set_display_ranges(greatest.filter(|_| channels > 1), channels);
    }

    /// Whether it has an info text, ROIs, or labels that are not the names of channels.
    pub fn says_more(&self) -> bool {
        self.extras.says_more(!self.channels(&[]).names.is_empty())
    }

    /// Keeps the LUTs, display ranges and mode of the chosen channels. `count` is how many channels
    /// the description has. Returns whether they were the input's.
    fn choose_channels(&mut self, patch: &HeaderPatch, count: usize) -> bool {
        let Some(channels) = &patch.subset.channels else { return false };
        let (input, output) = (patch.input, &patch.output);
        // A channel is a pixel with all its samples, except where Bio-Formats counts each.
        let samples = if count == input.channels() { 1 } else { input.size(Axis::Sample) };
        let firsts = channels.iter().step_by(output.size(Axis::Sample));
        let chosen: Vec<_> = firsts.map(|channel| channel / samples).collect();
        if count * samples != input.channels() {
            self.extras.choose_channels(&chosen, 0, None);
            return false;
        }
        let mode = self.get("mode").unwrap_or("grayscale").to_owned();
        let usual = || chosen.iter().map(|&it| *COLOURS.get(it).unwrap_or(&WHITE)).collect();
        let split = split_colours(patch);
        let is_split = split.is_some();
        let colours = split.or((count > 1 && mode != "grayscale").then(usual));
        // One channel has its display range in the description, and no mode.
        if let Some([least, greatest]) = self.extras.choose_channels(&chosen, count, colours) {
            self.set("min", Some(least));
            self.set("max", Some(greatest));
        }
        let mode = if is_split { "composite" } else { &mode };
        self.set("mode", (chosen.len() > 1).then_some(mode));
        true
    }

    /// The first pixel's position. ImageJ leaves out the coordinates that are 0.
    pub fn origin(&self, spacing: &Spacing) -> Option<[f64; 3]> {
        let pixels = ORIGIN_KEYS.map(|key| self.number(key));
        let origin =
            [X, Y, Z].map(|it| 0.0 - pixels[it].unwrap_or(0.0) * spacing.steps[it].unwrap_or(1.0));
        (pixels != [None; 3] && origin.iter().all(|it| it.is_finite())).then_some(origin)
    }

    /// Channels, slices and frames in the order of the pages, slowest first.
    fn declared_axes(&self) -> io::Result<Vec<Dimension>> {
        let order = self.get("order").unwrap_or("czt").to_ascii_lowercase();
        let order = order.trim_start_matches("xy").trim_end_matches("(default)");
        let mut axes = Vec::new();
        for (axis, key) in COUNTS {
            if order.len() != 3 || !order.contains(axis.letter()) {
                refuse!("its ImageJ plane order {order:?} is unknown");
            }
            axes.push(Dimension::new(axis, self.count(key)?.unwrap_or(1)));
        }
        axes.sort_by_key(|dimension| std::cmp::Reverse(order.find(dimension.axis.letter())));
        Ok(axes)
    }

    fn scale(&self, notes: &mut Vec<String>) -> Option<Scale> {
        const STRAIGHT_LINE: f64 = 0.0;
        if self.number("cf")? != STRAIGHT_LINE {
            notes.push(
                "its calibration is not a straight line, so the stored values are filtered".into(),
            );
            return None;
        }
        effective_scale(self.number("c1")?, self.number("c0")?)
    }
}

pub fn read(opened: &OpenedTiff, notes: &mut Vec<String>) -> io::Result<Option<Series>> {
    if !wrote(opened.description) {
        return Ok(None);
    }
    let page_format = opened.pages[0].page_format;
    let mut pages = opened.pages.to_vec();
    pages.retain(|page| !page.is_accessory || page.page_format == page_format);
    if page_format.depth != 1 || pages.iter().any(|page| page.page_format != page_format) {
        return opened.misfit("its ImageJ description does not fit its pages");
    }
    let directory = opened.file.directory(pages[0].directory)?;
    let text = from_latin1(opened.description);
    let lines =
        text.split(['\n', '\0']).filter(|line| !line.is_empty()).map(str::to_owned).collect();
    let mut metadata = Metadata { lines, extras: Extras::read(&directory, notes) };
    if page_format.bits > 8 && page_format.samples == 1 && metadata.get("channels").is_none() {
        metadata.extras.take_colour_map(&directory);
    }
    let (mut axes, fault) = stack_axes(&metadata, pages.len(), page_format.samples)?;
    axes.extend(page_format.axes());

    let units = ["unit", "yunit", "zunit"].map(|key| metadata.get(key));
    // ImageJ leaves out a spacing of 1.
    let is_implied = units[0].is_some() && axes::size_of(&axes, Axis::Z) > 1;
    let z = metadata.number("spacing").or(is_implied.then_some(1.0));
    let resolution = directory.sound_tags(&calibration::RESOLUTION_TAGS);
    let mut spacing = calibration::described_spacing(&resolution, units, z);
    // ImageJ takes the tags' unit in this one case, which Micro-Manager writes.
    if units[0] == Some("um") && directory.number(tag::RESOLUTION_UNIT, 0).ok() == Some(CENTIMETRE)
    {
        let [x, y] = calibration::pixel_size(&resolution).0.map(|size| Some(size? * 1e4));
        spacing.steps = [x, y, spacing.steps[Z]];
    }
    let time_unit = seconds_in(metadata.get("tunit").unwrap_or("sec"));
    let seconds_per_frame =
        metadata.number("finterval").and_then(|step| positive(step * time_unit?));
    let is_applied = page_format.bits <= MOST_SCALED_BITS && metadata.get("vunit").is_some();
    let scale = if is_applied { metadata.scale(notes) } else { None };
    let series = Series::new(axes, &pages, Flavour::ImageJ(metadata));
    Ok(Some(Series { spacing: Some(spacing), scale, seconds_per_frame, fault, ..series }))
}

/// The axes that the pages run through, and the fault if the description's counts disagree.
fn stack_axes(
    metadata: &Metadata,
    pages: usize,
    samples: usize,
) -> io::Result<(Vec<Dimension>, Option<String>)> {
    let declared = metadata.declared_axes()?;
    let declared_count = axes::element_count(&declared);
    let images = metadata.count("images")?.map_or(declared_count, |images| images as u64);
    // Bio-Formats counts the samples of a page as channels.
    let samples_are_channels = samples > 1 && axes::size_of(&declared, Axis::Channel) == samples;
    if samples_are_channels && declared_count == (pages * samples) as u64 {
        let stack = declared.into_iter().filter(|found| found.axis != Axis::Channel);
        return Ok((stack.collect(), None));
    }
    let count = images.max(pages as u64);
    if declared_count == count {
        return Ok((declared, None));
    }
    let fault = (declared_count > 1).then(|| {
        format!("its channels, slices and frames make {declared_count} planes, and not its {count}")
    });
    let all = vec![Dimension::new(Axis::Z, usize::try_from(count).unwrap_or(usize::MAX))];
    // The declared axes then only shape the advice. One directory does not count its planes.
    Ok((if fault.is_some() && pages > 1 { declared } else { all }, fault))
}

/// The description and the tags of extras, for `axes` in ImageJ's order.
pub fn describe(
    mut metadata: Metadata,
    patch: &HeaderPatch,
    axes: &[Dimension],
    sets_spacing: bool,
    notes: &mut Vec<String>,
) -> (Vec<u8>, Vec<Tag>) {
    let output = &patch.output;
    let own = patch.input.native.get::<series::Metadata>();
    let is_own = own.is_some_and(|own| matches!(own.flavour, Flavour::ImageJ(_)));
    let several = |count: usize| (count > 1).then_some(count);
    let had_channels = metadata.count("channels").ok().flatten().unwrap_or(1);
    let stacked =
        |found: &&Dimension| COUNTS.iter().any(|(axis, _)| *axis == found.axis) && found.size > 1;
    let stack: Vec<_> = axes.iter().filter(stacked).copied().collect();
    metadata.set("images", several(axes::element_count(&stack) as usize));
    // ImageJ opens 48-bit RGB as three channels, and Bio-Formats counts samples as channels.
    let counts_samples = had_channels == patch.input.size(Axis::Sample)
        && patch.input.size(Axis::Channel) == 1
        && output.size(Axis::Sample) > 1;
    let channels = if counts_samples { output.channels() } else { output.size(Axis::Channel) };
    let count = |axis| if axis == Axis::Channel { channels } else { output.size(axis) };
    COUNTS.into_iter().for_each(|(axis, key)| metadata.set(key, several(count(axis))));
    if stack.len() > 1 && metadata.get("hyperstack").is_none() {
        metadata.set("hyperstack", Some(true));
    }
    metadata.remove(&["order"]);

    let follows = metadata.choose_channels(patch, had_channels);
    let alters_channels = !follows && channels != had_channels;
    if alters_channels || !keeps_colours(patch) {
        metadata.set("mode", several(channels).map(|_| "grayscale"));
        metadata.extras.forget_channels();
    }
    if (alters_channels || !is_own) && keeps_colours(patch) {
        metadata.colour_channels(patch);
    }
    if output.values == Values::Mask {
        metadata.set_display_range(Some(mask_value(patch)), channels);
    } else if patch.alters_values() || !patch.keeps_range() {
        metadata.set_display_range(None, channels);
    }
    let is_wide = |sample: SampleType| sample.bits() > MOST_SCALED_BITS.into();
    if output.scale != patch.input.scale
        || output.scale.is_none() && !patch.keeps_range()
        || is_wide(patch.input.sample) && !is_wide(output.sample)
    {
        metadata.remove(&FUNCTION_KEYS);
        if let Some(Scale { slope, intercept }) = output.scale {
            metadata.lines.extend([
                "cf=0".into(),
                format!("c0={intercept}"),
                format!("c1={slope}"),
            ]);
            metadata.set("vunit", Some("Gray Value"));
        }
    }
    set_geometry(&mut metadata, patch, sets_spacing);
    let tags = metadata.extras.tags(patch, &stack, notes);
    let text = metadata.lines.iter().flat_map(|line| line.chars().chain(['\n']));
    (text.map(|byte| byte as u8).collect(), tags)
}

fn set_geometry(metadata: &mut Metadata, patch: &HeaderPatch, sets_spacing: bool) {
    let spacing = patch.output.spacing;
    if sets_spacing {
        let spelling = |unit| match unit {
            LengthUnit::Micrometre => "\\u00B5m",
            LengthUnit::Angstrom => "\\u00C5",
            _ => unit.symbol(),
        };
        // ImageJ takes a missing step for 1, so an axis without one is counted in pixels.
        let unit = |axis: usize| {
            spacing
                .unit
                .map(|unit| if spacing.steps[axis].is_some() { spelling(unit) } else { "pixel" })
        };
        let has_z = patch.output.size(Axis::Z) > 1 || spacing.steps[Z].is_some();
        metadata.set("unit", unit(X));
        metadata.set("yunit", unit(Y).filter(|_| unit(Y) != unit(X)));
        metadata.set("zunit", unit(Z).filter(|_| has_z && unit(Z) != unit(X)));
        metadata.set("spacing", spacing.steps[2]);
    } else if patch.output.size(Axis::Z) > 1 && spacing.steps[Z].is_none() {
        // The unit of the slices would hold for z too, with a step of 1.
        if metadata.get("unit").is_some() && metadata.get("zunit").is_none() {
            metadata.set("zunit", Some("pixel"));
        }
    } else if patch.grid.scale[Z] != 1.0 && spacing.steps[Z].is_some() {
        let step = metadata.number("spacing").unwrap_or(1.0);
        metadata.set("spacing", Some(patch.grid.step(Z, step)));
    } else if patch.output.size(Axis::Z) == 1
        && spacing.steps[2].is_some()
        && metadata.get("spacing").is_none()
    {
        // One slice does not imply the step of 1 that its stack did.
        metadata.set("spacing", Some("1.0"));
    }
    if metadata.get("finterval").is_none() && patch.output.size(Axis::Time) > 1 {
        metadata.set("finterval", patch.output.seconds_per_frame);
    }
    let has_origin = ORIGIN_KEYS.iter().any(|key| metadata.get(key).is_some());
    if let Some(origin) = patch.origin().filter(|_| !has_origin) {
        for axis in [X, Y, Z].into_iter().filter(|&axis| origin[axis] != 0.0) {
            metadata.set(ORIGIN_KEYS[axis], spacing.steps[axis].map(|step| -origin[axis] / step));
        }
        return;
    }
    // ImageJ leaves out the coordinates that are 0. A range of slices alone adds no key.
    let implied = (has_origin && (patch.resizes_planes() || patch.regrids(Z))).then_some(0.0);
    for (axis, key) in ORIGIN_KEYS.into_iter().enumerate() {
        let moves = |&origin: &f64| patch.output_index(axis, origin) != origin;
        if let Some(origin) = metadata.number(key).or(implied).filter(moves) {
            metadata.set(key, Some(patch.output_index(axis, origin)));
        }
    }
}
