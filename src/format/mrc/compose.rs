//! The header of an output: the input's own, patched, or a fresh one.

use std::{io, path::Path};

use super::{metadata::*, statistics::UNKNOWN_STATISTICS};
use crate::{
    format::{
        entry::header_patch::HeaderPatch,
        header::{
            Header,
            axes::{self, Axis, Dimension},
        },
        io::fault::refuse,
    },
    message::{Message, message},
    volume::{
        LengthUnit,
        SampleType::{I8, U8},
        Spacing, Values, X, Y, Z,
    },
};

/// Returns the output's header, and the order in which it stores the axes.
pub fn compose(
    patch: &HeaderPatch,
    name: &Path,
    notes: &mut Vec<Message>,
) -> io::Result<(Metadata, Vec<Dimension>)> {
    let output = &patch.output;
    let own = patch.input.native.get::<Metadata>();
    if own.is_some() && patch.input.is_reshaped() {
        notes
            .push("its sections are regrouped, so only the spacing and the origin are kept".into());
    }
    let old = own.filter(|_| !patch.input.is_reshaped());
    let (mut own, axes, [columns, rows]) = match old {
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
    let has_images = match old {
        Some(_) => axes[axes.len() - 3].axis.spatial().is_none(),
        None => output.size(Axis::Z) == 1,
    };
    if sections > 1 && !has_images && own.is_tilt_series() && own.integer(ISPG) <= 1 {
        notes.push("its extended header is left out, since a volume has no tilt angles".into());
        own.drop_records();
    }
    conform(&mut own);
    own.write_labels(output.values);
    if let Some(input) = patch.input.native.get() {
        own.keep_direction_of_rows(input);
    }
    // The input may have been a stack of images only by its name or its records. The output may
    // lack both, so its header has to say so.
    let is_marked = own.is_image_stack(Path::new(""));
    if has_images && sections > 1 && !own.is_volume_stack() && !is_marked {
        own.mark_as_image_stack();
    } else if !has_images && (is_marked || own.is_image_stack(name)) {
        own.set_integer(ISPG, 1);
    }
    match output.sample {
        U8 if output.values == Values::Intensity => {
            notes.push("MRC's readers disagree on the sign of bytes, so u8 is stored as u16".into())
        }
        I8 => own.mark_bytes_as_signed(),
        _ => {}
    }
    Ok((own, axes))
}

/// The factor from the unit of a spacing to Å. Without a unit it is 0, which MRC reads as unknown.
fn to_angstroms(spacing: &Spacing) -> f64 {
    spacing.unit.map_or(0.0, |unit| unit.nanometres() / LengthUnit::Angstrom.nanometres())
}

/// Makes a header for an input that is not MRC, or whose sections were regrouped.
fn fresh(patch: &HeaderPatch, notes: &mut Vec<Message>) -> Metadata {
    let (output, mut own) = (&patch.output, Metadata::parse(&[0; HEADER_BYTES]));
    let factor = to_angstroms(&output.spacing);
    for (axis, size) in output.extent().into_iter().enumerate() {
        let step = output.spacing.steps[axis].unwrap_or(0.0) * factor;
        own.set_integer(M + 4 * axis, size as i32);
        own.set_real(CELLA + 4 * axis, step * size as f64);
        own.set_real(CELLB + 4 * axis, 90.0);
    }
    own.modernise();
    own.set_origin(patch.origin().unwrap_or_default().map(|it| it * factor));
    let (space_group, stacked) = match (output.volumes(), output.size(Axis::Z)) {
        (_, 1) => (0, "images"),
        (1, _) => (1, ""),
        _ => (401, "volumes"),
    };
    own.set_integer(ISPG, space_group);
    if let count @ 2.. = output.volumes() {
        notes.push(message!(
            "MRC has no channels or time, so it holds a stack of {count} {stacked}"
        ));
    }
    own.bytes[LABELS..][..9].copy_from_slice(b"volfilter");
    own
}

/// Patches the input's header. The axes keep their stored order, since the cell refers to it.
fn patched(old: &Metadata, patch: &HeaderPatch, notes: &mut Vec<Message>) -> Metadata {
    let (mut own, spacing) = (old.clone(), patch.input_spacing);
    own.modernise();
    let stored = |header: &Header, column: usize| header.axes[header.axes.len() - 1 - column];
    let spatial = [0, 1, 2].map(|column| stored(patch.input, column).axis.spatial());
    let shifts = [0, 1, 2].map(|column| match spatial[column] {
        Some(axis) => patch.shift(axis),
        None => patch.input_index(stored(patch.input, column).axis, 0) as f64,
    });
    // The origin moves by the input's steps, so the cell takes the scale only after that.
    let mut scaled_cell = Vec::new();
    for (column, axis) in spatial.into_iter().enumerate() {
        let (size, new_size) =
            (stored(patch.input, column).size, stored(&patch.output, column).size);
        let (step, scale) = match axis {
            Some(axis) if patch.resizes(axis) || patch.alters_spacing() => (
                spacing.steps[axis].unwrap_or(0.0) * to_angstroms(&spacing),
                patch.grid.scale[axis],
            ),
            // The user calls this axis time or channels, but it is still an axis of the cell.
            None if new_size != size => (old.step(column).unwrap_or(0.0), 1.0),
            _ => continue,
        };
        let at = 4 * old.cell_axes()[column];
        let intervals = old.integer(M + at).saturating_abs().max(1);
        own.set_integer(M + at, intervals);
        own.set_real(CELLA + at, step * f64::from(intervals));
        // The cell of an image is its whole box, and follows the new size. The unit cell of a
        // crystal keeps its size if a whole number of the new voxels fits in it.
        let scaled = f64::from(intervals) / scale;
        let intervals = match intervals {
            _ if intervals as usize == size => new_size as i32,
            _ if (scaled.round() / scaled - 1.0).abs() < 1e-12 => scaled.round() as i32,
            _ => intervals,
        };
        scaled_cell.push((at, intervals, step * scale * f64::from(intervals)));
    }
    move_origin(&mut own, shifts, patch.regrids_any());
    for (at, intervals, length) in scaled_cell {
        own.set_integer(M + at, intervals);
        own.set_real(CELLA + at, length);
    }
    if own.is_volume_stack() {
        // In a stack of volumes `mz` is the depth of one, whichever axis of the cell the sections
        // run along.
        let (depth, at) = (stored(&patch.output, 2).size as i32, 4 * Z);
        if depth != own.integer(M + at) {
            let step = own.reals(CELLA)[Z] / f64::from(own.integer(M + at));
            own.set_integer(M + at, depth);
            own.set_real(CELLA + at, step * f64::from(depth));
        }
    }
    notes.extend(own.patch_records(patch, stored(&patch.output, 2)));
    own
}

/// Moves the position of the first voxel by `shifts` voxels. Readers take it from the origin field,
/// or from `nstart` if the origin is 0, so whichever of the two is in use has to move.
fn move_origin(own: &mut Metadata, shifts: [f64; 3], regrids: bool) {
    if shifts == [0.0; 3] && !regrids {
        return;
    }
    let (corner, distance, starts) = (own.corner(), own.displacement(shifts), own.integers(NSTART));
    let is_crystal = own.integer(ISPG) > 1 && !own.is_volume_stack();
    // `nstart` counts whole voxels, and another grid may put the first between them.
    let moves_starts = !regrids && (starts != [0; 3] || is_crystal || distance == [0.0; 3]);
    if !moves_starts || own.reals(ORIGIN) != [0.0; 3] {
        own.set_origin([X, Y, Z].map(|axis| corner[axis] + distance[axis]));
    }
    for (column, start) in starts.into_iter().enumerate() {
        let start = if moves_starts { start.saturating_add(shifts[column] as i32) } else { 0 };
        own.set_integer(NSTART + 4 * column, start);
    }
}

/// Sets what MRC2014 demands and older files lack.
fn conform(own: &mut Metadata) {
    own.set_integer(NSYMBT, own.extended.len() as i32);
    own.set_integer(ISPG, own.integer(ISPG).max(0));
    for (index, axis) in own.cell_axes().into_iter().enumerate() {
        own.set_integer(MAPC + 4 * index, axis as i32 + 1);
        own.set_integer(M + 4 * index, own.integers(M)[index].saturating_abs());
        own.set_real(CELLA + 4 * index, own.reals(CELLA)[index].abs());
    }
    own.set_statistics(UNKNOWN_STATISTICS);
}
