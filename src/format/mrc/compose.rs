//! The header of an output: the input's own, patched, or a fresh one.

use std::io;

use super::{metadata::*, statistics::UNKNOWN_STATISTICS};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{
            Header,
            axes::{self, Axis, Dimension},
        },
        io::{byte_order::ByteOrder, fault::refuse},
    },
    volume::{
        LengthUnit,
        SampleType::{I8, U8},
        Spacing, X, Y, Z,
    },
};

/// The header, and the order in which it stores the axes.
pub fn compose(
    patch: &HeaderPatch,
    notes: &mut Vec<String>,
) -> io::Result<(Metadata, Vec<Dimension>)> {
    let output = &patch.output;
    let own = patch.input.native.get::<Metadata>();
    if own.is_some() && patch.input.is_reshaped() {
        notes
            .push("its sections are regrouped, so only the spacing and the origin are kept".into());
    }
    let (mut own, axes, [columns, rows]) = match own.filter(|_| !patch.input.is_reshaped()) {
        Some(own) => {
            let plane = [1, 2].map(|from_end| output.axes[output.axes.len() - from_end].size);
            (patched(own, patch, notes), output.axes.clone(), plane)
        }
        None => {
            let plane = [Axis::X, Axis::Y].map(|axis| output.size(axis));
            (fresh(patch, notes), axes::as_streamed(&output.axes), plane)
        }
    };
    let sections = axes::element_count(&axes) as usize / (columns * rows);
    for (column, size) in [columns, rows, sections].into_iter().enumerate() {
        let Ok(size) = size.try_into() else { refuse!("MRC cannot hold an axis of {size} voxels") };
        own.set_integer(N + 4 * column, size);
    }
    let Some(mode) = mode_of(output.sample) else { refuse!("MRC cannot hold {}", output.sample) };
    own.set_integer(MODE, mode);
    match output.sample {
        U8 => {
            notes.push("MRC's readers disagree on the sign of bytes, so u8 is stored as u16".into())
        }
        I8 => {
            let flags = own.imod_flags().unwrap_or(IMOD_STANDARD_ORIGIN);
            own.set_integer(IMOD_STAMP, IMOD);
            own.set_integer(IMOD_FLAGS, flags | IMOD_SIGNED_BYTES);
        }
        _ => {}
    }
    if output.spacing.unit.is_none() && output.spacing.steps != [None; 3] {
        notes.push("the spacing has no unit, but will read as Å; give --voxel-size".into());
    }
    conform(&mut own);
    Ok((own, axes))
}

/// The factor from the unit of a spacing to Å.
fn to_angstroms(spacing: &Spacing) -> f64 {
    spacing.unit.map_or(1.0, |unit| unit.nanometres() / LengthUnit::Angstrom.nanometres())
}

fn fresh(patch: &HeaderPatch, notes: &mut Vec<String>) -> Metadata {
    let (output, mut own) = (&patch.output, Metadata::parse(&[0; HEADER_BYTES]));
    let factor = to_angstroms(&output.spacing);
    for (axis, size) in output.extent().into_iter().enumerate() {
        let step = output.spacing.steps[axis].unwrap_or(0.0) * factor;
        own.set_integer(M + 4 * axis, size as i32);
        own.set_real(CELLA + 4 * axis, step * size as f64);
        own.set_real(CELLB + 4 * axis, 90.0);
    }
    own.set_corner(patch.origin().unwrap_or_default().map(|it| it * factor));
    let (space_group, stacked) = match (output.volumes(), output.size(Axis::Z)) {
        (_, 1) => (0, "images"),
        (1, _) => (1, ""),
        _ => (401, "volumes"),
    };
    own.set_integer(ISPG, space_group);
    if let count @ 2.. = output.volumes() {
        notes
            .push(format!("MRC has no channels or time, so it holds a stack of {count} {stacked}"));
    }
    own.bytes[LABELS..][..9].copy_from_slice(b"volfilter");
    own
}

