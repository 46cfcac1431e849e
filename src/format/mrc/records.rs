//! The extended header: symmetry operators, or a record for each section.

use super::metadata::*;
use crate::{
    format::{entry::header_patch::HeaderPatch, header::axes::Dimension},
    message::{Message, message},
    volume::{X, Y, Z},
};

type Kind = &'static [u8; 4];

const KINDS: [Kind; 7] = [b"CCP4", b"MRCO", b"SERI", b"AGAR", b"FEI1", b"FEI2", b"HDF5"];
/// The bytes that each bit of `nreal` adds to a record of SerialEM, whose size is `nint`.
const SERIAL_EM_BYTES: [usize; 11] = [2, 6, 4, 2, 2, 4, 2, 4, 2, 4, 2];
/// The offsets of f64 values in a record of FEI1 or FEI2.
const FEI_TILT: usize = 100;
const FEI_PIXEL_SIZE: [usize; 2] = [156, 164];
/// FEI's older records are 32 values of f32, and this is the offset of one.
const OLD_FEI_PIXEL_SIZE: usize = 44;

impl Metadata {
    fn nint_and_nreal(&self) -> [usize; 2] {
        match [0, 2].map(|at| self.order.unsigned(&self.bytes[NINT_NREAL + at..][..2]) as usize) {
            // FEI's older software put the size of a record in place of the number of integers.
            [128, 32] if self.extended.len() == 128 * 1024 || self.has_fei_label() => [0, 32],
            counts => counts,
        }
    }

    fn has_fei_label(&self) -> bool {
        self.bytes[LABELS..][..4].eq_ignore_ascii_case(b"Fei ")
    }

    /// Returns the type of the extended header. Older files name none, but their other fields tell
    /// it.
    fn kind(&self) -> Option<Kind> {
        let [nint, nreal] = self.nint_and_nreal();
        let flagged = (0..).zip(SERIAL_EM_BYTES).map(|(bit, bytes)| (nreal >> bit & 1) * bytes);
        match KINDS.into_iter().find(|kind| self.bytes[EXTTYP..].starts_with(*kind)) {
            Some(named) => Some(named),
            None if self.extended.iter().all(|byte| (b' '..=b'~').contains(byte)) => Some(b"CCP4"),
            None if nint + nreal == 0 => None,
            None => Some(if flagged.sum::<usize>() == nint { b"SERI" } else { b"AGAR" }),
        }
    }

    /// Returns the record of each section, if the extended header has records. Some programs add
    /// spare records at the end.
    fn records(&self) -> impl Iterator<Item = &[u8]> {
        let [nint, nreal] = self.nint_and_nreal();
        let size = match self.kind() {
            Some(b"SERI") => nint,
            Some(b"AGAR") => 4 * (nint + nreal),
            Some(b"FEI1" | b"FEI2") => {
                self.order.unsigned(self.extended.get(..4).unwrap_or_default()) as usize
            }
            _ => 0,
        };
        self.extended.chunks_exact(if size == 0 { usize::MAX } else { size })
    }

    /// Whether the sections were taken at different angles. A tomogram may still carry the records
    /// of its tilt series, but those then run out or are blank before its sections end.
    pub(super) fn is_tilt_series(&self) -> bool {
        let ([nint, nreal], kind) = (self.nint_and_nreal(), self.kind());
        let degrees = |record: &[u8]| {
            let bits = |at, width| Some(self.order.unsigned(record.get(at..at + width)?));
            match kind? {
                b"SERI" if nreal & 1 == 1 => Some(f64::from(bits(0, 2)? as i16) / 100.0),
                b"AGAR" if nreal > 0 => Some(f32::from_bits(bits(4 * nint, 4)? as u32).into()),
                b"FEI1" | b"FEI2" => Some(f64::from_bits(bits(FEI_TILT, 8)?)),
                _ => None,
            }
        };
        let sections = self.integers(N)[Z] as usize;
        let angles = self.records().take(sections).filter_map(degrees);
        let angles: Vec<_> = angles.filter(|angle| angle.abs() <= 360.0).collect();
        let turns = angles.windows(2).filter(|pair| (pair[0] - pair[1]).abs() >= 0.1).count();
        angles.len() == sections && turns > 0 && 10 * turns >= 9 * (sections - 1)
    }

    /// Keeps the records of the sections that are written, and names their type if the input did
    /// not. Returns a note if the extended header has to go.
    pub(super) fn patch_records(
        &mut self,
        patch: &HeaderPatch,
        sections: Dimension,
    ) -> Option<Message> {
        if self.extended.is_empty() {
            return None;
        }
        let (kind, counts, axis) = (self.kind(), self.nint_and_nreal(), sections.axis.spatial());
        let is_cut = !patch.subset.is_all() || axis.is_some_and(|axis| patch.resizes(axis));
        let has_new_sections = axis.is_some_and(|axis| patch.regrids(axis));
        let kept = match kind {
            None => None,
            // Symmetry operators hold for any part of a map.
            Some(b"CCP4" | b"MRCO") => Some(self.extended.clone()),
            _ if !is_cut && !patch.regrids_any() => Some(self.extended.clone()),
            _ if has_new_sections || self.is_volume_stack() || patch.splits_pixels() => None,
            // The records of a montage give the place of each piece in pixels.
            Some(b"SERI") if counts[1] & 2 != 0 && patch.regrids_any() => None,
            _ => {
                let records: Vec<_> = self.records().collect();
                let first = axis.map_or(0, |axis| patch.region[axis].start);
                let record = |index| {
                    let record = records.get(first + patch.input_index(sections.axis, index))?;
                    Some(self.scaled(record, kind, patch))
                };
                (0..sections.size).map(record).collect::<Option<Vec<_>>>().map(|it| it.concat())
            }
        };
        self.order.put(counts[0] as u64, &mut self.bytes[NINT_NREAL..][..2]);
        self.extended = kept.unwrap_or_default();
        let is_lost = self.extended.is_empty();
        self.bytes[EXTTYP..][..4].copy_from_slice(kind.filter(|_| !is_lost).unwrap_or(&[0; 4]));
        let cause =
            if kind.is_none() { "is of no known type" } else { "describes the input's sections" };
        is_lost.then(|| message!("the extended header {cause}, and is left out"))
    }

    pub(super) fn drop_records(&mut self) {
        self.extended.clear();
        self.bytes[EXTTYP..][..4].fill(0);
    }

    /// The record with the output's pixel size, if it holds one.
    fn scaled(&self, record: &[u8], kind: Option<Kind>, patch: &HeaderPatch) -> Vec<u8> {
        let (mut record, order) = (record.to_vec(), self.order);
        match kind {
            Some(b"FEI1" | b"FEI2") => {
                for (axis, at) in [X, Y].into_iter().zip(FEI_PIXEL_SIZE) {
                    let Some(field) = record.get_mut(at..at + 8) else { continue };
                    let size = patch.grid.step(axis, f64::from_bits(order.unsigned(field)));
                    order.put(size.to_bits(), field);
                }
            }
            Some(b"AGAR") if self.nint_and_nreal() == [0, 32] => {
                let field = &mut record[OLD_FEI_PIXEL_SIZE..][..4];
                let size =
                    f32::from_bits(order.unsigned(field) as u32) * patch.grid.scale[X] as f32;
                order.put(size.to_bits().into(), field);
            }
            _ => {}
        }
        record
    }
}
