//! The fields of an MRC header, and what they say of the volume.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::conventions::ROWS_FROM_TOP;
use crate::{
    format::{
        header::{
            Header,
            axes::{self, Axis, Dimension},
            positive, shortest_decimal,
        },
        io::{
            byte_order::ByteOrder, contiguous::Placement, fault::refuse, input_stream::InputStream,
            limits,
        },
    },
    volume::{
        LengthUnit,
        SampleType::{self, *},
        Spacing, X, Y, Z,
    },
};

pub const HEADER_BYTES: usize = 1024;

// The offsets of fields, by their names in the standard. Each of these has three numbers, for
// columns, rows and sections:
pub const N: usize = 0;
pub const NSTART: usize = 16;
pub const MAPC: usize = 64;
// Each of these has three, for the axes of the cell:
pub const M: usize = 28;
pub const CELLA: usize = 40;
pub const CELLB: usize = 52;
pub const ORIGIN: usize = 196;
// And the others:
pub const MODE: usize = 12;
pub const DMIN: usize = 76;
const DMIN_DMAX_DMEAN_RMS: [usize; 4] = [DMIN, 80, 84, 216];
pub const ISPG: usize = 88;
pub const NSYMBT: usize = 92;
pub const EXTTYP: usize = 104;
pub const NVERSION: usize = 108;
pub const NINT_NREAL: usize = 128;
pub const IMOD_STAMP: usize = 152;
pub const IMOD_FLAGS: usize = 156;
pub const MAP: usize = 208;
pub const MACHST: usize = 212;
pub const NLABL: usize = 220;
pub const LABELS: usize = 224;

const MODES: [(i32, SampleType); 4] = [(0, I8), (1, I16), (2, F32), (6, U16)];
pub const HALF_FLOAT_MODE: i32 = 12;
pub const FOUR_BIT_MODE: i32 = 101;

/// The header as it was stored, so that whatever is not patched survives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub(super) order: ByteOrder,
    pub(super) bytes: Vec<u8>,
    pub(super) extended: Vec<u8>,
}

pub fn mode_of(sample: SampleType) -> Option<i32> {
    // Readers disagree on the sign of bytes, so u8 is stored as u16.
    let stored = if sample == U8 { U16 } else { sample };
    MODES.iter().find(|&&(_, known)| known == stored).map(|&(mode, _)| mode)
}

