//! Follows the `TiffData` elements to the page of every plane, in this file or those beside it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    path::{Component, Path, PathBuf},
};

use super::schema::STACKED;
use crate::{
    error::{Error, Result},
    format::{
        header::axes::{self, Axis, Dimension},
        io::{
            fault::{InFile, refuse},
            limits,
        },
        tiff::{
            decode::{ListedPage, open_member},
            page_format::PageFormat,
            series::OpenedTiff,
            xml::Element,
        },
    },
};

pub fn count_in(element: &Element, key: &str) -> io::Result<Option<usize>> {
    match element.get(key).map(|text| text.trim().parse()) {
        Some(Ok(count)) => Ok(Some(count)),
        Some(Err(_)) => refuse!("its OME-XML is damaged: {key} is no count"),
        None => Ok(None),
    }
}

/// Returns the path of a file that the XML names. It must not lie outside the input's folder.
pub fn resolve(opened: &OpenedTiff, name: &str) -> io::Result<PathBuf> {
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if name.is_empty() || !Path::new(name).components().all(stays) {
        refuse!("its OME-XML refers to {name:?}, which is outside its folder");
    }
    let Some(folder) = &opened.folder else {
        refuse!("its OME-XML refers to {name:?}, so it cannot be read from a pipe");
    };
    let path = folder.join(name);
    if !path.exists() {
        refuse!("its OME-XML refers to {name:?}, which is missing");
    }
    Ok(path)
}

pub struct Files<'a> {
    opened: &'a OpenedTiff<'a>,
    /// The UUID of the file that was opened.
    uuid: Option<String>,
    /// The file that holds the XML, unless that is the opened one.
    companion: Option<PathBuf>,
    names_one_file: bool,
    /// The other files that have been opened, in order, and the pages of each.
    pub paths: Vec<PathBuf>,
    pages: HashMap<PathBuf, Vec<ListedPage>>,
}

impl<'a> Files<'a> {
    pub fn new(
        opened: &'a OpenedTiff,
        uuid: Option<String>,
        companion: Option<PathBuf>,
        all_pixels: &[&Element],
    ) -> Self {
        let links = all_pixels.iter().flat_map(|pixels| pixels.all("TiffData"));
        let names: HashSet<_> = links.map(|data| data.child("UUID")?.get("FileName")).collect();
        let names_one_file = names.len() == 1;
        Self { opened, uuid, companion, names_one_file, paths: Vec::new(), pages: HashMap::new() }
    }

    /// Whether these planes are in the file that was opened, which may have been renamed.
    fn is_here(&self, data: &Element) -> bool {
        let Some(link) = data.child("UUID") else { return self.companion.is_none() };
        let own_name = self.opened.file.name.file_name();
        self.names_one_file && self.companion.is_none()
            || link.get("FileName").is_some_and(|name| own_name == Some(name.as_ref()))
            || self.uuid.as_ref().is_some_and(|uuid| *uuid == link.text())
    }

    pub fn has_planes_here(&self, pixels: &Element) -> bool {
        pixels.all("TiffData").any(|data| self.is_here(data))
    }

    /// The file that holds these planes, and its pages.
    fn follow(&mut self, data: &Element) -> Result<(PathBuf, &[ListedPage])> {
        if self.is_here(data) {
            return Ok((self.opened.file.name.clone(), self.opened.pages));
        }
        let path = match (data.child("UUID"), &self.companion) {
            (None, Some(companion)) => companion.clone(),
            (link, _) => {
                let name = link.and_then(|link| link.get("FileName")).unwrap_or_default();
                resolve(self.opened, name).in_file(&self.opened.file.name)?
            }
        };
        if !self.pages.contains_key(&path) {
            let (_, pages) = open_member(&path, self.paths.len()).in_file(&path)?;
            self.pages.insert(path.clone(), pages);
            self.paths.push(path.clone());
        }
        let pages = &self.pages[&path];
        Ok((path, pages))
    }

    /// Returns the file and the pages that one `TiffData` stands for: those that exist, and at most
    /// `most`.
    fn pages_of(&mut self, data: &Element, most: usize) -> Result<(PathBuf, Vec<ListedPage>)> {
        let name = &self.opened.file.name;
        let first = count_in(data, "IFD").in_file(name)?;
        let count = count_in(data, "PlaneCount").in_file(name)?;
        let count = count.or(count_in(data, "NumPlanes").in_file(name)?).filter(|&count| count > 0);
        let (file, pages) = self.follow(data)?;
        let count = count.unwrap_or(if first.is_some() { 1 } else { pages.len() }).min(most);
        Ok((file, pages.iter().skip(first.unwrap_or(0)).take(count).copied().collect()))
    }

