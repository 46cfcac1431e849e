//! What the values of a TIFF are. Our outputs say so in the name of their first page, which every
//! flavour has room for. Other files tell by their bits and their palette.

use super::{
    directory::Directory,
    tag::{self, Tag},
};
use crate::volume::Values;

/// `palette` is the page's colour map.
pub fn read(first: &Directory, bits: u16, palette: Option<&Tag>) -> Values {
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
pub fn record(values: Values, palette: Option<&Tag>) -> Option<Tag> {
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
