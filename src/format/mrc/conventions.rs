//! The conventions that programs follow where the standard is silent, or against it. Where programs
//! differ, IMOD's rules decide, since IMOD reads the files of all of them.

use std::{io, path::Path};

use super::metadata::*;
use crate::{
    format::{
        entry::ending::stem_before,
        io::{byte_order::ByteOrder, fault::refuse},
    },
    volume::{Values, X, Y, Z},
};

const IMOD: i32 = i32::from_le_bytes(*b"IMOD");
const IMOD_SIGNED_BYTES: i32 = 1;
/// Without this flag or a version, IMOD stores the origin negated.
const IMOD_STANDARD_ORIGIN: i32 = 4;
const IMOD_PACKED_BYTES: i32 = 16;
/// The value of `mapr` for rows that run along y from the top.
pub const ROWS_FROM_TOP: i32 = -2;
const LABEL_BYTES: usize = 80;
const MOST_LABELS: usize = 10;

fn label_for(values: Values) -> String {
    let kind = if values == Values::Mask { "a mask" } else { "labels" };
    format!("volfilter: the values are {kind}")
}

fn text_of(label: &[u8]) -> &[u8] {
    &label[..label.iter().rposition(|&byte| byte > b' ').map_or(0, |last| last + 1)]
}

fn values_named_by(label: &[u8]) -> Option<Values> {
    [Values::Mask, Values::Labels].into_iter().find(|&it| label == label_for(it).as_bytes())
}

impl Metadata {
    pub(super) fn imod_flags(&self) -> Option<i32> {
        let is_stamped = [IMOD, IMOD.swap_bytes()].contains(&self.integer(IMOD_STAMP));
        is_stamped.then(|| self.integer(IMOD_FLAGS))
    }

    /// Files from before 2000 have the origin in place of the signature and the machine stamp.
    fn has_old_layout(&self) -> bool {
        let stamps: [&[u8]; 3] = [b"DA\0\0", b"DD\0\0", b"\x11\x11\0\0"];
        !self.bytes[MAP..].starts_with(b"MAP")
            && !stamps.contains(&&self.bytes[MACHST..][..4])
            && self.integer(NVERSION) / 10 != 2014
    }

    /// The origin field as MRC2014 means it.
    pub(super) fn origin(&self) -> [f64; 3] {
        let lacks_flag = self.imod_flags().is_some_and(|it| it & IMOD_STANDARD_ORIGIN == 0);
        // Subtracting from 0 gives no -0.
        match self.reals(MAP) {
            [z, x, y] if self.has_old_layout() => [x, y, z].map(|it| 0.0 - it),
            _ if lacks_flag && self.integer(NVERSION) < 20140 => {
                self.reals(ORIGIN).map(|it| 0.0 - it)
            }
            _ => self.reals(ORIGIN).map(|it| it + 0.0),
        }
    }

    /// Signs the header as MRC2014, and stores the origin as readers then expect it.
    pub(super) fn modernise(&mut self) {
        self.set_origin(self.origin());
        if let Some(flags) = self.imod_flags() {
            self.set_integer(IMOD_FLAGS, flags | IMOD_STANDARD_ORIGIN);
        }
        let stamp = if self.order == ByteOrder::Big { b"MAP \x11\x11\0\0" } else { b"MAP DD\0\0" };
        self.bytes[MAP..][..8].copy_from_slice(stamp);
        self.set_integer(NVERSION, if self.integer(NVERSION) == 20141 { 20141 } else { 20140 });
    }

    /// Whether mode 0 means u8 in this file. Older programs wrote unsigned bytes without a mark,
    /// but the maximum in their header is then beyond the range of i8.
    pub(super) fn has_unsigned_bytes(&self) -> bool {
        let [least, greatest, _] = self.reals(DMIN);
        let is_past_signed = least >= 0.0 && (128.0..=255.0).contains(&greatest);
        self.imod_flags().map_or(is_past_signed, |flags| flags & IMOD_SIGNED_BYTES == 0)
    }

    /// Whether a mask or labels in this file have their 0 at -128. IMOD counts bytes from 0 to 255,
    /// and subtracts 128 to store them as signed.
    pub(super) fn has_offset_bytes(&self) -> bool {
        let is_signed = self.imod_flags().is_some_and(|flags| flags & IMOD_SIGNED_BYTES != 0);
        self.integer(MODE) == 0 && is_signed && self.reals(DMIN)[0] == -128.0
    }

    /// Under IMOD's stamp, bytes are unsigned unless a flag says otherwise, so this sets the flag.
    /// A file without the stamp does not get one, since the stamp also says that rows run from the
    /// bottom.
    pub(super) fn mark_bytes_as_signed(&mut self) {
        if let Some(flags) = self.imod_flags() {
            self.set_integer(IMOD_FLAGS, flags | IMOD_SIGNED_BYTES);
        }
    }