    /// `pixels` must have a `TiffData`.
    pub fn first_page_format(&mut self, pixels: &Element) -> Result<PageFormat> {
        let blank = Element::default();
        let (file, pages) = self.pages_of(pixels.child("TiffData").unwrap_or(&blank), 1)?;
        let lack = || Error::file(&file, "it lacks the first page that the OME-XML names");
        pages.first().map(|page| page.page_format).ok_or_else(lack)
    }

    /// Returns the page of each plane that has one, by the plane's number in the order of `stack`.
    pub fn place_planes(
        &mut self,
        pixels: &Element,
        stack: &[Dimension],
        page_format: &PageFormat,
    ) -> Result<BTreeMap<usize, ListedPage>> {
        let (name, total, most) =
            (&self.opened.file.name, axes::element_count(stack), limits::PAGES);
        if total == 0 || total > most as u64 {
            let cause = format!("its OME-XML claims {total} planes; the limit is {most}");
            return Err(Error::file(name, cause));
        }
        // With a map, memory follows the pages that exist, and not the sizes that are claimed.
        let (total, mut placed, mut visits) = (total as usize, BTreeMap::new(), 0);
        for data in pixels.all("TiffData") {
            let Some(first) = first_plane(data, stack).in_file(name)? else {
                continue;
            };
            let (file, pages) = self.pages_of(data, total - first)?;
            visits += pages.len();
            if visits > 2 * total {
                let cause = "its OME-XML places the same planes again and again";
                return Err(Error::file(name, cause));
            }
            if let Some(other) = pages.iter().map(|it| it.page_format).find(|it| it != page_format)
            {
                let cause = format!("a page is {other}, but the image's first is {page_format}");
                return Err(Error::file(&file, cause));
            }
            placed.extend((first..).zip(pages));
        }
        Ok(placed)
    }
}

/// Returns the number of the first plane of a `TiffData`. An aborted acquisition may leave some
/// beyond the image's sizes, which give `None`.
fn first_plane(data: &Element, stack: &[Dimension]) -> io::Result<Option<usize>> {
    let mut plane = 0;
    for dimension in stack {
        let index = count_in(data, &first_key(dimension.axis))?.unwrap_or(0);
        if index >= dimension.size {
            return Ok(None);
        }
        plane = plane * dimension.size + index;
    }
    Ok(Some(plane))
}

/// Drops the last time points from `stack` if an acquisition did not finish them. Returns the pages
/// of the remaining ones, if there are any and all are whole.
pub fn whole_time_points(
    stack: &mut [Dimension],
    placed: &BTreeMap<usize, ListedPage>,
) -> Option<Vec<ListedPage>> {
    let time = stack.iter().position(|it| it.axis == Axis::Time)?;
    let (times, stride) = (stack[time].size, axes::element_count(&stack[time + 1..]) as usize);
    let per_time = axes::element_count(stack) as usize / times;
    let time_of = |plane: usize| plane / stride % times;
    let last = placed.keys().map(|&plane| time_of(plane)).max()?;
    let before = |end| placed.iter().filter(move |it| time_of(*it.0) < end).map(|it| *it.1);
    let end = [last + 1, last]
        .into_iter()
        .find(|&end| end > 0 && before(end).count() == end * per_time)?;
    stack[time].size = end;
    Some(before(end).collect())
}

/// Returns the sizes, enlarged to hold the planes that are placed beyond them.
pub fn reached_sizes(pixels: &Element, stack: &[Dimension]) -> Vec<Dimension> {
    let widened = |dimension: &Dimension| {
        let key = first_key(dimension.axis);
        let firsts = pixels.all("TiffData").filter_map(|data| count_in(data, &key).ok()?);
        let size = firsts.map(|first| first.saturating_add(1)).fold(dimension.size, usize::max);
        Dimension::new(dimension.axis, size)
    };
    stack.iter().map(widened).collect()
}

fn first_key(axis: Axis) -> String {
    format!("First{}", STACKED.iter().find(|it| it.0 == axis).map_or('Z', |it| it.1))
}
