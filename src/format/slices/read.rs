//! Opens a folder as one array, whose slowest axes run through its files.

use std::{collections::HashSet, ffi::OsString, path::Path};

use super::{
    arrange::{self, Fault, FileArray},
    decode::{SliceDecoder, open_file},
    listing::{self, Listing},
    marker,
    names::Name,
};
use crate::{
    error::{Error, ErrorKind, Result},
    format::{
        entry::{Decoding, options::ReadOptions},
        header::{
            Header,
            axes::{self, Axis, AxisOrder, Dimension},
        },
        io::fault::InFile,
        recognise::refuse_foreign_folder,
    },
    message::{JobOption, Message, Piece, message, usage},
    text::counted,
    volume::{Values, X, Y},
};

pub fn open(folder: &Path, options: &ReadOptions) -> Result<Decoding> {
    let listing = listing::list(folder).in_file(folder)?;
    if listing.is_none() {
        refuse_foreign_folder(folder)?;
    }
    if options.raw.is_some() {
        let name = folder.display();
        return Err(usage!("{name}: ", JobOption::Raw, " is for a file, not a folder"));
    }
    marker::refuse_unfinished(folder)?;
    let Some(listing) = listing else {
        let cause = message!("it holds no TIFF slices; name one volume in it", or_batch("each"));
        return Err(Error::file(folder, cause));
    };
    let as_described = ReadOptions { series: options.series, ..ReadOptions::default() };
    if let Ok(set) = open_file(&folder.join(&listing.first), &as_described)
        && !set.files.is_empty()
    {
        return Ok(from_set(set, folder, listing));
    }

    let Listing { slices: names, skipped, .. } = listing;
    let as_stored = ReadOptions { axes: "z,y,x".parse().ok(), ..as_described.clone() };
    let (first, mut notes) = (folder.join(&names[0].whole), Vec::new());
    let (slice, arranged, is_described) = match open_file(&first, &as_described) {
        Ok(slice) => (slice.header, arrange::arrange(&names, &mut notes), true),
        // The file may be a member of an OME set that has lost one of its files.
        Err(error) => {
            let (ErrorKind::File(_), Ok(slice)) = (error.kind(), open_file(&first, &as_stored))
            else {
                return Err(error);
            };
            // The advice after the semicolon is for one file, and `explain` gives that for the
            // folder.
            let cause = error.to_string().split(';').next().unwrap_or_default().to_owned();
            (slice.header, Err(Fault { cause, way_out: arrange::in_natural_order(&names) }), false)
        }
    };
    let arranged = arranged.and_then(|array| refuse_doubled(array, &slice, &names));
    let regroups = options.regroups();
    let array = match (arranged, &options.axes) {
        (arranged, Some(order)) if regroups => {
            notes.clear();
            for_regrouping(order, &names, arranged, &slice, &mut notes)
        }
        _ if slice.size(Axis::Z) > 1 && is_described => return Err(no_slice(&first, &slice)),
        (Ok(array), None) if axes::size_of(&array.axes, arrange::UNNAMED) > 1 => {
            refuse_or_note(ask_for_axes(&array, &slice), folder, options, &mut notes)?;
            array
        }
        (Ok(array), _) => array,
        (Err(Fault { cause, way_out }), _) => {
            let way_out = way_out.and_then(|array| array.beside(&slice));
            let cause = explain(&cause, way_out.as_ref(), names.len(), &slice);
            let Some(array) = way_out else { return Err(Error::file(folder, cause)) };
            refuse_or_note(cause, folder, options, &mut notes)?;
            array
        }
    };
    notes.extend(listing::note_on_skipped(skipped));
    let of_slices = if regroups || !is_described { as_stored } else { as_described };
    let (mut decoding, doubt) = assemble(folder, array, of_slices, notes)?;
    if let Some(doubt) = doubt.filter(|_| options.axes.is_none()) {
        refuse_or_note(doubt, folder, options, &mut decoding.notes)?;
    }
    Ok(decoding)
}

/// Returns the advice to filter the files in a batch. `what` names them, as "each" does.
fn or_batch(what: &str) -> Piece {
    let out_dir = JobOption::OutDir.set_to("DIR");
    Piece::ForCommand(message!(", or filter {what} with ", JobOption::Recursive, " ", out_dir))
}

/// Refuses the folder for a cause that given axes would lift. If only the header is wanted, the
/// cause becomes a note.
fn refuse_or_note(
    cause: Message,
    folder: &Path,
    options: &ReadOptions,
    notes: &mut Vec<Message>,
) -> Result<()> {
    if !options.is_header_only {
        return Err(Error::file(folder, cause));
    }
    notes.push(cause);
    Ok(())
}

/// Words the refusal of files whose names count no slices.
fn ask_for_axes(array: &FileArray, slice: &Header) -> Message {
    let along = |axis| axes_option(&[Dimension::new(axis, array.names.len())], slice);
    let (first, second) = (&array.names[0], &array.names[1]);
    let mut cause = message!(
        "names such as {first:?} and {second:?} count no slices; give ",
        along(Axis::Z),
        " if the files are slices in the order of their names"
    );
    if slice.size(Axis::Channel) == 1 {
        cause.push(message!(", or ", along(Axis::Channel), " if they are channels"));
    }
    message!(cause, or_batch("each alone"))
}

/// Mentions the axes that read files along `outer`, each of which is like `slice`.
fn axes_option(outer: &[Dimension], slice: &Header) -> Piece {
    JobOption::Axes.set_to(axes::with_sizes(&[outer, &stack_in(slice)].concat()))
}

