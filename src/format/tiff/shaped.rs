//! tifffile's flavour: the first page of each series describes its shape, and maybe axes, in JSON.

use std::io;

use serde_json::Value;

use super::{
    calibration,
    decode::ListedPage,
    metadata::{Draft, Flavour, Keys, Metadata},
    page_format::PageFormat,
    series::{OpenedTiff, Series},
    tag::decode_text,
};
use crate::{
    format::{
        header::axes::{self, Axis, Dimension},
        io::limits,
    },
    volume::{LengthUnit, Z},
};

pub fn wrote(description: &[u8]) -> bool {
    description.starts_with(b"shape=")
        || description.starts_with(b"{") && description.windows(8).any(|key| key == b"\"shape\":")
}

/// Replaces NaN and infinities with null. Python writes words for them, which are not JSON.
fn only_finite(json: &str) -> String {
    let mut is_quoted = false;
    let replace = |piece: &str| {
        let words = if is_quoted { &[][..] } else { &["-Infinity", "Infinity", "NaN"] };
        let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_quoted ^= backslashes % 2 == 0;
        words.iter().fold(piece.to_owned(), |piece, word| piece.replace(word, "null"))
    };
    json.split_inclusive('"').map(replace).collect()
}

fn parse(description: &[u8]) -> Option<Keys> {
    let text = wrote(description).then(|| decode_text(description))?;
    let text = match text.strip_prefix("shape=") {
        Some(tuple) => format!("{{\"shape\":[{}]}}", tuple.trim().trim_matches(['(', ')', ','])),
        None => text,
    };
    serde_json::from_str(&text).or_else(|_| serde_json::from_str(&only_finite(&text))).ok()
}

/// Keeps the text of a description that has to make way for this flavour.
pub fn quoting(text: String) -> Keys {
    Keys::from_iter((!text.is_empty()).then(|| ("description".to_owned(), text.into())))
}

/// Whether the description says more of the geometry than the shape, which tifffile adds
/// unasked.
pub fn is_deliberate(keys: &Keys) -> bool {
    ["axes", "spacing", "unit"].iter().any(|key| keys.contains_key(*key))
}

/// Returns the letters that name the axes, such as `ZYX`.
pub fn letters(keys: &Keys) -> Option<&str> {
    keys.get("axes")?.as_str()
}

/// Returns the axes, if the shape consists of whole pages of this format.
fn described_axes(keys: &Keys, page_format: &PageFormat) -> Option<Vec<Dimension>> {
    let size = |size: &Value| usize::try_from(size.as_u64()?).ok().filter(|&size| size > 0);
    let shape: Vec<_> = keys.get("shape")?.as_array()?.iter().map(size).collect::<Option<_>>()?;
    if shape.len() > limits::AXES {
        return None;
    }
    let named = letters(keys).and_then(|letters| named_axes(letters, &shape));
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

/// Whether another axis may be z, if the file did not name these axes. tifffile saves 3 or 4 slices
/// as the planes of one colour image.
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

/// Labels a shape without names. Its last sizes must be those of the page, apart from sizes of 1.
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
    keys: Keys,
    axes: Vec<Dimension>,
    pages: &'a [ListedPage],
}

