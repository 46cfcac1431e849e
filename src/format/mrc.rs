//! MRC2014, CCP4 maps and IMOD's variant: a header of 1024 bytes, an extended header, and voxels.
//!
//! As in NIfTI, x, y and z are the stored axes: columns, rows and sections. The header gives the
//! cell and the origin along the axes of the cell, which may be in another order.

use std::{
    io::{self, Write},
    path::Path,
};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    entry::{
        Decoding, Encoding, FileFormat, Match, OutputFile, Profile, Property,
        header_patch::HeaderPatch, options::ReadOptions,
    },
    header::{
        Header, Native, Position,
        axes::{self, Axis, Dimension},
        positive, shortest_decimal,
    },
    io::{
        byte_order::ByteOrder,
        codec::{Decoder, Encoder},
        contiguous::{self, ContiguousEncoder, Placement, Surplus},
        fault::{InFile, refuse},
        input_stream::InputStream,
        limits,
        runs::{PIECE, Runs},
        scratch::ChunkCache,
    },
};
use crate::{
    error::Result,
    volume::{
        LengthUnit,
        SampleType::{self, *},
        Spacing, X, Y, Z,
    },
};

const HEADER_BYTES: usize = 1024;

// The offsets of fields, by their names in the standard. Each of these has three numbers, for
// columns, rows and sections:
const N: usize = 0;
const NSTART: usize = 16;
const MAPC: usize = 64;
// Each of these has three, for the axes of the cell:
const M: usize = 28;
const CELLA: usize = 40;
const CELLB: usize = 52;
const ORIGIN: usize = 196;
// And the others:
const MODE: usize = 12;
const DMIN_DMAX_DMEAN_RMS: [usize; 4] = [76, 80, 84, 216];
const ISPG: usize = 88;
const NSYMBT: usize = 92;
const EXTTYP: usize = 104;
const NVERSION: usize = 108;
const NINT_NREAL: usize = 128;
const IMOD_STAMP: usize = 152;
const IMOD_FLAGS: usize = 156;
const MAP: usize = 208;
const MACHST: usize = 212;
const NLABL: usize = 220;
const LABELS: usize = 224;

const MODES: [(i32, SampleType); 4] = [(0, I8), (1, I16), (2, F32), (6, U16)];
const HALF_FLOAT_MODE: i32 = 12;
const IMOD: i32 = i32::from_le_bytes(*b"IMOD");
const IMOD_SIGNED_BYTES: i32 = 1;
/// Without this flag, IMOD stores the origin negated.
const IMOD_STANDARD_ORIGIN: i32 = 4;
/// The standard's way to say that the statistics are unknown.
const UNKNOWN_STATISTICS: [f64; 4] = [0.0, -1.0, -2.0, -1.0];

/// The header as it was stored, so that whatever is not patched survives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    order: ByteOrder,
    bytes: Vec<u8>,
    extended: Vec<u8>,
}

pub struct Entry;

impl FileFormat for Entry {
    fn profile(&self) -> Profile {
        Profile {
            title: "MRC",
            endings: &[".mrc"],
            ambiguous_endings: &[".map", ".rec", ".st", ".ccp4"],
            searched_endings: &[".mrc", ".mrc.gz"],
            takes_compression: false,
            is_drawn_upwards: true,
        }
    }

    fn recognise(&self, start: &[u8]) -> Match {
        if start.len() < LABELS {
            return Match::No;
        }
        // Files from before 2000 have no signature.
        match (start[MAP..].starts_with(b"MAP"), Metadata::parse(start).is_plausible()) {
            (true, true) => Match::Certain,
            (false, false) => Match::No,
            _ => Match::Possible,
        }
    }

