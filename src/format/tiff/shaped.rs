//! tifffile's flavour: the first page of each series describes its shape, and maybe axes, in JSON.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    calibration,
    directory::ListedPage,
    page_format::PageFormat,
    plain,
    series::{self, Flavour, OpenedTiff, Series},
    tag::decode_text,
};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::axes::{self, Axis, Dimension},
        io::limits,
    },
    volume::{LengthUnit, Z},
};

/// The description's keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata(Map<String, Value>);

pub fn wrote(description: &[u8]) -> bool {
    description.starts_with(b"shape=")
        || description.starts_with(b"{") && description.windows(8).any(|key| key == b"\"shape\":")
}

/// Python writes words for the other numbers, which are not JSON.
fn only_finite(json: &str) -> String {
    let mut is_quoted = false;
    let mend = |piece: &str| {
        let words = if is_quoted { &[][..] } else { &["-Infinity", "Infinity", "NaN"] };
        let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_quoted ^= backslashes % 2 == 0;
        words.iter().fold(piece.to_owned(), |piece, word| piece.replace(word, "null"))
    };
    json.split_inclusive('"').map(mend).collect()
}

impl Metadata {
    fn parse(description: &[u8]) -> Option<Self> {
        let text = wrote(description).then(|| decode_text(description))?;
        let text = match text.strip_prefix("shape=") {
            Some(tuple) => {
                format!("{{\"shape\":[{}]}}", tuple.trim().trim_matches(['(', ')', ',']))
            }
            None => text,
        };
        serde_json::from_str(&text)
            .or_else(|_| serde_json::from_str(&only_finite(&text)))
            .ok()
            .map(Self)
    }

    /// Keeps the text of a description that has to make way for this flavour.
    pub fn quoting(description: &[u8]) -> Self {
        let text = (!description.is_empty()).then(|| decode_text(description).into());
        Self(text.map(|text| ("description".to_owned(), text)).into_iter().collect())
    }

    /// Whether it says more of the geometry than the shape, which tifffile adds unasked.
    pub fn is_deliberate(&self) -> bool {
        ["axes", "spacing", "unit"].iter().any(|key| self.0.contains_key(*key))
    }

    pub fn names_axes(&self) -> bool {
        self.text("axes").is_some()
    }

    /// Whether it says more than any flavour does.
    pub fn has_other_keys(&self) -> bool {
        !self.other_keys().is_empty()
    }

    /// What it says beyond axes and spacing, as JSON; empty if nothing.
    pub fn other_keys(&self) -> String {
        let mut keys = self.0.clone();
        keys.retain(|key, _| !["shape", "axes", "truncated", "spacing", "unit"].contains(&&**key));
        if keys.is_empty() { String::new() } else { Value::Object(keys).to_string() }
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    /// The axes, if the shape consists of whole pages of this page format.
    fn axes(&self, page_format: &PageFormat) -> Option<Vec<Dimension>> {
        let size = |size: &Value| usize::try_from(size.as_u64()?).ok().filter(|&size| size > 0);
        let shape: Vec<_> =
            self.0.get("shape")?.as_array()?.iter().map(size).collect::<Option<_>>()?;
        if shape.len() > limits::AXES {
            return None;
        }
        let named = self.text("axes").and_then(|letters| named_axes(letters, &shape));
        let mut axes = named.or_else(|| unnamed_axes(&shape, page_format))?;
        // Colours that are called channels are still the samples of a page.
        let colours = Dimension::new(Axis::Channel, page_format.samples_per_pixel());
        if colours.size > 1
            && axes.iter().all(|found| found.axis != Axis::Sample)
            && let Some(last) = axes.last_mut().filter(|last| **last == colours)
        {
            last.axis = Axis::Sample;
        }
        let page = axes::element_count(&page_format.axes());
        (0..=axes.len()).any(|first| axes::element_count(&axes[first..]) == page).then_some(axes)
    }
}

/// Whether another axis may be z, if these were not named. tifffile saves 3 or 4 slices as the
/// planes of one colour image.
pub fn is_unclear(axes: &[Dimension]) -> bool {
    let letters = axes::letters(&axes::significant(axes));
    letters == "syx" || letters.contains('q')
}

/// Where no axis is z, the last one of unknown meaning is taken for it.
fn with_z(mut axes: Vec<Dimension>, is_unknown: impl Fn(usize) -> bool) -> Vec<Dimension> {
    let candidate = (0..axes.len()).rfind(|&index| is_unknown(index) && axes[index].size > 1);
    if let Some(index) = candidate.filter(|_| axes.iter().all(|found| found.axis != Axis::Z)) {
        axes[index].axis = Axis::Z;
    }
    axes
}

fn named_axes(letters: &str, shape: &[usize]) -> Option<Vec<Dimension>> {
    let letters: Vec<_> = letters.chars().map(|letter| letter.to_ascii_uppercase()).collect();
    if letters.len() != shape.len() || !letters.contains(&'X') || !letters.contains(&'Y') {
        return None;
    }
    let dimension = |index: usize| {
        let is_last = !letters[index + 1..].contains(&letters[index]);
        let axis = Axis::from_letter(letters[index]).filter(|_| is_last);
        Dimension::new(axis.unwrap_or(Axis::Other(index as u8)), shape[index])
    };
    Some(with_z((0..shape.len()).map(dimension).collect(), |index| {
        matches!(letters[index], 'Q' | 'I')
    }))
}

/// The end of the shape must be the page, give or take sizes of 1.
fn unnamed_axes(shape: &[usize], page_format: &PageFormat) -> Option<Vec<Dimension>> {
    let other = |(index, &size): (usize, &usize)| Dimension::new(Axis::Other(index as u8), size);
    let mut axes: Vec<_> = shape.iter().enumerate().map(other).collect();
    let mut end = axes.len();
    for wanted in page_format.axes().into_iter().rev() {
        if wanted.size == 1 && axes[..end].last().is_none_or(|last| last.size != 1) {
            axes.insert(end, wanted);
            continue;
        }
        end = axes[..end].iter().rposition(|found| found.size != 1 || wanted.size == 1)?;
        if axes[end].size != wanted.size {
            return None;
        }
        axes[end] = wanted;
    }
    Some(with_z(axes, |index| index < end))
}

struct DescribedSeries<'a> {
    metadata: Metadata,
    axes: Vec<Dimension>,
    pages: &'a [ListedPage],
}

