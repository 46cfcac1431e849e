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

pub fn read(opened: &OpenedTiff) -> io::Result<Series> {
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
    let series =
        Series::new(stack_axes(count, &pages[0].page_format), pages, Flavour::Plain(description));
    Ok(Series { place: (index, groups.len()), ..series })
}