/// Lists every series, unless the descriptions and the pages disagree.
fn list<'a>(
    opened: &OpenedTiff,
    mut rest: &'a [ListedPage],
) -> io::Result<Option<Vec<DescribedSeries<'a>>>> {
    let (mut found, mut text_bytes) = (Vec::new(), 0);
    while let Some(first) = rest.first() {
        let description = opened.file.directory(first.directory)?.description()?;
        text_bytes += description.len() as u64;
        let keys = parse(&description).filter(|_| text_bytes <= opened.file.size);
        let axes = keys.as_ref().and_then(|keys| described_axes(keys, &first.page_format));
        let Some((keys, axes)) = keys.zip(axes) else { return Ok(None) };
        let count = match keys.get("truncated") {
            Some(Value::Bool(true)) => 1,
            _ => first.page_format.pages_for(&axes),
        };
        let pages = rest.split_off(..usize::try_from(count).unwrap_or(usize::MAX));
        let are_alike =
            |pages: &&[ListedPage]| pages.iter().all(|it| it.page_format == first.page_format);
        let Some(pages) = pages.filter(are_alike) else { return Ok(None) };
        found.push(DescribedSeries { keys, axes, pages });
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
    // A script that appends a stack slice by slice makes a series of each slice. They are joined.
    let page_format = images[0].page_format;
    let is_slice = |series: &DescribedSeries| axes::significant(&series.axes) == page_format.axes();
    if all.len() > 1
        && page_format.depth == 1
        && opened.options.series.is_none()
        && all.iter().all(|series| is_slice(series) && series.keys == all[0].keys)
        && images.iter().all(|page| page.page_format == page_format)
    {
        all.truncate(1);
        (all[0].axes, all[0].pages) = (page_format.stack_axes(images.len()), &images);
    }
    let count = all.len();
    let DescribedSeries { keys, axes, pages } = all.swap_remove(opened.options.series_among(count));
    let directory = opened.file.directory(pages[0].directory)?;
    let (unit, z) =
        (keys.get("unit").and_then(Value::as_str), keys.get("spacing").and_then(Value::as_f64));
    let spacing = Some(calibration::described_spacing(&directory, [unit, None, None], z));
    let series = Series::new(axes, pages.to_vec(), pages[0].page_format, Flavour::Shaped(keys));
    Ok(Some(Series { spacing, count, ..series }))
}

/// Returns the description. If the draft sets the spacing, the resolution tags must be in the
/// spacing's own unit.
pub fn describe(mut keys: Keys, draft: &Draft) -> Vec<u8> {
    let Draft { patch, page_format, sets_spacing, .. } = *draft;
    let input = patch.input.native.get::<Metadata>();
    let own = input.filter(|it| matches!(it.flavour, Flavour::Shaped(_)));
    let axes = &if own.is_some() { draft.axes.clone() } else { axes::significant(&draft.axes) };
    let shape: Vec<_> = axes.iter().map(|dimension| dimension.size).collect();
    keys.remove("truncated");
    keys.insert("shape".into(), shape.into());
    if sets_spacing {
        let spacing = patch.output.spacing;
        keys.retain(|key, _| key != "spacing" && key != "unit");
        keys.extend(spacing.steps[Z].map(|step| ("spacing".to_owned(), step.into())));
        let word = |unit: LengthUnit| {
            if unit == LengthUnit::Angstrom { "angstrom" } else { unit.symbol() }
        };
        keys.extend(spacing.unit.map(|unit| ("unit".to_owned(), word(unit).into())));
    } else if let Some(step) = keys.get("spacing").and_then(Value::as_f64)
        && patch.grid.scale[Z] != 1.0
    {
        keys["spacing"] = patch.grid.step(Z, step).into();
    }

    // The input's letters stay if they still give these axes, since letters such as R or E say more
    // than ours.
    let meaning = |axes: &[Dimension]| axes::letters(&axes::significant(axes));
    let is_understood =
        described_axes(&keys, &page_format).is_some_and(|read| meaning(&read) == meaning(axes));
    let is_stale = letters(&keys).is_some_and(|letters| letters.len() != axes.len());
    let was_unclear = input.is_some_and(|own| own.has_unclear_axes);
    let turns_unclear = !was_unclear && letters(&keys).is_none() && is_unclear(axes);
    // A volumetric page implied its z, which flat pages do not.
    let is_new = patch.input.is_relabelled || own.is_none_or(|own| own.page_format.depth > 1);
    if is_new || is_stale || !is_understood || turns_unclear {
        let letters = axes::letters(axes).to_uppercase();
        // With no Z beside it, the unknown Q would be read as z; R is a region or position.
        let letters = if letters.contains('Z') { letters } else { letters.replace('Q', "R") };
        keys.insert("axes".into(), letters.into());
    }
    escape_non_ascii(&Value::Object(keys).to_string()).into_bytes()
}

fn escape_non_ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}