    fn open(
        &self,
        mut stream: InputStream,
        _: Option<&Path>,
        options: &ReadOptions,
    ) -> Result<Decoding> {
        let own = Metadata::read(&mut stream).in_file(stream.name())?;
        let mut header = own.interpret().in_file(stream.name())?;
        if stream.is_gzip() {
            header.compression = "gzip".into();
        }
        let mut notes = Vec::new();
        if own.integer(ISPG) == 0 && header.size(Axis::Z) > 1 && options.axes.is_none() {
            let note = "it is marked as a stack of images, as many tomograms are, and its sections \
                        are taken as z; to filter each on its own, give --axes tyx";
            notes.push(note.into());
        }
        let is_half = own.integer(MODE) == HALF_FLOAT_MODE;
        let placement = own.placement(&header, if is_half { 2 } else { header.sample.bytes() });
        let decoder = contiguous::decoder(stream, placement, Surplus::Ignored)?;
        let decoder = if is_half { Box::new(HalfFloatDecoder(decoder)) } else { decoder };
        header.native = Native::new(own);
        Ok(Decoding { header, decoder, notes, files: Vec::new() })
    }

    fn annotate(&self, header: &mut Header) {
        let Some(own) = header.native.get::<Metadata>() else { return };
        let (corner, mut origin) = (own.corner(), [0.0; 3]);
        for (column, dimension) in header.axes.iter().rev().take(3).enumerate() {
            if let Some(axis) = dimension.axis.spatial() {
                origin[axis] = shortest_decimal(corner[own.cell_axes()[column]] as f32);
            }
        }
        if header.spacing.unit.is_some() && origin.iter().all(|it| it.is_finite()) {
            header.position = Position::Origin(origin);
        }
    }

    fn holds(&self, property: Property, _: &Header, _: Option<&Path>) -> bool {
        matches!(property, Property::Spacing | Property::Origin)
    }

    fn holds_type(&self, sample: SampleType) -> bool {
        mode_of(sample).is_some()
    }

    fn create(&self, output: &OutputFile, patch: &HeaderPatch) -> Result<Encoding> {
        let (mut file, sample, mut notes) = (output.start()?, patch.output.sample, Vec::new());
        let (own, axes) = compose(patch, &mut notes).in_file(file.name())?;
        let mut placement =
            own.placement(&patch.output, if sample == U8 { 2 } else { sample.bytes() });
        let mut preamble = [&own.bytes[..], &own.extended].concat();
        if output.is_gzip {
            own.gzip_member().and_then(|it| file.write_all(&it)).in_file(file.name())?;
            preamble.drain(..HEADER_BYTES);
            placement.start -= HEADER_BYTES as u64;
        }
        let statistics = file.can_seek().then(Statistics::new);
        let voxels = ContiguousEncoder::new(file, output.is_gzip, &preamble, placement)?;
        let encoder = MrcEncoder { voxels, own, sample, is_gzip: output.is_gzip, statistics };
        Ok(Encoding { encoder: Box::new(encoder), axes, notes })
    }
}

/// Readers disagree on the sign of bytes, so u8 is stored as u16.
fn mode_of(sample: SampleType) -> Option<i32> {
    let stored = if sample == U8 { U16 } else { sample };
    MODES.iter().find(|&&(_, known)| known == stored).map(|&(mode, _)| mode)
}

impl Metadata {
    /// The machine stamp gives the byte order, unless only the other one makes sense.
    fn parse(bytes: &[u8]) -> Self {
        let orders = [ByteOrder::Little, ByteOrder::Big];
        let mut both =
            orders.map(|order| Self { order, bytes: bytes.into(), extended: Vec::new() });
        if bytes[MACHST] == 0x11 {
            both.reverse();
        }
        let [stamped, other] = both;
        if other.is_plausible() && !stamped.is_plausible() { other } else { stamped }
    }

    fn read(stream: &mut InputStream) -> io::Result<Self> {
        let bytes = stream.next_bytes(HEADER_BYTES as u64)?;
        if bytes.len() < HEADER_BYTES {
            refuse!("it is truncated within its header");
        }
        let mut own = Self::parse(&bytes);
        let (length, most) = (own.integer(NSYMBT), limits::METADATA_BYTES);
        if !(0..=most as i32).contains(&length) {
            refuse!("its extended header of {length} bytes is not within 0 to {most}");
        }
        own.extended = stream.next_bytes(length as u64)?;
        if own.extended.len() < length as usize {
            refuse!("it is truncated before its first voxel");
        }
        Ok(own)
    }