/// Whether two slices both state the size of their pixels, and disagree by over 1%.
fn differ_in_pixel_size(first: &Header, other: &Header) -> bool {
    let size =
        |it: &Header, axis: usize| Some(it.spacing.steps[axis]? * it.spacing.unit?.nanometres());
    let differs = |axis| Some((size(first, axis)? / size(other, axis)? - 1.0).abs() > 0.01);
    [X, Y].into_iter().any(|axis| differs(axis) == Some(true))
}

fn no_slice(path: &Path, stack: &Header) -> Error {
    let axes = axes::summary(&stack.axes);
    let batch = or_batch("each volume of the folder");
    Error::file(path, message!("it is a stack ({axes}), not a slice; give it as the input", batch))
}

/// The axes along which a file's pages are stacked.
fn stack_in(slice: &Header) -> Vec<Dimension> {
    let is_stacked = |it: &Dimension| ![Axis::X, Axis::Y, Axis::Sample].contains(&it.axis);
    axes::significant(&slice.axes).into_iter().filter(is_stacked).collect()
}

/// Refuses an axis that runs through the names and through each file too.
fn refuse_doubled(array: FileArray, slice: &Header, names: &[Name]) -> Result<FileArray, Fault> {
    let Some(doubled) = array.axes.iter().find(|it| slice.size(it.axis) > 1) else {
        return Ok(array);
    };
    let (letter, inner) = (doubled.axis.letter(), axes::summary(&slice.axes));
    let cause = format!("its names count {letter}, and each file has that axis too ({inner})");
    Err(Fault { cause, way_out: arrange::in_natural_order(names) })
}

/// Adds to the cause the axes that read all or some of the `count` files.
fn explain(cause: &str, way_out: Option<&FileArray>, count: usize, slice: &Header) -> Message {
    let Some(array) = way_out else { return cause.into() };
    let files = match array.names.len() {
        all if all == count => "its files".into(),
        some => format!("the {some} files of its whole stacks, from {:?},", array.names[0]),
    };
    message!(
        "{cause}; ",
        axes_option(&array.axes, slice),
        " reads {files} in the order of their names"
    )
}

/// Takes all files in natural order, or only the whole stacks if the user's sizes fit just those.
fn for_regrouping(
    order: &AxisOrder,
    names: &[Name],
    arranged: Result<FileArray, Fault>,
    slice: &Header,
    notes: &mut Vec<Message>,
) -> FileArray {
    let planes =
        |array: &FileArray| array.names.len() * axes::element_count(&stack_in(slice)) as usize;
    let mut files: Vec<_> = names.iter().map(|name| name.whole.clone()).collect();
    match arranged {
        Err(Fault { way_out: Some(array), .. }) if order.planes() == Some(planes(&array)) => {
            if let left @ 1.. = files.len() - array.names.len() {
                notes.push(message!("skipped ", counted(left as u64, "file"), " of short stacks"));
            }
            files = array.names;
        }
        Ok(array) if array.axes.len() > 1 => {
            let named = arrange::in_natural_order(names).map_or(array.axes, |array| array.axes);
            let all = [&named[..], &axes::significant(&slice.axes)].concat();
            if order.regroup(&all).is_ok_and(|given| axes::significant(&given) != all) {
                let named = axes::with_sizes(&[named, stack_in(slice)].concat());
                notes.push(message!(
                    JobOption::Axes.set_to(order),
                    " overrides its names, which say {named}"
                ));
            }
        }
        _ => {}
    }
    FileArray { axes: vec![Dimension::new(Axis::Z, files.len())], names: files }
}

/// Opens the files as one array. Also returns a reason why they may not belong together.
fn assemble(
    folder: &Path,
    FileArray { axes: outer, names }: FileArray,
    options: ReadOptions,
    mut notes: Vec<Message>,
) -> Result<(Decoding, Option<Message>)> {
    let files: Vec<_> = names.iter().map(|name| folder.join(name)).collect();
    let first = open_file(&files[0], &options)?;
    let decoder = SliceDecoder::new(files.clone(), &first, options);
    notes.extend(first.notes);
    let mut header = Header { slice_names: names, ..first.header };
    header.flavour = format!("folder of slices, {}", header.flavour);
    header
        .axes
        .retain(|it| it.size > 1 || it.axis != Axis::Z && axes::size_of(&outer, it.axis) == 1);
    // A file's own pages are not z. They are about to be regrouped, or only the header is wanted.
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
            doubt = Some(message!(
                "{other:?} has another pixel size than {first:?}; to read them as one volume \
                 with the size of the first, give ",
                JobOption::Axes.set_to(letters)
            ));
        }
        header.slice_metadata.extend((file < channels).then_some(slice.native));
    }
    Ok((Decoding { header, decoder: Box::new(decoder), notes, files }, doubt))
}

/// The files of a multi-file OME-TIFF or an NDTiff say for themselves how they belong together.
fn from_set(mut set: Decoding, folder: &Path, listing: Listing) -> Decoding {
    let Listing { first, slices, mut skipped } = listing;
    let first = folder.join(first);
    if !set.files.contains(&first) {
        set.files.insert(0, first);
    }
    let members: Vec<OsString> =
        set.files.iter().filter_map(|path| Some(path.file_name()?.into())).collect();
    let known: HashSet<_> = members.iter().collect();
    skipped.extend(slices.iter().map(|name| name.whole.clone()));
    skipped.retain(|name| !known.contains(name));
    set.notes.extend(listing::note_on_skipped(skipped));
    // The files of an output have no metadata that joins them. The output therefore keeps these
    // names only if the names alone give the same axes.
    let named = arrange::arrange(&slices, &mut Vec::new()).ok();
    let named = named.and_then(|array| array.names_along(&stack_in(&set.header)));
    set.header.slice_names = named.filter(|names| members.starts_with(names)).unwrap_or_default();
    set
}
