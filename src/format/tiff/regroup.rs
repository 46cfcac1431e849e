//! All pages in their order, for `--axes` with sizes; and the value to name when metadata fails.

use std::io;

use super::{
    decode::PageAddress,
    page::Page,
    plain,
    series::{Flavour, OpenedTiff, Series},
};
use crate::{
    error::{Error, Result},
    format::{
        header::{
            Header,
            axes::{self, Axis, Dimension},
        },
        io::fault::InFile,
    },
};

/// The series to read, and whether its pages are others than its metadata describes.
pub fn settle(
    opened: &OpenedTiff,
    described: Result<Series>,
    notes: &mut Vec<String>,
) -> Result<(Series, bool)> {
    let (name, options) = (&opened.file.name, opened.options);
    let (described, fault) = match described {
        Ok(series) => {
            let fault = series.fault.clone().or_else(|| lack_of_pages(opened, &series));
            if fault.is_none() && !options.regroups() {
                return Ok((series, false));
            }
            (Some(series), fault.map(|cause| (name.clone(), cause)))
        }
        Err(Error::File { path, cause }) => (None, Some((path, cause))),
        Err(other) => return Err(other),
    };
    let mut all = plain::read(opened).in_file(name)?;
    let described = described.filter(|series| series.page_format == all.page_format);
    if let [_] = opened.pages {
        let is_unlisted = |series: &&Series| {
            let is_imagej = matches!(series.flavour, Flavour::ImageJ(_));
            series.pages.len() == 1 && (is_imagej || series.fault.is_none())
        };
        let claimed = described.as_ref().filter(is_unlisted).unwrap_or(&all).needed_pages();
        let count = claimed.min(pages_in_one_piece(opened, &all).in_file(name)?);
        all.axes = plain::stack_axes(count as usize, &all.page_format);
    }
    if let Some(Series { flavour: Flavour::Vendor(_), axes, .. }) = &described
        && axes::size_of(axes, Axis::Sample) == 1
    {
        all.call_samples_channels();
    }
    let is_sound = fault.is_none();
    match fault {
        Some((_, cause)) if options.regroups() && described.is_none() => {
            notes.push(format!("its metadata is left out: {cause}"));
        }
        Some((path, cause)) if !options.regroups() => {
            let declared = described.as_ref().map_or(&[][..], |it| &it.axes);
            let stack = stack_of(&all.axes);
            let count =
                axes::element_count(stack) as usize / axes::size_of(stack, Axis::Sample).max(1);
            let value = advice(declared, count);
            let series =
                if all.place.1 > 1 && options.series.is_none() { " --series 0" } else { "" };
            let cause =
                format!("{cause}; to read the pages of this file, give --axes {value}{series}");
            if !options.is_header_only {
                return Err(Error::File { path, cause });
            }
            notes.push(cause);
        }
        _ => {}
    }
    let Some(series) = described else { return Ok((all, true)) };
    let Series { axes, pages, place, .. } = all;
    let has_same_planes = series.axes.ends_with(&axes[stack_of(&axes).len()..]);
    if is_sound && series.pages == pages && has_same_planes {
        return Ok((Series { place, ..series }, false));
    }
    Ok((Series { axes, pages, place, other_files: Vec::new(), ..series }, true))
}

/// The axes before y; all, if there is none.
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

/// How many pages have room from the first on, in the layout where one directory stands for all.
fn pages_in_one_piece(opened: &OpenedTiff, series: &Series) -> io::Result<u64> {
    let PageAddress { directory, strips, .. } = series.pages[0];
    let (file, page_format) = (opened.file, series.page_format);
    let header = Header::new(page_format.sample_type()?, page_format.axes());
    header.check_limits()?;
    let page = Page::load(&file.directory(directory)?, page_format, strips, None)?;
    let Some(start) = page.contiguous_start() else { return Ok(1) };
    let end = if directory >= start { directory } else { file.size };
    Ok(((end - start) / header.data_bytes()).max(1))
}

/// The note on tifffile's series, if they may be slabs that a script appended to one stack.
pub fn note_on_slabs(opened: &OpenedTiff, series: &Series) -> Option<String> {
    let is_open = opened.options.series.is_none() && series.place.1 > 1;
    let are_alike = opened.images().all(|page| page.page_format == series.page_format);
    (is_open && are_alike && matches!(series.flavour, Flavour::Shaped(_))).then(|| {
        let value = advice(&series.axes, opened.images().count() * series.page_format.depth);
        format!("if its series are slabs of one stack, join them with --axes {value}")
    })
}

/// The note for `count` of `all` pages that belong to no volume.
pub fn note_on_unread(count: usize, all: usize, why: &str) -> String {
    let verb = if count == 1 { "is" } else { "are" };
    format!("{count} of its {all} pages {verb} not read ({why})")
}

/// The `--axes` value for `count` planes: the declared axes from the fastest on, as far as the
/// planes fill them.
fn advice(declared: &[Dimension], count: usize) -> String {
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
    axes::with_sizes(&stack)
}