    fn integer(&self, at: usize) -> i32 {
        self.order.unsigned(&self.bytes[at..at + 4]) as i32
    }

    fn integers(&self, at: usize) -> [i32; 3] {
        [0, 4, 8].map(|offset| self.integer(at + offset))
    }

    fn reals(&self, at: usize) -> [f64; 3] {
        self.integers(at).map(|bits| f32::from_bits(bits as u32).into())
    }

    fn set_integer(&mut self, at: usize, value: i32) {
        self.order.put(value as u64, &mut self.bytes[at..at + 4]);
    }

    fn set_real(&mut self, at: usize, value: f64) {
        self.set_integer(at, (value as f32).to_bits() as i32);
    }

    fn has_axis_order(&self) -> bool {
        (1..=3).all(|axis| self.integers(MAPC).contains(&axis))
    }

    fn is_plausible(&self) -> bool {
        let is_unordered = self.integers(MAPC) == [0; 3] && self.bytes[MAP..].starts_with(b"MAP");
        (self.has_axis_order() || is_unordered)
            && self.integers(N).iter().all(|&size| size > 0)
            && (0..=101).contains(&self.integer(MODE))
    }

    /// The axis of the cell along which the columns, the rows and the sections run.
    fn cell_axes(&self) -> [usize; 3] {
        if self.has_axis_order() {
            self.integers(MAPC).map(|it| it as usize - 1)
        } else {
            [X, Y, Z]
        }
    }

    fn imod_flags(&self) -> Option<i32> {
        let is_stamped = [IMOD, IMOD.swap_bytes()].contains(&self.integer(IMOD_STAMP));
        is_stamped.then(|| self.integer(IMOD_FLAGS))
    }

    fn origin_sign(&self) -> f64 {
        if self.imod_flags().is_some_and(|it| it & IMOD_STANDARD_ORIGIN == 0) { -1.0 } else { 1.0 }
    }

    /// The spacing of a stored axis, in Å.
    fn step(&self, column: usize) -> Option<f64> {
        let axis = self.cell_axes()[column];
        let length = shortest_decimal(self.reals(CELLA)[axis] as f32);
        positive(shortest_decimal((length / f64::from(self.integers(M)[axis])) as f32))
    }

    /// How far these numbers of columns, rows and sections lead, in Å. The cell may be oblique.
    fn displacement(&self, counts: [f64; 3]) -> [f64; 3] {
        let is_oblique = |degrees: f64| degrees > 0.0 && degrees < 180.0 && degrees != 90.0;
        let cosine =
            |degrees: f64| if is_oblique(degrees) { degrees.to_radians().cos() } else { 0.0 };
        let [alpha, beta, gamma] = self.reals(CELLB).map(cosine);
        let sine = (1.0 - gamma * gamma).sqrt();
        let tilt = (alpha - beta * gamma) / sine;
        let height = (1.0 - beta * beta - tilt * tilt).max(0.0).sqrt();
        let edges = [[1.0, 0.0, 0.0], [gamma, sine, 0.0], [beta, tilt, height]];
        [X, Y, Z].map(|row| {
            let length = |column: usize| counts[column] * self.step(column).unwrap_or(0.0);
            (0..3).fold(0.0, |sum, it| sum + length(it) * edges[self.cell_axes()[it]][row])
        })
    }

    /// The first voxel's position in Å: the origin, or where that is 0, what `nstart` says.
    fn corner(&self) -> [f64; 3] {
        match self.reals(ORIGIN) {
            [0.0, 0.0, 0.0] => self.displacement(self.integers(NSTART).map(f64::from)),
            origin => origin.map(|it| it * self.origin_sign() + 0.0),
        }
    }

    fn set_corner(&mut self, corner: [f64; 3]) {
        for axis in [X, Y, Z] {
            self.set_real(ORIGIN + 4 * axis, corner[axis] * self.origin_sign() + 0.0);
        }
    }

