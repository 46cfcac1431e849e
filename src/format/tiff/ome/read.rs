//! Finds the XML, picks an image, and reads its axes and calibration.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::{
    planes::{Files, count_in, reached_sizes, resolve, whole_time_points},
    schema::{STACKED, WITHIN_Z, modulo_annotations},
};
use crate::{
    error::Result,
    format::{
        header::{
            axes::{self, Axis, Dimension},
            positive,
            units::{self, FileUnit},
        },
        io::{
            fault::{InFile, refuse},
            limits,
        },
        tiff::{
            decode::ListedPage,
            directory::{TiffFile, has_signature},
            metadata::Flavour,
            page_format::PageFormat,
            series::{OpenedTiff, Series},
            tag::decode_text,
            xml::{Element, is_ome},
        },
    },
    volume::Spacing,
};

pub fn read(opened: &OpenedTiff) -> Result<Option<Series>> {
    if !is_ome(opened.description) {
        return Ok(None);
    }
    let name = &opened.file.name;
    let mut root = Element::parse(&decode_text(opened.description)).in_file(name)?;
    let uuid = root.get("UUID").map(str::to_owned);
    let mut companion = None;
    if let Some(link) = root.child("BinaryOnly") {
        let path = resolve(opened, link.get("MetadataFile").unwrap_or_default()).in_file(name)?;
        root = read_companion(&path).in_file(&path)?;
        companion = Some(path);
    }
    let has_planes =
        |image: &Element| image.child("Pixels").and_then(|p| p.child("TiffData")).is_some();
    let images: Vec<_> = root.all("Image").filter(|image| has_planes(image)).collect();
    let all_pixels: Vec<_> = images.iter().filter_map(|image| image.child("Pixels")).collect();
    if images.is_empty() {
        return opened.misfit("its OME-XML places no planes").in_file(name);
    }
    let mut files = Files::new(opened, uuid, companion.clone(), &all_pixels);
    // Each file of a set may hold the XML of all images. By default, the image in the opened file
    // is read.
    let own = || all_pixels.iter().position(|pixels| files.has_planes_here(pixels)).unwrap_or(0);
    let index = match opened.options.series {
        Some(_) => opened.options.series_among(images.len()),
        None => own(),
    };
    let (image, pixels, count) = (images[index], all_pixels[index], images.len());

    let page_format = files.first_page_format(pixels)?;
    let mut stack = stack_axes(pixels, &page_format).in_file(name)?;
    let placed = files.place_planes(pixels, &stack, &page_format)?;
    let (declared, reached) = (stack.clone(), reached_sizes(pixels, &stack));
    let pages = whole_time_points(&mut stack, &placed);
    let mut fault = pages.is_none().then(|| {
        let total = axes::element_count(&declared);
        format!("it is incomplete: its OME-XML places {} of {total} planes", placed.len())
    });
    let [times, declared_times] = [&stack, &declared].map(|it| axes::size_of(it, Axis::Time));
    opened.note_early_end(times, declared_times);
    if let Some(pages) = &pages {
        let others = all_pixels.iter().enumerate().filter(|&(other, _)| other != index);
        let others = others.map(|(_, pixels)| *pixels).filter(|it| files.has_planes_here(it));
        let (unread, all) = unread_pages(opened, pages, others, &page_format);
        let is_unfinished_time_point =
            times < axes::size_of(&reached, Axis::Time) && unread < pages.len() / times;
        if unread > 0 && is_unfinished_time_point {
            opened.note_unread(unread, all, "no whole stack");
        } else if unread > 0 {
            fault = Some(format!("its OME-XML leaves out {unread} of its {all} pages"));
            stack = reached;
        }
    }
    let pages = pages.unwrap_or_default();
    let mut axes = unfold_z(stack, &root, image).in_file(name)?;
    axes.extend(page_format.axes());
    let spacing = spacing(pixels);
    let time_unit = units::seconds_in(pixels.get("TimeIncrementUnit").unwrap_or("s"));
    let seconds_per_frame =
        pixels.number("TimeIncrement").and_then(|step| positive(step * time_unit?));
    let mut other_files = files.paths;
    other_files.extend(companion.filter(|path| !other_files.contains(path)));

    let id = image.get("ID").map(str::to_owned);
    let mut seen = 0;
    root.retain(|child| {
        let is_series = child.is("Image") && has_planes(child);
        seen += usize::from(is_series);
        !child.is("Image") || is_series && seen == index + 1
    });
    root.prune(&|found| {
        let is_lost = times < declared_times && found.number("TheT") >= Some(times as f64);
        let is_of_another = found.is("ImageRef") && found.get("ID") != id.as_deref();
        !(found.is("TiffData") || is_of_another || found.is("Plane") && is_lost)
    });
    let series = Series::new(axes, pages, page_format, Flavour::Ome(root.to_string()));
    Ok(Some(Series { other_files, spacing, seconds_per_frame, count, fault, ..series }))
}

