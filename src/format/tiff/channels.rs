//! The names and colours of channels, from whichever flavour has them.

use tiff::tags::PhotometricInterpretation::RGB;

use super::{
    ome,
    series::{Flavour, Metadata},
    tag,
};
use crate::format::header::{Header, Native, axes::Axis};

/// Each list is empty unless it has all the channels that the metadata knows.
#[derive(Default)]
pub struct Channels {
    pub names: Vec<String>,
    pub colours: Vec<[u8; 3]>,
}

fn listed_in(native: &Native) -> Channels {
    let Some(own) = native.get::<Metadata>() else { return Channels::default() };
    match &own.flavour {
        Flavour::Ome(xml) => ome::channels(xml).unwrap_or_default(),
        Flavour::ImageJ(metadata) => metadata.channels(&own.colour),
        Flavour::Vendor(it) => {
            Channels { names: it.channel_names.clone(), colours: it.channel_colours.clone() }
        }
        Flavour::Plain(_) | Flavour::Shaped(_) => Channels::default(),
    }
}

/// Whether the samples of a pixel are red, green and blue. Without a tag, three or four are.
pub fn is_rgb(header: &Header) -> bool {
    let samples = header.size(Axis::Sample);
    let meaning = header.native.get::<Metadata>().and_then(|own| tag::photometric(&own.colour));
    meaning.map_or(matches!(samples, 3 | 4), |meaning| meaning == RGB && samples >= 3)
}

/// Sets the names and colours, if there is one for each channel of the header.
pub fn name_channels(header: &mut Header) {
    /// Past this, a pixel is a spectrum, whose bands do not go by one name.
    const MOST_NAMED_SAMPLES: usize = 4;
    let natives = match &header.slice_metadata[..] {
        of_channels @ [_, _, ..] => of_channels,
        _ => std::slice::from_ref(&header.native),
    };
    let (mut names, mut colours) = (Vec::new(), Vec::new());
    for listed in natives.iter().map(listed_in) {
        names.extend(listed.names);
        colours.extend(listed.colours);
    }
    let (count, samples) = (header.channels(), header.size(Axis::Sample));
    if samples <= MOST_NAMED_SAMPLES && names.len() * samples == count {
        names = names.into_iter().flat_map(|name| vec![name; samples]).collect();
    }
    if colours.len() != count && is_rgb(header) {
        colours = header.colours_of_samples();
    }
    header.channel_names = if names.len() == count { names } else { Vec::new() };
    header.channel_colours = if colours.len() == count { colours } else { Vec::new() };
}
