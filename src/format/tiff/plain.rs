//! Reads pages in their order in the file, as z-planes.
//!
//! This serves files whose metadata names no axes, and callers who give axes with sizes. Where the
//! metadata does not fit the pages, the error names the axes that would read them.

use std::{collections::HashSet, io};

use super::{
    decode::ListedPage,
    imagej,
    metadata::Flavour,
    page::Page,
    series::{OpenedTiff, Series},
    shaped, tag, xml,
};
use crate::{
    error::{Error, ErrorKind, Result},
    format::{
        header::{
            Header,
            axes::{self, Axis, Dimension},
        },
        io::fault::InFile,
    },
    message::{JobOption, Message, Piece, message},
};

/// Makes a series of all pages of one format. Thumbnails count only if there is nothing else.
pub fn read(opened: &OpenedTiff) -> io::Result<Series> {
    let has_images = opened.images().next().is_some();
    let all = opened.pages.iter().filter(|page| !(has_images && page.is_accessory));
    let mut seen = HashSet::new();
    let formats = all.clone().map(|page| page.page_format).filter(|&format| seen.insert(format));
    let formats: Vec<_> = formats.collect();
    let page_format = formats[opened.options.series_among(formats.len())];
    let pages: Vec<_> = all.filter(|page| page.page_format == page_format).copied().collect();
    let directory = opened.file.directory(pages[0].directory)?;
    let mut description = directory.description()?;
    // A description in another flavour did not fit the pages. It must not mislead the output's
    // readers.
    if imagej::wrote(&description) || shaped::wrote(&description) || xml::is_ome(&description) {
        description.clear();
    }
    let count = match directory.count(tag::METAMORPH_PLANES) {
        Some(planes @ 1..) if pages.len() == 1 => usize::try_from(planes).unwrap_or(usize::MAX),
        _ => pages.len(),
    };
    let series =
        Series::new(page_format.stack_axes(count), pages, page_format, Flavour::Plain(description));
    Ok(Series { count: formats.len(), ..series })
}

/// Returns the series to read, and whether its pages differ from those that the metadata describes.
pub fn choose_series(opened: &OpenedTiff, described: Result<Series>) -> Result<(Series, bool)> {
    let (name, options) = (&opened.file.name, opened.options);
    let (described, fault) = match described {
        Ok(series) => {
            let fault = series.fault.clone().or_else(|| lack_of_pages(opened, &series));
            if fault.is_none() && !options.regroups() {
                return Ok((series, false));
            }
            (Some(series), fault.map(|cause| (name.clone(), cause.into())))
        }
        Err(error) => match error.kind() {
            ErrorKind::File(path) if !matches!(error, Error::Io { .. }) => {
                (None, Some((path, error.cause())))
            }
            _ => return Err(error),
        },
    };
    let mut all = read(opened).in_file(name)?;
    let described = described.filter(|series| series.page_format == all.page_format);
    if let [_] = opened.pages {
        let is_unlisted = |series: &&Series| {
            let is_imagej = matches!(series.flavour, Flavour::ImageJ(_));
            series.pages.len() == 1 && (is_imagej || series.fault.is_none())
        };
        let claimed = described.as_ref().filter(is_unlisted).unwrap_or(&all).needed_pages();
        let count = claimed.min(pages_in_one_piece(opened, &all).in_file(name)?);
        all.axes = all.page_format.stack_axes(count as usize);
    }
    if let Some(Series { flavour: Flavour::Vendor(_), axes, .. }) = &described
        && axes::size_of(axes, Axis::Sample) == 1
    {
        all.call_samples_channels();
    }
    let is_sound = fault.is_none();
    match fault {
        Some((_, cause)) if options.regroups() && described.is_none() => {
            opened.note(message!("its metadata is left out: ", cause));
        }
        Some((path, cause)) if !options.regroups() => {
            let declared = described.as_ref().map_or(&[][..], |it| &it.axes);
            let stack = stack_of(&all.axes);
            let count =
                axes::element_count(stack) as usize / axes::size_of(stack, Axis::Sample).max(1);
            let mut cause =
                message!(cause, "; to read the pages of this file, give ", advice(declared, count));
            if all.count > 1 && options.series.is_none() {
                cause.push(message!(" ", JobOption::Series.set_to(0)));
            }
            if !options.is_header_only {
                return Err(Error::file(&path, cause));
            }
            opened.note(cause);
        }
        _ => {}
    }
    let Some(series) = described else { return Ok((all, true)) };
    let Series { axes, pages, count, .. } = all;
    let has_same_planes = series.axes.ends_with(&axes[stack_of(&axes).len()..]);
    if is_sound && series.pages == pages && has_same_planes {
        return Ok((Series { count, ..series }, false));
    }
    Ok((Series { axes, pages, count, other_files: Vec::new(), ..series }, true))
}

