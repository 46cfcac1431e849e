//! ImageJ's binary metadata: slice labels, LUTs, display ranges, the info text and overlays.

use std::{cell::LazyCell, collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};
use tiff::tags::Type;

use super::{
    directory::Directory,
    tag::{self, Tag},
};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{
            WHITE,
            axes::{self, Axis, Dimension},
        },
        io::{byte_order::ByteOrder, limits},
    },
    message::{Message, message},
    volume::Z,
};

const MAGIC: u32 = u32::from_be_bytes(*b"IJIJ");
const INFO: u32 = u32::from_be_bytes(*b"info");
const PROPERTIES: u32 = u32::from_be_bytes(*b"prop");
const LABELS: u32 = u32::from_be_bytes(*b"labl");
const RANGES: u32 = u32::from_be_bytes(*b"rang");
const LUTS: u32 = u32::from_be_bytes(*b"luts");
const OVERLAY: u32 = u32::from_be_bytes(*b"over");
const SELECTION: u32 = u32::from_be_bytes(*b"roi ");

/// A display range is two numbers of 8 bytes. A LUT is a ramp each of red, green and blue.
const RANGE_BYTES: usize = 16;
const LUT_BYTES: usize = 3 * 256;

/// Each kind of block with its entries, in little-endian order. The entries are shared, since each
/// slice of a folder starts from a clone that has the labels of all slices.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras(Vec<(u32, Arc<[Vec<u8>]>)>);

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Makes a LUT that runs from black to the colour.
fn lut_of(colour: [u8; 3]) -> Vec<u8> {
    let ramp = |full: u8| (0..=255).map(move |step| (step * u16::from(full) / 255) as u8);
    colour.into_iter().flat_map(ramp).collect()
}

/// Returns the colour of a LUT's highest value. An inverted grey ends in black, and counts as
/// white.
fn colour_of(lut: &[u8]) -> Option<[u8; 3]> {
    let last = (lut.len() == LUT_BYTES).then(|| [1, 2, 3].map(|ramp| lut[256 * ramp - 1]))?;
    Some(if last == [0; 3] { WHITE } else { last })
}

fn lut_in(colour_map: &Tag) -> Vec<u8> {
    colour_map.numbers().map(|value| (value >> 8) as u8).collect()
}

impl Extras {
    /// Returns the colour of each LUT, or else that of the colour map.
    pub fn colours(&self, colour_map: Option<&Tag>) -> Vec<[u8; 3]> {
        match self.entries(LUTS) {
            [] => Vec::from_iter(colour_map.and_then(|map| colour_of(&lut_in(map)))),
            luts => {
                luts.iter().map(|lut| colour_of(lut)).collect::<Option<_>>().unwrap_or_default()
            }
        }
    }

    /// Adds a LUT for each colour, unless there are LUTs already or too many colours. Returns
    /// whether it did.
    pub fn add_luts(&mut self, colours: &[[u8; 3]]) -> bool {
        let fit = colours.len() as u64 <= limits::METADATA_BYTES / 2 / LUT_BYTES as u64;
        let are_added = fit && self.entries(LUTS).is_empty();
        self.0.extend(are_added.then(|| (LUTS, colours.iter().copied().map(lut_of).collect())));
        are_added
    }

    /// Past 8 bits the colour map is no palette, but ImageJ keeps a single channel's LUT there.
    pub fn take_colour_map(&mut self, directory: &Directory) {
        if self.entries(LUTS).is_empty() && directory.count(tag::ColorMap) == Some(LUT_BYTES as u64)
        {
            let maps = directory.sound_tags(&[tag::ColorMap]);
            self.0.extend(maps.iter().map(|map| (LUTS, [lut_in(map)].into())));
        }
    }

    pub fn forget_channels(&mut self) {
        self.0.retain(|(kind, _)| ![RANGES, LUTS].contains(kind));
    }