/// Every series, unless the descriptions and the pages disagree.
fn list<'a>(
    opened: &OpenedTiff,
    mut rest: &'a [ListedPage],
) -> io::Result<Option<Vec<DescribedSeries<'a>>>> {
    let (mut found, mut text_bytes) = (Vec::new(), 0);
    while let Some(first) = rest.first() {
        let description = opened.file.directory(first.directory)?.description()?;
        text_bytes += description.len() as u64;
        let metadata = Metadata::parse(&description).filter(|_| text_bytes <= opened.file.size);
        let Some((axes, metadata)) =
            metadata.and_then(|found| Some((found.axes(&first.page_format)?, found)))
        else {
            return Ok(None);
        };
        let count = match metadata.0.get("truncated") {
            Some(Value::Bool(true)) => 1,
            _ => axes::element_count(&axes) / axes::element_count(&first.page_format.axes()),
        };
        match rest.split_at_checked(usize::try_from(count).unwrap_or(usize::MAX)) {
            Some((pages, later))
                if pages.iter().all(|page| page.page_format == first.page_format) =>
            {
                found.push(DescribedSeries { metadata, axes, pages });
                rest = later;
            }
            _ => return Ok(None),
        }
    }
    Ok(Some(found))
}

pub fn read(opened: &OpenedTiff) -> io::Result<Option<Series>> {
    if !wrote(opened.description) {
        return Ok(None);
    }
    let images: Vec<_> = opened.images().copied().collect();
    let Some(mut all) = list(opened, &images)?.filter(|all| !all.is_empty()) else {
        return opened.misfit("the shape in its description does not fit its pages");
    };
    // What a script gets that appends a stack slice by slice.
    let page_format = images[0].page_format;
    let is_slice = |series: &DescribedSeries| axes::significant(&series.axes) == page_format.axes();
    if all.len() > 1
        && page_format.depth == 1
        && opened.options.series.is_none()
        && all.iter().all(|series| is_slice(series) && series.metadata == all[0].metadata)
        && images.iter().all(|page| page.page_format == page_format)
    {
        let axes = plain::stack_axes(images.len(), &page_format);
        let metadata = all.swap_remove(0).metadata;
        all = vec![DescribedSeries { metadata, axes, pages: &images }];
    }
    let (index, count) = (opened.options.series_among(all.len()), all.len());
    let DescribedSeries { metadata, axes, pages } = all.swap_remove(index);
    let resolution =
        opened.file.directory(pages[0].directory)?.sound_tags(&calibration::RESOLUTION_TAGS);
    let z = metadata.0.get("spacing").and_then(Value::as_f64);
    let spacing =
        calibration::described_spacing(&resolution, [metadata.text("unit"), None, None], z);
    let series = Series::new(axes, pages, Flavour::Shaped(metadata));
    Ok(Some(Series { spacing: Some(spacing), place: (index, count), ..series }))
}

/// With `sets_spacing`, the resolution tags must be in the spacing's own unit.
pub fn describe(
    Metadata(mut keys): Metadata,
    patch: &HeaderPatch,
    axes: &[Dimension],
    page_format: &PageFormat,
    names_axes: bool,
    sets_spacing: bool,
) -> Vec<u8> {
    let shape: Vec<_> = axes.iter().map(|dimension| dimension.size).collect();
    keys.remove("truncated");
    keys.insert("shape".into(), shape.into());
    if sets_spacing {
        let spacing = patch.output.spacing;
        keys.retain(|key, _| key != "spacing" && key != "unit");
        keys.extend(spacing.steps[2].map(|step| ("spacing".to_owned(), step.into())));
        let word = |unit: LengthUnit| {
            if unit == LengthUnit::Angstrom { "angstrom" } else { unit.symbol() }
        };
        keys.extend(spacing.unit.map(|unit| ("unit".to_owned(), word(unit).into())));
    } else if let Some(step) = keys.get("spacing").and_then(Value::as_f64)
        && patch.grid.scale[Z] != 1.0
    {
        keys["spacing"] = patch.grid.step(Z, step).into();
    }
    let mut metadata = Metadata(keys);
    // Letters of the input that still give these axes may say more than ours, as R or E does.
    let meaning = |axes: &[Dimension]| axes::letters(&axes::significant(axes));
    let is_understood =
        metadata.axes(page_format).is_some_and(|read| meaning(&read) == meaning(axes));
    let is_stale = metadata.text("axes").is_some_and(|letters| letters.len() != axes.len());
    let was_unclear =
        patch.input.native.get::<series::Metadata>().is_some_and(|own| own.has_unclear_axes);
    let turns_unclear = !was_unclear && !metadata.names_axes() && is_unclear(axes);
    if names_axes || is_stale || !is_understood || turns_unclear {
        let letters = axes::letters(axes).to_uppercase();
        // With no Z beside it, the unknown Q would be read as z; R is a region or position.
        let letters = if letters.contains('Z') { letters } else { letters.replace('Q', "R") };
        metadata.0.insert("axes".into(), letters.into());
    }
    escape_non_ascii(&Value::Object(metadata.0).to_string()).into_bytes()
}

fn escape_non_ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}
