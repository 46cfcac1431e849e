//! Files whose metadata names no axes: pages of one page format are the z-planes of one series.

use std::{collections::HashMap, io};

use super::{
    directory::ListedPage,
    imagej,
    page_format::PageFormat,
    series::{Flavour, OpenedTiff, Series},
    shaped, tag, xml,
};
use crate::format::header::axes::{Axis, Dimension};

/// Tags of programs that keep channels or time in a block of their own, which is not read.
const VENDOR_TAGS: [(u16, &str); 3] =
    [(34412, "Zeiss LSM"), (34361, "FluoView"), (51123, "Micro-Manager")];

/// The axes of `count` pages of one page format.
pub fn stack_axes(count: usize, page_format: &PageFormat) -> Vec<Dimension> {
    let along = if page_format.depth == 1 { Axis::Z } else { Axis::Other(0) };
    [Dimension::new(along, count)].into_iter().chain(page_format.axes()).collect()
}

/// The pages of each page format, without thumbnails unless there is nothing else.
fn group(pages: &[ListedPage]) -> Vec<Vec<ListedPage>> {
    let has_images = pages.iter().any(|page| !page.is_accessory);
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for page in pages.iter().filter(|page| !(has_images && page.is_accessory)) {
        let place = *places.entry(page.page_format).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(*page);
    }
    groups
}

pub fn read(opened: &OpenedTiff, notes: &mut Vec<String>) -> io::Result<Series> {
    let groups = group(opened.pages);
    let index = opened.options.series_among(groups.len());
    let pages = &groups[index];
    let directory = opened.file.directory(pages[0].directory)?;
    let mut description = directory.description()?;
    // Such a description did not fit the pages, and must not mislead the output's readers.
    if imagej::wrote(&description) || shaped::wrote(&description) || xml::is_ome(&description) {
        description.clear();
    }
    let count = match directory.count(tag::METAMORPH_PLANES) {
        Some(planes @ 1..) if pages.len() == 1 => usize::try_from(planes).unwrap_or(usize::MAX),
        _ => pages.len(),
    };
    let vendor = VENDOR_TAGS.iter().find(|(code, _)| directory.count(*code).is_some());
    let software = directory.sound_tags(&[tag::SOFTWARE]);
    let is_scan_image = description.starts_with(b"state.")
        || description.windows(10).any(|word| word == b"scanimage.")
        || software.iter().any(|name| name.bytes.starts_with(b"SI."));
    if let Some(vendor) = vendor.map(|(_, name)| *name).or(is_scan_image.then_some("ScanImage"))
        && count > 1
        && opened.options.axes.is_none()
    {
        notes.push(format!(
            "its {vendor} metadata is not read, so all {count} pages are taken as z"
        ));
    }
    let series =
        Series::new(stack_axes(count, &pages[0].page_format), pages, Flavour::Plain(description));
    Ok(Series { place: (index, groups.len()), ..series })
}
