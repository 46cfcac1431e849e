//! ImageJ's binary metadata: slice labels, LUTs, display ranges, the info text and overlays.

use std::{cell::LazyCell, collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};
use tiff::tags::Type;

use super::{
    directory::Directory,
    imagej_roi,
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

/// Two numbers for each channel; a ramp each of red, green and blue.
const RANGE_BYTES: usize = 16;
const LUT_BYTES: usize = 3 * 256;

/// Each kind of block with its entries, little-endian. The entries are shared, since each slice of
/// a folder starts from a clone that has the labels of all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Blocks", into = "Blocks")]
pub struct Extras(Vec<(u32, Arc<[Vec<u8>]>)>);

type Blocks = Vec<(u32, Vec<Vec<u8>>)>;

impl From<Blocks> for Extras {
    fn from(blocks: Blocks) -> Self {
        Self(blocks.into_iter().map(|(kind, entries)| (kind, entries.into())).collect())
    }
}

impl From<Extras> for Blocks {
    fn from(extras: Extras) -> Self {
        extras.0.into_iter().map(|(kind, entries)| (kind, entries.to_vec())).collect()
    }
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// From black to the colour.
fn lut_of(colour: [u8; 3]) -> Vec<u8> {
    let ramp = |full: u8| (0..=255).map(move |step| (step * u16::from(full) / 255) as u8);
    colour.into_iter().flat_map(ramp).collect()
}

/// That of the highest value; white for an inverted grey. Tables such as Fire end in white too.
fn colour_of(lut: &[u8]) -> Option<[u8; 3]> {
    let last = (lut.len() == LUT_BYTES).then(|| [1, 2, 3].map(|ramp| lut[256 * ramp - 1]))?;
    Some(if last == [0; 3] { WHITE } else { last })
}

fn lut_in(colour_map: &Tag) -> Vec<u8> {
    colour_map.numbers().map(|value| (value >> 8) as u8).collect()
}

impl Extras {
    /// The colour of each LUT, or else of the colour map.
    pub fn colours(&self, colour_map: Option<&Tag>) -> Vec<[u8; 3]> {
        match self.entries(LUTS) {
            [] => Vec::from_iter(colour_map.and_then(|map| colour_of(&lut_in(map)))),
            luts => {
                luts.iter().map(|lut| colour_of(lut)).collect::<Option<_>>().unwrap_or_default()
            }
        }
    }

    /// Returns whether they were added: they are not if there are some, or too many.
    pub fn add_luts(&mut self, colours: &[[u8; 3]]) -> bool {
        let fit = colours.len() as u64 <= limits::METADATA_BYTES / 2 / LUT_BYTES as u64;
        let are_added = fit && self.entries(LUTS).is_empty();
        self.0.extend(are_added.then(|| (LUTS, colours.iter().copied().map(lut_of).collect())));
        are_added
    }

    /// Past 8 bits the colour map is no palette, but ImageJ keeps a single channel's LUT there.
    pub fn take_colour_map(&mut self, directory: &Directory) {
        if self.entries(LUTS).is_empty()
            && directory.count(tag::COLOUR_MAP) == Some(LUT_BYTES as u64)
        {
            let maps = directory.sound_tags(&[tag::COLOUR_MAP]);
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

    /// The labels of the first `count` pages, if all others repeat them.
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

    pub fn read(directory: &Directory, notes: &mut Vec<String>) -> Self {
        if directory.count(tag::IMAGEJ_EXTRAS).is_none() {
            return Self::default();
        }
        let tags = directory.sound_tags(&[tag::IMAGEJ_BYTE_COUNTS, tag::IMAGEJ_EXTRAS]);
        Self::parse(&tags, directory.file.order).unwrap_or_else(|| {
            notes.push("its ImageJ labels and LUTs are damaged, and are left out".into());
            Self::default()
        })
    }

    fn parse(tags: &[Tag], order: ByteOrder) -> Option<Self> {
        let [lengths, data] = tags else { return None };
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

    /// From 0 to `greatest` in each of the channels, or none.
    pub fn set_display_ranges(&mut self, greatest: Option<f64>, channels: usize) {
        self.0.retain(|(kind, _)| *kind != RANGES);
        let range = greatest.map(|greatest| [0.0, greatest].map(f64::to_le_bytes).concat());
        self.0.extend(range.map(|range| (RANGES, [range.repeat(channels)].into())));
    }

    /// Whether it has more than the looks of the channels.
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
        (lut.len() == LUT_BYTES).then(|| Tag::new(tag::COLOUR_MAP, Type::SHORT, values))
    }

    /// The tags for an output whose pages run through `stack`, less the blocks that do not fit it.
    pub fn tags(
        &mut self,
        patch: &HeaderPatch,
        stack: &[Dimension],
        notes: &mut Vec<String>,
    ) -> Vec<Tag> {
        // Those of a folder are its first slice's.
        let is_from_folder = !patch.input.slice_names.is_empty();
        let moves_planes = patch.resizes(Z) || patch.input.is_relabelled;
        let places =
            stack.iter().map(|it| patch.input.axes.iter().position(|old| old.axis == it.axis));
        let is_reordered = !places.is_sorted();
        let output_pages = LazyCell::new(|| {
            let pages = (0..axes::element_count(stack) as usize).rev();
            pages.map(|page| (input_page(patch, stack, page), page)).collect::<HashMap<_, _>>()
        });
        self.0.retain_mut(|(kind, entries)| match *kind {
            LABELS if is_from_folder || patch.regrids(Z) => false,
            LABELS if moves_planes || is_reordered || !patch.subset.is_all() => {
                let label = |page| {
                    entries.get(input_label(patch, stack, page)).cloned().unwrap_or_default()
                };
                *entries = (0..axes::element_count(stack) as usize).map(label).collect();
                entries.iter().any(|label| !label.is_empty())
            }
            OVERLAY if moves_planes || is_from_folder => {
                notes
                    .push("the overlay is left out, since it is tied to the input's slices".into());
                false
            }
            OVERLAY | SELECTION if patch.resizes_planes() => {
                let what = if *kind == OVERLAY { "overlay" } else { "selection" };
                notes.push(format!(
                    "the {what} is left out, since it is tied to the input's pixels"
                ));
                false
            }
            OVERLAY | SELECTION if !patch.subset.is_all() => {
                let page = |page| output_pages.get(&page).copied();
                let before = entries.len();
                *entries = entries
                    .iter()
                    .filter_map(|it| imagej_roi::renumbered(it, patch, page))
                    .collect();
                if entries.len() < before {
                    notes.push("the ROIs of other channels or time points are left out".into());
                }
                !entries.is_empty()
            }
            _ => true,
        });
        self.label_channels(patch, stack);
        if self.0.is_empty() {
            return Vec::new();
        }
        let listed = self.0.iter().flat_map(|(kind, entries)| [*kind, entries.len() as u32]);
        let index: Vec<_> = [MAGIC].into_iter().chain(listed).flat_map(u32::to_le_bytes).collect();
        let pieces =
            || [&index].into_iter().chain(self.0.iter().flat_map(|(_, entries)| entries.iter()));
        let tags = [
            Tag::new(tag::IMAGEJ_BYTE_COUNTS, Type::LONG, pieces().map(|piece| piece.len() as u64)),
            Tag {
                code: tag::IMAGEJ_EXTRAS,
                kind: Type::BYTE.to_u16(),
                bytes: pieces().flatten().copied().collect(),
            },
        ];
        let is_grey = patch.output.channels() == 1;
        tags.into_iter().chain(self.colour_map().filter(|_| is_grey)).collect()
    }
}

/// Which of the input's labels is that of this page of the output. ImageJ opens colour of more than
/// 8 bits as an image for each sample, and labels each.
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
