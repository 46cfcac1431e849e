//! Classifies the voxels of one plane of a tile into ordinary values, and the special values that
//! must be kept out of the FFT.

use std::ops::Range;

use bytemuck::cast_slice;

use crate::{
    backend::{
        cpu::{
            floats::{Float, RowReader},
            padded::PaddedRows,
            simd::{InstructionSet, dispatch},
        },
        fft::{HEADROOM, HUGE, LINES_PER_LONE, LONE},
    },
    plan::OUTSIDE,
    volume::{X, Y},
};

/// The kinds of voxel that are not ordinary. A NaN counts as both infinities.
pub const PLUS_INFINITY: usize = 0;
pub const MINUS_INFINITY: usize = 1;
pub const MARKER: usize = 2;
pub const SPIKE: usize = 3;

/// A bit for each voxel of a plane, from the lowest bit up.
#[derive(Default)]
pub struct Mask {
    /// The rows that have a bit set. The words of other rows are stale.
    pub rows: Range<usize>,
    pub words: Vec<u64>,
}

/// The special values of one plane of a tile.
#[derive(Default)]
pub struct ClassifiedPlane {
    /// The greatest magnitude that is ordinary.
    pub limit: f64,
    pub marker: Option<f64>,
    pub has_infinity: bool,
    /// A mask for each kind of special value.
    pub masks: [Mask; 4],
}

/// Reads the padded rows of a tile as floats, into `row`.
pub struct FloatRows<'a, F> {
    pub isa: InstructionSet,
    pub source: &'a PaddedRows<'a>,
    pub reader: &'a mut RowReader,
    pub row: &'a mut [F],
}

impl<F: Float> FloatRows<'_, F> {
    pub fn read(&mut self, y: usize, z: usize) -> &[F] {
        self.reader.read(self.source, y, z, self.row);
        &self.row[..self.source.columns.len()]
    }
}

/// The greatest magnitude in a row, among those up to `bound`. NaN counts as greater than infinity.
#[inline(always)]
fn peak<F: Float>(row: &[F], bound: Option<F>) -> F {
    // Magnitudes sort as their bits do, and integer maxima vectorise.
    macro_rules! peak_of {
        ($bits:ty, $float:ty) => {{
            let bound = bound.map_or(<$bits>::MAX, |it| cast_slice::<F, $bits>(&[it])[0] << 1);
            let mut peak = 0;
            for bits in cast_slice::<F, $bits>(row) {
                peak = peak.max(if bits << 1 <= bound { bits << 1 } else { 0 });
            }
            F::cast(<$float>::from_bits(peak >> 1))
        }};
    }
    if size_of::<F>() == 4 { peak_of!(u32, f32) } else { peak_of!(u64, f64) }
}

#[inline(always)]
fn count<F: Float>(row: &[F], least: F, greatest: F) -> usize {
    let mut count = 0u32;
    for value in row {
        count += u32::from((value.abs() >= least) & (value.abs() <= greatest));
    }
    count as usize
}

/// Sorts peaks with their counts, the greatest first.
fn sort(lines: &mut [(f64, usize)]) {
    lines.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
}

impl ClassifiedPlane {
    pub fn holds(&self, kind: usize) -> bool {
        !self.masks[kind].rows.is_empty()
    }

    /// A missing marker is NaN, which equals no value.
    #[inline(always)]
    fn limit_and_marker<F: Float>(&self) -> [F; 2] {
        [F::cast(self.limit), F::cast(self.marker.unwrap_or(f64::NAN))]
    }

