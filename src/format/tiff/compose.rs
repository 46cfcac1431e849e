//! Chooses an output's flavour and order of planes, and makes the tags that describe it.

use std::io;

use super::{
    calibration,
    channels::is_rgb,
    colour::{colour_tags, mask_value},
    imagej, ome,
    page_format::PageFormat,
    plain,
    series::{Flavour, Metadata},
    shaped,
    tag::{self, Tag},
    values, vendor,
};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{
            Compression, Header,
            axes::{self, Axis, Dimension},
        },
    },
    volume::{SampleType, Spacing, Values, X, Y},
};

/// All of an output but its strips.
pub struct Composition {
    /// The order in which the axes are stored.
    pub axes: Vec<Dimension>,
    pub notes: Vec<String>,
    pub(super) page_format: PageFormat,
    pub(super) every_page: Vec<Tag>,
    pub(super) first_page: Vec<Tag>,
    /// Over 4 GiB, it takes ImageJ's layout with one directory in place of BigTIFF.
    pub(super) is_from_imagej: bool,
}

fn own_metadata(header: &Header) -> Option<&Metadata> {
    header.native.get()
}

/// Whether the input has a header of another format. Its order of axes then means nothing in TIFF.
fn is_foreign(input: &Header) -> bool {
    own_metadata(input).is_none() && !input.native.is_none()
}

fn is_from_imagej(input: &Header) -> bool {
    own_metadata(input).is_some_and(|own| matches!(own.flavour, Flavour::ImageJ(_)))
}

/// Whether only ImageJ's flavour would tell all readers the input's axes.
fn becomes_hyperstack(input: &Header) -> bool {
    match own_metadata(input).map(|own| &own.flavour) {
        Some(Flavour::Ome(_) | Flavour::ImageJ(_)) => false,
        Some(Flavour::Vendor(_)) => true,
        _ => input.is_regrouped,
    }
}

/// Whether the axes make a hyperstack once they are in ImageJ's order.
pub fn fits_imagej(axes: &[Dimension]) -> bool {
    is_hyperstack(&in_imagej_order(axes))
}

/// Whether the array consists of y-x images along time, z and channels only.
pub fn is_hyperstack(axes: &[Dimension]) -> bool {
    let letters = axes::letters(&axes::significant(axes));
    let stack = ["syx", "yxs", "yx"].iter().find_map(|image| letters.strip_suffix(image));
    stack.is_some_and(|stack| stack.chars().all(|letter| "tzc".contains(letter)))
}

/// The order that ImageJ assumes whatever the description says.
fn in_imagej_order(axes: &[Dimension]) -> Vec<Dimension> {
    let mut sorted = axes.to_vec();
    let is_planar = axes::letters(&axes::significant(axes)).ends_with("syx");
    let order = if is_planar { "qtzcsyx" } else { "qtzcyxs" };
    sorted.sort_by_key(|dimension| order.find(dimension.axis.letter()));
    sorted
}

/// The output's axes, less those that a choice of channels has emptied. Samples that became
/// channels leave the page.
fn chosen_axes(patch: &HeaderPatch) -> Vec<Dimension> {
    let mut axes = patch.output.axes.clone();
    let is_of_channels = |axis| patch.subset.alters(axis) && axis != Axis::Time;
    axes.retain(|found| found.size > 1 || !is_of_channels(found.axis));
    if let [.., y, x, last] = &mut axes[..]
        && patch.splits_pixels()
        && last.axis == Axis::Channel
    {
        (*y, *x, *last) = (*last, *y, *x);
    }
    axes
}

/// The colour of each channel, if they were the samples of RGB pixels. Alpha is white.
pub(super) fn split_colours(patch: &HeaderPatch) -> Option<Vec<[u8; 3]>> {
    let is_split = patch.splits_pixels() && is_rgb(patch.input);
    is_split.then(|| patch.of_channels(&patch.input.colours_of_samples()))
}

/// The output's axes in the order in which they are stored.
fn stored_axes(patch: &HeaderPatch) -> Vec<Dimension> {
    let (input, axes) = (patch.input, chosen_axes(patch));
    let is_reordered = is_foreign(input)
        || is_from_imagej(input) && is_hyperstack(&axes)
        || becomes_hyperstack(input) && fits_imagej(&axes);
    if is_reordered { in_imagej_order(&axes) } else { axes }
}

/// What OME cannot describe of the output, and the option that would change it.
pub fn beyond_ome(patch: &HeaderPatch) -> Option<String> {
    let (mut axes, sample) = (stored_axes(patch), patch.output.sample);
    axes.retain(|found| found.axis != ome::WITHIN_Z);
    if ome::type_name(sample).is_none() {
        return Some(format!("OME-TIFF cannot hold {sample}; give another --type"));
    }
    (!is_hyperstack(&axes)).then(|| {
        let axes = axes::summary(&axes);
        format!("OME-TIFF holds y-x images along t, z and c, and not {axes}; give such --axes")
    })
}