/// Counts the opened file's pages of the image's format that belong neither to the image nor to the
/// `others`. Also returns the count of all such pages.
fn unread_pages<'a>(
    opened: &OpenedTiff,
    read: &[ListedPage],
    others: impl Iterator<Item = &'a Element>,
    page_format: &PageFormat,
) -> (usize, usize) {
    let read: HashSet<_> =
        read.iter().filter(|it| it.file.is_none()).map(|it| it.directory).collect();
    let images = opened.images().filter(|page| page.page_format == *page_format);
    let unread = images.clone().filter(|page| !read.contains(&page.directory)).count();
    let size = |pixels: &Element, letter| pixels.number(&format!("Size{letter}")).unwrap_or(1.0);
    let planes = others.map(|it| STACKED.iter().map(|axis| size(it, axis.1)).product::<f64>());
    (unread.saturating_sub(planes.sum::<f64>() as usize), images.count())
}

/// Reads the XML of a set from another TIFF, or from a file of its own.
fn read_companion(path: &Path) -> io::Result<Element> {
    if !path.metadata()?.is_file() {
        refuse!("it is not a regular file");
    }
    let mut file = File::open(path)?;
    let mut text = Vec::new();
    file.by_ref().take(4).read_to_end(&mut text)?;
    if has_signature(&text) {
        text = TiffFile::open(path)?.first()?.description()?;
    } else {
        file.take(limits::METADATA_BYTES).read_to_end(&mut text)?;
    }
    Element::parse(&decode_text(&text))
}

/// Returns time, channels and z in the order of the planes, slowest first.
fn stack_axes(pixels: &Element, page_format: &PageFormat) -> io::Result<Vec<Dimension>> {
    let size = |letter| count_in(pixels, &format!("Size{letter}"));
    let (width, height) = (size('X')?.unwrap_or(0), size('Y')?.unwrap_or(0));
    if (width, height, 1) != (page_format.width, page_format.height, page_format.depth) {
        refuse!(
            "its OME-XML describes planes of {width}x{height}, but its pages are {page_format}"
        );
    }
    let order = pixels.get("DimensionOrder").unwrap_or_default();
    let mut axes = Vec::new();
    for (axis, letter) in STACKED {
        let mut size = size(letter)?.unwrap_or(1);
        // SizeC counts the samples of a page too.
        if axis == Axis::Channel && size.is_multiple_of(page_format.samples) {
            size /= page_format.samples.max(1);
        }
        // Some programs leave out the axes of one element.
        let rest = order.strip_prefix("XY").filter(|rest| rest.len() <= 3);
        let Some(place) = rest.and_then(|rest| rest.find(letter).or((size == 1).then_some(3)))
        else {
            refuse!("its OME DimensionOrder {order:?} is unknown");
        };
        axes.push((place, Dimension::new(axis, size)));
    }
    axes.sort_by_key(|&(place, _)| std::cmp::Reverse(place));
    Ok(axes.into_iter().map(|(_, dimension)| dimension).collect())
}

/// Takes angles, phases and the like out of z, so that the filter does not mix them.
fn unfold_z(
    mut axes: Vec<Dimension>,
    root: &Element,
    image: &Element,
) -> io::Result<Vec<Dimension>> {
    let folded = modulo_annotations(root, image)
        .into_iter()
        .find_map(|found| found.descendant("ModuloAlongZ"));
    let (Some(folded), Some(z)) = (folded, axes.iter().position(|found| found.axis == Axis::Z))
    else {
        return Ok(axes);
    };
    let count = match (folded.number("Start"), folded.number("End")) {
        (Some(start), Some(end)) => {
            ((end - start) / folded.number("Step").unwrap_or(1.0) + 1.000001) as usize
        }
        _ => folded.all("Label").count(),
    };
    if count == 0 || !axes[z].size.is_multiple_of(count) {
        refuse!("its OME-XML folds {count} values into {} z-planes", axes[z].size);
    }
    axes[z].size /= count;
    axes.insert(z + 1, Dimension::new(WITHIN_Z, count));
    Ok(axes)
}

fn spacing(pixels: &Element) -> Option<Spacing> {
    let lengths = ['X', 'Y', 'Z'].map(|letter| {
        let unit = pixels.get(&format!("PhysicalSize{letter}Unit")).unwrap_or("um");
        (pixels.number(&format!("PhysicalSize{letter}")).and_then(positive), FileUnit::named(unit))
    });
    lengths.iter().any(|(length, _)| length.is_some()).then(|| units::spacing(lengths))
}