    pub fn add_info(&mut self, text: &str) {
        let info = match self.entries(INFO) {
            _ if text.is_empty() => return,
            [old, ..] => [&old[..], &utf16("\n"), &utf16(text)].concat(),
            [] => utf16(text),
        };
        self.0.retain(|(kind, _)| *kind != INFO);
        self.0.insert(0, (INFO, [info].into()));
    }

    /// Returns the labels of the first `count` pages, if all later pages repeat them.
    pub fn repeated_labels(&self, count: usize) -> Option<Vec<String>> {
        let labels = self.entries(LABELS);
        let first =
            labels.get(..count).filter(|first| labels.chunks(count).all(|it| it == *first))?;
        let text = |label: &Vec<u8>| {
            let units = label.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit));
            String::from_utf16(&units.collect::<Vec<_>>()).ok().filter(|it| !it.is_empty())
        };
        first.iter().map(text).collect()
    }

    /// ImageJ has no names for channels, so each page gets its channel's as a label.
    fn label_channels(&mut self, patch: &HeaderPatch, stack: &[Dimension]) {
        let (names, pages) = (patch.pixel_names(), axes::element_count(stack) as usize);
        let longest = names.iter().map(String::len).max().unwrap_or(0);
        let fit = (2 * pages as u64).saturating_mul(longest as u64) <= limits::METADATA_BYTES;
        if fit && !names.is_empty() && self.entries(LABELS).is_empty() {
            let channel = |page| index_along(stack, Axis::Channel, page);
            self.0.push((LABELS, (0..pages).map(|page| utf16(&names[channel(page)])).collect()));
        }
    }

    /// Returns `None` if the tags are damaged.
    pub fn read(directory: &Directory) -> Option<Self> {
        if directory.count(tag::IMAGEJ_EXTRAS).is_none() {
            return Some(Self::default());
        }
        let tags = directory.sound_tags(&[tag::IMAGEJ_BYTE_COUNTS, tag::IMAGEJ_EXTRAS]);
        let ([lengths, data], order) = (&tags[..], directory.file.order) else { return None };
        let mut rest = &data.bytes[..];
        let mut pieces =
            lengths.numbers().map(|length| rest.split_off(..usize::try_from(length).ok()?));
        let (magic, index) = pieces.next()??.split_at_checked(4)?;
        if order.unsigned(magic) != u64::from(MAGIC) || lengths.kind != Type::LONG.to_u16() {
            return None;
        }
        let block = |listed: &[u8]| {
            let (kind, count) = (order.unsigned(&listed[..4]) as u32, order.unsigned(&listed[4..]));
            let width = match kind {
                INFO | LABELS | PROPERTIES => 2,
                RANGES => 8,
                _ => 1,
            };
            let entry = |_| {
                let mut entry = pieces.next()??.to_vec();
                order.convert(ByteOrder::Little, &mut entry, width);
                Some(entry)
            };
            Some((kind, (0..count).map(entry).collect::<Option<_>>()?))
        };
        index.chunks_exact(8).map(block).collect::<Option<_>>().map(Self)
    }

    /// Sets the display range of each channel from 0 to `greatest`. `None` removes the ranges.
    pub fn set_display_ranges(&mut self, greatest: Option<f64>, channels: usize) {
        self.0.retain(|(kind, _)| *kind != RANGES);
        let range = greatest.map(|greatest| [0.0, greatest].map(f64::to_le_bytes).concat());
        self.0.extend(range.map(|range| (RANGES, [range.repeat(channels)].into())));
    }

    /// Whether there is more than the names, colours and display ranges of the channels.
    pub fn says_more(&self, are_labels_names: bool) -> bool {
        let is_look = |kind| [RANGES, LUTS].contains(&kind) || kind == LABELS && are_labels_names;
        self.0.iter().any(|block| !is_look(block.0))
    }

    fn entries(&self, kind: u32) -> &[Vec<u8>] {
        self.0.iter().find(|block| block.0 == kind).map_or(&[], |block| &block.1)
    }

    /// Keeps the LUTs and display ranges of the `chosen` among `count` channels. If there are no
    /// LUTs, `colours` make some. Returns the first display range.
    pub fn choose_channels(
        &mut self,
        chosen: &[usize],
        count: usize,
        colours: Option<Vec<[u8; 3]>>,
    ) -> Option<[f64; 2]> {
        let luts: Option<Vec<_>> = match self.entries(LUTS) {
            luts if count > 0 && luts.len() == count => {
                Some(chosen.iter().map(|&it| luts[it].clone()).collect())
            }
            _ => colours.map(|colours| colours.into_iter().map(lut_of).collect()),
        };
        let ranges =
            self.entries(RANGES).first().filter(|it| count > 0 && it.len() == count * RANGE_BYTES);
        let ranges: Option<Vec<u8>> = ranges.map(|all| {
            chosen.iter().flat_map(|&it| all.as_chunks::<RANGE_BYTES>().0[it]).collect()
        });
        let first =
            ranges.as_ref().map(|it| [0, 1].map(|end| f64::from_le_bytes(it.as_chunks().0[end])));
        self.forget_channels();
        self.0.extend(ranges.map(|ranges| (RANGES, [ranges].into())));
        self.0.extend(luts.map(|luts| (LUTS, luts.into())));
        first
    }

    /// ImageJ takes the LUT of an image with one channel from this tag, whatever the type.
    fn colour_map(&self) -> Option<Tag> {
        let [lut] = self.entries(LUTS) else { return None };
        let values = lut.iter().map(|&value| u64::from(value) << 8);
        (lut.len() == LUT_BYTES).then(|| Tag::new(tag::ColorMap, Type::SHORT, values))
    }

    /// Adapts the blocks to an output whose pages run through `stack`, and drops those that do not
    /// fit.
    pub fn fit_to(&mut self, patch: &HeaderPatch, stack: &[Dimension], notes: &mut Vec<Message>) {
        // The blocks of a folder describe only its first slice.
        let is_from_folder = !patch.input.slice_names.is_empty();
        let moves_planes = patch.resizes(Z) || patch.input.is_relabelled;
        let places =
            stack.iter().map(|it| patch.input.axes.iter().position(|old| old.axis == it.axis));
        let is_reordered = !places.is_sorted();
        let output_pages = LazyCell::new(|| {
            let pages = (0..axes::element_count(stack) as usize).rev();
            pages.map(|page| (input_page(patch, stack, page), page)).collect::<HashMap<_, _>>()
        });
        let leave_out = |notes: &mut Vec<Message>, what: &str, tie: &str| {
            notes.push(message!("the {what} is left out, since it is tied to the input's {tie}"));
            false
        };
        self.0.retain_mut(|(kind, entries)| match *kind {
            LABELS if is_from_folder || patch.regrids(Z) => false,
            LABELS if moves_planes || is_reordered || !patch.subset.is_all() => {
                let label = |page| {
                    entries.get(input_label(patch, stack, page)).cloned().unwrap_or_default()
                };
                *entries = (0..axes::element_count(stack) as usize).map(label).collect();
                entries.iter().any(|label| !label.is_empty())
            }
            OVERLAY if moves_planes || is_from_folder => leave_out(notes, "overlay", "slices"),
            OVERLAY if patch.resizes_planes() => leave_out(notes, "overlay", "pixels"),
            SELECTION if patch.resizes_planes() => leave_out(notes, "selection", "pixels"),
            OVERLAY | SELECTION if !patch.subset.is_all() => {
                let page = |page| output_pages.get(&page).copied();
                let before = entries.len();
                *entries =
                    entries.iter().filter_map(|it| renumbered_roi(it, patch, page)).collect();
                if entries.len() < before {
                    notes.push("the ROIs of other channels or time points are left out".into());
                }
                !entries.is_empty()
            }
            _ => true,
        });
        self.label_channels(patch, stack);
    }

    /// Returns the tags that store the blocks.
    pub fn tags(&self, has_one_channel: bool) -> Vec<Tag> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let listed = self.0.iter().flat_map(|(kind, entries)| [*kind, entries.len() as u32]);
        let index: Vec<_> = [MAGIC].into_iter().chain(listed).flat_map(u32::to_le_bytes).collect();
        let pieces = [&index].into_iter().chain(self.0.iter().flat_map(|block| block.1.iter()));
        let lengths = pieces.clone().map(|piece| piece.len() as u64);
        let bytes = pieces.flatten().copied().collect();
        let data = Tag { bytes, ..Tag::new(tag::IMAGEJ_EXTRAS, Type::BYTE, []) };
        let tags = [Tag::new(tag::IMAGEJ_BYTE_COUNTS, Type::LONG, lengths), data];
        tags.into_iter().chain(self.colour_map().filter(|_| has_one_channel)).collect()
    }
}

