//! Keeps the channels, planes and shapes of the chosen channels and time points, and renumbers
//! them.

use crate::{
    format::{entry::header_patch::HeaderPatch, header::axes::Axis, tiff::xml::Element},
    message::Message,
};

/// Returns a copy of the element for each place that its channel and time point have in the output.
pub fn renumbered(element: &Element, patch: &HeaderPatch) -> Vec<Element> {
    let mut copies = vec![element.clone()];
    for (axis, key) in [(Axis::Time, "TheT"), (Axis::Channel, "TheC")] {
        let Some(index) = element.number(key).filter(|_| patch.subset.alters(axis)) else {
            continue;
        };
        let indices = patch.output_indices(axis, index as usize);
        let under = |copy: &Element, index: &usize| {
            let mut copy = copy.clone();
            copy.set(key, index);
            copy
        };
        copies = copies.iter().flat_map(|it| indices.iter().map(|at| under(it, at))).collect();
    }
    copies
}

pub fn choose_planes(pixels: &mut Element, patch: &HeaderPatch) {
    if patch.subset.is_all() {
        return;
    }
    let mut planes: Vec<_> = pixels.all("Plane").flat_map(|it| renumbered(it, patch)).collect();
    // Some readers match records with pages by their order, so the records are sorted like the
    // pages.
    let order = pixels.get("DimensionOrder").unwrap_or_default().chars().rev().take(3);
    let keys: Vec<_> = order.map(|letter| format!("The{letter}")).collect();
    planes.sort_by_cached_key(|plane| {
        Vec::from_iter(keys.iter().map(|key| plane.number(key).unwrap_or(0.0) as usize))
    });
    pixels.retain(|child| !child.is("Plane"));
    pixels.insert("Channel", planes);
}

/// Keeps the records of the chosen channels. If the input's records do not fit its channels, none
/// is kept.
pub fn choose_channels(pixels: &mut Element, patch: &HeaderPatch) {
    let Some(chosen) = &patch.subset.channels else { return };
    let old: Vec<_> = pixels.all("Channel").cloned().collect();
    pixels.retain(|child| !child.is("Channel"));
    // A record stands for a pixel with all its samples, but some programs write one for each.
    let per_record = match old.len() {
        count if count == patch.input.channels() => 1,
        count if count == patch.input.size(Axis::Channel) => patch.input.size(Axis::Sample),
        _ => return,
    };
    let samples = patch.output.size(Axis::Sample);
    let record = |&channel: &usize| {
        let mut record = old[channel / per_record].clone();
        if per_record > 1 || samples > 1 {
            record.set("SamplesPerPixel", samples);
        }
        if per_record > 1 && samples == 1 {
            let id = record.get("ID").unwrap_or("Channel:0");
            record.set("ID", format!("{id}:{}", channel % per_record));
            record.unset("Color");
        }
        record
    };
    pixels.insert("Channel", chosen.iter().step_by(samples).map(record));
}

/// Drops the annotations that fold a further axis into channels or time, if only a part of those is
/// kept.
pub fn drop_folds(root: &mut Element, patch: &HeaderPatch) -> Option<Message> {
    let folds = [(Axis::Channel, "ModuloAlongC"), (Axis::Time, "ModuloAlongT")];
    let is_untrue =
        |(axis, name): &(Axis, &str)| patch.subset.alters(*axis) && root.descendant(name).is_some();
    let untrue: Vec<_> = folds.into_iter().filter(is_untrue).map(|(_, name)| name).collect();
    (!untrue.is_empty()).then(|| {
        root.prune(&|found| !untrue.iter().any(|name| found.is(name)));
        "the annotation that folds a further axis into channels or time is left out".into()
    })
}