/// Whether the output is a mask that ImageJ can open, and would show as black without a display
/// range.
fn needs_display_range(patch: &HeaderPatch) -> bool {
    let is_dark = match patch.output.sample {
        SampleType::U8 => mask_value(patch) < u8::MAX.into(),
        SampleType::U16 | SampleType::F32 => true,
        _ => false,
    };
    patch.output.values == Values::Mask && is_dark && patch.output.size(Axis::Sample) == 1
}

/// Keeps the input's flavour unless it cannot say what the output needs.
fn choose_flavour(
    patch: &HeaderPatch,
    axes: &[Dimension],
    as_ome: bool,
    notes: &mut Vec<String>,
) -> Flavour {
    let input = patch.input;
    let own = own_metadata(input).map(|metadata| metadata.flavour.clone());
    let fits_ome = beyond_ome(patch).is_none();
    let is_imagej_ordered =
        is_hyperstack(axes) && axes::significant(axes) == axes::significant(&in_imagej_order(axes));
    let has_own_words = match &own {
        Some(Flavour::Plain(description)) => !description.is_empty(),
        Some(Flavour::Shaped(metadata)) => metadata.has_other_keys(),
        Some(Flavour::Vendor(metadata)) => !metadata.text.is_empty(),
        own => own.is_some(),
    };
    let mut lose =
        |what: &str| notes.push(format!("{what}, so only the axes and spacing are kept"));
    match own {
        Some(Flavour::Ome(xml)) if fits_ome => Flavour::Ome(xml),
        _ if as_ome && fits_ome => {
            if has_own_words {
                lose("the name asks for OME in place of the input's metadata");
            }
            Flavour::Ome(ome::BLANK.into())
        }
        Some(Flavour::ImageJ(metadata)) if is_hyperstack(axes) => Flavour::ImageJ(metadata),
        Some(Flavour::ImageJ(_) | Flavour::Ome(_)) => {
            lose("the input's flavour of TIFF cannot describe these axes or this type");
            Flavour::Shaped(shaped::Metadata::default())
        }
        own if is_imagej_ordered && (becomes_hyperstack(input) || needs_display_range(patch)) => {
            Flavour::ImageJ(imagej::Metadata::quoting(&own.map(Flavour::words).unwrap_or_default()))
        }
        _ if is_imagej_ordered
            && !has_own_words
            && (is_foreign(input) || patch.alters_spacing()) =>
        {
            Flavour::ImageJ(imagej::Metadata::default())
        }
        Some(Flavour::Plain(description))
            if patch.alters_spacing() || !reads_back_plain(input, axes) =>
        {
            Flavour::Shaped(shaped::Metadata::quoting(&description))
        }
        Some(Flavour::Vendor(metadata)) => {
            Flavour::Shaped(shaped::Metadata::quoting(metadata.text.as_bytes()))
        }
        Some(flavour) => flavour,
        None => Flavour::Shaped(shaped::Metadata::default()),
    }
}

/// Whether pages with no description would be read as these axes, by us and by others.
fn reads_back_plain(input: &Header, axes: &[Dimension]) -> bool {
    let is_volumetric = own_metadata(input).is_some_and(|metadata| metadata.page_format.depth > 1);
    let as_read = |page_format| {
        axes::significant(&plain::stack_axes(axes::size_of(axes, Axis::Z), &page_format))
    };
    !is_volumetric
        && PageFormat::for_array(axes, input.sample)
            .is_ok_and(|page_format| as_read(page_format) == axes::significant(axes))
}

