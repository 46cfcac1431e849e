//! ImageJ's flavour: lines of `key=value` that give the hyperstack's axes and its calibration.

use std::io;

use tiff::tags::ResolutionUnit::Centimeter;

use super::{
    calibration,
    colour::{keeps_colours, mask_value, split_colours},
    imagej_extras::Extras,
    metadata::{Draft, Flavour, ImageJ},
    series::{OpenedTiff, Series},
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
/// The keys for the index of the pixel that lies at 0, along x, y and z.
const ORIGIN_KEYS: [&str; 3] = ["xorigin", "yorigin", "zorigin"];
/// The keys for the calibration function, its coefficients and its unit.
const FUNCTION_KEYS: [&str; 7] = ["cf", "c0", "c1", "c2", "c3", "c4", "vunit"];
const STRAIGHT_LINE: f64 = 0.0;
/// ImageJ ignores the function if the samples are wider than this, or if there is no `vunit`.
const MOST_SCALED_BITS: u16 = 16;

/// The colours of a composite's channels where it has no LUTs. Later ones are white.
const COLOURS: [[u8; 3]; 7] =
    [[255, 0, 0], [0, 255, 0], [0, 0, 255], WHITE, [0, 255, 255], [255, 0, 255], [255, 255, 0]];

pub fn wrote(description: &[u8]) -> bool {
    description.starts_with(b"ImageJ=") || description.starts_with(b"SCIFIO=")
}

fn value_in<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    Some(line.trim_start().strip_prefix(key)?.trim_start().strip_prefix('=')?.trim())
}

impl ImageJ {
    /// Keeps the text of a description that has to make way for this flavour.
    pub fn quoting(text: &str) -> Self {
        // ImageJ uses this version to mark files from other programs.
        let mut metadata = Self { lines: vec!["ImageJ=1.11a".into()], extras: Extras::default() };
        metadata.extras.add_info(text);
        metadata
    }

    /// Returns the labels as the names of channels, if they differ only from channel to channel.
    pub fn channel_names(&self) -> Vec<String> {
        let is_stack = self.channels() > 1 || self.count("images").is_ok_and(|it| it > Some(1));
        let names = self.extras.repeated_labels(self.channels());
        names.filter(|_| is_stack && self.get("order").is_none()).unwrap_or_default()
    }

    /// A single channel may have its LUT among the `colour` tags.
    pub fn channel_colours(&self, colour: &[Tag]) -> Vec<[u8; 3]> {
        let count = self.channels();
        let colours = self.extras.colours(tag::find(colour, tag::ColorMap).filter(|_| count == 1));
        let is_composite = count > 1 && self.get("mode").is_some_and(|it| it != "grayscale");
        COLOURS
            .get(..count)
            .filter(|_| is_composite && colours.is_empty())
            .map_or(colours, Vec::from)
    }