/// Returns which of the input's labels belongs to this page of the output. ImageJ opens colour of
/// more than 8 bits as one image for each sample, and labels each.
fn input_label(patch: &HeaderPatch, stack: &[Dimension], page: usize) -> usize {
    let (input, place) = (patch.input, input_page(patch, stack, page));
    match &patch.subset.channels {
        Some(channels) if patch.splits_pixels() && input.sample.bits() > 8 => {
            let samples = input.size(Axis::Sample);
            place * samples + channels[index_along(stack, Axis::Channel, page)] % samples
        }
        _ => place,
    }
}

fn index_along(stack: &[Dimension], axis: Axis, page: usize) -> usize {
    match stack.iter().position(|found| found.axis == axis) {
        Some(place) => page / axes::element_count(&stack[place + 1..]) as usize % stack[place].size,
        None => 0,
    }
}

/// The page of the input that became this page of the output.
fn input_page(patch: &HeaderPatch, stack: &[Dimension], page: usize) -> usize {
    let is_stacked = |found: &&Dimension| !matches!(found.axis, Axis::X | Axis::Y | Axis::Sample);
    patch.input.axes.iter().filter(is_stacked).fold(0, |input_page, found| {
        let skipped = if found.axis == Axis::Z { patch.region[Z].start } else { 0 };
        input_page * found.size
            + skipped
            + patch.input_index(found.axis, index_along(stack, found.axis, page))
    })
}

