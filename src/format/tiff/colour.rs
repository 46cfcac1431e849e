//! What the samples mean: their colours, and whether they are intensities, labels or a mask.

use tiff::tags::{ExtraSamples::*, PhotometricInterpretation::*, Type};

use super::{
    directory::Directory,
    metadata::{Draft, Metadata},
    tag::{self, Tag},
};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{Header, axes::Axis},
    },
    message::message,
    volume::{SampleType, Values},
};

/// Whether the input's palette, LUTs and colours of channels suit the output. A mask is grey.
pub fn keeps_colours(patch: &HeaderPatch) -> bool {
    match patch.output.values {
        Values::Mask => false,
        Values::Labels => patch.keeps_codes(),
        Values::Intensity => patch.input.values == Values::Intensity,
    }
}

/// Returns the value that a viewer should show as white. If it is unknown, 1 makes any mask
/// visible.
pub fn mask_value(patch: &HeaderPatch) -> f64 {
    patch.mask_value.filter(|&value| value > 0.0).unwrap_or(1.0)
}

/// Returns the input's colour tags where they still apply, and else those for grey or RGB.
pub fn colour_tags(draft: &mut Draft) -> Vec<Tag> {
    let Draft { patch, page_format, sample, .. } = *draft;
    let (own, is_subset) = (patch.input.native.get::<Metadata>(), patch.subset.channels.is_some());
    let own = own.filter(|own| own.page_format.samples == page_format.samples || is_subset);
    let own = own.map_or(&[][..], |own| &own.colour);
    let meaning = tag::photometric(own);
    let palette = tag::find(own, tag::ColorMap).filter(|_| keeps_colours(patch));
    let widened = palette
        .filter(|_| !patch.alters_values())
        .and_then(|map| widen_palette(map, page_format.bits));
    if palette.is_some() && widened.is_none() {
        draft.notes.push(message!("the palette does not fit {sample}, and is left out"));
    }
    let (meaning, colours) = match meaning {
        Some(RGBPalette) if widened.is_some() => (RGBPalette, 1),
        Some(WhiteIsZero) if keeps_colours(patch) && patch.keeps_range() => (WhiteIsZero, 1),
        Some(WhiteIsZero | BlackIsZero) => (BlackIsZero, 1),
        Some(CMYK) if page_format.samples >= 4 => (CMYK, 4),
        Some(space @ (RGB | YCbCr | CIELab)) if page_format.samples >= 3 => (space, 3),
        Some(CMYK) if is_subset => (BlackIsZero, 1),
        _ if matches!(page_format.samples, 3 | 4) => (RGB, 3),
        _ => (BlackIsZero, 1),
    };
    let mut tags = vec![Tag::short(tag::PhotometricInterpretation, meaning.to_u16().into())];
    tags.extend(widened);
    let is_mask = patch.output.values == Values::Mask;
    let has_short_samples = matches!(sample, SampleType::U8 | SampleType::U16);
    if let Some(value) = patch.mask_value.filter(|_| is_mask && has_short_samples) {
        let greatest = vec![value as u64; page_format.samples];
        tags.push(Tag::new(tag::MaxSampleValue, Type::SHORT, greatest));
    }
    if meaning == YCbCr {
        tags.push(Tag::new(tag::ChromaSubsampling, Type::SHORT, [1, 1]));
    }
    if page_format.samples > colours {
        let extras = page_format.samples - colours;
        let kept = tag::find(own, tag::ExtraSamples).filter(|tag| tag.numbers().count() == extras);
        let is_alpha = meaning == RGB && own.is_empty();
        let usual = if is_alpha { UnassociatedAlpha } else { Unspecified }.to_u16().into();
        let usual = Tag::new(tag::ExtraSamples, Type::SHORT, vec![usual; extras]);
        tags.push(kept.cloned().unwrap_or(usual));
    }
    tags
}

