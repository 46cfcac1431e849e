//! Chooses an output's flavour and order of planes, and makes the tags that describe it.

use std::io;

use super::{
    calibration,
    colour::{colour_tags, mask_value, values_tag},
    imagej, lab,
    metadata::{Draft, Flavour, ImageJ, Keys, Metadata},
    ome,
    page_format::PageFormat,
    shaped,
    tag::{self, Tag},
    vendor,
};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{
            Compression, Header,
            axes::{self, Axis, Dimension},
        },
    },
    message::{JobOption, Message, message},
    volume::{Effect, SampleType, Spacing, Values, X, Y},
};

/// Everything in an output except its strips.
pub struct Composition {
    /// The order in which the axes are stored.
    pub axes: Vec<Dimension>,
    pub notes: Vec<Message>,
    pub page_format: PageFormat,
    pub(super) every_page: Vec<Tag>,
    pub(super) first_page: Vec<Tag>,
    /// Input and output are both ImageJ's. Over 4 GiB, the output then gets ImageJ's layout with
    /// one directory in place of BigTIFF.
    pub(super) is_from_imagej: bool,
}

/// Whether the input has a header of another format. Its order of axes then means nothing in TIFF.
fn is_foreign(input: &Header) -> bool {
    Flavour::of(input).is_none() && !input.native.is_none()
}