impl Composition {
    pub fn new(patch: &HeaderPatch, compression: Compression, as_ome: bool) -> io::Result<Self> {
        let (input, output) = (patch.input, &patch.output);
        let own = own_metadata(input);
        let mut notes = Vec::new();
        let axes = stored_axes(patch);
        let page_format = PageFormat::for_array(&axes, output.sample)?;
        let mut flavour = choose_flavour(patch, &axes, as_ome, &mut notes);
        let remarks = true_remarks(patch, &mut flavour, &mut notes);
        let is_own_flavour = own.is_some_and(|own| match (&own.flavour, &flavour) {
            (Flavour::Plain(_), Flavour::Shaped(_)) => true,
            (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
        });
        let sets_spacing = patch.alters_spacing() || input.has_moved_steps || !is_own_flavour;
        let resolution = match (own, &flavour) {
            (Some(own), _) if !sets_spacing => calibration::scaled_tags(&own.resolution, patch),
            (_, Flavour::Ome(_)) => calibration::tags_in_centimetres(&output.spacing),
            _ => calibration::tags_in_own_unit(&output.spacing),
        };
        let is_imagej = matches!(flavour, Flavour::ImageJ(_));
        let (description, mut first_page) = match flavour {
            Flavour::Plain(description) => (description, Vec::new()),
            Flavour::Vendor(_) => unreachable!("no output has a maker's flavour"),
            Flavour::Ome(xml) => (
                ome::describe(&xml, patch, &axes, &page_format, sets_spacing, &mut notes)?,
                Vec::new(),
            ),
            Flavour::ImageJ(metadata) => {
                imagej::describe(metadata, patch, &axes, sets_spacing, &mut notes)
            }
            Flavour::Shaped(metadata) => {
                let own = own.filter(|own| matches!(own.flavour, Flavour::Shaped(_)));
                // A volumetric page implied its z, which flat pages do not.
                let names_axes =
                    input.is_relabelled || own.is_none_or(|own| own.page_format.depth > 1);
                let shape = if own.is_some() { axes.clone() } else { axes::significant(&axes) };
                let text = shaped::describe(
                    metadata,
                    patch,
                    &shape,
                    &page_format,
                    names_axes,
                    sets_spacing,
                );
                (text, Vec::new())
            }
        };
        if is_imagej {
            notes.extend(beyond_imagej(&page_format, patch, compression));
        }
        first_page
            .extend((!description.is_empty()).then(|| Tag::text(tag::DESCRIPTION, &description)));
        first_page.push(Tag::text(tag::SOFTWARE, tag::OUR_SOFTWARE.as_bytes()));
        let mut every_page =
            [page_format.tags(), resolution, colour_tags(own, patch, &page_format, &mut notes)]
                .concat();
        // ImageJ's colour map is for the first page alone, or takes the place of a palette.
        if let Some(palette) = every_page.iter_mut().find(|it| it.code == tag::COLOUR_MAP)
            && let Some(place) = first_page.iter().position(|it| it.code == tag::COLOUR_MAP)
        {
            let map = first_page.remove(place);
            if patch.subset.channels.is_some() && map.bytes.len() == palette.bytes.len() {
                *palette = map;
            }
        }
        let palette = [&every_page, &first_page].map(|tags| tag::find(tags, tag::COLOUR_MAP));
        first_page.extend(values::record(output.values, palette[0].or(palette[1])));
        for remark in remarks {
            if remark.code == tag::ORIENTATION { &mut every_page } else { &mut first_page }
                .push(remark);
        }
        Ok(Self {
            axes,
            notes,
            page_format,
            every_page,
            first_page,
            is_from_imagej: is_from_imagej(input) && is_imagej,
        })
    }
}

/// The input's remarks, as far as they hold for the output. Other programs take the pixels' size
/// and count from a maker's tag of text, so where those change, the text is only quoted.
fn true_remarks(patch: &HeaderPatch, flavour: &mut Flavour, notes: &mut Vec<String>) -> Vec<Tag> {
    let Some(own) = own_metadata(patch.input) else { return Vec::new() };
    let steps = |spacing: Spacing| {
        let nanometres = |axis: usize| Some(spacing.steps[axis]? * spacing.unit?.nanometres());
        [X, Y].map(|axis| nanometres(axis).map(|step| step as f32))
    };
    let (before, after) = (steps(patch.input.spacing), steps(patch.output.spacing));
    let alters_pixels = patch.resizes_planes() || before != [None; 2] && before != after;
    let mut kept = Vec::new();
    for remark in &own.remarks {
        if alters_pixels && vendor::TEXT_TAGS.contains(&remark.code) {
            let text = tag::decode_text(&remark.bytes);
            match flavour {
                Flavour::ImageJ(metadata) => metadata.quote(text.trim_end_matches('\0')),
                _ => notes.push(format!(
                    "tag {} is left out, since it describes the input's pixels",
                    remark.code
                )),
            }
        } else if remark.code != tag::ICC_PROFILE || !patch.splits_pixels() {
            kept.extend(calibration::moved_position(remark, &own.resolution, patch));
        }
    }
    kept
}

fn beyond_imagej(
    page_format: &PageFormat,
    patch: &HeaderPatch,
    compression: Compression,
) -> Option<String> {
    let (input, sample) = (patch.input, patch.output.sample);
    let keeps_range = input.scale.is_none() && patch.keeps_range();
    let range = input.sample.integer_range().filter(|_| keeps_range);
    let may_pass_i32 = range.is_none_or(|(_, greatest)| greatest > i32::MAX.into());
    let what = match sample {
        _ if compression == Compression::Zstd => "zstd".to_owned(),
        SampleType::U8 | SampleType::U16 => return None,
        _ if page_format.samples > 1 => format!("colour in {sample}"),
        SampleType::U32 if may_pass_i32 => {
            let note = "ImageJ shows u32 from 2^31 on as negative; for such values give --type f32";
            return Some(note.into());
        }
        SampleType::I8 | SampleType::U64 | SampleType::I64 | SampleType::F64 => sample.to_string(),
        _ => return None,
    };
    Some(format!("plain ImageJ cannot open {what}"))
}