/// Returns the ROI with the output's numbers for its page, channel and time point, unless the
/// output lacks those.
fn renumbered_roi(
    roi: &[u8],
    patch: &HeaderPatch,
    output_page: impl Fn(usize) -> Option<usize>,
) -> Option<Vec<u8>> {
    // These are offsets in the ROI. Its positions count from 1, and 0 means every plane.
    const PAGE: usize = 56;
    const SECOND_HEADER: usize = 60;
    // These are offsets in the second header.
    const CHANNEL: usize = 4;
    const FRAME: usize = 12;
    // ROIs are big-endian in any file.
    let field = |at: usize| {
        let bytes = roi.get(at..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| i32::from_be_bytes(*bytes).max(0) as usize)
    };
    let mut moved = roi.to_vec();
    let mut renumber = |at: usize, map: &dyn Fn(usize) -> Option<usize>| {
        if let Some(index) = field(at).checked_sub(1) {
            moved[at..at + 4].copy_from_slice(&(map(index)? as u32 + 1).to_be_bytes());
        }
        Some(())
    };
    renumber(PAGE, &output_page)?;
    if let second @ 1.. = field(SECOND_HEADER) {
        for (at, axis) in [(CHANNEL, Axis::Channel), (FRAME, Axis::Time)] {
            renumber(second + at, &|index| patch.output_indices(axis, index).first().copied())?;
        }
    }
    Some(moved)
}
