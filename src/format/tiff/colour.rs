//! The tags that say what an output's samples mean.

use tiff::tags::{ExtraSamples::*, PhotometricInterpretation::*, Type};

use super::{
    page_format::PageFormat,
    series::Metadata,
    tag::{self, Tag},
};
use crate::{
    format::entry::header_patch::HeaderPatch,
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

/// The value that a viewer should show as white. With 1, any mask shows.
pub fn mask_value(patch: &HeaderPatch) -> f64 {
    patch.mask_value.filter(|&value| value > 0.0).unwrap_or(1.0)
}

/// The input's, where they still hold; else grey or RGB.
pub fn colour_tags(
    own: Option<&Metadata>,
    patch: &HeaderPatch,
    page_format: &PageFormat,
    notes: &mut Vec<String>,
) -> Vec<Tag> {
    let own = own
        .filter(|own| {
            own.page_format.samples == page_format.samples || patch.subset.channels.is_some()
        })
        .map_or(&[][..], |own| &own.colour);
    let meaning = tag::photometric(own);
    let palette = tag::find(own, tag::COLOUR_MAP).filter(|_| keeps_colours(patch));
    let widened = palette
        .filter(|_| !patch.alters_values())
        .and_then(|map| widen_palette(map, page_format.bits));
    if palette.is_some() && widened.is_none() {
        notes.push(format!("the palette does not fit {}, and is left out", patch.output.sample));
    }
    let (meaning, colours) = match meaning {
        Some(RGBPalette) if widened.is_some() => (RGBPalette, 1),
        Some(WhiteIsZero) if keeps_colours(patch) && patch.keeps_range() => (WhiteIsZero, 1),
        Some(WhiteIsZero | BlackIsZero) => (BlackIsZero, 1),
        Some(CMYK) if page_format.samples >= 4 => (CMYK, 4),
        Some(space @ (RGB | YCbCr | CIELab)) if page_format.samples >= 3 => (space, 3),
        Some(CMYK) if patch.subset.channels.is_some() => (BlackIsZero, 1),
        _ if matches!(page_format.samples, 3 | 4) => (RGB, 3),
        _ => (BlackIsZero, 1),
    };
    let mut tags = vec![Tag::short(tag::PHOTOMETRIC, meaning.to_u16().into())];
    tags.extend(widened);
    let is_mask = patch.output.values == Values::Mask;
    let has_short_samples = matches!(patch.output.sample, SampleType::U8 | SampleType::U16);
    if let Some(value) = patch.mask_value.filter(|_| is_mask && has_short_samples) {
        let greatest = vec![value as u64; page_format.samples];
        tags.push(Tag::new(tag::MAX_SAMPLE_VALUE, Type::SHORT, greatest));
    }
    if meaning == YCbCr {
        tags.push(Tag::new(tag::YCBCR_SUBSAMPLING, Type::SHORT, [1, 1]));
    }
    if page_format.samples > colours {
        let extras = page_format.samples - colours;
        let kept = tag::find(own, tag::EXTRA_SAMPLES).filter(|tag| tag.numbers().count() == extras);
        let is_alpha = meaning == RGB && own.is_empty();
        let usual = if is_alpha { UnassociatedAlpha } else { Unspecified }.to_u16().into();
        tags.push(
            kept.cloned()
                .unwrap_or_else(|| Tag::new(tag::EXTRA_SAMPLES, Type::SHORT, vec![usual; extras])),
        );
    }
    tags
}

/// A palette has a colour for every value of its type, also when packed bits were widened.
fn widen_palette(palette: &Tag, bits: u16) -> Option<Tag> {
    let values: Vec<_> = palette.numbers().collect();
    let (had, needs) = (values.len() / 3, 1_usize.checked_shl(bits.into()).filter(|_| bits <= 16)?);
    if had == 0 || had > needs || values.len() != 3 * had {
        return None;
    }
    let padded = values
        .chunks(had)
        .flat_map(|ramp| ramp.iter().copied().chain(std::iter::repeat(0)).take(needs));
    Some(Tag::new(tag::COLOUR_MAP, Type::SHORT, padded))
}