/// Returns the axes before y, or all axes if there is no y.
fn stack_of(axes: &[Dimension]) -> &[Dimension] {
    &axes[..axes.iter().position(|it| it.axis == Axis::Y).unwrap_or(axes.len())]
}

fn lack_of_pages(opened: &OpenedTiff, series: &Series) -> Option<String> {
    let (needed, listed) = (series.needed_pages(), series.pages.len() as u64);
    let found = match listed {
        _ if listed >= needed => return None,
        1 => pages_in_one_piece(opened, series).ok()?,
        _ => listed,
    };
    (found < needed).then(|| {
        format!("it is truncated or damaged: its metadata needs {needed} pages, and it has {found}")
    })
}

/// Returns how many pages fit in the file from the first on, if one directory stands for all.
fn pages_in_one_piece(opened: &OpenedTiff, series: &Series) -> io::Result<u64> {
    let (file, ListedPage { directory, strips, page_format, .. }) = (opened.file, series.pages[0]);
    let header = Header::new(page_format.sample_type()?, page_format.axes());
    header.check_limits()?;
    let page = Page::load(&file.directory(directory)?, page_format, strips, None)?;
    let Some(start) = page.contiguous_start() else { return Ok(1) };
    let end = if directory >= start { directory } else { file.size };
    Ok(((end - start) / header.data_bytes()).max(1))
}

/// Returns a note if tifffile's series may be slabs that a script appended to one stack.
pub fn note_on_slabs(opened: &OpenedTiff, series: &Series) -> Option<Message> {
    let is_open = opened.options.series.is_none() && series.count > 1;
    let are_alike = opened.images().all(|page| page.page_format == series.page_format);
    (is_open && are_alike && matches!(series.flavour, Flavour::Shaped(_))).then(|| {
        let value = advice(&series.axes, opened.images().count() * series.page_format.depth);
        message!("if its series are slabs of one stack, join them with ", value)
    })
}

/// Suggests axes for `count` planes. It takes the declared axes from the fastest on, as far as the
/// planes fill them.
fn advice(declared: &[Dimension], count: usize) -> Piece {
    let is_stacked = |it: &&Dimension| matches!(it.axis, Axis::Time | Axis::Z | Axis::Channel);
    let declared = axes::significant(stack_of(declared));
    let (mut stack, mut rest) = (Vec::new(), count);
    let mut declared = declared.iter().filter(is_stacked).rev().peekable();
    while let Some(&Dimension { axis, size }) = declared.next() {
        let is_last = declared.peek().is_none() || rest < size && axis == Axis::Z;
        if !is_last && !rest.is_multiple_of(size) {
            break;
        }
        let size = if is_last { rest } else { size };
        stack.insert(0, Dimension::new(axis, size));
        rest /= size;
    }
    if rest > 1 {
        stack = vec![Dimension::new(Axis::Z, count)];
    }
    JobOption::Axes.set_to(axes::with_sizes(&stack))
}