    fn is_volume_stack(&self) -> bool {
        (401..=630).contains(&self.integer(ISPG))
    }

    fn interpret(&self) -> io::Result<Header> {
        let is_unsigned = self.imod_flags().is_some_and(|flags| flags & IMOD_SIGNED_BYTES == 0);
        let mode = self.integer(MODE);
        let sample = match (mode, MODES.iter().find(|(known, _)| *known == mode)) {
            (0, _) if is_unsigned => U8,
            (_, Some(&(_, sample))) => sample,
            (HALF_FLOAT_MODE, _) => F32,
            (3 | 4, _) => refuse!("complex voxels are not supported"),
            _ => refuse!("its MRC mode {mode} is not supported, but only 0, 1, 2, 6 and 12"),
        };
        let [columns, rows, sections] = self.integers(N);
        if !self.is_plausible() {
            let order = self.integers(MAPC);
            refuse!(
                "its header is damaged: {columns}x{rows}x{sections} voxels, axis order {order:?}"
            );
        }
        let depth = if self.is_volume_stack() { self.integers(M)[Z] } else { sections };
        if depth <= 0 || sections % depth != 0 {
            refuse!(
                "its header is damaged: {sections} sections are no stack of volumes of {depth}"
            );
        }
        let stack = self.is_volume_stack().then_some((Axis::Other(0), sections / depth));
        let axes = stack.into_iter().chain([(Axis::Z, depth), (Axis::Y, rows), (Axis::X, columns)]);
        let mut header = Header::new(
            sample,
            axes.map(|(axis, size)| Dimension::new(axis, size as usize)).collect(),
        );
        header.check_limits()?;
        let steps = [X, Y, Z].map(|column| self.step(column));
        header.spacing =
            Spacing { steps, unit: (steps != [None; 3]).then_some(LengthUnit::Angstrom) };
        header.flavour = match self.integer(NVERSION) {
            _ if self.imod_flags().is_some() => "IMOD",
            20140.. => "MRC2014",
            _ => "MRC",
        }
        .into();
        Ok(header)
    }

    fn placement(&self, header: &Header, sample_bytes: usize) -> Placement {
        let start = (HEADER_BYTES + self.extended.len()) as u64;
        let length = axes::element_count(&header.axes) * sample_bytes as u64;
        Placement { start, length, order: self.order, sample_bytes }
    }

    /// The header as a gzip member of fixed length, so that it can be written again at the end.
    fn gzip_member(&self) -> io::Result<Vec<u8>> {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        member.write_all(&self.bytes)?;
        member.finish()
    }

    fn set_statistics(&mut self, values: [f64; 4]) {
        DMIN_DMAX_DMEAN_RMS.into_iter().zip(values).for_each(|(at, it)| self.set_real(at, it));
    }
}

