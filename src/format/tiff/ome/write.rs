//! Edits the input's XML to describe the output: one image, all of whose planes are in one file.

use std::{collections::HashSet, io};

use super::{
    crop,
    schema::{STACKED, WITHIN_Z, keeps_records, modulo_annotations, pixels_of, plane_of},
    subset,
};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{
            Header,
            axes::{Axis, Dimension},
        },
        io::fault::refuse,
        tiff::{
            colour::{keeps_colours, split_colours},
            metadata::Draft,
            xml::Element,
        },
    },
    text::printable,
    volume::{LengthUnit, SampleType},
};

/// The XML to start from if the input has none.
pub const BLANK: &str = concat!(
    r#"<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" Creator="volfilter">"#,
    r#"<Image ID="Image:0"><Pixels ID="Pixels:0"/></Image></OME>"#
);

/// Returns OME's name for a type. OME has no 64-bit integers.
pub fn type_name(sample: SampleType) -> Option<&'static str> {
    use SampleType::*;
    Some(match sample {
        U8 => "uint8",
        I8 => "int8",
        U16 => "uint16",
        I16 => "int16",
        U32 => "uint32",
        I32 => "int32",
        F32 => "float",
        F64 => "double",
        U64 | I64 => return None,
    })
}

pub fn describe(xml: &str, draft: &mut Draft) -> io::Result<Vec<u8>> {
    let patch = draft.patch;
    let mut root = Element::parse(xml)?;
    // The UUID identifies the input. A new one would make the bytes differ from run to run.
    root.unset("UUID");
    if patch.input.is_relabelled {
        let folds = root.all("Image").flat_map(|image| modulo_annotations(&root, image));
        let folds: HashSet<_> = folds.filter_map(|it| it.get("ID")).map(str::to_owned).collect();
        root.prune(&|found| found.get("ID").is_none_or(|id| !folds.contains(id)));
    }
    draft.notes.extend(subset::drop_folds(&mut root, patch));
    draft.notes.extend(crop::move_rois(&mut root, patch));
    let Some(pixels) = pixels_of(&mut root) else {
        refuse!("the OME-XML has no image");
    };
    set_sizes(pixels, draft);
    subset::choose_channels(pixels, patch);
    let is_changed = xml == BLANK || patch.input.is_relabelled || patch.subset.channels.is_some();
    if is_changed && !has_channels(pixels, &patch.output) {
        set_channels(pixels, patch);
    } else if let Some(colours) = split_colours(patch) {
        colour_channels(pixels, colours);
    }
    if !keeps_colours(patch) {
        pixels.all_mut("Channel").for_each(|channel| channel.unset("Color"));
    }
    subset::choose_planes(pixels, patch);
    if draft.sets_spacing {
        set_spacing(pixels, patch);
    } else {
        crop::scale_spacing(pixels, patch);
    }
    crop::move_positions(pixels, patch);
    set_planes(pixels, patch, draft.page_format.pages_for(&draft.axes));
    Ok(format!(r#"<?xml version="1.0" encoding="UTF-8"?>{root}"#).into_bytes())
}

fn set_sizes(pixels: &mut Element, draft: &Draft) {
    let Draft { patch: patch @ HeaderPatch { output, .. }, ref axes, page_format, sample, .. } =
        *draft;
    let mut stacked = STACKED;
    stacked.sort_by_key(|&(axis, _)| {
        // A slice has no z, but may have what is folded into it.
        let is_it =
            |found: &Dimension| found.axis == axis || (axis, found.axis) == (Axis::Z, WITHIN_Z);
        std::cmp::Reverse(axes.iter().position(is_it))
    });
    let order = String::from_iter(stacked.map(|(_, letter)| letter));
    pixels.set("DimensionOrder", format!("XY{order}"));
    let type_key = if pixels.get("PixelType").is_some() { "PixelType" } else { "Type" };
    let name = type_name(sample).unwrap_or_default();
    if pixels.get(type_key) != Some(name) || !patch.keeps_range() {
        pixels.unset("SignificantBits");
    }
    pixels.set(type_key, name);
    pixels.set("SizeX", page_format.width);
    pixels.set("SizeY", page_format.height);
    pixels.set("SizeZ", output.size(Axis::Z) * output.size(WITHIN_Z));
    pixels.set("SizeC", output.size(Axis::Channel) * page_format.samples);
    pixels.set("SizeT", output.size(Axis::Time));
    for (key, value) in [("BigEndian", false), ("Interleaved", page_format.samples_per_pixel() > 1)]
    {
        if pixels.get(key).is_some() || value {
            pixels.set(key, value);
        }
    }
    if let (None, Some(seconds)) = (pixels.get("TimeIncrement"), output.seconds_per_frame) {
        pixels.set("TimeIncrement", seconds);
    }
}

/// Whether there is a record for each channel, with its samples.
fn has_channels(pixels: &Element, output: &Header) -> bool {
    let samples = output.size(Axis::Sample).to_string();
    pixels.all("Channel").count() == output.size(Axis::Channel)
        && pixels.all("Channel").all(|it| it.get("SamplesPerPixel").unwrap_or("1") == samples)
}

/// Makes new records, with the names and colours of the header.
fn set_channels(pixels: &mut Element, patch: &HeaderPatch) {
    let (names, samples) = (patch.pixel_names(), patch.output.size(Axis::Sample));
    let blank = pixels.new_child("Channel");
    pixels.retain(|child| !child.is("Channel"));
    let channel = |index: usize| {
        let mut channel = blank.clone();
        channel.set("ID", format!("Channel:0:{index}"));
        channel.set("SamplesPerPixel", samples);
        if let Some(name) = names.get(index) {
            channel.set("Name", printable(name));
        }
        channel
    };
    pixels.insert("Channel", (0..patch.output.size(Axis::Channel)).map(channel));
    if samples == 1 {
        colour_channels(pixels, split_colours(patch).unwrap_or_else(|| patch.channel_colours()));
    }
}

/// Gives the channels their colours, except those that have one already.
fn colour_channels(pixels: &mut Element, colours: Vec<[u8; 3]>) {
    for (channel, [red, green, blue]) in pixels.all_mut("Channel").zip(colours) {
        if channel.get("Color").is_none() {
            channel.set("Color", i32::from_be_bytes([red, green, blue, u8::MAX]));
        }
    }
}

fn set_spacing(pixels: &mut Element, patch: &HeaderPatch) {
    let spacing = patch.output.spacing;
    let unit = match spacing.unit {
        Some(LengthUnit::Micrometre) => "µm",
        Some(LengthUnit::Angstrom) => "Å",
        Some(unit) => unit.symbol(),
        None => "pixel",
    };
    for (letter, step) in ['X', 'Y', 'Z'].into_iter().zip(spacing.steps) {
        let (size_key, unit_key) =
            (format!("PhysicalSize{letter}"), format!("PhysicalSize{letter}Unit"));
        pixels.unset(&size_key);
        pixels.unset(&unit_key);
        if let Some(step) = step {
            pixels.set(&size_key, step);
            pixels.set(&unit_key, unit);
        }
    }
}

/// Points at the output's pages, and keeps the records of the planes that are left.
fn set_planes(pixels: &mut Element, patch: &HeaderPatch, planes: u64) {
    pixels.retain(|child| {
        if !child.is("Plane") {
            return !child.is("BinData") && !child.is("MetadataOnly");
        }
        let Some(z) = crop::plane_for_record(patch, plane_of(child)) else { return false };
        child.set("TheZ", z);
        child.retain(|part| !part.is("HashSHA1"));
        keeps_records(patch.input)
    });

    let mut data = pixels.new_child("TiffData");
    data.set("IFD", 0);
    data.set("PlaneCount", planes);
    pixels.insert("Channel", [data]);
}