/// Keeps the array as the input stored it, since the cell refers to that order.
fn patched(old: &Metadata, patch: &HeaderPatch, notes: &mut Vec<String>) -> Metadata {
    let (mut own, spacing) = (old.clone(), patch.unbinned_spacing);
    let stored = |header: &Header, column: usize| header.axes[header.axes.len() - 1 - column];
    let spatial = [0, 1, 2].map(|column| stored(patch.input, column).axis.spatial());
    let shifts = [0, 1, 2].map(|column| match spatial[column] {
        Some(axis) => patch.shift(axis),
        None => patch.input_index(stored(patch.input, column).axis, 0) as f64,
    });
    // The origin moves by the input's steps, so the cell takes the bin only after that.
    let mut binned_cell = Vec::new();
    for (column, axis) in spatial.into_iter().enumerate() {
        let (size, new_size) =
            (stored(patch.input, column).size, stored(&patch.output, column).size);
        let (step, bin) = match axis {
            Some(axis) if patch.resizes(axis) || patch.alters_spacing() => (
                spacing.steps[axis].unwrap_or(0.0) * to_angstroms(&spacing),
                patch.bin[axis] as i32,
            ),
            // `--axes` calls it time or channels, but it is still an axis of the cell.
            None if new_size != size => (old.step(column).unwrap_or(0.0), 1),
            _ => continue,
        };
        let at = 4 * old.cell_axes()[column];
        let intervals = old.integer(M + at).saturating_abs().max(1);
        own.set_integer(M + at, intervals);
        own.set_real(CELLA + at, step * f64::from(intervals));
        // The cell of an image is its box, and that of a crystal stays.
        let intervals = match intervals {
            _ if intervals as usize == size => new_size as i32,
            _ if intervals % bin == 0 => intervals / bin,
            _ => intervals,
        };
        binned_cell.push((at, intervals, step * f64::from(bin) * f64::from(intervals)));
    }
    move_origin(&mut own, shifts, patch.bin != [1; 3]);
    for (at, intervals, length) in binned_cell {
        own.set_integer(M + at, intervals);
        own.set_real(CELLA + at, length);
    }
    if own.is_volume_stack() {
        // There `mz` is the depth of a volume, whichever axis of the cell the sections run along.
        let (depth, at) = (stored(&patch.output, 2).size as i32, 4 * Z);
        if depth != own.integer(M + at) {
            let step = own.reals(CELLA)[Z] / f64::from(own.integer(M + at));
            own.set_integer(M + at, depth);
            own.set_real(CELLA + at, step * f64::from(depth));
        }
    }
    notes.extend(patch_extended_header(&mut own, patch, stored(&patch.output, 2)));
    own
}

/// Readers take the origin, or `nstart` where that is 0. Each that is in use moves.
fn move_origin(own: &mut Metadata, shifts: [f64; 3], is_binned: bool) {
    if shifts == [0.0; 3] {
        return;
    }
    let (corner, distance, starts) = (own.corner(), own.displacement(shifts), own.integers(NSTART));
    let is_crystal = own.integer(ISPG) > 1 && !own.is_volume_stack();
    // `nstart` counts whole voxels, and a bin puts the first between them.
    let moves_starts = !is_binned && (starts != [0; 3] || is_crystal || distance == [0.0; 3]);
    if !moves_starts || own.reals(ORIGIN) != [0.0; 3] {
        own.set_corner([X, Y, Z].map(|axis| corner[axis] + distance[axis]));
    }
    for (column, start) in starts.into_iter().enumerate() {
        let start = if moves_starts { start.saturating_add(shifts[column] as i32) } else { 0 };
        own.set_integer(NSTART + 4 * column, start);
    }
}