    /// SerialEM can pack two pixels into each byte of mode 0, and then counts bytes as columns.
    /// This gives such a file the header of mode 101, which has the same voxels.
    pub(super) fn unpack_columns(&mut self) -> io::Result<()> {
        let (flags, mark) = (self.imod_flags().unwrap_or(0), b"4 bits packed");
        let is_labelled =
            matches!(self.labels()[..], [only] if only.windows(mark.len()).any(|it| it == mark));
        if self.integer(MODE) != 0 || flags & IMOD_PACKED_BYTES == 0 && !is_labelled {
            return Ok(());
        }
        if flags & IMOD_SIGNED_BYTES != 0 {
            refuse!("its header is damaged: it marks its bytes as both signed and 4-bit pairs");
        }
        let columns = self.integer(N);
        if self.integer(M) == columns {
            self.set_integer(M, columns.saturating_mul(2));
            self.set_real(CELLA, 2.0 * self.reals(CELLA)[X]);
        }
        self.set_integer(N, columns.saturating_mul(2));
        self.set_integer(MODE, FOUR_BIT_MODE);
        if flags != 0 {
            self.set_integer(IMOD_FLAGS, flags & !IMOD_PACKED_BYTES);
        }
        if is_labelled {
            self.bytes[LABELS..].fill(0);
        }
        Ok(())
    }

    /// Whether the first row is the top one, if the file tells. IMOD writes the bottom one first.
    pub fn has_rows_from_top(&self) -> Option<bool> {
        let is_from_fei =
            self.bytes[EXTTYP..].starts_with(b"FEI") && self.integer(NVERSION) == 20140;
        // Older versions of volfilter put IMOD's stamp on signed bytes, whatever the direction of
        // the rows. Such a file has only our labels, whereas IMOD would have added its own.
        let is_own = self.labels().iter().all(|label| label.starts_with(b"volfilter"));
        match self.imod_flags() {
            Some(_) if is_own && !self.labels().is_empty() => None,
            Some(_) => Some(false),
            None => (is_from_fei || self.integers(MAPC)[Y] == ROWS_FROM_TOP).then_some(true),
        }
    }

    /// Makes this header give the rows the same direction as the input's header did.
    pub(super) fn keep_direction_of_rows(&mut self, input: &Self) {
        match [input, self].map(|it| it.has_rows_from_top() == Some(true)) {
            [true, false] => self.set_integer(MAPC + 4 * Y, ROWS_FROM_TOP),
            [false, true] => self.set_integer(NVERSION, 20141),
            _ => {}
        }
    }

    /// Whether the sections are separate images, such as particles or tilts. Space group 0 alone
    /// does not tell, since many tomograms have it too.
    pub(super) fn is_image_stack(&self, name: &Path) -> bool {
        let is_named = |endings| stem_before(name, endings).is_some();
        let ([mx, _, mz], group) = (self.integers(M), self.integer(ISPG));
        // A cell of 1x1x1 intervals only gives the size of a voxel.
        let is_marked = mz == 1 && mx > 1 && !is_named(&[".rec"]);
        self.integers(N)[Z] > 1
            && group <= 1
            && (is_named(&[".mrcs"])
                || self.is_tilt_series()
                || group == 0 && (is_marked || is_named(&[".st", ".ali", ".preali"])))
    }

    /// Marks the sections as separate images in the way of MRC2014.
    pub(super) fn mark_as_image_stack(&mut self) {
        let intervals = self.integers(M)[Z].max(1);
        self.set_real(CELLA + 4 * Z, self.reals(CELLA)[Z] / f64::from(intervals));
        self.set_integer(M + 4 * Z, 1);
        self.set_integer(ISPG, 0);
        // With one interval along x too, the cell would only give the size of a voxel.
        if self.integer(M) <= 1 {
            let columns = self.integer(N).max(2);
            self.set_real(CELLA, self.reals(CELLA)[X] * f64::from(columns * self.integer(M)));
            self.set_integer(M, columns);
        }
    }

    pub(super) fn labels(&self) -> Vec<&[u8]> {
        self.bytes[LABELS..].chunks(LABEL_BYTES).filter(|it| !text_of(it).is_empty()).collect()
    }

    /// Returns whether a label marks the voxels as a mask or labels. Only the last label counts,
    /// since a program that changes the voxels adds one of its own.
    pub(super) fn values(&self) -> Values {
        self.labels().last().and_then(|last| values_named_by(text_of(last))).unwrap_or_default()
    }

    /// Closes the gaps between the text labels, and adds one that records a mask or labels. If all
    /// ten places are taken, the new label replaces the last, as in IMOD.
    pub(super) fn write_labels(&mut self, values: Values) {
        let (mut labels, own) = (self.labels(), format!("{:LABEL_BYTES$}", label_for(values)));
        labels.retain(|label| values_named_by(text_of(label)).is_none());
        if values != Values::Intensity {
            labels.truncate(MOST_LABELS - 1);
            labels.push(own.as_bytes());
        }
        let mut bytes = labels.concat();
        self.set_integer(NLABL, (bytes.len() / LABEL_BYTES) as i32);
        bytes.resize(HEADER_BYTES - LABELS, 0);
        self.bytes[LABELS..].copy_from_slice(&bytes);
    }
}