/// The header, and the order in which it stores the axes.
fn compose(patch: &HeaderPatch, notes: &mut Vec<String>) -> io::Result<(Metadata, Vec<Dimension>)> {
    let output = &patch.output;
    let (mut own, axes) = match patch.input.native.get::<Metadata>() {
        Some(own) => (patched(own, patch, notes), output.axes.clone()),
        None => (fresh(patch, notes), axes::as_streamed(&output.axes)),
    };
    let [columns, rows] = match patch.input.native.get::<Metadata>() {
        Some(_) => [1, 2].map(|from_end| axes[axes.len() - from_end].size),
        None => [Axis::X, Axis::Y].map(|axis| output.size(axis)),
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
    let shifts = spatial.map(|axis| axis.map_or(0.0, |axis| patch.shift(axis)));
    // The origin moves by the input's steps, so the cell takes the bin only after that.
    let mut binned_cell = Vec::new();
    for (column, axis) in spatial.into_iter().enumerate() {
        let Some(axis) = axis.filter(|&it| patch.resizes(it) || patch.alters_spacing()) else {
            continue;
        };
        let (at, bin) = (4 * old.cell_axes()[column], patch.bin[axis] as i32);
        let step = spacing.steps[axis].unwrap_or(0.0) * to_angstroms(&spacing);
        let intervals = old.integer(M + at).saturating_abs().max(1);
        own.set_integer(M + at, intervals);
        own.set_real(CELLA + at, step * f64::from(intervals));
        // The cell of an image is its box, and that of a crystal stays.
        let intervals = match intervals {
            _ if intervals as usize == stored(patch.input, column).size => {
                patch.region[axis].len() as i32
            }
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
    notes.extend(patch_extended_header(&mut own, patch, spatial[2]));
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
    sections: Option<usize>,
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
    let cropped = sections.filter(|&axis| patch.resizes(axis)).map(|axis| &patch.region[axis]);
    let kept = match (kind, cropped) {
        (None, _) => None,
        // Symmetry operators hold for any part of a map.
        (Some(b"CCP4" | b"MRCO"), _) => Some(&own.extended[..]),
        _ if patch.bin != [1; 3] || cropped.is_some() && own.is_volume_stack() => None,
        (_, Some(range)) => own.extended.get(range.start * record_bytes..range.end * record_bytes),
        (_, None) => Some(&own.extended[..]),
    };
    own.extended = kept.unwrap_or_default().to_vec();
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

/// Reads f16 as f32.
struct HalfFloatDecoder(Box<dyn Decoder>);

impl Decoder for HalfFloatDecoder {
    fn granule(&self) -> usize {
        F32.bytes()
    }

    fn can_seek(&self) -> bool {
        self.0.can_seek()
    }

    fn read(&mut self, runs: Runs, into: &mut [u8], cache: &ChunkCache) -> Result<()> {
        let mut halves = Vec::new();
        for (offset, piece) in runs.split_mut(into) {
            halves.resize(piece.len() / 2, 0);
            self.0.read(Runs::from(offset / 2), &mut halves, cache)?;
            for (to, from) in piece.as_chunks_mut().0.iter_mut().zip(halves.as_chunks().0) {
                *to = half::f16::from_ne_bytes(*from).to_f32().to_ne_bytes();
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.0.finish()
    }
}

struct MrcEncoder {
    voxels: ContiguousEncoder,
    own: Metadata,
    sample: SampleType,
    is_gzip: bool,
    /// A pipe has none, as its header cannot be written again.
    statistics: Option<Statistics>,
}

impl Encoder for MrcEncoder {
    fn granule(&self) -> usize {
        self.sample.bytes()
    }

    fn can_seek(&self) -> bool {
        self.voxels.can_seek()
    }

    fn write(&mut self, runs: Runs, bytes: &[u8]) -> Result<()> {
        let measure = |piece| Statistics::of(piece, self.sample);
        self.statistics = self.statistics.take().map(|so_far| {
            so_far.merge(
                bytes.par_chunks(PIECE).map(measure).reduce(Statistics::new, Statistics::merge),
            )
        });
        if self.sample != U8 {
            return self.voxels.write(runs, bytes);
        }
        for (start, run) in runs.split(bytes) {
            for (offset, piece) in (start..).step_by(PIECE).zip(run.chunks(PIECE)) {
                let wide: Vec<_> = piece.iter().copied().map(u16::from).collect();
                self.voxels.write(Runs::from(2 * offset), bytemuck::cast_slice(&wide))?;
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self { voxels, mut own, is_gzip, statistics, .. } = *self;
        let mut file = voxels.into_file()?;
        if let Some(statistics) = statistics {
            own.set_statistics(statistics.summary());
            let header = if is_gzip { own.gzip_member() } else { Ok(own.bytes) };
            header.and_then(|header| file.put_at(0, &header)).in_file(file.name())?;
        }
        file.commit()
    }
}

/// Sums in integers, which do not depend on the order in which the voxels come.
struct Statistics {
    least: f32,
    greatest: f32,
    /// The count, sum and sum of squares of the significands, for each exponent of an f32.
    moments: Vec<[i128; 3]>,
}

impl Statistics {
    /// The exponent at which the last bit of a significand is worth 1. Integers are summed there.
    const UNIT_EXPONENT: usize = 150;

    fn new() -> Self {
        Self { least: f32::INFINITY, greatest: f32::NEG_INFINITY, moments: vec![[0; 3]; 256] }
    }

    fn of(bytes: &[u8], sample: SampleType) -> Self {
        let pairs = bytes.as_chunks().0.iter().copied();
        match sample {
            U8 => Self::of_integers(bytes.iter().map(|&it| it.into())),
            I8 => Self::of_integers(bytes.iter().map(|&it| (it as i8).into())),
            U16 => Self::of_integers(pairs.map(|it| u16::from_ne_bytes(it).into())),
            I16 => Self::of_integers(pairs.map(|it| i16::from_ne_bytes(it).into())),
            _ => Self::of_floats(bytes.as_chunks().0.iter().map(|it| f32::from_ne_bytes(*it))),
        }
    }

    /// For one piece, whose sums fit 64 bits.
    fn of_integers(values: impl ExactSizeIterator<Item = i32>) -> Self {
        let (count, mut least, mut greatest) = (values.len() as i64, i32::MAX, i32::MIN);
        let (mut sum, mut squares) = (0, 0);
        for value in values {
            (least, greatest) = (least.min(value), greatest.max(value));
            sum += i64::from(value);
            squares += i64::from(value) * i64::from(value);
        }
        let mut found = Self { least: least as f32, greatest: greatest as f32, ..Self::new() };
        found.moments[Self::UNIT_EXPONENT] = [count, sum, squares].map(i128::from);
        found
    }

    fn of_floats(values: impl Iterator<Item = f32>) -> Self {
        let mut found = Self::new();
        for value in values {
            (found.least, found.greatest) = (found.least.min(value), found.greatest.max(value));
            let exponent = (value.to_bits() >> 23 & 0xff) as usize;
            let size = i64::from(value.to_bits() & 0x7f_ffff) | i64::from(exponent > 0) << 23;
            // Denormal numbers have the scale of the exponent 1.
            let [count, sum, squares] = &mut found.moments[exponent.max(1)];
            *count += 1;
            *sum += i128::from(if value.is_sign_negative() { -size } else { size });
            *squares += i128::from(size * size);
        }
        found
    }

    fn merge(mut self, other: Self) -> Self {
        (self.least, self.greatest) =
            (self.least.min(other.least), self.greatest.max(other.greatest));
        let pairs = self.moments.iter_mut().flatten().zip(other.moments.iter().flatten());
        pairs.for_each(|(own, other)| *own += other);
        self
    }

    /// The minimum, maximum, mean and standard deviation. NaN and infinity leave them unknown.
    fn summary(&self) -> [f64; 4] {
        if self.moments[0xff][0] > 0 {
            return UNKNOWN_STATISTICS;
        }
        // Each exponent's count, mean and sum of squared deviations. Taking the whole part of the
        // mean out in integers avoids cancellation.
        let used = self.moments.iter().enumerate().filter(|(_, [count, ..])| *count > 0);
        let groups = used.map(|(exponent, &[count, sum, squares])| {
            let scale = 2_f64.powi(exponent as i32 - Self::UNIT_EXPONENT as i32);
            let (whole, rest) = (sum / count, sum % count);
            let (centred, count) = ((squares - whole * (sum + rest)) as f64, count as f64);
            let deviations = centred - (rest * rest) as f64 / count;
            (count, sum as f64 / count * scale, deviations * scale * scale)
        });
        let count: f64 = groups.clone().map(|(count, ..)| count).sum();
        let mean = groups.clone().map(|(count, mean, _)| count * mean).sum::<f64>() / count;
        let deviations: f64 =
            groups.map(|(count, own, within)| within + count * (own - mean).powi(2)).sum();
        // Adding 0 turns -0 into 0, between which `min` and `max` choose by order.
        [self.least.into(), self.greatest.into(), mean, (deviations / count).sqrt()]
            .map(|it: f64| it + 0.0)
    }
}