impl Metadata {
    /// Takes the byte order from the machine stamp, unless the header makes sense only in the other
    /// order.
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let orders = [ByteOrder::Little, ByteOrder::Big];
        let mut both =
            orders.map(|order| Self { order, bytes: bytes.into(), extended: Vec::new() });
        if bytes[MACHST] == 0x11 {
            both.reverse();
        }
        let [stamped, other] = both;
        if other.is_plausible() && !stamped.is_plausible() { other } else { stamped }
    }

    pub(super) fn read(stream: &mut InputStream) -> io::Result<Self> {
        let mut own = Self::parse(&stream.next_exactly(HEADER_BYTES as u64, "within its header")?);
        let (length, most) = (own.integer(NSYMBT), limits::METADATA_BYTES);
        if !(0..=most as i32).contains(&length) {
            refuse!("its extended header of {length} bytes is not within 0 to {most}");
        }
        own.extended = stream.next_exactly(length as u64, "before its first voxel")?;
        own.unpack_columns()?;
        Ok(own)
    }

    pub(super) fn integer(&self, at: usize) -> i32 {
        self.order.unsigned(&self.bytes[at..at + 4]) as i32
    }

    pub(super) fn integers(&self, at: usize) -> [i32; 3] {
        [0, 4, 8].map(|offset| self.integer(at + offset))
    }

    pub(super) fn reals(&self, at: usize) -> [f64; 3] {
        self.integers(at).map(|bits| f32::from_bits(bits as u32).into())
    }

    pub(super) fn set_integer(&mut self, at: usize, value: i32) {
        self.order.put(value as u64, &mut self.bytes[at..at + 4]);
    }

    pub(super) fn set_real(&mut self, at: usize, value: f64) {
        self.set_integer(at, (value as f32).to_bits() as i32);
    }

    fn axis_order(&self) -> Option<[usize; 3]> {
        let [columns, rows, sections] = self.integers(MAPC);
        let order = [columns, if rows == ROWS_FROM_TOP { 2 } else { rows }, sections];
        (1..=3).all(|axis| order.contains(&axis)).then(|| order.map(|it| it as usize - 1))
    }

    pub(super) fn is_plausible(&self) -> bool {
        let is_unordered = self.integers(MAPC) == [0; 3] && self.bytes[MAP..].starts_with(b"MAP");
        (self.axis_order().is_some() || is_unordered)
            && self.integers(N).iter().all(|&size| size > 0)
            && (0..=FOUR_BIT_MODE).contains(&self.integer(MODE))
    }

    /// The axis of the cell along which the columns, the rows and the sections run.
    pub(super) fn cell_axes(&self) -> [usize; 3] {
        self.axis_order().unwrap_or([X, Y, Z])
    }

    /// The spacing of a stored axis, in Å.
    pub(super) fn step(&self, column: usize) -> Option<f64> {
        let axis = self.cell_axes()[column];
        let length = shortest_decimal(self.reals(CELLA)[axis] as f32);
        positive(shortest_decimal((length / f64::from(self.integers(M)[axis])) as f32))
    }

    /// Returns the vector, in Å, across these numbers of columns, rows and sections. The cell may
    /// be oblique.
    pub(super) fn displacement(&self, counts: [f64; 3]) -> [f64; 3] {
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

    /// Returns the position of the first voxel in Å. That is the origin field, or what `nstart`
    /// says if the origin is 0.
    pub(super) fn corner(&self) -> [f64; 3] {
        match self.origin() {
            [0.0, 0.0, 0.0] => self.displacement(self.integers(NSTART).map(f64::from)),
            origin => origin,
        }
    }

    pub(super) fn set_origin(&mut self, origin: [f64; 3]) {
        for axis in [X, Y, Z] {
            self.set_real(ORIGIN + 4 * axis, origin[axis] + 0.0);
        }
    }

    pub(super) fn is_volume_stack(&self) -> bool {
        (401..=630).contains(&self.integer(ISPG))
    }

    /// Describes the volume. `stored` names the axes along which the columns, the rows and the
    /// sections run.
    pub(super) fn interpret(&self, stored: [Axis; 3]) -> io::Result<Header> {
        let mode = self.integer(MODE);
        let sample = match (mode, MODES.iter().find(|(known, _)| *known == mode)) {
            (0, _) if self.has_unsigned_bytes() => U8,
            (_, Some(&(_, sample))) => sample,
            (HALF_FLOAT_MODE, _) => F32,
            (FOUR_BIT_MODE, _) => U8,
            (16, _) => refuse!("IMOD's RGB mode 16 is not supported; convert it with mrc2tif -s"),
            (3 | 4, _) => refuse!("complex voxels are not supported"),
            _ => refuse!("its MRC mode {mode} is not supported, but only 0, 1, 2, 6, 12 and 101"),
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
        let axes = stack.into_iter().chain(stored.into_iter().zip([columns, rows, depth]).rev());
        let mut header = Header::new(
            sample,
            axes.map(|(axis, size)| Dimension::new(axis, size as usize)).collect(),
        );
        header.check_limits()?;
        let mut steps = [None; 3];
        for (column, axis) in stored.into_iter().enumerate() {
            steps[axis.spatial().unwrap_or(column)] = self.step(column);
        }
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

    pub(super) fn placement(&self, header: &Header) -> Placement {
        let (start, count) =
            ((HEADER_BYTES + self.extended.len()) as u64, axes::element_count(&header.axes));
        let (columns, mode) = (self.integer(N) as u64, self.integer(MODE));
        let (sample_bytes, count) = match mode {
            0 => (1, count),
            2 => (4, count),
            FOUR_BIT_MODE => (1, count / columns * columns.div_ceil(2)),
            _ => (2, count),
        };
        Placement { start, length: count * sample_bytes as u64, order: self.order, sample_bytes }
    }

    /// The header as a gzip member of fixed length, so that it can be written again at the end.
    pub(super) fn gzip_member(&self) -> io::Result<Vec<u8>> {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        member.write_all(&self.bytes)?;
        member.finish()
    }

    pub(super) fn set_statistics(&mut self, values: [f64; 4]) {
        DMIN_DMAX_DMEAN_RMS.into_iter().zip(values).for_each(|(at, it)| self.set_real(at, it));
    }
}
