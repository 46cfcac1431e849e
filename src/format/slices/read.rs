//! Opens a folder as one array, whose slowest axes run through its files.

use std::{
    collections::HashSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::{
    decode::{SliceDecoder, open_file},
    grid::{self, Fault, Grid},
    listing::{self, Listing},
    marker,
    names::Name,
};
use crate::{
    error::{Error, Result},
    format::{
        entry::{Decoding, options::ReadOptions},
        header::{
            Header,
            axes::{self, Axis, AxisOrder, Dimension},
        },
        io::fault::InFile,
    },
    text::counted,
    volume::{Values, X, Y},
};

pub fn open(folder: &Path, options: &ReadOptions) -> Result<Decoding> {
    if options.raw.is_some() {
        return Err(Error::Usage(format!(
            "{}: --raw is for a file, not a folder",
            folder.display()
        )));
    }
    marker::refuse_unfinished(folder)?;
    let mut listing = listing::list(folder).in_file(folder)?;
    let Some(first) = listing.first_tiff().map(|name| folder.join(&name.whole)) else {
        let cause = "it holds no TIFF slices; name one volume in it, or filter each with \
                     --recursive --out-dir DIR";
        return Err(Error::file(folder, cause));
    };
    let as_described = ReadOptions { series: options.series, ..ReadOptions::default() };
    let names = listing.take_slices();
    if let Ok(set) = open_file(&first, &as_described)
        && !set.files.is_empty()
    {
        return Ok(from_set(set, first, &names, listing));
    }

    let as_stored = ReadOptions { axes: "z,y,x".parse().ok(), ..as_described.clone() };
    let (first, mut notes) = (folder.join(&names[0].whole), Vec::new());
    let (slice, arranged, is_described) = match open_file(&first, &as_described) {
        Ok(slice) => (slice.header, grid::arrange(&names, &mut notes), true),
        // Such as a member of an OME set that has lost its master, or another member.
        Err(Error::File { path, cause }) => {
            let Ok(slice) = open_file(&first, &as_stored) else {
                return Err(Error::File { path, cause });
            };
            let cause = format!("{}: {}", path.display(), cause.split(';').next().unwrap_or(""));
            (slice.header, Err(Fault { cause, way_out: grid::in_natural_order(&names) }), false)
        }
        Err(other) => return Err(other),
    };
    let arranged = arranged.and_then(|grid| refuse_doubled(grid, &slice, &names));
    let regroups = options.regroups();
    let grid = match (arranged, &options.axes) {
        (arranged, Some(order)) if regroups => {
            notes.clear();
            for_regrouping(order, &names, arranged, &slice, &mut notes)
        }
        _ if slice.size(Axis::Z) > 1 && is_described => return Err(no_slice(&first, &slice)),
        (Ok(grid), None) if axes::size_of(&grid.axes, grid::UNNAMED) > 1 => {
            refuse_or_note(ask_for_axes(&grid, &slice), folder, options, &mut notes)?;
            grid
        }
        (Ok(grid), _) => grid,
        (Err(Fault { cause, way_out }), _) => {
            let way_out = way_out.and_then(|grid| grid.beside(&slice));
            let cause = explain(&cause, way_out.as_ref(), names.len(), &slice);
            let Some(grid) = way_out else { return Err(Error::file(folder, cause)) };
            refuse_or_note(cause, folder, options, &mut notes)?;
            grid
        }
    };
    notes.extend(listing.note_on_skipped());
    let of_slices = if regroups || !is_described { as_stored } else { as_described };
    let (mut decoding, doubt) = assemble(folder, grid, of_slices, notes)?;
    if let Some(doubt) = doubt.filter(|_| options.axes.is_none()) {
        refuse_or_note(doubt, folder, options, &mut decoding.notes)?;
    }
    Ok(decoding)
}

/// Refuses the folder for a cause that `--axes` lifts. `info` describes it all the same.
fn refuse_or_note(
    cause: String,
    folder: &Path,
    options: &ReadOptions,
    notes: &mut Vec<String>,
) -> Result<()> {
    if !options.is_header_only {
        return Err(Error::file(folder, cause));
    }
    notes.push(cause);
    Ok(())
}

/// The refusal of files whose names count no slices.
fn ask_for_axes(grid: &Grid, slice: &Header) -> String {
    let value = |axis| {
        axes::with_sizes(&[vec![Dimension::new(axis, grid.names.len())], stack_in(slice)].concat())
    };
    let as_channels = match slice.size(Axis::Channel) {
        1 => format!(", or --axes {} if they are channels", value(Axis::Channel)),
        _ => String::new(),
    };
    format!(
        "names such as {:?} and {:?} count no slices; give --axes {} if the files are slices in \
         the order of their names{as_channels}, or filter each alone with --recursive --out-dir DIR",
        grid.names[0],
        grid.names[1],
        value(Axis::Z)
    )
}

/// Whether two slices both state the size of their pixels, and disagree by over 1%.
fn differ_in_pixel_size(first: &Header, other: &Header) -> bool {
    let size =
        |it: &Header, axis: usize| Some(it.spacing.steps[axis]? * it.spacing.unit?.nanometres());
    let differs = |axis| Some((size(first, axis)? / size(other, axis)? - 1.0).abs() > 0.01);
    [X, Y].into_iter().any(|axis| differs(axis) == Some(true))
}

fn no_slice(path: &Path, stack: &Header) -> Error {
    let cause = format!(
        "it is a stack ({}), not a slice; give it as the input, or filter each volume of the folder \
         with --recursive --out-dir DIR",
        axes::summary(&stack.axes)
    );
    Error::file(path, cause)
}

/// The axes along which a file's pages are stacked.
fn stack_in(slice: &Header) -> Vec<Dimension> {
    let is_stacked = |it: &Dimension| ![Axis::X, Axis::Y, Axis::Sample].contains(&it.axis);
    axes::significant(&slice.axes).into_iter().filter(is_stacked).collect()
}

/// The names cannot count what each file has several of.
fn refuse_doubled(grid: Grid, slice: &Header, names: &[Name]) -> Result<Grid, Fault> {
    let Some(doubled) = grid.axes.iter().find(|it| slice.size(it.axis) > 1) else {
        return Ok(grid);
    };
    let (letter, inner) = (doubled.axis.letter(), axes::summary(&slice.axes));
    let cause = format!("its names count {letter}, and each file has that axis too ({inner})");
    Err(Fault { cause, way_out: grid::in_natural_order(names) })
}

/// The cause, and the `--axes` that reads all or some of the `count` files.
fn explain(cause: &str, way_out: Option<&Grid>, count: usize, slice: &Header) -> String {
    let Some(grid) = way_out else { return cause.into() };
    let value = axes::with_sizes(&[&grid.axes[..], &stack_in(slice)].concat());
    let files = match grid.names.len() {
        all if all == count => "its files".into(),
        some => format!("the {some} files of its whole stacks, from {:?},", grid.names[0]),
    };
    format!("{cause}; --axes {value} reads {files} in the order of their names")
}

/// All files in natural order, or only the whole stacks if the sizes ask for just those.
fn for_regrouping(
    order: &AxisOrder,
    names: &[Name],
    arranged: Result<Grid, Fault>,
    slice: &Header,
    notes: &mut Vec<String>,
) -> Grid {
    let planes = |grid: &Grid| grid.names.len() * axes::element_count(&stack_in(slice)) as usize;
    let mut files: Vec<_> = names.iter().map(|name| name.whole.clone()).collect();
    match arranged {
        Err(Fault { way_out: Some(grid), .. }) if order.planes() == Some(planes(&grid)) => {
            if let left @ 1.. = files.len() - grid.names.len() {
                notes.push(format!("skipped {} of short stacks", counted(left as u64, "file")));
            }
            files = grid.names;
        }
        Ok(grid) if grid.axes.len() > 1 => {
            let named = grid::in_natural_order(names).map_or(grid.axes, |grid| grid.axes);
            let all = [&named[..], &axes::significant(&slice.axes)].concat();
            if order.regroup(&all).is_ok_and(|given| axes::significant(&given) != all) {
                let named = axes::with_sizes(&[named, stack_in(slice)].concat());
                notes.push(format!("--axes {order} overrides its names, which say {named}"));
            }
        }
        _ => {}
    }
    Grid { axes: vec![Dimension::new(Axis::Z, files.len())], names: files }
}

/// The folder as one array, and why its slices may not belong together.
fn assemble(
    folder: &Path,
    Grid { axes: outer, names }: Grid,
    options: ReadOptions,
    mut notes: Vec<String>,
) -> Result<(Decoding, Option<String>)> {
    let files: Vec<_> = names.iter().map(|name| folder.join(name)).collect();
    let first = open_file(&files[0], &options)?;
    let decoder = SliceDecoder::new(files.clone(), &first, options);
    notes.extend(first.notes);
    let mut header = Header { slice_names: names, ..first.header };
    header.flavour = format!("folder of slices, {}", header.flavour);
    header
        .axes
        .retain(|it| it.size > 1 || it.axis != Axis::Z && axes::size_of(&outer, it.axis) == 1);
    // The pages of a file, which `--axes` is about to regroup or `info` only shows.
    if let Some(pages) = header.axes.iter_mut().find(|it| it.axis == Axis::Z) {
        pages.axis = Axis::Other(u8::MAX);
    }
    header.axes.splice(..0, outer.iter().copied());
    if outer.iter().any(|it| it.axis != Axis::Z) {
        (header.is_relabelled, header.is_regrouped) = (true, true);
    }
    header.check_limits().in_file(folder)?;

    // A bad slice should end the run now, and not hours into it.
    let (channels, mut doubt) = (axes::size_of(&outer, Axis::Channel), None);
    header.slice_metadata.push(header.native.clone());
    for file in 1..files.len() {
        let slice = decoder.open_slice(file)?.header;
        if slice.values != header.values {
            header.values = Values::Intensity;
        }
        if doubt.is_none() && differ_in_pixel_size(&header, &slice) {
            let (first, other) = (&header.slice_names[0], &header.slice_names[file]);
            let letters = axes::letters(&axes::significant(&header.axes));
            doubt = Some(format!(
                "{other:?} has another pixel size than {first:?}; to read them as one volume \
                 with the size of the first, give --axes {letters}"
            ));
        }
        header.slice_metadata.extend((file < channels).then_some(slice.native));
    }
    Ok((Decoding { header, decoder: Box::new(decoder), notes, files }, doubt))
}

/// The files of a multi-file OME-TIFF or an NDTiff say for themselves how they belong together.
fn from_set(mut set: Decoding, first: PathBuf, slices: &[Name], mut listing: Listing) -> Decoding {
    if !set.files.contains(&first) {
        set.files.insert(0, first);
    }
    let members: Vec<OsString> =
        set.files.iter().filter_map(|path| Some(path.file_name()?.into())).collect();
    let known: HashSet<_> = members.iter().collect();
    listing.skipped.extend(slices.iter().map(|name| name.whole.clone()));
    listing.skipped.retain(|name| !known.contains(name));
    set.notes.extend(listing.note_on_skipped());
    // Each file of an output stands alone, so the names are kept only if they tell the same axes.
    let named = grid::arrange(slices, &mut Vec::new()).ok();
    let named = named.and_then(|grid| grid.names_along(&stack_in(&set.header)));
    set.header.slice_names = named.filter(|names| members.starts_with(names)).unwrap_or_default();
    set
}