    /// Classifies plane `z`. Each row of a mask gets `pitch` words.
    pub fn classify<F: Float>(&mut self, rows: &mut FloatRows<F>, z: usize, pitch: usize) {
        let (isa, [across, down]) = (rows.isa, [X, Y].map(|it| &rows.source.input.maps[it].source));
        // The copies that a border makes of its edge do not make a value common.
        let repeats = |pair: &[i32]| pair[0] == pair[1] && pair[0] != OUTSIDE;
        let first = across.windows(2).take_while(|pair| repeats(pair)).count();
        let end =
            across.len() - across[first..].windows(2).rev().take_while(|it| repeats(it)).count();

        let huge = F::cast(HUGE);
        let (mut peaks, mut lines, mut huge_lines) = (Vec::new(), Vec::new(), Vec::new());
        for y in 0..down.len() {
            rows.source.prefetch(y + 4, z);
            let row = &rows.read(y, z)[first..end];
            dispatch!(isa, _ => {
                let top = peak(row, None);
                peaks.push(top);
                if y == 0 || !repeats(&down[y - 1..]) {
                    let ordinary = if top <= huge { top } else { peak(row, Some(huge)) };
                    lines.push((ordinary.into(), count(row, ordinary / F::cast(8), ordinary)));
                    let finite = if top.is_finite() { top } else { peak(row, Some(F::max_value())) };
                    if finite > huge {
                        huge_lines.push((finite.into(), count(row, finite, finite)));
                    }
                }
            });
        }

        let (lone, mut reached) = (LONE + down.len() / LINES_PER_LONE, 0);
        sort(&mut lines);
        sort(&mut huge_lines);
        let common = lines.iter().find(|line| {
            reached += line.1;
            reached > lone
        });
        self.limit = (common.map_or(0.0, |line| line.0) * HEADROOM).min(huge.into());
        self.marker = (huge_lines.chunk_by(|a, b| a.0 == b.0))
            .find(|lines| lines.iter().map(|line| line.1).sum::<usize>() > lone)
            .map(|lines| lines[0].0);

        self.has_infinity = false;
        self.masks.iter_mut().for_each(|mask| mask.rows = 0..0);
        let mut kinds = vec![0u64; 8 * pitch];
        for (y, peak) in peaks.into_iter().enumerate() {
            if peak > F::cast(self.limit) || peak.is_nan() {
                let row = rows.read(y, z);
                dispatch!(isa, _ => self.mark(row, y, down.len(), &mut kinds));
            }
        }
    }

    /// Sets the bits of row `y` in the masks, which have `height` rows. `kinds` is scratch with a
    /// byte for each voxel.
    #[inline(always)]
    fn mark<F: Float>(&mut self, row: &[F], y: usize, height: usize, kinds: &mut [u64]) {
        const EACH_BYTE: u64 = u64::MAX / 255;
        let ([limit, marker], pitch) = (self.limit_and_marker::<F>(), kinds.len() / 8);
        for (kind, &value) in bytemuck::cast_slice_mut::<u64, u8>(kinds).iter_mut().zip(row) {
            let (is_nan, is_marker) = (value.is_nan(), value.abs() == marker);
            let is_spike = (value.abs() > limit) & (value.abs() < F::infinity()) & !is_marker;
            *kind = u8::from(is_nan | (value == F::infinity())) << PLUS_INFINITY
                | u8::from(is_nan | (value == F::neg_infinity())) << MINUS_INFINITY
                | u8::from(is_marker) << MARKER
                | u8::from(is_spike) << SPIKE;
        }
        let (mut present, mut one_sign) = (0, 0);
        for eight in &*kinds {
            present |= eight;
            one_sign |= (eight >> PLUS_INFINITY) ^ (eight >> MINUS_INFINITY);
        }
        self.has_infinity |= one_sign & EACH_BYTE != 0;
        for (kind, mask) in self.masks.iter_mut().enumerate() {
            if present >> kind & EACH_BYTE == 0 {
                continue;
            }
            mask.words.reserve_exact((height * pitch).saturating_sub(mask.words.len()));
            mask.words.resize(height * pitch, 0);
            let first = if mask.rows.is_empty() { y } else { mask.rows.start };
            mask.words[mask.rows.end.max(first) * pitch..y * pitch].fill(0);
            mask.rows = first..y + 1;
            let bytes = bytemuck::cast_slice_mut::<u64, u8>(&mut mask.words[y * pitch..][..pitch]);
            for (byte, eight) in bytes.iter_mut().zip(&*kinds) {
                // The product gathers the lowest bit of each byte in the top byte.
                let lowest = u64::from_le(*eight) >> kind & EACH_BYTE;
                *byte = (lowest.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            }
            mask.words[y * pitch..][..pitch].iter_mut().for_each(|it| *it = u64::from_le(*it));
        }
    }

    /// Keeps only the ordinary values of a row, or only the signs of its markers. The rest become
    /// 0.
    #[inline(always)]
    pub fn select<F: Float>(&self, row: &mut [F], markers: bool) {
        let [limit, marker] = self.limit_and_marker::<F>();
        if markers {
            for value in row {
                *value = if value.abs() == marker { F::one().copysign(*value) } else { F::zero() };
            }
        } else if self.masks.iter().any(|mask| !mask.rows.is_empty()) {
            for value in row {
                *value = if value.abs() <= limit { *value } else { F::zero() };
            }
        }
    }
}