/// Whether only ImageJ's flavour would tell all readers the input's axes.
fn becomes_hyperstack(input: &Header) -> bool {
    match Flavour::of(input) {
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

/// Sorts the axes into the order that ImageJ assumes, whatever the description says.
fn in_imagej_order(axes: &[Dimension]) -> Vec<Dimension> {
    let mut sorted = axes.to_vec();
    let is_planar = axes::letters(&axes::significant(axes)).ends_with("syx");
    let order = if is_planar { "qtzcsyx" } else { "qtzcyxs" };
    sorted.sort_by_key(|dimension| order.find(dimension.axis.letter()));
    sorted
}

/// Returns the output's axes, without those that a choice of channels has reduced to one element.
/// Samples that became channels move in front of y and x.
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

/// The output's axes in the order in which they are stored.
fn stored_axes(patch: &HeaderPatch) -> Vec<Dimension> {
    let (input, axes) = (patch.input, chosen_axes(patch));
    let is_reordered = is_foreign(input)
        || matches!(Flavour::of(input), Some(Flavour::ImageJ(_))) && is_hyperstack(&axes)
        || becomes_hyperstack(input) && fits_imagej(&axes);
    if is_reordered { in_imagej_order(&axes) } else { axes }
}

/// Says what OME cannot describe of the output, and which option would change that.
pub fn beyond_ome(patch: &HeaderPatch) -> Option<Message> {
    let (mut axes, sample) = (stored_axes(patch), lab::written_type(patch));
    axes.retain(|found| found.axis != ome::WITHIN_Z);
    if ome::type_name(sample).is_none() {
        return Some(message!("OME-TIFF cannot hold {sample}; give another ", JobOption::Type));
    }
    (!is_hyperstack(&axes)).then(|| {
        let axes = axes::summary(&axes);
        message!(
            "OME-TIFF holds y-x images along t, z and c, and not {axes}; give such ",
            JobOption::Axes
        )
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
fn choose_flavour(draft: &mut Draft, as_ome: bool) -> Flavour {
    let Draft { patch, ref axes, ref mut notes, .. } = *draft;
    let (input, own) = (patch.input, Flavour::of(patch.input).cloned());
    let fits_ome = beyond_ome(patch).is_none();
    let is_imagej_ordered =
        is_hyperstack(axes) && axes::significant(axes) == axes::significant(&in_imagej_order(axes));
    let words = own.as_ref().map(Flavour::words).unwrap_or_default();
    let has_own_words =
        !words.is_empty() || matches!(own, Some(Flavour::ImageJ(_) | Flavour::Ome(_)));
    let mut lose =
        |what: &str| notes.push(message!("{what}, so only the axes and spacing are kept"));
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
            Flavour::Shaped(Keys::new())
        }
        _ if is_imagej_ordered && (becomes_hyperstack(input) || needs_display_range(patch)) => {
            Flavour::ImageJ(ImageJ::quoting(&words))
        }
        _ if is_imagej_ordered
            && !has_own_words
            && (is_foreign(input) || patch.alters_spacing()) =>
        {
            Flavour::ImageJ(ImageJ::quoting(""))
        }
        Some(own @ Flavour::Plain(_))
            if !patch.alters_spacing() && reads_back_plain(input, axes) =>
        {
            own
        }
        Some(own @ Flavour::Shaped(_)) => own,
        _ => Flavour::Shaped(shaped::quoting(words)),
    }
}

/// Whether pages with no description would be read as these axes, by us and by others.
fn reads_back_plain(input: &Header, axes: &[Dimension]) -> bool {
    let is_volumetric =
        input.native.get::<Metadata>().is_some_and(|metadata| metadata.page_format.depth > 1);
    let depth = axes::size_of(axes, Axis::Z);
    let as_read = |page_format: PageFormat| axes::significant(&page_format.stack_axes(depth));
    !is_volumetric
        && PageFormat::for_array(axes, input.sample)
            .is_ok_and(|page_format| as_read(page_format) == axes::significant(axes))
}

impl Composition {
    pub fn new(patch: &HeaderPatch, compression: Compression, as_ome: bool) -> io::Result<Self> {
        let (input, output) = (patch.input, &patch.output);
        let own = input.native.get::<Metadata>();
        let (axes, sample) = (stored_axes(patch), lab::written_type(patch));
        let page_format = PageFormat::for_array(&axes, sample)?;
        let mut draft =
            Draft { patch, axes, page_format, sample, sets_spacing: true, notes: Vec::new() };
        let mut flavour = choose_flavour(&mut draft, as_ome);
        let remarks = true_remarks(&mut draft, &mut flavour);
        let is_own_flavour = own.is_some_and(|own| match (&own.flavour, &flavour) {
            (Flavour::Plain(_), Flavour::Shaped(_)) => true,
            (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
        });
        draft.sets_spacing = patch.alters_spacing() || input.has_moved_steps || !is_own_flavour;
        let resolution = match (own, &flavour) {
            (Some(own), _) if !draft.sets_spacing => {
                calibration::scaled_tags(&own.resolution, patch)
            }
            (_, Flavour::Ome(_)) => calibration::tags_in_centimetres(&output.spacing),
            _ => calibration::tags_in_own_unit(&output.spacing),
        };
        let is_from_imagej = is_own_flavour && matches!(flavour, Flavour::ImageJ(_));
        let mut first_page = Vec::new();
        let description = match flavour {
            Flavour::Plain(description) => description,
            Flavour::Shaped(keys) => shaped::describe(keys, &draft),
            Flavour::Ome(xml) => ome::describe(&xml, &mut draft)?,
            Flavour::ImageJ(metadata) => {
                let description = imagej::describe(metadata, &mut draft, &mut first_page);
                draft.notes.extend(beyond_imagej(&draft, compression));
                description
            }
            Flavour::Vendor(_) => unreachable!("no output has a maker's flavour"),
        };
        first_page.extend(
            (!description.is_empty()).then(|| Tag::text(tag::ImageDescription, &description)),
        );
        first_page.push(Tag::text(tag::Software, tag::OUR_SOFTWARE.as_bytes()));
        let mut every_page = [page_format.tags(), resolution, colour_tags(&mut draft)].concat();
        // ImageJ's colour map goes on the first page alone. If every page has a palette, only one
        // of the two is kept.
        if let Some(palette) = every_page.iter_mut().find(|it| it.is(tag::ColorMap))
            && let Some(place) = first_page.iter().position(|it| it.is(tag::ColorMap))
        {
            let map = first_page.remove(place);
            if patch.subset.channels.is_some() && map.bytes.len() == palette.bytes.len() {
                *palette = map;
            }
        }
        let palette = [&every_page, &first_page].map(|tags| tag::find(tags, tag::ColorMap));
        first_page.extend(values_tag(output.values, palette[0].or(palette[1])));
        for remark in remarks {
            let tags = if remark.is(tag::Orientation) { &mut every_page } else { &mut first_page };
            tags.push(remark);
        }
        let Draft { axes, notes, .. } = draft;
        Ok(Self { axes, notes, page_format, every_page, first_page, is_from_imagej })
    }
}

/// Returns the input's remarks that are true of the output. Other programs take the size and count
/// of pixels from a maker's tag of text. If those change, the tag is dropped, or quoted in ImageJ's
/// info.
fn true_remarks(draft: &mut Draft, flavour: &mut Flavour) -> Vec<Tag> {
    let Draft { patch, ref mut notes, .. } = *draft;
    let Some(own) = patch.input.native.get::<Metadata>() else { return Vec::new() };
    let steps = |spacing: Spacing| {
        let nanometres = |axis: usize| Some(spacing.steps[axis]? * spacing.unit?.nanometres());
        [X, Y].map(|axis| nanometres(axis).map(|step| step as f32))
    };
    let (before, after) = (steps(patch.input.spacing), steps(patch.output.spacing));
    let alters_pixels = patch.resizes_planes() || before != [None; 2] && before != after;
    let mut kept = Vec::new();
    for remark in &own.remarks {
        if alters_pixels && vendor::TEXT_TAGS.iter().any(|&code| remark.is(code)) {
            let (code, text) = (remark.code, tag::decode_text(&remark.bytes));
            match flavour {
                Flavour::ImageJ(metadata) => metadata.extras.add_info(text.trim_end_matches('\0')),
                _ => notes.push(message!(
                    "tag {code} is left out, since it describes the input's pixels"
                )),
            }
        } else if !remark.is(tag::IccProfile) || !patch.splits_pixels() {
            kept.extend(calibration::moved_position(remark, &own.resolution, patch));
        }
    }
    kept
}

/// Returns a note if ImageJ without plugins cannot show the output.
fn beyond_imagej(draft: &Draft, compression: Compression) -> Option<Message> {
    let Draft { patch: patch @ HeaderPatch { input, .. }, page_format, sample, .. } = *draft;
    let keeps_range = input.scale.is_none() && patch.keeps_range();
    let range = input.sample.integer_range().filter(|_| keeps_range);
    let may_pass_i32 = range.is_none_or(|(_, greatest)| greatest > i32::MAX.into());
    // New labels count from 1, and no volume has 2^31 objects that ImageJ could open.
    let is_counted = patch.output.values == Values::Labels && patch.effect == Effect::Scales;
    let what = match sample {
        _ if compression == Compression::Zstd => "zstd".to_owned(),
        SampleType::U8 | SampleType::U16 => return None,
        _ if page_format.samples > 1 => format!("colour in {sample}"),
        SampleType::U32 if may_pass_i32 && !is_counted => {
            let note = "ImageJ shows u32 from 2^31 on as negative; for such values give ";
            return Some(message!(note, JobOption::Type.set_to("f32")));
        }
        SampleType::I8 | SampleType::U64 | SampleType::I64 | SampleType::F64 => sample.to_string(),
        _ => return None,
    };
    Some(message!("plain ImageJ cannot open {what}"))
}