/// Pads a palette so that it has a colour for every value of `bits` bits. Packed samples are
/// written wider than they were read.
fn widen_palette(palette: &Tag, bits: u16) -> Option<Tag> {
    let values: Vec<_> = palette.numbers().collect();
    let (had, needs) = (values.len() / 3, 1_usize.checked_shl(bits.into()).filter(|_| bits <= 16)?);
    if had == 0 || had > needs || values.len() != 3 * had {
        return None;
    }
    let padded = |ramp: &[u64]| [ramp, &vec![0; needs - had]].concat();
    Some(Tag::new(tag::ColorMap, Type::SHORT, values.chunks(had).flat_map(padded)))
}

/// Returns what the values are. Our outputs say so in the name of their first page, which every
/// flavour leaves free. Other files tell by their bits and their palette.
pub fn values_of(first: &Directory, bits: u16, palette: Option<&Tag>) -> Values {
    let name = first.text(tag::PAGE_NAME).ok().filter(|_| first.software() == tag::OUR_SOFTWARE);
    match name.and_then(|name| tag::decode_text(&name).parse().ok()) {
        Some(recorded) => recorded,
        None if bits == 1 => Values::Mask,
        None if palette.is_some_and(is_unordered) => Values::Labels,
        None => Values::Intensity,
    }
}

/// The tag that records an output's values. Intensities need none, unless the palette would make
/// them pass for labels.
pub fn values_tag(values: Values, palette: Option<&Tag>) -> Option<Tag> {
    let is_needed = values != Values::Intensity || palette.is_some_and(is_unordered);
    is_needed.then(|| Tag::text(tag::PAGE_NAME, values.to_string().as_bytes()))
}

/// Whether neighbouring indices have unrelated colours. In a ramp such as Grays, Fire or Spectrum,
/// each of red, green and blue rises or falls over long stretches.
fn is_unordered(palette: &Tag) -> bool {
    /// Colours are compared this coarsely, so that rounding makes no turn.
    const SHADES: u64 = 32;
    const SHORTEST_STRETCH: usize = 6;
    const MOST_TURNS: usize = 16;
    let numbers: Vec<_> = palette.numbers().collect();
    // Some programs store colours of 8 bits, though TIFF asks for 16.
    let limit = if numbers.iter().all(|&number| number < 256) { 256 } else { 65536 };
    let shades: Vec<_> = numbers.iter().map(|number| number / (limit / SHADES)).collect();
    let ramps: Vec<_> = shades.chunks_exact((shades.len() / 3).max(1)).collect();
    // A short palette is padded with one colour.
    let last_step = |ramp: &&[u64]| ramp.windows(2).rposition(|pair| pair[0] != pair[1]);
    let steps = ramps.iter().filter_map(last_step).max().map_or(0, |last| last + 1);
    ramps.iter().any(|ramp| {
        let slopes = ramp.windows(2).map(|pair| pair[0].cmp(&pair[1]));
        let mut stretches: Vec<_> = slopes.filter(|slope| slope.is_ne()).collect();
        stretches.dedup();
        stretches.len() > 1 + (steps / SHORTEST_STRETCH).min(MOST_TURNS)
    })
}

/// Whether the samples of a pixel are red, green and blue. Without a tag, three or four samples are
/// taken to be.
pub fn is_rgb(header: &Header) -> bool {
    let samples = header.size(Axis::Sample);
    let meaning = header.native.get::<Metadata>().and_then(|own| tag::photometric(&own.colour));
    meaning.map_or(matches!(samples, 3 | 4), |meaning| meaning == RGB && samples >= 3)
}

/// Returns the colour of each channel, if the channels were the samples of RGB pixels. Alpha is
/// white.
pub fn split_colours(patch: &HeaderPatch) -> Option<Vec<[u8; 3]>> {
    let is_split = patch.splits_pixels() && is_rgb(patch.input);
    is_split.then(|| patch.of_channels(&patch.input.colours_of_samples()))
}