/// Names its type if the input did not, and keeps the records of the sections that are written.
/// Returns a note if it has to go.
fn patch_extended_header(
    own: &mut Metadata,
    patch: &HeaderPatch,
    sections: Dimension,
) -> Option<String> {
    const TYPES: [&[u8; 4]; 7] = [b"CCP4", b"MRCO", b"SERI", b"AGAR", b"FEI1", b"FEI2", b"HDF5"];
    /// The bytes that each bit of `nreal` adds to a record of SerialEM, whose size is `nint`.
    const SERIAL_EM_BYTES: [usize; 11] = [2, 6, 4, 2, 2, 4, 2, 4, 2, 4, 2];
    let first_number = own.order.unsigned(own.extended.get(..4).unwrap_or_default()) as usize;
    let [nint, nreal] =
        [0, 2].map(|at| own.order.unsigned(&own.bytes[NINT_NREAL + at..][..2]) as usize);
    let flagged = (0..).zip(SERIAL_EM_BYTES).map(|(bit, bytes)| (nreal >> bit & 1) * bytes);
    let is_text = own.extended.iter().all(|byte| (b' '..=b'~').contains(byte));
    let kind = match TYPES.into_iter().find(|kind| own.bytes[EXTTYP..].starts_with(*kind)) {
        _ if own.extended.is_empty() => return None,
        Some(named) => Some(named),
        None if is_text => Some(b"CCP4"),
        None if nint + nreal == 0 => None,
        None => Some(if flagged.sum::<usize>() == nint { b"SERI" } else { b"AGAR" }),
    };
    let record_bytes = match kind {
        Some(b"SERI") => nint,
        Some(b"AGAR") => 4 * (nint + nreal),
        Some(b"FEI1" | b"FEI2") => first_number,
        _ => 0,
    };
    let is_cut =
        !patch.subset.is_all() || sections.axis.spatial().is_some_and(|it| patch.resizes(it));
    let first = sections.axis.spatial().map_or(0, |axis| patch.region[axis].start);
    let record = |index| {
        let section = first + patch.input_index(sections.axis, index);
        own.extended.get(section * record_bytes..(section + 1) * record_bytes)
    };
    let kept = match kind {
        None => None,
        // Symmetry operators hold for any part of a map.
        Some(b"CCP4" | b"MRCO") => Some(own.extended.clone()),
        _ if patch.bin != [1; 3] || is_cut && (own.is_volume_stack() || patch.splits_pixels()) => {
            None
        }
        _ if is_cut => {
            (0..sections.size).map(record).collect::<Option<Vec<_>>>().map(|it| it.concat())
        }
        _ => Some(own.extended.clone()),
    };
    own.extended = kept.unwrap_or_default();
    let is_lost = own.extended.is_empty();
    own.bytes[EXTTYP..][..4].copy_from_slice(kind.filter(|_| !is_lost).unwrap_or(&[0; 4]));
    let cause =
        if kind.is_none() { "is of no known type" } else { "describes the input's sections" };
    is_lost.then(|| format!("the extended header {cause}, and is left out"))
}

/// Sets what MRC2014 demands and older files lack.
fn conform(own: &mut Metadata) {
    let stamp = if own.order == ByteOrder::Big { b"MAP \x11\x11\0\0" } else { b"MAP DD\0\0" };
    own.bytes[MAP..][..8].copy_from_slice(stamp);
    own.set_integer(NVERSION, if own.integer(NVERSION) == 20141 { 20141 } else { 20140 });
    own.set_integer(NSYMBT, own.extended.len() as i32);
    own.set_integer(ISPG, own.integer(ISPG).max(0));
    for (index, axis) in own.cell_axes().into_iter().enumerate() {
        own.set_integer(MAPC + 4 * index, axis as i32 + 1);
        own.set_integer(M + 4 * index, own.integers(M)[index].saturating_abs());
        own.set_real(CELLA + 4 * index, own.reals(CELLA)[index].abs());
    }
    let has_text = |label: &&[u8]| label.iter().any(|&byte| byte > b' ');
    let mut labels = own.bytes[LABELS..].chunks(80).filter(has_text).collect::<Vec<_>>().concat();
    own.set_integer(NLABL, labels.len() as i32 / 80);
    labels.resize(HEADER_BYTES - LABELS, 0);
    own.bytes[LABELS..].copy_from_slice(&labels);
    own.set_statistics(UNKNOWN_STATISTICS);
}