    fn channels(&self) -> usize {
        self.count("channels").ok().flatten().unwrap_or(1)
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

    /// Sets a key, in its old place if it has one. `None` removes the key.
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

    /// Whether it has an info text, ROIs, or labels that are not the names of channels.
    pub fn says_more(&self) -> bool {
        self.extras.says_more(!self.channel_names().is_empty())
    }

    /// Keeps the LUTs, display ranges and mode of the chosen channels. `count` is how many channels
    /// the description has. Returns false if there is no choice, or if the description's channels
    /// are not the input's.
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

    /// Returns the position of the first pixel. ImageJ leaves out the coordinates that are 0.
    pub fn origin(&self, spacing: &Spacing) -> Option<[f64; 3]> {
        let pixels = ORIGIN_KEYS.map(|key| self.number(key));
        let origin =
            [X, Y, Z].map(|it| 0.0 - pixels[it].unwrap_or(0.0) * spacing.steps[it].unwrap_or(1.0));
        (pixels != [None; 3] && origin.iter().all(|it| it.is_finite())).then_some(origin)
    }

    /// Returns channels, slices and frames in the order of the pages, slowest first.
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
}

pub fn read(opened: &OpenedTiff) -> io::Result<Option<Series>> {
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
    let extras = Extras::read(&directory).unwrap_or_else(|| {
        opened.note("its ImageJ labels and LUTs are damaged, and are left out");
        Extras::default()
    });
    let mut metadata = ImageJ { lines, extras };
    if page_format.bits > 8 && page_format.samples == 1 && metadata.get("channels").is_none() {
        metadata.extras.take_colour_map(&directory);
    }
    let (mut axes, fault) = stack_axes(&metadata, pages.len(), page_format.samples)?;
    axes.extend(page_format.axes());

    let units = ["unit", "yunit", "zunit"].map(|key| metadata.get(key));
    // ImageJ leaves out a spacing of 1.
    let is_implied = units[0].is_some() && axes::size_of(&axes, Axis::Z) > 1;
    let z = metadata.number("spacing").or(is_implied.then_some(1.0));
    let mut spacing = calibration::described_spacing(&directory, units, z);
    let is_in_centimetres =
        directory.number(tag::ResolutionUnit, 0).ok() == Some(Centimeter as u64);
    // ImageJ takes the tags' unit in this one case, which Micro-Manager writes.
    if units[0] == Some("um") && is_in_centimetres {
        let resolution = directory.sound_tags(&calibration::RESOLUTION_TAGS);
        let [x, y] = calibration::pixel_size(&resolution).0.map(|size| Some(size? * 1e4));
        spacing.steps = [x, y, spacing.steps[Z]];
    }
    let time_unit = seconds_in(metadata.get("tunit").unwrap_or("sec"));
    let seconds_per_frame =
        metadata.number("finterval").and_then(|step| positive(step * time_unit?));
    let is_applied = page_format.bits <= MOST_SCALED_BITS && metadata.get("vunit").is_some();
    let function = metadata.number("cf").filter(|_| is_applied);
    if function.is_some_and(|function| function != STRAIGHT_LINE) {
        opened.note("its calibration is not a straight line, so the stored values are filtered");
    }
    let line = function.filter(|&function| function == STRAIGHT_LINE);
    let scale = line.and_then(|_| effective_scale(metadata.number("c1")?, metadata.number("c0")?));
    let series = Series::new(axes, pages, page_format, Flavour::ImageJ(metadata));
    Ok(Some(Series { spacing: Some(spacing), scale, seconds_per_frame, fault, ..series }))
}

/// Returns the axes that the pages run through, and a fault if the description's counts disagree.
fn stack_axes(
    metadata: &ImageJ,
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
    // After a fault, the declared axes serve only to suggest others. They cannot do that for a file
    // with one directory, whose planes are not listed.
    Ok((if fault.is_some() && pages > 1 { declared } else { all }, fault))
}

/// Returns the description, and adds the tags of the extras. The draft's axes must be in ImageJ's
/// order.
pub fn describe(mut metadata: ImageJ, draft: &mut Draft, tags: &mut Vec<Tag>) -> Vec<u8> {
    let Draft { patch: patch @ HeaderPatch { output, .. }, ref axes, sets_spacing, .. } = *draft;
    let is_own = matches!(Flavour::of(patch.input), Some(Flavour::ImageJ(_)));
    let several = |count: usize| (count > 1).then_some(count);
    let had_channels = metadata.channels();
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
        // The header's colours become LUTs. White needs none.
        let colours = patch.channel_colours();
        let is_coloured = output.size(Axis::Sample) == 1 && colours.iter().any(|&it| it != WHITE);
        if is_coloured && metadata.extras.add_luts(&colours) && colours.len() > 1 {
            metadata.set("mode", Some("composite"));
        }
    }
    // A mask is shown from 0 to its value. Other new values leave the display range to the viewer.
    let greatest = (output.values == Values::Mask).then(|| mask_value(patch));
    if greatest.is_some() || patch.alters_values() || !patch.keeps_range() {
        metadata.set("min", greatest.map(|_| 0));
        metadata.set("max", greatest);
        metadata.extras.set_display_ranges(greatest.filter(|_| channels > 1), channels);
    }
    let is_wide = |sample: SampleType| sample.bits() > MOST_SCALED_BITS.into();
    if output.scale != patch.input.scale
        || output.scale.is_none() && !patch.keeps_range()
        || is_wide(patch.input.sample) && !is_wide(output.sample)
    {
        metadata.remove(&FUNCTION_KEYS);
        if let Some(Scale { slope, intercept }) = output.scale {
            for (key, value) in [("cf", STRAIGHT_LINE), ("c0", intercept), ("c1", slope)] {
                metadata.set(key, Some(value));
            }
            metadata.set("vunit", Some("Gray Value"));
        }
    }
    set_geometry(&mut metadata, patch, sets_spacing);
    metadata.extras.fit_to(patch, &stack, &mut draft.notes);
    tags.extend(metadata.extras.tags(output.channels() == 1));
    let text = metadata.lines.iter().flat_map(|line| line.chars().chain(['\n']));
    text.map(|byte| byte as u8).collect()
}

fn set_geometry(metadata: &mut ImageJ, patch: &HeaderPatch, sets_spacing: bool) {
    let (spacing, depth) = (patch.output.spacing, patch.output.size(Axis::Z));
    if sets_spacing {
        let spelling = |unit| match unit {
            LengthUnit::Micrometre => "\\u00B5m",
            LengthUnit::Angstrom => "\\u00C5",
            _ => unit.symbol(),
        };
        // ImageJ takes a missing step for 1, so an axis without one is counted in pixels.
        let unit = |axis: usize| {
            spacing.unit.map(|it| spacing.steps[axis].map_or("pixel", |_| spelling(it)))
        };
        let has_z = depth > 1 || spacing.steps[Z].is_some();
        metadata.set("unit", unit(X));
        metadata.set("yunit", unit(Y).filter(|_| unit(Y) != unit(X)));
        metadata.set("zunit", unit(Z).filter(|_| has_z && unit(Z) != unit(X)));
        metadata.set("spacing", spacing.steps[Z]);
    } else if depth > 1 && spacing.steps[Z].is_none() {
        // Without a unit of its own, z would get the unit of the slices and a step of 1.
        if metadata.get("unit").is_some() && metadata.get("zunit").is_none() {
            metadata.set("zunit", Some("pixel"));
        }
    } else if patch.grid.scale[Z] != 1.0 && spacing.steps[Z].is_some() {
        let step = metadata.number("spacing").unwrap_or(1.0);
        metadata.set("spacing", Some(patch.grid.step(Z, step)));
    } else if depth == 1 && spacing.steps[Z].is_some() && metadata.get("spacing").is_none() {
        // A stack implies a step of 1, but a single slice must state it.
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
